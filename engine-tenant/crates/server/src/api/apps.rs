//! Finding Applications and ApplicationSets, and hiding those that the caller may not see.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_sync::Patch;
use tenant_model::{
    application::{AppKey, Application, REFRESH},
    rbac::{Action, Permission, Resource},
    schema::application_kind,
};
use tenant_state::store::{Change, is_literal};
use tokio::time::{Instant, sleep};

use super::{Error, Result, Session};

const REFRESH_LIMIT: Duration = Duration::from_secs(90);
pub(super) const ATTEMPTS: usize = 10;

/// An Application that the caller may see. Only [`Session::app`] makes one.
#[derive(Clone)]
pub struct App(Application);

impl std::ops::Deref for App {
    type Target = Application;

    fn deref(&self) -> &Application {
        &self.0
    }
}

/// Drops the bookkeeping that no reader wants.
pub fn tidy(mut object: Object) -> Object {
    object.metadata_mut().remove("managedFields");
    object
}

impl Session {
    /// What policy lines call an Application or a set: `project/name`, or `project/namespace/name`
    /// outside the engine's namespace.
    pub(super) fn policy_name(&self, project: &str, object: &Object) -> String {
        self.policy_name_of(project, object.namespace(), object.name())
    }

    /// The same for one that may be gone.
    pub(super) fn policy_name_of(&self, project: &str, namespace: &str, name: &str) -> String {
        if namespace == self.namespace {
            format!("{project}/{name}")
        } else {
            format!("{project}/{namespace}/{name}")
        }
    }

    /// The project whose roles speak for an Application. One that its project does not admit
    /// belongs to none.
    pub(super) fn project_of<'a>(&self, app: &'a Application) -> &'a str {
        let name = app.project();
        let Some(principal) = self
            .principal()
            .filter(|_| app.namespace() != self.namespace)
        else {
            return name;
        };
        let project = principal.api.workshop.store.project(name);
        if project.is_ok_and(|project| project.permits_app_namespace(app.namespace()).is_ok()) {
            name
        } else {
            ""
        }
    }

    /// Fails unless the caller may do `action` to an Application's `resource`: itself or its logs.
    pub fn check(&self, app: &Application, resource: Resource, action: Action) -> Result<()> {
        let project = self.project_of(app);
        self.require(
            project,
            Permission {
                resource,
                action,
                object: &self.policy_name(project, app),
            },
        )
    }

    fn sees(&self, app: &Application) -> bool {
        let project = self.project_of(app);
        self.may(
            project,
            Permission {
                resource: Resource::Applications,
                action: Action::Get,
                object: &self.policy_name(project, app),
            },
        )
    }

    /// The key of an Application; an empty namespace is the engine's.
    pub fn key(&self, namespace: &str, name: &str) -> AppKey {
        AppKey {
            namespace: if namespace.is_empty() {
                &self.namespace
            } else {
                namespace
            }
            .into(),
            name: name.into(),
        }
    }

    /// The Applications that the caller may see, by namespace and name. `namespace` may be empty.
    pub async fn apps(&self, namespace: &str) -> Result<Vec<Arc<Application>>> {
        let Some(principal) = self.principal() else {
            let listed = self
                .hub
                .list(&application_kind(), &self.key(namespace, "").namespace, "")
                .await?;
            return Ok(listed
                .into_iter()
                .map(tidy)
                .map(Application::new)
                .map(Arc::new)
                .collect());
        };
        let mut apps = principal.api.workshop.store.applications();
        apps.retain(|app| (namespace.is_empty() || app.namespace() == namespace) && self.sees(app));
        Ok(apps)
    }

    /// One Application as it is now, so that a caller reads its own writes on any replica.
    pub async fn app(&self, key: &AppKey) -> Result<App> {
        let is_served = |principal: &super::Principal| {
            principal
                .api
                .workshop
                .store
                .namespaces()
                .contains(&key.namespace)
        };
        let found = if key.name.split('.').all(is_literal) && self.principal().is_none_or(is_served)
        {
            self.hub
                .get(&application_kind(), &key.namespace, &key.name)
                .await?
        } else {
            None
        };
        let found = found
            .map(tidy)
            .map(Application::new)
            .filter(|app| self.sees(app))
            .map(App);
        found.ok_or_else(|| Error::absent(format_args!("applications.argoproj.io {:?}", key.name)))
    }

    /// Whether the engine's latest copy of an Application still lets the caller do something.
    pub(super) fn still_may(&self, key: &AppKey, resource: Resource, action: Action) -> bool {
        let app = self
            .principal()
            .and_then(|principal| principal.api.workshop.store.application(key));
        app.is_some_and(|app| self.sees(&app) && self.check(&app, resource, action).is_ok())
    }

    /// Sends the merge patch that `decide` makes of an Application, which must hold its resource
    /// version. After a conflict it reads, checks the caller's rights and decides again.
    pub(super) async fn amend(
        &self,
        key: &AppKey,
        decide: impl Fn(&App) -> Result<Value>,
    ) -> Result<App> {
        for _ in 0..ATTEMPTS {
            let patch = decide(&self.app(key).await?)?;
            match self
                .hub
                .patch(
                    &application_kind(),
                    &key.namespace,
                    &key.name,
                    Patch::Merge(&patch),
                    self.write(),
                )
                .await
            {
                Err(error) if error.is_conflict() => {}
                answer => return Ok(App(Application::new(tidy(answer?)))),
            }
        }
        Err(Error::untimely("the application keeps changing; try again"))
    }

    /// Asks the engine to look at an Application's sources now.
    pub async fn ask_refresh(&self, key: &AppKey, hard: bool) -> Result<App> {
        self.amend(key, |app| {
            let depth = if hard || app.annotation(REFRESH) == Some("hard") { "hard" } else { "normal" };
            Ok(json!({"metadata": {"resourceVersion": app.resource_version(), "annotations": {REFRESH: depth}}}))
        })
        .await
    }

    /// The same, and waits until it has.
    pub async fn refresh(&self, key: &AppKey, hard: bool) -> Result<App> {
        let mut app = self.ask_refresh(key, hard).await?;
        let start = Instant::now();
        while app.annotation(REFRESH).is_some() {
            if start.elapsed() > REFRESH_LIMIT {
                return Err(Error::unavailable(
                    "the engine has not answered the refresh; is it running?",
                ));
            }
            sleep((start.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(2)))
                .await;
            app = self.app(key).await?;
        }
        Ok(app)
    }

    /// The Applications that change from now on, of those that the caller sees or saw.
    pub async fn changes(&self) -> Result<impl Stream<Item = AppKey> + Send + use<>> {
        let store = self
            .principal()
            .ok_or_else(|| Error::bad("only the engine streams changes"))?
            .api
            .workshop
            .store
            .clone();
        let mut receiver = store.subscribe();
        let mut seen: std::collections::HashSet<_> = self
            .apps("")
            .await?
            .iter()
            .map(|app| AppKey::of(app))
            .collect();
        let session = self.clone();
        let changes =
            stream::poll_fn(move |context| receiver.poll_recv(context)).filter_map(move |change| {
                let Change::Application(key) = change else {
                    return std::future::ready(None);
                };
                let is_visible = store
                    .application(&key)
                    .is_some_and(|app| session.sees(&app));
                let was_visible = if is_visible {
                    !seen.insert(key.clone())
                } else {
                    seen.remove(&key)
                };
                std::future::ready((is_visible || was_visible).then_some(key))
            });
        Ok(changes)
    }
}

/// A Kubernetes label selector, without the `in` and `notin` forms.
pub struct Selector(Vec<(String, Option<String>, bool)>);

impl Selector {
    /// Reads `a=b,c!=d,e,!f`.
    pub fn parse(text: &str) -> Result<Self> {
        let term = |term: &str| {
            let (key, value, wanted) = match (
                term.split_once("!="),
                term.split_once('='),
                term.strip_prefix('!'),
            ) {
                (Some((key, value)), ..) => (key, Some(value), false),
                (_, Some((key, value)), _) => {
                    (key, Some(value.strip_prefix('=').unwrap_or(value)), true)
                }
                (.., absent) => (absent.unwrap_or(term), None, absent.is_none()),
            };
            let is_plain = |text: &str| {
                text.trim()
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
            };
            if key.trim().is_empty() || !is_plain(key) || !value.is_none_or(is_plain) {
                return Err(Error::bad(format!(
                    "the selector {term:?} must be KEY=VALUE, KEY!=VALUE, KEY or !KEY"
                )));
            }
            Ok((
                key.trim().into(),
                value.map(|value| value.trim().into()),
                wanted,
            ))
        };
        text.split(',')
            .map(str::trim)
            .filter(|part| !part.is_empty())
            .map(term)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Whether an object's labels meet every term.
    pub fn matches(&self, object: &Object) -> bool {
        self.0.iter().all(|(key, value, wanted)| {
            object
                .label(key)
                .is_some_and(|found| value.as_ref().is_none_or(|value| value == found))
                == *wanted
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_reads_as_kubectl_s_or_is_refused() {
        let app = Object(json!({"metadata": {"labels": {"env": "prod"}}}));
        for (text, expected) in [
            ("", Some(true)),
            ("env=prod, !team", Some(true)),
            ("env==prod,team!=a,env", Some(true)),
            ("env!=prod", Some(false)),
            ("env=prod,team", Some(false)),
            ("env in (prod)", None),
            ("=prod", None),
        ] {
            assert_eq!(
                Selector::parse(text)
                    .ok()
                    .map(|selector| selector.matches(&app)),
                expected,
                "{text}"
            );
        }
    }
}
