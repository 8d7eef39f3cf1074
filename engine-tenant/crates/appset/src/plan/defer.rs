//! Takes out of a plan the writes that are unsafe while a project or a cluster is unavailable.

use std::{mem, sync::Arc};

use tandem_manifest::{Problem, code};
use tenant_model::{
    application::Application,
    cluster::{self, Registration},
    project::Project,
};

use super::{Plan, without_cascade};

/// Whether an Application that would delete its objects can be deleted now.
enum CascadeCheck {
    Proceed,
    /// Its cluster is not registered, so it is to be deleted without its objects.
    RemoveFinalizer,
    Wait(Problem),
}

impl Plan {
    /// Keeps a temporary failure from deleting objects. An Application may be missing from the
    /// generators' result only because its project or its cluster is unavailable just now, and its
    /// cascading deletion would run as soon as that is back. Also drops the creation of an
    /// Application in a project that is being deleted.
    pub fn defer_unsafe_writes(
        &mut self,
        projects: &[Arc<Project>],
        clusters: Result<&[Arc<Registration>], &Problem>,
    ) {
        for app in mem::take(&mut self.create) {
            if let Some(project) = project_of(&app, projects)
                && let Err(problem) = project.permits_joining(&app)
            {
                self.problems.push(problem.on(app.id()));
                self.lacks_applications = true;
                self.delete.clear();
            } else {
                self.create.push(app);
            }
        }
        for app in mem::take(&mut self.delete) {
            let Some(without_finalizer) = without_cascade(&app) else {
                self.delete.push(app);
                continue;
            };
            match check_cascade(&app, projects, clusters) {
                CascadeCheck::Proceed => self.delete.push(app),
                CascadeCheck::RemoveFinalizer => self.update.push(without_finalizer),
                CascadeCheck::Wait(problem) => self.problems.push(problem),
            }
        }
    }
}

fn project_of<'a>(app: &Application, projects: &'a [Arc<Project>]) -> Option<&'a Arc<Project>> {
    projects
        .iter()
        .find(|project| project.name() == app.project())
}

fn check_cascade(
    app: &Application,
    projects: &[Arc<Project>],
    clusters: Result<&[Arc<Registration>], &Problem>,
) -> CascadeCheck {
    const REMEDY: &str = "fix that, or remove its finalizer to leave its objects";
    let wait = |code, cause: &str| {
        let message = format!("it is not deleted yet: {cause}");
        CascadeCheck::Wait(Problem::new(code, message).on(app.id()))
    };
    let clusters = match clusters {
        Ok(clusters) => clusters,
        Err(problem) => return wait(problem.code, &problem.message),
    };
    let cluster = match cluster::find(clusters, &app.outline().destination, app.project()) {
        Ok(cluster) => cluster,
        Err(cluster::Error::Unavailable(problem)) => return wait(problem.code, &problem.message),
        Err(cluster::Error::NotRegistered(_)) => return CascadeCheck::RemoveFinalizer,
    };
    let Some(project) = project_of(app, projects) else {
        let cause = format!("its project is missing or invalid; {REMEDY}");
        return wait(code::INVALID_PROJECT, &cause);
    };
    if !cluster.is_usable_by(project) {
        let cause = format!(
            "its project may not use the cluster {}; {REMEDY}",
            cluster.name
        );
        return wait(code::CLUSTER_NOT_PERMITTED, &cause);
    }
    CascadeCheck::Proceed
}
