//! Who is calling the API or the console, and what they may do. [`Authorizer::allows`] decides for
//! every route.
//!
//! Everything is read from watches, so each replica gives the same answers, and none if its watches
//! are behind.

pub mod session;
pub mod token;

mod jws;
mod provider;
mod restrictions;
mod sso;

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tandem_sync::{
    Cluster,
    watch::{Reflector, WatchQuery},
};
use tenant_model::{
    application::Application,
    appproject::AppProject,
    rbac::{self, Action, MatchMode, Permission, Policy, Subject, Verdict},
};
use tenant_state::{setting, setting::Setting, store::Store};
use tokio::time::{sleep, timeout};

pub use self::{provider::Provider, restrictions::Restrictions, sso::is_private};
use self::{
    session::{Ending, Holder, Key, Refusal, Sessions, Stored},
    token::Record,
};

/// How long a token, session or role that was made a moment ago may take to reach this replica.
const LAG: Duration = Duration::from_millis(750);
/// How long a request waits for the first lists.
const START: Duration = Duration::from_secs(10);

/// Seconds since 1970.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Why nobody is signed in.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The token does not count.
    #[error("{0}")]
    Unproven(&'static str),
    /// The token cannot be checked now.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    const UNKNOWN: Self = Self::Unproven("the token is unknown or revoked");
}

/// Someone whom the identity provider vouches for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Person {
    /// Their name.
    pub name: String,
    /// The provider's ids for them, by which Argo CD's policy lines name a user.
    pub ids: Vec<String>,
    /// Their groups.
    pub groups: Vec<String>,
    /// When their token ends, in seconds since 1970.
    pub expires_at: i64,
}

/// Who has proved themselves.
#[derive(Clone, Debug)]
pub enum Caller {
    /// The holder of a project role's token.
    Token(Record),
    /// A person.
    Person(Person),
}

impl Caller {
    /// The name under which their actions are recorded.
    pub fn name(&self) -> String {
        match self {
            Self::Token(record) => format!("proj:{}:{}", record.project, record.role),
            Self::Person(person) => person.name.clone(),
        }
    }

    /// Their groups.
    pub fn groups(&self) -> &[String] {
        match self {
            Self::Token(_) => &[],
            Self::Person(person) => &person.groups,
        }
    }

    /// When their token ends, in seconds since 1970.
    pub fn expires_at(&self) -> i64 {
        match self {
            Self::Token(record) => record.expires_at,
            Self::Person(person) => person.expires_at,
        }
    }

    /// A token has only its own role.
    fn default_role<'a>(&self, platform: &'a Policy) -> Option<&'a Subject> {
        platform
            .default_role()
            .filter(|_| matches!(self, Self::Person(_)))
    }

    fn subjects(&self) -> Vec<Subject> {
        match self {
            Self::Token(record) => vec![Subject::role(&record.project, &record.role)],
            Self::Person(Person {
                name, ids, groups, ..
            }) => {
                let users = ids.iter().chain([name]).cloned().map(Subject::User);
                users
                    .chain(groups.iter().cloned().map(Subject::Group))
                    .collect()
            }
        }
    }
}

/// An AppProject's roles, and what they were read from.
struct Roles {
    project: Arc<AppProject>,
    mode: MatchMode,
    policy: Arc<Policy>,
}

/// Checks tokens and rights.
pub struct Authorizer {
    namespace: String,
    store: Store,
    tokens: Reflector,
    sessions: Sessions,
    restrictions: Setting<Restrictions>,
    platform: Setting<Policy>,
    provider: Setting<Option<Provider>>,
    roles: Mutex<HashMap<String, Roles>>,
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
            restrictions: Setting::follow(
                hub,
                Restrictions::queries(namespace),
                Restrictions::parse,
            ),
            platform: Setting::follow(
                hub,
                [setting::config_map(namespace, rbac::CONFIG_MAP)],
                Policy::of_platform,
            ),
            provider: Setting::follow(hub, sso::Config::queries(namespace), Provider::parse),
            roles: Mutex::default(),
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
        match timeout(START, lists).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Error::Unavailable(
                "the engine cannot read its projects and tokens now; its log says why".into(),
            )),
        }
    }

    /// Who a bearer token stands for: a project's token, a session's token for the command line, or
    /// an ID token.
    pub async fn identify(&self, token: &str) -> Result<Caller, Error> {
        if let Some(key) = Key::of_command_line(token) {
            return Ok(self.resume(&key).await?);
        }
        self.identify_for_sign_in(token).await
    }

    /// The same, but a session's token does not count: a session that it began would outlast the
    /// sign-out.
    pub async fn identify_for_sign_in(&self, token: &str) -> Result<Caller, Error> {
        self.ready().await?;
        let Some(name) = token::secret_name(token) else {
            let provider = self.provider();
            return provider
                .as_ref()
                .as_ref()
                .ok_or(Error::UNKNOWN)?
                .verify(token)
                .await
                .map(Caller::Person);
        };
        match self.token(&name, |record| record.proves(token)).await {
            Ok(record) => Ok(Caller::Token(record)),
            Err(Ending::Expired) => {
                Err(Error::Unproven("the token has expired; ask for a new one"))
            }
            Err(Ending::RoleRemoved) => Err(Error::Unproven(
                "the token's role or project no longer exists",
            )),
            Err(_) => Err(Error::UNKNOWN),
        }
    }

    /// The record in the Secret `name`, if it is the one meant and it still counts.
    async fn token(
        &self,
        name: &str,
        is_meant: impl Fn(&Record) -> bool,
    ) -> Result<Record, Ending> {
        let mut tokens = self.tokens.clone();
        let found = timeout(LAG, async {
            loop {
                match tokens
                    .get(&self.namespace, name)
                    .map(|secret| Record::read(&secret))
                {
                    Some(record) if is_meant(&record) => return record,
                    _ => tokens.changed().await,
                }
            }
        });
        let record = found.await.map_err(|_| Ending::Revoked)?;
        if record.expires_at <= now() {
            return Err(Ending::Expired);
        }
        let role = timeout(LAG, async {
            while !self.knows_role_of(&record) {
                sleep(LAG / 10).await;
            }
        });
        role.await.map_err(|_| Ending::RoleRemoved)?;
        Ok(record)
    }

    /// Starts a console session for a caller who has just proved themselves.
    pub async fn sign_in(&self, caller: &Caller) -> Result<session::Cookie, Error> {
        self.ready().await?;
        let holder = match caller {
            Caller::Token(record) => Holder::Token {
                secret: record.secret_name(),
                digest: record.digest(),
            },
            Caller::Person(person) => Holder::Person {
                person: person.clone(),
                settings: self.sign_on_digest(),
            },
        };
        let started_at = now();
        let expires_at = caller
            .expires_at()
            .min(started_at + self.restrictions().session_seconds);
        self.sessions.create(holder, started_at, expires_at).await
    }

    /// Ends a session on every replica.
    pub async fn sign_out(&self, key: &Key) -> Result<(), Error> {
        self.sessions.delete(key).await
    }

    /// Whose session this is. The caller's `expires_at` is the session's.
    pub async fn resume(&self, key: &Key) -> Result<Caller, Refusal> {
        self.ready().await?;
        let stored = self.sessions.find(key).await?;
        let caller = self.holder_of(stored).await;
        if let Err(ending) = caller {
            self.sessions.end(key, ending).await;
        }
        Ok(caller?)
    }

    async fn holder_of(&self, stored: Stored) -> Result<Caller, Ending> {
        let expires_at = stored.expires_at.min(
            stored
                .started_at
                .saturating_add(self.restrictions().session_seconds),
        );
        if expires_at <= now() {
            return Err(Ending::Expired);
        }
        match stored.holder {
            Holder::Token { secret, digest } => {
                let mut record = self
                    .token(&secret, |record| record.digest() == digest)
                    .await?;
                record.expires_at = expires_at;
                Ok(Caller::Token(record))
            }
            Holder::Person { person, settings } if settings == self.sign_on_digest() => {
                Ok(Caller::Person(Person {
                    expires_at,
                    ..person
                }))
            }
            Holder::Person { .. } => Err(Ending::SettingsChanged),
        }
    }

    fn sign_on_digest(&self) -> Option<String> {
        self.provider()
            .as_ref()
            .as_ref()
            .map(|provider| provider.config.digest())
    }

    /// A project whose roles count. One that is being deleted keeps them only to see its last
    /// Applications go.
    fn granting_project(&self, name: &str) -> Option<Arc<AppProject>> {
        let has_applications = || {
            let project = self.store.project(name);
            let is_admitted = |app: &Application| {
                app.namespace() == self.namespace
                    || project
                        .as_ref()
                        .is_ok_and(|project| project.permits_app_namespace(app.namespace()).is_ok())
            };
            self.store
                .applications()
                .iter()
                .any(|app| app.project() == name && is_admitted(app))
        };
        self.store
            .app_project(name)
            .filter(|project| !project.is_terminating() || has_applications())
    }

    fn knows_role_of(&self, record: &Record) -> bool {
        let project = self
            .granting_project(&record.project)
            .filter(|project| project.uid() == record.project_uid);
        project.is_some_and(|project| project.role(&record.role).is_some())
    }

    /// Whether a caller may do something to what belongs to `project`. No other project's roles
    /// have a say.
    pub fn allows(&self, caller: &Caller, project: &str, permission: Permission) -> bool {
        self.decide(caller, project, permission) == Verdict::Allowed
    }

    /// Whether a caller may delete one object of an Application. `permission` has the action
    /// [`Action::DeleteObject`].
    pub fn allows_deleting_object(
        &self,
        caller: &Caller,
        project: &str,
        permission: Permission,
    ) -> bool {
        let may_delete_application = self.allows(
            caller,
            project,
            Permission {
                action: Action::Delete,
                ..permission
            },
        );
        self.restrictions().inheritance.allows(
            self.decide(caller, project, permission),
            may_delete_application,
        )
    }

    fn decide(&self, caller: &Caller, project: &str, permission: Permission) -> Verdict {
        let platform = self.platform.get();
        let own = self.roles_of(project, platform.match_mode());
        rbac::decide(
            &[&platform, &own],
            &caller.subjects(),
            caller.default_role(&platform),
            permission,
        )
    }

    /// The names of the roles that a caller holds, platform-wide and in `project`.
    pub fn roles(&self, caller: &Caller, project: &str) -> Vec<String> {
        let platform = self.platform.get();
        let subjects = caller.subjects();
        let own = self.roles_of(project, platform.match_mode());
        let held = rbac::holdings(
            &[&platform, &own],
            subjects.iter().chain(caller.default_role(&platform)),
        );
        let name = |subject: &Subject| {
            if let Subject::Role(name) = subject {
                Some(name.clone())
            } else {
                None
            }
        };
        held.into_iter().filter_map(name).collect()
    }

    fn roles_of(&self, name: &str, mode: MatchMode) -> Arc<Policy> {
        let project = self.granting_project(name);
        let mut roles = self.roles.lock();
        let Some(project) = project else {
            roles.remove(name);
            return Arc::default();
        };
        if let Some(read) = roles
            .get(name)
            .filter(|read| Arc::ptr_eq(&read.project, &project) && read.mode == mode)
        {
            return read.policy.clone();
        }
        let policy = Arc::new(Policy::of_project(&project, mode).0);
        roles.insert(
            name.into(),
            Roles {
                project,
                mode,
                policy: policy.clone(),
            },
        );
        policy
    }
}
