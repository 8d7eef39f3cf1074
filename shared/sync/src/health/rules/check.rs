//! The checks that a rule can make on an object.

use serde::Deserialize;
use serde_json::Value;
use tandem_manifest::Object;

use crate::health::{
    Health, Status,
    conditions::{self, Condition},
    is_empty,
};

/// Why a part of a rule is malformed.
#[derive(Debug, thiserror::Error)]
pub(super) enum SyntaxError {
    #[error("the pointer {0} must start with /")]
    Pointer(String),
    #[error("write {0} as Type=Status")]
    Selector(String),
}

/// A name, or `*` and the end of a name.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Pattern(pub(super) String);

impl Pattern {
    fn matches(&self, name: &str) -> bool {
        match self.0.strip_prefix('*') {
            Some(end) => name.ends_with(end),
            None => name == self.0,
        }
    }

    pub(super) fn any(patterns: &[Self], name: &str) -> bool {
        patterns.iter().any(|pattern| pattern.matches(name))
    }
}

/// A JSON pointer whose steps are [`Pattern`]s. In a list, `*` is every item and `last` is the last
/// one.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pointer(Vec<Pattern>);

impl TryFrom<String> for Pointer {
    type Error = SyntaxError;

    fn try_from(text: String) -> Result<Self, SyntaxError> {
        let steps = text
            .strip_prefix('/')
            .ok_or_else(|| SyntaxError::Pointer(text.clone()))?;
        Ok(Self(
            steps
                .split('/')
                .map(|step| Pattern(step.replace("~1", "/")))
                .collect(),
        ))
    }
}

impl Pointer {
    fn values<'a>(&self, object: &'a Object) -> Vec<&'a Value> {
        let mut values = vec![&object.0];
        for step in &self.0 {
            values = values
                .into_iter()
                .flat_map(|value| children(value, step))
                .collect();
        }
        values
    }

    /// The first text that is not empty.
    pub(super) fn text<'a>(&self, object: &'a Object) -> Option<&'a str> {
        self.values(object)
            .into_iter()
            .filter_map(Value::as_str)
            .find(|text| !text.is_empty())
    }

    /// The name of the field, for messages.
    fn name(&self) -> &str {
        self.0
            .iter()
            .rfind(|step| step.0 != "*")
            .map_or("", |step| step.0.trim_start_matches('*'))
    }
}

fn children<'a>(value: &'a Value, step: &Pattern) -> Vec<&'a Value> {
    match value {
        Value::Object(map) => map
            .iter()
            .filter(|(key, _)| step.matches(key))
            .map(|(_, child)| child)
            .collect(),
        Value::Array(list) if step.0 == "*" => list.iter().collect(),
        Value::Array(list) if step.0 == "last" => list.last().into_iter().collect(),
        _ => Vec::new(),
    }
}

/// Conditions of some types and statuses, written as `Ready=False` or
/// `Accepted|*Ready=False|Unknown`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Selector {
    kinds: Vec<Pattern>,
    statuses: Vec<String>,
}

impl TryFrom<String> for Selector {
    type Error = SyntaxError;

    fn try_from(text: String) -> Result<Self, SyntaxError> {
        let (kinds, statuses) = text
            .split_once('=')
            .ok_or_else(|| SyntaxError::Selector(text.clone()))?;
        Ok(Self {
            kinds: kinds.split('|').map(|kind| Pattern(kind.into())).collect(),
            statuses: statuses.split('|').map(String::from).collect(),
        })
    }
}

impl Selector {
    fn matches(&self, condition: Condition) -> bool {
        Pattern::any(&self.kinds, condition.kind())
            && self
                .statuses
                .iter()
                .any(|status| status.eq_ignore_ascii_case(condition.status()))
    }
}

/// One check on an object.
#[derive(Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub(super) enum Check {
    /// It has such a condition in `status`, in one of its `status.parents`, or in the place that
    /// `under` names.
    Condition {
        condition: Selector,
        under: Option<Pointer>,
        /// The reason is one of these.
        reason: Option<Vec<Pattern>>,
        severity: Option<String>,
        /// The message contains this.
        mentions: Option<String>,
    },
    /// A field has one of these values.
    Equals { field: Pointer, is: Vec<Value> },
    /// A count is less than another, a list is shorter than another, or a time is before another.
    /// An absent one is the least.
    Below { field: Pointer, below: Pointer },
    /// A field is there and is not empty.
    Present { has: Pointer },
}

/// What made a check match.
pub(super) enum Evidence<'a> {
    Condition(Condition<'a>),
    /// A field, described.
    Field(String),
}

impl Evidence<'_> {
    pub(super) fn is_stale(&self, object: &Object) -> bool {
        matches!(self, Self::Condition(condition) if condition.is_stale(object) == Some(true))
    }

    pub(super) fn means(&self, status: Status) -> Health {
        match self {
            Self::Condition(condition) => condition.means(status),
            Self::Field(description) => status.because(description),
        }
    }
}

impl Check {
    /// Everything in the object that matches.
    pub(super) fn evidence<'a>(&self, object: &'a Object) -> Vec<Evidence<'a>> {
        match self {
            Self::Condition {
                condition: selector,
                under,
                reason,
                severity,
                mentions,
            } => conditions_under(object, under.as_ref())
                .into_iter()
                .filter(|condition| selector.matches(*condition))
                .filter(|condition| {
                    reason
                        .as_ref()
                        .is_none_or(|reasons| Pattern::any(reasons, condition.reason()))
                })
                .filter(|condition| {
                    severity
                        .as_ref()
                        .is_none_or(|wanted| condition.field("severity") == wanted)
                })
                .filter(|condition| {
                    mentions
                        .as_ref()
                        .is_none_or(|part| condition.field("message").contains(part))
                })
                .map(Evidence::Condition)
                .collect(),
            Self::Equals { field, is } => field
                .values(object)
                .into_iter()
                .filter(|value| is.contains(value))
                .map(|value| describe(field, value))
                .collect(),
            Self::Below { field, below } => shortfall(object, field, below)
                .map(Evidence::Field)
                .into_iter()
                .collect(),
            Self::Present { has } => has
                .values(object)
                .into_iter()
                .filter(|value| !is_empty(value))
                .map(|value| describe(has, value))
                .collect(),
        }
    }
}

fn conditions_under<'a>(object: &'a Object, under: Option<&Pointer>) -> Vec<Condition<'a>> {
    match under {
        Some(place) => place
            .values(object)
            .into_iter()
            .flat_map(|at| Condition::listed(&at["conditions"]))
            .collect(),
        None => Condition::all(object)
            .chain(conditions::of_parents(object))
            .collect(),
    }
}

fn describe(field: &Pointer, value: &Value) -> Evidence<'static> {
    let name = field.name();
    Evidence::Field(match value {
        Value::String(text) => format!("{name} is {text}"),
        Value::Array(_) | Value::Object(_) => format!("It reports {name}"),
        other => format!("{name} is {other}"),
    })
}

fn shortfall(object: &Object, field: &Pointer, limit: &Pointer) -> Option<String> {
    let value = field
        .values(object)
        .into_iter()
        .next()
        .unwrap_or(&Value::Null);
    match limit.values(object).into_iter().next()? {
        // Kubernetes writes every time in UTC and in one format, so the order of the texts is that
        // of the times.
        Value::String(time) if value.as_str().unwrap_or_default() < time.as_str() => {
            Some(format!("{} is before {}", field.name(), limit.name()))
        }
        Value::Array(wanted) if value.as_array().map_or(0, Vec::len) < wanted.len() => Some(
            format!("{} has fewer items than {}", field.name(), limit.name()),
        ),
        Value::String(_) | Value::Array(_) => None,
        wanted => {
            let have = value.as_i64().unwrap_or(0);
            let wanted = wanted.as_i64()?;
            if have >= wanted {
                return None;
            }
            Some(format!("{} is {have} of {wanted}", field.name()))
        }
    }
}
