//! Loads an Application's desired state: resolves its sources, renders them unless the previous
//! result is still valid, and declares the objects.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use serde_json::Value;
use tandem_manifest::{Digest, Manifest, Owner, Problem};
use tenant_model::application::{
    credentials,
    spec::Sources,
    status::{SourceType, SyncGoal},
};

use super::{Desired, lookups::ClusterLookups, rendering::Rendering};
use crate::{
    capabilities::{DiscoveredApis, DiscoveryCache},
    scope::AppScope,
    source,
};

/// How many images a status lists.
const MAX_IMAGES: usize = 100;

/// What to load.
pub struct LoadRequest {
    /// The Application's owner name, which charts and overlays can use.
    pub owner: Owner,
    /// The Application.
    pub scope: AppScope,
    /// The sources, which need not be the spec's. The project's rules apply to them too.
    pub from: Sources,
    /// Revisions in place of the sources' own, or none.
    pub pins: Vec<String>,
    /// A fetch from before this time is not reused.
    pub since: Instant,
    /// The last result, which is reused if the revisions and the cluster's answers are the same. A
    /// restart or a hard refresh renders again, and may get other objects: see
    /// [`Desired::shortfall`].
    pub previous: Option<Arc<Desired>>,
    /// Run Helm or Kustomize even if their result is cached.
    pub uncached: bool,
}

/// Fetches, renders and declares. Queries the cluster only for its kinds, and for what charts look
/// up or have generated.
pub async fn load(
    reader: &source::SourceReader,
    capabilities: &DiscoveryCache,
    request: LoadRequest,
) -> Result<Arc<Desired>, Vec<Problem>> {
    load_after(reader, capabilities, request, None).await
}

/// As [`load`], with the generated values of `last_good`, which a sync may be applying, where none
/// exist yet.
pub async fn load_after(
    reader: &source::SourceReader,
    capabilities: &DiscoveryCache,
    request: LoadRequest,
    last_good: Option<Arc<Desired>>,
) -> Result<Arc<Desired>, Vec<Problem>> {
    let scope = &request.scope;
    let from = request.from;
    credentials::require_unredacted(&from, &scope.settings.spec.from)?;
    let parsed = source::parse(&from, &scope.project)?;
    let mut resolved = reader
        .resolve(
            &parsed,
            &scope.project,
            &request.pins,
            request.since.elapsed(),
        )
        .await?;
    let at = from.at(resolved.revisions());
    let resolved_at = Instant::now();
    let goal = SyncGoal {
        sources: Digest::of(&(&from, &at)).to_string(),
        settings: scope.settings.digest.to_string(),
    };
    let discovery = Discovery {
        capabilities,
        scope,
        since: request.since,
    };
    let lookups = ClusterLookups::start(&request.owner, scope);
    if let Some(previous) = request.previous
        && previous.goal == goal
        && can_reuse(&previous, &discovery, &lookups).await?
    {
        return Ok(previous);
    }
    if request.uncached {
        resolved = resolved.uncached();
    }

    let mut apis = discovery.recent().await?;
    let mut rendering = Rendering {
        reader,
        resolved: &resolved,
        owner: &request.owner,
        scope,
        capabilities: apis.served.clone(),
        lookups: &lookups,
    };
    let mut rendered = rendering.first().await?;
    let mut served = None;
    // A chart that checks for APIs may need one that was installed moments ago.
    if uses_api_versions(&rendered) {
        apis = discovery.current().await?;
        if apis.served != rendering.capabilities {
            rendering.capabilities = apis.served.clone();
            rendered = rendering.first().await?;
        }
        if uses_api_versions(&rendered) {
            served = Some(apis.served.clone());
        }
    }
    let unread = if rendered.types.contains(&SourceType::Helm) {
        apis.unread.clone()
    } else {
        Vec::new()
    };

    let images = images(&rendered.manifests);
    let mut declaration = rendering.declare(rendered.manifests).await?;
    if let Some(charts) = rendered.charts {
        let last_good = last_good.as_ref().map(|desired| &desired.declaration);
        Box::pin(rendering.keep_generated(&mut declaration, charts, last_good)).await?;
    }
    declaration.repeats.extend(rendered.warnings);
    declaration.exclude(scope.admission());
    Ok(Arc::new(Desired {
        from,
        at,
        commits: resolved.commits(),
        goal,
        resolved_at,
        declaration,
        types: rendered.types,
        unavailable_groups: unread,
        images,
        served,
        answered: lookups.digests(),
    }))
}

/// Reads the APIs of one Application's cluster.
struct Discovery<'a> {
    capabilities: &'a DiscoveryCache,
    scope: &'a AppScope,
    since: Instant,
}

impl Discovery<'_> {
    /// The APIs, which may come from the cache.
    async fn recent(&self) -> Result<Arc<DiscoveredApis>, Vec<Problem>> {
        let AppScope {
            server, cluster, ..
        } = self.scope;
        let apis = self.capabilities.get_or_refresh(server, cluster).await;
        apis.map_err(|error| vec![error.problem()])
    }

    /// The APIs as they were no earlier than `since`.
    async fn current(&self) -> Result<Arc<DiscoveredApis>, Vec<Problem>> {
        let AppScope {
            server, cluster, ..
        } = self.scope;
        let apis = self
            .capabilities
            .refresh_since(self.since, server, cluster)
            .await;
        apis.map_err(|error| vec![error.problem()])
    }
}

/// Whether everything that an earlier render read from the cluster is unchanged.
async fn can_reuse(
    previous: &Desired,
    discovery: &Discovery<'_>,
    lookups: &ClusterLookups,
) -> Result<bool, Vec<Problem>> {
    if previous.has_gained_a_kind(&discovery.scope.cluster).await {
        return Ok(false);
    }
    if !previous.unavailable_groups.is_empty()
        && discovery.recent().await?.unread != previous.unavailable_groups
    {
        return Ok(false);
    }
    if let Some(served) = &previous.served
        && discovery.current().await?.served != *served
    {
        return Ok(false);
    }
    Ok(lookups.requery_unchanged(&previous.answered).await)
}

fn uses_api_versions(rendered: &source::RenderedSources) -> bool {
    rendered
        .charts
        .is_some_and(|charts| charts.use_api_versions)
}

/// The images of the manifests' containers, sorted and up to a limit.
fn images(manifests: &[Manifest]) -> Vec<String> {
    let pod_spec_pointers = [
        "/spec",
        "/spec/template/spec",
        "/spec/jobTemplate/spec/template/spec",
    ];
    let pods = manifests.iter().flat_map(|manifest| {
        pod_spec_pointers
            .iter()
            .filter_map(|spec| manifest.object.0.pointer(spec))
    });
    let containers = pods
        .flat_map(|pod| [&pod["initContainers"], &pod["containers"]])
        .filter_map(Value::as_array)
        .flatten();
    let images: BTreeSet<_> = containers
        .filter_map(|container| container["image"].as_str())
        .filter(|image| image.len() < 1000)
        .collect();
    images
        .into_iter()
        .take(MAX_IMAGES)
        .map(Into::into)
        .collect()
}
