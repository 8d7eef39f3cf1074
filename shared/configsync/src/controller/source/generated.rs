//! Keeps the values that a source's charts generate.

use futures::future::BoxFuture;
use tandem_manifest::Problem;
use tandem_source::{blocking, render::ChartInfo};
use tandem_sync::{
    Applier,
    generated::{GeneratedValueSources, RenderKind, Rerender, Targets},
};

use super::Source;
use crate::desired::{Declared, Draft, default_namespace};

/// A source as one RootSync has it on one cluster.
pub struct Rendering<'a> {
    /// The source.
    pub source: &'a Source,
    /// The RootSync's applier.
    pub applier: &'a Applier,
    /// The name that cluster selectors match.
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
        let repo_sync = self.applier.owner().as_repo_sync();
        let keeper = GeneratedValueSources {
            owner: self.applier.owner(),
            cluster: Some(self.applier.cluster()),
            namespace: default_namespace(self.applier.owner()),
            permits: &|id| repo_sync.is_none_or(|(own, _)| id.namespace == own),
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
            let mut source = self.source.clone();
            source.caller.comparison = run != RenderKind::Private;
            source.caller.rerun = run != RenderKind::Comparison;
            let manifests = source.render().await?.manifests;
            let sync = self.applier.owner().name().to_owned();
            let cluster_name = self.cluster_name.map(String::from);
            let declared = blocking(move || {
                Draft::new(&sync, Ok(manifests)).expand(&sync, cluster_name.as_deref())
            });
            Ok(declared.await?.targets)
        })
    }
}
