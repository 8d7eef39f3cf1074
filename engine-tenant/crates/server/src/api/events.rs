//! The Kubernetes Events about an Application and about its objects.

use std::collections::BTreeSet;

use tandem_manifest::Object;
use tandem_sync::Kind;
use url::form_urlencoded;

use super::{
    Result, Session,
    apps::{App, without_managed_fields},
    filter::ObjectFilter,
    tree::Tree,
};

/// How many of the latest Events are shown.
const MAX_EVENTS: usize = 500;

impl Tree {
    /// The Events about the objects that match `filter`.
    pub async fn events(&self, filter: &ObjectFilter) -> Result<Vec<Object>> {
        let mut uids = BTreeSet::new();
        let mut namespaces = BTreeSet::new();
        for node in &self.nodes {
            if filter.matches_object(&node.object) {
                uids.insert(node.object.uid());
                namespaces.insert(node.object.namespace());
            }
        }
        // A cluster-scoped object must not lead to a list across all namespaces.
        namespaces.remove("");
        let kind = Kind::namespaced("v1", "Event", "events");
        let mut events = Vec::new();
        for namespace in namespaces {
            let keep = |event: Object| {
                if uids.contains(event.text("/involvedObject/uid")) {
                    events.push(event);
                }
                if events.len() > 2 * MAX_EVENTS {
                    events = latest(std::mem::take(&mut events));
                }
            };
            self.cluster.list_each(&kind, namespace, &[], keep).await?;
        }
        Ok(latest(events))
    }
}

impl Session {
    /// The Events about the Application itself.
    pub async fn own_events(&self, app: &App) -> Result<Vec<Object>> {
        let uid: String = form_urlencoded::byte_serialize(app.uid().as_bytes()).collect();
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=involvedObject.uid%3D{uid}",
            app.namespace()
        );
        let list = Object(self.hub.get_path(&path).await?);
        Ok(latest(
            list.list("/items").iter().cloned().map(Object).collect(),
        ))
    }
}

/// When an Event last happened.
pub fn time_of(event: &Object) -> &str {
    let fields = [
        "/series/lastObservedTime",
        "/lastTimestamp",
        "/eventTime",
        "/metadata/creationTimestamp",
    ];
    fields
        .iter()
        .map(|field| event.text(field))
        .find(|time| !time.is_empty())
        .unwrap_or_default()
}

/// The newest of some Events, oldest first.
pub fn latest(mut events: Vec<Object>) -> Vec<Object> {
    events.sort_by(|a, b| time_of(a).cmp(time_of(b)));
    events
        .drain(events.len().saturating_sub(MAX_EVENTS)..)
        .map(without_managed_fields)
        .collect()
}
