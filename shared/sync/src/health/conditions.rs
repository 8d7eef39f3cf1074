//! Conditions, in the shapes and places that controllers give them.

use serde_json::Value;
use tandem_manifest::Object;

use super::{Health, Status, generation, observed_generation};

/// One condition.
#[derive(Clone, Copy)]
pub(super) struct Condition<'a> {
    kind: &'a str,
    body: &'a Value,
}

impl<'a> Condition<'a> {
    /// An entry of a list of conditions.
    pub(super) fn new(body: &'a Value) -> Self {
        Self {
            kind: body["type"].as_str().unwrap_or_default(),
            body,
        }
    }

    /// The entries of a `conditions` field: a list, or a map from type to condition.
    pub(super) fn listed(conditions: &'a Value) -> Vec<Self> {
        match conditions {
            Value::Array(list) => list.iter().map(Self::new).collect(),
            Value::Object(map) => map
                .iter()
                .map(|(key, body)| Self {
                    kind: body["type"].as_str().unwrap_or(key),
                    body,
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The entries of `status.conditions`.
    pub(super) fn all(object: &'a Object) -> impl Iterator<Item = Self> {
        Self::listed(&object.0["status"]["conditions"]).into_iter()
    }

    pub(super) fn find(object: &'a Object, kind: &str) -> Option<Self> {
        Self::all(object).find(|condition| condition.kind() == kind)
    }

    /// The condition of this type, if its status is `True`.
    pub(super) fn find_true(object: &'a Object, kind: &str) -> Option<Self> {
        Self::find(object, kind).filter(|condition| condition.is_true())
    }

    /// The text in one of the condition's fields.
    pub(super) fn field(self, name: &str) -> &'a str {
        self.body[name].as_str().unwrap_or_default()
    }

    pub(super) fn kind(self) -> &'a str {
        self.kind
    }

    pub(super) fn reason(self) -> &'a str {
        self.field("reason")
    }

    /// The status as text. In a map of conditions, the status can be the whole entry.
    pub(super) fn status(self) -> &'a str {
        [&self.body["status"], &self.body["state"], self.body]
            .into_iter()
            .find_map(|value| match value {
                Value::Bool(true) => Some("True"),
                Value::Bool(false) => Some("False"),
                other => other.as_str(),
            })
            .unwrap_or_default()
    }

    pub(super) fn is_true(self) -> bool {
        self.status().eq_ignore_ascii_case("True")
    }

    pub(super) fn is_false(self) -> bool {
        self.status().eq_ignore_ascii_case("False")
    }

    /// Whether the condition is about an earlier spec, if it names the generation that it is about.
    /// Zero is Go's "not set".
    pub(super) fn is_stale(self, object: &Object) -> Option<bool> {
        let observed = observed_generation(self.body).filter(|observed| *observed != 0)?;
        Some(observed < generation(object))
    }

    /// `status`, explained in the condition's own words.
    pub(super) fn means(self, status: Status) -> Health {
        match (self.field("message"), self.reason()) {
            ("", "") if status != Status::Healthy => {
                status.because(format!("{} is {}", self.kind, self.status()))
            }
            ("", reason) => status.because(reason),
            (message, _) => status.because(message),
        }
    }
}

/// The conditions that a route's parents report.
///
/// A controller can leave its entry behind when the route no longer names its Gateway. Such an
/// entry is never updated again, so stale entries are left out once there is a current one for each
/// parent that the route names.
pub(super) fn of_parents(object: &Object) -> Vec<Condition<'_>> {
    let entries = object
        .list("/status/parents")
        .iter()
        .map(|parent| Condition::listed(&parent["conditions"]));
    let (stale, mut current): (Vec<_>, Vec<_>) = entries.partition(|entry| {
        entry
            .iter()
            .all(|condition| condition.is_stale(object) == Some(true))
    });
    if current.len() < object.list("/spec/parentRefs").len().max(1) {
        current.extend(stale);
    }
    current.concat()
}
