//! Properties that hold for any cluster, tested on seeded random ones.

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

/// A scenario, and its complete objects.
fn random_scenario(random: &mut Rng) -> (Scenario, Vec<Object>) {
    let mut all = vec![namespace(), object("Namespace", "bank"), crd()];
    for index in 0..random.usize(..40) {
        let mut new = object(
            KINDS[random.usize(..KINDS.len())],
            &format!("object-{index}"),
        );
        new.set_namespace(["shop", "bank", "elsewhere"][random.usize(..3)]);
        let owner = &all[random.usize(..all.len())];
        let may_own = owner.namespace() == new.namespace() && random.bool();
        all.push(if may_own { owned_by(owner, new) } else { new });
    }
    let share = random.u8(..);
    let mut candidates = Vec::new();
    let mut others = Vec::new();
    for mut object in all {
        match random.u8(..24) {
            0..8 => object.set_annotation(DELETION, "allowed"),
            8 => object.set_annotation("helm.sh/resource-policy", "keep"),
            _ => {}
        }
        match random.u8(..12) {
            _ if random.u8(..) < share => candidates.push(managed_by(&us(), object)),
            0 => others.push(managed_by(&them(), object)),
            1 => others.push(managed_by(&Owner::App("gone".into()), object)),
            _ => others.push(object),
        }
    }
    let mut scenario = Scenario::new(candidates.clone(), others.clone());
    scenario.world.inventories.insert(them());
    let ids = Vec::from_iter(candidates.iter().map(Object::id));
    let survivors = random.usize(..30);
    for entry in &mut scenario.entries {
        entry.survivors = survivors;
        match random.u8(..40) {
            0 => entry.keep = Some("kept".into()),
            1 => entry.confirm = Some("confirm".into()),
            2 => entry.is_untracked = true,
            3 => entry.uid = Some("older".into()),
            4 => entry.held = Some("held".into()),
            5 => {
                scenario.world.declared.insert(entry.id.clone(), them());
            }
            6..9 => entry.depends_on.extend(random.choice(&ids).cloned()),
            _ => {}
        }
    }
    let declared = survivors + random.usize(..5);
    let batches = [
        Batch::Unlimited,
        Batch::RootSync(declared),
        Batch::Application(declared),
    ];
    scenario.policy = batches
        .get(random.usize(..4))
        .map_or(Policy::OwnerDeleted, |batch| Policy::Prune(*batch));
    (scenario, [candidates, others].concat())
}

fn for_each_scenario(mut check: impl FnMut(Scenario, Vec<Object>, &mut Rng, u64)) {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (scenario, objects) = random_scenario(&mut random);
        check(scenario, objects, &mut random, seed);
    }
}

fn deleted(scenario: &Scenario) -> BTreeSet<ObjectId> {
    scenario
        .verdicts()
        .into_iter()
        .filter(|(_, verdict)| matches!(verdict, Verdict::Delete(_)))
        .map(|(id, _)| id)
        .collect()
}

/// What Kubernetes would delete for one request, the object itself included.
fn deleted_with<'a>(id: &ObjectId, objects: &'a [Object]) -> Vec<&'a Object> {
    let mut gone: Vec<_> = objects.iter().filter(|object| object.id() == *id).collect();
    let is_dependant_of = |object: &Object, other: &Object| match other.kind() {
        "Namespace" if object.namespace() == other.name() => true,
        "CustomResourceDefinition" if object.kind() == "Widget" => true,
        _ => object.text("/metadata/ownerReferences/0/uid") == other.uid(),
    };
    while let Some(next) = objects.iter().find(|object| {
        !gone.contains(object) && gone.iter().any(|other| is_dependant_of(object, other))
    }) {
        gone.push(next);
    }
    gone
}

#[test]
fn no_data_is_deleted_without_consent() {
    let mut losses = 0;
    for_each_scenario(|mut scenario, objects, random, seed| {
        let mut shown = BTreeSet::new();
        if random.bool() {
            shown.extend(
                scenario
                    .request()
                    .into_iter()
                    .flat_map(|request| request.items)
                    .map(|item| item.uid),
            );
            scenario.approve();
        }
        let allows = |object: &Object| object.annotation(DELETION).is_some();
        for id in deleted(&scenario) {
            let gone = deleted_with(&id, &objects);
            for object in gone.iter().filter(|object| DATA.contains(&object.kind())) {
                let is_covered = Owner::of(object).is_none() && allows(gone[0]);
                let has_consent = shown.contains(object.uid()) || allows(object) || is_covered;
                assert!(has_consent, "seed {seed}: {object:?} is deleted with {id}");
                losses += 1;
            }
        }
    });
    assert!(
        losses > 250,
        "the scenarios lose too little data to show anything: {losses}"
    );
}

#[test]
fn an_approval_deletes_nothing_that_is_kept_or_that_another_owner_has() {
    for_each_scenario(|mut scenario, objects, _, seed| {
        scenario.approve();
        let entries: BTreeMap<_, _> = scenario
            .entries
            .iter()
            .map(|entry| (&entry.id, entry))
            .collect();
        for id in deleted(&scenario) {
            assert_eq!(entries[&id].uid.as_ref(), Some(&id.name), "seed {seed}");
            for object in deleted_with(&id, &objects) {
                let entry = entries
                    .get(&object.id())
                    .filter(|entry| entry.uid.as_deref() == Some(object.uid()));
                let is_kept = entry.is_some_and(|entry| {
                    entry.keep.is_some() || scenario.world.declared.contains_key(&entry.id)
                });
                assert!(
                    !is_kept && Owner::of(object) != Some(them()),
                    "seed {seed}: {object:?} is deleted with {id}"
                );
            }
        }
    });
}

#[test]
fn making_an_input_unknown_never_adds_a_deletion() {
    let mut stopped = 0;
    for_each_scenario(|mut scenario, _, random, seed| {
        if random.bool() {
            scenario.approve();
        }
        let before = deleted(&scenario);
        for _ in 0..3 {
            let Some(id) = random
                .choice(&scenario.entries)
                .map(|entry| entry.id.clone())
            else {
                return;
            };
            let world = &scenario.world;
            let cascade = scenario.world.cascades([&id]).remove(0);
            // What only this candidate's search had found is not seen any more.
            let others = scenario
                .entries
                .iter()
                .map(|entry| &entry.id)
                .filter(|other| **other != id);
            let seen: BTreeSet<_> = world
                .cascades(others.clone())
                .into_iter()
                .flatten()
                .map(|node| &node.id)
                .chain(others)
                .collect();
            let mut hidden: Vec<_> = cascade
                .iter()
                .map(|node| node.id.clone())
                .filter(|id| !seen.contains(id))
                .collect();
            if random.bool() && !seen.contains(&id) {
                hidden.push(id.clone());
            }
            for id in &hidden {
                scenario.world.objects.remove(id);
            }
            scenario
                .world
                .unknown
                .insert(id.clone(), "no answer".into());

            let after = deleted(&scenario);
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
    for_each_scenario(|mut scenario, _, _, seed| {
        if scenario.policy == Policy::OwnerDeleted
            && scenario.entries.iter().all(|entry| entry.confirm.is_none())
        {
            assert_eq!(scenario.request(), None, "seed {seed}");
        }
        scenario.hold();
        scenario.approve();
        assert_eq!(scenario.request(), None, "seed {seed}");
    });
}

#[test]
fn the_order_of_the_candidates_makes_no_difference() {
    for_each_scenario(|mut scenario, _, random, seed| {
        let before = (
            deleted(&scenario),
            scenario.request().map(|request| request.id),
        );
        random.shuffle(&mut scenario.entries);
        assert_eq!(
            (
                deleted(&scenario),
                scenario.request().map(|request| request.id)
            ),
            before,
            "seed {seed}"
        );
    });
}
