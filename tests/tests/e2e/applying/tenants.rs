//! The same rules in the tenant engine, which also compares before it applies.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::{Program, throughout},
    tenant::{Tenant, config_map, deployment},
};

use crate::applying::A_WHILE;

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})
}

fn services(spec: &Value) -> Vec<Value> {
    let service = |index| {
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": format!("web-{index}")},
            "spec": spec,
        })
    };
    (0..8).map(service).collect()
}

async fn stays_synced(t: &Tenant, app: &str) {
    throughout(A_WHILE, "it is Synced", async || {
        let app = t.cluster.get("Application", &t.home, app).await?;
        ensure!(
            app.text("/status/sync/status") == "Synced",
            "{}",
            app.0["status"]["resources"]
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_operators_fields_are_kept_and_listed_and_a_users_secret_key_is_reported() -> Result<()>
{
    let t = Tenant::start().await?;
    let objects = |release: &str| {
        [
            secret("tls", json!({"release": release})),
            config_map("settings", release),
        ]
    };
    let commit = t.push("web", &objects("MQ=="));
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let ns = &t.namespace;
    let audit = t.cluster.audit();
    t.cluster
        .manager("gatekeeper")
        .merge("Secret", ns, "tls", json!({"data": {"tls.key": "a2V5"}}))
        .await?;
    t.cluster
        .manager("operator")
        .merge(
            "ConfigMap",
            ns,
            "settings",
            json!({"data": {"theirs": "1"}}),
        )
        .await?;
    t.cluster
        .manager("k9s")
        .merge("Secret", ns, "tls", json!({"data": {"typed": "eA=="}}))
        .await?;
    t.wait_condition("web", "DriftWarning", "/data/typed changed by k9s")
        .await?;
    t.wait_for(
        "web",
        "/status/resources/0/keptFields",
        json!([{"manager": "operator", "fields": ["/data/theirs"]}]),
    )
    .await?;
    stays_synced(&t, "web").await;
    assert!(
        audit
            .writes(t.access.user())
            .iter()
            .all(|write| write.namespace != *ns)
    );
    let get = Program::tenant().access(&t.cluster.admin()).args([
        "app",
        "get",
        "web",
        "--namespace",
        &t.home,
    ]);
    let shown = get.succeeds().await;
    assert!(
        shown
            .lines()
            .any(|line| line.contains("gatekeeper") && line.contains("/data/tls.key")),
        "{shown}"
    );

    t.wait_synced("web", &t.push("web", &objects("Mg==")))
        .await?;
    assert_eq!(
        t.get("Secret", "tls").await?.0["data"],
        json!({"release": "Mg==", "tls.key": "a2V5", "typed": "eA=="})
    );

    t.patch(
        "web",
        json!({"metadata": {"annotations": {"tandem.gitops/manual-managers": "other, oper*"}}}),
    )
    .await?;
    t.cluster
        .wait_for("ConfigMap", ns, "settings", "/data/theirs", Value::Null)
        .await?;
    t.patch(
        "web",
        json!({"metadata": {"annotations": {"tandem.gitops/additions": "revert"}}}),
    )
    .await?;
    t.cluster
        .wait_for("Secret", ns, "tls", "/data", json!({"release": "Mg=="}))
        .await?;
    t.patch(
        "web",
        json!({"metadata": {"annotations": {"tandem.gitops/additions": "remove"}}}),
    )
    .await?;
    t.wait_condition("web", "InvalidSpecError", "neither keep nor revert")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_change_in_git_to_an_ignored_field_is_applied_once_unless_the_option_forbids_it()
-> Result<()> {
    let t = Tenant::start().await?;
    let map = |name: &str, first: &str| {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name},
            "data": {"first": first, "second": "git"},
        })
    };
    let push = |first: &str| {
        t.stage("once", &[map("once", first)]);
        t.push("never", &[map("never", first)])
    };
    let commit = push("1");
    let ignored = json!([{"kind": "ConfigMap", "jsonPointers": ["/data"]}]);
    t.app("once", json!({"ignoreDifferences": ignored})).await?;
    t.app(
        "never",
        json!({
            "ignoreDifferences": ignored,
            "syncPolicy": {"syncOptions": ["RespectIgnoreDifferences=true"]},
        }),
    )
    .await?;
    let hand = t.cluster.manager("kubectl-edit");
    let edit = json!({"data": {"first": "hand", "second": "hand"}});
    for name in ["once", "never"] {
        t.wait_synced(name, &commit).await?;
        hand.merge("ConfigMap", &t.namespace, name, edit.clone())
            .await?;
    }
    let commit = push("2");
    for (name, first) in [("once", "2"), ("never", "hand")] {
        t.wait_synced(name, &commit).await?;
        assert_eq!(
            t.get("ConfigMap", name).await?.0["data"],
            json!({"first": first, "second": "hand"})
        );
    }
    hand.merge("ConfigMap", &t.namespace, "once", edit.clone())
        .await?;
    t.sync("once", json!({})).await?;
    assert_eq!(t.get("ConfigMap", "once").await?.0["data"], edit["data"]);
    Ok(())
}

#[tokio::test]
async fn a_manual_sync_of_what_kubectl_accepts_leaves_no_difference() -> Result<()> {
    let t = Tenant::start().await?;
    let mut web = deployment("web", "1");
    t.push(
        "web",
        &[
            services(&json!({"ports": [{"port": 80}]})),
            vec![web.clone()],
        ]
        .concat(),
    );
    t.app("web", json!({"syncPolicy": null})).await?;
    assert_eq!(t.sync("web", json!({})).await?.text("/phase"), "Succeeded");

    web["spec"]["strategy"] = json!({"type": "Recreate"});
    web["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "A", "value": "1"}, {"name": "A", "value": null}]);
    let external = services(&json!({"type": "ExternalName", "externalName": "web.example.com"}));
    let commit = t.push("web", &[external, vec![web]].concat());
    t.wait_for("web", "/status/sync/revision", commit.as_str())
        .await?;
    assert_eq!(
        t.sync("web", json!({"dryRun": true})).await?.text("/phase"),
        "Succeeded"
    );
    assert_eq!(
        t.get("Deployment", "web")
            .await?
            .text("/spec/strategy/type"),
        "RollingUpdate"
    );
    assert_eq!(t.sync("web", json!({})).await?.text("/phase"), "Succeeded");
    t.wait_synced("web", &commit).await?;
    t.wait_condition("web", "ManifestWarning", "/env/1 repeats")
        .await?;
    let note = json!({"metadata": {"annotations": {"seen": "yes"}}});
    t.cluster
        .manager("operator")
        .merge("Service", &t.namespace, "web-0", note)
        .await?;
    stays_synced(&t, "web").await;
    Ok(())
}

#[tokio::test]
async fn a_commit_that_drops_a_volume_or_an_account_is_applied_in_full() -> Result<()> {
    let t = Tenant::start().await?;
    let mut web = deployment("web", "1");
    web["spec"]["template"]["spec"]["volumes"] = json!([{"name": "cache", "emptyDir": {}}]);
    web["spec"]["template"]["spec"]["serviceAccountName"] = json!("default");
    let commit = t.push("web", &[web]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let add = |field: &str, value: Value| {
        json!({
            "op": "add",
            "path": format!("/spec/template/spec/containers/0/{field}"),
            "value": value,
        })
    };
    let additions = json!([
        add(
            "volumeMounts",
            json!([{"name": "cache", "mountPath": "/cache"}])
        ),
        add("env", json!([{"name": "A"}]))
    ]);
    t.cluster
        .manager("injector")
        .json_patch("Deployment", &t.namespace, "web", additions)
        .await?;
    t.wait_synced("web", &t.push("web", &[deployment("web", "1")]))
        .await?;
    let pod = t.get("Deployment", "web").await?.0["spec"]["template"]["spec"].take();
    assert_eq!(
        [
            &pod["volumes"],
            &pod["serviceAccountName"],
            &pod["containers"][0]["volumeMounts"]
        ],
        [&Value::Null; 3]
    );
    assert_eq!(pod["containers"][0]["env"], json!([{"name": "A"}]));
    Ok(())
}

#[tokio::test]
async fn an_object_that_moves_to_another_application_loses_the_first_ones_fields_but_no_secret_key()
-> Result<()> {
    let t = Tenant::start().await?;
    let web = |variables: &[&str]| {
        let mut web = deployment("web", "1");
        web["spec"]["template"]["spec"]["containers"][0]["env"] =
            variables.iter().map(|name| json!({"name": name})).collect();
        web
    };
    let kubectl = t
        .cluster
        .admin()
        .kubectl()
        .args(["apply", "-n", &t.namespace, "-f", "-"]);
    kubectl
        .stdin(web(&["KEEP", "OLD"]).to_string())
        .succeeds()
        .await;
    t.stage("second", &[config_map("second", "1")]);
    let keys = json!({"both": "MQ==", "first": "MQ=="});
    let commit = t.push(
        "first",
        &[
            config_map("first", "1"),
            web(&["KEEP", "FIRST"]),
            secret("db", keys),
        ],
    );
    for app in ["first", "second"] {
        t.app(app, json!({})).await?;
        t.wait_synced(app, &commit).await?;
    }
    t.stage("first", &[config_map("first", "1")]);
    for both in ["Mg==", "Mw=="] {
        let commit = t.push(
            "second",
            &[
                config_map("second", "1"),
                web(&["KEEP"]),
                secret("db", json!({"both": both})),
            ],
        );
        t.wait_synced("second", &commit).await?;
        assert_eq!(
            t.get("Secret", "db").await?.0["data"],
            json!({"both": both, "first": "MQ=="})
        );
    }
    let live = t.get("Deployment", "web").await?;
    assert_eq!(
        live.list("/spec/template/spec/containers/0/env"),
        [json!({"name": "KEEP"})]
    );
    Ok(())
}
