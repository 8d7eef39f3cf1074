//! Keeps one worker running for each RootSync, and sends it each change to its settings.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use tandem_sync::watch::Reflector;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span, warn};

use super::{Controller, worker};
use crate::rootsync::{RootSync, Settings};

pub async fn run(controller: Arc<Controller>, mut syncs: Reflector) -> Infallible {
    // By UID, so that a RootSync that is created again under its name gets a new worker.
    let mut workers = HashMap::<String, WorkerHandle>::new();
    let mut last_error = None;
    loop {
        syncs.changed().await;
        let watch_error = syncs.ready().await.err();
        if let Some(error) = &watch_error
            && watch_error != last_error
        {
            warn!(%error, "cannot watch RootSyncs; `engine-root crds` prints their definition");
        }
        last_error = watch_error;

        let objects = syncs.all();
        controller
            .workers
            .set_names(objects.iter().map(|object| object.name()));
        workers.retain(|uid, _| objects.iter().any(|object| object.uid() == uid));
        let only = controller.options.only.as_deref();
        for object in &objects {
            if only.is_some_and(|only| only != object.name()) {
                continue;
            }
            let sync = RootSync::of(object);
            match workers.get(&sync.uid) {
                Some(worker) => worker.update(sync.settings),
                None => {
                    workers.insert(sync.uid.clone(), WorkerHandle::spawn(&controller, sync));
                }
            }
        }
    }
}

/// A running worker. Dropping the handle stops it.
struct WorkerHandle {
    settings: watch::Sender<Arc<Settings>>,
    _task: AbortOnDropHandle<()>,
}

impl WorkerHandle {
    fn spawn(controller: &Arc<Controller>, sync: RootSync) -> Self {
        let (settings, receiver) = watch::channel(Arc::new(sync.settings.clone()));
        let span = info_span!("sync", name = sync.name());
        let task = tokio::spawn(worker::run(controller.clone(), sync, receiver).instrument(span));
        Self {
            settings,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Wakes the worker only if the settings have changed.
    fn update(&self, settings: Settings) {
        self.settings.send_if_modified(|current| {
            if **current == settings {
                return false;
            }
            *current = Arc::new(settings);
            true
        });
    }
}
