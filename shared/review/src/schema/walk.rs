//! Walks an object beside its schema.

use serde_json::{Map, Value};
use tandem_manifest::{Code, Object, Problem, code, mask};

use super::{
    built_in::{self, Shared},
    nearest,
};
use crate::{amount, rbac::texts};

/// More faults than this in one object have one cause, such as a wrong indentation.
const MAX_FAULTS: usize = 20;

/// Whose schema it is, which decides how far it can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Kubernetes' own, which calls fields required that the server fills in.
    BuiltIn,
    /// A CRD's.
    Custom,
    /// An engine's, whose kinds are all known.
    Own,
}

pub struct Walk<'a> {
    shared: &'a Shared<'a>,
    dialect: Dialect,
    is_secret: bool,
    problems: Vec<Problem>,
}

impl Walk<'_> {
    pub fn object(
        object: &Object,
        schema: &Value,
        dialect: Dialect,
        shared: Shared,
    ) -> Vec<Problem> {
        let mut walk = Walk {
            shared: &shared,
            dialect: Dialect::BuiltIn,
            is_secret: mask::is_secret(object),
            problems: Vec::new(),
        };
        walk.value(&object.0["metadata"], &shared.metadata, "metadata");
        walk.dialect = dialect;
        if let Some(fields) = object.0.as_object() {
            walk.fields(fields, schema, "", "");
        }
        walk.problems
    }

    fn value(&mut self, value: &Value, schema: &Value, path: &str) {
        let full_name = schema["$ref"]
            .as_str()
            .and_then(|reference| reference.rsplit('/').next());
        let schema = full_name
            .and_then(|name| self.shared.definitions.get(name))
            .unwrap_or(schema);
        let type_name = full_name
            .and_then(|name| name.rsplit('.').next())
            .unwrap_or_default();
        // The server reads a null as an absent field. `JSON` holds anything, though its schema says
        // otherwise.
        if value.is_null() || type_name == "JSON" {
            return;
        }
        if let Some(fault) = misfit(value, schema, type_name) {
            return self.report(code::WRONG_VALUE, format!("{path} {fault}"));
        }
        match value {
            Value::Object(fields) => self.fields(fields, schema, type_name, path),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.value(item, &schema["items"], &format!("{path}[{index}]"));
                }
            }
            _ => {}
        }
    }

    fn fields(&mut self, fields: &Map<String, Value>, schema: &Value, type_name: &str, path: &str) {
        let within = |name: &str| {
            if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            }
        };
        let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
        let known = schema["properties"].as_object();
        let others = &schema["additionalProperties"];
        let keeps_unknown = schema["x-kubernetes-preserve-unknown-fields"] == true;
        let mut meant = Vec::new();
        for (name, value) in fields {
            match (known, known.and_then(|known| known.get(name))) {
                _ if is_resource
                    && matches!(name.as_str(), "apiVersion" | "kind" | "metadata" | "status") => {}
                (_, Some(field)) => self.value(value, field, &within(name)),
                _ if others.is_object() => self.value(value, others, &within(name)),
                _ if value.is_null()
                    || keeps_unknown
                    || *others == true
                    || built_in::is_newer(type_name, name) => {}
                (None, _) => {}
                (Some(known), None) => {
                    let near = nearest(name, known.keys().map(String::as_str));
                    let remedy = near.map_or("check its spelling and indentation".into(), |it| {
                        format!("did you mean {it}?")
                    });
                    let shown = if self.is_secret {
                        within(&mask::key(name))
                    } else {
                        within(name)
                    };
                    self.report(
                        code::UNKNOWN_FIELD,
                        format!("{shown} is not a known field; {remedy}"),
                    );
                    meant.extend(near);
                }
            }
        }
        for name in texts(&schema["required"]) {
            let is_given =
                fields.contains_key(name) || schema["properties"][name].get("default").is_some();
            if self.dialect != Dialect::BuiltIn && !is_given && !meant.contains(&name) {
                self.report(
                    code::MISSING_FIELD,
                    format!("{} is missing; add it", within(name)),
                );
            }
        }
    }

    fn report(&mut self, code: Code, message: String) {
        if self.problems.len() < MAX_FAULTS {
            self.problems.push(Problem::new(code, message));
        }
    }
}

/// How a value fails its schema, as the end of a sentence.
fn misfit(value: &Value, schema: &Value, type_name: &str) -> Option<String> {
    let is_whole = value.is_i64() || value.is_u64();
    let (fits, wanted) = match schema["type"].as_str() {
        _ if type_name == "Quantity" => {
            return amount(value)
                .is_none()
                .then(|| "must be a quantity, such as 500m, 2 or 512Mi".into());
        }
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (is_whole || value.is_string(), "a whole number or text")
        }
        Some("string") => (value.is_string(), "text"),
        Some("integer") => (is_whole, "a whole number"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("array") => (value.is_array(), "a list"),
        Some("object") => (value.is_object(), "a mapping"),
        _ => (true, ""),
    };
    if fits {
        let allowed = schema["enum"]
            .as_array()
            .filter(|allowed| !allowed.contains(value))?;
        return Some(format!(
            "must be one of {}",
            allowed
                .iter()
                .map(Value::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        ));
    }
    let found = match value {
        Value::Bool(_) if wanted == "text" => "a boolean; put it in quotes",
        Value::Number(_) if wanted == "text" => "a number; put it in quotes",
        Value::String(text) if text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok() => {
            "text; remove its quotes"
        }
        Value::Bool(_) => "a boolean",
        Value::Number(_) if is_whole => "a number",
        Value::Number(_) => "a fraction",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) | Value::Null => "a mapping",
    };
    Some(format!("must be {wanted}, not {found}"))
}
