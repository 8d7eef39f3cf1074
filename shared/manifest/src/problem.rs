//! A fault as users read it, the same in status, Events and the commands' output.

use std::fmt;

use serde::Serialize;

use crate::{Code, Manifest, ObjectId, Origin, printable, redact::Redactor};

/// One fault. Problems sort by place, then object, which gives every report a stable order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    /// The file and line, where one is to blame.
    #[serde(flatten)]
    pub origin: Option<Origin>,
    /// The object, where one is to blame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Box<ObjectId>>,
    /// The kind of fault.
    pub code: Code,
    /// The cause and the remedy. Never holds a Secret's value.
    pub message: String,
}

impl Problem {
    /// A fault with no place yet. What has a credential's shape is hidden now, while no cut has
    /// spoilt that shape.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            origin: None,
            object: None,
            code,
            message: Redactor::default().text(&message.into()).into(),
        }
    }

    /// Names the file and line.
    #[must_use]
    pub fn at(mut self, origin: Origin) -> Self {
        self.origin = Some(origin);
        self
    }

    /// Names the object.
    #[must_use]
    pub fn on(mut self, id: ObjectId) -> Self {
        self.object = Some(Box::new(id));
        self
    }

    /// Names a manifest's object and place.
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
    fn a_problem_names_place_object_and_code_and_cannot_steer_a_terminal() {
        let problem = Problem::new(code::REJECTED, "bad \u{1b}[2J\nvalue")
            .at(Origin::new("apps/é.yaml", 7))
            .on(ObjectId::new("apps", "Deployment", "shop", "web"));
        assert_eq!(
            problem.to_string(),
            r"apps/é.yaml:7: Deployment shop/web: bad \u{1b}[2J\nvalue [TDM3001]"
        );
    }
}
