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
fn data_is_held_in_a_prune_retained_when_its_owner_goes_and_deleted_where_that_is_allowed() {
    let database = object("Database", "db");
    let set = object("StatefulSet", "db-set");
    let retention = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}, "volumeClaimTemplates": [{}]});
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
        let scene = Scene::new([candidate.clone()], others.clone());
        assert_eq!(scene.outcome(), "hold", "{candidate:?} with {others:?}");
        assert_eq!(
            scene.under(Policy::OwnerDeleted).outcome(),
            "retain",
            "{candidate:?} with {others:?}"
        );
        assert_eq!(
            Scene::new([allowed(candidate)], others)
                .under(Policy::OwnerDeleted)
                .outcome(),
            "delete"
        );
    }
}

#[test]
fn what_can_be_made_again_is_no_data() {
    let sealed = object("SealedSecret", "sealed");
    let pod = object("Pod", "pod");
    let web = object("Deployment", "web");
    let database = object("Database", "db");
    let copied = annotated(
        "argocd.argoproj.io/sync-options",
        "Prune=false",
        object("ReplicaSet", "web-1"),
    );
    let mut going = owned_by(&database, claim("data"));
    going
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
            vec![allowed(owned_by(&database, claim("cache"))), going],
        ),
    ] {
        assert_eq!(
            Scene::new([candidate.clone()], others).outcome(),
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
fn only_the_very_object_with_our_marks_is_ours() {
    let scene = || Scene::new([map("a")], []);
    assert_eq!(
        scene()
            .entry("a", |it| it.uid = Some("older".into()))
            .outcome(),
        "forget"
    );
    assert_eq!(
        scene().entry("a", |it| it.marks = Some(them())).outcome(),
        "forget"
    );
    assert_eq!(
        scene().world(|world| world.objects.clear()).outcome(),
        "forget"
    );
    assert_eq!(scene().entry("a", |it| it.uid = None).outcome(), "delete");
}

#[test]
fn a_stray_goes_only_with_an_approval_whatever_it_allows() {
    let mut scene = Scene::new([allowed(map("a"))], []).entry("a", |it| it.is_stray = true);
    assert_eq!(
        [
            scene.outcome(),
            scene.clone().under(Policy::OwnerDeleted).outcome()
        ],
        ["hold", "retain"]
    );
    scene.approve();
    assert_eq!(scene.outcome(), "delete");
}

#[test]
fn a_namespace_or_crd_stays_for_what_is_meant_to_stay() {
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
        let with_content = |content: &Object| Scene::new([container.clone()], [content.clone()]);
        let plain = object("Widget", "w");
        let theirs = marked(&them(), object("Widget", "w"));
        let declared_by = |owner: Owner| {
            Scene::new([container.clone()], [])
                .world(|it| drop(it.declared.insert(plain.id(), owner)))
        };
        for (scene, expected) in [
            (with_content(&plain), "delete"),
            (with_content(&detached), "retain"),
            (with_content(&protected), "retain"),
            (
                with_content(&theirs).world(|it| it.inventories = [them()].into()),
                "retain",
            ),
            // What an Application has left when it went.
            (with_content(&theirs), "hold"),
            (declared_by(us()), "retain"),
            (declared_by(them()), "retain"),
            (
                Scene::new([container.clone(), plain.clone()], [])
                    .entry("w", |it| it.keep = Some("why".into())),
                "retain retain",
            ),
        ] {
            assert_eq!(
                scene.outcome(),
                expected,
                "{:?}",
                scene.world.objects.keys()
            );
        }
    }
    let other_kind = marked(&them(), object("Database", "db"));
    assert_eq!(
        Scene::new([allowed(crd())], [other_kind]).outcome(),
        "delete"
    );
}

#[test]
fn allowing_a_namespace_covers_what_was_made_in_it_but_no_manifests_data() {
    assert_eq!(
        Scene::new([allowed(namespace())], [claim("by-hand")]).outcome(),
        "delete"
    );
    assert_eq!(
        Scene::new([allowed(namespace()), claim("data")], []).outcome(),
        "hold hold"
    );
    assert_eq!(
        Scene::new([allowed(namespace()), allowed(claim("data"))], []).outcome(),
        "delete delete"
    );
    assert_eq!(
        Scene::new([allowed(namespace())], [marked(&us(), claim("hook"))]).outcome(),
        "hold"
    );
    let going =
        Scene::new([allowed(namespace()), claim("data"), map("a")], []).under(Policy::OwnerDeleted);
    assert_eq!(going.outcome(), "retain retain delete");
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
    let scene = Scene::new([namespace()].into_iter().chain(contents()), []);
    assert_eq!(scene.outcome(), "hold hold delete hold delete");
    let in_use = scene.world(|it| drop(it.declared.insert(map("stays").id(), them())));
    assert_eq!(in_use.outcome(), "retain delete delete hold delete");
    assert_eq!(
        Scene::new([crd(), object("Widget", "w"), object("Database", "db")], []).outcome(),
        "hold hold delete"
    );
}

#[test]
fn what_a_held_object_depends_on_is_held_too() {
    let scene = Scene::new([claim("data"), map("a"), map("b"), map("c")], []);
    let scene = scene
        .entry("data", |it| it.depends_on = vec![map("a").id()])
        .entry("a", |it| it.depends_on = vec![map("b").id()]);
    assert_eq!(scene.outcome(), "hold hold hold delete");
}

#[test]
fn a_namespace_waits_for_the_applications_that_go_with_it() {
    let offboarding = |namespace: Object| {
        let candidates = [
            namespace,
            allowed(object("NetworkPolicy", "deny")),
            object("Application", "them"),
        ];
        Scene::new(candidates, [marked(&them(), claim("data"))])
            .world(|it| it.inventories = [them()].into())
    };
    assert_eq!(
        offboarding(allowed(namespace())).outcome(),
        "wait wait delete"
    );
    let mut scene = offboarding(namespace());
    assert_eq!(scene.outcome(), "hold hold delete");
    scene.approve();
    assert_eq!(scene.outcome(), "wait wait delete");

    scene.entries.pop();
    assert_eq!(scene.outcome(), "retain delete");
    scene.world.inventories.clear();
    assert_eq!(scene.outcome(), "delete delete");
}

#[test]
fn what_cannot_be_read_waits_and_what_may_not_be_listed_is_held() {
    let unknown = |scene: Scene, id: Object| {
        scene.world(|it| drop(it.unknown.insert(id.id(), "no answer".into())))
    };
    let scene = || {
        Scene::new(
            [
                allowed(namespace()),
                map("a"),
                object("RoleBinding", "team"),
            ],
            [],
        )
    };
    assert_eq!(unknown(scene(), namespace()).outcome(), "wait wait delete");
    assert_eq!(
        unknown(scene(), map("a"))
            .world(|it| drop(it.objects.remove(&map("a").id())))
            .outcome(),
        "wait wait delete"
    );

    let database = allowed(object("Database", "db"));
    let mut scene = Scene::new([database.clone()], [])
        .world(|it| drop(it.unlisted.insert(database.id(), ["claims".into()].into())));
    assert!(
        matches!(&scene.verdicts()[&database.id()], Verdict::NeedsApproval(why) if why.to_string().contains("list claims"))
    );
    scene.approve();
    assert_eq!(scene.outcome(), "delete");
}

#[test]
fn another_owner_that_declares_an_object_gets_it_even_from_a_hold() {
    let mut scene = Scene::new([claim("data")], []);
    scene.hold();
    assert_eq!(
        scene
            .world(|it| drop(it.declared.insert(claim("data").id(), them())))
            .outcome(),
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
        let mut scene = Scene::new(maps("old", lost), []).under(Policy::Prune(batch));
        scene
            .entries
            .iter_mut()
            .for_each(|entry| entry.survivors = survivors);
        assert_eq!(
            scene.request().map(|request| request.items.len()),
            is_held.then_some(lost),
            "{batch:?} {lost}"
        );
    }
}

#[test]
fn config_maps_that_replace_each_other_never_count() {
    let hashed = |stem: usize, hash: &str| map(&format!("dashboard{stem}-{hash}"));
    let scene = |more: usize, batch| {
        let old = (0..20).flat_map(|stem| [hashed(stem, "5tg9k8bhmf"), hashed(stem, "0a1b2c3d")]);
        let mut scene = Scene::new(old.chain(maps("plain", more)), []).under(Policy::Prune(batch));
        scene
            .world
            .declared
            .extend((0..20).map(|stem| (hashed(stem, "7dh24cfgtm").id(), us())));
        scene
            .entries
            .iter_mut()
            .for_each(|entry| entry.survivors = 1);
        scene
    };
    for batch in [Batch::Application(21), Batch::RootSync(21)] {
        assert_eq!(scene(9, batch).request(), None);
        let held = scene(10, batch).request().unwrap().items;
        assert!(
            held.len() == 10 && held.iter().all(|item| item.id.name.starts_with("plain")),
            "{batch:?}"
        );
    }
    let unreplaced = scene(0, Batch::Application(1)).world(|world| world.declared.clear());
    assert_eq!(unreplaced.request().unwrap().items.len(), 40);
}

#[test]
fn a_hold_outlasts_later_commits_and_does_not_spread_to_their_deletions() {
    let mut scene = Scene::new(maps("old", 12), []).under(Policy::Prune(Batch::Application(1)));
    scene.hold();
    scene.policy = Policy::Prune(Batch::Application(100));
    let later = Scene::new([map("later")], []);
    scene.entries.extend(later.entries);
    scene.world.objects.extend(later.world.objects);
    assert_eq!(scene.outcome(), "hold ".repeat(12) + "delete");
    scene
        .entries
        .iter_mut()
        .for_each(|entry| entry.is_allowed = true);
    assert_eq!(scene.request(), None);
}

#[test]
fn an_approval_names_all_that_goes_and_covers_nothing_newer() {
    let database = object("Database", "db");
    let web = object("Deployment", "web");
    let others = [
        database.clone(),
        owned_by(&database, claim("data")),
        web.clone(),
        owned_by(&web, object("Pod", "web-1")),
    ];
    let mut scene = Scene::new([namespace()], others);
    let request = scene.request().unwrap();
    assert_eq!(
        Vec::from_iter(request.items.iter().map(|item| &item.id.name)),
        ["shop", "data", "web", "db"]
    );

    scene.approve();
    scene.add(&owned_by(&web, object("Pod", "web-2")));
    scene.add(&object("Lease", "leader"));
    scene.world.objects.remove(&web.id());
    assert_eq!(scene.outcome(), "delete");
    scene.add(&map("newer"));
    let later = scene.request().unwrap();
    assert!(later.id != request.id && !request.covers(&later) && later.covers(&later));
}

#[test]
fn a_confirmation_is_asked_for_even_when_the_owner_goes() {
    let scene = Scene::new([claim("data"), map("a")], [])
        .entry("data", |it| it.confirm = Some("why".into()));
    let mut scene = scene.under(Policy::OwnerDeleted);
    assert_eq!(scene.outcome(), "hold delete");
    scene.approve();
    assert_eq!(scene.outcome(), "delete delete");
}

#[test]
fn a_permit_outlasts_a_new_version_but_not_a_new_protection() {
    let Verdict::Delete(permit) = &Scene::new([map("a")], []).verdicts()[&map("a").id()] else {
        panic!("not deleted")
    };
    let mut later = marked(&us(), map("a"));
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
