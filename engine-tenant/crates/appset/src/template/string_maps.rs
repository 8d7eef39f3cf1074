//! The maps whose Go type is `map[string]string`: a cluster's labels and annotations, a generator's
//! `values`, and what `split` gives. A key that such a map lacks reads as empty text, where other
//! maps give nothing.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use gotmpl::Value;
use parking_lot::Mutex;
use serde_json::{Map, Value as Json, json};

use super::Parameters;

/// The key that marks such a map among parameters. Its value is an empty map, which flattens to
/// nothing.
const MARKER: &str = "\0strings";

type Fields = BTreeMap<Arc<str>, Value>;

/// A parameter that templates read as a map of strings.
pub fn string_map(entries: &BTreeMap<String, String>) -> Json {
    let mut map = json!(entries);
    map[MARKER] = json!({});
    map
}

/// One element's maps of strings, by address, since the interpreter has one type for all maps. The
/// weak reference keeps an address from being used again.
#[derive(Default)]
pub struct StringMaps(Mutex<HashMap<usize, Weak<Fields>>>);

impl StringMaps {
    /// An element's parameters as a template's data. Forgets the element before it.
    pub fn load(&self, parameters: &Parameters) -> Value {
        self.0.lock().clear();
        self.read_map(parameters)
    }

    /// JSON as Go reads it, with every number a float.
    pub fn read(&self, value: &Json) -> Value {
        match value {
            Json::Null => Value::Nil,
            Json::Bool(truth) => Value::Bool(*truth),
            Json::Number(number) => Value::Float(number.as_f64().unwrap_or_default()),
            Json::String(text) => Value::String(text.as_str().into()),
            Json::Array(items) => Value::List(items.iter().map(|item| self.read(item)).collect()),
            Json::Object(fields) => self.read_map(fields),
        }
    }

    fn read_map(&self, fields: &Map<String, Json>) -> Value {
        let entries = fields.iter().filter(|(key, _)| *key != MARKER);
        let entries = entries
            .map(|(key, field)| (key.as_str().into(), self.read(field)))
            .collect();
        if fields.contains_key(MARKER) {
            self.create(entries)
        } else {
            Value::Map(Arc::new(entries))
        }
    }

    pub fn create(&self, fields: Fields) -> Value {
        let map = Arc::new(fields);
        self.0
            .lock()
            .insert(Arc::as_ptr(&map).addr(), Arc::downgrade(&map));
        Value::Map(map)
    }

    /// What a key that `map` lacks reads as.
    pub fn zero(&self, map: &Arc<Fields>) -> Value {
        if self.0.lock().contains_key(&Arc::as_ptr(map).addr()) {
            Value::String("".into())
        } else {
            Value::Nil
        }
    }
}
