//! Why a read or write failed, in words that are safe to show.

use serde_json::Value;
use tandem_manifest::{
    Code, Owner, Problem, code,
    redact::{Redactor, known},
    truncate,
};

/// Servers and webhooks echo whole objects in their messages.
const MESSAGE_LIMIT: usize = 1000;
/// The API server's phrases for a change to an immutable field.
const IMMUTABLE_PHRASES: [&str; 5] = [
    "is immutable",
    "cannot change roleRef",
    "may not change once set",
    "updates to",
    "may not change fields",
];
/// How the server's refusal of an apply begins if a field is unknown, of the wrong type or a
/// repeated key.
pub(crate) const UNFIT_FOR_SCHEMA: &str = "failed to create typed patch object";

/// A failure. Its text never holds a Secret's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The API server answered with an error.
    #[error("{message}")]
    Refused {
        /// The HTTP status.
        status: u16,
        /// The server's explanation.
        message: String,
    },
    /// The object cannot be changed in this way, only recreated.
    #[error("{field} cannot be changed on an existing object")]
    Immutable {
        /// The field, as the server names it.
        field: String,
    },
    /// The object was to be recreated for such a change, and the deletion planner does not permit
    /// its deletion.
    #[error(
        "{field} cannot be changed on an existing object, and it is not recreated because {reason}"
    )]
    NotRecreated {
        /// The field, as the server names it.
        field: String,
        /// The planner's reason, and the remedy.
        reason: String,
    },
    /// The change is not made, since it would destroy this.
    #[error(
        "the change would lose {0}; undo it, or to lose that, annotate it tandem.gitops/deletion: \
         allowed"
    )]
    LosesData(String),
    /// The platform's list of the kinds that hold data is malformed.
    #[error("{0}")]
    DataKinds(String),
    /// A rule of `ignoreDifferences` fails on the live object, so a write might overwrite what it
    /// protects.
    #[error("{0}")]
    IgnoreRule(String),
    /// The object's namespace does not exist.
    #[error("the namespace {0} does not exist")]
    NoNamespace(String),
    /// No response came.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// The server does not serve this kind.
    #[error(
        "the cluster has no kind {kind} in {api_version}; check the spelling, or install its CRD"
    )]
    UnknownKind {
        /// The requested `apiVersion`.
        api_version: String,
        /// The requested kind.
        kind: String,
    },
    /// The name cannot be part of a request's path.
    #[error("{0:?} is no valid name: it may not be empty, `.` or `..`, or hold `/` or `%`")]
    BadName(String),
    /// The live object is another owner's.
    #[error("it belongs to {0}; remove it from one of the two")]
    Owned(Owner),
    /// The live object is being deleted, and can be created again afterwards.
    #[error("it is being deleted, and will be created again when its finalizers have finished")]
    Terminating,
    /// The record of what is managed cannot be read or written, so nothing may be created or
    /// deleted.
    #[error("cannot use the inventory: {0}")]
    Inventory(String),
}

/// What a request held that its refusal must not repeat.
#[derive(Clone)]
pub(crate) enum Sent {
    /// Nothing beyond the credentials that the redactor recognises anywhere.
    Plain,
    /// A Secret.
    Secret,
    /// An owner's object, into which a chart may have copied a Secret's values.
    ObjectOf(Owner),
}

impl Sent {
    fn redactor(&self) -> Redactor {
        match self {
            Self::ObjectOf(owner) => {
                known::for_viewers().with(known::copied_by(owner).unwrap_or_default())
            }
            Self::Plain | Self::Secret => known::for_viewers(),
        }
    }
}

impl Error {
    /// Reads an error response. A policy can quote a Secret in any encoding, so for a write to one,
    /// only messages that are known to quote no value are kept.
    pub(crate) fn from_response(status: u16, body: &[u8], sent: &Sent) -> Self {
        let response: Value = serde_json::from_slice(body).unwrap_or_default();
        let details = &response["details"];
        let causes = details["causes"]
            .as_array()
            .map(Vec::as_slice)
            .unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        if status == 422 && !causes.is_empty() && causes.iter().all(is_about_immutable_field) {
            return Self::Immutable {
                field: text(&causes[0]["field"]),
            };
        }
        if status == 404 && details["kind"] == "namespaces" {
            return Self::NoNamespace(text(&details["name"]));
        }
        let mut message = response["message"]
            .as_str()
            .map_or(format!("the server answered {status}"), str::to_owned);
        if matches!(sent, Sent::Secret) && !quotes_no_value(status, &message) {
            message = message_without_values(status, &message, causes);
        }
        Self::Refused {
            status,
            message: truncate(sent.redactor().text(&message).into(), MESSAGE_LIMIT),
        }
    }

    /// The HTTP status, if the server answered.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            Self::Immutable { .. } | Self::NotRecreated { .. } | Self::LosesData(_) => Some(422),
            Self::NoNamespace(_) => Some(404),
            _ => None,
        }
    }

    /// Whether the object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.status() == Some(404)
    }

    /// Whether a precondition failed, or the object exists already.
    pub fn is_conflict(&self) -> bool {
        self.status() == Some(409)
    }

    /// Whether the same write can succeed later with no change to the manifest.
    pub fn is_transient(&self) -> bool {
        !self.is_immutable()
            && !matches!(
                self,
                Self::BadName(_)
                    | Self::LosesData(_)
                    | Self::IgnoreRule(_)
                    | Self::Refused {
                        status: 400 | 413 | 422,
                        ..
                    }
            )
    }

    /// Whether the change can only be made to a new object.
    pub fn is_immutable(&self) -> bool {
        matches!(self, Self::Immutable { .. } | Self::NotRecreated { .. })
    }

    /// The stable code.
    pub fn code(&self) -> Code {
        match self {
            Self::Refused {
                status: 401 | 403, ..
            } => code::FORBIDDEN,
            Self::Refused { .. } | Self::BadName(_) => code::REJECTED,
            Self::Immutable { .. } | Self::NotRecreated { .. } => code::IMMUTABLE,
            Self::LosesData(_) => code::LOSES_DATA,
            Self::DataKinds(_) => code::INVALID_DATA_KINDS,
            Self::IgnoreRule(_) => code::INVALID_IGNORE_RULE,
            Self::NoNamespace(_) => code::NO_NAMESPACE,
            Self::Unreachable(_) => code::UNREACHABLE,
            Self::UnknownKind { .. } => code::UNKNOWN_KIND,
            Self::Owned(_) => code::OTHER_OWNER,
            Self::Terminating => code::TERMINATING,
            Self::Inventory(_) => code::INVENTORY,
        }
    }

    /// This failure as users read it, with no place yet.
    pub fn problem(&self) -> Problem {
        Problem::new(self.code(), self.to_string())
    }
}

/// Whether one of the causes in the API server's response is a change to an immutable field.
fn is_about_immutable_field(cause: &Value) -> bool {
    let message = cause["message"].as_str().unwrap_or_default();
    IMMUTABLE_PHRASES
        .iter()
        .any(|phrase| message.contains(phrase))
}

/// Replaces a `message` that may quote a Secret. It names only the fields and who refused them.
fn message_without_values(status: u16, message: &str, causes: &[Value]) -> String {
    let fields: Vec<_> = causes
        .iter()
        .filter_map(|cause| cause["field"].as_str())
        .collect();
    let cause = if message.starts_with(UNFIT_FOR_SCHEMA) {
        format!(" ({UNFIT_FOR_SCHEMA})")
    } else if fields.is_empty() {
        String::new()
    } else {
        format!(" over {}", fields.join(", "))
    };
    let by = refusing_admission_plugin(message)
        .map(|name| format!(" for {name}"))
        .unwrap_or_default();
    format!(
        "the server answered {status}{cause}{by}; its message may quote the Secret, so see it \
         with `kubectl apply --dry-run=server`"
    )
}

/// The webhook or policy that a refusal names, before any words of its own.
fn refusing_admission_plugin(message: &str) -> Option<String> {
    let openings = [
        ("admission webhook", '"'),
        ("ValidatingAdmissionPolicy", '\''),
    ];
    let named = openings.into_iter().filter_map(|(kind, quote)| {
        let (before, rest) = message.split_once(&format!("{kind} {quote}"))?;
        Some((
            before.len(),
            format!("the {kind} {}", rest.split_once(quote)?.0),
        ))
    });
    named.min().map(|(_, name)| name)
}

/// Whether the message is one of the API server's own that never quote a field's value.
fn quotes_no_value(status: u16, message: &str) -> bool {
    let own_reasons = [
        "is forbidden: User \"",
        "is forbidden: exceeded quota",
        "because it is being terminated",
    ];
    !message.contains("admission webhook")
        && (matches!(status, 401 | 404 | 409 | 429)
            || own_reasons.iter().any(|reason| message.contains(reason)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(status: u16, response: Value, sent: Sent) -> Error {
        Error::from_response(status, response.to_string().as_bytes(), &sent)
    }

    #[test]
    fn an_immutable_field_is_named_only_when_nothing_else_is_wrong() {
        let selector =
            json!({"field": "spec.selector", "message": "Invalid value: {}: field is immutable"});
        let image = json!({"field": "spec.image", "message": "Required value"});
        let alone = read(422, json!({"details": {"causes": [selector]}}), Sent::Plain);
        assert_eq!(
            alone,
            Error::Immutable {
                field: "spec.selector".into()
            }
        );
        assert_eq!(
            read(
                422,
                json!({"details": {"causes": [selector, image]}}),
                Sent::Plain
            )
            .code(),
            code::REJECTED
        );
    }

    #[test]
    fn a_refusal_of_a_secret_names_fields_and_quotes_nothing() {
        let response =
            json!({"message": "bad value marker", "details": {"causes": [{"field": "data[key]"}]}});
        for status in [400, 403, 422, 500] {
            let message = read(status, response.clone(), Sent::Secret).to_string();
            assert!(
                message.contains("data[key]") && !message.contains("marker"),
                "{message}"
            );
        }
        assert_eq!(
            read(422, response, Sent::Plain).to_string(),
            "bad value marker"
        );
    }

    #[test]
    fn a_refusal_of_a_secret_names_who_refused_it() {
        for (refusal, name) in [
            (
                "admission webhook \"a.io\" denied the request: ValidatingAdmissionPolicy 'marker'",
                "webhook a.io;",
            ),
            (
                "secrets \"s\" is forbidden: ValidatingAdmissionPolicy 'b' with binding 'c' \
                 denied: marker",
                "Policy b;",
            ),
        ] {
            let message = read(400, json!({"message": refusal}), Sent::Secret).to_string();
            assert!(
                message.contains(name) && !message.contains("marker"),
                "{message}"
            );
        }
    }
}
