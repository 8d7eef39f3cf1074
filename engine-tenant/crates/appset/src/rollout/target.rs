//! What a rollout brings one Application to: its spec, at resolved revisions.

use tandem_manifest::{Digest, Problem};
use tenant_model::{
    application::{
        Application,
        operation::{Initiator, Operation, SyncRequest},
        spec::{Info, Retry, Spec},
        status::{Status, summarise},
    },
    rules::retry,
};

/// The name under which the rollout's syncs record their target.
const TARGET_INFO: &str = "Rollout target";

/// Why an Application's rollout target is not known. Each message follows its name.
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
pub struct RolloutTarget {
    spec: Spec,
    pub(super) revisions: Vec<String>,
    pub(super) digest: String,
}

impl RolloutTarget {
    /// The target of an Application whose valid `spec` has been resolved to `revisions`.
    pub fn new(app: &Application, spec: Spec, revisions: Vec<String>) -> Self {
        Self {
            digest: Digest::of(&(app.raw_spec(), &revisions)).to_string()[..12].into(),
            spec,
            revisions,
        }
    }

    pub(super) fn prunes(&self) -> bool {
        self.spec
            .sync_policy
            .automated
            .is_some_and(|automated| automated.prune)
    }

    /// The sync that reaches the target. It names its sources and revisions, so that it
    /// applies no later change.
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

    /// Whether a status comes from a comparison at this target.
    pub(super) fn was_compared_in(&self, status: &Status) -> bool {
        let compared = &status.sync.compared_to;
        status.sync.at.list() == self.revisions
            && compared.from == self.spec.from
            && compared.destination == self.spec.destination
            && compared.ignore_differences == self.spec.ignore_differences
    }

    /// Whether an operation is the rollout's sync to this target.
    pub(super) fn is_target_of(&self, operation: &Operation) -> bool {
        operation
            .info
            .iter()
            .any(|info| info.name == TARGET_INFO && info.value == self.digest)
    }
}
