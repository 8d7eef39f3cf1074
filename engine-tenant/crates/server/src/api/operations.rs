//! Requests that the controller sync, roll back or stop. The caller chooses when to deploy, and
//! never what.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tandem_audit::{Action, Requester, actor_key};
use tenant_model::{
    application::{
        AppKey, Application, OPERATION_REQUEST,
        operation::{Initiator, Operation, Selection, Strategy, SyncRequest},
        request, reviewed,
        spec::{Info, Retry, Revisions},
    },
    rbac::{RbacAction, RbacResource},
    rules::settings::AppSettings,
};

use super::{Error, Result, Session, apps::App, summary::short_list};

/// The body of a request to sync.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SyncBody {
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
    /// Options that override the spec's.
    pub sync_options: Option<SyncOptionList>,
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
pub struct SyncOptionList {
    /// The options.
    pub items: Vec<String>,
}

/// The body of a request to roll back.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct RollbackBody {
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

impl SyncBody {
    /// One revision for each source, empty where the source's own is meant; or none at all.
    fn pins(&self, sources: usize) -> Result<Vec<String>> {
        let mut pins = vec![String::new(); sources];
        if !self.revision.is_empty() && sources == 1 {
            pins[0].clone_from(&self.revision);
        } else if !self.revision.is_empty() || self.revisions.len() != self.source_positions.len() {
            return Err(Error::bad_request(
                "with several sources, give `revisions` and one of `sourcePositions` for each",
            ));
        }
        for (revision, position) in self.revisions.iter().zip(&self.source_positions) {
            if !(1..=sources).contains(position) {
                return Err(Error::bad_request(format!(
                    "sourcePositions must be from 1 to {sources}"
                )));
            }
            pins[position - 1].clone_from(revision);
        }
        if pins.iter().all(String::is_empty) {
            pins.clear();
        }
        Ok(pins)
    }

    /// Whether it supplies content to deploy, which only Git may.
    fn has_content(&self) -> bool {
        let has_manifests = self.manifests.as_ref().is_some_and(|list| !list.is_empty());
        has_manifests || self.source.is_some() || self.sources.is_some()
    }

    /// The operation that syncs the revisions `at`.
    fn to_operation(&self, at: Revisions, initiated_by: Initiator) -> Operation {
        Operation {
            sync: SyncRequest {
                at,
                prune: self.prune,
                dry_run: self.dry_run,
                resources: self.resources.clone().unwrap_or_default(),
                sync_options: self.sync_options.clone().unwrap_or_default().items,
                sync_strategy: self.strategy.clone(),
                ..SyncRequest::default()
            },
            initiated_by,
            retry: self.retry_strategy.clone(),
            info: self.infos.clone().unwrap_or_default(),
        }
    }
}

/// The revisions that were compared, if `id` is still the id of their diff.
fn shown_revisions(app: &Application, id: &str) -> Result<Revisions> {
    let Some(revisions) = reviewed::revisions(app) else {
        return Err(Error::conflict(
            "the sources have not been compared, so nothing was synced; refresh, and look again",
        ));
    };
    if reviewed::id(app).as_deref() != Some(id) {
        let now = short_list(revisions.list());
        return Err(Error::conflict(format!(
            "Git has moved since it was shown, or someone has changed the spec or rolled back, so \
             nothing was synced; look at the diff of {now}, and sync again"
        )));
    }
    Ok(revisions)
}

/// The patch that requests an operation, and says who has.
fn operation_patch(app: &Application, operation: &Operation, by: &Requester) -> Result<Value> {
    let mut patch = request::sync(app, operation)?;
    let actor = by.actor_annotation(OPERATION_REQUEST, app.uid(), operation);
    patch["metadata"]["annotations"] = json!({actor_key(OPERATION_REQUEST): actor});
    Ok(patch)
}

impl Session {
    /// Any revision but the spec's own could be an unreviewed branch, so it needs the `override`
    /// permission.
    pub(super) fn check_revisions(
        &self,
        app: &App,
        settings: &AppSettings,
        pins: &[String],
    ) -> Result<()> {
        let compared = app.status().sync.at.list();
        let sources = settings.spec.from.list();
        for (index, (pin, source)) in pins.iter().zip(sources).enumerate() {
            let target = match source.get("targetRevision").and_then(Value::as_str) {
                None | Some("") => "HEAD",
                Some(target) => target,
            };
            let is_own = pin.is_empty() || pin == target || compared.get(index) == Some(pin);
            if !is_own {
                return self.check(app, RbacResource::Applications, RbacAction::Override);
            }
        }
        Ok(())
    }

    fn manual_initiator(&self, requester: &Requester) -> Initiator {
        Initiator {
            username: self.initiator_name(requester),
            automated: false,
        }
    }

    /// Requests a sync.
    pub async fn sync(&self, key: &AppKey, body: &SyncBody) -> Result<App> {
        let requester = self.requester().await?;
        let app = self
            .patch_app(key, |app| self.sync_patch(app, body, &requester))
            .await?;
        let description = if body.dry_run {
            "asked for a dry run"
        } else {
            "asked for a sync"
        };
        self.audit(&app, "SyncRequested", description);
        Ok(app)
    }

    /// Checks a request to sync, and returns the patch that starts it.
    fn sync_patch(&self, app: &App, body: &SyncBody, requester: &Requester) -> Result<Value> {
        self.check(app, RbacResource::Applications, RbacAction::Sync)?;
        if body.has_content() {
            return Err(Error::only_through_git(
                "a sync takes no manifests and no source; commit the change",
            ));
        }
        let settings = AppSettings::of(app)?;
        let sources = &settings.spec.from;
        let pins = body.pins(sources.list().len())?;
        self.check_revisions(app, &settings, &pins)?;
        let at = match &body.shown {
            Some(_) if !pins.is_empty() => {
                return Err(Error::bad_request(
                    "give `shown` or a revision, and not both",
                ));
            }
            Some(id) => shown_revisions(app, id)?,
            None if pins.is_empty() => Revisions::default(),
            None => sources.at(pins),
        };
        let mut operation = body.to_operation(at, self.manual_initiator(requester));
        if body.shown.is_some() {
            operation.info.push(reviewed::info_entry(app));
        }
        let options = settings
            .options_for(&operation)
            .map_err(|problem| Error::bad_request(problem.message))?;
        if options.replace {
            self.check_replace()?;
        }
        if settings.is_loosened_by(options) {
            self.check(app, RbacResource::Applications, RbacAction::Override)?;
        }
        operation_patch(app, &operation, requester)
    }

    /// Requests a rollback to an entry of the history.
    pub async fn rollback(&self, key: &AppKey, body: &RollbackBody) -> Result<App> {
        let requester = self.requester().await?;
        let initiator = self.manual_initiator(&requester);
        let id = match &body.id {
            Value::String(text) => text.parse().ok(),
            other => other.as_u64(),
        };
        let build_patch = |app: &App| {
            self.check_rollback(app)?;
            let Some(id) = id else {
                return Err(Error::bad_request(
                    "id must be the number of an entry in the application's history",
                ));
            };
            let mut operation = request::rollback(app, id, body.prune, initiator.clone())?;
            let settings = AppSettings::of(app)?;
            let has_same_sources = operation
                .sync
                .from
                .equals_but_for_revisions(&settings.spec.from);
            // It would bring back a source that the spec's owner has replaced, and hold automated
            // sync there.
            if settings.automated().is_some() && !has_same_sources {
                self.check(app, RbacResource::Applications, RbacAction::Override)?;
            }
            operation.sync.dry_run = body.dry_run;
            operation_patch(app, &operation, &requester)
        };
        let app = self.patch_app(key, build_patch).await?;
        let description = format!("asked for a rollback to {}", id.unwrap_or_default());
        self.audit(&app, "RollbackRequested", &description);
        Ok(app)
    }

    /// Requests that the running operation stop. Unless `shown` is empty, it must be that
    /// operation's id.
    pub async fn terminate(&self, key: &AppKey, shown: &str) -> Result<()> {
        let build_patch = |app: &App| {
            self.check(app, RbacResource::Applications, RbacAction::Sync)?;
            let patch = request::terminate(app)?;
            let state = app.status().operation_state.as_ref();
            let running = state.filter(|state| !state.phase.has_ended());
            if !shown.is_empty() && running.is_none_or(|state| state.id != shown) {
                return Err(Error::conflict(
                    "that sync has ended and another has begun, which was not stopped",
                ));
            }
            Ok(patch)
        };
        let app = self.patch_app(key, build_patch).await?;
        let description = "asked the running operation to stop";
        self.audit(&app, "TerminationRequested", description);
        self.record_on(&app, Action::SyncTerminated, description)
            .await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_revision_goes_to_the_source_that_it_names() {
        let pins = |body: Value, sources| {
            serde_json::from_value::<SyncBody>(body)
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
