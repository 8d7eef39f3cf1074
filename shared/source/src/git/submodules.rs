//! Submodules, each a snapshot of its own that hangs from the one commit that names it.

use std::{
    collections::BTreeMap,
    io::Write,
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
/// At all depths together. Commits cannot form a circle, so this bounds the depth too.
const MAX_SUBMODULES: usize = 100;

type Admit<'a> = &'a (dyn Fn(&str) -> Result<Remote, Problem> + Sync);

struct Declared {
    path: String,
    url: String,
    commit: Oid,
}

impl Mirrors {
    /// Fetches a snapshot's submodules and theirs. `admit` gets each one's absolute address, and
    /// either refuses it or says how to reach it.
    ///
    /// A submodule that is refused or fails is an error for whoever reads at or below its path, and
    /// for nobody else.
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
            let reading = parent.clone();
            let declared = match tokio::task::spawn_blocking(move || declared(&reading)).await {
                Ok(Ok(declared)) => declared,
                Ok(Err(cause)) => {
                    tracing::warn!(remote = ?parent.source.remote, cause, "cannot read .gitmodules");
                    return parent;
                }
                Err(_) => return parent,
            };
            let fetches = declared.into_iter().map(async |submodule| {
                let fetched = match self.submodule(&parent.source.remote, &submodule, admit, count).await {
                    Ok(snapshot) => Ok(self.descend(snapshot, admit, count).await),
                    Err(problem) => Err(problem),
                };
                (submodule.path, fetched)
            });
            let submodules = Arc::new(join_all(fetches).await.into_iter().collect());
            Snapshot { submodules, ..parent }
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
fn declared(snapshot: &Snapshot) -> Result<Vec<Declared>, String> {
    if snapshot.version(FILE).is_none() {
        return Ok(Vec::new());
    }
    let settings = parse(&snapshot.read(FILE).map_err(|problem| problem.message)?)?;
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

fn parse(text: &[u8]) -> Result<BTreeMap<String, String>, String> {
    // libgit2 reads settings only from a file, and would follow an `include` section onto the
    // engine's disk.
    if String::from_utf8_lossy(text)
        .to_lowercase()
        .split('[')
        .skip(1)
        .any(|rest| rest.trim_start().starts_with("include"))
    {
        return Err("it has an include section".into());
    }
    let mut file = tempfile::NamedTempFile::new().map_err(|error| error.to_string())?;
    file.write_all(text).map_err(|error| error.to_string())?;
    let mut settings = BTreeMap::new();
    let read = Config::open(file.path()).and_then(|config| {
        config.entries(Some(r"^submodule\."))?.for_each(|entry| {
            if entry.has_value() {
                let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
                settings.insert(text(entry.name_bytes()), text(entry.value_bytes()));
            }
        })
    });
    read.map(|()| settings)
        .map_err(|error| error.message().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_settings_give_nothing_but_submodules() {
        let sample = b"# note\n[core]\nbare\n[submodule \"a/b\"]\n\tpath = a/b\n\turl = \"../b\\\n.git\" ; note\n";
        tandem_manifest::fuzz::bytes(&[sample], |text| {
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
