//! A set's writes. Each succeeds only if its object is still as it was read, and the next reconcile
//! waits until the watches show them all, so no decision rests on a state that the worker itself
//! has overwritten.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use serde_json::Value;
use tandem_audit::{Recorder, actor_key};
use tandem_manifest::{
    Object, ObjectId, Problem,
    ownership::Engine,
    redact::{Values, known},
};
use tandem_sync::{Cluster, Error, Patch, Propagation, Write, prune};
use tenant_appset::plan::Plan;
use tenant_model::{
    application::{Application, OPERATION_REQUEST, operation::Operation},
    applicationset::{ApplicationSet, kind, status::Status},
    schema::application_kind,
    stored_status,
};
use tracing::{info, warn};

/// How many writes are in flight, which leaves room for the engine's other work.
const BATCH: usize = 8;
/// An Application that is deleted as soon as it is made may never be observed.
const CREATION_TIMEOUT: Duration = Duration::from_secs(10);

/// A change to a part of an Application.
pub enum ApplicationPatch<'a> {
    /// A JSON merge patch.
    Merge(Value),
    /// A new `operation`, in place of any that it has.
    Operation(&'a Operation),
}

/// How a whole Application is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Create,
    Update,
}

impl Verb {
    fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
        }
    }
}

pub struct Writes {
    hub: Cluster,
    audit: Recorder,
    /// Objects at resource versions that have been written over; empty for one that did not exist.
    superseded: HashSet<(ObjectId, String)>,
    written_at: Instant,
    problems: Vec<Problem>,
}

fn as_engine() -> Write<'static> {
    Write::by(Engine::Tenant.field_manager())
}

fn conditional(mut patch: Value, object: &Object) -> Value {
    patch["metadata"]["resourceVersion"] = object.resource_version().into();
    patch
}

/// The Application with an operation, and with the annotation that says that the engine has
/// requested it. The replica that runs it may be another.
async fn with_own_operation(
    app: &Application,
    operation: &Operation,
    audit: &Recorder,
) -> Result<Object, Error> {
    let mut object = app.with_operation(operation);
    if app.operation() != Some(Ok(operation)) {
        let engine = audit.requester(None).await?;
        let actor = engine.actor_annotation(OPERATION_REQUEST, app.uid(), operation);
        object.set_annotation(&actor_key(OPERATION_REQUEST), &actor);
    }
    Ok(object)
}

impl Writes {
    pub fn new(hub: Cluster, audit: Recorder) -> Self {
        Self {
            hub,
            audit,
            superseded: HashSet::new(),
            written_at: Instant::now(),
            problems: Vec::new(),
        }
    }

    /// Forgets the writes that these objects from the watches show.
    pub fn forget_observed(&mut self, set: &Object, apps: &[Arc<Application>]) {
        if self.superseded.is_empty() {
            return;
        }
        let objects = apps.iter().map(|app| app.object()).chain([set]);
        let observed: HashMap<_, _> = objects
            .map(|object| (object.id(), object.resource_version()))
            .collect();
        let is_recent = self.written_at.elapsed() < CREATION_TIMEOUT;
        self.superseded.retain(|(id, version)| {
            if version.is_empty() {
                is_recent && !observed.contains_key(id)
            } else {
                observed.get(id) == Some(&version.as_str())
            }
        });
    }

    /// Whether the watches have yet to show a write.
    pub fn has_unobserved(&self) -> bool {
        !self.superseded.is_empty()
    }

    /// The writes that have failed since the last call.
    pub fn take_problems(&mut self) -> Vec<Problem> {
        mem::take(&mut self.problems)
    }

    /// Records a write's result, and returns whether it has succeeded. The result is the object as
    /// it then is, or `None` if it is gone. A conflict is no failure: the change that caused it is
    /// on its way, and brings another reconcile.
    fn record(
        &mut self,
        verb: &str,
        object: &Object,
        result: &Result<Option<Object>, Error>,
    ) -> bool {
        let version = object.resource_version();
        match result {
            Ok(Some(stored)) if stored.resource_version() == version => {}
            Ok(_) => {
                self.superseded.insert((object.id(), version.into()));
                self.written_at = Instant::now();
            }
            Err(error) if error.is_conflict() || (error.is_not_found() && !version.is_empty()) => {}
            Err(error) => {
                warn!(object = %object.id(), %error, "cannot {verb}");
                let problem = Problem::new(error.code(), format!("cannot {verb} it: {error}"));
                self.problems.push(problem.on(object.id()));
            }
        }
        result.is_ok()
    }

    /// Deletes last, and only if every creation has worked, since a new Application may be an old
    /// one renamed.
    pub async fn carry_out(&mut self, plan: &Plan) {
        let mut all: Vec<_> = plan
            .create
            .iter()
            .map(|app| (Verb::Create, app.object()))
            .collect();
        all.extend(plan.update.iter().map(|app| (Verb::Update, app)));
        if self.send(&all).await.contains(&Verb::Create) {
            return;
        }
        let permitted: Vec<_> = plan
            .delete
            .iter()
            .filter_map(|app| Some((app, plan.permits.get(&app.id())?)))
            .collect();
        for batch in permitted.chunks(BATCH) {
            let deletions = batch
                .iter()
                .map(|(_, permit)| prune::delete(&self.hub, permit, Propagation::Background));
            for ((app, _), result) in batch.iter().zip(join_all(deletions).await) {
                if self.record("delete", app, &result) {
                    info!(app = %app.id(), "deleted a set's Application");
                }
            }
        }
    }

    /// Returns the verbs of the writes that failed.
    async fn send(&mut self, all: &[(Verb, &Object)]) -> Vec<Verb> {
        let hub = &self.hub.clone();
        let kind = &application_kind();
        let mut failed = Vec::new();
        for batch in all.chunks(BATCH) {
            let results = join_all(batch.iter().map(|(verb, app)| async move {
                match *verb {
                    Verb::Create => hub.create(kind, app, as_engine()).await.map(Some),
                    Verb::Update => hub.replace(kind, app, as_engine()).await.map(Some),
                }
            }));
            for ((verb, app), result) in batch.iter().zip(results.await) {
                if self.record(verb.name(), app, &result) {
                    info!(app = %app.id(), "{}d a set's Application", verb.name());
                } else {
                    failed.push(*verb);
                }
            }
        }
        failed
    }

    /// Sends patches, and returns the names of the Applications that were not patched.
    pub async fn patch_applications(
        &mut self,
        patches: Vec<(&Arc<Application>, ApplicationPatch<'_>)>,
    ) -> Vec<String> {
        let hub = &self.hub.clone();
        let audit = &self.audit.clone();
        let kind = &application_kind();
        let mut not_patched = Vec::new();
        for batch in patches.chunks(BATCH) {
            let results = join_all(batch.iter().map(|(app, patch)| async move {
                match patch {
                    ApplicationPatch::Merge(patch) => {
                        let patch = conditional(patch.clone(), app);
                        hub.patch(
                            kind,
                            app.namespace(),
                            app.name(),
                            Patch::Merge(&patch),
                            as_engine(),
                        )
                        .await
                    }
                    // A merge would leave parts of an operation that is being replaced.
                    ApplicationPatch::Operation(operation) => {
                        let requested = with_own_operation(app, operation, audit).await?;
                        hub.replace(kind, &requested, as_engine()).await
                    }
                }
            }));
            for ((app, _), result) in batch.iter().zip(results.await) {
                if !self.record("update", app, &result.map(Some)) {
                    not_patched.push(app.name().to_owned());
                }
            }
        }
        not_patched
    }

    pub async fn patch_set(&mut self, set: &Object, patch: Value) {
        let patch = conditional(patch, set);
        let result = self
            .hub
            .patch(
                &kind(),
                set.namespace(),
                set.name(),
                Patch::Merge(&patch),
                as_engine(),
            )
            .await;
        self.record("update", set, &result.map(Some));
    }

    /// Stores a status if it differs, and returns the set as it then is.
    pub async fn write_status(&mut self, set: &ApplicationSet, status: &Status) -> Option<Object> {
        let redactor = known::for_viewers().with(Values::in_spec(set.raw_spec()));
        let status = stored_status::redacted(status, &redactor);
        if status == *set.raw_status() {
            return Some(set.object().clone());
        }
        let updated = set.with_raw_status(status);
        let result = self
            .hub
            .replace(
                &kind(),
                &updated,
                Write {
                    subresource: "status",
                    ..as_engine()
                },
            )
            .await;
        let result = result.map(Some);
        self.record("report on", set, &result);
        result.ok().flatten()
    }
}
