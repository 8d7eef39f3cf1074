//! One remote's refs and objects, and the turns that callers take to update them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use git2::Oid;
use parking_lot::Mutex;
use tandem_manifest::code;
use tokio::time::Instant;

use super::{
    Remote, Revision, Settings, Snapshot,
    google::Tokens,
    protocol::Listing,
    refs::Resolved,
    snapshot::{Source, no_commit},
    store::Store,
    transport::{Context, Fault, Transport, disk_fault},
};

/// Every download adds a pack, and every pack slows lookups and takes a file descriptor.
const MAX_PACKS: usize = 64;

pub(super) struct Mirror {
    pub remote: Remote,
    transport: Transport,
    settings: Arc<Settings>,
    tokens: Arc<Tokens>,
    state: Mutex<State>,
    /// Held while listing. Callers whom the last listing serves never wait for it.
    listing: tokio::sync::Mutex<()>,
    /// Held while downloading. Callers whose commit is present never wait for it.
    downloads: tokio::sync::Mutex<Downloads>,
    /// The commits that callers are reading. Each has a handle on the store, with caches that are
    /// too large to repeat for every Application.
    opened: tokio::sync::Mutex<HashMap<Opening, Weak<Source>>>,
}

/// The store's address, the id that was asked for, and the ref that named it.
type Opening = (usize, String, Option<String>);

#[derive(Default)]
struct State {
    /// The last good listing, and when it was asked for.
    listed: Option<(Instant, Arc<Listing>)>,
    /// The last failure to list, and when it became known.
    failed: Option<(Instant, Fault)>,
    stale_since: Option<Instant>,
    store: Option<Arc<Store>>,
}

/// What the current store holds.
#[derive(Default)]
struct Downloads {
    packs: usize,
    bytes: u64,
    /// Commits that came without their history.
    tips: Vec<Oid>,
    /// Commits and tags that came with all of it.
    histories: BTreeSet<Oid>,
    /// Recent failures, by what was wanted.
    failed: HashMap<Vec<Oid>, (Instant, Fault)>,
}

/// What to download.
enum Want {
    /// One commit or tag.
    Tip(Oid),
    /// Every branch and tag with its history, in which to look for a commit.
    Everything,
}

impl Mirror {
    pub fn new(
        remote: Remote,
        transport: Transport,
        settings: Arc<Settings>,
        tokens: Arc<Tokens>,
    ) -> Self {
        let (state, listing, downloads, opened) = Default::default();
        Self {
            remote,
            transport,
            settings,
            tokens,
            state,
            listing,
            downloads,
            opened,
        }
    }

    pub fn mark_stale(&self) {
        self.state.lock().stale_since = Some(Instant::now());
    }

    pub async fn snapshot(
        &self,
        revision: &Revision,
        max_age: Duration,
        asked: Instant,
    ) -> Result<Snapshot, Fault> {
        match self.attempt(revision, max_age, asked).await {
            Err((code::MIRROR_FAILED, cause)) => {
                tracing::warn!(remote = ?self.remote, cause, "replacing a mirror");
                self.attempt(revision, max_age, asked).await
            }
            result => result,
        }
    }

    async fn attempt(
        &self,
        revision: &Revision,
        max_age: Duration,
        asked: Instant,
    ) -> Result<Snapshot, Fault> {
        if revision.pinned().is_some()
            && let Some(snapshot) = self.open(&revision.name, None).await?
        {
            return Ok(snapshot);
        }
        let (listed_at, listing) = self.list(max_age, asked).await?;
        match self.find(revision, &listing, asked).await {
            // An old listing may lack a new commit, or name one that the server no longer offers.
            Err((code, _))
                if listed_at < asked
                    && (code == code::FETCH_FAILED
                        || code == code::REVISION_NOT_FOUND && revision.pinned().is_some()) =>
            {
                self.find(revision, &self.list(Duration::ZERO, asked).await?.1, asked)
                    .await
            }
            result => result,
        }
    }

    async fn find(
        &self,
        revision: &Revision,
        listing: &Listing,
        asked: Instant,
    ) -> Result<Snapshot, Fault> {
        let (id, reference, want) = match listing.refs.resolve(revision)? {
            Resolved::Ref { name, target } => (target.to_string(), Some(name), Want::Tip(target)),
            // Some hosts hand out any fork's commit by its id. Only one that the repository's refs
            // reach is its own.
            Resolved::Commit(id) => {
                let tip = revision
                    .pinned()
                    .filter(|id| listing.refs.targets.values().any(|target| target == id));
                (id, None, tip.map_or(Want::Everything, Want::Tip))
            }
        };
        if let Some(snapshot) = self.open(&id, reference.clone()).await? {
            return Ok(snapshot);
        }
        let mut downloads = self.downloads.lock().await;
        if let Some(snapshot) = self.open(&id, reference.clone()).await? {
            return Ok(snapshot);
        }
        let shallow = matches!(want, Want::Tip(_)) && listing.offers("shallow");
        // Boxed like the listing, because many callers wait here and only one does the work.
        Box::pin(self.download(&mut downloads, listing, want, shallow, asked)).await?;
        match self.open(&id, reference.clone()).await? {
            Some(snapshot) => {
                downloads
                    .tips
                    .extend(snapshot.commit().id.parse::<Oid>().ok().filter(|_| shallow));
                Ok(snapshot)
            }
            None if reference.is_none() => Err(no_commit(&id)),
            None => Err(self.store().map_or_else(
                || disk_fault("it is gone"),
                |store| store.fail("a commit is missing"),
            )),
        }
    }

    /// A listing that began at most `max_age` before `asked`, and after the last mark.
    async fn list(
        &self,
        max_age: Duration,
        asked: Instant,
    ) -> Result<(Instant, Arc<Listing>), Fault> {
        let known = || {
            let state = self.state.lock();
            let is_fresh = |at: Instant| {
                at >= asked
                    || asked - at < max_age && state.stale_since.is_none_or(|marked| marked < at)
            };
            let listed = state.listed.clone().filter(|(at, _)| is_fresh(*at)).map(Ok);
            // Those who waited for a failed attempt share its failure, or each would sit out a
            // time-out in turn.
            listed.or_else(|| {
                state
                    .failed
                    .clone()
                    .filter(|(at, _)| *at > asked)
                    .map(|(_, fault)| Err(fault))
            })
        };
        if let Some(result) = known() {
            return result;
        }
        let _turn = self.listing.lock().await;
        if let Some(result) = known() {
            return result;
        }
        let started = Instant::now();
        let result = Box::pin(self.transport.list(&self.context()))
            .await
            .map(|listing| (started, Arc::new(listing)));
        match &result {
            Ok(listed) => self.state.lock().listed = Some(listed.clone()),
            Err(fault) => self.state.lock().failed = Some((Instant::now(), fault.clone())),
        }
        result
    }

    async fn download(
        &self,
        done: &mut Downloads,
        listing: &Listing,
        want: Want,
        shallow: bool,
        asked: Instant,
    ) -> Result<(), Fault> {
        let missing = |done: &Downloads| match want {
            Want::Tip(id) => vec![id],
            Want::Everything => (&listing.refs.published().collect::<BTreeSet<_>>()
                - &done.histories)
                .into_iter()
                .collect(),
        };
        let mut store = self.store();
        if store.is_some() && missing(done).is_empty() {
            return Ok(());
        }
        store = store.filter(|_| done.packs < MAX_PACKS && done.bytes < self.settings.max_bytes);
        let store = match store {
            Some(store) => store,
            None => self.replace_store(done).await?,
        };
        let wants = missing(done);
        if wants.is_empty() {
            return Ok(());
        }
        // A download that was too large would be so again, and is the most costly one to repeat.
        let stands =
            |at: Instant, fault: &Fault| at > asked || fault.0 == code::REPOSITORY_TOO_LARGE;
        if let Some((_, fault)) = done
            .failed
            .get(&wants)
            .filter(|(at, fault)| stands(*at, fault))
        {
            return Err(fault.clone());
        }
        let haves = if shallow {
            done.tips.clone()
        } else {
            done.histories.iter().copied().take(256).collect()
        };
        match self
            .receive(store, listing.request(&wants, &haves, shallow))
            .await
        {
            Ok(size) => {
                (done.packs, done.bytes) = (done.packs + 1, done.bytes + size);
                if !shallow {
                    done.histories.extend(wants);
                }
                Ok(())
            }
            Err(fault) => {
                done.failed
                    .retain(|_, (at, _)| at.elapsed() < self.settings.transfer_timeout);
                done.failed.insert(wants, (Instant::now(), fault.clone()));
                Err(fault)
            }
        }
    }

    async fn receive(&self, store: Arc<Store>, request: Vec<u8>) -> Result<u64, Fault> {
        let answer = store.scratch()?;
        self.transport
            .download(
                &self.context(),
                request,
                answer.try_clone().map_err(disk_fault)?,
            )
            .await?;
        let size = answer.metadata().map_err(disk_fault)?.len();
        tracing::debug!(remote = ?self.remote, size, "downloaded a pack");
        blocking(move || store.add(answer))
            .await
            .map(|()| size)
            .map_err(|fault| self.context().redacted(fault))
    }

    async fn replace_store(&self, done: &mut Downloads) -> Result<Arc<Store>, Fault> {
        let folder = self.settings.folder.clone();
        let store = Arc::new(blocking(move || Store::create(&folder)).await?);
        *done = Downloads::default();
        let old = self.state.lock().store.replace(store.clone());
        tokio::task::spawn_blocking(move || drop(old));
        Ok(store)
    }

    async fn open(&self, id: &str, reference: Option<String>) -> Result<Option<Snapshot>, Fault> {
        let Some(store) = self.store() else {
            return Ok(None);
        };
        let key = (Arc::as_ptr(&store).addr(), id.to_owned(), reference.clone());
        let mut opened = self.opened.lock().await;
        if let Some(source) = opened.get(&key).and_then(Weak::upgrade) {
            return Ok(Some(Snapshot {
                source,
                submodules: Arc::default(),
            }));
        }
        let remote = self.remote.clone();
        let id = id.to_owned();
        let found = blocking(move || Snapshot::open(&remote, &store, &id, reference)).await?;
        opened.retain(|_, source| source.strong_count() > 0);
        opened.extend(
            found
                .as_ref()
                .map(|found| (key, Arc::downgrade(&found.source))),
        );
        Ok(found)
    }

    fn store(&self) -> Option<Arc<Store>> {
        self.state
            .lock()
            .store
            .clone()
            .filter(|store| !store.is_damaged())
    }

    fn context(&self) -> Context<'_> {
        Context {
            remote: &self.remote,
            settings: &self.settings,
            tokens: &self.tokens,
        }
    }
}

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(disk_fault)?
}
