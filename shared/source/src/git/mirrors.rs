//! All of an engine's mirrors.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tandem_manifest::{Problem, code};
use tokio::time::Instant;

use super::{
    Auth, Remote, Revision, Snapshot,
    address::Address,
    error::{FetchError, mirror_failed},
    google::{self, Tokens},
    http::Http,
    mirror::{Mirror, blocking},
    same_repository,
    ssh::Ssh,
    store::Store,
    transport::Transport,
};

/// Where mirrors are kept, and their limits.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The folder for mirrors. It is created when needed, and processes may share it.
    pub folder: PathBuf,
    /// The longest that a server may send nothing.
    pub idle_timeout: Duration,
    /// The longest that one listing or download may take.
    pub transfer_timeout: Duration,
    /// The maximum size of one download.
    pub max_bytes: u64,
    /// How long an unused mirror is kept.
    pub keep_unused: Duration,
    /// The host and port of Google's metadata server.
    pub metadata_host: String,
}

impl Settings {
    /// The defaults, with the metadata server that `GCE_METADATA_HOST` names.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            idle_timeout: Duration::from_secs(30),
            transfer_timeout: Duration::from_secs(300),
            max_bytes: 1 << 30,
            keep_unused: Duration::from_secs(3600),
            metadata_host: google::metadata_host(),
        }
    }
}

/// Provides snapshots of repositories. Clones share all state. Remotes share no lock, so none can
/// delay another.
#[derive(Clone)]
pub struct Mirrors {
    settings: Arc<Settings>,
    tokens: Arc<Tokens>,
    mirrors: Arc<Mutex<HashMap<Remote, Cached>>>,
}

struct Cached {
    mirror: Arc<Mirror>,
    last_used: Instant,
}

impl Mirrors {
    /// Starts with no mirrors, and removes those that a killed process left in the folder.
    pub fn new(settings: Settings) -> Self {
        Store::sweep(&settings.folder);
        Self {
            settings: Arc::new(settings),
            tokens: Arc::default(),
            mirrors: Arc::default(),
        }
    }

    /// The commit that `revision` resolved to at most `max_age` ago. Concurrent callers share
    /// requests and their failures. A full commit ID that is already present needs no request.
    /// Submodules are not read until [`with_submodules`](Self::with_submodules).
    pub async fn snapshot(
        &self,
        remote: &Remote,
        revision: impl Into<Revision>,
        max_age: Duration,
    ) -> Result<Snapshot, Problem> {
        let revision = revision.into();
        let requested_at = Instant::now();
        let result =
            match remote.address()? {
                Address::Local(path) => {
                    let remote = remote.clone();
                    blocking(move || Snapshot::of_local(&remote, &path, &revision)).await
                }
                address => match self.mirror(remote, address) {
                    // Runs as its own task, so that a cancelled caller does not abort a download
                    // that others are waiting for.
                    Ok(mirror) => tokio::spawn(async move {
                        mirror.snapshot(&revision, max_age, requested_at).await
                    })
                    .await
                    .unwrap_or_else(|error| Err(mirror_failed(error))),
                    Err(error) => Err(error),
                },
            };
        result.map_err(|error| remote.problem(error.code, error))
    }

    /// Makes the next snapshot of this repository contact the server, whatever its `max_age`,
    /// credential and protocol.
    pub fn mark_stale(&self, url: &str) {
        for (remote, cached) in self.mirrors.lock().iter() {
            if same_repository(&remote.url, url) {
                cached.mirror.mark_stale();
            }
        }
    }

    /// Deletes a repository's mirror once no snapshot needs it, and those of its submodules that
    /// were fetched with its credential.
    pub fn discard(&self, remote: &Remote) {
        let is_its = |other: &Remote, _: &mut Cached| {
            other == remote || (remote.auth != Auth::None && other.auth == remote.auth)
        };
        let discarded: Vec<_> = self.mirrors.lock().extract_if(is_its).collect();
        tokio::task::spawn_blocking(move || drop(discarded));
    }

    fn mirror(&self, remote: &Remote, address: Address) -> Result<Arc<Mirror>, FetchError> {
        let mut mirrors = self.mirrors.lock();
        let is_unused = |other: &Remote, cached: &mut Cached| {
            other != remote
                && cached.last_used.elapsed() > self.settings.keep_unused
                && Arc::strong_count(&cached.mirror) == 1
        };
        let unused: Vec<_> = mirrors.extract_if(is_unused).collect();
        if !unused.is_empty() {
            tokio::task::spawn_blocking(move || drop(unused));
        }
        if let Some(cached) = mirrors.get_mut(remote) {
            cached.last_used = Instant::now();
            return Ok(cached.mirror.clone());
        }
        let transport = match (address, &remote.auth) {
            (Address::Http(url), _) => {
                Transport::Http(Box::new(Http::new(remote, url, &self.settings)?))
            }
            (Address::Ssh(address), Auth::Ssh { key, host_keys }) => {
                Transport::Ssh(Arc::new(Ssh::new(address, key, host_keys, &self.settings)?))
            }
            _ => {
                return Err(FetchError::new(
                    code::BAD_GIT_SETTINGS,
                    "the credential does not suit the address",
                ));
            }
        };
        let mirror = Arc::new(Mirror::new(
            remote.clone(),
            transport,
            self.settings.clone(),
            self.tokens.clone(),
        ));
        mirrors.insert(
            remote.clone(),
            Cached {
                mirror: mirror.clone(),
                last_used: Instant::now(),
            },
        );
        Ok(mirror)
    }
}
