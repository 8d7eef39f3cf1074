//! What a set would do to the Applications that it has, told with no cluster. The engine's flags
//! count as unset.

use std::sync::Arc;

use tandem_manifest::{Object, Problem};
use tenant_model::applicationset::{spec::Policy, status::Status};

use crate::{Generation, Set, plan::plan};

/// What becomes of the Applications that a set no longer calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// They are deleted.
    Delete,
    /// They are so many that someone must approve.
    Hold,
    /// The set's policy deletes none.
    Keep,
}

/// When a set has an Application synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// In the rollout's step of this index.
    Step(usize),
    /// Never, as no step selects it.
    Unselected,
}

impl Generation {
    /// Why repositories that the generators name could not be read.
    pub fn failed_reads(&self) -> impl Iterator<Item = &Problem> {
        self.reads
            .iter()
            .filter_map(|read| read.commit.as_ref().err())
    }
}

impl Set {
    /// `None` if the set has no rollout, and leaves syncing to the Application's own policy.
    pub fn turn(&self, app: &Object) -> Option<Turn> {
        self.steps
            .as_ref()
            .map(|steps| steps.of(app).map_or(Turn::Unselected, Turn::Step))
    }

    fn own_policy(&self) -> Policy {
        Policy::choose(
            self.spec.sync_policy.applications_sync,
            self.configured.policy,
            self.configured.allows_override,
        )
    }

    /// Whether the Applications that exist follow the template.
    pub fn updates(&self) -> bool {
        self.own_policy().updates()
    }

    /// `after` is `None` if the set itself is deleted.
    pub fn removal(&self, before: &Generation, after: Option<&Generation>) -> Removal {
        let policy = self.own_policy();
        let status = Status::default();
        let live: Vec<_> = plan(self, policy, before, &[], &status)
            .create
            .into_iter()
            .map(Arc::new)
            .collect();
        match after.and_then(|after| plan(self, policy, after, &live, &status).deletion) {
            _ if !policy.deletes() => Removal::Keep,
            Some(deletion) if !deletion.approved => Removal::Hold,
            _ => Removal::Delete,
        }
    }
}
