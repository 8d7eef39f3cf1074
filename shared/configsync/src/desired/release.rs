//! The releases of charts that have hooks: which objects are a release's hooks, and in which order
//! they run.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use tandem_manifest::{Digest, ObjectId, Problem, code};
use tandem_source::render::RELEASE;
use tandem_sync::{
    Target,
    hook::{HELM_DELETE_POLICY, HELM_HOOK, HELM_WEIGHT, HelmEvent, HookDeletePolicy},
    order::rank,
};

use super::order::Tier;

/// One chart's output, if it has hooks.
pub struct Release {
    /// The value of its objects' [`RELEASE`] annotation.
    pub name: String,
    /// Changes when its objects or hooks do. It leaves out generated values and the contents of
    /// Secrets, so it may be shown.
    pub digest: String,
    /// The ordinary objects.
    pub objects: Vec<Arc<Target>>,
    /// In the order in which they run.
    pub hooks: Vec<Hook>,
    /// The ordinary objects that the chart declares as hooks too. Its other hooks may need them.
    early: HashSet<ObjectId>,
}

/// An object that is created at some events, and is not kept in sync.
pub struct Hook {
    /// Its manifest.
    pub target: Arc<Target>,
    /// When it runs.
    pub events: Vec<HelmEvent>,
    /// When it is deleted.
    pub policy: HookDeletePolicy,
    weight: i64,
}

/// The name of the release that an object or a hook belongs to.
pub fn release_of(target: &Target) -> Option<&str> {
    target.directive(RELEASE)
}

/// The events at which a release's hook runs. `None` for an ordinary object.
pub fn hook_events(target: &Target) -> Option<Vec<HelmEvent>> {
    release_of(target)?;
    HelmEvent::list(target.directive(HELM_HOOK))
}

/// Takes the hooks out of `targets`, and returns the releases that have some.
pub(super) fn extract(targets: &mut Vec<Arc<Target>>, problems: &mut Vec<Problem>) -> Vec<Release> {
    let mut hooks = BTreeMap::<String, Vec<Hook>>::new();
    targets.retain(|target| {
        let (Some(name), Some(events)) = (release_of(target), hook_events(target)) else {
            return true;
        };
        if !events.is_empty() {
            let hook = Hook::new(target.clone(), events);
            hooks.entry(name.into()).or_default().push(hook);
        }
        false
    });
    for target in targets.iter().filter(|target| target.id.name.is_empty()) {
        let message = "only a hook may have a generateName in place of a name; give it a name";
        problems.push(target.locate(Problem::new(code::INVALID_DIRECTIVE, message)));
    }
    hooks
        .into_iter()
        .map(|(name, hooks)| Release::new(name, hooks, targets))
        .collect()
}

impl Hook {
    fn new(target: Arc<Target>, events: Vec<HelmEvent>) -> Self {
        // Helm reads a weight that is no number as 0, and published charts rely on that.
        let weight = target.directive(HELM_WEIGHT).unwrap_or_default();
        Self {
            weight: weight.trim().parse().unwrap_or(0),
            policy: Self::policy_of(&target),
            events,
            target,
        }
    }

    /// When a hook with this manifest is deleted.
    pub fn policy_of(target: &Target) -> HookDeletePolicy {
        HookDeletePolicy::default().with_helm(target.directive(HELM_DELETE_POLICY))
    }
}

impl Release {
    /// `ordinary` are all of the source's objects that are not hooks.
    fn new(name: String, mut hooks: Vec<Hook>, ordinary: &[Arc<Target>]) -> Self {
        let mut early = HashSet::new();
        let mut objects = Vec::new();
        for target in ordinary {
            if hooks.iter().any(|hook| hook.target.id == target.id) {
                early.insert(target.id.clone());
            }
            if release_of(target) == Some(&name) {
                objects.push(target.clone());
            }
        }
        // Running such a hook would delete the ordinary object.
        hooks.retain(|hook| !early.contains(&hook.target.id));
        hooks.sort_by_key(|hook| (hook.weight, rank(&hook.target.id), hook.target.id.clone()));
        let all = objects.iter().chain(hooks.iter().map(|hook| &hook.target));
        let mut digests: Vec<_> = all.map(|target| public_digest(target)).collect();
        digests.sort();
        Self {
            name,
            digest: Digest::of(&digests).to_string(),
            objects,
            hooks,
            early,
        }
    }

    /// The hooks of one event, in their order. Of several with one name, only the last runs.
    pub fn hooks_of(&self, event: HelmEvent) -> Vec<&Hook> {
        let mut names = HashSet::new();
        let mut hooks = Vec::new();
        for hook in self.hooks.iter().rev() {
            let id = &hook.target.id;
            if hook.events.contains(&event) && (id.name.is_empty() || names.insert(id)) {
                hooks.push(hook);
            }
        }
        hooks.reverse();
        hooks
    }

    /// The namespace of its first workload, or else of its first object that has one.
    pub fn namespace(&self) -> &str {
        let ids = || self.objects.iter().map(|target| &target.id);
        let workload = ids().find(|id| Tier::of(id) == Tier::Workload);
        let first = workload.or_else(|| ids().find(|id| !id.namespace.is_empty()));
        first.map_or("", |id| &id.namespace)
    }

    /// Whether it has moved all its objects out of a namespace.
    pub fn has_left(&self, namespace: &str) -> bool {
        let mut objects = self.objects.iter();
        !namespace.is_empty() && objects.all(|target| target.id.namespace != namespace)
    }

    /// Whether it has hooks that run when it is deleted.
    pub fn has_delete_hooks(&self) -> bool {
        [HelmEvent::PreDelete, HelmEvent::PostDelete]
            .into_iter()
            .any(|event| !self.hooks_of(event).is_empty())
    }

    /// Whether one of its objects is applied before the first hooks, because they may need it.
    pub fn precedes_hooks(&self, id: &ObjectId, is_new: bool) -> bool {
        id.is_namespace() || (id.is_crd() && is_new) || self.early.contains(id)
    }
}

fn public_digest(target: &Target) -> Digest {
    let mut object = target.object();
    let secret_data = target.id.is_secret().then_some("/data");
    let generated = target.generated().iter().map(String::as_str);
    for pointer in generated.chain(secret_data) {
        if let Some(value) = object.0.pointer_mut(pointer) {
            value.take();
        }
    }
    Digest::of(&object.0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::{Manifest, Object, Origin, Owner};

    use super::*;

    fn target(kind: &str, name: &str, mut annotations: Value, data: &str) -> Arc<Target> {
        annotations[RELEASE] = "db".into();
        let manifest = Manifest {
            object: Object(json!({
                "apiVersion": if kind == "Job" { "batch/v1" } else { "v1" },
                "kind": kind,
                "metadata": {"name": name, "annotations": annotations},
                "data": {"key": data},
            })),
            origin: Origin::default(),
        };
        Arc::new(Target::new(manifest, true, "shop", &Owner::Root("db".into())).unwrap())
    }

    fn hook(kind: &str, name: &str, events: &str, weight: &str) -> Arc<Target> {
        target(
            kind,
            name,
            json!({HELM_HOOK: events, HELM_WEIGHT: weight}),
            "",
        )
    }

    fn release(mut targets: Vec<Arc<Target>>) -> (Release, Vec<String>) {
        let release = extract(&mut targets, &mut Vec::new()).remove(0);
        let left = targets.iter().map(|target| target.id.name.clone());
        (release, left.collect())
    }

    #[test]
    fn hooks_run_by_weight_then_kind_then_name_and_tests_never_do() {
        let (release, left) = release(vec![
            hook("Job", "last", "pre-install", "10"),
            hook("Job", "b", "pre-install,pre-upgrade", "x"),
            hook("Job", "a", "pre-install", "0"),
            hook("Job", "a", "pre-install", "0"),
            hook("ServiceAccount", "z", "pre-install", "0"),
            hook("Job", "first", "pre-install", "-1"),
            hook("Pod", "test", "test", "0"),
            hook("ServiceAccount", "both", "pre-install", "0"),
            target("ServiceAccount", "both", json!({}), ""),
        ]);
        let names = |event| {
            let hooks = release.hooks_of(event).into_iter();
            Vec::from_iter(hooks.map(|hook| hook.target.id.name.as_str()))
        };
        assert_eq!(
            names(HelmEvent::PreInstall),
            ["first", "z", "a", "b", "last"]
        );
        assert_eq!(names(HelmEvent::PreUpgrade), ["b"]);
        assert_eq!(left, ["both"]);
        assert!(release.precedes_hooks(&release.objects[0].id, false));
    }

    #[test]
    fn the_digest_follows_every_object_but_reveals_no_secret() {
        let digest = |kind, data| {
            let object = target(kind, "settings", json!({}), data);
            release(vec![hook("Job", "a", "pre-upgrade", "0"), object])
                .0
                .digest
        };
        assert_ne!(digest("ConfigMap", "YQ=="), digest("ConfigMap", "Yg=="));
        assert_eq!(digest("Secret", "YQ=="), digest("Secret", "Yg=="));
    }
}
