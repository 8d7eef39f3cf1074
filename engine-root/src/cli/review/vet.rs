//! `engine-root vet`. Its checks are in [`checks`](super::checks).

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;
use tandem_configsync::rootsync;
use tandem_review::{
    Findings, Report, Reporting, count,
    schema::{Schemas, editor},
};
use tandem_service::cli::Outcome;

use super::{
    checks,
    clusters::Clusters,
    nested::{self, Destination},
    repository::Location,
};

/// They say more than the CRDs do. The crate's `schemas` is a symbolic link to the project's.
const TENANT_SCHEMAS: [&str; 3] = [
    include_str!("../../../schemas/application.json"),
    include_str!("../../../schemas/applicationset.json"),
    include_str!("../../../schemas/appproject.json"),
];

#[derive(clap::Args)]
pub struct Vet {
    #[command(flatten)]
    location: Location,
    /// Check for the clusters of these names [default: each that the repository names]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    cluster_name: Vec<String>,
    #[command(flatten)]
    reporting: Reporting,
}

impl Vet {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let environment = self.location.environment().await?;
        let top = Arc::new(self.location.read(&environment, None).await?);
        let sources = self.location.sources(&environment)?;
        let own_schemas = own_schemas()?;
        let mut findings = Findings::default();
        let mut notes = BTreeSet::new();
        // Those that are under review, each once, and the names of the nested RootSyncs read.
        let mut in_checkout = Vec::new();
        let mut followed = BTreeSet::new();

        let mut clusters = Clusters::new(&self.cluster_name, &[&top]);
        while let Some(cluster) = clusters.pop() {
            let destination = Destination::named(cluster.as_deref());
            let tree = nested::follow(&sources, top.clone(), destination).await;
            clusters.add_named_in(&tree);
            let mut schemas = Schemas::default();
            schemas.define_own(own_schemas.iter().cloned());
            let place = clusters.place(cluster.as_deref());
            findings.extend(checks::of_cluster(&tree, &place, &mut schemas));
            notes.extend(tree.notes());
            notes.extend(
                schemas
                    .note()
                    .map(|note| note + "; give theirs with --crds"),
            );
            for node in &tree.nodes {
                let Ok(content) = &node.content else { continue };
                let repository = &content.repository;
                followed.extend(node.declaration.as_ref().map(|_| node.name.clone()));
                if repository.is_under_review()
                    && !in_checkout.iter().any(|it| Arc::ptr_eq(it, repository))
                {
                    in_checkout.push(repository.clone());
                }
            }
        }
        findings.extend(checks::of_files(&in_checkout));

        if top.manifests.as_ref().is_ok_and(Vec::is_empty) {
            notes.insert(
                "the path holds no manifests; only .yaml, .yml and .json files are read".into(),
            );
        }
        let nested = match followed.len() {
            0 => String::new(),
            total => format!(" and {}", count(total, "nested RootSync")),
        };
        let scope = match &top.manifests {
            Ok(manifests) => format!(
                "Checked {}{nested} for {}",
                count(manifests.len(), "manifest"),
                count(clusters.count(), "cluster")
            ),
            Err(_) => "Could not read every file, so checked no further".into(),
        };
        Ok(self.reporting.finish(Report {
            title: "engine-root vet",
            scope,
            findings,
            changes: None,
            notes,
        })?)
    }
}

/// The schemas of both engines' kinds.
fn own_schemas() -> serde_json::Result<Vec<Value>> {
    let mut schemas = Vec::new();
    for text in TENANT_SCHEMAS {
        schemas.push(serde_json::from_str(text)?);
    }
    schemas.extend(rootsync::crds().iter().map(editor::of_crd));
    Ok(schemas)
}
