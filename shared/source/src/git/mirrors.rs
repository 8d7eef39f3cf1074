//! All of an engine's mirrors.

use std::{collections::HashMap, env, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tandem_manifest::{Problem, code};
use tokio::time::Instant;

use super::{
    Auth, Remote, Revision, Snapshot,
    address::Address,
    google::Tokens,
    http::Http,
    mirror::{Mirror, blocking},
    same_repository,
    ssh::Ssh,
    store::Store,
    transport::{Fault, Transport, disk_fault},
};

/// Where mirrors are kept, and their limits.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The folder for mirrors. It is made when needed, and processes may share it.
    pub folder: PathBuf,
    /// The longest that a server may stay silent.
    pub idle_timeout: Duration,
    /// The longest that one listing or download may take.
    pub transfer_timeout: Duration,
    /// The most that one download may take up.
    pub max_bytes: u64,
    /// How long a mirror that nobody asks for is kept.
    pub keep_unused: Duration,
    /// The host and port of Google's metadata server.
    pub metadata_host: String,
}

impl Settings {
    /// The defaults, with the metadata server that `GCE_METADATA_HOST` names.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let metadata_host = env::var("GCE_METADATA_HOST")
            .ok()
            .filter(|host| !host.is_empty());
        Self {
            folder: folder.into(),
            idle_timeout: Duration::from_secs(30),
            transfer_timeout: Duration::from_secs(300),
            max_bytes: 1 << 30,
            keep_unused: Duration::from_secs(3600),
            metadata_host: metadata_host.unwrap_or_else(|| "169.254.169.254".into()),
        }
    }
}

/// Gives snapshots of repositories. Clones share everything. Remotes share no lock, so none can
/// delay another.
#[derive(Clone)]
pub struct Mirrors {
    settings: Arc<Settings>,
    tokens: Arc<Tokens>,
    mirrors: Arc<Mutex<HashMap<Remote, Kept>>>,
}

struct Kept {
    mirror: Arc<Mirror>,
    last_asked: Instant,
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

    /// The commit that `revision` stood for at most `max_age` ago. Callers who ask at the same time
    /// share requests and their failures. A full commit id that is already present costs no
    /// request. Submodules are not read until [`with_submodules`](Self::with_submodules).
    pub async fn snapshot(
        &self,
        remote: &Remote,
        revision: impl Into<Revision>,
        max_age: Duration,
    ) -> Result<Snapshot, Problem> {
        let revision = revision.into();
        let asked = Instant::now();
        let result = match remote.address()? {
            Address::Local(path) => {
                let remote = remote.clone();
                blocking(move || Snapshot::of_local(&remote, &path, &revision)).await
            }
            address => match self.mirror(remote, address) {
                // A task of its own, so that a caller who gives up does not waste a download that
                // others wait for.
                Ok(mirror) => {
                    tokio::spawn(async move { mirror.snapshot(&revision, max_age, asked).await })
                        .await
                        .unwrap_or_else(|error| Err(disk_fault(error)))
                }
                Err(fault) => Err(fault),
            },
        };
        result.map_err(|(code, why)| remote.problem(code, why))
    }

    /// Makes the next snapshot of this repository ask the server, whatever its `max_age`,
    /// credential and protocol.
    pub fn mark_stale(&self, url: &str) {
        let mirrors = self.mirrors.lock();
        mirrors
            .iter()
            .filter(|(remote, _)| same_repository(&remote.url, url))
            .for_each(|(_, kept)| kept.mirror.mark_stale());
    }

    fn mirror(&self, remote: &Remote, address: Address) -> Result<Arc<Mirror>, Fault> {
        let mut mirrors = self.mirrors.lock();
        let is_unused = |other: &Remote, kept: &mut Kept| {
            other != remote
                && kept.last_asked.elapsed() > self.settings.keep_unused
                && Arc::strong_count(&kept.mirror) == 1
        };
        let unused: Vec<_> = mirrors.extract_if(is_unused).collect();
        if !unused.is_empty() {
            tokio::task::spawn_blocking(move || drop(unused));
        }
        if let Some(kept) = mirrors.get_mut(remote) {
            kept.last_asked = Instant::now();
            return Ok(kept.mirror.clone());
        }
        let transport = match (address, &remote.auth) {
            (Address::Http(url), _) => {
                Transport::Http(Box::new(Http::new(remote, url, &self.settings)?))
            }
            (Address::Ssh(address), Auth::Ssh { key, host_keys }) => {
                Transport::Ssh(Arc::new(Ssh::new(address, key, host_keys, &self.settings)?))
            }
            _ => {
                return Err((
                    code::BAD_GIT_SETTINGS,
                    "the credential does not suit the address".into(),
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
            Kept {
                mirror: mirror.clone(),
                last_asked: Instant::now(),
            },
        );
        Ok(mirror)
    }
}
