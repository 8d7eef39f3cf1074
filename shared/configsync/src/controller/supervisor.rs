//! Keeps one worker running for each RootSync, and sends it each change to its settings.
//!
//! A worker returns when it has finalized its RootSync, which other finalizers may keep for longer,
//! so it is never restarted.

use std::{convert::Infallible, sync::Arc};

use tandem_service::supervisor::{Restart, Supervisor};
use tandem_sync::watch::Reflector;
use tokio::sync::watch;
use tracing::{Instrument, info_span, warn};

use super::{
    Controller,
    grants::{Wanted, role_refs},
    lifecycle,
};
use crate::rootsync::{RootSync, Settings};

type Mailbox = watch::Sender<Arc<Settings>>;
/// By UID, so that a RootSync that is created again under its name gets a new worker.
type Workers = Supervisor<String, Mailbox>;

pub async fn run(controller: Arc<Controller>, mut syncs: Reflector) -> Infallible {
    let mut workers = Workers::new(Restart::Never);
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
        workers.retain(|uid| objects.iter().any(|object| object.uid() == uid));
        let only = controller.options.only.as_deref();
        let mut bindings = Vec::new();
        for object in &objects {
            let sync = RootSync::of(object);
            let owner = sync.settings.owner.clone();
            if only.is_some_and(|only| only != object.name()) {
                bindings.push((owner, Wanted::AsItIs));
                continue;
            }
            let permissions = &sync.settings.permissions;
            bindings.push((
                owner,
                role_refs::wanted(object.namespace(), sync.name(), permissions),
            ));
            match workers.mailbox(&sync.uid) {
                Some(mailbox) => send_if_changed(mailbox, sync.settings),
                None => start(&mut workers, &controller, sync),
            }
        }
        if last_error.is_none() {
            controller.role_bindings.want(bindings);
        }
    }
}

fn start(workers: &mut Workers, controller: &Arc<Controller>, sync: RootSync) {
    let (mailbox, settings) = watch::channel(Arc::new(sync.settings.clone()));
    let uid = sync.uid.clone();
    let span = info_span!("sync", name = sync.name());
    let work = lifecycle::run(controller.clone(), sync, settings, None).instrument(span);
    workers.start(uid, mailbox, work);
}

pub fn send_if_changed(mailbox: &Mailbox, settings: Settings) {
    mailbox.send_if_modified(|current| {
        if **current == settings {
            return false;
        }
        *current = Arc::new(settings);
        true
    });
}
