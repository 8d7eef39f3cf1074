//! ApplicationSets that were written for Argo CD, with their projects and their root Application.

use std::fs;

use anyhow::Result;
use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::{
    git::{GitServer, Repo},
    platform::{TENANT_NAMESPACE as HOME, checkout, wait_delivered, wait_refusal},
    sandbox::{Engine, Sandbox},
    tenant::{SERVER, config_map, deployment, install},
};

/// These projects name no account and have namespaces created, so the engine's own account gets
/// that permission.
const PERMISSIONS: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deployer}
rules: [{apiGroups: ['', apps], resources: [namespaces, configmaps, services, deployments], \
    verbs: ['*']}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deployer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deployer}
subjects: [{kind: ServiceAccount, namespace: argocd, name: engine-tenant}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: projects, namespace: argocd}
rules: [{apiGroups: [argoproj.io], resources: [appprojects], verbs: ['*']}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: projects, namespace: argocd}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: projects}
subjects: [{kind: ServiceAccount, namespace: argocd, name: engine-tenant}]";

async fn prepare(cluster: &Sandbox) -> Result<()> {
    cluster
        .apply(&fs::read_to_string(
            checkout().join("platform-repo/engines/tenant/account.yaml"),
        )?)
        .await?;
    Ok(cluster.apply(PERMISSIONS).await.map(drop)?)
}

async fn start() -> Result<(Engine, Sandbox, GitServer, Repo)> {
    let cluster = Sandbox::private().await;
    let git = GitServer::start();
    install(&cluster).await?;
    cluster.restart_controllers()?;
    prepare(&cluster).await?;
    let engine = Engine::tenant(
        &cluster.service_account(HOME, "engine-tenant").await?,
        &["--poll=1s"],
    )
    .await?;
    let repo = git.repo("config");
    Ok((engine, cluster, git, repo))
}

fn manifest(file: &str, url: &str, repo: &Repo) -> Result<String> {
    Ok(
        fs::read_to_string(super::input(&format!("manifests/{file}.yaml")))?
            .replace(url, &repo.url()),
    )
}

fn project(name: &str, namespace: &str) -> String {
    let spec = json!({
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": namespace}],
        "clusterResourceWhitelist": [{"group": "", "kind": "Namespace"}],
    });
    let metadata = json!({"name": name, "namespace": HOME});
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "AppProject",
        "metadata": metadata,
        "spec": spec,
    })
    .to_string()
}

#[tokio::test]
#[ignore = "needs TANDEM_INPUTS"]
async fn a_matrix_of_clusters_and_tenants_works_with_only_its_url_changed() -> Result<()> {
    let (_engine, hub, _git, repo) = start().await?;
    let spoke = Sandbox::bare().await;
    prepare(&spoke).await?;
    let access = spoke.service_account(HOME, "engine-tenant").await?;
    let tls = json!({"caData": BASE64_STANDARD.encode(access.certificate_authority())});
    let config = json!({"bearerToken": access.token(), "tlsClientConfig": tls}).to_string();
    for (name, server, config) in [("milan", SERVER, "{}"), ("rome", access.server(), &config)] {
        let mut labels =
            json!({"tier": "core-banking", "environment": "production", "region": name});
        labels["argocd.argoproj.io/secret-type"] = "cluster".into();
        let metadata = json!({"namespace": HOME, "name": name, "labels": labels});
        let data = json!({"name": name, "server": server, "config": config});
        hub.create(&Object(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        ))
        .await?;
    }
    for tenant in ["cards", "loans"] {
        hub.apply(&project(tenant, tenant)).await?;
        let mut file =
            json!({"tenantName": tenant, "targetNamespace": tenant, "chartPath": "chart"});
        (file["repoURL"], file["targetRevision"]) = (repo.url().into(), "main".into());
        repo.write(&format!("tenants/{tenant}/app-spec.json"), file.to_string());
    }
    let shown =
        "{{ .Values.size }} {{ .Values.global.datacenter }} {{ .Values.global.complianceDomain }}";
    repo.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: service, version: 1.0.0}",
    );
    repo.write("chart/values.yaml", "size: small")
        .write("chart/values-production.yaml", "size: large");
    let commit = repo
        .write(
            "chart/templates/a.yaml",
            config_map("settings", shown).to_string(),
        )
        .commit("Start");
    hub.apply(&manifest(
        "000-applicationset",
        "https://git.internal.bank.corp/platform/tenant-catalog.git",
        &repo,
    )?)
    .await?;
    for (name, cluster) in [("milan", &hub), ("rome", &spoke)] {
        for tenant in ["cards", "loans"] {
            let app = wait_delivered(&hub, &format!("{tenant}-{name}"), &commit).await?;
            assert_eq!(
                [app.label("tenant"), app.label("region")],
                [Some(tenant), Some(name)]
            );
            let settings = cluster.get("ConfigMap", tenant, "settings").await?;
            assert_eq!(
                settings.text("/data/key"),
                format!("large {name} pci-dss-zone-a")
            );
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs TANDEM_INPUTS"]
async fn an_incomplete_set_is_refused_by_field_and_works_once_they_are_added() -> Result<()> {
    let (_engine, cluster, _git, repo) = start().await?;
    repo.write(
        "apps/payments-api/all.yaml",
        deployment("api", "1").to_string(),
    );
    let commit = repo
        .write(
            "apps/search/all.yaml",
            deployment("search", "1").to_string(),
        )
        .commit("Start");
    cluster
        .apply("{apiVersion: v1, kind: Namespace, metadata: {name: payments-api}}")
        .await?;
    cluster
        .apply_in(
            HOME,
            &manifest(
                "002-appproject",
                "https://github.com/acme/payments-gitops.git",
                &repo,
            )?,
        )
        .await?;
    cluster
        .apply_in(
            HOME,
            &manifest(
                "002-applicationset",
                "https://github.com/acme/gitops-config.git",
                &repo,
            )?,
        )
        .await?;
    let set = cluster
        .wait_for(
            "ApplicationSet",
            HOME,
            "team-services",
            "/status/conditions/0/status",
            "True",
        )
        .await?;
    let message = set.text("/status/conditions/0/message");
    assert!(
        message.contains("spec.project is missing") && message.contains("spec.destination.server"),
        "{message}"
    );
    assert_eq!(cluster.list("Application", HOME).await?, []);

    let spec = json!({
        "project": "team-payments",
        "destination": {"server": SERVER},
        "syncPolicy": {"automated": {}},
    });
    cluster
        .merge(
            "ApplicationSet",
            HOME,
            "team-services",
            json!({"spec": {"template": {"spec": spec}}}),
        )
        .await?;
    wait_delivered(&cluster, "payments-api", &commit).await?;
    wait_refusal(
        &cluster,
        "search",
        "do not match any of the allowed destinations",
    )
    .await
    .map(drop)
}

#[tokio::test]
#[ignore = "needs TANDEM_INPUTS"]
async fn a_root_and_its_rolling_set_work_with_only_their_urls_changed() -> Result<()> {
    const URL: &str = "http://git-server.git-server.svc.cluster.local/bookstore-config";
    let (engine, cluster, _git, repo) = start().await?;
    for file in ["004-appproject", "004-applicationset"] {
        repo.write(
            &format!("argocd/bootstrap/{file}.yaml"),
            manifest(file, URL, &repo)?,
        );
    }
    for component in ["api", "web"] {
        repo.write(
            &format!("apps/{component}/base/all.yaml"),
            deployment(component, "1").to_string(),
        );
        repo.write(
            &format!("apps/{component}/base/kustomization.yaml"),
            "resources: [all.yaml]",
        );
        for env in ["dev", "staging", "prod"] {
            repo.write(
                &format!("apps/{component}/overlays/{env}/kustomization.yaml"),
                "resources: [../../base]",
            );
        }
    }
    let commit = repo.commit("Start");
    cluster.apply(&project("default", HOME)).await?;
    let audit = cluster.audit();
    cluster
        .apply(&manifest("004-application", URL, &repo)?)
        .await?;
    wait_delivered(&cluster, "bookstore-web-prod", &commit).await?;
    wait_delivered(&cluster, "bookstore-root", &commit).await?;
    assert_eq!(cluster.list("Application", HOME).await?.len(), 7);

    let bump = repo
        .write("apps/api/base/all.yaml", deployment("api", "2").to_string())
        .commit("Release the API");
    wait_delivered(&cluster, "bookstore-api-prod", &bump).await?;
    drop(engine);
    let writes = audit
        .writes("system:serviceaccount:argocd:engine-tenant")
        .into_iter();
    let writes = writes
        .filter(|write| write.resource == "deployments" && !write.dry_run && write.code < 300);
    let order = Vec::from_iter(writes.map(|write| write.namespace.replace("bookstore-", "")));
    assert_eq!(
        order.join(" "),
        "dev dev staging staging prod prod dev staging prod"
    );
    Ok(())
}
