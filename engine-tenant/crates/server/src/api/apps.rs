//! Finds and refreshes Applications, and hides those that the caller may not see.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_sync::Patch;
use tenant_model::{
    application::{AppKey, Application, REFRESH},
    rbac::{Permission, RbacAction, RbacResource},
    schema::application_kind,
};
use tenant_state::store::{Change, is_literal};
use tokio::time::{Instant, sleep};

use super::{Error, Result, Session};

const REFRESH_TIMEOUT: Duration = Duration::from_secs(90);
/// How often a write is tried before a conflict is reported.
pub(super) const ATTEMPTS: usize = 10;

/// How much a refresh does again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RefreshKind {
    /// Fetch the sources.
    Normal,
    /// Also render them, even if they have not changed.
    Hard,
}

/// An Application that the caller may see. Only [`Session::app`] makes one.
#[derive(Clone)]
pub struct App(Application);

impl std::ops::Deref for App {
    type Target = Application;

    fn deref(&self) -> &Application {
        &self.0
    }
}

/// Drops `managedFields`, which no reader wants.
pub fn without_managed_fields(mut object: Object) -> Object {
    object.metadata_mut().remove("managedFields");
    object
}

impl Session {
    /// What policy lines call an Application or a set: `project/name`, or `project/namespace/name`
    /// outside the engine's namespace.
    pub(super) fn policy_name(&self, project: &str, object: &Object) -> String {
        self.policy_name_of(project, object.namespace(), object.name())
    }

    /// [`Session::policy_name`] for an Application that may no longer exist.
    pub(super) fn policy_name_of(&self, project: &str, namespace: &str, name: &str) -> String {
        if namespace == self.namespace {
            format!("{project}/{name}")
        } else {
            format!("{project}/{namespace}/{name}")
        }
    }

    /// The project whose roles apply to an Application. One in a namespace that its project does
    /// not permit belongs to no project, and gets an empty name.
    pub(super) fn project_of<'a>(&self, app: &'a Application) -> &'a str {
        let name = app.project();
        let Some(store) = self.store() else {
            return name;
        };
        let is_permitted = app.namespace() == self.namespace
            || store
                .project(name)
                .is_ok_and(|project| project.permits_app_namespace(app.namespace()).is_ok());
        if is_permitted { name } else { "" }
    }

    /// Fails unless the caller may do `action` to an Application's `resource`: itself or its logs.
    pub fn check(
        &self,
        app: &Application,
        resource: RbacResource,
        action: RbacAction,
    ) -> Result<()> {
        let project = self.project_of(app);
        let permission = Permission {
            resource,
            action,
            object: &self.policy_name(project, app),
        };
        self.require(project, permission)
    }

    fn may_see(&self, app: &Application) -> bool {
        let project = self.project_of(app);
        let permission = Permission {
            resource: RbacResource::Applications,
            action: RbacAction::Get,
            object: &self.policy_name(project, app),
        };
        self.may(project, permission)
    }

    /// The key of an Application; an empty namespace is the engine's.
    pub fn key(&self, namespace: &str, name: &str) -> AppKey {
        AppKey {
            namespace: self.namespace_or_default(namespace).into(),
            name: name.into(),
        }
    }

    fn namespace_or_default<'a>(&'a self, namespace: &'a str) -> &'a str {
        if namespace.is_empty() {
            &self.namespace
        } else {
            namespace
        }
    }

    /// The Applications that the caller may see, by namespace and name. An empty `namespace` means
    /// all namespaces in the engine, and the engine's own with a kubeconfig.
    pub async fn apps(&self, namespace: &str) -> Result<Vec<Arc<Application>>> {
        let Some(store) = self.store() else {
            let namespace = self.namespace_or_default(namespace);
            let listed = self.hub.list(&application_kind(), namespace, "").await?;
            let apps = listed
                .into_iter()
                .map(|object| Arc::new(Application::new(without_managed_fields(object))));
            return Ok(apps.collect());
        };
        let mut apps = store.applications();
        apps.retain(|app| {
            (namespace.is_empty() || app.namespace() == namespace) && self.may_see(app)
        });
        Ok(apps)
    }

    /// Reads one Application from the API server, so that a caller sees its own writes on any
    /// replica.
    pub async fn app(&self, key: &AppKey) -> Result<App> {
        let not_found = || Error::no_such(format_args!("applications.argoproj.io {:?}", key.name));
        let is_valid_name = key.name.split('.').all(is_literal);
        let is_watched = self
            .store()
            .is_none_or(|store| store.namespaces().contains(&key.namespace));
        if !is_valid_name || !is_watched {
            return Err(not_found());
        }
        let found = self
            .hub
            .get(&application_kind(), &key.namespace, &key.name)
            .await?;
        let app = Application::new(without_managed_fields(found.ok_or_else(not_found)?));
        if !self.may_see(&app) {
            return Err(not_found());
        }
        Ok(App(app))
    }

    /// Whether the engine's latest copy of an Application still lets the caller do something.
    pub(super) fn still_may(
        &self,
        key: &AppKey,
        resource: RbacResource,
        action: RbacAction,
    ) -> bool {
        let app = self.store().and_then(|store| store.application(key));
        app.is_some_and(|app| self.may_see(&app) && self.check(&app, resource, action).is_ok())
    }

    /// Sends the merge patch that `build_patch` returns, which must contain the Application's
    /// resource version. After a conflict it reads the Application and calls `build_patch` again,
    /// so the permission checks in there always see the version that is patched.
    pub(super) async fn patch_app(
        &self,
        key: &AppKey,
        build_patch: impl Fn(&App) -> Result<Value>,
    ) -> Result<App> {
        let kind = application_kind();
        let AppKey { namespace, name } = key;
        for _ in 0..ATTEMPTS {
            let patch = build_patch(&self.app(key).await?)?;
            let patched = self
                .hub
                .patch(&kind, namespace, name, Patch::Merge(&patch), self.write())
                .await;
            match patched {
                Ok(object) => return Ok(App(Application::new(without_managed_fields(object)))),
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::conflict("the application keeps changing; try again"))
    }

    /// Requests that the controller fetch an Application's sources now.
    pub async fn request_refresh(&self, key: &AppKey, kind: RefreshKind) -> Result<App> {
        let build_patch = |app: &App| {
            // A hard refresh that is waiting stays one.
            let is_hard = kind == RefreshKind::Hard || app.annotation(REFRESH) == Some("hard");
            let value = if is_hard { "hard" } else { "normal" };
            Ok(json!({"metadata": {
                "resourceVersion": app.resource_version(),
                "annotations": {REFRESH: value},
            }}))
        };
        self.patch_app(key, build_patch).await
    }

    /// Requests a refresh, and waits until the controller has done it.
    pub async fn refresh(&self, key: &AppKey, kind: RefreshKind) -> Result<App> {
        let mut app = self.request_refresh(key, kind).await?;
        let start = Instant::now();
        while app.annotation(REFRESH).is_some() {
            if start.elapsed() > REFRESH_TIMEOUT {
                return Err(Error::unavailable(
                    "the engine has not answered the refresh; is it running?",
                ));
            }
            let delay =
                (start.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(2));
            sleep(delay).await;
            app = self.app(key).await?;
        }
        Ok(app)
    }

    /// The keys of the Applications that change from now on, of those that the caller may see. One
    /// that the caller can no longer see is reported once more.
    pub async fn changes(&self) -> Result<impl Stream<Item = AppKey> + Send + use<>> {
        let Some(store) = self.store().cloned() else {
            return Err(Error::bad_request("only the engine streams changes"));
        };
        let mut receiver = store.subscribe();
        let apps = self.apps("").await?;
        let mut visible: HashSet<_> = apps.iter().map(|app| AppKey::of(app)).collect();
        let session = self.clone();
        let mut key_to_report = move |change| {
            let Change::Application(key) = change else {
                return None;
            };
            if store
                .application(&key)
                .is_some_and(|app| session.may_see(&app))
            {
                visible.insert(key.clone());
                return Some(key);
            }
            let was_visible = visible.remove(&key);
            was_visible.then_some(key)
        };
        let changes = stream::poll_fn(move |context| receiver.poll_recv(context));
        Ok(changes.filter_map(move |change| std::future::ready(key_to_report(change))))
    }
}
