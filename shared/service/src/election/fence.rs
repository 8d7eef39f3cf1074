//! Tells a writer whether its Lease still holds, without waiting for the task that renews it to be
//! scheduled.

use std::{sync::Arc, time::SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Open during a term. Clones are the same fence.
///
/// The term's end is kept by both clocks: the monotonic one stops while the machine is suspended,
/// and the wall clock can be set back.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Deadline>>>);

#[derive(Clone, Copy)]
struct Deadline {
    monotonic: Instant,
    wall_clock: SystemTime,
}

impl Fence {
    /// A check to make just before each write.
    pub fn check(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let fence = self.clone();
        move || {
            fence.0.lock().is_some_and(|deadline| {
                Instant::now() < deadline.monotonic && SystemTime::now() < deadline.wall_clock
            })
        }
    }

    pub(super) fn open_until(&self, ends: Instant) {
        *self.0.lock() = Some(Deadline {
            monotonic: ends,
            wall_clock: SystemTime::now() + ends.saturating_duration_since(Instant::now()),
        });
    }

    pub(super) fn close(&self) {
        *self.0.lock() = None;
    }
}
