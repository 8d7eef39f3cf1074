//! The order of an operation: phases, waves, and what each waits for.
//!
//! Everything is applied before anything is pruned, so a commit that cannot be applied deletes
//! nothing.

use std::collections::BTreeMap;

use tandem_manifest::ObjectId;

use super::{admit::Declared, directives::Role};
use crate::application::{
    operation::SyncRequest,
    status::{Position, Stage, SyncPhase},
};

/// Argo CD's order within a wave. Other kinds come last.
#[rustfmt::skip]
const KINDS: [&str; 30] = [
    "Namespace", "NetworkPolicy", "ResourceQuota", "LimitRange", "PodSecurityPolicy", "PodDisruptionBudget",
    "ServiceAccount", "Secret", "ConfigMap", "StorageClass", "PersistentVolume", "PersistentVolumeClaim",
    "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Service", "DaemonSet", "Pod",
    "ReplicationController", "ReplicaSet", "Deployment", "HorizontalPodAutoscaler", "StatefulSet", "Job", "CronJob",
    "IngressClass", "Ingress", "APIService",
];

/// A kind's place within a wave. Objects of one rank are written concurrently.
pub fn rank(id: &ObjectId) -> usize {
    match id.kind.as_str() {
        // After its backend, and before the custom resources that it checks.
        _ if is_webhook(id) => KINDS.len(),
        // Its Applications are refused until it exists.
        "AppProject" => KINDS.len() + 1,
        kind => KINDS
            .iter()
            .position(|known| *known == kind)
            .unwrap_or(KINDS.len() + 2),
    }
}

/// Whether an object registers admission webhooks.
pub fn is_webhook(id: &ObjectId) -> bool {
    id.group == "admissionregistration.k8s.io" && id.kind.ends_with("WebhookConfiguration")
}

/// One part of an operation. The next starts when this one is done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Apply objects and run hooks.
    Apply {
        /// The indices of the objects and hooks among the declared.
        items: Vec<usize>,
        /// Whether the objects must then become healthy. Hooks are always waited for.
        wait: bool,
    },
    /// Wait for objects that an earlier step applied to become healthy.
    Settle(Vec<usize>),
    /// Delete objects.
    Delete {
        /// The objects.
        ids: Vec<ObjectId>,
        /// Whether they must then be gone.
        wait: bool,
    },
}

/// An operation's steps, in their order.
pub type Steps = BTreeMap<Position, Step>;

/// An object that an operation is to delete.
#[derive(Clone, Debug)]
pub struct Removal {
    /// The object.
    pub id: ObjectId,
    /// Its wave. The highest goes first.
    pub wave: i32,
    /// Whether it goes only once every wave is healthy.
    pub last: bool,
}

/// The steps of a sync.
pub fn sync(declared: &[Declared], removals: &[Removal], request: &SyncRequest) -> Steps {
    let phases = [SyncPhase::PreSync, SyncPhase::Sync, SyncPhase::PostSync];
    let mut placed = hooks(declared, if request.runs_hooks() { &phases } else { &[] });
    let chosen = |(_, item): &(usize, &Declared)| {
        item.directives.role == Role::Resource && request.selects(&item.target.id)
    };
    for (index, item) in declared.iter().enumerate().filter(chosen) {
        placed.push((Position::at(Stage::Sync, item.directives.wave), index));
    }
    hoist(declared, &mut placed);
    let mut steps = applications(declared, placed);
    let stage = |removal: &Removal| {
        if removal.last {
            Stage::PruneLast
        } else {
            Stage::Prune
        }
    };
    steps.extend(deletions(
        removals
            .iter()
            .filter(|removal| request.selects(&removal.id)),
        stage,
    ));

    // The last wave need not be healthy for the sync to succeed, or for pruning, which may free
    // what it waits for.
    let settles = steps.keys().any(|position| position.stage > Stage::Settle);
    let last_wave = steps
        .iter_mut()
        .rfind(|(position, _)| position.stage == Stage::Sync);
    if let Some((_, Step::Apply { items, wait })) = last_wave {
        *wait = items.iter().any(|index| declared[*index].is_hook());
        if settles && !*wait {
            let items = items.clone();
            steps.insert(Position::at(Stage::Settle, 0), Step::Settle(items));
        }
    }
    if let Some(Step::Delete { wait, .. }) = steps.values_mut().next_back() {
        *wait = false;
    }
    steps
}

/// The steps that follow a failed sync.
pub fn after_failure(declared: &[Declared], request: &SyncRequest) -> Steps {
    applications(
        declared,
        hooks(
            declared,
            if request.runs_hooks() {
                &[SyncPhase::SyncFail]
            } else {
                &[]
            },
        ),
    )
}

/// The steps of an Application's deletion.
pub fn deletion(declared: &[Declared], removals: &[Removal]) -> Steps {
    let mut steps = applications(
        declared,
        hooks(declared, &[SyncPhase::PreDelete, SyncPhase::PostDelete]),
    );
    steps.extend(deletions(removals.iter(), |_| Stage::Delete));
    steps
}

fn hooks(declared: &[Declared], wanted: &[SyncPhase]) -> Vec<(Position, usize)> {
    let mut placed = Vec::new();
    for (index, item) in declared.iter().enumerate() {
        if let Role::Hook(phases, _) = &item.directives.role {
            let phases = phases.iter().filter(|phase| wanted.contains(phase));
            placed.extend(phases.map(|phase| {
                (
                    Position::at(Stage::from(*phase), item.directives.wave),
                    index,
                )
            }));
        }
    }
    placed
}

/// Moves each Namespace and CRD to just before the first object that needs it, whatever the phases
/// and waves say.
fn hoist(declared: &[Declared], placed: &mut [(Position, usize)]) {
    for at in 0..placed.len() {
        let own = placed[at].0;
        let base = &declared[placed[at].1];
        if base.is_hook() || !base.target.id.is_namespace_or_crd() {
            continue;
        }
        let object = base.target.object();
        let defined = (object.text("/spec/group"), object.text("/spec/names/kind"));
        let needs = |id: &ObjectId| {
            if base.target.id.is_crd() {
                id.kind_key() == defined
            } else {
                id.namespace == base.target.id.name
            }
        };
        let first = placed
            .iter()
            .filter(|(_, user)| needs(&declared[*user].target.id))
            .map(|(position, _)| *position)
            .min();
        if let Some(first) = first.filter(|first| *first <= own) {
            placed[at].0 = first.just_before();
        }
    }
}

fn applications(declared: &[Declared], mut placed: Vec<(Position, usize)>) -> Steps {
    placed.sort_by_key(|(position, index)| {
        (
            *position,
            rank(&declared[*index].target.id),
            &declared[*index].target.id,
        )
    });
    let step = |wave: &[(Position, usize)]| Step::Apply {
        items: wave.iter().map(|(_, index)| *index).collect(),
        wait: true,
    };
    placed
        .chunk_by(|a, b| a.0 == b.0)
        .map(|wave| (wave[0].0, step(wave)))
        .collect()
}

fn deletions<'a>(
    removals: impl Iterator<Item = &'a Removal>,
    stage: impl Fn(&Removal) -> Stage,
) -> Steps {
    let mut waves = BTreeMap::<Position, Vec<ObjectId>>::new();
    for removal in removals {
        let turn = match &removal.id {
            // Deleting one of these deletes all that it holds, so it waits for the rest to go in
            // their own order.
            id if id.is_namespace_or_crd() => i32::MAX,
            // Without their project, Applications could not delete their objects.
            id if id.kind == "AppProject" => i32::MAX,
            // A webhook that outlives its backend refuses every request that it matches.
            id if is_webhook(id) => i32::MIN,
            _ => removal.wave.saturating_neg(),
        };
        waves
            .entry(Position::at(stage(removal), turn))
            .or_default()
            .push(removal.id.clone());
    }
    waves
        .into_iter()
        .map(|(position, ids)| (position, Step::Delete { ids, wait: true }))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::{Manifest, Object, Origin, Owner};
    use tandem_sync::{Error, Target};

    use super::*;
    use crate::rules::{directives::Directives, options::Options};

    fn item(kind: &str, name: &str, wave: i32, hook: &str) -> Declared {
        let annotations = json!({"argocd.argoproj.io/sync-wave": wave.to_string(), "argocd.argoproj.io/hook": hook});
        let (api_version, namespace) = match kind {
            "Namespace" => ("v1", ""),
            "CustomResourceDefinition" => ("apiextensions.k8s.io/v1", ""),
            _ => ("example.com/v1", "shop"),
        };
        let object = Object(json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
            "spec": {"group": "example.com", "names": {"kind": "Widget"}},
        }));
        let directives = Directives::of(&object, Options::default()).unwrap();
        let manifest = Manifest {
            object,
            origin: Origin::default(),
        };
        let target = Target::new(
            manifest,
            !namespace.is_empty(),
            "",
            &Owner::App("web".into()),
        )
        .unwrap();
        Declared {
            target: target.into(),
            directives,
            kind: Err(Error::Terminating),
        }
    }

    fn removal(name: &str, wave: i32, last: bool) -> Removal {
        Removal {
            id: ObjectId::new("", "ConfigMap", "shop", name),
            wave,
            last,
        }
    }

    fn show(declared: &[Declared], steps: &Steps) -> String {
        let names = |items: &[usize]| {
            items
                .iter()
                .map(|at| declared[*at].target.id.name.as_str())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let mark = |wait: &bool| if *wait { "!" } else { "" };
        let steps = steps.values().map(|step| match step {
            Step::Apply { items, wait } => format!("{}{}", names(items), mark(wait)),
            Step::Settle(items) => format!("({})", names(items)),
            Step::Delete { ids, wait } => format!("-{}{}", ids[0].name, mark(wait)),
        });
        steps.collect::<Vec<_>>().join(" | ")
    }

    fn synced(declared: &[Declared], removals: &[Removal], request: Value) -> String {
        show(
            declared,
            &sync(
                declared,
                removals,
                &serde_json::from_value(request).unwrap(),
            ),
        )
    }

    #[test]
    fn phases_then_waves_then_kinds_and_pruning_after_every_apply() {
        let declared = [
            item("Job", "smoke", -9, "PostSync"),
            item("Deployment", "web", 1, ""),
            item("Service", "front", 1, ""),
            item("Secret", "key", -1, ""),
            item("Job", "migrate", 7, "PreSync"),
            item("Job", "alarm", 0, "SyncFail"),
            item("Job", "backup", 0, "PreDelete"),
            item("Job", "never", 0, "Skip"),
        ];
        let removals = [
            removal("low", 0, false),
            removal("high", 5, false),
            removal("late", 9, true),
        ];
        assert_eq!(
            synced(&declared, &removals, json!({})),
            "migrate! | key! | front web | -high! | -low! | (front web) | -late! | smoke!"
        );
        assert_eq!(
            synced(
                &declared,
                &removals[..1],
                json!({"syncStrategy": {"apply": {}}})
            ),
            "key! | front web | -low"
        );
        assert_eq!(
            synced(
                &declared,
                &removals,
                json!({"resources": [{"group": "example.com", "kind": "Secret", "name": "key"}]})
            ),
            "key"
        );
        assert_eq!(
            show(
                &declared,
                &after_failure(&declared, &SyncRequest::default())
            ),
            "alarm!"
        );
        assert_eq!(
            show(&declared, &deletion(&declared, &removals)),
            "backup! | -late! | -high! | -low!"
        );
    }

    #[test]
    fn a_namespace_or_crd_comes_before_its_first_user_in_any_phase() {
        let declared = [
            item("Namespace", "shop", 5, ""),
            item("CustomResourceDefinition", "widgets", 0, ""),
            item("Widget", "one", 0, ""),
            item("Job", "migrate", 0, "PreSync"),
        ];
        assert_eq!(
            synced(&declared, &[], json!({})),
            "shop! | migrate! | widgets! | one"
        );
    }
}
