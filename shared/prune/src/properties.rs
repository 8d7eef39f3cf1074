//! What holds for any cluster, tried on seeded random ones.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tandem_manifest::{Object, ObjectId, Owner};

use crate::{Batch, DELETION, Policy, Verdict, fixture::*};

const SEEDS: u64 = 400;
const KINDS: [&str; 12] = [
    "Application",
    "ConfigMap",
    "ConfigMap",
    "ConfigMap",
    "Database",
    "NetworkPolicy",
    "PersistentVolumeClaim",
    "RoleBinding",
    "SQLInstance",
    "Secret",
    "StatefulSet",
    "Widget",
];
/// The test's own list, so that a kind that the planner forgets is noticed.
const DATA: [&str; 5] = [
    "CustomResourceDefinition",
    "Namespace",
    "PersistentVolumeClaim",
    "SQLInstance",
    "Secret",
];

/// A scene, and its objects in full.
fn random_scene(dice: &mut Rng) -> (Scene, Vec<Object>) {
    let mut all = vec![namespace(), object("Namespace", "bank"), crd()];
    for index in 0..dice.usize(..40) {
        let mut new = object(KINDS[dice.usize(..KINDS.len())], &format!("object-{index}"));
        new.set_namespace(["shop", "bank", "elsewhere"][dice.usize(..3)]);
        let owner = &all[dice.usize(..all.len())];
        let may_own = owner.namespace() == new.namespace() && dice.bool();
        all.push(if may_own { owned_by(owner, new) } else { new });
    }
    let share = dice.u8(..);
    let mut candidates = Vec::new();
    let mut others = Vec::new();
    for mut object in all {
        match dice.u8(..24) {
            0..8 => object.set_annotation(DELETION, "allowed"),
            8 => object.set_annotation("helm.sh/resource-policy", "keep"),
            _ => {}
        }
        match dice.u8(..12) {
            _ if dice.u8(..) < share => candidates.push(marked(&us(), object)),
            0 => others.push(marked(&them(), object)),
            1 => others.push(marked(&Owner::App("gone".into()), object)),
            _ => others.push(object),
        }
    }
    let mut scene = Scene::new(candidates.clone(), others.clone());
    scene.world.inventories.insert(them());
    let ids = Vec::from_iter(candidates.iter().map(Object::id));
    let survivors = dice.usize(..30);
    for entry in &mut scene.entries {
        entry.survivors = survivors;
        match dice.u8(..40) {
            0 => entry.keep = Some("kept".into()),
            1 => entry.confirm = Some("confirm".into()),
            2 => entry.is_stray = true,
            3 => entry.uid = Some("older".into()),
            4 => entry.held = Some("held".into()),
            5 => drop(scene.world.declared.insert(entry.id.clone(), them())),
            6..9 => entry.depends_on.extend(dice.choice(&ids).cloned()),
            _ => {}
        }
    }
    let declared = survivors + dice.usize(..5);
    let batches = [
        Batch::Unlimited,
        Batch::RootSync(declared),
        Batch::Application(declared),
    ];
    scene.policy = batches
        .get(dice.usize(..4))
        .map_or(Policy::OwnerDeleted, |batch| Policy::Prune(*batch));
    (scene, [candidates, others].concat())
}

fn for_each_scene(mut check: impl FnMut(Scene, Vec<Object>, &mut Rng, u64)) {
    for seed in 0..SEEDS {
        let mut dice = Rng::with_seed(seed);
        let (scene, objects) = random_scene(&mut dice);
        check(scene, objects, &mut dice, seed);
    }
}

fn deleted(scene: &Scene) -> BTreeSet<ObjectId> {
    scene
        .verdicts()
        .into_iter()
        .filter(|(_, verdict)| matches!(verdict, Verdict::Delete(_)))
        .map(|(id, _)| id)
        .collect()
}

/// What Kubernetes would delete for one request, the object itself included.
fn collected<'a>(id: &ObjectId, objects: &'a [Object]) -> Vec<&'a Object> {
    let mut gone: Vec<_> = objects.iter().filter(|object| object.id() == *id).collect();
    let goes_with = |object: &Object, other: &Object| match other.kind() {
        "Namespace" if object.namespace() == other.name() => true,
        "CustomResourceDefinition" if object.kind() == "Widget" => true,
        _ => object.text("/metadata/ownerReferences/0/uid") == other.uid(),
    };
    while let Some(next) = objects
        .iter()
        .find(|it| !gone.contains(it) && gone.iter().any(|other| goes_with(it, other)))
    {
        gone.push(next);
    }
    gone
}

#[test]
fn no_data_goes_without_consent() {
    let mut losses = 0;
    for_each_scene(|mut scene, objects, dice, seed| {
        let mut shown = BTreeSet::new();
        if dice.bool() {
            shown.extend(
                scene
                    .request()
                    .into_iter()
                    .flat_map(|request| request.items)
                    .map(|item| item.uid),
            );
            scene.approve();
        }
        let allows = |object: &Object| object.annotation(DELETION).is_some();
        for id in deleted(&scene) {
            let gone = collected(&id, &objects);
            for object in gone.iter().filter(|object| DATA.contains(&object.kind())) {
                let is_covered = Owner::of(object).is_none() && allows(gone[0]);
                let has_consent = shown.contains(object.uid()) || allows(object) || is_covered;
                assert!(has_consent, "seed {seed}: {object:?} goes with {id}");
                losses += 1;
            }
        }
    });
    assert!(
        losses > 250,
        "the scenes lose too little data to show anything: {losses}"
    );
}

#[test]
fn nothing_goes_that_another_owner_has_or_that_is_to_be_kept_even_with_an_approval() {
    for_each_scene(|mut scene, objects, _, seed| {
        scene.approve();
        let entries: BTreeMap<_, _> = scene
            .entries
            .iter()
            .map(|entry| (&entry.id, entry))
            .collect();
        for id in deleted(&scene) {
            assert_eq!(entries[&id].uid.as_ref(), Some(&id.name), "seed {seed}");
            for object in collected(&id, &objects) {
                let entry = entries
                    .get(&object.id())
                    .filter(|entry| entry.uid.as_deref() == Some(object.uid()));
                let is_kept = entry.is_some_and(|entry| {
                    entry.keep.is_some() || scene.world.declared.contains_key(&entry.id)
                });
                assert!(
                    !is_kept && Owner::of(object) != Some(them()),
                    "seed {seed}: {object:?} goes with {id}"
                );
            }
        }
    });
}

#[test]
fn making_an_input_unknown_never_adds_a_deletion() {
    let mut stopped = 0;
    for_each_scene(|mut scene, _, dice, seed| {
        if dice.bool() {
            scene.approve();
        }
        let before = deleted(&scene);
        for _ in 0..3 {
            let Some(id) = dice.choice(&scene.entries).map(|entry| entry.id.clone()) else {
                return;
            };
            let world = &scene.world;
            let reach = scene.world.reaches([&id]).remove(0);
            // What only this candidate's search had found is not seen any more.
            let others = scene
                .entries
                .iter()
                .map(|entry| &entry.id)
                .filter(|other| **other != id);
            let seen: BTreeSet<_> = world
                .reaches(others.clone())
                .into_iter()
                .flatten()
                .map(|it| &it.id)
                .chain(others)
                .collect();
            let mut hidden: Vec<_> = reach
                .iter()
                .map(|node| node.id.clone())
                .filter(|id| !seen.contains(id))
                .collect();
            hidden.extend((dice.bool() && !seen.contains(&id)).then(|| id.clone()));
            hidden
                .iter()
                .for_each(|id| drop(scene.world.objects.remove(id)));
            scene.world.unknown.insert(id.clone(), "no answer".into());

            let after = deleted(&scene);
            assert!(
                after.is_subset(&before) && !after.contains(&id),
                "seed {seed}: {:?}",
                after.difference(&before)
            );
            stopped += before.len() - after.len();
        }
    });
    assert!(
        stopped > 250,
        "too few deletions were at stake to show anything: {stopped}"
    );
}

#[test]
fn one_approval_is_enough_and_an_owners_deletion_needs_none_unless_asked() {
    for_each_scene(|mut scene, _, _, seed| {
        if scene.policy == Policy::OwnerDeleted
            && scene.entries.iter().all(|entry| entry.confirm.is_none())
        {
            assert_eq!(scene.request(), None, "seed {seed}");
        }
        scene.hold();
        scene.approve();
        assert_eq!(scene.request(), None, "seed {seed}");
    });
}

#[test]
fn the_order_of_the_candidates_makes_no_difference() {
    for_each_scene(|mut scene, _, dice, seed| {
        let before = (deleted(&scene), scene.request().map(|request| request.id));
        dice.shuffle(&mut scene.entries);
        assert_eq!(
            (deleted(&scene), scene.request().map(|request| request.id)),
            before,
            "seed {seed}"
        );
    });
}
