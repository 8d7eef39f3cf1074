//! What a controller reports to: the audit trail of one resource.

use std::collections::HashMap;

use parking_lot::Mutex;
use tandem_manifest::{Digest, truncate};

use crate::{
    entry::{Entry, NewRecord, Report, random_id},
    record::Resource,
    recorder::Recorder,
};

/// Some values are users' text, and all are stored.
const LONGEST_VALUE: usize = 160;

/// One resource's audit trail. Only [`Trail::stored`] waits.
pub struct Trail {
    recorder: Recorder,
    resource: Resource,
    /// The last value of each topic, so that a value that has not changed costs no request.
    values: Mutex<HashMap<String, String>>,
}

impl Trail {
    /// Makes no request.
    pub fn new(recorder: &Recorder, resource: Resource) -> Self {
        Self {
            recorder: recorder.clone(),
            resource,
            values: Mutex::default(),
        }
    }

    /// Follows a change to the resource's project, or its replacement by another of its name.
    pub fn set_resource(&mut self, resource: Resource) {
        if resource.uid != self.resource.uid {
            self.values.get_mut().clear();
        }
        self.resource = resource;
    }

    /// Records something that this process has just done, and that no other can know of.
    pub fn record(&self, record: NewRecord) {
        let report = Report::Event {
            id: random_id(),
            record: Box::new(record),
        };
        let mut entry = Entry::new(&self.resource, report);
        self.recorder.log(&mut entry);
        self.recorder.submit(entry);
    }

    /// Records something that another process may have reported under the same `key`.
    pub fn record_once(&self, key: &str, record: NewRecord) {
        let report = Report::Event {
            id: Digest::of(&(&self.resource.uid, key)).to_string(),
            record: Box::new(record),
        };
        self.recorder.submit(Entry::new(&self.resource, report));
    }

    /// Reports the present `value` of some state, such as the end of a pause; it is empty if there
    /// is none. If the history has another value for the `topic`, `describe` gets that one and
    /// gives the record, if the change deserves one.
    pub fn observe(
        &self,
        topic: &str,
        value: &str,
        describe: impl Fn(&str) -> Option<NewRecord> + Send + Sync + 'static,
    ) {
        let value = truncate(value.into(), LONGEST_VALUE);
        // It stays locked, so that two tasks' reports are queued in the order of their values.
        let mut values = self.values.lock();
        let previous = values.insert(topic.into(), value.clone());
        if previous.as_ref() == Some(&value) {
            return;
        }
        let report = Report::State {
            topic: topic.into(),
            value,
            previous,
            describe: Box::new(describe),
        };
        self.recorder.submit(Entry::new(&self.resource, report));
    }

    /// Takes it that a topic has had this value so far, so that observing it costs no request.
    pub fn assume(&self, topic: &str, value: &str) {
        let value = truncate(value.into(), LONGEST_VALUE);
        self.values.lock().insert(topic.into(), value);
    }

    /// Reports the deletions that are held now, as [`NewRecord::deletion_held`] describes them.
    pub fn observe_held(&self, held: Option<NewRecord>) {
        let approval = held.as_ref().map(|held| held.details.approval.clone());
        self.observe(Self::HELD, &approval.unwrap_or_default(), move |_| {
            held.clone()
        });
    }

    /// Reports the approval that the resource has now, as [`NewRecord::deletion_approved`]
    /// describes it.
    pub fn observe_approval(&self, approved: Option<NewRecord>) {
        let approval = approved.as_ref().map(|it| it.details.approval.clone());
        self.observe(Self::APPROVAL, &approval.unwrap_or_default(), move |_| {
            approved.clone()
        });
    }

    /// The topic of [`Trail::observe_held`].
    pub const HELD: &str = "held";
    /// The topic of [`Trail::observe_approval`].
    pub const APPROVAL: &str = "approval";

    /// Waits until what has been reported, other than drift, is in the history. Call it before
    /// removing what would let a successor report the same. A history that cannot be written must
    /// not stop deliveries, so it waits for a few seconds at most.
    pub async fn stored(&self) {
        self.recorder.stored(&self.resource.id()).await;
    }
}
