//! A RepoSync with a chart as its source.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::{Object, Owner};
use tandem_tests::charts::ChartServer;

use super::{
    NS, Platform, change,
    reposync::{binding, resource},
    wait_as_in_git,
};

const ACCOUNT: &str = "ns-reconciler-tenant-payments-db-2";
const VALUES: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, data: {values.yaml: 'from: git'}}";
const TEMPLATE: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: db}
data:
  from: {{ .Values.from }}
  namespace: {{ .Release.Namespace }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}}
";

pub async fn it_is_installed_outlasts_a_restart_and_is_deleted(
    platform: &mut Platform,
) -> Result<()> {
    let cluster = &platform.cluster;
    let charts = ChartServer::start();
    charts.publish("db", "1.0.0", &[("templates/all.yaml", TEMPLATE)]);
    cluster.apply_in(NS, VALUES).await?;
    cluster
        .create(&binding(NS, "tandem:tenant-deployer", ACCOUNT))
        .await?;
    let helm = json!({
        "repo": charts.url(),
        "chart": "db",
        "auth": "none",
        "valuesFileRefs": [{"name": "values"}],
    });
    let annotations = json!({"configsync.gke.io/deletion-propagation-policy": "Foreground"});
    cluster
        .create(&Object(json!({
            "apiVersion": "configsync.gke.io/v1beta1",
            "kind": "RepoSync",
            "metadata": {"namespace": NS, "name": "db", "annotations": annotations},
            "spec": {"sourceType": "helm", "helm": helm},
        })))
        .await?;
    resource(platform, NS, "db").synced("1.0.0").await?;
    let object = wait_as_in_git(cluster, NS, "db").await?;
    assert_eq!(object.text("/data/namespace"), NS);
    let hook = cluster.get("ConfigMap", NS, "hook").await?;
    assert_eq!(Owner::of(&hook), Some(Owner::repo_sync(NS, "db")));

    platform.tenant.terminate().await?;
    change(cluster, NS, "db").await?;
    let audit = cluster.audit();
    platform.tenant.restart().await?;
    wait_as_in_git(cluster, NS, "db").await?;
    let account = format!("system:serviceaccount:config-management-system:{ACCOUNT}");
    let writes = audit.writes(&account);
    assert!(writes.iter().all(|write| write.name == "db"), "{writes:?}");

    cluster.delete("RepoSync", NS, "db").await?;
    cluster.wait_gone("RepoSync", NS, "db").await?;
    assert!(cluster.find("ConfigMap", NS, "db").await?.is_none());
    Ok(())
}
