//! Objects that run once to an end, such as Jobs, and those among them that are then deleted by
//! their controller.
//!
//! Everything here is pure.

use serde::{Deserialize, Serialize};
use tandem_manifest::{Object, ObjectId};

use crate::health::{Health, Status};

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It did what it was for.
    Succeeded,
    /// It ended in any other way.
    Failed,
}

/// Where a kind says that it has ended.
enum Report {
    /// `status.phase` is the first word, or one of the others.
    Phase(&'static str, &'static [&'static str]),
    /// The first condition is true, or the second.
    Conditions(&'static str, &'static str),
    /// This condition is true, or false.
    Condition(&'static str),
}

/// What is known of a kind that runs to an end.
struct Rule {
    report: Report,
    /// The fields that have its controller delete it afterwards.
    time_to_live: &'static [&'static str],
    /// The reason of the Event for a success, and those for a failure.
    events: (&'static str, &'static [&'static str]),
}

fn rule(group: &str, kind: &str) -> Option<Rule> {
    let lasting = |report| Rule {
        report,
        time_to_live: &[],
        events: ("", &[]),
    };
    let analysis = Report::Phase("Successful", &["Failed", "Error", "Inconclusive"]);
    Some(match (group, kind) {
        ("batch", "Job") => Rule {
            report: Report::Conditions("Complete", "Failed"),
            time_to_live: &["/spec/ttlSecondsAfterFinished"],
            events: (
                "Completed",
                &[
                    "BackoffLimitExceeded",
                    "DeadlineExceeded",
                    "FailedIndexes",
                    "MaxFailedIndexesExceeded",
                    "PodFailurePolicy",
                ],
            ),
        },
        ("jobset.x-k8s.io", "JobSet") => Rule {
            report: Report::Conditions("Completed", "Failed"),
            time_to_live: &["/spec/ttlSecondsAfterFinished"],
            events: ("AllJobsCompleted", &["FailedJobs", "ReachedMaxRestarts"]),
        },
        ("argoproj.io", "Workflow") => Rule {
            report: Report::Phase("Succeeded", &["Failed", "Error"]),
            time_to_live: &[
                "/spec/ttlStrategy",
                "/status/storedWorkflowTemplateSpec/ttlStrategy",
            ],
            events: ("WorkflowSucceeded", &["WorkflowFailed"]),
        },
        ("argoproj.io", "AnalysisRun") => Rule {
            report: analysis,
            time_to_live: &["/spec/ttlStrategy"],
            events: (
                "AnalysisRunSuccessful",
                &[
                    "AnalysisRunFailed",
                    "AnalysisRunError",
                    "AnalysisRunInconclusive",
                ],
            ),
        },
        ("argoproj.io", "Experiment") => lasting(analysis),
        ("tekton.dev", "PipelineRun" | "TaskRun") => lasting(Report::Condition("Succeeded")),
        ("", "Pod") => lasting(Report::Phase("Succeeded", &["Failed"])),
        _ => return None,
    })
}

/// Whether the kind is known to run once, so that its status tells of that one run.
pub fn runs_to_an_end(id: &ObjectId) -> bool {
    rule(&id.group, &id.kind).is_some()
}

/// How an object of a kind that [`runs_to_an_end`] has ended, if it has.
pub fn outcome(object: &Object) -> Option<Outcome> {
    let has = |kind: &str, status: &str| {
        object
            .list("/status/conditions")
            .iter()
            .any(|it| it["type"] == kind && it["status"] == status)
    };
    let phase = object.text("/status/phase");
    let (succeeded, failed) = match rule(object.group(), object.kind())?.report {
        Report::Phase(success, failures) => (phase == success, failures.contains(&phase)),
        Report::Conditions(success, failure) => (has(success, "True"), has(failure, "True")),
        Report::Condition(kind) => (has(kind, "True"), has(kind, "False")),
    };
    if failed {
        Some(Outcome::Failed)
    } else {
        succeeded.then_some(Outcome::Succeeded)
    }
}

/// Whether an object of any kind says when it ended, and so will do no more.
pub fn has_an_end_time(object: &Object) -> bool {
    let fields = [
        "completedAt",
        "completionTime",
        "completionTimestamp",
        "finishedAt",
    ];
    fields
        .iter()
        .any(|field| object.0["status"][field].is_string())
}

/// Whether objects of this kind can have a time to live.
pub(crate) fn may_expire(id: &ObjectId) -> bool {
    rule(&id.group, &id.kind).is_some_and(|rule| !rule.time_to_live.is_empty())
}

/// How far an object with a time to live has come. Inventories store it, because the object does
/// not last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Run {
    /// It had not ended when it was last seen.
    Started,
    /// It ended, with this result.
    Ended(Health),
    /// Someone deleted it before it had ended.
    Interrupted,
}

impl Run {
    /// `None` for an object with no time to live. The live object decides, since a webhook may have
    /// added one.
    pub(crate) fn of(live: &Object, assess: impl Fn(&Object) -> Option<Health>) -> Option<Self> {
        let is_set = |field: &&str| live.0.pointer(field).is_some_and(|value| !value.is_null());
        if !rule(live.group(), live.kind())?
            .time_to_live
            .iter()
            .any(is_set)
        {
            return None;
        }
        let Some(outcome) = outcome(live) else {
            return Some(if live.is_terminating() {
                Self::Interrupted
            } else {
                Self::Started
            });
        };
        // The health of an object that is being deleted would tell only of that.
        let mut ended = live.clone();
        ended.metadata_mut().remove("deletionTimestamp");
        Some(Self::Ended(match assess(&ended) {
            Some(health) if matches!(health.status, Status::Healthy | Status::Degraded) => health,
            other => {
                status(outcome).because(other.map(|health| health.message).unwrap_or_default())
            }
        }))
    }

    /// What the Events about an object say of it, if it ended and was deleted while nobody watched.
    pub(crate) fn from_events(id: &ObjectId, events: &[Object]) -> Self {
        let (success, failures) = rule(&id.group, &id.kind)
            .map(|rule| rule.events)
            .unwrap_or_default();
        let result = |event: &Object| match event.text("/reason") {
            reason if reason == success => Some(Status::Healthy.because(event.text("/message"))),
            reason if failures.contains(&reason) => {
                Some(Status::Degraded.because(event.text("/message")))
            }
            _ => None,
        };
        let unknown = "It was removed while the engine was not watching, and no Event tells how it ended; to \
         run it again, change its manifest";
        let last = events
            .iter()
            .filter_map(|event| Some((event.text("/lastTimestamp"), result(event)?)));
        Self::Ended(
            last.max_by_key(|(time, _)| *time)
                .map_or(Status::Unknown.because(unknown), |(_, result)| result),
        )
    }
}

fn status(outcome: Outcome) -> Status {
    match outcome {
        Outcome::Succeeded => Status::Healthy,
        Outcome::Failed => Status::Degraded,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Outcome::*, *};
    use crate::health;

    const ARGO: &str = "argoproj.io/v1alpha1";

    fn object(api_version: &str, kind: &str, spec: Value, status: Value) -> Object {
        Object(
            json!({"apiVersion": api_version, "kind": kind, "metadata": {}, "spec": spec, "status": status}),
        )
    }

    fn condition(kind: &str, status: &str) -> Value {
        json!({"conditions": [{"type": kind, "status": status, "message": "why"}]})
    }

    #[test]
    fn each_kind_says_in_its_own_way_how_it_ended() {
        for (api_version, kind, status, expected) in [
            (
                "batch/v1",
                "Job",
                condition("Complete", "True"),
                Some(Succeeded),
            ),
            ("batch/v1", "Job", condition("Failed", "True"), Some(Failed)),
            ("batch/v1", "Job", condition("FailureTarget", "True"), None),
            (ARGO, "AnalysisRun", Value::Null, None),
            (ARGO, "AnalysisRun", json!({"phase": "Running"}), None),
            (
                ARGO,
                "AnalysisRun",
                json!({"phase": "Successful"}),
                Some(Succeeded),
            ),
            (
                ARGO,
                "Experiment",
                json!({"phase": "Inconclusive"}),
                Some(Failed),
            ),
            (ARGO, "Workflow", json!({"phase": "Error"}), Some(Failed)),
            (
                "tekton.dev/v1",
                "TaskRun",
                condition("Succeeded", "Unknown"),
                None,
            ),
            (
                "tekton.dev/v1",
                "TaskRun",
                condition("Succeeded", "False"),
                Some(Failed),
            ),
            (
                "example.com/v1",
                "Database",
                json!({"phase": "Failed"}),
                None,
            ),
        ] {
            assert_eq!(
                outcome(&object(api_version, kind, json!({}), status.clone())),
                expected,
                "{kind} {status}"
            );
        }
    }

    #[test]
    fn only_an_object_with_a_time_to_live_has_a_run_and_its_deletion_does_not_hide_the_result() {
        let job = |status| {
            object(
                "batch/v1",
                "Job",
                json!({"ttlSecondsAfterFinished": 0}),
                status,
            )
        };
        let deleted = |mut object: Object| {
            object.0["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
            object
        };
        let ttl = json!({"ttlStrategy": {"secondsAfterCompletion": 5}});
        let failed = Some(Run::Ended(Status::Degraded.because("why")));
        for (live, expected) in [
            (
                object("batch/v1", "Job", json!({}), condition("Complete", "True")),
                None,
            ),
            (job(json!({})), Some(Run::Started)),
            (deleted(job(json!({}))), Some(Run::Interrupted)),
            (deleted(job(condition("Failed", "True"))), failed.clone()),
            (
                object(
                    ARGO,
                    "Workflow",
                    ttl.clone(),
                    json!({"phase": "Failed", "message": "why"}),
                ),
                failed,
            ),
            (
                object(
                    ARGO,
                    "Workflow",
                    json!({}),
                    json!({"storedWorkflowTemplateSpec": ttl}),
                ),
                Some(Run::Started),
            ),
        ] {
            assert_eq!(Run::of(&live, health::assess), expected, "{}", live.0);
        }
    }

    #[test]
    fn an_end_that_no_event_tells_of_is_not_healthy() {
        let id = ObjectId::new("batch", "Job", "shop", "migrate");
        for (reason, expected) in [
            ("Completed", Status::Healthy),
            ("BackoffLimitExceeded", Status::Degraded),
            ("SuccessfulCreate", Status::Unknown),
        ] {
            let run = Run::from_events(&id, &[Object(json!({"reason": reason}))]);
            assert!(
                matches!(&run, Run::Ended(health) if health.status == expected),
                "{reason}: {run:?}"
            );
        }
    }
}
