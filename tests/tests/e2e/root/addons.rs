//! RootSyncs with `sourceType: helm` that a platform repository declares.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    charts::ChartServer,
    root::Root,
    sandbox::{Behaviour, Sandbox, unique},
};

use crate::root::manifests::annotated;

/// A RootSync for a chart, which the platform repository of `root` declares as `addon.yaml`.
pub struct Addon<'a> {
    pub root: &'a Root<'a>,
    pub server: ChartServer,
    pub name: String,
}

impl<'a> Addon<'a> {
    pub fn new(root: &'a Root<'a>) -> Self {
        Self {
            root,
            server: ChartServer::start(),
            name: unique("addon"),
        }
    }

    /// Its manifest, with `fields` added to `spec.helm`.
    pub fn manifest(&self, fields: Value) -> String {
        let mut helm = json!({
            "repo": self.server.url(),
            "chart": "db",
            "auth": "none",
            "releaseName": "db",
            "deployNamespace": "$NS",
        });
        for (field, value) in fields.as_object().into_iter().flatten() {
            helm[field] = value.clone();
        }
        let annotations = json!({"configsync.gke.io/deletion-propagation-policy": "Foreground"});
        json!({
            "apiVersion": "configsync.gke.io/v1beta1",
            "kind": "RootSync",
            "metadata": {"name": self.name, "namespace": self.root.home, "annotations": annotations},
            "spec": {"sourceType": "helm", "helm": helm},
        })
        .to_string()
    }

    pub async fn wait(&self, is_done: impl Fn(&Object) -> bool) -> Result<Object> {
        let Root { cluster, home, .. } = self.root;
        cluster.wait("RootSync", home, &self.name, is_done).await
    }

    pub async fn synced(&self, version: &str) -> Result<Object> {
        self.wait(|sync| sync.text("/status/lastSyncedCommit") == version)
            .await
    }

    /// Waits until the JSON of a part of its status contains `text`.
    pub async fn mentions(&self, part: &str, text: &str) -> Result<Object> {
        self.wait(|sync| sync.0["status"][part].to_string().contains(text))
            .await
    }
}

const TEMPLATES: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  version: {{ .Chart.Version | quote }}
  values: {{ toJson .Values | quote }}
---
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ randAlphaNum 20 | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db, namespace: {{ .Release.Namespace }}}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: db}]}
"#;

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: backups.$NS.example.com}
spec:
  group: $NS.example.com
  scope: Namespaced
  names: {kind: Backup, plural: backups}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
";

#[tokio::test]
async fn an_addon_orders_its_dependants_follows_its_inputs_and_outlasts_failures() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let (cluster, ns) = (root.cluster, &root.ns);
    let addon = Addon::new(&root);
    let crd = root.fill(CRD);
    let publish = |version, templates| {
        let files = [
            ("values.yaml", "{size: 1, tier: a, extra: x}"),
            ("crds/backup.yaml", &crd),
            ("templates/all.yaml", templates),
        ];
        addon.server.publish("db", version, &files);
    };
    publish("1.0.0", TEMPLATES);
    publish("2.0.0", TEMPLATES);
    addon.server.require_login("Basic cmVhZGVyOnNlc2FtZQ==");
    let inputs = |size: u32| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: values, namespace: {home}}}, \
             data: {{values.yaml: '{{size: {size}, tier: b}}'}}}}\n---\n\
             {{apiVersion: v1, kind: Secret, metadata: {{name: login, namespace: {home}}}, \
             stringData: {{username: reader, password: sesame}}}}",
            home = root.home
        )
    };
    let manifest = addon.manifest(json!({
        "version": "^1",
        "period": "250ms",
        "includeCRDs": true,
        "auth": "token",
        "secretRef": {"name": "login"},
        "valuesFileRefs": [{"name": "values"}],
        "values": {"tier": "c", "extra": null},
    }));
    let backup = format!(
        "{{apiVersion: $NS.example.com/v1, kind: Backup, metadata: {{name: nightly, namespace: \
         $NS, annotations: {{config.kubernetes.io/depends-on: \
         configsync.gke.io/namespaces/{}/RootSync/{}}}}}}}",
        root.home, addon.name
    );
    let backups = format!("{ns}.example.com/v1/Backup");

    cluster.set_behaviour(ns, "db", Behaviour::Hang);
    let commit = root.push(&[
        ("addon.yaml", &manifest),
        ("inputs.yaml", &inputs(2)),
        ("backup.yaml", &backup),
    ]);
    let sync = addon.synced("1.0.0").await?;
    assert_eq!(sync.text("/status/source/helmStatus/version"), "^1");
    root.mentions("waiting", "Deployment").await?;
    assert_eq!(cluster.list(&backups, ns).await?, []);
    cluster.set_behaviour(ns, "db", Behaviour::Work);
    root.synced(&commit).await?;
    root.condition("Healthy", "True").await?;
    let shown = async |key: &str, value: &str| {
        let pointer = format!("/data/{key}");
        cluster
            .wait_for("ConfigMap", ns, "db", &pointer, value)
            .await
    };
    shown("values", r#"{"size":2,"tier":"c"}"#).await?;
    let password = cluster.get("Secret", ns, "db").await?.0["data"].take();

    root.push(&[("inputs.yaml", &inputs(3))]);
    shown("values", r#"{"size":3,"tier":"c"}"#).await?;

    // Neither failure deletes anything, or stops the RootSync that declares the add-on.
    addon.server.set_down(true);
    addon.mentions("conditions", "503").await?;
    root.sync(&[("a.yaml", &annotated("a", "1", ""))]).await?;
    publish("1.1.0", r#"{{ fail "this version is broken" }}"#);
    addon.server.set_down(false);
    addon
        .mentions("rendering", "this version is broken")
        .await?;
    root.mentions("unhealthy", "this version is broken").await?;
    cluster.delete("ConfigMap", ns, "db").await?;
    shown("version", "1.0.0").await?;

    publish("1.2.0", TEMPLATES);
    shown("version", "1.2.0").await?;
    root.condition("Healthy", "True").await?;
    assert_eq!(cluster.get("Secret", ns, "db").await?.0["data"], password);

    // The generated password and the CRD are data, so they stay.
    root.push(&[("addon.yaml", ""), ("backup.yaml", "")]);
    cluster
        .wait_gone("RootSync", &root.home, &addon.name)
        .await?;
    assert_eq!(cluster.find("Deployment", ns, "db").await?, None);
    assert_eq!(cluster.get("Secret", ns, "db").await?.0["data"], password);
    assert_eq!(cluster.list(&backups, ns).await?, []);
    Ok(())
}

#[tokio::test]
async fn root_syncs_that_declare_each_other_become_healthy() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let other = unique("sync");
    let other_repo = root.git.repo("other");
    let manifest = |name: &str, url: String| {
        format!(
            "{{apiVersion: configsync.gke.io/v1beta1, kind: RootSync, metadata: {{name: {name}, \
             namespace: {}}}, spec: {{git: {{repo: '{url}', branch: main, auth: none}}}}}}",
            root.home
        )
    };
    other_repo.write("sync.yaml", manifest(&root.name, root.repo.url()));
    other_repo.commit("Declare the first RootSync");
    root.sync(&[("other.yaml", &manifest(&other, other_repo.url()))])
        .await?;
    let is_healthy = |sync: &Object| {
        let mut conditions = sync.list("/status/conditions").iter();
        conditions.any(|it| it["type"] == "Healthy" && it["status"] == "True")
    };
    root.cluster
        .wait("RootSync", &root.home, &other, is_healthy)
        .await?;
    root.condition("Healthy", "True").await?;
    Ok(())
}
