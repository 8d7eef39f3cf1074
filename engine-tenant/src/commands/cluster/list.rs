//! `engine-tenant cluster list`, which also tests each cluster's credentials.

use std::collections::BTreeMap;

use anyhow::Context;
use futures::future::join_all;
use serde::Serialize;
use tandem_manifest::Object;
use tandem_service::cli::{self, Outcome, Output, Table};
use tandem_sync::Cluster;
use tenant_model::cluster::{Registration, SELECTOR, registered};
use tokio::time::timeout;

use super::{CLUSTER_TIMEOUT, connect};

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    server: &'a str,
    project: &'a str,
    namespaces: &'a [String],
    labels: BTreeMap<&'a str, &'a str>,
    auth: &'static str,
    status: &'static str,
    version: String,
    message: String,
}

pub async fn list(hub: &Cluster, stored: &[Object], output: Output) -> anyhow::Result<Outcome> {
    let clusters = registered(stored);
    let rows = join_all(clusters.iter().map(|cluster| probe(cluster, hub))).await;
    if let Some(format) = output.format {
        format.print(&rows)?;
        return Ok(Outcome::Success);
    }
    let mut table = Table::new([
        "NAME", "SERVER", "PROJECT", "AUTH", "STATUS", "VERSION", "LABELS", "MESSAGE",
    ]);
    for row in &rows {
        let labels: Vec<_> = row
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        table.row([
            row.name,
            row.server,
            row.project,
            row.auth,
            row.status,
            &row.version,
            &labels.join(","),
            &row.message,
        ]);
    }
    cli::print(table)?;
    Ok(Outcome::Success)
}

/// A cluster's row, with the result of connecting to it.
async fn probe<'a>(cluster: &'a Registration, hub: &Cluster) -> Row<'a> {
    let access = cluster.access.as_ref().ok().and_then(Option::as_ref);
    let labels = cluster
        .labels
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .filter(|label| Some(*label) != SELECTOR.split_once('='));
    let mut row = Row {
        name: &cluster.name,
        server: &cluster.server,
        project: &cluster.project,
        namespaces: &cluster.namespaces,
        labels: labels.collect(),
        auth: access.map_or("", |access| access.method().name()),
        status: "Unknown",
        version: String::new(),
        message: String::new(),
    };
    // Listing must not run, on a person's machine, a program that someone else has named.
    if access.is_some_and(|access| access.runs_program()) {
        row.message = "only the engine runs credential plugins".into();
        return row;
    }
    match server_version(cluster, hub).await {
        Ok(version) => {
            row.status = "Successful";
            row.version = version;
        }
        Err(error) => {
            row.status = "Failed";
            row.message = error.to_string();
        }
    }
    row
}

async fn server_version(cluster: &Registration, hub: &Cluster) -> anyhow::Result<String> {
    let client = connect(cluster, hub).await?;
    let version = timeout(CLUSTER_TIMEOUT, client.get_path("/version"))
        .await
        .context("no answer")??;
    Ok(version["gitVersion"]
        .as_str()
        .unwrap_or_default()
        .to_owned())
}
