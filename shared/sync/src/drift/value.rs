//! Questions about JSON values, as Kubernetes sees them.

use serde_json::Value;
use tandem_manifest::Object;

/// Whether it is absent, or a list or map with nothing in it.
pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

/// Whether `live` is `declared` with nothing but fields and records added. Another word in a list
/// of scalars, such as a command's arguments, changes what the list means, so that is no extension.
pub(super) fn extends(live: &Value, declared: &Value) -> bool {
    match (live, declared) {
        // The server leaves an empty list out. An empty map stays, and can mean a lot.
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .all(|(name, value)| extends(&live[name], value)),
        (Value::Array(items), Value::Array(wanted))
            if wanted.iter().chain(items).all(Value::is_object) =>
        {
            let mut rest = items.iter();
            wanted
                .iter()
                .all(|wanted| rest.any(|item| extends(item, wanted)))
        }
        _ => live == declared,
    }
}

/// The manifest without its null fields, which is how `kubectl apply` reads them: charts print a
/// null for each value that is not set. In Helm values a null removes one of the chart's defaults,
/// so those stay.
pub(crate) fn without_nulls(mut object: Object) -> Object {
    /// `kept` is the name of the fields that hold Helm values.
    fn strip(value: &mut Value, kept: Option<&str>) {
        match value {
            Value::Array(items) => {
                for item in items {
                    strip(item, kept);
                }
            }
            Value::Object(fields) => {
                fields.retain(|_, value| !value.is_null());
                for (name, value) in fields {
                    if kept != Some(name) {
                        strip(value, kept);
                    }
                }
            }
            _ => {}
        }
    }
    let kept = match object.group() {
        _ if object.id().is_application_or_set() => Some("valuesObject"),
        "configsync.gke.io" => Some("values"),
        _ => None,
    };
    strip(&mut object.0, kept);
    object
}
