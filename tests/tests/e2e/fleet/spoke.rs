//! Other clusters, on which the engine has permissions in the team's namespace only.

use std::{fs, sync::Arc};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    platform::checkout,
    sandbox::{Access, Parts, Sandbox, SharedFixture},
    tenant::{ACCOUNT, PROJECT},
};

use crate::fleet::fixture::Fleet;

/// A second whole cluster, which the tests share.
pub async fn shared() -> Result<Arc<Sandbox>> {
    static SPOKE: SharedFixture<Sandbox> = SharedFixture::new();
    SPOKE.get(Sandbox::start(Parts::All)).await
}

/// Gives a cluster the team's namespace and account, and the account `hub`, which may only act as
/// that one. The same permission is granted to the user of the same name as the engine's namespace.
pub async fn prepare(t: &Fleet, spoke: &Sandbox) -> Result<Access> {
    let home = &t.home;
    let team = &t.namespace;
    spoke
        .apply(&fs::read_to_string(
            checkout().join("platform-repo/guard/roles.yaml"),
        )?)
        .await?;
    let rbac = format!(
        "
{{apiVersion: v1, kind: Namespace, metadata: {{name: {home}}}}}
---
{{apiVersion: v1, kind: Namespace, metadata: {{name: {team}}}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: team, namespace: {team}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'tandem:tenant-deployer'}}
subjects: [{{kind: ServiceAccount, namespace: {home}, name: {ACCOUNT}}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{name: hub, namespace: {home}}}
rules: [{{apiGroups: [''], resources: [serviceaccounts], resourceNames: [{ACCOUNT}], \
    verbs: [impersonate]}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: hub, namespace: {home}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: hub}}
subjects: [{{kind: ServiceAccount, name: hub, namespace: {home}}}, {{kind: User, name: {home}}}]"
    );
    spoke.apply(&rbac).await?;
    t.project(PROJECT, everywhere(t)).await?;
    spoke.service_account(home, "hub").await
}

/// The patch that lets a project use the team's namespace on every cluster.
pub fn everywhere(t: &Fleet) -> Value {
    json!({"destinations": [{"server": "*", "namespace": t.namespace}]})
}

/// A cluster Secret's `config`: the cluster's CA, and these credentials.
pub fn config(access: &Access, mut credentials: Value) -> Value {
    credentials["tlsClientConfig"]["caData"] = BASE64_STANDARD
        .encode(access.certificate_authority())
        .into();
    credentials
}

/// Applies a cluster Secret.
pub async fn register(
    t: &Fleet,
    name: &str,
    server: &str,
    config: Value,
    mut labels: Value,
) -> Result<()> {
    labels["argocd.argoproj.io/secret-type"] = "cluster".into();
    let metadata = json!({"namespace": t.home, "name": name, "labels": labels});
    let data = json!({"name": name, "server": server, "config": config.to_string()});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
    Ok(t.cluster.apply_object(&Object(secret)).await.map(drop)?)
}

/// Prepares a cluster, and registers it with a token.
pub async fn join(t: &Fleet, spoke: &Sandbox, name: &str, labels: Value) -> Result<Access> {
    let access = prepare(t, spoke).await?;
    register(
        t,
        name,
        access.server(),
        config(&access, json!({"bearerToken": access.token()})),
        labels,
    )
    .await?;
    Ok(access)
}

/// The patch that sends an Application to a cluster.
pub fn on(cluster: &str) -> Value {
    json!({"destination": {"server": null, "name": cluster}})
}
