//! Limits how many Applications are reconciled at once, fairly among projects and clusters.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tandem_source::{FairPermit, FairSemaphore};

/// How many Applications are reconciled at once.
const TOTAL: usize = 64;
/// All projects' share on one cluster, so that one that hangs leaves room for the others.
const PER_CLUSTER: usize = 48;
/// One project's share on one cluster, so that a webhook that hangs leaves room for the others.
const PER_PROJECT_AND_CLUSTER: usize = 16;
/// One project's share on all its clusters.
const PER_PROJECT: usize = 2 * PER_PROJECT_AND_CLUSTER;

pub struct Limiter {
    all_clusters: FairSemaphore,
    by_server: Mutex<HashMap<String, Weak<FairSemaphore>>>,
}

/// Allows one Application to be worked on, until it is dropped.
pub struct LimiterGuard {
    _of_cluster: FairPermit,
    _of_all_clusters: FairPermit,
    _cluster: Arc<FairSemaphore>,
}

impl Default for Limiter {
    fn default() -> Self {
        Self {
            all_clusters: FairSemaphore::new(TOTAL, PER_PROJECT),
            by_server: Mutex::default(),
        }
    }
}

impl Limiter {
    /// Waits for a permit for an Application of `project` on the cluster `server`.
    pub async fn acquire(&self, project: &str, server: &str) -> LimiterGuard {
        let cluster = self.get_or_add_cluster(server);
        let of_cluster = cluster.acquire(project).await;
        let of_all_clusters = self.all_clusters.acquire(project).await;
        LimiterGuard {
            _of_cluster: of_cluster,
            _of_all_clusters: of_all_clusters,
            _cluster: cluster,
        }
    }

    fn get_or_add_cluster(&self, server: &str) -> Arc<FairSemaphore> {
        let mut clusters = self.by_server.lock();
        clusters.retain(|_, cluster| cluster.strong_count() > 0);
        if let Some(cluster) = clusters.get(server).and_then(Weak::upgrade) {
            return cluster;
        }
        let cluster = Arc::new(FairSemaphore::new(PER_CLUSTER, PER_PROJECT_AND_CLUSTER));
        clusters.insert(server.into(), Arc::downgrade(&cluster));
        cluster
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};
    use tokio::task::unconstrained;

    use super::*;

    fn project_names(count: usize) -> Vec<String> {
        (0..count).map(|index| index.to_string()).collect()
    }

    fn has_room(limiter: &Limiter, project: &str, server: &str) -> bool {
        let permit = unconstrained(limiter.acquire(project, server));
        permit.now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_long_queue_of_one_project_delays_another_by_one_permit() {
        let limiter = Limiter::default();
        let projects = project_names(PER_CLUSTER);
        let mut held = join_all(projects.iter().map(|name| limiter.acquire(name, "hub"))).await;
        let mut queue: Vec<_> = (0..10)
            .map(|_| unconstrained(limiter.acquire("busy", "hub")).boxed())
            .collect();
        for waiter in &mut queue {
            assert!(waiter.now_or_never().is_none());
        }
        let mut single = unconstrained(limiter.acquire("single", "hub")).boxed();
        assert!((&mut single).now_or_never().is_none());
        held.truncate(PER_CLUSTER - 2);
        assert!(single.now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_cluster_that_hangs_for_all_its_projects_leaves_room() {
        let limiter = Limiter::default();
        let projects = project_names(2 * TOTAL);
        let mut waiters: Vec<_> = projects
            .iter()
            .map(|name| limiter.acquire(name, "spoke").boxed())
            .collect();
        let held: Vec<_> = waiters
            .iter_mut()
            .filter_map(|waiter| unconstrained(waiter).now_or_never())
            .collect();
        assert_eq!(held.len(), PER_CLUSTER);
        assert!(has_room(&limiter, &projects[TOTAL], "hub"));
    }

    #[tokio::test]
    async fn a_project_or_one_of_its_clusters_that_hangs_leaves_room() {
        let limiter = Limiter::default();
        let fill = |server| {
            join_all((0..PER_PROJECT_AND_CLUSTER).map(|_| limiter.acquire("slow", server)))
        };
        let _on_hub = fill("hub").await;
        assert!(!has_room(&limiter, "slow", "hub"));
        assert!(has_room(&limiter, "slow", "spoke"));
        let _on_spoke = fill("spoke").await;
        assert!(!has_room(&limiter, "slow", "third"));
        assert!(has_room(&limiter, "other", "hub"));
    }
}
