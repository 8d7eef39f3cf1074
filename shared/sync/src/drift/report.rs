//! The report on the fields of an object that is in sync.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tandem_manifest::truncate;

use super::{
    Drift, FIELDS_NAMED, additions::Treatment, managers::Identity, undeclared::Undeclared,
};

/// Field paths and managers' names are other people's text, and are stored with each object.
const LONGEST_TEXT: usize = 300;

/// What an object holds besides its manifest, and what is odd about that manifest. It names fields
/// and never values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldReport {
    /// What controllers have added.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<KeptFields>,
    /// The keys that people have added to a Secret. They are drift, but removing them could lose
    /// the only copy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub added_by_hand: Vec<KeptFields>,
    /// The manifest's list items that repeat an earlier item's key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repeated_keys: Vec<String>,
}

/// The fields that one manager has added to an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptFields {
    /// Its name in `managedFields`.
    pub manager: String,
    /// JSON pointers; the first few, if there are many.
    pub fields: Vec<String>,
    /// How many `fields` leaves out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted: Option<usize>,
}

impl FieldReport {
    pub(super) fn of(undeclared: &Undeclared) -> Self {
        let mut kept = BTreeMap::new();
        let mut added_by_hand = BTreeMap::new();
        for field in &undeclared.fields {
            let fields: &mut Vec<String> = match field.treatment {
                Treatment::Keep(manager) => kept.entry(manager).or_default(),
                Treatment::Report(manager) => added_by_hand.entry(manager).or_default(),
                _ => continue,
            };
            fields.push(truncate(field.pointer.to_string(), LONGEST_TEXT));
        }
        let repeated_keys =
            undeclared
                .repeated
                .iter()
                .take(FIELDS_NAMED)
                .map(|(pointer, identity)| {
                    let key = match identity {
                        Identity::Keys(keys) => Value::from(keys.clone()),
                        Identity::Value(value) => value.clone(),
                    };
                    truncate(format!("{pointer} repeats {key}"), LONGEST_TEXT)
                });
        Self {
            kept: by_manager(kept),
            added_by_hand: by_manager(added_by_hand),
            repeated_keys: repeated_keys.collect(),
        }
    }

    /// Whether there is nothing to report.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The drift that is never reverted, if there is any.
    pub fn unreverted_drift(&self) -> Option<Drift> {
        let fields: Vec<_> = self
            .added_by_hand
            .iter()
            .flat_map(|added| added.fields.clone())
            .collect();
        if fields.is_empty() {
            return None;
        }
        let managers = self
            .added_by_hand
            .iter()
            .map(|added| added.manager.clone())
            .collect();
        Some(Drift {
            deleted: false,
            fields,
            managers,
        })
    }

    /// A warning about the manifest, if it deserves one.
    pub fn warning(&self) -> Option<String> {
        let repeated = self.repeated_keys.join(", ");
        if repeated.is_empty() {
            return None;
        }
        Some(format!(
            "{repeated}; both items are applied, but only one can count, so remove the other"
        ))
    }
}

fn by_manager(fields: BTreeMap<&str, Vec<String>>) -> Vec<KeptFields> {
    let entry = |(manager, mut fields): (&str, Vec<String>)| {
        let omitted = fields
            .len()
            .checked_sub(FIELDS_NAMED)
            .filter(|omitted| *omitted > 0);
        fields.truncate(FIELDS_NAMED);
        KeptFields {
            manager: truncate(manager.to_owned(), LONGEST_TEXT),
            fields,
            omitted,
        }
    };
    fields.into_iter().take(FIELDS_NAMED).map(entry).collect()
}

impl KeptFields {
    /// The fields as one line of text.
    pub fn summary(&self) -> String {
        let more = self
            .omitted
            .map(|count| format!(" and {count} more"))
            .unwrap_or_default();
        format!("{}{more}", self.fields.join(", "))
    }
}
