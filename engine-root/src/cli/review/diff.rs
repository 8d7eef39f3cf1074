//! `engine-root diff`. The comparison of two revisions is in [`revisions`], and that with a cluster
//! is in [`live`](super::live).

use std::sync::Arc;

use tandem_review::{Place, Report, Reporting, count};
use tandem_service::cli::{Connection, Outcome};

use super::{
    clusters::Clusters,
    comparison::Comparison,
    generated,
    live::LiveCluster,
    nested::{self, Destination, Sources},
    repository::{Location, Repository},
    revisions,
};

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    location: Location,
    /// Compare with this revision of the checkout, such as origin/main, and use no cluster
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Compare for the clusters of these names [default: each that the repository names, or the
    /// live cluster's]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    cluster_name: Vec<String>,
    #[command(flatten)]
    reporting: Reporting,
}

impl Diff {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let mut environment = self.location.environment().await?;
        environment
            .private_files
            .extend(connection.kubeconfig.clone());
        let head = self.location.read(&environment, None).await?;
        let sources = self.location.sources(&environment)?;
        let mut report = Report {
            title: "engine-root diff",
            ..Report::default()
        };
        report.scope = match &self.base {
            Some(revision) => {
                self.compare_with_revision(&sources, head, revision, &mut report)
                    .await?
            }
            None => {
                self.compare_with_cluster(&sources, head, connection, &mut report)
                    .await?
            }
        };
        Ok(self.reporting.finish(report)?)
    }

    /// Adds to the report, and says what was compared.
    async fn compare_with_revision(
        &self,
        sources: &Sources<'_>,
        head: Repository,
        revision: &str,
        report: &mut Report,
    ) -> anyhow::Result<String> {
        let base = self
            .location
            .read(sources.environment, Some(revision))
            .await?;
        let mut clusters = Clusters::new(&self.cluster_name, &[&base, &head]);
        let (base, head) = (Arc::new(base), Arc::new(head));
        while let Some(cluster) = clusters.pop() {
            let destination = Destination::named(cluster.as_deref());
            let mut base = nested::follow(sources, base.clone(), destination).await;
            let mut head = nested::follow(sources, head.clone(), destination).await;
            generated::keep(&mut base, &mut head, cluster.as_deref()).await;
            clusters.add_named_in(&base);
            clusters.add_named_in(&head);
            let mut comparison = Comparison::new(&head, clusters.place(cluster.as_deref()));
            let namespace = &self.location.following.namespace;
            revisions::compare(&base, revision, namespace, &mut comparison);
            comparison.add_to(report);
        }
        let clusters = count(clusters.count(), "cluster");
        Ok(format!("Compared with {revision} for {clusters}"))
    }

    /// Adds to the report, and says what was compared.
    async fn compare_with_cluster(
        &self,
        sources: &Sources<'_>,
        mut head: Repository,
        connection: &Connection,
        report: &mut Report,
    ) -> anyhow::Result<String> {
        anyhow::ensure!(
            self.cluster_name.len() < 2,
            "a live cluster has one name; give one --cluster-name"
        );
        let namespace = &self.location.following.namespace;
        let live = LiveCluster::open(connection, namespace, self.cluster_name.first()).await?;
        head.sync = live.choose_top(self.location.name.as_deref())?;
        let scope = format!("Compared with the cluster, as RootSync {}", head.sync);
        let destination = live.destination(&head.sync);
        let head = nested::follow(sources, Arc::new(head), destination).await;
        let mut comparison = Comparison::new(&head, Place::default());
        live.compare(&mut comparison).await?;
        comparison.add_to(report);
        Ok(scope)
    }
}
