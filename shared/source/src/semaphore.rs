//! A limit on concurrency that is fair among scopes, such as projects.
//!
//! It gives two guarantees:
//!
//! - A scope holds no more than its share of the permits, so one whose work hangs leaves room for
//!   the others.
//! - The scopes that wait are served round-robin, so a scope with a long queue delays another by
//!   one permit at most.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// See the module's description. Scopes need not be registered, and cost nothing while idle.
pub struct FairSemaphore {
    total: Arc<Semaphore>,
    per_scope: usize,
    scopes: Mutex<HashMap<String, Weak<Scope>>>,
}

struct Scope {
    share: Arc<Semaphore>,
    /// Held while waiting for [`FairSemaphore::total`], so that a scope has one place in its queue.
    place_in_queue: tokio::sync::Mutex<()>,
}

/// One permit of a [`FairSemaphore`], which is returned when this is dropped.
pub struct FairPermit {
    _of_share: OwnedSemaphorePermit,
    _of_total: OwnedSemaphorePermit,
    _scope: Arc<Scope>,
}

impl FairSemaphore {
    /// A semaphore with `total` permits, of which one scope can hold `per_scope`. Both are raised
    /// to at least 1.
    pub fn new(total: usize, per_scope: usize) -> Self {
        Self {
            total: Arc::new(Semaphore::new(total.max(1))),
            per_scope: per_scope.max(1),
            scopes: Mutex::default(),
        }
    }

    /// A semaphore of which one scope can hold all permits but one.
    pub fn reserving_one(total: usize) -> Self {
        Self::new(total, total.saturating_sub(1))
    }

    /// Waits for a permit. The caller must keep polling the future or drop it, because the rest of
    /// its scope waits behind it.
    pub async fn acquire(&self, scope: &str) -> FairPermit {
        let scope = self.get_or_add_scope(scope);
        let of_share = acquire_from(&scope.share).await;
        let of_total = {
            let _place = scope.place_in_queue.lock().await;
            acquire_from(&self.total).await
        };
        FairPermit {
            _of_share: of_share,
            _of_total: of_total,
            _scope: scope,
        }
    }

    fn get_or_add_scope(&self, name: &str) -> Arc<Scope> {
        let mut scopes = self.scopes.lock();
        scopes.retain(|_, scope| scope.strong_count() > 0);
        if let Some(scope) = scopes.get(name).and_then(Weak::upgrade) {
            return scope;
        }
        let scope = Arc::new(Scope {
            share: Arc::new(Semaphore::new(self.per_scope)),
            place_in_queue: tokio::sync::Mutex::default(),
        });
        scopes.insert(name.into(), Arc::downgrade(&scope));
        scope
    }
}

async fn acquire_from(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    let permit = semaphore.clone().acquire_owned().await;
    permit.expect("it is never closed")
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_busy_scope_leaves_a_permit_for_another_and_the_total_holds() {
        let semaphore = FairSemaphore::reserving_one(3);
        let held = [
            semaphore.acquire("busy").await,
            semaphore.acquire("busy").await,
        ];
        assert!(semaphore.acquire("busy").now_or_never().is_none());
        let other = semaphore.acquire("other").now_or_never();
        assert!(other.is_some());
        assert!(semaphore.acquire("third").now_or_never().is_none());
        drop(held);
        assert!(semaphore.acquire("third").now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_long_queue_in_one_scope_delays_another_by_one_permit() {
        let semaphore = FairSemaphore::new(2, 10);
        let held = [semaphore.acquire("a").await, semaphore.acquire("b").await];
        let mut queue: Vec<_> = (0..10).map(|_| semaphore.acquire("busy").boxed()).collect();
        for waiter in &mut queue {
            assert!(waiter.now_or_never().is_none());
        }
        let mut single = semaphore.acquire("single").boxed();
        assert!((&mut single).now_or_never().is_none());
        drop(held);
        assert!(single.now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_waiter_that_is_dropped_gives_its_place_to_the_next_of_its_scope() {
        let semaphore = FairSemaphore::new(1, 2);
        let held = semaphore.acquire("other").await;
        let mut first = semaphore.acquire("shop").boxed();
        let mut second = semaphore.acquire("shop").boxed();
        assert!((&mut first).now_or_never().is_none());
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        drop(held);
        assert!(second.now_or_never().is_some());
    }

    #[tokio::test]
    async fn an_idle_scope_is_forgotten() {
        let semaphore = FairSemaphore::new(1, 1);
        for scope in ["a", "b", "c"] {
            semaphore.acquire(scope).await;
        }
        assert_eq!(semaphore.scopes.lock().len(), 1);
    }
}
