//! The root engine's Prometheus metrics. Each has the label `sync`, the RootSync's name.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::rootsync::{Status, conditions};

type Labels = Vec<(&'static str, String)>;
type Reading = fn(&Status) -> usize;

const GAUGES: [(&str, &str, Reading); 9] = [
    ("objects", "Objects in the inventory", |status| {
        status.objects
    }),
    (
        "stalled",
        "Whether the newest commit cannot be synced",
        |status| holds(status, conditions::STALLED),
    ),
    (
        "paused",
        "Whether syncing and repair are paused",
        |status| holds(status, conditions::PAUSED),
    ),
    ("errors", "Errors in the status", Status::error_count),
    (
        "waiting_objects",
        "Objects that wait for others",
        |status| status.waiting.total,
    ),
    (
        "unhealthy_objects",
        "Declared objects that are not healthy",
        |status| status.unhealthy.total,
    ),
    (
        "drifted_objects",
        "Objects whose drift is reported and not reverted",
        |status| status.drifted.total,
    ),
    (
        "fights",
        "Objects that another writer keeps changing",
        |status| status.fights.total,
    ),
    (
        "held_deletions",
        "Deletions that wait for approval",
        |status| {
            status
                .held_deletions
                .as_ref()
                .map_or(0, |deletions| deletions.held.total)
        },
    ),
];
const DRIFT_ACTIONS: [&str; 2] = ["reverted", "reported"];

fn holds(status: &Status, condition: &str) -> usize {
    status.holding(condition).is_some().into()
}

#[derive(Clone, Default)]
pub struct Metrics {
    gauges: [Family<Labels, Gauge>; GAUGES.len()],
    operations: Family<Labels, Counter>,
    drift: Family<Labels, Counter>,
}

/// One RootSync's series. Its gauges go when it does, or when this process stops leading.
pub struct Series {
    metrics: Metrics,
    sync: String,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("root");
        for ((name, help, _), family) in GAUGES.iter().zip(&self.gauges) {
            registry.register(*name, *help, family.clone());
        }
        registry.register(
            "operations",
            "Objects applied, pruned or released for a commit",
            self.operations.clone(),
        );
        registry.register(
            "drift",
            "Changes that others made to managed objects",
            self.drift.clone(),
        );
    }

    pub fn series(&self, sync: &str) -> Series {
        let series = Series {
            metrics: self.clone(),
            sync: sync.into(),
        };
        // A series that starts at zero lets `increase()` see the first drift.
        DRIFT_ACTIONS
            .iter()
            .for_each(|action| drop(self.drift.get_or_create(&series.labels(Some(action)))));
        series
    }
}

impl Series {
    fn labels(&self, action: Option<&str>) -> Labels {
        [("sync", self.sync.clone())]
            .into_iter()
            .chain(action.map(|action| ("action", action.into())))
            .collect()
    }

    pub fn count_operation(&self, action: &str) {
        self.metrics
            .operations
            .get_or_create(&self.labels(Some(action)))
            .inc();
    }

    pub fn count_drift(&self, action: &str) {
        self.metrics
            .drift
            .get_or_create(&self.labels(Some(action)))
            .inc();
    }

    pub fn show(&self, status: &Status) {
        for ((.., read), family) in GAUGES.iter().zip(&self.metrics.gauges) {
            family
                .get_or_create(&self.labels(None))
                .set(read(status).try_into().unwrap_or(i64::MAX));
        }
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        for family in &self.metrics.gauges {
            family.remove(&self.labels(None));
        }
    }
}
