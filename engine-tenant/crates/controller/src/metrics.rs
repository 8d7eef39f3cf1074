//! Metrics for each Application.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tenant_model::application::{
    AppKey,
    status::{Phase, Status},
};

type Labels = Vec<(&'static str, String)>;

/// Clones share the series.
#[derive(Clone)]
pub struct Metrics {
    info: Family<Labels, Gauge>,
    conditions: Family<Labels, Gauge>,
    syncs: Family<Labels, Counter>,
    repairs: Family<Labels, Counter>,
    retained: Family<Labels, Gauge>,
    /// How long one reconcile of an Application takes.
    pub reconcile_seconds: Histogram,
    /// The conditions of ApplicationSets that need a person's attention.
    pub set_conditions: Family<Labels, Gauge>,
}

impl Metrics {
    /// Adds the metrics to a registry.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            info: Family::default(),
            conditions: Family::default(),
            syncs: Family::default(),
            repairs: Family::default(),
            retained: Family::default(),
            reconcile_seconds: Histogram::new(exponential_buckets(0.001, 4.0, 9)),
            set_conditions: Family::default(),
        };
        registry.register(
            "app_info",
            "Each Application's sync status and health",
            metrics.info.clone(),
        );
        registry.register(
            "app_condition",
            "Each Application's conditions",
            metrics.conditions.clone(),
        );
        registry.register(
            "app_sync",
            "Operations that have ended",
            metrics.syncs.clone(),
        );
        registry.register(
            "app_drift_reverted",
            "Objects that self-heal has repaired",
            metrics.repairs.clone(),
        );
        registry.register(
            "app_reconcile_seconds",
            "How long one reconcile of an Application takes",
            metrics.reconcile_seconds.clone(),
        );
        registry.register(
            "retained_objects",
            "Data that has outlived its Application",
            metrics.retained.clone(),
        );
        registry.register(
            "appset_condition",
            "Each ApplicationSet's conditions that need attention",
            metrics.set_conditions.clone(),
        );
        metrics
    }

    /// The series of the retained objects.
    pub fn retained(&self) -> RetainedMetrics {
        RetainedMetrics(self.retained.clone())
    }

    /// One Application's series.
    pub fn of(&self, key: &AppKey) -> AppMetrics {
        let identity = vec![
            ("namespace", key.namespace.clone()),
            ("name", key.name.clone()),
        ];
        AppMetrics {
            all: self.clone(),
            identity,
            shown: Mutex::default(),
        }
    }
}

/// The series of the retained objects, which are removed when this is dropped.
pub struct RetainedMetrics(Family<Labels, Gauge>);

impl RetainedMetrics {
    /// Shows each project's count in place of the last.
    pub fn show(&self, counts: BTreeMap<String, i64>) {
        self.0.clear();
        for (project, count) in counts {
            self.0
                .get_or_create(&vec![("project", label_value(&project))])
                .set(count);
        }
    }
}

impl Drop for RetainedMetrics {
    fn drop(&mut self) {
        self.0.clear();
    }
}

/// The encoder does not escape values, and a project's name in a spec can be any text.
fn label_value(text: &str) -> String {
    text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c),
        "_",
    )
}

/// One Application's series, which are removed when this is dropped.
pub struct AppMetrics {
    all: Metrics,
    identity: Labels,
    shown: Mutex<Vec<Labels>>,
}

impl AppMetrics {
    fn labels(&self, more: impl IntoIterator<Item = (&'static str, String)>) -> Labels {
        self.identity.iter().cloned().chain(more).collect()
    }

    fn phase_labels(&self, phase: Phase) -> Labels {
        self.labels([("phase", phase.to_string())])
    }

    /// Shows a status in place of the last.
    pub fn show(&self, project: &str, status: &Status) {
        let health = status
            .health
            .as_ref()
            .map_or("Unknown".into(), |health| health.status.to_string());
        let project = label_value(project);
        let sync = status.sync.status.to_string();
        let info = self.labels([
            ("project", project),
            ("sync_status", sync),
            ("health_status", health),
        ]);
        let conditions = status
            .conditions
            .iter()
            .map(|condition| self.labels([("type", condition.kind.to_string())]));
        let series: Vec<_> = [info].into_iter().chain(conditions).collect();
        self.all.info.get_or_create(&series[0]).set(1);
        for condition in &series[1..] {
            self.all.conditions.get_or_create(condition).set(1);
        }
        self.keep_only(series);
    }

    fn keep_only(&self, series: Vec<Labels>) {
        let mut shown = self.shown.lock();
        for old in shown.iter().filter(|old| !series.contains(old)) {
            self.all.info.remove(old);
            self.all.conditions.remove(old);
        }
        *shown = series;
    }

    /// Counts an operation that has ended.
    pub fn count_ended_operation(&self, phase: Phase) {
        self.all
            .syncs
            .get_or_create(&self.phase_labels(phase))
            .inc();
    }

    /// Counts a repair.
    pub fn count_repair(&self) {
        self.all.repairs.get_or_create(&self.identity).inc();
    }
}

impl Drop for AppMetrics {
    fn drop(&mut self) {
        self.keep_only(Vec::new());
        self.all.repairs.remove(&self.identity);
        for phase in [Phase::Succeeded, Phase::Failed, Phase::Error] {
            self.all.syncs.remove(&self.phase_labels(phase));
        }
    }
}
