//! The audit trail's metrics.

use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};

#[derive(Default)]
pub struct Metrics {
    pub records: Counter,
    pub lost_records: Counter,
    pub history_failures: Counter,
    pub sink_failures: Counter,
    pub undelivered_histories: Gauge,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("audit_records", "Audit records logged", &self.records),
            (
                "audit_lost_records",
                "Audit records dropped before the history or the sink had them",
                &self.lost_records,
            ),
            (
                "audit_history_failures",
                "Failed attempts to store audit records",
                &self.history_failures,
            ),
            (
                "audit_sink_failures",
                "Failed attempts to deliver audit records",
                &self.sink_failures,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register(
            "audit_undelivered_histories",
            "Resources with audit records that the sink has yet to get",
            self.undelivered_histories.clone(),
        );
    }
}
