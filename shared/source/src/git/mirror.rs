//! One remote's refs and objects. Concurrent callers share one listing and one download.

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
    error::{FetchError, mirror_failed, no_commit},
    google::Tokens,
    protocol::{Depth, Listing},
    refs::Resolved,
    snapshot::Source,
    store::Store,
    transport::{Context, Transport},
};

/// Every download adds a pack, and every pack slows lookups and takes a file descriptor.
const MAX_PACKS: usize = 64;
/// How many of the histories that are already present a request names.
const MAX_HAVES: usize = 256;

pub(super) struct Mirror {
    pub remote: Remote,
    transport: Transport,
    settings: Arc<Settings>,
    tokens: Arc<Tokens>,
    state: Mutex<State>,
    /// Held while listing refs. Callers for whom the last listing is recent enough never wait for
    /// it.
    listing: tokio::sync::Mutex<()>,
    /// Held while downloading. Callers whose commit is present never wait for it.
    downloads: tokio::sync::Mutex<Downloads>,
    /// The commits that callers are reading. Each has a handle on the store, with caches that are
    /// too large to repeat for every Application.
    opened: tokio::sync::Mutex<HashMap<SourceKey, Weak<Source>>>,
}

/// The store's address in memory, the requested ID, and the ref that named it.
type SourceKey = (usize, String, Option<String>);

#[derive(Default)]
struct State {
    /// The last successful listing, and when its request started.
    listed: Option<(Instant, Arc<Listing>)>,
    /// The last failure to list, and when it became known.
    failed: Option<(Instant, FetchError)>,
    stale_since: Option<Instant>,
    store: Option<Arc<Store>>,
}

/// What the current store holds.
#[derive(Default)]
struct Downloads {
    packs: usize,
    bytes: u64,
    /// Commits that were downloaded without their history.
    tips: Vec<Oid>,
    /// Commits and tags that were downloaded with their full history.
    histories: BTreeSet<Oid>,
    /// Recent failures, by what was wanted.
    failed: HashMap<Vec<Oid>, (Instant, FetchError)>,
}

impl Downloads {
    /// The objects to request for `want`.
    fn missing(&self, want: Want, listing: &Listing) -> Vec<Oid> {
        match want {
            Want::Tip(id) => vec![id],
            Want::Everything => {
                let published: BTreeSet<_> = listing.refs.published().collect();
                published.difference(&self.histories).copied().collect()
            }
        }
    }

    /// The failure of the same download, if it should be returned instead of trying again.
    fn shared_failure(&self, wants: &[Oid], requested_at: Instant) -> Option<&FetchError> {
        let (failed_at, error) = self.failed.get(wants)?;
        // A download that was too large would be so again, and is the most costly one to repeat.
        let still_applies = *failed_at > requested_at || error.code == code::REPOSITORY_TOO_LARGE;
        still_applies.then_some(error)
    }
}

/// What to download.
#[derive(Clone, Copy)]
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
        Self {
            remote,
            transport,
            settings,
            tokens,
            state: Mutex::default(),
            listing: Default::default(),
            downloads: Default::default(),
            opened: Default::default(),
        }
    }

    pub fn mark_stale(&self) {
        self.state.lock().stale_since = Some(Instant::now());
    }

    pub async fn snapshot(
        &self,
        revision: &Revision,
        max_age: Duration,
        requested_at: Instant,
    ) -> Result<Snapshot, FetchError> {
        match self.try_snapshot(revision, max_age, requested_at).await {
            Err(FetchError {
                code: code::MIRROR_FAILED,
                message: cause,
            }) => {
                tracing::warn!(remote = ?self.remote, cause, "replacing a mirror");
                self.try_snapshot(revision, max_age, requested_at).await
            }
            result => result,
        }
    }

    async fn try_snapshot(
        &self,
        revision: &Revision,
        max_age: Duration,
        requested_at: Instant,
    ) -> Result<Snapshot, FetchError> {
        if revision.pinned().is_some()
            && let Some(snapshot) = self.open(&revision.name, None).await?
        {
            return Ok(snapshot);
        }
        let (listed_at, listing) = self.list(max_age, requested_at).await?;
        let error = match self.find(revision, &listing, requested_at).await {
            Ok(snapshot) => return Ok(snapshot),
            Err(error) => error,
        };
        // An old listing may lack a new commit, or name one that the server no longer offers.
        let may_be_outdated = error.code == code::FETCH_FAILED
            || (error.code == code::REVISION_NOT_FOUND && revision.pinned().is_some());
        if listed_at >= requested_at || !may_be_outdated {
            return Err(error);
        }
        let (_, listing) = self.list(Duration::ZERO, requested_at).await?;
        self.find(revision, &listing, requested_at).await
    }

    async fn find(
        &self,
        revision: &Revision,
        listing: &Listing,
        requested_at: Instant,
    ) -> Result<Snapshot, FetchError> {
        let (id, reference, want) = match listing.refs.resolve(revision)? {
            Resolved::Ref { name, target } => (target.to_string(), Some(name), Want::Tip(target)),
            // Some hosts serve any fork's commit by its ID. Only a commit that is reachable from
            // the repository's own refs is accepted.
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
        let depth = match want {
            Want::Tip(_) if listing.offers("shallow") => Depth::Shallow,
            _ => Depth::Full,
        };
        // Boxed like the listing, because many callers wait here and only one does the work.
        Box::pin(self.download(&mut downloads, listing, want, depth, requested_at)).await?;
        match self.open(&id, reference.clone()).await? {
            Some(snapshot) => {
                if depth == Depth::Shallow
                    && let Ok(tip) = snapshot.commit().id.parse()
                {
                    downloads.tips.push(tip);
                }
                Ok(snapshot)
            }
            None if reference.is_none() => Err(no_commit(&id)),
            None => match self.store() {
                Some(store) => Err(store.mark_damaged("a commit is missing")),
                None => Err(mirror_failed("it is gone")),
            },
        }
    }

    /// A listing that began at most `max_age` before `requested_at`, and after the mirror was last
    /// marked stale.
    async fn list(
        &self,
        max_age: Duration,
        requested_at: Instant,
    ) -> Result<(Instant, Arc<Listing>), FetchError> {
        if let Some(result) = self.cached_listing(max_age, requested_at) {
            return result;
        }
        let _guard = self.listing.lock().await;
        if let Some(result) = self.cached_listing(max_age, requested_at) {
            return result;
        }
        let started = Instant::now();
        let result = Box::pin(self.transport.list(&self.context()))
            .await
            .map(|listing| (started, Arc::new(listing)));
        match &result {
            Ok(listed) => self.state.lock().listed = Some(listed.clone()),
            Err(error) => self.state.lock().failed = Some((Instant::now(), error.clone())),
        }
        result
    }

    /// The result of an earlier listing, if it is recent enough for this caller.
    fn cached_listing(
        &self,
        max_age: Duration,
        requested_at: Instant,
    ) -> Option<Result<(Instant, Arc<Listing>), FetchError>> {
        let state = self.state.lock();
        if let Some((listed_at, listing)) = state.listed.clone() {
            let is_stale = state.stale_since.is_some_and(|since| since >= listed_at);
            if listed_at >= requested_at || (requested_at - listed_at < max_age && !is_stale) {
                return Some(Ok((listed_at, listing)));
            }
        }
        // Callers who waited for a failed attempt share its failure. Otherwise each would wait for
        // its own timeout, one after another.
        match &state.failed {
            Some((failed_at, error)) if *failed_at > requested_at => Some(Err(error.clone())),
            _ => None,
        }
    }

    async fn download(
        &self,
        downloads: &mut Downloads,
        listing: &Listing,
        want: Want,
        depth: Depth,
        requested_at: Instant,
    ) -> Result<(), FetchError> {
        let has_room = downloads.packs < MAX_PACKS && downloads.bytes < self.settings.max_bytes;
        let mut store = self.store();
        if store.is_some() && downloads.missing(want, listing).is_empty() {
            return Ok(());
        }
        if !has_room {
            // Release the old store now, so that `replace_store` can delete it on a blocking
            // thread.
            store = None;
        }
        let store = match store {
            Some(store) => store,
            None => self.replace_store(downloads).await?,
        };
        let wants = downloads.missing(want, listing);
        if wants.is_empty() {
            return Ok(());
        }
        if let Some(error) = downloads.shared_failure(&wants, requested_at) {
            return Err(error.clone());
        }
        let haves = match depth {
            Depth::Shallow => downloads.tips.clone(),
            Depth::Full => downloads
                .histories
                .iter()
                .copied()
                .take(MAX_HAVES)
                .collect(),
        };
        let request = listing.request(&wants, &haves, depth);
        match self.receive(store, request).await {
            Ok(size) => {
                downloads.packs += 1;
                downloads.bytes += size;
                if depth == Depth::Full {
                    downloads.histories.extend(wants);
                }
                Ok(())
            }
            Err(error) => {
                downloads
                    .failed
                    .retain(|_, (at, _)| at.elapsed() < self.settings.transfer_timeout);
                downloads
                    .failed
                    .insert(wants, (Instant::now(), error.clone()));
                Err(error)
            }
        }
    }

    async fn receive(&self, store: Arc<Store>, request: Vec<u8>) -> Result<u64, FetchError> {
        let response = store.scratch()?;
        self.transport
            .download(
                &self.context(),
                request,
                response.try_clone().map_err(mirror_failed)?,
            )
            .await?;
        let size = response.metadata().map_err(mirror_failed)?.len();
        tracing::debug!(remote = ?self.remote, size, "downloaded a pack");
        blocking(move || store.add(response))
            .await
            .map(|()| size)
            .map_err(|error| self.context().redacted(error))
    }

    async fn replace_store(&self, downloads: &mut Downloads) -> Result<Arc<Store>, FetchError> {
        let folder = self.settings.folder.clone();
        let store = Arc::new(blocking(move || Store::create(&folder)).await?);
        *downloads = Downloads::default();
        let old = self.state.lock().store.replace(store.clone());
        tokio::task::spawn_blocking(move || drop(old));
        Ok(store)
    }

    async fn open(
        &self,
        id: &str,
        reference: Option<String>,
    ) -> Result<Option<Snapshot>, FetchError> {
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
        if let Some(snapshot) = &found {
            opened.insert(key, Arc::downgrade(&snapshot.source));
        }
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
    work: impl FnOnce() -> Result<T, FetchError> + Send + 'static,
) -> Result<T, FetchError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(mirror_failed)?
}
