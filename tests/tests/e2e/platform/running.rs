//! One platform, installed by the documented steps, with both engines running under their own
//! accounts.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    platform::{
        ROOT_NAMESPACE, Repos, TENANT_NAMESPACE, checkout, replace, start_root, start_tenant,
        wait_delivered, wait_refusal, wait_reverted, wait_synced,
    },
    sandbox::{Engine, Program, Sandbox, eventually},
    tenant::{annotated, claim},
};

const PAYMENTS: &str = "tenant-payments";

struct Platform {
    engines: [Engine; 2],
    repos: Repos,
    cluster: Sandbox,
}

impl Platform {
    async fn start() -> Result<Self> {
        let repos = Repos::publish().await?;
        let cluster = Sandbox::private().await;
        repos
            .bootstrap(&cluster)
            .args(["--cluster-name", "east"])
            .succeeds()
            .await;
        let engines = [start_root(&cluster).await?, start_tenant(&cluster).await?];
        for (app, repo) in repos.apps() {
            wait_delivered(&cluster, app, &repo.head()).await?;
        }
        Ok(Self {
            engines,
            repos,
            cluster,
        })
    }

    /// Commits the platform repository and waits until it is synced.
    async fn merge(&self, message: &str) -> Result<Object> {
        wait_synced(&self.cluster, &self.repos.platform.commit(message)).await
    }

    async fn wait_status(&self, text: &str) -> Result<Object> {
        self.cluster
            .wait("RootSync", ROOT_NAMESPACE, "root-sync", |sync| {
                sync.0["status"].to_string().contains(text)
            })
            .await
    }
}

/// The scenarios commit to the same repositories, so they run one after another.
#[tokio::test]
async fn one_platform_goes_through_every_scenario() -> Result<()> {
    let platform = &Platform::start().await?;
    an_empty_cluster_reaches_two_working_tenants_with_no_stored_credentials(platform).await?;
    the_tenant_engine_has_no_permissions_across_the_cluster_or_over_workloads(platform).await?;
    metrics_have_a_port_of_their_own_that_is_scraped_and_not_published(platform).await?;
    a_console_session_begins_and_ends_under_the_guard(platform).await?;
    an_upgrade_is_a_commit(platform).await?;
    a_quota_raised_by_an_admin_is_put_back_and_reported(platform).await?;
    a_commit_that_crosses_the_boundary_is_refused_before_any_write(platform).await?;
    a_tenants_project_admits_no_other_repository_or_namespace(platform).await?;
    a_team_approves_its_own_deletions_and_its_data_outlives_its_app_and_its_tenant(platform)
        .await?;
    one_file_onboards_a_tenant_and_deleting_it_offboards_all_but_the_namespace(platform).await?;
    selectors_pick_this_clusters_objects_and_copy_them_to_each_tenant(platform).await?;
    a_hierarchy_changes_nothing_and_status_says_how_to_convert_it(platform).await?;
    Ok(())
}

async fn an_empty_cluster_reaches_two_working_tenants_with_no_stored_credentials(
    platform: &Platform,
) -> Result<()> {
    let Platform { cluster, .. } = platform;
    for (namespace, name, replicas) in [
        (ROOT_NAMESPACE, "engine-root", 2),
        (TENANT_NAMESPACE, "engine-tenant", 2),
        (PAYMENTS, "api", 2),
        (PAYMENTS, "payments-ledger", 1),
        ("tenant-storefront", "web", 2),
    ] {
        let enforced = cluster.get("Namespace", "", namespace).await?;
        assert_eq!(
            enforced.label("pod-security.kubernetes.io/enforce"),
            Some("restricted")
        );
        cluster
            .wait_for(
                "Deployment",
                namespace,
                name,
                "/status/readyReplicas",
                replicas,
            )
            .await?;
    }
    cluster
        .wait_for(
            "Job",
            PAYMENTS,
            "payments-ledger-migrate",
            "/status/succeeded",
            1,
        )
        .await?;
    for (kind, namespace, name) in [
        ("Namespace", "", PAYMENTS),
        ("ResourceQuota", PAYMENTS, "tenant"),
        ("LimitRange", PAYMENTS, "tenant"),
        ("NetworkPolicy", PAYMENTS, "default-deny"),
        ("AppProject", TENANT_NAMESPACE, "payments"),
        ("Deployment", TENANT_NAMESPACE, "engine-tenant"),
    ] {
        let object = cluster.get(kind, namespace, name).await?;
        assert_eq!(
            Owner::of(&object),
            Some(Owner::Root("root-sync".into())),
            "{object:?}"
        );
    }
    let sync = cluster.get("RootSync", ROOT_NAMESPACE, "root-sync").await?;
    assert_eq!(
        (
            sync.text("/spec/git/auth"),
            sync.text("/spec/git/secretRef/name")
        ),
        ("none", "")
    );
    Ok(())
}

async fn the_tenant_engine_has_no_permissions_across_the_cluster_or_over_workloads(
    platform: &Platform,
) -> Result<()> {
    let Platform { cluster, .. } = platform;
    let engine = cluster
        .service_account(TENANT_NAMESPACE, "engine-tenant")
        .await?;
    let unprivileged = cluster.service_account("default", "stranger").await?;
    for namespace in ["kube-system", PAYMENTS] {
        let can_i = ["auth", "can-i", "--list", "--namespace", namespace];
        let [engines, baseline] = [
            engine.kubectl().args(can_i).succeeds().await,
            unprivileged.kubectl().args(can_i).succeeds().await,
        ];
        assert_eq!(engines, baseline);
    }
    Ok(())
}

async fn metrics_have_a_port_of_their_own_that_is_scraped_and_not_published(
    platform: &Platform,
) -> Result<()> {
    let Platform {
        cluster, engines, ..
    } = platform;
    for (engine, (namespace, name)) in engines.iter().zip([
        (ROOT_NAMESPACE, "engine-root"),
        (TENANT_NAMESPACE, "engine-tenant"),
    ]) {
        assert_eq!(engine.get("/metrics").await?.0, 404);
        assert!(engine.metrics().await?.contains(name));
        assert_eq!(
            browser()?
                .get(engine.metrics_url("/login"))
                .send()
                .await?
                .status(),
            404
        );
        let pod =
            Object(cluster.get("Deployment", namespace, name).await?.0["spec"]["template"].take());
        let port = pod.annotation("prometheus.io/port").unwrap_or_default();
        let variable = json!({"name": "TANDEM_METRICS_LISTEN", "value": format!(":{port}")});
        assert!(pod.list("/spec/containers/0/env").contains(&variable));
        let declared =
            json!({"name": "metrics", "containerPort": port.parse::<u16>()?, "protocol": "TCP"});
        assert!(pod.list("/spec/containers/0/ports").contains(&declared));
        let storage = pod.text("/spec/containers/0/resources/requests/ephemeral-storage");
        assert!(storage.ends_with("Gi"), "{name} requests {storage:?}");
    }
    let service = cluster
        .get("Service", TENANT_NAMESPACE, "engine-tenant")
        .await?;
    assert_eq!(
        Vec::from_iter(
            service
                .list("/spec/ports")
                .iter()
                .map(|port| &port["targetPort"])
        ),
        ["http"]
    );
    Ok(())
}

fn browser() -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    Ok(builder
        .redirect(reqwest::redirect::Policy::none())
        .build()?)
}

async fn a_console_session_begins_and_ends_under_the_guard(platform: &Platform) -> Result<()> {
    let Platform {
        cluster,
        engines: [_, engine],
        ..
    } = platform;
    let issue = Program::tenant()
        .access(&cluster.admin())
        .args("proj role create-token payments view".split(' '));
    let post = |path: &str, form: String| {
        let request = browser()?.post(engine.url(path)).body(form);
        anyhow::Ok(request.header("content-type", "application/x-www-form-urlencoded"))
    };
    let entered = post("/login", format!("token={}", issue.succeeds().await.trim()))?
        .send()
        .await?;
    let cookie = entered.headers()["set-cookie"]
        .to_str()?
        .split(';')
        .next()
        .unwrap_or_default();
    let page = browser()?
        .get(engine.url("/account"))
        .header("cookie", cookie)
        .send()
        .await?
        .text()
        .await?;
    let csrf = page
        .split("name=\"csrf\" value=\"")
        .nth(1)
        .and_then(|rest| rest.split('"').next());
    let sessions = async || {
        cluster
            .select("Secret", TENANT_NAMESPACE, "tandem.gitops/session")
            .await
            .map(|it| it.len())
    };
    assert_eq!(sessions().await?, 1);
    post("/logout", format!("csrf={}", csrf.unwrap_or_default()))?
        .header("cookie", cookie)
        .send()
        .await?;
    assert_eq!(sessions().await?, 0);
    Ok(())
}

async fn an_upgrade_is_a_commit(platform: &Platform) -> Result<()> {
    for engine in ["root", "tenant"] {
        replace(
            &platform.repos.platform,
            &format!("engines/{engine}/deployment.yaml"),
            "tandem:1",
            "tandem:2",
        )?;
    }
    platform.merge("Upgrade Tandem").await?;
    for (namespace, name) in [
        (ROOT_NAMESPACE, "engine-root"),
        (TENANT_NAMESPACE, "engine-tenant"),
    ] {
        let deployment = platform.cluster.get("Deployment", namespace, name).await?;
        assert_eq!(
            deployment.text("/spec/template/spec/containers/0/image"),
            "localhost/tandem:2"
        );
    }
    Ok(())
}

async fn a_quota_raised_by_an_admin_is_put_back_and_reported(platform: &Platform) -> Result<()> {
    let Platform { cluster, .. } = platform;
    let raise = json!({"spec": {"hard": {"requests.cpu": "99"}}});
    cluster
        .manager("kubectl-edit")
        .merge("ResourceQuota", PAYMENTS, "tenant", raise)
        .await?;
    cluster
        .wait_for(
            "ResourceQuota",
            PAYMENTS,
            "tenant",
            "/spec/hard/requests.cpu",
            "8",
        )
        .await?;
    let event = wait_reverted(cluster, "tenant").await?;
    assert!(
        event.text("/message").contains("kubectl-edit"),
        "{}",
        event.0
    );
    Ok(())
}

async fn a_commit_that_crosses_the_boundary_is_refused_before_any_write(
    platform: &Platform,
) -> Result<()> {
    let Platform { cluster, repos, .. } = platform;
    repos.platform.write(
        "ca.yaml",
        format!(
            "{{apiVersion: v1, kind: ConfigMap, \
             metadata: {{name: roots-ca, namespace: {PAYMENTS}}}}}"
        ),
    );
    platform.merge("Give payments a CA").await?;
    let audit = cluster.audit();
    for (api_version, kind, name, namespace) in [
        ("v1", "ConfigMap", "roots-ca", ""),
        ("v1", "ConfigMap", "planted", "tenant-storefront"),
        ("networking.k8s.io/v1", "NetworkPolicy", "allow-all", ""),
        (
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "everything",
            "",
        ),
        ("configsync.gke.io/v1beta1", "RootSync", "own-sync", ""),
    ] {
        let mut object =
            Object(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}));
        object.set_namespace(namespace);
        repos
            .payments
            .write("apps/api/extra.json", object.0.to_string())
            .commit("Reach out");
        wait_refusal(cluster, "payments-api", name).await?;
    }
    let writes = audit.writes("system:serviceaccount:argocd:engine-tenant");
    assert!(
        writes
            .iter()
            .all(|write| write.namespace == TENANT_NAMESPACE),
        "{writes:#?}"
    );
    wait_delivered(
        cluster,
        "payments-api",
        &repos
            .payments
            .remove("apps/api/extra.json")
            .commit("Stay in"),
    )
    .await?;
    Ok(())
}

async fn a_tenants_project_admits_no_other_repository_or_namespace(
    platform: &Platform,
) -> Result<()> {
    let Platform { cluster, repos, .. } = platform;
    for (name, repo, namespace) in [
        ("foreign-repo", &repos.storefront, PAYMENTS),
        ("foreign-home", &repos.payments, "kube-system"),
    ] {
        let spec = json!({
            "project": "payments",
            "source": {"repoURL": repo.url(), "path": "apps/api"},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
            "syncPolicy": {"automated": {}},
        });
        let metadata = json!({"name": name, "namespace": TENANT_NAMESPACE});
        let app = json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": metadata,
            "spec": spec,
        });
        cluster.create(&Object(app)).await?;
        cluster
            .wait_for(
                "Application",
                TENANT_NAMESPACE,
                name,
                "/status/conditions/0/type",
                "InvalidSpecError",
            )
            .await?;
        cluster
            .delete("Application", TENANT_NAMESPACE, name)
            .await?;
    }
    assert_eq!(cluster.list("Deployment", "kube-system").await?, []);
    Ok(())
}

async fn a_team_approves_its_own_deletions_and_its_data_outlives_its_app_and_its_tenant(
    platform: &Platform,
) -> Result<()> {
    let Platform { cluster, repos, .. } = platform;
    let team = repos.server.repo("ledger");
    for name in ["data", "old"] {
        team.write(&format!("db/{name}.yaml"), claim(name).to_string());
    }
    team.commit("Add claims");
    let tenant = |apps: &str| {
        format!(
            "{{apiVersion: tandem.gitops/v1alpha1, kind: Tenant, metadata: {{name: ledger}},
              spec: {{namespaces: [ledger], repos: ['{}'], apps: [{apps}], \
                  members: [{{group: clerks, role: edit}}]}}}}",
            team.url()
        )
    };
    repos
        .platform
        .write("tenants/ledger.yaml", tenant("{name: ledger-db, path: db}"))
        .commit("Onboard ledger");
    cluster
        .wait_for(
            "Application",
            TENANT_NAMESPACE,
            "ledger-db",
            "/status/operationState/phase",
            "Succeeded",
        )
        .await?;

    // Root owns the Application, and the team has only its role.
    team.remove("db/old.yaml").commit("Drop a claim");
    cluster
        .wait_for(
            "Application",
            TENANT_NAMESPACE,
            "ledger-db",
            "/status/heldDeletions/total",
            1,
        )
        .await?;
    let admin = |line: &str| {
        Program::tenant()
            .access(&cluster.admin())
            .args(line.split(' '))
    };
    let token = admin("proj role create-token ledger edit").succeeds().await;
    let server = platform.engines[1].address().to_string();
    let member = |line: &str| {
        Program::tenant().args(line.split(' ')).args([
            "--server",
            &server,
            "--auth-token",
            token.trim(),
        ])
    };
    member("app confirm-deletion ledger-db").succeeds().await;
    cluster
        .wait_gone("PersistentVolumeClaim", "ledger", "old")
        .await?;

    // Neither a claim that is a hook nor a cleared status hides data.
    team.write(
        "db/hook.yaml",
        annotated(claim("hook"), &[("hook", "PostSync")]).to_string(),
    )
    .commit("Add a hook");
    cluster
        .wait("PersistentVolumeClaim", "ledger", "hook", |_| true)
        .await?;
    cluster
        .merge(
            "Application",
            TENANT_NAMESPACE,
            "ledger-db",
            json!({"status": null}),
        )
        .await?;
    repos
        .platform
        .write("tenants/ledger.yaml", tenant(""))
        .commit("Drop the database");
    cluster
        .wait_gone("Application", TENANT_NAMESPACE, "ledger-db")
        .await?;
    super::monitoring::the_engines_export_what_the_queries_use(cluster, &platform.engines).await?;
    member("app retained ledger-db --resource :PersistentVolumeClaim:hook --delete --yes")
        .succeeds()
        .await;
    cluster
        .wait_gone("PersistentVolumeClaim", "ledger", "hook")
        .await?;
    // The whole guard admits the names, although root owns the Application and the project.
    let history = "history --project ledger --action TokenCreated,DeletionApproved -o json";
    let history = Program::root()
        .access(&cluster.admin())
        .args(history.split(' '));
    let records = Object(history.output().await.exits(0).json());
    let actors = records
        .list("")
        .iter()
        .map(|it| json!([it["actor"]["type"], it["actor"]["verified"]]));
    assert_eq!(
        json!(Vec::from_iter(actors)),
        json!([
            ["KubernetesUser", true],
            ["ApiUser", true],
            ["ApiUser", true]
        ])
    );

    let commit = repos
        .platform
        .remove("tenants/ledger.yaml")
        .commit("Offboard ledger");
    let sync = wait_synced(cluster, &commit).await?;
    assert!(
        sync.0["status"]["heldDeletions"]
            .to_string()
            .contains("PersistentVolumeClaim"),
        "{}",
        sync.0
    );
    assert!(
        !cluster
            .get("PersistentVolumeClaim", "ledger", "data")
            .await?
            .is_terminating()
    );
    Program::root()
        .access(&cluster.admin())
        .args(["approve", &commit])
        .succeeds()
        .await;
    cluster.wait_gone("Namespace", "", "ledger").await
}

async fn one_file_onboards_a_tenant_and_deleting_it_offboards_all_but_the_namespace(
    platform: &Platform,
) -> Result<()> {
    let Platform { cluster, repos, .. } = platform;
    let team = repos.server.repo("search");
    let commit = team
        .copy(checkout().join("tenant-repos/payments/apps/api"), "api")
        .commit("Add the API");
    let tenant = format!(
        "{{apiVersion: tandem.gitops/v1alpha1, kind: Tenant, metadata: {{name: search}},
          spec: {{namespaces: [search], repos: ['{}'], apps: [{{name: search-api, path: api}}],
                  members: [{{group: searchers, role: edit}}]}}}}",
        team.url()
    );
    repos
        .platform
        .write("tenants/search.yaml", &tenant)
        .commit("Onboard search");
    wait_delivered(cluster, "search-api", &commit).await?;
    cluster
        .wait_for("Deployment", "search", "api", "/status/readyReplicas", 2)
        .await?;

    // A member who leaves loses access even if the same commit's quota is rejected.
    let next = tenant.replace(
        "members: [{group: searchers",
        "quota: {requests.memroy: 1Gi}, members: [{group: finders",
    );
    repos
        .platform
        .write("tenants/search.yaml", next)
        .commit("Change the team");
    cluster
        .wait_for(
            "RoleBinding",
            "search",
            "tandem:tenant-edit",
            "/subjects/0/name",
            "finders",
        )
        .await?;

    // While one workload lingers, the Application must keep the project and the permissions that it
    // deletes with.
    cluster
        .merge(
            "Service",
            "search",
            "api",
            json!({"metadata": {"finalizers": ["example.com/linger"]}}),
        )
        .await?;
    let commit = repos
        .platform
        .remove("tenants/search.yaml")
        .commit("Offboard search");
    cluster
        .wait("Service", "search", "api", Object::is_terminating)
        .await?;
    cluster.wait_gone("Deployment", "search", "api").await?;
    cluster
        .wait_gone("RoleBinding", "search", "tandem:tenant-edit")
        .await?;
    cluster
        .get("AppProject", TENANT_NAMESPACE, "search")
        .await?;
    cluster
        .get("RoleBinding", "search", "tandem:tenant-deployer")
        .await?;
    cluster
        .merge(
            "Service",
            "search",
            "api",
            json!({"metadata": {"finalizers": null}}),
        )
        .await?;

    cluster
        .wait_gone("Application", TENANT_NAMESPACE, "search-api")
        .await?;
    cluster
        .wait_gone("AppProject", TENANT_NAMESPACE, "search")
        .await?;
    cluster
        .wait_gone("ServiceAccount", TENANT_NAMESPACE, "tenant-search")
        .await?;
    cluster
        .wait_gone("RoleBinding", "search", "tandem:tenant-deployer")
        .await?;
    assert!(
        !cluster
            .get("Namespace", "", "search")
            .await?
            .is_terminating()
    );
    let approve = Program::root()
        .access(&cluster.admin())
        .args(["approve", &commit]);
    eventually("the approval is accepted", async || {
        let output = approve.output().await;
        anyhow::ensure!(output.code == 0, "{output}");
        Ok(())
    })
    .await;
    cluster.wait_gone("Namespace", "", "search").await?;
    wait_synced(cluster, &commit).await.map(drop)
}

async fn selectors_pick_this_clusters_objects_and_copy_them_to_each_tenant(
    platform: &Platform,
) -> Result<()> {
    platform.repos.platform.write(
        "selected.yaml",
        "{apiVersion: clusterregistry.k8s.io/v1alpha1, kind: Cluster, \
         metadata: {name: east, labels: {env: prod}}}
---
{apiVersion: configmanagement.gke.io/v1, kind: ClusterSelector, metadata: {name: prod}, \
    spec: {selector: {matchLabels: {env: prod}}}}
---
apiVersion: configmanagement.gke.io/v1
kind: NamespaceSelector
metadata: {name: tenants}
spec: {selector: {matchExpressions: [{key: tandem.gitops/tenant, operator: Exists}]}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: everywhere
  annotations: {configmanagement.gke.io/cluster-selector: prod, \
      configmanagement.gke.io/namespace-selector: tenants}
---
{apiVersion: v1, kind: Namespace, metadata: {name: west-only, \
    annotations: {configsync.gke.io/cluster-name-selector: west}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: inside, namespace: west-only}}
",
    );
    platform.merge("Select").await?;
    let all = platform.cluster.list("ConfigMap", "").await?;
    let homes: Vec<_> = all
        .iter()
        .filter(|map| map.name() == "everywhere")
        .map(Object::namespace)
        .collect();
    let tenants = platform
        .cluster
        .select("Namespace", "", "tandem.gitops/tenant")
        .await?;
    assert_eq!(homes, tenants.iter().map(Object::name).collect::<Vec<_>>());
    assert!(
        homes.contains(&PAYMENTS) && homes.contains(&"tenant-storefront"),
        "{homes:?}"
    );
    assert_eq!(
        platform.cluster.find("Namespace", "", "west-only").await?,
        None
    );
    Ok(())
}

async fn a_hierarchy_changes_nothing_and_status_says_how_to_convert_it(
    platform: &Platform,
) -> Result<()> {
    let repo = &platform.repos.platform;
    repo.write(
        "system/repo.yaml",
        "{apiVersion: configmanagement.gke.io/v1, kind: Repo, metadata: {name: repo}}",
    );
    repo.write(
        "namespaces/inherited.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: inherited}}",
    );
    repo.commit("Use a hierarchy");
    platform.wait_status("To convert it").await?;
    assert_eq!(
        platform
            .cluster
            .find("ConfigMap", "default", "inherited")
            .await?,
        None
    );
    repo.remove("system").remove("namespaces");
    platform.merge("Go back").await.map(drop)
}
