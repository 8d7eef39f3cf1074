//! A worker's writes. Each holds only if its object is still as it was read, and the next round
//! waits until the watches show them all, so no decision rests on a state that the worker itself
//! has left behind.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use serde_json::Value;
use tandem_manifest::{
    Object, ObjectId, Problem,
    ownership::Engine,
    redact::{Values, known},
};
use tandem_sync::{Cluster, Error, Patch, Propagation, Write, prune};
use tenant_appset::plan::Plan;
use tenant_model::{
    application::{Application, operation::Operation},
    applicationset::{ApplicationSet, kind, status::Status},
    schema::application_kind,
    stored_status,
};
use tracing::{info, warn};

/// How many writes are in flight, which leaves room for the engine's other work.
const BATCH: usize = 8;
/// An Application that is deleted as soon as it is made may never be seen.
const PATIENCE: Duration = Duration::from_secs(10);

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
    /// Objects at resource versions that have been written over; empty for one that did not exist.
    superseded: HashSet<(ObjectId, String)>,
    written_at: Instant,
    problems: Vec<Problem>,
}

fn write() -> Write<'static> {
    Write::by(Engine::Tenant.field_manager())
}

fn conditional(mut patch: Value, object: &Object) -> Value {
    patch["metadata"]["resourceVersion"] = object.resource_version().into();
    patch
}

impl Writes {
    pub fn new(hub: Cluster) -> Self {
        Self {
            hub,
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
        let is_recent = self.written_at.elapsed() < PATIENCE;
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

    /// A conflict is no fault: the change that caused it is on its way, and brings another round.
    fn note(
        &mut self,
        verb: &str,
        object: &Object,
        result: Result<Option<Object>, Error>,
    ) -> Option<Option<Object>> {
        match result {
            Ok(stored) => {
                if stored
                    .as_ref()
                    .is_none_or(|stored| stored.resource_version() != object.resource_version())
                {
                    self.superseded
                        .insert((object.id(), object.resource_version().into()));
                    self.written_at = Instant::now();
                }
                return Some(stored);
            }
            Err(error)
                if error.is_conflict()
                    || (error.is_not_found() && !object.resource_version().is_empty()) => {}
            Err(error) => {
                warn!(object = %object.id(), %error, "cannot {verb}");
                self.problems.push(
                    Problem::new(error.code(), format!("cannot {verb} it: {error}"))
                        .on(object.id()),
                );
            }
        }
        None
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
                if self.note("delete", app, result).is_some() {
                    info!(app = %app.id(), "deleted a set's Application");
                }
            }
        }
    }

    /// Gives the verbs of the writes that failed.
    async fn send(&mut self, all: &[(Verb, &Object)]) -> Vec<Verb> {
        let hub = &self.hub.clone();
        let kind = &application_kind();
        let mut failed = Vec::new();
        for batch in all.chunks(BATCH) {
            let results = join_all(batch.iter().map(|(verb, app)| async move {
                match *verb {
                    Verb::Create => hub.create(kind, app, write()).await.map(Some),
                    Verb::Update => hub.replace(kind, app, write()).await.map(Some),
                }
            }));
            for ((verb, app), result) in batch.iter().zip(results.await) {
                if self.note(verb.name(), app, result).is_some() {
                    info!(app = %app.id(), "{}d a set's Application", verb.name());
                } else {
                    failed.push(*verb);
                }
            }
        }
        failed
    }

    /// Sends patches, and gives the names of the Applications that did not take theirs.
    pub async fn patch_applications(
        &mut self,
        patches: Vec<(&Arc<Application>, ApplicationPatch<'_>)>,
    ) -> Vec<String> {
        let hub = &self.hub.clone();
        let kind = &application_kind();
        let mut missed = Vec::new();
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
                            write(),
                        )
                        .await
                    }
                    // A merge would leave parts of an operation that is being replaced.
                    ApplicationPatch::Operation(operation) => {
                        hub.replace(kind, &app.with_operation(operation), write())
                            .await
                    }
                }
            }));
            for ((app, _), result) in batch.iter().zip(results.await) {
                missed.extend(
                    self.note("update", app, result.map(Some))
                        .is_none()
                        .then(|| app.name().to_owned()),
                );
            }
        }
        missed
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
                write(),
            )
            .await;
        self.note("update", set, result.map(Some));
    }

    /// Stores a status if it differs, and gives the set as it then is.
    pub async fn status(&mut self, set: &ApplicationSet, status: &Status) -> Option<Object> {
        let redactor = known::for_viewers().with(Values::in_spec(set.raw_spec()));
        let status = stored_status::redacted(status, &redactor);
        if !stored_status::needs_write(&status, set.raw_status()) {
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
                    ..write()
                },
            )
            .await;
        self.note("report on", set, result.map(Some)).flatten()
    }
}
