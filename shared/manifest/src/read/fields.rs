//! Checks the fields that Tandem itself relies on, and a Secret's values, which the API server
//! would quote in its refusal. A message names a field and never its value.

use base64::{
    Engine as _, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

use super::Options;
use crate::{Code, Object, code, mask};

/// Go's decoder ignores the unused bits of the last character.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// A field that is missing or malformed.
pub(super) struct Fault {
    pub code: Code,
    pub path: Vec<String>,
    pub message: String,
}

/// Finds an object's faults, and reads nulls as `kubectl apply` does: an annotation is empty, and
/// anything else unset.
pub(super) fn check(object: &mut Object, options: Options) -> Vec<Fault> {
    let mut check = Check {
        object,
        faults: Vec::new(),
    };
    check.required(
        &["apiVersion"],
        is_api_version,
        "must be VERSION or GROUP/VERSION, in lower case",
    );
    check.required(&["kind"], is_kind, "must be one word, such as Deployment");
    match &check.object.0["metadata"] {
        Value::Object(_) | Value::Null => check.metadata(options),
        other => check.invalid(
            &["metadata"],
            &format!("must be a mapping, not {}", type_name(other)),
        ),
    }
    if check.object.id().is_secret() {
        check.secret_keys("stringData");
        check.secret_keys("data");
        check.string_map(&["stringData"], |_| Ok(()));
        check.string_map(&["data"], |text| {
            match BASE64.decode(text.replace(['\r', '\n'], "")) {
                Ok(_) => Ok(()),
                Err(_) => Err("is not valid base64; encode it, or move it to stringData"),
            }
        });
    }
    check.faults
}

struct Check<'a> {
    object: &'a mut Object,
    faults: Vec<Fault>,
}

impl Check<'_> {
    fn metadata(&mut self, options: Options) {
        const SEGMENT: &str = "cannot be part of a URL: it must not be . or .., nor hold a space or any of / \\ % ? #";
        let is_unset = |field| {
            self.get(&["metadata", field]).is_null() || self.get(&["metadata", field]) == ""
        };
        match (
            is_unset("name") && !is_unset("generateName"),
            options.generate_name,
        ) {
            (false, _) => self.required(&["metadata", "name"], is_path_segment, SEGMENT),
            (true, true) => self.optional(&["metadata", "generateName"], is_path_segment, SEGMENT),
            (true, false) => {
                self.add(
                    code::INCOMPLETE_OBJECT,
                    &["metadata", "generateName"],
                    "cannot be synced; give a name",
                );
            }
        }
        self.optional(
            &["metadata", "namespace"],
            is_dns_label,
            "must be up to 63 lower-case letters, digits and -",
        );
        self.string_map(&["metadata", "labels"], |_| Ok(()));
        self.string_map(&["metadata", "annotations"], |_| Ok(()));
        let finalizers = self.get(&["metadata", "finalizers"]);
        if !finalizers.is_null()
            && !finalizers
                .as_array()
                .is_some_and(|all| all.iter().all(Value::is_string))
        {
            self.invalid(&["metadata", "finalizers"], "must be a list of strings");
        }
        if let Some(Value::Object(metadata)) = self.object.0.get_mut("metadata") {
            metadata.retain(|_, value| !value.is_null());
        }
    }

    /// `{password:VALUE}` is one key with no value, which would be dropped or quoted.
    fn secret_keys(&mut self, field: &str) {
        let Some(Value::Object(entries)) = self.object.0.get_mut(field) else {
            return;
        };
        let is_broken = |key: &str, value: &Value| {
            !mask::is_key(key) && (key.contains([':', '=']) || !value.is_null())
        };
        let broken: Vec<_> = entries
            .iter()
            .filter(|it| is_broken(it.0, it.1))
            .map(|(key, _)| key.clone())
            .collect();
        for key in broken {
            entries.remove(&key);
            let message = format!(
                "{field} has the key {}, but a key may hold only letters, digits, `-`, `_` and \
                 `.`; check for a colon and a space before each value",
                mask::key(&key)
            );
            self.faults.push(Fault {
                code: code::INVALID_FIELD,
                path: vec![field.into(), key],
                message,
            });
        }
    }

    fn get(&self, path: &[&str]) -> &Value {
        path.iter().fold(&self.object.0, |value, key| &value[key])
    }

    fn required(&mut self, path: &[&str], is_valid: fn(&str) -> bool, rule: &str) {
        if self.get(path).is_null() || self.get(path) == "" {
            self.add(
                code::INCOMPLETE_OBJECT,
                path,
                "is missing; check its spelling and indentation",
            );
        }
        self.optional(path, is_valid, rule);
    }

    fn optional(&mut self, path: &[&str], is_valid: fn(&str) -> bool, rule: &str) {
        match self.get(path) {
            Value::Null => {}
            Value::String(text) if text.is_empty() || is_valid(text) => {}
            Value::String(_) => self.invalid(path, rule),
            other => self.invalid(path, &not_a_string(other)),
        }
    }

    fn string_map(&mut self, path: &[&str], check: fn(&str) -> Result<(), &'static str>) {
        let entries = match path
            .iter()
            .try_fold(&mut self.object.0, |value, key| value.get_mut(key))
        {
            None | Some(Value::Null) => return,
            Some(Value::Object(entries)) => entries,
            Some(other) => {
                let rule = format!("must be a mapping, not {}", type_name(other));
                return self.invalid(path, &rule);
            }
        };
        if path != ["metadata", "annotations"] {
            entries.retain(|_, value| !value.is_null());
        }
        let mut broken = Vec::new();
        for (key, value) in entries {
            match value {
                Value::Null => *value = "".into(),
                Value::String(text) => {
                    broken.extend(check(text).err().map(|rule| (key.clone(), rule.into())))
                }
                other => broken.push((key.clone(), not_a_string(other))),
            }
        }
        for (key, rule) in broken {
            self.invalid(&[path, &[&key]].concat(), &rule);
        }
    }

    fn invalid(&mut self, path: &[&str], rule: &str) {
        self.add(code::INVALID_FIELD, path, rule);
    }

    fn add(&mut self, code: Code, path: &[&str], rule: &str) {
        let message = format!("{} {rule}", path.join("."));
        self.faults.push(Fault {
            code,
            path: path.iter().map(|&key| key.into()).collect(),
            message,
        });
    }
}

fn not_a_string(value: &Value) -> String {
    format!(
        "must be a string, not {}; put it in quotes",
        type_name(value)
    )
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a mapping",
    }
}

fn is_api_version(text: &str) -> bool {
    match text.split_once('/') {
        Some((group, version)) => group.split('.').all(is_dns_label) && is_dns_label(version),
        None => is_dns_label(text),
    }
}

fn is_kind(text: &str) -> bool {
    is_dns_label(&text.to_ascii_lowercase())
}

fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

fn is_path_segment(text: &str) -> bool {
    !matches!(text, "." | "..")
        && !text.contains(|c: char| c.is_whitespace() || c.is_control() || "/\\%?#".contains(c))
}
