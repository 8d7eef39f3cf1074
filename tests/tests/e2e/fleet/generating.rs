//! From generators to stored Applications, and keeping them so.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::{eventually, throughout},
    tenant::config_map,
};

use crate::fleet::fixture::{A_WHILE, CASCADE, Fleet, KIND, SET, report};

#[tokio::test]
async fn a_new_folder_becomes_an_application_and_a_set_at_rest_costs_nothing() -> Result<()> {
    let mut t = Fleet::start().await?;
    t.folders(&["api", "web", ".hidden"]);
    let template = json!({
        "metadata": {"name": "{{ path.basename }}"},
        "spec": {"source": {"path": "{{path}}"}},
    });
    let set = t
        .set(json!({"goTemplate": null, "goTemplateOptions": null, "template": template}))
        .await?;
    t.wait_apps("api web").await?;
    t.folders(&["x"]);
    t.wait_delivered("api web x").await?;
    t.get("ConfigMap", "x").await?;
    let app = t.stored("x").await?;
    assert_eq!(app.text("/metadata/ownerReferences/0/uid"), set.uid());
    assert_eq!(app.list("/metadata/finalizers"), [CASCADE]);

    let is_synced = |app: &Value| app["status"] == "Synced" && app["health"]["status"] == "Healthy";
    let set = t
        .wait_set(|set| {
            set.list("/status/resources")
                .iter()
                .filter(|app| is_synced(app))
                .count()
                == 3
        })
        .await?;
    assert!(report(&set, "ResourcesUpToDate").is_some() && report(&set, "ErrorOccurred").is_none());
    let listed = t.cli("appset list").succeeds().await;
    assert_eq!(
        Vec::from_iter(listed.split_whitespace().skip(5)),
        [SET, "team", "3", "UpToDate"]
    );

    t.engine.terminate().await?;
    let audit = t.cluster.audit();
    t.engine.restart().await?;
    t.engine.wait_leading().await?;
    let polls = t.repo.polls();
    eventually("it has polled again", async || {
        ensure!(t.repo.polls() > polls + 2);
        Ok(())
    })
    .await;
    assert_eq!(
        Vec::from_iter(audit.writes(t.access.user()).iter().map(|write| &write.uri)),
        [""; 0]
    );
    Ok(())
}

#[tokio::test]
async fn a_bad_file_is_named_and_its_application_stays_while_the_others_go_on() -> Result<()> {
    let t = Fleet::start().await?;
    let describe = |name: &str, text: &str| t.repo.write(&format!("apps/{name}/app.conf"), text);
    for name in ["a", "b", "c", "d"] {
        describe(name, "tier: one");
    }
    t.folders(&["a", "b", "c", "d"]);
    let template = json!({"metadata": {"labels": {"tier": "{{.tier}}"}}});
    t.set(json!({"generators": [t.git("files", "apps/*/app.conf")], "template": template}))
        .await?;
    t.wait_delivered("a b c d").await?;

    describe("a", "teir: two");
    describe("b", "tier: [two");
    describe("c", "\u{feff}tier: two\r\n")
        .remove("apps/d/app.conf")
        .commit("Change the tiers");
    let message = t
        .wait_report("ErrorOccurred", "file apps/a/app.conf")
        .await?;
    for part in [
        "\"tier\"",
        "spec.template.metadata.labels.tier",
        "file apps/b/app.conf",
        "nothing is deleted",
    ] {
        assert!(message.contains(part), "{message}");
    }
    t.wait_for("c", "/metadata/labels/tier", "two").await?;
    for name in ["a", "b", "d"] {
        let app = t.stored(name).await?;
        assert_eq!(
            (app.label("tier"), app.is_terminating()),
            (Some("one"), false)
        );
    }
    assert!(
        t.cli("appset get fleet")
            .succeeds()
            .await
            .contains("file apps/a/app.conf")
    );

    // With no `missingkey=error`, the misspelt key gives `<no value>`, which a path could hold.
    let template = json!({"spec": {"source": {"path": "apps/{{.tier}}/../{{.path.basename}}"}}});
    let generators = [t.git("files", "apps/*/app.conf")];
    describe("b", "tier: two").commit("Fix one file");
    t.set(json!({"goTemplateOptions": null, "generators": generators, "template": template}))
        .await?;
    t.wait_report(
        "ErrorOccurred",
        "file apps/a/app.conf: spec.template.spec.source.path: it holds <no value>",
    )
    .await?;
    t.wait_for("b", "/spec/source/path", "apps/two/../b")
        .await?;
    for name in ["a", "d"] {
        let app = t.stored(name).await?;
        assert_eq!(
            (app.text("/spec/source/path"), app.is_terminating()),
            (&*format!("apps/{name}"), false)
        );
    }

    describe("a", "tier: two").commit("Fix the other");
    t.wait_apps("a b c").await?;
    t.wait_set(|set| report(set, "ErrorOccurred").is_none())
        .await
        .map(drop)
}

#[tokio::test]
async fn a_failed_generator_or_an_invalid_set_deletes_nothing() -> Result<()> {
    let t = Fleet::start().await?;
    let catalogue = t.git.repo("catalogue");
    catalogue
        .write("apps/a/x", "")
        .write("apps/b/x", "")
        .write("apps/c/x", "")
        .commit("List the applications");
    t.folders(&["a", "b", "c"]);
    let mut generator = t.git("directories", "apps/*");
    generator["git"]["repoURL"] = catalogue.url().into();
    t.set(json!({"generators": [generator]})).await?;
    t.patch_set(
        json!({"metadata": {"annotations": {"tandem.gitops/approved-deletion": "always"}}}),
    )
    .await?;
    t.wait_delivered("a b c").await?;

    let audit = t.cluster.audit();
    catalogue.fail();
    t.wait_report("ErrorOccurred", "503").await?;
    t.set(json!({"generators": [{"pullRequest": {"github": {"owner": "shop"}}}]}))
        .await?;
    t.wait_report(
        "ErrorOccurred",
        "spec.generators[0].pullRequest is not supported",
    )
    .await?;
    t.set(json!({
        "generators": [generator],
        "template": {"spec": {"project": null, "destination": null}},
    }))
    .await?;
    let message = t
        .wait_report("ErrorOccurred", "spec.template.spec.project is missing")
        .await?;
    assert!(
        message.contains("spec.template.spec.destination.server"),
        "{message}"
    );
    assert!(
        audit
            .writes(t.access.user())
            .iter()
            .all(|write| write.verb != "delete")
    );

    catalogue.remove("apps/c").commit("Retire one");
    catalogue.recover();
    t.set(json!({"generators": [generator]})).await?;
    t.wait_apps("a b").await
}

#[tokio::test]
async fn an_edit_is_reverted_except_where_the_set_ignores_differences() -> Result<()> {
    let t = Fleet::start().await?;
    t.folders(&["a"]);
    let ignored = json!([{"jsonPointers": ["/spec/syncPolicy"]}]);
    t.set(
        json!({"preservedFields": {"labels": ["kept"]}, "ignoreApplicationDifferences": ignored}),
    )
    .await?;
    t.wait_delivered("a").await?;
    let spec = json!({"revisionHistoryLimit": 1, "syncPolicy": null});
    t.patch(
        "a",
        json!({"metadata": {"labels": {"kept": "1", "stray": "1"}}, "spec": spec}),
    )
    .await?;
    let app = t
        .wait_for("a", "/spec/revisionHistoryLimit", Value::Null)
        .await?;
    assert_eq!(
        (&app.0["metadata"]["labels"], &app.0["spec"]["syncPolicy"]),
        (&json!({"kept": "1"}), &Value::Null)
    );

    // The set puts the finalizer back that this takes off, and must not turn it into a cascade.
    let audit = t.cluster.audit();
    t.cli("app delete a --cascade=false --yes").succeeds().await;
    t.wait("a", |again| again.uid() != app.uid()).await?;
    t.wait_delivered("a").await?;
    assert_eq!(t.writes(&audit), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_engines_policy_outranks_a_sets_unless_it_may_be_overridden() -> Result<()> {
    let flags = [
        "--poll=1s",
        "--appset-policy=create-only",
        "--appset-policy-override",
    ];
    for (flags, own, is_kept) in [
        (&flags[..1], "create-only", true),
        (&flags[..2], "sync", true),
        (&flags[..], "sync", false),
    ] {
        let t = Fleet::start_with(flags).await?;
        t.folders(&["a", "b"]);
        t.set(json!({"syncPolicy": {"applicationsSync": own}}))
            .await?;
        t.wait_apps("a b").await?;
        t.patch("a", json!({"spec": {"revisionHistoryLimit": 1}}))
            .await?;
        t.repo.remove("apps/b");
        t.folders(&["c"]);
        t.wait_set(|set| {
            set.list("/status/resources")
                .iter()
                .any(|app| app["name"] == "c")
        })
        .await?;
        t.wait_apps(if is_kept { "a b c" } else { "a c" }).await?;
        let a = t.stored("a").await?;
        let b = t.cluster.find("Application", &t.home, "b").await?;
        assert_eq!(
            a.0["spec"]["revisionHistoryLimit"] == 1,
            is_kept,
            "{flags:?}"
        );
        assert_eq!(b.is_some_and(|b| !b.is_terminating()), is_kept, "{flags:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_list_supplies_replicas_and_a_patch_automates_dev_alone() -> Result<()> {
    let t = Fleet::start().await?;
    for env in ["dev", "prod", "qa"] {
        t.stage(
            &format!("apps/web/{env}"),
            &[tandem_tests::tenant::deployment(env, "1")],
        );
        t.repo.write(
            &format!("apps/web/{env}/kustomization.yaml"),
            "resources: [all.yaml]",
        );
    }
    t.repo.commit("Add the environments");
    let forged = "x\nspec:\n  syncPolicy:\n    automated: {}";
    let elements = [("dev", 2, "first"), ("prod", 3, forged), ("qa", 1, "")];
    let elements = elements
        .map(|(env, replicas, note)| json!({"env": env, "replicas": replicas, "note": note}));
    let selector =
        json!({"matchExpressions": [{"key": "env", "operator": "NotIn", "values": ["qa"]}]});
    let children = json!([
        {"list": {"elements": elements}, "selector": selector},
        t.git("directories", "apps/*/{{.env}}"),
    ]);
    let patch = "
metadata:
  annotations:
    note: {{.note}}
spec:
  source:
    kustomize:
      replicas: [{name: {{.env}}, count: {{.replicas}}}]
  {{- if eq .env \"dev\"}}
  syncPolicy: {automated: {}}
  {{- end}}";
    let generators = json!([{"matrix": {"generators": children}}]);
    let template = json!({"spec": {"syncPolicy": null}});
    t.set(json!({"generators": generators, "template": template, "templatePatch": patch}))
        .await?;
    t.wait_apps("dev prod").await?;
    t.wait_delivered("dev").await?;
    assert_eq!(t.get("Deployment", "dev").await?.0["spec"]["replicas"], 2);
    let prod = t
        .wait_for("prod", "/status/sync/status", "OutOfSync")
        .await?;
    assert_eq!(
        (prod.annotation("note"), &prod.0["spec"]["syncPolicy"]),
        (Some(forged), &Value::Null)
    );
    t.sync("prod", json!({})).await?;
    assert_eq!(t.get("Deployment", "prod").await?.0["spec"]["replicas"], 3);
    Ok(())
}

#[tokio::test]
async fn a_folder_is_noticed_at_once_after_a_refresh_or_a_webhook_or_at_the_generators_own_pace()
-> Result<()> {
    const REFRESH: &str = "argocd.argoproj.io/application-set-refresh";
    let t = Fleet::start_with(&["--poll=1h"]).await?;
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: argocd-secret}, stringData: \
     {webhook.gitlab.secret: s}}";
    t.cluster.apply_in(&t.home, secret).await?;
    t.folders(&["a"]);
    t.set(json!({})).await?;
    t.wait_delivered("a").await?;

    t.folders(&["b"]);
    throughout(A_WHILE, "it waits for the next poll", async || {
        ensure!(t.apps().await? == "a");
        Ok(())
    })
    .await;
    t.patch_set(json!({"metadata": {"annotations": {REFRESH: "true"}}}))
        .await?;
    t.wait_delivered("b").await?;
    t.cluster
        .wait(KIND, &t.home, SET, |set| set.annotation(REFRESH).is_none())
        .await?;

    t.push("apps/c", &[config_map("c", "1")]);
    t.engine
        .push_webhook(&t.repo.url(), "s", &[])?
        .send()
        .await?
        .error_for_status()?;
    t.wait_delivered("a b c").await?;

    let mut generator = t.git("directories", "apps/*");
    generator["git"]["requeueAfterSeconds"] = 1.into();
    let set = t.set(json!({"generators": [generator]})).await?;
    t.wait_set(|now| now.0["status"]["observedGeneration"] == set.0["metadata"]["generation"])
        .await?;
    t.folders(&["d"]);
    t.wait_delivered("d").await
}
