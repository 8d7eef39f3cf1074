//! Whether a commit has changed an Application's manifests, which is what ends a rollback's hold.

use serde_json::Value;

use super::admit::{Declaration, Declared};

impl Declaration {
    /// Whether both declare the same objects and hooks. A value that both renders generated does not count.
    pub fn equals_but_for_generated_values(&self, other: &Self) -> bool {
        self.items.len() == other.items.len() && self.items.iter().zip(&other.items).all(|(a, b)| is_same(a, b))
    }
}

fn is_same(a: &Declared, b: &Declared) -> bool {
    if a.target.is_same_as(&b.target) {
        return true;
    }
    let without_generated = |item: &Declared| {
        let mut object = item.target.object();
        for place in a.target.generated().iter().filter(|place| b.target.generated().contains(place)) {
            if let Some(value) = object.0.pointer_mut(place) {
                *value = Value::Null;
            }
        }
        object
    };
    without_generated(a) == without_generated(b)
}
