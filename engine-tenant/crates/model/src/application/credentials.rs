//! Restores the credentials in a status's copies of the sources. The stored status is redacted, so
//! they are taken from the current spec.

use std::borrow::Cow;

use serde_json::{Value, json};
use tandem_manifest::{Problem, code, mask::HIDDEN, redact::restore};

use super::{Application, spec::Sources};

/// An Application's status, with the credentials that its spec and its `operation` have in the same
/// fields.
pub(super) fn restored(app: &Application) -> Cow<'_, Value> {
    let stored = app.raw_status();
    let state = &stored["operationState"];
    let copies = [
        &stored["sync"],
        &stored["history"],
        &state["operation"],
        &state["syncResult"],
    ];
    if !copies.into_iter().any(is_redacted) {
        return Cow::Borrowed(stored);
    }
    let mut status = stored.clone();
    let spec = app.raw_spec();
    let operation = app.raw_operation();
    let has_own_sources =
        !operation["sync"]["source"].is_null() || !operation["sync"]["sources"].is_null();
    let synced = if has_own_sources {
        &operation["sync"]
    } else {
        spec
    };
    for (pointer, original) in [
        ("/sync/comparedTo", spec),
        ("/operationState/operation/info", &operation["info"]),
        ("/operationState/operation/sync", synced),
        ("/operationState/syncResult", synced),
    ] {
        if let Some(copy) = status.pointer_mut(pointer) {
            restore(copy, original);
        }
    }
    if let Some(Value::Array(history)) = status.get_mut("history") {
        for entry in history {
            restore(entry, spec);
        }
    }
    Cow::Owned(status)
}

/// The warning for a rollback to the history entry `id`, if that entry's sources are redacted.
pub fn rollback_warning(app: &Application, id: u64) -> Option<&'static str> {
    let entry = app
        .stored_sources()
        .iter()
        .find(|entry| entry.id == Some(id))?;
    if !is_redacted(&json!(entry.from)) {
        return None;
    }
    Some(
        "The history keeps no credentials, so those in this revision's sources are taken from the \
         present spec.",
    )
}

/// Whether a value contains the mask. Messages are never restored, so they are not checked.
fn is_redacted(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(HIDDEN),
        Value::Array(items) => items.iter().any(is_redacted),
        Value::Object(fields) => fields
            .iter()
            .any(|(name, value)| name != "message" && is_redacted(value)),
        _ => false,
    }
}

/// Refuses sources that are still redacted, because the mask would be deployed instead of the
/// credential.
pub fn require_unredacted(sources: &Sources, in_spec: &Sources) -> Result<(), Vec<Problem>> {
    let given = json!(sources);
    if sources == in_spec || !is_redacted(&given) {
        return Ok(());
    }
    let mut restored = given.clone();
    let cause = match restore(&mut restored, &json!(in_spec)).first() {
        Some(field) => {
            format!(
                "the field {field} held a credential that the history does not keep and the spec \
                 no longer has"
            )
        }
        None if restored != given => format!("they have {HIDDEN} in place of a credential"),
        None => return Ok(()),
    };
    let message = format!(
        "these sources cannot be synced: {cause}; put them in the spec, with the credential"
    );
    Err(vec![Problem::new(code::INVALID_SOURCE, message)])
}

#[cfg(test)]
mod tests {
    use tandem_manifest::Object;

    use super::*;

    fn sources(token: &str) -> Value {
        let file = format!("https://example.com/v?{token}");
        json!({"source": {"repoURL": "https://example.com/a", "helm": {"valueFiles": [file]}}})
    }

    #[test]
    fn a_running_operation_gets_its_own_credentials_and_the_rest_the_specs() {
        let status = |spec: &str, operation: &str| {
            let state = json!({
                "operation": {"sync": sources(operation)},
                "syncResult": sources(operation),
            });
            json!({
                "sync": {"comparedTo": sources(spec)},
                "history": [sources(spec)],
                "operationState": state,
            })
        };
        let stored = status("token=********", "token=********");
        let app = json!({
            "spec": sources("token=a"),
            "operation": {"sync": sources("token=b")},
            "status": stored,
        });
        assert_eq!(
            *restored(&Application::new(Object(app))),
            status("token=a", "token=b")
        );
    }

    #[test]
    fn a_mask_is_never_synced_unless_the_spec_has_it_too() {
        let check = |given: &str, spec: &str| {
            let [given, spec] =
                [given, spec].map(|token| serde_json::from_value(sources(token)).unwrap());
            require_unredacted(&given, &spec).map_err(|problems| problems[0].message.clone())
        };
        assert!(
            check("token=********", "v=2")
                .unwrap_err()
                .contains("the field valueFiles held a credential")
        );
        assert!(
            check("token=********", "token=a")
                .unwrap_err()
                .contains("in place of a credential")
        );
        assert_eq!(
            [
                check("token=********", "token=********"),
                check("token=a", "token=b")
            ],
            [Ok(()), Ok(())]
        );
    }
}
