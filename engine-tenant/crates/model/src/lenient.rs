//! Reads parts of an object so that a malformed part does not affect the others.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

/// The value as a `T`, or the default if it is absent or malformed.
pub fn read<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

/// The items of a list; none if the value is not a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// [`read`] for each item of a list, so that the items keep their indices.
pub fn list<T: DeserializeOwned + Default>(value: &Value) -> Vec<T> {
    items(value).iter().map(read).collect()
}

/// [`read`] for serde's `deserialize_with`.
pub fn field<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    Ok(read(&Value::deserialize(deserializer)?))
}
