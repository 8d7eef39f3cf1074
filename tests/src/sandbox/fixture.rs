//! Something expensive, such as a second cluster, that tests share while they run side by side.

use std::sync::{Arc, Weak};

use anyhow::Result;
use tokio::sync::Mutex;

/// For a `static`. The value is dropped with its last user, so that it takes no processor time from
/// the rest of the suite. A later user gets a new one.
pub struct SharedFixture<T>(Mutex<Weak<T>>);

impl<T> SharedFixture<T> {
    /// One that has not been started.
    pub const fn new() -> Self {
        Self(Mutex::const_new(Weak::new()))
    }

    /// The value that another test is using, or else the result of `start`.
    pub async fn get(&self, start: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let mut current = self.0.lock().await;
        if let Some(value) = current.upgrade() {
            return Ok(value);
        }
        let value = Arc::new(start.await?);
        *current = Arc::downgrade(&value);
        Ok(value)
    }
}

impl<T> Default for SharedFixture<T> {
    fn default() -> Self {
        Self::new()
    }
}
