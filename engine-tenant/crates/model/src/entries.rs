//! The keys and values of ConfigMaps and Secrets.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use tandem_manifest::Object;

/// The keys and values of a ConfigMap or a Secret. Blanks around a value are dropped, as a file's
/// last line end is never meant as part of a password.
pub fn entries(object: &Object) -> BTreeMap<String, String> {
    let is_encoded = object.kind() == "Secret";
    let field = |name: &str| object.0[name].as_object().into_iter().flatten();
    let stored = field("data").map(|(key, value)| {
        let text = value.as_str().unwrap_or_default();
        let bytes = if is_encoded {
            BASE64_STANDARD.decode(text).unwrap_or_default()
        } else {
            text.into()
        };
        (key, String::from_utf8_lossy(&bytes).into_owned())
    });
    let written = field("stringData")
        .map(|(key, value)| (key, value.as_str().unwrap_or_default().to_owned()));
    stored
        .chain(written)
        .map(|(key, value)| {
            (
                key.clone(),
                value.trim_start_matches('\u{feff}').trim().into(),
            )
        })
        .collect()
}

/// The [`entries`] of the object of this kind and name; none if it does not exist.
pub fn entries_of(objects: &[Arc<Object>], kind: &str, name: &str) -> BTreeMap<String, String> {
    let found = objects
        .iter()
        .find(|object| object.kind() == kind && object.name() == name);
    found.map(|object| entries(object)).unwrap_or_default()
}
