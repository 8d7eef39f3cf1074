//! Admission: what an Application may write. One refused object stops the whole sync.
//!
//! The controller and offline checks call the same functions: [`application`], [`declare`],
//! [`objects`] and [`namespace`].

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use tandem_manifest::{
    Digest, Manifest, Object, ObjectId, Owner, Problem, claims, claims::Claims, code, mask,
    ownership,
};
use tandem_sync::{Error, Kind, Target};

use super::{
    directives::{Directives, Role},
    nested,
    options::Options,
};
use crate::{
    application::spec::NamespaceMetadata,
    cluster::Registration,
    configuration::Exclusions,
    project::{Place, Project},
    schema::GROUP,
};

/// One object of an Application's sources.
#[derive(Clone, Debug)]
pub struct Declared {
    /// The object as it is applied. A hook with a `generateName` has no name yet.
    pub target: Arc<Target>,
    /// What its annotations ask.
    pub directives: Directives,
    /// Its kind, or why that is not known. Without it the namespace is only a guess, and the object
    /// is not written.
    pub kind: Result<Arc<Kind>, Error>,
}

impl Declared {
    /// Whether it is a hook.
    pub fn is_hook(&self) -> bool {
        matches!(self.directives.role, Role::Hook(..))
    }
}

/// An Application's objects, by identity.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    /// The objects and hooks.
    pub items: Vec<Declared>,
    /// Objects that are never applied, and so never pruned. Their namespaces are not settled.
    pub skipped: Vec<ObjectId>,
    /// Refusals that hold under any project.
    pub forgeries: Vec<Problem>,
    /// Objects that turned out to be declared twice once their namespaces were settled. The last
    /// one counts.
    pub repeats: Vec<Problem>,
    /// Objects and hooks of the kinds that the configuration excludes, each with its warning. They
    /// are left as they are.
    excluded: Vec<(Declared, Problem)>,
    /// Those kinds, with the cluster's URL.
    exclusions: Option<(Arc<Exclusions>, String)>,
}

impl Declaration {
    /// Sets aside the objects of the kinds that the configuration excludes.
    pub fn exclude(&mut self, bounds: Bounds) {
        let exclusions = &bounds.project.configuration().exclusions;
        let server = bounds.place.server;
        for item in std::mem::take(&mut self.items) {
            match exclusions.permit(server, &item.target.id) {
                Ok(()) => self.items.push(item),
                Err(problem) => {
                    let warning = item.target.locate(problem);
                    self.excluded.push((item, warning));
                }
            }
        }
        self.exclusions = Some((exclusions.clone(), server.into()));
    }

    /// One for each object that is excluded.
    pub fn exclusion_warnings(&self) -> Vec<Problem> {
        self.excluded
            .iter()
            .map(|(_, warning)| warning.clone())
            .collect()
    }

    /// The objects and hooks that are excluded.
    pub fn excluded(&self) -> impl Iterator<Item = &Declared> {
        self.excluded.iter().map(|(item, _)| item)
    }

    /// The objects and hooks, and those that are excluded. No deletion may take one of them along.
    pub fn with_excluded(&self) -> impl Iterator<Item = &Declared> {
        self.items.iter().chain(self.excluded())
    }

    /// How many objects the sources yield, hooks aside, whatever is excluded.
    pub fn yielded(&self) -> usize {
        self.with_excluded().filter(|item| !item.is_hook()).count()
    }

    /// Whether the sources name an object, in any role. Any object of an excluded kind counts, so
    /// that none is surplus.
    pub fn declares(&self, id: &ObjectId) -> bool {
        self.items
            .binary_search_by(|item| item.target.id.cmp(id))
            .is_ok()
            || self
                .exclusions
                .as_ref()
                .is_some_and(|(exclusions, server)| exclusions.permit(server, id).is_err())
            || self
                .skipped
                .iter()
                .any(|skipped| skipped.kind_key() == id.kind_key() && skipped.name == id.name)
    }

    /// A digest of the chosen manifests that may be shown, as it leaves out Secrets' values, and
    /// generated ones.
    pub fn public_digest(&self, is_chosen: impl Fn(&Declared) -> bool) -> String {
        public_digest(
            self.items
                .iter()
                .filter(|item| is_chosen(item))
                .map(|item| &*item.target),
        )
    }

    /// The objects that are no hooks.
    pub fn resources(&self) -> impl Iterator<Item = &Declared> {
        self.items.iter().filter(|item| !item.is_hook())
    }
}

/// [`Declaration::public_digest`] of any manifests, in the order of their identities.
pub fn public_digest<'a>(targets: impl Iterator<Item = &'a Target>) -> String {
    let digest = |target: &Target| {
        let mut object = target.object();
        mask::secret(&mut object);
        set_to_null(&mut object, target.generated());
        Digest::of(&object)
    };
    Digest::of(&targets.map(digest).collect::<Vec<_>>()).to_string()
}

/// Makes the values at these JSON pointers null, so that they count in no comparison.
pub(super) fn set_to_null<'a>(object: &mut Object, places: impl IntoIterator<Item = &'a String>) {
    for place in places {
        if let Some(value) = object.0.pointer_mut(place) {
            *value = Value::Null;
        }
    }
}

/// An Application's place in its project.
#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    /// The project.
    pub project: &'a Project,
    /// The Application's destination.
    pub place: Place<'a>,
    /// The destination's cluster, if its registration is at hand.
    pub cluster: Option<&'a Registration>,
    /// The engine's namespace.
    pub engine_namespace: &'a str,
}

impl Bounds<'_> {
    /// Whether the Application may write or delete an object of this identity.
    pub fn permits(self, id: &ObjectId) -> Result<(), Problem> {
        self.project
            .configuration()
            .exclusions
            .permit(self.place.server, id)?;
        self.project.permits_object(self.place, id)?;
        self.cluster
            .map_or(Ok(()), |cluster| cluster.permits_object(id))
    }
}

/// Admits an Application that is stored in `namespace`, and gives the ServiceAccount that it acts
/// as, if any.
pub fn application(bounds: Bounds, namespace: &str) -> Result<Option<(String, String)>, Problem> {
    bounds.project.permits_app_namespace(namespace)?;
    bounds
        .project
        .configuration()
        .permits_cluster(bounds.place.server)?;
    bounds.project.permits_destination(bounds.place)?;
    bounds
        .cluster
        .map_or(Ok(()), |cluster| cluster.permits(bounds.project))?;
    bounds.project.service_account(bounds.place)
}

/// Admits the Namespace that `CreateNamespace=true` asks for, and gives it. `owner` has it at
/// present.
pub fn namespace(
    bounds: Bounds,
    metadata: Option<&NamespaceMetadata>,
    owner: Option<Owner>,
) -> Result<Object, Problem> {
    let name = bounds.place.namespace;
    let mut wanted =
        Object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    let Some(metadata) = metadata else {
        return Ok(wanted);
    };
    bounds.permits(&wanted.id())?;
    metadata
        .labels
        .iter()
        .for_each(|(key, value)| wanted.set_label(key, value));
    metadata
        .annotations
        .iter()
        .for_each(|(key, value)| wanted.set_annotation(key, value));
    if let Some(mark) = ownership::root_marker(&wanted) {
        return Err(Problem::new(
            code::FORGED_OWNERSHIP_MARKER,
            format!("managedNamespaceMetadata may not set {mark}"),
        ));
    }
    let Some(owner) = owner else {
        return Ok(wanted);
    };
    let message = format!(
        "it belongs to {owner}, so managedNamespaceMetadata cannot change it; remove that field"
    );
    Err(Problem::new(code::OTHER_OWNER, message))
}

/// Settles each manifest's namespace, marks it as `owner`'s and reads its annotations. `kinds`
/// looks up an API version and a kind; a CRD among the manifests answers for a kind that it lacks.
pub fn declare(
    manifests: Vec<Manifest>,
    owner: &Owner,
    namespace: &str,
    options: Options,
    kinds: impl Fn(&str, &str) -> Result<Arc<Kind>, Error>,
) -> Result<Declaration, Vec<Problem>> {
    // A CRD that is never applied passes no project's check, and so cannot vouch for a kind's
    // scope.
    let is_applied = |object: &&Object| {
        Directives::of(*object, options).is_ok_and(|it| it.role != Role::Skipped)
    };
    let crds = manifests
        .iter()
        .map(|manifest| &manifest.object)
        .filter(|object| object.id().is_crd());
    let defined: Vec<_> = crds.filter(is_applied).flat_map(defined_by).collect();
    let mut declaration = Declaration::default();
    let mut problems = Vec::new();
    let mut items = BTreeMap::<(ObjectId, usize), Declared>::new();
    for (index, manifest) in manifests.into_iter().enumerate() {
        let api_version = manifest.object.api_version();
        let name = manifest.object.kind();
        let own = || {
            defined
                .iter()
                .find(|kind| kind.api_version == api_version && kind.kind == name)
                .cloned()
        };
        let kind = kinds(api_version, name).or_else(|error| {
            own()
                .filter(|_| matches!(error, Error::UnknownKind { .. }))
                .ok_or(error)
        });
        let id = manifest.object.id();
        let forgery = forgery(&manifest.object);
        match settle(manifest, kind, owner, namespace, options) {
            Err(problem) => problems.push(problem),
            Ok(None) => declaration.skipped.push(id),
            Ok(Some(item)) => {
                declaration
                    .forgeries
                    .extend(forgery.map(|problem| item.target.locate(problem)));
                // Charts use one name for a hook and for the object that replaces it, and for hooks
                // of several phases.
                let distinct = if item.is_hook() { index + 1 } else { 0 };
                if let Some(earlier) = items.insert((item.target.id.clone(), distinct), item) {
                    let message =
                        "it is declared again later, and the last one counts; remove this one";
                    declaration.repeats.push(
                        earlier
                            .target
                            .locate(Problem::new(code::REPEATED_RESOURCE, message)),
                    );
                }
            }
        }
    }
    declaration.items = items.into_values().collect();
    let repeated_hooks = run_each_name_once(&mut declaration.items);
    declaration.repeats.extend(repeated_hooks);
    if problems.is_empty() {
        Ok(declaration)
    } else {
        Err(problems)
    }
}

/// A phase keeps one result for each name, so of several hooks with one name only the last runs in
/// it. `items` are sorted by identity. Gives a warning for each of the others.
fn run_each_name_once(items: &mut [Declared]) -> Vec<Problem> {
    let mut repeats = Vec::new();
    for namesakes in
        items.chunk_by_mut(|a, b| a.target.id == b.target.id && !a.target.id.name.is_empty())
    {
        let mut taken = Vec::new();
        for item in namesakes.iter_mut().rev() {
            let Role::Hook(phases, _) = &mut item.directives.role else {
                continue;
            };
            if phases.iter().any(|phase| taken.contains(phase)) {
                let message = "a later hook of the same phase has its name, and only that one runs; rename one \
                 of them";
                repeats.push(
                    item.target
                        .locate(Problem::new(code::REPEATED_RESOURCE, message)),
                );
                phases.retain(|phase| !taken.contains(phase));
            }
            taken.extend(phases.iter().copied());
        }
    }
    repeats
}

fn settle(
    manifest: Manifest,
    kind: Result<Arc<Kind>, Error>,
    owner: &Owner,
    namespace: &str,
    options: Options,
) -> Result<Option<Declared>, Problem> {
    let directives = Directives::of(&manifest.object, options)
        .map_err(|problem| problem.in_manifest(&manifest))?;
    let fault = match &directives.role {
        Role::Skipped => return Ok(None),
        Role::Resource if manifest.object.name().is_empty() => Some((
            code::INVALID_SYNC_SETTING,
            "only a hook may have a generateName in place of a name",
        )),
        _ if kind.as_ref().is_ok_and(|kind| kind.namespaced)
            && namespace.is_empty()
            && manifest.object.namespace().is_empty() =>
        {
            Some((
                code::NO_DESTINATION_NAMESPACE,
                "it has no namespace; set its own, or spec.destination.namespace",
            ))
        }
        _ => None,
    };
    if let Some((code, message)) = fault {
        return Err(Problem::new(code, message).in_manifest(&manifest));
    }
    let namespaced = kind.as_ref().map_or(true, |kind| kind.namespaced);
    Ok(Some(Declared {
        target: Target::new(manifest, namespaced, namespace, owner)?.into(),
        directives,
        kind,
    }))
}

fn defined_by(object: &Object) -> Vec<Arc<Kind>> {
    let versions = object.list("/spec/versions");
    let kind = |version: &Value| Kind {
        api_version: format!(
            "{}/{}",
            object.text("/spec/group"),
            version["name"].as_str().unwrap_or_default()
        ),
        kind: object.text("/spec/names/kind").into(),
        plural: object.text("/spec/names/plural").into(),
        namespaced: object.text("/spec/scope") == "Namespaced",
        has_status: version["subresources"]["status"].is_object(),
    };
    versions
        .iter()
        .filter(|version| version["name"].is_string())
        .map(kind)
        .map(Arc::new)
        .collect()
}

fn forgery(object: &Object) -> Option<Problem> {
    let mark = ownership::root_marker(object)
        .or(claims::holds_claims(object).then_some(claims::SELECTOR))?;
    Some(Problem::new(
        code::FORGED_OWNERSHIP_MARKER,
        format!("it carries {mark}, which only the root engine may set; remove that"),
    ))
}

/// Why the project or root's claims refuse any of an Application's objects.
pub fn objects(declaration: &Declaration, bounds: Bounds, claims: &Claims) -> Vec<Problem> {
    let refusal = |item: &Declared| {
        let refusal = target(&item.target, bounds).and_then(|()| match &item.kind {
            Ok(kind) => unclaimed(&item.target.id, kind, claims),
            Err(_) => Ok(()),
        });
        refusal.err().map(|problem| item.target.locate(problem))
    };
    declaration
        .forgeries
        .iter()
        .cloned()
        .chain(declaration.items.iter().filter_map(refusal))
        .collect()
}

/// Whether the project lets its Applications write an object.
pub fn target(target: &Target, bounds: Bounds) -> Result<(), Problem> {
    bounds.permits(&target.id)?;
    let Bounds {
        project,
        place,
        engine_namespace,
        ..
    } = bounds;
    if target.id.group != GROUP
        || project
            .permits_destination(Place {
                namespace: engine_namespace,
                ..place
            })
            .is_ok()
    {
        return Ok(());
    }
    nested::keeps_project(&target.object(), project.name())
}

/// Whether root has left a name free.
pub fn unclaimed(id: &ObjectId, kind: &Kind, claims: &Claims) -> Result<(), Problem> {
    let Some(owner) = claims.owner(&id.namespace, &id.group, &kind.plural, &id.name) else {
        return Ok(());
    };
    Err(root_owned(owner))
}

/// The refusal of an object that root has, or has claimed.
pub fn root_owned(owner: &Owner) -> Problem {
    let message = format!(
        "it belongs to the platform ({owner}); remove or rename it, or ask the platform team"
    );
    Problem::new(code::ROOT_CLAIM, message)
}

#[cfg(test)]
mod tests {
    use tandem_manifest::{Code, Origin, claims::Claim};

    use super::*;
    use crate::appproject::AppProject;

    const SERVER: &str = "https://kubernetes.default.svc";

    fn declared(objects: &[Value]) -> Result<Declaration, Vec<Problem>> {
        let manifest = |object: &Value| Manifest {
            object: Object(object.clone()),
            origin: Origin::new("a.yaml", 1),
        };
        let kinds = |api_version: &str, kind: &str| match kind {
            "Widget" => Err(Error::UnknownKind {
                api_version: api_version.into(),
                kind: kind.into(),
            }),
            _ => Ok(Arc::new(Kind {
                namespaced: !matches!(kind, "ClusterRole" | "CustomResourceDefinition"),
                ..Kind::namespaced(api_version, kind, &format!("{}s", kind.to_lowercase()))
            })),
        };
        declare(
            objects.iter().map(manifest).collect(),
            &Owner::App("web".into()),
            "shop",
            Options::default(),
            kinds,
        )
    }

    fn refusals(object: Value, namespaces: &[&str]) -> Vec<Code> {
        let destinations: Value = namespaces
            .iter()
            .map(|name| json!({"server": SERVER, "namespace": name}))
            .collect();
        let project =
            Object(json!({"metadata": {"name": "shop"}, "spec": {"destinations": destinations}}));
        let project = Project::parse(&AppProject::new(project), "argocd").unwrap();
        let place = Place {
            server: SERVER,
            cluster: "in-cluster",
            namespace: "shop",
        };
        let claims = Claims::read(&claims::publish(
            "platform",
            [Claim::new("shop", "", "configmaps", "taken")],
        ));
        let bounds = Bounds {
            project: &project,
            place,
            cluster: None,
            engine_namespace: "argocd",
        };
        objects(&declared(&[object]).unwrap(), bounds, &claims)
            .iter()
            .map(|problem| problem.code)
            .collect()
    }

    fn map(metadata: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    }

    #[test]
    fn each_way_out_of_a_project_is_refused() {
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "a", "namespace": "shop"}});
        for (object, expected) in [
            (map(json!({"name": "a"})), None),
            (
                map(json!({"name": "a", "namespace": "bank"})),
                Some(code::DESTINATION_NOT_PERMITTED),
            ),
            (map(json!({"name": "taken"})), Some(code::ROOT_CLAIM)),
            (
                map(json!({"name": "a", "annotations": {ownership::MANAGED: "enabled"}})),
                Some(code::FORGED_OWNERSHIP_MARKER),
            ),
            (
                map(json!({"name": "a", "labels": {ownership::ENGINE_LABEL: "root"}})),
                Some(code::FORGED_OWNERSHIP_MARKER),
            ),
            (
                map(json!({"name": "a", "labels": {"tandem.gitops/claims": "v1"}})),
                Some(code::FORGED_OWNERSHIP_MARKER),
            ),
            (role, Some(code::KIND_NOT_PERMITTED)),
        ] {
            assert_eq!(
                refusals(object.clone(), &["shop"]),
                Vec::from_iter(expected),
                "{object}"
            );
        }
    }

    #[test]
    fn only_a_project_that_names_the_engines_namespace_may_choose_its_childrens_projects() {
        let child = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "a"}, "spec": {"project": "bank"}});
        assert_eq!(refusals(child.clone(), &["*"]), [code::NESTED_PROJECT]);
        assert_eq!(refusals(child, &["shop", "argocd"]), []);
    }

    #[test]
    fn scope_comes_from_the_server_or_from_a_crd_beside_the_object() {
        let widget =
            json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "widgets.example.com"},
            "spec": {"group": "example.com", "scope": "Cluster", "names": {"kind": "Widget"}, "versions": [{"name": "v1"}]},
        });
        assert!(
            declared(std::slice::from_ref(&widget)).unwrap().items[0]
                .kind
                .is_err()
        );
        let mut skipped = crd.clone();
        skipped["metadata"]["annotations"] = json!({"argocd.argoproj.io/hook": "Skip"});
        assert!(
            declared(&[widget.clone(), skipped]).unwrap().items[0]
                .kind
                .is_err()
        );
        let both = declared(&[widget, crd]).unwrap();
        assert!(both.items[1].kind.is_ok() && both.items[1].target.id.namespace.is_empty());
    }

    #[test]
    fn an_object_is_repeated_even_if_only_one_copy_names_its_namespace() {
        let both = declared(&[
            map(json!({"name": "a"})),
            map(json!({"name": "a", "namespace": "shop"})),
        ])
        .unwrap();
        assert_eq!((both.items.len(), both.repeats.len()), (1, 1));
        assert!(declared(&[map(json!({"generateName": "a-"}))]).is_err());
    }

    #[test]
    fn a_hook_is_repeated_only_by_its_name_within_one_phase() {
        for (field, phase, repeats) in [
            ("name", "PreSync", 1),
            ("name", "PostSync", 0),
            ("generateName", "PreSync", 0),
        ] {
            let hook = |phase: &str| {
                map(json!({field: "a", "annotations": {"argocd.argoproj.io/hook": phase}}))
            };
            assert_eq!(
                declared(&[hook("PreSync"), hook(phase)])
                    .unwrap()
                    .repeats
                    .len(),
                repeats,
                "{field} {phase}"
            );
        }
    }
}
