//! The record of what one owner manages, which alone authorises deletion.
//!
//! It lives in numbered Secrets in the engine's namespace, because it holds the last applied manifests: with them the
//! last good state stays enforced across a restart, even while Git is down or its newest commit is broken.

mod shard;
mod state;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tandem_manifest::{Digest, ObjectId, Owner};
use tracing::warn;

pub(crate) use self::shard::Home;
use self::state::{Entry, Shard, State};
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
    /// Why its deletion waits for approval. It lasts until the object is desired again.
    pub held: Option<String>,
    /// What there was to tell when it was last found in sync.
    pub remarks: Remarks,
    pub(crate) verified: Option<Verified>,
    /// What people and earlier appliers had set when it was adopted, and the defaults that are put down to the engine.
    pub(crate) kept: Vec<FieldPath>,
    /// How far it has come, if it has a time to live.
    pub(crate) run: Option<Run>,
    /// A request to delete it may have been carried out, so its absence is no drift. This is not stored.
    pub(crate) may_be_deleted: bool,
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
    /// Whether [`Tracked::kept`] lists every tool's labels and annotations. Without it, only kubectl's are listed.
    #[serde(default, rename = "keptHasMetadata", skip_serializing_if = "std::ops::Not::not")]
    pub kept_has_metadata: bool,
}

impl Tracked {
    pub(crate) fn intent(target: &Arc<Target>) -> Self {
        Self {
            id: target.id.clone(),
            api_version: target.api_version.clone(),
            uid: None,
            target: Some(target.clone()),
            revision: Arc::default(),
            deleting: false,
            held: None,
            remarks: Remarks::default(),
            verified: None,
            kept: Vec::new(),
            run: None,
            may_be_deleted: false,
        }
    }

    /// The entry that applying `target` would leave, for a preview that has no cluster and so no UID.
    pub fn as_if_applied(target: &Arc<Target>) -> Self {
        let digest = target.digest;
        let verified =
            Verified { desired: digest, rules: None, live: digest, guarded: digest, kept_has_metadata: true };
        Self { verified: Some(verified), ..Self::intent(target) }
    }

    /// Whether both are stored alike.
    fn is_same_as(&self, other: &Self) -> bool {
        let manifest = |it: &Self| {
            it.target.as_ref().map(|target| (target.digest, target.origin.clone(), target.generated.clone()))
        };
        (&self.uid, &self.revision, self.deleting, &self.held, self.verified, &self.kept, manifest(self))
            == (&other.uid, &other.revision, other.deleting, &other.held, other.verified, &other.kept, manifest(other))
            && self.run == other.run
            && self.remarks == other.remarks
    }

    /// Whether it has been applied, rather than only intended.
    pub fn was_applied(&self) -> bool {
        self.verified.is_some()
    }

    /// Whether `target` was applied as an object with a time to live, which nobody was seen to delete before its end.
    pub(crate) fn has_run(&self, target: &Target) -> bool {
        let counts = match self.run {
            Some(Run::Ended(_)) => true,
            // Without a UID, the engine itself has set about replacing it.
            Some(Run::Started) => self.uid.is_some(),
            Some(Run::Interrupted) | None => false,
        };
        counts && self.verified.is_some_and(|verified| verified.desired == target.digest)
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
        while let Some((version, entries)) = home.read(state.shards.len()).await? {
            let index = state.shards.len();
            state.shards.push(Shard { version: Some(version), ..Shard::default() });
            for tracked in entries {
                // An entry only ever moves to a later shard, so the later copy is the newer.
                state.remove(&tracked.id);
                state.place(tracked, index, 0);
            }
        }
        Ok(Self { home, state: Mutex::new(state), saving: tokio::sync::Mutex::default() })
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.home.owner
    }

    pub(crate) fn with<T>(&self, id: &ObjectId, read: impl FnOnce(Option<&Tracked>) -> T) -> T {
        read(self.state.lock().entries.get(id).map(|entry| &entry.tracked))
    }

    /// What `pick` makes of each entry, by identity.
    pub(crate) fn select<T>(&self, mut pick: impl FnMut(&Tracked) -> Option<T>) -> Vec<T> {
        self.state.lock().entries.values().filter_map(|entry| pick(&entry.tracked)).collect()
    }

    /// What is known of a run stays for as long as the UID does.
    pub(crate) fn put(&self, mut tracked: Tracked) {
        let mut state = self.state.lock();
        if let Some(old) = state.entries.get(&tracked.id).filter(|old| old.tracked.uid == tracked.uid) {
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

    /// Notes that `target` is desired. If it is what was last applied, it takes that one's place, so that its text is in
    /// memory once and its file, line and generated places stay true.
    pub(crate) fn desire(&self, target: &Arc<Target>) {
        let mut state = self.state.lock();
        let Some(Entry { tracked, .. }) = state.entries.get_mut(&target.id).map(Box::as_mut) else { return };
        tracked.may_be_deleted = false;
        let is_applied = tracked.verified.is_some_and(|verified| verified.desired == target.digest);
        let has_moved = is_applied
            && tracked
                .target
                .as_ref()
                .is_none_or(|old| old.origin != target.origin || old.generated != target.generated);
        if has_moved || tracked.held.is_some() {
            let target = if is_applied { Some(target.clone()) } else { tracked.target.clone() };
            let changed = Tracked { target, held: None, ..tracked.clone() };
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
            Some(entry) => Tracked { uid: None, deleting: false, ..entry.tracked.clone() },
            None => Tracked::intent(target),
        };
        state.put(intent);
        false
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
                (index, shard.members.iter().map(|id| state.entries[id].tracked.clone()).collect::<Vec<_>>())
            });
            let (new, changed): (Vec<_>, Vec<_>) =
                copies.partition(|(index, _)| state.shards[*index].version.is_none());
            (state.clock, new, changed)
        };
        // New shards come first and in order: loading stops at a gap, and a moved entry must never be in neither.
        for (index, entries) in new {
            self.write(index, entries).await?;
        }
        let writes = stream::iter(changed).map(Ok);
        writes.try_for_each_concurrent(CONCURRENT_WRITES, |(index, entries)| self.write(index, entries)).await?;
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

    /// Takes in, and gives, the entries that only an earlier leader knew. The stored shard may as well be an older one
    /// of this process, whose write was cancelled or got no answer, so what has been forgotten since is left out.
    async fn merge(&self, index: usize) -> Result<Vec<Tracked>, Error> {
        let (version, entries) = self.home.read(index).await?.unzip();
        let mut state = self.state.lock();
        state.shards[index].version = version;
        let mut entries = entries.unwrap_or_default();
        entries.retain(|tracked| !state.knows(&tracked.id));
        entries.iter().for_each(|tracked| state.place(tracked.clone(), index, 0));
        Ok(entries)
    }

    /// Deletes empty shards from the end. One that stays does no harm, so it must not hold up a sync.
    async fn trim(&self) {
        loop {
            let Some((index, version)) = self.state.lock().last_shard_if_stored_empty() else { return };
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

    /// Until the Secret is known to be gone, the shard counts as new, so that the next change writes it again.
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
