//! A RootSync and an AppProject that were written for Config Sync and Argo CD.

use std::fs;

use anyhow::Result;
use tandem_tests::{
    platform::{
        ROOT_NAMESPACE, Repos, checkout, replace, start_tenant, wait_delivered, wait_refusal,
    },
    sandbox::Sandbox,
};

const DIR: &str = "clusters/production/core-banking";

/// The project names no account, so the engine deploys with what is bound to its own.
const TEAM: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: tenant-payments}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: engine, namespace: tenant-payments}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'tandem:tenant-deployer'}
subjects: [{kind: ServiceAccount, namespace: argocd, name: engine-tenant}]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: api, namespace: argocd}
spec:
  project: payments-tenant-project
  source: {repoURL: 'TEAM_REPO', path: apps/api}
  destination: {server: 'https://kubernetes.default.svc', namespace: tenant-payments}
  syncPolicy: {automated: {}}
";

#[tokio::test]
#[ignore = "needs TANDEM_INPUTS"]
async fn both_manifests_work_with_only_their_repository_settings_changed() -> Result<()> {
    let repos = Repos::publish().await?;
    let cluster = Sandbox::private().await;
    let platform = &repos.platform;
    let path = |file: &str| format!("{DIR}/{file}");
    for folder in ["engines", "guard"] {
        platform.copy(checkout().join("platform-repo").join(folder), &path(folder));
    }
    let sync = path("sync.yaml");
    let project = path("project.yaml");
    platform.write(
        &sync,
        fs::read(super::input("manifests/001-rootsync.yaml"))?,
    );
    platform.write(
        &project,
        fs::read(super::input("manifests/001-appproject.yaml"))?,
    );
    replace(
        platform,
        &sync,
        "https://github.com/enterprise-bank/gke-fleet-platform.git",
        &platform.url(),
    )?;
    replace(platform, &sync, "auth: gcenode", "auth: none")?;
    replace(
        platform,
        &project,
        "https://github.com/enterprise-bank/payments-workloads.git",
        &repos.payments.url(),
    )?;
    let commit = platform
        .write(
            &path("team.yaml"),
            TEAM.replace("TEAM_REPO", &repos.payments.url()),
        )
        .commit("Move in");

    repos
        .bootstrap(&cluster)
        .args(["--name", "root-sync-platform", "--dir", DIR])
        .succeeds()
        .await;
    cluster
        .wait_for(
            "RootSync",
            ROOT_NAMESPACE,
            "root-sync-platform",
            "/status/lastSyncedCommit",
            commit,
        )
        .await?;
    let _engine = start_tenant(&cluster).await?;
    wait_delivered(&cluster, "api", &repos.payments.head()).await?;

    let policy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: open}, \
        spec: {ingress: [{}]}}";
    repos
        .payments
        .write("apps/api/open.yaml", policy)
        .commit("Open the firewall");
    let refusal = wait_refusal(&cluster, "api", "NetworkPolicy").await?;
    assert!(refusal.contains("payments-tenant-project"), "{refusal}");
    assert_eq!(cluster.list("NetworkPolicy", "tenant-payments").await?, []);
    Ok(())
}
