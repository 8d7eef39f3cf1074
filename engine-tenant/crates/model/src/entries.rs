//! The keys and values of ConfigMaps and Secrets.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use tandem_manifest::Object;

/// The keys and values of a ConfigMap or a Secret. Whitespace around a value is trimmed, because a
/// file's final newline is never meant as part of a password.
pub fn entries(object: &Object) -> BTreeMap<String, String> {
    let mut entries = BTreeMap::new();
    for (key, value) in object.0["data"].as_object().into_iter().flatten() {
        let text = value.as_str().unwrap_or_default();
        let bytes = if object.kind() == "Secret" {
            BASE64_STANDARD.decode(text).unwrap_or_default()
        } else {
            text.into()
        };
        entries.insert(key.clone(), trim(&String::from_utf8_lossy(&bytes)));
    }
    for (key, value) in object.0["stringData"].as_object().into_iter().flatten() {
        entries.insert(key.clone(), trim(value.as_str().unwrap_or_default()));
    }
    entries
}

/// Removes a byte order mark and surrounding whitespace.
pub(crate) fn trim(value: &str) -> String {
    value.trim_start_matches('\u{feff}').trim().into()
}

/// The [`entries`] of the object of this kind and name; none if it does not exist.
pub fn entries_of(objects: &[Arc<Object>], kind: &str, name: &str) -> BTreeMap<String, String> {
    let found = objects
        .iter()
        .find(|object| object.kind() == kind && object.name() == name);
    found.map(|object| entries(object)).unwrap_or_default()
}
