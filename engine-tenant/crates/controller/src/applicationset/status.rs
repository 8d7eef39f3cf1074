//! From what a reconcile has found to the set's status.

use std::sync::Arc;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tandem_manifest::{Object, Problem, code};
use tandem_sync::health::Status as Health;
use tenant_appset::{generate::Generation, plan::Plan, rollout::Decision};
use tenant_model::{
    application::{
        Application,
        status::{Detail, Explanation, HealthState},
    },
    applicationset::status::{
        Condition, ConditionKind, ConditionStatus, Deletion, ListedApplication, Status,
    },
    metadata::Metadata,
    schema::{GROUP, VERSION},
};

use super::alerts::ALERTS;

/// How many Applications `resources` lists.
const MAX_RESOURCES: usize = 500;
/// How many Applications the message about a held deletion names.
const MAX_HELD_NAMED: usize = 10;
/// How many causes the message about a blocked step names.
const MAX_BLOCKERS_NAMED: usize = 3;

/// What one reconcile has found.
#[derive(Default)]
pub struct Findings {
    /// What is wrong with the spec.
    pub invalid: Vec<Problem>,
    /// Reads and writes that failed.
    pub failed: Vec<Problem>,
    pub notices: Vec<Problem>,
    /// `None` if the generators were not run.
    pub generated: Option<Generated>,
}

/// What the generators gave, and what is done about it.
pub struct Generated {
    pub generation: Arc<Generation>,
    pub plan: Plan,
    /// `None` if the set has no rollout.
    pub decision: Option<Decision>,
}

/// A condition's reason and message.
#[derive(Clone)]
struct Why {
    reason: &'static str,
    explanation: Explanation,
}

impl Why {
    fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            reason,
            explanation: message.into().into(),
        }
    }

    /// The condition, without its time.
    fn into_condition(self, kind: ConditionKind, status: ConditionStatus) -> Condition {
        // The other conditions repeat the alerts' messages.
        let details = if ALERTS.contains(&kind) {
            self.explanation.details
        } else {
            Vec::new()
        };
        Condition {
            kind,
            status,
            reason: self.reason.into(),
            message: self.explanation.message,
            details,
            last_transition_time: None,
        }
    }
}

impl Findings {
    /// What a reconcile could not check stays as it was.
    pub fn status(
        &self,
        set: &Object,
        owned: &[Arc<Application>],
        before: &Status,
        now: Timestamp,
    ) -> Status {
        let listed = owned.iter().take(MAX_RESOURCES);
        let mut status = Status {
            observed_generation: set.generation(),
            resources: listed.map(|app| listed_application(app)).collect(),
            resources_count: owned.len(),
            notices: self.notices.iter().map(Problem::to_string).collect(),
            conditions: self.conditions(set),
            ..before.clone()
        };
        if let Some(Generated { plan, decision, .. }) = &self.generated {
            status.baseline = Some(plan.baseline);
            status.deletion = plan.deletion.clone();
            if let Some(decision) = decision {
                status.application_status = decision.applications.clone();
                status.rollout = Some(decision.rollout.clone());
                status.conditions.extend(rollout_conditions(decision));
            } else {
                status.application_status = Vec::new();
                status.rollout = None;
            }
        }
        for condition in &mut status.conditions {
            let mut earlier = before.conditions.iter();
            let same =
                earlier.find(|old| old.kind == condition.kind && old.status == condition.status);
            let since = same.and_then(|old| old.last_transition_time.clone());
            condition.last_transition_time = since.or(Some(Time(now)));
        }
        status
    }

    fn conditions(&self, set: &Object) -> Vec<Condition> {
        use ConditionStatus::{False, True};

        let error = self.error();
        let deletion = self
            .generated
            .as_ref()
            .and_then(|generated| generated.plan.deletion.as_ref());
        let held = deletion
            .filter(|deletion| !deletion.approved)
            .map(|deletion| why_held(set, deletion));
        let is_generated = self.invalid.is_empty()
            && self
                .generated
                .as_ref()
                .is_some_and(|generated| generated.generation.problems.is_empty());
        let up_to_date = Why::new(
            "ApplicationSetUpToDate",
            "All applications have been generated successfully",
        );
        let mut conditions = Vec::new();
        let mut add = |kind, status, why: Option<&Why>| {
            conditions.push(
                why.unwrap_or(&up_to_date)
                    .clone()
                    .into_condition(kind, status),
            );
        };
        match &error {
            Some(error) => add(ConditionKind::ErrorOccurred, True, Some(error)),
            None => add(ConditionKind::ErrorOccurred, False, None),
        }
        if is_generated {
            add(ConditionKind::ParametersGenerated, True, None);
        } else {
            add(ConditionKind::ParametersGenerated, False, error.as_ref());
        }
        match error.as_ref().or(held.as_ref()) {
            Some(why) => add(ConditionKind::ResourcesUpToDate, False, Some(why)),
            None => add(ConditionKind::ResourcesUpToDate, True, None),
        }
        if let Some(held) = &held {
            add(ConditionKind::DeletionHeld, True, Some(held));
        }
        conditions
    }

    /// All problems together, if there are any.
    fn error(&self) -> Option<Why> {
        let generated = self.generated.as_ref();
        let mut problems = self.invalid.clone();
        if let Some(Generated {
            generation, plan, ..
        }) = generated
        {
            problems.extend_from_slice(&generation.problems);
            problems.extend_from_slice(&plan.problems);
        }
        let reason = if generated.is_some_and(|generated| generated.generation.has_failed()) {
            "ApplicationGenerationFromParamsError"
        } else if problems.is_empty() {
            "UpdateApplicationError"
        } else {
            "ApplicationValidationError"
        };
        problems.extend_from_slice(&self.failed);
        if problems.is_empty() {
            return None;
        }
        let mut explanation = Explanation::of(&problems);
        if let Some(Generated {
            generation, plan, ..
        }) = generated
            && (generation.is_incomplete || plan.lacks_applications)
        {
            let consequence = "nothing is deleted until this is fixed".to_owned();
            explanation = explanation.followed_by("; ", consequence.into());
        }
        Some(Why {
            reason,
            explanation,
        })
    }
}

fn why_held(set: &Object, deletion: &Deletion) -> Why {
    let count = deletion.applications.len();
    let mut named = deletion.applications[..count.min(MAX_HELD_NAMED)].join(", ");
    if count > MAX_HELD_NAMED {
        named += ", …";
    }
    let message = format!(
        "most of the set's Applications would be deleted ({count}: {named}); restore them, or run \
         `engine-tenant appset approve {}/{} {}`",
        set.namespace(),
        set.name(),
        deletion.id
    );
    let problem = Problem::new(code::APPLICATION_DELETION_HELD, message);
    // The message is not shortened, as it ends with the command to run.
    let explanation = Explanation {
        message: problem.to_string(),
        details: vec![Detail::of(&problem, None)],
    };
    Why {
        reason: "ApprovalRequired",
        explanation,
    }
}

fn rollout_conditions(decision: &Decision) -> Vec<Condition> {
    use ConditionStatus::{False, True};

    let rollout = &decision.rollout;
    let mut conditions = Vec::new();
    let mut add = |kind, status, reason, message: &str| {
        conditions.push(Why::new(reason, message).into_condition(kind, status));
    };
    if let Some(step) = rollout.step {
        let blockers = rollout.blocked_by.iter().take(MAX_BLOCKERS_NAMED);
        let blockers: Vec<_> = blockers.map(ToString::to_string).collect();
        let message = format!("step {step} of {}: {}", rollout.steps, blockers.join("; "));
        let reason = if rollout.paused {
            "Paused"
        } else {
            "ApplicationSetModified"
        };
        add(ConditionKind::RolloutProgressing, True, reason, &message);
        if decision.is_stalled {
            add(ConditionKind::RolloutStalled, True, "StepBlocked", &message);
        }
    } else {
        let reason = "ApplicationSetRolloutComplete";
        add(
            ConditionKind::RolloutProgressing,
            False,
            reason,
            "the rollout is complete",
        );
    }
    if !rollout.unselected.is_empty() {
        let names = rollout.unselected.join(", ");
        let message = format!("no step selects {names}; add a step, or change the labels");
        add(
            ConditionKind::InvalidRolloutConfig,
            True,
            "UnselectedApplications",
            &message,
        );
    }
    conditions
}

fn listed_application(app: &Application) -> ListedApplication {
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
