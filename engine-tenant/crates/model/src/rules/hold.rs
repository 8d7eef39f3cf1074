//! Whether a commit has changed an Application's manifests, which is what ends a rollback's hold.

use super::admit::{Declaration, Declared, set_to_null};

impl Declaration {
    /// Whether both declare the same objects and hooks. A value that both renders generated does
    /// not count.
    pub fn equals_but_for_generated_values(&self, other: &Self) -> bool {
        self.items.len() == other.items.len()
            && self
                .items
                .iter()
                .zip(&other.items)
                .all(|(a, b)| is_same(a, b))
    }
}

fn is_same(a: &Declared, b: &Declared) -> bool {
    if a.target.is_same_as(&b.target) {
        return true;
    }
    let without_generated = |item: &Declared| {
        let mut object = item.target.object();
        set_to_null(
            &mut object,
            a.target
                .generated()
                .iter()
                .filter(|place| b.target.generated().contains(place)),
        );
        object
    };
    without_generated(a) == without_generated(b)
}
