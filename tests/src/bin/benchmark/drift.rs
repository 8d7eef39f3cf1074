//! How soon either engine undoes an edit to one of its ConfigMaps.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tandem_manifest::Object;
use tandem_sync::watch::WatchQuery;
use tandem_tests::sandbox::Sandbox;
use tokio::time::sleep;

use crate::{
    objects::{config_map, version},
    observer::Observer,
    report::{Report, median, millis, worst},
};

const REPAIRS: usize = 30;
const GAP: Duration = Duration::from_millis(30);

pub async fn observe(cluster: &Sandbox, config_map: &Object) -> Result<Observer> {
    let query = WatchQuery::new("v1", "ConfigMap", config_map.namespace()).named(config_map.name());
    let observer = Observer::start(cluster, query).await;
    // The watch opens after the list.
    sleep(GAP).await;
    observer
}

/// The time from the answer to an edit until a watch shows that it is undone.
pub async fn repair(cluster: &Sandbox, declared: &Object) -> Result<Duration> {
    let mut observer = observe(cluster, declared).await?;
    let editor = cluster.manager("kubectl-edit");
    editor
        .merge(
            "ConfigMap",
            declared.namespace(),
            declared.name(),
            json!({"data": {"version": "edited"}}),
        )
        .await?;
    let edited = Instant::now();
    observer.until(|it| version(it) == "edited").await?;
    Ok(observer
        .until(|it| version(it) == version(declared))
        .await?
        - edited)
}

/// Repairs by an idle engine, each beside one bare write.
pub async fn idle(
    report: &mut Report,
    engine: &str,
    cluster: &Sandbox,
    declared: impl Iterator<Item = &Object>,
) -> Result<()> {
    let mut writes = Vec::new();
    let mut repairs = Vec::new();
    let client = cluster.cluster_admin().await?.client();
    client
        .apply_object(&config_map("default", "baseline", "first"))
        .await?;
    for (round, declared) in declared.take(REPAIRS).enumerate() {
        let changed = config_map("default", "baseline", &round.to_string());
        sleep(GAP).await;
        let started = Instant::now();
        client.apply_object(&changed).await?;
        writes.push(started.elapsed());
        repairs.push(repair(cluster, declared).await?);
    }
    let write = median(&writes);
    let repair = median(&repairs);
    let times = repair.div_duration_f64(write);
    let measured = format!("{}, {times:.2}×", millis(repair));
    let beside = format!(
        "one write {}; worst of {} {}",
        millis(write),
        repairs.len(),
        millis(worst(&repairs))
    );
    Ok(report.row(
        format!("{engine}: drift repair"),
        measured,
        beside,
        "1.5×",
        times <= 1.5,
    )?)
}

pub fn report_busy(report: &mut Report, engine: &str, repairs: &[Duration]) -> Result<()> {
    let measured = format!("worst of {} {}", repairs.len(), millis(worst(repairs)));
    let beside = format!("median {}", millis(median(repairs)));
    let is_met = worst(repairs) < Duration::from_secs(1);
    Ok(report.row(
        format!("{engine}: drift repair during a full sync"),
        measured,
        beside,
        "1 s",
        is_met,
    )?)
}
