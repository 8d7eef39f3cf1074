//! An engine behind a proxy of its own, which distinguishes its requests from those of other
//! replicas with the same account.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use tandem_tests::{
    git::GitServer,
    sandbox::{Access, Call, Engine, FaultProxy, Program, Sandbox},
    tenant::{self, ACCOUNT, PROJECT, Tenant, shared_cluster},
};

pub struct Replica {
    pub engine: Engine,
    pub proxy: FaultProxy,
    sent: Arc<Mutex<Vec<(Instant, Call)>>>,
}

impl Replica {
    /// Starts `program`'s `run` command with these flags.
    pub async fn start(program: Program, access: &Access, flags: &[&str]) -> Result<Self> {
        let proxy = FaultProxy::start(access).await?;
        let sent = Arc::<Mutex<Vec<_>>>::default();
        let record = sent.clone();
        proxy.rule(move |call| {
            record.lock().push((Instant::now(), call.clone()));
            None
        });
        let engine = Engine::start(program.access(proxy.access()).arg("run").args(flags)).await?;
        Ok(Self {
            engine,
            proxy,
            sent,
        })
    }

    /// Another replica of a tenant engine.
    pub async fn beside(tenant: &Tenant, flags: &[&str]) -> Result<Self> {
        let flags = [&["--namespace", &tenant.home, "--poll", "500ms"], flags].concat();
        Self::start(Program::tenant(), &tenant.access, &flags).await
    }

    /// The writes that it has sent since a time, except for Leases and Events. Healing the proxy
    /// ends the record.
    pub fn writes_since(&self, since: Instant) -> Vec<(Instant, Call)> {
        let counts = |call: &Call| {
            call.is_write() && !["leases", "events"].contains(&call.resource.as_str())
        };
        self.sent
            .lock()
            .iter()
            .filter(|(time, call)| *time >= since && counts(call))
            .cloned()
            .collect()
    }
}

/// A cluster for one test, with the tenant engine's kinds. It stops when this is dropped.
pub struct OwnCluster(pub &'static Sandbox);

impl OwnCluster {
    pub async fn start() -> Result<Self> {
        let cluster = Self(Box::leak(Box::new(Sandbox::private().await)));
        tenant::install(cluster.0).await?;
        Ok(cluster)
    }
}

impl Drop for OwnCluster {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// A team, and the proxy that its engine runs behind.
pub async fn team(cluster: &'static Sandbox, flags: &[&str]) -> Result<(Tenant, FaultProxy)> {
    let (home, access) = tenant::home(cluster).await?;
    let proxy = FaultProxy::start(&access).await?;
    let engine = Engine::tenant(
        proxy.access(),
        &[&["--namespace", &home, "--poll", "500ms"], flags].concat(),
    )
    .await?;
    let git = GitServer::start();
    let namespace = cluster.namespace("team").await?;
    let team = Tenant {
        cluster,
        home,
        namespace,
        access,
        engine,
        repo: git.repo("team"),
        git,
    };
    let rule = json!({
        "apiGroups": [""],
        "resources": ["serviceaccounts"],
        "resourceNames": [ACCOUNT],
        "verbs": ["impersonate"],
    });
    team.grant(&team.home, "engine-tenant", json!([rule]))
        .await?;
    team.open(&team.namespace).await?;
    team.project(PROJECT, json!({})).await?;
    Ok((team, proxy))
}

/// A team whose own engine has been started and stopped, for a test that starts the replicas
/// itself.
pub async fn unserved_team() -> Result<Tenant> {
    let (mut team, _proxy) = team(shared_cluster().await?, &[]).await?;
    team.engine.wait_leading().await?;
    team.engine.terminate().await?;
    Ok(team)
}
