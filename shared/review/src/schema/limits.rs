//! The API server's limits on the size of an object, which its schemas do not state.

use serde_json::Value;
use tandem_manifest::{Object, Problem, code, kinds};

use crate::pods::{self, Field};

/// The values of a ConfigMap or Secret.
const MAX_DATA_BYTES: usize = 1 << 20;
/// The keys and values of one object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// The default limit of etcd.
const MAX_STORED_BYTES: usize = 1536 << 10;
const MAX_REQUEST_BYTES: usize = 3 << 20;

#[derive(Debug, thiserror::Error)]
enum LimitError {
    #[error(
        "{field} brings the values to {bytes} bytes, and the API server takes at most \
         {MAX_DATA_BYTES} (1 MiB); split the object, or put the content in an image or a volume"
    )]
    Data { field: &'static str, bytes: usize },
    #[error(
        "{field} holds {bytes} bytes, and the API server takes at most {MAX_ANNOTATION_BYTES} \
         (256 KiB); move the text to a ConfigMap"
    )]
    Annotations { field: String, bytes: usize },
    #[error(
        "the object takes {bytes} bytes or more, and the cluster takes at most {limit}; split it"
    )]
    Whole { bytes: usize, limit: usize },
}

pub fn check(object: &Object) -> Vec<Problem> {
    let mut errors = Vec::from_iter(data_error(object));
    let top = Field::top(object);
    let template = pods::template(object).filter(|template| template.path != top.path);
    for holder in [top].into_iter().chain(template) {
        errors.extend(annotations_error(&holder.at("metadata.annotations")));
    }
    if errors.is_empty() {
        errors.extend(size_error(object));
    }
    errors
        .into_iter()
        .map(|error| Problem::new(code::OVER_SERVER_LIMIT, error.to_string()))
        .collect()
}

/// The fields of a ConfigMap or Secret that hold plain text and base64.
fn data_fields(object: &Object) -> Option<(&'static str, &'static str)> {
    match (object.group(), object.kind()) {
        ("", "ConfigMap") => Some(("data", "binaryData")),
        ("", "Secret") => Some(("stringData", "data")),
        _ => None,
    }
}

fn data_error(object: &Object) -> Option<LimitError> {
    let (plain, encoded) = data_fields(object)?;
    let top = Field::top(object);
    let mut plain_bytes = 0;
    for (_, value) in top.at(plain).entries() {
        plain_bytes += value.text().len();
    }
    let mut encoded_bytes = 0;
    for (key, value) in top.at(encoded).entries() {
        // A Secret's `stringData` replaces the same key of its `data`.
        if object.0[plain].get(key).is_none() {
            encoded_bytes += decoded_length(value.text());
        }
    }
    let bytes = plain_bytes + encoded_bytes;
    let field = if plain_bytes > encoded_bytes {
        plain
    } else {
        encoded
    };
    (bytes > MAX_DATA_BYTES).then_some(LimitError::Data { field, bytes })
}

fn decoded_length(base64: &str) -> usize {
    let digits = base64.bytes().filter(|byte| !b"=\r\n".contains(byte));
    digits.count() * 3 / 4
}

fn annotations_error(annotations: &Field) -> Option<LimitError> {
    let entries = annotations.entries();
    let bytes = entries
        .iter()
        .map(|(key, value)| key.len() + value.text().len())
        .sum();
    let field = annotations.path.clone();
    (bytes > MAX_ANNOTATION_BYTES).then_some(LimitError::Annotations { field, bytes })
}

/// Custom resources and CRDs are stored as JSON. Other kinds are stored as Protocol Buffers, of
/// which only the texts are sure to take as much room.
fn size_error(object: &Object) -> Option<LimitError> {
    let mut sent = object.clone();
    if let Some(fields) = sent.0.as_object_mut() {
        fields.remove("status");
    }
    let json_bytes = sent.0.to_string().len();
    let stored_bytes = if !kinds::is_built_in_group(object.group()) || object.id().is_crd() {
        json_bytes
    } else {
        // A text may be base64, which is stored decoded.
        text_bytes(&sent.0) * 3 / 4
    };
    [
        (stored_bytes, MAX_STORED_BYTES),
        (json_bytes, MAX_REQUEST_BYTES),
    ]
    .into_iter()
    .find(|(bytes, limit)| bytes > limit)
    .map(|(bytes, limit)| LimitError::Whole { bytes, limit })
}

fn text_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(fields) => fields.values().map(text_bytes).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_refused(api_version: &str, kind: &str, mut object: Value) -> bool {
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        !check(&Object(object)).is_empty()
    }

    #[test]
    fn base64_counts_as_its_decoded_length() {
        let whole_groups = "AAAA".repeat(MAX_DATA_BYTES / 3);
        for (last_group, expected) in [("AA==\n", false), ("AAA=", true)] {
            let values = json!({"a": format!("{whole_groups}{last_group}")});
            assert_eq!(
                is_refused("v1", "Secret", json!({"data": values})),
                expected
            );
            assert_eq!(
                is_refused("v1", "ConfigMap", json!({"binaryData": values})),
                expected
            );
        }
    }

    #[test]
    fn any_kind_has_a_limit_on_its_whole_size_and_its_status_does_not_count() {
        let text = |bytes: usize| json!({"text": "a".repeat(bytes)});
        let widget = |object| is_refused("example.com/v1", "Widget", object);
        assert!(widget(json!({"spec": text(MAX_STORED_BYTES)})));
        assert!(!widget(json!({"spec": text(MAX_STORED_BYTES - 100)})));
        assert!(!widget(json!({"status": text(MAX_STORED_BYTES)})));
        assert!(is_refused(
            "apps/v1",
            "Deployment",
            json!({"spec": text(2100 << 10)})
        ));
    }
}
