//! A value that is read from ConfigMaps and Secrets, and read again whenever one of them changes.

use std::sync::Arc;

use futures::future::{join_all, select_all};
use tandem_manifest::{Object, Problem};
use tandem_sync::{
    Cluster,
    watch::{Reflector, WatchQuery},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

/// The current value. Clones share the watches, which end with the last of them.
pub struct WatchedConfig<T> {
    /// `None` until the objects have been listed.
    current: watch::Receiver<Option<Arc<T>>>,
    _task: Option<Arc<AbortOnDropHandle<()>>>,
}

/// Builds a value from the objects that exist. The problems are logged, and the value is still
/// used.
pub type Parse<T> = fn(&[Arc<Object>]) -> (T, Vec<Problem>);

impl<T: Default + Send + Sync + 'static> WatchedConfig<T> {
    /// A value that never changes.
    pub fn fixed(value: T) -> Self {
        Self {
            current: watch::channel(Some(Arc::new(value))).1,
            _task: None,
        }
    }

    /// Watches the objects that the queries match. While a watch fails, its last known objects are
    /// used.
    pub fn watch(
        cluster: &Cluster,
        queries: impl IntoIterator<Item = WatchQuery>,
        parse: Parse<T>,
    ) -> Self {
        let reflectors = queries
            .into_iter()
            .map(|query| Reflector::start(cluster, query, |_, _| {}))
            .collect();
        let (publish, current) = watch::channel(None);
        let task = tokio::spawn(keep_current(reflectors, parse, publish));
        Self {
            current,
            _task: Some(Arc::new(AbortOnDropHandle::new(task))),
        }
    }

    /// The current value; the default before [`WatchedConfig::ready`].
    pub fn get(&self) -> Arc<T> {
        self.current.borrow().clone().unwrap_or_default()
    }

    /// Waits until the API server has listed the objects, or refused to.
    pub async fn ready(&mut self) {
        self.current.wait_for(Option::is_some).await.ok();
    }

    /// Waits for a value that this handle has not yet waited for.
    pub async fn changed(&mut self) {
        if self.current.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl<T> Clone for WatchedConfig<T> {
    fn clone(&self) -> Self {
        Self {
            current: self.current.clone(),
            _task: self._task.clone(),
        }
    }
}

async fn keep_current<T>(
    mut reflectors: Vec<Reflector>,
    parse: Parse<T>,
    publish: watch::Sender<Option<Arc<T>>>,
) {
    let mut known = None;
    let mut reported = Vec::new();
    loop {
        let errors: Vec<_> = join_all(reflectors.iter().map(Reflector::ready))
            .await
            .into_iter()
            .filter_map(Result::err)
            .collect();
        if errors != reported {
            for error in &errors {
                warn!(%error, "cannot read the engine's settings");
            }
            reported = errors;
        }
        // An engine that may not read its settings runs without them. One that cannot read them yet
        // waits.
        let can_publish =
            known.is_some() || reported.iter().all(|error| error.status() == Some(403));
        let objects: Vec<_> = reflectors.iter().flat_map(Reflector::all).collect();
        if can_publish && known.as_ref() != Some(&objects) {
            let (value, problems) = parse(&objects);
            for problem in &problems {
                warn!(%problem, "a setting has no effect");
            }
            publish.send_replace(Some(Arc::new(value)));
            known = Some(objects);
        }
        select_all(
            reflectors
                .iter_mut()
                .map(|reflector| Box::pin(reflector.changed())),
        )
        .await;
    }
}

/// One ConfigMap.
pub fn config_map(namespace: &str, name: &str) -> WatchQuery {
    WatchQuery::new("v1", "ConfigMap", namespace).named(name)
}

/// One Secret.
pub fn secret(namespace: &str, name: &str) -> WatchQuery {
    WatchQuery::new("v1", "Secret", namespace).named(name)
}
