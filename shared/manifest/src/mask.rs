//! Masks Secrets' values and other credentials in objects and diffs before they are shown.

use std::{
    mem,
    sync::{PoisonError, RwLock},
};

use serde_json::{Map, Value};

pub use crate::text::HIDDEN;
use crate::{
    Object, Owner,
    redact::{Values, known},
};

const HIDDEN_CHANGED: &str = "******** (changed)";
/// The fields of a Secret that are shown. Any other may be a misspelt `data` or `stringData`.
const PLAIN_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "type", "immutable"];
/// The metadata fields of a Secret that are shown. Any other may be `data` or `stringData`,
/// indented too far.
const PLAIN_METADATA: [&str; 14] = [
    "name",
    "generateName",
    "namespace",
    "labels",
    "annotations",
    "finalizers",
    "ownerReferences",
    "managedFields",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

/// The annotation in which `kubectl apply` keeps a copy of the whole object.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Which annotations of a Secret are hidden, besides [`LAST_APPLIED`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Annotations {
    /// All of them, for as long as the setting cannot be read.
    #[default]
    All,
    /// Those with these keys.
    Named(Vec<String>),
}

static ANNOTATIONS: RwLock<Annotations> = RwLock::new(Annotations::Named(Vec::new()));

impl Annotations {
    /// The key in `argocd-cm` that names them, with commas between.
    pub const KEY: &str = "resource.sensitive.mask.annotations";

    /// Reads the setting from `argocd-cm`, if that exists.
    pub fn of(config: Option<&Object>) -> Self {
        let text = config
            .and_then(|config| config.0["data"][Self::KEY].as_str())
            .unwrap_or_default();
        Self::Named(
            text.replace(',', " ")
                .split_whitespace()
                .map(String::from)
                .collect(),
        )
    }

    /// Makes this the process-wide setting, which applies whenever a Secret is masked from now on.
    pub fn install(&self) {
        ANNOTATIONS
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .clone_from(self);
    }

    fn includes(&self, key: &String) -> bool {
        match self {
            Self::All => true,
            Self::Named(keys) => keys.contains(key),
        }
    }

    fn hide(&self, secret: &mut Object, before: &Value) {
        let Some(Value::Object(annotations)) = secret.0.pointer_mut("/metadata/annotations") else {
            return;
        };
        for (key, value) in annotations {
            if self.includes(key) {
                *value = placeholder(value, before["metadata"]["annotations"].get(key));
            }
        }
    }
}

/// Masks an object for display. A Secret keeps its keys, but not its values. In any object, this
/// also masks anything that looks like a credential, and values that a chart copied from a Secret.
pub fn object(object: &mut Object) {
    hide(object, &Value::Null);
}

/// Masks both sides of a diff in such a way that it still shows which fields changed.
pub fn pair(before: &mut Object, after: &mut Object) {
    let plain_before = before.clone();
    let plain_after = after.clone();
    hide(after, &plain_before.0);
    hide(before, &Value::Null);
    if !is_secret(after) {
        let copied = Owner::of(after)
            .and_then(|owner| known::copied_by(&owner))
            .unwrap_or_default();
        flag_hidden_changes(
            &plain_before.0,
            &plain_after.0,
            &mut before.0,
            &mut after.0,
            &copied,
        );
    }
}

/// Masks only a Secret's values. The result depends on nothing but the object, so it is safe to
/// base a decision on it.
pub fn secret(object: &mut Object) {
    if is_secret(object) {
        hide_secret_values(object, &Value::Null);
    }
}

/// Masks the values that `owner`'s charts have looked up in Secrets. This also works on an object
/// without ownership markers, such as a Pod.
pub fn copied_values(object: &mut Object, owner: &Owner) {
    if is_secret(object) {
        return;
    }
    let Some(copied) = known::copied_by(owner) else {
        return;
    };
    for (field, content) in object.0.as_object_mut().into_iter().flatten() {
        match field.as_str() {
            "apiVersion" | "kind" => {}
            "metadata" => hide_copies_in_metadata(content, owner, &copied),
            _ => hide_copies(content, &copied),
        }
    }
}

/// Masks copied values in labels and annotations, except in the ownership annotations.
fn hide_copies_in_metadata(metadata: &mut Value, owner: &Owner, copied: &Values) {
    let markers = owner.engine().annotations();
    for field in ["annotations", "labels"] {
        let Some(Value::Object(entries)) = metadata.get_mut(field) else {
            continue;
        };
        for (key, value) in entries {
            if !markers.contains(&key.as_str()) {
                hide_copies(value, copied);
            }
        }
    }
}

/// Whether this is a valid key for a Secret.
pub fn is_key(key: &str) -> bool {
    !key.is_empty()
        && key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// A Secret's key or field name, masked for display. An invalid one may contain a value, as
/// `{password:VALUE}` does.
pub fn key(key: &str) -> String {
    match key.split_once(':') {
        _ if is_key(key) => key.into(),
        Some((name, _)) if is_key(name) => format!("{name}:{HIDDEN}"),
        _ => HIDDEN.into(),
    }
}

/// Whether an object is a Secret, or was meant to be one: a typo in its kind or version does not
/// make its values less sensitive.
pub fn is_secret(object: &Object) -> bool {
    object.kind().eq_ignore_ascii_case("Secret") && ["", "core", "v1"].contains(&object.group())
}

/// Masks an object. `before` is its previous version, used to flag changed values, or null.
fn hide(object: &mut Object, before: &Value) {
    if is_secret(object) {
        ANNOTATIONS
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .hide(object, before);
        hide_secret_values(object, before);
    } else if let Some(owner) = Owner::of(object) {
        copied_values(object, &owner);
    }
    known::for_viewers().value(&mut object.0);
}

fn hide_secret_values(secret: &mut Object, before: &Value) {
    hide_fields(&mut secret.0, before, &PLAIN_FIELDS);
    if let Some(metadata) = secret.0.get_mut("metadata") {
        hide_fields(metadata, &before["metadata"], &PLAIN_METADATA);
    }
    if secret.annotation(LAST_APPLIED).is_some() {
        secret.set_annotation(LAST_APPLIED, HIDDEN);
    }
}

/// Masks the values in every field of `map` that `plain` does not list.
fn hide_fields(map: &mut Value, before: &Value, plain: &[&str]) {
    let Value::Object(fields) = map else { return };
    for (field, content) in fields.iter_mut() {
        if plain.contains(&field.as_str()) {
            continue;
        }
        match content {
            Value::Object(values) => {
                for (key, value) in values.iter_mut() {
                    *value = placeholder(value, before[field].get(key));
                }
                hide_invalid_keys(values);
            }
            Value::Null => {}
            malformed => *malformed = HIDDEN.into(),
        }
    }
    hide_invalid_keys(fields);
}

fn hide_invalid_keys(map: &mut Map<String, Value>) {
    if !map.keys().all(|name| is_key(name)) {
        *map = mem::take(map)
            .into_iter()
            .map(|(name, value)| (key(&name), value))
            .collect();
    }
}

fn placeholder(value: &Value, old: Option<&Value>) -> Value {
    match old {
        Some(old) if old != value => HIDDEN_CHANGED.into(),
        _ => HIDDEN.into(),
    }
}

/// `name` fields are not masked, because a Secret's user or database often has the same name as
/// the container.
fn hide_copies(value: &mut Value, copied: &Values) {
    match value {
        Value::String(text) => *text = copied.hide(text).into(),
        Value::Array(items) => {
            for item in items {
                hide_copies(item, copied);
            }
        }
        Value::Object(fields) => {
            for (field, value) in fields {
                if field != "name" {
                    hide_copies(value, copied);
                }
            }
        }
        _ => {}
    }
}

/// Appends "(changed)" to each string whose only change is masked. `old` and `new` are the unmasked
/// values, and `before` and `after` their masked forms.
///
/// Where a Secret's value replaces another value, the old value is masked too, although this
/// process may never have seen it in a Secret.
fn flag_hidden_changes(
    old: &Value,
    new: &Value,
    before: &mut Value,
    after: &mut Value,
    copied: &Values,
) {
    if old == new {
        return;
    }
    match (old, new, before, after) {
        (Value::String(old), Value::String(new), Value::String(before), Value::String(after)) => {
            if after != new && !copied.find(new).is_empty() && copied.find(old).is_empty() {
                *before = HIDDEN.into();
            }
            if before == after {
                after.push_str(" (changed)");
            }
        }
        (Value::Object(old), Value::Object(new), before, after) => {
            for (field, new) in new {
                if let Some(old) = old.get(field)
                    && let Some(before) = before.get_mut(field)
                    && let Some(after) = after.get_mut(field)
                {
                    flag_hidden_changes(old, new, before, after, copied);
                }
            }
        }
        (Value::Array(old), Value::Array(new), Value::Array(before), Value::Array(after)) => {
            for (new_index, (new, after)) in new.iter().zip(after).enumerate() {
                // Items are paired by name if they have one, and otherwise by position.
                let old_index = match new.get("name") {
                    Some(name) => old.iter().position(|old| old["name"] == *name),
                    None => Some(new_index),
                };
                if let Some(index) = old_index
                    && index < old.len()
                {
                    flag_hidden_changes(&old[index], new, &mut before[index], after, copied);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(data: Value) -> Object {
        let metadata = json!({"name": "s", "annotations": {LAST_APPLIED: "marker"}});
        Object(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "data": data,
            "stringData": "marker",
        }))
    }

    #[test]
    fn a_misspelt_field_is_hidden_too() {
        let with = |value: &str| {
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "s"},
                "type": "Opaque",
                "immutable": true,
                "stringdata": {"a": value},
                "password": value,
            })
        };
        let mut secret = Object(with("marker"));
        object(&mut secret);
        assert_eq!(secret.0, with(HIDDEN));
    }

    #[test]
    fn a_typo_in_the_kind_version_or_indentation_reveals_nothing() {
        for (api_version, kind) in [("v1", "Secret"), ("v1", "secret"), ("core/v1", "Secret")] {
            let with = |value: &str| {
                let metadata =
                    json!({"name": "s", "labels": {"a": "b"}, "stringData": {"a": value}});
                json!({
                    "apiVersion": api_version,
                    "kind": kind,
                    "metadata": metadata,
                    "data": {"a": value},
                })
            };
            let mut secret = Object(with("marker"));
            object(&mut secret);
            assert_eq!(secret.0, with(HIDDEN));
        }
    }

    #[test]
    fn a_diff_shows_changed_keys_and_no_value() {
        let mut before = secret(json!({"same": "marker", "changed": "marker-1"}));
        let mut after = secret(json!({"same": "marker", "changed": "marker-2", "new": 7}));
        pair(&mut before, &mut after);
        assert_eq!(before.0["data"], json!({"same": HIDDEN, "changed": HIDDEN}));
        assert_eq!(
            after.0["data"],
            json!({"same": HIDDEN, "changed": HIDDEN_CHANGED, "new": HIDDEN})
        );
        assert!(!format!("{}{}", before.0, after.0).contains("marker"));
    }

    #[test]
    fn a_value_that_is_parsed_as_part_of_its_key_is_hidden() {
        let with = |key: &str| {
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "stringdata": {key: HIDDEN},
                key: null,
            })
        };
        let mut secret = Object(with("password:marker"));
        object(&mut secret);
        assert_eq!(secret.0, with("password:********"));
    }

    #[test]
    fn the_named_annotations_are_hidden_and_all_until_the_names_are_known() {
        let with = |values: [&str; 3]| {
            let annotations = json!({"a.io/x": values[0], "b": values[1], "c": values[2]});
            Object(json!({"metadata": {"annotations": annotations}}))
        };
        let named = Annotations::of(Some(&Object(
            json!({"data": {Annotations::KEY: "a.io/x, b\n"}}),
        )));
        for (setting, last) in [(named, "3"), (Annotations::default(), HIDDEN)] {
            let mut secret = with(["1", "2", "3"]);
            setting.hide(&mut secret, &with(["1", "old", "3"]).0);
            assert_eq!(secret.0, with([HIDDEN, HIDDEN_CHANGED, last]).0);
        }
    }

    #[test]
    fn a_looked_up_value_and_the_one_it_replaces_are_hidden_only_in_their_application() {
        let ours = Owner::App("ours".into());
        let theirs = Owner::App("theirs".into());
        known::record_lookup(&ours, "shop", &secret(json!({"pin": "bWFya2Vy"})));
        let with = |owner: &Owner, pin: &str, url: &str| {
            let spec =
                json!({"name": "marker", "env": [{"name": "PIN", "value": pin}], "url": url});
            let metadata = json!({"namespace": "shop", "name": "marker"});
            let mut object = Object(
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
            );
            owner.set_ownership_markers(&mut object, "shop");
            object
        };
        let mut before = with(&ours, "older", "pg://a:1@db");
        let mut after = with(&ours, "marker", "pg://a:2@db");
        pair(&mut before, &mut after);
        assert_eq!(before.0, with(&ours, HIDDEN, "pg://a:********@db").0);
        assert_eq!(
            after.0,
            with(&ours, HIDDEN_CHANGED, "pg://a:********@db (changed)").0
        );
        let mut other = with(&theirs, "marker", "");
        object(&mut other);
        assert_eq!(other.0, with(&theirs, "marker", "").0);
    }
}
