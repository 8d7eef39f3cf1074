//! Argo CD's RBAC policy: `load` builds it from its lines, and `decision` evaluates it.
//!
//! A malformed line never allows more than was meant, and denies only what it may have been meant
//! to deny.

mod decision;
mod line;
mod load;
mod pattern;
mod permission;

pub use self::{
    decision::{AccessDecision, decide, with_roles},
    permission::{Permission, RbacAction, RbacResource},
};
use self::{line::Effect, pattern::Pattern};

/// The ConfigMap with the platform-wide policy.
pub const CONFIG_MAP: &str = "argocd-rbac-cm";
/// Its key for the OIDC claims that list a user's groups, which single sign-on reads.
pub const SCOPES: &str = "scopes";

/// Someone that a line can name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Every caller. Only a line whose subject cannot be read has this one.
    Everyone,
    /// A person, by name.
    User(String),
    /// A group, as the identity provider calls it.
    Group(String),
    /// A role, which only a `g` line, a project or a token gives. No user or group is one, whatever
    /// it is called.
    Role(String),
}

impl Subject {
    /// A project's role.
    pub fn role(project: &str, role: &str) -> Self {
        Self::Role(format!("proj:{project}:{role}"))
    }

    /// What a name in a line means. A role needs no prefix, but a name that has one is only a role.
    fn all_named(name: &str) -> Vec<Self> {
        if name.starts_with("role:") || name.starts_with("proj:") {
            return vec![Self::Role(name.into())];
        }
        vec![
            Self::User(name.into()),
            Self::Group(name.into()),
            Self::Role(name.into()),
        ]
    }
}

/// `policy.matchMode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MatchMode {
    /// Patterns are globs.
    #[default]
    Glob,
    /// Patterns are regular expressions.
    Regex,
}

#[derive(Clone, Debug)]
struct Rule {
    subjects: Vec<Subject>,
    /// For the resource, the action and the object.
    patterns: [Pattern; 3],
    effect: Effect,
}

/// Rules and role bindings.
#[derive(Debug, Default)]
pub struct RbacPolicy {
    rules: Vec<Rule>,
    /// Each member, with a role that it has.
    bindings: Vec<(Subject, Subject)>,
    /// Malformed lines that may have been meant to give someone a role.
    malformed_bindings: Vec<String>,
    /// The role of everyone who logs in with the identity provider.
    default_role: Option<Subject>,
    match_mode: MatchMode,
}

impl RbacPolicy {
    /// How the platform's policy says that patterns are read.
    pub fn match_mode(&self) -> MatchMode {
        self.match_mode
    }

    /// The role of everyone who logs in with the identity provider.
    pub fn default_role(&self) -> Option<&Subject> {
        self.default_role.as_ref()
    }
}

#[cfg(test)]
mod tests;
