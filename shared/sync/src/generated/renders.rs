//! Relates the objects of two renders of the same inputs.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use super::{Targets, draft::refers_to, place::Place};
use crate::Target;

/// For each target, whether a generated checksum may cover it. A checksum covers a whole template,
/// and so every Secret and ConfigMap beside a generated Secret. One that is named for configuration
/// may cover its workload's ConfigMaps too.
pub(super) fn checksummed(
    targets: &[Arc<Target>],
    seconds: &[Option<Arc<Target>>],
    differs: &impl Fn(usize) -> bool,
) -> Vec<bool> {
    let mut templates = BTreeSet::new();
    let mut workloads = Vec::new();
    for (index, target) in targets
        .iter()
        .enumerate()
        .filter(|(index, _)| differs(*index))
    {
        let object = target.object();
        let places = seconds[index]
            .as_ref()
            .map(|second| Place::all(&object, &second.object()))
            .unwrap_or_default();
        if target.id.is_secret() {
            templates.insert(&target.origin);
        } else if places.iter().any(Place::is_config_checksum) {
            workloads.push(object);
        }
    }
    let is_checksummed = |target: &Arc<Target>| match target.id.kind_key() {
        ("", "Secret") => templates.contains(&target.origin),
        ("", "ConfigMap") => {
            templates.contains(&target.origin)
                || workloads
                    .iter()
                    .any(|workload| refers_to(workload, &target.id.name))
        }
        _ => false,
    };
    targets.iter().map(is_checksummed).collect()
}

/// For each target, the same object in another render. One with a generated name is paired by the
/// most similar name.
pub(super) fn counterparts(targets: &[Arc<Target>], others: Targets) -> Vec<Option<Arc<Target>>> {
    let mut by_id = BTreeMap::<_, VecDeque<_>>::new();
    for other in others {
        by_id.entry(other.id.clone()).or_default().push_back(other);
    }
    let mut found: Vec<_> = targets
        .iter()
        .map(|target| by_id.get_mut(&target.id)?.pop_front())
        .collect();
    let mut unpaired: Vec<_> = by_id.into_values().flatten().collect();
    for (target, slot) in targets
        .iter()
        .zip(&mut found)
        .filter(|(_, slot)| slot.is_none())
    {
        let is_alike = |other: &Target| {
            other.id.kind_key() == target.id.kind_key()
                && other.id.namespace == target.id.namespace
                && other.origin == target.origin
                && other.id.name.len() == target.id.name.len()
        };
        let likeness = |other: &Target| {
            other
                .id
                .name
                .bytes()
                .zip(target.id.name.bytes())
                .filter(|(a, b)| a == b)
                .count()
        };
        let alike = unpaired
            .iter()
            .enumerate()
            .filter(|(_, other)| is_alike(other));
        *slot = alike
            .max_by_key(|(_, other)| likeness(other))
            .map(|(index, _)| index)
            .map(|index| unpaired.remove(index));
    }
    found
}
