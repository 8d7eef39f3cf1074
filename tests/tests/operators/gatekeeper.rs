//! Root installs Gatekeeper from its release manifest, and leaves alone what Gatekeeper then
//! writes.

use std::fs;

use anyhow::{Context, Result, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};
use tandem_tests::{
    root::Root,
    sandbox::{Sandbox, eventually, scratch},
};
use tempfile::TempDir;

use crate::{
    isolation::isolated,
    operator::{Operator, supplied},
    rests,
};

const NAMESPACE: &str = "gatekeeper-system";
const SECRET: &str = "gatekeeper-webhook-server-cert";
const WEBHOOKS: [(&str, &str); 2] = [
    (
        "ValidatingWebhookConfiguration",
        "gatekeeper-validating-webhook-configuration",
    ),
    (
        "MutatingWebhookConfiguration",
        "gatekeeper-mutating-webhook-configuration",
    ),
];

const POLICY: &str = r#"
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: needsteam}
spec:
  crd: {spec: {names: {kind: NeedsTeam}}}
  targets:
  - target: admission.k8s.gatekeeper.sh
    rego: |
      package needsteam
      violation[{"msg": "it names no team"}] { not input.review.object.metadata.labels.team }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: NeedsTeam
metadata: {name: config-maps}
spec:
  match: {namespaces: [$NS], kinds: [{apiGroups: [""], kinds: [ConfigMap]}]}
"#;

/// The Secret's keys, once every webhook trusts the authority among them.
async fn certificate(cluster: &Sandbox) -> Result<Value> {
    let data = cluster.get("Secret", NAMESPACE, SECRET).await?.0["data"].take();
    ensure!(data["tls.key"].is_string(), "the Secret is empty");
    for (kind, name) in WEBHOOKS {
        for webhook in cluster.get(kind, "", name).await?.list("/webhooks") {
            ensure!(
                webhook["clientConfig"]["caBundle"] == data["ca.crt"],
                "{} lacks the authority",
                webhook["name"]
            );
        }
    }
    Ok(data)
}

/// Waits until a ConfigMap is admitted with a team, and denied without one.
async fn enforces(root: &Root<'_>) {
    let path = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", root.ns);
    let create = async |labels: Value| {
        root.cluster
            .request(
                Method::POST,
                &path,
                Some(&json!({"metadata": {"name": "a", "labels": labels}})),
            )
            .await
    };
    eventually("the constraint is enforced", async || {
        create(json!({"team": "shop"})).await?;
        let refusal = create(json!({}))
            .await
            .err()
            .context("a violation was admitted")?;
        ensure!(refusal.message.contains("it names no team"), "{refusal}");
        Ok(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs gatekeeper and gatekeeper.yaml in TANDEM_BIN_DIR"]
async fn gatekeeper_comes_to_enforce_a_constraint_and_root_rests() -> Result<()> {
    supplied("gatekeeper")?;
    let release = fs::read_to_string(supplied("gatekeeper.yaml")?)?;
    isolated(
        "gatekeeper::gatekeeper_comes_to_enforce_a_constraint_and_root_rests",
        install(release),
    )
    .await
}

/// Gatekeeper's two programs.
pub struct Gatekeeper {
    webhook: Operator,
    audit: Operator,
    /// The certificate that it has issued.
    issued: Value,
    _folders: [TempDir; 2],
}

impl Gatekeeper {
    /// Runs them for their Deployments, and waits until the webhooks trust them.
    pub async fn start(cluster: &Sandbox, webhook_flags: &[&str]) -> Result<Self> {
        let mount = scratch("certs");
        let cache = scratch("audit");
        let certs = format!("--cert-dir={}", mount.path().display());
        let flags = [
            &[certs.as_str(), "--metrics-backend=prometheus"],
            webhook_flags,
        ]
        .concat();
        let webhook = Operator::start(
            cluster,
            "gatekeeper",
            (NAMESPACE, "gatekeeper-controller-manager"),
            &flags,
        )
        .await?;

        // As a kubelet would mount the Secret. Gatekeeper waits for tls.crt, so that comes last.
        let mut secret = cluster
            .wait("Secret", NAMESPACE, SECRET, |secret| {
                secret.0["data"]["tls.key"].is_string()
            })
            .await?;
        let issued = secret.0["data"].take();
        for key in ["ca.crt", "ca.key", "tls.key", "tls.crt"] {
            fs::write(
                mount.path().join(key),
                BASE64_STANDARD.decode(issued[key].as_str().context(key)?)?,
            )?;
        }
        let cache_dir = format!("--api-cache-dir={}", cache.path().display());
        let flags = [
            certs.as_str(),
            cache_dir.as_str(),
            "--audit-interval=5",
            "--health-addr=127.0.0.1:9091",
            "--metrics-backend=prometheus",
            "--prometheus-port=8889",
        ];
        let audit = Operator::start(
            cluster,
            "gatekeeper",
            (NAMESPACE, "gatekeeper-audit"),
            &flags,
        )
        .await?;
        eventually("the webhooks trust Gatekeeper", async || {
            certificate(cluster).await
        })
        .await;
        Ok(Self {
            webhook,
            audit,
            issued,
            _folders: [mount, cache],
        })
    }

    /// Fails if its certificate has changed, or a program has exited.
    pub async fn stop(self, cluster: &Sandbox) -> Result<()> {
        ensure!(
            certificate(cluster).await? == self.issued,
            "the certificate has changed"
        );
        self.webhook.stop().and(self.audit.stop())
    }
}

async fn install(release: String) -> Result<()> {
    let cluster = Sandbox::shared().await;
    let mut root = Root::start(cluster).await?;
    root.repo.write("gatekeeper.yaml", release);
    let commit = root.push(&[("policy.yaml", POLICY)]);

    // The API server dials the Service's address, which is a loopback one, at the Service's own
    // port.
    let gatekeeper = Gatekeeper::start(cluster, &["--port=443"]).await?;
    root.synced(&commit).await?;
    enforces(&root).await;
    cluster
        .wait("NeedsTeam", "", "config-maps", |it| {
            it.0["status"]["auditTimestamp"].is_string()
        })
        .await?;
    root.condition("Healthy", "True").await?;

    let requests = cluster.audit();
    rests(&requests, root.access.user()).await;
    root.engine.restart().await?;
    root.engine.wait_leading().await?;
    rests(&requests, root.access.user()).await;

    enforces(&root).await;
    for reason in ["DriftReverted", "DriftDetected", "FightDetected"] {
        assert_eq!(root.events(reason).await?, [""; 0]);
    }
    gatekeeper.stop(cluster).await
}
