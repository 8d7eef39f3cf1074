//! The objects in an Application's inventory that its sources no longer declare.

use std::collections::HashSet;

use tandem_sync::{Applier, InventoryEntry};
use tenant_model::rules::directives::is_hook;

use crate::desired::Desired;

/// The objects of the inventory that `desired` no longer declares, not counting hooks.
pub fn undeclared(applier: &Applier, desired: &Desired) -> Vec<InventoryEntry> {
    // An object whose kind is not known has no resolved identity, so anything of that kind may be
    // it.
    let items = desired.declaration.items.iter();
    let unknown_kinds: HashSet<_> = items
        .filter(|item| item.kind.is_err())
        .map(|item| item.target.id.kind_key())
        .collect();
    applier.select(|entry| {
        let is_declared =
            desired.declaration.declares(&entry.id) || unknown_kinds.contains(&entry.id.kind_key());
        if is_declared || is_hook(entry) {
            None
        } else {
            Some(entry.clone())
        }
    })
}

/// Records in the inventory which of its objects `desired` has dropped or brought back.
pub fn record_removals(applier: &Applier, desired: &Desired) {
    let survivors = || {
        desired
            .declaration
            .resources()
            .filter(|item| applier.manages(&item.target.id))
            .count()
    };
    applier.record_removals(&undeclared(applier, desired), survivors);
}
