//! One engine, and several real API servers.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_tests::{
    platform::Repos,
    sandbox::{Behaviour, Fault, FaultProxy, Sandbox},
    tenant::{PROJECT, SERVER, annotated, claim, config_map, deployment, job},
};

use crate::fleet::{
    fixture::{Fleet, step},
    spoke::{self, everywhere, join, on, register},
};

/// The patch that deploys the folder `apps/web` to each cluster that has the label `env`, under the
/// cluster's name.
fn on_each_cluster() -> Value {
    let selector = json!({"matchExpressions": [{"key": "env", "operator": "Exists"}]});
    let metadata = json!({"name": "{{.name}}", "labels": {"env": "{{.metadata.labels.env}}"}});
    let spec = json!({"source": {"path": "apps/web"}, "destination": {"server": "{{.server}}"}});
    json!({
        "generators": [{"clusters": {"selector": selector}}],
        "template": {"metadata": metadata, "spec": spec},
    })
}

#[tokio::test]
async fn a_matrix_of_clusters_and_files_follows_registrations_labels_and_template() -> Result<()> {
    let t = Fleet::start().await?;
    let spoke = &*spoke::shared().await?;
    for (tenant, project) in [("cards", PROJECT), ("loans", "bank")] {
        t.project(project, everywhere(&t)).await?;
        let file = json!({"project": project, "namespace": t.namespace});
        t.repo
            .write(&format!("tenants/{tenant}/app.json"), file.to_string());
        t.stage(
            &format!("apps/{tenant}"),
            &[config_map(tenant, "1"), claim(tenant)],
        );
    }
    t.repo.commit("Add two tenants");
    register(
        &t,
        "milan",
        SERVER,
        json!({}),
        json!({"tier": "core", "region": "north"}),
    )
    .await?;
    let clusters = json!({"clusters": {"selector": {"matchLabels": {"tier": "core"}}}});
    let metadata = json!({
        "name": "{{.path.basename}}-{{.name}}",
        "labels": {"region": "{{.metadata.labels.region}}"},
    });
    let destination = json!({"server": "{{.server}}", "namespace": "{{.namespace}}"});
    let spec = json!({
        "project": "{{.project}}",
        "source": {"path": "apps/{{.path.basename}}"},
        "destination": destination,
    });
    // The files come first, because a cluster has a `project` too and the first child wins.
    let generators =
        json!([{"matrix": {"generators": [t.git("files", "tenants/*/app.json"), clusters]}}]);
    t.set(json!({"generators": generators, "template": {"metadata": metadata, "spec": spec}}))
        .await?;
    t.wait_apps("cards-milan loans-milan").await?;

    let access = join(&t, spoke, "rome", json!({"tier": "core"})).await?;
    let message = t.wait_report("ErrorOccurred", "cluster rome").await?;
    assert!(message.contains("\"region\""), "{message}");
    let label = async |labels: Value| {
        t.cluster
            .merge(
                "Secret",
                &t.home,
                "rome",
                json!({"metadata": {"labels": labels}}),
            )
            .await
    };
    label(json!({"region": "south"})).await?;
    let all = "cards-milan cards-rome loans-milan loans-rome";
    t.wait_delivered(all).await?;
    let app = t.stored("loans-rome").await?;
    assert_eq!(
        (app.label("region"), app.text("/spec/project")),
        (Some("south"), "bank")
    );
    assert_eq!(
        app.0["spec"]["destination"],
        json!({"server": access.server(), "namespace": t.namespace})
    );
    spoke.get("ConfigMap", &t.namespace, "loans").await?;

    t.patch_set(json!({"spec": {"template": {"spec": {"revisionHistoryLimit": 3}}}}))
        .await?;
    for app in all.split(' ') {
        t.wait_for(app, "/spec/revisionHistoryLimit", 3).await?;
    }
    label(json!({"tier": null})).await?;
    t.wait_apps("cards-milan loans-milan").await?;
    assert_eq!(spoke.find("ConfigMap", &t.namespace, "loans").await?, None);
    assert!(
        !spoke
            .get("PersistentVolumeClaim", &t.namespace, "loans")
            .await?
            .is_terminating()
    );
    assert_eq!(
        t.retained().await?,
        [
            "cards-rome PersistentVolumeClaim/cards",
            "loans-rome PersistentVolumeClaim/loans"
        ]
    );
    t.get("ConfigMap", "loans").await.map(drop)
}

#[tokio::test]
async fn the_canary_cluster_goes_first_and_a_hook_gates_its_removal() -> Result<()> {
    let t = Fleet::start().await?;
    let spoke = &*spoke::shared().await?;
    t.push(
        "apps/web",
        &[
            deployment("web", "hang"),
            annotated(job("drain", "hang"), &[("hook", "PreDelete")]),
        ],
    );
    register(&t, "main", SERVER, json!({}), json!({"env": "prod"})).await?;
    join(&t, spoke, "trial", json!({"env": "canary"})).await?;
    let mut set = on_each_cluster();
    set["strategy"] =
        json!({"type": "RollingSync", "rollingSync": {"steps": [step("canary"), step("prod")]}});
    t.set(set).await?;
    t.cluster
        .set_behaviour(&t.namespace, "web", Behaviour::Work);
    t.wait_report("RolloutProgressing", "step 1 of 2: trial: is Progressing")
        .await?;
    assert_eq!(t.find("Deployment", "web").await?, None);
    spoke.set_behaviour(&t.namespace, "web", Behaviour::Work);
    t.wait_delivered("trial main").await?;

    t.cluster
        .merge(
            "Secret",
            &t.home,
            "trial",
            json!({"metadata": {"labels": {"env": null}}}),
        )
        .await?;
    t.wait("trial", |app| {
        app.text("/status/deletionState/message")
            .contains("completion of hook")
    })
    .await?;
    assert!(
        !spoke
            .get("Deployment", &t.namespace, "web")
            .await?
            .is_terminating()
    );
    spoke.set_behaviour(&t.namespace, "drain", Behaviour::Work);
    t.wait_apps("main").await?;
    assert_eq!(spoke.find("Deployment", &t.namespace, "web").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_is_down_or_silent_is_unknown_loses_nothing_and_delays_no_other()
-> Result<()> {
    let mut t = Fleet::start().await?;
    let spoke = Sandbox::bare().await;
    // A bare cluster never finishes a deletion in the foreground.
    let old = annotated(
        config_map("old", "1"),
        &[("sync-options", "PrunePropagationPolicy=background")],
    );
    t.push("apps/web", &[config_map("web", "1"), old]);
    register(&t, "hub", SERVER, json!({}), json!({"env": "prod"})).await?;
    join(&t, &spoke, "down", json!({"env": "prod"})).await?;
    let silent = spoke::shared().await?;
    let proxy = FaultProxy::start(&spoke::prepare(&t, &silent).await?).await?;
    proxy.always(Fault::Hold, |_| true);
    let config = spoke::config(
        proxy.access(),
        json!({"bearerToken": proxy.access().token()}),
    );
    register(
        &t,
        "silent",
        proxy.access().server(),
        config,
        json!({"env": "prod"}),
    )
    .await?;
    t.set(on_each_cluster()).await?;
    t.wait_delivered("hub down").await?;
    proxy.wait_injected(1).await?;
    let uid = spoke
        .get("ConfigMap", &t.namespace, "web")
        .await?
        .uid()
        .to_owned();

    spoke.stop_api_server();
    t.wait_for("down", "/status/sync/status", "Unknown").await?;
    t.engine.terminate().await?;
    t.engine.restart().await?;
    t.push("apps/web", &[config_map("web", "2")]);
    t.wait_delivered("hub").await?;
    let down = t.wait_condition("down", "ComparisonError", "").await?;
    assert_eq!(
        [
            down.text("/status/sync/status"),
            down.text("/status/health/status")
        ],
        ["Unknown"; 2]
    );

    proxy.heal();
    spoke.restart_api_server().await?;
    t.wait_delivered("down silent").await?;
    let web = spoke.get("ConfigMap", &t.namespace, "web").await?;
    assert_eq!((web.uid(), web.text("/data/key")), (&*uid, "2"));
    assert_eq!(spoke.find("ConfigMap", &t.namespace, "old").await?, None);

    // A cluster that is no longer registered keeps its objects.
    t.cluster.delete("Secret", &t.home, "down").await?;
    t.wait_apps("hub silent").await?;
    Ok(spoke
        .get("ConfigMap", &t.namespace, "web")
        .await
        .map(drop)?)
}

#[tokio::test]
async fn a_cluster_that_falls_silent_with_its_watches_open_turns_unknown() -> Result<()> {
    let t = Fleet::start().await?;
    let proxy = FaultProxy::start(&spoke::prepare(&t, t.cluster).await?).await?;
    let config = spoke::config(
        proxy.access(),
        json!({"bearerToken": proxy.access().token()}),
    );
    register(&t, "edge", proxy.access().server(), config, json!({})).await?;
    t.push("web", &[config_map("web", "1")]);
    t.app("web", on("edge")).await?;
    t.wait_delivered("web").await?;

    proxy.mute_watches();
    proxy.always(Fault::Hold, |_| true);
    t.wait_for("web", "/status/sync/status", "Unknown").await?;
    assert_eq!(proxy.injected()[0].0.verb, "watch");
    proxy.heal();
    t.wait_delivered("web").await
}

#[tokio::test]
async fn the_hub_deploys_as_a_spokes_tenant_and_yields_to_its_root_engine() -> Result<()> {
    const THERE: &str = "tenant-payments";
    let t = Fleet::start().await?;
    let spoke = Sandbox::private().await;
    let repos = Repos::publish().await?;
    let owned = "{apiVersion: v1, kind: ConfigMap, \
        metadata: {name: roots, namespace: tenant-payments}, data: {key: root}}";
    repos
        .platform
        .write("settings.yaml", owned)
        .commit("Own a ConfigMap");
    repos.bootstrap(&spoke).succeeds().await;

    let add = t
        .cli("cluster add sandbox --name edge --label env=prod")
        .arg("--cluster-kubeconfig");
    let add = add.arg(spoke.admin().kubeconfig());
    assert!(
        add.output()
            .await
            .exits(2)
            .stderr
            .contains("a cluster admin's")
    );
    let add = add.args(["--service-account", "argocd/tenant-payments"]);
    add.succeeds().await;
    assert!(add.output().await.exits(2).stderr.contains("--upsert"));
    add.args(["--upsert", "--namespaces", THERE])
        .succeeds()
        .await;
    let listed = t.cli("cluster list -o json").output().await.exits(0).json();
    let facts = ["name", "auth", "status", "labels", "namespaces"].map(|key| &listed[0][key]);
    assert_eq!(
        json!(facts),
        json!(["edge", "token", "Successful", {"env": "prod"}, [THERE]])
    );

    let destinations = json!([{"name": "edge", "namespace": "tenant-*"}]);
    t.project(
        PROJECT,
        json!({"destinations": destinations, "destinationServiceAccounts": null}),
    )
    .await?;
    for (name, namespace) in [
        ("ours", THERE),
        ("roots", THERE),
        ("astray", "tenant-storefront"),
    ] {
        t.push(name, &[config_map(name, "hub")]);
        let mut patch = on("edge");
        patch["destination"]["namespace"] = namespace.into();
        t.app(name, patch).await?;
    }
    t.wait_delivered("ours").await?;
    t.wait_condition(
        "roots",
        "SyncError",
        "belongs to the platform (RootSync root-sync)",
    )
    .await?;
    t.wait_condition(
        "astray",
        "SyncError",
        "`namespaces` leave out tenant-storefront",
    )
    .await?;
    assert_eq!(
        spoke
            .get("ConfigMap", THERE, "roots")
            .await?
            .text("/data/key"),
        "root"
    );
    assert_eq!(
        spoke
            .get("ConfigMap", THERE, "ours")
            .await?
            .text("/data/key"),
        "hub"
    );
    Ok(())
}
