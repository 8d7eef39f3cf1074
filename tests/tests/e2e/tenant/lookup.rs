//! What a chart learns of its cluster.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    sandbox::unique,
    tenant::{ACCOUNT, Tenant, config_map},
};

fn chart(t: &Tenant, name: &str, expression: &str) -> String {
    t.repo.write(
        &format!("{name}/Chart.yaml"),
        format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
    );
    t.repo
        .write(
            &format!("{name}/templates/a.yaml"),
            config_map(name, expression).to_string(),
        )
        .commit("Add a chart")
}

#[tokio::test]
async fn lookup_reads_as_the_applications_account_within_its_project() -> Result<()> {
    let t = Tenant::start().await?;
    let closed = t.cluster.namespace("closed").await?;
    let outside = t.cluster.namespace("outside").await?;
    t.open(&outside).await?;
    let destinations =
        [&t.namespace, &closed].map(|namespace| json!({"server": "*", "namespace": namespace}));
    t.project("team", json!({"destinations": destinations}))
        .await?;
    let audit = t.cluster.audit();
    let failures = [
        (
            "forbidden",
            format!("`v1` `Secret` `{closed}` `a`"),
            format!("{}:{ACCOUNT}\" cannot get", t.home),
        ),
        (
            "outside",
            format!("`v1` `Secret` `{outside}` `a`"),
            format!("{outside}\" \"a\" failed"),
        ),
        (
            "everywhere",
            "`v1` `Secret` `` ``".into(),
            "every namespace".into(),
        ),
        (
            "cluster",
            "`v1` `Node` `` ``".into(),
            "clusterResourceWhitelist".into(),
        ),
        (
            "unknown",
            "`example.com/v9` `None` `a` `a`".into(),
            "has no kind None".into(),
        ),
    ];
    for (name, arguments, _) in &failures {
        chart(&t, name, &format!("{{{{ lookup {arguments} | len }}}}"));
        t.app(name, json!({})).await?;
    }
    chart(
        &t,
        "web",
        "{{ lookup `v1` `ConfigMap` .Release.Namespace `input` | dig `data` `key` `none` }}",
    );
    t.app("web", json!({})).await?;
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "web", "/data/key", "none")
        .await?;
    t.cluster
        .apply_in(&t.namespace, &config_map("input", "found").to_string())
        .await?;
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "web", "/data/key", "found")
        .await?;
    for (name, _, words) in &failures {
        t.wait_condition(name, "ComparisonError", words).await?;
        assert_eq!(t.find("ConfigMap", name).await?, None);
    }
    assert!(
        audit
            .requests(t.access.user())
            .iter()
            .all(|request| request.namespace != outside)
    );
    Ok(())
}

#[tokio::test]
async fn a_chart_is_rendered_again_when_an_api_comes_or_goes() -> Result<()> {
    let t = Tenant::start().await?;
    let group = format!("{}.example.com", unique("optional"));
    let has = |api: &str| format!("{{{{ .Capabilities.APIVersions.Has `{api}` }}}}");
    chart(
        &t,
        "web",
        &[
            has("policy/v1beta1"),
            has("apps/v1/Deployment"),
            has(&format!("{group}/v1/Widget")),
        ]
        .join(" "),
    );
    t.app("web", json!({})).await?;
    let seen = async |expected| {
        t.cluster
            .wait_for("ConfigMap", &t.namespace, "web", "/data/key", expected)
            .await
    };
    seen("false true false").await?;
    let name = format!("widgets.{group}");
    let version = json!({
        "name": "v1",
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    });
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    });
    t.cluster.apply(&crd.to_string()).await?;
    seen("false true true").await?;
    t.cluster
        .delete("CustomResourceDefinition", "", &name)
        .await?;
    seen("false true false").await.map(drop)
}
