//! One resource's history: its records, what it remembers to keep them from being repeated, and
//! its bounds. Everything here is pure.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tandem_manifest::Digest;

use crate::{
    attribution::Attribution,
    entry::{Entry, NewRecord, Report},
    record::{Record, Resource},
};

/// The room for records that no sink waits for.
const KEPT_BYTES: usize = 128 << 10;
/// The further room for those that a sink has yet to get.
const UNDELIVERED_BYTES: usize = 384 << 10;
/// Each of a project's tokens is one. With the records, they fit in a ConfigMap.
const MAX_TOPICS: usize = 2000;
/// How far the clocks of two replicas are taken to agree.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(10);

/// What is stored beside the records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    pub resource: Resource,
    /// The last value of each topic of [`Report::State`], unless that is empty.
    pub topics: BTreeMap<String, String>,
    /// When the last of those was observed.
    observed_at: Option<Timestamp>,
    /// For each kind of request, the actor annotation that was there at the last one.
    used_attributions: BTreeMap<String, String>,
    /// How many of the newest records no sink has got.
    undelivered: usize,
    /// How many records were dropped while a sink waited for them, which it has yet to be told.
    pub lost: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub state: State,
    /// Oldest first. They stay JSON, so that an older release keeps what a newer one has written.
    pub records: Vec<Value>,
}

impl History {
    /// Takes note of an entry, and returns its record and that record's ID if it is new.
    pub fn admit(&mut self, entry: &Entry) -> Option<(String, NewRecord)> {
        match &entry.report {
            Report::Event { id, .. } if self.contains(id) => None,
            Report::Event { id, record } => {
                self.adopt(&entry.resource);
                Some((id.clone(), NewRecord::clone(record)))
            }
            Report::State {
                topic,
                value,
                describe,
                ..
            } => {
                let previous = self.value(&entry.resource, topic).to_owned();
                if previous == *value {
                    return None;
                }
                let observed_at = self.state.observed_at;
                let id = Digest::of(&(&entry.resource, topic, value, observed_at)).to_string();
                let record = describe(&previous);
                // A replica that was cut off must not undo what its successor has observed since.
                if observed_at.is_some_and(|at| at.duration_since(entry.time) > CLOCK_SKEW) {
                    let record = record.filter(|record| !self.has_since(entry.time, record));
                    return Some((id, record?));
                }
                self.adopt(&entry.resource);
                self.set_value(topic, value, entry.time);
                Some((id, record?))
            }
        }
    }

    fn contains(&self, id: &str) -> bool {
        self.records.iter().any(|record| record["id"] == id)
    }

    fn is_about_another(&self, resource: &Resource) -> bool {
        self.state.resource.uid != resource.uid
    }

    fn value(&self, resource: &Resource, topic: &str) -> &str {
        match self.state.topics.get(topic) {
            Some(value) if !self.is_about_another(resource) => value,
            _ => "",
        }
    }

    /// A resource that is created again under its name keeps the records, and nothing else.
    fn adopt(&mut self, resource: &Resource) {
        if resource.uid.is_empty() && !self.state.resource.uid.is_empty() {
            return;
        }
        if self.is_about_another(resource) {
            self.state.topics.clear();
        }
        self.state.resource = resource.clone();
    }

    fn set_value(&mut self, topic: &str, value: &str, time: Timestamp) {
        let topics = &mut self.state.topics;
        if value.is_empty() {
            topics.remove(topic);
        } else if topics.len() < MAX_TOPICS || topics.contains_key(topic) {
            topics.insert(topic.into(), value.into());
        }
        self.state.observed_at = Some(time);
    }

    /// Whether the same thing has been recorded since `time`.
    fn has_since(&self, time: Timestamp, new: &NewRecord) -> bool {
        let mut records = self.records.iter().flat_map(Record::deserialize);
        records.any(|record| {
            record.time >= time
                && record.action == new.action
                && record.details.message == new.details.message
        })
    }

    /// Returns whether an actor annotation is new. One that was there at an earlier request says
    /// nothing about who has made this one.
    pub fn use_attribution(&mut self, attribution: &Attribution) -> bool {
        let Attribution {
            key, fingerprint, ..
        } = attribution;
        let used = &mut self.state.used_attributions;
        !fingerprint.is_empty()
            && used.insert(key.clone(), fingerprint.clone()).as_ref() != Some(fingerprint)
    }

    /// Adds a record, unless a write whose response was lost has done so.
    pub fn push(&mut self, record: &Record) {
        if !self.contains(&record.id) {
            self.records.push(json!(record));
            self.state.undelivered += 1;
        }
    }

    /// The records that no sink has got, oldest first.
    pub fn undelivered(&self) -> &[Value] {
        &self.records[self.records.len().saturating_sub(self.state.undelivered)..]
    }

    /// Takes note that the sink has got these records, and word of `lost` others.
    pub fn mark_delivered(&mut self, delivered: &[Value], lost: usize) {
        let ids: HashSet<_> = delivered.iter().map(|record| &record["id"]).collect();
        let waiting = self.undelivered().iter();
        self.state.undelivered = waiting
            .skip_while(|record| ids.contains(&record["id"]))
            .count();
        self.state.lost = self.state.lost.saturating_sub(lost);
    }

    /// Drops the records for which there is no room, and returns how many of those a sink was
    /// waiting for.
    pub fn trim(&mut self, has_sink: bool) -> usize {
        let first_undelivered = self.records.len() - self.undelivered().len();
        let is_kept = if has_sink {
            let (delivered, undelivered) = self.records.split_at(first_undelivered);
            [
                fit(delivered, KEPT_BYTES),
                fit(undelivered, UNDELIVERED_BYTES),
            ]
            .concat()
        } else {
            fit(&self.records, KEPT_BYTES)
        };
        let waiting = &is_kept[first_undelivered..];
        self.state.undelivered = waiting.iter().filter(|is_kept| **is_kept).count();
        let lost = if has_sink {
            waiting.len() - self.state.undelivered
        } else {
            0
        };
        self.state.lost += lost;
        let mut is_kept = is_kept.into_iter();
        self.records.retain(|_| is_kept.next() == Some(true));
        lost
    }
}

/// For each record, whether it is kept. Room is taken from the action that uses the most, oldest
/// record first, so that a fight over one object pushes out no approval.
fn fit(records: &[Value], room: usize) -> Vec<bool> {
    #[derive(Default)]
    struct Group {
        bytes: usize,
        /// The index and size of each record, newest first.
        records: Vec<(usize, usize)>,
    }
    let mut groups = BTreeMap::<_, Group>::new();
    let mut total = 0;
    for (index, record) in records.iter().enumerate().rev() {
        let bytes = record.to_string().len() + 1;
        let group = groups.entry(record["action"].as_str()).or_default();
        group.bytes += bytes;
        group.records.push((index, bytes));
        total += bytes;
    }
    let mut is_kept = vec![true; records.len()];
    while total > room
        && let Some(largest) = groups.values_mut().max_by_key(|group| group.bytes)
        && let Some((index, bytes)) = largest.records.pop()
    {
        is_kept[index] = false;
        largest.bytes -= bytes;
        total -= bytes;
    }
    is_kept
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Action, Actor, VERSION};

    fn pause(uid: &str, second: i64, value: &str) -> Entry {
        let action = match value {
            "" => Action::Resumed,
            _ => Action::Paused,
        };
        let record = NewRecord::new(action, Actor::unknown(), value);
        Entry {
            resource: Resource {
                uid: uid.into(),
                ..Resource::default()
            },
            time: Timestamp::from_second(second).unwrap(),
            report: Report::State {
                topic: "pause".into(),
                value: value.into(),
                previous: None,
                describe: Box::new(move |_| Some(record.clone())),
            },
            logged: None,
        }
    }

    fn record(id: String, time: Timestamp, new: NewRecord) -> Record {
        Record {
            version: VERSION,
            id,
            time,
            engine: String::new(),
            cluster: None,
            action: new.action,
            actor: new.actor,
            resource: Resource::default(),
            details: new.details,
        }
    }

    #[test]
    fn each_change_of_state_is_recorded_once() {
        let mut history = History::default();
        for (why, entry, is_recorded) in [
            ("it was never paused", pause("1", 0, ""), false),
            ("a pause", pause("1", 100, "a"), true),
            ("a restart", pause("1", 200, "a"), false),
            ("its end", pause("1", 300, ""), true),
            ("a late copy", pause("1", 90, "a"), false),
            ("a late pause of its own", pause("1", 150, "b"), true),
            ("which is over", pause("1", 400, ""), false),
            ("the same pause again", pause("1", 500, "a"), true),
            ("a new resource", pause("2", 600, ""), false),
            ("its first pause", pause("2", 700, "a"), true),
        ] {
            let before = history.clone();
            if let Some((id, new)) = history.admit(&entry) {
                history.push(&record(id, entry.time, new));
            }
            let added = history.records.len() - before.records.len();
            assert_eq!(added, usize::from(is_recorded), "{why}");
            assert_eq!(history != before, is_recorded, "{why}");
        }
    }

    fn flooded() -> History {
        let mut history = History::default();
        for id in 0..600 {
            let action = match id {
                0 => Action::DeletionApproved,
                _ => Action::DriftReverted,
            };
            let new = NewRecord::new(action, Actor::unknown(), "x".repeat(1000));
            history.push(&record(id.to_string(), Timestamp::UNIX_EPOCH, new));
        }
        history
    }

    #[test]
    fn a_fight_pushes_out_only_its_own_oldest_records() {
        let mut history = flooded();
        assert_eq!(history.trim(false), 0);
        assert!(json!(history.records).to_string().len() <= KEPT_BYTES + 1);
        assert!(history.contains("0") && !history.contains("1") && history.contains("599"));
    }

    #[test]
    fn records_wait_for_a_sink_and_those_that_cannot_are_counted() {
        let mut history = flooded();
        let lost = history.trim(true);
        let waiting = history.undelivered().to_vec();
        assert!(lost > 0 && waiting.len() > 300);
        assert_eq!((lost + waiting.len(), history.state.lost), (600, lost));

        history.mark_delivered(&waiting[..300], lost);
        assert_eq!(history.trim(true), 0);
        assert_eq!(history.undelivered(), &waiting[300..]);
        assert!(history.state.lost == 0 && history.records.len() < 200 && history.contains("0"));
    }
}
