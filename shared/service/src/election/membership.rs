//! Which replicas hold a shard lease. A lease that is no longer renewed is released by the other
//! replicas.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::{Error, RETRY, SHARING, duration_of, holder_of, with_timeout};
use crate::describe;

/// The replicas that held a shard lease at one time.
#[derive(Clone, Debug)]
pub struct Membership {
    /// A term that began before this time and is not listed has ended.
    pub as_of: Instant,
    /// The term ID of each shard lease that is held, by the shard's number.
    pub shards: BTreeMap<u32, String>,
}

/// What one list of the Leases has shown.
pub(super) struct Observation {
    pub membership: Membership,
    /// The leader, if it does not share the work.
    pub exclusive_leader: Option<String>,
}

/// Follows the shard leases, and releases those whose holders have stopped.
pub(super) struct Monitor {
    api: Api<Lease>,
    /// The name of the leader's Lease.
    name: String,
    /// By the shard's number.
    held: BTreeMap<u32, Held>,
}

/// A shard lease as last observed, and since when it has been so.
struct Held {
    lease: Lease,
    since: Instant,
}

impl Held {
    fn has_expired(&self) -> bool {
        self.since.elapsed() >= duration_of(&self.lease)
    }
}

impl Monitor {
    pub fn new(api: Api<Lease>, name: &str) -> Self {
        Self {
            api,
            name: name.into(),
            held: BTreeMap::new(),
        }
    }

    /// Lists the Leases, and releases the shard leases that have expired.
    pub async fn refresh(&mut self) -> Result<Observation, Error> {
        let as_of = Instant::now();
        let leases = with_timeout(self.api.list(&ListParams::default()))
            .await?
            .items;
        // Deleting a Lease does not stop its holder, so the last one observed still counts.
        let is_listed = |held: &Held| {
            leases
                .iter()
                .any(|lease| lease.metadata.name == held.lease.metadata.name)
        };
        self.held
            .retain(|_, held| is_listed(held) || !held.has_expired());
        let mut exclusive_leader = None;
        for lease in leases {
            let name = lease.name_any();
            let number = name
                .strip_prefix(&self.name)
                .and_then(|rest| rest.strip_prefix('-')?.parse().ok());
            if let Some(number) = number {
                self.observe(number, lease).await?;
            } else if name == self.name && !lease.labels().contains_key(SHARING) {
                exclusive_leader = holder_of(&lease).map(Into::into);
            }
        }
        let shards = self
            .held
            .iter()
            .map(|(number, held)| (*number, term_id(&held.lease)))
            .collect();
        Ok(Observation {
            membership: Membership { as_of, shards },
            exclusive_leader,
        })
    }

    /// The names of the shard leases that `identity` should try, in order: one that it holds
    /// already, and then the free ones.
    pub fn lease_names_for(&self, identity: &str) -> impl Iterator<Item = String> + Send + use<'_> {
        let own = self
            .held
            .iter()
            .find(|(_, held)| holder_of(&held.lease) == Some(identity))
            .map(|(number, _)| *number);
        let free = (0..).filter(|number| !self.held.contains_key(number));
        own.into_iter()
            .chain(free)
            .map(|number| format!("{}-{number}", self.name))
    }

    async fn observe(&mut self, number: u32, lease: Lease) -> Result<(), Error> {
        if holder_of(&lease).is_none() {
            self.held.remove(&number);
            return Ok(());
        }
        match self.held.get(&number) {
            Some(held) if held.lease.spec == lease.spec => {
                if held.has_expired() {
                    self.release(number, lease).await?;
                }
            }
            _ => {
                let since = Instant::now();
                self.held.insert(number, Held { lease, since });
            }
        }
        Ok(())
    }

    /// If the lease has changed meanwhile, it still counts as held.
    async fn release(&mut self, number: u32, mut lease: Lease) -> Result<(), Error> {
        let holder = lease.spec.get_or_insert_default().holder_identity.take();
        let name = lease.name_any();
        match with_timeout(self.api.replace(&name, &PostParams::default(), &lease)).await {
            Ok(_) => {
                info!(
                    shard = number,
                    holder, "released the shard lease of a replica that has stopped"
                );
                self.held.remove(&number);
                Ok(())
            }
            Err(error) if error.is_conflict() => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// The holder and the time at which it acquired the Lease. Applications store it in their status.
pub(super) fn term_id(lease: &Lease) -> String {
    let since = lease
        .spec
        .as_ref()
        .and_then(|spec| spec.acquire_time.as_ref());
    format!(
        "{}@{}",
        holder_of(lease).unwrap_or_default(),
        since.map_or(0, |time| time.0.as_microsecond())
    )
}

/// Waits until no replica holds a shard lease beside the Lease `name`. A leader that does not share
/// calls it before it works.
pub async fn wait_for_shard_leases_released(client: Client, namespace: &str, name: &str) {
    let mut monitor = Monitor::new(Api::namespaced(client, namespace), name);
    let mut logged = None;
    loop {
        let reason = match monitor.refresh().await {
            Ok(observation) if observation.membership.shards.is_empty() => return,
            // Sharding needs this permission, so an account without it has no shard leases.
            Err(error) if error.status() == Some(403) => return,
            Ok(_) => "replicas that share the work have yet to stop".into(),
            Err(error) => describe(&error),
        };
        if logged.as_ref() != Some(&reason) {
            info!(reason, "waiting for the shard leases to be released");
            logged = Some(reason);
        }
        sleep(RETRY).await;
    }
}
