//! The API server's limit on concurrent comparisons.

use crate::{FairPermit, FairSemaphore};

/// A [`FairSemaphore`] of which one scope can hold all permits but one.
pub struct Turns(FairSemaphore);

impl Turns {
    /// See [`FairSemaphore::reserving_one`].
    pub fn among(total: usize) -> Self {
        Self(FairSemaphore::reserving_one(total))
    }

    /// See [`FairSemaphore::acquire`].
    pub async fn take(&self, scope: &str) -> FairPermit {
        self.0.acquire(scope).await
    }
}
