//! A forecast from manifests equals the verdicts on the cluster that those manifests make.

use std::mem::discriminant;

use fastrand::Rng;
use serde_json::json;
use tandem_manifest::{Manifest, Origin};
use tandem_prune::{Batch, DELETION};

use super::*;

const KINDS: [(&str, &str); 7] = [
    ("v1", "ConfigMap"),
    ("v1", "ConfigMap"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "Secret"),
    ("apps/v1", "Deployment"),
    ("example.com/v1", "Widget"),
    ("sql.cnrm.cloud.google.com/v1beta1", "SQLInstance"),
];

struct Commit {
    policy: Policy,
    declared: Vec<Arc<Target>>,
}

impl EngineRules for Commit {
    fn policy(&self) -> Policy {
        self.policy
    }

    fn describe(&self, entry: &mut Entry, _: Option<&Target>, live: Option<&Node>) {
        entry.allows_deletion = live.is_some_and(Node::allows_deletion);
        entry.keep = live
            .and_then(|live| live.annotation("helm.sh/resource-policy"))
            .map(Into::into);
    }

    fn declared(&self, concerns: &dyn Fn(&ObjectId) -> bool) -> BTreeMap<ObjectId, Owner> {
        let concerned = self.declared.iter().filter(|target| concerns(&target.id));
        concerned
            .filter_map(|target| Some((target.id.clone(), Owner::of(&target.object())?)))
            .collect()
    }
}

fn target(
    random: &mut Rng,
    (api_version, kind): (&str, &str),
    name: &str,
    owner: &str,
) -> Arc<Target> {
    let mut object =
        Object(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}));
    match random.u8(..12) {
        0..3 => object.set_annotation(DELETION, "allowed"),
        3 => object.set_annotation("helm.sh/resource-policy", "keep"),
        _ => {}
    }
    if kind == "Secret" {
        object.0["data"] = json!({"key": "YQ=="});
    }
    let manifest = Manifest {
        object,
        origin: Origin::new("all.yaml", 1),
    };
    let namespace = ["shop", "bank"][random.usize(..2)];
    Arc::new(
        Target::new(
            manifest,
            kind != "Namespace",
            namespace,
            &Owner::App(owner.into()),
        )
        .unwrap(),
    )
}

/// The object as a cluster has it, and what Kubernetes makes for it.
fn with_dependants(target: &Target, random: &mut Rng) -> Vec<Node> {
    let mut live = target.object();
    live.metadata_mut()
        .insert("uid".into(), random.u64(..).to_string().into());
    let metadata = match live.kind() {
        "Namespace" => {
            json!({"namespace": live.name(), "name": "default", "uid": format!("{}-1", live.uid())})
        }
        _ => json!({
            "namespace": live.namespace(),
            "name": live.name(),
            "uid": format!("{}-1", live.uid()),
            "annotations": {"helm.sh/resource-policy": "keep"},
            "ownerReferences": [{"uid": live.uid()}],
        }),
    };
    let made = Object(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
    vec![node_of(&live, Some(target)), Node::of(&made)]
}

#[test]
fn diff_equals_the_controller() {
    let mut verdict_kinds = std::collections::HashSet::new();
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let mut all =
            Vec::from(["shop", "bank"].map(|name| target(random, ("v1", "Namespace"), name, "us")));
        for index in 0..random.usize(..30) {
            let kind = KINDS[random.usize(..KINDS.len())];
            all.push(target(random, kind, &format!("object-{index}"), "us"));
        }
        let share = random.u8(..);
        let (dropped, mut declared): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|_| random.u8(..) > share / 2);
        let survivors = declared.len();
        let mut others = Vec::new();
        if random.bool() {
            let theirs = target(random, KINDS[0], "theirs", "them");
            if random.bool() {
                declared.push(theirs.clone());
            }
            others.push(theirs);
        }
        let policy = [
            Policy::OwnerDeleted,
            Policy::Prune(Batch::Application(survivors)),
        ][random.usize(..2)];
        let commit = Commit { policy, declared };

        let mut world = World::default();
        let mut entries = Vec::new();
        for target in dropped.iter().chain(&others).chain(&commit.declared) {
            for node in with_dependants(target, random) {
                world.inventories.extend(node.marked_owner.clone());
                world.objects.entry(node.id.clone()).or_insert(node);
            }
        }
        for target in &dropped {
            let live = &world.objects[&target.id];
            let mut entry = Entry {
                survivors,
                ..Entry::of(live)
            };
            commit.describe(&mut entry, Some(target), Some(live));
            entries.push(entry);
        }
        let decided = decide(&entries, &mut world, &commit);
        let forecast_verdicts =
            forecast(&dropped, &others, survivors, DataKinds::default(), &commit);
        for ((id, decided), (_, expected)) in decided.iter().zip(&forecast_verdicts) {
            assert_eq!(
                discriminant(decided),
                discriminant(expected),
                "seed {seed}: {id}: {decided:?}, {expected:?}"
            );
            verdict_kinds.insert(discriminant(decided));
        }
    }
    assert_eq!(
        verdict_kinds.len(),
        3,
        "deleting, retaining and holding must each come up"
    );
}
