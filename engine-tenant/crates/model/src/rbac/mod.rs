//! Argo CD's policy, and the decision that it leads to.
//!
//! A mistake never allows more than was meant, and takes away only what the mistaken line may have
//! meant to.

mod line;
mod permission;

use std::{collections::BTreeSet, sync::Arc};

use regex::Regex;
use tandem_manifest::{Object, Problem, code};

use self::line::{Doubt, Line};
pub use self::permission::{Action, Permission, Resource};
use crate::{appproject::AppProject, entries::entries_of, pattern::Glob};

/// The ConfigMap with the platform-wide policy.
pub const CONFIG_MAP: &str = "argocd-rbac-cm";
/// Its key for the claims that stand for groups, which single sign-on reads.
pub const SCOPES: &str = "scopes";

const BUILT_IN: [&str; 3] = [
    "p, role:admin, *, *, *, allow",
    "p, role:readonly, *, get, *, allow",
    "g, role:admin, role:readonly",
];
/// What a project's role may allow. With `projects` a token could make more tokens.
const PROJECT_RESOURCES: [&str; 6] = [
    "applications",
    "applicationsets",
    "logs",
    "repositories",
    "clusters",
    "exec",
];
const ALLOWS_NOTHING: &str = "until then it allows nothing";
const DENIES: &str = "until then it denies all that it may have meant to";
const BINDS_DENIALS: &str =
    "until then it grants no role, and what a role that it names denies is denied to everyone";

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

/// How the patterns of a line are read.
#[derive(Clone, Copy)]
enum Syntax {
    Glob,
    Regex,
    /// A project's line under [`MatchMode::Regex`]. A Tenant writes globs in any mode, and
    /// `delete/*` as an expression would allow `delete`. So an allow is an expression only if it
    /// has `.*`, and a deny is read both ways.
    Either,
}

#[derive(Clone, Debug)]
enum Pattern {
    Anything,
    Glob(Glob),
    /// It may match any part of a value, as in Argo CD.
    Regex(Regex),
    Both(Glob, Regex),
}

impl Pattern {
    fn read(text: &str, syntax: Syntax, allows: bool) -> Result<Self, String> {
        let glob = || Glob::try_from(text.to_owned()).map_err(|error| error.to_string());
        let regex =
            || Regex::new(text).map_err(|_| format!("{text:?} is not a valid regular expression"));
        match syntax {
            _ if text == "*" => Ok(Self::Anything),
            Syntax::Glob => glob().map(Self::Glob),
            Syntax::Regex => regex().map(Self::Regex),
            Syntax::Either if allows && text.contains(".*") => regex().map(Self::Regex),
            Syntax::Either if allows => glob().map(Self::Glob),
            Syntax::Either => match (glob(), regex()) {
                (Ok(glob), Ok(regex)) => Ok(Self::Both(glob, regex)),
                (glob, regex) => glob.map(Self::Glob).or(regex.map(Self::Regex)),
            },
        }
    }

    fn matches(&self, value: &str) -> bool {
        match self {
            Self::Anything => true,
            Self::Glob(glob) => glob.matches(value),
            Self::Regex(regex) => regex.is_match(value),
            Self::Both(glob, regex) => glob.matches(value) || regex.is_match(value),
        }
    }
}

#[derive(Clone, Debug)]
struct Rule {
    subjects: Vec<Subject>,
    /// For the resource, the action and the object.
    patterns: [Pattern; 3],
    allows: bool,
}

/// Rules, and who holds which role.
#[derive(Debug, Default)]
pub struct Policy {
    rules: Vec<Rule>,
    /// The first holds the second.
    bindings: Vec<(Subject, Subject)>,
    /// Unreadable lines that may have been meant to give someone a role.
    doubtful_bindings: Vec<String>,
    /// The role of everyone who signs in with the identity provider.
    default_role: Option<Subject>,
    match_mode: MatchMode,
}

impl Policy {
    /// What is wrong with an AppProject's roles, each with what holds until it is mended.
    pub fn faults_of_project(project: &AppProject) -> Vec<String> {
        Self::of_project(project, MatchMode::Glob).1
    }

    /// An AppProject's roles, and what is wrong with them. Every role may get its own project.
    pub fn of_project(project: &AppProject, mode: MatchMode) -> (Self, Vec<String>) {
        let name = project.name();
        let mut policy = Self::default();
        let mut faults = Vec::new();
        let syntax = if mode == MatchMode::Regex {
            Syntax::Either
        } else {
            Syntax::Glob
        };
        for (index, entry) in project.outline().roles.iter().enumerate() {
            let role = &entry.name;
            for (number, text) in entry.policies.iter().enumerate() {
                let found = text
                    .lines()
                    .filter_map(|line| policy.add_to_role(name, role, line, syntax).err());
                faults.extend(
                    found.map(|fault| format!("spec.roles[{index}].policies[{number}]: {fault}")),
                );
            }
            let role = Subject::role(name, role);
            let patterns = ["projects", "get", name].map(String::from);
            faults.extend(
                policy
                    .add_rule(vec![role.clone()], &patterns, true, Syntax::Glob)
                    .err(),
            );
            for member in &entry.groups {
                let members = match member.strip_prefix("user:") {
                    Some(user) => vec![Subject::User(user.into())],
                    None => vec![Subject::Group(member.into()), Subject::Role(member.into())],
                };
                policy
                    .bindings
                    .extend(members.into_iter().map(|member| (member, role.clone())));
            }
        }
        (policy, faults)
    }

    /// The platform's policy, from [`CONFIG_MAP`] if that is among `objects`.
    pub fn of_platform(objects: &[Arc<Object>]) -> (Self, Vec<Problem>) {
        let mut policy = Self::default();
        let mut faults = Vec::new();
        faults.extend(
            BUILT_IN
                .iter()
                .filter_map(|line| policy.add(line, Syntax::Glob).err()),
        );
        let mut entries = entries_of(objects, "ConfigMap", CONFIG_MAP);
        match entries.remove("policy.matchMode").as_deref() {
            Some("regex") => policy.match_mode = MatchMode::Regex,
            None | Some("" | "glob") => {}
            Some(_) => {
                faults.push("policy.matchMode must be glob or regex; until then it is glob".into())
            }
        }
        let syntax = if policy.match_mode == MatchMode::Regex {
            Syntax::Regex
        } else {
            Syntax::Glob
        };
        policy.default_role = entries
            .remove("policy.default")
            .filter(|role| !role.is_empty())
            .map(Subject::Role);
        for (key, value) in entries {
            if key.starts_with("policy.") && key.ends_with(".csv") {
                for (index, line) in value.lines().enumerate() {
                    let fault = policy.add(line, syntax).err();
                    faults.extend(fault.map(|fault| format!("{key}, line {}: {fault}", index + 1)));
                }
            } else if key != SCOPES {
                faults.push(format!("the key {key} is not read; policy lines belong in policy.csv or policy.NAME.csv"));
            }
        }
        let problem = |fault| Problem::new(code::INVALID_POLICY, format!("{CONFIG_MAP}: {fault}"));
        (policy, faults.into_iter().map(problem).collect())
    }

    /// How the platform's policy says that patterns are read.
    pub fn match_mode(&self) -> MatchMode {
        self.match_mode
    }

    /// The role of everyone who signs in with the identity provider.
    pub fn default_role(&self) -> Option<&Subject> {
        self.default_role.as_ref()
    }

    /// Adds a line of the platform's policy, or what is safe to keep of it.
    fn add(&mut self, text: &str, syntax: Syntax) -> Result<(), String> {
        match Line::read(text) {
            Line::Empty => Ok(()),
            Line::Rule {
                subject,
                patterns,
                allows,
            } => self.add_rule(Subject::all_named(&subject), &patterns, allows, syntax),
            Line::Binding { member, role } => {
                let bind = |member| (member, Subject::Role(role.clone()));
                self.bindings
                    .extend(Subject::all_named(&member).into_iter().map(bind));
                Ok(())
            }
            Line::Unreadable(doubt) => Err(format!(
                "it must read `p, SUBJECT, RESOURCE, ACTION, OBJECT, allow` (or `deny`) or `g, \
                 MEMBER, ROLE`, with a field that has a comma in double quotes; {}",
                self.add_doubt(text, doubt, Subject::Everyone, syntax)
            )),
        }
    }

    /// Adds a line of a project's role, or what is safe to keep of it.
    fn add_to_role(
        &mut self,
        project: &str,
        role: &str,
        text: &str,
        syntax: Syntax,
    ) -> Result<(), String> {
        let own = format!("proj:{project}:{role}");
        let doubt = match Line::read(text) {
            Line::Empty => return Ok(()),
            Line::Rule {
                subject,
                patterns,
                allows,
            } => {
                let [resource, _, object] = &patterns;
                let fault = if subject != own {
                    format!("its subject must be {own}")
                } else if allows && !PROJECT_RESOURCES.contains(&resource.as_str()) {
                    format!(
                        "its resource must be one of {}",
                        PROJECT_RESOURCES.join(", ")
                    )
                } else if !object.starts_with(&format!("{project}/")) {
                    format!("its object must start with {project}/")
                } else {
                    return self.add_rule(vec![Subject::Role(own)], &patterns, allows, syntax);
                };
                let [resource, action, object] = patterns.map(Some);
                let object = object.filter(|object| object.starts_with(&format!("{project}/")));
                let denial = Doubt::Deny {
                    subject: Some(subject),
                    patterns: [resource, action, object],
                };
                let doubt = if allows { Doubt::Allow } else { denial };
                return Err(format!(
                    "{fault}; {}",
                    self.add_role_doubt(text, doubt, own, syntax)
                ));
            }
            Line::Binding { .. } => Doubt::Binding,
            Line::Unreadable(doubt) => doubt,
        };
        let form =
            format!("it must read `p, {own}, RESOURCE, ACTION, {project}/NAME, allow` (or `deny`)");
        Err(format!(
            "{form}; {}",
            self.add_role_doubt(text, doubt, own, syntax)
        ))
    }

    /// A denial in a role's list binds that role, whoever else it names.
    fn add_role_doubt(
        &mut self,
        text: &str,
        doubt: Doubt,
        role: String,
        syntax: Syntax,
    ) -> &'static str {
        if let Doubt::Deny {
            subject: Some(_),
            patterns,
        } = &doubt
        {
            self.add_denial(vec![Subject::Role(role.clone())], patterns, syntax);
        }
        self.add_doubt(text, doubt, Subject::Role(role), syntax)
    }

    /// Gives what follows from the doubt. `otherwise` stands in for a subject that cannot be told.
    fn add_doubt(
        &mut self,
        text: &str,
        doubt: Doubt,
        otherwise: Subject,
        syntax: Syntax,
    ) -> &'static str {
        match doubt {
            Doubt::Allow => ALLOWS_NOTHING,
            Doubt::Deny { subject, patterns } => {
                let subjects =
                    subject.map_or(vec![otherwise], |subject| Subject::all_named(&subject));
                self.add_denial(subjects, &patterns, syntax);
                DENIES
            }
            Doubt::Binding => {
                self.doubtful_bindings.push(text.into());
                BINDS_DENIALS
            }
        }
    }

    fn add_rule(
        &mut self,
        subjects: Vec<Subject>,
        texts: &[String; 3],
        allows: bool,
        syntax: Syntax,
    ) -> Result<(), String> {
        match texts
            .each_ref()
            .map(|text| Pattern::read(text, syntax, allows))
        {
            [Ok(resource), Ok(action), Ok(object)] => {
                self.rules.push(Rule {
                    subjects,
                    patterns: [resource, action, object],
                    allows,
                });
                Ok(())
            }
            [Err(fault), ..] | [_, Err(fault), _] | [.., Err(fault)] => {
                if !allows {
                    self.add_denial(subjects, &texts.clone().map(Some), syntax);
                }
                Err(format!(
                    "{fault}; {}",
                    if allows { ALLOWS_NOTHING } else { DENIES }
                ))
            }
        }
    }

    /// A pattern that is missing or invalid matches anything.
    fn add_denial(&mut self, subjects: Vec<Subject>, texts: &[Option<String>; 3], syntax: Syntax) {
        let read = |text: &Option<String>| Pattern::read(text.as_ref()?, syntax, false).ok();
        let patterns = texts
            .each_ref()
            .map(|text| read(text).unwrap_or(Pattern::Anything));
        self.rules.push(Rule {
            subjects,
            patterns,
            allows: false,
        });
    }
}

/// The roles that these policies give, with the subjects themselves.
pub fn holdings<'a>(
    policies: &[&'a Policy],
    subjects: impl IntoIterator<Item = &'a Subject>,
) -> BTreeSet<&'a Subject> {
    let mut held: BTreeSet<_> = subjects.into_iter().collect();
    loop {
        let before = held.len();
        for (member, role) in policies.iter().flat_map(|policy| &policy.bindings) {
            if held.contains(member) {
                held.insert(role);
            }
        }
        if held.len() == before {
            return held;
        }
    }
}

/// The roles that unreadable lines mention, any of which any caller may have been meant to hold.
fn doubtful_roles<'a>(policies: &[&'a Policy]) -> Vec<&'a Subject> {
    let mut roles = Vec::new();
    for line in policies.iter().flat_map(|policy| &policy.doubtful_bindings) {
        let is_in_name = |c: char| c.is_alphanumeric() || "-_".contains(c);
        let mentions = |name: &str| {
            let is_whole = |(at, _): (usize, &str)| {
                !line[..at].ends_with(is_in_name)
                    && !line[at + name.len()..].starts_with(is_in_name)
            };
            line.match_indices(name).any(is_whole)
        };
        for policy in policies {
            let subjects = policy.rules.iter().flat_map(|rule| &rule.subjects);
            let known = subjects.chain(policy.bindings.iter().map(|(member, _)| member));
            roles.extend(
                known.filter(|subject| matches!(subject, Subject::Role(name) if mentions(name))),
            );
        }
    }
    roles
}

/// What the policies say to a deed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A line allows it, and none denies it.
    Allowed,
    /// A line denies it.
    Denied,
    /// No line is about it.
    NotGranted,
}

/// Any denial of the caller's wins. The default role only ever adds to their rights: its denials
/// limit its own allows.
pub fn decide(
    policies: &[&Policy],
    subjects: &[Subject],
    default_role: Option<&Subject>,
    permission: Permission,
) -> Verdict {
    let resource = permission.resource.to_string();
    let action = permission.action.to_string();
    decide_as_spelt(
        policies,
        subjects,
        default_role,
        [&resource, &action, permission.object],
    )
}

/// The same for a resource, an action and an object in the words of a policy line.
fn decide_as_spelt(
    policies: &[&Policy],
    subjects: &[Subject],
    default_role: Option<&Subject>,
    words: [&str; 3],
) -> Verdict {
    let says = |held: &BTreeSet<&Subject>, allows: bool| {
        policies
            .iter()
            .flat_map(|policy| &policy.rules)
            .any(|rule| {
                rule.allows == allows
                    && rule.subjects.iter().any(|subject| held.contains(subject))
                    && rule
                        .patterns
                        .iter()
                        .zip(words)
                        .all(|(pattern, word)| pattern.matches(word))
            })
    };
    let held = holdings(policies, subjects);
    let mut in_doubt = holdings(policies, doubtful_roles(policies));
    in_doubt.insert(&Subject::Everyone);
    let by_default = holdings(policies, default_role);
    if says(&held, false) || says(&in_doubt, false) {
        Verdict::Denied
    } else if says(&held, true) || (says(&by_default, true) && !says(&by_default, false)) {
        Verdict::Allowed
    } else {
        Verdict::NotGranted
    }
}

#[cfg(test)]
mod tests;
