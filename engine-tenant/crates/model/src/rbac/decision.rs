//! Evaluates policies: whether a caller has a permission.

use std::collections::BTreeSet;

use super::{Permission, RbacPolicy, Rule, Subject, line::Effect};

/// The `subjects` and every role that these policies give them, directly or through other roles.
pub fn with_roles<'a>(
    policies: &[&'a RbacPolicy],
    subjects: impl IntoIterator<Item = &'a Subject>,
) -> BTreeSet<&'a Subject> {
    let mut all: BTreeSet<_> = subjects.into_iter().collect();
    loop {
        let before = all.len();
        for (member, role) in policies.iter().flat_map(|policy| &policy.bindings) {
            if all.contains(member) {
                all.insert(role);
            }
        }
        if all.len() == before {
            return all;
        }
    }
}

/// The roles that malformed lines mention. Any caller may have been meant to have any of them.
fn roles_in_malformed_bindings<'a>(policies: &[&'a RbacPolicy]) -> Vec<&'a Subject> {
    let mut roles = Vec::new();
    for line in policies
        .iter()
        .flat_map(|policy| &policy.malformed_bindings)
    {
        for policy in policies {
            let in_rules = policy.rules.iter().flat_map(|rule| &rule.subjects);
            let in_bindings = policy.bindings.iter().map(|(member, _)| member);
            for subject in in_rules.chain(in_bindings) {
                if let Subject::Role(name) = subject
                    && mentions(line, name)
                {
                    roles.push(subject);
                }
            }
        }
    }
    roles
}

/// Whether `line` contains `name`, other than as part of a longer name.
fn mentions(line: &str, name: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || "-_".contains(c);
    line.match_indices(name).any(|(start, _)| {
        let before = &line[..start];
        let after = &line[start + name.len()..];
        !before.ends_with(is_in_name) && !after.starts_with(is_in_name)
    })
}

/// Whether the policies grant a permission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessDecision {
    /// A line allows it, and none denies it.
    Allowed,
    /// A line denies it.
    Denied,
    /// No line matches it.
    NotGranted,
}

/// Decides whether the caller, who is all of `subjects`, has a permission. Any denial that applies
/// to the caller wins. The default role only ever adds to the caller's permissions: its denials
/// limit only its own allows.
pub fn decide(
    policies: &[&RbacPolicy],
    subjects: &[Subject],
    default_role: Option<&Subject>,
    permission: Permission,
) -> AccessDecision {
    let resource = permission.resource.to_string();
    let action = permission.action.to_string();
    decide_fields(
        policies,
        subjects,
        default_role,
        [&resource, &action, permission.object],
    )
}

/// Like [`decide`], for a resource, an action and an object as a policy line spells them.
pub(super) fn decide_fields(
    policies: &[&RbacPolicy],
    subjects: &[Subject],
    default_role: Option<&Subject>,
    fields: [&str; 3],
) -> AccessDecision {
    let has_rule = |subjects: &BTreeSet<&Subject>, effect: Effect| {
        let mut rules = policies.iter().flat_map(|policy| &policy.rules);
        rules.any(|rule| rule.effect == effect && rule.matches(subjects, fields))
    };
    let caller = with_roles(policies, subjects);
    let mut possibly_caller = with_roles(policies, roles_in_malformed_bindings(policies));
    possibly_caller.insert(&Subject::Everyone);
    if has_rule(&caller, Effect::Deny) || has_rule(&possibly_caller, Effect::Deny) {
        return AccessDecision::Denied;
    }
    let default_roles = with_roles(policies, default_role);
    if has_rule(&caller, Effect::Allow)
        || (has_rule(&default_roles, Effect::Allow) && !has_rule(&default_roles, Effect::Deny))
    {
        AccessDecision::Allowed
    } else {
        AccessDecision::NotGranted
    }
}

impl Rule {
    fn matches(&self, subjects: &BTreeSet<&Subject>, fields: [&str; 3]) -> bool {
        self.subjects
            .iter()
            .any(|subject| subjects.contains(subject))
            && self
                .patterns
                .iter()
                .zip(fields)
                .all(|(pattern, field)| pattern.matches(field))
    }
}
