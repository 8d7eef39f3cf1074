//! Whether an automated sync starts.

use tandem_manifest::{Problem, code};

use super::{admit::Declaration, settings::Settings};
use crate::application::{
    spec::Automated,
    status::{Cause, Goal, Phase, Rendered, Status, SyncedHooks},
};

/// What a comparison found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Findings {
    /// A declared object has not been applied as it is now declared.
    pub unapplied: bool,
    /// The hooks are not those that last ran.
    pub new_hooks: bool,
    /// An object was changed or deleted in the cluster.
    pub drifted: bool,
    /// How many objects a sync would prune, if it prunes.
    pub prunable: usize,
    /// What [`must_keep_everything`] says.
    pub must_keep: bool,
    /// A rule or another owner forbids the sync.
    pub refused: bool,
    /// What the last sync could not reach is worth another try.
    pub recovered: bool,
}

/// What automated sync does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Nothing.
    Rest,
    /// Sync everything.
    Sync,
    /// Apply what differs, with no hooks and no history, and then prune: this commit has been
    /// synced already, perhaps by Argo CD.
    Reapply,
    /// There is work, and a rollback holds it back, as this message says.
    RolledBack(String),
    /// There is work, and it waits for a sync window.
    WindowClosed(Problem),
    /// There is work, and only a person may do it.
    Blocked(Problem),
}

/// Decides for an Application with no operation running. `window` is why its project's windows are
/// closed, if they are.
pub fn decide(
    policy: Automated,
    goal: &Goal,
    found: Findings,
    status: &Status,
    window: Option<&Problem>,
) -> Decision {
    let prunes = policy.prune && found.prunable > 0;
    let last = status.operation_state.as_ref();
    let (attempted, failure) = last_attempt(status);
    let attempted = attempted == Some(goal);
    let pending = found.unapplied || found.new_hooks || prunes || found.refused;
    let wanted = match (attempted, failure) {
        // The new commit may mend only a hook, which no comparison shows.
        (false, Some(_))
            if last.is_some_and(|last| last.goal.is_some() && last.goal.as_ref() != Some(goal)) =>
        {
            Decision::Sync
        }
        (false, None) if found.unapplied && !found.refused && inherited(status) => {
            Decision::Reapply
        }
        (false, _) if pending || (found.drifted && !policy.self_heal && !deployed(status)) => {
            Decision::Sync
        }
        (true, Some(Cause::Refused)) if !found.refused => Decision::Sync,
        (true, Some(Cause::Unavailable)) if found.recovered => Decision::Sync,
        (true, Some(Cause::Overtaken)) => Decision::Sync,
        (true, None) if !found.refused && (prunes || (found.unapplied && policy.self_heal)) => {
            Decision::Reapply
        }
        _ => return Decision::Rest,
    };
    if let Some(hold) = status.hold.as_ref().filter(|hold| hold.blocks()) {
        let done = hold.describe();
        return Decision::RolledBack(format!(
            "{done}; automated sync resumes when its manifests change, or after a sync"
        ));
    }
    if prunes && found.must_keep {
        return Decision::Blocked(would_empty(found.prunable));
    }
    window.map_or(wanted, |closed| Decision::WindowClosed(closed.clone()))
}

/// Whether the `declared` hooks have yet to run. With no record of any, that holds only for an
/// Application that has never synced and has nothing else: any other gets its first sync from its
/// objects, or has had it.
pub fn has_new_hooks(declared: &SyncedHooks, declaration: &Declaration, status: &Status) -> bool {
    match &status.synced_hooks {
        Some(synced) => declared.differ_from(synced),
        None => {
            declared.digest.is_some()
                && status.history.is_empty()
                && declaration.resources().next().is_none()
        }
    }
}

/// Whether automated sync prunes nothing, because that would empty the Application without leave.
pub fn must_keep_everything(settings: &Settings, declaration: &Declaration) -> bool {
    declaration.resources().next().is_none()
        && !settings
            .spec
            .sync_policy
            .automated
            .is_some_and(|it| it.allow_empty)
}

/// The refusal to prune all of an Application's `count` objects unasked.
pub fn would_empty(count: usize) -> Problem {
    let message = format!(
        "the sources declare nothing, so auto-sync would wipe out all {count} resources; if that \
         is meant, set spec.syncPolicy.automated.allowEmpty or sync by hand with prune"
    );
    Problem::new(code::WOULD_EMPTY_APPLICATION, message)
}

impl Rendered {
    /// The record once `goal` has declared this many `objects`.
    pub fn after(before: Option<&Self>, goal: &Goal, objects: usize) -> Self {
        let most = before
            .filter(|before| before.goal == *goal)
            .map_or(objects, |before| before.objects.max(objects));
        Self {
            goal: goal.clone(),
            objects: most,
        }
    }

    /// Why automated sync prunes nothing, if `goal` now declares fewer objects than it has.
    pub fn shortfall(&self, goal: &Goal, objects: usize) -> Option<String> {
        (self.goal == *goal && objects < self.objects).then(|| {
            format!(
                "the same revisions and settings yield fewer objects than before ({objects}, down \
                 from {}); if that is meant, sync by hand with prune",
                self.objects
            )
        })
    }
}

/// The goal that the last sync tried, and why it failed. A dry run takes that sync's place in the
/// status, and must not start again what a person has stopped.
fn last_attempt(status: &Status) -> (Option<&Goal>, Option<Cause>) {
    match (&status.operation_state, status.incomplete_sync()) {
        (Some(last), Some(incomplete)) if last.operation.sync.dry_run => {
            (incomplete.goal.as_ref(), Some(incomplete.failure.cause))
        }
        (Some(last), _) => (
            last.attempted_goal(),
            last.failure.as_ref().map(|failure| failure.cause),
        ),
        (None, _) => (None, None),
    }
}

/// Whether the last operation was Argo CD's, which records no goal, and deployed what the sources
/// still call for.
fn inherited(status: &Status) -> bool {
    status
        .operation_state
        .as_ref()
        .is_some_and(|last| last.goal.is_none() && last.phase == Phase::Succeeded)
        && status
            .history
            .last()
            .is_some_and(|last| last.from == status.sync.compared_to.from)
        && deployed(status)
}

fn deployed(status: &Status) -> bool {
    status
        .history
        .last()
        .is_some_and(|last| last.at == status.sync.at)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::Object;

    use super::{Decision::*, *};
    use crate::application::Application;

    const ALL: Automated = Automated {
        enabled: None,
        prune: true,
        self_heal: true,
        allow_empty: false,
    };

    fn goal() -> Goal {
        Goal {
            sources: "new".into(),
            ..Goal::default()
        }
    }

    fn after(goal: &str, cause: Option<&str>) -> Value {
        let failure = cause.map(|cause| json!({"cause": cause, "message": "no"}));
        let state = json!({"operation": {}, "phase": "Failed", "startedAt": "2026-01-01T00:00:00Z", "goal": {"sources": goal}, "failure": failure});
        json!({"operationState": state})
    }

    fn decided(policy: Automated, found: Findings, status: Value) -> Decision {
        decide(
            policy,
            &goal(),
            found,
            &serde_json::from_value(status).unwrap(),
            None,
        )
    }

    #[test]
    fn a_commit_is_tried_once_unless_what_stopped_it_has_gone() {
        let none = Findings::default();
        let changed = Findings {
            unapplied: true,
            ..none
        };
        for (found, status, expected) in [
            (none, json!({}), Rest),
            (changed, json!({}), Sync),
            (none, after("old", None), Rest),
            (
                Findings {
                    new_hooks: true,
                    ..none
                },
                after("old", None),
                Sync,
            ),
            (
                Findings {
                    new_hooks: true,
                    ..none
                },
                after("new", Some("Rejected")),
                Rest,
            ),
            (
                Findings {
                    drifted: true,
                    ..none
                },
                after("old", None),
                Rest,
            ),
            (none, after("old", Some("Rejected")), Sync),
            (changed, after("new", Some("Rejected")), Rest),
            (changed, after("new", Some("Terminated")), Rest),
            (changed, after("new", Some("Refused")), Sync),
            (
                Findings {
                    refused: true,
                    ..changed
                },
                after("new", Some("Refused")),
                Rest,
            ),
            (changed, after("new", Some("Unavailable")), Rest),
            (
                Findings {
                    recovered: true,
                    ..changed
                },
                after("new", Some("Unavailable")),
                Sync,
            ),
            (changed, after("new", None), Reapply),
            (
                Findings {
                    refused: true,
                    ..changed
                },
                after("new", None),
                Rest,
            ),
        ] {
            assert_eq!(
                decided(ALL, found, status.clone()),
                expected,
                "{found:?} {status}"
            );
        }
    }

    #[test]
    fn a_dry_run_does_not_start_a_stopped_sync_again() {
        let mut status = after("new", None);
        status["operationState"]["operation"] = json!({"sync": {"dryRun": true}});
        let changed = Findings {
            unapplied: true,
            ..Findings::default()
        };
        assert_eq!(decided(ALL, changed, status.clone()), Sync);
        let failure = json!({"cause": "Terminated", "message": ""});
        status["incompleteSyncs"] = json!([{"finishedAt": "2026-01-01T00:00:00Z", "goal": {"sources": "new"}, "failure": failure}]);
        assert_eq!(decided(ALL, changed, status), Rest);
    }

    #[test]
    fn only_what_argo_cd_has_already_deployed_is_adopted_without_hooks() {
        let source =
            |path: &str| json!({"repoURL": "https://git.example.com/web.git", "path": path});
        for (revision, path, phase, expected) in [
            ("a", "web", "Succeeded", Reapply),
            ("b", "web", "Succeeded", Sync),
            ("a", "old", "Succeeded", Sync),
            ("a", "web", "Failed", Sync),
        ] {
            let then = "2026-01-01T00:00:00Z";
            let status = json!({
                "sync": {"revision": "a", "comparedTo": {"source": source("web")}},
                "history": [{"id": 0, "revision": revision, "source": source(path), "deployedAt": then}],
                "operationState": {"operation": {}, "phase": phase, "startedAt": then},
            });
            assert_eq!(
                decided(
                    ALL,
                    Findings {
                        unapplied: true,
                        ..Findings::default()
                    },
                    status
                ),
                expected
            );
        }
    }

    #[test]
    fn only_allow_empty_lets_automated_sync_empty_an_application() {
        for allow_empty in [false, true] {
            let spec = json!({
                "project": "shop",
                "source": {"repoURL": "https://git.example.com/shop.git", "path": "web"},
                "destination": {"name": "in-cluster"},
                "syncPolicy": {"automated": {"prune": true, "allowEmpty": allow_empty}},
            });
            let settings = Settings::of(&Application::new(Object(json!({"spec": spec})))).unwrap();
            let must_keep = must_keep_everything(&settings, &Declaration::default());
            let found = Findings {
                prunable: 2,
                must_keep,
                ..Findings::default()
            };
            let decision = decided(Automated { allow_empty, ..ALL }, found, json!({}));
            assert!(
                if allow_empty {
                    decision == Sync
                } else {
                    matches!(decision, Blocked(_))
                },
                "{decision:?}"
            );
        }
    }

    #[test]
    fn pruning_needs_consent_and_pruning_everything_needs_more() {
        let prune_candidates = Findings {
            prunable: 2,
            ..Findings::default()
        };
        let empty = Findings {
            must_keep: true,
            ..prune_candidates
        };
        assert_eq!(
            decided(Automated::default(), prune_candidates, json!({})),
            Rest
        );
        assert_eq!(decided(ALL, prune_candidates, json!({})), Sync);
        assert!(
            matches!(decided(ALL, empty, json!({})), Blocked(problem) if problem.message.contains("all 2"))
        );
    }

    #[test]
    fn only_the_same_goal_can_fall_short_of_what_it_has_declared() {
        let three = Rendered::after(None, &goal(), 3);
        let other = Goal::default();
        for (goal, objects, falls_short) in [
            (goal(), 2, true),
            (goal(), 3, false),
            (goal(), 4, false),
            (other, 2, false),
        ] {
            let record = Rendered::after(Some(&three), &goal, objects);
            assert_eq!(
                record.shortfall(&goal, objects).is_some(),
                falls_short,
                "{goal:?} {objects}"
            );
        }
    }

    #[test]
    fn a_rollback_and_a_closed_window_hold_the_work_back() {
        let changed = Findings {
            unapplied: true,
            ..Findings::default()
        };
        assert!(matches!(
            decided(ALL, changed, json!({"hold": {"goal": {"sources": "new"}}})),
            RolledBack(_)
        ));
        assert_eq!(
            decided(ALL, changed, json!({"hold": {"superseded": true}})),
            Sync
        );
        let closed = Problem::new(code::SYNC_WINDOW_CLOSED, "closed");
        let held = |found| decide(ALL, &goal(), found, &Status::default(), Some(&closed));
        assert!(matches!(
            (held(changed), held(Findings::default())),
            (WindowClosed(_), Rest)
        ));
    }
}
