//! Bounds the histories of resources that no longer exist. Each team has its own bound, so one
//! that creates and deletes Applications all day pushes out nobody else's history.

use std::collections::{BTreeSet, HashSet};

use tandem_manifest::{Object, ObjectId};
use tandem_sync::{Cluster, Error, Propagation};
use tracing::info;

use crate::storage::{self, LABEL, Summary, TEAM_LABEL, UNDELIVERED};

/// How many histories of deleted resources are kept for each team.
const KEPT: usize = 100;
/// A team's are counted when a process creates its first history for it, and then once in this
/// many.
pub const CREATIONS_BETWEEN_CLEANUPS: usize = 20;

/// A history's ConfigMap, with only its metadata.
type Listed = (Object, Summary);

/// Deletes the oldest of a team's histories of deleted resources, if there are too many.
pub async fn clean_up(
    cluster: &Cluster,
    namespace: &str,
    team: &str,
    has_sink: bool,
) -> Result<(), Error> {
    let kind = storage::kind();
    let selector = format!("{TEAM_LABEL}={team}");
    let mut histories: Vec<Listed> = Vec::new();
    let add = |config_map: Object| {
        if let Some(summary) = Summary::of(&config_map) {
            histories.push((config_map, summary));
        }
    };
    cluster
        .list_metadata(&kind, namespace, &[("labelSelector", &selector)], add)
        .await?;
    if histories.len() <= KEPT {
        return Ok(());
    }
    let existing = existing_resources(cluster, &histories).await?;
    for (config_map, summary) in surplus(histories, &existing, has_sink) {
        let deleted = cluster.delete(&kind, &config_map, Propagation::Background);
        match deleted.await {
            Ok(_) => info!(resource = %summary.resource.id(), "removed an old audit history"),
            // It has a new record.
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn existing_resources(
    cluster: &Cluster,
    histories: &[Listed],
) -> Result<HashSet<ObjectId>, Error> {
    let mut listed = BTreeSet::new();
    let mut existing = HashSet::new();
    for (_, Summary { resource, .. }) in histories {
        if listed.insert((&resource.kind, &resource.namespace)) {
            let add = |object: Object| {
                existing.insert(object.id());
            };
            cluster
                .list_metadata(&resource.api_kind(), &resource.namespace, &[], add)
                .await?;
        }
    }
    Ok(existing)
}

fn surplus(
    mut histories: Vec<Listed>,
    existing: &HashSet<ObjectId>,
    has_sink: bool,
) -> Vec<Listed> {
    histories.retain(|(_, summary)| !existing.contains(&summary.resource.id()));
    histories.sort_by_key(|(_, summary)| summary.newest);
    histories.truncate(histories.len().saturating_sub(KEPT));
    histories.retain(|(config_map, _)| !has_sink || config_map.label(LABEL) != Some(UNDELIVERED));
    histories
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::record::Resource;

    #[test]
    fn the_oldest_are_removed_unless_their_resource_exists_or_a_sink_waits() {
        let history = |number: i64| {
            let state = if number == 1 {
                UNDELIVERED
            } else {
                "delivered"
            };
            let summary = Summary {
                resource: Resource {
                    name: number.to_string(),
                    ..Resource::default()
                },
                newest: Timestamp::from_second(number).ok(),
            };
            let config_map = Object(json!({"metadata": {"labels": {LABEL: state}}}));
            (config_map, summary)
        };
        let histories = Vec::from_iter((0..104).rev().map(history));
        let existing = HashSet::from([history(0).1.resource.id()]);
        for (has_sink, expected) in [(false, &["1", "2", "3"][..]), (true, &["2", "3"])] {
            let removed = surplus(histories.clone(), &existing, has_sink).into_iter();
            let names = Vec::from_iter(removed.map(|(_, summary)| summary.resource.name));
            assert_eq!(names, expected);
        }
    }
}
