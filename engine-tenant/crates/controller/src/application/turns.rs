//! A fair queue: projects take turns, however many Applications each has waiting.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many Applications are worked on at once.
const AT_ONCE: usize = 64;
/// All projects' share on one cluster, so that one that hangs leaves room for the others.
const CLUSTER_SHARE: usize = 48;
/// One project's share on one cluster, so that a webhook that hangs leaves room for the others.
const SHARE: usize = 16;
/// One project's share on all its clusters.
const FLEET_SHARE: usize = 2 * SHARE;

pub struct Turns {
    all: Arc<Semaphore>,
    /// By server.
    clusters: Mutex<HashMap<String, Arc<Semaphore>>>,
    lanes: Mutex<HashMap<String, Arc<Lane>>>,
}

struct Lane {
    everywhere: Share,
    /// By server.
    clusters: Mutex<HashMap<String, Arc<Share>>>,
}

/// A project's part of something that projects have in common.
struct Share {
    permits: Arc<Semaphore>,
    /// Lets one Application of the project at a time into the common queue.
    turnstile: tokio::sync::Mutex<()>,
}

impl Share {
    fn new(size: usize) -> Self {
        Self {
            permits: Semaphore::new(size).into(),
            turnstile: Default::default(),
        }
    }

    async fn take_from(&self, common: Arc<Semaphore>) -> [Option<OwnedSemaphorePermit>; 2] {
        let own = self.permits.clone().acquire_owned().await.ok();
        let _first = self.turnstile.lock().await;
        [own, common.acquire_owned().await.ok()]
    }
}

/// The right to work, until dropped.
pub struct Turn {
    _permits: [[Option<OwnedSemaphorePermit>; 2]; 2],
    _lane: Arc<Lane>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            all: Arc::new(Semaphore::new(AT_ONCE)),
            clusters: Mutex::default(),
            lanes: Mutex::default(),
        }
    }
}

impl Turns {
    /// Waits for a turn in a project's lane.
    pub async fn take(&self, lane: &str, server: &str) -> Turn {
        let lane = {
            let mut lanes = self.lanes.lock();
            lanes.retain(|_, lane| Arc::strong_count(lane) > 1);
            let new = || {
                Arc::new(Lane {
                    everywhere: Share::new(FLEET_SHARE),
                    clusters: Mutex::default(),
                })
            };
            lanes.entry(lane.into()).or_insert_with(new).clone()
        };
        let share = lane
            .clusters
            .lock()
            .entry(server.into())
            .or_insert_with(|| Share::new(SHARE).into())
            .clone();
        let cluster = {
            let mut clusters = self.clusters.lock();
            clusters.retain(|_, cluster| Arc::strong_count(cluster) > 1);
            clusters
                .entry(server.into())
                .or_insert_with(|| Semaphore::new(CLUSTER_SHARE).into())
                .clone()
        };
        let permits = [
            share.take_from(cluster).await,
            lane.everywhere.take_from(self.all.clone()).await,
        ];
        Turn {
            _permits: permits,
            _lane: lane,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn a_crowd_from_one_project_keeps_another_waiting_for_one_turn() {
        let turns = Turns::default();
        let lanes: Vec<_> = (0..CLUSTER_SHARE).map(|lane| lane.to_string()).collect();
        let mut held = join_all(lanes.iter().map(|lane| turns.take(lane, "hub"))).await;
        let mut crowd: Vec<_> = (0..10)
            .map(|_| turns.take("crowd", "hub").boxed())
            .collect();
        assert!(
            crowd
                .iter_mut()
                .all(|waiting| waiting.now_or_never().is_none())
        );
        let mut single = turns.take("single", "hub").boxed();
        assert!((&mut single).now_or_never().is_none());
        held.truncate(CLUSTER_SHARE - 2);
        assert!(single.now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_cluster_that_hangs_for_all_its_projects_leaves_room() {
        let turns = Turns::default();
        let lanes: Vec<_> = (0..2 * AT_ONCE).map(|lane| lane.to_string()).collect();
        let mut asking: Vec<_> = lanes
            .iter()
            .map(|lane| turns.take(lane, "spoke").boxed())
            .collect();
        let held: Vec<_> = asking
            .iter_mut()
            .filter_map(|it| tokio::task::unconstrained(it).now_or_never())
            .collect();
        assert_eq!(held.len(), CLUSTER_SHARE);
        assert!(
            tokio::task::unconstrained(turns.take(&lanes[AT_ONCE], "hub"))
                .now_or_never()
                .is_some()
        );
    }

    #[tokio::test]
    async fn a_project_or_one_of_its_clusters_that_hangs_leaves_room() {
        let turns = Turns::default();
        let _held = join_all((0..SHARE).map(|_| turns.take("slow", "hub"))).await;
        assert!(turns.take("slow", "hub").now_or_never().is_none());
        assert!(turns.take("slow", "spoke").now_or_never().is_some());
        let _more = join_all((0..SHARE).map(|_| turns.take("slow", "spoke"))).await;
        assert!(turns.take("slow", "third").now_or_never().is_none());
        assert!(turns.take("other", "hub").now_or_never().is_some());
    }
}
