//! A set's rollout: decides its next steps, and writes them to the Applications.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tenant_appset::{
    Generation, GeneratorContext, Set,
    plan::{self, Plan},
    rollout::{self, Decision, HaltReason},
};
use tenant_model::{
    application::{Application, REFRESH, status::now},
    applicationset::status::Status,
};

use super::{
    members,
    writes::{ApplicationPatch, Writes},
};
use crate::context::Context;

/// How soon an Application is refreshed again for the same target.
pub const REFRESH_RETRY: Duration = Duration::from_secs(15);

/// What a rollout is decided from.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub context: &'a Context,
    pub set: &'a Set,
    pub world: &'a GeneratorContext,
    pub generation: &'a Generation,
    pub plan: &'a Plan,
    /// All Applications in the set's namespace.
    pub apps: &'a [Arc<Application>],
}

pub struct Decided {
    pub decision: Decision,
    /// When to decide again even if nothing changes.
    pub valid_until: Option<Timestamp>,
}

/// `None` if the set has no rollout. `before` is the set's stored status.
pub async fn decide(inputs: Inputs<'_>, before: &Status) -> Option<Decided> {
    let Inputs {
        set,
        generation,
        apps,
        ..
    } = inputs;
    let steps = set.steps.as_ref()?;
    let (members, next_window_edge) = members::gather(inputs).await;
    let exists = |name: &str| {
        apps.iter()
            .any(|app| app.name() == name && plan::is_owned(app, &set.uid))
    };
    let halt = if generation.has_failed() {
        Some(HaltReason::GeneratorFailed)
    } else {
        generation
            .missing_application_problem(exists)
            .map(HaltReason::MissingApplication)
    };
    let decision = rollout::decide(set, steps, &members, halt, before, now());
    let mut deadlines = Vec::from_iter(decision.requeue_at);
    if decision.rollout.step.is_some() {
        deadlines.extend(next_window_edge);
    }
    Some(Decided {
        decision,
        valid_until: deadlines.into_iter().min(),
    })
}

/// The recent refreshes that a rollout has requested, by the Application's name.
#[derive(Default)]
pub struct RefreshRequests(HashMap<String, RefreshRequest>);

struct RefreshRequest {
    target: String,
    sent_at: Instant,
}

impl RefreshRequest {
    fn is_recent(&self) -> bool {
        self.sent_at.elapsed() < REFRESH_RETRY
    }
}

impl RefreshRequests {
    /// Whether to have an Application compared at a target. One that has never been compared, or
    /// whose spec has just changed, is about to read its sources by itself.
    fn is_due(&self, app: &Application, target: &str) -> bool {
        let compared = &app.status().sync.compared_to.from;
        let is_behind = app
            .spec()
            .is_ok_and(|spec| !spec.from.sources.is_empty() || compared.source == spec.from.source);
        let last = self.0.get(app.name());
        let is_requested = last.is_some_and(|last| last.target == target && last.is_recent());
        is_behind && !is_requested && app.annotation(REFRESH).is_none()
    }
}

/// Whether [`carry_out`] would write anything.
pub fn would_write(decision: &Decision, refreshes: &RefreshRequests) -> bool {
    let mut behind = decision.refresh.iter();
    !decision.sync.is_empty() || behind.any(|(app, target)| refreshes.is_due(app, target))
}

/// Starts the decision's syncs, and requests those of its refreshes that are due.
pub async fn carry_out(decision: &Decision, refreshes: &mut RefreshRequests, writes: &mut Writes) {
    refreshes.0.retain(|_, request| request.is_recent());
    let mut patches = Vec::new();
    for (app, operation) in &decision.sync {
        patches.push((app, ApplicationPatch::Operation(operation)));
    }
    for (app, target) in &decision.refresh {
        if refreshes.is_due(app, target) {
            let request = RefreshRequest {
                target: target.clone(),
                sent_at: Instant::now(),
            };
            refreshes.0.insert(app.name().into(), request);
            let patch = json!({"metadata": {"annotations": {REFRESH: "normal"}}});
            patches.push((app, ApplicationPatch::Merge(patch)));
        }
    }
    for not_patched in writes.patch_applications(patches).await {
        refreshes.0.remove(&not_patched);
    }
}
