//! The metrics and Events for those of a set's conditions that need a person's attention.

use tandem_manifest::Object;
use tandem_service::events::{Event, Events, reference};
use tenant_model::applicationset::{
    ApplicationSet,
    status::{ConditionKind, Status},
};

use super::SetKey;
use crate::metrics::Metrics;

/// The conditions that need a person's attention.
pub const ALERTS: [ConditionKind; 3] = [
    ConditionKind::ErrorOccurred,
    ConditionKind::DeletionHeld,
    ConditionKind::RolloutStalled,
];

/// One set's series, which are removed when this is dropped.
pub struct AlertMetrics {
    metrics: Metrics,
    series: [Vec<(&'static str, String)>; ALERTS.len()],
}

impl AlertMetrics {
    pub fn new(metrics: &Metrics, key: &SetKey) -> Self {
        let labels = |kind: ConditionKind| {
            vec![
                ("namespace", key.namespace.clone()),
                ("name", key.name.clone()),
                ("type", kind.to_string()),
            ]
        };
        Self {
            metrics: metrics.clone(),
            series: ALERTS.map(labels),
        }
    }

    pub fn show(&self, set: &ApplicationSet) {
        for (kind, labels) in ALERTS.iter().zip(&self.series) {
            let gauge = self.metrics.set_conditions.get_or_create(labels);
            gauge.set(set.has_condition(kind).into());
        }
    }
}

impl Drop for AlertMetrics {
    fn drop(&mut self) {
        for labels in &self.series {
            self.metrics.set_conditions.remove(labels);
        }
    }
}

/// Publishes an Event for each alert that is new, and for the end of a rollout.
pub fn announce(events: &Events, set: &Object, before: &Status, after: &Status) {
    for kind in &ALERTS {
        if before.true_condition(kind).is_none()
            && let Some(condition) = after.true_condition(kind)
        {
            events.publish(Event::warning(
                reference(set),
                kind.to_string(),
                &condition.message,
            ));
        }
    }
    let rollout = after.rollout.as_ref();
    let is_complete = rollout.is_some_and(|rollout| rollout.step.is_none());
    if is_complete
        && before
            .true_condition(&ConditionKind::RolloutProgressing)
            .is_some()
    {
        events.publish(Event::normal(
            reference(set),
            "RolloutComplete",
            "every step has passed",
        ));
    }
}
