//! What a controller reports, before it is known to be new.

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::ObjectId;
use tandem_sync::drift::Drift;

use crate::{
    attribution::Attribution,
    record::{Action, Actor, ActorType, AffectedObject, Details, OBJECTS_LISTED, Record, Resource},
};

/// The part of a record that a controller supplies.
#[derive(Clone, Debug)]
pub struct NewRecord {
    /// What was done.
    pub action: Action,
    /// Who did it, unless `attribution` says.
    pub actor: Actor,
    /// The actor annotation of the request, if it was one.
    pub attribution: Attribution,
    /// What it was done to.
    pub details: Details,
}

impl NewRecord {
    /// A record with only a message for its details.
    pub fn new(action: Action, actor: Actor, message: impl Into<String>) -> Self {
        Self {
            action,
            actor,
            attribution: Attribution::default(),
            details: Details {
                message: message.into(),
                ..Details::default()
            },
        }
    }

    /// The record of a request, whose actor is unknown unless `attribution` names one.
    pub fn requested(action: Action, attribution: Attribution, message: impl Into<String>) -> Self {
        Self {
            attribution,
            ..Self::new(action, Actor::unknown(), message)
        }
    }

    /// The actor is whoever caused the drift.
    pub fn drift_reverted(id: &ObjectId, drift: &Drift) -> Self {
        let actor = Actor::unverified(ActorType::FieldManager, &drift.managers.join(", "));
        let message = format!("{id}: {drift}; reverted");
        Self::new(Action::DriftReverted, actor, message).with_objects(1, [id])
    }

    /// `total` objects wait for the approval with this ID.
    pub fn deletion_held<'a>(
        approval: &str,
        total: usize,
        objects: impl IntoIterator<Item = &'a ObjectId>,
    ) -> Self {
        let message = format!("the deletion of {total} object(s) waits for approval");
        let mut record = Self::new(Action::DeletionHeld, Actor::engine(), message);
        record.details.approval = approval.into();
        record.with_objects(total, objects)
    }

    /// `held` is the record of the deletions that were last known to be held. The objects are
    /// taken from it if it has the same `approval`.
    pub fn deletion_approved(approval: &str, by: Attribution, held: Option<&Self>) -> Self {
        let message = format!("approved the deletions with the ID {approval}");
        let mut record = Self::requested(Action::DeletionApproved, by, message);
        record.details.approval = approval.into();
        if let Some(held) = held.filter(|held| held.details.approval == approval) {
            let total = held.details.object_count.unwrap_or_default();
            record.details = Details {
                message: format!("approved the deletion of {total} object(s)"),
                ..held.details.clone()
            };
        }
        record
    }

    /// Lists the first of `total` objects.
    #[must_use]
    pub fn with_objects<'a>(
        mut self,
        total: usize,
        objects: impl IntoIterator<Item = &'a ObjectId>,
    ) -> Self {
        let listed = objects.into_iter().take(OBJECTS_LISTED);
        self.details.object_count = Some(total);
        self.details.objects = Vec::from_iter(listed.map(|id| AffectedObject {
            id: id.clone(),
            change: String::new(),
        }));
        self
    }

    /// Lists the first of the objects that were changed, starting with those that were pruned.
    #[must_use]
    pub fn with_changes(mut self, changes: impl IntoIterator<Item = (ObjectId, String)>) -> Self {
        let changes = changes.into_iter();
        let mut objects = Vec::from_iter(changes.map(|(id, change)| AffectedObject { id, change }));
        objects.sort_by_key(|object| object.change != "pruned");
        self.details.object_count = Some(objects.len());
        objects.truncate(OBJECTS_LISTED);
        objects.shrink_to_fit();
        self.details.objects = objects;
        self
    }
}

/// Gives the record, if one is due, for a change from the value that it is passed.
pub(crate) type Describe = Box<dyn Fn(&str) -> Option<NewRecord> + Send + Sync>;

/// What an entry reports.
pub(crate) enum Report {
    /// Something that happened. It is recorded unless the history has this ID.
    Event { id: String, record: Box<NewRecord> },
    /// The value of some state. It is recorded if the history has another value for it.
    State {
        topic: String,
        value: String,
        /// The value before, if this process has seen the change itself.
        previous: Option<String>,
        describe: Describe,
    },
}

/// A report that waits to be stored.
pub(crate) struct Entry {
    pub resource: Resource,
    pub time: Timestamp,
    pub report: Report,
    /// Set once the record is in the log. A retry stores this very record.
    pub logged: Option<Record>,
}

impl Entry {
    pub fn new(resource: &Resource, report: Report) -> Self {
        Self {
            resource: resource.clone(),
            time: Timestamp::now(),
            report,
            logged: None,
        }
    }

    /// Drift comes in bursts, so it may wait for more.
    pub fn is_drift(&self) -> bool {
        match &self.report {
            Report::Event { record, .. } => record.action == Action::DriftReverted,
            Report::State { .. } => false,
        }
    }
}

/// An ID for a record that only this process can know of.
pub(crate) fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}
