//! Applications that declare sets and Applications, and sets in a tenant's own namespace.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::Behaviour,
    tenant::{ACCOUNT, PROJECT, SERVER, config_map, deployment},
};

use crate::fleet::{
    fixture::{CASCADE, Fleet, KIND, SET, names, report, step},
    spoke::register,
};

fn argo_permissions() -> Value {
    json!([{"apiGroups": ["argoproj.io"], "resources": ["*"], "verbs": ["*"]}])
}

/// Declares the project `platform`, which may deploy to the engine's namespace, and returns the
/// patch that puts an Application or a template in it.
async fn platform(t: &Fleet) -> Result<Value> {
    let destination = json!({"server": SERVER, "namespace": t.home});
    t.grant(&t.home, "platform", argo_permissions()).await?;
    let rule =
        json!({"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["impersonate"]});
    t.grant(&t.home, "engine-tenant", json!([rule])).await?;
    let accounts = json!([{"server": "*", "namespace": "*", "defaultServiceAccount": "platform"}]);
    t.project(
        "platform",
        json!({"destinations": [destination], "destinationServiceAccounts": accounts}),
    )
    .await?;
    Ok(json!({"project": "platform", "destination": destination}))
}

async fn root(t: &Fleet, patch: Value) -> Result<()> {
    let mut root = t.application("root", patch);
    root.metadata_mut()
        .insert("finalizers".into(), json!([CASCADE]));
    Ok(t.cluster.apply_object(&root).await.map(drop)?)
}

#[tokio::test]
async fn a_root_applies_a_project_and_a_set_repairs_them_and_cascades_its_deletion() -> Result<()> {
    let t = Fleet::start().await?;
    let project = t.argo(
        "AppProject",
        "shop",
        t.cluster.get("AppProject", &t.home, PROJECT).await?.0["spec"].take(),
    );
    let set = t.declared(json!({
        "strategy": {"type": "RollingSync", "rollingSync": {"steps": [step("dev")]}},
        "template": {"metadata": {"labels": {"env": "dev"}}, "spec": {"project": "shop"}},
    }));
    t.stage("apps/web", &[deployment("web", "hang")]);
    let commit = t.push("root", &[project.0, set.0]);
    root(&t, platform(&t).await?).await?;
    t.wait_report("RolloutProgressing", "web: is Progressing")
        .await?;
    t.wait("root", |app| {
        [
            app.text("/status/sync/status"),
            app.text("/status/health/status"),
        ] == ["Synced", "Progressing"]
    })
    .await?;
    t.cluster
        .set_behaviour(&t.namespace, "web", Behaviour::Work);
    t.wait_synced("root", &commit).await?;

    let editor = t.cluster.manager("kubectl-edit");
    editor
        .merge(
            "AppProject",
            &t.home,
            "shop",
            json!({"spec": {"sourceRepos": ["*"]}}),
        )
        .await?;
    editor
        .merge(
            KIND,
            &t.home,
            SET,
            json!({"spec": {"template": {"metadata": {"labels": {"env": "qa"}}}}}),
        )
        .await?;
    t.cluster
        .wait_for(
            "AppProject",
            &t.home,
            "shop",
            "/spec/sourceRepos/0",
            t.repo.url(),
        )
        .await?;
    t.cluster
        .wait_for(
            KIND,
            &t.home,
            SET,
            "/spec/template/metadata/labels/env",
            "dev",
        )
        .await?;

    t.cluster.delete("Application", &t.home, "root").await?;
    t.wait_apps("").await?;
    assert_eq!(
        (
            t.find("Deployment", "web").await?,
            t.cluster.find("AppProject", &t.home, "shop").await?
        ),
        (None, None)
    );
    Ok(())
}

#[tokio::test]
async fn generated_applications_hold_further_sets_and_a_childs_health_counts_only_if_asked()
-> Result<()> {
    let t = Fleet::start().await?;
    let in_platform = platform(&t).await?;
    let mut teams = t.declared(
        json!({"generators": [t.git("directories", "teams/*")], "template": {"spec": in_platform}}),
    );
    teams.metadata_mut().insert("name".into(), "teams".into());
    t.stage("root", &[teams.0, t.application("child", json!({})).0]);
    t.stage("child", &[deployment("child", "hang")]);
    t.stage(
        "teams/shop",
        &[
            t.declared(json!({"syncPolicy": {"applicationsSync": "create-update"}}))
                .0,
        ],
    );
    t.stage("teams/bank", &[]);
    t.folders(&["api", "web"]);
    root(&t, in_platform).await?;
    t.wait_for("child", "/status/health/status", "Progressing")
        .await?;
    t.wait_delivered("api web shop root").await?;

    let check = "return {status = obj.status.health.status}";
    let data = json!({"resource.customizations.health.argoproj.io_Application": check});
    let metadata = json!({"namespace": t.home, "name": "argocd-cm"});
    t.cluster
        .create(&Object(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        ))
        .await?;
    t.wait_for("root", "/status/health/status", "Progressing")
        .await?;

    // The inner set may not delete, and that holds when its parent deletes it.
    t.repo.remove("teams/shop").commit("Hand the shop over");
    t.cluster.wait_gone("Application", &t.home, "shop").await?;
    t.wait_delivered("api web").await?;
    assert_eq!(t.apps().await?, "api bank child root web");
    assert!(!t.stored("api").await?.is_terminating());
    Ok(())
}

#[tokio::test]
async fn a_set_of_parents_that_is_renamed_with_a_typo_keeps_their_children() -> Result<()> {
    let t = Fleet::start().await?;
    let mut child = t.application("child", json!({}));
    child
        .metadata_mut()
        .insert("finalizers".into(), json!([CASCADE]));
    t.stage("child", &[config_map("a", "1")]);
    t.push("apps/parent", &[child.0]);
    let mut renamed = t.declared(json!({"template": {"spec": platform(&t).await?}}));
    t.cluster.apply_object(&renamed).await?;
    t.wait_delivered("parent child").await?;
    let before = t.stored("child").await?;

    renamed
        .metadata_mut()
        .insert("name".into(), "renamed".into());
    let mut broken = renamed.clone();
    broken.0["spec"]["generators"][0]["git"]["revision"] = "mian".into();
    t.cluster.apply_object(&broken).await?;
    t.cluster.delete(KIND, &t.home, SET).await?;
    t.wait("parent", |app| {
        app.text("/status/deletionState/message")
            .contains("ApplicationSet renamed")
    })
    .await?;
    t.cluster.apply_object(&renamed).await?;
    t.wait_for("parent", "/metadata/ownerReferences/0/name", "renamed")
        .await?;
    t.wait_delivered("parent").await?;
    assert_eq!(t.stored("child").await?.uid(), before.uid());
    Ok(())
}

#[tokio::test]
async fn a_parents_deletion_does_not_wait_for_a_broken_set_that_is_deleted_with_it() -> Result<()> {
    let t = Fleet::start().await?;
    let mut set = t.declared(json!({"template": {"spec": {"project": "{{.path.basename}}"}}}));
    set.0["spec"]["generators"][0]["git"]["revision"] = "removed".into();
    t.push("root", &[set.0]);
    root(&t, platform(&t).await?).await?;
    t.wait_report("ErrorOccurred", "removed").await?;
    t.cluster.delete("Application", &t.home, "root").await?;
    t.wait_apps("").await?;
    t.cluster.wait_gone(KIND, &t.home, SET).await
}

#[tokio::test]
async fn a_generated_application_meets_its_projects_rules_and_takes_no_others_name() -> Result<()> {
    let t = Fleet::start().await?;
    t.project("bank", json!({})).await?;
    t.app("taken", json!({"project": "bank"})).await?;
    t.folders(&["good", "far", "lost", "taken"]);
    let elements = [
        ("good", PROJECT, &*t.namespace),
        ("far", PROJECT, "kube-system"),
        ("lost", "default", "x"),
    ];
    let elements = elements
        .into_iter()
        .chain([("taken", PROJECT, &*t.namespace)]);
    let elements =
        elements.map(|(name, project, to)| json!({"name": name, "project": project, "to": to}));
    let spec = json!({
        "project": "{{.project}}",
        "source": {"path": "apps/{{.name}}"},
        "destination": {"namespace": "{{.to}}"},
    });
    let template = json!({"metadata": {"name": "{{.name}}"}, "spec": spec});
    t.set(json!({
        "generators": [{"list": {"elements": Vec::from_iter(elements)}}],
        "template": template,
    }))
    .await?;
    t.wait_delivered("good").await?;
    t.wait_condition(
        "far",
        "InvalidSpecError",
        "do not match any of the allowed destinations",
    )
    .await?;
    let message = t
        .wait_report(
            "ErrorOccurred",
            "elements[2]: the project \"default\" does not exist",
        )
        .await?;
    assert!(message.contains("belongs to the project bank"), "{message}");
    assert_eq!(
        (
            &*t.apps().await?,
            t.stored("taken").await?.text("/spec/project")
        ),
        ("far good taken", "bank")
    );
    Ok(())
}

#[tokio::test]
async fn a_set_in_a_tenants_namespace_keeps_to_its_own_projects_and_repositories() -> Result<()> {
    let t = Fleet::start().await?;
    let private = t.git.repo("bank");
    private.write("apps/vault/x", "").commit("Start");
    for account in ["engine-tenant", ACCOUNT] {
        t.grant(&t.namespace, account, argo_permissions()).await?;
    }
    t.project("bank", json!({"sourceRepos": [private.url()]}))
        .await?;
    t.project(PROJECT, json!({"sourceNamespaces": [t.namespace]}))
        .await?;
    t.stage("apps/bank", &[config_map("bank", "1")]);
    t.folders(&[PROJECT]);
    let mut foreign = t.git("directories", "apps/*");
    foreign["git"]["repoURL"] = private.url().into();
    let template = json!({"spec": {"project": "{{.path.basename}}"}});
    let mut set = t.declared(
        json!({"generators": [t.git("directories", "apps/*"), foreign], "template": template}),
    );
    set.set_namespace(&t.namespace);
    t.cluster.apply_object(&set).await?;
    t.cluster
        .wait("ConfigMap", &t.namespace, PROJECT, |_| true)
        .await?;
    let stored = t
        .cluster
        .wait(KIND, &t.namespace, SET, |set| {
            report(set, "ErrorOccurred").is_some()
        })
        .await?;
    let message = report(&stored, "ErrorOccurred").unwrap_or_default();
    assert!(
        message.contains("is not permitted to use project 'bank'")
            && message.contains("permits http"),
        "{message}"
    );
    assert_eq!(
        (
            &*names(&t.cluster.list("Application", &t.namespace).await?),
            private.polls()
        ),
        (PROJECT, 0)
    );

    // Nor can the team's Application declare such a set.
    set.metadata_mut().insert("name".into(), "nested".into());
    t.push("parent", &[set.0]);
    t.app("parent", json!({})).await?;
    t.wait_condition("parent", "SyncError", "must keep its parent's project")
        .await?;
    assert_eq!(t.find(KIND, "nested").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_tenants_set_keeps_the_application_of_a_cluster_whose_address_is_mistyped() -> Result<()>
{
    let t = Fleet::start().await?;
    t.grant(&t.namespace, "engine-tenant", argo_permissions())
        .await?;
    t.project(PROJECT, json!({"sourceNamespaces": [t.namespace]}))
        .await?;
    t.folders(&["web"]);
    register(&t, "hub", SERVER, json!({}), json!({"env": "prod"})).await?;
    let clusters = json!({"clusters": {"selector": {"matchLabels": {"env": "prod"}}}});
    let template =
        json!({"metadata": {"name": "{{.name}}"}, "spec": {"source": {"path": "apps/web"}}});
    let mut set = t.declared(json!({"generators": [clusters], "template": template}));
    set.set_namespace(&t.namespace);
    set.set_annotation("tandem.gitops/approved-deletion", "always");
    t.cluster.apply_object(&set).await?;
    t.cluster
        .wait("ConfigMap", &t.namespace, "web", |_| true)
        .await?;

    register(
        &t,
        "hub",
        "htps://kubernetes.default.svc",
        json!({}),
        json!({"env": "prod"}),
    )
    .await?;
    let is_reported = |set: &Object| {
        report(set, "ErrorOccurred").is_some_and(|it| it.contains("`server` must be"))
    };
    t.cluster.wait(KIND, &t.namespace, SET, is_reported).await?;
    assert!(
        !t.cluster
            .get("Application", &t.namespace, "hub")
            .await?
            .is_terminating()
    );
    Ok(())
}
