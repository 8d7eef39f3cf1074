//! The `app`, `proj`, `repo` and `completions` commands.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Behaviour, Program, scratch},
    tenant::{Tenant, annotated, config_map, deployment, job},
};

use crate::api::{
    console::CookieJar,
    fixture::{Team, holds, manual},
};

/// A developer's usual commands. `run` builds each command line.
async fn developer_workflow(team: &Team, user: &str, run: impl Fn(&str) -> Program) -> Result<()> {
    let hook = annotated(job("migrate", "work"), &[("hook", "PreSync")]);
    let early = annotated(config_map("old", "x"), &[("sync-wave", "-1")]);
    let first = team.push(
        "web",
        &[
            config_map("settings", "one"),
            early,
            deployment("web", "work"),
            hook,
        ],
    );
    team.app("web", manual()).await?;
    holds(
        &run("app get web --refresh").succeeds().await,
        &[
            &format!("Sync Status: OutOfSync from HEAD ({first:.7})"),
            "Sync Policy: Manual",
        ],
    );
    holds(
        &run("app diff web").output().await.exits(1).stdout,
        &["settings (create)", "+ key: one"],
    );
    run("app wait web --timeout 1").output().await.exits(1);
    run("app sync web --dry-run").succeeds().await;
    assert!(team.find("ConfigMap", "settings").await?.is_none());

    let synced = run("app sync web").output().await.exits(0);
    holds(
        &synced.stdout,
        &[
            "Phase: Succeeded",
            &format!("Initiated By: {user}"),
            "migrate Succeeded PreSync",
        ],
    );
    holds(
        &synced.stderr,
        &["/old (wave -1): Synced", "Operation on web: Succeeded"],
    );
    run("app wait web").succeeds().await;
    assert_eq!(run("app diff web").succeeds().await, "");
    holds(
        &run("app list").succeeds().await,
        &["team Synced Healthy Manual <none>"],
    );
    assert_eq!(
        run("app list -o name --grpc-web").succeeds().await,
        format!("{}/web\n", team.home)
    );
    assert_eq!(
        run("app list -p other -o json")
            .output()
            .await
            .exits(0)
            .json()["items"],
        json!([])
    );
    assert_eq!(
        run("app manifests web")
            .output()
            .await
            .exits(0)
            .objects()
            .len(),
        4
    );
    holds(
        &run("app resources web").succeeds().await,
        &[
            "Deployment/web",
            "└─ReplicaSet/web-",
            "└─Pod/web-",
            "Job/migrate",
        ],
    );
    let logs = run("app logs web --kind Deployment").succeeds().await;
    assert!(
        logs.starts_with(&format!("simulated log of {}/web-", team.namespace))
            && logs.lines().count() == 1,
        "{logs}"
    );

    let second = team.push(
        "web",
        &[config_map("settings", "two"), deployment("web", "work")],
    );
    let diff = run("app diff web --refresh").output().await.exits(1).stdout;
    holds(
        &diff,
        &["settings (update)", "- key: one + key: two", "old (prune)"],
    );
    run("app sync web --prune").succeeds().await;
    assert!(team.find("ConfigMap", "old").await?.is_none());
    let rolled_back = run("app rollback web -o json")
        .output()
        .await
        .exits(0)
        .json();
    assert_eq!(
        rolled_back["status"]["operationState"]["syncResult"]["revision"],
        first
    );
    assert_eq!(
        team.get("ConfigMap", "settings").await?.text("/data/key"),
        "one"
    );
    holds(
        &run("app history web").succeeds().await,
        &[
            &format!("{second} {user} Succeeded "),
            &format!("{first} {user} Succeeded (rollback) "),
            "Change the manifests",
        ],
    );
    holds(
        &run("app get web").succeeds().await,
        &[
            &format!("Running: {first:.7} (Change"),
            &format!("Hold: rolled back to {first} by {user}"),
        ],
    );
    holds(
        &run("app list").succeeds().await,
        &[&format!("web HEAD {first:.7}")],
    );

    holds(
        &run("app rollback web 9").output().await.exits(2).stderr,
        &["no deployment with id 9"],
    );
    holds(
        &run("app get nothing").output().await.exits(2).stderr,
        &["\"nothing\" not found"],
    );
    run("app delete web --wait").succeeds().await;
    assert!(team.find("Deployment", "web").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_developer_diffs_syncs_and_rolls_back_by_kubeconfig() -> Result<()> {
    let team = Team::start().await?;
    developer_workflow(&team, "admin", |line| team.admin(line)).await
}

#[tokio::test]
async fn a_developer_does_the_same_with_only_a_token() -> Result<()> {
    let team = Team::start().await?;
    let token = team.token("owner").await;
    developer_workflow(&team, "proj:team:owner", |line| team.with(&token, line)).await
}

#[tokio::test]
async fn a_sync_after_a_diff_syncs_what_the_diff_showed_or_nothing() -> Result<()> {
    let team = Team(Tenant::start_with(&["--poll=1h"]).await?);
    let cache = scratch("cache");
    let run = async |line: &str| {
        team.admin(line)
            .env("XDG_CACHE_HOME", cache.path())
            .output()
            .await
    };
    let value = async || {
        anyhow::Ok(
            team.get("ConfigMap", "a")
                .await?
                .text("/data/key")
                .to_owned(),
        )
    };
    team.push("web", &[config_map("a", "1"), config_map("b", "1")]);
    team.app("web", manual()).await?;
    team.sync("web", json!({})).await?;
    let hook = annotated(job("migrate", "work"), &[("hook", "PreSync")]);
    team.push("web", &[config_map("a", "1"), config_map("b", "1"), hook]);
    holds(
        &run("app diff web --refresh").await.exits(1).stdout,
        &["/migrate (run in PreSync)"],
    );

    run("app sync web --resource :ConfigMap:a").await.exits(0);
    let unseen = team.push("web", &[config_map("a", "2")]);
    let refusal = run("app sync web --prune").await.exits(2).stderr;
    holds(
        &refusal,
        &[
            "have changed since `app diff` showed",
            &format!("now at {unseen:.7}"),
        ],
    );
    team.get("ConfigMap", "b").await?;
    holds(&run("app diff web").await.exits(1).stdout, &["/b (prune)"]);
    team.repo.write("README.md", "Hello").commit("Add a README");
    run("app sync web --prune").await.exits(0);
    assert_eq!(
        (&*value().await?, team.find("ConfigMap", "b").await?),
        ("2", None)
    );

    // That diff was used by one sync, and does not restrict later ones.
    team.push("web", &[config_map("a", "3")]);
    run("app sync web").await.exits(0);
    assert_eq!(value().await?, "3");
    run("app diff web").await.exits(0);
    team.admin("app rollback web").succeeds().await;
    holds(
        &run("app sync web").await.exits(2).stderr,
        &["has been rolled back since"],
    );
    team.repo.branch("trial").checkout("trial");
    team.push("web", &[config_map("a", "shown")]);
    run("app diff web --revision trial").await.exits(1);
    team.repo.checkout("main");
    run("app sync web").await.exits(2);
    team.repo.checkout("trial");
    team.push("web", &[config_map("a", "unseen")]);
    run("app sync web --revision trial").await.exits(2);
    team.push("web", &[config_map("a", "shown")]);
    run("app sync web --revision trial").await.exits(0);
    assert_eq!(value().await?, "shown");
    Ok(())
}

#[tokio::test]
async fn a_sync_that_fails_or_is_stopped_exits_with_1_and_a_deletion_can_wait_for_approval()
-> Result<()> {
    let team = Team::start().await?;
    let protected = annotated(
        config_map("precious", "x"),
        &[("sync-options", "Prune=confirm")],
    );
    team.push(
        "web",
        &[
            protected,
            annotated(job("migrate", "hang"), &[("hook", "PreSync")]),
        ],
    );
    team.app("web", manual()).await?;
    let sync = team.admin("app sync web");
    let stop = async {
        team.wait_operation("web", "Running", "migrate").await?;
        holds(
            &sync.output().await.exits(2).stderr,
            &["another operation is already in progress"],
        );
        anyhow::Ok(team.admin("app terminate-op web").succeeds().await)
    };
    let (stopped, done) = tokio::join!(sync.output(), stop);
    holds(&done?, &["operation terminating"]);
    holds(&stopped.exits(1).stderr, &["failed: Operation terminated"]);

    team.cluster
        .set_behaviour(&team.namespace, "migrate", Behaviour::Work);
    sync.succeeds().await;
    team.push("web", &[config_map("other", "x")]);
    team.admin("app sync web --prune --async").succeeds().await;
    team.wait_operation("web", "Running", "precious").await?;
    team.admin("app confirm-deletion web").succeeds().await;
    team.admin("app wait web").succeeds().await;
    assert!(team.find("ConfigMap", "precious").await?.is_none());
    team.admin("app delete web --cascade=false --wait")
        .succeeds()
        .await;
    team.get("ConfigMap", "other").await.map(drop)
}

#[tokio::test]
async fn the_commands_say_why_an_object_stays_or_is_left_out() -> Result<()> {
    let team = Team::start().await?;
    let kept = annotated(config_map("kept", "x"), &[("sync-options", "Prune=false")]);
    team.push("web", &[kept, config_map("settings", "one")]);
    team.app("web", manual()).await?;
    team.admin("app sync web").succeeds().await;
    team.push("web", &[config_map("settings", "one")]);
    holds(
        &team
            .admin("app get web --refresh --show-operation")
            .succeeds()
            .await,
        &["sync with --prune"],
    );
    for line in ["app sync web --prune", "app get web"] {
        holds(
            &team.admin(line).output().await.stdout,
            &["kept OutOfSync ignored (no prune)"],
        );
    }

    let mut invalid = config_map("settings", "one");
    invalid["data"]["no key"] = "x".into();
    team.push("web", &[invalid]);
    team.refresh("web").await?;
    let live = team
        .admin("app manifests web --source live")
        .output()
        .await
        .exits(2);
    holds(&live.stdout, &["name: kept"]);
    holds(&live.stderr, &["some objects are left out", "settings"]);
    Ok(())
}

const ROLLOUTS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rollouts.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: Rollout, plural: rollouts}
  versions:
  - {name: v1alpha1, served: true, storage: true, subresources: {status: {}},
     schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

/// Deploys the Rollout `web` in the Application of that name, and pauses it half way through an
/// update.
pub async fn deploy_paused_rollout(team: &Team) -> Result<()> {
    team.cluster.apply(ROLLOUTS).await?;
    let rollout = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "metadata": {"name": "web"},
        "spec": {},
    });
    team.push("web", &[rollout]);
    team.app("web", json!({})).await?;
    team.wait_for("web", "/status/sync/status", "Synced")
        .await?;
    let mut paused = team.get("Rollout", "web").await?;
    paused.0["status"] = json!({
        "currentPodHash": "b",
        "stableRS": "a",
        "pauseConditions": [{"reason": "CanaryPauseStep"}],
    });
    let path = format!(
        "/apis/argoproj.io/v1alpha1/namespaces/{}/rollouts/web/status",
        team.namespace
    );
    team.cluster
        .request(http::Method::PUT, &path, Some(&paused.0))
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_rollout_is_promoted_and_aborted_by_those_who_may() -> Result<()> {
    let team = Team::start().await?;
    deploy_paused_rollout(&team).await?;
    let owner = team.token("owner").await;
    let deployer = team.token("deployer").await;
    holds(
        &team
            .with(&deployer, "app promote web")
            .output()
            .await
            .exits(2)
            .stderr,
        &["permission denied"],
    );
    let page = format!("/applications/{}/web/resource?kind=Rollout", team.home);
    for (token, has_buttons) in [(&owner, true), (&deployer, false)] {
        let page = CookieJar::sign_in(&team.engine, token)
            .await?
            .send(&team.engine, &page, &[])
            .await?
            .is(200, "pauseConditions");
        assert_eq!(
            [">Promote<", ">Abort<"].map(|button| page.text.contains(button)),
            [has_buttons; 2]
        );
    }
    for (command, field, expected) in [
        ("promote web", "pauseConditions", json!(null)),
        ("abort web", "abort", json!(true)),
        ("retry web", "abort", json!(null)),
        ("promote web --full", "promoteFull", json!(true)),
    ] {
        team.with(&owner, &format!("app {command}"))
            .succeeds()
            .await;
        assert_eq!(
            team.get("Rollout", "web").await?.0["status"][field],
            expected,
            "{command}"
        );
    }
    holds(
        &team
            .with(&owner, "app promote web")
            .output()
            .await
            .exits(2)
            .stderr,
        &["resume does not apply"],
    );
    Ok(())
}

#[tokio::test]
async fn an_added_credential_opens_a_private_repository_and_is_never_shown() -> Result<()> {
    let team = Team::start().await?;
    let commit = team.push("web", &[config_map("settings", "one")]);
    team.repo.require_token("hunter2");
    let add = team.admin(&format!(
        "repo add {} --project team --password-stdin",
        team.repo.url()
    ));
    add.clone().stdin("wrong").succeeds().await;
    holds(
        &add.clone().stdin("wrong").output().await.exits(2).stderr,
        &["registered already"],
    );
    add.arg("--upsert")
        .stdin("\u{feff}hunter2\r\n")
        .succeeds()
        .await;
    team.app("web", json!({})).await?;
    team.wait_synced("web", &commit).await?;
    holds(
        &team.admin("app manifests web").succeeds().await,
        &["key: one"],
    );
    let listed = team.admin("repo list").succeeds().await
        + &team.admin("repo list -o json").succeeds().await;
    holds(
        &listed,
        &[&format!("git {} false password team", team.repo.url())],
    );
    let refusal = team
        .admin("repo add https://ada:hunter2@git.example.com/a --all-projects")
        .output()
        .await
        .exits(2)
        .stderr;
    assert!(
        !listed.contains("hunter2") && !refusal.contains("hunter2"),
        "{listed}{refusal}"
    );
    Ok(())
}

#[tokio::test]
async fn a_member_s_kubeconfig_reads_its_own_app_and_is_told_where_to_do_more() -> Result<()> {
    let team = Team::start().await?;
    team.push("web", &[config_map("settings", "one")]);
    team.app("web", manual()).await?;
    let rbac = "rbac.authorization.k8s.io/v1";
    let rule = json!({
        "apiGroups": ["argoproj.io"],
        "resources": ["*"],
        "resourceNames": ["web", "team"],
        "verbs": ["get"],
    });
    let metadata = json!({"namespace": team.home, "name": "members"});
    let binding = json!({
        "apiVersion": rbac, "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"kind": "Role", "name": "members"},
        "subjects": [{"kind": "Group", "name": "devs"}],
    });
    team.cluster
        .apply_object(&Object(
            json!({"apiVersion": rbac, "kind": "Role", "metadata": metadata, "rules": [rule]}),
        ))
        .await?;
    team.cluster.apply_object(&Object(binding)).await?;
    let ada = team.cluster.user("ada", &["devs"]);
    holds(
        &team.by(&ada, "app get web").succeeds().await,
        &["Project: team"],
    );
    holds(
        &team.by(&ada, "proj get team").succeeds().await,
        &[&team.repo.url(), "Roles: deployer; viewer"],
    );
    for line in ["app sync web", "proj role create-token team owner"] {
        holds(
            &team.by(&ada, line).output().await.exits(2).stderr,
            &["is forbidden", "pass --server"],
        );
    }
    Ok(())
}

#[tokio::test]
async fn both_programs_complete_their_commands_in_bash() {
    for (program, command) in [
        (Program::root(), "bootstrap"),
        (Program::tenant(), "terminate-op"),
    ] {
        let script = program.args(["completions", "bash"]).succeeds().await;
        assert!(script.contains(command));
        Program::at("bash").arg("-n").stdin(script).succeeds().await;
    }
}
