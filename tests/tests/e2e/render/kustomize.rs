//! Overlays, an Application's changes to them, and remote bases.

use serde_json::json;
use tandem_manifest::code;
use tandem_tests::{
    git::GitServer,
    sandbox::{Mock, Reply},
};

use crate::render::{
    fixture::{Fixture, Policy, config_map, names, object, refused},
    servers::ChartRepository,
};

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: a, image: 'registry:5000/api:1'}, {name: b, image: proxy}, \
          {name: c, image: logs}]
";

fn overlay() -> Fixture {
    let fixture = Fixture::new();
    fixture
        .write("base/kustomization.yaml", "resources: [api.yaml]")
        .write("base/api.yaml", DEPLOYMENT);
    fixture.write(
        "prod/kustomization.yaml",
        "resources: [../base]\ncommonAnnotations: {team: a}\nimages: [{name: logs, newName: tail}]",
    );
    fixture
}

#[tokio::test]
async fn every_kind_of_reference_in_a_kustomization_is_followed() {
    let fixture = overlay();
    let kustomization = "\
resources: [../linked, own.yaml]
components: [../parts/extra]
patches: [{path: patch.yaml}, {patch: '- {op: add, path: /spec/paused, value: true}', \
    target: {name: api}}]
transformers: [plugin.yaml]
configMapGenerator: [{name: generated, files: [key=data/a.txt, data/b.txt], envs: [c.env]}]
generatorOptions: {disableNameSuffixHash: true}
";
    fixture
        .write("deep/er/kustomization.yaml", "resources: [../../base]")
        .link("linked", "deep/er");
    fixture
        .write("all/Kustomization", kustomization)
        .write("all/own.yaml", config_map("own"))
        .link("all/stale", "gone");
    fixture.write(
        "parts/extra/kustomization.yml",
        "kind: Component\napiVersion: kustomize.config.k8s.io/v1alpha1\nresources: [e.yaml]",
    );
    fixture
        .write("parts/extra/e.yaml", config_map("extra"))
        .write("all/patch.yaml", config_map("own") + "data: {a: b}");
    fixture.write(
        "all/plugin.yaml",
        "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: p.yaml}",
    );
    fixture.write("all/p.yaml", config_map("extra") + "data: {c: d}");
    fixture
        .write("all/data/a.txt", "one")
        .write("all/data/b.txt", "two")
        .write("all/c.env", "C=three");
    for outcome in [
        fixture.root("all").await,
        fixture.app("all", json!({})).await,
    ] {
        assert_eq!(
            object(&outcome, "generated")["data"],
            json!({"key": "one", "b.txt": "two", "C": "three"})
        );
        assert_eq!(object(&outcome, "own")["data"], json!({"a": "b"}));
        assert_eq!(object(&outcome, "extra")["data"], json!({"c": "d"}));
        assert_eq!(object(&outcome, "api")["spec"]["paused"], true);
    }
}

#[tokio::test]
async fn an_applications_options_change_the_kustomization() {
    let fixture = overlay();
    fixture.write(
        "extra/kustomization.yaml",
        "kind: Component\napiVersion: kustomize.config.k8s.io/v1alpha1\nresources: [e.yaml]",
    );
    fixture.write("extra/e.yaml", config_map("extra"));
    let options = json!({"kustomize": {
        "namePrefix": "a-", "nameSuffix": "-z", "namespace": "other",
        "images": [
            "registry:5000/api:$ARGOCD_APP_REVISION_SHORT",
            "proxy=envoy@sha256:abc",
            "logs=*:1.10",
        ],
        "replicas": [{"name": "api", "count": "3"}],
        "commonLabels": {"of": "${ARGOCD_APP_NAME}"},
        "commonAnnotations": {"team": "b", "where": "$ARGOCD_APP_NAMESPACE $$5"},
        "commonAnnotationsEnvsubst": true, "forceCommonAnnotations": true,
        "patches": [{
            "target": {"kind": "Deployment"},
            "patch": "- {op: add, path: /spec/paused, value: true}",
        }],
        "components": ["../extra", "../absent"], "ignoreMissingComponents": true,
    }});
    let outcome = fixture.app("prod", options).await;
    let api = object(&outcome, "a-api-z");
    assert_eq!(
        object(&outcome, "a-extra-z")["metadata"]["namespace"],
        "other"
    );
    assert_eq!(
        api["metadata"]["annotations"],
        json!({"team": "b", "where": "shop $5"})
    );
    assert_eq!(
        (&api["spec"]["replicas"], &api["spec"]["paused"]),
        (&json!(3), &json!(true))
    );
    assert_eq!(
        api["spec"]["selector"]["matchLabels"],
        json!({"app": "api", "of": "web"})
    );
    let containers = api["spec"]["template"]["spec"]["containers"]
        .as_array()
        .unwrap();
    let images: Vec<_> = containers
        .iter()
        .map(|container| &container["image"])
        .collect();
    assert_eq!(
        images,
        ["registry:5000/api:0123456", "envoy@sha256:abc", "tail:1.10"]
    );
}

#[tokio::test]
async fn labels_can_be_kept_out_of_selectors_and_templates() {
    let fixture = overlay();
    for templates in [false, true] {
        let options = json!({
            "commonLabels": {"of": "on"},
            "labelWithoutSelector": true,
            "labelIncludeTemplates": templates,
        });
        let api = object(
            &fixture.app("prod", json!({"kustomize": options})).await,
            "api",
        );
        assert_eq!(api["metadata"]["labels"]["of"], "on");
        assert_eq!(
            api["spec"]["selector"]["matchLabels"],
            json!({"app": "api"})
        );
        assert_eq!(
            api["spec"]["template"]["metadata"]["labels"]["of"] == "on",
            templates
        );
    }
}

#[tokio::test]
async fn a_bad_option_or_reference_is_named() {
    let fixture = overlay();
    let cases = [
        (
            json!({"commonAnnotations": {"team": "b"}}),
            code::INVALID_RENDER_OPTION,
            "forceCommonAnnotations",
        ),
        (
            json!({"images": ["api"]}),
            code::INVALID_RENDER_OPTION,
            "kustomize.images",
        ),
        (
            json!({"replicas": [{"name": "api", "count": -1}]}),
            code::INVALID_RENDER_OPTION,
            "kustomize.replicas",
        ),
        (
            json!({"version": "v4"}),
            code::INVALID_RENDER_OPTION,
            "kustomize.version",
        ),
        (
            json!({"components": ["../absent"]}),
            code::PATH_NOT_FOUND,
            "prod/kustomization.yaml: ../absent",
        ),
        (
            json!({"components": ["../../beside"]}),
            code::PATH_ESCAPES,
            "leads out",
        ),
        (
            json!({"patches": [{"path": fixture.outside()}]}),
            code::PATH_ESCAPES,
            "is absolute",
        ),
        (
            json!({"replicas": [{"name": "typo", "count": 1}]}),
            code::RENDER_FAILED,
            "name typo does not match",
        ),
    ];
    for (options, code, words) in cases {
        refused(
            fixture.app("prod", json!({"kustomize": options})).await,
            code,
            words,
        );
    }
    fixture.write("base/kustomization.yaml", "resources: [../prod]");
    refused(
        fixture.app("prod", json!({})).await,
        code::RENDER_FAILED,
        "cycle",
    );
}

#[tokio::test]
async fn only_root_may_name_a_file_outside_the_kustomizations_folder() {
    let fixture = overlay();
    fixture.write("prod/kustomization.yaml", "resources: [../base/api.yaml]");
    assert_eq!(names(fixture.root("prod").await), ["api"]);
    refused(
        fixture.app("prod", json!({})).await,
        code::RENDER_FAILED,
        "is not in or below 'prod'",
    );
}

#[tokio::test]
async fn remote_bases_and_files_are_fetched_only_where_allowed() {
    let mut fixture = Fixture::new();
    let server = Mock::start();
    let repo = GitServer::start().repo("bases");
    server.answer(|_| Reply::status(200).body(config_map("downloaded")));
    repo.write("top/kustomization.yaml", "resources: [../a]")
        .write("a/kustomization.yaml", "resources: [a.yaml]");
    repo.write("a/a.yaml", config_map("first")).commit("first");
    repo.tag("v1")
        .write("a/a.yaml", config_map("second"))
        .commit("second");
    let base = format!("{}//top?ref=v1", repo.url());
    let file = server.url("/files/install.yaml");
    fixture.write(
        "app/kustomization.yaml",
        format!("resources:\n- {base}\n- {file}"),
    );
    refused(
        fixture.app("app", json!({})).await,
        code::REMOTE_REFUSED,
        &repo.url(),
    );
    fixture.allow(Policy {
        repo: Some(repo.clone()),
        ..Policy::default()
    });
    refused(
        fixture.app("app", json!({})).await,
        code::REMOTE_REFUSED,
        &file,
    );
    assert!(server.received().is_empty());
    fixture.allow(Policy {
        repo: Some(repo.clone()),
        ..Policy::below(&server.url("/files"))
    });
    assert_eq!(
        names(fixture.app("app", json!({})).await),
        ["downloaded", "first"]
    );
    assert_eq!(repo.polls(), 0, "Kustomize fetches nothing itself");
}

#[tokio::test]
async fn a_kustomization_can_inflate_local_and_allowed_charts() {
    let mut fixture = Fixture::new();
    let charts = ChartRepository::start(&["1.2.0"]);
    let remote = format!(
        "{{name: db, repo: '{}', version: 1.2.0, releaseName: r, valuesFile: v.yaml}}",
        charts.url()
    );
    fixture
        .chart("app/charts/own", "")
        .write("app/charts/own/values.yaml", "")
        .write("app/v.yaml", "size: 2");
    fixture.write(
        "app/kustomization.yaml",
        format!("helmCharts: [{remote}, {{name: own, releaseName: r}}]"),
    );
    refused(
        fixture.app("app", json!({})).await,
        code::REMOTE_REFUSED,
        &charts.url(),
    );
    fixture.allow(Policy::below(&charts.url()));
    let outcome = fixture.root("app").await;
    assert_eq!(object(&outcome, "r-db")["values"]["size"], 2);
    assert_eq!(names(outcome), ["r-db", "r-own"]);
}
