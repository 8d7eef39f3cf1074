//! An authenticated caller, and the subjects that policy lines know them by.

use serde::{Deserialize, Serialize};
use tenant_model::rbac::{RbacPolicy, Subject};

use super::token::Record;

/// A user whom the identity provider has authenticated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Person {
    /// Their name.
    pub name: String,
    /// The provider's ids for them, by which Argo CD's policy lines name a user.
    pub ids: Vec<String>,
    /// Their groups.
    pub groups: Vec<String>,
    /// When their token expires, in seconds since 1970.
    pub expires_at: i64,
}

/// Who has made a request.
#[derive(Clone, Debug)]
pub enum Caller {
    /// The holder of a project role's token.
    Token(Record),
    /// A user of the identity provider.
    Person(Person),
}

impl Caller {
    /// The name under which their actions are recorded.
    pub fn name(&self) -> String {
        match self {
            Self::Token(record) => format!("proj:{}:{}", record.project, record.role),
            Self::Person(person) => person.name.clone(),
        }
    }

    /// Their name, and which of a role's tokens they hold.
    pub fn audit_name(&self) -> String {
        match self {
            Self::Token(record) => format!("{} (token {})", self.name(), record.id),
            Self::Person(_) => self.name(),
        }
    }

    /// Their groups.
    pub fn groups(&self) -> &[String] {
        match self {
            Self::Token(_) => &[],
            Self::Person(person) => &person.groups,
        }
    }

    /// When their token expires, in seconds since 1970.
    pub fn expires_at(&self) -> i64 {
        match self {
            Self::Token(record) => record.expires_at,
            Self::Person(person) => person.expires_at,
        }
    }

    /// The role that every person has. A token has only its own role.
    pub(super) fn default_role<'a>(&self, platform: &'a RbacPolicy) -> Option<&'a Subject> {
        match self {
            Self::Token(_) => None,
            Self::Person(_) => platform.default_role(),
        }
    }

    pub(super) fn subjects(&self) -> Vec<Subject> {
        match self {
            Self::Token(record) => vec![Subject::role(&record.project, &record.role)],
            Self::Person(person) => {
                let names = person.ids.iter().chain([&person.name]);
                let users = names.cloned().map(Subject::User);
                let groups = person.groups.iter().cloned().map(Subject::Group);
                users.chain(groups).collect()
            }
        }
    }
}
