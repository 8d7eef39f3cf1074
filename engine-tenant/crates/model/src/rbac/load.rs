//! Builds a [`RbacPolicy`] from `argocd-rbac-cm` or from an AppProject's roles.
//!
//! A malformed line is reported, and a [`Fallback`] applies in its place.

use std::sync::Arc;

use tandem_manifest::{Object, Problem, code};

use super::{
    CONFIG_MAP, MatchMode, RbacPolicy, Rule, SCOPES, Subject,
    line::{Effect, Line, PossibleMeaning},
    pattern::{self, Pattern, Syntax},
};
use crate::{appproject::AppProject, entries::entries_of};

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

/// A line that cannot be used as it is written.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; until then {fallback}")]
struct LineError {
    cause: Cause,
    fallback: Fallback,
}

/// What is wrong with a line.
#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(
        "it must read `p, SUBJECT, RESOURCE, ACTION, OBJECT, allow` (or `deny`) or `g, MEMBER, \
         ROLE`, with a field that has a comma in double quotes"
    )]
    PlatformSyntax,
    #[error("it must read `p, {subject}, RESOURCE, ACTION, {project}/NAME, allow` (or `deny`)")]
    RoleSyntax { subject: String, project: String },
    #[error("its subject must be {0}")]
    Subject(String),
    #[error("its resource must be one of {}", PROJECT_RESOURCES.join(", "))]
    Resource,
    #[error("its object must start with {project}/")]
    Object { project: String },
    #[error(transparent)]
    Pattern(pattern::Error),
}

/// What applies in place of a malformed line until it is fixed.
#[derive(Debug, thiserror::Error)]
enum Fallback {
    #[error("it allows nothing")]
    AllowNothing,
    #[error("it denies all that it may have meant to")]
    Deny,
    #[error("it grants no role, and what a role that it names denies is denied to everyone")]
    DenyToEveryone,
}

impl RbacPolicy {
    /// The errors in an AppProject's roles, each with what applies until it is fixed.
    pub fn faults_of_project(project: &AppProject) -> Vec<String> {
        Self::of_project(project, MatchMode::Glob).1
    }

    /// The policy of an AppProject's roles, and the errors in them. Every role may get its own
    /// project.
    pub fn of_project(project: &AppProject, mode: MatchMode) -> (Self, Vec<String>) {
        let name = project.name();
        let mut policy = Self::default();
        let mut faults = Vec::new();
        let syntax = match mode {
            MatchMode::Glob => Syntax::Glob,
            MatchMode::Regex => Syntax::Either,
        };
        for (index, role) in project.outline().roles.iter().enumerate() {
            for (number, text) in role.policies.iter().enumerate() {
                for line in text.lines() {
                    if let Err(error) = policy.add_role_line(name, &role.name, line, syntax) {
                        faults.push(format!("spec.roles[{index}].policies[{number}]: {error}"));
                    }
                }
            }
            let subject = Subject::role(name, &role.name);
            let get_project = ["projects", "get", name].map(String::from);
            let subjects = vec![subject.clone()];
            if let Err(error) = policy.add_rule(subjects, &get_project, Effect::Allow, Syntax::Glob)
            {
                faults.push(error.to_string());
            }
            for member in &role.groups {
                let members = match member.strip_prefix("user:") {
                    Some(user) => vec![Subject::User(user.into())],
                    None => vec![Subject::Group(member.into()), Subject::Role(member.into())],
                };
                policy.bind(members, &subject);
            }
        }
        (policy, faults)
    }

    /// The platform's policy, from [`CONFIG_MAP`] if that is among `objects`.
    pub fn of_platform(objects: &[Arc<Object>]) -> (Self, Vec<Problem>) {
        let mut policy = Self::default();
        let mut faults = Vec::new();
        for line in BUILT_IN {
            if let Err(error) = policy.add_platform_line(line, Syntax::Glob) {
                faults.push(error.to_string());
            }
        }
        let mut entries = entries_of(objects, "ConfigMap", CONFIG_MAP);
        match entries.remove("policy.matchMode").as_deref() {
            Some("regex") => policy.match_mode = MatchMode::Regex,
            None | Some("" | "glob") => {}
            Some(_) => {
                faults.push("policy.matchMode must be glob or regex; until then it is glob".into());
            }
        }
        let syntax = match policy.match_mode {
            MatchMode::Glob => Syntax::Glob,
            MatchMode::Regex => Syntax::Regex,
        };
        if let Some(role) = entries.remove("policy.default")
            && !role.is_empty()
        {
            policy.default_role = Some(Subject::Role(role));
        }
        for (key, value) in entries {
            if key.starts_with("policy.") && key.ends_with(".csv") {
                for (index, line) in value.lines().enumerate() {
                    if let Err(error) = policy.add_platform_line(line, syntax) {
                        faults.push(format!("{key}, line {}: {error}", index + 1));
                    }
                }
            } else if key != SCOPES {
                faults.push(format!(
                    "the key {key} is not read; policy lines belong in policy.csv or \
                     policy.NAME.csv"
                ));
            }
        }
        let problem = |fault| Problem::new(code::INVALID_POLICY, format!("{CONFIG_MAP}: {fault}"));
        (policy, faults.into_iter().map(problem).collect())
    }

    /// Adds a line of the platform's policy, or its fallback.
    fn add_platform_line(&mut self, text: &str, syntax: Syntax) -> Result<(), LineError> {
        match Line::read(text) {
            Line::Empty => Ok(()),
            Line::Rule {
                subject,
                patterns,
                effect,
            } => self.add_rule(Subject::all_named(&subject), &patterns, effect, syntax),
            Line::Binding { member, role } => {
                self.bind(Subject::all_named(&member), &Subject::Role(role));
                Ok(())
            }
            Line::Malformed(meaning) => {
                let fallback = self.add_fallback(text, meaning, Subject::Everyone, syntax);
                Err(LineError {
                    cause: Cause::PlatformSyntax,
                    fallback,
                })
            }
        }
    }

    /// Adds a line of a project's role, or its fallback. The line may name only that role and that
    /// project's objects.
    fn add_role_line(
        &mut self,
        project: &str,
        role: &str,
        text: &str,
        syntax: Syntax,
    ) -> Result<(), LineError> {
        let own_subject = format!("proj:{project}:{role}");
        let bad_syntax = || Cause::RoleSyntax {
            subject: own_subject.clone(),
            project: project.into(),
        };
        let (cause, meaning) = match Line::read(text) {
            Line::Empty => return Ok(()),
            Line::Binding { .. } => (bad_syntax(), PossibleMeaning::Binding),
            Line::Malformed(meaning) => (bad_syntax(), meaning),
            Line::Rule {
                subject,
                patterns,
                effect,
            } => {
                let [resource, _, object] = &patterns;
                let is_in_project = object.starts_with(&format!("{project}/"));
                let cause = if subject != own_subject {
                    Cause::Subject(own_subject.clone())
                } else if effect == Effect::Allow && !PROJECT_RESOURCES.contains(&resource.as_str())
                {
                    Cause::Resource
                } else if !is_in_project {
                    Cause::Object {
                        project: project.into(),
                    }
                } else {
                    let subjects = vec![Subject::Role(own_subject)];
                    return self.add_rule(subjects, &patterns, effect, syntax);
                };
                let [resource, action, object] = patterns.map(Some);
                let object = if is_in_project { object } else { None };
                let meaning = match effect {
                    Effect::Allow => PossibleMeaning::Allow,
                    Effect::Deny => PossibleMeaning::Deny {
                        subject: Some(subject),
                        patterns: [resource, action, object],
                    },
                };
                (cause, meaning)
            }
        };
        let fallback = self.add_role_fallback(text, meaning, Subject::Role(own_subject), syntax);
        Err(LineError { cause, fallback })
    }

    /// A denial in a role's list applies to that role, whoever else it names.
    fn add_role_fallback(
        &mut self,
        text: &str,
        meaning: PossibleMeaning,
        role: Subject,
        syntax: Syntax,
    ) -> Fallback {
        if let PossibleMeaning::Deny {
            subject: Some(_),
            patterns,
        } = &meaning
        {
            self.add_denial(vec![role.clone()], patterns, syntax);
        }
        self.add_fallback(text, meaning, role, syntax)
    }

    /// Adds the fallback for the malformed line `text`. A denial whose subject is ambiguous applies
    /// to `default_subject`.
    fn add_fallback(
        &mut self,
        text: &str,
        meaning: PossibleMeaning,
        default_subject: Subject,
        syntax: Syntax,
    ) -> Fallback {
        match meaning {
            PossibleMeaning::Allow => Fallback::AllowNothing,
            PossibleMeaning::Deny { subject, patterns } => {
                let subjects = match subject {
                    Some(name) => Subject::all_named(&name),
                    None => vec![default_subject],
                };
                self.add_denial(subjects, &patterns, syntax);
                Fallback::Deny
            }
            PossibleMeaning::Binding => {
                self.malformed_bindings.push(text.into());
                Fallback::DenyToEveryone
            }
        }
    }

    /// Adds a rule. If a pattern is invalid, an allow is dropped and a deny is widened.
    fn add_rule(
        &mut self,
        subjects: Vec<Subject>,
        texts: &[String; 3],
        effect: Effect,
        syntax: Syntax,
    ) -> Result<(), LineError> {
        let patterns = texts
            .each_ref()
            .map(|text| Pattern::read(text, syntax, effect));
        let error = match patterns {
            [Ok(resource), Ok(action), Ok(object)] => {
                self.rules.push(Rule {
                    subjects,
                    patterns: [resource, action, object],
                    effect,
                });
                return Ok(());
            }
            [Err(error), ..] | [_, Err(error), _] | [.., Err(error)] => error,
        };
        let fallback = match effect {
            Effect::Allow => Fallback::AllowNothing,
            Effect::Deny => {
                self.add_denial(subjects, &texts.clone().map(Some), syntax);
                Fallback::Deny
            }
        };
        Err(LineError {
            cause: Cause::Pattern(error),
            fallback,
        })
    }

    /// Adds a denial in which a missing or invalid pattern matches anything.
    fn add_denial(&mut self, subjects: Vec<Subject>, texts: &[Option<String>; 3], syntax: Syntax) {
        let patterns = texts.each_ref().map(|text| match text {
            Some(text) => Pattern::read(text, syntax, Effect::Deny).unwrap_or(Pattern::Anything),
            None => Pattern::Anything,
        });
        self.rules.push(Rule {
            subjects,
            patterns,
            effect: Effect::Deny,
        });
    }

    fn bind(&mut self, members: Vec<Subject>, role: &Subject) {
        for member in members {
            self.bindings.push((member, role.clone()));
        }
    }
}
