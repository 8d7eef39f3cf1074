//! Deletes Applications, and approves the deletions that an Application or a set holds.

use serde_json::{Value, json};
use tandem_audit::Action;
use tandem_manifest::{Object, Owner, ownership::CASCADE};
use tandem_sync::{Patch, Propagation};
use tenant_model::{
    application::{APPROVED, AppKey, Application, status::HeldDeletions},
    applicationset::{self, APPROVED_DELETION, status::Deletion},
    metadata::Metadata,
    rbac::{RbacAction, RbacResource},
    schema::application_kind,
};

use super::{
    Error, Result, Session,
    apps::{ATTEMPTS, App},
};

/// The patch that gives an Application the finalizer for `cascade`, or removes it for `None`.
fn finalizer_patch(app: &App, cascade: Option<Propagation>) -> Value {
    let mut finalizers = app.finalizers();
    // Kubernetes accepts no new finalizer on an object that is being deleted.
    if !app.is_terminating() || cascade.is_none() {
        finalizers.retain(|name| !name.starts_with(CASCADE));
        match cascade {
            Some(Propagation::Background) => finalizers.push(format!("{CASCADE}/background")),
            Some(_) => finalizers.push(CASCADE.into()),
            None => {}
        }
    }
    json!({"metadata": {"resourceVersion": app.resource_version(), "finalizers": finalizers}})
}

impl Session {
    /// Fails unless the caller may approve an Application's held deletions.
    pub fn check_approval(&self, app: &Application, held: &HeldDeletions) -> Result<()> {
        let check = |action| self.check(app, RbacResource::Applications, action);
        if !app.is_terminating() {
            return check(RbacAction::Sync);
        }
        let lists_every_object = held.total > 0 && held.total == held.objects.len();
        let may_delete_each = held
            .objects
            .iter()
            .all(|object| check(RbacAction::DeleteObject(&object.id)).is_ok());
        if lists_every_object && may_delete_each {
            return Ok(());
        }
        check(RbacAction::Delete)
    }

    /// Approves the held deletions, and returns them. If an `id` is given, it must be theirs.
    pub async fn confirm_deletion(&self, key: &AppKey, id: Option<&str>) -> Result<HeldDeletions> {
        let requester = self.requester().await?;
        let build_patch = |app: &App| {
            let held = app.status().held_deletions.clone().unwrap_or_default();
            self.check_approval(app, &held)?;
            if held.total == 0 {
                return Err(Error::conflict("no deletion waits for approval"));
            }
            if id.is_some_and(|id| id != held.approval) {
                return Err(Error::conflict(
                    "the held deletions have changed since they were shown; look at them again",
                ));
            }
            Ok(json!({"metadata": {
                "resourceVersion": app.resource_version(),
                "annotations": requester.annotations(app, APPROVED, Some(&held.approval)),
            }}))
        };
        let app = self.patch_app(key, build_patch).await?;
        let held = app.status().held_deletions.clone().unwrap_or_default();
        let description = format!(
            "approved the deletion of {} objects ({})",
            held.total, held.approval
        );
        self.audit(&app, "DeletionConfirmed", &description);
        Ok(held)
    }

    /// Fails unless the caller may delete each of the Applications whose deletion a set holds.
    pub async fn check_set_approval(&self, set: &Object, held: &Deletion) -> Result<()> {
        let apps = self.apps(set.namespace()).await?;
        for name in &held.applications {
            let Some(app) = apps.iter().find(|app| app.name() == name) else {
                return Err(Error::no_such(format_args!(
                    "applications.argoproj.io {name:?}"
                )));
            };
            let as_object = self.check(
                app,
                RbacResource::Applications,
                RbacAction::DeleteObject(&app.id()),
            );
            if as_object.is_err() {
                self.check(app, RbacResource::Applications, RbacAction::Delete)?;
            }
        }
        Ok(())
    }

    /// Approves a set's held deletion of Applications, which must have this `id`, and returns it.
    pub async fn approve_set(&self, name: &str, id: &str) -> Result<Deletion> {
        let set = self.set(name).await?;
        let Some(held) = set.status().deletion.clone().filter(|held| held.id == id) else {
            return Err(Error::conflict(format!(
                "the set holds no deletion {id:?}; look at it again"
            )));
        };
        self.check_set_approval(&set, &held).await?;
        let kind = applicationset::kind();
        let requester = self.requester().await?;
        let annotations = requester.annotations(&set, APPROVED_DELETION, Some(id));
        let patch = json!({"metadata": {"uid": set.uid(), "annotations": annotations}});
        let patch = Patch::Merge(&patch);
        self.hub
            .patch(&kind, set.namespace(), name, patch, self.write())
            .await?;
        let count = held.applications.len();
        let description = format!("approved the deletion of {count} applications");
        self.audit(&set, "DeletionConfirmed", &description);
        Ok(held)
    }

    /// Deletes an Application. `cascade` is how its objects are deleted, or `None` to leave them.
    pub async fn delete(&self, key: &AppKey, cascade: Option<Propagation>) -> Result<()> {
        let set_finalizers = |app: &App| {
            self.check(app, RbacResource::Applications, RbacAction::Delete)?;
            // Refused before its finalizers change, which would alter what a later deletion from
            // Git does.
            if let Some(owner @ Owner::Root(_)) = Owner::of(app) {
                return Err(Error::only_through_git(format!(
                    "{owner} owns this application; remove it from the platform repository"
                )));
            }
            Ok(finalizer_patch(app, cascade))
        };
        let kind = application_kind();
        for _ in 0..ATTEMPTS {
            let app = self.patch_app(key, set_finalizers).await?;
            // Only this very version, because a set puts its Applications' finalizers back.
            match self.hub.delete(&kind, &app, Propagation::Background).await {
                Ok(_) => {}
                Err(error) if error.is_conflict() => continue,
                Err(error) => return Err(error.into()),
            }
            let description = match cascade {
                Some(_) => "deleted the application, with its objects",
                None => "deleted the application, but not its objects",
            };
            self.audit(&app, "DeletionRequested", description);
            self.record_on(&app, Action::ApplicationDeleted, description)
                .await;
            return Ok(());
        }
        Err(Error::conflict("the application keeps changing; try again"))
    }
}
