//! Distinguishes a Kubernetes object, even one with a typo, from other YAML.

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
    /// YAML for some other program, such as a Helm value file.
    Unrelated,
}

pub(super) fn of(value: &Value) -> Shape {
    match value {
        Value::Object(_) if is_list(value) => Shape::List,
        Value::Object(_) if looks_like_object(value) => Shape::Object,
        Value::Array(items) if items.iter().any(looks_like_object) => Shape::Sequence,
        Value::Object(_) | Value::Array(_) => Shape::Unrelated,
        _ => Shape::Scalar,
    }
}

/// A custom kind's name may end in `List` too. Such an object has a name, and its `items` are not
/// objects.
fn is_list(value: &Value) -> bool {
    let kind = value["kind"].as_str().unwrap_or_default();
    let holds_objects = value["items"]
        .as_array()
        .is_some_and(|items| items.iter().any(looks_like_object));
    kind == "List"
        || (kind.ends_with("List") && (holds_objects || value["metadata"]["name"].is_null()))
}

/// One of `apiVersion`, `kind` and `metadata` is not enough: `Chart.yaml` has an `apiVersion`, and
/// value files may have a `kind`.
fn looks_like_object(value: &Value) -> bool {
    let Some(fields) = value.as_object() else {
        return false;
    };
    let has_field = |name: &str| {
        fields
            .keys()
            .any(|key| key.trim().eq_ignore_ascii_case(name))
    };
    let count = |names: &[&str]| names.iter().filter(|name| has_field(name)).count();
    let has_body = count(&["spec", "data", "stringData", "rules", "roleRef", "items"]) > 0;
    count(&["apiVersion", "kind", "metadata"]) + usize::from(has_body) >= 2
        || !value["metadata"]["name"].is_null()
}
