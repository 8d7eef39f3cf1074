//! Validates the fields that Tandem itself relies on, and a Secret's values, which the API server
//! would quote when it rejects them. A message names a field, but never its value.

use base64::{
    Engine as _, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

use super::Options;
use crate::{Code, Object, code, is_dns_label, mask};

/// Go's decoder ignores the unused bits of the last character.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// A field that is missing or malformed.
pub(super) struct FieldError {
    pub code: Code,
    pub path: Vec<String>,
    pub message: String,
}

/// Validates an object, and normalizes its nulls as `kubectl apply` does: a null annotation becomes
/// empty, and any other null is removed.
pub(super) fn validate(object: &mut Object, options: Options) -> Vec<FieldError> {
    let mut validator = Validator {
        object,
        errors: Vec::new(),
    };
    validator.required(
        &["apiVersion"],
        is_api_version,
        "must be VERSION or GROUP/VERSION, in lower case",
    );
    validator.required(&["kind"], is_kind, "must be one word, such as Deployment");
    match &validator.object.0["metadata"] {
        Value::Object(_) | Value::Null => validator.metadata(options),
        other => validator.invalid(&["metadata"], &not_a_mapping(other)),
    }
    if validator.object.id().is_secret() {
        validator.secret_keys("stringData");
        validator.secret_keys("data");
        validator.string_map(&["stringData"], Encoding::Plain);
        validator.string_map(&["data"], Encoding::Base64);
    }
    validator.errors
}

/// How the values of a string map are encoded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Plain,
    Base64,
}

struct Validator<'a> {
    object: &'a mut Object,
    errors: Vec<FieldError>,
}

impl Validator<'_> {
    fn metadata(&mut self, options: Options) {
        self.name(options);
        self.optional(
            &["metadata", "namespace"],
            is_dns_label,
            "must be up to 63 lower-case letters, digits and -",
        );
        self.string_map(&["metadata", "labels"], Encoding::Plain);
        self.string_map(&["metadata", "annotations"], Encoding::Plain);
        let finalizers_are_valid = match self.get(&["metadata", "finalizers"]) {
            Value::Null => true,
            Value::Array(finalizers) => finalizers.iter().all(Value::is_string),
            _ => false,
        };
        if !finalizers_are_valid {
            self.invalid(&["metadata", "finalizers"], "must be a list of strings");
        }
        if let Some(Value::Object(metadata)) = self.object.0.get_mut("metadata") {
            metadata.retain(|_, value| !value.is_null());
        }
    }

    fn name(&mut self, options: Options) {
        const NAME: &[&str] = &["metadata", "name"];
        const GENERATE_NAME: &[&str] = &["metadata", "generateName"];
        const RULE: &str = "cannot be part of a URL: it must not be . or .., nor hold a space or \
                            any of / \\ % ? #";
        if self.is_set(NAME) || !self.is_set(GENERATE_NAME) {
            self.required(NAME, is_path_segment, RULE);
        } else if options.generate_name {
            self.optional(GENERATE_NAME, is_path_segment, RULE);
        } else {
            self.add(
                code::INCOMPLETE_OBJECT,
                GENERATE_NAME,
                "cannot be synced; give a name",
            );
        }
    }

    /// Reports and removes invalid keys. YAML reads `{password:VALUE}` as one key with no value,
    /// which would otherwise be dropped or quoted in an error.
    fn secret_keys(&mut self, field: &str) {
        let Some(Value::Object(entries)) = self.object.0.get_mut(field) else {
            return;
        };
        let is_broken = |key: &str, value: &Value| {
            !mask::is_key(key) && (key.contains([':', '=']) || !value.is_null())
        };
        let broken: Vec<_> = entries
            .iter()
            .filter(|(key, value)| is_broken(key, value))
            .map(|(key, _)| key.clone())
            .collect();
        for key in broken {
            entries.remove(&key);
            let message = format!(
                "{field} has the key {}, but a key may hold only letters, digits, `-`, `_` and \
                 `.`; check for a colon and a space before each value",
                mask::key(&key)
            );
            self.errors.push(FieldError {
                code: code::INVALID_FIELD,
                path: vec![field.into(), key],
                message,
            });
        }
    }

    fn get(&self, path: &[&str]) -> &Value {
        path.iter().fold(&self.object.0, |value, key| &value[key])
    }

    fn is_set(&self, path: &[&str]) -> bool {
        let value = self.get(path);
        !value.is_null() && value != ""
    }

    fn required(&mut self, path: &[&str], is_valid: fn(&str) -> bool, rule: &str) {
        if !self.is_set(path) {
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

    fn string_map(&mut self, path: &[&str], encoding: Encoding) {
        let map = path
            .iter()
            .try_fold(&mut self.object.0, |value, key| value.get_mut(key));
        let entries = match map {
            None | Some(Value::Null) => return,
            Some(Value::Object(entries)) => entries,
            Some(other) => {
                let rule = not_a_mapping(other);
                self.invalid(path, &rule);
                return;
            }
        };
        if path != ["metadata", "annotations"] {
            entries.retain(|_, value| !value.is_null());
        }
        let mut broken = Vec::new();
        for (key, value) in entries {
            match value {
                Value::Null => *value = "".into(),
                Value::String(text) if encoding == Encoding::Base64 && !is_base64(text) => {
                    let rule = "is not valid base64; encode it, or move it to stringData";
                    broken.push((key.clone(), rule.into()));
                }
                Value::String(_) => {}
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
        self.errors.push(FieldError {
            code,
            path: path.iter().map(|&key| key.into()).collect(),
            message,
        });
    }
}

fn not_a_mapping(value: &Value) -> String {
    format!("must be a mapping, not {}", type_name(value))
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

fn is_base64(text: &str) -> bool {
    BASE64.decode(text.replace(['\r', '\n'], "")).is_ok()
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

fn is_path_segment(text: &str) -> bool {
    !matches!(text, "." | "..")
        && !text.contains(|c: char| c.is_whitespace() || c.is_control() || "/\\%?#".contains(c))
}
