//! What developers may see and do, written once for three front ends.
//!
//! ```text
//! command with --server ─────HTTP──▶ routes ─┐
//! command with a kubeconfig ─call──▶ routes ─┼─▶ Session ─▶ cluster
//! browser ───────────────────HTTP─▶ console ─┘
//! ```
//!
//! Every front end goes through a [`Session`], whose methods check the caller's permissions first.
//! In the engine the [`Authorizer`] decides. In a command with a kubeconfig the API server does,
//! since it sees the user's own identity. Each module here adds one topic's methods to `Session`.

pub mod actions;
pub mod apps;
pub mod compare;
pub mod diff;
pub mod events;
pub mod filter;
pub mod logs;
pub mod operations;
pub mod projects;
pub mod repos;
pub mod retained;
pub mod routes;
pub mod selector;
pub mod sets;
pub mod source_changes;
pub mod summary;
pub mod tree;

pub(crate) mod extract;
pub(crate) mod handlers;

mod deletion;
mod error;
mod manifest;
mod session;

use std::sync::Arc;

use tandem_audit::Recorder;
use tandem_service::events::Events;
use tandem_sync::Cluster;
use tenant_state::{
    clusters::Clusters, health::Checks, source::SourceReader, store::Store,
    watched_config::WatchedConfig,
};
use tokio::sync::Semaphore;

use self::{
    compare::RenderContext,
    session::{Credential, Principal},
};
pub use self::{
    error::{Error, Result},
    session::Session,
};
use crate::auth::{
    Authorizer, Caller,
    session::{ResumeError, SessionKey},
};

/// The most streams that one replica keeps open.
const MAX_STREAMS: usize = 2000;

/// What the API shares with the controllers.
#[derive(Clone, Copy)]
pub struct Dependencies<'a> {
    /// The engine's cluster, as its own account.
    pub hub: &'a Cluster,
    /// The engine's namespace.
    pub namespace: &'a str,
    /// The Applications and projects.
    pub store: &'a Store,
    /// The destinations.
    pub clusters: &'a Clusters,
    /// Fetches and renders sources.
    pub reader: &'a SourceReader,
    /// The custom health checks.
    pub checks: &'a WatchedConfig<Checks>,
    /// Publishes Events.
    pub events: &'a Events,
    /// The audit trail.
    pub audit: &'a Recorder,
}

/// The engine's side of the API.
pub struct Api {
    /// Authenticates callers and checks their permissions.
    pub authorizer: Authorizer,
    hub: Cluster,
    namespace: String,
    render_context: RenderContext,
    checks: WatchedConfig<Checks>,
    events: Events,
    audit: Recorder,
    streams: Arc<Semaphore>,
}

impl Api {
    /// Starts the watches that the API needs beyond the controller's. It needs no Lease.
    pub fn start(dependencies: Dependencies) -> Arc<Self> {
        let Dependencies {
            hub,
            namespace,
            store,
            clusters,
            reader,
            checks,
            events,
            audit,
        } = dependencies;
        Arc::new(Self {
            authorizer: Authorizer::start(hub, namespace, store),
            hub: hub.clone(),
            namespace: namespace.into(),
            render_context: RenderContext::new(store.clone(), clusters.clone(), reader.clone()),
            checks: checks.clone(),
            events: events.clone(),
            audit: audit.clone(),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        })
    }

    /// Authenticates a bearer token.
    pub async fn authenticate(self: &Arc<Self>, token: &str) -> Result<Session> {
        let caller = self.authorizer.authenticate(token).await?;
        Ok(self.session(caller, Credential::Token(token.into())))
    }

    /// Authenticates a browser that has logged in.
    pub async fn resume(
        self: &Arc<Self>,
        key: &SessionKey,
    ) -> std::result::Result<Session, ResumeError> {
        let caller = self.authorizer.resume(key).await?;
        Ok(self.session(caller, Credential::Console(key.clone())))
    }

    fn session(self: &Arc<Self>, caller: Caller, credential: Credential) -> Session {
        Session::in_engine(Principal {
            api: self.clone(),
            caller,
            credential,
        })
    }
}
