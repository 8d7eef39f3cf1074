//! Holding a Lease: renewing it while some work runs, and stopping that work when it is lost.

use k8s_openapi::api::coordination::v1::Lease;
use tokio::{
    task::JoinError,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Attempt, Election, Error, RENEW, RETRY};
use crate::describe;

/// One unbroken period of holding a Lease.
pub struct Term {
    pub(super) election: Election,
    pub(super) lease: Lease,
    pub(super) ends: Instant,
}

/// Why a term ended before its work did.
#[derive(Debug, thiserror::Error)]
pub enum Lost {
    /// The process with this identity has taken the Lease.
    #[error("lost the Lease: {0} holds it")]
    Taken(String),
    /// The term ran out after this failure to renew it.
    #[error("lost the Lease: {}", describe(.0))]
    NotRenewed(Error),
    /// The term ran out while a renewal was waiting for a response.
    #[error("lost the Lease: the API server did not answer in time")]
    Timeout,
    /// The task that renews the Lease has panicked or been cancelled.
    #[error("lost the Lease: {0}")]
    Stopped(JoinError),
}

impl Term {
    /// Renews the Lease while `work` runs, and drops `work` before anyone else may lead. So `work`
    /// must own its tasks, as with a `JoinSet`: one that it merely spawned would go on writing.
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Result<T, Lost> {
        let fence = self.election.0.fence.clone();
        fence.open_until(self.ends);
        // A task of its own, so that busy work does not delay a renewal.
        let renewals = AbortOnDropHandle::new(tokio::spawn(self.keep_renewing()));
        let result = tokio::select! {
            biased;
            lost = renewals => Err(lost.unwrap_or_else(Lost::Stopped)),
            result = work => Ok(result),
        };
        fence.close();
        result
    }

    async fn keep_renewing(mut self) -> Lost {
        loop {
            let mut failure = None;
            match timeout_at(self.ends, self.renew(&mut failure)).await {
                Ok(Attempt::Won(term)) => {
                    self = *term;
                    self.election.0.fence.open_until(self.ends);
                }
                Ok(Attempt::HeldBy(leader)) => return Lost::Taken(leader),
                Err(_) => return failure.map_or(Lost::Timeout, Lost::NotRenewed),
            }
        }
    }

    /// Tries until it gets a response. `failure` has the last error if the caller gives up first.
    async fn renew(&self, failure: &mut Option<Error>) -> Attempt {
        sleep(RENEW).await;
        if let Ok(term) = self.election.claim(self.lease.clone()).await {
            return Attempt::Won(Box::new(term));
        }
        loop {
            match self.election.try_acquire().await {
                Ok(attempt) => return attempt,
                Err(error) => *failure = Some(error),
            }
            sleep(RETRY).await;
        }
    }
}
