//! RollingSync: which Applications to sync now, and what the others wait for.
//!
//! The decision is a function of the present state, so a restart or a missed event changes nothing.
//! The stored status can only keep a sync from being repeated; it never completes a step.

mod member;
mod row;
mod target;
#[cfg(test)]
mod tests;
mod wait;

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tandem_manifest::Digest;
use tenant_model::{
    application::{Application, operation::Operation},
    applicationset::status::{Blocker, Progress, Rollout, Status},
    rules::progress::after,
};

use self::{member::MemberState, row::Row, wait::Wait};
pub use self::{
    member::RolloutMember,
    target::{NoTarget, RolloutTarget},
    wait::HaltReason,
};
use crate::{Set, Steps};

/// How many Applications a status names as blocking, or as unselected.
const MAX_NAMED: usize = 20;
/// How many of the Applications' messages may be longer than [`SHORT_MESSAGE_BYTES`]. The others
/// are truncated.
const MAX_LONG_MESSAGES: usize = 100;
const SHORT_MESSAGE_BYTES: usize = 60;

/// What to do, and to report.
#[derive(Default)]
pub struct Decision {
    /// The syncs to request.
    pub sync: Vec<(Arc<Application>, Operation)>,
    /// The Applications whose status is not about their target, each with that target's digest.
    pub refresh: Vec<(Arc<Application>, String)>,
    /// The set's `status.applicationStatus`.
    pub applications: Vec<Progress>,
    /// The set's `status.rollout`.
    pub rollout: Rollout,
    /// Whether the current step has failed, or is past its deadline.
    pub is_stalled: bool,
    /// When the decision changes even if nothing else does.
    pub requeue_at: Option<Timestamp>,
}

/// The first step that has an incomplete Application.
struct CurrentStep<'a> {
    /// `None` if every step is complete.
    index: Option<usize>,
    rows: Vec<&'a Row<'a>>,
    max_update: usize,
    halt: Option<HaltReason<'a>>,
}

/// Decides what to do now. `before` is the set's stored status.
pub fn decide(
    set: &Set,
    steps: &Steps,
    members: &[RolloutMember],
    halt: Option<HaltReason>,
    before: &Status,
    now: Timestamp,
) -> Decision {
    let rows = rows(steps, members, before, now);
    let halt = if set.is_paused {
        Some(HaltReason::Paused)
    } else {
        halt
    };
    let current = CurrentStep::find(steps, &rows, halt);
    let starting = current.syncs_to_start();

    let mut decision = Decision::default();
    for row in &rows {
        if starting.contains(&row.name()) {
            decision.add_starting(row, now);
        } else {
            decision.add_not_starting(row, current.wait_of(row), now);
        }
    }
    let unselected = rows.iter().filter(|row| row.step.is_none());
    decision.rollout = Rollout {
        steps: steps.count(),
        unselected: unselected
            .take(MAX_NAMED)
            .map(|row| row.name().into())
            .collect(),
        paused: set.is_paused,
        ..Rollout::default()
    };
    let is_in_progress = rows
        .iter()
        .any(|row| row.step.is_some() && !row.is_complete() && !row.was_healthy());
    if is_in_progress {
        decision.describe_step(&current);
        if current.can_progress() {
            decision.run_deadline(set, before.rollout.as_ref(), now);
        }
    }
    decision.truncate_messages();
    decision
}

fn rows<'a>(
    steps: &Steps,
    members: &'a [RolloutMember],
    before: &'a Status,
    now: Timestamp,
) -> Vec<Row<'a>> {
    let stored: HashMap<_, _> = before
        .application_status
        .iter()
        .map(|entry| (entry.application.as_str(), entry))
        .collect();
    members
        .iter()
        .map(|member| Row {
            member,
            step: steps.index_of(&member.app),
            state: member.state(now),
            before: stored.get(member.app.name()).copied(),
        })
        .collect()
}

impl<'a> CurrentStep<'a> {
    fn find(steps: &Steps, rows: &'a [Row<'a>], halt: Option<HaltReason<'a>>) -> Self {
        let incomplete = rows.iter().filter(|row| !row.is_complete());
        let Some(index) = incomplete.filter_map(|row| row.step).min() else {
            return Self {
                index: None,
                rows: Vec::new(),
                max_update: 0,
                halt: None,
            };
        };
        let rows: Vec<_> = rows.iter().filter(|row| row.step == Some(index)).collect();
        Self {
            index: Some(index),
            max_update: steps.max_update(index, rows.len()),
            rows,
            halt: halt.filter(|halt| index >= halt.first_step()),
        }
    }

    /// The names of the Applications to sync now. Those that are broken already come first, so that
    /// a fix does not take a working Application down beside them.
    fn syncs_to_start(&self) -> Vec<&'a str> {
        if self.halt.is_some() {
            return Vec::new();
        }
        let mut candidates = self.rows.clone();
        candidates.retain(|row| row.needs_sync() && row.member.closed_window.is_none());
        candidates.sort_by_key(|row| (!row.member.is_broken(), row.name()));
        // One that is syncing to an old target counts against the limit already.
        let (restarting, new): (Vec<&Row>, Vec<&Row>) =
            candidates.into_iter().partition(|row| row.is_changing());
        let changing = self.rows.iter().filter(|row| row.is_changing()).count();
        let restarting = restarting.into_iter().take(self.max_update);
        let new = new
            .into_iter()
            .take(self.max_update.saturating_sub(changing));
        restarting.chain(new).map(Row::name).collect()
    }

    /// Why an Application of any step is not synced now.
    fn wait_of(&self, row: &Row) -> Wait {
        if row.step.is_none() {
            Wait::plain("no step selects it, so the rollout never syncs it".into())
        } else if row.step != self.index {
            Wait::plain(format!(
                "waits for step {}",
                self.index.unwrap_or_default() + 1
            ))
        } else if let Some(halt) = self.halt {
            halt.wait()
        } else if let Some(closed_window) = &row.member.closed_window {
            Wait::plain(format!("waits: {closed_window}"))
        } else {
            Wait::plain(format!(
                "waits: maxUpdate allows {} at a time",
                self.max_update
            ))
        }
    }

    /// The step's deadline runs only while this is so: a pause or a closed window is no stall.
    fn can_progress(&self) -> bool {
        self.halt.is_none()
            && self.max_update > 0
            && self
                .rows
                .iter()
                .any(|row| !row.is_complete() && row.member.closed_window.is_none())
    }

    /// A digest of its Applications' targets.
    fn target_digest(&self) -> String {
        let digests: Vec<_> = self
            .rows
            .iter()
            .map(|row| row.member.target.as_ref().ok().map(|target| &target.digest))
            .collect();
        Digest::of(&digests).to_string()[..12].into()
    }
}

impl Decision {
    fn add_starting(&mut self, row: &Row, now: Timestamp) {
        self.applications.push(row.starting_entry(now));
        if let Ok(target) = &row.member.target {
            self.sync.push((row.member.app.clone(), target.operation()));
        }
    }

    fn add_not_starting(&mut self, row: &Row, wait: Wait, now: Timestamp) {
        self.applications.push(row.entry(wait, now));
        match (&row.state, &row.member.target) {
            (MemberState::Stale, Ok(target)) if row.step.is_some() => {
                self.refresh
                    .push((row.member.app.clone(), target.digest.clone()));
            }
            (
                MemberState::Failed {
                    retry_at: Some(time),
                    ..
                },
                _,
            ) => self.requeue_by(*time),
            _ => {}
        }
    }

    fn requeue_by(&mut self, time: Timestamp) {
        self.requeue_at = Some(self.requeue_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Reports the current step, and the Applications that block it.
    fn describe_step(&mut self, step: &CurrentStep) {
        let mut blocking = step.rows.clone();
        blocking.retain(|row| !row.is_complete());
        blocking.sort_by_key(|row| row.needs_sync());
        for row in blocking.iter().take(MAX_NAMED) {
            let entry = self
                .applications
                .iter()
                .find(|entry| entry.application == row.name());
            if let Some(entry) = entry {
                self.rollout.blocked_by.push(Blocker {
                    application: entry.application.clone(),
                    message: entry.message.clone(),
                });
            }
        }
        self.rollout.step = step.index.map(|index| index + 1);
        self.rollout.target = step.target_digest();
        self.is_stalled = blocking
            .iter()
            .any(|row| matches!(row.state, MemberState::Failed { .. }));
    }

    /// Starts the described step's timeout, or continues it if `before` has the same step and
    /// target.
    fn run_deadline(&mut self, set: &Set, before: Option<&Rollout>, now: Timestamp) {
        let since = before
            .filter(|before| {
                before.step == self.rollout.step && before.target == self.rollout.target
            })
            .and_then(|before| before.since.clone())
            .unwrap_or(Time(now));
        let deadline = after(since.0, set.step_timeout);
        self.rollout.since = Some(since);
        if deadline <= now {
            self.is_stalled = true;
        } else {
            self.requeue_by(deadline);
        }
    }

    /// Keeps the status small enough for one object.
    fn truncate_messages(&mut self) {
        let messages = self.applications.iter_mut().map(|entry| &mut entry.message);
        let long = messages.filter(|message| message.len() > SHORT_MESSAGE_BYTES);
        for message in long.skip(MAX_LONG_MESSAGES) {
            message.truncate(message.floor_char_boundary(SHORT_MESSAGE_BYTES));
        }
    }
}
