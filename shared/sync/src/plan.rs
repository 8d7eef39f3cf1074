//! What each object needs, decided from the desired state, the inventory and the watches alone.

use std::sync::Arc;

use tandem_manifest::{Digest, Owner};

use crate::{Error, InventoryEntry, Target, completion::RunState, watch::ObservedState};

/// What a desired object needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// Neither it nor the live object has changed since they were found equal, or it has run and
    /// expired.
    Nothing,
    /// It has never been applied. An object of its name may exist.
    Create,
    /// The desired object has changed.
    Update,
    /// The live object has changed or been deleted. Only a comparison shows whether that is drift.
    Compare,
    /// The live object is being deleted.
    Wait,
    /// The desired object is as it was, and the live one is not known.
    Unknown(Error),
}

/// What must be done to bring a cluster to the desired state.
#[derive(Debug)]
pub struct Plan {
    /// The objects that need something, in the order given.
    pub steps: Vec<(Arc<Target>, Need)>,
    /// The prune candidates: the inventory's objects that are not desired, sorted by identity.
    pub prune_candidates: Vec<InventoryEntry>,
}

/// `rules` is the digest of the tolerances that apply to this object.
pub(crate) fn need(
    owner: &Owner,
    target: &Target,
    rules: Option<Digest>,
    entry: Option<&InventoryEntry>,
    observed: ObservedState,
) -> Need {
    let has_expired = match &observed {
        ObservedState::Present(summary) => {
            let is_same = entry.is_some_and(|entry| entry.uid.as_ref() == Some(&summary.uid));
            is_same && summary.terminating && matches!(summary.run, Some(RunState::Ended(_)))
        }
        ObservedState::Absent => true,
        ObservedState::Unknown(_) => false,
    };
    if has_expired && entry.is_some_and(|entry| entry.has_run(target)) {
        return Need::Nothing;
    }
    if matches!(&observed, ObservedState::Present(summary) if summary.terminating) {
        return Need::Wait;
    }
    let Some(entry) = entry else {
        return Need::Create;
    };
    let Some(verified) = entry.verified else {
        return Need::Create;
    };
    if verified.desired != target.digest {
        return Need::Update;
    }
    match observed {
        ObservedState::Unknown(error) => Need::Unknown(error),
        ObservedState::Present(summary)
            if summary.fingerprint == verified.live
                && entry.uid.as_ref() == Some(&summary.uid)
                && summary.owner.as_ref() == Some(owner)
                && verified.rules == rules =>
        {
            Need::Nothing
        }
        ObservedState::Present(_) | ObservedState::Absent => Need::Compare,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tandem_manifest::{Object, Origin};

    use super::*;
    use crate::{health::Status, inventory::Verified, watch::ObjectSummary};

    #[test]
    fn only_an_unchanged_pair_needs_nothing() {
        let owner = Owner::App("web".into());
        let object =
            Object(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}));
        let target = Arc::new(Target::of_marked(&object, Origin::default()));
        let same = Digest::of_bytes(b"same");
        let other = Digest::of_bytes(b"other");
        let verified = Verified {
            desired: target.digest,
            rules: None,
            live: same,
            enforced_digest: same,
            kept_has_metadata: true,
        };
        let intent = InventoryEntry::intent(&target);
        let applied = InventoryEntry {
            uid: Some("1".into()),
            verified: Some(verified),
            ..intent.clone()
        };
        let outdated = InventoryEntry {
            verified: Some(Verified {
                desired: other,
                ..verified
            }),
            ..applied.clone()
        };
        let summary = ObjectSummary {
            uid: "1".into(),
            owner: Some(owner.clone()),
            terminating: false,
            health: None,
            status_due: None,
            may_have_failing_pods: false,
            run: None,
            fingerprint: same,
        };
        let ended = Some(RunState::Ended(Status::Degraded.into()));
        let with_run = |entry: &InventoryEntry, run: Option<RunState>| InventoryEntry {
            run,
            ..entry.clone()
        };
        let expiring = ObservedState::Present(ObjectSummary {
            terminating: true,
            run: ended.clone(),
            ..summary.clone()
        });
        let present = ObservedState::Present(summary.clone());
        for (entry, observed, rules, expected) in [
            (Some(&applied), present.clone(), None, Need::Nothing),
            (None, ObservedState::Absent, None, Need::Create),
            (Some(&intent), present.clone(), None, Need::Create),
            (Some(&outdated), present.clone(), None, Need::Update),
            (Some(&applied), present, Some(other), Need::Compare),
            (Some(&applied), ObservedState::Absent, None, Need::Compare),
            (
                Some(&applied),
                ObservedState::Present(ObjectSummary {
                    fingerprint: other,
                    ..summary.clone()
                }),
                None,
                Need::Compare,
            ),
            (
                Some(&applied),
                ObservedState::Present(ObjectSummary {
                    uid: "2".into(),
                    ..summary.clone()
                }),
                None,
                Need::Compare,
            ),
            (
                Some(&applied),
                ObservedState::Present(ObjectSummary {
                    terminating: true,
                    ..summary.clone()
                }),
                None,
                Need::Wait,
            ),
            (
                Some(&applied),
                ObservedState::Unknown(Error::Terminating),
                None,
                Need::Unknown(Error::Terminating),
            ),
            (
                Some(&with_run(&applied, ended.clone())),
                ObservedState::Absent,
                None,
                Need::Nothing,
            ),
            (
                Some(&with_run(&applied, ended.clone())),
                expiring.clone(),
                None,
                Need::Nothing,
            ),
            (
                Some(&with_run(&applied, Some(RunState::Started))),
                ObservedState::Absent,
                None,
                Need::Nothing,
            ),
            (
                Some(&with_run(&applied, Some(RunState::Interrupted))),
                ObservedState::Absent,
                None,
                Need::Compare,
            ),
            (
                Some(&with_run(&outdated, ended.clone())),
                ObservedState::Absent,
                None,
                Need::Update,
            ),
            (
                Some(&with_run(&outdated, ended.clone())),
                expiring,
                None,
                Need::Wait,
            ),
        ] {
            assert_eq!(
                need(&owner, &target, rules, entry, observed.clone()),
                expected,
                "{observed:?}"
            );
        }
    }
}
