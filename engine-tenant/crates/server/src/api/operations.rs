//! Asking the controller to sync, roll back, stop or delete. The caller chooses when, and never
//! what is deployed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner, ownership::CASCADE};
use tandem_sync::{Patch, Propagation};
use tenant_model::{
    application::{
        APPROVED, AppKey, Application,
        operation::{Initiator, Operation, Selection, Strategy, SyncRequest},
        request, shown,
        spec::{Info, Retry, Revisions},
        status::HeldDeletions,
    },
    applicationset::{self, APPROVED_DELETION, status::Deletion},
    metadata::Metadata,
    rbac::{Action, Resource},
    rules::settings::Settings,
    schema::application_kind,
};

use super::{Error, Result, Session, apps::App, summary::short_list};

/// The body of a request to sync.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Sync {
    /// Repeats the path's; not used.
    pub name: String,
    /// The Application's namespace.
    pub app_namespace: String,
    /// The project that the Application must be in.
    pub project: String,
    /// The revision of the one source.
    pub revision: String,
    /// Revisions for the sources at `source_positions`.
    pub revisions: Vec<String>,
    /// Counted from 1.
    pub source_positions: Vec<usize>,
    /// The id of the diff that the caller has seen. Those revisions are synced, or nothing is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shown: Option<String>,
    /// Delete what is no longer declared.
    pub prune: bool,
    /// Make no change.
    pub dry_run: bool,
    /// Only these objects.
    pub resources: Option<Vec<Selection>>,
    /// Whether to run hooks.
    pub strategy: Option<Strategy>,
    /// Options that outrank the spec's.
    pub sync_options: Option<Items>,
    /// How to retry.
    pub retry_strategy: Option<Retry>,
    /// Notes for the operation's readers.
    pub infos: Option<Vec<Info>>,
    /// Refused.
    pub manifests: Option<Vec<Value>>,
    /// Refused.
    pub source: Option<Value>,
    /// Refused.
    pub sources: Option<Value>,
}

/// Argo CD's wrapper for a list of options.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Items {
    /// The options.
    pub items: Vec<String>,
}

/// The body of a request to roll back.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollback {
    /// Repeats the path's; not used.
    pub name: String,
    /// The Application's namespace.
    pub app_namespace: String,
    /// The project that the Application must be in.
    pub project: String,
    /// The entry of the history, as a number or as text.
    pub id: Value,
    /// Delete what that entry does not declare.
    pub prune: bool,
    /// Make no change.
    pub dry_run: bool,
}

impl Sync {
    /// One revision for each source, empty where the source's own is meant; or none at all.
    fn pins(&self, sources: usize) -> Result<Vec<String>> {
        let mut pins = vec![String::new(); sources];
        if !self.revision.is_empty() && sources == 1 {
            pins[0].clone_from(&self.revision);
        } else if !self.revision.is_empty() || self.revisions.len() != self.source_positions.len() {
            return Err(Error::bad(
                "with several sources, give `revisions` and one of `sourcePositions` for each",
            ));
        }
        for (revision, position) in self.revisions.iter().zip(&self.source_positions) {
            let pin = position
                .checked_sub(1)
                .and_then(|index| pins.get_mut(index));
            pin.ok_or_else(|| Error::bad(format!("sourcePositions must be from 1 to {sources}")))?
                .clone_from(revision);
        }
        Ok(if pins.iter().all(String::is_empty) {
            Vec::new()
        } else {
            pins
        })
    }
}

/// The revisions that were compared, if `id` still stands for them.
fn shown_revisions(app: &Application, id: &str) -> Result<Revisions> {
    let Some(revisions) = shown::revisions(app) else {
        return Err(Error::untimely(
            "the sources have not been compared, so nothing was synced; refresh, and look again",
        ));
    };
    if shown::id(app).as_deref() != Some(id) {
        let now = short_list(revisions.list());
        return Err(Error::untimely(format!(
            "Git has moved since it was shown, or someone has changed the spec or rolled back, so \
             nothing was synced; look at the diff of {now}, and sync again"
        )));
    }
    Ok(revisions)
}

impl Session {
    /// Any revision but the spec's own could be an unreviewed branch, so it takes the right to
    /// `override`.
    pub(super) fn check_revisions(
        &self,
        app: &App,
        settings: &Settings,
        pins: &[String],
    ) -> Result<()> {
        let compared = &app.status().sync.at;
        let is_own =
            |(index, (pin, source)): (usize, (&String, &serde_json::Map<String, Value>))| {
                let target = source
                    .get("targetRevision")
                    .and_then(Value::as_str)
                    .filter(|it| !it.is_empty())
                    .unwrap_or("HEAD");
                pin.is_empty() || pin == target || compared.list().get(index) == Some(pin)
            };
        if pins
            .iter()
            .zip(settings.spec.from.list())
            .enumerate()
            .all(is_own)
        {
            return Ok(());
        }
        self.check(app, Resource::Applications, Action::Override)
    }

    /// Asks for a sync.
    pub async fn sync(&self, key: &AppKey, asked: &Sync) -> Result<App> {
        let initiated_by = Initiator {
            username: self.initiator().await?,
            automated: false,
        };
        let amended = self.amend(key, |app| {
            self.check(app, Resource::Applications, Action::Sync)?;
            if asked.manifests.iter().flatten().next().is_some()
                || asked.source.is_some()
                || asked.sources.is_some()
            {
                return Err(Error::only_through_git(
                    "a sync takes no manifests and no source; commit the change",
                ));
            }
            let settings = Settings::of(app)?;
            let from = &settings.spec.from;
            let pins = asked.pins(settings.spec.from.list().len())?;
            self.check_revisions(app, &settings, &pins)?;
            let mut info = asked.infos.clone().unwrap_or_default();
            let at = match &asked.shown {
                Some(_) if !pins.is_empty() => {
                    return Err(Error::bad("give `shown` or a revision, and not both"));
                }
                Some(id) => {
                    info.push(shown::note(app));
                    shown_revisions(app, id)?
                }
                None if pins.is_empty() => Revisions::default(),
                None => from.at(pins),
            };
            let sync = SyncRequest {
                at,
                prune: asked.prune,
                dry_run: asked.dry_run,
                resources: asked.resources.clone().unwrap_or_default(),
                sync_options: asked
                    .sync_options
                    .iter()
                    .flat_map(|options| options.items.clone())
                    .collect(),
                sync_strategy: asked.strategy.clone(),
                ..SyncRequest::default()
            };
            let retry = asked.retry_strategy.clone();
            let operation = Operation {
                sync,
                initiated_by: initiated_by.clone(),
                retry,
                info,
            };
            let options = settings
                .options_for(&operation)
                .map_err(|problem| Error::bad(problem.message))?;
            if options.replace {
                self.check_replace()?;
            }
            if settings.is_loosened_by(options) {
                self.check(app, Resource::Applications, Action::Override)?;
            }
            Ok(request::sync(app, &operation)?)
        });
        let app = amended.await?;
        self.record(
            &app,
            "SyncRequested",
            if asked.dry_run {
                "asked for a dry run"
            } else {
                "asked for a sync"
            },
        );
        Ok(app)
    }

    /// Asks for a return to an entry of the history.
    pub async fn rollback(&self, key: &AppKey, asked: &Rollback) -> Result<App> {
        let initiated_by = Initiator {
            username: self.initiator().await?,
            automated: false,
        };
        let id = asked
            .id
            .as_u64()
            .or_else(|| asked.id.as_str()?.parse().ok());
        let amended = self.amend(key, |app| {
            self.check_rollback(app)?;
            let id = id.ok_or_else(|| {
                Error::bad("id must be the number of an entry in the application's history")
            })?;
            let mut operation = request::rollback(app, id, asked.prune, initiated_by.clone())?;
            let settings = Settings::of(app)?;
            // It would bring back a source that the spec's owner has replaced, and hold automated
            // sync there.
            if settings.automated().is_some()
                && !operation
                    .sync
                    .from
                    .equals_but_for_revisions(&settings.spec.from)
            {
                self.check(app, Resource::Applications, Action::Override)?;
            }
            operation.sync.dry_run = asked.dry_run;
            Ok(request::sync(app, &operation)?)
        });
        let app = amended.await?;
        self.record(
            &app,
            "RollbackRequested",
            &format!("asked for a rollback to {}", id.unwrap_or_default()),
        );
        Ok(app)
    }

    /// Asks the running operation to stop, if it has the id `shown` or that is empty.
    pub async fn terminate(&self, key: &AppKey, shown: &str) -> Result<()> {
        let decide = |app: &App| {
            self.check(app, Resource::Applications, Action::Sync)?;
            let patch = request::terminate(app)?;
            let running = app
                .status()
                .operation_state
                .as_ref()
                .filter(|state| !state.phase.has_ended());
            if !shown.is_empty() && running.is_none_or(|state| state.id != shown) {
                return Err(Error::untimely(
                    "that sync has ended and another has begun, which was not stopped",
                ));
            }
            Ok(patch)
        };
        let app = self.amend(key, decide).await?;
        self.record(
            &app,
            "TerminationRequested",
            "asked the running operation to stop",
        );
        Ok(())
    }

    /// Fails unless the caller may approve an Application's held deletions.
    pub fn check_approval(&self, app: &Application, held: &HeldDeletions) -> Result<()> {
        if !app.is_terminating() {
            return self.check(app, Resource::Applications, Action::Sync);
        }
        let may_delete = |id| {
            self.check(app, Resource::Applications, Action::DeleteObject(id))
                .is_ok()
        };
        let may_delete_each =
            held.total == held.objects.len() && held.objects.iter().all(|it| may_delete(&it.id));
        if held.total > 0 && may_delete_each {
            Ok(())
        } else {
            self.check(app, Resource::Applications, Action::Delete)
        }
    }

    /// Approves the deletions that are held, unless an `id` is given that stands for others. Gives
    /// them.
    pub async fn confirm_deletion(&self, key: &AppKey, id: Option<&str>) -> Result<HeldDeletions> {
        let amended = self.amend(key, |app| {
            let held = app.status().held_deletions.clone().unwrap_or_default();
            self.check_approval(app, &held)?;
            if held.total == 0 {
                return Err(Error::untimely("no deletion waits for approval"));
            } else if id.is_some_and(|id| id != held.approval) {
                return Err(Error::untimely(
                    "the held deletions have changed since they were shown; look at them again",
                ));
            }
            let annotations = json!({APPROVED: held.approval});
            Ok(json!({"metadata": {"resourceVersion": app.resource_version(), "annotations": annotations}}))
        });
        let app = amended.await?;
        let held = app.status().held_deletions.clone().unwrap_or_default();
        self.record(
            &app,
            "DeletionConfirmed",
            &format!(
                "approved the deletion of {} objects ({})",
                held.total, held.approval
            ),
        );
        Ok(held)
    }

    /// Fails unless the caller may delete each of the Applications whose deletion a set holds.
    pub async fn check_set_approval(&self, set: &Object, held: &Deletion) -> Result<()> {
        let apps = self.apps(set.namespace()).await?;
        for name in &held.applications {
            let app = apps.iter().find(|app| app.name() == name);
            let app = app
                .ok_or_else(|| Error::absent(format_args!("applications.argoproj.io {name:?}")))?;
            if self
                .check(app, Resource::Applications, Action::DeleteObject(&app.id()))
                .is_err()
            {
                self.check(app, Resource::Applications, Action::Delete)?;
            }
        }
        Ok(())
    }

    /// Lets a set delete the Applications that `id` stands for, and gives them.
    pub async fn approve_set(&self, name: &str, id: &str) -> Result<Deletion> {
        let set = self.set(name).await?;
        let held = set.status().deletion.clone().filter(|held| held.id == id);
        let held = held.ok_or_else(|| {
            Error::untimely(format!(
                "the set holds no deletion {id:?}; look at it again"
            ))
        })?;
        self.check_set_approval(&set, &held).await?;
        let patch = json!({"metadata": {"uid": set.uid(), "annotations": {APPROVED_DELETION: id}}});
        self.hub
            .patch(
                &applicationset::kind(),
                set.namespace(),
                name,
                Patch::Merge(&patch),
                self.write(),
            )
            .await?;
        self.record(
            &set,
            "DeletionConfirmed",
            &format!(
                "approved the deletion of {} applications",
                held.applications.len()
            ),
        );
        Ok(held)
    }

    /// Deletes an Application. `cascade` is how its objects go, or `None` to leave them.
    pub async fn delete(&self, key: &AppKey, cascade: Option<Propagation>) -> Result<()> {
        let set_finalizers = |app: &App| {
            self.check(app, Resource::Applications, Action::Delete)?;
            // Refused before its finalizers change, which would alter what a later deletion from
            // Git does.
            if let Some(owner @ Owner::Root(_)) = Owner::of(app) {
                return Err(Error::only_through_git(format!(
                    "{owner} owns this application; remove it from the platform repository"
                )));
            }
            let mut finalizers = app.finalizers();
            if !app.is_terminating() || cascade.is_none() {
                finalizers.retain(|name| !name.starts_with(CASCADE));
                finalizers.extend(cascade.map(|how| match how {
                    Propagation::Background => format!("{CASCADE}/background"),
                    _ => CASCADE.into(),
                }));
            }
            Ok(
                json!({"metadata": {"resourceVersion": app.resource_version(), "finalizers": finalizers}}),
            )
        };
        for _ in 0..super::apps::ATTEMPTS {
            let app = self.amend(key, set_finalizers).await?;
            // Only this very version, because a set puts its Applications' finalizers back.
            let deleted = self
                .hub
                .delete(&application_kind(), &app, Propagation::Background)
                .await;
            if !deleted.as_ref().is_err_and(tandem_sync::Error::is_conflict) {
                deleted?;
                let objects = if cascade.is_some() { "with" } else { "but not" };
                self.record(
                    &app,
                    "DeletionRequested",
                    &format!("deleted the application, {objects} its objects"),
                );
                return Ok(());
            }
        }
        Err(Error::untimely("the application keeps changing; try again"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_revision_goes_to_the_source_that_it_names() {
        let pins = |body: Value, sources| {
            serde_json::from_value::<Sync>(body)
                .unwrap()
                .pins(sources)
                .ok()
        };
        let texts = |texts: &[&str]| Some(texts.iter().map(ToString::to_string).collect());
        assert_eq!(pins(json!({}), 2), texts(&[]));
        assert_eq!(pins(json!({"revision": "v1"}), 1), texts(&["v1"]));
        assert_eq!(
            pins(json!({"revisions": ["v1"], "sourcePositions": [2]}), 2),
            texts(&["", "v1"])
        );
        assert_eq!(pins(json!({"revision": "v1"}), 2), None);
        assert_eq!(pins(json!({"revisions": ["v1"]}), 2), None);
        assert_eq!(
            pins(json!({"revisions": ["v1"], "sourcePositions": [0]}), 2),
            None
        );
    }
}
