//! Sharding: replicas that work side by side. Each holds one shard lease: a Lease named like the
//! leader's, with a number after it.
//!
//! A replica marks what it works on with its *term ID*, which no other term on any shard lease has.
//! A term ID that has left the Leases never returns, so whatever is marked with it is free.
//!
//! A leader that does not share works on everything. It therefore waits until all shard leases are
//! released, and a replica that sees such a leader releases its own.

use std::{convert::Infallible, sync::Arc};

use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use super::{
    Attempt, Election, Error, Fence, Membership, Mode, RETRY, Term,
    membership::{Monitor, term_id},
};
use crate::describe;

/// What a replica knows while it holds a shard lease.
pub struct ShardLease {
    /// Its own term ID.
    pub term_id: String,
    /// The replicas that hold a shard lease, updated about every second. It always lists this one.
    pub membership: watch::Receiver<Membership>,
}

/// Why this replica cannot get a shard lease, or must stop using the one that it has.
#[derive(Debug, thiserror::Error)]
enum NoShard {
    #[error("{0} leads, and does not share")]
    ExclusiveLeader(String),
    #[error("every shard lease is held")]
    AllHeld,
    #[error("its Lease was changed")]
    LeaseChanged,
    #[error(transparent)]
    Lease(#[from] Error),
}

/// One process's candidacy for a shard lease. Needs `list` on Leases, besides what an [`Election`]
/// needs.
pub(crate) struct ShardElection {
    leadership: Election,
    fence: Fence,
    /// The election for the shard lease that this process holds, or last tried to acquire.
    current: Mutex<Option<Election>>,
}

impl ShardElection {
    pub(crate) fn new(leadership: Election, fence: Fence) -> Self {
        Self {
            leadership,
            fence,
            current: Mutex::default(),
        }
    }

    /// Calls `work` each time that this process acquires a shard lease, and drops its future before
    /// another replica can release that lease.
    pub(crate) async fn run<F: Future<Output = Infallible>>(
        &self,
        mut work: impl FnMut(ShardLease) -> F,
    ) -> Infallible {
        let candidate = &self.leadership.0;
        let mut monitor = Monitor::new(candidate.api.clone(), &candidate.name);
        loop {
            let term = self.acquire(&mut monitor).await;
            let id = term_id(&term.lease);
            info!(lease = term.lease.name_any(), term = id, "sharing the work");
            let reason = match term
                .run(work_while_member(&mut monitor, id, &mut work))
                .await
            {
                Ok(reason) => describe(&reason),
                Err(lost) => lost.to_string(),
            };
            warn!(reason, "stopped sharing the work");
        }
    }

    /// Releases this process's shard lease, if it has one. Stop the work first.
    pub(crate) async fn release(&self) -> Result<(), Error> {
        let Some(election) = self.current.lock().clone() else {
            return Ok(());
        };
        election.release().await?;
        *self.current.lock() = None;
        Ok(())
    }

    /// Waits for a shard lease, through any failure. Each new reason for waiting is logged.
    async fn acquire(&self, monitor: &mut Monitor) -> Term {
        let mut logged = None;
        loop {
            let reason = match self.try_acquire(monitor).await {
                Ok(term) => return *term,
                Err(reason) => describe(&reason),
            };
            if logged.as_ref() != Some(&reason) {
                info!(reason, "waiting for a shard lease");
                logged = Some(reason);
            }
            sleep(RETRY).await;
        }
    }

    /// Resumes the shard lease that names this process, or else takes the first free one.
    async fn try_acquire(&self, monitor: &mut Monitor) -> Result<Box<Term>, NoShard> {
        if let Some(leader) = monitor.refresh().await?.exclusive_leader {
            self.release().await?;
            return Err(NoShard::ExclusiveLeader(leader));
        }
        let candidate = &self.leadership.0;
        for name in monitor.lease_names_for(self.leadership.identity()) {
            let election = Election::fenced(
                candidate.api.clone(),
                &name,
                Arc::clone(&candidate.identity),
                self.fence.clone(),
                Mode::Sharded,
            );
            *self.current.lock() = Some(election.clone());
            if let Attempt::Won(term) = election.try_acquire().await? {
                return Ok(term);
            }
        }
        Err(NoShard::AllHeld)
    }
}

/// Runs `work` from the first list of the Leases that confirms the term `id` until one that does
/// not, and returns the reason.
async fn work_while_member<F: Future<Output = Infallible>>(
    monitor: &mut Monitor,
    id: String,
    work: impl FnOnce(ShardLease) -> F,
) -> NoShard {
    let (publish, membership) = match confirm(monitor, &id).await {
        Ok(first) => watch::channel(first),
        Err(reason) => return reason,
    };
    let keep_confirming = async {
        loop {
            sleep(RETRY).await;
            match confirm(monitor, &id).await {
                Ok(membership) => publish.send_replace(membership),
                Err(reason) => return reason,
            };
        }
    };
    let shard = ShardLease {
        term_id: id.clone(),
        membership,
    };
    tokio::select! {
        reason = keep_confirming => reason,
        never = work(shard) => match never {},
    }
}

/// The next membership that can be read, or why the term `id` must end.
async fn confirm(monitor: &mut Monitor, id: &str) -> Result<Membership, NoShard> {
    loop {
        match monitor.refresh().await {
            Ok(observation) => {
                if let Some(leader) = observation.exclusive_leader {
                    return Err(NoShard::ExclusiveLeader(leader));
                }
                if !observation
                    .membership
                    .shards
                    .values()
                    .any(|held| held == id)
                {
                    return Err(NoShard::LeaseChanged);
                }
                return Ok(observation.membership);
            }
            Err(error) => warn!(error = describe(&error), "cannot see the other replicas"),
        }
        sleep(RETRY).await;
    }
}
