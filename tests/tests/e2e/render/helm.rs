//! Charts in Git, and the precedence of their values.

use serde_json::{Value, json};
use tandem_manifest::code;
use tandem_source::render::{Capabilities, SourceType};
use tandem_tests::sandbox::{Mock, Reply};

use crate::render::fixture::{Fixture, Policy, config_map, names, object, refused};

async fn values(fixture: &Fixture, helm: Value) -> Value {
    object(&fixture.app("app", json!({"helm": helm})).await, "web-app")["values"].take()
}

#[tokio::test]
async fn defaults_yield_to_files_then_inline_values_then_parameters() {
    let fixture = Fixture::new();
    let set = |keys: &str, value: &str| {
        keys.chars()
            .map(|key| format!("{key}: {value}\n"))
            .collect::<String>()
    };
    fixture
        .chart("app", "")
        .write("app/values.yaml", set("abcdex", "default"));
    fixture
        .write("app/z, first.yaml", set("bcde", "first"))
        .write("envs/web.yaml", set("cde", "second"));
    fixture.write("app/run.sh", "echo a,b\n");
    let mut helm = json!({
        "valueFiles": ["z, first.yaml", "/envs/$ARGOCD_APP_NAME.yaml"],
        "values": set("de", "inline"),
        "parameters": [
            {"name": "e", "value": "a,b"},
            {"name": "number", "value": "7"},
            {"name": "text", "value": "7", "forceString": true},
            {"name": "list", "value": "{a,b}"},
            {"name": "image.tag", "value": "v-${ARGOCD_APP_REVISION_SHORT_8}"},
        ],
        "fileParameters": [{"name": "script", "path": "run.sh"}],
    });
    let mut expected = json!({
        "a": "default", "b": "first", "c": "second", "d": "inline", "e": "a,b", "x": "default",
        "number": 7,
        "text": "7",
        "list": ["a", "b"],
        "image": {"tag": "v-01234567"},
        "script": "echo a,b\n",
    });
    assert_eq!(values(&fixture, helm.clone()).await, expected);
    helm["valuesObject"] = json!({"a": "no", "x": null});
    (expected["a"], expected["d"]) = (json!("no"), json!("second"));
    expected.as_object_mut().unwrap().remove("x");
    assert_eq!(values(&fixture, helm).await, expected);
}

#[tokio::test]
async fn value_files_come_from_globs_other_sources_and_allowed_urls() {
    let mut fixture = Fixture::new();
    let other = Fixture::new();
    let server = Mock::start();
    server.answer(|_| Reply::status(200).body("remote: true"));
    fixture
        .chart("app", "")
        .write("app/v/1.yaml", "a: 1\nb: 1")
        .write("app/v/2.yaml", "b: 2")
        .write("app/v/sub/3.yaml", "b: 3");
    other.write("prod/web.yaml", "ref: true");
    assert_eq!(
        values(
            &fixture,
            json!({"valueFiles": ["v/2.yaml", "v/**/[12].yaml"]})
        )
        .await,
        json!({"a": 1, "b": 1})
    );
    let files = [
        "v/*.yaml",
        "$config/prod/$ARGOCD_APP_NAME.yaml",
        "absent.yaml",
        &server.url("/team/v.yaml"),
    ];
    let mut request = fixture.request(
        "app",
        json!({"helm": {"valueFiles": files, "ignoreMissingValueFiles": true}}),
    );
    refused(
        fixture.render(request.clone()).await,
        code::INVALID_RENDER_OPTION,
        "ref: config",
    );
    request.refs.insert("config".into(), other.tree());
    refused(
        fixture.render(request.clone()).await,
        code::REMOTE_REFUSED,
        "/team/v.yaml",
    );
    fixture.allow(Policy::below(&server.url("/team/")));
    let traversal = json!({"helm": {"valueFiles": [server.url("/team/../other/v.yaml")]}});
    refused(
        fixture.app("app", traversal).await,
        code::REMOTE_REFUSED,
        "/other/v.yaml",
    );
    assert!(server.received().is_empty());
    let shown = object(&fixture.render(request).await, "web-app");
    assert_eq!(
        shown["values"],
        json!({"a": 1, "b": 2, "ref": true, "remote": true})
    );
}

#[tokio::test]
async fn override_files_are_merged_over_the_applications_options() {
    let fixture = Fixture::new();
    fixture.chart("app", "").write(
        "app/.argocd-source.yaml",
        "path: elsewhere\nhelm: {valuesObject: {b: all, c: all}}",
    );
    fixture.write(
        "app/.argocd-source-web.yaml",
        "helm: {valuesObject: {c: mine}}",
    );
    fixture.write(
        "app/.argocd-source-other.yaml",
        "helm: {valuesObject: {c: theirs}}",
    );
    let helm = json!({"valuesObject": {"a": "spec", "b": "spec"}});
    assert_eq!(
        values(&fixture, helm).await,
        json!({"a": "spec", "b": "all", "c": "mine"})
    );
    fixture.write("app/.argocd-source.yaml", "helm: {valuesFiles: [a.yaml]}");
    refused(
        fixture.app("app", json!({})).await,
        code::INVALID_RENDER_OPTION,
        "app/.argocd-source.yaml: the override is invalid: helm.valuesFiles",
    );
}

#[tokio::test]
async fn the_release_and_its_capabilities_come_from_the_destination_unless_set() {
    let fixture = Fixture::new();
    let seen = "data: {kube: {{ .Capabilities.KubeVersion.Version }}, \
        has: '{{ .Capabilities.APIVersions.Has \"a/v1/B\" }}'}";
    fixture
        .chart("app", "kubeVersion: '>=1.30.0'")
        .write("app/templates/seen.yaml", config_map("seen") + seen);
    fixture
        .write("app/crds/crd.yaml", config_map("crd"))
        .write("app/values.schema.json", r#"{"maxProperties": 0}"#);
    fixture.write(
        "app/templates/test.yaml",
        config_map("test") + "  annotations: {helm.sh/hook: test}",
    );
    let capabilities = Capabilities {
        kube_version: "v1.31.2-gke.7".into(),
        api_versions: vec!["a/v1/B".into()],
    };
    let mut request = fixture.request("app", json!({}));
    request.capabilities = capabilities.into();
    let rendered = fixture
        .renderer
        .application(request.clone(), &fixture.caller)
        .await
        .unwrap();
    assert_eq!(rendered.source_type, SourceType::Helm);
    let places: Vec<_> = rendered
        .manifests
        .iter()
        .map(|manifest| manifest.origin.to_string())
        .collect();
    assert_eq!(
        places,
        [
            "app/crds/crd.yaml",
            "app/templates/seen.yaml",
            "app/templates/show.yaml",
            "app/templates/test.yaml"
        ]
    );
    let outcome = Ok(rendered.manifests);
    assert_eq!(
        object(&outcome, "seen")["data"],
        json!({"kube": "v1.31.2", "has": "true"})
    );
    assert_eq!(object(&outcome, "web-app")["metadata"]["namespace"], "shop");

    let helm = json!({
        "releaseName": "r", "namespace": "other", "kubeVersion": "1.33.0", "apiVersions": ["c/v1"],
        "skipCrds": true, "skipTests": true, "skipSchemaValidation": true, "values": "a: 1",
    });
    request.options.helm = serde_json::from_value(helm).unwrap();
    let outcome = fixture.render(request).await;
    assert_eq!(
        object(&outcome, "seen")["data"],
        json!({"kube": "v1.33.0", "has": "false"})
    );
    assert_eq!(object(&outcome, "r-app")["metadata"]["namespace"], "other");
    assert_eq!(names(outcome), ["seen", "r-app"]);
}

#[tokio::test]
async fn a_bad_option_or_chart_is_named() {
    let fixture = Fixture::new();
    fixture
        .chart("app", "")
        .write("../beside.yaml", "a: 1")
        .link("out.yaml", "../beside.yaml");
    let beside = fixture.outside().join("beside.yaml").display().to_string();
    let cases = [
        (
            json!({"valueFiles": ["absent.yaml"]}),
            code::PATH_NOT_FOUND,
            "app/absent.yaml",
        ),
        (
            json!({"valueFiles": ["none/*.yaml"]}),
            code::PATH_NOT_FOUND,
            "ignoreMissingValueFiles",
        ),
        (
            json!({"valueFiles": [beside]}),
            code::PATH_NOT_FOUND,
            "does not exist",
        ),
        (
            json!({"valueFiles": ["../../beside.yaml"], "ignoreMissingValueFiles": true}),
            code::PATH_ESCAPES,
            "",
        ),
        (
            json!({"fileParameters": [{"name": "a", "path": "../out.yaml"}]}),
            code::PATH_ESCAPES,
            "",
        ),
        (
            json!({"fileParameters": [{"name": format!("a={beside},b"), "path": "Chart.yaml"}]}),
            code::INVALID_RENDER_OPTION,
            "name",
        ),
        (
            json!({"valueFiles": ["secrets://a.yaml"]}),
            code::INVALID_RENDER_OPTION,
            "plugins",
        ),
        (
            json!({"valueFiles": vec!["Chart.yaml"; 501]}),
            code::TOO_LARGE,
            "over 500 files",
        ),
        (
            json!({"parameters": [{"name": "a", "value": "x".repeat(4 << 20)}]}),
            code::INVALID_RENDER_OPTION,
            "too long",
        ),
        (
            json!({"version": "v2"}),
            code::INVALID_RENDER_OPTION,
            "helm.version",
        ),
        (
            json!({"releaseName": "--help"}),
            code::RENDER_FAILED,
            "release name",
        ),
    ];
    for (helm, code, words) in cases {
        refused(fixture.app("app", json!({"helm": helm})).await, code, words);
    }
    fixture.write(
        "app/templates/bad.yaml",
        "\n{{ required \"set image.tag\" .Values.tag }}",
    );
    refused(
        fixture.app("app", json!({})).await,
        code::RENDER_FAILED,
        "(app/templates/bad.yaml:2:3): set image.tag",
    );
    fixture.write(
        "app/templates/bad.yaml",
        "apiVersion: v1\nkind: Service\nmetadata: {}",
    );
    refused(
        fixture.app("app", json!({})).await,
        code::INCOMPLETE_OBJECT,
        "app/templates/bad.yaml: in the output of helm",
    );
    fixture.link("app/templates/lost.yaml", "gone.yaml");
    refused(
        fixture.app("app", json!({})).await,
        code::PATH_NOT_FOUND,
        "app/templates/lost.yaml",
    );
}

#[tokio::test]
async fn charts_beside_this_one_are_built_in_with_their_own_rules() {
    let fixture = Fixture::new();
    let needs = |name: &str| {
        format!("dependencies: [{{name: {name}, version: 1.x, repository: 'file://../{name}'}}]")
    };
    fixture
        .chart("app", &needs("api"))
        .chart("api", &needs("db"))
        .chart("db", "");
    fixture
        .write("db/.helmignore", "draft.yaml")
        .write("db/templates/draft.yaml", config_map("draft"));
    assert_eq!(
        names(fixture.app("app", json!({})).await),
        ["web-db", "web-api", "web-app"]
    );
    fixture.chart("db", &needs("app"));
    refused(fixture.app("app", json!({})).await, code::TOO_LARGE, "loop");
}

#[tokio::test]
async fn an_override_file_is_read_in_any_case_as_image_updater_writes_it() {
    let fixture = Fixture::new();
    let written = "helm:\n  parameters:\n  - name: image.Tag\n    value: '7'\n    forcestring: \
        true\n  valuefiles:\n";
    fixture
        .chart("app", "")
        .write("app/a.yaml", "a: 1")
        .write("app/.argocd-source-web.yaml", written);
    assert_eq!(
        values(&fixture, json!({"valueFiles": ["a.yaml"]})).await,
        json!({"a": 1, "image": {"Tag": "7"}})
    );
}

#[tokio::test]
async fn outside_the_engines_namespace_only_the_release_goes_without_the_namespace() {
    let fixture = Fixture::new();
    let parameter = |value| format!("helm: {{parameters: [{{name: app, value: {value}}}]}}");
    fixture.chart("app", "").write(
        "app/.argocd-source-team_web.yaml",
        parameter("$ARGOCD_APP_NAME"),
    );
    fixture.write("app/.argocd-source-web.yaml", parameter("another"));
    let mut request = fixture.request("app", json!({}));
    request.app.name = "team_web".into();
    assert_eq!(
        object(&fixture.render(request).await, "web-app")["values"],
        json!({"app": "team_web"})
    );
}

/// Writes value files that show their order: each two have a key in common, which the later one
/// sets to its name.
fn ordered_files(fixture: &Fixture, paths: &[&str]) {
    let name = |path: &str| path.rsplit('/').next().unwrap().to_owned();
    for path in paths {
        let own = name(path);
        let line = |other: &&str| {
            let mut pair = [own.clone(), name(other)];
            pair.sort();
            format!("'{}': '{own}'\n", pair.join(" "))
        };
        fixture.write(
            &format!("app/{path}.yaml"),
            paths.iter().map(line).collect::<String>(),
        );
    }
}

/// The names of the [`ordered_files`] that Helm got, weakest first.
fn order(values: &Value) -> String {
    let winners: Vec<_> = values
        .as_object()
        .unwrap()
        .values()
        .filter_map(Value::as_str)
        .collect();
    let mut names = winners.clone();
    names.sort_by_key(|name| winners.iter().filter(|winner| *winner == name).count());
    names.dedup();
    names.join(" ")
}

/// The single globs' results are those of doublestar 4.10, which Argo CD uses.
#[tokio::test]
async fn value_files_come_in_argo_cds_order_and_each_only_once() {
    let fixture = Fixture::new();
    fixture
        .chart("app", "")
        .link("app/e/link", "../other")
        .link("app/alias.yaml", "e/a.yaml");
    ordered_files(
        &fixture,
        &[
            "e/a", "e/z", "e/é", "e/m/b", "e/m/n/c", "e/m/y", "e/m-x/d", "other/o",
        ],
    );
    for (files, expected) in [
        ("e/**/*.yaml", "a z é o b y c d"),
        ("e/*/*.yaml", "o b y d"),
        ("e/**", "a o b c y d z é"),
        ("e/?.yaml", "a z é"),
        ("e/**.yaml", "a z é"),
        ("e/{z,a}*.yaml", "a z"),
        ("e/{m-x,m}/*.yaml", "b y d"),
        ("e/*/{y,b,d}.yaml", "b y d"),
        ("e/**/*.{yml,yaml}", "a o d b c y z é"),
        ("e/{m/n,link}/*.yaml", "o c"),
        ("e/{,m/}[ab].yaml", "a b"),
        ("e/[^a].yaml", "z é"),
        ("e/[x-za].yaml", "a z"),
        ("e/z.yaml e/a.yaml ./e/z.yaml", "z a"),
        ("e/m/*.yaml e/**/*.yaml", "b y a z é o c d"),
        ("e/*.yaml e/a.yaml", "z é a"),
        ("alias.yaml e/z.yaml e/a.yaml", "a z"),
        ("e/z.yaml $same/app/e/*.yaml", "z a é"),
    ] {
        let mut request = fixture.request(
            "app",
            json!({"helm": {"valueFiles": Vec::from_iter(files.split(' '))}}),
        );
        request.refs.insert("same".into(), request.tree.clone());
        assert_eq!(
            order(&object(&fixture.render(request).await, "web-app")["values"]),
            expected,
            "{files}"
        );
    }

    fixture
        .link("loop/again", ".")
        .link("lost/a.yaml", "gone.yaml");
    refused(
        fixture
            .app("app", json!({"helm": {"valueFiles": ["/loop/**/*.yaml"]}}))
            .await,
        code::TOO_LARGE,
        "loop",
    );
    refused(
        fixture
            .app("app", json!({"helm": {"valueFiles": ["/lost/*"]}}))
            .await,
        code::PATH_NOT_FOUND,
        "lost/a.yaml",
    );
}

#[tokio::test]
async fn a_string_parameter_beats_a_plain_one_and_a_variable_may_make_a_url() {
    let mut fixture = Fixture::new();
    let server = Mock::start();
    server.answer(|_| Reply::status(200).body("remote: true"));
    fixture.allow(Policy::below(&server.url("/")));
    fixture.chart("app", "").write("app/text", "file");
    let helm = json!({
        "valueFiles": vec!["$ARGOCD_APP_SOURCE_REPO_URL/raw/values.yaml"; 2],
        "parameters": [
            {"name": "a", "value": "1", "forceString": true}, {"name": "a", "value": "2"},
            {"name": "b", "value": "1"}, {"name": "b", "value": "2"},
            {"name": "c", "value": "1", "forceString": true},
        ],
        "fileParameters": [{"name": "c", "path": "text"}],
    });
    let mut request = fixture.request("app", json!({"helm": helm}));
    request.app.repo_url = server.url("/web");
    let expected = json!({"remote": true, "a": "1", "b": 2, "c": "file"});
    assert_eq!(
        object(&fixture.render(request).await, "web-app")["values"],
        expected
    );
}
