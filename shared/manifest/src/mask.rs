//! Hides Secrets' values and other credentials in whatever shows an object or a difference between
//! two.

use std::{
    mem,
    sync::{PoisonError, RwLock},
};

use serde_json::{Map, Value};

use crate::{
    Object, Owner,
    redact::{Values, known},
};

/// What stands in place of a value.
pub const HIDDEN: &str = "********";
const HIDDEN_CHANGED: &str = "******** (changed)";
/// Any other field may be a misspelt `data` or `stringData`.
const PLAIN_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "type", "immutable"];
/// Any other may be one of those, indented too far.
#[rustfmt::skip]
const PLAIN_METADATA: [&str; 14] = [
    "name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences", "managedFields", "uid",
    "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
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

    /// Hides them wherever this process shows a Secret from now on.
    pub fn install(&self) {
        ANNOTATIONS
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .clone_from(self);
    }

    fn hide(&self, secret: &mut Object, before: &Value) {
        let Some(Value::Object(annotations)) = secret.0.pointer_mut("/metadata/annotations") else {
            return;
        };
        for (key, value) in annotations {
            if *self == Self::All || matches!(self, Self::Named(keys) if keys.contains(key)) {
                *value = stand_in(value, before["metadata"]["annotations"].get(key));
            }
        }
    }
}

/// Makes an object fit to show. A Secret loses its values and keeps its keys. Any object loses what
/// has a credential's shape, and what its chart has copied from a Secret.
pub fn object(object: &mut Object) {
    hide(object, &Value::Null);
}

/// Hides the same on both sides of a difference, so that it still shows which fields changed.
pub fn pair(before: &mut Object, after: &mut Object) {
    let plain_before = before.clone();
    let plain_after = after.clone();
    hide(after, &plain_before.0);
    hide(before, &Value::Null);
    if !is_secret(after) {
        let copied = Owner::of(after)
            .and_then(|owner| known::copied_by(&owner))
            .unwrap_or_default();
        mark_changes(
            [&plain_before.0, &plain_after.0],
            [&mut before.0, &mut after.0],
            &copied,
        );
    }
}

/// Hides only a Secret's values. The result depends on nothing but the object, so a decision may
/// rest on it.
pub fn secret(object: &mut Object) {
    if is_secret(object) {
        hide_values(object, &Value::Null);
    }
}

/// Hides what `owner`'s charts have looked up in Secrets, also in an object that has no marks, such
/// as a Pod.
pub fn copies(object: &mut Object, owner: &Owner) {
    let Some(copied) = known::copied_by(owner).filter(|_| !is_secret(object)) else {
        return;
    };
    let marks = owner.engine().annotations();
    for (field, content) in object.0.as_object_mut().into_iter().flatten() {
        if field == "metadata" {
            let maps = content.as_object_mut().into_iter().flatten();
            let maps = maps.filter(|(name, _)| matches!(name.as_str(), "annotations" | "labels"));
            let entries = maps.filter_map(|(_, map)| map.as_object_mut()).flatten();
            entries
                .filter(|(key, _)| !marks.contains(&key.as_str()))
                .for_each(|(_, it)| hide_copies(it, &copied));
        } else if field != "apiVersion" && field != "kind" {
            hide_copies(content, &copied);
        }
    }
}

/// Whether a Secret may have a key of this name.
pub fn is_key(key: &str) -> bool {
    !key.is_empty()
        && key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// A Secret's key or field as it may be shown. One that is not valid may have a value in it, as
/// `{password:VALUE}` has.
pub fn key(key: &str) -> String {
    match key.split_once(':') {
        _ if is_key(key) => key.into(),
        Some((name, _)) if is_key(name) => format!("{name}:{HIDDEN}"),
        _ => HIDDEN.into(),
    }
}

/// A slip in the kind or version makes it no less secret.
pub fn is_secret(object: &Object) -> bool {
    object.kind().eq_ignore_ascii_case("Secret") && ["", "core", "v1"].contains(&object.group())
}

fn hide(object: &mut Object, before: &Value) {
    if is_secret(object) {
        ANNOTATIONS
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .hide(object, before);
        hide_values(object, before);
    } else if let Some(owner) = Owner::of(object) {
        copies(object, &owner);
    }
    known::for_viewers().value(&mut object.0);
}

fn hide_values(secret: &mut Object, before: &Value) {
    hide_fields(&mut secret.0, before, &PLAIN_FIELDS);
    if let Some(metadata) = secret.0.get_mut("metadata") {
        hide_fields(metadata, &before["metadata"], &PLAIN_METADATA);
    }
    if secret.annotation(LAST_APPLIED).is_some() {
        secret.set_annotation(LAST_APPLIED, HIDDEN);
    }
}

fn hide_fields(map: &mut Value, before: &Value, plain: &[&str]) {
    let Value::Object(fields) = map else { return };
    for (field, content) in fields
        .iter_mut()
        .filter(|(field, _)| !plain.contains(&field.as_str()))
    {
        match content {
            Value::Object(values) => {
                values
                    .iter_mut()
                    .for_each(|(key, value)| *value = stand_in(value, before[field].get(key)));
                hide_keys(values);
            }
            Value::Null => {}
            malformed => *malformed = HIDDEN.into(),
        }
    }
    hide_keys(fields);
}

fn hide_keys(map: &mut Map<String, Value>) {
    if !map.keys().all(|name| is_key(name)) {
        *map = mem::take(map)
            .into_iter()
            .map(|(name, value)| (key(&name), value))
            .collect();
    }
}

fn stand_in(value: &Value, old: Option<&Value>) -> Value {
    if old.is_some_and(|old| old != value) {
        HIDDEN_CHANGED
    } else {
        HIDDEN
    }
    .into()
}

/// A name stays, since a Secret's user or database is often called what the container is.
fn hide_copies(value: &mut Value, copied: &Values) {
    match value {
        Value::String(text) => *text = copied.hide(text).into(),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_copies(item, copied)),
        Value::Object(fields) => {
            let others = fields.iter_mut().filter(|(field, _)| *field != "name");
            others.for_each(|(_, value)| hide_copies(value, copied));
        }
        _ => {}
    }
}

/// Marks the texts whose only change is hidden. Where a Secret's value takes another's place, that
/// one is hidden too, though this process may never have seen it in a Secret.
fn mark_changes(plain: [&Value; 2], shown: [&mut Value; 2], copied: &Values) {
    match (plain, shown) {
        ([old, new], _) if old == new => {}
        (
            [Value::String(old), Value::String(new)],
            [Value::String(before), Value::String(after)],
        ) => {
            if after != new && !copied.find(new).is_empty() && copied.find(old).is_empty() {
                *before = HIDDEN.into();
            }
            if before == after {
                after.push_str(" (changed)");
            }
        }
        ([Value::Object(old), Value::Object(new)], [before, after]) => {
            for (field, new) in new {
                if let (Some(old), Some(before), Some(after)) =
                    (old.get(field), before.get_mut(field), after.get_mut(field))
                {
                    mark_changes([old, new], [before, after], copied);
                }
            }
        }
        ([Value::Array(old), Value::Array(new)], [Value::Array(before), Value::Array(after)]) => {
            for (index, (new, after)) in new.iter().zip(after).enumerate() {
                let namesake = |name: &Value| old.iter().position(|old| old["name"] == *name);
                let index = new.get("name").map_or(Some(index), namesake);
                if let Some(index) = index.filter(|index| *index < old.len()) {
                    mark_changes([&old[index], new], [&mut before[index], after], copied);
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
        Object(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data, "stringData": "marker"}),
        )
    }

    #[test]
    fn a_misspelt_field_is_hidden_too() {
        let with = |value: &str| {
            json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "type": "Opaque", "immutable": true,
                "stringdata": {"a": value}, "password": value,
            })
        };
        let mut secret = Object(with("marker"));
        object(&mut secret);
        assert_eq!(secret.0, with(HIDDEN));
    }

    #[test]
    fn a_slip_in_the_kind_the_version_or_the_indentation_shows_nothing() {
        for (api_version, kind) in [("v1", "Secret"), ("v1", "secret"), ("core/v1", "Secret")] {
            let with = |value: &str| {
                let metadata =
                    json!({"name": "s", "labels": {"a": "b"}, "stringData": {"a": value}});
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "data": {"a": value}})
            };
            let mut secret = Object(with("marker"));
            object(&mut secret);
            assert_eq!(secret.0, with(HIDDEN));
        }
    }

    #[test]
    fn a_difference_shows_changed_keys_and_no_value() {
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
    fn a_value_that_has_run_into_its_key_is_hidden() {
        let with = |key: &str| json!({"apiVersion": "v1", "kind": "Secret", "stringdata": {key: HIDDEN}, key: null});
        let mut secret = Object(with("password:marker"));
        object(&mut secret);
        assert_eq!(secret.0, with("password:********"));
    }

    #[test]
    fn the_named_annotations_are_hidden_and_all_until_the_names_are_known() {
        let with = |values: [&str; 3]| {
            Object(
                json!({"metadata": {"annotations": {"a.io/x": values[0], "b": values[1], "c": values[2]}}}),
            )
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
    fn a_looked_up_value_is_hidden_in_its_own_applications_objects_and_so_is_the_one_that_it_replaces()
     {
        let [ours, theirs] = ["ours", "theirs"].map(|name| Owner::App(name.into()));
        known::looked_up(&ours, "shop", &secret(json!({"pin": "bWFya2Vy"})));
        let with = |owner: &Owner, pin: &str, url: &str| {
            let spec =
                json!({"name": "marker", "env": [{"name": "PIN", "value": pin}], "url": url});
            let metadata = json!({"namespace": "shop", "name": "marker"});
            let mut object = Object(
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
            );
            owner.mark(&mut object, "shop");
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
