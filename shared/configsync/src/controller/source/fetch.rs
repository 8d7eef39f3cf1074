//! Fetches the commit that a RootSync names, and watches the Secrets that this needs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tandem_manifest::{Object, Problem, code};
use tandem_source::git::{Mirrors, Snapshot};
use tandem_sync::watch::Reflector;
use tokio::sync::Notify;

use crate::{
    controller::worker::Worker,
    rootsync::git::{GitSpec, Upstream},
};

const DEFAULT_BRANCH: &str = "master";

/// The commit to sync, with its signature checked and its submodules fetched.
pub async fn fetch_commit(mirrors: &Mirrors, upstream: &Upstream) -> Result<Snapshot, Problem> {
    let remote = &upstream.remote;
    let revision = upstream.revision.as_deref().unwrap_or(DEFAULT_BRANCH);
    let snapshot = match mirrors.snapshot(remote, revision, Duration::ZERO).await {
        // The refs have only just been listed, so any age will do.
        Err(problem) if problem.code == code::REVISION_NOT_FOUND && upstream.revision.is_none() => {
            mirrors.snapshot(remote, "HEAD", Duration::MAX).await?
        }
        result => result?,
    };
    if let Some(signers) = &upstream.signers {
        snapshot.verify(signers)?;
    }
    Ok(mirrors
        .with_submodules(snapshot, &|url| {
            if let Some(allowed) = &upstream.allowed_repos {
                allowed.permit(url)?;
            }
            Ok(remote.for_submodule(url))
        })
        .await)
}

/// A watch on each Secret that `spec.git` names.
#[derive(Default)]
pub struct SecretWatches {
    by_name: BTreeMap<String, Reflector>,
    changed: Arc<Notify>,
}

impl SecretWatches {
    /// Watches the Secrets of `spec` and no others, and returns those that exist.
    pub async fn read(&mut self, worker: &Worker, spec: &GitSpec) -> Result<Vec<Object>, Problem> {
        let names: Vec<_> = spec.secret_names().collect();
        self.by_name
            .retain(|name, _| names.contains(&name.as_str()));
        for name in names {
            let watch = self.by_name.entry(name.into()).or_insert_with(|| {
                let changed = self.changed.clone();
                worker.watch_input("Secret", name, move || changed.notify_one())
            });
            watch.ready().await.map_err(|error| error.problem())?;
        }
        let secrets = self.by_name.values().flat_map(Reflector::all);
        Ok(secrets.map(Arc::unwrap_or_clone).collect())
    }

    /// Waits until one of the Secrets changes.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
