//! The parts of an ApplicationSet's spec that are known even if the spec is invalid.

use serde_json::Value;
use tandem_manifest::ownership::CASCADE;

use super::spec::{ApplicationsSync, Step};
use crate::{application, lenient};

/// A set's spec, read field by field. A field that is absent or malformed is empty.
#[derive(Clone, Debug)]
pub struct SetOutline {
    /// The spec in its template, in which any string may still be a template.
    pub template: application::outline::AppOutline,
    /// `syncPolicy.applicationsSync`.
    pub policy: Option<ApplicationsSync>,
    /// Whether it sets `preserveResourcesOnDeletion`, and does not itself name the finalizer that
    /// deletes them.
    pub preserves_resources: bool,
    /// Whether the strategy is `RollingSync`.
    pub is_rolling_sync: bool,
    /// The steps of the rollout; none under another strategy.
    pub steps: Vec<Step>,
    /// The Git generators, at any depth.
    pub git_generators: Vec<GitGenerator>,
}

/// What a Git generator reads, as written. Either field may be a template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitGenerator {
    /// The repository's URL.
    pub repo_url: String,
    /// The revision.
    pub revision: String,
}

impl SetOutline {
    pub(super) fn read(spec: &Value) -> Self {
        let policy = &spec["syncPolicy"];
        let strategy = &spec["strategy"];
        let is_rolling_sync = strategy["type"] == "RollingSync";
        Self {
            template: application::outline::AppOutline::read(&spec["template"]["spec"]),
            policy: lenient::read(&policy["applicationsSync"]),
            // The template, a generator's template or the patch may name the finalizer.
            preserves_resources: policy["preserveResourcesOnDeletion"] == true
                && !spec.to_string().contains(CASCADE),
            is_rolling_sync,
            steps: if is_rolling_sync {
                lenient::list(&strategy["rollingSync"]["steps"])
            } else {
                Vec::new()
            },
            git_generators: git_generators(&spec["generators"]),
        }
    }
}

fn git_generators(generators: &Value) -> Vec<GitGenerator> {
    let mut found = Vec::new();
    for generator in lenient::items(generators) {
        let git = &generator["git"];
        if let Some(repo_url) = git["repoURL"].as_str() {
            found.push(GitGenerator {
                repo_url: repo_url.into(),
                revision: lenient::read(&git["revision"]),
            });
        }
        for combination in ["matrix", "merge"] {
            found.extend(git_generators(&generator[combination]["generators"]));
        }
    }
    found
}
