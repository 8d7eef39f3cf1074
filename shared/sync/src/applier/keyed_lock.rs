//! A lock for each object.

use std::collections::HashSet;

use parking_lot::Mutex;
use tandem_manifest::ObjectId;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct KeyedLock {
    busy: Mutex<HashSet<ObjectId>>,
    freed: Notify,
}

pub(super) struct KeyGuard<'a> {
    lock: &'a KeyedLock,
    id: &'a ObjectId,
}

impl KeyedLock {
    pub async fn lock<'a>(&'a self, id: &'a ObjectId) -> KeyGuard<'a> {
        loop {
            let freed = self.freed.notified();
            if self.busy.lock().insert(id.clone()) {
                return KeyGuard { lock: self, id };
            }
            freed.await;
        }
    }
}

impl Drop for KeyGuard<'_> {
    fn drop(&mut self) {
        self.lock.busy.lock().remove(self.id);
        self.lock.freed.notify_waiters();
    }
}
