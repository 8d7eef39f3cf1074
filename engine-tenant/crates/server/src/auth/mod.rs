//! Authentication and authorization for the API and the console. [`Authorizer::authenticate`] says
//! who is calling, and [`Authorizer::allows`] decides what they may do, for every route.
//!
//! Everything is read from watches, so all replicas decide alike. A replica whose watches are
//! behind authenticates nobody.

pub mod session;
pub mod token;
pub mod token_audit;

mod authentication;
mod authorization;
mod caller;
mod error;
mod jws;
mod provider;
mod restrictions;
mod sso;

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tandem_sync::{
    Cluster,
    watch::{Reflector, WatchQuery},
};
use tenant_model::rbac::{self, RbacPolicy};
use tenant_state::{
    store::Store,
    watched_config::{self, WatchedConfig},
};
use tokio::time::timeout;

use self::{authorization::CachedPolicy, session::Sessions};
pub use self::{
    caller::{Caller, Person},
    error::{Error, Rejection},
    provider::{Provider, ProviderError},
    restrictions::Restrictions,
    sso::is_https_or_loopback,
};

/// How long a token, session or role that was made a moment ago may take to reach this replica.
const WATCH_LAG: Duration = Duration::from_millis(750);
/// How long a request waits for the watches' first lists, or for its own write to show in them.
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);

/// Seconds since 1970.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Authenticates callers and checks their permissions.
pub struct Authorizer {
    namespace: String,
    store: Store,
    tokens: Reflector,
    sessions: Sessions,
    restrictions: WatchedConfig<Restrictions>,
    /// The policy in `argocd-rbac-cm`.
    platform: WatchedConfig<RbacPolicy>,
    provider: WatchedConfig<Option<Provider>>,
    /// By the project's name.
    project_policies: Mutex<HashMap<String, CachedPolicy>>,
}

impl Authorizer {
    /// Starts watching the tokens, sessions and settings in the engine's `namespace`.
    pub fn start(hub: &Cluster, namespace: &str, store: &Store) -> Self {
        Self {
            namespace: namespace.into(),
            store: store.clone(),
            tokens: Reflector::start(
                hub,
                WatchQuery::new("v1", "Secret", namespace).labelled(token::SELECTOR),
                |_, _| {},
            ),
            sessions: Sessions::start(hub, namespace),
            restrictions: WatchedConfig::watch(
                hub,
                Restrictions::queries(namespace),
                Restrictions::parse,
            ),
            platform: WatchedConfig::watch(
                hub,
                [watched_config::config_map(namespace, rbac::CONFIG_MAP)],
                RbacPolicy::of_platform,
            ),
            provider: WatchedConfig::watch(hub, sso::Config::queries(namespace), Provider::parse),
            project_policies: Mutex::default(),
        }
    }

    /// The identity provider, if one is set up.
    pub fn provider(&self) -> Arc<Option<Provider>> {
        self.provider.get()
    }

    /// What Argo CD's settings forbid beyond the policy.
    pub fn restrictions(&self) -> Arc<Restrictions> {
        self.restrictions.get()
    }

    /// Fails while a revocation or a change of roles could have been missed.
    pub async fn ready(&self) -> Result<(), Error> {
        let mut platform = self.platform.clone();
        let mut provider = self.provider.clone();
        let mut restrictions = self.restrictions.clone();
        let lists = async {
            tokio::join!(platform.ready(), provider.ready(), restrictions.ready());
            tokio::try_join!(
                self.store.ready(),
                self.tokens.ready(),
                self.sessions.ready()
            )
        };
        match timeout(WATCH_TIMEOUT, lists).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Error::NotReady),
        }
    }
}
