//! Expands a platform into its Applications, and those into their objects.
//!
//! This iterates until nothing is added, because an Application may declare further Applications,
//! sets, projects and clusters.

mod apps;
mod config;
mod filter;
mod sets;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use tandem_manifest::{Manifest, Object, ObjectId, kinds};
use tandem_review::Finding;
use tandem_source::{
    git::Mirrors,
    render::{Capabilities, Renderer},
};
use tenant_model::schema::GROUP;

pub use self::filter::AppFilter;
use self::sets::GeneratedSet;
pub(crate) use self::sets::is_local_read_failure;
use crate::{app::App, checkout::Checkout, entry::Entry, platform::Platform};

/// Applications nest two or three deep, but a chart can declare new ones without end.
const MAX_ITERATIONS: usize = 16;
const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";

/// Applications keep declaring further Applications.
#[derive(Debug, thiserror::Error)]
#[error(
    "Applications declare further Applications more than {MAX_ITERATIONS} levels deep; look for a \
     loop"
)]
pub struct TooDeep;

/// What the expansions of one command share, so that each repository is fetched once and both sides
/// of a diff see the same commits.
pub struct Environment {
    /// Fetches repositories.
    pub mirrors: Mirrors,
    /// Renders sources.
    pub renderer: Renderer,
    /// When the command started. A fetch made since then is new enough.
    pub started: Instant,
    /// The engine's namespace.
    pub namespace: String,
    /// What charts are told of the cluster.
    pub capabilities: Capabilities,
    /// What root has on other clusters, by their names.
    pub remote_platforms: BTreeMap<String, Platform>,
    /// Which Applications to expand.
    pub filter: AppFilter,
}

/// The Applications and sets that a platform results in.
#[derive(Default)]
pub struct Expansion {
    /// The Applications that pass the filter, by identity.
    pub apps: BTreeMap<ObjectId, App>,
    /// The valid sets, each with what it generates.
    pub(crate) sets: BTreeMap<ObjectId, GeneratedSet>,
    /// The findings about projects, sets and settings. Each Application has its own.
    pub findings: Vec<Finding>,
    /// What was left unchecked.
    pub notes: BTreeSet<String>,
    /// The sets and Applications whose descendants may not all be known.
    pub incomplete: BTreeSet<ObjectId>,
    /// The engine's own kinds and settings, and the CRDs.
    pub(crate) entries: BTreeMap<ObjectId, Entry>,
}

impl Expansion {
    /// Expands a platform. For the head of a diff, `base` is the other side.
    pub async fn of(
        platform: &Platform,
        checkouts: &[Arc<Checkout>],
        env: &Environment,
        base: Option<&Self>,
    ) -> Result<Self, TooDeep> {
        let mut expansion = Self::default();
        for manifest in platform.manifests() {
            if is_engine_input(&manifest.object, &env.namespace) {
                let entry = Entry {
                    manifest: manifest.clone(),
                    files: Vec::new(),
                    ancestors: Vec::new(),
                };
                expansion.entries.insert(manifest.object.id(), entry);
            }
        }
        for _ in 0..MAX_ITERATIONS {
            expansion.findings.clear();
            expansion.notes.clear();
            expansion.incomplete.clear();
            let config = expansion.load_config(checkouts, env);
            let generated = expansion.generate_sets(&config, env, base).await;
            expansion.drop_outdated_apps(&generated);
            let new = expansion.add_apps(generated, platform, &config, env).await;
            let has_grown = expansion.add_entries_declared_by(&new, &env.namespace);
            if !has_grown {
                let failed = expansion
                    .apps
                    .values()
                    .filter(|app| app.declaration().is_none());
                expansion.incomplete.extend(failed.map(App::id));
                expansion.apps.retain(|_, app| env.filter.includes(app));
                return Ok(expansion);
            }
        }
        Err(TooDeep)
    }

    /// Its own findings and those of its Applications.
    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .chain(self.apps.values().flat_map(|app| &app.findings))
    }

    pub(crate) fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |(id, _)| id.kind == kind)
            .map(|(_, entry)| entry)
    }

    /// The last iteration may have added a project or a cluster that an Application lacked, or that
    /// changes what a set generates. Such Applications are expanded again.
    fn drop_outdated_apps(&mut self, generated: &BTreeMap<ObjectId, Entry>) {
        self.apps.retain(|id, app| {
            let current = self.entries.get(id).or(generated.get(id));
            app.admission.is_some()
                && current.is_some_and(|current| current.manifest == app.entry.manifest)
        });
    }

    /// Adds the engine's inputs that these Applications declare. Returns whether one of them needs
    /// another iteration, which a CRD does not.
    fn add_entries_declared_by(&mut self, apps: &[ObjectId], namespace: &str) -> bool {
        let mut has_grown = false;
        for app in apps.iter().map(|id| &self.apps[id]) {
            let Some((admission, declaration)) = app.admitted() else {
                continue;
            };
            for target in declaration.resources().map(|item| &item.target) {
                let id = &target.id;
                let is_visible_to_engine =
                    admission.is_local() && (id.group == GROUP || id.namespace == namespace);
                if !(id.is_crd() || is_visible_to_engine) || self.entries.contains_key(id) {
                    continue;
                }
                let object = target.object();
                if is_engine_input(&object, namespace) {
                    let entry = Entry {
                        manifest: Manifest {
                            object,
                            origin: target.origin.clone(),
                        },
                        files: app.files.clone(),
                        ancestors: app.entry.ancestors_and_self(),
                    };
                    self.entries.insert(id.clone(), entry);
                    has_grown |= !id.is_crd();
                }
            }
        }
        has_grown
    }
}

/// Whether an object affects what the engine does.
fn is_engine_input(object: &Object, namespace: &str) -> bool {
    match (object.group(), object.kind()) {
        (GROUP, kind) => kinds::known(GROUP, kind).is_some(),
        ("", "Secret") => object.namespace() == namespace && object.label(SECRET_TYPE).is_some(),
        ("", "ConfigMap") => object.namespace() == namespace,
        _ => object.id().is_crd(),
    }
}
