//! What waits for what, and how far one failure reaches.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    root::Root,
    sandbox::{Behaviour, Fault, Sandbox},
};

use crate::root::manifests::*;

const ON_WEB: &str = "config.kubernetes.io/depends-on: apps/namespaces/$NS/Deployment/web";

#[tokio::test]
async fn a_rejected_object_blocks_only_its_dependants() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("old.yaml", &config_map("old", "1"))]).await?;
    let others = annotated("dependant", "1", ON_WEB) + &config_map("bystander", "1");
    root.push(&[
        ("web.yaml", &deployment("web:1", "replicas: -1")),
        ("others.yaml", &others),
        ("old.yaml", ""),
    ]);
    let sync = root
        .mentions("sync/errors", "web.yaml:2: Deployment $NS/web")
        .await?;
    assert_eq!(sync.text("/status/waiting/objects/0/name"), "dependant");
    let names = root
        .cluster
        .select("ConfigMap", &root.ns, "tandem.gitops/engine")
        .await?;
    assert_eq!(
        names.iter().map(|it| it.name()).collect::<Vec<_>>(),
        ["bystander"]
    );

    root.sync(&[("web.yaml", &deployment("web:1", ""))]).await?;
    root.cluster.get("ConfigMap", &root.ns, "dependant").await?;
    Ok(())
}

#[tokio::test]
async fn a_policy_outlives_a_successor_that_is_rejected() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("policy.yaml", DENY_ALL)]).await?;
    let renamed = DENY_ALL.replace("deny-all", "default-deny");
    root.push(&[("policy.yaml", &renamed.replace("Ingress", "Ingres"))]);
    root.mentions("waiting", "which may replace it").await?;
    root.cluster
        .get("NetworkPolicy", &root.ns, "deny-all")
        .await?;

    root.sync(&[("policy.yaml", &renamed)]).await?;
    assert!(
        root.cluster
            .find("NetworkPolicy", &root.ns, "deny-all")
            .await?
            .is_none()
    );
    Ok(())
}

#[tokio::test]
async fn a_dependant_waits_for_health_says_so_after_the_timeout_and_is_deleted_first() -> Result<()>
{
    let root = Root::start(Sandbox::shared().await).await?;
    root.configure(json!({"override": {"reconcileTimeout": "1s"}}))
        .await?;
    root.sync(&[("web.yaml", &deployment("web:hang", ""))])
        .await?;
    assert!(
        root.condition("Healthy", "False")
            .await?
            .contains("Progressing")
    );

    let commit = root.push(&[("after.yaml", &annotated("after", "1", ON_WEB))]);
    root.mentions(
        "sync/errors",
        "waited over 1 s for Deployment $NS/web, which is Progressing",
    )
    .await?;
    assert!(
        root.cluster
            .find("ConfigMap", &root.ns, "after")
            .await?
            .is_none()
    );
    root.cluster.set_behaviour(&root.ns, "web", Behaviour::Work);
    root.synced(&commit).await?;

    let finalizers = |list| json!({"metadata": {"finalizers": list}});
    root.cluster
        .merge(
            "ConfigMap",
            &root.ns,
            "after",
            finalizers(json!(["example.com/slow"])),
        )
        .await?;
    let commit = root.push(&[("web.yaml", ""), ("after.yaml", "")]);
    root.mentions("terminating", "after").await?;
    assert!(
        !root
            .cluster
            .get("Deployment", &root.ns, "web")
            .await?
            .is_terminating()
    );
    root.cluster
        .merge("ConfigMap", &root.ns, "after", finalizers(json!(null)))
        .await?;
    assert_eq!(root.synced(&commit).await?.0["status"]["objects"], 1);
    Ok(())
}

#[tokio::test]
async fn a_kind_whose_crd_comes_later_is_retried() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let commit = root.push(&[("widget.yaml", WIDGET), ("a.yaml", &config_map("a", "1"))]);
    root.mentions("sync/errors", "has no kind Widget").await?;
    root.cluster.get("ConfigMap", &root.ns, "a").await?;
    root.cluster.apply(&root.fill(WIDGETS)).await?;
    root.synced(&commit).await?;
    root.cluster
        .get(&root.fill("Widget.$NS.example.com"), &root.ns, "one")
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_kind_that_cannot_be_discovered_or_listed_loses_and_delays_nothing() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let (proxy, mut root) = Root::start_behind_proxy(cluster).await?;
    cluster.apply(&root.fill(WIDGETS)).await?;
    // With no namespace in the manifest, only discovery can tell which object it stands for.
    root.sync(&[("widget.yaml", &WIDGET.replace(", namespace: $NS", ""))])
        .await?;
    let widgets = root.fill("Widget.$NS.example.com");
    let uid = cluster
        .get(&widgets, "default", "one")
        .await?
        .uid()
        .to_owned();

    proxy.always(Fault::Status(503), |call| call.uri.contains(".example.com"));
    root.engine.restart().await?;
    root.push(&[("a.yaml", &config_map("a", "1"))]);
    cluster
        .wait_for("ConfigMap", &root.ns, "a", "/data/key", "1")
        .await?;
    root.mentions("sync/errors", "Widget").await?;
    proxy.heal();
    root.synced(&root.repo.head()).await?;
    assert_eq!(cluster.get(&widgets, "default", "one").await?.uid(), uid);
    Ok(())
}

#[tokio::test]
async fn a_webhook_is_registered_after_its_backend_is_healthy_and_removed_before_it() -> Result<()>
{
    let root = Root::start(Sandbox::shared().await).await?;
    let webhook = "
apiVersion: v1
kind: Service
metadata: {name: web, namespace: $NS}
spec: {selector: {app: web}, ports: [{port: 443}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: $NS}
webhooks:
- name: pods.example.com
  clientConfig: {service: {name: web, namespace: $NS}}
  rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}
  sideEffects: None
  admissionReviewVersions: [v1]
";
    let commit = root.push(&[(
        "hook.yaml",
        &format!("{webhook}{}", deployment("web:hang", "")),
    )]);
    root.mentions("waiting", "Deployment $NS/web, which is Progressing")
        .await?;
    assert!(
        root.cluster
            .find("ValidatingWebhookConfiguration", "", &root.ns)
            .await?
            .is_none()
    );
    root.cluster.set_behaviour(&root.ns, "web", Behaviour::Work);
    root.synced(&commit).await?;

    let audit = root.cluster.audit();
    root.sync(&[("hook.yaml", "")]).await?;
    let first = root.fill("delete validatingwebhookconfigurations/$NS");
    assert_eq!(
        root.on_objects(audit.writes(root.access.user())),
        [&first, "delete deployments/web", "delete services/web"]
    );
    Ok(())
}

#[tokio::test]
async fn an_immutable_field_is_named_and_recreation_is_opt_in() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let web = |label: &str, annotations: &str| {
        let named = format!("{{name: web, namespace: $NS, annotations: {{{annotations}}}}}");
        deployment("web:1", "")
            .replace("app: web", label)
            .replace("{name: web, namespace: $NS}", &named)
    };
    root.sync(&[("web.yaml", &web("app: a", ""))]).await?;
    let uid = async || {
        root.cluster
            .get("Deployment", &root.ns, "web")
            .await
            .map(|it| it.uid().to_owned())
    };
    let first = uid().await?;

    root.push(&[("web.yaml", &web("app: b", ""))]);
    root.mentions("sync/errors", "spec.selector cannot be changed")
        .await?;
    let recreate = "tandem.gitops/recreate: enabled";
    root.push(&[(
        "web.yaml",
        &web("app: b", recreate).replace("containerPort: 80", "containerPort: -1"),
    )]);
    root.mentions("sync/errors", "containerPort").await?;
    assert_eq!(uid().await?, first);

    root.sync(&[("web.yaml", &web("app: b", recreate))]).await?;
    assert_ne!(uid().await?, first);

    // Deleting it by hand is the other way, and must bring the new version rather than the old.
    let commit = root.push(&[("web.yaml", &web("app: c", ""))]);
    root.mentions("sync/errors", "spec.selector cannot be changed")
        .await?;
    root.cluster.delete("Deployment", &root.ns, "web").await?;
    root.synced(&commit).await?;
    Ok(())
}

#[tokio::test]
async fn a_claim_is_not_recreated_without_consent_to_lose_it_but_a_binding_is() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let objects = |mode: &str, role: &str| {
        format!(
            "apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: data, namespace: $NS, annotations: {{tandem.gitops/recreate: enabled}}}}
spec: {{accessModes: [{mode}], resources: {{requests: {{storage: 1Gi}}}}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: devs, namespace: $NS}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {role}}}"
        )
    };
    root.sync(&[("a.yaml", &objects("ReadWriteOnce", "view"))])
        .await?;
    root.push(&[("a.yaml", &objects("ReadWriteMany", "edit"))]);
    let sync = root.mentions("sync/errors", "it holds a volume").await?;
    assert_eq!(sync.0["status"]["sync"]["errorSummary"]["totalCount"], 1);
    assert!(
        !root
            .cluster
            .get("PersistentVolumeClaim", &root.ns, "data")
            .await?
            .is_terminating()
    );
    assert_eq!(
        root.cluster
            .get("RoleBinding", &root.ns, "devs")
            .await?
            .text("/roleRef/name"),
        "edit"
    );
    Ok(())
}

#[tokio::test]
async fn an_undeclared_namespace_is_created_unless_that_is_switched_off() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let elsewhere = |suffix: &str| config_map("a", "1").replace("$NS", &format!("$NS-{suffix}"));
    root.sync(&[("a.yaml", &elsewhere("implicit"))]).await?;
    root.configure(json!({"override": {"namespaceStrategy": "explicit"}}))
        .await?;
    root.push(&[("a.yaml", &elsewhere("explicit"))]);
    root.mentions("sync/errors", "the namespace $NS-explicit does not exist")
        .await?;
    assert!(
        !root
            .cluster
            .get("Namespace", "", &root.fill("$NS-implicit"))
            .await?
            .is_terminating()
    );
    Ok(())
}
