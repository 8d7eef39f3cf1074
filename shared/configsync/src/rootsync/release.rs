//! `status.releases`: how far each chart's release is, so that its hooks run once even across
//! restarts.

use serde::{Deserialize, Serialize};
use tandem_manifest::ObjectId;
use tandem_sync::hook::HelmEvent;

/// The latest release of one chart that has hooks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReleaseStatus {
    /// The release's name.
    pub name: String,
    /// The digest of its objects and hooks.
    pub digest: String,
    /// Tells its hooks' runs from those of any other release, even one with the same digest.
    pub id: String,
    /// A namespace that its objects are in. A release that has none there is another installation.
    pub namespace: String,
    /// What it is doing.
    pub stage: ReleaseStage,
    /// What earlier releases had done, which decides between install and upgrade hooks.
    pub installed_before: Installed,
    /// How many of the stage's hooks have succeeded.
    pub hooks_succeeded: usize,
    /// How often a failed hook has been retried.
    pub retries: u32,
    /// The hook that has been started, and has not ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_hook: Option<ObjectId>,
    /// Why the release has stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<HookFailure>,
    /// Whether the chart is needed to delete the release.
    pub has_delete_hooks: bool,
}

/// The stages of a release, in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ReleaseStage {
    /// The pre-install or pre-upgrade hooks run.
    #[default]
    PreHooks,
    /// The ordinary objects are applied.
    Applying,
    /// The post-install or post-upgrade hooks run.
    PostHooks,
    /// Nothing is left to do.
    Deployed,
    /// The pre-delete hooks run.
    PreDeleteHooks,
    /// The ordinary objects are deleted.
    Deleting,
    /// The post-delete hooks run.
    PostDeleteHooks,
    /// Only what the hooks have left is still to be deleted.
    Deleted,
}

/// How much of a chart has been installed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Installed {
    /// The pre-install hooks have never all succeeded.
    #[default]
    Nothing,
    /// They have, but the post-install hooks have not.
    Partly,
    /// Both have.
    Fully,
}

/// A hook that has failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookFailure {
    /// The hook.
    pub hook: ObjectId,
    /// How it ended.
    pub message: String,
    /// The last `engine-root sync` before the failure. Another one retries the hook.
    pub sync_request: String,
}

impl ReleaseStatus {
    /// The event whose hooks run in the present stage.
    pub fn event(&self) -> Option<HelmEvent> {
        use ReleaseStage::*;
        match (self.stage, self.installed_before) {
            (PreHooks, Installed::Nothing) => Some(HelmEvent::PreInstall),
            (PreHooks, _) => Some(HelmEvent::PreUpgrade),
            (PostHooks, Installed::Fully) => Some(HelmEvent::PostUpgrade),
            (PostHooks, _) => Some(HelmEvent::PostInstall),
            (PreDeleteHooks, _) => Some(HelmEvent::PreDelete),
            (PostDeleteHooks, _) => Some(HelmEvent::PostDelete),
            (Applying | Deployed | Deleting | Deleted, _) => None,
        }
    }

    /// How much is installed by now.
    pub fn installed(&self) -> Installed {
        let by_this_release = match self.stage {
            ReleaseStage::PreHooks => Installed::Nothing,
            ReleaseStage::Applying | ReleaseStage::PostHooks => Installed::Partly,
            _ => Installed::Fully,
        };
        self.installed_before.max(by_this_release)
    }

    /// The name of the run that the present stage's hooks are created for.
    pub fn run(&self) -> Option<String> {
        let event = self.event()?.as_str();
        Some(format!("{}-{event}-{}", self.id, self.retries))
    }

    /// Whether a hook's run is one of this release's.
    pub fn has_run(&self, run: &str) -> bool {
        run.split('-').next() == Some(&self.id)
    }

    /// Whether a hook's run is one of the present stage's, in any retry.
    pub fn is_of_stage(&self, run: &str) -> bool {
        self.event()
            .is_some_and(|event| run.starts_with(&format!("{}-{}-", self.id, event.as_str())))
    }

    /// Whether the result of a hook's run may still have to be read.
    pub fn awaits(&self, run: &str) -> bool {
        self.failure.is_none() && self.is_of_stage(run)
    }

    /// Begins a stage.
    pub fn enter(&mut self, stage: ReleaseStage) {
        self.stage = stage;
        self.hooks_succeeded = 0;
        self.current_hook = None;
        self.failure = None;
    }

    /// Goes on from the failed hook if a sync has been requested since it failed.
    pub fn retry_if_requested(&mut self, sync_request: &str) {
        let is_requested = |failure: &mut HookFailure| failure.sync_request != sync_request;
        if self.failure.take_if(is_requested).is_some() {
            self.retries += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{HelmEvent::*, ReleaseStage::*, *};

    #[test]
    fn install_hooks_run_until_they_have_succeeded_once() {
        for (installed_before, stage, expected) in [
            (Installed::Nothing, PreHooks, [PreInstall, PostInstall]),
            (Installed::Nothing, Applying, [PreUpgrade, PostInstall]),
            (Installed::Partly, PreHooks, [PreUpgrade, PostInstall]),
            (Installed::Nothing, PostHooks, [PreUpgrade, PostInstall]),
            (Installed::Nothing, Deployed, [PreUpgrade, PostUpgrade]),
            (Installed::Fully, PreHooks, [PreUpgrade, PostUpgrade]),
        ] {
            let superseded = ReleaseStatus {
                installed_before,
                stage,
                ..ReleaseStatus::default()
            };
            let events = [PreHooks, PostHooks].map(|stage| {
                let next = ReleaseStatus {
                    installed_before: superseded.installed(),
                    stage,
                    ..ReleaseStatus::default()
                };
                next.event().unwrap()
            });
            assert_eq!(events, expected, "{superseded:?}");
        }
    }
}
