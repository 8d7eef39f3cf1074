//! Argo CD's ConfigMaps, and its labels and annotations on cluster Secrets and projects, restrict
//! an engine that has only its own Role.

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Engine, Fault, FaultProxy, Mock, Program, eventually, unique},
    tenant::{PROJECT, SERVER, claim, config_map, deployment},
};

use crate::fleet::{
    fixture::{CASCADE, Fleet, KIND, SET},
    spoke::register,
};

const SETTINGS: &str = "argocd-cm";
const PARAMETERS: &str = "argocd-cmd-params-cm";

fn settings(t: &Fleet, name: &str, data: Value) -> Object {
    let metadata = json!({"namespace": t.home, "name": name});
    Object(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
}

/// Makes `data` all that a ConfigMap holds.
async fn configure(t: &Fleet, name: &str, data: Value) -> Result<()> {
    Ok(t.cluster
        .apply_object(&settings(t, name, data))
        .await
        .map(drop)?)
}

fn account(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
}

#[tokio::test]
async fn an_excluded_kind_is_neither_applied_nor_pruned_nor_deleted_nor_shown() -> Result<()> {
    let t = Fleet::start().await?;
    t.push(
        "web",
        &[
            config_map("kept", "1"),
            config_map("dropped", "1"),
            account("web"),
            account("old"),
        ],
    );
    t.cluster
        .apply_object(&t.cascading("web", json!({})))
        .await?;
    t.wait_delivered("web").await?;

    let exclusions =
        "# Noise\n- {apiGroups: ['', discovery.k8s.io], kinds: [Endpoints, ConfigMap]}";
    let unread = "resource.customizations.ignoreResourceUpdates.all";
    configure(
        &t,
        SETTINGS,
        json!({"resource.exclusions": exclusions, unread: "jsonPointers: [/status]"}),
    )
    .await?;
    t.wait_condition(
        "web",
        "ExcludedResourceWarning",
        "resource.exclusions in argocd-cm",
    )
    .await?;
    let audit = t.cluster.audit();
    t.cluster
        .merge(
            "ConfigMap",
            &t.namespace,
            "kept",
            json!({"data": {"key": "by hand"}}),
        )
        .await?;
    let commit = t.push(
        "web",
        &[
            config_map("kept", "2"),
            config_map("new", "1"),
            account("web"),
        ],
    );
    let app = t.wait_synced("web", &commit).await?;
    assert_eq!(
        Vec::from_iter(app.list("/status/resources").iter().map(|it| &it["kind"])),
        ["ServiceAccount"]
    );
    assert!(!t.cli("app diff web").succeeds().await.contains("ConfigMap"));
    t.repo
        .write("web/broken.yaml", "[")
        .commit("Break the sources");
    assert_eq!(
        t.wait_condition("web", "ComparisonError", "broken.yaml")
            .await?
            .list("/status/resources")
            .len(),
        1
    );
    t.repo.remove("web/broken.yaml").commit("Fix the sources");

    configure(
        &t,
        SETTINGS,
        json!({"resource.inclusions": "- kinds: [ServiceAccount]", unread: ""}),
    )
    .await?;
    t.wait_condition(
        "web",
        "ExcludedResourceWarning",
        "resource.inclusions in argocd-cm",
    )
    .await?;
    t.cluster.delete("Application", &t.home, "web").await?;
    t.cluster.wait_gone("Application", &t.home, "web").await?;
    assert_eq!(t.writes(&audit), ["delete old", "delete web"]);
    assert_eq!(t.engine.log().matches(unread).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_namespace_still_stays_for_the_excluded_objects_and_data_in_it() -> Result<()> {
    let t = Fleet::start().await?;
    let app = &unique("spaces");
    t.trust().await?;
    let [used, stocked] = ["used", "stocked"].map(unique);
    let namespace =
        |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let within = |namespace: &str, mut object: Value| {
        object["metadata"]["namespace"] = namespace.into();
        object
    };
    let staying = [
        within(&used, config_map("inner", "1")),
        account("a"),
        account("b"),
        account("c"),
    ];
    t.push(
        app,
        &[&staying[..], &[namespace(&used), namespace(&stocked)]].concat(),
    );
    t.app(app, json!({})).await?;
    t.wait_delivered(app).await?;
    t.cluster
        .create(&Object(within(&stocked, claim("data"))))
        .await?;

    configure(
        &t,
        SETTINGS,
        json!({"resource.exclusions": "- kinds: [ConfigMap, PersistentVolumeClaim]"}),
    )
    .await?;
    t.wait_condition(app, "ExcludedResourceWarning", "inner")
        .await?;
    t.push(app, &staying);
    let built_in = ["ConfigMap/kube-root-ca.crt", "ServiceAccount/default"];
    t.wait_held(
        app,
        &[
            &format!("Namespace/{stocked}"),
            "PersistentVolumeClaim/data",
            built_in[0],
            built_in[1],
        ],
    )
    .await?;
    t.sync(app, json!({"prune": true})).await?;
    for name in [used, stocked] {
        assert!(
            !t.cluster
                .get("Namespace", "", &name)
                .await?
                .is_terminating(),
            "{name}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn global_ignored_differences_apply_to_sync_and_diff_and_a_failing_one_stops_writes()
-> Result<()> {
    let t = Fleet::start().await?;
    let key = "resource.customizations.ignoreDifferences.ConfigMap";
    let rule = |expression: &str| json!({"jqPathExpressions": [expression]}).to_string();
    configure(
        &t,
        SETTINGS,
        json!({key: rule(r#".data | .[keys[] | select(test("^tuned"))]"#)}),
    )
    .await?;
    let mut map = config_map("a", "1");
    map["data"]["tuned.size"] = "1".into();
    t.push("web", &[map]);
    t.app("web", json!({})).await?;
    t.wait_delivered("web").await?;
    let edit = async |data| {
        t.cluster
            .manager("kubectl-edit")
            .merge("ConfigMap", &t.namespace, "a", data)
            .await
    };
    edit(json!({"data": {"key": "by hand", "tuned.size": "9"}})).await?;
    let healed = t
        .cluster
        .wait_for("ConfigMap", &t.namespace, "a", "/data/key", "1")
        .await?;
    assert_eq!(healed.text("/data/tuned.size"), "9");
    assert!(!t.cli("app diff web").succeeds().await.contains("tuned"));

    let audit = t.cluster.audit();
    configure(&t, SETTINGS, json!({key: rule(".data[] | repeat(.)")})).await?;
    t.wait_condition("web", "ComparisonError", "takes too many steps")
        .await?;
    configure(&t, SETTINGS, json!({key: rule(".data[")})).await?;
    t.wait_condition("web", "ComparisonError", &format!("{key} cannot be read"))
        .await?;
    assert_eq!(t.writes(&audit), [""; 0]);
    configure(&t, SETTINGS, json!({})).await?;
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "a", "/data/tuned.size", "1")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_global_projects_window_holds_even_while_the_settings_cannot_be_listed() -> Result<()> {
    let mut t = Fleet::start().await?;
    t.push("web", &[config_map("a", "1")]);
    t.app("web", json!({})).await?;
    t.wait_delivered("web").await?;
    let audit = t.cluster.audit();
    configure(
        &t,
        SETTINGS,
        json!({"globalProjects": "- {projectName: freeze, labelSelector: {}}"}),
    )
    .await?;
    t.wait_condition(
        "web",
        "ComparisonError",
        "inherit from 'freeze', which does not exist",
    )
    .await?;
    t.push("web", &[config_map("a", "2")]);
    let window =
        json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]});
    t.project("freeze", json!({"syncWindows": [window]}))
        .await?;
    t.wait_condition("web", "SyncHeldWarning", "of the global project 'freeze'")
        .await?;

    t.engine.terminate().await?;
    let proxy = FaultProxy::start(&t.access).await?;
    proxy.always(Fault::Status(403), |call| call.uri.contains(SETTINGS));
    t.engine = Engine::tenant(proxy.access(), &["--poll=1s", "--namespace", &t.home]).await?;
    t.wait_condition(
        "web",
        "ComparisonError",
        "the ConfigMap argocd-cm has not been read",
    )
    .await?;
    proxy.heal();
    t.wait_condition("web", "SyncHeldWarning", "of the global project 'freeze'")
        .await?;
    assert_eq!(t.writes(&audit), [""; 0]);
    t.project("freeze", json!({})).await?;
    t.wait_delivered("web").await
}

#[tokio::test]
async fn switches_refuse_tools_value_files_submodules_replace_the_hub_and_the_engines_account()
-> Result<()> {
    let t = Fleet::start().await?;
    let values = Mock::start();
    let library = t.git.repo("library");
    let commit = library
        .write("a.yaml", config_map("a", "1").to_string())
        .commit("Start");
    t.repo.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: chart, version: 1.0.0}",
    );
    t.repo.write("overlay/kustomization.yaml", "resources: []");
    t.stage("plain", &[deployment("plain", "work")])
        .submodule("module", &library.url(), &commit)
        .commit("Start");
    let viewer = json!({
        "name": "viewer",
        "policies": ["p, proj:team:viewer, applications, get, team/*, allow"],
    });
    t.project(PROJECT, json!({"sourceRepos": ["*"], "roles": [viewer]}))
        .await?;
    let data = json!({"kustomize.enable": "false", "helm.valuesFileSchemes": "https"});
    configure(&t, SETTINGS, data).await?;
    let data = json!({
        "reposerver.enable.git.submodule": "false",
        "server.sync.replace.allowed": "false",
        "redis.db": "",
    });
    configure(&t, PARAMETERS, data).await?;
    t.engine
        .wait_log("redis.db in argocd-cmd-params-cm is not read")
        .await?;
    t.app(
        "chart",
        json!({"source": {"helm": {"valueFiles": [values.url("/values.yaml")]}}}),
    )
    .await?;
    for app in ["overlay", "module", "plain"] {
        t.app(app, json!({})).await?;
    }
    t.wait_condition("chart", "ComparisonError", "helm.valuesFileSchemes")
        .await?;
    t.wait_condition("overlay", "ComparisonError", "kustomize.enable")
        .await?;
    t.wait_condition("module", "ComparisonError", "enable.git.submodule")
        .await?;
    t.wait_delivered("plain").await?;
    let refused = t
        .sync("plain", json!({"syncOptions": ["Replace=true"]}))
        .await?;
    assert!(
        refused
            .text("/message")
            .contains("server.sync.replace.allowed"),
        "{refused:?}"
    );

    configure(
        &t,
        SETTINGS,
        json!({"helm.enable": "false", "resource.exclusions": "- kinds: [Pod]"}),
    )
    .await?;
    t.wait_condition("chart", "ComparisonError", "helm.enable")
        .await?;
    let token = t.cli("proj role create-token team viewer").succeeds().await;
    let arguments = [
        "app",
        "resources",
        "plain",
        "--server",
        &t.engine.url(""),
        "--auth-token",
        token.trim(),
    ];
    let tree = eventually("the token is known", async || {
        let tree = Program::tenant().args(arguments).output().await.stdout;
        ensure!(tree.contains("ReplicaSet"), "{tree}");
        Ok(tree)
    })
    .await;
    assert!(!tree.contains("Pod"), "{tree}");

    configure(&t, SETTINGS, json!({"cluster.inClusterEnabled": "false"})).await?;
    t.wait_condition("plain", "InvalidSpecError", "cluster.inClusterEnabled")
        .await?;
    configure(
        &t,
        SETTINGS,
        json!({"application.sync.impersonation.enabled": "true"}),
    )
    .await?;
    t.project(PROJECT, json!({"destinationServiceAccounts": null}))
        .await?;
    t.wait_condition(
        "plain",
        "InvalidSpecError",
        "application.sync.impersonation.enabled",
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn the_configured_policy_dry_run_preserved_labels_and_globbing_bind_every_set() -> Result<()>
{
    let t = Fleet::start().await?;
    let parameters = |more: Value| {
        let all = more.as_object().into_iter().flatten();
        Value::from_iter(
            all.map(|(key, value)| (format!("applicationsetcontroller.{key}"), value.clone())),
        )
    };
    configure(
        &t,
        PARAMETERS,
        parameters(json!({"dryrun": "true", "log.level": "info"})),
    )
    .await?;
    t.engine
        .wait_log("applicationsetcontroller.log.level")
        .await?;
    t.folders(&["a", "b", "c", "group/deep"]);
    let own = json!({
        "generators": [t.git("files", "apps/*/all.yaml")],
        "syncPolicy": {"applicationsSync": "sync"},
    });
    t.set(own).await?;
    t.wait_report("ErrorOccurred", "applicationsetcontroller.dryrun")
        .await?;
    configure(&t, PARAMETERS, parameters(json!({"policy": "create"}))).await?;
    t.wait_report(
        "ErrorOccurred",
        "applicationsetcontroller.policy cannot be read",
    )
    .await?;
    assert_eq!(t.apps().await?, "");

    let kept = json!({
        "policy": "create-update",
        "global.preserved.labels": "x, kept",
        "enable.new.git.file.globbing": "true",
    });
    configure(&t, PARAMETERS, parameters(kept.clone())).await?;
    t.wait_apps("a b c").await?;
    t.patch(
        "a",
        json!({"metadata": {"labels": {"kept": "1", "stray": "1"}}}),
    )
    .await?;
    assert_eq!(
        t.wait("a", |app| app.label("stray").is_none())
            .await?
            .label("kept"),
        Some("1")
    );
    t.repo.remove("apps/c");
    t.folders(&["d"]);
    t.wait_apps("a b c d").await?;
    t.cluster
        .wait_for(KIND, &t.home, SET, "/status/resourcesCount", 4)
        .await?;
    assert!(!t.stored("c").await?.is_terminating());

    let mut open = kept;
    open["enable.policy.override"] = "true".into();
    configure(&t, PARAMETERS, parameters(open)).await?;
    t.wait_apps("a b d").await
}

#[tokio::test]
async fn the_secret_of_an_in_cluster_add_works_and_skip_reconcile_on_it_stops_all_writes()
-> Result<()> {
    let t = Fleet::start().await?;
    let config =
        json!({"bearerToken": "argocd-managers-token", "tlsClientConfig": {"insecure": false}});
    register(&t, "kind-dev", SERVER, config, json!({})).await?;
    t.engine
        .wait_log("cluster Secret kind-dev: its credentials are not used")
        .await?;
    t.stage("going", &[config_map("going", "1")]);
    t.push(
        "web",
        &[
            config_map("a", "1"),
            config_map("b", "1"),
            config_map("c", "1"),
        ],
    );
    t.app("web", crate::fleet::spoke::on("kind-dev")).await?;
    t.cluster
        .apply_object(&t.cascading("going", json!({})))
        .await?;
    t.wait_delivered("web going").await?;

    let skip = async |value: &str| {
        let patch =
            json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": value}}});
        t.cluster.merge("Secret", &t.home, "kind-dev", patch).await
    };
    skip("true").await?;
    for app in ["web", "going"] {
        t.wait_condition(app, "ComparisonError", "skip-reconcile")
            .await?;
    }
    let audit = t.cluster.audit();
    t.cluster.delete("ConfigMap", &t.namespace, "a").await?;
    t.cluster.delete("Application", &t.home, "going").await?;
    t.push("web", &[config_map("a", "1"), config_map("b", "2")]);
    t.deploys_nothing(&audit).await;
    assert!(t.stored("going").await?.is_terminating());

    skip("false").await?;
    t.wait_delivered("web").await?;
    t.cluster
        .wait_gone("ConfigMap", &t.namespace, "going")
        .await
}

#[tokio::test]
async fn a_deleted_project_admits_nothing_new_and_is_removed_with_its_last_application()
-> Result<()> {
    let t = Fleet::start().await?;
    // The engine may not list this namespace's Applications.
    let hidden = t.cluster.namespace("apps").await?;
    t.project("blind", json!({"sourceNamespaces": [hidden]}))
        .await?;
    for project in [PROJECT, "blind"] {
        t.cluster
            .merge(
                "AppProject",
                &t.home,
                project,
                json!({"metadata": {"finalizers": [CASCADE]}}),
            )
            .await?;
    }
    t.stage("late", &[config_map("late", "1")]);
    t.push("web", &[config_map("web", "1")]);
    t.project("other", json!({})).await?;
    t.app(
        "moved",
        json!({"project": "other", "source": {"path": "late"}, "syncPolicy": null}),
    )
    .await?;
    t.wait_for("moved", "/status/sync/status", "OutOfSync")
        .await?;
    let web = t
        .cluster
        .apply_object(&t.cascading("web", json!({})))
        .await?;
    t.wait_delivered("web").await?;
    let created_at: Timestamp = web.text("/metadata/creationTimestamp").parse()?;
    eventually("the second of its creation has passed", async || {
        ensure!(Timestamp::now().as_second() > created_at.as_second());
        Ok(())
    })
    .await;

    t.cluster.delete("AppProject", &t.home, PROJECT).await?;
    t.cluster.delete("AppProject", &t.home, "blind").await?;
    t.engine
        .wait_log("cannot finalize a deleted project")
        .await?;
    for name in ["late", "moved"] {
        t.app(name, json!({"source": {"path": "late"}})).await?;
        t.wait_condition(name, "InvalidSpecError", "is being deleted")
            .await?;
        t.cluster.delete("Application", &t.home, name).await?;
    }
    t.cluster.delete("Application", &t.home, "web").await?;
    t.cluster.wait_gone("AppProject", &t.home, PROJECT).await?;
    assert_eq!(
        (
            t.find("ConfigMap", "web").await?,
            t.find("ConfigMap", "late").await?
        ),
        (None, None)
    );

    assert!(
        t.cluster
            .get("AppProject", &t.home, "blind")
            .await?
            .is_terminating()
    );
    let rule =
        json!({"apiGroups": ["argoproj.io"], "resources": ["*"], "verbs": ["list", "watch"]});
    t.grant(&hidden, "engine-tenant", json!([rule])).await?;
    t.cluster.wait_gone("AppProject", &t.home, "blind").await
}

#[tokio::test]
async fn vet_and_render_apply_the_platforms_settings_with_no_cluster() -> Result<()> {
    let git = tandem_tests::git::GitServer::start();
    let repo = git.repo("shop");
    repo.write(
        "web/all.yaml",
        format!("{}\n---\n{}", config_map("a", "1"), account("web")),
    )
    .commit("Start");
    let run = |command: &str, data: Value| {
        let object = |api_version, kind, name, field: &str, body| {
            json!({
                "apiVersion": api_version,
                "kind": kind,
                "metadata": {"namespace": "argocd", "name": name},
                field: body,
            })
        };
        let argo = |kind, name, spec| object("argoproj.io/v1alpha1", kind, name, "spec", spec);
        let place = json!({"server": SERVER, "namespace": "shop"});
        let source = json!({"repoURL": repo.url(), "path": "web"});
        let platform = [
            object("v1", "ConfigMap", SETTINGS, "data", data),
            argo("AppProject", "base", json!({"sourceRepos": [repo.url()]})),
            argo("AppProject", "shop", json!({"destinations": [place]})),
            argo(
                "Application",
                "web",
                json!({"project": "shop", "source": source, "destination": place}),
            ),
        ];
        Program::tenant()
            .args([command, "--platform", "-"])
            .stdin(platform.map(|it| format!("---\n{it}\n")).concat())
    };
    let data = json!({
        "globalProjects": "- projectName: base",
        "resource.exclusions": "- kinds: [ConfigMap]",
    });
    let rendered = run("render", data).succeeds().await;
    assert!(
        rendered.contains("ServiceAccount") && !rendered.contains("ConfigMap"),
        "{rendered}"
    );
    let findings = run("vet", json!({"resource.exclusions": "- kind: [ConfigMap]"}))
        .output()
        .await
        .exits(1)
        .stdout;
    assert!(
        findings.contains("resource.exclusions cannot be read"),
        "{findings}"
    );
    Ok(())
}
