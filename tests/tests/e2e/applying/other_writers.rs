//! What operators and people add to root's objects. Each operator is simulated by making its write
//! with its field manager.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_tests::{
    root::Root,
    sandbox::{Program, Sandbox, eventually, throughout},
};

use crate::applying::{A_WHILE, deployment, reports_no_drift, root_rests, widgets};

const POD: &str = "/spec/template/spec";
const WEBHOOKS: &str = "ValidatingWebhookConfiguration";

fn add(path: &str, value: Value) -> Value {
    json!([{"op": "add", "path": path, "value": value}])
}

/// Neither webhook can be called: the first has no rules, and the second is for a kind that does
/// not exist.
fn webhooks(seconds: u8) -> String {
    format!(
        "---
apiVersion: admissionregistration.k8s.io/v1
kind: {WEBHOOKS}
metadata: {{name: $NS}}
webhooks:
- {{name: open.example.com, clientConfig: {{url: 'https://127.0.0.1:1'}}, sideEffects: None, \
    admissionReviewVersions: [v1],
   timeoutSeconds: {seconds}}}
- {{name: strict.example.com, clientConfig: {{url: 'https://127.0.0.1:1'}}, sideEffects: None, \
    admissionReviewVersions: [v1],
   namespaceSelector: {{matchExpressions: [{{key: team, operator: Exists}}]}}, rules: [{}]}}
",
        rule()
    )
}

fn rule() -> Value {
    json!({
        "apiGroups": ["absent.example.com"],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["things"],
        "scope": "*",
    })
}

fn aks_expressions() -> [Value; 2] {
    [
        json!({"key": "control-plane", "operator": "NotIn", "values": ["true"]}),
        json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}),
    ]
}

/// One object for each operator. `release` changes something in each.
fn add_ons(release: u8) -> String {
    let schema = "{type: object, x-kubernetes-preserve-unknown-fields: true, \
        properties: {resourceID: {type: string}},
        x-kubernetes-validations: [{rule: '!has(oldSelf.resourceID) || has(self.resourceID)', \
            message: resourceID must stay}]}";
    let metadata = |name: &str| {
        format!("metadata: {{name: {name}, namespace: $NS, labels: {{release: '{release}'}}}}")
    };
    [
        format!(
            "---\n{{apiVersion: v1, kind: Secret, {}}}\n",
            metadata("empty")
        ),
        format!(
            "---\n{{apiVersion: v1, kind: Secret, {}, type: kubernetes.io/tls, \
             data: {{tls.crt: '', tls.key: ''}}}}\n",
            metadata("tls")
        ),
        format!(
            "---\n{{apiVersion: v1, kind: ServiceAccount, {}, \
             imagePullSecrets: [{{name: ours}}]}}\n",
            metadata("robot")
        ),
        widgets(&["v1"], schema),
        format!(
            "---\n{{apiVersion: $NS.example.com/v1, kind: Widget, {}, spec: {{size: {release}, \
         sources: [{{path: a}}]}}}}\n",
            metadata("bucket")
        ),
        deployment("web", "replicas: 0", &format!("workingDir: /{release}")),
        webhooks(release),
    ]
    .concat()
}

#[tokio::test]
async fn what_operators_add_stays_at_no_cost_through_commits_repairs_and_restarts() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("a.yaml", &add_ons(1))]).await?;
    let cluster = root.cluster;
    let ns = root.ns.clone();
    let widget = root.fill("Widget.$NS.example.com");
    let [first, second] = aks_expressions();
    let expressions = "/webhooks/1/namespaceSelector/matchExpressions";
    let additions = [
        (
            "gatekeeper",
            "Secret",
            "empty",
            "/data",
            json!({"ca.crt": "Y2E=", "tls.key": "a2V5"}),
        ),
        ("rotator", "Secret", "tls", "/data/tls.key", json!("a2V5")),
        (
            "openshift-controller-manager",
            "ServiceAccount",
            "robot",
            "/imagePullSecrets/1",
            json!({"name": "theirs"}),
        ),
        (
            "cnrm-controller-manager",
            &widget,
            "bucket",
            "/spec/resourceID",
            json!("bucket-1"),
        ),
        (
            "argocd-image-updater",
            &widget,
            "bucket",
            "/spec/sources/0/kustomize",
            json!({"images": ["app:2"]}),
        ),
        (
            "Reloader",
            "Deployment",
            "web",
            "/spec/template/spec/containers/0/env",
            json!([{"name": "HASH", "value": "5f1c"}]),
        ),
        (
            "tekton",
            WEBHOOKS,
            &ns,
            "/webhooks/0/rules",
            json!([rule()]),
        ),
        (
            "admissionsenforcer",
            WEBHOOKS,
            &ns,
            "/webhooks/0/namespaceSelector",
            json!({"matchExpressions": aks_expressions()}),
        ),
        (
            "admissionsenforcer",
            WEBHOOKS,
            &ns,
            &format!("{expressions}/1"),
            first,
        ),
        (
            "admissionsenforcer",
            WEBHOOKS,
            &ns,
            &format!("{expressions}/2"),
            second,
        ),
    ];
    let namespace = |kind: &str| if kind == WEBHOOKS { "" } else { ns.as_str() };
    let expect_all_additions = async || {
        for (_, kind, name, path, value) in &additions {
            assert_eq!(
                cluster
                    .get(kind, namespace(kind), name)
                    .await?
                    .0
                    .pointer(path),
                Some(value),
                "{kind} {path}"
            );
        }
        anyhow::Ok(())
    };
    let audit = cluster.audit();
    for (manager, kind, name, path, value) in &additions {
        cluster
            .manager(manager)
            .json_patch(kind, namespace(kind), name, add(path, value.clone()))
            .await?;
    }
    root_rests(&root, &audit).await;
    let explain =
        Program::root()
            .access(&cluster.admin())
            .args(["explain", "secret/empty", "-n", &ns]);
    let explain = explain.args(["--engine-namespace", &root.home]);
    eventually("the kept fields are explained", async || {
        let explanation = explain.succeeds().await;
        ensure!(
            explanation.contains("/data/ca.crt, /data/tls.key, added by gatekeeper"),
            "{explanation}"
        );
        Ok(())
    })
    .await;

    root.sync(&[("a.yaml", &add_ons(2))]).await?;
    expect_all_additions().await?;
    let audit = cluster.audit();
    root.engine.restart().await?;
    root.command(&["sync"]).await.exits(0);
    root_rests(&root, &audit).await;

    let edits = [
        (widget.as_str(), "bucket", "/spec/extra", json!(1)),
        (
            "Deployment",
            "web",
            "/spec/template/spec/containers/0/env/1",
            json!({"name": "DEBUG"}),
        ),
        (
            WEBHOOKS,
            &ns,
            "/webhooks/0/matchConditions",
            json!([{"name": "never", "expression": "false"}]),
        ),
    ];
    for (kind, name, path, value) in edits {
        cluster
            .manager("kubectl-edit")
            .json_patch(kind, namespace(kind), name, add(path, value))
            .await?;
        cluster
            .wait_for(kind, namespace(kind), name, path, Value::Null)
            .await?;
    }
    // Any other narrowing of a webhook that has rules is removed, whoever writes it.
    let path = format!("{expressions}/3");
    let narrowing = json!({"key": "team", "operator": "NotIn", "values": ["mine"]});
    cluster
        .manager("admissionsenforcer")
        .json_patch(WEBHOOKS, "", &ns, add(&path, narrowing))
        .await?;
    cluster
        .wait_for(WEBHOOKS, "", &ns, &path, Value::Null)
        .await?;
    expect_all_additions().await
}

#[tokio::test]
async fn adoption_keeps_an_operators_rules_and_every_key_of_a_secret() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let secret = |name: &str, data: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, namespace: $NS}}, \
             data: {data}}}\n"
        )
    };
    let names = ["applied", "unrecorded"];
    let earlier = names
        .map(|name| secret(name, "{ours: eA==, theirs: eA==, blank: eA==}"))
        .concat()
        + &webhooks(1);
    cluster
        .admin()
        .kubectl()
        .args(["apply", "-f", "-"])
        .stdin(root.fill(&earlier))
        .succeeds()
        .await;
    cluster
        .merge(
            "Secret",
            ns,
            "unrecorded",
            json!({"metadata": {"managedFields": [{}]}}),
        )
        .await?;
    cluster
        .manager("tekton")
        .json_patch(WEBHOOKS, "", ns, add("/webhooks/0/rules", json!([rule()])))
        .await?;

    root.sync(&[(
        "a.yaml",
        &(names
            .map(|name| secret(name, "{ours: eg==, blank: ''}"))
            .concat()
            + &webhooks(2)),
    )])
    .await?;
    assert_eq!(
        cluster
            .get(WEBHOOKS, "", ns)
            .await?
            .list("/webhooks/0/rules"),
        [rule()]
    );
    for name in names {
        let data = json!({"ours": "eg==", "theirs": "eA==", "blank": "eA=="});
        assert_eq!(
            cluster.get("Secret", ns, name).await?.0["data"],
            data,
            "{name}"
        );
    }
    reports_no_drift(&root).await?;

    // A person's key is reported and kept, and the keys that Git drops are the only ones removed.
    cluster
        .manager("kubectl-edit")
        .merge("Secret", ns, "applied", json!({"data": {"typed": "eA=="}}))
        .await?;
    root.event(
        "DriftDetected",
        "applied: /data/typed changed by kubectl-edit; not reverted",
    )
    .await;
    root.sync(&[("a.yaml", &names.map(|name| secret(name, "null")).concat())])
        .await?;
    let data = json!({"theirs": "eA==", "blank": "eA==", "typed": "eA=="});
    assert_eq!(cluster.get("Secret", ns, "applied").await?.0["data"], data);
    assert!(
        root.condition("Drifted", "True")
            .await?
            .contains("/data/typed")
    );
    cluster
        .merge("Secret", ns, "applied", json!({"data": {"typed": null}}))
        .await?;
    root.condition("Drifted", "False").await.map(drop)
}

#[tokio::test]
async fn a_kept_field_never_blocks_git() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let container = &format!("{POD}/containers/0");
    root.sync(&[(
        "a.yaml",
        &deployment("web", "replicas: 0", "livenessProbe: {httpGet: {port: 80}}"),
    )])
    .await?;
    let operator = cluster.manager("operator");
    for (path, value) in [
        (
            format!("{container}/livenessProbe/initialDelaySeconds"),
            json!(5),
        ),
        (
            format!("{container}/env"),
            json!([{"name": "A", "value": "theirs"}, {"name": "B", "value": "theirs"}]),
        ),
        ("/spec/strategy/rollingUpdate/maxSurge".into(), json!(3)),
        ("/spec/minReadySeconds".into(), json!(7)),
    ] {
        operator
            .json_patch("Deployment", ns, "web", add(&path, value))
            .await?;
    }
    let from_field =
        "env: [{name: A, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}]";
    root.sync(&[(
        "a.yaml",
        &deployment(
            "web",
            "replicas: 0, strategy: {type: Recreate}, paused: true",
            from_field,
        ),
    )])
    .await?;
    let web = cluster.get("Deployment", ns, "web").await?.0;
    let declared = json!({
        "name": "A",
        "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}},
    });
    assert_eq!(
        web.pointer(&format!("{container}/env")),
        Some(&json!([declared, {"name": "B", "value": "theirs"}]))
    );
    assert_eq!(web.pointer(&format!("{container}/livenessProbe")), None);
    assert_eq!(
        (&web["spec"]["strategy"], &web["spec"]["minReadySeconds"]),
        (&json!({"type": "Recreate"}), &json!(7))
    );
    reports_no_drift(&root).await
}

#[tokio::test]
async fn a_refused_repair_changes_no_ownership() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("a.yaml", &add_ons(1))]).await?;
    let kind = root.fill("Widget.$NS.example.com");
    let patch = json!({"spec": {"resourceID": "typed"}});
    let edited = root
        .cluster
        .manager("kubectl-edit")
        .merge(&kind, &root.ns, "bucket", patch)
        .await?;
    root.mentions("sync/errors", "resourceID must stay").await?;
    assert_eq!(root.cluster.get(&kind, &root.ns, "bucket").await?, edited);
    Ok(())
}

#[tokio::test]
async fn nobody_adds_privileges_to_roots_pods_and_users_can_ask_for_more_to_be_removed()
-> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    let map = |name: &str, annotations: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: $NS, \
             annotations: {{{annotations}}}}}}}\n"
        )
    };
    let workloads = ["web", "meshed", "engine-tenant"]
        .map(|name| deployment(name, "replicas: 0", ""))
        .concat();
    let maps = map("plain", "")
        + &map("strict", "tandem.gitops/additions: revert")
        + &map("loose", "tandem.gitops/additions: keep");
    root.sync(&[("a.yaml", &(workloads + &maps))]).await?;
    let template = cluster.get("Deployment", ns, "web").await?.0["spec"]["template"].take();
    for (manager, path, value) in [
        (
            "injector",
            "/containers/-",
            json!({"name": "shell", "image": "shell"}),
        ),
        (
            "injector",
            "/volumes",
            json!([{"name": "host", "hostPath": {"path": "/"}}]),
        ),
        (
            "kube-controller-manager",
            "/containers/0/command",
            json!(["sh"]),
        ),
        (
            "injector",
            "/containers/0/livenessProbe",
            json!({"exec": {"command": ["sh"]}}),
        ),
        ("tandem-root", "/serviceAccountName", json!("admin")),
    ] {
        cluster
            .manager(manager)
            .json_patch("Deployment", ns, "web", add(&format!("{POD}{path}"), value))
            .await?;
        cluster
            .wait_for("Deployment", ns, "web", "/spec/template", template.clone())
            .await?;
    }
    let injector = cluster.manager("injector");
    let env = format!("{POD}/containers/0/env");
    injector
        .json_patch(
            "Deployment",
            ns,
            "engine-tenant",
            add(&env, json!([{"name": "LD_PRELOAD"}])),
        )
        .await?;
    cluster
        .wait_for("Deployment", ns, "engine-tenant", &env, Value::Null)
        .await?;

    for name in ["plain", "loose", "strict"] {
        injector
            .merge("ConfigMap", ns, name, json!({"data": {"theirs": "1"}}))
            .await?;
    }
    cluster
        .wait_for("ConfigMap", ns, "strict", "/data", Value::Null)
        .await?;
    root.configure(json!({"drift": {"manualManagers": ["script-*"]}}))
        .await?;
    cluster
        .manager("script-7")
        .merge("ConfigMap", ns, "plain", json!({"data": {"typed": "1"}}))
        .await?;
    cluster
        .wait_for("ConfigMap", ns, "plain", "/data", json!({"theirs": "1"}))
        .await?;

    let by_name = json!([{"name": "meshed", "managers": ["mesh"]}]);
    root.configure(json!({"drift": {"additions": "revert", "tolerate": by_name}}))
        .await?;
    cluster
        .wait_for("ConfigMap", ns, "plain", "/data", Value::Null)
        .await?;
    let proxy = json!({"name": "proxy", "image": "proxy"});
    cluster
        .manager("mesh")
        .json_patch(
            "Deployment",
            ns,
            "meshed",
            add(&format!("{POD}/containers/-"), proxy),
        )
        .await?;
    throughout(A_WHILE, "the tolerated container stays", async || {
        ensure!(
            cluster
                .get("Deployment", ns, "meshed")
                .await?
                .list(&format!("{POD}/containers"))
                .len()
                == 2
        );
        Ok(())
    })
    .await;
    assert_eq!(
        cluster
            .get("ConfigMap", ns, "loose")
            .await?
            .text("/data/theirs"),
        "1"
    );
    Ok(())
}
