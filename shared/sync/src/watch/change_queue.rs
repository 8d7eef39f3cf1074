//! The queue through which the shared watches wake one applier.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use tandem_manifest::ObjectId;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::completion::RunState;

/// Collects the objects that changed for one applier.
#[derive(Default)]
pub(crate) struct ChangeQueue {
    changed: Mutex<Option<BTreeSet<ObjectId>>>,
    /// When something changes that no event will report.
    timer: Mutex<Option<Instant>>,
    notify: Notify,
    /// The UID and last state of each deleted object that had a time to live, until the inventory
    /// has them.
    pub(crate) deleted_runs: Mutex<HashMap<ObjectId, (String, RunState)>>,
    /// The objects that have appeared with the owner's ownership markers, until it has found them
    /// in its inventory.
    pub(crate) newly_marked: Mutex<BTreeSet<ObjectId>>,
}

impl ChangeQueue {
    /// Wakes the applier, even if there are no `ids`.
    pub(crate) fn wake(&self, ids: impl IntoIterator<Item = ObjectId>) {
        self.changed.lock().get_or_insert_default().extend(ids);
        self.notify.notify_one();
    }

    /// Wakes the applier at `time` or earlier. Only the earliest time is kept, so whoever is woken
    /// must call this again for any later time.
    pub(crate) fn wake_by(&self, time: Instant) {
        let mut timer = self.timer.lock();
        if timer.is_none_or(|earliest| time < earliest) {
            *timer = Some(time);
            self.notify.notify_one();
        }
    }

    pub(crate) async fn wait(&self) -> BTreeSet<ObjectId> {
        loop {
            let expired = self.timer.lock().take_if(|time| *time <= Instant::now());
            if expired.is_some() {
                self.changed.lock().get_or_insert_default();
            }
            if let Some(changed) = self.changed.lock().take() {
                return changed;
            }
            let timer = *self.timer.lock();
            match timer {
                Some(time) => timeout_at(time, self.notify.notified())
                    .await
                    .unwrap_or_default(),
                None => self.notify.notified().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_waiter_is_woken_at_the_earliest_time_even_if_that_is_set_later() {
        let queue = ChangeQueue::default();
        let start = Instant::now();
        queue.wake_by(start + Duration::from_secs(30));
        let set_sooner = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            queue.wake_by(start + Duration::from_secs(5));
            queue.wake_by(start + Duration::from_secs(9));
        };
        assert!(tokio::join!(queue.wait(), set_sooner).0.is_empty());
        assert_eq!(start.elapsed().as_secs(), 5);
    }
}
