//! Sync windows: the one evaluator for every way in which a sync can start or go on.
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

use super::{Place, Project, spec::SyncWindow};
use crate::pattern::Glob;

/// What a project's windows say of one sync at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gate {
    /// Why the sync may not start, if it may not.
    pub closed: Option<Problem>,
    /// Whether a sync that has already started may go on.
    pub may_continue: bool,
    /// When to ask again: the answer stays the same until then.
    pub next_edge: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(super) struct Window {
    /// Where it is written.
    place: String,
    spec: SyncWindow,
    denies: bool,
    schedule: Cron,
    seconds: i64,
    zone: TimeZone,
}

impl Window {
    pub(super) fn new(index: usize, spec: &SyncWindow) -> Result<Self, String> {
        let fault = |field, value: &str, wanted| {
            format!("spec.syncWindows[{index}].{field} is {value:?}; {wanted}")
        };
        let denies = match spec.kind.as_str() {
            "allow" => false,
            "deny" => true,
            other => return Err(fault("kind", other, "write allow or deny")),
        };
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true);
        let schedule = (parser.build().parse(&spec.schedule)).map_err(|_| {
            fault(
                "schedule",
                &spec.schedule,
                "write five cron fields, such as '0 22 * * 1-5'",
            )
        })?;
        let seconds = (spec.duration.parse::<kube::core::Duration>().ok())
            .filter(|duration| !duration.is_negative())
            .map(|duration| std::time::Duration::from(duration).as_secs())
            .and_then(|seconds| i32::try_from(seconds).ok().filter(|seconds| *seconds > 0))
            .ok_or_else(|| {
                fault(
                    "duration",
                    &spec.duration,
                    "write a length of time, such as 1h30m",
                )
            })?;
        let zone = match spec.time_zone.as_str() {
            "" | "UTC" => TimeZone::UTC,
            name => TimeZone::get(name)
                .map_err(|_| fault("timeZone", name, "write a zone such as Europe/Rome"))?,
        };
        let place = format!("spec.syncWindows[{index}]");
        Ok(Self {
            place,
            spec: spec.clone(),
            denies,
            schedule,
            seconds: seconds.into(),
            zone,
        })
    }

    pub(super) fn inherited_from(&self, project: &str) -> Self {
        Self {
            place: format!("{} of the global project '{project}'", self.place),
            ..self.clone()
        }
    }

    fn governs(&self, app: &str, place: Place) -> bool {
        let selects = |globs: &[Glob], values: &[&str]| {
            (!globs.is_empty()).then(|| {
                globs
                    .iter()
                    .any(|glob| values.iter().any(|value| glob.matches(value)))
            })
        };
        let answers = [
            selects(&self.spec.applications, &[app]),
            selects(&self.spec.namespaces, &[place.namespace]),
            selects(&self.spec.clusters, &[place.server, place.cluster]),
        ];
        answers.contains(&Some(true)) && !(self.spec.and_operator && answers.contains(&Some(false)))
    }

    /// Whether the window is open at the second `now`, and the next second at which that may
    /// change.
    fn state(&self, now: i64) -> (bool, Option<i64>) {
        let Ok(instant) = jiff::Timestamp::from_second(now) else {
            return (false, None);
        };
        let here = instant.to_zoned_datetime(self.zone.clone());
        let second = |time: ZonedDateTime| time.timestamp().as_second();
        // A search fails only for a schedule that never comes, such as 30 February.
        let end = self
            .schedule
            .find_previous_occurrence(&here, true)
            .ok()
            .map(|start| second(start) + self.seconds);
        match end.filter(|end| *end > now) {
            Some(end) => (true, Some(end)),
            None => (
                false,
                self.schedule
                    .find_next_occurrence(&here, false)
                    .ok()
                    .map(second),
            ),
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
        format!("{} ('{schedule}' for {duration}, {zone})", self.place)
    }
}

impl Project {
    /// What the windows say of a sync of the Application called `app`.
    pub fn gate(&self, app: &str, destination: Place, manual: bool, now: Timestamp) -> Gate {
        let governing = self
            .windows
            .iter()
            .filter(|window| window.governs(app, destination));
        let states: Vec<_> = governing
            .map(|window| (window, window.state(now.as_second())))
            .collect();
        let those = |denies: bool, open: bool| -> Vec<&Window> {
            let chosen = states
                .iter()
                .filter(|(window, state)| window.denies == denies && state.0 == open);
            chosen.map(|(window, _)| *window).collect()
        };
        let (mut blocking, cause) = match (those(true, true), those(false, true)) {
            (denying, _) if !denying.is_empty() => (denying, "denies syncs during"),
            (_, allowing) if allowing.is_empty() => {
                (those(false, false), "allows syncs only during")
            }
            _ => (Vec::new(), ""),
        };
        if manual && blocking.iter().all(|window| window.spec.manual_sync) {
            blocking.clear();
        }
        let closed = (!blocking.is_empty()).then(|| {
            let windows = blocking
                .iter()
                .map(|window| window.describe())
                .collect::<Vec<_>>()
                .join(" and ");
            let message = format!(
                "blocked by sync window: project '{}' {cause} {windows}",
                self.name
            );
            Problem::new(code::SYNC_WINDOW_CLOSED, message)
        });
        let next_edge = states.iter().filter_map(|(_, (_, edge))| *edge).min();
        Gate {
            closed,
            may_continue: blocking.iter().all(|window| window.spec.sync_overrun),
            next_edge: next_edge.and_then(|second| Timestamp::from_second(second).ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{
        super::tests::{at, project},
        *,
    };

    fn window(kind: &str, schedule: &str, duration: &str, more: Value) -> Value {
        let mut window = json!({"kind": kind, "schedule": schedule, "duration": duration, "applications": ["*"]});
        json_patch::merge(&mut window, &more);
        window
    }

    fn gate(windows: &[Value], manual: bool, now: &str) -> Gate {
        project(json!({"syncWindows": windows})).gate(
            "web",
            at("shop"),
            manual,
            now.parse().unwrap(),
        )
    }

    #[test]
    fn deny_outranks_allow_and_each_answer_says_when_it_ends() {
        let windows = [
            window("allow", "0 9 * * *", "8h", json!({})),
            window("deny", "0 12 * * *", "1h", json!({})),
        ];
        for (now, open, edge) in [
            ("02T08:59:59.9", false, "02T09:00:00"),
            ("02T09:00:00", true, "02T12:00:00"),
            ("02T12:00:00", false, "02T13:00:00"),
            ("02T13:00:00", true, "02T17:00:00"),
            ("02T17:00:00", false, "03T09:00:00"),
        ] {
            let gate = gate(&windows, false, &format!("2026-03-{now}Z"));
            assert_eq!(gate.closed.is_none(), open, "{now}");
            assert_eq!(
                gate.next_edge,
                Some(format!("2026-03-{edge}Z").parse().unwrap()),
                "{now}"
            );
        }
    }

    #[test]
    fn a_schedule_keeps_its_local_time_across_daylight_saving() {
        let windows = [window(
            "deny",
            "0 9 * * *",
            "1h",
            json!({"timeZone": "Europe/Rome"}),
        )];
        assert!(
            gate(&windows, false, "2026-03-28T08:30:00Z")
                .closed
                .is_some()
        );
        let eve = gate(&windows, false, "2026-03-28T20:00:00Z");
        assert_eq!(eve.next_edge, Some("2026-03-29T07:00:00Z".parse().unwrap()));
        assert!(
            gate(&windows, false, "2026-03-29T08:30:00Z")
                .closed
                .is_none()
        );
    }

    #[test]
    fn manual_and_running_syncs_pass_only_if_every_blocking_window_agrees() {
        let lenient = window(
            "deny",
            "* * * * *",
            "1h",
            json!({"manualSync": true, "syncOverrun": true}),
        );
        let strict = window("deny", "0/10 * * * *", "1h", json!({}));
        let now = "2026-03-02T12:00:00Z";
        let both = [lenient, strict];
        assert_eq!(gate(&both[..1], true, now).closed, None);
        let automated = gate(&both[..1], false, now);
        assert!(automated.closed.is_some() && automated.may_continue);
        let manual = gate(&both, true, now);
        assert!(manual.closed.is_some() && !manual.may_continue);
    }

    #[test]
    fn a_window_governs_only_what_it_selects() {
        for (selectors, governs) in [
            (json!({"applications": null}), false),
            (json!({"applications": null, "andOperator": true}), false),
            (
                json!({"applications": ["api"], "namespaces": ["sh*"]}),
                true,
            ),
            (
                json!({"applications": ["api"], "namespaces": ["sh*"], "andOperator": true}),
                false,
            ),
            (
                json!({"applications": ["web"], "clusters": ["in-cluster"], "andOperator": true}),
                true,
            ),
            (
                json!({"applications": null, "clusters": ["https://kubernetes.default.svc/"]}),
                true,
            ),
        ] {
            let windows = [window("deny", "* * * * *", "1h", selectors.clone())];
            assert_eq!(
                gate(&windows, false, "2026-03-02T12:00:00Z")
                    .closed
                    .is_some(),
                governs,
                "{selectors}"
            );
        }
    }

    #[test]
    fn an_allow_window_that_never_comes_blocks_for_good() {
        let gate = gate(
            &[window("allow", "0 0 30 2 *", "1h", json!({}))],
            false,
            "2026-03-02T12:00:00Z",
        );
        assert!(gate.closed.is_some() && gate.next_edge.is_none());
    }
}
