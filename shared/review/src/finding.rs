//! Problems as a review lists them: each once, with all the places where it arises.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tandem_manifest::{Code, Object, Problem, code};

/// Annotation: a comma-separated list of the codes that `vet` is not to report for the object.
const IGNORE: &str = "tandem.gitops/vet-ignore";

/// How much a finding weighs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The cluster would refuse it.
    Error,
    /// The cluster would take it, but it is probably not meant.
    Warning,
}

/// The cluster and the Application that something bears on. Either may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// The cluster's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// The Application's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub application: String,
    /// The cluster's address, which messages may quote.
    #[serde(skip)]
    pub server: String,
}

impl Place {
    /// A whole cluster.
    pub fn cluster(name: impl Into<String>) -> Self {
        Self {
            cluster: name.into(),
            ..Self::default()
        }
    }

    /// The words that follow an object's name; empty if there is nothing to say.
    pub(crate) fn words(&self) -> String {
        let parts = [("in", &self.application), ("on", &self.cluster)]
            .into_iter()
            .filter(|(_, name)| !name.is_empty());
        parts
            .map(|(word, name)| format!("{word} {name}"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// One problem in one place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// Its weight.
    pub severity: Severity,
    /// The repository of its file, unless that is a checkout on this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The file, line, object, code and message.
    #[serde(flatten)]
    pub problem: Problem,
    /// Where it arises.
    #[serde(skip)]
    pub place: Place,
}

impl Finding {
    /// What the cluster would refuse.
    pub fn error(problem: Problem, place: &Place) -> Self {
        Self {
            severity: Severity::Error,
            repository: None,
            problem,
            place: place.clone(),
        }
    }

    /// What is probably not meant.
    pub fn warning(problem: Problem, place: &Place) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(problem, place)
        }
    }
}

/// Whether an object's annotation silences a problem with it.
pub fn is_waived(problem: &Problem, object: &Object) -> bool {
    let listed = object.annotation(IGNORE).unwrap_or_default();
    may_be_ignored(problem.code)
        && listed
            .split(',')
            .any(|entry| entry.trim() == problem.code.to_string())
}

/// Only a review's own checks can be silenced. A controller would not go along with any other.
pub(crate) fn may_be_ignored(code: Code) -> bool {
    (code::UNKNOWN_FIELD..=code::BROKEN_BASE).contains(&code)
}

/// Whether a problem says nothing about the change, only that this machine cannot judge it now.
pub fn is_obstacle(problem: &Problem) -> bool {
    [
        code::RENDERER_UNAVAILABLE,
        code::FETCH_FAILED,
        code::MIRROR_FAILED,
    ]
    .contains(&problem.code)
}

/// Findings in a stable order, errors first.
#[derive(Clone, Debug, Default)]
pub struct Findings(BTreeSet<Finding>);

/// The findings that differ only in their place, and in what their object and message take from
/// that.
#[derive(Serialize)]
pub(crate) struct Group<'a> {
    #[serde(flatten)]
    pub first: &'a Finding,
    pub places: BTreeSet<&'a Place>,
}

impl Findings {
    /// Whether the cluster would refuse anything.
    pub fn has_errors(&self) -> bool {
        self.iter()
            .any(|finding| finding.severity == Severity::Error)
    }

    /// Each finding.
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter()
    }

    pub(crate) fn ignore(&mut self, codes: &[Code]) {
        self.0
            .retain(|finding| !codes.contains(&finding.problem.code));
    }

    pub(crate) fn groups(&self) -> Vec<Group<'_>> {
        let mut groups = BTreeMap::new();
        for finding in self.iter() {
            let Problem {
                origin,
                object,
                code,
                message,
            } = &finding.problem;
            // Within one place, two namespaces are two findings, which the message would not tell
            // apart.
            let namespace = object
                .as_ref()
                .filter(|_| finding.place.application.is_empty())
                .map(|id| &id.namespace);
            // Charts and sets name an object after its Application.
            let stem = |name: &str| name.replace(&finding.place.application, "");
            let object = object
                .as_ref()
                .map(|id| (id.kind_key(), namespace, stem(&id.name)));
            let key = (
                finding.severity,
                &finding.repository,
                origin,
                object,
                code,
                message.replace(&finding.place.server, ""),
            );
            let group = groups.entry(key).or_insert_with(|| Group {
                first: finding,
                places: BTreeSet::new(),
            });
            group
                .places
                .extend(Some(&finding.place).filter(|place| **place != Place::default()));
        }
        groups.into_values().collect()
    }
}

impl Extend<Finding> for Findings {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        self.0.extend(findings);
    }
}
