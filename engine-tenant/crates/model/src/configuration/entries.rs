//! Reads one ConfigMap's values, and gathers what is wrong with them.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_manifest::{Object, ObjectId, Problem, code, yaml};

use crate::{pattern::GlobOrRegex, schema};

pub struct Entries {
    id: ObjectId,
    values: BTreeMap<String, String>,
    faults: Vec<Problem>,
}

/// A switch, in any of Go's spellings.
pub fn switch(text: &str) -> Option<bool> {
    match text.trim() {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// The items of a list with commas.
pub fn list(text: &str) -> Vec<String> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(Into::into)
        .collect()
}

/// YAML text, in which an unknown field is an error.
pub fn document<T: DeserializeOwned + JsonSchema + Default>(text: &str) -> Result<T, String> {
    match yaml::parse("", text.as_bytes()).map_err(|problem| problem.message)? {
        Value::Null => Ok(T::default()),
        value => {
            schema::read(&schema::of::<T>(), "value", &value).map_err(|faults| faults.join("; "))
        }
    }
}

impl Entries {
    /// Those of the ConfigMap of this name; none if it is not among `objects`.
    pub fn of(objects: &[Arc<Object>], name: &str) -> Self {
        let found = objects
            .iter()
            .find(|object| object.kind() == "ConfigMap" && object.name() == name);
        let data = found
            .and_then(|object| object.0["data"].as_object())
            .into_iter()
            .flatten();
        // Leading blanks are part of YAML's indentation.
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), String::from)
        };
        Self {
            id: ObjectId::new(
                "",
                "ConfigMap",
                found.map_or("", |object| object.namespace()),
                name,
            ),
            values: data
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.clone(), text(value)))
                .collect(),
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

    /// `None` if the key is absent or empty, or if `parse` fails, which is noted.
    pub fn read<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let text = self.text(key).filter(|text| !text.trim().is_empty())?;
        parse(text).map_err(|cause| self.refuse(key, &cause)).ok()
    }

    pub fn switch(&mut self, key: &str) -> Option<bool> {
        self.read(key, |text| {
            switch(text).ok_or_else(|| "write true or false".into())
        })
    }

    /// A list of globs or `/regular expressions/`.
    pub fn namespaces(&mut self, key: &str) -> Option<Vec<GlobOrRegex>> {
        let pattern = |text: String| GlobOrRegex::try_from(text).map_err(|error| error.to_string());
        self.read(key, |text| list(text).into_iter().map(pattern).collect())
    }

    /// Notes that a key cannot be read.
    pub fn refuse(&mut self, key: &str, cause: &str) {
        let message = format!("{key} cannot be read, so all that it could restrict waits: {cause}");
        self.faults
            .push(Problem::new(code::UNREADABLE_SETTING, message).on(self.id.clone()));
    }

    /// The faults since the last call.
    pub fn take_faults(&mut self) -> Vec<Problem> {
        std::mem::take(&mut self.faults)
    }
}
