//! `resource.exclusions` and `resource.inclusions`: the kinds that Applications do not manage.

use schemars::JsonSchema;
use serde::Deserialize;
use tandem_manifest::{ObjectId, Problem};

use super::{
    CONFIG_MAP,
    entries::{Entries, document},
    forbidden,
};
use crate::pattern::Glob;

const EXCLUSIONS: &str = "resource.exclusions";
const INCLUSIONS: &str = "resource.inclusions";

/// Both lists.
#[derive(Debug, Default)]
pub struct Exclusions {
    excluded: Vec<Entry>,
    included: Vec<Entry>,
}

/// An empty list matches anything.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    api_groups: Vec<Glob>,
    /// Names, or `*`.
    kinds: Vec<String>,
    clusters: Vec<Glob>,
}

impl Entry {
    fn matches_cluster(&self, server: &str) -> bool {
        let with_slash = format!("{server}/");
        self.clusters.is_empty()
            || self
                .clusters
                .iter()
                .any(|glob| glob.matches(server) || glob.matches(&with_slash))
    }

    fn matches(&self, server: &str, id: &ObjectId) -> bool {
        let matches_kind = self.kinds.is_empty()
            || self
                .kinds
                .iter()
                .any(|kind| kind == "*" || *kind == id.kind);
        let matches_group = self.api_groups.is_empty()
            || self.api_groups.iter().any(|glob| glob.matches(&id.group));
        matches_kind && matches_group && self.matches_cluster(server)
    }
}

impl Exclusions {
    pub(super) fn read(settings: &mut Entries) -> Self {
        Self {
            excluded: settings.read(EXCLUSIONS, document).unwrap_or_default(),
            included: settings.read(INCLUSIONS, document).unwrap_or_default(),
        }
    }

    /// Whether Applications may manage an object on the cluster at `server`.
    pub fn permit(&self, server: &str, id: &ObjectId) -> Result<(), Problem> {
        let matches = |entry: &Entry| entry.matches(server, id);
        let cause = if self.excluded.iter().any(matches) {
            format!("{EXCLUSIONS} in {CONFIG_MAP} lists its kind")
        } else if self
            .included
            .iter()
            .any(|entry| entry.matches_cluster(server))
            && !self.included.iter().any(matches)
        {
            format!("{INCLUSIONS} in {CONFIG_MAP} leaves its kind out")
        } else {
            return Ok(());
        };
        Err(forbidden(&format!("it is excluded in the settings: {cause}")).on(id.clone()))
    }
}
