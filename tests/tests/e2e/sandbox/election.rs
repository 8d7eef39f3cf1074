//! Leadership between real processes, each of which beats on a mock while it leads.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tandem_manifest::Object;
use tandem_tests::sandbox::{
    Access, Engine, Fault, FaultProxy, Mock, Program, Reply, Sandbox, eventually_eq, throughout,
};

static HEARTBEAT: LazyLock<std::path::PathBuf> =
    LazyLock::new(|| Program::example("heartbeat").path().into());

struct Contest {
    cluster: &'static Sandbox,
    namespace: String,
    /// May use Leases in the namespace, and nothing else.
    access: Access,
    beats: Mock,
}

impl Contest {
    async fn new() -> Result<Self> {
        let contest = Self::without_rights().await?;
        contest.grant().await?;
        Ok(contest)
    }

    async fn without_rights() -> Result<Self> {
        let cluster = Sandbox::shared().await;
        let namespace = cluster.namespace("election").await?;
        let access = cluster.service_account(&namespace, "candidate").await?;
        Ok(Self {
            cluster,
            namespace,
            access,
            beats: Mock::start(),
        })
    }

    async fn grant(&self) -> Result<()> {
        let rights = "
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
        self.cluster.apply_in(&self.namespace, rights).await?;
        Ok(())
    }

    fn program(&self, access: &Access) -> Program {
        Program::at(&*HEARTBEAT)
            .access(access)
            .args([&self.namespace, &self.beats.url("/")])
    }

    async fn leader(&self, access: &Access) -> Result<Engine> {
        let leader = Engine::start(self.program(access)).await?;
        self.wait_beating(&leader).await;
        Ok(leader)
    }

    async fn standby(&self) -> Result<Engine> {
        let standby = Engine::start(self.program(&self.access)).await?;
        standby.wait_log("standing by").await?;
        Ok(standby)
    }

    /// The processes that have worked, in order, once for each unbroken run of beats.
    fn workers(&self) -> Vec<u32> {
        let mut workers: Vec<_> = self
            .beats
            .received()
            .iter()
            .map(|beat| beat.body.parse().unwrap())
            .collect();
        workers.dedup();
        workers
    }

    async fn wait_beating(&self, engine: &Engine) {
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
    let contest = Contest::new().await?;
    let proxy = FaultProxy::start(&contest.access).await?;
    let first = contest.leader(proxy.access()).await?;
    let second = contest.standby().await?;
    assert_eq!(second.get("/readyz").await?.0, 200);
    assert_eq!(second.metric("tandem_leader", &[]).await?, 0.0);

    proxy.always(Fault::Hold, |_| true);
    proxy.wait_injected(1).await?;
    let abandoned = contest.lease().await?;
    contest.wait_beating(&second).await;
    let vacancy = time(&contest.lease().await?, "acquireTime")?
        .duration_since(time(&abandoned, "renewTime")?);
    assert!(vacancy >= SignedDuration::from_secs(12), "{vacancy:#}");
    assert_eq!(abandoned.0["spec"]["leaseDurationSeconds"], 12);
    assert!(first.log().contains("stopped leading"));
    eventually_eq("the first is not ready", 503, async || {
        Ok(first.get("/readyz").await?.0)
    })
    .await;

    proxy.heal();
    first.wait_log("standing by").await?;
    assert_eq!(first.metric("tandem_leader", &[]).await?, 0.0);
    assert_eq!(contest.workers(), [first.pid(), second.pid()]);
    Ok(())
}

#[tokio::test]
async fn a_terminated_leader_frees_the_lease_and_a_terminated_standby_leaves_it() -> Result<()> {
    let contest = Contest::new().await?;
    let mut leader = contest.leader(&contest.access).await?;
    let holder = contest
        .lease()
        .await?
        .text("/spec/holderIdentity")
        .to_owned();
    assert_eq!(contest.standby().await?.terminate().await?, 0);
    assert_eq!(contest.lease().await?.text("/spec/holderIdentity"), holder);

    assert_eq!(leader.terminate().await?, 0);
    assert_eq!(contest.lease().await?.text("/spec/holderIdentity"), "");
    let successor = contest.leader(&contest.access).await?;
    assert!(!successor.log().contains("standing by"));
    Ok(())
}

#[tokio::test]
async fn a_killed_leader_resumes_without_waiting_when_it_has_its_cache_folder() -> Result<()> {
    let contest = Contest::new().await?;
    let mut leader = contest.leader(&contest.access).await?;
    let before = contest.lease().await?;
    leader.restart().await?;
    contest.wait_beating(&leader).await;
    assert_eq!(
        time(&contest.lease().await?, "acquireTime")?,
        time(&before, "acquireTime")?
    );
    assert!(!leader.log().contains("standing by"));
    Ok(())
}

#[tokio::test]
async fn a_leader_rides_out_a_pause_a_lost_answer_and_the_deletion_of_its_lease() -> Result<()> {
    let contest = Contest::new().await?;
    let proxy = FaultProxy::start(&contest.access).await?;
    let mut leader = contest.leader(proxy.access()).await?;
    leader.freeze();
    let _standby = contest.standby().await?;
    assert!(
        tokio::time::timeout(Duration::from_millis(300), leader.get("/healthz"))
            .await
            .is_err()
    );
    leader.thaw();
    let holder = contest
        .lease()
        .await?
        .text("/spec/holderIdentity")
        .to_owned();

    proxy.next(1, Fault::LoseAnswer, |call| call.verb == "update");
    proxy.wait_injected(1).await?;
    contest
        .cluster
        .delete("Lease", &contest.namespace, "heartbeat")
        .await?;
    contest
        .cluster
        .wait_for(
            "Lease",
            &contest.namespace,
            "heartbeat",
            "/spec/holderIdentity",
            holder,
        )
        .await?;
    assert_eq!(contest.workers(), [leader.pid()]);
    assert!(!leader.log().contains("stopped leading"));
    Ok(())
}

#[tokio::test]
async fn a_candidate_without_rights_says_so_and_leads_once_it_has_them() -> Result<()> {
    let contest = Contest::without_rights().await?;
    let candidate = Engine::start(
        contest
            .program(&contest.access)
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
                probes == (200, 503) && contest.workers().is_empty(),
                "{probes:?}"
            );
            Ok(())
        },
    )
    .await;

    contest.grant().await?;
    candidate.wait_leading().await?;
    assert_eq!(candidate.get("/readyz").await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn work_that_fails_frees_the_lease_and_exits_with_2() -> Result<()> {
    let contest = Contest::new().await?;
    contest.beats.answer(|_| Reply::status(500));
    let output = contest.program(&contest.access).output().await.exits(2);
    assert!(
        output.stderr.contains("error: HTTP status server error"),
        "{output}"
    );
    let lease = contest.lease().await?;
    assert_eq!(lease.text("/spec/holderIdentity"), "");
    Ok(())
}
