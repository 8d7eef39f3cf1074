//! A size-limited LRU cache, in which concurrent callers for the same key share the work. Failures
//! are not cached.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tandem_manifest::Digest;
use tokio::sync::OnceCell;

/// The overhead counted for each slot, so that empty results cannot accumulate without limit.
const SLOT_BYTES: usize = 256;

type Cell<E, V> = Arc<OnceCell<Result<V, E>>>;

/// A value's size is the length of its bytes.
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

    /// The cached value for `key`, however old. Like [`Cache::get`], this counts as a use.
    pub fn get_existing(&self, key: Digest) -> Option<V> {
        let mut slots = self.slots.lock();
        let slot = slots.get_mut(&key)?;
        slot.used = Instant::now();
        slot.cell.get()?.clone().ok()
    }

    /// Stores a value for `key`.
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

    /// Evicts failures, abandoned work and values larger than the whole cache, and then the least
    /// recently used.
    fn trim(&self) {
        let size =
            |slot: &Slot<E, V>| Some(SLOT_BYTES + slot.cell.get()?.as_ref().ok()?.as_ref().len());
        let mut slots = self.slots.lock();
        slots.retain(|_, slot| {
            if slot.cell.initialized() {
                size(slot).is_some_and(|size| size <= self.capacity)
            } else {
                Arc::strong_count(&slot.cell) > 1
            }
        });
        let mut by_age: Vec<_> = slots
            .iter()
            .filter_map(|(key, slot)| Some((slot.used, size(slot)?, *key)))
            .collect();
        by_age.sort_unstable();
        let mut total = 0;
        for (_, size, key) in by_age.into_iter().rev() {
            total += size;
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
    async fn the_least_recently_used_is_evicted_first_and_an_oversized_value_evicts_nothing() {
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
