//! Objects that run to completion, such as Jobs, and those among them that their controller then
//! deletes because they have a time to live.
//!
//! Everything here is pure.

use serde::{Deserialize, Serialize};
use tandem_manifest::{Object, ObjectId};

use crate::health::{Health, Status};

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunResult {
    /// It did what it was for.
    Succeeded,
    /// It ended in any other way.
    Failed,
}

/// Where a kind's status reports that it has ended.
enum ReportedIn {
    /// In `status.phase`.
    Phase {
        success: &'static str,
        failures: &'static [&'static str],
    },
    /// In one condition for each outcome.
    Conditions {
        success: &'static str,
        failure: &'static str,
    },
    /// In one condition, which is true for a success and false for a failure.
    Condition(&'static str),
}

/// What is known of a kind that runs to completion.
struct Rule {
    reported_in: ReportedIn,
    /// The fields that have its controller delete it afterwards.
    time_to_live: &'static [&'static str],
    /// The reason of the Event for a success.
    success_event: &'static str,
    /// The reasons of the Events for a failure.
    failure_events: &'static [&'static str],
}

fn rule(group: &str, kind: &str) -> Option<Rule> {
    let without_time_to_live = |reported_in| Rule {
        reported_in,
        time_to_live: &[],
        success_event: "",
        failure_events: &[],
    };
    let analysis = ReportedIn::Phase {
        success: "Successful",
        failures: &["Failed", "Error", "Inconclusive"],
    };
    Some(match (group, kind) {
        ("batch", "Job") => Rule {
            reported_in: ReportedIn::Conditions {
                success: "Complete",
                failure: "Failed",
            },
            time_to_live: &["/spec/ttlSecondsAfterFinished"],
            success_event: "Completed",
            failure_events: &[
                "BackoffLimitExceeded",
                "DeadlineExceeded",
                "FailedIndexes",
                "MaxFailedIndexesExceeded",
                "PodFailurePolicy",
            ],
        },
        ("jobset.x-k8s.io", "JobSet") => Rule {
            reported_in: ReportedIn::Conditions {
                success: "Completed",
                failure: "Failed",
            },
            time_to_live: &["/spec/ttlSecondsAfterFinished"],
            success_event: "AllJobsCompleted",
            failure_events: &["FailedJobs", "ReachedMaxRestarts"],
        },
        ("argoproj.io", "Workflow") => Rule {
            reported_in: ReportedIn::Phase {
                success: "Succeeded",
                failures: &["Failed", "Error"],
            },
            time_to_live: &[
                "/spec/ttlStrategy",
                "/status/storedWorkflowTemplateSpec/ttlStrategy",
            ],
            success_event: "WorkflowSucceeded",
            failure_events: &["WorkflowFailed"],
        },
        ("argoproj.io", "AnalysisRun") => Rule {
            reported_in: analysis,
            time_to_live: &["/spec/ttlStrategy"],
            success_event: "AnalysisRunSuccessful",
            failure_events: &[
                "AnalysisRunFailed",
                "AnalysisRunError",
                "AnalysisRunInconclusive",
            ],
        },
        ("argoproj.io", "Experiment") => without_time_to_live(analysis),
        ("tekton.dev", "PipelineRun" | "TaskRun") => {
            without_time_to_live(ReportedIn::Condition("Succeeded"))
        }
        ("", "Pod") => without_time_to_live(ReportedIn::Phase {
            success: "Succeeded",
            failures: &["Failed"],
        }),
        _ => return None,
    })
}

/// Whether the kind is known to run once, so that its status describes that one run.
pub fn runs_to_completion(id: &ObjectId) -> bool {
    rule(&id.group, &id.kind).is_some()
}

/// How an object of a kind that [`runs_to_completion`] has ended, if it has.
pub fn outcome(object: &Object) -> Option<RunResult> {
    let has = |kind: &str, status: &str| {
        object
            .list("/status/conditions")
            .iter()
            .any(|condition| condition["type"] == kind && condition["status"] == status)
    };
    let phase = object.text("/status/phase");
    let (succeeded, failed) = match rule(object.group(), object.kind())?.reported_in {
        ReportedIn::Phase { success, failures } => (phase == success, failures.contains(&phase)),
        ReportedIn::Conditions { success, failure } => (has(success, "True"), has(failure, "True")),
        ReportedIn::Condition(kind) => (has(kind, "True"), has(kind, "False")),
    };
    if failed {
        Some(RunResult::Failed)
    } else if succeeded {
        Some(RunResult::Succeeded)
    } else {
        None
    }
}

/// Whether an object of any kind reports when it ended, and so will do no more.
pub fn has_end_time(object: &Object) -> bool {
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

/// The state of an object that has a time to live. Inventories store it, because the object does
/// not last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum RunState {
    /// It had not ended when it was last seen.
    Started,
    /// It ended, with this result.
    Ended(Health),
    /// Someone deleted it before it had ended.
    Interrupted,
}

impl RunState {
    /// `None` for an object with no time to live. The live object decides, since a webhook may have
    /// added one.
    pub(crate) fn of(live: &Object, assess: impl Fn(&Object) -> Option<Health>) -> Option<Self> {
        let is_set = |field: &&str| live.0.pointer(field).is_some_and(|value| !value.is_null());
        let rule = rule(live.group(), live.kind())?;
        if !rule.time_to_live.iter().any(is_set) {
            return None;
        }
        let Some(outcome) = outcome(live) else {
            return Some(if live.is_terminating() {
                Self::Interrupted
            } else {
                Self::Started
            });
        };
        // The health of an object that is being deleted would only report the deletion.
        let mut ended = live.clone();
        ended.metadata_mut().remove("deletionTimestamp");
        Some(Self::Ended(match assess(&ended) {
            Some(health) if matches!(health.status, Status::Healthy | Status::Degraded) => health,
            other => {
                status(outcome).because(other.map(|health| health.message).unwrap_or_default())
            }
        }))
    }

    /// The result according to an object's Events, for one that ended and was deleted while the
    /// engine was not watching.
    pub(crate) fn from_events(id: &ObjectId, events: &[Object]) -> Self {
        let (success, failures) = match rule(&id.group, &id.kind) {
            Some(rule) => (rule.success_event, rule.failure_events),
            None => Default::default(),
        };
        let result = |event: &Object| match event.text("/reason") {
            reason if reason == success => Some(Status::Healthy.because(event.text("/message"))),
            reason if failures.contains(&reason) => {
                Some(Status::Degraded.because(event.text("/message")))
            }
            _ => None,
        };
        let latest = events
            .iter()
            .filter_map(|event| Some((event.text("/lastTimestamp"), result(event)?)))
            .max_by_key(|(time, _)| *time);
        Self::Ended(match latest {
    Some((_, result)) => result,
    None => Status::Unknown.because(
        "It was removed while the engine was not watching, and no Event tells how it ended; to \
         run it again, change its manifest",
    ),
})
    }
}

fn status(outcome: RunResult) -> Status {
    match outcome {
        RunResult::Succeeded => Status::Healthy,
        RunResult::Failed => Status::Degraded,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{RunResult::*, *};
    use crate::health;

    const ARGO: &str = "argoproj.io/v1alpha1";

    fn object(api_version: &str, kind: &str, spec: Value, status: Value) -> Object {
        Object(json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {},
            "spec": spec,
            "status": status,
        }))
    }

    fn condition(kind: &str, status: &str) -> Value {
        json!({"conditions": [{"type": kind, "status": status, "message": "why"}]})
    }

    #[test]
    fn each_kind_reports_its_outcome_in_its_own_way() {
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
        let failed = Some(RunState::Ended(Status::Degraded.because("why")));
        for (live, expected) in [
            (
                object("batch/v1", "Job", json!({}), condition("Complete", "True")),
                None,
            ),
            (job(json!({})), Some(RunState::Started)),
            (deleted(job(json!({}))), Some(RunState::Interrupted)),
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
                Some(RunState::Started),
            ),
        ] {
            assert_eq!(RunState::of(&live, health::assess), expected, "{}", live.0);
        }
    }

    #[test]
    fn a_missed_result_that_no_event_reports_is_not_healthy() {
        let id = ObjectId::new("batch", "Job", "shop", "migrate");
        for (reason, expected) in [
            ("Completed", Status::Healthy),
            ("BackoffLimitExceeded", Status::Degraded),
            ("SuccessfulCreate", Status::Unknown),
        ] {
            let run = RunState::from_events(&id, &[Object(json!({"reason": reason}))]);
            assert!(
                matches!(&run, RunState::Ended(health) if health.status == expected),
                "{reason}: {run:?}"
            );
        }
    }
}
