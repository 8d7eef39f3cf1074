//! Sync windows. Every way of starting or continuing a sync is checked here.
//!
//! Only this module uses `jiff` 1, which the cron library needs. Its callers use the version that
//! Kubernetes' types do.

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{ZonedDateTime, tz::TimeZone};
use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{Problem, code};

use super::{DestinationRef, Project, spec::SyncWindow};
use crate::pattern::Glob;

/// Whether a project's sync windows allow one sync at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WindowDecision {
    /// Why the sync may not start, if it may not.
    pub closed: Option<Problem>,
    /// Whether a sync that has already started may continue.
    pub may_continue: bool,
    /// When to check again: the answer stays the same until then.
    pub next_change: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(super) struct Window {
    /// The field that declares it, for messages.
    field: String,
    spec: SyncWindow,
    kind: WindowKind,
    schedule: Cron,
    seconds: i64,
    zone: TimeZone,
}

#[derive(Clone, Copy, Debug)]
enum WindowKind {
    Allow,
    Deny,
}

/// A window at one moment.
struct WindowState {
    is_open: bool,
    /// The next second at which it may open or close.
    next_change: Option<i64>,
}

/// A field of a sync window is malformed.
#[derive(Debug, thiserror::Error)]
#[error("spec.syncWindows[{index}].{field} is {value:?}; {remedy}")]
pub(super) struct InvalidWindow {
    index: usize,
    field: &'static str,
    value: String,
    remedy: &'static str,
}

fn parse_schedule(text: &str) -> Option<Cron> {
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .build();
    parser.parse(text).ok()
}

/// A duration in whole seconds, if it is positive and fits in 32 bits.
fn parse_seconds(text: &str) -> Option<i64> {
    let duration = text.parse::<kube::core::Duration>().ok()?;
    if duration.is_negative() {
        return None;
    }
    let seconds = i32::try_from(std::time::Duration::from(duration).as_secs()).ok()?;
    if seconds > 0 {
        Some(seconds.into())
    } else {
        None
    }
}

impl Window {
    pub(super) fn new(index: usize, spec: &SyncWindow) -> Result<Self, InvalidWindow> {
        let invalid = |field, value: &str, remedy| InvalidWindow {
            index,
            field,
            value: value.into(),
            remedy,
        };
        let kind = match spec.kind.as_str() {
            "allow" => WindowKind::Allow,
            "deny" => WindowKind::Deny,
            other => return Err(invalid("kind", other, "write allow or deny")),
        };
        let Some(schedule) = parse_schedule(&spec.schedule) else {
            let remedy = "write five cron fields, such as '0 22 * * 1-5'";
            return Err(invalid("schedule", &spec.schedule, remedy));
        };
        let Some(seconds) = parse_seconds(&spec.duration) else {
            let remedy = "write a length of time, such as 1h30m";
            return Err(invalid("duration", &spec.duration, remedy));
        };
        let zone = match spec.time_zone.as_str() {
            "" | "UTC" => TimeZone::UTC,
            name => TimeZone::get(name)
                .map_err(|_| invalid("timeZone", name, "write a zone such as Europe/Rome"))?,
        };
        Ok(Self {
            field: format!("spec.syncWindows[{index}]"),
            spec: spec.clone(),
            kind,
            schedule,
            seconds,
            zone,
        })
    }

    pub(super) fn inherited_from(&self, project: &str) -> Self {
        Self {
            field: format!("{} of the global project '{project}'", self.field),
            ..self.clone()
        }
    }

    /// Whether the window applies to an Application. An empty list of globs is not considered.
    fn applies_to(&self, app: &str, destination: DestinationRef) -> bool {
        let selectors: [(&[Glob], &[&str]); 3] = [
            (&self.spec.applications, &[app]),
            (&self.spec.namespaces, &[destination.namespace]),
            (
                &self.spec.clusters,
                &[destination.server, destination.cluster],
            ),
        ];
        let mut has_match = false;
        for (globs, values) in selectors {
            if globs
                .iter()
                .any(|glob| values.iter().any(|value| glob.matches(value)))
            {
                has_match = true;
            } else if self.spec.and_operator && !globs.is_empty() {
                return false;
            }
        }
        has_match
    }

    /// The window's state at the Unix time `now`.
    fn state(&self, now: i64) -> WindowState {
        let Ok(instant) = jiff::Timestamp::from_second(now) else {
            return WindowState {
                is_open: false,
                next_change: None,
            };
        };
        let local_time = instant.to_zoned_datetime(self.zone.clone());
        let second = |time: ZonedDateTime| time.timestamp().as_second();
        // A search fails only for a schedule that never comes, such as 30 February.
        if let Ok(start) = self.schedule.find_previous_occurrence(&local_time, true) {
            let end = second(start) + self.seconds;
            if end > now {
                return WindowState {
                    is_open: true,
                    next_change: Some(end),
                };
            }
        }
        let next_start = self.schedule.find_next_occurrence(&local_time, false);
        WindowState {
            is_open: false,
            next_change: next_start.ok().map(second),
        }
    }

    fn describe(&self) -> String {
        let SyncWindow {
            schedule,
            duration,
            time_zone,
            ..
        } = &self.spec;
        let zone = if time_zone.is_empty() {
            "UTC"
        } else {
            time_zone
        };
        format!("{} ('{schedule}' for {duration}, {zone})", self.field)
    }
}

impl Project {
    /// Checks a sync of the Application called `app` against the project's windows.
    pub fn check_sync_windows(
        &self,
        app: &str,
        destination: DestinationRef,
        manual: bool,
        now: Timestamp,
    ) -> WindowDecision {
        let mut open_deny_windows = Vec::new();
        let mut closed_allow_windows = Vec::new();
        let mut has_open_allow_window = false;
        let mut changes = Vec::new();
        for window in &self.windows {
            if !window.applies_to(app, destination) {
                continue;
            }
            let state = window.state(now.as_second());
            changes.extend(state.next_change);
            match (window.kind, state.is_open) {
                (WindowKind::Deny, true) => open_deny_windows.push(window),
                (WindowKind::Deny, false) => {}
                (WindowKind::Allow, true) => has_open_allow_window = true,
                (WindowKind::Allow, false) => closed_allow_windows.push(window),
            }
        }
        let mut blocking = if !open_deny_windows.is_empty() {
            open_deny_windows
        } else if has_open_allow_window {
            Vec::new()
        } else {
            closed_allow_windows
        };
        if manual && blocking.iter().all(|window| window.spec.manual_sync) {
            blocking.clear();
        }
        let next_change = changes.into_iter().min();
        WindowDecision {
            closed: self.blocked_by(&blocking),
            may_continue: blocking.iter().all(|window| window.spec.sync_overrun),
            next_change: next_change.and_then(|second| Timestamp::from_second(second).ok()),
        }
    }

    /// The problem that names the blocking `windows`, which are all of one kind; `None` if there
    /// are none.
    fn blocked_by(&self, windows: &[&Window]) -> Option<Problem> {
        let cause = match windows.first()?.kind {
            WindowKind::Deny => "denies syncs during",
            WindowKind::Allow => "allows syncs only during",
        };
        let descriptions: Vec<_> = windows.iter().map(|window| window.describe()).collect();
        let message = format!(
            "blocked by sync window: project '{}' {cause} {}",
            self.name,
            descriptions.join(" and ")
        );
        Some(Problem::new(code::SYNC_WINDOW_CLOSED, message))
    }
}

#[cfg(test)]
mod tests;
