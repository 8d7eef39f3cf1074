//! From an Application's sources to the objects that they declare.

mod lookups;
mod rendering;

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use futures::future::join_all;
use serde_json::Value;
use tandem_manifest::{Digest, Manifest, Owner, Problem};
use tandem_source::render::Capabilities as Served;
use tandem_sync::{Cluster, Error, Target};
use tenant_model::{
    application::{
        spec::{Revisions, Sources},
        status::{Commit, Goal, SourceType, Status},
    },
    rules::admit::Declaration,
};

use self::{
    lookups::{Answered, ClusterLookups},
    rendering::Rendering,
};
use crate::{capabilities::Capabilities, scope::Scope, source};

/// How many images a status names.
const IMAGES: usize = 100;

/// What some sources declare at some revisions.
pub struct Desired {
    /// The sources.
    pub from: Sources,
    /// Their revisions.
    pub at: Revisions,
    /// One for each of those; none if no source is in Git.
    pub commits: Vec<Commit>,
    /// Stands for the sources, revisions and settings.
    pub goal: Goal,
    /// When the revisions were found.
    pub resolved_at: Instant,
    /// The objects.
    pub declaration: Declaration,
    /// How each source was rendered.
    pub types: Vec<SourceType>,
    /// The API groups that did not answer when a chart was rendered, so that it may have left their
    /// objects out.
    pub unread: Vec<String>,
    /// The containers' images.
    pub images: Vec<String>,
    /// What the cluster served, if a chart asks about that.
    served: Option<Arc<Served>>,
    /// What the charts looked up.
    answered: Answered,
}

/// Leaves out the answers to `lookup`, whose digests may cover a Secret.
impl std::fmt::Debug for Desired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Desired")
            .field("at", &self.at)
            .field("declaration", &self.declaration)
            .finish_non_exhaustive()
    }
}

impl Desired {
    /// Whether a chart generated any of its values, which then depend on what existed when it was
    /// rendered.
    pub fn has_generated_values(&self) -> bool {
        self.declaration
            .items
            .iter()
            .any(|item| !item.target.generated().is_empty())
    }

    /// Whether syncing either would do the same.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let ours = &self.declaration.items;
        let theirs = &other.declaration.items;
        ours.len() == theirs.len()
            && ours
                .iter()
                .zip(theirs)
                .all(|(a, b)| a.target.is_same_as(&b.target))
    }

    /// Whether every object's kind is known.
    pub fn is_complete(&self) -> bool {
        self.declaration.items.iter().all(|item| item.kind.is_ok())
    }

    /// The objects that are no hooks.
    pub fn targets(&self) -> Vec<Arc<Target>> {
        self.declaration
            .resources()
            .map(|item| item.target.clone())
            .collect()
    }

    /// Why automated sync prunes nothing, if the same goal has declared more objects before.
    pub fn shortfall(&self, status: &Status) -> Option<String> {
        status
            .rendered
            .as_ref()?
            .shortfall(&self.goal, self.declaration.yielded())
    }

    async fn has_gained_a_kind(&self, cluster: &Cluster) -> bool {
        let unknown = self
            .declaration
            .items
            .iter()
            .filter(|item| item.kind.is_err());
        let unknown: BTreeSet<_> = unknown
            .map(|item| (&item.target.api_version, &item.target.id.kind))
            .collect();
        join_all(
            unknown
                .into_iter()
                .map(|(version, kind)| cluster.kind(version, kind)),
        )
        .await
        .iter()
        .any(Result::is_ok)
    }
}

/// What to read.
pub struct Order {
    /// The Application's owner name, which charts and overlays can use.
    pub owner: Owner,
    /// The Application.
    pub scope: Scope,
    /// The sources, which need not be the spec's. They meet the project's rules all the same.
    pub from: Sources,
    /// Revisions in place of the sources' own, or none.
    pub pins: Vec<String>,
    /// A fetch that is older than this does not do.
    pub since: Instant,
    /// The last result, which stands if the revisions and the cluster's answers are the same. A
    /// restart or a hard refresh renders anew, and may get other objects: see
    /// [`Desired::shortfall`].
    pub previous: Option<Arc<Desired>>,
    /// Run Helm or Kustomize even if their result is cached.
    pub uncached: bool,
}

/// Fetches, renders and declares. Asks the cluster only about its kinds, and what charts look up or
/// have generated.
pub async fn load(
    reader: &source::Reader,
    capabilities: &Capabilities,
    order: Order,
) -> Result<Arc<Desired>, Vec<Problem>> {
    load_after(reader, capabilities, order, None).await
}

/// As [`load`], with the generated values of `last_good`, which a sync may be applying, where none
/// exist yet.
pub async fn load_after(
    reader: &source::Reader,
    capabilities: &Capabilities,
    order: Order,
    last_good: Option<Arc<Desired>>,
) -> Result<Arc<Desired>, Vec<Problem>> {
    let Order {
        owner,
        scope,
        from,
        pins,
        since,
        previous,
        uncached,
    } = order;
    tenant_model::application::credentials::require_whole(&from, &scope.settings.spec.from)?;
    let parsed = source::parse(&from, &scope.project)?;
    let resolved = reader
        .resolve(&parsed, &scope.project, &pins, since.elapsed())
        .await?;
    let at = from.at(resolved.revisions());
    let resolved_at = Instant::now();
    let goal = Goal {
        sources: Digest::of(&(&from, &at)).to_string(),
        settings: scope.settings.digest.to_string(),
    };
    let failed = |error: Error| vec![error.problem()];
    let recent_offer = async || {
        capabilities
            .of(&scope.server, &scope.cluster)
            .await
            .map_err(failed)
    };
    let current_offer = async || {
        capabilities
            .since(since, &scope.server, &scope.cluster)
            .await
            .map_err(failed)
    };
    let lookups = ClusterLookups::new(&owner, &scope);
    if let Some(previous) = previous.filter(|previous| previous.goal == goal)
        && !previous.has_gained_a_kind(&scope.cluster).await
        && (previous.unread.is_empty() || recent_offer().await?.unread == previous.unread)
        && (previous.served.is_none()
            || previous.served.as_ref() == Some(&current_offer().await?.served))
        && lookups.confirm(&previous.answered).await
    {
        return Ok(previous);
    }
    let resolved = if uncached {
        resolved.uncached()
    } else {
        resolved
    };
    let mut offer = recent_offer().await?;
    let mut rendering = Rendering {
        reader,
        resolved: &resolved,
        owner: &owner,
        scope: &scope,
        capabilities: offer.served.clone(),
        lookups: &lookups,
    };
    let mut rendered = rendering.first().await?;
    // A chart that asks about APIs may need one that is only moments old.
    let asks_about_apis = |rendered: &source::Rendered| {
        rendered
            .charts
            .is_some_and(|charts| charts.use_api_versions)
    };
    if asks_about_apis(&rendered) {
        offer = current_offer().await?;
        if offer.served != rendering.capabilities {
            rendering.capabilities = offer.served.clone();
            rendered = rendering.first().await?;
        }
    }
    let served = asks_about_apis(&rendered).then(|| offer.served.clone());
    let images = images(&rendered.manifests);
    let mut declaration = rendering.declare(rendered.manifests).await?;
    if let Some(charts) = rendered.charts {
        let last_good = last_good.as_ref().map(|desired| &desired.declaration);
        Box::pin(rendering.keep_generated(&mut declaration, charts, last_good)).await?;
    }
    declaration.repeats.extend(rendered.warnings);
    declaration.exclude(scope.bounds());
    let unread = if rendered.types.contains(&SourceType::Helm) {
        offer.unread.clone()
    } else {
        Vec::new()
    };
    let commits = resolved.commits();
    let types = rendered.types;
    let answered = lookups.digests();
    Ok(Arc::new(Desired {
        from,
        at,
        commits,
        goal,
        resolved_at,
        declaration,
        types,
        unread,
        images,
        served,
        answered,
    }))
}

fn images(manifests: &[Manifest]) -> Vec<String> {
    let specs = [
        "/spec",
        "/spec/template/spec",
        "/spec/jobTemplate/spec/template/spec",
    ];
    let pods = manifests.iter().flat_map(|manifest| {
        specs
            .iter()
            .filter_map(|spec| manifest.object.0.pointer(spec))
    });
    let containers = pods
        .flat_map(|pod| [&pod["initContainers"], &pod["containers"]])
        .filter_map(Value::as_array)
        .flatten();
    let images: BTreeSet<_> = containers
        .filter_map(|it| it["image"].as_str())
        .filter(|image| image.len() < 1000)
        .collect();
    images.into_iter().take(IMAGES).map(Into::into).collect()
}
