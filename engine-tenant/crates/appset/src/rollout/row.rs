//! One Application in a rollout: its step, its present state, and what the set's status last
//! recorded of it.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tenant_model::{
    application::status::shorten,
    applicationset::status::{Progress, RolloutStage, StepNumber},
};

use super::{RolloutMember, member::MemberState, wait::Wait};

const SYNC_REQUESTED: &str = "its sync has been requested";

pub struct Row<'a> {
    pub member: &'a RolloutMember,
    /// The index of its step. `None` if no step selects it.
    pub step: Option<usize>,
    pub state: MemberState,
    /// Its entry in the stored `status.applicationStatus`.
    pub before: Option<&'a Progress>,
}

impl<'a> Row<'a> {
    pub fn name(&self) -> &'a str {
        self.member.app.name()
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.state, MemberState::Complete(_))
    }

    /// Whether it was healthy at this very target, or at the last one known. What changes it
    /// afterwards is drift, which a rollout does not repair.
    pub fn was_healthy(&self) -> bool {
        let Some(before) = self.before else {
            return false;
        };
        let is_same_target = match &self.member.target {
            Ok(target) => target.digest == before.target,
            Err(_) => true,
        };
        let is_rolled_back = matches!(self.state, MemberState::RolledBack(_));
        is_same_target && !is_rolled_back && before.status == RolloutStage::Healthy
    }

    pub fn needs_sync(&self) -> bool {
        matches!(
            self.state,
            MemberState::NeedsSync | MemberState::SyncingOldTarget
        ) && !self.was_healthy()
    }

    /// Whether it counts against `maxUpdate`. One that has failed or was rolled back does, so that
    /// a bad change spreads no further, and so does one whose state became unknown in the middle of
    /// its change.
    pub fn is_changing(&self) -> bool {
        match self.state {
            MemberState::SyncRequested
            | MemberState::SyncingOldTarget
            | MemberState::RolledBack(_) => true,
            MemberState::Progressing(_) | MemberState::Failed { .. } => !self.was_healthy(),
            MemberState::Unknown(_) | MemberState::Stale => {
                self.member.app.has_operation()
                    || self.before.is_some_and(|before| {
                        matches!(
                            before.status,
                            RolloutStage::Pending | RolloutStage::Progressing
                        )
                    })
            }
            MemberState::NeedsSync | MemberState::Complete(_) => false,
        }
    }

    /// Its status entry if its sync is requested now.
    pub fn starting_entry(&self, now: Timestamp) -> Progress {
        self.entry_with(RolloutStage::Pending, SYNC_REQUESTED.into(), now)
    }

    /// Its status entry if no sync is requested now. `wait` is shown if it needs one.
    pub fn entry(&self, wait: Wait, now: Timestamp) -> Progress {
        let stored_stage = self.before.map(|before| before.status).unwrap_or_default();
        let (stage, message) = match &self.state {
            MemberState::Complete(note) => (RolloutStage::Healthy, note.clone()),
            MemberState::RolledBack(reason) => (RolloutStage::Waiting, reason.clone()),
            // Until more is known, the entry keeps describing the last target that it knew.
            MemberState::Unknown(reason) => (stored_stage, reason.clone()),
            MemberState::Stale if self.step.is_some() => (
                stored_stage,
                "has not yet been compared at the rollout's revision".into(),
            ),
            MemberState::Progressing(reason) if self.was_healthy() => (
                RolloutStage::Healthy,
                format!("was rolled out, but now {reason}"),
            ),
            _ if self.was_healthy() => (
                RolloutStage::Healthy,
                "was rolled out, but has drifted since; sync it by hand".into(),
            ),
            MemberState::SyncRequested => (RolloutStage::Pending, SYNC_REQUESTED.into()),
            MemberState::Progressing(reason) | MemberState::Failed { reason, .. } => {
                (RolloutStage::Progressing, reason.clone())
            }
            MemberState::Stale | MemberState::NeedsSync | MemberState::SyncingOldTarget => {
                return Progress {
                    quotes_set_error: Some(wait.quotes_set_error),
                    ..self.entry_with(RolloutStage::Waiting, wait.message, now)
                };
            }
        };
        self.entry_with(stage, message, now)
    }

    fn entry_with(&self, stage: RolloutStage, message: String, now: Timestamp) -> Progress {
        let mut entry = self.before.cloned().unwrap_or_default();
        entry.application = self.name().into();
        entry.step = StepNumber(self.step.map(|index| index + 1));
        if let Ok(target) = &self.member.target
            && !matches!(self.state, MemberState::Unknown(_) | MemberState::Stale)
        {
            entry.target_revisions = target.revisions.clone();
            entry.target = target.digest.clone();
        }
        if entry.status != stage || entry.last_transition_time.is_none() {
            entry.last_transition_time = Some(Time(now));
        }
        entry.status = stage;
        entry.message = shorten(message);
        entry.quotes_set_error = (stage == RolloutStage::Waiting).then_some(false);
        entry
    }
}
