//! Exact places in an object, and the places in which two objects differ.

use std::{collections::BTreeSet, fmt};

use serde_json::{Map, Value, json};

/// One step of a [`Pointer`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Token {
    Key(String),
    Index(usize),
}

/// One exact place. Pointers sort so that removing them from last to first shifts no index.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pointer(pub Vec<Token>);

impl Token {
    pub fn get<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Key(key) => value.get(key),
            Self::Index(index) => value.get(index),
        }
    }
}

impl Pointer {
    pub fn then(&self, token: Token) -> Self {
        Self(self.0.iter().cloned().chain([token]).collect())
    }

    /// Whether this is `other` or lies beneath it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    pub fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0
            .iter()
            .try_fold(root, |value, token| token.get(value))
    }

    /// Replaces the value here, if there is one.
    pub fn set(&self, root: &mut Value, value: Value) {
        if let Some(place) = follow_mut(&self.0, root) {
            *place = value;
        }
    }

    pub fn remove_from(&self, root: &mut Value) {
        let Some((last, parents)) = self.0.split_last() else {
            return;
        };
        match (follow_mut(parents, root), last) {
            (Some(Value::Object(fields)), Token::Key(key)) => {
                fields.remove(key);
            }
            (Some(Value::Array(items)), Token::Index(index)) if *index < items.len() => {
                items.remove(*index);
            }
            _ => {}
        }
    }

    /// The value that `desired` has for this place in `live`.
    pub fn counterpart<'a>(&self, mut live: &Value, mut desired: &'a Value) -> Option<&'a Value> {
        for token in &self.0 {
            live = token.get(live)?;
            desired = match token {
                Token::Key(key) => desired.get(key)?,
                Token::Index(index) => {
                    desired.get(same_item(live, *index, desired.as_array()?)?)?
                }
            };
        }
        Some(desired)
    }

    /// Puts `live`'s value for this place into `desired`, unless it lies inside a list item that
    /// `desired` lacks.
    pub fn copy(&self, live: &Value, desired: &mut Value) {
        copy_into(&self.0, live, desired);
    }

    /// Adds the list item that `live` has here to the end of the same list in `desired`.
    pub fn append(&self, live: &Value, desired: &mut Value) {
        let (Some((_, parents)), Some(item)) = (self.0.split_last(), self.get(live)) else {
            return;
        };
        let list = Self(parents.to_vec());
        let mut items = list
            .counterpart(live, desired)
            .and_then(Value::as_array)
            .cloned()
            .unwrap_or_default();
        if !items.contains(item) {
            items.push(item.clone());
        }
        let mut source = live.clone();
        list.set(&mut source, items.into());
        list.copy(&source, desired);
    }

    /// Whether this is one of `places` or lies beneath one.
    pub fn is_within_any(&self, places: &BTreeSet<&[Token]>) -> bool {
        (0..=self.0.len()).any(|length| places.contains(&self.0[..length]))
    }
}

fn follow_mut<'a>(tokens: &[Token], root: &'a mut Value) -> Option<&'a mut Value> {
    tokens.iter().try_fold(root, |value, token| match token {
        Token::Key(key) => value.get_mut(key),
        Token::Index(index) => value.get_mut(index),
    })
}

/// Changes nothing if it gives `None`.
fn copy_into(tokens: &[Token], live: &Value, desired: &mut Value) -> Option<()> {
    let Some((token, rest)) = tokens.split_first() else {
        desired.clone_from(live);
        return Some(());
    };
    let live = token.get(live)?;
    let place = match token {
        Token::Key(key) => desired.get_mut(key),
        Token::Index(index) => desired
            .as_array()
            .and_then(|items| same_item(live, *index, items))
            .map(|at| &mut desired[at]),
    };
    if let Some(place) = place {
        return copy_into(rest, live, place);
    }
    let mut new = Value::Null;
    copy_into(rest, live, &mut new)?;
    match (token, desired) {
        (Token::Key(key), Value::Object(fields)) => {
            fields.insert(key.clone(), new);
        }
        (Token::Key(key), other) => *other = json!({key: new}),
        (Token::Index(_), _) if !rest.is_empty() => return None,
        (Token::Index(_), Value::Array(items)) => items.push(new),
        (Token::Index(_), other) => *other = json!([new]),
    }
    Some(())
}

/// Items are matched by name where they have one, since others may have inserted or reordered some.
pub(super) fn same_item(item: &Value, index: usize, items: &[Value]) -> Option<usize> {
    let is_same = |other: &Value| item.get("name") == other.get("name");
    if items.get(index).is_some_and(is_same) {
        Some(index)
    } else if item.get("name").is_some() {
        items.iter().position(is_same)
    } else {
        None
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|token| match token {
            Token::Key(key) => write!(f, "/{}", key.replace('~', "~0").replace('/', "~1")),
            Token::Index(index) => write!(f, "/{index}"),
        })
    }
}

/// The places where two trees differ. An absent map or list equals an empty one, as it does to
/// Kubernetes' metadata.
pub(super) fn differences(before: &Value, after: &Value) -> Vec<Pointer> {
    fn walk(before: &Value, after: &Value, here: &Pointer, found: &mut Vec<Pointer>) {
        let no_fields = Map::new();
        let [old_fields, new_fields] = [before, after].map(|value| {
            if value.is_null() {
                Some(&no_fields)
            } else {
                value.as_object()
            }
        });
        let count = found.len();
        if before == after {
            return;
        } else if let (Some(old), Some(new)) = (old_fields, new_fields) {
            for key in old
                .keys()
                .chain(new.keys().filter(|key| !old.contains_key(*key)))
            {
                walk(
                    &before[key],
                    &after[key],
                    &here.then(Token::Key(key.clone())),
                    found,
                );
            }
        } else if let (Value::Array(old), Value::Array(new)) = (before, after)
            && old.len() == new.len()
        {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                walk(old, new, &here.then(Token::Index(index)), found);
            }
        }
        if found.len() == count {
            found.push(here.clone());
        }
    }
    let mut found = Vec::new();
    walk(before, after, &Pointer::default(), &mut found);
    found.sort();
    found
}
