//! Charts in a kustomization's `helmCharts`.

use anyhow::Result;
use serde_json::Value;
use tandem_tests::{
    root::Root,
    sandbox::{Program, Sandbox},
};

const TEMPLATE: &str = r#"
{{- $ca := genCAWithKey "ca" 30 (genPrivateKey "ecdsa") }}
{{- $leaf := genSignedCertWithKey "hook" nil nil 30 $ca (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata: {name: tls, namespace: $NS}
data:
  tls.crt: {{ b64enc $leaf.Cert }}
  password: {{ lookup "v1" "Secret" "$NS" "tls" | dig "data" "password" (randAlphaNum 20 | b64enc) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: $NS}
webhooks:
{{- range .Values.webhooks }}
- name: {{ . }}.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {url: "https://127.0.0.1:1", caBundle: {{ b64enc $ca.Cert }} }
{{- end }}
"#;

#[tokio::test]
async fn a_generated_certificate_and_its_ca_bundle_last() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let mut root = Root::start(cluster).await?;
    root.sync(&[
        (
            "kustomization.yaml",
            "{resources: [namespace.yaml], helmCharts: [{name: hook, releaseName: hook}]}",
        ),
        (
            "charts/hook/Chart.yaml",
            "{apiVersion: v2, name: hook, version: 1.0.0}",
        ),
        ("charts/hook/values.yaml", "webhooks: [b]"),
        ("charts/hook/templates/all.yaml", TEMPLATE),
    ])
    .await?;
    let ns = root.ns.clone();
    let state = async || -> Result<(Value, Vec<String>)> {
        let configuration = cluster
            .get("ValidatingWebhookConfiguration", "", &ns)
            .await?;
        let bundles = configuration
            .list("/webhooks")
            .iter()
            .map(|it| it["clientConfig"]["caBundle"].to_string());
        Ok((
            cluster.get("Secret", &ns, "tls").await?.0["data"].take(),
            bundles.collect(),
        ))
    };
    let (data, bundles) = state().await?;

    let diff = Program::root()
        .access(&cluster.admin())
        .arg("diff")
        .arg(root.repo.path());
    let output = diff
        .args(["--namespace", &root.home])
        .output()
        .await
        .exits(0);
    assert!(
        output.stdout.contains("nothing was looked up"),
        "{}",
        output.stdout
    );
    root.engine.restart().await?;
    root.sync(&[("charts/hook/values.yaml", "webhooks: [a, b]")])
        .await?;
    assert_eq!(state().await?, (data, vec![bundles[0].clone(); 2]));
    Ok(())
}
