//! The hooks of a RootSync's charts.

use std::mem;

use anyhow::{Result, ensure};
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::{
    root::Root,
    sandbox::{Audit, Behaviour, Sandbox, eventually, eventually_eq, throughout, unique},
};

use crate::root::{
    addons::Addon,
    manifests::{A_WHILE, annotated},
};

/// Each Job expires at once. The weights put `migrate` before `check`.
const TEMPLATES: &str = r#"
{{- $jobs := dict "setup" "pre-install" "migrate" "pre-upgrade" "check" "pre-upgrade" "announce" "post-install,post-upgrade" "drain" "pre-delete" "sweep" "post-delete" "test" "test" }}
{{- range $name, $events := $jobs }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {release: {{ $.Release.Name }}}
  annotations:
    helm.sh/hook: {{ $events | quote }}
    helm.sh/hook-weight: {{ ternary "1" "0" (eq $name "check") | quote }}
    example.com/nonce: {{ randAlphaNum 8 | quote }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: job, image: "job:{{ $.Chart.Version }}"}]
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-hooks
  namespace: {{ .Release.Namespace }}
  labels: {release: {{ .Release.Name }}}
  annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: hook-succeeded}
---
# No volume will ever be bound to it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {release: {{ .Release.Name }}}
  annotations: {helm.sh/hook: pre-install}
spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
{{- /* Kustomize refuses two objects of one name. */}}
{{- range ternary (list "pre-upgrade" "post-upgrade") list (eq .Release.Name "db") }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $.Release.Name }}
  namespace: {{ $.Release.Namespace }}
  labels: {release: {{ $.Release.Name }}}
  annotations: {helm.sh/hook: {{ . }} }
stringData: {event: {{ . }} }
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-{{ .Chart.Version }}-{{ .Values.size }}
  namespace: {{ .Release.Namespace }}
  labels: {release: {{ .Release.Name }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {release: {{ .Release.Name }}}
spec:
  replicas: 0
  selector: {matchLabels: {app: {{ .Release.Name }} } }
  template:
    metadata: {labels: {app: {{ .Release.Name }} } }
    spec: {containers: [{name: app, image: app, envFrom: [{secretRef: {name: login-{{ .Values.size }} } }]}]}
"#;

const CHART: [(&str, &str); 2] = [
    ("values.yaml", "size: 1"),
    ("templates/all.yaml", TEMPLATES),
];

/// The Jobs that root has created, and the ConfigMaps that it has created (+) or deleted (-).
fn steps(root: &Root, audit: &Audit) -> Vec<String> {
    let mut steps = Vec::new();
    for write in audit.writes(root.access.user()) {
        if write.namespace != root.ns || write.dry_run {
            continue;
        }
        match (&*write.resource, &*write.verb, write.code) {
            ("jobs", _, 201) => steps.push(write.name),
            ("configmaps", _, 201) => steps.push(format!("+{}", write.name)),
            ("configmaps", "delete", 200) => steps.push(format!("-{}", write.name)),
            _ => {}
        }
    }
    steps
}

#[tokio::test]
async fn hooks_run_in_order_and_once_through_restarts_failures_and_deletion() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    let (cluster, ns) = (root.cluster, root.ns.clone());
    let addon = Addon::new(&root);
    for version in ["1.0.0", "2.0.0"] {
        addon.server.publish("db", version, &CHART);
    }
    let audit = cluster.audit();
    root.push(&[("addon.yaml", &addon.manifest(json!({"version": "1.0.0"})))]);
    addon.synced("1.0.0").await?;
    assert_eq!(
        steps(&root, &audit),
        ["db-setup", "+db-1.0.0-1", "db-announce"]
    );
    assert_eq!(cluster.find("ServiceAccount", &ns, "db-hooks").await?, None);

    let audit = cluster.audit();
    cluster.set_behaviour(&ns, "db-migrate", Behaviour::Hang);
    cluster.set_behaviour(&ns, "db-check", Behaviour::Fail);
    root.push(&[("addon.yaml", &addon.manifest(json!({"version": "2.0.0"})))]);
    addon.mentions("waiting", "pre-upgrade hook").await?;
    // What a hook does to the old objects stands until the hooks have ended.
    cluster.delete("ConfigMap", &ns, "db-1.0.0-1").await?;
    addon.mentions("drifted", "db-1.0.0-1").await?;
    let Addon { server, name, .. } = addon;
    root.engine.kill();
    cluster.set_behaviour(&ns, "db-migrate", Behaviour::Work);
    cluster
        .wait("Job", &ns, "db-migrate", |job| job.is_terminating())
        .await?;
    root.engine.restart().await?;
    let addon = Addon {
        root: &root,
        server,
        name,
    };
    addon
        .mentions("conditions", "the pre-upgrade hook failed")
        .await?;
    cluster
        .wait("ConfigMap", &ns, "db-1.0.0-1", |_| true)
        .await?;
    eventually_eq(
        "the steps so far",
        ["db-migrate", "db-check", "+db-1.0.0-1"],
        async || Ok(steps(&root, &audit)),
    )
    .await;

    // The retry starts at the hook that failed.
    let audit = cluster.audit();
    cluster.set_behaviour(&ns, "db-check", Behaviour::Work);
    root.command(&["sync", "--name", &addon.name]).await;
    addon.synced("2.0.0").await?;
    let mut retried = steps(&root, &audit);
    retried[2..].sort();
    assert_eq!(
        retried,
        ["db-check", "+db-2.0.0-1", "-db-1.0.0-1", "db-announce"]
    );

    let name = addon.name.clone();
    let server = addon.server;
    root.condition("Healthy", "True").await?;
    let audit = cluster.audit();
    root.engine.restart().await?;
    root.command(&["sync", "--name", &name]).await.exits(0);
    throughout(A_WHILE, "no hook runs again", async || {
        let steps = steps(&root, &audit);
        ensure!(steps.is_empty(), "{steps:?}");
        Ok(())
    })
    .await;

    // After a restart the delete hooks come from the chart's server, which has to be up.
    root.engine.kill();
    server.set_down(true);
    root.push(&[("addon.yaml", "")]);
    cluster.delete("RootSync", &root.home, &name).await?;
    root.engine.restart().await?;
    let names_remedy = |sync: &Object| sync.0["status"].to_string().contains("skip-delete-hooks");
    cluster
        .wait("RootSync", &root.home, &name, names_remedy)
        .await?;
    assert_eq!(steps(&root, &audit), [""; 0]);
    server.set_down(false);
    root.engine.restart().await?;
    cluster.wait_gone("RootSync", &root.home, &name).await?;
    assert_eq!(
        steps(&root, &audit),
        ["db-drain", "-db-2.0.0-1", "db-sweep"]
    );
    cluster.wait_gone("Job", &ns, "db-sweep").await?;
    Ok(())
}

#[tokio::test]
async fn a_chart_in_a_kustomization_delays_and_reruns_only_its_own_release() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let (cluster, ns) = (root.cluster, &root.ns);
    let kustomization = |size: u32| {
        format!(
            "{{resources: [namespace.yaml, note.yaml], \
             secretGenerator: [{{name: login-{size}, namespace: $NS, literals: [a=b]}}], \
             generatorOptions: {{disableNameSuffixHash: true}}, helmCharts: [\
             {{name: db, releaseName: a, namespace: $NS, valuesInline: {{size: {size}}}}}, \
             {{name: db, releaseName: b, namespace: $NS, valuesInline: {{size: 9}}}}]}}"
        )
    };
    root.sync(&[
        ("kustomization.yaml", &kustomization(1)),
        ("note.yaml", &annotated("first", "1", "")),
        (
            "charts/db/Chart.yaml",
            "{apiVersion: v2, name: db, version: 1.0.0}",
        ),
        ("charts/db/values.yaml", CHART[0].1),
        ("charts/db/templates/all.yaml", TEMPLATES),
    ])
    .await?;
    let note = cluster.get("ConfigMap", ns, "first").await?;
    assert_eq!(note.annotation("config.kubernetes.io/origin"), None);

    // A hook that cannot start holds back its own chart, until a new release replaces it.
    let audit = cluster.audit();
    cluster.set_behaviour(ns, "a-migrate", Behaviour::Missing);
    root.push(&[
        ("kustomization.yaml", &kustomization(2)),
        ("note.yaml", &annotated("second", "1", "")),
    ]);
    root.mentions("waiting", "pre-upgrade hook of a").await?;
    assert_eq!(steps(&root, &audit), ["+second", "a-migrate", "-first"]);
    // The old Deployment still needs it.
    cluster.get("Secret", ns, "login-1").await?;
    let audit = cluster.audit();
    let first_run = cluster.get("Job", ns, "a-migrate").await?;
    let commit = root.push(&[("kustomization.yaml", &kustomization(3))]);
    cluster
        .wait("Job", ns, "a-migrate", |job| job.uid() != first_run.uid())
        .await?;
    cluster.set_behaviour(ns, "a-migrate", Behaviour::Work);
    root.synced(&commit).await?;
    cluster.wait_gone("Secret", ns, "login-1").await?;
    let mut replaced = steps(&root, &audit);
    replaced[3..].sort();
    assert_eq!(
        replaced,
        [
            "a-migrate",
            "a-check",
            "+a-1.0.0-3",
            "-a-1.0.0-1",
            "a-announce"
        ]
    );
    Ok(())
}

#[tokio::test]
async fn renaming_an_addon_hands_it_over_and_moving_it_installs_it() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let (cluster, ns) = (root.cluster, &root.ns);
    let mut addon = Addon::new(&root);
    addon.server.publish("db", "1.0.0", &CHART);
    root.push(&[("addon.yaml", &addon.manifest(json!({})))]);
    addon.synced("1.0.0").await?;
    let deployment = cluster.get("Deployment", ns, "db").await?;

    let audit = cluster.audit();
    addon.server.set_down(true);
    let old_name = mem::replace(&mut addon.name, unique("renamed"));
    root.push(&[("addon.yaml", &addon.manifest(json!({})))]);
    let waits = |sync: &Object| sync.0["status"].to_string().contains("may take over");
    cluster
        .wait("RootSync", &root.home, &old_name, waits)
        .await?;
    addon.server.set_down(false);
    addon.synced("1.0.0").await?;
    cluster.wait_gone("RootSync", &root.home, &old_name).await?;
    assert_eq!(
        steps(&root, &audit),
        ["db-migrate", "db-check", "db-announce"]
    );
    assert_eq!(
        cluster.get("Deployment", ns, "db").await?.uid(),
        deployment.uid()
    );
    eventually("the old RootSync's end is recorded", async || {
        let history = root
            .command(&["history", "--engine", "root", "--name", &old_name])
            .await;
        ensure!(history.stdout.contains("SyncFinalized"), "{history}");
        Ok(())
    })
    .await;

    let elsewhere = cluster.namespace("moved").await?;
    cluster.set_behaviour(&elsewhere, "db-setup", Behaviour::Hang);
    let moved = addon.manifest(json!({"deployNamespace": elsewhere}));
    root.push(&[("addon.yaml", &moved)]);
    addon.mentions("waiting", "pre-install hook").await?;
    Ok(())
}
