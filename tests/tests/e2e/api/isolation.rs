//! What a caller cannot reach or inject, even with every permission in their own project.

use anyhow::Result;
use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::json;
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    sandbox::eventually,
    tenant::{ACCOUNT, config_map, deployment, job},
};

use crate::api::fixture::{Team, holds, manual};

#[tokio::test]
async fn a_caller_chooses_when_to_sync_but_not_what_or_in_whose_name() -> Result<()> {
    let team = Team::start().await?;
    let main = team.repo.git(&["symbolic-ref", "--short", "HEAD"]);
    let commit = team.push("web", &[config_map("settings", "reviewed")]);
    team.repo.branch("draft");
    team.push("web", &[config_map("settings", "draft")]);
    team.repo.checkout(&main);
    team.app("web", manual()).await?;
    team.wait_for("web", "/status/sync/revision", commit.as_str())
        .await?;
    let deployer = team.token("deployer").await;
    let owner = team.token("owner").await;
    for (token, body, status, reason) in [
        (&owner, r#"{"manifests":["{}"]}"#, 403, "TDM5706"),
        (
            &owner,
            r#"{"source":{"repoURL":"https://git.example.com/a"}}"#,
            403,
            "TDM5706",
        ),
        (&owner, r#"{"sources":[]}"#, 403, "TDM5706"),
        (
            &owner,
            r#"{"initiatedBy":{"username":"ada"}}"#,
            400,
            "initiatedBy",
        ),
        (&owner, r#"{"dryrun":true}"#, 400, "dryrun"),
        (&owner, "prune", 400, "not JSON"),
        (&deployer, r#"{"revision":"draft"}"#, 403, "override"),
    ] {
        team.call(token, &format!("POST /applications/web/sync {body}"))
            .await?
            .is(status, reason);
    }
    team.call(
        &deployer,
        "/applications/web/managed-resources?revision=draft",
    )
    .await?
    .is(403, "override");
    assert!(
        team.cluster.get("Application", &team.home, "web").await?.0["status"]["operationState"]
            .is_null()
    );

    team.with(&deployer, &format!("app sync web --revision {commit}"))
        .succeeds()
        .await;
    team.with(&owner, "app sync web --revision draft")
        .succeeds()
        .await;
    assert_eq!(
        team.get("ConfigMap", "settings").await?.text("/data/key"),
        "draft"
    );
    eventually("an Event names the caller", async || {
        let events = team.call(&deployer, "/applications/web/events").await?.text;
        anyhow::ensure!(events.contains("proj:team:owner (token "), "{events}");
        Ok(())
    })
    .await;

    let mut owned = team.application("platform", manual());
    Owner::Root("root-sync".into()).set_ownership_markers(&mut owned, "");
    team.cluster.apply_object(&owned).await?;
    team.call(&owner, "DELETE /applications/platform")
        .await?
        .is(403, "RootSync root-sync owns");
    assert!(
        team.cluster
            .get("Application", &team.home, "platform")
            .await?
            .list("/metadata/finalizers")
            .is_empty()
    );
    Ok(())
}

#[tokio::test]
async fn live_objects_are_read_as_the_app_s_account_and_show_neither_secrets_nor_neighbours()
-> Result<()> {
    let team = Team::start().await?;
    let secret = |value| {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "key"},
            "stringData": {"a": value},
        })
    };
    let neighbour = team.push(
        "other",
        &[deployment("other", "work"), config_map("theirs", "private")],
    );
    team.app("other", json!({})).await?;
    team.wait_synced("other", &neighbour).await?;
    team.push("web", &[secret("marker-1"), deployment("web", "work")]);
    team.app("web", manual()).await?;
    let token = team.token("owner").await;
    team.with(&token, "app sync web").succeeds().await;
    team.with(&token, "app wait web").succeeds().await;
    // Naming the neighbour's objects puts them in this Application's status.
    team.push(
        "web",
        &[
            secret("marker-2"),
            deployment("web", "work"),
            deployment("other", "work"),
            config_map("theirs", "x"),
        ],
    );
    team.refresh("web").await?;

    let audit = team.cluster.audit();
    let mut shown = String::new();
    for path in [
        "manifests",
        "managed-resources",
        "resource-tree",
        "resource?kind=Secret",
        "logs",
        "events?resourceName=web",
    ] {
        shown += &team
            .call(&token, &format!("/applications/web/{path}"))
            .await?
            .is(200, "")
            .text;
    }
    holds(
        &shown,
        &[
            "******** (changed)",
            "simulated log of",
            "it belongs to Application other",
            "ScalingReplicaSet",
        ],
    );
    for hidden in [
        "marker",
        &BASE64_STANDARD.encode("marker"),
        "private",
        "other-",
    ] {
        assert!(!shown.contains(hidden), "{hidden} is in {shown}");
    }
    let pods = team
        .cluster
        .select("Pod", &team.namespace, "app=other")
        .await?;
    for path in [
        "resource?kind=ConfigMap&resourceName=theirs",
        &format!("pods/{}/logs", pods[0].name()),
        "pods/..%2Fx/logs",
    ] {
        team.call(&token, &format!("/applications/web/{path}"))
            .await?
            .is(404, "the application has no");
    }
    let account = format!("system:serviceaccount:{}:{ACCOUNT}", team.home);
    eventually("the log was read as the account", async || {
        let requests = audit.requests(&account);
        anyhow::ensure!(
            requests.iter().any(|request| request.subresource == "log"),
            "{requests:?}"
        );
        Ok(())
    })
    .await;

    team.cluster
        .delete("RoleBinding", &team.namespace, "tandem:tenant-deployer")
        .await?;
    eventually("the caller loses the account's permissions", async || {
        let tree: Object = team
            .call(&token, "/applications/web/resource-tree")
            .await?
            .json();
        anyhow::ensure!(
            tree.list("/nodes").is_empty() && tree.text("/warnings/0").contains(&account),
            "{}",
            tree.0
        );
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn it_takes_override_to_lift_the_spec_s_protection_or_to_bring_back_a_replaced_source()
-> Result<()> {
    let team = Team::start().await?;
    team.push("old", &[config_map("old", "x")]);
    let first = team.push("new", &[config_map("new", "one")]);
    team.app("web", json!({"source": {"path": "old"}})).await?;
    team.wait_synced("web", &first).await?;
    let policy = json!({"syncOptions": ["Force=false", "Delete=confirm"]});
    team.app(
        "web",
        json!({"source": {"path": "new"}, "syncPolicy": policy}),
    )
    .await?;
    team.wait_for("web", "/status/history/1/source/path", "new")
        .await?;
    let second = team.push("new", &[config_map("new", "two")]);
    team.patch(
        "web",
        json!({"spec": {"source": {"targetRevision": second}}}),
    )
    .await?;
    team.wait_synced("web", &second).await?;

    let deployer = team.token("deployer").await;
    let owner = team.token("owner").await;
    for request in [
        r#"sync {"syncOptions":{"items":["Delete=true"]}}"#,
        r#"sync {"strategy":{"apply":{"force":true}}}"#,
        r#"rollback {"id":0,"prune":true}"#,
    ] {
        team.call(&deployer, &format!("POST /applications/web/{request}"))
            .await?
            .is(403, "override");
    }
    team.with(&deployer, "app rollback web 1").succeeds().await;
    assert_eq!(team.get("ConfigMap", "new").await?.text("/data/key"), "one");
    team.with(&owner, "app rollback web 0").succeeds().await;
    team.get("ConfigMap", "old").await?;
    team.with(&owner, "app sync web --force").succeeds().await;
    Ok(())
}

#[tokio::test]
async fn a_chain_of_owners_is_followed_only_so_far() -> Result<()> {
    let team = Team::start().await?;
    let commit = team.push("web", &[deployment("api", "work")]);
    team.app("web", json!({})).await?;
    team.wait_synced("web", &commit).await?;
    let mut owner = team.get("Deployment", "api").await?;
    for link in 10..22 {
        let mut next = Object(job(&format!("link-{link}"), "work"));
        let api_version = owner.api_version();
        let kind = owner.kind();
        let name = owner.name();
        let uid = owner.uid();
        let owners = json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}]);
        next.metadata_mut().insert("ownerReferences".into(), owners);
        next.set_namespace(&team.namespace);
        next.0["spec"]["suspend"] = true.into();
        owner = team.cluster.create(&next).await?;
    }
    let tree = team
        .call(
            &team.token("viewer").await,
            "/applications/web/resource-tree",
        )
        .await?
        .json();
    assert_eq!(
        tree.list("/nodes")
            .iter()
            .filter(|node| node["kind"] == "Job")
            .count(),
        10
    );
    assert!(
        tree.text("/warnings/0").contains("10 levels deep"),
        "{}",
        tree.0
    );
    Ok(())
}
