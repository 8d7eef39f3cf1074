//! Submodules. Each is a snapshot of its own, attached to the parent commit that names it.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::future::{BoxFuture, FutureExt, join_all};
use git2::{Config, Oid};
use tandem_manifest::{Problem, code};

use super::{Mirrors, Remote, Snapshot, address, redact};
use crate::Tree;

const FILE: &str = ".gitmodules";
/// The total over all depths. Commits cannot form a cycle, so this limits the depth too.
const MAX_SUBMODULES: usize = 100;

type Admit<'a> = &'a (dyn Fn(&str) -> Result<Remote, Problem> + Sync);

/// Why `.gitmodules` cannot be used.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}", .0.message)]
    Read(Problem),
    #[error("it has an include section")]
    Include,
    #[error(transparent)]
    TemporaryFile(#[from] io::Error),
    #[error("{}", .0.message())]
    Parse(git2::Error),
}

struct Declared {
    path: String,
    url: String,
    commit: Oid,
}

impl Mirrors {
    /// Fetches a snapshot's submodules recursively. `admit` is called with each one's absolute
    /// address, and either rejects it or returns how to connect to it.
    ///
    /// A submodule that is rejected or cannot be fetched only causes an error when something at or
    /// below its path is read.
    pub async fn with_submodules(&self, snapshot: Snapshot, admit: Admit<'_>) -> Snapshot {
        self.descend(snapshot, admit, &AtomicUsize::new(0)).await
    }

    fn descend<'a>(
        &'a self,
        parent: Snapshot,
        admit: Admit<'a>,
        count: &'a AtomicUsize,
    ) -> BoxFuture<'a, Snapshot> {
        async move {
            let remote = &parent.source.remote;
            let snapshot = parent.clone();
            let declared = match tokio::task::spawn_blocking(move || declared(&snapshot)).await {
                Ok(Ok(declared)) => declared,
                Ok(Err(error)) => {
                    tracing::warn!(
                        ?remote,
                        cause = error.to_string(),
                        "cannot read .gitmodules"
                    );
                    return parent;
                }
                Err(_) => return parent,
            };
            let fetches = declared.into_iter().map(async |submodule| {
                let fetched = match self.submodule(remote, &submodule, admit, count).await {
                    Ok(snapshot) => Ok(self.descend(snapshot, admit, count).await),
                    Err(problem) => Err(problem),
                };
                (submodule.path, fetched)
            });
            let submodules = Arc::new(join_all(fetches).await.into_iter().collect());
            Snapshot {
                submodules,
                ..parent
            }
        }
        .boxed()
    }

    async fn submodule(
        &self,
        parent: &Remote,
        declared: &Declared,
        admit: Admit<'_>,
        count: &AtomicUsize,
    ) -> Result<Snapshot, Problem> {
        if count.fetch_add(1, Ordering::Relaxed) >= MAX_SUBMODULES {
            let why = format!("it has over {MAX_SUBMODULES} submodules; use a smaller repository");
            return Err(parent.problem(code::REPOSITORY_TOO_LARGE, why));
        }
        let url = address::resolve(&parent.url, &declared.url).ok_or_else(|| {
            let why = format!(
                "{} leads out of its server; write the whole address",
                redact(&declared.url)
            );
            parent.problem(code::BAD_REPOSITORY_URL, why)
        })?;
        self.snapshot(&admit(&url)?, &declared.commit.to_string(), Duration::ZERO)
            .await
    }
}

/// The submodules that are both in `.gitmodules` and in the tree.
fn declared(snapshot: &Snapshot) -> Result<Vec<Declared>, Error> {
    if snapshot.version(FILE).is_none() {
        return Ok(Vec::new());
    }
    let settings = parse(&snapshot.read(FILE).map_err(Error::Read)?)?;
    let submodule = |(key, path): (&String, &String)| {
        let url = settings
            .get(&format!("{}.url", key.strip_suffix(".path")?))?
            .clone();
        let path = path.trim_end_matches('/').to_owned();
        Some(Declared {
            commit: snapshot.submodule_commit(&path)?,
            path,
            url,
        })
    };
    Ok(settings.iter().filter_map(submodule).collect())
}

fn parse(text: &[u8]) -> Result<BTreeMap<String, String>, Error> {
    // libgit2 only reads settings from a file, and would follow an `include` section onto the
    // engine's disk.
    let lower_case = String::from_utf8_lossy(text).to_lowercase();
    let mut sections = lower_case.split('[').skip(1);
    if sections.any(|section| section.trim_start().starts_with("include")) {
        return Err(Error::Include);
    }
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(text)?;
    let mut settings = BTreeMap::new();
    let read = Config::open(file.path()).and_then(|config| {
        config.entries(Some(r"^submodule\."))?.for_each(|entry| {
            if entry.has_value() {
                let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
                settings.insert(text(entry.name_bytes()), text(entry.value_bytes()));
            }
        })
    });
    read.map_err(Error::Parse)?;
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_settings_give_nothing_but_submodules() {
        let sample = b"# note\n[core]\nbare\n[submodule \"a/b\"]\n\
                       \tpath = a/b\n\turl = \"../b\\\n.git\" ; note\n";
        tandem_fuzz::bytes(&[sample], |text| {
            let Ok(settings) = parse(text) else {
                return false;
            };
            assert!(
                settings.keys().all(|key| key.starts_with("submodule.")),
                "{settings:?}"
            );
            true
        });
    }
}
