//! Which other repositories a platform repository's kustomizations may fetch.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tandem_manifest::Problem;
use tandem_source::{
    Tree,
    git::{Mirrors, Remote},
    render::{Access, Remotes},
};

/// The platform repository is reviewed, so it may fetch any other. Its credentials are sent only to
/// its own server.
pub struct AnyRemote {
    pub mirrors: Mirrors,
    pub platform: Remote,
}

impl Remotes for AnyRemote {
    fn access(&self, _: &str) -> Result<Access, Problem> {
        Ok(Access::default())
    }

    fn git<'a>(
        &'a self,
        url: &'a str,
        revision: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
        Box::pin(async move {
            let remote = self.platform.for_submodule(url);
            let snapshot = self
                .mirrors
                .snapshot(&remote, revision, Duration::ZERO)
                .await?;
            let snapshot = self
                .mirrors
                .with_submodules(snapshot, &|url| Ok(remote.for_submodule(url)))
                .await;
            Ok(Arc::new(snapshot) as _)
        })
    }
}
