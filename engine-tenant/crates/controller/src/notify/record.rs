//! What has been sent for an Application. It is kept in an annotation, so that a restart repeats
//! nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tandem_manifest::{Digest, Object};
use tenant_model::application::status::Status;

use super::{subscription::Subscription, trigger::TriggerState};

pub(super) const ANNOTATION: &str = "notified.notifications.argoproj.io";
const VERSION: u32 = 1;

/// The last event that each subscription was notified of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    sent: BTreeMap<String, Digest>,
}

impl Record {
    /// The record that an Application carries. One in another format, such as Argo CD's, stands for
    /// "all that the status shows now has been sent".
    pub fn stored(app: &Object, subscriptions: &BTreeSet<Subscription>, status: &Status) -> Self {
        let mut blank = Self {
            version: VERSION,
            sent: BTreeMap::new(),
        };
        match app.annotation(ANNOTATION).map(serde_json::from_str::<Self>) {
            Some(Ok(record)) if record.version == VERSION => return record,
            Some(_) => {
                blank.advance(subscriptions, status);
            }
            None => {}
        }
        blank
    }

    /// Records what the status shows, and returns the subscriptions to which that is new.
    pub fn advance<'a>(
        &mut self,
        subscriptions: &'a BTreeSet<Subscription>,
        status: &Status,
    ) -> Vec<&'a Subscription> {
        let mut due = Vec::new();
        for subscription in subscriptions {
            match subscription.trigger.evaluate(status) {
                TriggerState::Firing(event) => {
                    let last = self.sent.insert(subscription.key(), event);
                    if last != Some(event) {
                        due.push(subscription);
                    }
                }
                TriggerState::Resolved => {
                    self.sent.remove(&subscription.key());
                }
                TriggerState::Unchanged => {}
            }
        }
        // Others are forgotten only when something is sent, so a service that is broken for a
        // while repeats nothing once it is fixed.
        if !due.is_empty() {
            let current: BTreeSet<_> = subscriptions.iter().map(Subscription::key).collect();
            self.sent.retain(|key, _| current.contains(key));
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::trigger::Trigger, *};

    /// `step` is a phase, a revision and a health, then perhaps `manual-N`, `dry` or `overtaken`.
    fn status(step: &str, history: &mut Vec<Value>) -> Status {
        let words: Vec<_> = step.split(' ').chain([""]).collect();
        let time = "2026-03-02T12:00:00Z";
        let operation = json!({
            "sync": {"dryRun": words[3] == "dry"},
            "initiatedBy": {"automated": !step.contains("manual")},
        });
        if words[0] == "Succeeded" && words[3] != "dry" {
            history.push(json!({"id": 0, "revision": words[1], "deployedAt": time}));
        }
        let overtaken = json!({"cause": "Overtaken", "message": ""});
        let state = json!({
            "operation": operation, "phase": words[0], "startedAt": time, "id": words[3],
            "syncResult": {"revision": words[1]},
            "failure": (words[3] == "overtaken").then_some(overtaken),
        });
        serde_json::from_value(
            json!({"operationState": state, "health": {"status": words[2]}, "history": history}),
        )
        .unwrap()
    }

    fn only(trigger: Trigger) -> BTreeSet<Subscription> {
        [Subscription {
            trigger,
            service: "slack".into(),
            recipient: "alerts".into(),
        }]
        .into()
    }

    /// A step that starts with `!` must send a message, and no other may.
    fn check(trigger: Trigger, steps: &[&str]) {
        let mut app = Object(json!({}));
        let mut history = Vec::new();
        let subscriptions = only(trigger);
        for (index, step) in steps.iter().enumerate() {
            let status = status(step.trim_start_matches('!'), &mut history);
            let mut record = Record::stored(&app, &subscriptions, &status);
            let sent = !record.advance(&subscriptions, &status).is_empty();
            assert_eq!(
                sent,
                step.starts_with('!'),
                "{trigger:?}, step {index}: {step}"
            );
            app.set_annotation(ANNOTATION, &serde_json::to_string(&record).unwrap());
        }
    }

    #[test]
    fn a_failure_is_sent_once_for_each_commit_and_each_request() {
        check(
            Trigger::SyncFailed,
            &[
                "Running a Healthy",
                "!Failed a Healthy",
                "Running a Healthy",
                "Failed a Healthy",
                "!Error b Healthy",
                "Failed c Healthy overtaken",
                "Failed c Healthy dry",
                "!Failed b Healthy manual-1",
                "!Failed b Healthy manual-2",
                "!Failed b Healthy",
                "Succeeded b Healthy",
                "!Failed b Healthy",
            ],
        );
    }

    #[test]
    fn self_heal_repeats_neither_start_nor_success() {
        check(
            Trigger::SyncRunning,
            &[
                "!Running a Healthy",
                "Succeeded a Healthy",
                "Running a Healthy",
                "!Running b Healthy",
            ],
        );
        check(
            Trigger::SyncSucceeded,
            &[
                "!Succeeded a Missing",
                "Running a Healthy",
                "Succeeded a Healthy",
                "Failed b Healthy",
                "!Succeeded a Healthy",
            ],
        );
    }

    #[test]
    fn degraded_is_sent_again_only_after_recovery_or_a_new_commit() {
        check(
            Trigger::Degraded,
            &[
                "!Succeeded a Degraded",
                "Succeeded a Progressing",
                "Succeeded a Degraded",
                "Succeeded a Healthy",
                "!Succeeded a Degraded",
                "!Succeeded b Degraded",
            ],
        );
    }

    #[test]
    fn deployed_waits_for_health_and_is_sent_once_for_each_revision() {
        check(
            Trigger::Deployed,
            &[
                "Succeeded a Progressing",
                "!Succeeded a Healthy",
                "Succeeded a Degraded",
                "Succeeded a Healthy manual-1",
                "Running b Healthy",
                "!Succeeded b Healthy",
                "!Succeeded a Healthy manual-2",
            ],
        );
    }

    #[test]
    fn an_unknown_status_is_sent_only_once_it_has_a_cause() {
        let read =
            |status: Value| Trigger::SyncUnknown.evaluate(&serde_json::from_value(status).unwrap());
        assert_eq!(read(json!({})), TriggerState::Unchanged);
        assert!(matches!(
            read(json!({"conditions": [{"type": "ComparisonError", "message": ""}]})),
            TriggerState::Firing(_)
        ));
        assert_eq!(
            read(json!({"sync": {"status": "Synced"}})),
            TriggerState::Resolved
        );
    }

    #[test]
    fn taking_over_from_argo_cd_repeats_nothing() {
        let theirs = r#"{"on-deployed:[0].x:slack:alerts": 1}"#;
        let app = Object(json!({"metadata": {"annotations": {ANNOTATION: theirs}}}));
        let subscriptions = only(Trigger::Deployed);
        let status = status("Succeeded a Healthy", &mut Vec::new());
        assert!(
            Record::stored(&app, &subscriptions, &status)
                .advance(&subscriptions, &status)
                .is_empty()
        );
    }
}
