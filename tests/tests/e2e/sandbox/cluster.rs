//! The control plane, its identities and its audit log.

use anyhow::Result;
use serde_json::json;
use tandem_tests::sandbox::{Sandbox, unique};

const SETTINGS: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: '1'}}";

fn reader(subject: &str) -> String {
    format!(
        "
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: reader}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}}
subjects: [{subject}]"
    )
}

#[tokio::test]
async fn the_client_writes_under_the_chosen_manager_and_reports_status_codes() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let ns = &cluster.namespace("client").await?;
    cluster.apply_in(ns, SETTINGS).await?;
    let edited = cluster
        .manager("editor")
        .merge("ConfigMap", ns, "settings", json!({"data": {"b": "2"}}))
        .await?;
    let mut managers: Vec<_> = edited
        .list("/metadata/managedFields")
        .iter()
        .map(|m| m["manager"].as_str())
        .collect();
    managers.sort();
    assert_eq!(managers, [Some("editor"), Some("test")]);
    let patched = cluster
        .json_patch(
            "ConfigMap",
            ns,
            "settings",
            json!([{"op": "remove", "path": "/data/a"}]),
        )
        .await?;
    assert_eq!(patched.0["data"], json!({"b": "2"}));
    assert_eq!(cluster.replace(&edited).await.unwrap_err().code, 409);
    assert!(cluster.list("ConfigMap", ns).await?.contains(&patched));
    cluster.delete("ConfigMap", ns, "settings").await?;
    assert_eq!(cluster.find("ConfigMap", ns, "settings").await?, None);
    assert!(cluster.find("ConfigMop", ns, "settings").await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_custom_resource_can_follow_its_definition_at_once_and_own_objects() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let group = unique("g") + ".example.com";
    let text = format!(
        "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: widgets.{group}}}
spec:
  group: {group}
  scope: Cluster
  names: {{kind: Widget, plural: widgets}}
  versions: [{{name: v1, served: true, storage: true, \
      schema: {{openAPIV3Schema: {{type: object}}}}}}]
---
{{apiVersion: {group}/v1, kind: Widget, metadata: {{name: one}}}}"
    );
    let uid = cluster.apply(&text).await?[1].uid().to_owned();
    let ns = &cluster.namespace("owned").await?;
    cluster.apply_in(ns, SETTINGS).await?;
    let owner =
        json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "name": "one", "uid": uid});
    cluster
        .merge(
            "ConfigMap",
            ns,
            "settings",
            json!({"metadata": {"ownerReferences": [owner]}}),
        )
        .await?;
    cluster.restart_controllers()?;
    cluster
        .delete(&format!("Widget.{group}"), "", "one")
        .await?;
    cluster.wait_gone("ConfigMap", ns, "settings").await?;
    Ok(())
}

#[tokio::test]
async fn accounts_and_people_have_only_the_permissions_bound_to_them() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let ns = &cluster.namespace("rights").await?;
    cluster.apply_in(ns, SETTINGS).await?;
    let robot = cluster.service_account(ns, "robot").await?;
    let ada = cluster.user("ada", &[ns]);
    for (access, subject) in [
        (robot, "{kind: ServiceAccount, name: robot}"),
        (ada, &format!("{{kind: Group, name: {ns}}}")),
    ] {
        let client = access.client();
        assert_eq!(
            client
                .get("ConfigMap", ns, "settings")
                .await
                .unwrap_err()
                .code,
            403
        );
        cluster.apply_in(ns, &reader(subject)).await?;
        client
            .wait_for("ConfigMap", ns, "settings", "/data/a", "1")
            .await?;
        let refusal = access
            .kubectl()
            .args(["delete", "configmap", "settings", "-n", ns])
            .output()
            .await
            .exits(1);
        assert!(
            refusal
                .stderr
                .contains(&format!("User \"{}\" cannot delete", access.user())),
            "{refusal}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_audit_log_counts_one_users_requests_exactly() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let ns = &cluster.namespace("audit").await?;
    let access = cluster.cluster_admin().await?;
    let client = access.client();
    client.apply_in(ns, SETTINGS).await?;

    let audit = cluster.audit();
    let path = format!("/api/v1/namespaces/{ns}/configmaps");
    client.get("ConfigMap", ns, "settings").await?;
    client
        .request(
            http::Method::DELETE,
            &format!("{path}/settings?dryRun=All"),
            None,
        )
        .await?;
    client
        .send(
            http::Method::GET,
            &format!("{path}?watch=1&timeoutSeconds=1"),
            &[],
            Vec::new(),
        )
        .await?;
    cluster
        .admin()
        .client()
        .get("ConfigMap", ns, "settings")
        .await?;
    client.delete("ConfigMap", ns, "absent").await.unwrap_err();

    let requests = audit.requests(access.user());
    let seen: Vec<_> = requests
        .iter()
        .map(|r| (r.verb.as_str(), r.name.as_str(), r.dry_run, r.code))
        .collect();
    let expected = [
        ("get", "settings", false, 200),
        ("delete", "settings", true, 200),
        ("watch", "", false, 200),
        ("delete", "absent", false, 404),
    ];
    assert_eq!(seen, expected);
    assert!(
        requests
            .iter()
            .all(|request| request.resource == "configmaps" && request.namespace == *ns)
    );
    assert_eq!(
        (
            audit.work(access.user()).len(),
            audit.writes(access.user()).len()
        ),
        (3, 2)
    );
    Ok(())
}

#[tokio::test]
async fn a_restarted_api_server_keeps_its_address_data_and_tokens() -> Result<()> {
    let cluster = Sandbox::bare().await;
    cluster.apply_in("default", SETTINGS).await?;
    let access = cluster.cluster_admin().await?;
    let audit = cluster.audit();
    cluster.stop_api_server();
    assert_eq!(
        cluster
            .get("ConfigMap", "default", "settings")
            .await
            .unwrap_err()
            .code,
        0
    );
    cluster.restart_api_server().await?;
    access
        .client()
        .wait_for("ConfigMap", "default", "settings", "/data/a", "1")
        .await?;
    assert!(
        audit
            .requests(access.user())
            .iter()
            .any(|request| request.name == "settings")
    );
    Ok(())
}
