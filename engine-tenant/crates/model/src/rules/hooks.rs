//! What a hook is called, when it has ended, and whether the hooks have changed since they last
//! ran.

use tandem_manifest::Object;
use tandem_sync::{
    completion::{self, RunResult},
    health::{Health, Status},
};

use super::{
    admit::{Declaration, DeclaredObject},
    directives::SyncRole,
};
use crate::application::status::{Phase, SyncGoal, SyncPhase, SyncedHooks};

/// A Job's name becomes a label's value.
const MAX_NAME_LENGTH: usize = 63;

/// The name of a hook that has a `generateName`. `earlier` counts the hooks of its kind and
/// namespace that have one and are declared before it, since their prefixes may be the same or be
/// cut to the same.
pub fn generated_name(
    prefix: &str,
    revision: &str,
    phase: SyncPhase,
    started: i64,
    earlier: usize,
) -> String {
    let revision: String = revision
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .take(7)
        .collect();
    let mut suffix = format!("{revision}-{phase}-{started}").to_lowercase();
    if earlier > 0 {
        suffix += &format!("-{}", earlier + 1);
    }
    let room = MAX_NAME_LENGTH.saturating_sub(suffix.len());
    format!("{}{suffix}", &prefix[..prefix.floor_char_boundary(room)])
}

/// The phase of a live hook with this `health`, and a message.
pub fn progress(live: &Object, health: Option<Health>) -> (Phase, String) {
    let status = health.as_ref().map(|health| health.status);
    let phase = match (status, completion::outcome(live)) {
        (Some(Status::Healthy), _) => Phase::Succeeded,
        (Some(Status::Degraded), _) => Phase::Failed,
        // An inconclusive analysis is neither healthy nor degraded, and will do no more.
        (_, Some(RunResult::Failed)) => Phase::Failed,
        (_, Some(RunResult::Succeeded)) => Phase::Succeeded,
        (None, None) if !completion::runs_to_completion(&live.id()) => {
            return (Phase::Succeeded, "created".into());
        }
        (_, None) => Phase::Running,
    };
    let message = health.map(|health| health.message).unwrap_or_default();
    if message.is_empty() && phase == Phase::Failed {
        return (phase, live.text("/status/phase").into());
    }
    (phase, message)
}

impl SyncedHooks {
    /// The hooks that a sync of `declaration` runs if it succeeds.
    pub fn of(goal: &SyncGoal, declaration: &Declaration) -> Self {
        let runs = |item: &DeclaredObject| {
            let in_a_sync = |phase: &SyncPhase| {
                matches!(
                    phase,
                    SyncPhase::PreSync | SyncPhase::Sync | SyncPhase::PostSync
                )
            };
            matches!(&item.directives.role, SyncRole::Hook(phases, _) if phases.iter().any(in_a_sync))
        };
        let digest = if declaration.items.iter().any(runs) {
            Some(declaration.public_digest(runs))
        } else {
            None
        };
        Self {
            goal: goal.clone(),
            digest,
        }
    }

    /// Whether these hooks require a sync, given those that were `synced`. The same goal never
    /// does, however it renders.
    pub fn differ_from(&self, synced: &Self) -> bool {
        self.digest.is_some() && self.digest != synced.digest && self.goal != synced.goal
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn generated_names_differ_even_where_the_prefixes_are_cut_to_the_same() {
        let name = |prefix: &str, earlier| {
            generated_name(prefix, "4f2a9c1d", SyncPhase::PostSync, 1700000000, earlier)
        };
        assert_eq!(name("smoke-", 0), "smoke-4f2a9c1-postsync-1700000000");
        assert_eq!(name("smoke-", 1), "smoke-4f2a9c1-postsync-1700000000-2");
        let long = [0, 1, 11].map(|earlier| name(&"x".repeat(70), earlier));
        assert!(
            long.iter().all(|name| name.len() == MAX_NAME_LENGTH)
                && long[0] != long[1]
                && long[1] != long[2]
        );
    }

    #[test]
    fn a_hook_that_runs_to_completion_succeeds_only_with_a_result() {
        for (kind, phase, health, expected) in [
            ("AnalysisRun", "", None, Phase::Running),
            (
                "AnalysisRun",
                "Running",
                Some(Status::Progressing),
                Phase::Running,
            ),
            ("AnalysisRun", "Successful", None, Phase::Succeeded),
            (
                "AnalysisRun",
                "Inconclusive",
                Some(Status::Unknown),
                Phase::Failed,
            ),
            ("Experiment", "Error", None, Phase::Failed),
            ("AnalysisTemplate", "", None, Phase::Succeeded),
            ("Rollout", "Paused", Some(Status::Suspended), Phase::Running),
        ] {
            let live = Object(json!({
                "apiVersion": "argoproj.io/v1alpha1",
                "kind": kind,
                "status": {"phase": phase},
            }));
            assert_eq!(
                progress(&live, health.map(Into::into)).0,
                expected,
                "{kind} {phase}"
            );
        }
    }

    #[test]
    fn only_changed_hooks_from_changed_sources_require_a_sync() {
        let hooks = |sources: &str, digest: Option<&str>| SyncedHooks {
            goal: SyncGoal {
                sources: sources.into(),
                ..SyncGoal::default()
            },
            digest: digest.map(Into::into),
        };
        for (declared, expected) in [
            (hooks("new", Some("b")), true),
            (hooks("new", Some("a")), false),
            (hooks("old", Some("b")), false),
            (hooks("new", None), false),
        ] {
            assert_eq!(
                declared.differ_from(&hooks("old", Some("a"))),
                expected,
                "{declared:?}"
            );
        }
    }
}
