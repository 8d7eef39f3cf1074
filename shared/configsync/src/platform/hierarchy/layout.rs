//! Where a hierarchy's objects are, and the rules that give each place one meaning.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tandem_manifest::{GroupKind, Manifest, Object, Origin, Problem, code, kinds};

use super::is_marker;
use crate::platform::{
    ParseError, clusters, is_local_config, namespaces, parse,
    selector::{self, Selectors},
};

const SYSTEM: &str = "system";
const CLUSTER: &str = "cluster";
const CLUSTER_REGISTRY: &str = "clusterregistry";
const NAMESPACES: &str = "namespaces";
/// The top-level folders that Config Sync reads.
pub const FOLDERS: [&str; 4] = [CLUSTER, CLUSTER_REGISTRY, NAMESPACES, SYSTEM];

/// A valid hierarchy.
pub struct Hierarchy {
    /// The path of the hierarchy's own folder, with which every manifest's file starts.
    top: String,
    /// As written, without those in `system/`.
    pub(super) manifests: Vec<Manifest>,
    pub(super) selectors: Selectors,
    /// The folders that declare a Namespace, for any cluster.
    pub(super) namespace_folders: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
enum LayoutError {
    #[error("it belongs in {0}/; move it there")]
    WrongFolder(&'static str),
    #[error("only a Repo and HierarchyConfigs belong in system/; move it")]
    InSystem,
    #[error("only Clusters and ClusterSelectors belong in clusterregistry/; move it")]
    InClusterRegistry,
    #[error("a Namespace must be in a folder of its own name below namespaces/; move or rename it")]
    NamespaceName,
    #[error("its folder is below {0}/, which is a Namespace and may have no subfolder; move it")]
    BelowNamespace(String),
    #[error("metadata.namespace is not the Namespace that its folder declares; remove or fix it")]
    OtherNamespace,
    #[error("no Namespace is declared in or below its folder; declare one, or remove the object")]
    NoNamespace,
    #[error("a HierarchyConfig forbids inheriting its kind; move it to a Namespace's folder")]
    NotInheritable,
    #[error("{} is for namespaced objects; remove it", namespaces::BY_LABELS)]
    SelectorOnClusterScoped,
    #[error(transparent)]
    Malformed(#[from] ParseError),
}

#[derive(Deserialize)]
struct HierarchyConfig {
    #[serde(default)]
    spec: HierarchyConfigSpec,
}

#[derive(Default, Deserialize)]
struct HierarchyConfigSpec {
    #[serde(default)]
    resources: Vec<Resources>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resources {
    group: String,
    kinds: Vec<String>,
    hierarchy_mode: Mode,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    #[default]
    #[serde(alias = "")]
    Inherit,
    None,
}

/// What the repository says about kinds.
#[derive(Default)]
struct KindRules {
    modes: BTreeMap<GroupKind, Mode>,
    /// Whether each kind that a CRD defines is namespaced.
    defined: BTreeMap<GroupKind, bool>,
}

impl KindRules {
    fn learn(&mut self, manifest: &Manifest) -> Result<(), LayoutError> {
        let object = &manifest.object;
        if object.id().is_crd() {
            let (kind, scope) = kinds::defined_by(object);
            self.defined.insert(kind, scope.namespaced);
        } else if is_marker(object) && object.kind() == "HierarchyConfig" {
            for resources in parse::<HierarchyConfig>(manifest)?.spec.resources {
                for kind in resources.kinds {
                    let kind = GroupKind::new(&resources.group, kind);
                    self.modes.insert(kind, resources.hierarchy_mode);
                }
            }
        }
        Ok(())
    }

    fn is_namespaced(&self, object: &Object) -> Option<bool> {
        let known = kinds::known(object.group(), object.kind()).map(|scope| scope.namespaced);
        known.or_else(|| self.defined.get(&object.id().group_kind()).copied())
    }
}

impl Hierarchy {
    /// Checks the manifests of the [`FOLDERS`] in the folder `top`.
    pub fn new(top: &str, manifests: Vec<Manifest>) -> Result<Self, Vec<Problem>> {
        let is_repo = |object: &Object| is_marker(object) && object.kind() == "Repo";
        if !manifests.iter().any(|manifest| is_repo(&manifest.object)) {
            let message = "there is no Repo in system/, so this is not a hierarchy; name the \
                           folder that has system/ and namespaces/";
            let origin = Origin::new(if top.is_empty() { "." } else { top }, 0);
            return Err(vec![
                Problem::new(code::INVALID_HIERARCHY, message).at(origin),
            ]);
        }
        let mut problems = Vec::new();
        let mut selectors: Vec<_> = synced(&manifests)
            .filter(|manifest| selector::is_selector(&manifest.object))
            .cloned()
            .collect();
        let mut hierarchy = Self {
            top: top.into(),
            manifests: Vec::new(),
            selectors: Selectors::take("NamespaceSelector", &mut selectors, &mut problems),
            namespace_folders: BTreeSet::new(),
        };
        let invalid = |error: LayoutError, manifest| {
            Problem::new(code::INVALID_HIERARCHY, error.to_string()).in_manifest(manifest)
        };
        let mut rules = KindRules::default();
        for manifest in synced(&manifests) {
            problems.extend(
                rules
                    .learn(manifest)
                    .err()
                    .map(|error| invalid(error, manifest)),
            );
            if manifest.object.id().is_namespace() {
                let folder = hierarchy.folder(manifest).to_owned();
                hierarchy.namespace_folders.insert(folder);
            }
        }
        for manifest in synced(&manifests) {
            if let Err(error) = hierarchy.check_place(manifest, &rules) {
                problems.push(invalid(error, manifest));
            }
            if let Some(name) = manifest.object.annotation(namespaces::BY_LABELS) {
                hierarchy.selectors.resolve(name, manifest, &mut problems);
            }
        }
        if !problems.is_empty() {
            problems.sort();
            return Err(problems);
        }
        let kept = manifests
            .into_iter()
            .filter(|manifest| !is_within(hierarchy.folder(manifest), SYSTEM));
        hierarchy.manifests = kept.collect();
        Ok(hierarchy)
    }

    /// A manifest's folder from the top of the hierarchy, such as `namespaces/eng`.
    pub(super) fn folder<'a>(&self, manifest: &'a Manifest) -> &'a str {
        let file = &*manifest.origin.file;
        let file = file.strip_prefix(&self.top).unwrap_or(file);
        parent(file.trim_start_matches('/')).unwrap_or_default()
    }

    /// Whether an object is put in the Namespaces that are in or below its folder.
    pub(super) fn is_placed_by_folder(&self, manifest: &Manifest) -> bool {
        let object = &manifest.object;
        is_within(self.folder(manifest), NAMESPACES)
            && !object.id().is_namespace()
            && !is_input_to_selection(object)
    }

    /// A Namespace as Config Sync applies it. Its labels name the folders above it, and
    /// NetworkPolicies and selectors may rely on them.
    pub(super) fn labelled_namespace(&self, manifest: &Manifest) -> Object {
        const MANAGED_BY: &str = "hnc.x-k8s.io/managed-by";
        let mut namespace = manifest.object.clone();
        let below_top = self.folder(manifest).split_once('/').unwrap_or_default().1;
        for (depth, name) in below_top.rsplit('/').enumerate() {
            namespace.set_label(&depth_label(name), &depth.to_string());
        }
        // Without this, the Hierarchical Namespace Controller would rewrite those labels.
        if namespace.annotation(MANAGED_BY).is_none() {
            namespace.set_annotation(MANAGED_BY, "configmanagement.gke.io");
        }
        namespace
    }

    fn check_place(&self, manifest: &Manifest, rules: &KindRules) -> Result<(), LayoutError> {
        let object = &manifest.object;
        let folder = self.folder(manifest);
        let has_selector = object.annotation(namespaces::BY_LABELS).is_some();
        match folder.split('/').next().unwrap_or_default() {
            SYSTEM if is_marker(object) => Ok(()),
            SYSTEM => Err(LayoutError::InSystem),
            _ if is_marker(object) => Err(LayoutError::WrongFolder(SYSTEM)),
            _ if is_input_to_selection(object) => Ok(()),
            CLUSTER_REGISTRY => Err(LayoutError::InClusterRegistry),
            CLUSTER
                if object.id().is_namespace()
                    || !object.namespace().is_empty()
                    || rules.is_namespaced(object) == Some(true) =>
            {
                Err(LayoutError::WrongFolder(NAMESPACES))
            }
            CLUSTER if has_selector => Err(LayoutError::SelectorOnClusterScoped),
            CLUSTER => Ok(()),
            _ => self.check_place_in_namespaces(object, folder, rules),
        }
    }

    fn check_place_in_namespaces(
        &self,
        object: &Object,
        folder: &str,
        rules: &KindRules,
    ) -> Result<(), LayoutError> {
        let mut above = ancestors(folder).skip(1);
        if let Some(namespace) = above.find(|above| self.namespace_folders.contains(*above)) {
            return Err(LayoutError::BelowNamespace(namespace.into()));
        }
        if object.id().is_namespace() {
            if folder == NAMESPACES || object.name() != last_part(folder) {
                return Err(LayoutError::NamespaceName);
            }
            return match object.annotation(namespaces::BY_LABELS) {
                Some(_) => Err(LayoutError::SelectorOnClusterScoped),
                None => Ok(()),
            };
        }
        if rules.is_namespaced(object) == Some(false) {
            return Err(LayoutError::WrongFolder(CLUSTER));
        }
        let is_inherited = !self.namespace_folders.contains(folder);
        let namespace = object.namespace();
        if !namespace.is_empty() && (is_inherited || namespace != last_part(folder)) {
            return Err(LayoutError::OtherNamespace);
        }
        if !is_inherited {
            return Ok(());
        }
        if rules.modes.get(&object.id().group_kind()) == Some(&Mode::None) {
            return Err(LayoutError::NotInheritable);
        }
        if !self
            .namespace_folders
            .iter()
            .any(|below| is_within(below, folder))
        {
            return Err(LayoutError::NoNamespace);
        }
        Ok(())
    }
}

/// The manifests that are not only input to a tool.
pub(super) fn synced(manifests: &[Manifest]) -> impl Iterator<Item = &Manifest> {
    manifests
        .iter()
        .filter(|manifest| !is_local_config(&manifest.object))
}

/// Whether Kubernetes has removed the kind, with no later version to move to. No cluster that Tandem
/// runs on can have such an object, so Config Sync reported it and synced the rest.
pub(super) fn is_of_removed_kind(object: &Object) -> bool {
    matches!(
        object.id().kind_key(),
        ("policy" | "extensions", "PodSecurityPolicy")
    )
}

fn is_input_to_selection(object: &Object) -> bool {
    selector::is_selector(object) || clusters::is_cluster(object)
}

/// The label of the Namespaces that are in or below a folder of this name.
pub(super) fn depth_label(name: &str) -> String {
    format!("{name}.tree.hnc.x-k8s.io/depth")
}

/// Whether `folder` is `other`, or below it.
pub(super) fn is_within(folder: &str, other: &str) -> bool {
    ancestors(folder).any(|ancestor| ancestor == other)
}

/// A folder, and then each one above it.
pub(super) fn ancestors(folder: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder), |folder| parent(folder))
}

pub(super) fn last_part(folder: &str) -> &str {
    folder.rsplit_once('/').map_or(folder, |(_, name)| name)
}

fn parent(path: &str) -> Option<&str> {
    path.rsplit_once('/').map(|(parent, _)| parent)
}
