//! Collects the conditions that one reconcile finds.

use std::{collections::BTreeMap, mem};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tandem_manifest::Problem;
use tenant_model::application::status::{Condition, ConditionKind, Explanation, Status, Topic};

/// At most one condition of each type. The first that is added is kept.
#[derive(Default)]
pub struct Conditions(BTreeMap<ConditionKind, Condition>);

impl Conditions {
    pub fn add(&mut self, kind: ConditionKind, explanation: impl Into<Explanation>) {
        self.insert(kind, None, explanation.into());
    }

    /// Adds a condition if there are any problems.
    pub fn add_problems(&mut self, kind: ConditionKind, problems: &[Problem]) {
        if !problems.is_empty() {
            self.add(kind, Explanation::of(problems));
        }
    }

    /// Adds a condition that readers must tell apart from others of its type.
    pub fn add_with_topic(
        &mut self,
        kind: ConditionKind,
        topic: Topic,
        explanation: impl Into<Explanation>,
    ) {
        self.insert(kind, Some(topic), explanation.into());
    }

    fn insert(&mut self, kind: ConditionKind, about: Option<Topic>, explanation: Explanation) {
        self.0.entry(kind).or_insert(Condition {
            kind,
            message: explanation.message,
            details: explanation.details,
            about,
            last_transition_time: None,
        });
    }

    /// Keeps those of the status's conditions that this reconcile could not check.
    pub fn carry_over(&mut self, status: &Status, keep: impl Fn(&Condition) -> bool) {
        for condition in status.conditions.iter().filter(|condition| keep(condition)) {
            self.0
                .entry(condition.kind)
                .or_insert_with(|| condition.clone());
        }
    }

    /// Makes them the status's conditions.
    pub fn write_to(self, status: &mut Status, now: Timestamp) {
        let before = mem::take(&mut status.conditions);
        for mut condition in self.0.into_values() {
            let same = before
                .iter()
                .find(|old| old.kind == condition.kind && old.message == condition.message);
            condition.last_transition_time = match same {
                Some(old) => old.last_transition_time.clone(),
                None => Some(Time(now)),
            };
            status.conditions.push(condition);
        }
    }
}

#[cfg(test)]
mod tests {
    use tandem_manifest::code;

    use super::*;

    #[test]
    fn a_condition_that_is_carried_over_keeps_its_details_its_topic_and_its_time() {
        let mut status = Status::default();
        let mut conditions = Conditions::default();
        let explanation = Explanation::of(&[Problem::new(code::HOOK_FAILED, "no")]);
        conditions.add_with_topic(ConditionKind::SyncError, Topic::FailedSync, explanation);
        conditions.add(ConditionKind::SettingWarning, "odd".to_owned());
        conditions.write_to(&mut status, Timestamp::UNIX_EPOCH);
        let failed = status.conditions[0].clone();
        assert_eq!(failed.details.len(), 1);

        let mut conditions = Conditions::default();
        conditions.carry_over(&status, |condition| {
            condition.about == Some(Topic::FailedSync)
        });
        conditions.write_to(&mut status, Timestamp::MAX);
        assert_eq!(status.conditions, [failed]);
    }
}
