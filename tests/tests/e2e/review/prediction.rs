//! What the commands predict, compared with what the controllers then do.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::kinds;
use tandem_tests::{
    root::Root,
    sandbox::{Program, Request, Sandbox, eventually_eq},
    tenant::{PROJECT, Tenant},
};

use crate::review::fixture::{changes, findings, items, object, tenant_engine, text};

fn map(name: &str, namespace: &str, value: &str) -> String {
    object(
        "v1",
        "ConfigMap",
        &format!("name: {name}, namespace: {namespace}"),
        &format!("data: {{key: {value}}}"),
    )
}

async fn diff(root: &Root<'_>, more: &[&str], exit: i32) -> Value {
    let path = root.repo.path().to_string_lossy();
    root.command(&[&["diff", &path, "-o", "json"], more].concat())
        .await
        .exits(exit)
        .json()
}

/// The objects that a report says will be written or deleted, each as
/// `is-deleted resource namespace/name`.
fn predicted(report: &Value) -> BTreeSet<String> {
    let mut writes = BTreeSet::new();
    for group in items(&report["changes"])
        .iter()
        .filter(|group| group["action"] != "hold")
    {
        for it in items(&group["objects"]) {
            let deletes = group["action"] == "delete";
            let resource = kinds::plural(text(&it["kind"]));
            writes.insert(format!(
                "{deletes} {resource} {}/{}",
                text(&it["namespace"]),
                text(&it["name"])
            ));
        }
    }
    writes
}

/// The same, of the writes that the API server has stored outside an engine's own namespace.
fn stored(writes: Vec<Request>, home: &str) -> BTreeSet<String> {
    let stored = writes
        .into_iter()
        .filter(|it| !it.dry_run && it.code < 300 && it.namespace != home);
    let words = stored.map(|it| {
        let namespace = if it.resource == "namespaces" {
            ""
        } else {
            &it.namespace
        };
        format!(
            "{} {} {namespace}/{}",
            it.verb == "delete",
            it.resource,
            it.name
        )
    });
    words.collect()
}

#[tokio::test]
async fn diff_predicts_exactly_the_writes_of_the_following_sync() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let root = Root::start(cluster).await?;
    let detached = "name: detached, namespace: $NS, \
        annotations: {client.lifecycle.config.k8s.io/deletion: detach}";
    let files = [
        ("same.yaml", map("same", "$NS", "a")),
        ("changed.yaml", map("changed", "$NS", "a")),
        (
            "gone.yaml",
            map("gone", "$NS", "a") + &object("v1", "ConfigMap", detached, ""),
        ),
        (
            "held.yaml",
            object("v1", "Namespace", "name: $NS-held", "") + &map("inside", "$NS-held", "a"),
        ),
    ];
    root.sync(&files.each_ref().map(|(path, text)| (*path, text.as_str())))
        .await?;
    assert_eq!(changes(&diff(&root, &[], 0).await), [""; 0]);

    cluster
        .apply(&root.fill(&map("adopted", "$NS", "a")))
        .await?;
    let claimed = "name: claimed, namespace: $NS-new, annotations: {tandem.gitops/claim: enabled}";
    let new = object("v1", "Namespace", "name: $NS-new", "")
        + &object("v1", "Secret", claimed, "stringData: {a: hunter}");
    root.repo
        .write("changed.yaml", root.fill(&map("changed", "$NS", "b")))
        .remove("gone.yaml")
        .remove("held.yaml");
    root.repo.write(
        "new.yaml",
        root.fill(&(new + &map("adopted", "$NS", "a") + &map("stray", "$NS-implicit", "a"))),
    );
    let audit = cluster.audit();
    let live = diff(&root, &[], 1).await;
    let offline = diff(&root, &["--base", "HEAD", "--name", &root.name], 1).await;
    assert!(
        audit
            .writes(cluster.admin().user())
            .iter()
            .all(|request| request.dry_run || !request.uri.contains(&root.ns))
    );

    let commit = root.repo.commit("Change the platform");
    let status = root
        .wait_for("/status/heldDeletions/commit", commit)
        .await?;
    root.cluster
        .wait_gone("ConfigMap", &root.ns, "gone")
        .await?;
    let expected = predicted(&live);
    let written = || stored(audit.writes(root.access.user()), &root.home);
    eventually_eq(
        "the writes are those predicted",
        expected.clone(),
        async || Ok(written()),
    )
    .await;
    assert_eq!(expected.len(), 10, "{expected:#?}");
    let held: Vec<_> = changes(&live)
        .into_iter()
        .filter(|change| change.starts_with("hold"))
        .collect();
    let line = |it: &Value| format!("hold {} {}", text(&it["kind"]), text(&it["name"]));
    let reported: BTreeSet<_> = status
        .list("/status/heldDeletions/objects")
        .iter()
        .map(line)
        .collect();
    assert!(
        reported.contains("hold ConfigMap inside") && reported == BTreeSet::from_iter(held.clone()),
        "{held:?}"
    );
    assert_eq!(changes(&diff(&root, &[], 1).await), held);
    assert_eq!(written(), expected);

    // Only the cluster knows that a namespace is missing.
    let unpredicted: Vec<_> = expected
        .symmetric_difference(&predicted(&offline))
        .cloned()
        .collect();
    assert_eq!(unpredicted, [root.fill("false namespaces /$NS-implicit")]);
    assert!(!live.to_string().contains("aHVudGVy"));
    Ok(())
}

#[tokio::test]
async fn diff_shows_drift_and_what_the_server_would_refuse() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let frozen =
        |value: &str| map("frozen", "$NS", value).replace(", data:", ", immutable: true, data:");
    root.sync(&[
        ("a.yaml", &map("a", "$NS", "a")),
        ("frozen.yaml", &frozen("a")),
    ])
    .await?;
    root.configure(json!({"drift": {"mode": "report"}})).await?;
    root.cluster
        .merge(
            "ConfigMap",
            &root.ns,
            "a",
            json!({"data": {"key": "edited"}}),
        )
        .await?;
    root.repo.write("frozen.yaml", root.fill(&frozen("b")));
    root.repo.write(
        "port.yaml",
        root.fill(&object(
            "v1",
            "Service",
            "name: a, namespace: $NS",
            "spec: {ports: [{port: 70000}]}",
        )),
    );
    let report = diff(&root, &[], 1).await;
    assert_eq!(
        findings(&report),
        ["error TDM3005 frozen.yaml:2", "error TDM3001 port.yaml:2"]
    );
    assert_eq!(changes(&report), ["update ConfigMap a"]);
    assert!(
        text(&report["changes"][0]["diff"]).contains("-  key: edited\n+  key: a\n"),
        "{report}"
    );
    Ok(())
}

#[tokio::test]
async fn a_tenants_commit_is_synced_as_diff_says_and_refused_as_vet_says() -> Result<()> {
    let team = Tenant::start().await?;
    let root = Root::start(team.cluster).await?;
    let quota = |more: &str| {
        object(
            "v1",
            "ResourceQuota",
            &format!("name: quota, namespace: {}{more}", team.namespace),
            "spec: {hard: {pods: 9}}",
        )
    };
    root.sync(&[(
        "quota.yaml",
        &quota(", annotations: {tandem.gitops/claim: enabled}"),
    )])
    .await?;
    let own = |name: &str, value: &str| map(name, &team.namespace, value);
    let commit = team
        .repo
        .write(
            "web/a.yaml",
            own("same", "a") + &own("changed", "a") + &own("gone", "a"),
        )
        .commit("Start");
    team.app("web", json!({})).await?;
    team.wait_synced("web", &commit).await?;

    let project = team.cluster.get("AppProject", &team.home, PROJECT).await?;
    let rendered = Program::root()
        .arg("render")
        .arg(root.repo.path())
        .args(["--name", &root.name])
        .succeeds()
        .await;
    team.repo.write(
        ".git/platform",
        format!(
            "{rendered}---\n{}\n---\n{}",
            project.0,
            team.application("web", json!({})).0
        ),
    );
    let run = async |command: &str| {
        let flags = format!(
            "--platform .git/platform --checkout {}=. -n {} -o json",
            team.repo.url(),
            team.home
        );
        tenant_engine(&team.repo, &format!("{command} {flags}"))
            .await
            .exits(1)
            .json()
    };

    team.repo.write(
        "web/a.yaml",
        own("same", "a") + &own("changed", "b") + &own("new", "a"),
    );
    let expected = predicted(&run("diff").await);
    let audit = team.cluster.audit();
    team.wait_synced("web", &team.repo.commit("Change three"))
        .await?;
    assert_eq!(expected.len(), 3);
    let written = async || Ok(stored(audit.writes(team.access.user()), &team.home));
    eventually_eq("the writes are those predicted", expected, written).await;

    team.repo.write("web/quota.yaml", quota(""));
    let report = run("vet").await;
    assert_eq!(findings(&report), ["error TDM5011 web/quota.yaml:2"]);
    let message = text(&report["findings"][0]["message"]);
    let refusal = format!(
        "web/quota.yaml:2: ResourceQuota {}/quota: {message} [TDM5011]",
        team.namespace
    );
    team.repo.commit("Take the quota");
    team.wait("web", |app| app.0["status"].to_string().contains(&refusal))
        .await?;
    Ok(())
}
