//! Keeps the values that the charts in a kustomization's `helmCharts` generate.

use std::sync::Arc;

use futures::future::BoxFuture;
use tandem_manifest::Problem;
use tandem_source::{
    Tree, blocking,
    render::{Caller, ChartInfo, Renderer},
};
use tandem_sync::{
    Applier,
    generated::{GeneratedValueSources, RenderKind, Rerender, Targets},
};

use crate::desired::{Declared, Draft, default_namespace};

/// A platform repository that can be rendered again.
#[derive(Clone)]
pub struct Source {
    pub renderer: Renderer,
    pub tree: Arc<dyn Tree>,
    pub path: String,
    pub caller: Caller,
}

/// A source as one RootSync has it on one cluster.
pub struct Rendering<'a> {
    pub source: &'a Source,
    pub applier: &'a Applier,
    pub cluster_name: Option<&'a str>,
}

impl Rendering<'_> {
    /// Puts the generated values that exist already in place of new ones. `rendered` is the last
    /// good result.
    pub async fn keep_generated(
        &self,
        declared: &mut Declared,
        charts: Option<ChartInfo>,
        rendered: Option<&Declared>,
    ) -> Result<(), Vec<Problem>> {
        let Some(charts) = charts.filter(|charts| charts.may_generate) else {
            return Ok(());
        };
        let keeper = GeneratedValueSources {
            owner: self.applier.owner(),
            cluster: self.applier.cluster(),
            namespace: default_namespace(self.applier.owner()),
            permits: &|_| true,
            applied: &self.applier.select(|tracked| tracked.target.clone()),
            rendered: rendered.map_or(&[], |rendered| &rendered.targets),
        };
        if !keeper.is_applied(&declared.targets) {
            declared.targets = keeper
                .keep(declared.targets.clone(), charts.inputs, self, None)
                .await?;
        }
        Ok(())
    }
}

impl Rerender for Rendering<'_> {
    fn render(&self, run: RenderKind) -> BoxFuture<'_, Result<Targets, Vec<Problem>>> {
        Box::pin(async move {
            let Source {
                renderer,
                tree,
                path,
                caller,
            } = self.source;
            let caller = Caller {
                comparison: run != RenderKind::Private,
                rerun: run != RenderKind::Comparison,
                ..caller.clone()
            };
            let manifests = renderer.root(tree.clone(), path, &caller).await?;
            let sync = self.applier.owner().name().to_owned();
            let cluster_name = self.cluster_name.map(String::from);
            let declared = blocking(move || {
                Draft::new(&sync, Ok(manifests)).expand(&sync, cluster_name.as_deref())
            });
            Ok(declared.await?.targets)
        })
    }
}
