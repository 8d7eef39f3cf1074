//! What happens to each object, as a diff with no Secret's value in it. Changes that are alike are
//! shown once.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;
use tandem_manifest::{
    Digest, GroupKind, Object, ObjectId, Origin, mask,
    ownership::{ENGINE_LABEL, Engine},
    printable, yaml,
};

use crate::Place;

const CONTEXT_LINES: usize = 3;

/// What an engine would do to an object, the most serious first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// It is deleted.
    Delete,
    /// It is deleted once someone approves.
    Hold,
    /// It stays in the cluster, and is no longer synced.
    Release,
    /// It changes.
    Update,
    /// It is created.
    Create,
}

impl Action {
    pub(crate) const ALL: [Self; 5] = [
        Self::Create,
        Self::Update,
        Self::Delete,
        Self::Hold,
        Self::Release,
    ];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::Hold => "hold",
            Self::Release => "release",
            Self::Update => "update",
            Self::Create => "create",
        }
    }
}

/// One object's change. It has no `Debug`, as Secrets' values are not masked yet.
pub struct Change {
    /// What is done.
    pub action: Action,
    /// Why, or on what condition; may be empty.
    pub reason: String,
    /// The object's identity.
    pub id: ObjectId,
    /// Where it is or was declared.
    pub origin: Option<Origin>,
    /// Its cluster and Application.
    pub place: Place,
    /// The object before; `None` if it is new, or if its body is not to be shown.
    pub before: Option<Object>,
    /// The object afterwards.
    pub after: Option<Object>,
}

/// One of the objects in a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Subject {
    #[serde(flatten)]
    pub place: Place,
    #[serde(flatten)]
    pub id: ObjectId,
    #[serde(flatten)]
    pub origin: Option<Origin>,
}

/// Changes that are alike.
#[derive(Serialize)]
pub(crate) struct Group {
    pub action: Action,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    pub count: usize,
    pub objects: BTreeSet<Subject>,
    /// The first object's, in unified format.
    pub diff: String,
}

/// What the changes in one group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    action: Action,
    kind: GroupKind,
    reason: String,
    /// A digest of what changes, apart from where.
    content: Digest,
}

/// All the changes of a review.
#[derive(Default)]
pub struct Changes(BTreeMap<GroupKey, Group>);

impl Changes {
    /// Adds one change. The order of the calls makes no difference.
    pub fn add(&mut self, change: Change) {
        let Change {
            action,
            reason,
            id,
            origin,
            place,
            before,
            after,
        } = change;
        let (before, after) = for_display(before, after);
        let diff = unified_diff(before.as_ref(), after.as_ref());
        let content = match (before, after) {
            (Some(before), Some(after)) => Digest::of(&(
                changed_fields(&before.0, &after.0, ""),
                changed_lines(&diff),
            )),
            (before, after) => Digest::of(&(&id.name, before.or(after).map(without_namespace))),
        };
        let key = GroupKey {
            action,
            kind: id.group_kind(),
            reason: reason.clone(),
            content,
        };
        let group = self.0.entry(key).or_insert_with(|| Group {
            action,
            reason,
            count: 0,
            objects: BTreeSet::new(),
            diff: String::new(),
        });
        let subject = Subject { place, id, origin };
        if group.objects.first().is_none_or(|first| subject < *first) {
            group.diff = diff;
        }
        group.objects.insert(subject);
        group.count = group.objects.len();
    }

    /// Whether nothing changes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn groups(&self) -> Vec<&Group> {
        let mut groups: Vec<_> = self.0.values().collect();
        groups.sort_by_key(|group| {
            (
                group.action,
                group.objects.first().map(|first| (&first.id, &first.place)),
            )
        });
        groups
    }
}

/// Masks Secrets, and leaves out the ownership markers unless they are all that changes.
fn for_display(
    mut before: Option<Object>,
    mut after: Option<Object>,
) -> (Option<Object>, Option<Object>) {
    match (&mut before, &mut after) {
        (Some(before), Some(after)) => mask::pair(before, after),
        (Some(only), None) | (None, Some(only)) => mask::object(only),
        (None, None) => {}
    }
    let bare_before = before.clone().map(without_ownership_markers);
    let bare_after = after.clone().map(without_ownership_markers);
    if bare_before == bare_after {
        (before, after)
    } else {
        (bare_before, bare_after)
    }
}

fn without_ownership_markers(mut object: Object) -> Object {
    let annotations = [Engine::Root.annotations(), Engine::Tenant.annotations()].concat();
    let metadata = object.metadata_mut();
    for (field, markers) in [
        ("labels", &[ENGINE_LABEL][..]),
        ("annotations", &annotations),
    ] {
        let Some(Value::Object(entries)) = metadata.get_mut(field) else {
            continue;
        };
        entries.retain(|key, _| !markers.contains(&key.as_str()));
        if entries.is_empty() {
            metadata.remove(field);
        }
    }
    object
}

fn without_namespace(mut object: Object) -> Object {
    object.set_namespace("");
    object
}

fn unified_diff(before: Option<&Object>, after: Option<&Object>) -> String {
    let text = |object: Option<&Object>| {
        object
            .map(|object| yaml::to_string(&object.0))
            .unwrap_or_default()
    };
    let before = text(before);
    let after = text(after);
    let diff = TextDiff::from_lines(&before, &after)
        .unified_diff()
        .context_radius(CONTEXT_LINES)
        .to_string();
    // A tab cannot control a terminal, and is common in embedded files.
    diff.lines()
        .map(|line| printable(&line.replace('\t', "    ")).into_owned() + "\n")
        .collect()
}

/// The lines around a change often name the cluster or the Application, so they do not count.
fn changed_lines(diff: &str) -> Vec<&str> {
    diff.lines()
        .filter(|line| line.starts_with(['+', '-']))
        .collect()
}

/// Equal lines in different fields are different changes.
fn changed_fields(before: &Value, after: &Value, path: &str) -> Vec<String> {
    match (before, after) {
        _ if before == after => Vec::new(),
        (Value::Object(old), Value::Object(new)) => {
            let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            keys.into_iter()
                .flat_map(|key| changed_fields(&before[key], &after[key], &format!("{path}/{key}")))
                .collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let pairs = old.iter().zip(new).enumerate();
            pairs
                .flat_map(|(index, (old, new))| {
                    changed_fields(old, new, &format!("{path}/{index}"))
                })
                .collect()
        }
        _ => vec![path.into()],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn update(cluster: &str, field: &str) -> Change {
        let object = |value: u32| {
            let mut object = json!({
                "kind": "A",
                "metadata": {"name": cluster},
                "x": {"size": 1},
                "z": {"size": 1},
            });
            object[field]["size"] = value.into();
            Some(Object(object))
        };
        let id = ObjectId::new("", "A", "", cluster);
        let place = Place::cluster(cluster);
        Change {
            action: Action::Update,
            reason: String::new(),
            id,
            origin: None,
            place,
            before: object(1),
            after: object(2),
        }
    }

    #[test]
    fn changes_are_alike_if_their_fields_and_values_are_in_any_order() {
        let groups = |order: [(&str, &str); 3]| {
            let mut changes = Changes::default();
            for (cluster, field) in order {
                changes.add(update(cluster, field));
            }
            changes
                .groups()
                .iter()
                .map(|group| (group.count, group.diff.clone()))
                .collect::<Vec<_>>()
        };
        let forwards = groups([("east", "x"), ("north", "z"), ("west", "x")]);
        assert_eq!(
            forwards.iter().map(|(count, _)| *count).collect::<Vec<_>>(),
            [2, 1]
        );
        assert_eq!(
            forwards,
            groups([("west", "x"), ("north", "z"), ("east", "x")])
        );
    }
}
