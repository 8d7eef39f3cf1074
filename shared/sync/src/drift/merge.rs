//! Merging a manifest into a live object on the client, for the changes that a server-side apply cannot make.

use serde_json::Value;
use tandem_manifest::Object;

use super::{
    is_body,
    managers::{MergedList, Record},
    path::{Pointer, Token, same_item},
};

/// Writes `declared` over `live`, as the server would merge them. `record` tells which lists and maps it merges.
pub(super) fn overlay(live: &mut Value, declared: &Value, record: &Record) {
    match (&mut *live, declared, record.list()) {
        (Value::Object(fields), Value::Object(declared), _) if !record.is_atomic() => {
            for (name, value) in declared {
                overlay(fields.entry(name).or_insert(Value::Null), value, record.field(name));
            }
        }
        (Value::Array(items), Value::Array(declared), Some(list)) => *items = merge_items(items, declared, &list),
        _ => live.clone_from(declared),
    }
}

/// The declared items in their order, each merged into the live item with its key. The other live items keep their
/// place before the next declared one.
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

/// The undeclared fields that may be why the server refuses `merged`: those beside a field that the manifest changes.
/// Examples are the default `rollingUpdate` beside a new `type: Recreate`, and a probe's old handler beside its new one.
pub(crate) struct Obstacles(Vec<Pointer>);

impl Obstacles {
    pub fn find(merged: &Object, live: &Object, desired: &Object) -> Self {
        let mut found = Vec::new();
        // A Secret's keys never exclude each other, and must never be lost.
        if !desired.id().is_secret() {
            for (name, value) in merged.0.as_object().into_iter().flatten().filter(|(name, _)| is_body(merged, name)) {
                let here = Pointer(vec![Token::Key(name.clone())]);
                collect(value, &live.0[name], &desired.0[name], &here, &mut found);
            }
        }
        Self(found)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// `merged` without the obstacles at these indices.
    pub fn removed_from(&self, merged: &Object, indices: &[usize]) -> Object {
        let mut object = merged.clone();
        for index in indices {
            self.0[*index].remove_from(&mut object.0);
        }
        object
    }
}

fn collect(merged: &Value, live: &Value, desired: &Value, here: &Pointer, found: &mut Vec<Pointer>) {
    match (merged, live, desired) {
        (Value::Object(fields), Value::Object(before), Value::Object(declared)) => {
            let changes = |(name, value): (&String, &Value)| match before.get(name) {
                Some(Value::Object(_) | Value::Array(_)) => false,
                old => old != Some(value),
            };
            let is_changed = declared.iter().any(changes) || before.keys().any(|name| !fields.contains_key(name));
            for (name, value) in fields {
                let pointer = here.then(Token::Key(name.clone()));
                match declared.get(name) {
                    Some(declared) => collect(value, &live[name], declared, &pointer, found),
                    None if is_changed => found.push(pointer),
                    None => {}
                }
            }
        }
        (Value::Array(items), Value::Array(before), Value::Array(declared)) => {
            for (index, item) in items.iter().enumerate() {
                if let (Some(old), Some(new)) = (same_item(item, index, before), same_item(item, index, declared)) {
                    collect(item, &before[old], &declared[new], &here.then(Token::Index(index)), found);
                }
            }
        }
        _ => {}
    }
}
