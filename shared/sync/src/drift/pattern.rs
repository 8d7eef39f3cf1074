//! Patterns that match places in an object, as the rules that tolerate fields name them.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::path::{Pointer, Token};

/// One step of a [`Pattern`]. The variants' names are part of a stored digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Step {
    /// A map's key, or a list's index in decimal.
    Field(String),
    /// Every key that starts with this. When empty, also every item of a list.
    Prefix(String),
    /// The items of a list that equal this.
    Item(Value),
    /// The places that an expression names, at any depth.
    Query(Query),
}

/// An expression that names places in an object.
pub trait Expression: Send + Sync {
    /// The expression as it was written.
    fn text(&self) -> &str;

    /// The places in `root`, each as its keys and indices. `spent` counts the work that all
    /// expressions have done on this object, which has a limit.
    fn places(&self, root: &Value, spent: &mut usize) -> Result<Vec<Vec<Value>>, String>;
}

/// An [`Expression`], which is compared and stored by its text.
#[derive(Clone)]
pub struct Query(pub Arc<dyn Expression>);

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.text().fmt(f)
    }
}

impl PartialEq for Query {
    fn eq(&self, other: &Self) -> bool {
        self.0.text() == other.0.text()
    }
}

impl Eq for Query {}

impl Serialize for Query {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.text())
    }
}

/// Matches any number of places. Its text form is a JSON pointer in which a step may end with `*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pattern(pub Vec<Step>);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(steps) = text.strip_prefix('/').filter(|steps| !steps.is_empty()) else {
            return Err(format!(
                "{text:?} is no JSON pointer; write it like /spec/replicas"
            ));
        };
        let step = |step: &str| {
            let step = step.replace("~1", "/").replace("~0", "~");
            step.strip_suffix('*')
                .map(|prefix| Step::Prefix(prefix.into()))
                .unwrap_or(Step::Field(step.clone()))
        };
        Ok(Self(steps.split('/').map(step).collect()))
    }
}

impl Step {
    /// The places beneath `parent` that match.
    fn find(&self, parent: &Value, spent: &mut usize) -> Result<Vec<Vec<Token>>, String> {
        let children = |matches: &dyn Fn(&Token, &Value) -> bool| {
            let fields = parent
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, value)| (Token::Key(key.clone()), value));
            let items = parent.as_array().into_iter().flatten().enumerate();
            let all = fields.chain(items.map(|(index, item)| (Token::Index(index), item)));
            all.filter(|(token, value)| matches(token, value))
                .map(|(token, _)| vec![token])
                .collect()
        };
        Ok(match self {
            Self::Field(field) => children(&|token, _| match token {
                Token::Key(key) => field == key,
                Token::Index(index) => field.parse() == Ok(*index),
            }),
            Self::Prefix(prefix) => children(&|token, _| match token {
                Token::Key(key) => key.starts_with(prefix),
                Token::Index(_) => prefix.is_empty(),
            }),
            Self::Item(wanted) => children(&|_, value| value == wanted),
            Self::Query(Query(expression)) => {
                let token = |step: Value| match step {
                    Value::String(key) => Some(Token::Key(key)),
                    other => Some(Token::Index(other.as_u64()?.try_into().ok()?)),
                };
                let places = expression.places(parent, spent)?.into_iter();
                let places: BTreeSet<Vec<_>> = places
                    .filter_map(|steps| steps.into_iter().map(token).collect())
                    .collect();
                places
                    .into_iter()
                    .filter(|tokens| !tokens.is_empty())
                    .collect()
            }
        })
    }
}

impl Pattern {
    /// Makes the places that match the same in `desired` as in `live`, whether `live` has them or
    /// not. For `spent`, see [`Expression::places`].
    pub fn keep(&self, live: &Value, desired: &mut Value, spent: &mut usize) -> Result<(), String> {
        let mut absent = self.find(desired, spent)?;
        let present = self.find(live, spent)?;
        absent.retain(|place| place.counterpart(desired, live).is_none());
        for place in absent.iter().rev() {
            place.remove_from(desired);
        }
        for place in &present {
            place.copy(live, desired);
        }
        Ok(())
    }

    /// Whether [`Pattern::find`] can fail.
    pub(super) fn has_query(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Query(_)))
    }

    /// The places in `root` that match.
    pub(super) fn find(&self, root: &Value, spent: &mut usize) -> Result<Vec<Pointer>, String> {
        let mut places = vec![(Pointer::default(), root)];
        for step in &self.0 {
            let mut next = Vec::new();
            for (pointer, parent) in places {
                for tokens in step.find(parent, spent)? {
                    let value = tokens
                        .iter()
                        .try_fold(parent, |value, token| token.get(value));
                    if let Some(value) = value {
                        next.push((Pointer([pointer.0.clone(), tokens].concat()), value));
                    }
                }
            }
            places = next;
        }
        Ok(places.into_iter().map(|(pointer, _)| pointer).collect())
    }
}
