//! Keeps the values that charts generate from one revision to the next, as the controller would, so
//! that a comparison does not show a new password where there will be none.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::BoxFuture;
use tandem_configsync::desired::{DEFAULT_NAMESPACE, Declared, Draft};
use tandem_manifest::{GroupKind, Owner, Problem, kinds::Scope};
use tandem_sync::{
    Target,
    generated::{GeneratedValueSources, RenderKind, Rerender, Targets},
};

use super::{
    nested::{Content, SyncTree},
    repository::Repository,
};

/// Gives each RootSync in `head` the generated values that it has in `base`.
pub async fn keep(base: &mut SyncTree, head: &mut SyncTree, cluster: Option<&str>) {
    let (old_kinds, new_kinds) = (base.defined_kinds(), head.defined_kinds());
    for node in &mut head.nodes {
        let old = base.nodes.iter_mut().find(|old| old.name == node.name);
        let (Some(Ok(old)), Ok(new)) = (old.map(|old| &mut old.content), &mut node.content) else {
            continue;
        };
        let is_comparable = old.desired.is_ok() && new.desired.is_ok();
        let may_differ = new.repository.generator_inputs().is_some()
            && !Arc::ptr_eq(&old.repository, &new.repository);
        if is_comparable && may_differ {
            let applied = resolve_again(old, &[], cluster, &old_kinds).await;
            resolve_again(new, &applied, cluster, &new_kinds).await;
        }
    }
}

/// Sets `content.desired` as it is on a cluster that has `applied`, and returns the objects and
/// hooks that the cluster then has.
async fn resolve_again(
    content: &mut Content,
    applied: &[Arc<Target>],
    cluster: Option<&str>,
    defined: &BTreeMap<GroupKind, Scope>,
) -> Targets {
    let repository = &*content.repository;
    match (Rendering {
        repository,
        cluster,
    })
    .declared_after(applied)
    .await
    {
        Ok(declared) => {
            content.desired = repository
                .resolve(&declared, &content.expanded, defined)
                .map(Arc::new);
            declared.targets
        }
        Err(problems) => {
            content.desired = Err(problems);
            Vec::new()
        }
    }
}

/// A source as it is for one cluster.
struct Rendering<'a> {
    repository: &'a Repository,
    cluster: Option<&'a str>,
}

impl Rendering<'_> {
    async fn declared_after(&self, applied: &[Arc<Target>]) -> Result<Declared, Vec<Problem>> {
        let mut declared = self.repository.declared(self.cluster)?;
        if let Some(inputs) = self.repository.generator_inputs() {
            let keeper = GeneratedValueSources {
                owner: &Owner::Root(self.repository.sync.clone()),
                cluster: None,
                namespace: DEFAULT_NAMESPACE,
                permits: &|_| true,
                applied,
                rendered: &[],
            };
            declared.targets = keeper
                .keep(declared.targets.clone(), inputs, self, None)
                .await?;
        }
        Ok(declared)
    }
}

impl Rerender for Rendering<'_> {
    fn render(&self, run: RenderKind) -> BoxFuture<'_, Result<Targets, Vec<Problem>>> {
        Box::pin(async move {
            // Nothing is applied, so the first render's values need not be private.
            if run == RenderKind::Private {
                return Ok(self.repository.declared(self.cluster)?.targets);
            }
            let mut source = self.repository.source.clone();
            source.caller.comparison = true;
            source.caller.rerun = run == RenderKind::UncachedComparison;
            let manifests = source.render().await?.manifests;
            let sync = &self.repository.sync;
            Ok(Draft::new(sync, Ok(manifests))
                .expand(sync, self.cluster)?
                .targets)
        })
    }
}
