//! What developers may see and do, written once for three front ends.
//!
//! ```text
//! command, by --server ──HTTP──▶ routes ─┐
//! command, by kubeconfig ─call─▶ routes ─┼─▶ Session ─▶ cluster
//! browser ───────────────HTTP─▶ console ─┘
//! ```
//!
//! A [`Session`] is the only way in, and each of its methods asks [`Session::may`] first. In the
//! engine that is the [`Authorizer`]'s to decide. In a command it is the API server's, which sees
//! the kubeconfig's own identity.

pub mod actions;
pub mod apps;
pub mod compare;
pub mod diff;
pub mod logs;
pub mod operations;
pub mod projects;
pub mod repos;
pub mod retained;
pub mod routes;
pub mod sets;
pub mod source_changes;
pub mod summary;
pub mod tree;

mod error;
mod manifest;

use std::{sync::Arc, time::Duration};

pub use error::{Error, Result};
use serde_json::json;
use tandem_manifest::{Object, ownership::Engine, printable};
use tandem_service::events::{self, Event, Events};
use tandem_sync::{Cluster, Kind, Write};
use tenant_model::{
    application::Application,
    rbac::{Action, Permission, Resource},
};
use tenant_state::{
    clusters::Clusters, health::Checks, setting::Setting, source::Reader, store::Store,
};
use tokio::{
    sync::{OnceCell, Semaphore},
    time::sleep,
};
use tracing::info;

use self::compare::Workshop;
use crate::auth::{
    Authorizer, Caller,
    session::{Key, Refusal},
};

/// How often an open stream checks that its caller may still read it.
const RECHECK: Duration = Duration::from_secs(2);
/// Streams that one replica keeps open.
const STREAMS: usize = 2000;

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
    pub reader: &'a Reader,
    /// The custom health checks.
    pub checks: &'a Setting<Checks>,
    /// Where Events go.
    pub events: &'a Events,
}

/// The engine's side of the API.
pub struct Api {
    /// Checks tokens and rights.
    pub authorizer: Authorizer,
    hub: Cluster,
    namespace: String,
    workshop: Workshop,
    checks: Setting<Checks>,
    events: Events,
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
        } = dependencies;
        Arc::new(Self {
            authorizer: Authorizer::start(hub, namespace, store),
            hub: hub.clone(),
            namespace: namespace.into(),
            workshop: Workshop::new(store.clone(), clusters.clone(), reader.clone()),
            checks: checks.clone(),
            events: events.clone(),
            streams: Arc::new(Semaphore::new(STREAMS)),
        })
    }

    /// The session of whoever holds `token`.
    pub async fn open(self: &Arc<Self>, token: &str) -> Result<Session> {
        Ok(self.session(
            self.authorizer.identify(token).await?,
            Credential::Token(token.into()),
        ))
    }

    /// The session of a browser that has signed in.
    pub async fn resume(self: &Arc<Self>, key: &Key) -> std::result::Result<Session, Refusal> {
        Ok(self.session(
            self.authorizer.resume(key).await?,
            Credential::Console(key.clone()),
        ))
    }

    fn session(self: &Arc<Self>, caller: Caller, credential: Credential) -> Session {
        let principal = Principal {
            api: self.clone(),
            caller,
            credential,
        };
        Session {
            hub: self.hub.clone(),
            namespace: self.namespace.clone(),
            seat: Arc::new(Seat::Engine(principal)),
        }
    }
}

enum Credential {
    Token(String),
    Console(Key),
}

struct Principal {
    api: Arc<Api>,
    caller: Caller,
    credential: Credential,
}

impl Principal {
    /// The same caller's session, if their credential still counts.
    async fn renew(&self) -> Option<Session> {
        match &self.credential {
            Credential::Token(token) => self.api.open(token).await.ok(),
            Credential::Console(key) => self.api.resume(key).await.ok(),
        }
    }
}

enum Seat {
    /// In the engine, for a caller with a token or a console session.
    Engine(Principal),
    /// In a command, with a kubeconfig. Only comparing needs the workshop, and the rights that go
    /// with it.
    Command(Box<OnceCell<Workshop>>),
}

/// One caller's view of the engine.
#[derive(Clone)]
pub struct Session {
    hub: Cluster,
    namespace: String,
    seat: Arc<Seat>,
}

impl Session {
    /// The view of whoever `hub` connects as, on the engine in `namespace`.
    pub fn by_kubeconfig(hub: Cluster, namespace: &str) -> Self {
        Self {
            hub,
            namespace: namespace.into(),
            seat: Arc::new(Seat::Command(Box::default())),
        }
    }

    fn principal(&self) -> Option<&Principal> {
        match &*self.seat {
            Seat::Engine(principal) => Some(principal),
            Seat::Command(_) => None,
        }
    }

    /// Who has signed in; nobody in a command.
    pub fn caller(&self) -> Option<&Caller> {
        Some(&self.principal()?.caller)
    }

    /// Whether the caller may do something to what belongs to `project`.
    fn may(&self, project: &str, permission: Permission) -> bool {
        self.principal().is_none_or(|principal| {
            principal
                .api
                .authorizer
                .allows(&principal.caller, project, permission)
        })
    }

    fn require(&self, project: &str, permission: Permission) -> Result<()> {
        if self.may(project, permission) {
            return Ok(());
        }
        let Permission {
            resource,
            action,
            object,
        } = permission;
        let name = self.caller().map(Caller::name).unwrap_or_default();
        Err(Error::denied(format!(
            "{resource}, {action}, {object}, sub: {name}; ask the platform team for that right"
        )))
    }

    /// Whether the caller may delete one object of an Application. `permission` has the action
    /// [`Action::DeleteObject`].
    fn may_delete_object(&self, project: &str, permission: Permission) -> bool {
        self.principal().is_none_or(|principal| {
            principal
                .api
                .authorizer
                .allows_deleting_object(&principal.caller, project, permission)
        })
    }

    /// Fails unless the caller may roll an Application back.
    pub fn check_rollback(&self, app: &Application) -> Result<()> {
        let action = self.principal().map_or(Action::Sync, |principal| {
            principal.api.authorizer.restrictions().rollback_action
        });
        self.check(app, Resource::Applications, action)
    }

    /// Fails unless callers may ask for a sync that has `Replace=true`.
    fn check_replace(&self) -> Result<()> {
        if self
            .principal()
            .is_none_or(|principal| principal.api.authorizer.restrictions().allows_replace)
        {
            return Ok(());
        }
        Err(Error::denied(
            "server.sync.replace.allowed in argocd-cmd-params-cm forbids a sync with \
             Replace=true; sync without it",
        ))
    }

    /// The name under which the caller's actions are recorded. By kubeconfig, it is what the API
    /// server calls them.
    pub async fn initiator(&self) -> Result<String> {
        if let Some(caller) = self.caller() {
            return Ok(caller.name());
        }
        let kind = Kind::namespaced(
            "authentication.k8s.io/v1",
            "SelfSubjectReview",
            "selfsubjectreviews",
        );
        let review = Object(json!({"apiVersion": kind.api_version, "kind": kind.kind}));
        let answer = self
            .hub
            .create(
                &Kind {
                    namespaced: false,
                    ..kind
                },
                &review,
                self.write(),
            )
            .await?;
        Ok(answer.text("/status/userInfo/username").into())
    }

    fn write(&self) -> Write<'static> {
        Write::by(Engine::Tenant.field_manager())
    }

    /// Notes who did what, as the API server's audit log shows only the engine. By kubeconfig it
    /// shows the caller.
    fn record(&self, object: &Object, reason: &str, permission: &str) {
        let Some(Principal { api, caller, .. }) = self.principal() else {
            return;
        };
        let token = if let Caller::Token(record) = caller {
            format!(" (token {})", record.id)
        } else {
            String::new()
        };
        let note = printable(&format!("{}{token} {permission}", caller.name())).into_owned();
        info!(object = %object.id(), reason, "{note}");
        api.events
            .publish(Event::normal(events::reference(object), reason, note));
    }

    /// A future for a stream to end with: it is ready once the credential or `is_allowed` no longer
    /// holds.
    pub fn lease<F>(&self, is_allowed: F) -> Result<impl Future<Output = ()> + Send + use<F>>
    where
        F: Fn(&Self) -> bool + Send + Sync + 'static,
    {
        let place = self
            .principal()
            .map(|principal| principal.api.streams.clone().try_acquire_owned())
            .transpose();
        let place = place.map_err(|_| {
            Error::unavailable(format!(
                "{STREAMS} streams are open already; try again later"
            ))
        })?;
        let session = self.clone();
        Ok(async move {
            let _place = place;
            let Some(principal) = session.principal() else {
                return std::future::pending().await;
            };
            while principal
                .renew()
                .await
                .is_some_and(|session| is_allowed(&session))
            {
                sleep(RECHECK).await;
            }
        })
    }
}
