//! Renders an Application's sources for its cluster, and declares the resulting objects.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::future::join_all;
use tandem_manifest::{Manifest, Owner, Problem};
use tandem_source::render::{Capabilities, Lookups};
use tenant_model::rules::admit::{self, Declaration};

use super::lookups::ClusterLookups;
use crate::{
    scope::AppScope,
    source::{self, RenderedSources, ResolvedSources, SourceReader},
};

/// Everything that one Application's renders have in common.
pub struct Rendering<'a> {
    pub reader: &'a SourceReader,
    pub resolved: &'a ResolvedSources,
    pub owner: &'a Owner,
    pub scope: &'a AppScope,
    pub capabilities: Arc<Capabilities>,
    pub lookups: &'a Arc<ClusterLookups>,
}

impl Rendering<'_> {
    /// The render whose objects are applied.
    pub async fn first(&self) -> Result<RenderedSources, Vec<Problem>> {
        self.render(self.resolved.clone(), self.lookups.clone())
            .await
    }

    /// Renders the sources, with `lookups` answering the charts' `lookup`.
    pub async fn render(
        &self,
        resolved: ResolvedSources,
        lookups: Arc<dyn Lookups>,
    ) -> Result<RenderedSources, Vec<Problem>> {
        let app = source::App {
            name: self.owner.name(),
            namespace: self.scope.namespace(),
            capabilities: &self.capabilities,
        };
        Box::pin(self.reader.render(&resolved.with_lookups(lookups), &app)).await
    }

    /// Looks up the manifests' kinds in the cluster, and declares their objects.
    pub async fn declare(&self, manifests: Vec<Manifest>) -> Result<Declaration, Vec<Problem>> {
        let scope = self.scope;
        let key = |api_version: &str, kind: &str| (api_version.to_owned(), kind.to_owned());
        let used: BTreeSet<_> = manifests
            .iter()
            .map(|manifest| key(manifest.object.api_version(), manifest.object.kind()))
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
}
