//! `engine-tenant cluster add`, which writes a cluster Secret from a kubeconfig context.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tandem_manifest::{Digest, Object, printable};
use tandem_service::cli::{self, Connection, Outcome};
use tandem_sync::{Cluster, Kind, Write};
use tenant_appset::normalize;
use tenant_model::cluster::{Registration, SELECTOR};
use tokio::time::timeout;

use super::{CLUSTER_TIMEOUT, FIELD_MANAGER, connect, credentials::secret_config, secrets};

#[derive(clap::Args)]
pub struct Add {
    /// The context of the cluster to add
    #[arg(value_name = "CONTEXT")]
    cluster_context: String,
    /// The kubeconfig that has CONTEXT [default: the same as for the engine's cluster]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The name that destinations use [default: CONTEXT]
    #[arg(long)]
    name: Option<String>,
    /// Store a token of this existing account, in place of the context's own credentials
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_account)]
    service_account: Option<(String, String)>,
    /// A label for cluster generators to select by; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_key_value)]
    labels: Vec<(String, String)>,
    /// An annotation for templates to read; may be repeated
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = parse_key_value)]
    annotations: Vec<(String, String)>,
    /// Keep the cluster for this project alone
    #[arg(long)]
    project: Option<String>,
    /// Allow only these namespaces of the cluster
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// With --namespaces, allow cluster-scoped objects too
    #[arg(long, requires = "namespaces")]
    cluster_resources: bool,
    /// Store credentials even if they are a cluster admin's
    #[arg(long)]
    allow_cluster_admin: bool,
    /// Replace the registration if there is one
    #[arg(long)]
    upsert: bool,
}

fn parse_account(text: &str) -> Result<(String, String), String> {
    parse_pair(text, '/')
}

fn parse_key_value(text: &str) -> Result<(String, String), String> {
    parse_pair(text, '=')
}

fn parse_pair(text: &str, separator: char) -> Result<(String, String), String> {
    match text.split_once(separator) {
        Some((first, second)) if !first.is_empty() => Ok((first.into(), second.into())),
        _ => Err(format!("expected two parts with `{separator}` between")),
    }
}

impl Add {
    /// `hub` is the engine's cluster, which `hub_connection` leads to, and `stored` its cluster
    /// Secrets.
    pub async fn run(
        self,
        hub_connection: &Connection,
        hub: &Cluster,
        namespace: &str,
        stored: &[Object],
    ) -> anyhow::Result<Outcome> {
        let spoke_connection = Connection {
            kubeconfig: self
                .cluster_kubeconfig
                .clone()
                .or(hub_connection.kubeconfig.clone()),
            context: Some(self.cluster_context.clone()),
        };
        let spoke = spoke_connection.config().await?;
        let server = spoke.cluster_url.to_string();
        let mut secret = self.secret(namespace, server.trim_end_matches('/'));
        let existing = find_existing(stored, &Registration::read(&secret));
        if let Some(existing) = existing
            && !self.upsert
        {
            bail!(
                "the Secret {} registers this name or server already; pass --upsert to replace it",
                existing.name()
            );
        }
        let config = secret_config(spoke, self.service_account.as_ref()).await?;
        secret.0["stringData"]["config"] = config.to_string().into();
        let registration = Registration::read(&secret);
        self.check_credentials(&connect(&registration, hub).await?)
            .await?;

        let write = Write::by(FIELD_MANAGER);
        if let Some(existing) = existing {
            secret.0["metadata"]["name"] = existing.name().into();
            secret.0["metadata"]["resourceVersion"] = existing.resource_version().into();
            hub.replace(&secrets(), &secret, write).await?;
        } else {
            hub.create(&secrets(), &secret, write).await?;
        }
        let result = format!(
            "Cluster '{}' added as {}",
            registration.server, registration.name
        );
        cli::print_line(printable(&result))?;
        Ok(Outcome::Success)
    }

    async fn check_credentials(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let is_admin = timeout(CLUSTER_TIMEOUT, is_admin(cluster))
            .await
            .context("the cluster does not answer")?
            .context("the cluster does not accept these credentials")?;
        ensure!(
            !is_admin || self.allow_cluster_admin,
            "these credentials are a cluster admin's, and the tenant engine should hold namespace \
             permissions only; pass --service-account NAMESPACE/NAME, or --allow-cluster-admin"
        );
        Ok(())
    }

    /// The cluster Secret, without its `config`.
    fn secret(&self, namespace: &str, server: &str) -> Object {
        let name = self.name.as_ref().unwrap_or(&self.cluster_context);
        let mut data = BTreeMap::from([("name", name.clone()), ("server", server.into())]);
        if let Some(project) = &self.project {
            data.insert("project", project.clone());
        }
        if !self.namespaces.is_empty() {
            data.insert("namespaces", self.namespaces.join(","));
        }
        if self.cluster_resources {
            data.insert("clusterResources", "true".into());
        }
        let stem: String = normalize(name).replace('.', "-").chars().take(40).collect();
        let digest = Digest::of(&(server, &self.project)).to_string();
        let secret_name = format!("cluster-{stem}-{}", &digest[..8]);
        let mut secret = Object(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": secret_name, "namespace": namespace},
            "stringData": data,
        }));
        for (key, value) in &self.labels {
            secret.set_label(key, value);
        }
        if let Some((key, value)) = SELECTOR.split_once('=') {
            secret.set_label(key, value);
        }
        for (key, value) in &self.annotations {
            secret.set_annotation(key, value);
        }
        secret
    }
}

/// The Secret that registers the same name or server, for the same project.
fn find_existing<'a>(stored: &'a [Object], new: &Registration) -> Option<&'a Object> {
    stored.iter().find(|secret| {
        let old = Registration::read(secret);
        old.project == new.project && (old.name == new.name || old.server == new.server)
    })
}

/// Whether a client may use every verb on every resource.
async fn is_admin(cluster: &Cluster) -> Result<bool, tandem_sync::Error> {
    let kind = Kind {
        namespaced: false,
        ..Kind::namespaced(
            "authorization.k8s.io/v1",
            "SelfSubjectAccessReview",
            "selfsubjectaccessreviews",
        )
    };
    let review = Object(json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "spec": {"resourceAttributes": {"verb": "*", "group": "*", "resource": "*"}},
    }));
    let answer = cluster
        .create(&kind, &review, Write::by(FIELD_MANAGER))
        .await?;
    Ok(answer.0["status"]["allowed"] == true)
}
