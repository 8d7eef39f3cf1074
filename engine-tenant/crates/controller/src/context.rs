//! What all controllers share.

use std::time::Duration;

use tandem_audit::Recorder;
use tandem_service::{election::Fence, events::Events};
use tandem_sync::{Cluster, InventoryIndex};
use tenant_state::{clusters::Clusters, retained::Retained, store::Store};

use crate::{integrations::Integrations, metrics::Metrics};

/// What the controller takes from the process, which outlives any one term as leader.
#[derive(Clone)]
pub struct Context {
    /// The engine's namespace.
    pub namespace: String,
    /// The engine's cluster, as its own account.
    pub hub: Cluster,
    /// The Applications and projects.
    pub store: Store,
    /// The destinations.
    pub clusters: Clusters,
    /// Sources, health checks and notifications.
    pub integrations: Integrations,
    /// The stored inventories.
    pub inventories: InventoryIndex,
    /// The data that has outlived its Applications.
    pub retained: Retained,
    /// The audit trail.
    pub audit: Recorder,
    /// Publishes Events.
    pub events: Events,
    /// The controllers' metrics.
    pub metrics: Metrics,
    /// How often sources are polled.
    pub poll: Duration,
    /// How long each wait of an operation may last, unless an Application says otherwise.
    pub wait_timeout: Duration,
}

impl Context {
    /// The same, with every write to any cluster refused while `fence` is closed.
    pub fn fenced(&self, fence: &Fence) -> Self {
        Self {
            hub: self.hub.fenced(fence.check()),
            clusters: self.clusters.fenced(fence),
            ..self.clone()
        }
    }
}
