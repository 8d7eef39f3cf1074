//! Promotes, aborts and retries an Argo Rollout that an Application deploys, with the patches that
//! Argo Rollouts' own plugin sends.

use std::str::FromStr;

use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_sync::{Cluster, Kind, Patch, Write};
use tenant_model::rbac::{RbacAction, RbacResource};

use super::{Error, Result, Session, apps::App, filter::ObjectFilter};

/// Not the engine's field manager, or the next sync would take the patched fields for ones that it
/// once applied.
const FIELD_MANAGER: &str = "tandem-api";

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
            Error::bad_request(format!(
                "the action must be one of {}",
                Self::ALL.map(Self::name).join(", ")
            ))
        })
    }
}

/// An action that an object has.
pub struct OfferedAction {
    /// Which one.
    pub action: RolloutAction,
    /// Whether it applies to the object's state, and the caller has the permission for it.
    pub is_enabled: bool,
}

/// The status patch that runs `action`, if the action applies to the Rollout's state.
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

/// Identifies the version that a Rollout is moving to, and the step that it has reached.
pub fn rollout_position(rollout: &Object) -> String {
    format!(
        "{}/{}",
        rollout.text("/status/currentPodHash"),
        rollout.0["status"]["currentStepIndex"]
    )
}

fn is_rollout(object: &Object) -> bool {
    object.id().kind_key() == ("argoproj.io", "Rollout")
}

fn not_applicable(rollout: &Object, action: RolloutAction) -> Error {
    let phase = rollout.text("/status/phase");
    let message = rollout.text("/status/message");
    let state = format!("{phase} {message}");
    Error::conflict(format!(
        "{} does not apply to {} now: {}",
        action.name(),
        rollout.id(),
        state.trim()
    ))
}

/// Patches a Rollout's status, and unpauses its spec if the action promotes it.
async fn patch_rollout(cluster: &Cluster, rollout: &Object, action: RolloutAction) -> Result<()> {
    let status = status_patch(rollout, action).ok_or_else(|| not_applicable(rollout, action))?;
    let kind = Kind::namespaced(rollout.api_version(), "Rollout", "rollouts");
    let namespace = rollout.namespace();
    let name = rollout.name();
    let write = Write::by(FIELD_MANAGER);
    let write_status = Write {
        subresource: "status",
        ..write
    };
    let patch = json!({
        "metadata": {"resourceVersion": rollout.resource_version()},
        "status": status,
    });
    cluster
        .patch(&kind, namespace, name, Patch::Merge(&patch), write_status)
        .await?;
    let promotes = matches!(action, RolloutAction::Resume | RolloutAction::PromoteFull);
    if promotes && rollout.0["spec"]["paused"] == true {
        let patch = json!({"spec": {"paused": null}});
        cluster
            .patch(&kind, namespace, name, Patch::Merge(&patch), write)
            .await?;
    }
    Ok(())
}

impl Session {
    fn check_action(&self, app: &App, action: RolloutAction) -> Result<()> {
        self.check(
            app,
            RbacResource::Applications,
            RbacAction::OnRollout(action.name()),
        )
    }

    /// The actions that an object has. Only a Rollout has any.
    pub fn actions(&self, app: &App, object: &Object) -> Vec<OfferedAction> {
        if !is_rollout(object) {
            return Vec::new();
        }
        let offer = |action| OfferedAction {
            action,
            is_enabled: status_patch(object, action).is_some()
                && self.check_action(app, action).is_ok(),
        };
        RolloutAction::ALL.map(offer).into()
    }

    /// Runs an action on the Rollout that `filter` selects, as the Application's account. Unless
    /// `shown` is empty, it must still be the Rollout's [`rollout_position`].
    pub async fn run_action(
        &self,
        app: &App,
        filter: &ObjectFilter,
        action: &str,
        shown: &str,
    ) -> Result<Object> {
        let action: RolloutAction = action.parse()?;
        self.check_action(app, action)?;
        let tree = self.tree(app).await?;
        let rollout = &tree.one(filter)?.object;
        let id = rollout.id();
        if !is_rollout(rollout) {
            return Err(Error::bad_request(format!(
                "{id} has no actions; only a Rollout has"
            )));
        }
        if !shown.is_empty() && shown != rollout_position(rollout) {
            return Err(Error::conflict(format!(
                "{id} has moved on since it was shown; look at it again"
            )));
        }
        patch_rollout(&tree.cluster, rollout, action).await?;
        let description = format!("ran {} on {id}", action.name());
        self.audit(app, "ResourceActionRan", &description);
        self.record_on(app, tandem_audit::Action::RolloutActionRun, &description)
            .await;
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
            let offered: Vec<_> = RolloutAction::ALL
                .into_iter()
                .filter(|action| status_patch(&rollout, *action).is_some())
                .map(RolloutAction::name)
                .collect();
            assert_eq!(offered, expected);
        }
    }
}
