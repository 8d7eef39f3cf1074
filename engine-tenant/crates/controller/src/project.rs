//! Removes a deleted AppProject's finalizer once it has no Applications. Until then they need it,
//! to delete their objects.

use std::{convert::Infallible, time::Duration};

use serde_json::json;
use tandem_manifest::ownership::{CASCADE, Engine};
use tandem_sync::{Cluster, Error, Patch, Write, backoff};
use tenant_model::{
    application::Application,
    appproject::AppProject,
    metadata::Metadata,
    schema::{application_kind, project_kind},
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::context::Context;

/// The least time between reconciles, in which changes gather.
const PAUSE: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Runs until dropped.
pub async fn run(context: &Context) -> Infallible {
    let mut changes = context.store.subscribe();
    let mut failures = 0;
    loop {
        while changes.try_recv().is_ok() {}
        let mut deleted = context.store.app_projects();
        deleted.retain(|project| project.is_terminating() && project.has_finalizer(CASCADE));
        let mut has_failed = false;
        for project in deleted {
            if let Err(error) = finalize_if_empty(context, &project).await {
                warn!(project = project.name(), %error, "cannot finalize a deleted project");
                has_failed = true;
            }
        }
        if has_failed {
            failures += 1;
            sleep(backoff(failures, PAUSE, LONGEST_RETRY)).await;
        } else {
            failures = 0;
            sleep(PAUSE).await;
            timeout(LONGEST_RETRY, changes.recv()).await.ok();
        }
    }
}

async fn finalize_if_empty(context: &Context, project: &AppProject) -> Result<(), Error> {
    if has_applications(context, project).await? {
        return Ok(());
    }
    remove_finalizer(&context.hub, project).await
}

async fn has_applications(context: &Context, project: &AppProject) -> Result<bool, Error> {
    let Context { store, hub, .. } = context;
    // An Application that the project does not admit cannot hold it. An invalid project may admit
    // any.
    let parsed = store.project(project.name());
    let admits = |namespace: &str| match &parsed {
        Ok(parsed) => parsed.permits_app_namespace(namespace).is_ok(),
        Err(_) => true,
    };
    let is_member = |app: &Application| app.project() == project.name() && admits(app.namespace());
    if store.applications().iter().any(|app| is_member(app)) {
        return Ok(true);
    }
    // A watch may be behind, or failing.
    for namespace in store
        .namespaces()
        .iter()
        .filter(|namespace| admits(namespace))
    {
        let mut has_member = false;
        let check = |app| has_member |= is_member(&Application::new(app));
        hub.list_each(&application_kind(), namespace, &[], check)
            .await?;
        if has_member {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn remove_finalizer(hub: &Cluster, project: &AppProject) -> Result<(), Error> {
    let mut others = project.finalizers();
    others.retain(|name| name != CASCADE);
    let patch =
        json!({"metadata": {"resourceVersion": project.resource_version(), "finalizers": others}});
    let write = Write::by(Engine::Tenant.field_manager());
    match hub
        .patch(
            &project_kind(),
            project.namespace(),
            project.name(),
            Patch::Merge(&patch),
            write,
        )
        .await
    {
        Ok(_) => info!(
            project = project.name(),
            "finalized a deleted project, as it has no Applications"
        ),
        // The change is on its way, and brings another reconcile.
        Err(error) if error.is_conflict() || error.is_not_found() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
