//! One caller's access to the engine: permission checks, the audit trail and the life of streams.
//!
//! A [`Session`] lasts for one request or one command. The login that a browser keeps is something
//! else; see [`crate::auth::session`].

use std::{sync::Arc, time::Duration};

use tandem_audit::{Action, Actor, ActorType, NewRecord, Requester, Resource, Trail};
use tandem_manifest::{Object, ownership::Engine, printable};
use tandem_service::events::{self, Event};
use tandem_sync::{Cluster, Write};
use tenant_model::{
    application::Application,
    rbac::{Permission, RbacAction, RbacResource},
};
use tenant_state::store::Store;
use tokio::{sync::OnceCell, time::sleep};
use tracing::info;

use super::{Api, Error, MAX_STREAMS, Result, compare::RenderContext};
use crate::auth::{Caller, session::SessionKey};

/// How often an open stream checks that its caller may still read it.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// What a caller has authenticated with.
pub(super) enum Credential {
    Token(String),
    Console(SessionKey),
}

/// A caller whom the engine has authenticated.
pub(super) struct Principal {
    pub api: Arc<Api>,
    pub caller: Caller,
    pub credential: Credential,
}

impl Principal {
    /// A new session for the same caller, if their credential is still valid.
    async fn reauthenticate(&self) -> Option<Session> {
        match &self.credential {
            Credential::Token(token) => self.api.authenticate(token).await.ok(),
            Credential::Console(key) => self.api.resume(key).await.ok(),
        }
    }
}

/// Where a session runs, and so who checks its permissions.
pub(super) enum Mode {
    /// In the engine, whose authorizer checks them.
    Engine(Principal),
    /// In a command with a kubeconfig, where the API server checks them. The context is created on
    /// first use, since only comparing needs it and the RBAC permissions for its watches.
    Kubeconfig(Box<OnceCell<RenderContext>>),
}

/// One caller's view of the engine.
#[derive(Clone)]
pub struct Session {
    /// The engine's cluster.
    pub(super) hub: Cluster,
    /// The engine's namespace.
    pub(super) namespace: String,
    pub(super) mode: Arc<Mode>,
}

impl Session {
    /// The view of whoever `hub` connects as, on the engine in `namespace`.
    pub fn by_kubeconfig(hub: Cluster, namespace: &str) -> Self {
        Self {
            hub,
            namespace: namespace.into(),
            mode: Arc::new(Mode::Kubeconfig(Box::default())),
        }
    }

    pub(super) fn in_engine(principal: Principal) -> Self {
        Self {
            hub: principal.api.hub.clone(),
            namespace: principal.api.namespace.clone(),
            mode: Arc::new(Mode::Engine(principal)),
        }
    }

    /// `None` with a kubeconfig.
    pub(super) fn principal(&self) -> Option<&Principal> {
        match &*self.mode {
            Mode::Engine(principal) => Some(principal),
            Mode::Kubeconfig(_) => None,
        }
    }

    /// The engine's cache of Applications and projects; `None` with a kubeconfig.
    pub(super) fn store(&self) -> Option<&Store> {
        Some(&self.principal()?.api.render_context.store)
    }

    /// The authenticated caller; `None` with a kubeconfig.
    pub fn caller(&self) -> Option<&Caller> {
        Some(&self.principal()?.caller)
    }

    /// Whether the caller has a permission on something that belongs to `project`. With a
    /// kubeconfig this is always true, and the API server decides each request.
    pub(super) fn may(&self, project: &str, permission: Permission) -> bool {
        match self.principal() {
            Some(Principal { api, caller, .. }) => {
                api.authorizer.allows(caller, project, permission)
            }
            None => true,
        }
    }

    /// Fails unless [`Session::may`] holds.
    pub(super) fn require(&self, project: &str, permission: Permission) -> Result<()> {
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
            "{resource}, {action}, {object}, sub: {name}; ask the platform team for that permission"
        )))
    }

    /// Whether the caller may delete one object of an Application. `permission` has the action
    /// [`RbacAction::DeleteObject`].
    pub(super) fn may_delete_object(&self, project: &str, permission: Permission) -> bool {
        match self.principal() {
            Some(Principal { api, caller, .. }) => api
                .authorizer
                .allows_deleting_object(caller, project, permission),
            None => true,
        }
    }

    /// Fails unless the caller may roll an Application back.
    pub fn check_rollback(&self, app: &Application) -> Result<()> {
        let action = match self.principal() {
            Some(principal) => principal.api.authorizer.restrictions().rollback_action,
            None => RbacAction::Sync,
        };
        self.check(app, RbacResource::Applications, action)
    }

    /// Fails unless callers may request a sync that has `Replace=true`.
    pub(super) fn check_replace(&self) -> Result<()> {
        if let Some(principal) = self.principal()
            && !principal.api.authorizer.restrictions().allows_replace
        {
            return Err(Error::denied(
                "server.sync.replace.allowed in argocd-cmd-params-cm forbids a sync with \
                 Replace=true; sync without it",
            ));
        }
        Ok(())
    }

    /// The name under which the caller's actions are recorded. With a kubeconfig, it is what the
    /// API server calls them.
    pub async fn initiator(&self) -> Result<String> {
        match self.caller() {
            Some(caller) => Ok(caller.name()),
            None => Ok(tandem_audit::username(&self.hub).await?),
        }
    }

    /// The same, for a caller that has [`Session::requester`] already.
    pub(super) fn initiator_name(&self, requester: &Requester) -> String {
        match self.caller() {
            Some(caller) => caller.name(),
            None => requester.username().into(),
        }
    }

    /// Who makes this session's requests, for the controller's audit records.
    pub(super) async fn requester(&self) -> Result<Requester> {
        Ok(match self.principal() {
            Some(Principal { api, caller, .. }) => {
                api.audit.requester(Some(&caller.audit_name())).await?
            }
            None => Requester::user(tandem_audit::username(&self.hub).await?),
        })
    }

    /// Adds what the API has done by itself to the audit trail. With a kubeconfig the engine has no
    /// part in it, and nothing is recorded.
    pub(super) async fn record(&self, resource: Resource, mut record: NewRecord) {
        let Some(Principal { api, caller, .. }) = self.principal() else {
            return;
        };
        record.actor = Actor::verified(ActorType::ApiUser, &caller.audit_name());
        let trail = Trail::new(&api.audit, resource);
        trail.record(record);
        trail.stored().await;
    }

    /// [`Session::record`] for something that was done to an Application.
    pub(super) async fn record_on(&self, app: &Application, action: Action, message: &str) {
        let record = NewRecord::new(action, Actor::unknown(), message);
        self.record(Resource::of(app, app.project()), record).await;
    }

    /// The options for a write under the engine's field manager.
    pub(super) fn write(&self) -> Write<'static> {
        Write::by(Engine::Tenant.field_manager())
    }

    /// Records who did what in an Event and in the log, since the API server's audit log shows only
    /// the engine. With a kubeconfig that log shows the caller, so nothing is recorded.
    pub(super) fn audit(&self, object: &Object, reason: &str, action: &str) {
        let Some(Principal { api, caller, .. }) = self.principal() else {
            return;
        };
        let note = printable(&format!("{} {action}", caller.audit_name())).into_owned();
        info!(object = %object.id(), reason, "{note}");
        api.events
            .publish(Event::normal(events::reference(object), reason, note));
    }

    /// Reserves one of the replica's streams, and returns a future at which the stream must end. It
    /// completes once the credential is no longer valid or `is_allowed` is false. Dropping it
    /// releases the reservation.
    pub fn reserve_stream<F>(
        &self,
        is_allowed: F,
    ) -> Result<impl Future<Output = ()> + Send + use<F>>
    where
        F: Fn(&Self) -> bool + Send + Sync + 'static,
    {
        let too_many = |_| {
            Error::unavailable(format!(
                "{MAX_STREAMS} streams are open already; try again later"
            ))
        };
        let permit = match self.principal() {
            Some(Principal { api, .. }) => {
                Some(api.streams.clone().try_acquire_owned().map_err(too_many)?)
            }
            None => None,
        };
        let session = self.clone();
        Ok(async move {
            let _permit = permit;
            let Some(principal) = session.principal() else {
                return std::future::pending().await;
            };
            while principal
                .reauthenticate()
                .await
                .is_some_and(|session| is_allowed(&session))
            {
                sleep(RECHECK_INTERVAL).await;
            }
        })
    }
}
