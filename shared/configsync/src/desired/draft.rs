//! The first step: each manifest is checked by itself, and then selectors and Tenants are expanded.
//!
//! A draft is made for each file and outlives the commit, so a small commit costs little in a large
//! repository.

use std::sync::Arc;

use tandem_manifest::{Manifest, Owner, Problem, code, read};
use tandem_sync::Target;

use super::{Declared, confinement, directives, sorted, target_as_written};
use crate::platform;

const MAX_BYTES: usize = 128 << 20;
/// All RepoSyncs share one engine's memory.
const MAX_REPO_SYNC_BYTES: usize = 16 << 20;

/// Some manifests, each checked by itself.
#[derive(Clone, Default)]
pub struct Draft {
    /// Those that expansion has to see.
    to_expand: Vec<Arc<Manifest>>,
    /// Those that expansion would leave unchanged.
    plain: Vec<Arc<Target>>,
    problems: Vec<Problem>,
    /// The length of the objects' JSON.
    size: usize,
    is_repo_sync: bool,
}

impl Draft {
    /// `sync` is the RootSync's name, or the RepoSync's `namespace/name`.
    pub fn new(sync: &str, manifests: Result<Vec<Manifest>, Vec<Problem>>) -> Self {
        let owner = Owner::of_sync(sync);
        let mut draft = Self {
            is_repo_sync: owner.as_repo_sync().is_some(),
            ..Self::default()
        };
        match manifests {
            Ok(manifests) => {
                for manifest in manifests {
                    draft.add_manifest(manifest, &owner);
                }
            }
            Err(problems) => draft.problems = problems,
        }
        draft
    }

    fn add_manifest(&mut self, manifest: Manifest, owner: &Owner) {
        self.problems.extend(directives::check(&manifest));
        let object = &manifest.object;
        if self.is_repo_sync
            && !directives::is_unmanaged(object)
            && let Err(problem) = confinement::check_markers(object)
        {
            self.problems.push(problem.in_manifest(&manifest));
        }
        if platform::needs_expansion(object) || directives::is_unmanaged(object) {
            self.size += object.0.to_string().len();
            self.to_expand.push(manifest.into());
            return;
        }
        match target_as_written(manifest, owner) {
            Ok(target) => {
                self.size += target.size();
                self.plain.push(target);
            }
            Err(problem) => self.problems.push(problem),
        }
    }

    /// Adds another draft's manifests and problems.
    pub fn add(&mut self, other: &Self) {
        self.to_expand.extend_from_slice(&other.to_expand);
        self.plain.extend_from_slice(&other.plain);
        self.problems.extend_from_slice(&other.problems);
        self.size += other.size;
    }

    /// Whether it is too large or has too many problems, so that reading more is of no use.
    pub fn is_over_limit(&self) -> bool {
        self.size > self.max_bytes() || self.problems.len() >= read::MAX_PROBLEMS
    }

    fn max_bytes(&self) -> usize {
        if self.is_repo_sync {
            MAX_REPO_SYNC_BYTES
        } else {
            MAX_BYTES
        }
    }

    /// Whether it has no problem, and so may be kept for a later commit.
    pub fn is_valid(&self) -> bool {
        self.problems.is_empty()
    }

    /// Applies selectors and expands Tenants, or returns all that is wrong.
    pub fn expand(self, sync: &str, cluster_name: Option<&str>) -> Result<Declared, Vec<Problem>> {
        let max_bytes = self.max_bytes();
        let mut problems = self.problems;
        if self.size > max_bytes {
            let kind = if self.is_repo_sync {
                "RepoSync"
            } else {
                "RootSync"
            };
            let message = format!(
                "the objects take over {} MiB as JSON; split them between {kind}s",
                max_bytes >> 20
            );
            problems.push(Problem::new(code::TOO_LARGE, message));
        }
        // After a file that could not be read, expansion would only report what that file might
        // have held.
        if !problems.is_empty() {
            return Err(sorted(problems));
        }
        let manifests = self.to_expand.into_iter().map(Arc::unwrap_or_clone);
        let expansion = if self.is_repo_sync {
            platform::expand_in_namespace(manifests.collect(), cluster_name)?
        } else {
            platform::expand(manifests.collect(), cluster_name)?
        };

        let owner = Owner::of_sync(sync);
        let mut targets = self.plain;
        targets.retain(|target| !expansion.deselected.contains(&target.id.namespace));
        let mut unmanaged = Vec::new();
        for manifest in expansion.manifests {
            let is_unmanaged = directives::is_unmanaged(&manifest.object);
            match target_as_written(manifest, &owner) {
                Ok(target) if is_unmanaged => unmanaged.push(target),
                Ok(target) => targets.push(target),
                Err(problem) => problems.push(problem),
            }
        }
        if !problems.is_empty() {
            return Err(sorted(problems));
        }
        Ok(Declared::new(
            owner,
            targets,
            unmanaged,
            expansion.tenant_namespaces,
            expansion.tenant_refusals,
        ))
    }
}
