//! What a hostile or broken source cannot make a program do.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use serde_json::json;
use tandem_manifest::code;
use tandem_tests::sandbox::{Mock, eventually};

use crate::render::fixture::{Fixture, config_map, refused};

const ENDLESS: &str = "{{ range until 99999 }}{{ range until 99999 }}{{ end }}{{ end }}";

fn has_landlock() -> bool {
    use landlock::{AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::ReadFile)
        .is_ok()
}

#[tokio::test]
async fn a_program_has_no_network() {
    let fixture = Fixture::new();
    let server = Mock::start();
    fixture.chart("chart", "").write(
        "chart/values.schema.json",
        json!({"$ref": server.url("/schema.json")}).to_string(),
    );
    refused(
        fixture.app("chart", json!({})).await,
        code::RENDER_FAILED,
        "it has no network",
    );
    let plugin = json!({
        "apiVersion": "builtin",
        "kind": "PatchTransformer",
        "metadata": {"name": "p"},
        "path": server.url("/p.yaml"),
    });
    fixture
        .write("overlay/kustomization.yaml", "transformers: [p.yaml]")
        .write("overlay/p.yaml", plugin.to_string());
    refused(
        fixture.app("overlay", json!({})).await,
        code::RENDER_FAILED,
        "it has no network",
    );
    assert!(server.received().is_empty());
}

#[tokio::test]
async fn a_program_reads_no_file_but_its_own_where_the_kernel_has_landlock() {
    let fixture = Fixture::new();
    let schema = json!({"$ref": format!("file://{}/beside.json", fixture.outside().display())});
    fixture.write("../beside.json", r#"{"required": ["was-read"]}"#);
    fixture
        .chart("chart", "")
        .write("chart/values.schema.json", schema.to_string());
    let words = if has_landlock() {
        "permission denied"
    } else {
        "was-read"
    };
    refused(
        fixture.app("chart", json!({})).await,
        code::RENDER_FAILED,
        words,
    );
}

#[tokio::test]
async fn a_kustomization_cannot_have_helm_read_another_file() {
    let fixture = Fixture::new();
    let release = format!("--set-file=a={}/beside", fixture.outside().display());
    fixture
        .write("../beside", "private")
        .chart("app/charts/own", "")
        .write("app/charts/own/values.yaml", "");
    fixture.write(
        "app/kustomization.yaml",
        json!({"helmCharts": [{"name": "own", "releaseName": release}]}).to_string(),
    );
    match has_landlock() {
        true => refused(
            fixture.app("app", json!({})).await,
            code::RENDER_FAILED,
            "permission denied",
        ),
        false => refused(
            fixture.app("app", json!({})).await,
            code::RENDERER_UNAVAILABLE,
            "Landlock",
        ),
    };
}

#[tokio::test]
async fn a_kustomization_runs_no_plugin() {
    let fixture = Fixture::new();
    let script = fixture.outside().join("top/app/run.sh");
    let trace = fixture.outside().join("ran");
    let function = "  annotations: {config.kubernetes.io/function: 'exec: {path: ./run.sh}'}";
    fixture
        .write("app/kustomization.yaml", "generators: [g.yaml]")
        .write("app/g.yaml", config_map("g") + function);
    fixture.write("app/run.sh", format!("#!/bin/sh\n: > {}", trace.display()));
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    refused(
        fixture.app("app", json!({})).await,
        code::RENDER_FAILED,
        "plugins disabled",
    );
    assert!(!trace.exists());
}

#[tokio::test]
async fn a_kustomization_cannot_bring_helm_a_plugin() {
    let fixture = Fixture::new();
    let plugin = json!({
        "apiVersion": "v1",
        "type": "postrenderer/v1",
        "name": "own",
        "version": "1.0.0",
        "runtime": "subprocess",
        "runtimeConfig": {"platformCommand": [{"command": "/no-such-program"}]},
    });
    let chart = json!({"name": "own", "releaseName": "--post-renderer=own"});
    fixture
        .chart("app/charts/own", "")
        .write("app/charts/own/values.yaml", "");
    fixture.write(
        "app/charts/own/home/.data/plugins/own/plugin.yaml",
        plugin.to_string(),
    );
    let kustomization = json!({
        "helmGlobals": {"configHome": "repository/app/charts/own/home"},
        "helmCharts": [chart],
    });
    fixture.write("app/kustomization.yaml", kustomization.to_string());
    match has_landlock() {
        true => refused(
            fixture.app("app", json!({})).await,
            code::RENDER_FAILED,
            r#"invalid argument "own""#,
        ),
        false => refused(
            fixture.app("app", json!({})).await,
            code::RENDERER_UNAVAILABLE,
            "Landlock",
        ),
    };
}

#[tokio::test]
async fn time_memory_and_output_are_limited() {
    let memory_hungry = "{{ $all := list }}{{ range until 99 }}{{ $all = append $all (repeat \
        8000000 \"x\") }}{{ end }}";
    let long = "{{ range until 33 }}\n---\n#{{ repeat 1048576 \"x\" }}{{ end }}";
    let cases = [
        (
            Fixture::with(|settings| settings.timeout = Duration::from_millis(500)),
            ENDLESS,
            "ran for over 500ms",
        ),
        (
            Fixture::with(|settings| settings.memory_bytes = 100 << 20),
            memory_hungry,
            "used over 100 MiB of memory",
        ),
        (Fixture::new(), long, "printed over 32 MiB"),
    ];
    for (fixture, template, words) in cases {
        fixture
            .chart("app", "")
            .write("app/templates/a.yaml", template);
        refused(
            fixture.app("app", json!({})).await,
            code::RENDER_LIMIT,
            words,
        );
    }
}

/// The folder in `/proc` of the child of this process that works in the fixture's scratch folder.
fn program_of(fixture: &Fixture) -> Option<PathBuf> {
    let threads = fs::read_dir("/proc/self/task").ok()?.flatten();
    let children: String = threads
        .flat_map(|thread| fs::read_to_string(thread.path().join("children")))
        .collect();
    let mut folders = children
        .split_whitespace()
        .map(|child| PathBuf::from(format!("/proc/{child}")));
    folders.find(|folder| {
        fs::read_link(folder.join("cwd")).is_ok_and(|cwd| cwd.starts_with(fixture.outside()))
    })
}

#[tokio::test]
async fn a_program_inherits_no_variable_and_ends_when_its_render_is_cancelled() {
    let fixture = Fixture::new();
    fixture
        .chart("app", "")
        .write("app/templates/a.yaml", ENDLESS);
    let running = eventually("Helm runs", async || {
        let environment =
            fs::read_to_string(program_of(&fixture).context("not yet")?.join("environ"))?;
        ensure!(environment.contains("GOMEMLIMIT"));
        Ok(environment)
    });
    let environment = tokio::select! {
        outcome = fixture.app("app", json!({})) => panic!("{outcome:?}"),
        environment = running => environment,
    };
    let names: Vec<_> = environment
        .split('\0')
        .filter_map(|pair| Some(pair.split_once('=')?.0))
        .collect();
    assert_eq!(
        names,
        [
            "GOMAXPROCS",
            "GOMEMLIMIT",
            "HELM_PLUGINS",
            "HOME",
            "PATH",
            "TMPDIR"
        ]
    );
    eventually("Helm ends", async || {
        program_of(&fixture)
            .is_none()
            .then_some(())
            .context("it still runs")
    })
    .await;
}

#[tokio::test]
async fn a_chart_with_endless_links_is_refused_before_helm_runs() {
    let fixture = Fixture::new();
    fixture.chart("app", "").link("app/again", ".");
    refused(fixture.app("app", json!({})).await, code::TOO_LARGE, "loop");
    assert_eq!(fixture.renderer.runs(), 0);
}

#[tokio::test]
async fn no_error_from_a_program_shows_a_secret() {
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {a: marker-1}\n";
    let nameless = secret.replace("{name: s}", "{}");
    let inline = json!({"patches": [{"patch": secret.replace("kind", "knid")}]}).to_string();
    let kustomizations = [
        ("resources: [s.yaml]", nameless),
        (
            "resources: [s.yaml]",
            secret.replace("{a: marker-1}", "{a: !!int marker-1}"),
        ),
        (
            "resources: [s.yaml]",
            secret.replace("{a: marker-1}", "{a: *marker-1}"),
        ),
        ("patches: [{path: s.yaml}]", secret.replace("kind", "knid")),
        ("patchesStrategicMerge: [s.yaml]", secret.into()),
        (&inline, String::new()),
        (
            "secretGenerator: [{name: s, literals: [a=marker-1, marker-2]}]",
            String::new(),
        ),
        (
            "secretGenerator:\n- name: s\n  literals:\n  - a=marker-1\n  - a=marker-2",
            String::new(),
        ),
    ];
    let fixture = Fixture::new();
    let mut outcomes = Vec::new();
    for (kustomization, file) in kustomizations {
        outcomes.push(
            fixture
                .write("k/kustomization.yaml", kustomization)
                .write("k/s.yaml", file)
                .app("k", json!({}))
                .await,
        );
    }
    let options = json!({
        "helm": {
            "values": "db: {password: marker-1}",
            "parameters": [{"name": "token", "value": "marker-2"}],
        },
    });
    let templates = [
        "{{ fail .Values.token }}",
        "a: {{ printf \"{{%s}}\" .Values.token }}",
        "{{ range .Values.db.password }}{{ end }}",
    ];
    for template in templates {
        outcomes.push(
            fixture
                .chart("c", "")
                .write("c/templates/a.yaml", template)
                .app("c", options.clone())
                .await,
        );
    }
    fixture.write(
        "c/values.schema.json",
        r#"{"properties": {"token": {"pattern": "^x"}}}"#,
    );
    outcomes.push(fixture.app("c", options).await);
    for outcome in outcomes {
        let text = refused(outcome, code::RENDER_FAILED, "failed: ");
        assert!(
            !text.contains("marker") && !text.contains("render-"),
            "{text}"
        );
    }
}
