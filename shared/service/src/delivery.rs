//! Counts the results of delivering messages that are sent in the background, where no caller sees
//! a failure.

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

#[derive(Clone, Copy)]
pub(crate) enum DeliveryResult {
    Sent,
    Failed,
    /// The queue was full.
    Dropped,
}

#[derive(Clone, Default)]
pub(crate) struct DeliveryCounter(Family<[(&'static str, &'static str); 1], Counter>);

impl DeliveryCounter {
    pub(crate) fn register(&self, registry: &mut Registry, name: &str, help: &str) {
        // A series that starts at zero lets `increase()` see the first failure.
        for result in [
            DeliveryResult::Sent,
            DeliveryResult::Failed,
            DeliveryResult::Dropped,
        ] {
            self.counter(result);
        }
        registry.register(name, help, self.0.clone());
    }

    pub(crate) fn counter(&self, result: DeliveryResult) -> Counter {
        let label = match result {
            DeliveryResult::Sent => "sent",
            DeliveryResult::Failed => "failed",
            DeliveryResult::Dropped => "dropped",
        };
        self.0.get_or_create(&[("result", label)]).clone()
    }
}
