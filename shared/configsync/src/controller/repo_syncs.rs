//! Keeps one worker running for each RepoSync that the root engine has granted to the tenant
//! engine.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use tandem_manifest::{Problem, code};
use tandem_service::supervisor::{Restart, Supervisor};
use tandem_sync::watch::{Reflector, WatchQuery};
use tokio::sync::watch;
use tracing::{Instrument, info_span, warn};

use super::{
    Controller,
    grants::reposync::{Grant, LABEL},
    lifecycle,
    status::StatusPublisher,
    supervisor::send_if_changed,
};
use crate::rootsync::{self, RootSync, Settings, reposync};

/// All RepoSyncs share the process, so one whose worker crashes must not end it.
const RESTART: Restart = Restart::Always {
    delay_after_panic: Duration::from_secs(20),
};

/// A RepoSync gets a new worker whenever its grant changes.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(Arc<Grant>);

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.owner().fmt(f)
    }
}

pub async fn run(controller: Arc<Controller>) -> Infallible {
    let query = WatchQuery::new("v1", "ConfigMap", &controller.options.namespace).labelled(LABEL);
    let mut config_maps = Reflector::start(&controller.cluster, query, |_, _| {});
    let mut workers = Supervisor::<Key, ()>::new(RESTART);
    loop {
        tokio::select! {
            () = config_maps.changed() => {}
            _ = workers.next_exit() => {}
        }
        let mut keys = Vec::new();
        for config_map in config_maps.all() {
            match Grant::read(&config_map) {
                Ok(grant) => keys.push(Key(grant.into())),
                Err(error) => warn!(config_map = config_map.name(), %error, "cannot read a grant"),
            }
        }
        let owners: Vec<_> = keys.iter().map(|key| key.0.owner()).collect();
        controller
            .workers
            .set_names(owners.iter().map(|owner| owner.name()));
        workers.retain(|key| keys.contains(key));
        for (key, owner) in keys.into_iter().zip(&owners) {
            if workers.mailbox(&key).is_none() {
                let span = info_span!("reposync", name = owner.name());
                let work = serve(controller.clone(), key.0.clone()).instrument(span);
                workers.start(key, (), work);
            }
        }
    }
}

/// Follows one RepoSync, and runs its worker for as long as it exists.
async fn serve(controller: Arc<Controller>, grant: Arc<Grant>) {
    let query = WatchQuery::new(rootsync::API_VERSION, reposync::KIND, &grant.namespace);
    let mut syncs = Reflector::start(&controller.cluster, query.named(&grant.name), |_, _| {});
    let latest = |syncs: &Reflector| {
        let object = syncs.get(&grant.namespace, &grant.name)?;
        (object.uid() == grant.uid).then(|| RootSync::of(&object))
    };
    let sync = loop {
        syncs.changed().await;
        if let Some(sync) = latest(&syncs) {
            break sync;
        }
    };
    let (mailbox, settings) = watch::channel(Arc::new(sync.settings.clone()));
    let follow = async {
        while let Some(sync) = latest(&syncs) {
            send_if_changed(&mailbox, sync.settings);
            syncs.changed().await;
        }
    };
    let work = async {
        match &grant.refusal {
            Some(refusal) => report_refusal(&controller, &sync, settings, refusal).await,
            None => lifecycle::run(controller.clone(), sync, settings, Some(grant.clone())).await,
        }
        // Other finalizers may keep the RepoSync for longer.
        std::future::pending().await
    };
    tokio::select! {
        () = follow => {}
        () = work => {}
    }
}

async fn report_refusal(
    controller: &Controller,
    sync: &RootSync,
    mut settings: watch::Receiver<Arc<Settings>>,
    refusal: &str,
) {
    let status = StatusPublisher::start(&controller.cluster, sync);
    let series = controller.metrics.series(sync.settings.owner.name());
    let problem = Problem::new(code::REPOSYNC_NOT_SERVED, refusal);
    loop {
        let generation = settings.borrow_and_update().generation;
        series.set_gauges(&lifecycle::report_no_permissions(
            &status, generation, &problem,
        ));
        if settings.changed().await.is_err() {
            return;
        }
    }
}
