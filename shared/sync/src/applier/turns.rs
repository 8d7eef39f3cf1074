//! A lock for each object.

use std::collections::HashSet;

use parking_lot::Mutex;
use tandem_manifest::ObjectId;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Turns {
    busy: Mutex<HashSet<ObjectId>>,
    freed: Notify,
}

pub(super) struct Turn<'a>(&'a Turns, &'a ObjectId);

impl Turns {
    pub async fn take<'a>(&'a self, id: &'a ObjectId) -> Turn<'a> {
        loop {
            let freed = self.freed.notified();
            if self.busy.lock().insert(id.clone()) {
                return Turn(self, id);
            }
            freed.await;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.busy.lock().remove(self.1);
        self.0.freed.notify_waiters();
    }
}
