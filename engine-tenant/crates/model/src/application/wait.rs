//! What an operation waits for, and until when.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use tandem_manifest::ObjectId;

use super::state::Position;

/// A wait with its deadline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// The step that waits. The deadline applies for as long as this stays the same.
    pub step: WaitStep,
    /// When the wait becomes a failure.
    pub deadline: Time,
}

/// The part of an operation that waits. It is stored as one string, whose spelling must stay the
/// same so that a deadline survives an upgrade.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum WaitStep {
    /// The cluster or the inventory is unreachable.
    Cluster,
    /// The sources are being fetched and rendered.
    Sources,
    /// Reading root's claims, when an attempt resumes.
    Claims,
    /// The checks before the first write.
    Checks,
    /// Another Application may be about to declare objects that would be deleted.
    Handover,
    /// A deletion needs approval.
    Approval,
    /// Releasing and deleting the attempt's hooks.
    HookCleanup,
    /// A deletion waits for the other sets to read their repositories.
    OtherSets,
    /// A deletion waits for a new Application or set to work.
    Rename,
    /// One of the operation's own steps.
    At(Position),
    /// The webhook with this kind and name waits for the workloads of its wave.
    BackendsOf(String),
    /// A step is blocked by a problem, which has a deadline of its own.
    Blocked(Box<WaitStep>),
    /// A step that this release does not know.
    Other(String),
}

const BACKENDS_PREFIX: &str = "backends of ";
const BLOCKED_SUFFIX: &str = " blocked";

impl WaitStep {
    /// The wait of a new webhook for its workloads.
    pub fn backends_of(webhook: &ObjectId) -> Self {
        Self::BackendsOf(webhook.to_string())
    }

    fn parse_unblocked(text: &str) -> Self {
        let plain = [
            Self::Cluster,
            Self::Sources,
            Self::Claims,
            Self::Checks,
            Self::Handover,
            Self::Approval,
            Self::HookCleanup,
            Self::OtherSets,
            Self::Rename,
        ];
        if let Some(step) = plain.into_iter().find(|step| step.to_string() == text) {
            return step;
        }
        if let Some(webhook) = text.strip_prefix(BACKENDS_PREFIX) {
            return Self::BackendsOf(webhook.into());
        }
        parse_position(text).map_or_else(|| Self::Other(text.into()), Self::At)
    }
}

fn parse_position(text: &str) -> Option<Position> {
    let [stage, wave, turn] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Position {
        stage: serde_json::from_value(stage.into()).ok()?,
        wave: wave.parse().ok()?,
        turn: turn.parse().ok()?,
    })
}

impl fmt::Display for WaitStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("cluster"),
            Self::Sources => f.write_str("sources"),
            Self::Claims => f.write_str("claims"),
            Self::Checks => f.write_str("checks"),
            Self::Handover => f.write_str("handover"),
            Self::Approval => f.write_str("approval"),
            Self::HookCleanup => f.write_str("tidy"),
            Self::OtherSets => f.write_str("other sets"),
            Self::Rename => f.write_str("rename"),
            Self::At(Position { stage, wave, turn }) => write!(f, "{stage} {wave} {turn}"),
            Self::BackendsOf(webhook) => write!(f, "{BACKENDS_PREFIX}{webhook}"),
            Self::Blocked(step) => write!(f, "{step}{BLOCKED_SUFFIX}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl From<String> for WaitStep {
    /// Takes the suffix off only once, so that a forged status cannot nest steps without limit.
    fn from(text: String) -> Self {
        match text.strip_suffix(BLOCKED_SUFFIX) {
            Some(step) => Self::Blocked(Box::new(Self::parse_unblocked(step))),
            None => Self::parse_unblocked(&text),
        }
    }
}

impl From<WaitStep> for String {
    fn from(step: WaitStep) -> Self {
        step.to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::state::SyncStage, *};

    #[test]
    fn each_step_keeps_its_stored_spelling() {
        let wave = WaitStep::At(Position::at(SyncStage::Sync, -5).just_before());
        let webhook = ObjectId::new("a", "ValidatingWebhookConfiguration", "", "web");
        let blocked = |step| WaitStep::Blocked(Box::new(step));
        for (step, stored) in [
            (WaitStep::Cluster, "cluster"),
            (WaitStep::Sources, "sources"),
            (WaitStep::Handover, "handover"),
            (WaitStep::Approval, "approval"),
            (WaitStep::HookCleanup, "tidy"),
            (WaitStep::OtherSets, "other sets"),
            (WaitStep::Rename, "rename"),
            (wave.clone(), "Sync -5 -1"),
            (blocked(wave), "Sync -5 -1 blocked"),
            (blocked(WaitStep::Checks), "checks blocked"),
            (blocked(WaitStep::Claims), "claims blocked"),
            (
                WaitStep::backends_of(&webhook),
                "backends of ValidatingWebhookConfiguration web",
            ),
            (
                blocked(WaitStep::Other("new blocked".into())),
                "new blocked blocked",
            ),
        ] {
            assert_eq!(json!(step), stored);
            assert_eq!(
                serde_json::from_value::<WaitStep>(json!(stored)).unwrap(),
                step
            );
        }
    }
}
