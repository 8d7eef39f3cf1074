//! The places in which two renders of one object differ.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::Value;
use tandem_manifest::{Object, ownership::Engine};

use super::{
    encoded,
    text::{BCRYPT_BEGIN, Pair},
};

/// How a PEM block begins in base64, as in a `caBundle`.
const ENCODED_PEM: &str = "LS0tLS1CRUdJTi";

/// A field whose value is generated, wholly or in part.
#[derive(Clone)]
pub(super) struct Place {
    pub pointer: String,
    /// Whether it is a value of a Secret.
    pub is_secret: bool,
    /// The two renders' texts, or `None` if the field is no text.
    pub texts: Option<Pair>,
    /// Whether the field holds those texts in base64.
    is_encoded: bool,
    /// Whether words in those texts have been decoded from base64.
    has_encoded_words: bool,
    steps: Vec<Step>,
}

#[derive(Clone)]
enum Step {
    Field(String),
    /// Git may reorder a list, so an item is identified by its name if it has a fixed one.
    Item {
        index: usize,
        name: Option<Value>,
    },
}

impl Place {
    /// Every place in which the objects differ, except the ownership markers.
    pub fn all(first: &Object, second: &Object) -> Vec<Self> {
        let mut places = Vec::new();
        compare(
            &first.0,
            &second.0,
            first.id().is_secret(),
            &mut Vec::new(),
            &mut places,
        );
        places
    }

    fn new(steps: &[Step], first: &Value, second: &Value, in_secret: bool) -> Self {
        let pointer: String = steps
            .iter()
            .map(|step| match step {
                Step::Field(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
                Step::Item { index, .. } => format!("/{index}"),
            })
            .collect();
        let is_secret = in_secret && pointer.starts_with("/data/");
        let written = first.as_str().zip(second.as_str());
        let decoded = written
            .filter(|(first, _)| is_secret || first.starts_with(ENCODED_PEM))
            .and_then(|(first, second)| Some(Pair::new(decode(first)?, decode(second)?)));
        let is_encoded = decoded.is_some();
        let texts = match written {
            // Bytes that are no text have no parts.
            Some(_) if is_secret => decoded,
            written => decoded.or(written.map(|(first, second)| Pair::new(first, second))),
        };
        let with_decoded_words = texts.as_ref().and_then(encoded::decode_differing);
        let has_encoded_words = with_decoded_words.is_some();
        let texts = with_decoded_words.or(texts);
        Self {
            pointer,
            is_secret,
            texts,
            is_encoded,
            has_encoded_words,
            steps: steps.to_vec(),
        }
    }

    /// What another version of the object has here. An empty text counts as nothing.
    pub fn value_in<'a>(&self, object: &'a Object) -> Option<&'a Value> {
        let found = self
            .steps
            .iter()
            .try_fold(&object.0, |value, step| match step {
                Step::Field(key) => value.get(key),
                Step::Item {
                    name: Some(name), ..
                } => value.as_array()?.iter().find(|item| item["name"] == *name),
                Step::Item { index, .. } => value.get(index),
            });
        found.filter(|value| !value.is_null() && *value != "")
    }

    /// The text that such a value holds.
    pub fn read(&self, value: &Value) -> Option<String> {
        let text = if self.is_encoded {
            decode(value.as_str()?)?
        } else {
            value.as_str()?.into()
        };
        match &self.texts {
            Some(texts) if self.has_encoded_words => {
                Some(encoded::decode_like(&text, &texts.first))
            }
            _ => Some(text),
        }
    }

    /// The value that holds a text.
    pub fn write(&self, text: String) -> Value {
        let text = if self.has_encoded_words {
            encoded::encode(&text)
        } else {
            text
        };
        if self.is_encoded {
            BASE64_STANDARD.encode(text).into()
        } else {
            text.into()
        }
    }

    /// Whether its name says that it holds a digest.
    pub fn is_named_checksum(&self) -> bool {
        ["checksum", "hash", "digest", "sha256", "sha1"]
            .iter()
            .any(|word| self.name().contains(word))
    }

    /// Whether it is the kind of checksum that only serves to roll Pods.
    pub fn is_checksum_annotation(&self) -> bool {
        self.is_named_checksum() && self.pointer.contains("/metadata/annotations/")
    }

    /// Whether its name says that it is a checksum of configuration, and not of Secrets alone.
    pub fn is_config_checksum(&self) -> bool {
        self.is_named_checksum()
            && self.name().contains("config")
            && !self.name().contains("secret")
    }

    /// The field's own name, or its list item's, in lower case.
    fn name(&self) -> String {
        let name = match &self.steps[..] {
            [
                ..,
                Step::Item {
                    name: Some(name), ..
                },
                Step::Field(_),
            ] => name.as_str().unwrap_or_default(),
            [.., Step::Field(key)] => key,
            _ => "",
        };
        name.to_lowercase()
    }

    /// Whether it holds the output of `bcrypt` or `htpasswd`.
    pub fn is_salted(&self) -> bool {
        self.texts
            .as_ref()
            .is_some_and(|texts| texts.first.contains(BCRYPT_BEGIN))
    }
}

pub(super) fn decode(encoded: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
}

fn is_ownership_marker(steps: &[Step]) -> bool {
    let [
        Step::Field(metadata),
        Step::Field(annotations),
        Step::Field(key),
    ] = steps
    else {
        return false;
    };
    (metadata.as_str(), annotations.as_str()) == ("metadata", "annotations")
        && [Engine::Root, Engine::Tenant]
            .iter()
            .any(|engine| engine.annotations().contains(&key.as_str()))
}

fn compare(
    first: &Value,
    second: &Value,
    in_secret: bool,
    steps: &mut Vec<Step>,
    places: &mut Vec<Place>,
) {
    if first == second || is_ownership_marker(steps) {
        return;
    }
    // A Secret's values are always compared one by one.
    let is_by_key = steps.is_empty() || (in_secret && steps.len() == 1);
    let children: Vec<_> = match (first, second) {
        (Value::Object(first), Value::Object(second))
            if is_by_key || first.keys().eq(second.keys()) =>
        {
            first
                .iter()
                .filter_map(|(key, value)| {
                    Some((Step::Field(key.clone()), value, second.get(key)?))
                })
                .collect()
        }
        (Value::Array(first), Value::Array(second)) if first.len() == second.len() => {
            let item = |(index, (item, other)): (usize, (&Value, &Value))| {
                let is_unique =
                    |name: &&Value| first.iter().filter(|item| item["name"] == **name).count() == 1;
                let name = item
                    .get("name")
                    .filter(|name| item != other && other["name"] == **name)
                    .filter(is_unique);
                Step::Item {
                    index,
                    name: name.cloned(),
                }
            };
            let steps = first.iter().zip(second).enumerate().map(item);
            steps
                .zip(first)
                .zip(second)
                .map(|((step, first), second)| (step, first, second))
                .collect()
        }
        _ => {
            places.push(Place::new(steps, first, second, in_secret));
            return;
        }
    };
    for (step, first, second) in children {
        steps.push(step);
        compare(first, second, in_secret, steps, places);
        steps.pop();
    }
}
