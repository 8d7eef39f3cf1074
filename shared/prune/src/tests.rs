//! The rules, case by case.

use serde_json::json;
use tandem_manifest::{Object, Owner};

use crate::{Batch, Node, Policy, Verdict, fixture::*};

fn map(name: &str) -> Object {
    object("ConfigMap", name)
}

fn maps(prefix: &str, count: usize) -> Vec<Object> {
    (0..count)
        .map(|index| map(&format!("{prefix}-{index}")))
        .collect()
}

#[test]
fn data_is_held_in_a_prune_retained_when_its_owner_is_deleted_and_deleted_if_allowed() {
    let database = object("Database", "db");
    let set = object("StatefulSet", "db-set");
    let retention = json!({
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [{}],
    });
    for (candidate, others) in [
        (claim("data"), vec![]),
        (object("PersistentVolume", "disk"), vec![]),
        (namespace(), vec![]),
        (crd(), vec![]),
        (object("Secret", "generated"), vec![]),
        (object("SQLInstance", "orders"), vec![]),
        (
            with(
                "spec",
                json!({"compositionRef": {}}),
                object("Widget", "composite"),
            ),
            vec![],
        ),
        (with("spec", retention, set.clone()), vec![]),
        (database.clone(), vec![owned_by(&database, claim("data"))]),
        (
            database.clone(),
            vec![owned_by(&database, object("Secret", "password"))],
        ),
        (
            database.clone(),
            vec![owned_by(&database, object("SQLInstance", "orders"))],
        ),
        (
            database.clone(),
            vec![
                owned_by(&database, set.clone()),
                owned_by(&set, claim("data")),
            ],
        ),
        (map("anchor"), vec![owned_by(&map("anchor"), claim("data"))]),
    ] {
        let scenario = Scenario::new([candidate.clone()], others.clone());
        assert_eq!(scenario.outcome(), "hold", "{candidate:?} with {others:?}");
        assert_eq!(
            scenario.under(Policy::OwnerDeleted).outcome(),
            "retain",
            "{candidate:?} with {others:?}"
        );
        assert_eq!(
            Scenario::new([allowed(candidate)], others)
                .under(Policy::OwnerDeleted)
                .outcome(),
            "delete"
        );
    }
}

#[test]
fn what_can_be_recreated_is_not_data() {
    let sealed = object("SealedSecret", "sealed");
    let pod = object("Pod", "pod");
    let web = object("Deployment", "web");
    let database = object("Database", "db");
    let copied = annotated(
        "argocd.argoproj.io/sync-options",
        "Prune=false",
        object("ReplicaSet", "web-1"),
    );
    let mut terminating = owned_by(&database, claim("data"));
    terminating
        .metadata_mut()
        .insert("deletionTimestamp".into(), "2026-01-01T00:00:00Z".into());
    for (candidate, others) in [
        (
            sealed.clone(),
            vec![owned_by(&sealed, object("Secret", "unsealed"))],
        ),
        (
            web.clone(),
            vec![
                owned_by(&web, pod.clone()),
                owned_by(&pod, claim("scratch")),
                owned_by(&web, copied),
            ],
        ),
        (
            annotated(
                "kubernetes.io/service-account.name",
                "ci",
                object("Secret", "token"),
            ),
            vec![],
        ),
        (
            with(
                "spec",
                json!({"volumeClaimTemplates": [{}]}),
                object("StatefulSet", "db"),
            ),
            vec![claim("data-db-0")],
        ),
        (
            database.clone(),
            vec![allowed(owned_by(&database, claim("cache"))), terminating],
        ),
    ] {
        assert_eq!(
            Scenario::new([candidate.clone()], others).outcome(),
            "delete",
            "{candidate:?}"
        );
    }
}

#[test]
fn a_secret_is_data_only_for_a_value_that_its_manifest_lacks() {
    let secret = |data| with("data", data, object("Secret", "login"));
    let manifest = [secret(json!({"user": "YQ==", "token": ""}))];
    for (live, manifests, is_data) in [
        (json!({"user": "YQ==", "token": ""}), &manifest[..], false),
        (json!({"user": "YQ=="}), &manifest[..], false),
        (
            json!({"user": "YQ==", "token": "Yg=="}),
            &manifest[..],
            true,
        ),
        (
            json!({"user": "YQ==", "added": "Yg=="}),
            &manifest[..],
            true,
        ),
        (json!({"user": "YQ=="}), &[], true),
        (json!(null), &[], false),
    ] {
        assert_eq!(
            Node::of_managed(&secret(live.clone()), manifests)
                .data
                .is_some(),
            is_data,
            "{live}"
        );
    }
}

#[test]
fn an_object_is_ours_only_if_its_uid_and_ownership_markers_match() {
    let scenario = || Scenario::new([map("a")], []);
    assert_eq!(
        scenario()
            .entry("a", |entry| entry.uid = Some("older".into()))
            .outcome(),
        "forget"
    );
    assert_eq!(
        scenario()
            .entry("a", |entry| entry.marked_owner = Some(them()))
            .outcome(),
        "forget"
    );
    assert_eq!(
        scenario().world(|world| world.objects.clear()).outcome(),
        "forget"
    );
    assert_eq!(
        scenario().entry("a", |entry| entry.uid = None).outcome(),
        "delete"
    );
}

#[test]
fn an_untracked_object_needs_approval_even_if_it_allows_deletion() {
    let mut scenario =
        Scenario::new([allowed(map("a"))], []).entry("a", |entry| entry.is_untracked = true);
    assert_eq!(
        [
            scenario.outcome(),
            scenario.clone().under(Policy::OwnerDeleted).outcome()
        ],
        ["hold", "retain"]
    );
    scenario.approve();
    assert_eq!(scenario.outcome(), "delete");
}

#[test]
fn a_namespace_or_crd_is_retained_if_any_of_its_contents_must_be_kept() {
    let detached = annotated(
        "client.lifecycle.config.k8s.io/deletion",
        "detach",
        object("Widget", "w"),
    );
    let protected = annotated(
        "argocd.argoproj.io/sync-options",
        "Replace=true, Delete=false",
        object("Widget", "w"),
    );
    for container in [allowed(namespace()), allowed(crd())] {
        let with_content = |content: &Object| Scenario::new([container.clone()], [content.clone()]);
        let plain = object("Widget", "w");
        let theirs = managed_by(&them(), object("Widget", "w"));
        let declared_by =
            |owner: Owner| Scenario::new([container.clone()], []).declaring(&plain, owner);
        for (scenario, expected) in [
            (with_content(&plain), "delete"),
            (with_content(&detached), "retain"),
            (with_content(&protected), "retain"),
            (
                with_content(&theirs).world(|world| world.inventories = [them()].into()),
                "retain",
            ),
            // What a deleted Application left behind.
            (with_content(&theirs), "hold"),
            (declared_by(us()), "retain"),
            (declared_by(them()), "retain"),
            (
                Scenario::new([container.clone(), plain.clone()], [])
                    .entry("w", |entry| entry.keep = Some("why".into())),
                "retain retain",
            ),
        ] {
            assert_eq!(
                scenario.outcome(),
                expected,
                "{:?}",
                scenario.world.objects.keys()
            );
        }
    }
    let other_kind = managed_by(&them(), object("Database", "db"));
    assert_eq!(
        Scenario::new([allowed(crd())], [other_kind]).outcome(),
        "delete"
    );
}

#[test]
fn allowing_a_namespace_covers_what_was_made_in_it_but_no_manifests_data() {
    assert_eq!(
        Scenario::new([allowed(namespace())], [claim("by-hand")]).outcome(),
        "delete"
    );
    assert_eq!(
        Scenario::new([allowed(namespace()), claim("data")], []).outcome(),
        "hold hold"
    );
    assert_eq!(
        Scenario::new([allowed(namespace()), allowed(claim("data"))], []).outcome(),
        "delete delete"
    );
    assert_eq!(
        Scenario::new([allowed(namespace())], [managed_by(&us(), claim("hook"))]).outcome(),
        "hold"
    );
    let owner_deleted = Scenario::new([allowed(namespace()), claim("data"), map("a")], [])
        .under(Policy::OwnerDeleted);
    assert_eq!(owner_deleted.outcome(), "retain retain delete");
}

#[test]
fn a_held_namespace_keeps_its_contents_and_limits_but_not_its_grants() {
    let contents = || {
        [
            map("a"),
            allowed(map("b")),
            allowed(object("NetworkPolicy", "deny")),
            object("RoleBinding", "team"),
        ]
    };
    let scenario = Scenario::new([namespace()].into_iter().chain(contents()), []);
    assert_eq!(scenario.outcome(), "hold hold delete hold delete");
    let in_use = scenario.declaring(&map("stays"), them());
    assert_eq!(in_use.outcome(), "retain delete delete hold delete");
    assert_eq!(
        Scenario::new([crd(), object("Widget", "w"), object("Database", "db")], []).outcome(),
        "hold hold delete"
    );
}

#[test]
fn what_a_held_object_depends_on_is_held_too() {
    let scenario = Scenario::new([claim("data"), map("a"), map("b"), map("c")], []);
    let scenario = scenario
        .entry("data", |entry| entry.depends_on = vec![map("a").id()])
        .entry("a", |entry| entry.depends_on = vec![map("b").id()]);
    assert_eq!(scenario.outcome(), "hold hold hold delete");
}

#[test]
fn a_namespace_waits_for_the_applications_that_are_deleted_with_it() {
    let offboarding = |namespace: Object| {
        let candidates = [
            namespace,
            allowed(object("NetworkPolicy", "deny")),
            object("Application", "them"),
        ];
        Scenario::new(candidates, [managed_by(&them(), claim("data"))])
            .world(|world| world.inventories = [them()].into())
    };
    assert_eq!(
        offboarding(allowed(namespace())).outcome(),
        "wait wait delete"
    );
    let mut scenario = offboarding(namespace());
    assert_eq!(scenario.outcome(), "hold hold delete");
    scenario.approve();
    assert_eq!(scenario.outcome(), "wait wait delete");

    scenario.entries.pop();
    assert_eq!(scenario.outcome(), "retain delete");
    scenario.world.inventories.clear();
    assert_eq!(scenario.outcome(), "delete delete");
}

#[test]
fn what_cannot_be_read_waits_and_what_may_not_be_listed_is_held() {
    let unknown = |scenario: Scenario, id: Object| {
        scenario.world(|world| {
            world.unknown.insert(id.id(), "no answer".into());
        })
    };
    let scenario = || {
        Scenario::new(
            [
                allowed(namespace()),
                map("a"),
                object("RoleBinding", "team"),
            ],
            [],
        )
    };
    assert_eq!(
        unknown(scenario(), namespace()).outcome(),
        "wait wait delete"
    );
    assert_eq!(
        unknown(scenario(), map("a"))
            .world(|world| {
                world.objects.remove(&map("a").id());
            })
            .outcome(),
        "wait wait delete"
    );

    let database = allowed(object("Database", "db"));
    let mut scenario = Scenario::new([database.clone()], []).world(|world| {
        world
            .unlisted
            .insert(database.id(), ["claims".into()].into());
    });
    let Verdict::NeedsApproval(why) = &scenario.verdicts()[&database.id()] else {
        panic!("not held")
    };
    assert!(why.to_string().contains("list claims"));
    scenario.approve();
    assert_eq!(scenario.outcome(), "delete");
}

#[test]
fn another_owner_that_declares_an_object_adopts_it_even_if_it_is_held() {
    let mut scenario = Scenario::new([claim("data")], []);
    scenario.hold();
    assert_eq!(
        scenario.declaring(&claim("data"), them()).outcome(),
        "retain"
    );
}

#[test]
fn large_batches() {
    for (batch, lost, survivors, is_held) in [
        (Batch::RootSync(3), 9, 3, false),
        (Batch::RootSync(30), 10, 30, false),
        (Batch::RootSync(29), 10, 29, true),
        (Batch::RootSync(500), 10, 29, true),
        (Batch::RootSync(0), 1, 0, true),
        (Batch::RootSync(1), 1, 0, false),
        (Batch::RootSync(4), 4, 0, true),
        (Batch::Application(1), 39, 1, true),
        (Batch::Application(0), 9, 0, false),
        (Batch::Application(30), 10, 30, false),
        (Batch::Application(29), 10, 29, true),
        (Batch::Application(40), 40, 0, false),
        (Batch::Application(31), 40, 0, false),
        (Batch::Application(30), 40, 0, true),
        (Batch::ApplicationSet(4), 2, 0, false),
        (Batch::ApplicationSet(3), 2, 0, true),
        (Batch::Unlimited, 40, 0, false),
    ] {
        let mut scenario = Scenario::new(maps("old", lost), []).under(Policy::Prune(batch));
        for entry in &mut scenario.entries {
            entry.survivors = survivors;
        }
        assert_eq!(
            scenario.request().map(|request| request.items.len()),
            is_held.then_some(lost),
            "{batch:?} {lost}"
        );
    }
}

#[test]
fn config_maps_that_replace_each_other_never_count() {
    let hashed = |stem: usize, hash: &str| map(&format!("dashboard{stem}-{hash}"));
    let scenario = |more: usize, batch| {
        let old = (0..20).flat_map(|stem| [hashed(stem, "5tg9k8bhmf"), hashed(stem, "0a1b2c3d")]);
        let mut scenario =
            Scenario::new(old.chain(maps("plain", more)), []).under(Policy::Prune(batch));
        scenario
            .world
            .declared
            .extend((0..20).map(|stem| (hashed(stem, "7dh24cfgtm").id(), us())));
        for entry in &mut scenario.entries {
            entry.survivors = 1;
        }
        scenario
    };
    for batch in [Batch::Application(21), Batch::RootSync(21)] {
        assert_eq!(scenario(9, batch).request(), None);
        let held = scenario(10, batch).request().unwrap().items;
        assert!(
            held.len() == 10 && held.iter().all(|item| item.id.name.starts_with("plain")),
            "{batch:?}"
        );
    }
    let unreplaced = scenario(0, Batch::Application(1)).world(|world| world.declared.clear());
    assert_eq!(unreplaced.request().unwrap().items.len(), 40);
}

#[test]
fn a_hold_outlasts_later_commits_and_does_not_spread_to_their_deletions() {
    let mut scenario =
        Scenario::new(maps("old", 12), []).under(Policy::Prune(Batch::Application(1)));
    scenario.hold();
    scenario.policy = Policy::Prune(Batch::Application(100));
    let later = Scenario::new([map("later")], []);
    scenario.entries.extend(later.entries);
    scenario.world.objects.extend(later.world.objects);
    assert_eq!(scenario.outcome(), "hold ".repeat(12) + "delete");
    for entry in &mut scenario.entries {
        entry.allows_deletion = true;
    }
    assert_eq!(scenario.request(), None);
}

#[test]
fn an_approval_lists_all_that_is_deleted_and_covers_nothing_newer() {
    let database = object("Database", "db");
    let web = object("Deployment", "web");
    let others = [
        database.clone(),
        owned_by(&database, claim("data")),
        web.clone(),
        owned_by(&web, object("Pod", "web-1")),
    ];
    let mut scenario = Scenario::new([namespace()], others);
    let request = scenario.request().unwrap();
    assert_eq!(
        Vec::from_iter(request.items.iter().map(|item| &item.id.name)),
        ["shop", "data", "web", "db"]
    );

    scenario.approve();
    scenario.add(&owned_by(&web, object("Pod", "web-2")));
    scenario.add(&object("Lease", "leader"));
    scenario.world.objects.remove(&web.id());
    assert_eq!(scenario.outcome(), "delete");
    scenario.add(&map("newer"));
    let later = scenario.request().unwrap();
    assert!(later.id != request.id && !request.covers(&later) && later.covers(&later));
}

#[test]
fn a_confirmation_is_required_even_when_the_owner_is_deleted() {
    let scenario = Scenario::new([claim("data"), map("a")], [])
        .entry("data", |entry| entry.confirm = Some("why".into()));
    let mut scenario = scenario.under(Policy::OwnerDeleted);
    assert_eq!(scenario.outcome(), "hold delete");
    scenario.approve();
    assert_eq!(scenario.outcome(), "delete delete");
}

#[test]
fn a_permit_outlasts_a_new_version_but_not_a_new_protection() {
    let Verdict::Delete(permit) = &Scenario::new([map("a")], []).verdicts()[&map("a").id()] else {
        panic!("not deleted")
    };
    let mut later = managed_by(&us(), map("a"));
    later
        .metadata_mut()
        .insert("resourceVersion".into(), "2".into());
    assert_eq!(
        permit.renewed(Node::of(&later)).unwrap().object().version,
        "2"
    );
    assert_eq!(
        permit.renewed(Node::of(&annotated(
            "helm.sh/resource-policy",
            "keep",
            later
        ))),
        None
    );
}
