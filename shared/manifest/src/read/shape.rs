//! Tells an object, even a mistyped one, from other YAML.

use serde_json::Value;

/// What a document is meant to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// An object, perhaps with a field missing.
    Object,
    /// A `List`, or a typed one such as `RoleList`.
    List,
    /// A bare list that holds objects.
    Sequence,
    /// Text or a number.
    Scalar,
    /// Some other program's settings.
    Foreign,
}

pub(super) fn of(value: &Value) -> Shape {
    match value {
        Value::Object(_) if is_list(value) => Shape::List,
        Value::Object(_) if looks_like_object(value) => Shape::Object,
        Value::Array(items) if items.iter().any(looks_like_object) => Shape::Sequence,
        Value::Object(_) | Value::Array(_) => Shape::Foreign,
        _ => Shape::Scalar,
    }
}

/// A custom kind may end in `List` too. It has a name, and no objects for items.
fn is_list(value: &Value) -> bool {
    let kind = value["kind"].as_str().unwrap_or_default();
    let holds_objects = value["items"]
        .as_array()
        .is_some_and(|items| items.iter().any(looks_like_object));
    kind == "List"
        || (kind.ends_with("List") && (holds_objects || value["metadata"]["name"].is_null()))
}

/// One of an object's three fields proves nothing: `Chart.yaml` has an `apiVersion`, and value
/// files have a `kind`.
fn looks_like_object(value: &Value) -> bool {
    let Some(fields) = value.as_object() else {
        return false;
    };
    let count = |names: &[&str]| {
        names
            .iter()
            .filter(|name| {
                fields
                    .keys()
                    .any(|key| key.trim().eq_ignore_ascii_case(name))
            })
            .count()
    };
    let has_body = count(&["spec", "data", "stringData", "rules", "roleRef", "items"]) > 0;
    count(&["apiVersion", "kind", "metadata"]) + usize::from(has_body) >= 2
        || !value["metadata"]["name"].is_null()
}
