//! Lists of names that have changed their length or their order.
//!
//! A chart may keep its users in one comma-separated list, and their passwords in another. Only the
//! first shows which password to add or remove.

use std::collections::BTreeSet;

use serde_json::Value;
use tandem_manifest::Object;

use super::{matching::Ambiguous, place::decode, text::MAX_VALUES};

/// The most changed texts that are compared in one object.
const MAX_TEXTS: usize = 100;

/// For each item of a list, its position in the list's last version, unless it is new.
pub(super) type Positions = Vec<Option<usize>>;

/// Each changed list's former length and positions.
#[derive(Default)]
pub(super) struct ListChanges(BTreeSet<(usize, Positions)>);

impl ListChanges {
    /// Records the lists that have changed their length or order between two versions of an object.
    pub fn compare(&mut self, old: &Object, new: &Object) {
        let old = texts(old);
        let new = texts(new);
        for before in old
            .difference(&new)
            .take(MAX_TEXTS)
            .filter_map(|text| items(text))
        {
            for after in new
                .difference(&old)
                .take(MAX_TEXTS)
                .filter_map(|text| items(text))
            {
                let positions: Positions = after
                    .iter()
                    .map(|item| before.iter().position(|earlier| earlier == item))
                    .collect();
                let has_changed = |(now, then): (usize, &Option<usize>)| {
                    then.is_some_and(|then| then != now || before.len() != after.len())
                };
                if positions.iter().enumerate().any(has_changed) {
                    self.0.insert((before.len(), positions));
                }
            }
        }
    }

    /// Whether a list of this length has kept it while its items moved. It may be any list, so it
    /// decides nothing.
    pub fn has_reordered(&self, length: usize) -> bool {
        self.0
            .iter()
            .any(|(before, positions)| *before == length && positions.len() == length)
    }

    /// The positions in the list whose length changed from `before` to `after`, if there is one.
    /// Several such lists are ambiguous.
    pub fn positions(&self, before: usize, after: usize) -> Result<Option<&Positions>, Ambiguous> {
        let mut found = self.0.iter().filter(|(length, positions)| {
            (*length, positions.len()) == (before, after) && before != after
        });
        match (found.next(), found.next()) {
            (_, Some(_)) => Err(Ambiguous),
            (only, None) => Ok(only.map(|(_, positions)| positions)),
        }
    }
}

/// A text's items, if it is one line in which no two are the same.
fn items(text: &str) -> Option<Vec<&str>> {
    let items: Vec<_> = text.split(',').map(str::trim).collect();
    let is_list =
        items.len() <= MAX_VALUES && items.iter().all(|item| !item.contains(char::is_whitespace));
    let are_distinct = BTreeSet::from_iter(&items).len() == items.len();
    if is_list && are_distinct {
        Some(items)
    } else {
        None
    }
}

fn texts(object: &Object) -> BTreeSet<String> {
    if object.id().is_secret() {
        let values = object.0["data"].as_object().into_iter().flatten();
        return values
            .filter_map(|(_, value)| decode(value.as_str()?))
            .collect();
    }
    let mut found = BTreeSet::new();
    let mut open = vec![&object.0];
    while let Some(value) = open.pop() {
        match value {
            Value::String(text) => {
                found.insert(text.clone());
            }
            Value::Array(items) => open.extend(items),
            Value::Object(fields) => open.extend(fields.values()),
            _ => {}
        }
    }
    found
}
