//! Problems as a status stores them: one message for people, and its details for programs.

use serde::{Deserialize, Serialize};
use tandem_manifest::{Code, ObjectId, Owner, Problem, code, printable, truncate_middle};

/// How many problems a message lists.
const MAX_PROBLEMS: usize = 10;
/// A message with more parts than this has no details.
const MAX_DETAILS: usize = 24;

/// A message with its details.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    /// The cause and the remedy.
    pub message: String,
    /// Either all that the message says, part by part, or nothing.
    pub details: Vec<Detail>,
}

/// One problem in a message, or some text between its problems. Each field is of bounded length.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// The file and line, if the problem has one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub file: String,
    /// The object's kind and name, if the problem has one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub object: String,
    /// The cause and the remedy.
    pub message: String,
    /// The error code, such as `TDM3007`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub code: String,
    /// Who owns the object, if that is the problem.
    #[serde(skip_serializing_if = "String::is_empty")]
    owner: String,
}

impl Detail {
    /// Plain text between problems.
    pub fn text(text: &str) -> Self {
        Self {
            message: bounded(text),
            ..Self::default()
        }
    }

    /// One problem. `owner` is kept only if the problem is that the object has another owner.
    pub fn of(problem: &Problem, owner: Option<&Owner>) -> Self {
        let mut detail = Self {
            code: problem.code.to_string(),
            ..Self::text(&problem.message)
        };
        if let Some(origin) = &problem.origin {
            detail.file = bounded(&origin.to_string());
        }
        if let Some(object) = &problem.object {
            detail.object = bounded(&object.to_string());
        }
        if let Some(owner) = owner
            && problem.code == code::OTHER_OWNER
        {
            detail.owner = bounded(&owner.to_string());
        }
        detail
    }

    /// Whether it has this code.
    pub fn has_code(&self, code: Code) -> bool {
        self.code == code.to_string()
    }

    /// Who owns the object, if that is the problem.
    pub fn owner(&self) -> Option<Owner> {
        self.owner.parse().ok()
    }
}

fn bounded(text: &str) -> String {
    shorten(printable(text).into_owned())
}

impl Explanation {
    /// Lists the first few problems, and counts the rest.
    pub fn of(problems: &[Problem]) -> Self {
        Self::with_owners(problems, |_| None)
    }

    /// Like [`Self::of`], and records the other owner that `owner_of` returns for an object.
    pub fn with_owners(
        problems: &[Problem],
        owner_of: impl Fn(&ObjectId) -> Option<Owner>,
    ) -> Self {
        let mut details = Vec::new();
        for problem in problems.iter().take(MAX_PROBLEMS) {
            let owner = problem.object.as_deref().and_then(&owner_of);
            details.push(Detail::of(problem, owner.as_ref()));
        }
        if let Some(more) = omitted_count(problems) {
            details.push(Detail::text(&more));
        }
        Self {
            message: summarise(problems),
            details,
        }
    }

    /// Both messages, with `separator` between them.
    #[must_use]
    pub fn followed_by(self, separator: &str, next: Self) -> Self {
        let message = format!("{}{separator}{}", self.message, next.message);
        if self.details.is_empty() && next.details.is_empty() {
            return message.into();
        }
        let details = [self.into_parts(), next.into_parts()].concat();
        if details.len() > MAX_DETAILS {
            message.into()
        } else {
            Self { message, details }
        }
    }

    fn into_parts(self) -> Vec<Detail> {
        if self.details.is_empty() {
            vec![Detail::text(&self.message)]
        } else {
            self.details
        }
    }
}

impl From<String> for Explanation {
    fn from(message: String) -> Self {
        Self {
            message,
            details: Vec::new(),
        }
    }
}

fn omitted_count(problems: &[Problem]) -> Option<String> {
    if problems.len() > MAX_PROBLEMS {
        Some(format!("and {} more", problems.len() - MAX_PROBLEMS))
    } else {
        None
    }
}

/// Problems as one message of bounded length.
pub fn summarise(problems: &[Problem]) -> String {
    let mut parts = Vec::new();
    for problem in problems.iter().take(MAX_PROBLEMS) {
        parts.push(shorten(problem.to_string()));
    }
    parts.extend(omitted_count(problems));
    parts.join("; ")
}

/// Cuts the middle out of a long message, so that both its subject and its code remain.
pub fn shorten(text: String) -> String {
    truncate_middle(text, 400)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn details_are_bounded_however_many_and_long_the_problems_are() {
        let long = "a ".repeat(5000);
        let problem = Problem::new(code::HOOK_FAILED, &long).on(ObjectId::new("", "A", "", &long));
        let many = Explanation::of(&vec![problem; 30]);
        assert_eq!(many.details.len(), MAX_PROBLEMS + 1);
        assert_eq!(many.details[MAX_PROBLEMS], Detail::text("and 20 more"));
        assert!(json!(many.details).to_string().len() < 20_000);
        let twice = many.clone().followed_by("; ", many.clone());
        assert_eq!(twice.details.len(), 2 * MAX_PROBLEMS + 2);
        assert_eq!(twice.followed_by("; ", many).details, []);
    }

    #[test]
    fn text_around_a_problem_is_among_the_details_and_plain_text_has_none() {
        let text = |text: &str| Explanation::from(text.to_owned());
        let problem = Problem::new(code::HOOK_FAILED, "no");
        let both = text("First").followed_by(": ", Explanation::of(std::slice::from_ref(&problem)));
        assert_eq!(both.message, format!("First: {problem}"));
        assert_eq!(
            both.details,
            [Detail::text("First"), Detail::of(&problem, None)]
        );
        assert_eq!(text("a").followed_by("; ", text("b")), text("a; b"));
    }
}
