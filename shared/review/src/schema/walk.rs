//! Walks an object beside its schema.

use serde_json::{Map, Value};
use tandem_manifest::{Code, Object, Problem, code, mask};

use super::{
    built_in::{self, Shared},
    nearest,
};
use crate::{amount, rbac::texts};

/// More problems than this in one object have one cause, such as a wrong indentation.
const MAX_PROBLEMS: usize = 20;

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
        if let Err(mismatch) = check_value(value, schema, type_name) {
            self.report(code::WRONG_VALUE, format!("{path} {mismatch}"));
            return;
        }
        if self.dialect == Dialect::Custom
            && let Some(rule) = broken_bound(value, schema)
        {
            self.report(code::WRONG_VALUE, format!("{path} {rule}"));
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
        let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
        let properties = schema["properties"].as_object();
        let additional = &schema["additionalProperties"];
        let allows_unknown =
            schema["x-kubernetes-preserve-unknown-fields"] == true || *additional == true;
        // The known fields that unknown ones are probably misspellings of.
        let mut misspelt = Vec::new();
        for (name, value) in fields {
            if is_resource && matches!(name.as_str(), "apiVersion" | "kind" | "metadata" | "status")
            {
                continue;
            }
            if let Some(field) = properties.and_then(|properties| properties.get(name)) {
                self.value(value, field, &child_path(path, name));
            } else if additional.is_object() {
                self.value(value, additional, &child_path(path, name));
            } else if let Some(properties) = properties
                && !allows_unknown
                && !value.is_null()
                && !built_in::is_newer(type_name, name)
            {
                let meant = nearest(name, properties.keys().map(String::as_str));
                self.report_unknown(path, name, meant);
                misspelt.extend(meant);
            }
        }
        if self.dialect == Dialect::BuiltIn {
            return;
        }
        for name in texts(&schema["required"]) {
            let has_default = schema["properties"][name].get("default").is_some();
            if !fields.contains_key(name) && !has_default && !misspelt.contains(&name) {
                let message = format!("{} is missing; add it", child_path(path, name));
                self.report(code::MISSING_FIELD, message);
            }
        }
    }

    fn report_unknown(&mut self, path: &str, name: &str, meant: Option<&str>) {
        let field = if self.is_secret {
            child_path(path, &mask::key(name))
        } else {
            child_path(path, name)
        };
        let remedy = match meant {
            Some(meant) => format!("did you mean {meant}?"),
            None => "check its spelling and indentation".into(),
        };
        let message = format!("{field} is not a known field; {remedy}");
        self.report(code::UNKNOWN_FIELD, message);
    }

    fn report(&mut self, code: Code, message: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem::new(code, message));
        }
    }
}

/// `path` is empty at an object's top.
fn child_path(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.to_owned()
    } else {
        format!("{path}.{name}")
    }
}

/// How a value fails its schema. The text follows the field's path.
#[derive(Debug, thiserror::Error)]
enum Mismatch {
    #[error("must be a quantity, such as 500m, 2 or 512Mi")]
    Quantity,
    #[error("must be {}, not {found}", wanted.describe())]
    Type { wanted: Type, found: &'static str },
    #[error("must be one of {}", allowed.join(", "))]
    Enum { allowed: Vec<String> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Type {
    IntOrString,
    String,
    Integer,
    Number,
    Boolean,
    Array,
    Object,
}

impl Type {
    /// `None` if the schema allows any.
    fn of(schema: &Value) -> Option<Self> {
        if schema["x-kubernetes-int-or-string"] == true {
            return Some(Self::IntOrString);
        }
        match schema["type"].as_str()? {
            "string" => Some(Self::String),
            "integer" => Some(Self::Integer),
            "number" => Some(Self::Number),
            "boolean" => Some(Self::Boolean),
            "array" => Some(Self::Array),
            "object" => Some(Self::Object),
            _ => None,
        }
    }

    fn accepts(self, value: &Value) -> bool {
        match self {
            Self::IntOrString => is_whole(value) || value.is_string(),
            Self::String => value.is_string(),
            Self::Integer => is_whole(value),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::IntOrString => "a whole number or text",
            Self::String => "text",
            Self::Integer => "a whole number",
            Self::Number => "a number",
            Self::Boolean => "true or false",
            Self::Array => "a list",
            Self::Object => "a mapping",
        }
    }
}

/// Checks a value itself, and not what it contains.
fn check_value(value: &Value, schema: &Value, type_name: &str) -> Result<(), Mismatch> {
    if type_name == "Quantity" {
        return match amount(value) {
            Some(_) => Ok(()),
            None => Err(Mismatch::Quantity),
        };
    }
    if let Some(wanted) = Type::of(schema)
        && !wanted.accepts(value)
    {
        let found = describe_found(value, wanted);
        return Err(Mismatch::Type { wanted, found });
    }
    if let Some(allowed) = schema["enum"].as_array()
        && !allowed.contains(value)
    {
        let allowed = allowed.iter().map(Value::to_string).collect();
        return Err(Mismatch::Enum { allowed });
    }
    Ok(())
}

/// The bound on its length or magnitude that a value breaks. The text follows the field's path.
fn broken_bound(value: &Value, schema: &Value) -> Option<String> {
    let (size, lower, upper, verb, unit) = match value {
        Value::Number(number) => (number.as_f64()?, "minimum", "maximum", "be", ""),
        Value::String(text) => {
            let length = text.chars().count() as f64;
            (length, "minLength", "maxLength", "have", " characters")
        }
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", "have", " items"),
        _ => return None,
    };
    let side = match (schema[lower].as_f64(), schema[upper].as_f64()) {
        (Some(least), _) if size < least => format!("at least {least}"),
        (_, Some(most)) if size > most => format!("at most {most}"),
        _ => return None,
    };
    Some(format!("must {verb} {side}{unit}"))
}

/// A value's type, with the remedy if only its quotes are wrong.
fn describe_found(value: &Value, wanted: Type) -> &'static str {
    match value {
        Value::Bool(_) if wanted == Type::String => "a boolean; put it in quotes",
        Value::Number(_) if wanted == Type::String => "a number; put it in quotes",
        Value::String(text) if text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok() => {
            "text; remove its quotes"
        }
        Value::Bool(_) => "a boolean",
        Value::Number(_) if is_whole(value) => "a number",
        Value::Number(_) => "a fraction",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) | Value::Null => "a mapping",
    }
}

fn is_whole(value: &Value) -> bool {
    value.is_i64() || value.is_u64()
}
