//! The record of what one owner manages, which alone authorises deletion.
//!
//! It lives in numbered Secrets in the engine's namespace, because it holds the last applied
//! manifests: with them the last good state stays enforced across a restart, even while Git is down
//! or its newest commit is broken.

mod entry;
mod format;
mod index;
mod state;
mod storage;

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tandem_manifest::{ObjectId, Owner};
use tracing::warn;

use self::state::{Shard, Slot, State};
pub(crate) use self::{entry::Verified, index::stored_owners, storage::Storage};
pub use self::{
    entry::{InventoryEntry, PruneState},
    index::{InventoryIndex, StoredInventory},
    storage::InventoryOwner,
};
use crate::{Error, Target};

const CONCURRENT_WRITES: usize = 4;

pub(crate) struct Inventory {
    storage: Storage,
    state: Mutex<State>,
    saving: tokio::sync::Mutex<()>,
}

impl Inventory {
    pub(crate) async fn load(storage: Storage) -> Result<Self, Error> {
        let mut state = State::default();
        while let Some(read) = storage.read(state.shards.len()).await? {
            let index = state.shards.len();
            state.shards.push(Shard {
                version: Some(read.version),
                ..Shard::default()
            });
            if read.is_outdated {
                state.touch(index);
            }
            for entry in read.entries {
                // An entry only ever moves to a later shard, so the later copy is the newer.
                state.remove(&entry.id);
                state.place(entry, index, 0);
            }
        }
        Ok(Self {
            storage,
            state: Mutex::new(state),
            saving: tokio::sync::Mutex::default(),
        })
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.storage.owner
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    pub(crate) fn with<T>(
        &self,
        id: &ObjectId,
        read: impl FnOnce(Option<&InventoryEntry>) -> T,
    ) -> T {
        read(self.state.lock().entries.get(id).map(|slot| &slot.entry))
    }

    /// What `pick` makes of each entry, by identity.
    pub(crate) fn select<T>(&self, mut pick: impl FnMut(&InventoryEntry) -> Option<T>) -> Vec<T> {
        self.state
            .lock()
            .entries
            .values()
            .filter_map(|slot| pick(&slot.entry))
            .collect()
    }

    /// The entries' identities for which `is_wanted` is true, in order.
    pub(crate) fn ids(&self, is_wanted: impl Fn(&InventoryEntry) -> bool) -> Vec<ObjectId> {
        self.select(|entry| {
            if is_wanted(entry) {
                Some(entry.id.clone())
            } else {
                None
            }
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().entries.is_empty()
    }

    pub(crate) fn contains(&self, id: &ObjectId) -> bool {
        self.state.lock().entries.contains_key(id)
    }

    /// What is known of a run stays for as long as the UID does.
    pub(crate) fn put(&self, mut entry: InventoryEntry) {
        let mut state = self.state.lock();
        if let Some(old) = state
            .entries
            .get(&entry.id)
            .filter(|old| old.entry.uid == entry.uid)
        {
            entry.run = old.entry.run.clone();
        }
        state.put(entry);
    }

    pub(crate) fn update(&self, id: &ObjectId, change: impl FnOnce(&mut InventoryEntry)) {
        let mut state = self.state.lock();
        if let Some(mut entry) = state.entries.get(id).map(|slot| slot.entry.clone()) {
            change(&mut entry);
            state.put(entry);
        }
    }

    /// Records that `target` is desired. If it is what was last applied, it takes that one's place,
    /// so that its text is in memory once and its file, line and generated places stay true.
    pub(crate) fn desire(&self, target: &Arc<Target>) {
        let mut state = self.state.lock();
        let Some(Slot { entry, .. }) = state.entries.get_mut(&target.id).map(Box::as_mut) else {
            return;
        };
        entry.may_be_deleted = false;
        let is_applied = entry
            .verified
            .is_some_and(|verified| verified.desired == target.digest);
        let has_moved = is_applied
            && entry
                .target
                .as_ref()
                .is_none_or(|old| old.origin != target.origin || old.generated != target.generated);
        if has_moved {
            let changed = InventoryEntry {
                target: Some(target.clone()),
                ..entry.clone()
            };
            state.put(changed);
        } else if is_applied {
            entry.target = Some(target.clone());
        }
    }

    pub(crate) fn set_may_be_deleted(&self, id: &ObjectId, may_be_deleted: bool) {
        if let Some(slot) = self.state.lock().entries.get_mut(id) {
            slot.entry.may_be_deleted = may_be_deleted;
        }
    }

    pub(crate) fn forget(&self, id: &ObjectId) {
        self.state.lock().forget(id);
    }

    /// Records the intent to write `target`, which may give it a new UID. Returns whether that
    /// intent is stored already.
    pub(crate) fn intend(&self, target: &Arc<Target>) -> bool {
        let mut state = self.state.lock();
        let intent = match state.entries.get(&target.id) {
            Some(slot) if slot.entry.uid.is_none() && !slot.entry.deleting => {
                return slot.changed <= state.saved;
            }
            Some(slot) => InventoryEntry {
                uid: None,
                deleting: false,
                ..slot.entry.clone()
            },
            None => InventoryEntry::intent(target),
        };
        state.put(intent);
        false
    }

    /// Merges what someone else has done to the Secrets, as a restore or a deletion does, so that
    /// the next save writes them again. Returns whether they had lost or gained anything.
    pub(crate) async fn merge_foreign_changes(&self) -> Result<bool, Error> {
        if self.foreign_changes().is_empty() {
            return Ok(false);
        }
        let _guard = self.saving.lock().await;
        let mut differed = false;
        for index in self.foreign_changes() {
            let read = self.storage.read(index).await?;
            let mut state = self.state.lock();
            let version = read.as_ref().map(|read| read.version.clone());
            let known_version = state
                .shards
                .get(index)
                .and_then(|shard| shard.version.as_ref());
            if version.as_ref() == known_version {
                continue;
            }
            let is_same = read
                .as_ref()
                .is_some_and(|read| state.shard_is(index, &read.entries));
            if !is_same {
                differed = true;
                state.touch(index);
            }
            let entries = read.map(|read| read.entries).unwrap_or_default();
            state.merge_stored(index, version, entries);
        }
        Ok(differed)
    }

    /// The shards that the watch shows at another version than this process last read or wrote.
    fn foreign_changes(&self) -> Vec<usize> {
        let Some(stored) = self.storage.watched_versions() else {
            return Vec::new();
        };
        let shards = &self.state.lock().shards;
        let known: BTreeMap<_, _> = shards
            .iter()
            .enumerate()
            .filter_map(|(at, shard)| Some((at, shard.version.as_ref()?)))
            .collect();
        let count = shards
            .len()
            .max(stored.last_key_value().map_or(0, |(last, _)| last + 1));
        (0..count)
            .filter(|index| stored.get(index) != known.get(index).copied())
            .collect()
    }

    /// Stores every change made so far.
    pub(crate) async fn save(&self) -> Result<(), Error> {
        let wanted = self.state.lock().clock;
        let _guard = self.saving.lock().await;
        let mut new = Vec::new();
        let mut changed = Vec::new();
        let clock = {
            let state = self.state.lock();
            if state.saved >= wanted {
                return Ok(());
            }
            for (index, shard) in state.shards.iter().enumerate() {
                if shard.version.is_none() {
                    new.push((index, state.entries_of(shard)));
                } else if shard.changed > state.saved {
                    changed.push((index, state.entries_of(shard)));
                }
            }
            state.clock
        };
        // New shards come first and in order: loading stops at a gap, and a moved entry must never
        // be in neither.
        for (index, entries) in new {
            self.write(index, entries).await?;
        }
        let writes = stream::iter(changed).map(Ok);
        writes
            .try_for_each_concurrent(CONCURRENT_WRITES, |(index, entries)| {
                self.write(index, entries)
            })
            .await?;
        self.state.lock().mark_saved(clock);
        self.trim().await;
        Ok(())
    }

    async fn write(&self, index: usize, mut entries: Vec<InventoryEntry>) -> Result<(), Error> {
        let mut attempts = 0;
        loop {
            let version = self.state.lock().shards[index].version.clone();
            attempts += 1;
            match self.storage.write(index, version, &entries).await {
                Ok(version) => {
                    self.state.lock().shards[index].version = Some(version);
                    return Ok(());
                }
                Err(error) if attempts < 3 && (error.is_conflict() || error.is_not_found()) => {
                    entries.extend(self.merge(index).await?);
                }
                Err(error) => return Err(Error::Inventory(error.to_string())),
            }
        }
    }

    /// Adds, and returns, the entries that only an earlier leader knew. The stored shard may as
    /// well be an older one of this process, whose write was cancelled or got no response, so what
    /// has been forgotten since is left out.
    async fn merge(&self, index: usize) -> Result<Vec<InventoryEntry>, Error> {
        let (version, entries) = match self.storage.read(index).await? {
            Some(read) => (Some(read.version), read.entries),
            None => (None, Vec::new()),
        };
        Ok(self.state.lock().merge_stored(index, version, entries))
    }

    /// Deletes empty shards from the end. One that stays does no harm, so it must not hold up a
    /// sync.
    async fn trim(&self) {
        loop {
            let Some((index, version)) = self.state.lock().last_shard_if_stored_empty() else {
                return;
            };
            if let Err(error) = self.delete(index, Some(&version)).await {
                warn!(
                    %error,
                    "cannot delete an empty inventory Secret; the next change tries again"
                );
                return;
            }
        }
    }

    /// Forgets everything and deletes the Secrets, whatever they hold by now.
    pub(crate) async fn discard(&self) -> Result<(), Error> {
        let _guard = self.saving.lock().await;
        for id in self.ids(|_| true) {
            self.forget(&id);
        }
        let count = self.state.lock().shards.len();
        // Loading stops at a gap, so the last one is deleted first.
        for index in (0..count).rev() {
            self.delete(index, None).await?;
        }
        Ok(())
    }

    /// Until the Secret is known to be deleted, the shard counts as new, so that the next change
    /// writes it again.
    async fn delete(&self, index: usize, version: Option<&str>) -> Result<(), Error> {
        self.state.lock().shards[index].version = None;
        self.storage.delete(index, version).await?;
        let mut state = self.state.lock();
        if index + 1 == state.shards.len() {
            state.shards.pop_if(|shard| shard.members.is_empty());
        }
        Ok(())
    }
}
