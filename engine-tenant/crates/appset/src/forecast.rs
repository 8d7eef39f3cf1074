//! Predicts what a set would do to its Applications, with no cluster. The engine's command-line
//! flags are taken to be unset.

use std::sync::Arc;

use tandem_manifest::Object;
use tenant_model::applicationset::{spec::ApplicationsSync, status::Status};

use crate::{Generation, Set, plan::plan};

/// What happens to the Applications that a set no longer generates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionForecast {
    /// They are deleted.
    Delete,
    /// They are so many that someone must approve the deletion.
    Hold,
    /// The set's policy deletes none.
    Keep,
}

/// When a set's rollout syncs an Application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutPosition {
    /// In the step of this index.
    Step(usize),
    /// Never, as no step selects it.
    Unselected,
}

impl Set {
    /// `None` if the set has no rollout, and leaves syncing to the Application's own policy.
    pub fn rollout_position(&self, app: &Object) -> Option<RolloutPosition> {
        let steps = self.steps.as_ref()?;
        match steps.index_of(app) {
            Some(index) => Some(RolloutPosition::Step(index)),
            None => Some(RolloutPosition::Unselected),
        }
    }

    fn policy_without_flags(&self) -> ApplicationsSync {
        ApplicationsSync::choose(
            self.spec.sync_policy.applications_sync,
            self.configured.policy,
            self.configured.allows_override,
        )
    }

    /// Whether existing Applications are updated when the template changes.
    pub fn updates_applications(&self) -> bool {
        self.policy_without_flags().updates()
    }

    /// What happens to the Applications that are in `before` but not in `after`, which is `None` if
    /// the set itself is deleted.
    pub fn forecast_deletion(
        &self,
        before: &Generation,
        after: Option<&Generation>,
    ) -> DeletionForecast {
        let policy = self.policy_without_flags();
        if !policy.deletes() {
            return DeletionForecast::Keep;
        }
        let Some(after) = after else {
            return DeletionForecast::Delete;
        };
        let status = Status::default();
        let created = plan(self, policy, before, &[], &status).create;
        let live: Vec<_> = created.into_iter().map(Arc::new).collect();
        match plan(self, policy, after, &live, &status).deletion {
            Some(deletion) if !deletion.approved => DeletionForecast::Hold,
            _ => DeletionForecast::Delete,
        }
    }
}
