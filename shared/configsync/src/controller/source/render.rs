//! Turns a fetched source into manifests.

use std::{collections::BTreeSet, sync::Arc};

use tandem_manifest::{Manifest, Problem, code, kinds};
use tandem_source::{
    Tree,
    render::{Caller, HelmOptions, RELEASE, Rendered, Renderer},
};

use crate::rootsync::helm::ChartOptions;

/// A source's files, which can be rendered any number of times.
#[derive(Clone)]
pub struct Source {
    /// The process's renderer.
    pub renderer: Renderer,
    /// The commit, image or chart.
    pub tree: Arc<dyn Tree>,
    /// The folder in it.
    pub path: String,
    /// Set if the tree is a chart.
    pub chart: Option<ChartOptions>,
    /// On whose behalf it is rendered.
    pub caller: Caller,
}

impl Source {
    /// The source's objects and hooks.
    pub async fn render(&self) -> Result<Rendered, Vec<Problem>> {
        let tree = self.tree.clone();
        let Some(chart) = &self.chart else {
            return self
                .renderer
                .root_source(tree, &self.path, &self.caller)
                .await;
        };
        let options = HelmOptions {
            release_name: chart.release_name.clone(),
            namespace: chart.namespace.clone(),
            values_object: Some(chart.values.clone()),
            skip_crds: !chart.include_crds,
            skip_tests: true,
            ..HelmOptions::default()
        };
        let mut rendered = self.renderer.chart(tree, options, &self.caller).await?;
        for manifest in &mut rendered.manifests {
            manifest.object.set_annotation(RELEASE, &chart.release_name);
        }
        if chart.sets_namespace {
            deploy_to(&chart.namespace, &mut rendered.manifests)
                .map_err(|problem| vec![problem])?;
        }
        Ok(rendered)
    }
}

/// Puts the objects that name no namespace in `namespace`. One that names another stays there, as
/// with Helm, since charts rely on that for a Role in `kube-system`.
fn deploy_to(namespace: &str, manifests: &mut [Manifest]) -> Result<(), Problem> {
    let mut namespaces = BTreeSet::new();
    for Manifest { object, .. } in manifests {
        // An unknown kind loses its namespace later if it turns out to have none.
        let scope = kinds::known(object.group(), object.kind());
        if scope.is_some_and(|scope| !scope.namespaced) {
            continue;
        }
        if object.namespace().is_empty() {
            object.set_namespace(namespace);
        }
        namespaces.insert(object.namespace().to_owned());
    }
    match namespaces.first() {
        Some(other) if !namespaces.contains(namespace) => {
            let message = format!(
                "the chart puts its objects in {other}, and none in {namespace}; set the chart's \
                 own value for the namespace, or change spec.helm.deployNamespace to {other}"
            );
            Err(Problem::new(code::INVALID_RENDER_OPTION, message))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use tandem_manifest::read;

    use super::*;

    fn deployed(objects: &[(&str, &str)]) -> Result<Vec<String>, Problem> {
        let manifest = |(kind, namespace): &(&str, &str)| {
            let metadata = format!("{{name: a, namespace: '{namespace}'}}");
            format!("---\n{{apiVersion: v1, kind: {kind}, metadata: {metadata}}}\n")
        };
        let text: String = objects.iter().map(manifest).collect();
        let mut manifests = read::file("chart.yaml", text.as_bytes()).unwrap();
        deploy_to("db", &mut manifests)?;
        let objects = manifests.iter().map(|manifest| &manifest.object);
        Ok(objects.map(|object| object.namespace().into()).collect())
    }

    #[test]
    fn only_an_object_that_names_no_namespace_is_moved() {
        let objects = [
            ("Service", ""),
            ("Secret", "kube-system"),
            ("Namespace", ""),
        ];
        assert_eq!(deployed(&objects).unwrap(), ["db", "kube-system", ""]);
        let refusal = deployed(&[("Service", "fixed")]).unwrap_err();
        assert!(refusal.message.contains("objects in fixed"), "{refusal}");
    }
}
