//! What happens when a RootSync is deleted, and the finalizer that makes time for it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::json;
use tandem_manifest::{Object, marks::Engine};
use tandem_sync::{Error, Patch, Write, applier::Purpose};
use tokio::{sync::watch, time::timeout};
use tracing::info;

use super::{
    status,
    sync::Pass,
    sync::retries::{Memory, Outstanding},
    worker::Session,
};
use crate::{
    controller::deletion, desired::Desired, rootsync, rootsync::Condition, rootsync::Status,
    rootsync::conditions,
};

pub const FINALIZER: &str = "configsync.gke.io/reconciler";
pub const POLICY: &str = "configsync.gke.io/deletion-propagation-policy";
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// The objects lose their marks and stay.
    Orphan,
    /// The objects are deleted first, except those that hold data and do not allow it.
    Foreground,
}

impl Policy {
    /// `None` unless the RootSync is being deleted.
    pub fn of(sync: &Object) -> Option<Self> {
        let policy = if sync.annotation(POLICY) == Some("Foreground") {
            Self::Foreground
        } else {
            Self::Orphan
        };
        sync.is_terminating().then_some(policy)
    }
}

pub fn has_finalizer(sync: &Object) -> bool {
    sync.list("/metadata/finalizers")
        .iter()
        .any(|finalizer| finalizer == FINALIZER)
}

pub async fn set_finalizer(session: &Session, wanted: bool) -> Result<(), Error> {
    let cluster = &session.controller.cluster;
    let kind = rootsync::kind();
    let namespace = &session.footing.namespace;
    let sync = cluster.get(&kind, namespace, session.name()).await?;
    let Some(sync) = sync.filter(|sync| has_finalizer(sync) != wanted) else {
        return Ok(());
    };
    let mut finalizers = sync.list("/metadata/finalizers").to_vec();
    finalizers.retain(|finalizer| finalizer != FINALIZER);
    finalizers.extend(wanted.then(|| FINALIZER.into()));
    let patch =
        json!({"metadata": {"resourceVersion": sync.resource_version(), "finalizers": finalizers}});
    let write = Write::by(Engine::Root.field_manager());
    cluster
        .patch(
            &kind,
            namespace,
            session.name(),
            Patch::Merge(&patch),
            write,
        )
        .await
        .map(drop)
}

pub async fn run(session: &Session, status: &watch::Sender<Status>) {
    let mut memory = Memory::default();
    loop {
        memory.begin_pass();
        let mut outstanding = step(session, &mut memory).await;
        let is_done = outstanding.problems.is_empty()
            && outstanding.waiting.is_empty()
            && !outstanding.made_progress
            && session
                .applier
                .select(|tracked| tracked.deleting.then_some(()))
                .is_empty();
        let saved = match is_done {
            true => {
                async {
                    session.applier.discard().await?;
                    set_finalizer(session, false).await
                }
                .await
            }
            false => session.applier.save().await,
        };
        match saved {
            Ok(()) if is_done => return info!("deleted"),
            Ok(()) => {}
            Err(error) => outstanding.problems.push(error.problem()),
        }
        let Outstanding {
            problems,
            waiting,
            terminating,
            made_progress,
            ..
        } = outstanding;
        let message = problems.first().map_or(
            "letting go of the managed objects".into(),
            ToString::to_string,
        );
        let next = Status {
            conditions: vec![Condition::new(
                conditions::FINALIZING,
                true,
                "ResourcesDeleting",
                message,
            )],
            waiting: waiting.into_iter().collect(),
            terminating: terminating.into_iter().collect(),
            ..status.borrow().clone()
        };
        status::publish(status, next);
        if !made_progress {
            timeout(RETRY, session.applier.changes()).await.ok();
        }
    }
}

async fn step(session: &Session, memory: &mut Memory) -> Outstanding {
    let settings = session.settings();
    let desired = Desired::default();
    session.applier.watch(&[]).await;
    let all = session.applier.plan(&[]).surplus;
    let commit = &Arc::default();
    let undiscovered = &BTreeMap::new();
    let outstanding = Outstanding::default();
    let mut pass = Pass {
        session,
        settings: &settings,
        desired: &desired,
        commit,
        undiscovered,
        memory,
        outstanding,
    };
    let (doomed, staying): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| {
        settings.farewell == Some(Policy::Foreground) || deletion::is_claim(it.target.as_deref())
    });
    pass.release(staying.into_iter().map(|tracked| tracked.id).collect())
        .await;
    let judgement = pass.judge(doomed, Purpose::Delete).await;
    pass.prune(judgement).await;
    pass.outstanding
}
