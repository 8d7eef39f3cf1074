//! What a prune or a cascading deletion must not delete.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    sandbox::{Engine, Fault, FaultProxy, unique},
    tenant::{Tenant, claim, config_map},
};

use crate::tenant::{
    deletion::cascading,
    faults::{definition, new_group, widget},
    hooks::{hook, wave},
    options::with_options,
    phase,
};

const CLAIM: &str = "PersistentVolumeClaim";

/// A new name, a Namespace of that name, and the claim `data` in it.
fn claim_apart() -> (String, Value, Value) {
    let name = unique("used");
    let mut data = claim("data");
    data["metadata"]["namespace"] = json!(name);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    (name, namespace, data)
}

/// Why an operation left the object called `name`.
fn skipped<'a>(state: &'a Object, name: &str) -> &'a str {
    let result = state
        .list("/syncResult/resources")
        .iter()
        .find(|it| it["name"] == name);
    result
        .filter(|it| it["status"] == "PruneSkipped")
        .and_then(|it| it["message"].as_str())
        .unwrap_or_default()
}

#[tokio::test]
async fn a_parents_deletion_leaves_a_namespace_in_which_its_child_leaves_something() -> Result<()> {
    let t = Tenant::start().await?;
    t.trust().await?;
    let (used, mut namespace, data) = claim_apart();
    namespace["metadata"]["annotations"] = json!({"tandem.gitops/deletion": "allowed"});
    t.stage(
        "child",
        &[config_map("a", "1"), with_options(data, "Delete=false")],
    );
    let child = t.cascading("child", json!({}));
    let mut slow = config_map("slow", "1");
    slow["metadata"]["finalizers"] = json!(["example.com/slow"]);
    let commit = t.push("retired", &[namespace, wave(slow, "1"), wave(child.0, "2")]);
    cascading(&t, "retired").await?;
    t.wait_synced("child", &commit).await?;

    t.cluster.delete("Application", &t.home, "retired").await?;
    t.cluster
        .wait("ConfigMap", &t.namespace, "slow", Object::is_terminating)
        .await?;
    t.cluster
        .merge(
            "ConfigMap",
            &t.namespace,
            "slow",
            json!({"metadata": {"finalizers": null}}),
        )
        .await?;
    t.cluster
        .wait_gone("Application", &t.home, "retired")
        .await?;
    assert!(!t.cluster.get(CLAIM, &used, "data").await?.is_terminating());
    assert!(
        !t.cluster
            .get("Namespace", "", &used)
            .await?
            .is_terminating()
    );
    Ok(())
}

#[tokio::test]
async fn a_prune_leaves_a_namespace_in_which_a_pruned_child_leaves_something() -> Result<()> {
    let t = Tenant::start().await?;
    t.trust().await?;
    let (used, mut namespace, data) = claim_apart();
    t.stage("child", &[data]);
    namespace["metadata"]["annotations"] = json!({"tandem.gitops/deletion": "allowed"});
    let commit = t.push(
        "pruning",
        &[
            namespace,
            config_map("a", "1"),
            t.application("child", json!({})).0,
        ],
    );
    t.app("pruning", json!({})).await?;
    t.wait_synced("child", &commit).await?;

    t.push("pruning", &[config_map("a", "1")]);
    t.cluster.wait_gone("Application", &t.home, "child").await?;
    t.wait_condition(
        "pruning",
        "SyncHeldWarning",
        &format!("{CLAIM} {used}/data"),
    )
    .await?;
    assert!(
        !t.cluster
            .get("Namespace", "", &used)
            .await?
            .is_terminating()
    );
    Ok(())
}

#[tokio::test]
async fn a_parents_deletion_leaves_the_namespace_of_a_child_that_moves_to_a_set() -> Result<()> {
    let t = Tenant::start().await?;
    t.trust().await?;
    let (used, namespace, data) = claim_apart();
    t.stage("child", &[data]);
    t.stage("other", &[config_map("a", "1")]);
    let child = t.cascading("child", json!({}));
    let template = json!({
        "metadata": {"name": "{{name}}"},
        "spec": t.application("other", json!({})).0["spec"],
    });
    let commit = t.push("dissolved", &[namespace, wave(child.0, "1")]);
    cascading(&t, "dissolved").await?;
    t.wait_synced("child", &commit).await?;
    let before = t.cluster.get(CLAIM, &used, "data").await?;

    // The new child will have another folder, so none of its objects protects the Namespace.
    let spec =
        json!({"generators": [{"list": {"elements": [{"name": "child"}]}}], "template": template});
    t.cluster
        .apply_object(&t.argo("ApplicationSet", "fleet", spec))
        .await?;
    t.cluster
        .delete("Application", &t.home, "dissolved")
        .await?;
    t.wait_for("child", "/metadata/ownerReferences/0/name", "fleet")
        .await?;
    t.cluster
        .wait_gone("Application", &t.home, "dissolved")
        .await?;
    assert!(
        !t.cluster
            .get("Namespace", "", &used)
            .await?
            .is_terminating()
    );
    assert_eq!(
        t.cluster.get(CLAIM, &used, "data").await?.uid(),
        before.uid()
    );
    Ok(())
}

#[tokio::test]
async fn a_prune_leaves_what_has_moved_to_a_neighbour_that_is_refused_or_broken() -> Result<()> {
    let t = Tenant::start().await?;
    t.stage("new", &[config_map("b", "1")]);
    let commit = t.push(
        "old",
        &[
            config_map("a", "1"),
            config_map("moved", "1"),
            claim("data"),
        ],
    );
    for app in ["old", "new"] {
        t.app(app, json!({})).await?;
        t.wait_synced(app, &commit).await?;
    }
    let uids = async || {
        anyhow::Ok(
            [
                t.get("ConfigMap", "moved").await?,
                t.get(CLAIM, "data").await?,
            ]
            .map(|it| it.uid().to_owned()),
        )
    };
    let before = uids().await?;
    let mut outside = config_map("outside", "1");
    outside["metadata"]["namespace"] = "elsewhere".into();
    t.stage("new", &[config_map("moved", "1"), outside]);
    t.push("old", &[config_map("a", "1"), claim("data")]);
    assert!(
        skipped(&t.sync("old", json!({"prune": true})).await?, "moved").contains("Application new")
    );

    t.stage("old", &[config_map("a", "1")])
        .write("new/all.yaml", "data: [")
        .commit("Move the claim with a typo");
    t.wait_held("old", &["PersistentVolumeClaim/data"]).await?;
    t.wait_synced(
        "new",
        &t.push("new", &[config_map("moved", "1"), claim("data")]),
    )
    .await?;
    assert!(uids().await? == before && !t.get(CLAIM, "data").await?.is_terminating());
    Ok(())
}

#[tokio::test]
async fn an_invalid_application_keeps_its_neighbour_from_deleting_its_namespace_and_crd()
-> Result<()> {
    let mut t = Tenant::start().await?;
    t.trust().await?;
    let own = unique("own");
    let group = new_group(&t).await?;
    let crd = definition(&group, "Namespaced");
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": own}});
    t.stage("user", &[widget(&group, "one")]);
    let commit = t.push(
        "landlord",
        &[namespace, crd.0.clone(), config_map("a", "1")],
    );
    t.app("landlord", json!({})).await?;
    t.wait_synced("landlord", &commit).await?;
    t.app("user", json!({"destination": {"namespace": own}}))
        .await?;
    t.wait_synced("user", &commit).await?;

    t.patch(
        "user",
        json!({"spec": {"syncPolicy": {"syncOptions": ["Prune=flase"]}}}),
    )
    .await?;
    t.wait_condition("user", "InvalidSpecError", "flase")
        .await?;
    t.push("landlord", &[config_map("a", "1")]);
    for restarts in [false, true] {
        if restarts {
            t.patch(
                "user",
                json!({
                    "spec": {
                        "destination": {"server": "", "name": "in-clutser", "namespace": "typo"},
                    },
                }),
            )
            .await?;
            t.engine.restart().await?;
        }
        let state = t.sync("landlord", json!({"prune": true})).await?;
        for holder in [&own, crd.name()] {
            let expected =
                format!("ignored (deleting it would delete Widget {own}/one of Application user)");
            assert_eq!(skipped(&state, holder), expected);
        }
    }
    Ok(t.cluster
        .get(&format!("Widget.{group}"), &own, "one")
        .await
        .map(drop)?)
}

#[tokio::test]
async fn a_hook_that_holds_data_is_deleted_only_with_an_opt_in() -> Result<()> {
    let t = Tenant::start().await?;
    t.trust().await?;
    let group = new_group(&t).await?;
    let helm_hook = |mut object: Value, policy: &str| {
        object["metadata"]["annotations"]["helm.sh/hook"] = json!("pre-install");
        object["metadata"]["annotations"]["helm.sh/hook-delete-policy"] = json!(policy);
        object
    };
    // A claim with no volume never becomes healthy, and a hook must.
    let volume = |name: &str, policy: &str| {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": "/data"},
            // Otherwise another test's claim would be bound to it.
            "storageClassName": name,
        });
        helm_hook(
            json!({
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": name},
                "spec": spec,
            }),
            policy,
        )
    };
    let [replaced, tidied, scratch] = ["replaced", "tidied", "scratch"].map(unique);
    let mut allowed = volume(&scratch, "hook-succeeded");
    allowed["metadata"]["annotations"]["tandem.gitops/deletion"] = json!("allowed");
    let crd = helm_hook(definition(&group, "Namespaced").0, "before-hook-creation");
    let hooks = [
        crd,
        volume(&replaced, "before-hook-creation"),
        volume(&tidied, "hook-succeeded"),
        allowed,
    ];
    let push = |value| t.push("hooked", &[&hooks[..], &[config_map("a", value)]].concat());
    let commit = push("1");
    t.app("hooked", json!({})).await?;
    t.wait_synced("hooked", &commit).await?;
    t.cluster
        .wait_gone("PersistentVolume", "", &scratch)
        .await?;
    let mut protected = Object(widget(&group, "one"));
    protected
        .metadata_mut()
        .insert("namespace".into(), json!(t.namespace));
    t.cluster.apply_object(&protected).await?;
    let uids = async || {
        let volume = async |name| t.cluster.get("PersistentVolume", "", name).await;
        let all = [
            t.get(&format!("Widget.{group}"), "one").await?,
            volume(&replaced).await?,
            volume(&tidied).await?,
        ];
        anyhow::Ok(all.map(|it| (it.uid().to_owned(), it.is_terminating())))
    };
    let before = uids().await?;
    t.wait_synced("hooked", &push("2")).await?;
    assert!(uids().await? == before && before.iter().all(|(_, is_terminating)| !is_terminating));
    Ok(())
}

#[tokio::test]
async fn a_renamed_application_takes_over_the_objects_and_hooks_that_the_old_one_would_delete()
-> Result<()> {
    let t = Tenant::start().await?;
    let moved = t.git.repo("moved");
    t.project("team", json!({"sourceRepos": [t.repo.url(), moved.url()]}))
        .await?;
    let objects = [
        claim("data"),
        config_map("a", "1"),
        hook("migrate", "work", "PreSync"),
    ];
    t.push(
        "old",
        &[&objects[..], &[config_map("dropped", "1")]].concat(),
    );
    cascading(&t, "old").await?;
    let uids = async || {
        anyhow::Ok(
            [t.get(CLAIM, "data").await?, t.get("Job", "migrate").await?]
                .map(|it| it.uid().to_owned()),
        )
    };
    let before = uids().await?;

    // The new Application cannot read its sources until the old one's deletion has begun.
    let text: String = objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect();
    let commit = moved.write("new/all.yaml", text).commit("Move in");
    moved.hang();
    t.app("new", json!({"source": {"repoURL": moved.url()}}))
        .await?;
    t.cluster.delete("Application", &t.home, "old").await?;
    t.wait("old", |app| {
        app.text("/status/deletionState/message")
            .contains("Application new to read")
    })
    .await?;
    moved.recover();
    t.wait_synced("new", &commit).await?;
    t.cluster.wait_gone("Application", &t.home, "old").await?;
    let after = uids().await?;
    assert!(after[0] == before[0] && after[1] != before[1]);
    assert_eq!(
        Owner::of(&t.get(CLAIM, "data").await?),
        Some(Owner::App("new".into()))
    );
    assert_eq!(t.find("ConfigMap", "dropped").await?, None);
    Ok(())
}

#[tokio::test]
async fn another_applications_hook_refuses_a_sync_before_its_first_write() -> Result<()> {
    let t = Tenant::start().await?;
    let smoke = hook("smoke", "work", "PostSync");
    t.stage(
        "second",
        &[
            config_map("b", "1"),
            hook("migrate", "work", "PreSync"),
            smoke.clone(),
        ],
    );
    let commit = t.push("first", &[config_map("a", "1"), smoke]);
    t.app("first", json!({})).await?;
    t.wait_synced("first", &commit).await?;
    t.app("second", json!({})).await?;
    t.wait_condition("second", "SyncError", "Application first")
        .await?;
    assert_eq!(
        (
            t.find("Job", "migrate").await?,
            t.find("ConfigMap", "b").await?
        ),
        (None, None)
    );
    t.wait_synced("second", &t.push("first", &[config_map("a", "1")]))
        .await
        .map(drop)
}

#[tokio::test]
async fn what_a_chart_leaves_out_while_an_api_is_silent_is_not_pruned() -> Result<()> {
    let mut t = Tenant::start().await?;
    let group = crate::tenant::faults::widgets(&t).await?;
    let optional = format!(
        "{{{{ if .Capabilities.APIVersions.Has \"{group}/v1/Widget\" }}}}\n{}\n{{{{ end }}}}",
        widget(&group, "one")
            .to_string()
            .replace('{', "{ ")
            .replace('}', " }")
    );
    t.repo.write(
        "web/Chart.yaml",
        "{apiVersion: v2, name: web, version: 1.0.0}",
    );
    t.repo
        .write("web/templates/map.yaml", config_map("a", "1").to_string());
    let commit = t
        .repo
        .write("web/templates/widget.yaml", optional)
        .commit("Add a chart");
    t.app("web", json!({})).await?;
    assert_eq!(
        t.wait_synced("web", &commit)
            .await?
            .list("/status/resources")
            .len(),
        2
    );

    t.engine.terminate().await?;
    let proxy = FaultProxy::start(&t.access).await?;
    let path = format!("/apis/{group}/");
    proxy.always(Fault::Status(503), move |call| {
        call.resource.is_empty() && call.uri.starts_with(&path)
    });
    t.engine = Engine::tenant(proxy.access(), &["--namespace", &t.home]).await?;
    t.wait_for("web", "/status/resources/1/requiresPruning", true)
        .await?;
    proxy.heal();
    let state = t.sync("web", json!({"prune": true})).await?;
    // Another test's new CRD makes the engine read the APIs again, and the chart then has the
    // object back.
    let is_back = state
        .list("/syncResult/resources")
        .iter()
        .any(|it| it["name"] == "one" && it["status"] == "Synced");
    assert!(
        phase(&state) == "Succeeded"
            && (is_back || skipped(&state, "one").contains("did not answer")),
        "{}",
        state.0
    );
    t.get(&format!("Widget.{group}"), "one").await.map(drop)
}
