//! Rules in data for well-known projects' kinds, and their interpreter.
//!
//! Each file in `projects/` is a list of [`Rule`]s, written from that project's own API. The first
//! rule that names a kind is its rule, and the first of the rule's cases that matches an object
//! gives its health.

mod check;

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use serde::Deserialize;
use tandem_manifest::{Object, Problem, yaml};

use self::check::{Check, Evidence, Pattern, Pointer};
use super::{Health, Status, conventions, status_is_stale, unobserved};

macro_rules! projects {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("projects/", $name, ".yaml")))),*]
    };
}

const PROJECTS: &[(&str, &str)] = &projects![
    "argo",
    "cert-manager",
    "cloudnative-pg",
    "cluster-api",
    "config-connector",
    "crossplane",
    "elastic",
    "external-secrets",
    "flagger",
    "gatekeeper",
    "gateway-api",
    "gloo",
    "karpenter",
    "keda",
    "knative",
    "kubernetes",
    "kyverno",
    "operator-lifecycle-manager",
    "prometheus-operator",
    "rabbitmq",
    "sealed-secrets",
    "strimzi",
    "tandem",
    "volume-snapshots",
];

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    PROJECTS
        .iter()
        .flat_map(|(name, text)| parse(name, text).expect("the tests read every embedded rule"))
        .collect()
});

/// Why a file of rules cannot be read.
#[derive(Debug, thiserror::Error)]
enum ParseError {
    #[error("{0}")]
    Yaml(Problem),
    #[error("{file} is not a list of rules")]
    Rules {
        file: String,
        source: serde_json::Error,
    },
}

fn parse(name: &str, text: &str) -> Result<Vec<Rule>, ParseError> {
    let value = yaml::parse(name, text.as_bytes()).map_err(ParseError::Yaml)?;
    serde_json::from_value(value).map_err(|source| ParseError::Rules {
        file: name.into(),
        source,
    })
}

/// The rule for a kind, in any API version.
pub(super) fn find(group: &str, kind: &str) -> Option<&'static Rule> {
    RULES
        .iter()
        .find(|rule| Pattern::any(&rule.groups, group) && Pattern::any(&rule.kinds, kind))
}

/// How to assess some kinds.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Rule {
    groups: Vec<Pattern>,
    kinds: Vec<Pattern>,
    #[serde(default)]
    observed_generation: Observation,
    #[serde(default)]
    cases: Vec<Case>,
    otherwise: Fallback,
}

/// When a controller updates `status.observedGeneration`, if it has that field.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Observation {
    /// With every status. A status of an earlier spec says nothing about this one, be it good or
    /// bad.
    #[default]
    Always,
    /// Only when it succeeds, so a failure counts whatever the field says.
    OnSuccess,
}

/// The health of an object that matches no case, such as one with no status yet.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Fallback {
    /// It is Progressing: the kind always gets a status.
    Wait,
    /// It is assessed as if it had no rule, so it is waited for only briefly.
    Conventions,
    /// It has no health and holds nothing up: the kind may never get a status.
    Pass,
    /// It is Healthy: the kind reports only its faults.
    Healthy,
}

/// One state that an object can be in.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Case {
    /// All of these must match. The first one explains the status, unless the case has a message.
    when: Vec<Check>,
    /// None of these may match.
    #[serde(default)]
    unless: Vec<Check>,
    then: Status,
    /// A field that holds the message. If it is empty, `message` is used.
    message_from: Option<Pointer>,
    message: Option<String>,
}

impl Rule {
    pub(super) fn expects_status(&self) -> bool {
        matches!(self.otherwise, Fallback::Wait | Fallback::Conventions)
    }

    pub(super) fn assess(&self, object: &Object) -> Option<Health> {
        let Some(health) = self.cases.iter().find_map(|case| case.assess(object)) else {
            return match self.otherwise {
                Fallback::Wait => Some(
                    Status::Progressing.because("Waiting for the controller to report a result"),
                ),
                Fallback::Conventions => conventions::assess(object),
                Fallback::Pass => None,
                Fallback::Healthy => Some(Status::Healthy.into()),
            };
        };
        let counts_anyway = match health.status {
            // A paused controller does not read the spec.
            Status::Suspended => true,
            Status::Degraded => self.observed_generation == Observation::OnSuccess,
            _ => false,
        };
        Some(if status_is_stale(object) && !counts_anyway {
            unobserved()
        } else {
            health
        })
    }
}

impl Case {
    fn assess(&self, object: &Object) -> Option<Health> {
        let matches: Vec<Vec<Evidence>> = self
            .when
            .iter()
            .map(|check| check.evidence(object))
            .collect();
        if matches.iter().any(Vec::is_empty)
            || self
                .unless
                .iter()
                .any(|check| !check.evidence(object).is_empty())
        {
            return None;
        }
        let first = matches.first()?;
        let is_current = |evidence: &Evidence| !evidence.is_stale(object);
        let evidence = match self.then {
            // One current report shows a fault, but health takes every report to be current.
            Status::Healthy if !matches.iter().flatten().all(is_current) => None,
            Status::Suspended => first.first(),
            _ => first.iter().find(|evidence| is_current(evidence)),
        };
        Some(evidence.map_or_else(unobserved, |evidence| self.explain(object, evidence)))
    }

    fn explain(&self, object: &Object, evidence: &Evidence) -> Health {
        let reported = self
            .message_from
            .as_ref()
            .and_then(|pointer| pointer.text(object));
        match reported.or(self.message.as_deref()) {
            Some(message) => self.then.because(message),
            // What a controller says of a healthy object often changes with each of its
            // reconciliations.
            None if self.then == Status::Healthy => Status::Healthy.into(),
            None => evidence.means(self.then),
        }
    }
}
