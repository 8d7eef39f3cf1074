//! The clusters that a review is made for.

use std::collections::BTreeSet;

use tandem_configsync::platform;
use tandem_review::Place;

use super::{nested::SyncTree, repository::Repository};

/// Those of `--cluster-name`, or else those that the sources tell apart. `None` is any other
/// cluster. A nested RootSync's source may name more, so the list grows as it is worked through.
pub struct Clusters {
    pending: BTreeSet<Option<String>>,
    all: BTreeSet<Option<String>>,
    is_given: bool,
}

impl Clusters {
    /// `tops` are the revisions of the top RootSync's source.
    pub fn new(given: &[String], tops: &[&Repository]) -> Self {
        let mut all: BTreeSet<_> = given.iter().cloned().map(Some).collect();
        if given.is_empty() {
            all.extend(
                tops.iter()
                    .flat_map(|top| platform::cluster_names(top.written())),
            );
        }
        Self {
            pending: all.clone(),
            all,
            is_given: !given.is_empty(),
        }
    }

    /// The next cluster to review.
    pub fn pop(&mut self) -> Option<Option<String>> {
        self.pending.pop_last()
    }

    /// Adds the clusters that a tree's sources name.
    pub fn add_named_in(&mut self, tree: &SyncTree) {
        if self.is_given {
            return;
        }
        for content in tree.nodes.iter().flat_map(|node| &node.content) {
            for name in platform::cluster_names(content.repository.written()) {
                if name.is_some() && self.all.insert(name.clone()) {
                    self.pending.insert(name);
                }
            }
        }
    }

    /// A cluster's name in a report. Sources that tell no clusters apart need none.
    pub fn place(&self, name: Option<&str>) -> Place {
        let unnamed = if self.count() > 1 {
            "other clusters"
        } else {
            ""
        };
        Place::cluster(name.unwrap_or(unnamed))
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }
}
