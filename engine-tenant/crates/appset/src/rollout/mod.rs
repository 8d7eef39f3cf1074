//! RollingSync: which Applications to sync now, and what the others wait for.
//!
//! The decision is a function of the present state, so a restart or a missed event changes nothing.
//! The stored status can only keep a sync from being repeated; it never lets a step pass.

mod member;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tandem_manifest::{Digest, Problem};
use tenant_model::{
    application::{
        Application,
        operation::Operation,
        status::{Phase, shorten},
    },
    applicationset::status::{
        Blocker, MISSING_APPLICATION, Progress, Rollout, Stage, Status, StepNumber,
    },
    rules::progress::after,
};

use self::member::Standing;
pub use self::member::{Aim, Member, NoTarget};
use crate::{Set, Steps};

/// How many Applications a status names as blocking, or as unselected.
const NAMED: usize = 20;
/// Beyond that many, the Applications' own messages are cut short.
const BRIEF: usize = 60;

/// What to do, and to report.
#[derive(Default)]
pub struct Decision {
    /// Syncs to ask for.
    pub sync: Vec<(Arc<Application>, Operation)>,
    /// Applications whose status is about something else than their target, with that target's
    /// digest.
    pub refresh: Vec<(Arc<Application>, String)>,
    /// The set's `status.applicationStatus`.
    pub applications: Vec<Progress>,
    /// The set's `status.rollout`.
    pub rollout: Rollout,
    /// Whether the present step has failed, or is past its deadline.
    pub is_stalled: bool,
    /// When the decision changes even if nothing else does.
    pub next: Option<Timestamp>,
}

struct Row<'a> {
    member: &'a Member,
    step: Option<usize>,
    standing: Standing,
    before: Option<&'a Progress>,
}

impl Row<'_> {
    fn has_passed(&self) -> bool {
        matches!(self.standing, Standing::Passed(_))
    }

    /// Whether it was healthy at this very target, or at the last one known. What changes it
    /// afterwards is drift, which a rollout does not repair.
    fn was_healthy(&self) -> bool {
        let is_same = |before: &&Progress| {
            self.member
                .target
                .as_ref()
                .map_or(true, |now| now.digest == before.target)
        };
        let is_held = matches!(self.standing, Standing::Held(_));
        !is_held
            && self
                .before
                .filter(is_same)
                .is_some_and(|before| before.status == Stage::Healthy)
    }

    fn wants_sync(&self) -> bool {
        matches!(self.standing, Standing::Due | Standing::Outdated) && !self.was_healthy()
    }

    /// Whether it counts against `maxUpdate`. One that has failed or was rolled back does, so that
    /// a bad change spreads no further, and so does one that went out of sight in the middle of its
    /// change.
    fn is_changing(&self) -> bool {
        match self.standing {
            Standing::Asked | Standing::Outdated | Standing::Held(_) => true,
            Standing::Working(_) | Standing::Failed(..) => !self.was_healthy(),
            Standing::Unknown(_) | Standing::Stale => {
                self.member.app.has_operation()
                    || self.before.is_some_and(|before| {
                        matches!(before.status, Stage::Pending | Stage::Progressing)
                    })
            }
            Standing::Due | Standing::Passed(_) => false,
        }
    }
}

/// Why no sync may start in a step or those after it.
#[derive(Clone, Copy)]
pub enum Halt<'a> {
    /// Someone has paused the rollout. [`decide`] finds that out by itself.
    Paused,
    /// A whole generator has failed.
    GeneratorFailed,
    /// An element is bad, and it is not known which step its Application belongs to.
    MissingApplication(&'a Problem),
}

impl Halt<'_> {
    /// The index of the first step that it halts.
    fn first_step(self) -> usize {
        match self {
            Self::Paused | Self::GeneratorFailed => 0,
            Self::MissingApplication(_) => 1,
        }
    }

    fn wait(self) -> Wait {
        match self {
            Self::Paused => Wait::plain("waits: the rollout is paused".into()),
            Self::GeneratorFailed => Wait::plain(
                "waits: a generator has failed, so an earlier step may be missing".into(),
            ),
            Self::MissingApplication(bad) => Wait {
                message: format!("waits: {MISSING_APPLICATION}: {}", bad.message),
                quotes_set_error: true,
            },
        }
    }
}

/// What an Application reports while its turn has not come.
struct Wait {
    message: String,
    /// See [`Progress::quotes_set_error`].
    quotes_set_error: bool,
}

impl Wait {
    fn plain(message: String) -> Self {
        Self {
            message,
            quotes_set_error: false,
        }
    }
}

/// What to do now.
pub fn decide(
    set: &Set,
    steps: &Steps,
    members: &[Member],
    halt: Option<Halt>,
    before: &Status,
    now: Timestamp,
) -> Decision {
    let stored: HashMap<_, _> = before
        .application_status
        .iter()
        .map(|it| (it.application.as_str(), it))
        .collect();
    let rows = Vec::from_iter(members.iter().map(|member| {
        let before = stored.get(member.app.name()).copied();
        Row {
            member,
            step: steps.of(&member.app),
            standing: member.standing(now),
            before,
        }
    }));
    let open = rows
        .iter()
        .filter(|row| !row.has_passed())
        .filter_map(|row| row.step)
        .min();
    let halt = if set.is_paused {
        Some(Halt::Paused)
    } else {
        halt.filter(|halt| open >= Some(halt.first_step()))
    };
    let current: Vec<_> = rows
        .iter()
        .filter(|row| row.step.is_some() && row.step == open)
        .collect();
    let limit = open.map_or(0, |step| steps.limit(step, current.len()));
    let starting = if halt.is_some() {
        Vec::new()
    } else {
        choose(&current, limit)
    };
    let mut decision = Decision::default();
    for row in &rows {
        let Member {
            app,
            target,
            closed,
        } = row.member;
        let starts = starting.contains(&app.name());
        let wait = match (row.step, halt, closed) {
            (None, ..) => Wait::plain("no step selects it, so the rollout never syncs it".into()),
            (step, ..) if step != open => {
                Wait::plain(format!("waits for step {}", open.unwrap_or_default() + 1))
            }
            (_, Some(halt), _) => halt.wait(),
            (_, None, Some(why)) => Wait::plain(format!("waits: {why}")),
            (_, None, None) => Wait::plain(format!(
                "waits its turn: maxUpdate allows {limit} at a time"
            )),
        };
        decision.applications.push(progress(row, starts, wait, now));
        match (target, &row.standing) {
            (Ok(target), _) if starts => decision.sync.push((app.clone(), target.operation())),
            (Ok(target), Standing::Stale) if row.step.is_some() => {
                decision.refresh.push((app.clone(), target.digest.clone()))
            }
            (_, Standing::Failed(_, due)) => {
                decision.next = decision.next.into_iter().chain(*due).min()
            }
            _ => {}
        }
    }
    let unselected = rows
        .iter()
        .filter(|row| row.step.is_none())
        .take(NAMED)
        .map(|row| row.member.app.name().into());
    decision.rollout = Rollout {
        steps: steps.count(),
        unselected: unselected.collect(),
        paused: set.is_paused,
        ..Rollout::default()
    };
    if rows
        .iter()
        .any(|row| row.step.is_some() && !row.has_passed() && !row.was_healthy())
    {
        let is_free = halt.is_none()
            && limit > 0
            && current
                .iter()
                .any(|row| !row.has_passed() && row.member.closed.is_none());
        decision.describe_step(set, &current, before.rollout.as_ref(), is_free, now);
    }
    for entry in decision
        .applications
        .iter_mut()
        .filter(|entry| entry.message.len() > BRIEF)
        .skip(5 * NAMED)
    {
        entry
            .message
            .truncate(entry.message.floor_char_boundary(BRIEF));
    }
    decision
}

/// Those that are broken already go first, so that a fix does not take a working Application down
/// beside them.
fn choose<'a>(step: &[&Row<'a>], limit: usize) -> Vec<&'a str> {
    let mut due: Vec<_> = step
        .iter()
        .filter(|row| row.wants_sync() && row.member.closed.is_none())
        .collect();
    due.sort_by_key(|row| {
        (
            row.member.is_healthy()
                && row.member.app.overview().operation.phase != Some(Phase::Failed),
            row.member.app.name(),
        )
    });
    let (outdated, fresh): (Vec<&&Row>, Vec<_>) =
        due.into_iter().partition(|row| row.is_changing());
    let room = limit.saturating_sub(step.iter().filter(|row| row.is_changing()).count());
    outdated
        .into_iter()
        .take(limit)
        .chain(fresh.into_iter().take(room))
        .map(|row| row.member.app.name())
        .collect()
}

fn progress(row: &Row, starts: bool, wait: Wait, now: Timestamp) -> Progress {
    let mut entry = row.before.cloned().unwrap_or_default();
    entry.application = row.member.app.name().into();
    entry.step = StepNumber(row.step.map(|step| step + 1));
    let mut quotes_set_error = false;
    let (stage, message) = match &row.standing {
        _ if starts => (Stage::Pending, "its sync has been asked for".into()),
        Standing::Passed(note) => (Stage::Healthy, note.clone()),
        Standing::Held(why) => (Stage::Waiting, why.clone()),
        // Until more is known, the entry goes on describing the last target that it knew.
        Standing::Unknown(why) => (entry.status, why.clone()),
        Standing::Stale if row.step.is_some() => (
            entry.status,
            "has not yet been compared at the rollout's revision".into(),
        ),
        Standing::Working(why) if row.was_healthy() => {
            (Stage::Healthy, format!("was rolled out, but now {why}"))
        }
        _ if row.was_healthy() => (
            Stage::Healthy,
            "was rolled out, but has drifted since; sync it by hand".into(),
        ),
        Standing::Asked => (Stage::Pending, "its sync has been asked for".into()),
        Standing::Working(why) | Standing::Failed(why, _) => (Stage::Progressing, why.clone()),
        Standing::Stale | Standing::Due | Standing::Outdated => {
            quotes_set_error = wait.quotes_set_error;
            (Stage::Waiting, wait.message)
        }
    };
    if let Ok(target) = &row.member.target
        && !matches!(row.standing, Standing::Unknown(_) | Standing::Stale)
    {
        (entry.target_revisions, entry.target) = (target.revisions.clone(), target.digest.clone());
    }
    if entry.status != stage || entry.last_transition_time.is_none() {
        entry.last_transition_time = Some(Time(now));
    }
    Progress {
        status: stage,
        message: shorten(message),
        quotes_set_error: (stage == Stage::Waiting).then_some(quotes_set_error),
        ..entry
    }
}

impl Decision {
    /// The deadline runs only while the step `is_free` to move: a pause or a closed window is no
    /// stall.
    fn describe_step(
        &mut self,
        set: &Set,
        step: &[&Row],
        before: Option<&Rollout>,
        is_free: bool,
        now: Timestamp,
    ) {
        let mut blocking: Vec<_> = step.iter().filter(|row| !row.has_passed()).collect();
        blocking.sort_by_key(|row| row.wants_sync());
        let entry = |row: &&&Row| {
            self.applications
                .iter()
                .find(|it| it.application == row.member.app.name())
        };
        let named = blocking
            .iter()
            .take(NAMED)
            .filter_map(entry)
            .map(|entry| Blocker {
                application: entry.application.clone(),
                message: entry.message.clone(),
            });
        let rollout = &mut self.rollout;
        rollout.blocked_by = named.collect();
        rollout.step = step.first().and_then(|row| row.step).map(|step| step + 1);
        let targets = Vec::from_iter(
            step.iter()
                .map(|row| row.member.target.as_ref().ok().map(|target| &target.digest)),
        );
        rollout.target = Digest::of(&targets).to_string()[..12].into();
        let same = before
            .filter(|before| (before.step, &before.target) == (rollout.step, &rollout.target));
        rollout.since = is_free.then(|| {
            same.and_then(|before| before.since.clone())
                .unwrap_or(Time(now))
        });
        let deadline = rollout
            .since
            .as_ref()
            .map(|since| after(since.0, set.step_timeout));
        self.is_stalled = deadline.is_some_and(|deadline| deadline <= now)
            || blocking
                .iter()
                .any(|row| matches!(row.standing, Standing::Failed(..)));
        self.next = self
            .next
            .into_iter()
            .chain(deadline.filter(|deadline| *deadline > now))
            .min();
    }
}
