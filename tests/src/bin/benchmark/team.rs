//! What the tenant engine needs in its cluster: its account, teams and their Applications.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_sync::watch::WatchQuery;
use tandem_tests::{
    git::Repo,
    platform::checkout,
    sandbox::{Access, Engine, Sandbox},
    tenant::{self, SERVER},
};

use crate::{
    baseline::apply,
    meter::{Cost, HOME, Meter, settle},
    objects::{RBAC, binding, object},
    observer::Observer,
};

const API_VERSION: &str = "argoproj.io/v1alpha1";
pub const ACCOUNT: &str = "engine-tenant";

/// Installs the CRDs, and the account and roles that the example platform has for the engine.
pub async fn install(cluster: &Sandbox) -> Result<Access> {
    tenant::install(cluster).await?;
    let account = fs::read_to_string(checkout().join("platform-repo/engines/tenant/account.yaml"))?;
    cluster
        .apply(&account.replace(": argocd", &format!(": {HOME}")))
        .await?;
    cluster.service_account(HOME, ACCOUNT).await
}

/// Gives each team a project, and an account that the engine impersonates, for the Namespace of its
/// name.
pub async fn onboard(cluster: &Sandbox, teams: &[&str]) -> Result<()> {
    let rule = json!({
        "apiGroups": [""],
        "resources": ["serviceaccounts"],
        "resourceNames": teams,
        "verbs": ["impersonate"],
    });
    let role = object(RBAC, "Role", HOME, "teams", json!({"rules": [rule]}));
    let mut objects = vec![role, binding(HOME, "Role", "teams", (HOME, ACCOUNT))];
    for team in teams {
        let accounts = json!([{
            "server": "*",
            "namespace": "*",
            "defaultServiceAccount": format!("{HOME}:{team}"),
        }]);
        let destinations = json!([{"server": SERVER, "namespace": team}]);
        objects.push(project(
            team,
            json!({"destinations": destinations, "destinationServiceAccounts": accounts}),
        ));
        objects.push(binding(
            team,
            "ClusterRole",
            "tandem:tenant-deployer",
            (HOME, team),
        ));
    }
    apply(cluster, &objects).await
}

pub fn project(name: &str, mut spec: Value) -> Object {
    spec["sourceRepos"] = json!(["*"]);
    object(API_VERSION, "AppProject", HOME, name, json!({"spec": spec}))
}

/// An automated Application for the folder `name`, which deploys to its team's Namespace.
pub fn application(team: &str, name: &str, repo: &Repo) -> Object {
    let spec = json!({
        "project": team,
        "source": {"repoURL": repo.url(), "path": name, "targetRevision": "main"},
        "destination": {"server": SERVER, "namespace": team},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    });
    object(
        API_VERSION,
        "Application",
        HOME,
        name,
        json!({"spec": spec}),
    )
}

pub async fn observe(cluster: &Sandbox) -> Result<Observer> {
    Observer::start(cluster, WatchQuery::new(API_VERSION, "Application", HOME)).await
}

pub fn is_synced(app: &Object) -> bool {
    app.text("/status/sync/status") == "Synced"
        && app.text("/status/operationState/phase") == "Succeeded"
}

/// Declares Applications in the first cluster, and only then starts an engine and waits until that
/// has synced them. It does not poll.
pub async fn start(
    clusters: &[Sandbox],
    access: &Access,
    apps: &[Object],
) -> Result<(Engine, Cost)> {
    apply(&clusters[0], apps).await?;
    let mut observer = observe(&clusters[0]).await?;
    settle(None).await?;
    let meter = Meter::start(clusters, access.user());
    let engine = Engine::tenant(access, &["--namespace", HOME, "--poll", "24h"]).await?;
    let end = observer.until_all(apps.len(), is_synced).await?;
    let cost = meter.cost(&engine, end).await?;
    Ok((engine.quiet(), cost))
}
