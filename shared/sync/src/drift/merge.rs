//! Merging a manifest into a live object on the client, for the changes that a server-side apply
//! cannot make.

use std::collections::BTreeSet;

use serde_json::Value;
use tandem_manifest::Object;

use super::{
    is_body,
    managers::{MergedList, Record},
    path::{Pointer, Token},
};

/// Writes `declared` over `live`, as the server would merge them. `record` tells which lists and
/// maps it merges.
pub(super) fn overlay(live: &mut Value, declared: &Value, record: &Record) {
    match (&mut *live, declared, record.list()) {
        (Value::Object(fields), Value::Object(declared), _) if !record.is_atomic() => {
            for (name, value) in declared {
                overlay(
                    fields.entry(name).or_insert(Value::Null),
                    value,
                    record.field(name),
                );
            }
        }
        (Value::Array(items), Value::Array(declared), Some(list)) => {
            *items = merge_items(items, declared, &list)
        }
        _ => live.clone_from(declared),
    }
}

/// The declared items in their order, each merged into the live item with its key. The other live
/// items keep their place before the next declared one.
fn merge_items(live: &[Value], declared: &[Value], list: &MergedList) -> Vec<Value> {
    let mut merged: Vec<Option<Value>> = vec![None; declared.len()];
    let mut undeclared_before: Vec<Vec<Value>> = vec![Vec::new(); declared.len()];
    let mut undeclared = Vec::new();
    for item in live {
        let matching = list.identity(item).find_in(declared);
        if matching.is_empty() {
            undeclared.push(item.clone());
        } else if let Some(index) = matching.into_iter().find(|index| merged[*index].is_none()) {
            let mut item_merged = item.clone();
            overlay(&mut item_merged, &declared[index], list.record_of(item).1);
            merged[index] = Some(item_merged);
            undeclared_before[index] = std::mem::take(&mut undeclared);
        }
    }
    let mut items = Vec::new();
    for ((before, merged), declared) in undeclared_before.into_iter().zip(merged).zip(declared) {
        items.extend(before);
        items.push(merged.unwrap_or_else(|| declared.clone()));
    }
    items.extend(undeclared);
    items
}

/// Undeclared fields that may be why the server refuses a merged object. None lies inside another.
pub(crate) struct Obstacles(Vec<Pointer>);

/// Where to look for [`Obstacles`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Suspects {
    /// Beside a change, like the default `rollingUpdate` beside a new `type: Recreate`, or a
    /// probe's old handler beside its new one. Also what has lost a part, like a probe without its
    /// handler.
    Near,
    /// Anywhere, like the mount of a volume that is no longer declared.
    All,
}

impl Obstacles {
    pub fn find(suspects: Suspects, merged: &Object, live: &Object, desired: &Object) -> Self {
        let record = Record::of(live);
        let mut found = Vec::new();
        // Their keys never exclude each other, and none may be lost to make room for another.
        if !desired.id().is_configuration() {
            for (name, value) in merged
                .0
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| is_body(merged, name))
            {
                let here = Pointer(vec![Token::Key(name.clone())]);
                collect(
                    suspects,
                    [value, &live.0[name], &desired.0[name]],
                    record.field(name),
                    &here,
                    &mut found,
                );
            }
        }
        found.sort();
        Self(found)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// `merged` without the obstacles at these indices.
    pub fn removed_from(&self, merged: &Object, indices: &BTreeSet<usize>) -> Object {
        let mut object = merged.clone();
        for index in indices.iter().rev() {
            self.0[*index].remove_from(&mut object.0);
        }
        object
    }
}

fn collect(
    suspects: Suspects,
    [merged, live, desired]: [&Value; 3],
    record: &Record,
    here: &Pointer,
    found: &mut Vec<Pointer>,
) {
    match (merged, desired) {
        (Value::Object(fields), Value::Object(declared)) => {
            let changes = |(name, value): (&String, &Value)| match live.get(name) {
                Some(Value::Object(_) | Value::Array(_)) => false,
                old => old != Some(value),
            };
            let mut before = live
                .as_object()
                .into_iter()
                .flat_map(|before| before.keys());
            let is_changed =
                declared.iter().any(changes) || before.any(|name| !fields.contains_key(name));
            for (name, value) in fields {
                let pointer = here.then(Token::Key(name.clone()));
                match declared.get(name) {
                    Some(declared) => collect(
                        suspects,
                        [value, &live[name], declared],
                        record.field(name),
                        &pointer,
                        found,
                    ),
                    None if suspects == Suspects::All || is_changed || *value != live[name] => {
                        found.push(pointer)
                    }
                    None => {}
                }
            }
        }
        (Value::Array(items), Value::Array(declared)) => {
            // The items of an atomic list are all declared, or have been put there as a whole.
            let (Some(list), Some(before)) = (record.list(), live.as_array()) else {
                return;
            };
            for (index, item) in items.iter().enumerate() {
                let pointer = here.then(Token::Index(index));
                let identity = list.identity(item);
                let old = identity
                    .position(before)
                    .map_or(&Value::Null, |old| &before[old]);
                match identity.find_in(declared).as_slice() {
                    [] if suspects == Suspects::All || item != old => found.push(pointer),
                    [only] => collect(
                        suspects,
                        [item, old, &declared[*only]],
                        list.record_of(item).1,
                        &pointer,
                        found,
                    ),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}
