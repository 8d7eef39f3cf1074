//! Reads one ConfigMap's values, and collects the errors in them.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_manifest::{Object, ObjectId, Problem, code, yaml};

use crate::{
    ignore,
    pattern::{BadPattern, GlobOrRegex},
    schema,
};

/// Why a key's value cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("write true or false")]
    NotBoolean,
    #[error("{}", .0.message)]
    Yaml(Problem),
    /// One sentence for each field that is unknown or malformed.
    #[error("{}", .0.join("; "))]
    Fields(Vec<String>),
    #[error(transparent)]
    Pattern(#[from] BadPattern),
    #[error("write sync, create-only, create-update or create-delete")]
    UnknownPolicy,
    #[error("an entry has no projectName")]
    MissingProjectName,
    #[error("the labelSelector for {project}: {cause}")]
    Selector {
        project: String,
        cause: kube::core::ParseExpressionError,
    },
    #[error("write it as resource.customizations.TYPE.GROUP_KIND, with a type that Argo CD has")]
    UnknownCustomization,
    #[error("write a map from `group/Kind` to its customizations")]
    NotAMap,
    #[error("ignoreDifferences of {kind}: {cause}")]
    InKind { kind: String, cause: Box<Error> },
    #[error("{0:?} is not a kind; write a group and a kind, or a kind of the core group")]
    NotAKind(String),
    #[error(transparent)]
    Ignore(#[from] ignore::Error),
}

/// One ConfigMap's values. Each `read` method records a fault if the value is malformed.
pub struct Entries {
    id: ObjectId,
    values: BTreeMap<String, String>,
    faults: Vec<Problem>,
}

/// Parses a boolean in any of Go's spellings.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text.trim() {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// The items of a comma-separated list.
pub fn list(text: &str) -> Vec<String> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(Into::into)
        .collect()
}

/// Parses YAML text, in which an unknown field is an error.
pub fn document<T: DeserializeOwned + JsonSchema + Default>(text: &str) -> Result<T, Error> {
    match yaml::parse("", text.as_bytes()).map_err(Error::Yaml)? {
        Value::Null => Ok(T::default()),
        value => schema::read(&schema::of::<T>(), "value", &value).map_err(Error::Fields),
    }
}

impl Entries {
    /// The values of the ConfigMap of this name; none if it is not among `objects`.
    pub fn of(objects: &[Arc<Object>], name: &str) -> Self {
        let found = objects
            .iter()
            .find(|object| object.kind() == "ConfigMap" && object.name() == name);
        let data = found.and_then(|object| object.0["data"].as_object());
        let mut values = BTreeMap::new();
        for (key, value) in data.into_iter().flatten() {
            let text = match value {
                Value::Null => continue,
                // It is not trimmed, because leading spaces are part of YAML's indentation.
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            values.insert(key.clone(), text);
        }
        let namespace = found.map_or("", |object| object.namespace());
        Self {
            id: ObjectId::new("", "ConfigMap", namespace, name),
            values,
            faults: Vec::new(),
        }
    }

    pub fn keys(&self) -> Vec<String> {
        self.values.keys().cloned().collect()
    }

    /// A key's value, even an empty one.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// Parses a key's value. Returns `None` if it is absent, empty or malformed.
    pub fn read<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, Error>,
    ) -> Option<T> {
        let text = self.text(key)?;
        if text.trim().is_empty() {
            return None;
        }
        match parse(text) {
            Ok(value) => Some(value),
            Err(error) => {
                self.record_fault(key, &error);
                None
            }
        }
    }

    pub fn read_bool(&mut self, key: &str) -> Option<bool> {
        self.read(key, |text| parse_bool(text).ok_or(Error::NotBoolean))
    }

    /// Reads a list of globs or `/regular expressions/`.
    pub fn read_namespaces(&mut self, key: &str) -> Option<Vec<GlobOrRegex>> {
        self.read(key, |text| {
            let mut patterns = Vec::new();
            for item in list(text) {
                patterns.push(GlobOrRegex::try_from(item)?);
            }
            Ok(patterns)
        })
    }

    /// Records that a key cannot be read.
    pub fn record_fault(&mut self, key: &str, cause: &Error) {
        let message = format!(
            "{key} cannot be read, so everything that it could restrict is paused: {cause}"
        );
        self.faults
            .push(Problem::new(code::UNREADABLE_SETTING, message).on(self.id.clone()));
    }

    /// The faults since the last call.
    pub fn take_faults(&mut self) -> Vec<Problem> {
        std::mem::take(&mut self.faults)
    }
}
