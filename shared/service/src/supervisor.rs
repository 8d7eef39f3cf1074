//! Runs one worker task for each resource of a controller.
//!
//! The controller decides which workers there should be, and tells a running one of changes through
//! a mailbox of its own choice. Dropping the [`Supervisor`] stops every worker.

use std::{
    collections::HashMap, fmt::Display, hash::Hash, panic::AssertUnwindSafe, time::Duration,
};

use futures::FutureExt;
use tokio::{sync::mpsc, task, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::error;

/// What happens when a worker returns or panics.
#[derive(Clone, Copy)]
pub enum Restart {
    /// It keeps its key, so no other is started for that until [`Supervisor::retain`] removes it.
    Never,
    /// [`Supervisor::next_exit`] frees its key, so that the controller can start another.
    Always {
        /// How long the key stays taken after a panic, which is likely to happen again.
        delay_after_panic: Duration,
    },
}

/// The workers of one controller, by the key `K` of their resources, each with a mailbox `M`.
pub struct Supervisor<K, M> {
    restart: Restart,
    workers: HashMap<K, Worker<M>>,
    exit_sender: mpsc::UnboundedSender<(K, task::Id)>,
    exits: mpsc::UnboundedReceiver<(K, task::Id)>,
}

struct Worker<M> {
    mailbox: M,
    task: AbortOnDropHandle<()>,
}

impl<K, M> Supervisor<K, M>
where
    K: Clone + Eq + Hash + Display + Send + 'static,
{
    /// A supervisor with no workers.
    pub fn new(restart: Restart) -> Self {
        let (exit_sender, exits) = mpsc::unbounded_channel();
        Self {
            restart,
            workers: HashMap::new(),
            exit_sender,
            exits,
        }
    }

    /// The mailbox of the worker for `key`, if there is one.
    pub fn mailbox(&self, key: &K) -> Option<&M> {
        self.workers.get(key).map(|worker| &worker.mailbox)
    }

    /// Every worker's key and mailbox.
    pub fn mailboxes(&self) -> impl Iterator<Item = (&K, &M)> {
        self.workers
            .iter()
            .map(|(key, worker)| (key, &worker.mailbox))
    }

    /// Starts a worker, and stops any earlier one for `key`.
    pub fn start(&mut self, key: K, mailbox: M, work: impl Future<Output = ()> + Send + 'static) {
        let work = AssertUnwindSafe(Box::pin(work)).catch_unwind();
        let restart = self.restart;
        let exit_sender = self.exit_sender.clone();
        let own_key = key.clone();
        let task = tokio::spawn(async move {
            let has_panicked = work.await.is_err();
            match restart {
                Restart::Never if has_panicked => {
                    error!(worker = %own_key, "the worker has crashed");
                }
                Restart::Never => {}
                Restart::Always { delay_after_panic } => {
                    if has_panicked {
                        error!(worker = %own_key, "the worker has crashed, and starts again");
                        sleep(delay_after_panic).await;
                    }
                    exit_sender.send((own_key, task::id())).ok();
                }
            }
        });
        let task = AbortOnDropHandle::new(task);
        self.workers.insert(key, Worker { mailbox, task });
    }

    /// Stops the workers for whose keys `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&K) -> bool) {
        self.workers.retain(|key, _| keep(key));
    }

    /// Waits for a worker to exit, removes it and returns its key. The caller should check whether
    /// the resource exists, since a change may have gone to the mailbox while the worker was
    /// exiting. Safe to cancel. Under [`Restart::Never`] it never returns.
    pub async fn next_exit(&mut self) -> K {
        loop {
            let (key, id) = self.exits.recv().await.expect("it holds a sender");
            // The worker may have been stopped or replaced since it exited.
            let is_current = self
                .workers
                .get(&key)
                .is_some_and(|worker| worker.task.abort_handle().id() == id);
            if is_current {
                self.workers.remove(&key);
                return key;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::{
        sync::oneshot,
        time::{Instant, timeout},
    };

    use super::*;

    const DELAY: Duration = Duration::from_secs(20);
    const ALWAYS: Restart = Restart::Always {
        delay_after_panic: DELAY,
    };

    async fn has_an_exit(supervisor: &mut Supervisor<&'static str, u32>) -> bool {
        timeout(10 * DELAY, supervisor.next_exit()).await.is_ok()
    }

    /// Starts a worker that never returns. The receiver fails once that has been stopped.
    fn start_endless(
        supervisor: &mut Supervisor<&'static str, u32>,
        key: &'static str,
    ) -> oneshot::Receiver<()> {
        let (alive, stopped) = oneshot::channel();
        supervisor.start(key, 0, async move {
            let _alive = alive;
            pending().await
        });
        stopped
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_is_free_at_once_after_a_return_and_with_a_delay_after_a_panic() {
        let start = Instant::now();
        let mut supervisor = Supervisor::new(ALWAYS);
        supervisor.start("panics", 1, async { panic!("on purpose") });
        supervisor.start("returns", 2, async {});

        assert_eq!(supervisor.next_exit().await, "returns");
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert_eq!(Vec::from_iter(supervisor.mailboxes()), [(&"panics", &1)]);

        assert_eq!(supervisor.next_exit().await, "panics");
        assert_eq!(start.elapsed(), DELAY);
        assert_eq!(supervisor.mailbox(&"panics"), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_that_is_never_restarted_keeps_its_key() {
        let mut supervisor = Supervisor::new(Restart::Never);
        supervisor.start("panics", 1, async { panic!("on purpose") });
        supervisor.start("returns", 2, async {});
        assert!(!has_an_exit(&mut supervisor).await);
        assert_eq!(supervisor.mailboxes().count(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn workers_stop_when_they_are_removed_or_the_supervisor_is_dropped() {
        let mut supervisor = Supervisor::new(ALWAYS);
        let removed = start_endless(&mut supervisor, "removed");
        let mut kept = start_endless(&mut supervisor, "kept");

        supervisor.retain(|key| *key == "kept");
        assert!(removed.await.is_err());
        assert!(!has_an_exit(&mut supervisor).await);
        assert_eq!(kept.try_recv(), Err(oneshot::error::TryRecvError::Empty));

        drop(supervisor);
        assert!(kept.await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn the_exit_of_a_replaced_worker_does_not_remove_its_successor() {
        let mut supervisor = Supervisor::new(ALWAYS);
        supervisor.start("web", 1, async {});
        sleep(DELAY).await;
        supervisor.start("web", 2, pending());
        assert!(!has_an_exit(&mut supervisor).await);
        assert_eq!(supervisor.mailbox(&"web"), Some(&2));
    }
}
