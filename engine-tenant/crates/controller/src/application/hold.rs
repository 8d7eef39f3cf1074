//! Keeps a rollback in force until the Application's own manifests change.
//!
//! No digest in a status may cover a Secret's values, so the worker keeps the manifests that were
//! rolled back from in memory. Only a commit that arrives while no worker runs is judged by the
//! digest, without those values.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tenant_model::{
    application::status::{Hold, OperationState},
    rules::{admit::public_digest, directives::is_hook},
};
use tenant_state::desired::Desired;

use super::{report, worker::Worker};

fn objects_digest(desired: &Desired) -> String {
    desired.declaration.public_digest(|item| !item.is_hook())
}

impl Worker {
    /// The hold that an operation is to leave, if a person has asked it for another revision. It
    /// begins when the operation has found its goal, so that a commit meanwhile is judged like any
    /// later one.
    pub fn hold_for(&mut self, state: &OperationState) -> Option<Hold> {
        let operation = &state.operation;
        if operation.initiated_by.automated
            || operation.sync.dry_run
            || !operation.names_another_revision()
        {
            return None;
        }
        let mut hold = Hold {
            goal: state.goal.clone()?,
            initiated_by: operation.initiated_by.clone(),
            since: Some(Time(state.started_at.0)),
            replaced: self.running_digests(),
            pinned: !operation.is_rollback(),
            ..Hold::default()
        };
        if let Some(latest) = self.latest.last_good().cloned() {
            self.hold_against(&mut hold, &latest);
        }
        Some(hold)
    }

    /// Digests of the objects as they were last applied. The inventory does not tell whether those
    /// that the latest commit lacks belong to the running revision, so there is one with them and
    /// one without.
    fn running_digests(&self) -> Vec<String> {
        let Some(site) = &self.site else {
            return Vec::new();
        };
        let mut applied = site
            .applier
            .select(|tracked| tracked.target.clone().filter(|_| !is_hook(tracked)));
        applied.sort_by(|a, b| a.id.cmp(&b.id));
        let all = applied.iter().map(Arc::as_ref);
        let declared = all
            .clone()
            .filter(|target| !report::is_surplus(&self.status, &target.id));
        let mut digests = vec![public_digest(all), public_digest(declared)];
        digests.dedup();
        digests
    }

    /// The hold, with whether the sources now declare other manifests than those that it holds
    /// back.
    pub fn review_hold(&mut self, hold: Option<Hold>) -> Option<Hold> {
        let mut hold = hold?;
        let Some(latest) = self.latest.current().cloned() else {
            return Some(hold);
        };
        let is_unchanged = match self
            .held_back
            .as_ref()
            .filter(|known| known.goal == hold.goal)
        {
            Some(known)
                if Arc::ptr_eq(known, &latest) && hold.manifests.is_some() && hold.blocks() =>
            {
                return Some(hold);
            }
            _ if hold.goal == latest.goal => true,
            Some(known) => known
                .declaration
                .equals_but_for_generated_values(&latest.declaration),
            None => hold.manifests == Some(latest.declaration.public_digest(|_| true)),
        };
        hold.superseded = !is_unchanged
            && (hold.replaced.is_empty() || !hold.replaced.contains(&objects_digest(&latest)));
        if !hold.superseded {
            self.hold_against(&mut hold, &latest);
        }
        Some(hold)
    }

    fn hold_against(&mut self, hold: &mut Hold, desired: &Arc<Desired>) {
        hold.goal = desired.goal.clone();
        hold.manifests = Some(desired.declaration.public_digest(|_| true));
        // These are now compared in full, with their hooks and Secrets' values.
        let objects = objects_digest(desired);
        hold.replaced.retain(|digest| *digest != objects);
        self.held_back = Some(desired.clone());
    }

    /// Sets or ends the hold after an operation. Any sync of everything that the sources call for
    /// ends it.
    pub fn settle_hold(&mut self, state: &mut OperationState) {
        let hold = self.review_hold(state.hold.take());
        let request = &state.operation.sync;
        if request.dry_run || (state.failure.is_some() && !state.has_applied()) {
            return;
        }
        let synced = self.pinned.as_ref().and_then(|pinned| pinned.last_good());
        let is_latest = synced
            .zip(self.latest.current())
            .is_some_and(|(synced, latest)| {
                synced
                    .declaration
                    .equals_but_for_generated_values(&latest.declaration)
            });
        match hold {
            Some(mut hold) if !is_latest => {
                // A release that failed before it applied anything has left these very objects
                // running.
                let restored = synced.map(|synced| objects_digest(synced));
                hold.replaced
                    .retain(|digest| Some(digest) != restored.as_ref());
                self.status.hold = Some(Hold {
                    at: state.sync_result.at.clone(),
                    ..hold
                });
            }
            _ if !request.is_partial() => self.status.hold = None,
            _ => {}
        }
    }
}
