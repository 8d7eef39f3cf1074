//! Records when objects change. It uses a watch, since polling would make the times imprecise and
//! add load to the server.

use std::{collections::HashSet, time::Instant};

use anyhow::{Context, Result};
use tandem_manifest::Object;
use tandem_sync::{
    Cluster,
    watch::{WatchEvent, WatchQuery, follow},
};
use tandem_tests::sandbox::Sandbox;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::meter::LIMIT;

pub struct Observer {
    events: mpsc::UnboundedReceiver<(Instant, WatchEvent)>,
    _watch: AbortOnDropHandle<()>,
}

impl Observer {
    /// Watches for changes from now on.
    pub async fn start(cluster: &Sandbox, query: WatchQuery) -> Result<Self> {
        let cluster = Cluster::new(cluster.admin().config())?;
        let (sender, events) = mpsc::unbounded_channel();
        let watch = async move {
            follow(&cluster, &query, |event| {
                drop(sender.send((Instant::now(), event)))
            })
            .await;
        };
        let mut observer = Self {
            events,
            _watch: AbortOnDropHandle::new(tokio::spawn(watch)),
        };
        while !matches!(observer.next().await?.1, WatchEvent::Ready(_)) {}
        Ok(observer)
    }

    async fn next(&mut self) -> Result<(Instant, WatchEvent)> {
        timeout(LIMIT, self.events.recv())
            .await
            .ok()
            .flatten()
            .context("the awaited change does not come")
    }

    /// When an object next met a condition.
    pub async fn until(&mut self, condition: impl Fn(&Object) -> bool) -> Result<Instant> {
        self.until_all(1, condition).await
    }

    /// When `count` objects of different names had met it.
    pub async fn until_all(
        &mut self,
        count: usize,
        condition: impl Fn(&Object) -> bool,
    ) -> Result<Instant> {
        let mut done = HashSet::new();
        loop {
            let (time, event) = self
                .next()
                .await
                .with_context(|| format!("{} of {count} are done", done.len()))?;
            if let WatchEvent::Changed(object) | WatchEvent::Listed(object) = event
                && condition(&object)
                && done.insert(object.id())
                && done.len() == count
            {
                return Ok(time);
            }
        }
    }
}
