//! Each kind of source, from the Application to objects in the cluster.

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tandem_tests::{
    git::Repo,
    sandbox::{Mock, Reply},
    tenant::{PROJECT, Tenant, config_map, deployment},
};

use crate::delivery::{NO_POLLING, apply_secret, wait_value};

/// A template that shows every value, and the chart's version under `key`.
const SHOW: &str = "apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  key: {{ .Chart.Version | quote }}
  values: {{ toJson .Values | quote }}
  cluster: '{{ .Release.Namespace }} {{ .Capabilities.APIVersions.Has \
      \"argoproj.io/v1alpha1/AppProject\" }}'
";

fn chart(version: &str) -> String {
    format!("apiVersion: v2\nname: web\nversion: {version}\n")
}

fn write_chart(repo: &Repo, folder: &str) {
    repo.write(&format!("{folder}/Chart.yaml"), chart("1.0.0"))
        .write(&format!("{folder}/templates/show.yaml"), SHOW);
}

async fn values(tenant: &Tenant, release: &str) -> Result<Value> {
    Ok(serde_json::from_str(
        tenant.get("ConfigMap", release).await?.text("/data/values"),
    )?)
}

/// Serves the chart `web` to the user `reader` with the password `sesame`.
fn publish(server: &Mock, versions: &'static [&str]) {
    let entries: Vec<_> = versions
        .iter()
        .map(|version| json!({"version": version, "urls": [version]}))
        .collect();
    let package = |version: &str| {
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, text) in [
            ("web/Chart.yaml", &*chart(version)),
            ("web/templates/show.yaml", SHOW),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            tar.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    };
    server.answer(
        move |request| match request.path.trim_start_matches("/charts/") {
            _ if request.header("authorization") != "Basic cmVhZGVyOnNlc2FtZQ==" => {
                Reply::status(401)
            }
            "index.yaml" => Reply::json(&json!({"apiVersion": "v1", "entries": {"web": entries}})),
            version => Reply::status(200).body(package(version)),
        },
    );
}

#[tokio::test]
async fn a_kustomization_is_detected_and_built_with_the_applications_overrides() -> Result<()> {
    let tenant = Tenant::start().await?;
    let repo = tenant.stage("base", &[deployment("web", "1")]);
    repo.write("base/kustomization.yaml", "resources: [all.yaml]");
    let commit = repo
        .write(
            "prod/kustomization.yaml",
            "resources: [../base]\nnamePrefix: prod-",
        )
        .commit("Add an overlay");
    tenant.app("prod", json!({})).await?;
    assert_eq!(
        tenant
            .wait_synced("prod", &commit)
            .await?
            .text("/status/sourceType"),
        "Kustomize"
    );

    tenant
        .app(
            "prod",
            json!({"source": {"kustomize": {"images": ["app:2"]}}}),
        )
        .await?;
    let image = "/spec/template/spec/containers/0/image";
    tenant
        .cluster
        .wait_for("Deployment", &tenant.namespace, "prod-web", image, "app:2")
        .await?;
    Ok(())
}

#[tokio::test]
async fn helm_gets_value_files_in_order_then_parameters_and_knows_the_cluster() -> Result<()> {
    let tenant = Tenant::start().await?;
    write_chart(&tenant.repo, "web");
    tenant.repo.write(
        "web/values.yaml",
        "{a: default, b: default, c: default, global: {zone: default}}",
    );
    let commit = tenant
        .repo
        .write("web/z.yaml", "{b: first, c: first}")
        .write("web/prod.yaml", "c: second")
        .commit("Add");
    let parameters = json!([
        {"name": "global.zone", "value": "rome"},
        {"name": "global.app", "value": "$ARGOCD_APP_NAME"},
    ]);
    tenant
        .app("web", json!({
            "source": {"helm": {"valueFiles": ["z.yaml", "prod.yaml"], "parameters": parameters}},
        }))
        .await?;

    assert_eq!(
        tenant
            .wait_synced("web", &commit)
            .await?
            .text("/status/sourceType"),
        "Helm"
    );
    let expected = json!({
        "a": "default",
        "b": "first",
        "c": "second",
        "global": {"zone": "rome", "app": "web"},
    });
    assert_eq!(values(&tenant, "web").await?, expected);
    assert_eq!(
        tenant.get("ConfigMap", "web").await?.text("/data/cluster"),
        format!("{} true", tenant.namespace)
    );
    Ok(())
}

#[tokio::test]
async fn a_private_chart_takes_values_from_git_follows_its_range_and_rolls_back() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    let charts = Mock::start();
    publish(&charts, &["1.0.0", "2.0.0"]);
    let url = charts.url("/charts");
    tenant
        .project(PROJECT, json!({"sourceRepos": [url, tenant.repo.url()]}))
        .await?;
    apply_secret(
        &tenant,
        "charts",
        "repository",
        json!({"url": url, "username": "reader", "password": "sesame"}),
    )
    .await?;
    let first = tenant
        .repo
        .write("prod.yaml", "size: 1")
        .commit("Add values");
    let sources = json!([
        {
            "repoURL": url,
            "chart": "web",
            "targetRevision": "1.*",
            "helm": {"valueFiles": ["$config/prod.yaml"]},
        },
        {"repoURL": tenant.repo.url(), "ref": "config"},
    ]);
    tenant
        .app("web", json!({"source": null, "sources": sources}))
        .await?;
    tenant
        .wait_for(
            "web",
            "/status/history/0/revisions",
            json!(["1.0.0", first]),
        )
        .await?;

    publish(&charts, &["1.0.0", "1.1.0", "2.0.0"]);
    let second = tenant.repo.write("prod.yaml", "size: 2").commit("Grow");
    tenant.refresh("web").await?;
    tenant
        .wait_for(
            "web",
            "/status/history/1/revisions",
            json!(["1.1.0", second]),
        )
        .await?;
    assert_eq!(values(&tenant, "web").await?, json!({"size": 2}));

    let rollback = tenant
        .sync("web", json!({"revisions": ["1.0.0", first]}))
        .await?;
    assert_eq!(rollback.text("/phase"), "Succeeded", "{}", rollback.0);
    assert_eq!(
        tenant.get("ConfigMap", "web").await?.text("/data/key"),
        "1.0.0"
    );
    assert_eq!(values(&tenant, "web").await?, json!({"size": 1}));
    Ok(())
}

#[tokio::test]
async fn a_chart_at_an_exact_version_takes_no_request_at_rest_and_a_hard_refresh_asks_again()
-> Result<()> {
    let tenant = Tenant::start().await?;
    let charts = Mock::start();
    publish(&charts, &["1.0.0"]);
    let url = charts.url("/charts");
    tenant
        .project(PROJECT, json!({"sourceRepos": [url, tenant.repo.url()]}))
        .await?;
    apply_secret(
        &tenant,
        "charts",
        "repository",
        json!({"url": url, "username": "reader", "password": "sesame"}),
    )
    .await?;
    let dependencies = json!([{"name": "web", "version": "1.0.0", "repository": url}]);
    let umbrella = json!({
        "apiVersion": "v2",
        "name": "all",
        "version": "0.1.0",
        "dependencies": dependencies,
    });
    let commit = tenant
        .repo
        .write("all/Chart.yaml", umbrella.to_string())
        .commit("Add");
    let source = json!({"repoURL": url, "path": null, "chart": "web", "targetRevision": "1.0.0"});
    tenant.app("web", json!({"source": source})).await?;
    tenant.app("all", json!({})).await?;
    tenant.wait_synced("web", "1.0.0").await?;
    tenant.wait_synced("all", &commit).await?;

    charts.answer(|_| Reply::status(429));
    let before = charts.received().len();
    tenant
        .wait_synced(
            "all",
            &tenant
                .repo
                .write("all/values.yaml", "web: {size: 2}")
                .commit("Grow"),
        )
        .await?;
    assert_eq!(
        tenant.refresh("web").await?.text("/status/sync/status"),
        "Synced"
    );
    assert_eq!(charts.received().len(), before);

    for (asked, name) in ["web", "all"].into_iter().enumerate() {
        tenant
            .patch(
                name,
                json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "hard"}}}),
            )
            .await?;
        assert_eq!(
            charts.wait(before + asked + 1).await?[before + asked].path,
            "/charts/index.yaml"
        );
        // The refusal has not made the engine forget the chart.
        tenant.refresh(name).await?;
        tenant
            .wait_for(name, "/status/sync/status", "Synced")
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_dependency_is_fetched_only_from_a_repository_that_the_project_allows() -> Result<()> {
    let tenant = Tenant::start().await?;
    let charts = Mock::start();
    publish(&charts, &["1.0.0"]);
    let url = charts.url("/charts");
    let secret = json!({"url": url, "name": "stable", "username": "reader", "password": "sesame"});
    apply_secret(&tenant, "charts", "repository", secret).await?;
    let dependencies = json!([{"name": "web", "version": "1.0.0", "repository": "@stable"}]);
    let umbrella = json!({
        "apiVersion": "v2",
        "name": "all",
        "version": "0.1.0",
        "dependencies": dependencies,
    });
    tenant
        .repo
        .write("all/Chart.yaml", umbrella.to_string())
        .commit("Add");
    tenant.app("all", json!({})).await?;
    tenant
        .wait_condition(
            "all",
            "ComparisonError",
            &format!("{url} is not permitted in project"),
        )
        .await?;
    assert_eq!(charts.received().len(), 0);

    tenant
        .project(PROJECT, json!({"sourceRepos": [url, tenant.repo.url()]}))
        .await?;
    wait_value(&tenant, "all", "1.0.0").await
}

#[tokio::test]
async fn a_later_source_overrides_an_earlier_ones_object_with_a_warning() -> Result<()> {
    let tenant = Tenant::start().await?;
    tenant.stage("base", &[config_map("a", "base"), config_map("b", "base")]);
    tenant.push("site", &[config_map("b", "site")]);
    let sources = ["base", "site"].map(|path| json!({"repoURL": tenant.repo.url(), "path": path}));
    tenant
        .app("web", json!({"source": null, "sources": sources}))
        .await?;
    tenant
        .wait_condition(
            "web",
            "RepeatedResourceWarning",
            "declared again at site/all.yaml",
        )
        .await?;
    wait_value(&tenant, "a", "base").await?;
    wait_value(&tenant, "b", "site").await
}

#[tokio::test]
async fn a_submodule_is_read_only_if_the_project_allows_it_and_never_as_empty() -> Result<()> {
    let tenant = Tenant::start().await?;
    let library = tenant.git.repo("library");
    let pinned = library
        .write("all.yaml", config_map("shared", "pinned").to_string())
        .commit("Add");
    library
        .write("all.yaml", config_map("shared", "newer").to_string())
        .commit("Change");
    tenant.stage("web", &[config_map("own", "1")]);
    tenant
        .stage("plain", &[config_map("plain", "1")])
        .submodule("web/library", "../library.git", &pinned)
        .commit("Add");
    tenant
        .app("web", json!({"source": {"directory": {"recurse": true}}}))
        .await?;
    tenant.app("plain", json!({})).await?;
    tenant
        .wait_condition(
            "web",
            "ComparisonError",
            "library.git is not permitted in project",
        )
        .await?;
    wait_value(&tenant, "plain", "1").await?;
    assert_eq!(
        (library.polls(), tenant.find("ConfigMap", "own").await?),
        (0, None)
    );

    tenant
        .project(
            PROJECT,
            json!({"sourceRepos": [tenant.repo.url(), library.url()]}),
        )
        .await?;
    wait_value(&tenant, "shared", "pinned").await?;

    tenant.project(PROJECT, json!({})).await?;
    tenant
        .wait_condition(
            "web",
            "ComparisonError",
            "library.git is not permitted in project",
        )
        .await?;
    tenant.get("ConfigMap", "shared").await?;
    Ok(())
}

#[tokio::test]
async fn a_bad_source_names_its_cause_and_deletes_nothing() -> Result<()> {
    let tenant = Tenant::start().await?;
    write_chart(&tenant.repo, "broken");
    tenant.repo.write(
        "broken/templates/fail.yaml",
        r#"{{ fail "size is required" }}"#,
    );
    let commit = tenant.push("web", &[config_map("kept", "1")]);
    let app = async |mut patch: Value| {
        patch["syncPolicy"] = json!({"automated": {"allowEmpty": true}});
        tenant.app("web", patch).await
    };
    app(json!({})).await?;
    tenant.wait_synced("web", &commit).await?;
    let uid = tenant.get("ConfigMap", "kept").await?.uid().to_owned();

    let from = |path: &str| json!({"repoURL": tenant.repo.url(), "path": path});
    for (patch, condition, cause) in [
        (
            json!({"source": {"targetRevision": "nowhere"}}),
            "ComparisonError",
            "no branch or tag nowhere",
        ),
        (
            json!({"source": {"path": "elsewhere"}}),
            "ComparisonError",
            "elsewhere",
        ),
        (
            json!({"source": {"path": "broken"}}),
            "ComparisonError",
            "size is required",
        ),
        (
            json!({"source": null, "sources": [from("."), from("gone")]}),
            "ComparisonError",
            "spec.sources[1]",
        ),
        (
            json!({"source": {"plugin": {"name": "x"}}}),
            "InvalidSpecError",
            "spec.source.plugin is not supported",
        ),
        (
            json!({"source": {"repoURL": tenant.repo.path()}}),
            "InvalidSpecError",
            "a path on the engine's disk",
        ),
    ] {
        app(patch).await?;
        assert_eq!(
            tenant
                .wait_condition("web", condition, cause)
                .await?
                .text("/status/sync/status"),
            "Unknown"
        );
    }

    app(json!({})).await?;
    let fixed = tenant.wait_synced("web", &commit).await?;
    assert_eq!(fixed.list("/status/conditions"), [] as [Value; 0]);
    assert_eq!(tenant.get("ConfigMap", "kept").await?.uid(), uid);
    Ok(())
}
