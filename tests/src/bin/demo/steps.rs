//! The demo's steps. Each acts as a user would, waits for the cluster to show the result, and fails
//! if it does not.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tandem_tests::{
    platform::{TENANT_NAMESPACE, wait_delivered, wait_refusal, wait_reverted, wait_synced},
    sandbox::Program,
};

use crate::setup::{Demo, heading, say};

const PAYMENTS: &str = "tenant-payments";
const BIGGER_QUOTA: &str = "apiVersion: v1
kind: ResourceQuota
metadata: {name: tenant}
spec:
  hard: {requests.cpu: '1000'}
";

pub async fn platform(Demo { cluster, repos, .. }: &Demo) -> Result<()> {
    heading("The platform is synced")?;
    let sync = wait_synced(cluster, &repos.platform.head()).await?;
    say(format_args!(
        "RootSync {} is at commit {:.7}",
        sync.name(),
        sync.text("/status/lastSyncedCommit")
    ))?;
    for namespace in cluster
        .select("Namespace", "", "tandem.gitops/tenant")
        .await?
    {
        let quota = cluster
            .get("ResourceQuota", namespace.name(), "tenant")
            .await?;
        say(format_args!(
            "{:<18} a quota of {} CPUs, {} NetworkPolicies, {} Pod Security",
            namespace.name(),
            quota.text("/spec/hard/requests.cpu"),
            cluster.list("NetworkPolicy", namespace.name()).await?.len(),
            namespace
                .label("pod-security.kubernetes.io/enforce")
                .unwrap_or("no"),
        ))?;
    }
    Ok(())
}

pub async fn apps(Demo { cluster, repos, .. }: &Demo) -> Result<()> {
    heading("The tenants' apps are healthy")?;
    for (name, repo) in repos.apps() {
        let app = wait_delivered(cluster, name, &repo.head()).await?;
        let [tool, sync, health] = ["sourceType", "sync/status", "health/status"]
            .map(|field| app.text(&format!("/status/{field}")));
        say(format_args!("{name:<18} {tool:<10} {sync}, {health}"))?;
        let results = app
            .list("/status/operationState/syncResult/resources")
            .iter();
        for hook in results.filter(|result| result["hookType"].is_string()) {
            let [kind, name, when, phase] = ["kind", "name", "hookType", "hookPhase"]
                .map(|field| hook[field].as_str().unwrap_or_default());
            say(format_args!("  {when} hook {kind} {name}: {phase}"))?;
        }
    }
    Ok(())
}

pub async fn network_policy(Demo { cluster, .. }: &Demo) -> Result<()> {
    heading("An admin opens a NetworkPolicy by hand")?;
    let admin = cluster.admin().client().manager("kubectl-patch");
    let patch = json!({"spec": {"ingress": [{}]}});
    let start = Instant::now();
    let opened = admin
        .merge("NetworkPolicy", PAYMENTS, "default-deny", patch)
        .await?;
    cluster
        .wait("NetworkPolicy", PAYMENTS, "default-deny", |policy| {
            policy.list("/spec/ingress").is_empty()
        })
        .await?;
    let taken = start.elapsed();
    say(format_args!(
        "NetworkPolicy {PAYMENTS}/default-deny got ingress: {}",
        opened.0["spec"]["ingress"]
    ))?;
    say(format_args!(
        "the root engine reverted the change within {} ms",
        taken.as_millis()
    ))?;
    let event = wait_reverted(cluster, "default-deny").await?;
    Ok(say(format_args!(
        "Event {}: {}",
        event.text("/reason"),
        event.text("/message")
    ))?)
}

pub async fn quota(Demo { cluster, repos, .. }: &Demo) -> Result<()> {
    heading("A tenant's commit raises its own quota")?;
    let cpus = async || {
        let quota = cluster.get("ResourceQuota", PAYMENTS, "tenant").await?;
        anyhow::Ok(quota.text("/spec/hard/requests.cpu").to_owned())
    };
    let before = cpus().await?;
    let commit = repos
        .payments
        .write("apps/api/quota.yaml", BIGGER_QUOTA)
        .commit("Ask for 1000 CPUs");
    say(format_args!(
        "payments commits {commit:.7}, which requests 1000 CPUs"
    ))?;
    say(format_args!(
        "refused: {}",
        wait_refusal(cluster, "payments-api", "ResourceQuota").await?
    ))?;
    ensure!(cpus().await? == before, "the quota has changed");
    say(format_args!("the quota is still {before} CPUs"))?;
    let commit = repos
        .payments
        .remove("apps/api/quota.yaml")
        .commit("Leave the quota to the platform");
    wait_delivered(cluster, "payments-api", &commit).await?;
    Ok(say(format_args!(
        "payments reverts it in {commit:.7}, and payments-api syncs again"
    ))?)
}

pub async fn developer(demo: &Demo) -> Result<()> {
    heading("A payments developer, with a token and no kubeconfig")?;
    let server = demo.tenant.url("");
    let token = &demo.token("payments").await?;
    let run = async |line: &str| {
        say(format_args!("$ engine-tenant {line}"))?;
        let program = Program::tenant().args(line.split(' ')).args([
            "--server",
            &server,
            "--auth-token",
            token,
        ]);
        anyhow::Ok(program.output().await)
    };
    let resources = run("app resources payments-api").await?;
    ensure!(resources.code == 0, "{resources}");
    resources.stdout.lines().try_for_each(say)?;
    let (other, _) = demo
        .repos
        .apps()
        .into_iter()
        .find(|(name, _)| !name.starts_with("payments"))
        .context("no other team")?;
    let hidden = run(&format!("app sync {other}")).await?;
    ensure!(
        hidden.code == 2,
        "another team's app is accessible: {hidden}"
    );
    say(hidden.stderr.trim_end())?;
    ensure!(
        demo.tenant.get("/login").await?.0 == 200,
        "the console does not answer"
    );
    Ok(say(format_args!(
        "the console, as the same developer: {server}/login#token={token}"
    ))?)
}

pub async fn guard(Demo { cluster, .. }: &Demo) -> Result<()> {
    heading("The tenant engine's own token tries to widen a project")?;
    let engine = cluster
        .service_account(TENANT_NAMESPACE, "engine-tenant")
        .await?
        .client();
    let answer = engine
        .merge(
            "AppProject",
            TENANT_NAMESPACE,
            "payments",
            json!({"spec": {"sourceRepos": ["*"]}}),
        )
        .await;
    let refusal = answer.err().context("the API server allowed it")?;
    ensure!(
        refusal.message.contains("tandem-guard"),
        "it failed, but not at the guard: {refusal}"
    );
    Ok(say(format_args!(
        "the API server refused: {}",
        refusal.message
    ))?)
}
