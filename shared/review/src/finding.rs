//! Problems as a review lists them: each once, with all the places where it arises.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tandem_manifest::{Code, Object, Origin, Problem, code};

/// Annotation: a comma-separated list of the codes that `vet` is not to report for the object.
const IGNORE: &str = "tandem.gitops/vet-ignore";

/// How serious a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The cluster would refuse it.
    Error,
    /// The cluster would accept it, but it is probably not meant.
    Warning,
}

/// The cluster, and the Application or nested RootSync, that something concerns. Each may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    /// The cluster's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// The Application's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub application: String,
    /// The name of a RootSync that another declares.
    #[serde(rename = "rootSync", skip_serializing_if = "String::is_empty")]
    pub root_sync: String,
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

    /// The text that follows an object's name, such as `in web on east`. It may be empty.
    pub(crate) fn describe(&self) -> String {
        let mut parts = Vec::new();
        if !self.application.is_empty() {
            parts.push(format!("in {}", self.application));
        }
        if !self.root_sync.is_empty() {
            parts.push(format!("in RootSync {}", self.root_sync));
        }
        if !self.cluster.is_empty() {
            parts.push(format!("on {}", self.cluster));
        }
        parts.join(" ")
    }
}

/// One problem in one place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// How serious it is.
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

/// Only a review's own checks can be silenced. A controller would still report any other.
pub(crate) fn may_be_ignored(code: Code) -> bool {
    (code::UNKNOWN_FIELD..=code::ROOTSYNC_CYCLE).contains(&code)
}

/// Whether a problem says nothing about the change, only that this machine cannot check it now.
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

/// What the findings in one group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey<'a> {
    severity: Severity,
    repository: Option<&'a str>,
    origin: Option<&'a Origin>,
    object: Option<ObjectKey<'a>>,
    code: Code,
    message: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ObjectKey<'a> {
    kind: (&'a str, &'a str),
    /// Outside an Application, two namespaces are two findings, which the message would not tell
    /// apart. Within one it is `None`.
    namespace: Option<&'a str>,
    /// Without the Application's name, after which charts and sets name their objects.
    name: String,
}

impl<'a> GroupKey<'a> {
    fn of(finding: &'a Finding) -> Self {
        let Finding { problem, place, .. } = finding;
        let object = problem.object.as_ref().map(|id| ObjectKey {
            kind: id.kind_key(),
            namespace: place.application.is_empty().then_some(&id.namespace),
            name: id.name.replace(&place.application, ""),
        });
        Self {
            severity: finding.severity,
            repository: finding.repository.as_deref(),
            origin: problem.origin.as_ref(),
            object,
            code: problem.code,
            message: problem.message.replace(&place.server, ""),
        }
    }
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
            let group = groups
                .entry(GroupKey::of(finding))
                .or_insert_with(|| Group {
                    first: finding,
                    places: BTreeSet::new(),
                });
            if finding.place != Place::default() {
                group.places.insert(&finding.place);
            }
        }
        groups.into_values().collect()
    }
}

impl Extend<Finding> for Findings {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        self.0.extend(findings);
    }
}
