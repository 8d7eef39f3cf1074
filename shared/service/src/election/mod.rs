//! Leader election on a Lease.
//!
//! No clocks are compared between machines. A standby takes over when it has itself seen the Lease
//! unchanged for [`LEASE_DURATION`]. A leader stops when [`TERM`] has passed since it *sent* its
//! last renewal that succeeded, which is always earlier. Every write carries the `resourceVersion`
//! that it was decided on.
//!
//! A process that was frozen past its term wakes with all its tasks at once, so each write checks a
//! [`Fence`] first. One that had passed the fence before the freeze can still be applied.

mod fence;
mod identity;
mod membership;
mod shard_lease;
mod term;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub use fence::Fence;
pub use identity::Identity;
pub(crate) use identity::host;
use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt, api::PostParams};
pub use membership::{Membership, wait_for_shard_leases_released};
use parking_lot::Mutex;
pub(crate) use shard_lease::ShardElection;
pub use shard_lease::ShardLease;
pub use term::{Lost, Term};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::describe;

/// With a [`RETRY`] before and after it, a fail-over takes at most 14 s.
const LEASE_DURATION: Duration = Duration::from_secs(12);
/// The rest of [`LEASE_DURATION`] is for the ex-leader's last requests to end.
const TERM: Duration = Duration::from_secs(10);
const RENEW: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);
/// Short enough to try again within a term, when a connection hangs.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// A label on the Leases of replicas that share the work.
const SHARING: &str = "tandem.gitops/sharing";

/// Why a Lease could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request failed.
    #[error("cannot use the Lease")]
    Request(#[source] Box<kube::Error>),
    /// The request took too long.
    #[error("the API server did not answer a request for the Lease in time")]
    Timeout,
}

impl Error {
    /// Whether somebody else changed, created or deleted the Lease first.
    fn is_conflict(&self) -> bool {
        self.status() == Some(409)
    }

    fn status(&self) -> Option<u16> {
        let Self::Request(error) = self else {
            return None;
        };
        if let kube::Error::Api(status) = &**error {
            Some(status.code)
        } else {
            None
        }
    }
}

/// The result of one try for the Lease.
pub enum Attempt {
    /// This process leads. Start [`Term::run`] at once.
    Won(Box<Term>),
    /// The process with this identity leads. Trying again and again wins once it stops renewing.
    HeldBy(String),
}

/// One process's candidacy for one Lease. Clones are the same candidate. Needs `get`, `create` and
/// `update` on Leases.
#[derive(Clone)]
pub struct Election(Arc<Candidate>);

/// Whether other replicas may work while this one holds a Lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The leader does all the work.
    Exclusive,
    /// The replicas share the work. The Lease has the label [`SHARING`].
    Sharded,
}

struct Candidate {
    api: Api<Lease>,
    name: String,
    identity: Arc<Identity>,
    fence: Fence,
    mode: Mode,
    /// Another's Lease as last seen, and since when it has been so.
    other_holder: Mutex<Option<(Lease, Instant)>>,
    in_contact: AtomicBool,
}

impl Election {
    /// A candidate for the Lease `name`. No request is made yet.
    pub fn new(client: Client, namespace: &str, name: &str, identity: Identity) -> Self {
        Self::fenced(
            Api::namespaced(client, namespace),
            name,
            Arc::new(identity),
            Fence::default(),
            Mode::Exclusive,
        )
    }

    /// Keeps `fence` open during each term.
    pub(crate) fn fenced(
        api: Api<Lease>,
        name: &str,
        identity: Arc<Identity>,
        fence: Fence,
        mode: Mode,
    ) -> Self {
        Self(Arc::new(Candidate {
            api,
            name: name.into(),
            identity,
            fence,
            mode,
            other_holder: Mutex::default(),
            in_contact: false.into(),
        }))
    }

    /// The name under which this process holds the Lease.
    pub fn identity(&self) -> &str {
        self.0.identity.as_str()
    }

    /// Whether this process leads, or could see who does when it last tried.
    pub fn in_contact(&self) -> bool {
        self.0.in_contact.load(Ordering::Relaxed)
    }

    /// Who holds the Lease, if anyone.
    pub async fn holder(&self) -> Result<Option<String>, Error> {
        Ok(self
            .read()
            .await?
            .and_then(|lease| holder_of(&lease).map(Into::into)))
    }

    /// Takes the Lease if it is free, already ours, or was left unchanged for its duration between
    /// calls.
    pub async fn try_acquire(&self) -> Result<Attempt, Error> {
        loop {
            let lease = self.read().await?;
            if let Some(other_holder) = self.observe_other_holder(lease.as_ref()) {
                return Ok(Attempt::HeldBy(other_holder));
            }
            match self.claim(lease.unwrap_or_default()).await {
                Err(error) if error.is_conflict() => {}
                other => return other.map(|term| Attempt::Won(Box::new(term))),
            }
        }
    }

    /// Waits until this process leads, through any failure. Each new reason for waiting is logged.
    pub async fn acquire(&self) -> Term {
        let mut last = None;
        loop {
            let attempt = self.try_acquire().await;
            self.0.in_contact.store(attempt.is_ok(), Ordering::Relaxed);
            let reason = match attempt {
                Ok(Attempt::Won(term)) => return *term,
                Ok(Attempt::HeldBy(leader)) => Ok(leader),
                Err(error) => Err(describe(&error)),
            };
            match &reason {
                _ if last.as_ref() == Some(&reason) => {}
                Ok(leader) => info!(lease = self.0.name, leader, "standing by"),
                Err(error) => warn!(
                    lease = self.0.name,
                    error, "cannot stand for election; trying again"
                ),
            }
            last = Some(reason);
            sleep(RETRY).await;
        }
    }

    /// Frees the Lease if it is ours, so that a standby need not wait. Stop the work first.
    pub async fn release(&self) -> Result<(), Error> {
        // A renewal that was abandoned on its way may still be applied, and then the release must
        // be decided again.
        while let Some(mut lease) = self.read().await?
            && holder_of(&lease) == Some(self.identity())
        {
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.write(&lease).await {
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error),
                Ok(_) => return Ok(()),
            }
        }
        Ok(())
    }

    /// Records who else holds the Lease and since when it is unchanged. Returns that holder, unless
    /// its hold has expired.
    fn observe_other_holder(&self, lease: Option<&Lease>) -> Option<String> {
        let mut other_holder = self.0.other_holder.lock();
        match lease {
            Some(lease) if holder_of(lease).is_none_or(|holder| holder == self.identity()) => {
                *other_holder = None
            }
            Some(lease)
                if other_holder
                    .as_ref()
                    .is_none_or(|(observed, _)| observed.spec != lease.spec) =>
            {
                *other_holder = Some((lease.clone(), Instant::now()));
            }
            // Deleting a Lease does not stop its holder, so the last one seen still counts.
            _ => {}
        }
        let (lease, since) = other_holder.as_ref()?;
        if since.elapsed() >= duration_of(lease) {
            return None;
        }
        holder_of(lease).map(Into::into)
    }

    async fn claim(&self, mut lease: Lease) -> Result<Term, Error> {
        let sent = Instant::now();
        let now = MicroTime(Timestamp::now());
        let is_new_holder = holder_of(&lease) != Some(self.identity());
        lease.metadata.name = Some(self.0.name.clone());
        lease.labels_mut().remove(SHARING);
        if self.0.mode == Mode::Sharded {
            lease.labels_mut().insert(SHARING.into(), "true".into());
        }
        let spec = lease.spec.get_or_insert_default();
        if is_new_holder {
            spec.holder_identity = Some(self.identity().into());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(LEASE_DURATION.as_secs() as i32);
        Ok(Term {
            election: self.clone(),
            lease: self.write(&lease).await?,
            ends: sent + TERM,
        })
    }

    async fn read(&self) -> Result<Option<Lease>, Error> {
        with_timeout(self.0.api.get_opt(&self.0.name)).await
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, Error> {
        let params = PostParams::default();
        match lease.metadata.resource_version {
            Some(_) => with_timeout(self.0.api.replace(&self.0.name, &params, lease)).await,
            None => with_timeout(self.0.api.create(&params, lease)).await,
        }
    }
}

async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    timeout(REQUEST_TIMEOUT, request)
        .await
        .map_err(|_| Error::Timeout)?
        .map_err(|error| Error::Request(error.into()))
}

fn holder_of(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

fn duration_of(lease: &Lease) -> Duration {
    let seconds = lease
        .spec
        .as_ref()
        .and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
    seconds.map_or(LEASE_DURATION, Duration::from_secs)
}
