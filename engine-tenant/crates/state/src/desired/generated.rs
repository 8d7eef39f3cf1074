//! Keeps the values that an Application's charts generated in earlier renders, such as passwords.
//!
//! A chart may also render an object only while `lookup` does not find it. Such an object is *left
//! out* of later renders, and is declared again here so that it is not pruned.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::BoxFuture;
use tandem_manifest::{Manifest, Object, ObjectId, Owner, Problem, code};
use tandem_source::render::{ChartInfo, Lookups};
use tandem_sync::{
    Target,
    generated::{
        self, GeneratedValueSources, GitValues, RenderKind, Rerender, Targets, WithoutOwn,
    },
};
use tenant_model::rules::{
    admit::Declaration,
    directives::{Directives, SyncRole},
};

use super::{
    lookups::{WithGitValues, WithoutObjects},
    rendering::Rendering,
};

impl Rendering<'_> {
    /// Replaces newly generated values with those that already exist. `last_good` is the last
    /// successful render.
    pub async fn keep_generated(
        &self,
        declaration: &mut Declaration,
        charts: ChartInfo,
        last_good: Option<&Declaration>,
    ) -> Result<(), Vec<Problem>> {
        let scope = self.scope;
        // The Application's own objects that `lookup` has found.
        let own = self.lookups.found(|object| {
            declaration.declares(&object.id()) || Owner::of(object).as_ref() == Some(self.owner)
        });
        if !charts.may_generate && own.is_empty() {
            return Ok(());
        }
        let applied = generated::last_applied(
            &scope.hub,
            &scope.engine_namespace,
            self.owner,
            &scope.server,
        )
        .await
        .map_err(|error| vec![error.problem()])?;
        let keeper = GeneratedValueSources {
            owner: self.owner,
            cluster: Some(&scope.cluster),
            namespace: scope.namespace(),
            permits: &|id| scope.admission().permits(id).is_ok(),
            applied: &applied,
            rendered: &last_good.map(targets).unwrap_or_default(),
        };
        let mut left_out: Targets = applied.clone();
        left_out
            .retain(|target| !declaration.declares(&target.id) && may_be_left_out(target, &own));
        // What a chart finds in its own Secret may hide a change in Git, so an unchanged render
        // proves nothing then.
        let has_own_secret = own.iter().any(ObjectId::is_secret);
        if left_out.is_empty() && !has_own_secret && keeper.is_applied(&targets(declaration)) {
            return Ok(());
        }

        let mut renders = WithLeftOut {
            normal: self.rerenderer(self.lookups.clone()),
            own_hidden: self.rerenderer(Arc::new(WithoutObjects {
                cluster: self.lookups.clone(),
                hidden: own.clone(),
            })),
            ids: BTreeSet::new(),
        };
        let mut without_own = if own.is_empty() {
            None
        } else {
            render_without_own(&renders.own_hidden, has_own_secret).await?
        };
        if let Some(without_own) = &mut without_own {
            if let Some(lookups) = self.lookups_with(&without_own.from_git) {
                renders.normal.lookups = lookups;
                *declaration = renders.normal.declaration(RenderKind::Private).await?;
            }
            renders.ids = split_left_out(&mut left_out, &own, &without_own.targets, declaration);
            without_own.left_out.clone_from(&renders.ids);
        } else {
            left_out.retain(|target| own.contains(&target.id));
        }

        let mut first_render = targets(declaration);
        first_render.extend(renders.left_out(RenderKind::Private).await?);
        let mut kept = keeper
            .keep(first_render, charts.inputs, &renders, without_own)
            .await?;
        left_out.extend(kept.drain(declaration.items.len()..));
        for (item, target) in declaration.items.iter_mut().zip(kept) {
            item.target = target;
        }
        self.declare_again(left_out, declaration).await?;
        declaration
            .items
            .sort_by(|a, b| a.target.id.cmp(&b.target.id));
        Ok(())
    }

    /// Lookups that return Git's values, if a Secret that was found has other ones. The chart's
    /// copies and checksums of those values then change in the same sync.
    fn lookups_with(&self, from_git: &GitValues) -> Option<Arc<dyn Lookups>> {
        let outdated = self.lookups.found(|object| from_git.contradict(object));
        if outdated.is_empty() {
            return None;
        }
        Some(Arc::new(WithGitValues {
            cluster: self.lookups.clone(),
            values: from_git.clone(),
        }))
    }

    fn rerenderer(&self, lookups: Arc<dyn Lookups>) -> Rerenderer<'_> {
        Rerenderer {
            rendering: self,
            lookups,
        }
    }

    /// Adds the left-out objects to the declaration. Pruning one would lose its password, and the
    /// next render would generate another.
    async fn declare_again(
        &self,
        left_out: Targets,
        declaration: &mut Declaration,
    ) -> Result<(), Vec<Problem>> {
        let options = self.scope.settings.options;
        for target in left_out {
            let is_resource = Directives::of(&*target, options)
                .is_ok_and(|directives| directives.role == SyncRole::Resource);
            if !is_resource {
                continue;
            }
            let manifest = Manifest {
                object: target.object(),
                origin: target.origin.clone(),
            };
            for mut item in self.declare(vec![manifest]).await?.items {
                item.target = target.clone();
                declaration.items.push(item);
            }
        }
        Ok(())
    }
}

/// Whether an applied object may be missing from a render only because `lookup` found `own`. One
/// lookup may guard several objects; of those, only the ones that hold data or configuration count.
fn may_be_left_out(target: &Target, own: &BTreeSet<ObjectId>) -> bool {
    let is_needed = target.id.is_secret_or_config_map()
        || target.id.is_namespace_or_crd()
        || target.id.is_volume()
        || !target.generated().is_empty();
    own.contains(&target.id) || (!own.is_empty() && is_needed)
}

/// Narrows the left-out objects to those in `wanted`, the render with the `own` objects hidden.
/// Returns the Secrets and ConfigMaps among them, which are rendered again. The others stay in
/// `left_out` as they were last applied.
fn split_left_out(
    left_out: &mut Targets,
    own: &BTreeSet<ObjectId>,
    wanted: &[Arc<Target>],
    declaration: &Declaration,
) -> BTreeSet<ObjectId> {
    let wanted: BTreeSet<_> = wanted.iter().map(|target| &target.id).collect();
    let is_wanted = |id: &ObjectId| wanted.contains(id) && !declaration.declares(id);
    let existing = left_out.iter().map(|target| &target.id).chain(own);
    let configuration = existing
        .filter(|id| id.is_secret_or_config_map() && is_wanted(id))
        .cloned()
        .collect();
    left_out.retain(|target| !target.id.is_secret_or_config_map() && is_wanted(&target.id));
    configuration
}

/// What the charts render when `lookup` finds none of the owner's own objects.
async fn render_without_own(
    own_hidden: &Rerenderer<'_>,
    hides_a_secret: bool,
) -> Result<Option<WithoutOwn>, Vec<Problem>> {
    let rendered = async {
        let targets = own_hidden.targets(RenderKind::Comparison).await?;
        let others = if hides_a_secret {
            own_hidden.targets(RenderKind::Private).await?
        } else {
            Vec::new()
        };
        let from_git = GitValues::common_to(secrets(&targets), secrets(&others));
        Ok::<_, Vec<Problem>>(WithoutOwn {
            targets,
            from_git,
            left_out: BTreeSet::new(),
        })
    };
    match rendered.await {
        // A chart may require an object that an earlier version of it created.
        Err(problems)
            if problems
                .iter()
                .all(|problem| problem.code == code::RENDER_FAILED) =>
        {
            Ok(None)
        }
        rendered => rendered.map(Some),
    }
}

/// Renders again, with one view of the cluster.
struct Rerenderer<'a> {
    rendering: &'a Rendering<'a>,
    lookups: Arc<dyn Lookups>,
}

impl Rerenderer<'_> {
    async fn declaration(&self, kind: RenderKind) -> Result<Declaration, Vec<Problem>> {
        let resolved = self.rendering.resolved.clone().reusing_downloads();
        let resolved = match kind {
            RenderKind::Comparison => resolved.for_comparison(),
            RenderKind::UncachedComparison => resolved.for_comparison().rerun(),
            RenderKind::Private => resolved.rerun(),
        };
        let rendered = self
            .rendering
            .render(resolved, self.lookups.clone())
            .await?;
        self.rendering.declare(rendered.manifests).await
    }

    async fn targets(&self, kind: RenderKind) -> Result<Targets, Vec<Problem>> {
        Ok(targets(&self.declaration(kind).await?))
    }
}

/// Renders again, with the Secrets and ConfigMaps that the charts render only while `lookup` finds
/// nothing.
struct WithLeftOut<'a> {
    normal: Rerenderer<'a>,
    /// Its `lookup` finds none of the owner's own objects.
    own_hidden: Rerenderer<'a>,
    ids: BTreeSet<ObjectId>,
}

impl WithLeftOut<'_> {
    async fn left_out(&self, kind: RenderKind) -> Result<Targets, Vec<Problem>> {
        if self.ids.is_empty() {
            return Ok(Vec::new());
        }
        // The cached comparison is the one in `WithoutOwn`, from which this must differ.
        let kind = if kind == RenderKind::Comparison {
            RenderKind::UncachedComparison
        } else {
            kind
        };
        let mut targets = self.own_hidden.targets(kind).await?;
        targets.retain(|target| self.ids.contains(&target.id));
        Ok(targets)
    }
}

impl Rerender for WithLeftOut<'_> {
    fn render(&self, kind: RenderKind) -> BoxFuture<'_, Result<Targets, Vec<Problem>>> {
        Box::pin(async move {
            Ok([self.normal.targets(kind).await?, self.left_out(kind).await?].concat())
        })
    }
}

fn secrets(targets: &[Arc<Target>]) -> impl Iterator<Item = Object> {
    targets
        .iter()
        .filter(|target| target.id.is_secret())
        .map(|target| target.object())
}

fn targets(declaration: &Declaration) -> Targets {
    declaration
        .items
        .iter()
        .map(|item| item.target.clone())
        .collect()
}
