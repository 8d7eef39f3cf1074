//! Where one Application stands against the rollout's target, judged from its present state alone.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{Digest, Problem};
use tandem_sync::health::Status as Health;
use tenant_model::{
    application::{
        Application,
        operation::{Initiator, Operation, SyncRequest},
        spec::{Info, Retry, Spec},
        status::{Cause, OperationState, Phase, Status, SyncStatus, summarise},
    },
    rules::{progress::after, retry},
};

/// The name under which the rollout's syncs record their target.
const TARGET_INFO: &str = "Rollout target";
/// How long after a sync was refused, or lacked a right or a Namespace, the rollout asks again.
const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// One of the set's Applications.
pub struct Member {
    /// As it is stored, or as it will be if it does not exist yet.
    pub app: Arc<Application>,
    /// What it should reach, or why that is not known.
    pub target: Result<Aim, NoTarget>,
    /// Why a sync window forbids a sync now.
    pub closed: Option<String>,
}

/// Why it is not known what an Application should reach. Each message follows its name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoTarget {
    /// The set has yet to create or update it.
    #[error("has yet to be written")]
    NotWritten,
    /// Another Application has its name.
    #[error("its name is taken")]
    NameTaken,
    /// Its deletion has begun.
    #[error("is being deleted")]
    Terminating,
    /// The set cannot generate it now.
    #[error("is left as it is, because of the set's errors")]
    NotGenerated,
    /// It is invalid or not permitted, or its revisions cannot be resolved.
    #[error("{}", summarise(.0))]
    Unresolved(Vec<Problem>),
    /// Its cluster cannot be used.
    #[error("{0}")]
    Cluster(Problem),
}

/// A spec, at the revisions that the rollout itself has resolved.
pub struct Aim {
    spec: Spec,
    pub(super) revisions: Vec<String>,
    pub(super) digest: String,
}

impl Aim {
    /// The target of an Application whose valid `spec` has been resolved to `revisions`.
    pub fn new(app: &Application, spec: Spec, revisions: Vec<String>) -> Self {
        Self {
            digest: Digest::of(&(app.raw_spec(), &revisions)).to_string()[..12].into(),
            spec,
            revisions,
        }
    }

    fn prunes(&self) -> bool {
        self.spec
            .sync_policy
            .automated
            .is_some_and(|automated| automated.prune)
    }

    /// The sync that reaches the target. It names its sources and revisions, so that no later
    /// change can ride along.
    pub fn operation(&self) -> Operation {
        let Spec {
            from, sync_policy, ..
        } = &self.spec;
        let retry = sync_policy
            .retry
            .clone()
            .unwrap_or_else(retry::automated_default);
        Operation {
            sync: SyncRequest {
                from: from.clone(),
                at: from.at(self.revisions.clone()),
                prune: self.prunes(),
                sync_options: sync_policy.sync_options.clone(),
                ..SyncRequest::default()
            },
            initiated_by: Initiator {
                username: "applicationset-controller".into(),
                automated: true,
            },
            retry: Some(Retry {
                refresh: false,
                ..retry
            }),
            info: vec![Info {
                name: TARGET_INFO.into(),
                value: self.digest.clone(),
            }],
        }
    }

    fn is_aim_of(&self, operation: &Operation) -> bool {
        operation
            .info
            .iter()
            .any(|info| info.name == TARGET_INFO && info.value == self.digest)
    }
}

/// Only [`Standing::Passed`] lets a later step start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Nothing can be said about it, for this reason.
    Unknown(String),
    /// Its status is about another revision or spec.
    Stale,
    /// It needs a sync.
    Due,
    /// The rollout's sync for an earlier target is still running.
    Outdated,
    /// A sync has been asked for, and has not begun.
    Asked,
    /// It is syncing, or not healthy.
    Working(String),
    /// Its sync has ended without reaching the target. With a time, the rollout tries again then.
    Failed(String, Option<Timestamp>),
    /// A person has rolled it back from manifests that the target still declares.
    Held(String),
    /// It is synced and healthy at the target, but for the objects that the note names.
    Passed(String),
}

impl Member {
    pub(super) fn is_healthy(&self) -> bool {
        matches!(
            self.app.overview().health,
            None | Some(Health::Healthy | Health::Missing)
        )
    }

    pub(super) fn standing(&self, now: Timestamp) -> Standing {
        let target = match &self.target {
            Ok(target) => target,
            Err(why) => return Standing::Unknown(why.to_string()),
        };
        let status = self.app.status();
        let running = status
            .operation_state
            .as_ref()
            .filter(|state| !state.phase.has_ended());
        let compared = &status.sync.compared_to;
        let is_current = status.sync.at.list() == target.revisions
            && (&compared.from, &compared.destination)
                == (&target.spec.from, &target.spec.destination)
            && compared.ignore_differences == target.spec.ignore_differences;
        let is_asked = self.app.has_operation();
        match running {
            Some(state)
                if state.operation.initiated_by.automated
                    && !target.is_aim_of(&state.operation)
                    && !is_new(self, target) =>
            {
                if is_current {
                    Standing::Outdated
                } else {
                    Standing::Stale
                }
            }
            Some(state) => Standing::Working(format!("is syncing: {}", state.message)),
            None if is_asked => Standing::Asked,
            None if status.sync.status == SyncStatus::Unknown && !status.conditions.is_empty() => {
                Standing::Unknown(format!(
                    "cannot be compared: {}",
                    status.conditions[0].message
                ))
            }
            None if !is_current => Standing::Stale,
            None if status.sync.status == SyncStatus::Unknown => {
                Standing::Unknown("cannot be compared".into())
            }
            None => at_rest(target, status, now),
        }
    }
}

/// Whether the sync that is asked for is already the target's, while the status still shows the one
/// before it.
fn is_new(member: &Member, target: &Aim) -> bool {
    matches!(member.app.operation(), Some(Ok(asked)) if target.is_aim_of(asked))
}

/// For an Application that has been compared at the target, and runs no operation.
fn at_rest(target: &Aim, status: &Status, now: Timestamp) -> Standing {
    if let Some(hold) = status.hold.as_ref().filter(|hold| hold.blocks()) {
        return Standing::Held(format!(
            "was {}; change its manifests, or sync it by hand",
            hold.describe()
        ));
    }
    // A dry run has taken the failed sync's place in the status.
    let was_dry_run = status
        .operation_state
        .as_ref()
        .is_some_and(|state| state.operation.sync.dry_run);
    if let Some(sync) = status
        .incomplete_sync()
        .filter(|sync| was_dry_run && sync.at.list() == target.revisions)
    {
        return Standing::Failed(
            format!("failed to sync: {}; sync it by hand", sync.failure.message),
            None,
        );
    }
    let is_overtaken = |state: &OperationState| {
        state
            .failure
            .as_ref()
            .is_some_and(|it| it.cause == Cause::Overtaken)
    };
    let last = status.operation_state.as_ref();
    let own = last.filter(|state| target.is_aim_of(&state.operation) && !is_overtaken(state));
    // A hook can fail, or be cut short, after every object has been applied.
    let is_unfinished = last.is_some_and(|state| {
        let sync = &state.operation.sync;
        let was_at_target =
            state.sync_result.at.list() == target.revisions && !sync.dry_run && !sync.is_partial();
        state.phase != Phase::Succeeded && (state.operation.initiated_by.automated || was_at_target)
    });
    if let Some(state) = own.filter(|state| state.phase != Phase::Succeeded) {
        let may_pass = state
            .failure
            .as_ref()
            .is_some_and(|it| matches!(it.cause, Cause::Unavailable | Cause::Refused));
        return match state
            .finished_at
            .as_ref()
            .filter(|_| may_pass)
            .map(|ended| after(ended.0, RETRY_PAUSE))
        {
            Some(due) if due <= now => Standing::Due,
            due => Standing::Failed(format!("failed to sync: {}", state.message), due),
        };
    }
    let (prune_candidates, differing): (Vec<_>, Vec<_>) = status
        .resources
        .iter()
        .filter(|it| it.status != SyncStatus::Synced)
        .partition(|it| it.requires_pruning);
    let sees_all =
        status.resources_omitted.is_none() || prune_candidates.len() < status.resources.len();
    let only_surplus = differing.is_empty()
        && !prune_candidates.is_empty()
        && sees_all
        && (own.is_some() || !target.prunes());
    if is_unfinished || (status.sync.status != SyncStatus::Synced && !only_surplus) {
        let first = differing
            .first()
            .map_or("it".into(), |it| it.id.to_string());
        let why = format!(
            "has been synced, but {first} is out of sync; sync it by hand, or ignore the \
             difference"
        );
        return if own.is_some() {
            Standing::Failed(why, None)
        } else {
            Standing::Due
        };
    }
    match (
        &status.health,
        prune_candidates.first().filter(|_| only_surplus),
    ) {
        (Some(health), _) if health.status != Health::Healthy => {
            let mut why = format!("is {}", health.status);
            if !health.message.is_empty() {
                why += &format!(": {}", health.message);
            }
            Standing::Working(why)
        }
        (None, _) => Standing::Stale,
        (_, None) => Standing::Passed(String::new()),
        (_, Some(first)) => Standing::Passed(format!(
            "{} is no longer declared, and was not pruned ({} in all); {}",
            first.id,
            prune_candidates.len(),
            if target.prunes() {
                "see the Application"
            } else {
                "sync with prune, or set automated.prune"
            }
        )),
    }
}
