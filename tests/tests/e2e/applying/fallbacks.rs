//! The changes that a server-side apply alone gets wrong.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_tests::{root::Root, sandbox::Sandbox};

use crate::applying::{deployment, reports_no_drift, root_rests, widgets};

const CONTAINER: &str = "/spec/template/spec/containers/0";
const TWICE: &str = "env: [{name: LEVEL, value: info}, {name: LEVEL, value: debug}]";

fn service(name: &str, spec: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Service, metadata: {{name: {name}, namespace: $NS}}, spec: \
         {{{spec}}}}}\n"
    )
}

#[tokio::test]
async fn a_repeated_key_is_applied_with_a_warning_and_can_be_changed_and_repaired() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let env = &format!("{CONTAINER}/env");
    let level = |value: &str| json!({"name": "LEVEL", "value": value});
    root.sync(&[("web.yaml", &deployment("web", "replicas: 0", TWICE))])
        .await?;
    cluster
        .wait_for(
            "Deployment",
            ns,
            "web",
            env,
            json!([level("info"), level("debug")]),
        )
        .await?;
    let warning = root.condition("ManifestWarning", "True").await?;
    assert!(
        warning.contains(r#"/env/1 repeats {"name":"LEVEL"}"#),
        "{warning}"
    );

    root.sync(&[(
        "web.yaml",
        &deployment("web", "replicas: 0", &TWICE.replace("debug", "trace")),
    )])
    .await?;
    let edit = json!([{"op": "remove", "path": format!("{env}/1")}]);
    cluster
        .manager("kubectl-edit")
        .json_patch("Deployment", ns, "web", edit)
        .await?;
    cluster
        .wait_for(
            "Deployment",
            ns,
            "web",
            env,
            json!([level("info"), level("trace")]),
        )
        .await?;

    root.sync(&[(
        "web.yaml",
        &deployment("web", "replicas: 0", "env: [{name: LEVEL, value: warn}]"),
    )])
    .await?;
    cluster
        .wait_for("Deployment", ns, "web", env, json!([level("warn")]))
        .await?;
    root.condition("ManifestWarning", "False").await?;
    root.sync(&[("web.yaml", &deployment("web", "replicas: 0", ""))])
        .await?;
    cluster
        .wait_for("Deployment", ns, "web", env, Value::Null)
        .await
        .map(drop)
}

#[tokio::test]
async fn adoption_removes_what_an_earlier_applier_declared_and_keeps_the_rest() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let earlier = |name| {
        let container = "livenessProbe: {httpGet: {port: 80}}, \
            env: [{name: KEEP, value: a}, {name: OLD, value: b}]";
        root.fill(&deployment(name, "replicas: 0", container))
    };
    let kubectl = cluster.admin().kubectl().args(["apply", "-f", "-"]);
    kubectl
        .clone()
        .stdin(earlier("client-side"))
        .succeeds()
        .await;
    kubectl
        .arg("--server-side")
        .stdin(earlier("server-side"))
        .succeeds()
        .await;
    cluster
        .manager("argocd-controller")
        .apply(&earlier("argo"))
        .await?;
    let names = ["client-side", "server-side", "argo"];
    for name in names {
        let by_hand = json!([{
            "op": "add",
            "path": format!("{CONTAINER}/env/-"),
            "value": {"name": "BY_HAND"},
        }]);
        cluster
            .manager("kubectl-set")
            .json_patch("Deployment", ns, name, by_hand)
            .await?;
    }
    // With no record of who set what, only the server's refusal shows that the old handler must be
    // removed.
    cluster.apply(&earlier("unrecorded")).await?;
    cluster
        .merge(
            "Deployment",
            ns,
            "unrecorded",
            json!({"metadata": {"managedFields": [{}]}}),
        )
        .await?;

    let declared = |name| {
        deployment(
            name,
            "replicas: 0",
            "livenessProbe: {tcpSocket: {port: 80}}, env: [{name: KEEP, value: a}]",
        )
    };
    root.sync(&[(
        "all.yaml",
        &(names.map(declared).concat() + &declared("unrecorded")),
    )])
    .await?;
    for (name, other) in names
        .map(|name| (name, "BY_HAND"))
        .into_iter()
        .chain([("unrecorded", "OLD")])
    {
        let live = cluster.get("Deployment", ns, name).await?;
        let variables: Vec<_> = live
            .list(&format!("{CONTAINER}/env"))
            .iter()
            .map(|it| &it["name"])
            .collect();
        assert_eq!(variables, ["KEEP", other], "{name}");
        let probe = live
            .0
            .pointer(&format!("{CONTAINER}/livenessProbe"))
            .unwrap();
        assert_eq!(
            (&probe["httpGet"], &probe["tcpSocket"]),
            (&Value::Null, &json!({"port": 80})),
            "{name}"
        );
    }
    reports_no_drift(&root).await
}

#[tokio::test]
async fn a_service_changes_its_type_quietly_and_one_that_stays_headless_is_an_error() -> Result<()>
{
    let root = Root::start(Sandbox::shared().await).await?;
    let all = |spec: &str| {
        (0..8)
            .map(|index| service(&format!("web-{index}"), spec))
            .collect::<String>()
    };
    root.sync(&[
        ("a.yaml", &all("ports: [{port: 80}]")),
        ("b.yaml", &service("db", "clusterIP: None")),
    ])
    .await?;
    root.sync(&[(
        "a.yaml",
        &all("type: ExternalName, externalName: web.example.com"),
    )])
    .await?;
    root.command(&["sync"]).await.exits(0);
    root_rests(&root, &root.cluster.audit()).await;
    let note = json!({"metadata": {"annotations": {"seen": "yes"}}});
    root.cluster
        .manager("operator")
        .merge("Service", &root.ns, "web-0", note)
        .await?;
    root.command(&["sync"]).await.exits(0);
    reports_no_drift(&root).await?;

    root.push(&[("b.yaml", &service("db", "ports: [{port: 80}]"))]);
    root.mentions("sync/errors", "spec.clusterIP cannot be changed")
        .await?;
    let recreated = service("db", "ports: [{port: 80}]").replace(
        "$NS}",
        "$NS, annotations: {tandem.gitops/recreate: enabled}}",
    );
    root.sync(&[("b.yaml", &recreated)]).await?;
    assert_ne!(
        root.cluster
            .get("Service", &root.ns, "db")
            .await?
            .text("/spec/clusterIP"),
        "None"
    );
    Ok(())
}

#[tokio::test]
async fn an_object_can_still_change_after_its_crd_drops_the_version_that_it_was_applied_at()
-> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let any = "{type: object, x-kubernetes-preserve-unknown-fields: true}";
    let kind = root.fill("$NS.example.com/v1/Widget");
    let widget = |version: &str, spec: &str| {
        format!(
            "---\n{{apiVersion: $NS.example.com/{version}, kind: Widget, metadata: {{name: a, \
             namespace: $NS}}, spec: {spec}}}"
        )
    };
    root.sync(&[(
        "a.yaml",
        &(widgets(&["v1beta1", "v1"], any) + &widget("v1beta1", "{size: 1, old: 1}")),
    )])
    .await?;
    let operator = root.cluster.manager("operator");
    operator
        .merge(
            &kind.replace("/v1/", "/v1beta1/"),
            &root.ns,
            "a",
            json!({"spec": {"id": 7}}),
        )
        .await?;
    root.sync(&[(
        "a.yaml",
        &(widgets(&["v1"], any) + &widget("v1beta1", "{size: 1, old: 1}")),
    )])
    .await?;
    for size in [2, 3] {
        root.sync(&[(
            "a.yaml",
            &(widgets(&["v1"], any) + &widget("v1", &format!("{{size: {size}}}"))),
        )])
        .await?;
        assert_eq!(
            root.cluster.get(&kind, &root.ns, "a").await?.0["spec"],
            json!({"size": size, "id": 7})
        );
    }
    root.cluster
        .manager("kubectl-edit")
        .merge(&kind, &root.ns, "a", json!({"spec": {"extra": 1}}))
        .await?;
    root.cluster
        .wait_for(&kind, &root.ns, "a", "/spec", json!({"size": 3, "id": 7}))
        .await
        .map(drop)
}

#[tokio::test]
async fn what_another_server_side_apply_declared_is_removed_entirely() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let schema = "{type: object, properties: {size: {type: integer},
        backup: {type: object, properties: {bucket: {type: string}, \
            enabled: {type: boolean, default: true}}}}}";
    let widget = |spec: &str| {
        format!(
            "---\n{{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {{name: a, namespace: \
             $NS}}, spec: {spec}}}\n"
        )
    };
    let extras = "livenessProbe: {httpGet: {path: /h, port: 80}}, \
        lifecycle: {preStop: {exec: {command: [sleep]}}}";
    let with_extras = |name| {
        deployment(name, "replicas: 0", extras).replace(
            "spec: {containers",
            "spec: {serviceAccountName: admin, containers",
        )
    };
    cluster.apply(&root.fill(&widgets(&["v1"], schema))).await?;
    let earlier = with_extras("adopted") + &widget("{size: 1, backup: {bucket: b}}");
    cluster
        .manager("configsync.gke.io")
        .apply(&root.fill(&earlier))
        .await?;
    let plain = ["plain", "adopted"]
        .map(|name| deployment(name, "replicas: 0", ""))
        .concat();
    root.sync(&[("a.yaml", &(plain + &widget("{size: 1}")))])
        .await?;
    let pod = cluster.get("Deployment", ns, "plain").await?.0["spec"]["template"]["spec"].take();
    assert_eq!(
        cluster.get("Deployment", ns, "adopted").await?.0["spec"]["template"]["spec"],
        pod
    );
    assert_eq!(
        cluster
            .get(&root.fill("Widget.$NS.example.com"), ns, "a")
            .await?
            .0["spec"],
        json!({"size": 1})
    );

    cluster
        .manager("kubectl")
        .apply(&root.fill(&with_extras("plain")))
        .await?;
    cluster
        .wait_for("Deployment", ns, "plain", "/spec/template/spec", pod)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_wide_commit_removes_only_the_fields_that_block_it() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let web = |spec: &str, tag: u8| {
        let more: String = (0..10)
            .map(|index| format!("{{name: c{index}, image: 'c:{tag}'}}, "))
            .collect();
        deployment("web", spec, "").replace("containers: [", &format!("containers: [{more}"))
    };
    root.sync(&[("a.yaml", &web("replicas: 0", 1))]).await?;
    let directory =
        json!([{"op": "add", "path": format!("{CONTAINER}/workingDir"), "value": "/theirs"}]);
    root.cluster
        .manager("operator")
        .json_patch("Deployment", &root.ns, "web", directory)
        .await?;
    root.sync(&[("a.yaml", &web("replicas: 0, strategy: {type: Recreate}", 2))])
        .await?;
    let live = root.cluster.get("Deployment", &root.ns, "web").await?;
    assert_eq!(
        [
            live.text("/spec/strategy/type"),
            live.text(&format!("{CONTAINER}/workingDir"))
        ],
        ["Recreate", "/theirs"]
    );
    Ok(())
}
