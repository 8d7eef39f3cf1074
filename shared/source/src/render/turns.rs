//! A limit on concurrency of which no one scope can take the whole.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Scopes, such as projects, need no registering.
pub struct Turns {
    all: Arc<Semaphore>,
    per_scope: usize,
    scopes: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Turns {
    pub(super) fn new(all: usize, per_scope: usize) -> Self {
        Self {
            all: Semaphore::new(all.max(1)).into(),
            per_scope: per_scope.max(1),
            scopes: Mutex::default(),
        }
    }

    /// Turns of which one scope can take all but one.
    pub fn among(all: usize) -> Self {
        Self::new(all, all.saturating_sub(1))
    }

    /// Waits for a turn, which lasts until it is dropped.
    pub async fn take(&self, scope: &str) -> [OwnedSemaphorePermit; 2] {
        let acquire = async |semaphore: Arc<Semaphore>| {
            semaphore.acquire_owned().await.expect("it is never closed")
        };
        [
            acquire(self.share(scope)).await,
            acquire(self.all.clone()).await,
        ]
    }

    fn share(&self, scope: &str) -> Arc<Semaphore> {
        let mut scopes = self.scopes.lock();
        scopes.retain(|_, share| share.strong_count() > 0);
        scopes
            .get(scope)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let share = Arc::new(Semaphore::new(self.per_scope));
                scopes.insert(scope.into(), Arc::downgrade(&share));
                share
            })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_busy_scope_leaves_a_turn_for_another_and_the_total_holds() {
        let turns = Turns::among(3);
        let held = [turns.take("busy").await, turns.take("busy").await];
        assert!(turns.take("busy").now_or_never().is_none());
        let other = turns.take("other").now_or_never();
        assert!(other.is_some() && turns.take("third").now_or_never().is_none());
        drop(held);
        assert!(turns.take("third").now_or_never().is_some());
    }
}
