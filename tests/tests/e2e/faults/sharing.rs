//! Tenant replicas that share the Applications.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    sandbox::{Fault, Mock, Program, eventually, eventually_eq, throughout},
    tenant::{SERVER, Tenant, config_map},
};

use crate::faults::replica::{Replica, unserved_team};

/// With these names, each of two replicas is assigned some.
const TEAMS: [&str; 6] = ["ant", "bee", "cat", "dog", "eel", "fox"];
const SHARE: &[&str] = &["--share"];

/// Each team has a project, a namespace and an Application of its name.
struct Teams {
    t: Tenant,
    namespaces: BTreeMap<&'static str, String>,
}

impl Teams {
    async fn new() -> Result<Self> {
        let t = unserved_team().await?;
        let mut namespaces = BTreeMap::new();
        for team in TEAMS {
            t.stage(team, &[config_map(team, "0")]);
        }
        t.repo.commit("Add the teams");
        for team in TEAMS {
            let namespace = t.cluster.namespace(team).await?;
            t.open(&namespace).await?;
            t.project(
                team,
                json!({"destinations": [{"server": SERVER, "namespace": "*"}]}),
            )
            .await?;
            t.app(
                team,
                json!({"project": team, "destination": {"namespace": namespace}}),
            )
            .await?;
            namespaces.insert(team, namespace);
        }
        Ok(Self { t, namespaces })
    }

    fn commit(&self, value: &str) -> String {
        for team in TEAMS {
            self.t.stage(team, &[config_map(team, value)]);
        }
        self.t.repo.commit("Change every team's value")
    }

    async fn deliver(&self, value: &str) -> Result<()> {
        let commit = self.commit(value);
        for (team, namespace) in &self.namespaces {
            self.t.wait_synced(team, &commit).await?;
            assert_eq!(
                self.t
                    .cluster
                    .get("ConfigMap", namespace, team)
                    .await?
                    .text("/data/key"),
                value
            );
        }
        Ok(())
    }

    /// Waits until each Application has exactly one worker and each replica some, and returns the
    /// replicas' shares.
    async fn shares(&self, replicas: &[&Replica]) -> Vec<Vec<&'static str>> {
        eventually("the Applications are shared out", async || {
            let mut shares = Vec::new();
            for replica in replicas {
                let metrics = replica.engine.metrics().await?;
                let has = |team: &&str| metrics.contains(&format!("name=\"{team}\",project="));
                shares.push(TEAMS.into_iter().filter(has).collect::<Vec<_>>());
            }
            let mut all = shares.concat();
            all.sort_unstable();
            ensure!(
                all == TEAMS && shares.iter().all(|share| !share.is_empty()),
                "{shares:?}"
            );
            Ok(shares)
        })
        .await
    }
}

/// The teams whose Application or object a replica has written.
fn written(replica: &Replica, since: Instant) -> Vec<&'static str> {
    let writes = replica.writes_since(since);
    TEAMS
        .into_iter()
        .filter(|team| writes.iter().any(|(_, call)| call.name == *team))
        .collect()
}

#[tokio::test]
async fn replicas_share_the_applications_and_take_over_from_one_that_is_cut_off() -> Result<()> {
    let teams = Teams::new().await?;
    let t = &teams.t;
    let first = Replica::beside(&teams.t, SHARE).await?;
    teams.deliver("1").await?;
    let audit = t.cluster.audit();
    let mut second = Replica::beside(t, SHARE).await?;
    let shares = teams.shares(&[&first, &second]).await;
    let writes = audit.writes(t.access.user());
    assert!(
        writes.iter().all(|write| write.namespace == t.home),
        "moving an Application wrote an object: {writes:#?}"
    );

    let since = Instant::now();
    teams.deliver("2").await?;
    assert_eq!([written(&first, since), written(&second, since)], *shares);

    // The first replica can still write objects, and has reason to, but cannot renew its shard
    // lease.
    let cut = Instant::now();
    first
        .proxy
        .always(Fault::Cut, |call| call.resource == "leases");
    let mut edits = 0;
    eventually("the second replica has taken over", async || {
        edits += 1;
        for team in &shares[0] {
            let edit = json!({"data": {"key": edits.to_string()}});
            t.cluster
                .merge("ConfigMap", &teams.namespaces[team], team, edit)
                .await?;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        ensure!(
            shares[0]
                .iter()
                .all(|team| written(&second, cut).contains(team))
        );
        Ok(())
    })
    .await;
    teams.deliver("3").await?;
    let last = first
        .writes_since(cut)
        .last()
        .expect("the first replica repaired drift until its term ended")
        .0;
    let taken = second
        .writes_since(cut)
        .into_iter()
        .find(|(_, call)| shares[0].contains(&call.name.as_str()));
    assert!(taken.is_some_and(|(time, _)| last < time));

    first.proxy.heal();
    teams.shares(&[&first, &second]).await;
    assert_eq!(second.engine.terminate().await?, 0);
    teams.deliver("4").await
}

#[tokio::test]
async fn a_replica_that_restarts_keeps_its_share_and_one_that_dies_loses_it() -> Result<()> {
    let teams = Teams::new().await?;
    let t = &teams.t;
    let mut first = Replica::beside(t, SHARE).await?;
    let mut second = Replica::beside(t, SHARE).await?;
    let shares = teams.shares(&[&first, &second]).await;
    teams.deliver("1").await?;
    let since = Instant::now();
    second.engine.restart().await?;
    assert_eq!(teams.shares(&[&first, &second]).await, shares);
    let audit = t.cluster.audit();
    throughout(Duration::from_secs(2), "nothing is written", async || {
        let writes = [first.writes_since(since), second.writes_since(since)].concat();
        ensure!(writes.is_empty(), "{writes:?}");
        Ok(())
    })
    .await;
    assert_eq!(audit.writes(t.access.user()), []);

    // The survivor must prune from an inventory that the other wrote.
    first.engine.kill();
    let team = shares[0][0];
    let commit = t.push(team, &[config_map("successor", "1")]);
    t.wait_synced(team, &commit).await?;
    t.cluster
        .wait_gone("ConfigMap", &teams.namespaces[team], team)
        .await?;
    second.engine.wait_leading().await
}

#[tokio::test]
async fn applications_that_become_neighbours_move_to_one_replica_and_hand_objects_over()
-> Result<()> {
    let teams = Teams::new().await?;
    let t = &teams.t;
    let first = Replica::beside(t, SHARE).await?;
    let second = Replica::beside(t, SHARE).await?;
    let shares = teams.shares(&[&first, &second]).await;
    let old_owner = shares[0][0];
    let new_owner = shares[1][0];
    let namespace = &teams.namespaces[old_owner];
    t.wait_synced(
        old_owner,
        &t.push(
            old_owner,
            &[config_map(old_owner, "0"), config_map("data", "1")],
        ),
    )
    .await?;
    let uid = t
        .cluster
        .get("ConfigMap", namespace, "data")
        .await?
        .uid()
        .to_owned();

    t.patch(
        new_owner,
        json!({"spec": {"destination": {"namespace": namespace}}}),
    )
    .await?;
    t.stage(old_owner, &[config_map(old_owner, "0")]);
    let commit = t.push(
        new_owner,
        &[config_map(new_owner, "0"), config_map("data", "1")],
    );
    let apps = [
        t.wait_synced(old_owner, &commit).await?,
        t.wait_synced(new_owner, &commit).await?,
    ];
    assert_eq!(
        apps[0].text("/status/replica"),
        apps[1].text("/status/replica")
    );
    let data = t.cluster.get("ConfigMap", namespace, "data").await?;
    assert_eq!(
        (data.uid(), Owner::of(&data)),
        (&*uid, Some(Owner::App(new_owner.into())))
    );

    // Neither a status that names an unknown replica nor a deleted shard lease leaves an
    // Application unassigned.
    t.patch(old_owner, json!({"status": {"replica": "nobody@1"}}))
        .await?;
    t.cluster
        .delete("Lease", &t.home, "engine-tenant-1")
        .await?;
    let commit = teams.commit("2");
    for team in TEAMS {
        t.wait_synced(team, &commit).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_flag_can_be_turned_on_and_off_in_a_rolling_update() -> Result<()> {
    let teams = Teams::new().await?;
    let t = &teams.t;
    let began = Instant::now();
    let mut old = Replica::beside(t, &[]).await?;
    old.engine.wait_leading().await?;
    let mut sharing = Replica::beside(t, SHARE).await?;
    sharing.engine.wait_log("leads, and does not share").await?;
    teams.deliver("1").await?;
    assert_eq!(sharing.writes_since(began), []);

    old.engine.terminate().await?;
    teams.deliver("2").await?;
    let other = Replica::beside(t, SHARE).await?;
    teams.shares(&[&sharing, &other]).await;

    // The next leader does not share, and the replica that still holds a shard lease is slow to see
    // that.
    let new = Replica::beside(t, &[]).await?;
    other.proxy.always(Fault::Status(500), |call| {
        call.verb == "list" || call.name == "engine-tenant"
    });
    sharing.engine.terminate().await?;
    new.engine
        .wait_log("waiting for the shard leases to be released")
        .await?;
    assert_eq!(new.writes_since(began), []);
    other.proxy.heal();
    other.engine.wait_log("stopped sharing the work").await?;
    teams.deliver("3").await?;
    assert_eq!(written(&new, began), TEAMS);
    let replica_of = |app: Object| app.0["status"]["replica"].clone();
    assert!(
        t.cluster
            .list("Application", &t.home)
            .await?
            .into_iter()
            .map(replica_of)
            .all(|assigned| assigned == Value::Null)
    );
    Ok(())
}

#[tokio::test]
async fn among_replicas_a_set_is_generated_a_push_reaches_its_worker_and_each_event_is_sent_once()
-> Result<()> {
    let teams = Teams::new().await?;
    let mock = Mock::start();
    let t = &teams.t;
    let settings = json!([
        {"kind": "ConfigMap", "metadata": {"name": "argocd-notifications-cm"}, "data": {
            "service.webhook.ci": format!("url: {}", mock.url("/")),
            "subscriptions": "[{recipients: [ci], triggers: [on-sync-succeeded]}]",
        }},
        {
            "kind": "Secret",
            "metadata": {"name": "argocd-secret"},
            "stringData": {"webhook.gitlab.secret": "word"},
        },
    ]);
    for mut object in serde_json::from_value::<Vec<Object>>(settings)? {
        object.0["apiVersion"] = json!("v1");
        t.cluster.apply_in(&t.home, &object.0.to_string()).await?;
    }
    let flags = ["--namespace", &t.home, "--share", "--poll", "24h"];
    let start = async || Replica::start(Program::tenant(), &t.access, &flags).await;
    let first = start().await?;
    let second = start().await?;
    teams.shares(&[&first, &second]).await;
    for team in TEAMS {
        t.wait_synced(team, &t.repo.head()).await?;
    }

    t.stage("web", &[config_map("web", "1")]);
    let commit = teams.commit("1");
    second
        .engine
        .push_webhook(&t.repo.url(), "word", &[])?
        .send()
        .await?
        .error_for_status()?;
    let template = json!({
        "metadata": {"name": "{{name}}"},
        "spec": t.application("web", json!({})).0["spec"],
    });
    let spec =
        json!({"generators": [{"list": {"elements": [{"name": "web"}]}}], "template": template});
    t.cluster
        .apply_object(&t.argo("ApplicationSet", "set", spec))
        .await?;
    for app in TEAMS.into_iter().chain(["web"]) {
        t.wait_synced(app, &commit).await?;
    }
    let notified = || {
        mock.received()
            .iter()
            .filter(|it| it.json().to_string().contains(&commit[..7]))
            .count()
    };
    eventually_eq(
        "each sync has a notification",
        TEAMS.len() + 1,
        async || Ok(notified()),
    )
    .await;
    throughout(
        Duration::from_secs(1),
        "no notification is sent twice",
        async || {
            ensure!(notified() == TEAMS.len() + 1);
            Ok(())
        },
    )
    .await;
    Ok(())
}
