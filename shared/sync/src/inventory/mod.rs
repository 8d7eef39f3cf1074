//! The record of what one owner manages, which alone authorises deletion.
//!
//! It lives in numbered Secrets in the engine's namespace, because it holds the last applied
//! manifests: with them the last good state stays enforced across a restart, even while Git is down
//! or its newest commit is broken.

mod index;
mod shard;
mod state;

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tandem_manifest::{Digest, ObjectId, Owner};
use tandem_prune::Node;
use tracing::warn;

use self::state::{Entry, Shard, State};
pub(crate) use self::{index::stored_owners, shard::Home};
pub use self::{
    index::{Index, Stored},
    shard::Ownership,
};
use crate::{
    Error, Target,
    completion::Run,
    drift::{FieldPath, Remarks},
};

const CONCURRENT_WRITES: usize = 4;

/// One managed object.
#[derive(Clone, Debug)]
pub struct Tracked {
    /// Its identity.
    pub id: ObjectId,
    /// The version at which it was applied.
    pub api_version: String,
    /// `None` while it is only an intent, which the live object's marks settle.
    pub uid: Option<String>,
    /// What was last applied. `None` after a restart for a manifest that is too large to store.
    pub target: Option<Arc<Target>>,
    /// The revision that last changed it.
    pub revision: Arc<str>,
    /// Its deletion has been asked for, so it is no longer enforced.
    pub deleting: bool,
    /// What has been decided since it left Git.
    pub removal: Removal,
    /// What there was to tell when it was last found in sync.
    pub remarks: Remarks,
    pub(crate) verified: Option<Verified>,
    /// What people and earlier appliers had set when it was adopted, and the defaults that are put
    /// down to the engine.
    pub(crate) kept: Vec<FieldPath>,
    /// How far it has come, if it has a time to live.
    pub(crate) run: Option<Run>,
    /// A request to delete it may have been carried out, so its absence is no drift. This is not
    /// stored.
    pub(crate) may_be_deleted: bool,
}

/// What the deletion planner must remember about an object. It lasts until the object is declared
/// again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Removal {
    /// See [`tandem_prune::Entry::held`].
    pub held: Option<String>,
    /// See [`tandem_prune::Entry::approved`].
    pub approved: Vec<String>,
    /// See [`tandem_prune::Entry::survivors`].
    pub(crate) survivors: Option<usize>,
}

/// A desired and a live state that were found equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Verified {
    pub desired: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<Digest>,
    /// The live object's fingerprint.
    pub live: Digest,
    /// The digest of the live body without what is tolerated or kept.
    pub guarded: Digest,
    /// Whether [`Tracked::kept`] lists every tool's labels and annotations. Without it, only
    /// kubectl's are listed.
    #[serde(
        default,
        rename = "keptHasMetadata",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub kept_has_metadata: bool,
}

impl Tracked {
    pub(crate) fn intent(target: &Arc<Target>) -> Self {
        Self {
            target: Some(target.clone()),
            ..Self::new(target.id.clone(), target.api_version.clone())
        }
    }

    /// The entry of a live object that has only the owner's marks to show.
    pub(crate) fn stray(live: Node) -> Self {
        Self {
            uid: Some(live.uid),
            ..Self::new(live.id, live.api_version)
        }
    }

    /// The entry as a stray's. Its manifest stays, to tell which values were generated, and is not
    /// enforced.
    pub(crate) fn disowned(self) -> Self {
        // An intent has no UID, and must not pass for one of the new owner's.
        let uid = Some(self.uid.unwrap_or_default());
        Self {
            uid,
            target: self.target,
            ..Self::new(self.id, self.api_version)
        }
    }

    fn new(id: ObjectId, api_version: String) -> Self {
        Self {
            id,
            api_version,
            uid: None,
            target: None,
            revision: Arc::default(),
            deleting: false,
            removal: Removal::default(),
            remarks: Remarks::default(),
            verified: None,
            kept: Vec::new(),
            run: None,
            may_be_deleted: false,
        }
    }

    /// Whether both are stored alike.
    fn is_same_as(&self, other: &Self) -> bool {
        let manifest = |it: &Self| {
            it.target.as_ref().map(|target| {
                (
                    target.digest,
                    target.origin.clone(),
                    target.generated.clone(),
                )
            })
        };
        (
            &self.uid,
            &self.revision,
            self.deleting,
            self.verified,
            &self.kept,
            manifest(self),
        ) == (
            &other.uid,
            &other.revision,
            other.deleting,
            other.verified,
            &other.kept,
            manifest(other),
        ) && self.removal == other.removal
            && self.run == other.run
            && self.remarks == other.remarks
    }

    /// Whether it has been applied, rather than only intended.
    pub fn was_applied(&self) -> bool {
        self.verified.is_some()
    }

    /// Whether the object exists with the owner's marks, though nothing shows that this owner
    /// applied it.
    pub fn is_stray(&self) -> bool {
        self.uid.is_some() && !self.was_applied()
    }

    /// Whether `target` was applied as an object with a time to live, which nobody was seen to
    /// delete before its end.
    pub(crate) fn has_run(&self, target: &Target) -> bool {
        let counts = match self.run {
            Some(Run::Ended(_)) => true,
            // Without a UID, the engine itself has set about replacing it.
            Some(Run::Started) => self.uid.is_some(),
            Some(Run::Interrupted) | None => false,
        };
        counts
            && self
                .verified
                .is_some_and(|verified| verified.desired == target.digest)
    }
}

pub(crate) struct Inventory {
    home: Home,
    state: Mutex<State>,
    saving: tokio::sync::Mutex<()>,
}

impl Inventory {
    pub(crate) async fn load(home: Home) -> Result<Self, Error> {
        let mut state = State::default();
        while let Some(read) = home.read(state.shards.len()).await? {
            let index = state.shards.len();
            state.shards.push(Shard {
                version: Some(read.version),
                ..Shard::default()
            });
            if read.is_outdated {
                state.touch(index);
            }
            for tracked in read.entries {
                // An entry only ever moves to a later shard, so the later copy is the newer.
                state.remove(&tracked.id);
                state.place(tracked, index, 0);
            }
        }
        Ok(Self {
            home,
            state: Mutex::new(state),
            saving: tokio::sync::Mutex::default(),
        })
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.home.owner
    }

    pub(crate) fn home(&self) -> &Home {
        &self.home
    }

    pub(crate) fn with<T>(&self, id: &ObjectId, read: impl FnOnce(Option<&Tracked>) -> T) -> T {
        read(
            self.state
                .lock()
                .entries
                .get(id)
                .map(|entry| &entry.tracked),
        )
    }

    /// What `pick` makes of each entry, by identity.
    pub(crate) fn select<T>(&self, mut pick: impl FnMut(&Tracked) -> Option<T>) -> Vec<T> {
        self.state
            .lock()
            .entries
            .values()
            .filter_map(|entry| pick(&entry.tracked))
            .collect()
    }

    /// What is known of a run stays for as long as the UID does.
    pub(crate) fn put(&self, mut tracked: Tracked) {
        let mut state = self.state.lock();
        if let Some(old) = state
            .entries
            .get(&tracked.id)
            .filter(|old| old.tracked.uid == tracked.uid)
        {
            tracked.run = old.tracked.run.clone();
        }
        state.put(tracked);
    }

    pub(crate) fn update(&self, id: &ObjectId, change: impl FnOnce(&mut Tracked)) {
        let mut state = self.state.lock();
        if let Some(mut tracked) = state.entries.get(id).map(|entry| entry.tracked.clone()) {
            change(&mut tracked);
            state.put(tracked);
        }
    }

    /// Notes that `target` is desired. If it is what was last applied, it takes that one's place,
    /// so that its text is in memory once and its file, line and generated places stay true.
    pub(crate) fn desire(&self, target: &Arc<Target>) {
        let mut state = self.state.lock();
        let Some(Entry { tracked, .. }) = state.entries.get_mut(&target.id).map(Box::as_mut) else {
            return;
        };
        tracked.may_be_deleted = false;
        let is_applied = tracked
            .verified
            .is_some_and(|verified| verified.desired == target.digest);
        let has_moved = is_applied
            && tracked
                .target
                .as_ref()
                .is_none_or(|old| old.origin != target.origin || old.generated != target.generated);
        if has_moved {
            let changed = Tracked {
                target: Some(target.clone()),
                ..tracked.clone()
            };
            state.put(changed);
        } else if is_applied {
            tracked.target = Some(target.clone());
        }
    }

    pub(crate) fn set_may_be_deleted(&self, id: &ObjectId, may_be_deleted: bool) {
        if let Some(entry) = self.state.lock().entries.get_mut(id) {
            entry.tracked.may_be_deleted = may_be_deleted;
        }
    }

    pub(crate) fn forget(&self, id: &ObjectId) {
        self.state.lock().forget(id);
    }

    /// Notes that `target` may get a new UID. Tells whether that is stored already.
    pub(crate) fn intend(&self, target: &Arc<Target>) -> bool {
        let mut state = self.state.lock();
        let intent = match state.entries.get(&target.id) {
            Some(entry) if entry.tracked.uid.is_none() && !entry.tracked.deleting => {
                return entry.changed <= state.saved;
            }
            Some(entry) => Tracked {
                uid: None,
                deleting: false,
                ..entry.tracked.clone()
            },
            None => Tracked::intent(target),
        };
        state.put(intent);
        false
    }

    /// Takes in what someone else has done to the Secrets, as a restore or a deletion does, so that
    /// the next save writes them again. Tells whether they had lost or gained anything.
    pub(crate) async fn take_in_foreign_changes(&self) -> Result<bool, Error> {
        if self.foreign_changes().is_empty() {
            return Ok(false);
        }
        let _turn = self.saving.lock().await;
        let mut differed = false;
        for index in self.foreign_changes() {
            let read = self.home.read(index).await?;
            let mut state = self.state.lock();
            let version = read.as_ref().map(|read| read.version.clone());
            if version
                == state
                    .shards
                    .get(index)
                    .and_then(|shard| shard.version.clone())
            {
                continue;
            }
            if !read
                .as_ref()
                .is_some_and(|read| state.shard_is(index, &read.entries))
            {
                differed = true;
                state.touch(index);
            }
            state.take_in(
                index,
                version,
                read.map(|read| read.entries).unwrap_or_default(),
            );
        }
        Ok(differed)
    }

    /// The shards that the watch shows at another version than this process last read or wrote.
    fn foreign_changes(&self) -> Vec<usize> {
        let Some(stored) = self.home.watched_versions() else {
            return Vec::new();
        };
        let shards = &self.state.lock().shards;
        let known: BTreeMap<_, _> = shards
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((at, it.version.as_ref()?)))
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
        let _turn = self.saving.lock().await;
        let (clock, new, changed) = {
            let state = self.state.lock();
            if state.saved >= wanted {
                return Ok(());
            }
            let changed = state
                .shards
                .iter()
                .enumerate()
                .filter(|(_, shard)| shard.changed > state.saved || shard.version.is_none());
            let copies = changed.map(|(index, shard)| {
                (
                    index,
                    shard
                        .members
                        .iter()
                        .map(|id| state.entries[id].tracked.clone())
                        .collect::<Vec<_>>(),
                )
            });
            let (new, changed): (Vec<_>, Vec<_>) =
                copies.partition(|(index, _)| state.shards[*index].version.is_none());
            (state.clock, new, changed)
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

    async fn write(&self, index: usize, mut entries: Vec<Tracked>) -> Result<(), Error> {
        let mut attempts = 0;
        loop {
            let version = self.state.lock().shards[index].version.clone();
            attempts += 1;
            match self.home.write(index, version, &entries).await {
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

    /// Takes in, and gives, the entries that only an earlier leader knew. The stored shard may as
    /// well be an older one of this process, whose write was cancelled or got no answer, so what
    /// has been forgotten since is left out.
    async fn merge(&self, index: usize) -> Result<Vec<Tracked>, Error> {
        let (version, entries) = self
            .home
            .read(index)
            .await?
            .map(|read| (read.version, read.entries))
            .unzip();
        Ok(self
            .state
            .lock()
            .take_in(index, version, entries.unwrap_or_default()))
    }

    /// Deletes empty shards from the end. One that stays does no harm, so it must not hold up a
    /// sync.
    async fn trim(&self) {
        loop {
            let Some((index, version)) = self.state.lock().last_shard_if_stored_empty() else {
                return;
            };
            if let Err(error) = self.delete(index, Some(&version)).await {
                return warn!(%error, "cannot delete an empty inventory Secret; the next change tries again");
            }
        }
    }

    /// Forgets everything and deletes the Secrets, whatever they hold by now.
    pub(crate) async fn discard(&self) -> Result<(), Error> {
        let _turn = self.saving.lock().await;
        for id in self.select(|tracked| Some(tracked.id.clone())) {
            self.forget(&id);
        }
        let count = self.state.lock().shards.len();
        // Loading stops at a gap, so the last one goes first.
        for index in (0..count).rev() {
            self.delete(index, None).await?;
        }
        Ok(())
    }

    /// Until the Secret is known to be gone, the shard counts as new, so that the next change
    /// writes it again.
    async fn delete(&self, index: usize, version: Option<&str>) -> Result<(), Error> {
        self.state.lock().shards[index].version = None;
        self.home.delete(index, version).await?;
        let mut state = self.state.lock();
        if index + 1 == state.shards.len() {
            state.shards.pop_if(|shard| shard.members.is_empty());
        }
        Ok(())
    }
}
