//! Merging a manifest into a live object on the client, for the changes that a server-side apply
//! cannot make.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use tandem_manifest::Object;

use super::{
    body,
    managers::{ManagedFields, MergedList},
    path::{Pointer, Token},
};

/// Writes `declared` over `live`, as the server would merge them. `ownership` shows which lists and
/// maps it merges.
pub(super) fn overlay(live: &mut Value, declared: &Value, ownership: &ManagedFields) {
    match (&mut *live, declared, ownership.list()) {
        (Value::Object(fields), Value::Object(declared), _) if !ownership.is_atomic() => {
            for (name, value) in declared {
                overlay(
                    fields.entry(name).or_insert(Value::Null),
                    value,
                    ownership.field(name),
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
            overlay(
                &mut item_merged,
                &declared[index],
                list.ownership_of(item).1,
            );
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
pub(crate) struct ConflictingFields(Vec<Pointer>);

/// Where to search for [`ConflictingFields`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SearchScope {
    /// Beside a change, like the default `rollingUpdate` beside a new `type: Recreate`, or a
    /// probe's old handler beside its new one. Also what has lost a part, like a probe without its
    /// handler.
    Near,
    /// Anywhere, like the mount of a volume that is no longer declared.
    All,
}

impl ConflictingFields {
    pub fn find(scope: SearchScope, merged: &Object, live: &Object, desired: &Object) -> Self {
        let ownership = ManagedFields::of(live);
        let mut found = Vec::new();
        // A ConfigMap's or a Secret's keys never exclude each other, and none may be lost to make
        // room for another.
        if !desired.id().is_secret_or_config_map() {
            for (name, value) in body(merged) {
                let here = Pointer(vec![Token::Key(name.clone())]);
                collect(
                    scope,
                    Values {
                        merged: value,
                        live: &live.0[name],
                        desired: &desired.0[name],
                    },
                    ownership.field(name),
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

    /// `merged` without the fields at these indices.
    pub fn removed_from(&self, merged: &Object, indices: &BTreeSet<usize>) -> Object {
        let mut object = merged.clone();
        for index in indices.iter().rev() {
            self.0[*index].remove_from(&mut object.0);
        }
        object
    }
}

/// Whether the merge sets or removes a field of this map itself, rather than of a map or list
/// inside it.
fn changes_own_field(
    merged: &Map<String, Value>,
    live: &Value,
    declared: &Map<String, Value>,
) -> bool {
    let changes = |(name, value): (&String, &Value)| match live.get(name) {
        Some(Value::Object(_) | Value::Array(_)) => false,
        old => old != Some(value),
    };
    let mut before = live
        .as_object()
        .into_iter()
        .flat_map(|before| before.keys());
    declared.iter().any(changes) || before.any(|name| !merged.contains_key(name))
}

/// One place in each version of an object.
#[derive(Clone, Copy)]
struct Values<'a> {
    merged: &'a Value,
    live: &'a Value,
    desired: &'a Value,
}

fn collect(
    scope: SearchScope,
    Values {
        merged,
        live,
        desired,
    }: Values,
    ownership: &ManagedFields,
    here: &Pointer,
    found: &mut Vec<Pointer>,
) {
    match (merged, desired) {
        (Value::Object(fields), Value::Object(declared)) => {
            let is_changed = changes_own_field(fields, live, declared);
            for (name, value) in fields {
                let pointer = here.then(Token::Key(name.clone()));
                match declared.get(name) {
                    Some(declared) => collect(
                        scope,
                        Values {
                            merged: value,
                            live: &live[name],
                            desired: declared,
                        },
                        ownership.field(name),
                        &pointer,
                        found,
                    ),
                    None if scope == SearchScope::All || is_changed || *value != live[name] => {
                        found.push(pointer)
                    }
                    None => {}
                }
            }
        }
        (Value::Array(items), Value::Array(declared)) => {
            // The items of an atomic list are all declared, or have been put there as a whole.
            let (Some(list), Some(before)) = (ownership.list(), live.as_array()) else {
                return;
            };
            for (index, item) in items.iter().enumerate() {
                let pointer = here.then(Token::Index(index));
                let identity = list.identity(item);
                let old = identity
                    .position(before)
                    .map_or(&Value::Null, |old| &before[old]);
                match identity.find_in(declared).as_slice() {
                    [] if scope == SearchScope::All || item != old => found.push(pointer),
                    [only] => collect(
                        scope,
                        Values {
                            merged: item,
                            live: old,
                            desired: &declared[*only],
                        },
                        list.ownership_of(item).1,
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
