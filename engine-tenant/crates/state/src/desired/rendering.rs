//! Renders an Application's sources for its cluster, and keeps the values that its charts generated
//! before.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::future::{BoxFuture, join_all};
use tandem_manifest::{Manifest, Object, ObjectId, Owner, Problem, code};
use tandem_source::render::{Capabilities, ChartInfo, Lookups};
use tandem_sync::{
    Target,
    generated::{self, GitValues, Keeper, RenderKind, Rerender, Targets, WithoutOwn},
};
use tenant_model::rules::{
    admit,
    admit::Declaration,
    directives::{Directives, Role},
};

use super::lookups::{ClusterLookups, WithGitValues, Without};
use crate::{
    scope::Scope,
    source,
    source::{Reader, Rendered, Resolved},
};

/// All that one Application's renders have in common.
pub struct Rendering<'a> {
    pub reader: &'a Reader,
    pub resolved: &'a Resolved,
    pub owner: &'a Owner,
    pub scope: &'a Scope,
    pub capabilities: Arc<Capabilities>,
    pub lookups: &'a Arc<ClusterLookups>,
}

impl Rendering<'_> {
    /// The render whose objects are applied.
    pub async fn first(&self) -> Result<Rendered, Vec<Problem>> {
        self.run(self.resolved.clone(), self.lookups.clone()).await
    }

    async fn run(
        &self,
        resolved: Resolved,
        lookups: Arc<dyn Lookups>,
    ) -> Result<Rendered, Vec<Problem>> {
        let app = source::App {
            name: self.owner.name(),
            namespace: self.scope.namespace(),
            capabilities: &self.capabilities,
        };
        Box::pin(self.reader.render(&resolved.looking_up(lookups), &app)).await
    }

    pub async fn declare(&self, manifests: Vec<Manifest>) -> Result<Declaration, Vec<Problem>> {
        let scope = self.scope;
        let key = |api_version: &str, kind: &str| (api_version.to_owned(), kind.to_owned());
        let used: BTreeSet<_> = manifests
            .iter()
            .map(|it| key(it.object.api_version(), it.object.kind()))
            .collect();
        let found = join_all(
            used.iter()
                .map(|(api_version, kind)| scope.cluster.kind(api_version, kind)),
        )
        .await;
        let kinds: HashMap<_, _> = used.into_iter().zip(found).collect();
        let look_up = |api_version: &str, kind: &str| kinds[&key(api_version, kind)].clone();
        admit::declare(
            manifests,
            self.owner,
            scope.namespace(),
            scope.settings.options,
            look_up,
        )
    }

    /// Puts the generated values that exist already in place of new ones. `rendered` is the last
    /// good result.
    pub async fn keep_generated(
        &self,
        declaration: &mut Declaration,
        charts: ChartInfo,
        rendered: Option<&Declaration>,
    ) -> Result<(), Vec<Problem>> {
        let scope = self.scope;
        let own = self.lookups.found(|it| {
            declaration.declares(&it.id()) || Owner::of(it).as_ref() == Some(self.owner)
        });
        let has_own_secret = own.iter().any(ObjectId::is_secret);
        if !charts.may_generate && own.is_empty() {
            return Ok(());
        }
        let applied = generated::last_applied(
            &scope.hub,
            &scope.engine_namespace,
            self.owner,
            &scope.server,
        )
        .await;
        let applied = applied.map_err(|error| vec![error.problem()])?;
        let keeper = Keeper {
            owner: self.owner,
            cluster: &scope.cluster,
            namespace: scope.namespace(),
            permits: &|id| scope.bounds().permits(id).is_ok(),
            applied: &applied,
            rendered: &rendered.map(targets).unwrap_or_default(),
        };
        // One lookup may stand before several objects, of which those count that hold data or
        // configuration.
        let may_be_wanted = |target: &Target| {
            let is_needed = target.id.is_secret_or_config_map()
                || target.id.is_namespace_or_crd()
                || target.id.is_volume()
                || !target.generated().is_empty();
            own.contains(&target.id) || (!own.is_empty() && is_needed)
        };
        let mut left_out: Targets = applied.clone();
        left_out.retain(|target| !declaration.declares(&target.id) && may_be_wanted(target));
        // What a chart finds in its own Secret may hide a change in Git, so an unchanged render
        // proves nothing then.
        if left_out.is_empty() && !has_own_secret && keeper.is_applied(&targets(declaration)) {
            return Ok(());
        }
        let unseen = self.again(Arc::new(Without {
            cluster: self.lookups.clone(),
            hidden: own.clone(),
        }));
        let mut without_own = if own.is_empty() {
            None
        } else {
            without_own(&unseen, has_own_secret).await?
        };
        let mut again = self.again(self.lookups.clone());
        let mut configuration = BTreeSet::new();
        if let Some(WithoutOwn {
            targets: wanted,
            from_git,
            left_out: left_out_ids,
        }) = &mut without_own
        {
            // The chart is shown Git's values, so that their copies and checksums follow in the
            // same sync.
            if !self
                .lookups
                .found(|object| from_git.contradict(object))
                .is_empty()
            {
                again.lookups = Arc::new(WithGitValues {
                    cluster: self.lookups.clone(),
                    values: from_git.clone(),
                });
                *declaration = again.declaration(RenderKind::Private).await?;
            }
            let wanted: BTreeSet<_> = wanted.iter().map(|target| &target.id).collect();
            let is_wanted = |id: &ObjectId| wanted.contains(id) && !declaration.declares(id);
            let existing = left_out.iter().map(|target| &target.id).chain(&own);
            configuration = existing
                .filter(|id| id.is_secret_or_config_map() && is_wanted(id))
                .cloned()
                .collect();
            left_out.retain(|target| !target.id.is_secret_or_config_map() && is_wanted(&target.id));
            left_out_ids.clone_from(&configuration);
        } else {
            left_out.retain(|target| own.contains(&target.id));
        }
        let renders = WithLeftOut {
            again,
            unseen,
            ids: configuration,
        };
        let declared = declaration.items.len();
        let firsts = [
            targets(declaration),
            renders.left_out(RenderKind::Private).await?,
        ]
        .concat();
        let mut kept = keeper
            .keep(firsts, charts.inputs, &renders, without_own)
            .await?;
        left_out.extend(kept.drain(declared..));
        declaration
            .items
            .iter_mut()
            .zip(kept)
            .for_each(|(item, target)| item.target = target);
        self.declare_again(left_out, declaration).await?;
        declaration
            .items
            .sort_by(|a, b| a.target.id.cmp(&b.target.id));
        Ok(())
    }

    fn again(&self, lookups: Arc<dyn Lookups>) -> Again<'_> {
        Again {
            rendering: self,
            lookups,
        }
    }

    /// A chart that renders an object only while `lookup` does not find it still wants that object.
    /// To prune it would lose its password, and bring another at the next render.
    async fn declare_again(
        &self,
        left_out: Targets,
        declaration: &mut Declaration,
    ) -> Result<(), Vec<Problem>> {
        let options = self.scope.settings.options;
        let is_resource = |target: &Target| {
            Directives::of(target, options).is_ok_and(|it| it.role == Role::Resource)
        };
        for target in left_out.into_iter().filter(|target| is_resource(target)) {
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

/// What the charts render when `lookup` finds none of the owner's own objects.
async fn without_own(
    unseen: &Again<'_>,
    hides_a_secret: bool,
) -> Result<Option<WithoutOwn>, Vec<Problem>> {
    let rendered = async {
        let targets = unseen.targets(RenderKind::Comparison).await?;
        let others = if hides_a_secret {
            unseen.targets(RenderKind::Private).await?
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
        // A chart may require an object that an earlier version of it made.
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

/// Further renders, with one view of the cluster.
struct Again<'a> {
    rendering: &'a Rendering<'a>,
    lookups: Arc<dyn Lookups>,
}

impl Again<'_> {
    async fn declaration(&self, run: RenderKind) -> Result<Declaration, Vec<Problem>> {
        let resolved = self.rendering.resolved.clone().repeated();
        let resolved = match run {
            RenderKind::Comparison => resolved.for_comparison(),
            RenderKind::UncachedComparison => resolved.for_comparison().rerun(),
            RenderKind::Private => resolved.rerun(),
        };
        let rendered = self.rendering.run(resolved, self.lookups.clone()).await?;
        self.rendering.declare(rendered.manifests).await
    }

    async fn targets(&self, run: RenderKind) -> Result<Targets, Vec<Problem>> {
        Ok(targets(&self.declaration(run).await?))
    }
}

/// Further renders, with the Secrets and ConfigMaps that the charts render only while `lookup`
/// finds nothing.
struct WithLeftOut<'a> {
    again: Again<'a>,
    /// Its `lookup` finds none of the owner's own objects.
    unseen: Again<'a>,
    ids: BTreeSet<ObjectId>,
}

impl WithLeftOut<'_> {
    async fn left_out(&self, run: RenderKind) -> Result<Targets, Vec<Problem>> {
        if self.ids.is_empty() {
            return Ok(Vec::new());
        }
        // The cached comparison is the one in `WithoutOwn`, from which this must differ.
        let run = if run == RenderKind::Comparison {
            RenderKind::UncachedComparison
        } else {
            run
        };
        let mut targets = self.unseen.targets(run).await?;
        targets.retain(|target| self.ids.contains(&target.id));
        Ok(targets)
    }
}

impl Rerender for WithLeftOut<'_> {
    fn render(&self, run: RenderKind) -> BoxFuture<'_, Result<Targets, Vec<Problem>>> {
        Box::pin(
            async move { Ok([self.again.targets(run).await?, self.left_out(run).await?].concat()) },
        )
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
