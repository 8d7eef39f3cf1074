//! A user-facing error, which reads the same in a status, an Event and a command's output.

use std::fmt;

use serde::Serialize;

use crate::{Code, Manifest, ObjectId, Origin, printable, redact::Redactor};

/// Reading stops after this many problems.
pub const MAX_PROBLEMS: usize = 1000;

/// One error. Problems sort by location and then by object, which gives every report a stable
/// order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    /// The file and line that caused it, if known.
    #[serde(flatten)]
    pub origin: Option<Origin>,
    /// The object that caused it, if known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Box<ObjectId>>,
    /// The error code.
    pub code: Code,
    /// The cause and the remedy. It never contains a Secret's value.
    pub message: String,
}

impl Problem {
    /// Creates a problem with no location. Anything that looks like a credential is redacted here,
    /// because it might no longer be recognizable once the message is truncated.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            origin: None,
            object: None,
            code,
            message: Redactor::default().text(&message.into()).into(),
        }
    }

    /// Sets the file and line.
    #[must_use]
    pub fn at(mut self, origin: Origin) -> Self {
        self.origin = Some(origin);
        self
    }

    /// Sets the object.
    #[must_use]
    pub fn on(mut self, id: ObjectId) -> Self {
        self.object = Some(Box::new(id));
        self
    }

    /// Sets the object and the location from a manifest.
    #[must_use]
    pub fn in_manifest(self, manifest: &Manifest) -> Self {
        self.at(manifest.origin.clone()).on(manifest.object.id())
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self
            .origin
            .as_ref()
            .map(|origin| format!("{origin}: "))
            .unwrap_or_default();
        let object = self
            .object
            .as_ref()
            .map(|id| format!("{id}: "))
            .unwrap_or_default();
        f.write_str(&printable(&format!(
            "{origin}{object}{} [{}]",
            self.message, self.code
        )))
    }
}

impl std::error::Error for Problem {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code;

    #[test]
    fn a_problem_shows_location_object_and_code_and_escapes_control_characters() {
        let problem = Problem::new(code::REJECTED, "bad \u{1b}[2J\nvalue")
            .at(Origin::new("apps/é.yaml", 7))
            .on(ObjectId::new("apps", "Deployment", "shop", "web"));
        assert_eq!(
            problem.to_string(),
            r"apps/é.yaml:7: Deployment shop/web: bad \u{1b}[2J\nvalue [TDM3001]"
        );
    }
}
