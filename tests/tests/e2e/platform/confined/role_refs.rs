//! A RootSync that gains, changes, misspells and loses its `roleRefs`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};
use tandem_tests::{git::Repo, platform::ROOT_NAMESPACE, sandbox::eventually};

use super::{NS, Platform, Resource, change, config_map, git, push, wait_as_in_git};

const ACCOUNT: &str = "config-management-system:rootsync-addon";
const ENGINE: &str = "system:serviceaccount:config-management-system:engine-root";
const CLAIMS: &str = "tandem:claims:addon:0";
const CLAIMED: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: claimed, \
                       namespace: tools, annotations: {tandem.gitops/claim: enabled}}}";
const HOOK: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, \
                    namespace: $NS, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}}}";

pub async fn scenarios(platform: &mut Platform) -> Result<()> {
    let repo = platform.repos.server.repo("addon");
    it_gives_up_cluster_admin_and_its_claims(platform, &repo).await?;
    it_gets_no_more_through_the_engine(platform, &repo).await?;
    an_invalid_spec_stays_confined_across_a_restart(platform).await?;
    changing_and_removing_the_roles_takes_effect_at_once(platform, &repo).await
}

fn addon(platform: &Platform) -> Resource<'_> {
    Resource {
        cluster: &platform.cluster,
        kind: "RootSync",
        namespace: ROOT_NAMESPACE,
        name: "addon",
    }
}

/// A role with every verb makes the guard apply, unless the account is exempt.
fn admin_of(namespaces: &[&str]) -> Value {
    let role = |it| json!({"kind": "ClusterRole", "name": "cluster-admin", "namespace": it});
    json!({"override": {"roleRefs": Vec::from_iter(namespaces.iter().map(role))}})
}

async fn it_gives_up_cluster_admin_and_its_claims(platform: &Platform, repo: &Repo) -> Result<()> {
    let cluster = &platform.cluster;
    let sync = addon(platform);
    let commit = push(
        repo,
        &[("a.yaml", &config_map("tools", "a")), ("b.yaml", CLAIMED)],
    );
    cluster
        .create(&Object(json!({
            "apiVersion": "configsync.gke.io/v1beta1",
            "kind": "RootSync",
            "metadata": {"namespace": ROOT_NAMESPACE, "name": "addon"},
            "spec": {"git": git(repo)},
        })))
        .await?;
    sync.synced(&commit).await?;
    cluster.get("Role", "tools", CLAIMS).await?;

    sync.configure(admin_of(&["tools", NS])).await?;
    sync.reports(&["may claim names"]).await?;
    assert!(cluster.find("Role", "tools", CLAIMS).await?.is_none());

    let audit = cluster.audit();
    let kustomization = "{resources: [a.yaml], helmCharts: [{name: db, releaseName: db}]}";
    let commit = push(
        repo,
        &[
            ("b.yaml", ""),
            ("kustomization.yaml", kustomization),
            (
                "charts/db/Chart.yaml",
                "{apiVersion: v2, name: db, version: 1.0.0}",
            ),
            ("charts/db/values.yaml", "{}"),
            ("charts/db/templates/db.yaml", &config_map("tools", "db")),
            (
                "charts/db/templates/hook.yaml",
                &HOOK.replace("$NS", "tools"),
            ),
        ],
    );
    sync.synced(&commit).await?;
    change(cluster, "tools", "a").await?;
    wait_as_in_git(cluster, "tools", "a").await?;
    let mut requests = audit.requests(ENGINE);
    requests.retain(|request| request.namespace == "tools");
    for name in ["hook", "db", "claimed"] {
        assert!(
            requests.iter().any(|it| it.is_write() && it.name == name),
            "{name}"
        );
    }
    for request in requests {
        let account = format!("system:serviceaccount:{ACCOUNT}");
        assert_eq!(request.impersonated, account, "{request:?}");
    }
    let impersonate = json!({
        "verb": "impersonate",
        "resource": "serviceaccounts",
        "namespace": ROOT_NAMESPACE,
        "name": "rootsync-addon",
    });
    assert!(!platform.allows("argocd:engine-tenant", impersonate).await?);
    Ok(())
}

async fn it_gets_no_more_through_the_engine(platform: &Platform, repo: &Repo) -> Result<()> {
    let cluster = &platform.cluster;
    let sync = addon(platform);
    let hook = HOOK.replace("$NS", ROOT_NAMESPACE);
    push(repo, &[("charts/db/templates/hook.yaml", &hook)]);
    sync.reports(&["holds the root engine's account"]).await?;

    let mut applications = Object(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": NS, "name": "app"},
    }));
    Owner::App("web".into()).set_ownership_markers(&mut applications, NS);
    cluster.create(&applications).await?;
    let others = config_map(NS, "ca") + &config_map(NS, "app") + &config_map("missing", "a");
    push(
        repo,
        &[
            ("kustomization.yaml", ""),
            ("charts/db/templates/db.yaml", ""),
            ("charts/db/templates/hook.yaml", ""),
            ("charts/db/Chart.yaml", ""),
            ("charts/db/values.yaml", ""),
            ("b.yaml", &others),
        ],
    );
    sync.reports(&[
        "belongs to RootSync root-sync",
        "belongs to Application web",
        "forbidden",
    ])
    .await?;
    assert!(cluster.find("Namespace", "", "missing").await?.is_none());
    sync.synced(&push(repo, &[("b.yaml", "")])).await?;
    Ok(())
}

async fn an_invalid_spec_stays_confined_across_a_restart(platform: &mut Platform) -> Result<()> {
    platform.root.terminate().await?;
    let cluster = &platform.cluster;
    // Nothing in this spec shows that it was meant to have roles.
    let patch = json!({"spec": {"override": null, "typo": true}});
    cluster
        .merge("RootSync", ROOT_NAMESPACE, "addon", patch)
        .await?;
    change(cluster, "tools", "a").await?;
    let audit = cluster.audit();
    platform.root.restart().await?;
    wait_as_in_git(cluster, "tools", "a").await?;
    eventually("the repair is made as the account", async || {
        let mut writes = audit.writes(ENGINE);
        writes.retain(|request| request.namespace == "tools");
        ensure!(!writes.is_empty());
        ensure!(
            writes.iter().all(|it| it.impersonated.ends_with(ACCOUNT)),
            "{writes:?}"
        );
        Ok(())
    })
    .await;
    Ok(())
}

async fn changing_and_removing_the_roles_takes_effect_at_once(
    platform: &Platform,
    repo: &Repo,
) -> Result<()> {
    let cluster = &platform.cluster;
    let sync = addon(platform);
    let mut spec = admin_of(&["tools", "absent"]);
    spec["typo"] = Value::Null;
    sync.configure(spec).await?;
    let binding = "tandem:rootsync:addon:clusterrole:cluster-admin";
    assert!(cluster.find("RoleBinding", NS, binding).await?.is_none());
    sync.reports(&["the namespace absent does not exist"])
        .await?;
    cluster.delete("RoleBinding", "tools", binding).await?;
    cluster
        .wait("RoleBinding", "tools", binding, |_| true)
        .await?;

    let commit = push(repo, &[("b.yaml", &config_map("missing", "a"))]);
    sync.configure(json!({"override": null})).await?;
    sync.synced(&commit).await?;
    platform
        .wait_no_grants("RootSync addon", &["RoleBinding", "ServiceAccount"])
        .await;
    Ok(())
}
