//! What an Application may not touch, and what happens when two owners want one object.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::{
    Object, Owner,
    claims::{self, Claim},
};
use tandem_tests::tenant::{ACCOUNT, SERVER, Tenant, config_map};

use crate::tenant::{phase, writes};

fn with_metadata(mut object: Value, field: &str, value: Value) -> Value {
    object["metadata"][field] = value;
    object
}

async fn give_to_root(t: &Tenant, name: &str) -> Result<Object> {
    let mut object = Object(with_metadata(
        config_map(name, "root's"),
        "namespace",
        json!(t.namespace),
    ));
    Owner::Root("platform".into()).set_ownership_markers(&mut object, "");
    Ok(t.cluster
        .manager("tandem-root")
        .apply_object(&object)
        .await?)
}

#[tokio::test]
async fn one_list_clears_many_new_objects_and_hides_none_of_roots() -> Result<()> {
    let t = Tenant::start().await?;
    let audit = t.cluster.audit();
    let mut maps = Vec::from_iter((0..20).map(|it| config_map(&format!("own-{it}"), "1")));
    let commit = t.push("web", &maps);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let reads = audit
        .work(t.access.user())
        .into_iter()
        .filter(|it| it.namespace == t.namespace && !it.is_write());
    let reads: Vec<_> = reads
        .filter(|it| it.resource == "configmaps")
        .map(|it| it.verb)
        .collect();
    assert_eq!(
        reads, ["list"; 2],
        "one for the watch, and one for what that does not show"
    );

    // Root's object is newer than that list. The second time, it is also beyond the first page of a
    // new one.
    for (name, unrelated_count) in [("roots", 0), ("roots-too", 250)] {
        for index in 0..unrelated_count {
            let unrelated = with_metadata(
                config_map(&format!("a-{index}"), ""),
                "namespace",
                json!(t.namespace),
            );
            t.cluster.apply_object(&Object(unrelated)).await?;
        }
        give_to_root(&t, name).await?;
        maps.splice(
            20..,
            [config_map("innocent", "1"), config_map(name, "mine")],
        );
        t.push("web", &maps);
        t.wait_operation(
            "web",
            "Failed",
            &format!("{name}: it belongs to the platform"),
        )
        .await?;
        assert_eq!(t.find("ConfigMap", "innocent").await?, None);
    }
    Ok(())
}

#[tokio::test]
async fn one_refused_object_stops_the_whole_sync_before_any_write() -> Result<()> {
    let t = Tenant::start().await?;
    give_to_root(&t, "roots").await?;
    for object in claims::publish(
        "platform",
        [Claim::new(&t.namespace, "", "configmaps", "claimed")],
    ) {
        t.cluster.apply_object(&object).await?;
    }
    let blacklist = json!([{"group": "configsync.gke.io", "kind": "*"}]);
    t.project("team", json!({"namespaceResourceBlacklist": blacklist}))
        .await?;
    let forged = json!({"configmanagement.gke.io/managed": "enabled"});
    let cases = [
        (
            "marked",
            config_map("roots", "mine"),
            "belongs to the platform (RootSync platform)",
        ),
        (
            "claimed",
            config_map("claimed", "mine"),
            "belongs to the platform (RootSync platform)",
        ),
        (
            "forged",
            with_metadata(config_map("a", "1"), "annotations", forged),
            "only the root engine may set",
        ),
        (
            "foreign",
            with_metadata(config_map("a", "1"), "namespace", json!("kube-system")),
            "namespace 'kube-system' do not match",
        ),
        (
            "role",
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRole",
                "metadata": {"name": "a"},
            }),
            "ClusterRole is not permitted",
        ),
        (
            "crd",
            json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": "a"},
            }),
            "CustomResourceDefinition is not permitted",
        ),
        (
            "sync",
            json!({
                "apiVersion": "configsync.gke.io/v1beta1",
                "kind": "RootSync",
                "metadata": {"name": "a"},
            }),
            "RootSync is not permitted",
        ),
    ];
    for (name, object, _) in &cases {
        t.stage(
            name,
            &[config_map(&format!("innocent-{name}"), "1"), object.clone()],
        );
    }
    t.repo.commit("Try the limits");
    let audit = t.cluster.audit();
    for (name, _, _) in &cases {
        t.app(name, json!({})).await?;
    }
    for (name, _, expected) in cases {
        t.wait_operation(name, "Failed", expected).await?;
        t.wait_condition(name, "SyncError", &format!("{name}/all.yaml:4"))
            .await?;
    }
    assert!(
        audit
            .writes(t.access.user())
            .iter()
            .all(|write| write.namespace == t.home)
    );

    let commit = t.push("marked", &[config_map("innocent-marked", "1")]);
    t.wait_synced("marked", &commit).await?;
    t.cluster
        .delete("Role", &t.namespace, "tandem:claims:platform:0")
        .await?;
    t.wait_synced("claimed", &commit).await.map(drop)
}

#[tokio::test]
async fn an_application_outside_its_project_is_stored_and_does_nothing() -> Result<()> {
    let t = Tenant::start().await?;
    t.push("web", &[config_map("a", "1")]);
    let other = t.git.repo("other");
    t.project(
        "wide",
        json!({"destinations": [{"server": "*", "namespace": "*"}]}),
    )
    .await?;
    let audit = t.cluster.audit();
    let system = format!(
        "application destination server '{SERVER}' and namespace 'kube-system' do not match any \
         of the allowed destinations in project 'team'"
    );
    for (patch, expected) in [
        (
            json!({"destination": {"namespace": "kube-system"}}),
            &*system,
        ),
        (
            json!({"destination": {"server": "https://elsewhere.example.com"}}),
            "elsewhere.example.com",
        ),
        (
            json!({"source": {"repoURL": other.url()}}),
            "is not permitted in project 'team'",
        ),
        (
            json!({"project": "default"}),
            "project default which does not exist",
        ),
        (
            json!({"project": "wide", "destination": {"namespace": t.home}}),
            "the engine's own namespace",
        ),
        (
            json!({"syncPolicy": {"syncOptions": ["Prune=flase"]}}),
            "Prune=flase",
        ),
        (
            json!({"syncPolicy": {"automated": {"selfheal": true}}}),
            "automated.selfheal is not a field",
        ),
    ] {
        t.app("web", patch).await?;
        let app = t
            .wait_condition("web", "InvalidSpecError", expected)
            .await?;
        assert_eq!(
            (
                app.text("/status/sync/status"),
                app.text("/status/health/status")
            ),
            ("Unknown", "Unknown")
        );
        assert_eq!(phase(&t.sync("web", json!({})).await?), "Failed");
    }
    assert!(
        audit
            .requests(t.access.user())
            .iter()
            .all(|request| request.impersonated.is_empty())
    );
    assert_eq!(other.polls(), 0);

    // A project that permits everything leaves the refusal to RBAC.
    t.project(
        "default",
        json!({"destinations": [{"server": "*", "namespace": "*"}]}),
    )
    .await?;
    t.app(
        "web",
        json!({"project": "default", "destination": {"namespace": "kube-system"}}),
    )
    .await?;
    t.wait_condition("web", "ComparisonError", "in the namespace \"kube-system\"")
        .await
        .map(drop)
}

#[tokio::test]
async fn the_engine_releases_what_root_takes_and_never_prunes_it() -> Result<()> {
    let t = Tenant::start().await?;
    let commit = t.push(
        "web",
        &[config_map("shared", "mine"), config_map("own", "1")],
    );
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let audit = t.cluster.audit();
    let taken = give_to_root(&t, "shared").await?;
    t.wait_condition("web", "SharedResourceWarning", "RootSync platform")
        .await?;

    t.cluster
        .merge(
            "ConfigMap",
            &t.namespace,
            "own",
            json!({"data": {"key": "edited"}}),
        )
        .await?;
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "own", "/data/key", "1")
        .await?;
    let commit = t.push("web", &[config_map("own", "1")]);
    t.wait_synced("web", &commit).await?;
    assert_eq!(
        t.get("ConfigMap", "shared").await?.resource_version(),
        taken.resource_version()
    );
    assert!(writes(&t, &audit).iter().all(|write| write == "patch own"));
    Ok(())
}

#[tokio::test]
async fn the_first_application_keeps_an_object_until_a_commit_moves_it() -> Result<()> {
    let t = Tenant::start_with(&["--poll", "1h"]).await?;
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let metadata =
        json!({"name": "data", "annotations": {"argocd.argoproj.io/ignore-healthcheck": "true"}});
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": metadata,
        "spec": spec,
    });
    t.stage("second", &[config_map("b", "1"), claim.clone()]);
    let commit = t.push("first", &[config_map("a", "1"), claim.clone()]);
    t.app("first", json!({})).await?;
    t.wait_synced("first", &commit).await?;
    let uid = t
        .get("PersistentVolumeClaim", "data")
        .await?
        .uid()
        .to_owned();
    t.app("second", json!({})).await?;
    t.wait_condition("second", "SharedResourceWarning", "Application first")
        .await?;
    assert_eq!(
        phase(
            &t.sync(
                "second",
                json!({"syncOptions": ["FailOnSharedResource=false"]})
            )
            .await?
        ),
        "Failed"
    );
    assert_eq!(t.find("ConfigMap", "b").await?, None);
    let commit = t.push("second", &[config_map("b", "1")]);
    t.refresh("second").await?;
    t.wait_synced("second", &commit).await?;

    // Only the Application that loses the claim is notified of this commit.
    t.stage("first", &[config_map("a", "1")]);
    let commit = t.push("second", &[config_map("b", "1"), claim]);
    t.refresh("first").await?;
    t.wait_synced("second", &commit).await?;
    t.wait_synced("first", &commit).await?;
    let moved = t.get("PersistentVolumeClaim", "data").await?;
    assert_eq!(
        (moved.uid(), Owner::of(&moved), moved.is_terminating()),
        (&*uid, Some(Owner::App("second".into())), false)
    );
    Ok(())
}

#[tokio::test]
async fn a_forged_operation_or_status_passes_the_same_admission() -> Result<()> {
    let mut t = Tenant::start().await?;
    let commit = t.push("web", &[config_map("a", "1")]);
    let other = t.git.repo("other");
    let foreign = other
        .write("a.yaml", config_map("smuggled", "1").to_string())
        .commit("Add a map");
    let source = json!({"repoURL": other.url(), "path": "."});
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    for (request, expected) in [
        (
            json!({"manifests": [config_map("smuggled", "1").to_string()]}),
            "operation.sync.manifests is refused",
        ),
        (json!({"source": source}), "is not permitted in project"),
    ] {
        let state = t.sync("web", request).await?;
        assert!(
            phase(&state) != "Succeeded" && state.text("/message").contains(expected),
            "{}",
            state.0
        );
    }
    t.patch(
        "web",
        json!({"status": {"sync": {"status": "OutOfSync"}, "history": 7}}),
    )
    .await?;
    assert_eq!(
        t.wait_synced("web", &commit)
            .await?
            .list("/status/history")
            .len(),
        1
    );

    t.engine.kill();
    let as_hook = json!({
        "kind": "ConfigMap",
        "namespace": t.namespace,
        "name": "a",
        "hookType": "Sync",
        "syncPhase": "Sync",
        "hookPhase": "Running",
    });
    let state = json!({
        "phase": "Running",
        "message": "",
        "failure": null,
        "operation": {"sync": {"source": null}, "initiatedBy": null},
        "step": {"stage": "Sync", "wave": 0},
        "syncResult": {"source": source, "revision": foreign, "resources": [as_hook]},
    });
    let audit = t.cluster.audit();
    let uid = t.get("ConfigMap", "a").await?.uid().to_owned();
    t.patch(
        "web",
        json!({"operation": {"sync": {}}, "status": {"operationState": state}}),
    )
    .await?;
    t.engine.restart().await?;
    t.wait_operation("web", "Failed", "is not permitted in project")
        .await?;
    assert_eq!(
        (
            writes(&t, &audit),
            other.polls(),
            t.get("ConfigMap", "a").await?.uid()
        ),
        (vec![], 0, &*uid)
    );
    Ok(())
}

#[tokio::test]
async fn nested_applications_keep_their_parents_project_at_any_depth() -> Result<()> {
    let t = Tenant::start().await?;
    let rules =
        json!([{"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["*"]}]);
    t.grant(&t.namespace, "engine-tenant", rules.clone())
        .await?;
    t.grant(&t.namespace, ACCOUNT, rules).await?;
    t.project("team", json!({"sourceNamespaces": [t.namespace]}))
        .await?;
    t.project(
        "wide",
        json!({"sourceNamespaces": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}),
    )
    .await?;
    t.project("closed", json!({})).await?;
    let child = |name: &str, patch: Value| {
        let app = with_metadata(
            t.application(name, patch).0,
            "namespace",
            json!(t.namespace),
        );
        with_metadata(
            app,
            "finalizers",
            json!(["resources-finalizer.argocd.argoproj.io"]),
        )
    };
    t.stage("leaf", &[config_map("a", "1")]);
    t.stage("middle", &[child("leaf", json!({}))]);
    t.stage("climber", &[child("escape", json!({"project": "wide"}))]);
    let commit = t.push(
        "top",
        &[
            child("middle", json!({})),
            child("stray", json!({"destination": {"namespace": "default"}})),
        ],
    );
    t.app("top", json!({})).await?;
    t.app("climber", json!({})).await?;
    let map = t
        .cluster
        .wait("ConfigMap", &t.namespace, "a", |_| true)
        .await?;
    assert_eq!(
        Owner::of(&map),
        Some(Owner::App(format!("{}_leaf", t.namespace)))
    );
    t.wait_synced("top", &commit).await?;
    t.wait_condition(
        "climber",
        "SyncError",
        "must keep its parent's project 'team'",
    )
    .await?;
    t.cluster
        .apply_object(&Object(child("intruder", json!({"project": "closed"}))))
        .await?;
    for (name, expected) in [
        ("stray", "do not match any of the allowed"),
        ("intruder", "not permitted to use project"),
    ] {
        t.cluster
            .wait("Application", &t.namespace, name, |app| {
                app.text("/status/conditions/0/message").contains(expected)
            })
            .await?;
    }

    let commit = t.push("top", &[config_map("b", "1")]);
    t.wait_synced("top", &commit).await?;
    assert_eq!(
        (
            t.find("ConfigMap", "a").await?,
            t.find("Application", "leaf").await?
        ),
        (None, None)
    );
    Ok(())
}

#[tokio::test]
async fn a_status_that_says_the_checks_are_done_does_not_get_past_a_claim() -> Result<()> {
    let mut t = Tenant::start().await?;
    for object in claims::publish(
        "platform",
        [Claim::new(&t.namespace, "", "configmaps", "claimed")],
    ) {
        t.cluster.apply_object(&object).await?;
    }
    t.push("web", &[config_map("claimed", "mine")]);
    t.engine.kill();
    let mut app = t.application("web", json!({"syncPolicy": null}));
    app.0["operation"] = json!({"sync": {}});
    app.0["status"]["operationState"] = json!({
        "phase": "Running",
        "operation": {"sync": {}},
        "startedAt": "2026-01-02T03:04:05Z",
        "step": {"stage": "Sync", "wave": 0},
    });
    t.cluster.apply_object(&app).await?;
    t.engine.restart().await?;
    let app = t
        .wait_operation("web", "Failed", "belongs to the platform")
        .await?;
    assert_eq!(
        app.text("/status/operationState/startedAt"),
        "2026-01-02T03:04:05Z"
    );
    assert_eq!(t.find("ConfigMap", "claimed").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_project_that_names_the_engines_namespace_may_declare_projects_and_their_applications()
-> Result<()> {
    let t = Tenant::start().await?;
    t.grant(
        &t.home,
        "engine-tenant",
        json!([{"apiGroups": ["argoproj.io"], "resources": ["appprojects"], "verbs": ["*"]}]),
    )
    .await?;
    let home = json!([{"server": SERVER, "namespace": t.home}]);
    t.project(
        "platform",
        json!({"destinations": home, "destinationServiceAccounts": null}),
    )
    .await?;
    let project = t.argo(
        "AppProject",
        "declared",
        t.project("team", json!({})).await?.0["spec"].take(),
    );
    t.stage("child", &[config_map("a", "1")]);
    let commit = t.push(
        "parent",
        &[
            t.application("child", json!({"project": "declared"})).0,
            project.0,
        ],
    );
    t.app(
        "parent",
        json!({"project": "platform", "destination": {"namespace": t.home}}),
    )
    .await?;
    t.wait_synced("child", &commit).await?;

    assert_eq!(phase(&t.sync("child", json!({})).await?), "Succeeded");
    t.refresh("child").await?;
    t.wait_synced("parent", &commit).await?;
    assert_eq!(
        t.engine
            .metric("tandem_app_drift_reverted_total", &[])
            .await
            .unwrap_or(0.0),
        0.0
    );
    t.patch(
        "child",
        json!({"spec": {"syncPolicy": {"automated": {"prune": false}}}}),
    )
    .await?;
    t.wait_for("child", "/spec/syncPolicy/automated/prune", true)
        .await
        .map(drop)
}
