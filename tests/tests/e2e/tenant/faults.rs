//! Bad input and failing dependencies set a condition, delete nothing and delay nobody else.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Engine, Fault, FaultProxy, eventually_eq, unique},
    tenant::{ACCOUNT, Tenant, config_map},
};

use crate::tenant::{
    hooks::{no_retries, wave},
    options::with_options,
    writes,
};

pub fn definition(group: &str, scope: &str) -> Object {
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    Object(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": versions,
        },
    }))
}

pub async fn new_group(t: &Tenant) -> Result<String> {
    let group = format!("{}.example.com", unique("widgets"));
    t.grant(
        "",
        ACCOUNT,
        json!([{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]),
    )
    .await?;
    Ok(group)
}

/// Defines a namespaced kind that the team may write, and returns its group.
pub async fn widgets(t: &Tenant) -> Result<String> {
    let group = new_group(t).await?;
    t.cluster
        .apply_object(&definition(&group, "Namespaced"))
        .await?;
    Ok(group)
}

pub fn widget(group: &str, name: &str) -> Value {
    json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "Widget",
        "metadata": {"name": name},
        "spec": {"size": 1},
    })
}

#[tokio::test]
async fn a_bad_commit_deletes_nothing_and_the_last_good_one_stays_enforced() -> Result<()> {
    let mut t = Tenant::start().await?;
    let commit = t.push("web", &[config_map("a", "1"), config_map("b", "1")]);
    t.app("web", no_retries()).await?;
    t.wait_synced("web", &commit).await?;
    let audit = t.cluster.audit();
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "s"},
        "stringData": {"word": "hush-marker", "pin": 424242},
    });
    t.push("web", &[secret]);
    let app = t
        .wait_condition("web", "ComparisonError", "stringData.pin")
        .await?;
    let seen = [
        app.0.to_string(),
        t.engine.log(),
        json!(t.cluster.list("Event", &t.home).await?).to_string(),
    ]
    .concat();
    assert!(!seen.contains("hush-marker") && !seen.contains("424242"));
    let mut labelled = config_map("a", "1");
    labelled["metadata"]["labels"] = json!({"team": "a", "version": 2});
    t.push("web", &[labelled]);
    t.wait_condition("web", "ComparisonError", "labels.version")
        .await?;
    t.push(
        "web",
        &[
            config_map("a", "1"),
            wave(config_map("Not_a_name", "1"), "9"),
        ],
    );
    t.wait_condition("web", "SyncError", "Not_a_name").await?;
    t.repo
        .write("web/all.yaml", "kind: [")
        .commit("Break the file");
    t.wait_condition("web", "ComparisonError", "web/all.yaml:")
        .await?;
    t.app(
        "web",
        json!({"source": {"targetRevision": "no-such-branch"}}),
    )
    .await?;
    let app = t
        .wait_condition("web", "ComparisonError", "no-such-branch")
        .await?;
    assert_eq!(
        (app.text("/status/sync/status"), writes(&t, &audit)),
        ("Unknown", vec![])
    );

    t.repo.hang();
    t.engine.restart().await?;
    t.cluster.delete("ConfigMap", &t.namespace, "a").await?;
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "a", "/data/key", "1")
        .await?;
    let other = t.git.repo("other");
    let commit = other
        .write("other/c.yaml", config_map("c", "1").to_string())
        .commit("Add a map");
    t.project("team", json!({"sourceRepos": [t.repo.url(), other.url()]}))
        .await?;
    t.app("other", json!({"source": {"repoURL": other.url()}}))
        .await?;
    t.wait_synced("other", &commit).await?;
    t.get("ConfigMap", "b").await.map(drop)
}

#[tokio::test]
async fn a_slow_first_reconcile_does_not_undo_what_a_dead_engine_had_applied() -> Result<()> {
    let mut t = Tenant::start().await?;
    let commit = t.push("web", &[config_map("a", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    t.engine.terminate().await?;
    let commit = t.push("web", &[config_map("a", "2")]);
    t.cluster
        .merge(
            "ConfigMap",
            &t.namespace,
            "a",
            json!({"data": {"key": "2"}}),
        )
        .await?;

    // Longer than self-heal waits for a Git server that does not answer.
    let audit = t.cluster.audit();
    let proxy = FaultProxy::start(&t.access).await?;
    proxy.next(1, Fault::Delay(Duration::from_secs(11)), |call| {
        call.name.starts_with("tandem-inventory")
    });
    t.engine = Engine::tenant(proxy.access(), &["--namespace", &t.home]).await?;
    t.wait_synced("web", &commit).await?;
    assert_eq!(
        (proxy.injected().len(), writes(&t, &audit)),
        (1, vec!["patch a".into()])
    );
    Ok(())
}

#[tokio::test]
async fn an_invalid_object_gives_a_manual_application_a_condition_until_it_is_fixed() -> Result<()>
{
    let t = Tenant::start().await?;
    t.push("web", &[config_map("Not_a_name", "1")]);
    t.app("web", json!({"syncPolicy": null})).await?;
    t.sync("web", json!({})).await?;
    t.wait_condition("web", "SyncError", "Not_a_name").await?;
    let app = t
        .wait_for(
            "web",
            "/status/sync/revision",
            t.push("other", &[config_map("b", "1")]),
        )
        .await?;
    assert_eq!(app.text("/status/conditions/0/type"), "SyncError");
    t.push("web", &[config_map("a", "1")]);
    t.wait_for("web", "/status/conditions", Value::Null)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_kind_that_drops_out_of_discovery_is_not_pruned_and_affects_only_its_users() -> Result<()>
{
    let mut t = Tenant::start().await?;
    let group = new_group(&t).await?;
    let mut crd = definition(&group, "Cluster");
    t.cluster.apply_object(&crd).await?;
    t.project(
        "team",
        json!({"clusterResourceWhitelist": [{"group": group, "kind": "*"}]}),
    )
    .await?;
    let commit = t.push("web", &[widget(&group, "one"), config_map("a", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let audit = t.cluster.audit();
    let kind = format!("Widget.{group}");
    let uid = t.cluster.get(&kind, "", "one").await?.uid().to_owned();

    t.engine.kill();
    crd.0["spec"]["versions"][0]["served"] = json!(false);
    t.cluster
        .merge(
            "CustomResourceDefinition",
            "",
            crd.name(),
            json!({"spec": crd.0["spec"]}),
        )
        .await?;
    t.stage("plain", &[config_map("c", "1")]);
    let commit = t.push("web", &[widget(&group, "one"), config_map("b", "1")]);
    t.engine.restart().await?;
    t.app("plain", json!({})).await?;
    t.wait_condition("web", "ComparisonError", "has no kind Widget")
        .await?;
    t.wait_synced("plain", &commit).await?;
    assert_eq!(writes(&t, &audit), ["patch c"]);

    t.cluster
        .apply_object(&definition(&group, "Cluster"))
        .await?;
    t.wait_synced("web", &commit).await?;
    assert_eq!(
        (
            t.cluster.get(&kind, "", "one").await?.uid(),
            t.find("ConfigMap", "a").await?
        ),
        (&*uid, None)
    );
    Ok(())
}

#[tokio::test]
async fn a_kind_may_come_from_the_same_commit_or_later() -> Result<()> {
    let t = Tenant::start().await?;
    let own = new_group(&t).await?;
    let late = new_group(&t).await?;
    t.grant(
        "",
        ACCOUNT,
        json!([{"apiGroups": ["apiextensions.k8s.io"], "resources": ["*"], "verbs": ["*"]}]),
    )
    .await?;
    t.project(
        "team",
        json!({"clusterResourceWhitelist": [{"group": "apiextensions.k8s.io", "kind": "*"}]}),
    )
    .await?;
    let awaited = wave(
        with_options(widget(&late, "two"), "SkipDryRunOnMissingResource=true"),
        "9",
    );
    let commit = t.push(
        "kinds",
        &[
            widget(&own, "one"),
            wave(definition(&own, "Namespaced").0, "5"),
            awaited,
        ],
    );
    t.app("kinds", json!({})).await?;
    t.wait_operation("kinds", "Running", &format!("has no kind Widget in {late}"))
        .await?;
    t.get(&format!("Widget.{own}"), "one").await?;
    t.cluster
        .apply_object(&definition(&late, "Namespaced"))
        .await?;
    t.wait_synced("kinds", &commit).await.map(drop)
}

#[tokio::test]
async fn a_kind_that_cannot_be_listed_is_not_pruned_and_affects_only_its_users() -> Result<()> {
    let mut t = Tenant::start().await?;
    let group = widgets(&t).await?;
    t.stage("plain", &[config_map("c", "1")]);
    let commit = t.push("web", &[widget(&group, "one"), config_map("a", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    t.engine.terminate().await?;
    let audit = t.cluster.audit();
    let proxy = FaultProxy::start(&t.access).await?;
    proxy.always(Fault::Status(500), |call| call.resource == "widgets");
    let commit = t.push("web", &[config_map("a", "2")]);
    t.engine = Engine::tenant(proxy.access(), &["--namespace", &t.home]).await?;
    t.app("plain", json!({})).await?;
    t.wait_synced("plain", &commit).await?;
    t.wait_condition("web", "ComparisonError", "Widget").await?;
    t.wait_for("web", "/status/history/1/revision", &*commit)
        .await?;
    t.get(&format!("Widget.{group}"), "one").await?;
    let lists = audit
        .requests(t.access.user())
        .into_iter()
        .filter(|it| it.verb == "list" && !it.impersonated.is_empty());
    for list in lists {
        assert!(
            list.namespace == t.namespace && list.resource != "secrets",
            "{list:?}"
        );
        assert!(
            list.uri.contains("labelSelector=tandem.gitops") && list.uri.contains("limit="),
            "{list:?}"
        );
    }

    proxy.heal();
    t.cluster
        .wait_gone(&format!("Widget.{group}"), &t.namespace, "one")
        .await
}

#[tokio::test]
async fn a_permission_that_is_lost_is_named_and_its_return_needs_no_restart() -> Result<()> {
    let t = Tenant::start().await?;
    let commit = t.push("web", &[config_map("a", "1"), config_map("b", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    t.cluster
        .delete("RoleBinding", &t.namespace, "tandem:tenant-deployer")
        .await?;
    let account = t.cluster.service_account(&t.home, ACCOUNT).await?.client();
    eventually_eq("the permission is revoked", true, async || {
        Ok(account.get("ConfigMap", &t.namespace, "a").await.is_err())
    })
    .await;
    let commit = t.push("web", &[config_map("a", "2")]);
    t.wait_condition("web", "SyncError", "tenant-team\" cannot")
        .await?;
    t.get("ConfigMap", "b").await?;
    t.open(&t.namespace).await?;
    t.wait_synced("web", &commit).await?;
    assert_eq!(t.find("ConfigMap", "b").await?, None);
    Ok(())
}

#[tokio::test]
async fn the_default_branch_is_used_an_ambiguous_name_is_refused_and_scalars_match_kubectl()
-> Result<()> {
    let t = Tenant::start().await?;
    let group = widgets(&t).await?;
    let text = format!(
        "apiVersion: {group}/v1\nkind: Widget\nmetadata: {{name: one}}\nspec: {{mode: 0744, lit: \
         on}}\n"
    );
    let tagged = t.repo.write("web/all.yaml", &text).commit("Add a widget");
    t.repo
        .annotated_tag("v1")
        .git(&["branch", "--move", "trunk"]);
    let newer = t
        .repo
        .write("web/more.yaml", config_map("a", "1").to_string())
        .commit("Add a map");
    t.repo.git(&["branch", "v1"]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &newer).await?;
    assert_eq!(
        t.get(&format!("Widget.{group}"), "one").await?.0["spec"],
        json!({"mode": 484, "lit": true})
    );
    t.app("web", json!({"source": {"targetRevision": "v1"}}))
        .await?;
    t.wait_condition("web", "ComparisonError", "refs/tags/v1")
        .await?;
    t.get("ConfigMap", "a").await?;
    t.app("web", json!({"source": {"targetRevision": "refs/tags/v1"}}))
        .await?;
    t.wait_synced("web", &tagged).await.map(drop)
}

#[tokio::test]
async fn an_application_that_arrives_before_its_project_is_not_refused() -> Result<()> {
    let mut t = Tenant::start().await?;
    t.push("web", &[config_map("a", "1")]);
    t.project("narrow", json!({"sourceRepos": []})).await?;
    t.engine.terminate().await?;
    for project in ["new", "narrow"] {
        let proxy = FaultProxy::start(&t.access).await?;
        proxy.always(Fault::Hold, |call| {
            call.verb == "watch" && call.resource == "appprojects"
        });
        proxy.next(1, Fault::Delay(Duration::ZERO), |call| {
            call.verb == "get" && call.resource == "appprojects"
        });
        t.engine = Engine::tenant(proxy.access(), &["--namespace", &t.home]).await?;
        proxy.wait_injected(1).await?;

        t.project(project, json!({})).await?;
        let mut app = t.application("web", json!({"project": project, "syncPolicy": null}));
        app.0["operation"] = json!({"sync": {}});
        t.cluster.apply_object(&app).await?;
        let is_read = async || Ok(proxy.injected().iter().any(|(call, _)| call.verb == "get"));
        eventually_eq("the project is read", true, is_read).await;
        proxy.heal();
        t.wait_operation("web", "Succeeded", "").await?;
        t.engine.terminate().await?;
        t.cluster.delete("Application", &t.home, "web").await?;
    }
    Ok(())
}
