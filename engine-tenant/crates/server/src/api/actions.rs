//! Steering an Argo Rollout that an Application deploys, with the patches that Argo Rollouts' own
//! plugin sends.

use std::str::FromStr;

use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_sync::{Kind, Patch, Write};
use tenant_model::rbac::{Action, Resource};

use super::{Error, Result, Session, apps::App, tree::Pick};

/// What can be done to a Rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutAction {
    /// End its pause.
    Resume,
    /// Skip every remaining step, pause and analysis.
    PromoteFull,
    /// Stop the update, and return to the stable version.
    Abort,
    /// Start an aborted update again.
    Retry,
}

impl RolloutAction {
    const ALL: [Self; 4] = [Self::Resume, Self::PromoteFull, Self::Abort, Self::Retry];

    /// Argo CD's name for it, which requests and policy lines use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Resume => "resume",
            Self::PromoteFull => "promote-full",
            Self::Abort => "abort",
            Self::Retry => "retry",
        }
    }
}

impl FromStr for RolloutAction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|action| action.name() == name);
        found.ok_or_else(|| {
            Error::bad(format!(
                "the action must be one of {}",
                Self::ALL.map(Self::name).join(", ")
            ))
        })
    }
}

/// The patch that does `action` to a Rollout's status, if the action fits its state.
fn status_patch(rollout: &Object, action: RolloutAction) -> Option<Value> {
    let status = &rollout.0["status"];
    let is_aborted = status["abort"] == true;
    let is_paused =
        !rollout.list("/status/pauseConditions").is_empty() || rollout.0["spec"]["paused"] == true;
    let is_under_way = status["currentPodHash"] != status["stableRS"];
    match action {
        RolloutAction::Resume if is_paused && !is_aborted => Some(json!({"pauseConditions": null})),
        RolloutAction::PromoteFull if is_under_way => {
            Some(json!({"promoteFull": true, "abort": null}))
        }
        RolloutAction::Abort if is_under_way && !is_aborted => Some(json!({"abort": true})),
        RolloutAction::Retry if is_aborted => Some(json!({"abort": null})),
        _ => None,
    }
}

/// Stands for the version that a Rollout is moving to, and the step that it has reached.
pub fn stage(rollout: &Object) -> String {
    format!(
        "{}/{}",
        rollout.text("/status/currentPodHash"),
        rollout.0["status"]["currentStepIndex"]
    )
}

fn is_rollout(object: &Object) -> bool {
    object.id().kind_key() == ("argoproj.io", "Rollout")
}

impl Session {
    fn check_action(&self, app: &App, action: RolloutAction) -> Result<()> {
        self.check(
            app,
            Resource::Applications,
            Action::OnRollout(action.name()),
        )
    }

    /// The actions that an object has, each with whether the caller can run it now.
    pub fn actions(&self, app: &App, object: &Object) -> Vec<(RolloutAction, bool)> {
        let can_run = |action| {
            status_patch(object, action).is_some() && self.check_action(app, action).is_ok()
        };
        RolloutAction::ALL
            .into_iter()
            .filter(|_| is_rollout(object))
            .map(|action| (action, can_run(action)))
            .collect()
    }

    /// Runs an action on the Rollout that is picked, as the Application's account, if it is at the
    /// [`stage`] `shown` or that is empty.
    pub async fn act(&self, app: &App, pick: &Pick, action: &str, shown: &str) -> Result<Object> {
        let action: RolloutAction = action.parse()?;
        self.check_action(app, action)?;
        let tree = self.tree(app).await?;
        let rollout = &tree.one(pick)?.object;
        if !is_rollout(rollout) {
            return Err(Error::bad(format!(
                "{} has no actions; only a Rollout has",
                rollout.id()
            )));
        }
        if !shown.is_empty() && shown != stage(rollout) {
            return Err(Error::untimely(format!(
                "{} has moved on since it was shown; look at it again",
                rollout.id()
            )));
        }
        let state = [
            rollout.text("/status/phase"),
            rollout.text("/status/message"),
        ]
        .join(" ");
        let untimely = || {
            Error::untimely(format!(
                "{} does not apply to {} now: {}",
                action.name(),
                rollout.id(),
                state.trim()
            ))
        };
        let status = status_patch(rollout, action).ok_or_else(untimely)?;
        let kind = Kind::namespaced(rollout.api_version(), "Rollout", "rollouts");
        let namespace = rollout.namespace();
        let name = rollout.name();
        // Under a name of its own, so that the next sync does not take these fields for ones that
        // it once applied.
        let write = Write::by("tandem-api");
        let patch =
            json!({"metadata": {"resourceVersion": rollout.resource_version()}, "status": status});
        tree.cluster
            .patch(
                &kind,
                namespace,
                name,
                Patch::Merge(&patch),
                Write {
                    subresource: "status",
                    ..write
                },
            )
            .await?;
        if matches!(action, RolloutAction::Resume | RolloutAction::PromoteFull)
            && rollout.0["spec"]["paused"] == true
        {
            tree.cluster
                .patch(
                    &kind,
                    namespace,
                    name,
                    Patch::Merge(&json!({"spec": {"paused": null}})),
                    write,
                )
                .await?;
        }
        self.record(
            app,
            "ResourceActionRan",
            &format!("ran {} on {}", action.name(), rollout.id()),
        );
        Ok(rollout.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_actions_that_fit_a_rollout_s_state_are_offered() {
        for (status, expected) in [
            (json!({"currentPodHash": "a", "stableRS": "a"}), vec![]),
            (
                json!({"currentPodHash": "b", "stableRS": "a"}),
                vec!["promote-full", "abort"],
            ),
            (
                json!({"currentPodHash": "b", "stableRS": "a", "pauseConditions": [{}]}),
                vec!["resume", "promote-full", "abort"],
            ),
            (
                json!({"currentPodHash": "b", "stableRS": "a", "abort": true}),
                vec!["promote-full", "retry"],
            ),
        ] {
            let rollout = Object(json!({"status": status}));
            assert_eq!(
                Vec::from_iter(
                    RolloutAction::ALL
                        .into_iter()
                        .filter(|it| status_patch(&rollout, *it).is_some())
                        .map(RolloutAction::name)
                ),
                expected
            );
        }
    }
}
