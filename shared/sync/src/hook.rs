//! What a hook is to both engines: how one run is marked, when it has ended, and when it is
//! deleted.
//!
//! A hook carries the name of its run, so a restart finds it rather than starts it again. A
//! finalizer keeps it until its result is stored, whatever its time to live. The requests are
//! [`Applier`](crate::Applier)'s; each engine decides which hooks run, and stores their results.

use tandem_manifest::{Manifest, Object, Owner, Problem};

use crate::{
    Target,
    completion::{self, RunResult},
    health::{HOOK_FINALIZER, Health, Status},
};

/// Annotation: the run for which a hook was created.
pub const RUN: &str = "tandem.gitops/hook-run";
/// Annotation: the [`HelmEvent`]s at which an object runs.
pub const HELM_HOOK: &str = "helm.sh/hook";
/// Annotation: hooks with a lower weight run first.
pub const HELM_WEIGHT: &str = "helm.sh/hook-weight";
/// Annotation: when Helm deletes a hook.
pub const HELM_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
/// Annotation: with `keep`, Helm never deletes the object.
pub const HELM_RESOURCE_POLICY: &str = "helm.sh/resource-policy";

/// A Job's name becomes a label's value.
const MAX_NAME_LENGTH: usize = 63;

/// A point in the life of a release at which Helm runs hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HelmEvent {
    /// Before the first release's objects are applied.
    PreInstall,
    /// After they are.
    PostInstall,
    /// Before a later release's objects are applied.
    PreUpgrade,
    /// After they are.
    PostUpgrade,
    /// Before the objects are deleted.
    PreDelete,
    /// After they are.
    PostDelete,
}

impl HelmEvent {
    const ALL: [Self; 6] = [
        Self::PreInstall,
        Self::PostInstall,
        Self::PreUpgrade,
        Self::PostUpgrade,
        Self::PreDelete,
        Self::PostDelete,
    ];

    /// The events that a [`HELM_HOOK`] annotation names, or `None` for an ordinary object. Tests
    /// and rollback hooks never run, so they have no events.
    pub fn list(annotation: Option<&str>) -> Option<Vec<Self>> {
        if items(annotation).all(|name| name == "crd-install") {
            return None;
        }
        let is_named = |event: &Self| items(annotation).any(|name| name == event.as_str());
        Some(Self::ALL.into_iter().filter(is_named).collect())
    }

    /// Helm's name for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PreInstall => "pre-install",
            Self::PostInstall => "post-install",
            Self::PreUpgrade => "pre-upgrade",
            Self::PostUpgrade => "post-upgrade",
            Self::PreDelete => "pre-delete",
            Self::PostDelete => "post-delete",
        }
    }
}

/// The entries of an annotation that holds a list with commas.
pub fn items(annotation: Option<&str>) -> impl Iterator<Item = &str> {
    annotation
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// When a hook is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HookDeletePolicy {
    /// Before its next run.
    pub before_creation: bool,
    /// When all the hooks that run with it have succeeded.
    pub on_success: bool,
    /// When one of them has failed.
    pub on_failure: bool,
}

impl HookDeletePolicy {
    /// Adds what a [`HELM_DELETE_POLICY`] annotation names. With no policy at all, a hook is
    /// deleted before its next run.
    #[must_use]
    pub fn with_helm(mut self, annotation: Option<&str>) -> Self {
        for name in items(annotation) {
            match name {
                "before-hook-creation" => self.before_creation = true,
                "hook-succeeded" => self.on_success = true,
                "hook-failed" => self.on_failure = true,
                // Helm ignores names that it does not know, and published charts rely on that.
                _ => {}
            }
        }
        if self == Self::default() {
            self.before_creation = true;
        }
        self
    }
}

/// How far one run of a hook is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookProgress {
    /// Its state.
    pub state: HookState,
    /// What it waits for, or how it has ended. May be empty.
    pub message: String,
}

/// The state of one run of a hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookState {
    /// It has not ended, and has no Pod that runs.
    Pending,
    /// It has a Pod that runs, which is not to be interrupted.
    Running,
    /// It has ended well.
    Succeeded,
    /// It has ended badly, or was deleted before its end.
    Failed,
}

impl HookProgress {
    /// The progress of a live hook that has this `health`.
    pub fn of(live: &Object, health: Option<Health>) -> Self {
        let status = health.as_ref().map(|health| health.status);
        let mut message = health.map(|health| health.message).unwrap_or_default();
        let state = match (status, completion::outcome(live)) {
            (Some(Status::Healthy), _) => HookState::Succeeded,
            (Some(Status::Degraded), _) => HookState::Failed,
            // An inconclusive analysis is neither healthy nor degraded, and will do no more.
            (_, Some(RunResult::Failed)) => HookState::Failed,
            (_, Some(RunResult::Succeeded)) => HookState::Succeeded,
            (None, None) if !completion::runs_to_completion(&live.id()) => return Self::created(),
            (_, None) if live.is_terminating() => return Self::deleted(),
            (_, None) if has_running_pods(live) => HookState::Running,
            (_, None) => HookState::Pending,
        };
        if message.is_empty() && state == HookState::Failed {
            message = live.text("/status/phase").into();
        }
        Self { state, message }
    }

    /// The progress of a hook that only has to exist.
    pub fn created() -> Self {
        Self {
            state: HookState::Succeeded,
            message: "created".into(),
        }
    }

    /// The progress of a hook that is gone, and has left no result.
    pub fn deleted() -> Self {
        Self {
            state: HookState::Failed,
            message: "it was deleted before it had finished".into(),
        }
    }
}

fn has_running_pods(live: &Object) -> bool {
    live.0["status"]["ready"].as_u64() > Some(0) || live.text("/status/phase") == "Running"
}

/// The name of a hook that has a `generateName`.
pub fn generated_name(prefix: &str, suffix: &str) -> String {
    let room = MAX_NAME_LENGTH.saturating_sub(suffix.len());
    format!("{}{suffix}", &prefix[..prefix.floor_char_boundary(room)])
}

/// A declared hook as one `run` creates it. `generate_name` is given the prefix of a hook that has
/// no name.
pub fn instance(
    declared: &Target,
    run: &str,
    owner: &Owner,
    default_namespace: &str,
    generate_name: impl FnOnce(&str) -> String,
) -> Result<Target, Problem> {
    let mut object = declared.object();
    if object.name().is_empty() {
        let name = generate_name(object.text("/metadata/generateName"));
        object.metadata_mut().insert("name".into(), name.into());
    }
    object.set_annotation(RUN, run);
    if completion::runs_to_completion(&declared.id) {
        let mut finalizers = object.list("/metadata/finalizers").to_vec();
        finalizers.push(HOOK_FINALIZER.into());
        object
            .metadata_mut()
            .insert("finalizers".into(), finalizers.into());
    }
    let is_namespaced = !object.namespace().is_empty();
    let manifest = Manifest {
        object,
        origin: declared.origin.clone(),
    };
    let target = Target::new(manifest, is_namespaced, default_namespace, owner)?;
    Ok(target.derived_from(declared))
}

/// Whether a manifest was applied as a run of a hook.
pub fn is_instance(target: &Target) -> bool {
    target.directive(RUN).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{HelmEvent::*, *};

    #[test]
    fn a_hook_that_runs_to_completion_succeeds_only_with_a_result() {
        use HookState::*;
        for (kind, phase, health, expected) in [
            ("AnalysisRun", "", None, Pending),
            ("AnalysisRun", "Running", Some(Status::Progressing), Running),
            ("AnalysisRun", "Successful", None, Succeeded),
            ("AnalysisRun", "Inconclusive", Some(Status::Unknown), Failed),
            ("Experiment", "Error", None, Failed),
            ("AnalysisTemplate", "", None, Succeeded),
            ("Rollout", "Paused", Some(Status::Suspended), Pending),
        ] {
            let live = Object(json!({
                "apiVersion": "argoproj.io/v1alpha1",
                "kind": kind,
                "status": {"phase": phase},
            }));
            let progress = HookProgress::of(&live, health.map(Into::into));
            assert_eq!(progress.state, expected, "{kind} {phase}");
        }
    }

    #[test]
    fn only_install_upgrade_and_delete_hooks_have_events() {
        for (annotation, expected) in [
            (None, None),
            (Some("crd-install"), None),
            (Some("test, pre-rollback"), Some(vec![])),
            (
                Some("post-upgrade, pre-install,pre-install"),
                Some(vec![PreInstall, PostUpgrade]),
            ),
        ] {
            assert_eq!(HelmEvent::list(annotation), expected, "{annotation:?}");
        }
    }
}
