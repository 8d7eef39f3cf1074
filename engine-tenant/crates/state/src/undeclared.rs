//! The objects in an Application's inventory that its sources no longer declare.

use std::collections::HashSet;

use tandem_sync::{Applier, InventoryEntry};
use tenant_model::rules::directives::is_hook;

use crate::desired::Desired;

/// The objects of the inventory that `desired` no longer declares, hooks aside.
pub fn undeclared(applier: &Applier, desired: &Desired) -> Vec<InventoryEntry> {
    // An object whose kind is not known has no settled identity, so anything of that kind may be
    // it.
    let unsettled = desired
        .declaration
        .items
        .iter()
        .filter(|item| item.kind.is_err());
    let unsettled: HashSet<_> = unsettled.map(|item| item.target.id.kind_key()).collect();
    applier.select(|tracked| {
        let is_declared =
            desired.declaration.declares(&tracked.id) || unsettled.contains(&tracked.id.kind_key());
        (!is_declared && !is_hook(tracked)).then(|| tracked.clone())
    })
}

/// Tells the inventory which of its objects `desired` has dropped or brought back.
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
