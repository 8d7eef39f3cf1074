//! From an Application's sources to the objects that they declare.

mod generated;
mod load;
mod lookups;
mod rendering;

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use futures::future::join_all;
use tandem_source::render::Capabilities;
use tandem_sync::{Cluster, Target};
use tenant_model::{
    application::{
        spec::{Revisions, Sources},
        status::{Commit, SourceType, Status, SyncGoal},
    },
    rules::admit::Declaration,
};

pub use self::load::{LoadRequest, load, load_after};
use self::lookups::AnswerDigests;

/// What some sources declare at some revisions.
pub struct Desired {
    /// The sources.
    pub from: Sources,
    /// Their revisions.
    pub at: Revisions,
    /// One for each of those; none if no source is in Git.
    pub commits: Vec<Commit>,
    /// Identifies the sources, revisions and settings.
    pub goal: SyncGoal,
    /// When the revisions were resolved.
    pub resolved_at: Instant,
    /// The objects.
    pub declaration: Declaration,
    /// How each source was rendered.
    pub types: Vec<SourceType>,
    /// The API groups that did not answer when a chart was rendered, so that it may have left their
    /// objects out.
    pub unavailable_groups: Vec<String>,
    /// The containers' images.
    pub images: Vec<String>,
    /// What the cluster served, if a chart uses `.Capabilities.APIVersions`.
    served: Option<Arc<Capabilities>>,
    /// What the charts looked up.
    answered: AnswerDigests,
}

/// Leaves out the answers to `lookup`, whose digests may cover a Secret.
impl std::fmt::Debug for Desired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Desired")
            .field("at", &self.at)
            .field("declaration", &self.declaration)
            .finish_non_exhaustive()
    }
}

impl Desired {
    /// Whether a chart generated any of its values, which then depend on what existed when it was
    /// rendered.
    pub fn has_generated_values(&self) -> bool {
        self.declaration
            .items
            .iter()
            .any(|item| !item.target.generated().is_empty())
    }

    /// Whether syncing either would do the same.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let ours = &self.declaration.items;
        let theirs = &other.declaration.items;
        ours.len() == theirs.len()
            && ours
                .iter()
                .zip(theirs)
                .all(|(a, b)| a.target.is_same_as(&b.target))
    }

    /// Whether every object's kind is known.
    pub fn is_complete(&self) -> bool {
        self.declaration.items.iter().all(|item| item.kind.is_ok())
    }

    /// The objects that are not hooks.
    pub fn targets(&self) -> Vec<Arc<Target>> {
        self.declaration
            .resources()
            .map(|item| item.target.clone())
            .collect()
    }

    /// Why automated sync prunes nothing, if the same goal has declared more objects before.
    pub fn shortfall(&self, status: &Status) -> Option<String> {
        status
            .rendered
            .as_ref()?
            .shortfall(&self.goal, self.declaration.object_count())
    }

    /// Whether the cluster now serves a kind that was unknown when this was loaded.
    async fn has_gained_a_kind(&self, cluster: &Cluster) -> bool {
        let mut unknown = BTreeSet::new();
        for item in &self.declaration.items {
            if item.kind.is_err() {
                unknown.insert((&item.target.api_version, &item.target.id.kind));
            }
        }
        let requests = unknown
            .into_iter()
            .map(|(api_version, kind)| cluster.kind(api_version, kind));
        join_all(requests).await.iter().any(Result::is_ok)
    }
}
