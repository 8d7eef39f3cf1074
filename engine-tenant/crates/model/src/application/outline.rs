//! The parts of an Application's spec that are known even if the spec is invalid.
//!
//! Authorization, lists, webhooks and deletion must keep working for an Application with a typo in
//! its spec, so each field is read separately. Nothing is ever synced from an outline.

use serde_json::Value;

use super::spec::{Automated, Destination, Info};
use crate::lenient;

/// A spec, read field by field. A field that is absent or malformed is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AppOutline {
    /// The name of the AppProject.
    pub project: String,
    /// The cluster and namespace.
    pub destination: Destination,
    /// `syncPolicy.automated`, even if that is not enabled.
    pub automated: Option<Automated>,
    /// The entries of `spec.info`.
    pub info: Vec<Info>,
    source: Option<SourceOutline>,
    sources: Vec<SourceOutline>,
}

/// Where one source points, as written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceOutline {
    /// The repository's URL, which may hold a password.
    pub repo_url: String,
    /// The revision that is followed.
    pub target_revision: String,
    /// The folder, if it names one. The empty string is the repository's root.
    pub path: Option<String>,
    /// The chart.
    pub chart: String,
}

impl AppOutline {
    /// Reads an Application's spec, or the template for one.
    pub(crate) fn read(spec: &Value) -> Self {
        Self {
            project: lenient::read(&spec["project"]),
            destination: destination(&spec["destination"]),
            automated: automated(&spec["syncPolicy"]["automated"]),
            info: lenient::items(&spec["info"]).iter().map(info).collect(),
            source: spec.get("source").map(source),
            sources: lenient::items(&spec["sources"])
                .iter()
                .map(source)
                .collect(),
        }
    }

    /// The effective sources: `sources` if that lists any, or else `source`.
    pub fn sources(&self) -> &[SourceOutline] {
        if self.sources.is_empty() {
            self.source.as_slice()
        } else {
            &self.sources
        }
    }

    /// Both `sources` and `source`.
    pub fn all_sources(&self) -> impl Iterator<Item = &SourceOutline> {
        self.sources.iter().chain(&self.source)
    }
}

pub(super) fn destination(value: &Value) -> Destination {
    Destination {
        server: lenient::read(&value["server"]),
        name: lenient::read(&value["name"]),
        namespace: lenient::read(&value["namespace"]),
    }
}

fn automated(value: &Value) -> Option<Automated> {
    if value.is_null() {
        return None;
    }
    Some(Automated {
        enabled: lenient::read(&value["enabled"]),
        prune: lenient::read(&value["prune"]),
        self_heal: lenient::read(&value["selfHeal"]),
        allow_empty: lenient::read(&value["allowEmpty"]),
    })
}

fn info(value: &Value) -> Info {
    Info {
        name: lenient::read(&value["name"]),
        value: lenient::read(&value["value"]),
    }
}

fn source(value: &Value) -> SourceOutline {
    SourceOutline {
        repo_url: lenient::read(&value["repoURL"]),
        target_revision: lenient::read(&value["targetRevision"]),
        path: lenient::read(&value["path"]),
        chart: lenient::read(&value["chart"]),
    }
}
