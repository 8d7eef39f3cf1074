//! Tells the findings that a change introduces from those that the base has too.

use std::{collections::BTreeSet, sync::Arc};

use tandem_manifest::Problem;
use tandem_review::{Finding, Findings, Place, Severity};

use crate::expansion::{Expansion, is_local_read_failure};

/// What identifies a finding even if its line has moved.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    /// Without its origin.
    problem: Problem,
    /// Only if the problem names no object.
    file: Option<Arc<str>>,
    place: Place,
}

impl Identity {
    fn of(finding: &Finding) -> Self {
        let mut problem = finding.problem.clone();
        let file = match problem.origin.take() {
            Some(origin) if problem.object.is_none() => Some(origin.file),
            _ => None,
        };
        Self {
            problem,
            file,
            place: finding.place.clone(),
        }
    }
}

/// The findings that the change introduces. An error that the base has too is kept as a warning,
/// since its Application cannot be compared.
pub fn findings(base: &Expansion, head: &Expansion) -> Findings {
    let in_base: BTreeSet<_> = base.all_findings().map(Identity::of).collect();
    let mut findings = Findings::default();
    for mut finding in head.all_findings().cloned() {
        if in_base.contains(&Identity::of(&finding)) && !is_local_read_failure(&finding.problem) {
            if finding.severity != Severity::Error {
                continue;
            }
            finding.severity = Severity::Warning;
            finding.problem.message += " (as in the base)";
        }
        findings.extend([finding]);
    }
    findings
}
