//! The inventories in `released/` are as release 7e9d507 wrote them, unpacked. They must load with
//! nothing lost.

use std::io::Write;

use anyhow::Result;
use base64::{Engine as _, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tandem_manifest::{Object, ownership};
use tandem_tests::{
    git::GitServer,
    platform::{ROOT_NAMESPACE, TENANT_NAMESPACE},
    sandbox::{Engine, Program, Sandbox},
    tenant::{self, SERVER},
};

/// Creates an inventory's objects and stores it. Only the UIDs differ from the release's, since the
/// server picks those.
async fn restore(
    cluster: &Sandbox,
    engine: ownership::Engine,
    secret: &str,
    inventory: &str,
) -> Result<()> {
    let mut text = inventory.to_owned();
    for entry in Object(serde_json::from_str(inventory)?).list("/objects") {
        let live = cluster
            .manager(engine.field_manager())
            .apply_object(&Object(entry["manifest"].clone()))
            .await?;
        text = text.replace(entry["uid"].as_str().unwrap(), live.uid());
    }
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(text.as_bytes())?;
    let mut secret: Value = serde_json::from_str(secret)?;
    secret["data"] = json!({"inventory.json.gz": BASE64_STANDARD.encode(packer.finish()?)});
    Ok(cluster.create(&Object(secret)).await.map(drop)?)
}

#[tokio::test]
async fn the_releases_inventories_keep_their_objects_manifests_holds_and_permission_to_prune()
-> Result<()> {
    let cluster = Sandbox::private().await;
    let git = GitServer::start();
    tenant::install(&cluster).await?;
    cluster
        .apply(&Program::root().arg("crds").succeeds().await)
        .await?;
    for name in [ROOT_NAMESPACE, TENANT_NAMESPACE, "shop"] {
        cluster
            .apply(&format!(
                "{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}"
            ))
            .await?;
    }
    let repo = git.repo("all");
    for name in ["root", "web"] {
        let stays = format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}-stays, namespace: \
             shop}}, data: {{key: one}}}}"
        );
        repo.write(&format!("{name}/maps.yaml"), stays);
    }
    let url = repo.url();
    let commit = repo.commit("Drop all but one ConfigMap");
    let owners = format!(
        "apiVersion: configsync.gke.io/v1beta1
kind: RootSync
metadata: {{name: root-sync, namespace: {ROOT_NAMESPACE}}}
spec: {{sourceFormat: unstructured, git: {{repo: '{url}', branch: main, dir: root, auth: none}}}}
---
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {{name: team, namespace: {TENANT_NAMESPACE}}}
spec:
  sourceRepos: ['{url}']
  destinations: [{{server: '{SERVER}', namespace: shop}}]
  destinationServiceAccounts: [{{server: '*', namespace: '*', \
      defaultServiceAccount: 'shop:deployer'}}]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {{name: web, namespace: {TENANT_NAMESPACE}}}
spec:
  project: team
  source: {{repoURL: '{url}', path: web}}
  destination: {{server: '{SERVER}', namespace: shop}}
  syncPolicy: {{automated: {{prune: true}}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: deployer, namespace: shop}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'tandem:tenant-deployer'}}
subjects: [{{kind: ServiceAccount, namespace: shop, name: deployer}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{name: impersonate, namespace: shop}}
rules: [{{apiGroups: [''], resources: [serviceaccounts], resourceNames: [deployer], \
    verbs: [impersonate]}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: impersonate, namespace: shop}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: impersonate}}
subjects: [{{kind: ServiceAccount, namespace: {TENANT_NAMESPACE}, name: engine-tenant}}]"
    );
    cluster
        .apply(include_str!(
            "../../../../platform-repo/engines/tenant/account.yaml"
        ))
        .await?;
    cluster.apply(&owners).await?;
    let secret = include_str!("released/root-secret.json");
    let inventory = include_str!("released/root-inventory.json");
    restore(&cluster, ownership::Engine::Root, secret, inventory).await?;
    let secret = include_str!("released/tenant-secret.json");
    let inventory = include_str!("released/tenant-inventory.json");
    restore(&cluster, ownership::Engine::Tenant, secret, inventory).await?;

    let account = cluster
        .service_account(TENANT_NAMESPACE, "engine-tenant")
        .await?;
    let _engines = (
        Engine::root(&cluster.cluster_admin().await?, &[]).await?,
        Engine::tenant(&account, &[]).await?,
    );
    // A Secret is pruned without approval only if its stored manifest shows that its values came
    // from Git.
    for name in ["root", "web"] {
        cluster
            .wait_gone("ConfigMap", "shop", &format!("{name}-goes"))
            .await?;
        cluster
            .wait_gone("Secret", "shop", &format!("{name}-login"))
            .await?;
    }
    cluster
        .wait_for(
            "RootSync",
            ROOT_NAMESPACE,
            "root-sync",
            "/status/lastSyncedCommit",
            commit,
        )
        .await?;
    for (kind, namespace, name, claim) in [
        ("RootSync", ROOT_NAMESPACE, "root-sync", "root-data"),
        ("Application", TENANT_NAMESPACE, "web", "web-data"),
    ] {
        let held = json!([{
            "kind": "PersistentVolumeClaim",
            "namespace": "shop",
            "name": claim,
            "message": "it holds a volume",
        }]);
        cluster
            .wait_for(kind, namespace, name, "/status/heldDeletions/objects", held)
            .await?;
    }
    // What root holds is still enforced, from the manifest in the inventory.
    cluster
        .merge(
            "PersistentVolumeClaim",
            "shop",
            "root-data",
            json!({"metadata": {"labels": null}}),
        )
        .await?;
    cluster
        .wait("PersistentVolumeClaim", "shop", "root-data", |it| {
            it.label(ownership::ENGINE_LABEL).is_some()
        })
        .await
        .map(drop)
}
