//! From what a round found to the set's status and Events.

use std::sync::Arc;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tandem_manifest::{Object, Problem, code};
use tandem_service::events::{Event, Events, reference};
use tandem_sync::health::Status as Health;
use tenant_appset::{generate::Generation, plan::Plan, rollout::Decision};
use tenant_model::{
    application::{
        Application,
        status::{Detail, Explanation, HealthState},
    },
    applicationset::{
        ApplicationSet,
        status::{Condition, ConditionKind, ConditionStatus, Deletion, ListedApplication, Status},
    },
    metadata::Metadata,
    schema::{GROUP, VERSION},
};

use crate::metrics::Metrics;

/// How many Applications `resources` lists.
const RESOURCES: usize = 500;
/// The conditions that call for a person.
const ALARMS: [ConditionKind; 3] = [
    ConditionKind::ErrorOccurred,
    ConditionKind::DeletionHeld,
    ConditionKind::RolloutStalled,
];

/// A type, whether it holds, a reason and a message.
type Verdict = (ConditionKind, bool, &'static str, Explanation);

#[derive(Default)]
pub struct Findings {
    /// What is wrong with the spec.
    pub invalid: Vec<Problem>,
    /// Reads and writes that failed.
    pub failed: Vec<Problem>,
    pub notices: Vec<Problem>,
    pub generated: Option<(Arc<Generation>, Plan, Option<Decision>)>,
}

impl Findings {
    /// What a round could not judge stays as it was.
    pub fn status(
        &self,
        set: &Object,
        owned: &[Arc<Application>],
        before: &Status,
        now: Timestamp,
    ) -> Status {
        let mut status = Status {
            observed_generation: set.generation(),
            resources: owned
                .iter()
                .take(RESOURCES)
                .map(|app| resource(app))
                .collect(),
            resources_count: owned.len(),
            notices: self.notices.iter().map(Problem::to_string).collect(),
            ..before.clone()
        };
        let mut verdicts = self.verdicts(set);
        if let Some((_, plan, decision)) = &self.generated {
            (status.baseline, status.deletion) = (Some(plan.baseline), plan.deletion.clone());
            status.application_status = decision
                .as_ref()
                .map(|it| it.applications.clone())
                .unwrap_or_default();
            status.rollout = decision.as_ref().map(|decision| decision.rollout.clone());
            verdicts.extend(decision.iter().flat_map(rollout_verdicts));
        }
        let condition = |(kind, holds, reason, explanation): Verdict| {
            let status = if holds {
                ConditionStatus::True
            } else {
                ConditionStatus::False
            };
            let same = before
                .conditions
                .iter()
                .find(|old| old.kind == kind && old.status == status);
            let since = same
                .and_then(|old| old.last_transition_time.clone())
                .or(Some(Time(now)));
            // The other conditions repeat the alarms' messages.
            let details = if ALARMS.contains(&kind) {
                explanation.details
            } else {
                Vec::new()
            };
            Condition {
                kind,
                status,
                reason: reason.into(),
                message: explanation.message,
                details,
                last_transition_time: since,
            }
        };
        status.conditions = verdicts.into_iter().map(condition).collect();
        status
    }

    fn verdicts(&self, set: &Object) -> Vec<Verdict> {
        let (generation, plan) = self
            .generated
            .as_ref()
            .map(|(generation, plan, _)| (generation, plan))
            .unzip();
        let ungenerated = [&self.invalid[..], generation.map_or(&[], |it| &it.problems)].concat();
        let problems = [
            &ungenerated[..],
            plan.map_or(&[], |it| &it.problems),
            &self.failed,
        ]
        .concat();
        let reason = match generation {
            Some(generation) if generation.has_failed() => "ApplicationGenerationFromParamsError",
            _ if problems.len() == self.failed.len() => "UpdateApplicationError",
            _ => "ApplicationValidationError",
        };
        let mut explanation = Explanation::of(&problems);
        if generation.is_some_and(|generation| generation.is_incomplete)
            || plan.is_some_and(|plan| plan.is_short)
        {
            let consequence = "nothing is deleted until this is mended".to_owned();
            explanation = explanation.followed_by("; ", consequence.into());
        }
        let fault = (!problems.is_empty()).then_some((reason, explanation));
        let held = plan
            .and_then(|plan| plan.deletion.as_ref())
            .filter(|deletion| !deletion.approved);
        let held = held.map(|deletion| ("ApprovalRequired", hold(set, deletion)));
        let well = (
            "ApplicationSetUpToDate",
            Explanation::from("All applications have been generated successfully".to_owned()),
        );
        let verdict = |kind, holds, (reason, message)| (kind, holds, reason, message);
        let is_generated = generation.is_some() && ungenerated.is_empty();
        let mut verdicts = vec![
            verdict(
                ConditionKind::ErrorOccurred,
                fault.is_some(),
                fault.clone().unwrap_or(well.clone()),
            ),
            verdict(
                ConditionKind::ParametersGenerated,
                is_generated,
                fault
                    .clone()
                    .filter(|_| !is_generated)
                    .unwrap_or(well.clone()),
            ),
            verdict(
                ConditionKind::ResourcesUpToDate,
                fault.is_none() && held.is_none(),
                fault.or(held.clone()).unwrap_or(well),
            ),
        ];
        verdicts.extend(held.map(|held| verdict(ConditionKind::DeletionHeld, true, held)));
        verdicts
    }
}

fn hold(
    set: &Object,
    Deletion {
        id, applications, ..
    }: &Deletion,
) -> Explanation {
    let shown = applications
        .iter()
        .take(10)
        .map(String::as_str)
        .chain((applications.len() > 10).then_some("…"));
    let message = format!(
        "most of the set's Applications would be deleted ({}: {}); restore them, or run \
         `engine-tenant appset approve {}/{} {id}`",
        applications.len(),
        Vec::from_iter(shown).join(", "),
        set.namespace(),
        set.name()
    );
    let problem = Problem::new(code::APPLICATION_DELETION_HELD, message);
    // The message is not shortened, as it ends with the command to run.
    Explanation {
        message: problem.to_string(),
        details: vec![Detail::of(&problem, None)],
    }
}

fn rollout_verdicts(
    Decision {
        rollout,
        is_stalled,
        ..
    }: &Decision,
) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    match rollout.step {
        None => verdicts.push((
            ConditionKind::RolloutProgressing,
            false,
            "ApplicationSetRolloutComplete",
            "the rollout is complete".to_owned().into(),
        )),
        Some(step) => {
            let first = Vec::from_iter(rollout.blocked_by.iter().take(3).map(ToString::to_string))
                .join("; ");
            let message = Explanation::from(format!("step {step} of {}: {first}", rollout.steps));
            let reason = if rollout.paused {
                "Paused"
            } else {
                "ApplicationSetModified"
            };
            verdicts.push((
                ConditionKind::RolloutProgressing,
                true,
                reason,
                message.clone(),
            ));
            verdicts.extend(is_stalled.then_some((
                ConditionKind::RolloutStalled,
                true,
                "StepBlocked",
                message,
            )));
        }
    }
    if !rollout.unselected.is_empty() {
        let message = format!(
            "no step selects {}; add a step, or change the labels",
            rollout.unselected.join(", ")
        );
        verdicts.push((
            ConditionKind::InvalidRolloutConfig,
            true,
            "UnselectedApplications",
            message.into(),
        ));
    }
    verdicts
}

fn resource(app: &Application) -> ListedApplication {
    let overview = app.overview();
    ListedApplication {
        group: GROUP.into(),
        version: VERSION.into(),
        kind: app.kind().into(),
        namespace: app.namespace().into(),
        name: app.name().into(),
        status: Some(overview.sync),
        health: Some(HealthState {
            status: overview.health.unwrap_or(Health::Unknown),
            message: String::new(),
            last_transition_time: None,
        }),
    }
}

/// One set's series, which go when this is dropped.
pub struct Alarms {
    metrics: Metrics,
    series: [Vec<(&'static str, String)>; ALARMS.len()],
}

impl Alarms {
    pub fn new(metrics: &Metrics, namespace: &str, name: &str) -> Self {
        let labels = |kind: ConditionKind| {
            vec![
                ("namespace", namespace.into()),
                ("name", name.into()),
                ("type", kind.to_string()),
            ]
        };
        Self {
            metrics: metrics.clone(),
            series: ALARMS.map(labels),
        }
    }

    pub fn show(&self, set: &ApplicationSet) {
        for (kind, labels) in ALARMS.iter().zip(&self.series) {
            let holds = set.has_condition(kind);
            self.metrics
                .set_conditions
                .get_or_create(labels)
                .set(holds.into());
        }
    }
}

impl Drop for Alarms {
    fn drop(&mut self) {
        for labels in &self.series {
            self.metrics.set_conditions.remove(labels);
        }
    }
}

/// Publishes an Event for each alarm that is new, and for the end of a rollout.
pub fn announce(events: &Events, set: &Object, before: &Status, after: &Status) {
    for alarm in ALARMS
        .iter()
        .filter(|kind| before.holds(kind).is_none())
        .filter_map(|kind| after.holds(kind))
    {
        events.publish(Event::warning(
            reference(set),
            alarm.kind.to_string(),
            &alarm.message,
        ));
    }
    let is_complete = after
        .rollout
        .as_ref()
        .is_some_and(|rollout| rollout.step.is_none());
    if is_complete && before.holds(&ConditionKind::RolloutProgressing).is_some() {
        events.publish(Event::normal(
            reference(set),
            "RolloutComplete",
            "every step has passed",
        ));
    }
}
