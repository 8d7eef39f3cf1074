//! The examples in `tenant-repos`, as they are written.

use std::fs;

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    git::Repo,
    platform::{
        Repos, TENANT_NAMESPACE, checkout, replace, start_root, start_tenant, wait_delivered,
        wait_synced,
    },
    sandbox::{Program, Sandbox},
    tenant::SERVER,
};

use crate::fleet::{
    fixture::{Fleet, KIND, names},
    spoke::{self, config, prepare, register},
};

const BASELINE: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: baseline}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hub, namespace: baseline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'tandem:tenant-deployer'}
subjects: [{kind: User, name: 'USER'}]";

#[tokio::test]
async fn one_label_enrols_a_cluster_one_file_describes_it_and_one_line_adds_a_component()
-> Result<()> {
    let t = Fleet::start().await?;
    let spoke = &*spoke::shared().await?;
    t.repo
        .copy(checkout().join("tenant-repos/fleet"), "")
        .commit("Describe the fleet");
    let access = prepare(&t, spoke).await?;
    t.cluster
        .apply(&BASELINE.replace("USER", t.access.user()))
        .await?;
    spoke
        .apply(&BASELINE.replace("USER", access.user()))
        .await?;
    register(
        &t,
        "milan-prod",
        SERVER,
        json!({}),
        json!({"fleet": "baseline"}),
    )
    .await?;
    let config = config(&access, json!({"bearerToken": access.token()}));
    register(&t, "dublin-dev", access.server(), config.clone(), json!({})).await?;
    let platform = fs::read_to_string(t.repo.path().join("platform.yaml"))?;
    let platform = platform.replace("https://git.example.com/fleet.git", &t.repo.url());
    let platform = platform.replace("namespace: argocd", &format!("namespace: {}", t.home));
    t.cluster.apply(&platform).await?;
    let milan = "milan-prod-identity milan-prod-ingress milan-prod-monitoring";
    t.wait_apps(milan).await?;

    register(
        &t,
        "dublin-dev",
        access.server(),
        config,
        json!({"fleet": "baseline"}),
    )
    .await?;
    let all = format!("dublin-dev-identity dublin-dev-ingress {milan}");
    t.wait_apps(&all).await?;
    t.wait_delivered(&all).await?;
    let account = spoke
        .get("ServiceAccount", "baseline", "dns-updater")
        .await?;
    assert_eq!(
        account.annotation("eks.amazonaws.com/role-arn"),
        Some("arn:aws:iam::222222222222:role/dublin-dev-dns")
    );
    assert_eq!(
        t.cluster
            .get("ConfigMap", "baseline", "ingress")
            .await?
            .text("/data/hosts"),
        "*.milan.example.com"
    );
    let previewed = t
        .cli("appset generate -")
        .stdin(platform.clone())
        .output()
        .await
        .exits(0)
        .objects();
    assert_eq!(names(&previewed), all);
    assert_eq!(
        previewed[0].0["spec"],
        t.stored("dublin-dev-identity").await?.0["spec"]
    );

    t.repo.write(
        "components/logs/Chart.yaml",
        "{apiVersion: v2, name: logs, version: 1.0.0}",
    );
    t.repo.write(
        "components/logs/templates/a.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: logs}}",
    );
    replace(
        &t.repo,
        "clusters/milan-prod.yaml",
        "optOut: []",
        "optOut: [monitoring]",
    )?;
    t.repo.commit("Add a component, and opt out of another");
    let line = "                - component: identity\n";
    t.cluster
        .apply(&platform.replace(line, &[line, &line.replace("identity", "logs")].concat()))
        .await?;
    t.wait_delivered("dublin-dev-logs milan-prod-logs").await?;
    t.cluster
        .wait_gone("Application", &t.home, "milan-prod-monitoring")
        .await?;
    Ok(t.cluster
        .get("ConfigMap", "baseline", "monitoring")
        .await
        .map(drop)?)
}

#[tokio::test]
async fn a_set_that_the_root_engine_owns_is_operated_under_the_guard_and_offboarded_in_order()
-> Result<()> {
    let repos = Repos::publish().await?;
    let cluster = Sandbox::private().await;
    let shop: Repo = repos.add_bookshop()?;
    let file = "tenants/bookshop.yaml";
    replace(
        &repos.platform,
        file,
        "  name: bookshop\nspec:",
        "  name: bookshop\n  annotations: {tandem.gitops/deletion: allowed}\nspec:",
    )?;
    repos
        .platform
        .remove("tenants/payments.yaml")
        .remove("tenants/storefront.yaml")
        .commit("Keep the bookshop alone");
    repos.bootstrap(&cluster).succeeds().await;
    let _engines = (start_root(&cluster).await?, start_tenant(&cluster).await?);
    wait_delivered(&cluster, "bookshop-prod-us", &shop.head()).await?;

    Program::tenant()
        .access(&cluster.admin())
        .args(["appset", "pause", "bookshop"])
        .succeeds()
        .await;
    replace(&repos.platform, file, "maxUpdate: 1", "maxUpdate: 2")?;
    wait_synced(&cluster, &repos.platform.commit("Go faster")).await?;
    let set = cluster
        .wait_for(
            KIND,
            TENANT_NAMESPACE,
            "bookshop",
            "/status/observedGeneration",
            2,
        )
        .await?;
    assert_eq!(set.0["status"]["rollout"]["paused"], true);

    repos.platform.remove(file).commit("Offboard the bookshop");
    cluster
        .wait_gone("AppProject", TENANT_NAMESPACE, "bookshop")
        .await?;
    assert_eq!(
        names(&cluster.list("Application", TENANT_NAMESPACE).await?),
        ""
    );
    Ok(())
}
