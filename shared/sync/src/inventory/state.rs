//! An inventory in memory: which shard holds each entry, and which changes have yet to be stored.

use std::collections::{BTreeMap, BTreeSet};

use tandem_manifest::ObjectId;

use super::{InventoryEntry, format};

/// New entries are added to a shard until its text is this long. Small shards keep a one-object
/// change cheap.
const TARGET_SIZE: usize = 128 << 10;
/// A shard whose entries have grown past this is split. Even without compression it fits in a
/// Secret.
const MAX_SIZE: usize = 900 << 10;

#[derive(Default)]
pub(super) struct State {
    /// Boxed, because the map makes room for eleven at a time and most Applications have fewer.
    pub entries: BTreeMap<ObjectId, Box<Slot>>,
    /// The entries whose removal has yet to be stored, each with the change that removed it.
    forgotten: BTreeMap<ObjectId, u64>,
    pub shards: Vec<Shard>,
    /// Counts changes.
    pub clock: u64,
    /// All changes up to this one are stored.
    pub saved: u64,
}

/// An entry, with the number of its shard and the change that last touched it.
pub(super) struct Slot {
    pub entry: InventoryEntry,
    pub shard: usize,
    pub changed: u64,
}

#[derive(Default)]
pub(super) struct Shard {
    pub members: BTreeSet<ObjectId>,
    pub size: usize,
    pub changed: u64,
    /// The Secret's resource version, if it is known to exist.
    pub version: Option<String>,
}

impl State {
    pub(super) fn put(&mut self, entry: InventoryEntry) {
        if self
            .entries
            .get(&entry.id)
            .is_some_and(|slot| slot.entry.is_same_as(&entry))
        {
            return;
        }
        let size = format::size(&entry);
        let fits =
            |shard: &Shard, limit: usize| shard.members.is_empty() || shard.size + size <= limit;
        let index = match self.remove(&entry.id) {
            Some(old) if fits(&self.shards[old], MAX_SIZE) => Some(old),
            Some(_) => None,
            None => self
                .shards
                .iter()
                .position(|shard| fits(shard, TARGET_SIZE)),
        };
        let index = match index {
            Some(index) => index,
            None => {
                self.shards.push(Shard::default());
                self.shards.len() - 1
            }
        };
        self.clock += 1;
        self.shards[index].changed = self.clock;
        self.place(entry, index, self.clock);
    }

    pub(super) fn place(&mut self, entry: InventoryEntry, shard: usize, changed: u64) {
        self.shards[shard].size += format::size(&entry);
        self.shards[shard].members.insert(entry.id.clone());
        self.entries.insert(
            entry.id.clone(),
            Box::new(Slot {
                entry,
                shard,
                changed,
            }),
        );
    }

    pub(super) fn remove(&mut self, id: &ObjectId) -> Option<usize> {
        let slot = self.entries.remove(id)?;
        self.clock += 1;
        let shard = &mut self.shards[slot.shard];
        shard.size = shard.size.saturating_sub(format::size(&slot.entry));
        shard.members.remove(id);
        shard.changed = self.clock;
        Some(slot.shard)
    }

    pub(super) fn forget(&mut self, id: &ObjectId) {
        if self.remove(id).is_some() {
            self.forgotten.insert(id.clone(), self.clock);
        }
    }

    /// Has a shard written at the next save, and makes room for it if it is a new one.
    pub(super) fn touch(&mut self, index: usize) {
        if self.shards.len() <= index {
            self.shards.resize_with(index + 1, Shard::default);
        }
        self.clock += 1;
        self.shards[index].changed = self.clock;
    }

    /// A copy of each entry in `shard`.
    pub(super) fn entries_of(&self, shard: &Shard) -> Vec<InventoryEntry> {
        shard
            .members
            .iter()
            .map(|id| self.entries[id].entry.clone())
            .collect()
    }

    /// Whether a shard has exactly these entries.
    pub(super) fn shard_is(&self, index: usize, entries: &[InventoryEntry]) -> bool {
        let is_there = |stored: &InventoryEntry| {
            self.entries
                .get(&stored.id)
                .is_some_and(|own| own.shard == index && own.entry.is_same_as(stored))
        };
        self.shards
            .get(index)
            .is_some_and(|shard| shard.members.len() == entries.len())
            && entries.iter().all(is_there)
    }

    /// Records a stored shard's version. Adds, and returns, those of its entries that are not
    /// known.
    ///
    /// A restored shard lists objects that have been pruned since. A repair would create them
    /// again, or take another object of the same name for the one that was applied. So none is
    /// enforced until it is found to be declared.
    pub(super) fn merge_stored(
        &mut self,
        index: usize,
        version: Option<String>,
        mut entries: Vec<InventoryEntry>,
    ) -> Vec<InventoryEntry> {
        self.shards[index].version = version;
        entries.retain(|entry| !self.knows(&entry.id));
        for entry in &entries {
            self.place(
                InventoryEntry {
                    may_be_deleted: true,
                    ..entry.clone()
                },
                index,
                0,
            );
        }
        entries
    }

    /// Whether what is in memory about an object is newer than anything that is stored.
    fn knows(&self, id: &ObjectId) -> bool {
        self.entries.contains_key(id) || self.forgotten.contains_key(id)
    }

    pub(super) fn mark_saved(&mut self, clock: u64) {
        self.saved = clock;
        self.forgotten.retain(|_, changed| *changed > clock);
    }

    /// Its index and resource version.
    pub(super) fn last_shard_if_stored_empty(&self) -> Option<(usize, String)> {
        let shard = self
            .shards
            .last()
            .filter(|shard| shard.members.is_empty() && shard.changed <= self.saved)?;
        Some((self.shards.len() - 1, shard.version.clone()?))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use tandem_manifest::{Object, Origin};

    use super::*;
    use crate::Target;

    fn new_entry(name: usize, bytes: usize) -> InventoryEntry {
        let metadata = json!({"name": name.to_string()});
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": "x".repeat(bytes),
        });
        InventoryEntry::intent(&Arc::new(Target::of_marked(
            &Object(object),
            Origin::default(),
        )))
    }

    #[test]
    fn shards_stay_small_and_an_entry_only_moves_to_a_later_one() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut state = State::default();
        for _ in 0..600 {
            let bytes = if random.u8(..) < 12 {
                random.usize(..1_200_000)
            } else {
                random.usize(..2000)
            };
            let entry = new_entry(random.usize(..80), bytes);
            let id = entry.id.clone();
            let before = state.entries.get(&id).map(|slot| slot.shard);
            if random.u8(..) < 30 {
                state.remove(&id);
                continue;
            }
            state.put(entry);
            assert!(before.is_none_or(|before| before <= state.entries[&id].shard));
            assert!(state.shards.iter().all(|shard| shard.size <= MAX_SIZE));
            assert_eq!(
                state
                    .shards
                    .iter()
                    .map(|shard| shard.members.len())
                    .sum::<usize>(),
                state.entries.len()
            );
        }
        assert!(state.shards.len() > 2);
    }

    #[test]
    fn an_entry_that_only_a_restored_shard_has_is_not_enforced() {
        let mut state = State::default();
        let kept = new_entry(1, 0);
        let pruned = new_entry(2, 0);
        state.put(kept.clone());
        state.merge_stored(0, Some("7".into()), vec![kept.clone(), pruned.clone()]);
        assert!(!state.entries[&kept.id].entry.may_be_deleted);
        assert!(state.entries[&pruned.id].entry.may_be_deleted);
    }

    #[test]
    fn a_forgotten_entry_is_known_until_its_removal_is_stored() {
        let mut state = State::default();
        let entry = new_entry(1, 0);
        state.put(entry.clone());
        let save_in_flight = state.clock;
        state.forget(&entry.id);
        state.mark_saved(save_in_flight);
        assert!(state.knows(&entry.id));
        state.mark_saved(state.clock);
        assert!(!state.knows(&entry.id));
    }
}
