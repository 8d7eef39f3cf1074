//! A RepoSync that the platform declares in a Tenant's namespace, and others that people create.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    git::Repo,
    platform::{ROOT_NAMESPACE, TENANT_NAMESPACE},
    sandbox::eventually,
};

use super::{
    NS, Platform, Resource, assert_refused, change, config_map, git, push, wait_as_in_git,
};

const ACCOUNT: &str = "ns-reconciler-tenant-payments-web-3";
const ENGINE: &str = "argocd:engine-tenant";
const GRANTED: [&str; 4] = ["Role", "RoleBinding", "ConfigMap", "Secret"];

const LOGIN: &str = "{apiVersion: v1, kind: Secret, metadata: {name: login}, \
                     stringData: {username: git, token: sesame}}";
/// The account may write ConfigMaps and volume claims, and may not read Secrets.
const ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: web}
rules:
  - apiGroups: ['']
    resources: [configmaps, persistentvolumeclaims]
    verbs: [get, list, watch, create, update, patch, delete]
";
const VOLUME: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
                      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
/// As Config Sync left it.
const MIGRATED: &str = "
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  annotations:
    configmanagement.gke.io/managed: enabled
    configsync.gke.io/manager: tenant-payments_web
    configsync.gke.io/resource-id: _configmap_tenant-payments_settings
";

struct Team<'a> {
    platform: &'a Platform,
    repo: Repo,
    sync: Resource<'a>,
}

pub async fn scenarios(platform: &Platform) -> Result<()> {
    let team = Team {
        platform,
        repo: platform.repos.server.repo("web"),
        sync: resource(platform, NS, "web"),
    };
    it_syncs_as_config_syncs_account_and_repairs_drift(&team).await?;
    its_commits_reach_nothing_outside_its_namespace_and_nothing_of_roots(&team).await?;
    a_member_approves_a_deletion_and_changes_nothing_else(&team).await?;
    the_tenant_engine_gets_no_more_than_the_account_in_one_namespace(&team).await?;
    one_that_a_person_creates_gets_no_secret_and_no_other_ones_account(&team).await?;
    removing_it_releases_its_objects_and_leaves_no_grant(&team).await
}

pub fn resource<'a>(
    platform: &'a Platform,
    namespace: &'static str,
    name: &'static str,
) -> Resource<'a> {
    Resource {
        cluster: &platform.cluster,
        kind: "RepoSync",
        namespace,
        name,
    }
}

/// A RepoSync that logs in with the Secret `login`.
fn reposync(namespace: &str, name: &str, repo: &Repo) -> Value {
    let mut git = git(repo);
    git["auth"] = "token".into();
    git["secretRef"] = json!({"name": "login"});
    json!({
        "apiVersion": "configsync.gke.io/v1beta1",
        "kind": "RepoSync",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"git": git},
    })
}

/// A ClusterRoleBinding if the namespace is empty.
pub fn binding(namespace: &str, role: &str, account: &str) -> Object {
    let kind = if namespace.is_empty() {
        "ClusterRoleBinding"
    } else {
        "RoleBinding"
    };
    let mut binding = Object(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": account},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": ROOT_NAMESPACE, "name": account}],
    }));
    binding.set_namespace(namespace);
    binding
}

async fn may_impersonate(platform: &Platform, account: &str) -> Result<bool> {
    let attributes = json!({
        "verb": "impersonate",
        "resource": "serviceaccounts",
        "namespace": ROOT_NAMESPACE,
        "name": account,
    });
    platform.allows(ENGINE, attributes).await
}

async fn it_syncs_as_config_syncs_account_and_repairs_drift(team: &Team<'_>) -> Result<()> {
    let cluster = &team.platform.cluster;
    let audit = cluster.audit();
    team.repo.require_token("sesame");
    cluster.apply_in(NS, LOGIN).await?;
    let predecessor = cluster.manager("configsync.gke.io");
    predecessor.apply_in(NS, MIGRATED).await?;
    let for_cluster = |name: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, \
             annotations: {{configsync.gke.io/cluster-name-selector: {name}}}}}}}\n"
        )
    };
    let manifests = config_map("", "settings") + &for_cluster("east") + &for_cluster("west");
    let commit = push(&team.repo, &[("a.yaml", &manifests), ("data.yaml", VOLUME)]);
    let declared = format!(
        "{ROLE}---\n{}\n---\n{}",
        binding(NS, "web", ACCOUNT).0,
        reposync(NS, "web", &team.repo)
    );
    team.platform.merge(&[("web.yaml", &declared)]).await?;

    let sync = team.sync.synced(&commit).await?;
    assert_eq!(sync.text("/status/reconciler"), ACCOUNT);
    assert_eq!(sync.text("/status/source/gitStatus/repo"), team.repo.url());
    assert_eq!(sync.0["status"]["objects"], 3);
    cluster.get("ConfigMap", NS, "east").await?;
    let record = format!("applied {commit}");
    team.platform.tenant.wait_log(&record).await?;
    change(cluster, NS, "settings").await?;
    let settings = wait_as_in_git(cluster, NS, "settings").await?;
    assert_eq!(Owner::of(&settings), Some(Owner::repo_sync(NS, "web")));
    eventually("an Event in its namespace reports the repair", async || {
        let events = cluster.list("v1/Event", NS).await?;
        ensure!(
            events
                .iter()
                .any(|it| it.text("/reason") == "DriftReverted")
        );
        Ok(())
    })
    .await;

    let account = format!("system:serviceaccount:{ROOT_NAMESPACE}:{ACCOUNT}");
    let mut requests = audit.requests(&format!("system:serviceaccount:{ENGINE}"));
    requests.retain(|it| !it.resource.is_empty() && it.namespace != TENANT_NAMESPACE);
    assert!(requests.iter().any(|it| it.resource == "secrets"));
    for request in requests {
        let is_reporting = ["reposyncs", "events", "roles"].contains(&&*request.resource);
        assert_eq!(request.namespace, NS, "{request:?}");
        assert!(
            is_reporting || request.impersonated == account,
            "{request:?}"
        );
    }
    Ok(())
}

async fn its_commits_reach_nothing_outside_its_namespace_and_nothing_of_roots(
    team: &Team<'_>,
) -> Result<()> {
    let cluster = &team.platform.cluster;
    // RBAC alone would now allow it.
    cluster.create(&binding("default", "web", ACCOUNT)).await?;
    let outside = config_map("default", "outside")
        + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: outside}}";
    push(&team.repo, &[("b.yaml", &outside)]);
    team.sync
        .reports(&["only its own namespace", "no cluster-scoped object"])
        .await?;
    assert!(
        cluster
            .find("ConfigMap", "default", "outside")
            .await?
            .is_none()
    );

    push(&team.repo, &[("b.yaml", &config_map("", "ca"))]);
    team.sync
        .reports(&["belongs to RootSync root-sync"])
        .await?;
    assert_eq!(
        cluster.get("ConfigMap", NS, "ca").await?.text("/data/from"),
        ""
    );

    let other = team.platform.repos.server.repo("other");
    other
        .write("kustomization.yaml", "resources: []")
        .commit("Start");
    let kustomization = format!("resources: ['{}?ref=main']", other.url());
    push(
        &team.repo,
        &[("b.yaml", ""), ("kustomization.yaml", &kustomization)],
    );
    team.sync.reports(&["add it to spec.sourceRepos"]).await?;
    assert_eq!(other.polls(), 0);

    let commit = push(&team.repo, &[("kustomization.yaml", "")]);
    team.sync.synced(&commit).await?;
    Ok(())
}

async fn a_member_approves_a_deletion_and_changes_nothing_else(team: &Team<'_>) -> Result<()> {
    let cluster = &team.platform.cluster;
    push(&team.repo, &[("data.yaml", "")]);
    let command = "kubectl -n tenant-payments annotate --overwrite reposync web";
    let held = team.sync.reports(&[command]).await?;
    assert!(
        !cluster
            .get("PersistentVolumeClaim", NS, "data")
            .await?
            .is_terminating()
    );

    let member = cluster.user("ana", &["payments-devs"]).client();
    let annotate = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    for patch in [
        json!({"spec": {"git": {"branch": "other"}}}),
        json!({"metadata": {"finalizers": []}}),
        annotate(
            "configsync.gke.io/deletion-propagation-policy",
            "Foreground",
        ),
    ] {
        let answer = member.merge("RepoSync", NS, "web", patch).await;
        assert_refused(answer, "the platform repository owns this object");
    }
    let approval = held.text("/status/heldDeletions/approval");
    member
        .merge(
            "RepoSync",
            NS,
            "web",
            annotate("tandem.gitops/approved", approval),
        )
        .await?;
    cluster
        .wait_gone("PersistentVolumeClaim", NS, "data")
        .await?;
    team.sync
        .wait(|sync| sync.annotation("tandem.gitops/approved").is_none())
        .await?;

    // Without its manager, an object with Config Sync's markers would count as root's.
    cluster
        .apply_in(NS, &MIGRATED.replace("settings", "old"))
        .await?;
    let patch = json!({"metadata": {"annotations": {"configsync.gke.io/manager": null}}});
    let answer = member.merge("ConfigMap", NS, "old", patch).await;
    assert_refused(answer, "only the root engine may set");
    Ok(())
}

async fn the_tenant_engine_gets_no_more_than_the_account_in_one_namespace(
    team: &Team<'_>,
) -> Result<()> {
    let platform = team.platform;
    let cluster = &platform.cluster;
    assert!(may_impersonate(platform, ACCOUNT).await?);
    assert!(!may_impersonate(platform, "engine-root").await?);
    for attributes in [
        json!({"verb": "list", "group": "configsync.gke.io", "resource": "reposyncs"}),
        json!({"verb": "get", "resource": "secrets", "namespace": NS, "name": "login"}),
    ] {
        assert!(!platform.allows(ENGINE, attributes).await?);
    }
    // The guard holds for the account itself, whatever the engine would do with it.
    let account = cluster.service_account(ROOT_NAMESPACE, ACCOUNT).await?;
    let answer = account.client().delete("ConfigMap", NS, "ca").await;
    assert_refused(answer, "the platform repository owns this object");

    let deployer = cluster
        .service_account(TENANT_NAMESPACE, "tenant-payments")
        .await?
        .client();
    let mut delegated = binding(NS, "tandem:tenant-view", "ns-reconciler-tenant-payments");
    deployer.create(&delegated).await?;
    let answer = deployer
        .create(&binding(NS, "tandem:tenant-view", "engine-root"))
        .await;
    assert_refused(answer, "a tenant may bind only");
    // The root engine would fill this Role in, if the RepoSync came to exist.
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, \
                metadata: {name: 'tandem:reposync:next'}}";
    assert_refused(
        deployer.apply_in(NS, role).await,
        "permissions that it grants",
    );
    let labelled = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, \
                    metadata: {name: mine, labels: {tandem.gitops/rootsync-grant: x}}}";
    assert_refused(
        deployer.apply_in(NS, labelled).await,
        "permissions that it grants",
    );
    cluster.apply_in(NS, role).await?;
    delegated.0["metadata"]["name"] = "next".into();
    delegated.0["roleRef"]["kind"] = "Role".into();
    delegated.0["roleRef"]["name"] = "tandem:reposync:next".into();
    assert_refused(deployer.create(&delegated).await, "serve a RepoSync");

    cluster.create(&binding("", "view", ACCOUNT)).await?;
    team.sync
        .reports(&["permissions in all namespaces"])
        .await?;
    assert!(!may_impersonate(platform, ACCOUNT).await?);
    cluster.delete("ClusterRoleBinding", "", ACCOUNT).await?;
    team.sync.reports(&["Sync Completed"]).await?;
    Ok(())
}

async fn one_that_a_person_creates_gets_no_secret_and_no_other_ones_account(
    team: &Team<'_>,
) -> Result<()> {
    let platform = team.platform;
    let cluster = &platform.cluster;
    let similar = "tenant-payments-web-3";
    let namespace = format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {similar}}}}}");
    cluster.apply(&namespace).await?;
    cluster.apply_in(similar, LOGIN).await?;
    for (namespace, name) in [(similar, "repo-sync"), (similar, "own"), (NS, "own")] {
        cluster
            .create(&Object(reposync(namespace, name, &team.repo)))
            .await?;
    }
    resource(platform, similar, "repo-sync")
        .reports(&["has the same account"])
        .await?;
    resource(platform, NS, "own")
        .reports(&["secrets", "forbidden"])
        .await?;
    let member = cluster.user("ana", &["payments-devs"]).client();
    let patch = json!({"spec": {"git": {"branch": "other"}}});
    let answer = member.merge("RepoSync", NS, "own", patch).await;
    assert_refused(answer, "needs the permission to create");

    let account = format!("ns-reconciler-{similar}-own-3");
    cluster
        .create(&binding(similar, "cluster-admin", &account))
        .await?;
    resource(platform, similar, "own")
        .synced(&team.repo.head())
        .await?;
    // Its namespace is deleted with the bindings that finalizing it would need.
    cluster.delete("Namespace", "", similar).await?;
    cluster.delete("RepoSync", NS, "own").await?;
    cluster.wait_gone("RepoSync", similar, "own").await?;
    cluster.wait_gone("RepoSync", NS, "own").await?;
    platform
        .wait_no_grants(&format!("RepoSync {similar}/own"), &GRANTED)
        .await;
    Ok(())
}

async fn removing_it_releases_its_objects_and_leaves_no_grant(team: &Team<'_>) -> Result<()> {
    let platform = team.platform;
    platform.merge(&[("web.yaml", "")]).await?;
    platform.cluster.wait_gone("RepoSync", NS, "web").await?;
    let settings = platform.cluster.get("ConfigMap", NS, "settings").await?;
    assert_eq!(Owner::of(&settings), None);
    platform
        .wait_no_grants("RepoSync tenant-payments/web", &GRANTED)
        .await;
    Ok(())
}
