//! For seeded random commits, `diff` says of each removed object what the controller then does.

use std::collections::BTreeMap;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use tandem_manifest::{Object, ObjectId};
use tandem_tests::{
    root::Root,
    sandbox::{Sandbox, eventually_eq, unique},
    tenant::{PROJECT, Tenant, claim, config_map, deletable},
};

use crate::review::fixture::{items, tenant_engine, text};

const SEEDS: u64 = 4;

/// Objects in `shared` and in a Namespace of their own, and those of them that a commit leaves.
fn random_commit(seed: u64, shared: &str, keep: (&str, &str)) -> (Vec<Object>, Vec<Object>) {
    let mut rng = Rng::with_seed(seed);
    let own = unique("own");
    let named = |api_version: &str, kind: &str, name: &str| {
        json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name},
        })
    };
    let mut all = vec![named("v1", "Namespace", &own)];
    for index in 0..rng.usize(8..30) {
        let name = format!("object-{index}");
        let mut object = match rng.u8(..8) {
            0 => claim(&name),
            1 => named("v1", "Secret", &name),
            2 => named("rbac.authorization.k8s.io/v1", "Role", &name),
            3 => named("v1", "LimitRange", &name),
            _ => config_map(&name, "1"),
        };
        object["metadata"]["namespace"] = json!(if rng.u8(..4) == 0 { &own } else { shared });
        if rng.u8(..12) == 0 {
            object["metadata"]["annotations"][keep.0] = json!(keep.1);
        }
        all.push(object);
    }
    let mut all: Vec<_> = all
        .into_iter()
        .map(|it| Object(if rng.u8(..4) == 0 { deletable(it) } else { it }))
        .collect();
    // Every other commit drops the Namespace with all that is in it.
    let is_dropped =
        |it: &Object| seed.is_multiple_of(2) && (it.name() == own || it.namespace() == own);
    let stays = |it: &&Object| !is_dropped(it) && (it.id().is_namespace() || rng.u8(..3) == 0);
    let mut left: Vec<_> = all.iter().filter(stays).cloned().collect();
    let mut anchor = Object(config_map("anchor", "1"));
    anchor.set_namespace(shared);
    all.push(anchor.clone());
    left.push(anchor);
    (all, left)
}

fn file(objects: &[Object]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{}\n", object.0))
        .collect()
}

fn names_it(listed: &Value, id: &ObjectId) -> bool {
    listed["kind"] == id.kind && listed["name"] == id.name
}

/// By removed object, `delete`, `hold` or `release`.
type Actions = BTreeMap<ObjectId, String>;

fn predicted_actions(report: &Value, removed: &[ObjectId]) -> Actions {
    let action = |id: &ObjectId| {
        let has_it = |group: &&Value| {
            items(&group["objects"])
                .iter()
                .any(|listed| names_it(listed, id))
        };
        items(&report["changes"])
            .iter()
            .find(has_it)
            .map_or("nothing", |group| text(&group["action"]))
            .to_owned()
    };
    removed.iter().map(|id| (id.clone(), action(id))).collect()
}

async fn done(cluster: &Sandbox, owner: &Object, removed: &[ObjectId]) -> Result<Actions> {
    let mut actions = Actions::new();
    for id in removed {
        let is_held = owner
            .list("/status/heldDeletions/objects")
            .iter()
            .any(|listed| names_it(listed, id));
        let action = match cluster.find(&id.kind, &id.namespace, &id.name).await? {
            Some(live) if !live.is_terminating() && is_held => "hold",
            Some(live) if !live.is_terminating() => "release",
            _ => "delete",
        };
        actions.insert(id.clone(), action.into());
    }
    Ok(actions)
}

fn removed(all: &[Object], left: &[Object]) -> Vec<ObjectId> {
    all.iter()
        .filter(|object| !left.contains(object))
        .map(Object::id)
        .collect()
}

fn assert_each_action_came_up(seen: &[String]) {
    for action in ["delete", "hold", "release"] {
        assert!(
            seen.iter().any(|it| it == action),
            "no seed has an object to {action}"
        );
    }
}

#[tokio::test]
async fn roots_diff_equals_its_controller_with_and_without_a_cluster() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let mut seen = Vec::new();
    for seed in 0..SEEDS {
        let root = Root::start(cluster).await?;
        let (all, left) = random_commit(
            seed,
            &root.ns,
            ("client.lifecycle.config.k8s.io/deletion", "detach"),
        );
        root.sync(&[("all.yaml", &file(&all))]).await?;
        root.repo.write("all.yaml", file(&left));
        let removed = removed(&all, &left);
        let path = root.repo.path().to_string_lossy();
        let live = root
            .command(&["diff", &path, "-o", "json"])
            .await
            .exits(1)
            .json();
        let offline = root
            .command(&["diff", &path, "-o", "json", "--base", "HEAD"])
            .await
            .exits(1)
            .json();

        let actions = done(cluster, &root.sync(&[]).await?, &removed).await?;
        assert_eq!(predicted_actions(&live, &removed), actions, "seed {seed}");
        assert_eq!(
            predicted_actions(&offline, &removed),
            actions,
            "seed {seed}"
        );
        seen.extend(actions.into_values());
    }
    assert_each_action_came_up(&seen);
    Ok(())
}

#[tokio::test]
async fn the_tenant_engines_diff_equals_its_controller() -> Result<()> {
    let team = Tenant::start().await?;
    let mut seen = Vec::new();
    team.trust().await?;
    let cluster = team.cluster;
    let project = team.cluster.get("AppProject", &team.home, PROJECT).await?;
    for seed in 0..SEEDS {
        let name = cluster.namespace("random").await?;
        let (all, left) = random_commit(
            seed,
            &name,
            ("argocd.argoproj.io/sync-options", "Prune=false"),
        );
        let path = format!("{name}/all.yaml");
        let app = team.application(&name, json!({"destination": {"namespace": name}}));
        let commit = team.repo.write(&path, file(&all)).commit("Start");
        cluster.apply_object(&app).await?;
        team.wait_synced(&name, &commit).await?;

        team.repo
            .write(&path, file(&left))
            .write(".git/platform", file(&[project.clone(), app]));
        let flags = format!(
            "--platform .git/platform --checkout {}=. -n {} -o json",
            team.repo.url(),
            team.home
        );
        let report = tenant_engine(&team.repo, &format!("diff {flags}"))
            .await
            .exits(1)
            .json();
        let removed = removed(&all, &left);
        let commit = team.repo.commit("Remove some");
        team.wait(&name, |app| {
            app.text("/status/sync/revision") == commit && app.0["operation"].is_null()
        })
        .await?;
        let expected = predicted_actions(&report, &removed);
        let actions = async || {
            done(
                cluster,
                &cluster.get("Application", &team.home, &name).await?,
                &removed,
            )
            .await
        };
        eventually_eq(
            &format!("seed {seed} ends as predicted"),
            expected.clone(),
            actions,
        )
        .await;
        seen.extend(expected.into_values());
    }
    assert_each_action_came_up(&seen);
    Ok(())
}
