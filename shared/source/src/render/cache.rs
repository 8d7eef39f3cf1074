//! A bounded cache of bytes, in which callers that want one key at one time share the work. No
//! failure stays in it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tandem_manifest::Digest;
use tokio::sync::OnceCell;

/// What a slot counts for besides its content, so that empty results cannot pile up.
const SLOT_BYTES: usize = 256;

type Cell<E, V> = Arc<OnceCell<Result<V, E>>>;

/// A value is weighed by its bytes.
pub(super) struct Cache<E, V = Arc<[u8]>> {
    capacity: usize,
    slots: Mutex<HashMap<Digest, Slot<E, V>>>,
}

struct Slot<E, V> {
    cell: Cell<E, V>,
    started: Instant,
    used: Instant,
}

impl<E: Clone, V: AsRef<[u8]> + Clone> Cache<E, V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            slots: Mutex::default(),
        }
    }

    /// The bytes for `key` from work that started less than `max_age` ago, or else from `make`.
    pub async fn get(
        &self,
        key: Digest,
        max_age: Duration,
        make: impl Future<Output = Result<impl Into<V>, E>>,
    ) -> Result<V, E> {
        let cell = self.cell(key, max_age);
        if let Some(Ok(bytes)) = cell.get() {
            return Ok(bytes.clone());
        }
        let result = cell
            .get_or_init(|| async { make.await.map(Into::into) })
            .await
            .clone();
        self.trim();
        result
    }

    /// What is there for `key`, however old.
    pub fn peek(&self, key: Digest) -> Option<V> {
        let mut slots = self.slots.lock();
        let slot = slots.get_mut(&key)?;
        slot.used = Instant::now();
        slot.cell.get()?.clone().ok()
    }

    /// Sets what is there for `key`.
    pub fn put(&self, key: Digest, value: V) {
        let now = Instant::now();
        let slot = Slot {
            cell: Arc::new(OnceCell::new_with(Some(Ok(value)))),
            started: now,
            used: now,
        };
        let is_new = self.slots.lock().insert(key, slot).is_none();
        if is_new {
            self.trim();
        }
    }

    /// Makes the next caller for `key` do the work again.
    pub fn forget(&self, key: Digest) {
        self.slots.lock().remove(&key);
    }

    fn cell(&self, key: Digest, max_age: Duration) -> Cell<E, V> {
        let now = Instant::now();
        let fresh = || Slot {
            cell: Cell::default(),
            started: now,
            used: now,
        };
        let mut slots = self.slots.lock();
        let slot = slots.entry(key).or_insert_with(fresh);
        if now - slot.started >= max_age || matches!(slot.cell.get(), Some(Err(_))) {
            *slot = fresh();
        }
        slot.used = now;
        slot.cell.clone()
    }

    /// Drops failures, abandoned work and whatever could never fit, and then the least recently
    /// used.
    fn trim(&self) {
        let weight =
            |slot: &Slot<E, V>| Some(SLOT_BYTES + slot.cell.get()?.as_ref().ok()?.as_ref().len());
        let mut slots = self.slots.lock();
        slots.retain(|_, slot| match slot.cell.initialized() {
            true => weight(slot).is_some_and(|weight| weight <= self.capacity),
            false => Arc::strong_count(&slot.cell) > 1,
        });
        let mut held: Vec<_> = slots
            .iter()
            .filter_map(|(key, slot)| Some((slot.used, weight(slot)?, *key)))
            .collect();
        held.sort_unstable();
        let mut total = 0;
        for (_, weight, key) in held.into_iter().rev() {
            total += weight;
            if total > self.capacity {
                slots.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn get(cache: &Cache<()>, key: &str, made: Result<Vec<u8>, ()>) -> Result<u8, ()> {
        cache
            .get(Digest::of(&key), Duration::MAX, async { made })
            .await
            .map(|bytes| bytes[0])
    }

    #[tokio::test]
    async fn the_least_recently_used_goes_first_and_a_giant_displaces_nothing() {
        let cache = Cache::new(2 * (SLOT_BYTES + 100));
        for (key, size) in [
            ("a", 100),
            ("b", 100),
            ("a", 100),
            ("c", 100),
            ("giant", 1000),
        ] {
            assert_eq!(get(&cache, key, Ok(vec![1; size])).await, Ok(1));
        }
        for (key, expected) in [
            ("a", Ok(1)),
            ("b", Err(())),
            ("c", Ok(1)),
            ("giant", Err(())),
        ] {
            assert_eq!(get(&cache, key, Err(())).await, expected, "{key}");
        }
        assert_eq!(get(&cache, "b", Ok(vec![2])).await, Ok(2));
    }
}
