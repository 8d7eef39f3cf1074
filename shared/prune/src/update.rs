//! The two updates that destroy data without deleting the object.

use std::ops::Range;

use serde_json::Value;
use tandem_manifest::{Object, ObjectId};

/// Whether [`lost_by_update`] can find anything for an object.
pub fn update_can_lose_data(id: &ObjectId) -> bool {
    matches!(id.kind_key(), ("", "Secret") | ("apps", "StatefulSet"))
}

/// What is lost if `live` becomes `after`. `is_generated` says whether a chart generated the value
/// of a Secret's key.
pub fn lost_by_update(
    live: &Object,
    after: &Object,
    is_generated: impl Fn(&str) -> bool,
) -> Option<String> {
    match live.id().kind_key() {
        ("", "Secret") => lost_key(live, after, is_generated),
        ("apps", "StatefulSet") => lost_claims(live, after),
        _ => None,
    }
}

/// A value that Git replaces has been rotated, and one that moves to another key is not lost.
fn lost_key(live: &Object, after: &Object, is_generated: impl Fn(&str) -> bool) -> Option<String> {
    let remaining = || after.0["data"].as_object().into_iter().flatten();
    let is_lost = |key: &String, value: &Value| {
        !remaining().any(|(other, same)| other == key || same == value)
    };
    let (key, _) = live.0["data"]
        .as_object()?
        .iter()
        .find(|(key, value)| is_generated(key) && is_lost(key, value))?;
    Some(format!("the generated value of the key {key}"))
}

fn lost_claims(live: &Object, after: &Object) -> Option<String> {
    let deletes_claims =
        after.text("/spec/persistentVolumeClaimRetentionPolicy/whenScaled") == "Delete";
    if !deletes_claims || live.list("/spec/volumeClaimTemplates").is_empty() {
        return None;
    }
    let before = ordinals(live);
    let after = ordinals(after);
    let kept = before
        .end
        .min(after.end)
        .saturating_sub(before.start.max(after.start));
    let removed = before.end - before.start - kept;
    if removed == 0 {
        return None;
    }
    Some(format!(
        "the volumes of {removed} of its replicas, since it has whenScaled: Delete"
    ))
}

fn ordinals(set: &Object) -> Range<u64> {
    let start = set.0["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
    start..start.saturating_add(set.0["spec"]["replicas"].as_u64().unwrap_or(1))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::{object, with};

    #[test]
    fn a_generated_value_is_lost_only_if_its_key_is_removed_and_no_other_has_it() {
        let secret = |data| with("data", data, object("Secret", "login"));
        let live = secret(json!({"password": "YQ==", "user": "Yg=="}));
        for (after, is_lost) in [
            (json!({"password": "YQ=="}), false),
            (json!({"password": "Yw==", "user": "Yg=="}), false),
            (json!({"renamed": "YQ=="}), false),
            (json!({"renamed": "Yw==", "user": "Yg=="}), true),
            (json!(null), true),
        ] {
            let lost = lost_by_update(&live, &secret(after.clone()), |key| key == "password");
            assert_eq!(lost.is_some(), is_lost, "{after}");
        }
    }

    #[test]
    fn volumes_are_lost_only_when_replicas_are_removed_under_the_delete_policy() {
        let set = |mut spec: Value, policy: &str| {
            spec["volumeClaimTemplates"] = json!([{}]);
            spec["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": policy});
            with("spec", spec, object("StatefulSet", "db"))
        };
        let live = set(json!({"replicas": 3}), "Retain");
        for (after, policy, expected) in [
            (json!({"replicas": 3}), "Delete", None),
            (json!({"replicas": 5}), "Delete", None),
            (json!({"replicas": 0}), "Retain", None),
            (json!({"replicas": 0}), "Delete", Some(3)),
            (json!({}), "Delete", Some(2)),
            (
                json!({"replicas": 3, "ordinals": {"start": 1}}),
                "Delete",
                Some(1),
            ),
            (
                json!({"replicas": 3, "ordinals": {"start": 9}}),
                "Delete",
                Some(3),
            ),
        ] {
            let lost = lost_by_update(&live, &set(after.clone(), policy), |_| false);
            let expected = expected.map(|count| {
                format!("the volumes of {count} of its replicas, since it has whenScaled: Delete")
            });
            assert_eq!(lost, expected, "{after}");
        }
    }
}
