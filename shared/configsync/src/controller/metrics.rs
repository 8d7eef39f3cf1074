//! The controller's Prometheus metrics. Each has the label `sync`: the RootSync's name, or the
//! RepoSync's `namespace/name`.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::rootsync::{Status, conditions};

type Labels = Vec<(&'static str, String)>;
/// A gauge whose value is read from a RootSync's status.
struct StatusGauge {
    name: &'static str,
    help: &'static str,
    read: fn(&Status) -> usize,
}

const GAUGES: [StatusGauge; 9] = [
    StatusGauge {
        name: "objects",
        help: "Objects in the inventory",
        read: |status| status.objects,
    },
    StatusGauge {
        name: "stalled",
        help: "Whether the newest commit cannot be synced",
        read: |status| status.is(conditions::STALLED).into(),
    },
    StatusGauge {
        name: "paused",
        help: "Whether syncing and repair are paused",
        read: |status| status.is(conditions::PAUSED).into(),
    },
    StatusGauge {
        name: "errors",
        help: "Errors in the status",
        read: Status::error_count,
    },
    StatusGauge {
        name: "waiting_objects",
        help: "Objects that wait for others",
        read: |status| status.waiting.total,
    },
    StatusGauge {
        name: "unhealthy_objects",
        help: "Declared objects that are not healthy",
        read: |status| status.unhealthy.total,
    },
    StatusGauge {
        name: "drifted_objects",
        help: "Objects whose drift is reported and not reverted",
        read: |status| status.drifted.total,
    },
    StatusGauge {
        name: "fights",
        help: "Objects that another writer keeps changing",
        read: |status| status.fights.total,
    },
    StatusGauge {
        name: "held_deletions",
        help: "Deletions that wait for approval",
        read: |status| match &status.held_deletions {
            Some(deletions) => deletions.held.total,
            None => 0,
        },
    },
];

/// What was done about drift.
#[derive(Clone, Copy)]
pub enum DriftAction {
    Reverted,
    Reported,
}

impl DriftAction {
    fn label(self) -> &'static str {
        match self {
            Self::Reverted => "reverted",
            Self::Reported => "reported",
        }
    }
}

#[derive(Clone, Default)]
pub struct Metrics {
    gauges: [Family<Labels, Gauge>; GAUGES.len()],
    operations: Family<Labels, Counter>,
    drift: Family<Labels, Counter>,
}

/// One RootSync's series. Its gauges are removed when it is deleted, or when this process stops
/// leading.
pub struct Series {
    metrics: Metrics,
    sync: String,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry, prefix: &str) {
        let registry = registry.sub_registry_with_prefix(prefix);
        for (gauge, family) in GAUGES.iter().zip(&self.gauges) {
            registry.register(gauge.name, gauge.help, family.clone());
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
        for action in [DriftAction::Reverted, DriftAction::Reported] {
            self.drift
                .get_or_create(&series.labels_with(action.label()))
                .inc_by(0);
        }
        series
    }
}

impl Series {
    fn labels(&self) -> Labels {
        vec![("sync", self.sync.clone())]
    }

    fn labels_with(&self, action: &str) -> Labels {
        vec![("sync", self.sync.clone()), ("action", action.into())]
    }

    pub fn count_operation(&self, action: &str) {
        self.metrics
            .operations
            .get_or_create(&self.labels_with(action))
            .inc();
    }

    pub fn count_drift(&self, action: DriftAction) {
        self.metrics
            .drift
            .get_or_create(&self.labels_with(action.label()))
            .inc();
    }

    pub fn set_gauges(&self, status: &Status) {
        for (gauge, family) in GAUGES.iter().zip(&self.metrics.gauges) {
            let value = (gauge.read)(status).try_into().unwrap_or(i64::MAX);
            family.get_or_create(&self.labels()).set(value);
        }
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        for family in &self.metrics.gauges {
            family.remove(&self.labels());
        }
    }
}
