//! Leadership between real processes, each of which sends heartbeats to a mock while it leads.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tandem_manifest::Object;
use tandem_tests::sandbox::{
    Access, Engine, Fault, FaultProxy, Mock, Program, Reply, Sandbox, eventually_eq, throughout,
};

static HEARTBEAT: LazyLock<std::path::PathBuf> =
    LazyLock::new(|| Program::example("heartbeat").path().into());

struct Election {
    cluster: &'static Sandbox,
    namespace: String,
    /// May use Leases in the namespace, and nothing else.
    access: Access,
    heartbeats: Mock,
}

impl Election {
    async fn new() -> Result<Self> {
        let election = Self::without_permissions().await?;
        election.grant().await?;
        Ok(election)
    }

    async fn without_permissions() -> Result<Self> {
        let cluster = Sandbox::shared().await;
        let namespace = cluster.namespace("election").await?;
        let access = cluster.service_account(&namespace, "candidate").await?;
        Ok(Self {
            cluster,
            namespace,
            access,
            heartbeats: Mock::start(),
        })
    }

    async fn grant(&self) -> Result<()> {
        let rbac = "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: candidate}
rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: candidate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: candidate}
subjects: [{kind: ServiceAccount, name: candidate}]";
        self.cluster.apply_in(&self.namespace, rbac).await?;
        Ok(())
    }

    fn program(&self, access: &Access) -> Program {
        Program::at(&*HEARTBEAT)
            .access(access)
            .args([&self.namespace, &self.heartbeats.url("/")])
    }

    async fn leader(&self, access: &Access) -> Result<Engine> {
        let leader = Engine::start(self.program(access)).await?;
        self.wait_heartbeat(&leader).await;
        Ok(leader)
    }

    async fn standby(&self) -> Result<Engine> {
        let standby = Engine::start(self.program(&self.access)).await?;
        standby.wait_log("standing by").await?;
        Ok(standby)
    }

    /// The processes that have worked, in order, once for each unbroken run of heartbeats.
    fn workers(&self) -> Vec<u32> {
        let mut workers: Vec<_> = self
            .heartbeats
            .received()
            .iter()
            .map(|beat| beat.body.parse().unwrap())
            .collect();
        workers.dedup();
        workers
    }

    async fn wait_heartbeat(&self, engine: &Engine) {
        eventually_eq("it works", Some(engine.pid()), async || {
            Ok(self.workers().pop())
        })
        .await;
    }

    async fn lease(&self) -> Result<Object> {
        Ok(self
            .cluster
            .get("Lease", &self.namespace, "heartbeat")
            .await?)
    }
}

fn time(lease: &Object, field: &str) -> Result<Timestamp> {
    Ok(lease.text(&format!("/spec/{field}")).parse()?)
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_a_standby_takes_over() -> Result<()> {
    let election = Election::new().await?;
    let proxy = FaultProxy::start(&election.access).await?;
    let first = election.leader(proxy.access()).await?;
    let second = election.standby().await?;
    assert_eq!(second.get("/readyz").await?.0, 200);
    assert_eq!(second.metric("tandem_leader", &[]).await?, 0.0);

    proxy.always(Fault::Hold, |_| true);
    proxy.wait_injected(1).await?;
    let abandoned = election.lease().await?;
    election.wait_heartbeat(&second).await;
    let leaderless_time = time(&election.lease().await?, "acquireTime")?
        .duration_since(time(&abandoned, "renewTime")?);
    assert!(
        leaderless_time >= SignedDuration::from_secs(12),
        "{leaderless_time:#}"
    );
    assert_eq!(abandoned.0["spec"]["leaseDurationSeconds"], 12);
    assert!(first.log().contains("stopped leading"));
    eventually_eq("the first is not ready", 503, async || {
        Ok(first.get("/readyz").await?.0)
    })
    .await;

    proxy.heal();
    first.wait_log("standing by").await?;
    assert_eq!(first.metric("tandem_leader", &[]).await?, 0.0);
    assert_eq!(election.workers(), [first.pid(), second.pid()]);
    Ok(())
}

#[tokio::test]
async fn a_terminated_leader_frees_the_lease_and_a_terminated_standby_leaves_it() -> Result<()> {
    let election = Election::new().await?;
    let mut leader = election.leader(&election.access).await?;
    let holder = election
        .lease()
        .await?
        .text("/spec/holderIdentity")
        .to_owned();
    assert_eq!(election.standby().await?.terminate().await?, 0);
    assert_eq!(election.lease().await?.text("/spec/holderIdentity"), holder);

    assert_eq!(leader.terminate().await?, 0);
    assert_eq!(election.lease().await?.text("/spec/holderIdentity"), "");
    let successor = election.leader(&election.access).await?;
    assert!(!successor.log().contains("standing by"));
    Ok(())
}

#[tokio::test]
async fn a_killed_leader_resumes_without_waiting_when_it_has_its_cache_folder() -> Result<()> {
    let election = Election::new().await?;
    let mut leader = election.leader(&election.access).await?;
    let before = election.lease().await?;
    leader.restart().await?;
    election.wait_heartbeat(&leader).await;
    assert_eq!(
        time(&election.lease().await?, "acquireTime")?,
        time(&before, "acquireTime")?
    );
    assert!(!leader.log().contains("standing by"));
    Ok(())
}

#[tokio::test]
async fn a_leader_survives_a_pause_a_lost_answer_and_the_deletion_of_its_lease() -> Result<()> {
    let election = Election::new().await?;
    let proxy = FaultProxy::start(&election.access).await?;
    let mut leader = election.leader(proxy.access()).await?;
    leader.freeze();
    let _standby = election.standby().await?;
    assert!(
        tokio::time::timeout(Duration::from_millis(300), leader.get("/healthz"))
            .await
            .is_err()
    );
    leader.thaw();
    let holder = election
        .lease()
        .await?
        .text("/spec/holderIdentity")
        .to_owned();

    proxy.next(1, Fault::LoseAnswer, |call| call.verb == "update");
    proxy.wait_injected(1).await?;
    election
        .cluster
        .delete("Lease", &election.namespace, "heartbeat")
        .await?;
    election
        .cluster
        .wait_for(
            "Lease",
            &election.namespace,
            "heartbeat",
            "/spec/holderIdentity",
            holder,
        )
        .await?;
    assert_eq!(election.workers(), [leader.pid()]);
    assert!(!leader.log().contains("stopped leading"));
    Ok(())
}

#[tokio::test]
async fn a_candidate_without_permissions_says_so_and_leads_once_it_has_them() -> Result<()> {
    let election = Election::without_permissions().await?;
    let candidate = Engine::start(
        election
            .program(&election.access)
            .args(["--log-format", "json"]),
    )
    .await?;
    let line: serde_json::Value =
        serde_json::from_str(&candidate.wait_log("cannot stand for election").await?)?;
    assert!(
        line["error"]
            .as_str()
            .is_some_and(|error| error.contains(r#"cannot get resource "leases""#)),
        "{line}"
    );
    throughout(
        Duration::from_millis(300),
        "it is alive, not ready and idle",
        async || {
            let probes = (
                candidate.get("/healthz").await?.0,
                candidate.get("/readyz").await?.0,
            );
            ensure!(
                probes == (200, 503) && election.workers().is_empty(),
                "{probes:?}"
            );
            Ok(())
        },
    )
    .await;

    election.grant().await?;
    candidate.wait_leading().await?;
    assert_eq!(candidate.get("/readyz").await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn work_that_fails_frees_the_lease_and_exits_with_2() -> Result<()> {
    let election = Election::new().await?;
    election.heartbeats.answer(|_| Reply::status(500));
    let output = election.program(&election.access).output().await.exits(2);
    assert!(
        output.stderr.contains("error: HTTP status server error"),
        "{output}"
    );
    let lease = election.lease().await?;
    assert_eq!(lease.text("/spec/holderIdentity"), "");
    Ok(())
}
