use serde_json::{Value, json};
use tandem_configsync::platform::argo::ApplicationSet;
use tandem_manifest::Object;

fn files() -> Value {
    json!({"git": {"repoURL": "https://git.example.com/teams", "files": [{"path": "*"}]}})
}

fn clusters() -> Value {
    json!({"clusters": {}})
}

fn matrix(children: &[Value]) -> Value {
    json!({"matrix": {"generators": children}})
}

/// The fields that are warned of.
fn warned_fields(generator: Value, spec: Value, patch: &str) -> Vec<String> {
    let object = Object(json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "spec": {
            "goTemplate": true,
            "generators": [generator],
            "template": {"spec": spec},
            "templatePatch": patch,
        },
    }));
    super::check(&ApplicationSet::of(&object).unwrap(), &[])
        .iter()
        .map(|problem| problem.message.split(" is chosen").next().unwrap().into())
        .collect()
}

#[test]
fn a_parameter_is_the_platforms_only_if_it_defines_it_and_wins_any_conflict() {
    let list = |elements: Value| json!({"list": {"elements": elements}});
    let values = |template: &str| json!({"clusters": {"values": {"ns": template}}});
    let merge =
        |children: &[Value]| json!({"merge": {"mergeKeys": ["server"], "generators": children}});
    let computed = json!({"list": {"elementsYaml": "{{toJson .apps}}"}});
    for (generator, namespace, is_warned_of) in [
        (matrix(&[files(), clusters()]), "{{.name}}", true),
        (matrix(&[clusters(), files()]), "{{.name}}", false),
        (
            matrix(&[clusters(), files()]),
            "{{if .name}}a{{else}}b{{end}}",
            false,
        ),
        (matrix(&[clusters(), files()]), "{{.path.basename}}", false),
        (matrix(&[clusters(), files()]), "{{.values.ns}}", true),
        (matrix(&[clusters(), files()]), r#"{{index . "ns"}}"#, true),
        (matrix(&[files(), values("a")]), "{{.values.ns}}", true),
        (
            matrix(&[values("{{.name}}"), files()]),
            r#"{{index .values "ns"}}"#,
            false,
        ),
        (matrix(&[values("a"), files()]), "{{.values.other}}", true),
        (
            json!({"matrix": {"generators": [clusters(), files()], "values": {"ns": "{{.a}}"}}}),
            "{{.values.ns}}",
            true,
        ),
        (
            matrix(&[list(json!([{"ns": "a"}])), files()]),
            "{{$.ns}}",
            false,
        ),
        (
            matrix(&[list(json!([{"ns": "a"}, {}])), files()]),
            "{{$.ns}}",
            true,
        ),
        (matrix(&[files(), computed]), "{{.ns}}", true),
        (merge(&[clusters(), files()]), "{{.name}}", true),
        (merge(&[clusters(), files()]), "{{.server}}", false),
        (merge(&[files(), clusters()]), "{{.name}}", true),
        (clusters(), "{{.ns}}", false),
    ] {
        let found = warned_fields(
            generator.clone(),
            json!({"destination": {"namespace": namespace}}),
            "",
        );
        assert_eq!(
            found.len(),
            usize::from(is_warned_of),
            "{namespace} from {generator}"
        );
    }
}

#[test]
fn every_source_and_a_generators_own_template_count() {
    let spec =
        json!({"project": "{{.project}}", "sources": [{"repoURL": "a"}, {"repoURL": "{{.repo}}"}]});
    let project = "spec.template.spec.project";
    let source = "spec.template.spec.sources[1].repoURL";
    assert_eq!(
        warned_fields(matrix(&[files(), clusters()]), spec.clone(), ""),
        [project, source]
    );
    let mut own = files();
    own["git"]["template"] =
        json!({"spec": {"project": "a", "destination": {"namespace": "{{.ns}}"}}});
    assert_eq!(
        warned_fields(own, spec, ""),
        [
            "spec.generators[0].git.template.spec.destination.namespace",
            source
        ]
    );
}

#[test]
fn a_patch_counts_where_it_prints_a_sensitive_field() {
    let namespace = Some("spec.destination.namespace");
    for (patch, expected) in [
        (
            "spec:\n  destination:\n    name: a\n    namespace: '{{.ns}}'",
            namespace,
        ),
        (
            "spec: {destination: {name: a, namespace: '{{.ns}}'}}",
            namespace,
        ),
        (
            "{\n\"spec\": {\n\"destination\": {\n\"namespace\": \"{{.ns}}\"\n}\n}\n}",
            namespace,
        ),
        (
            "spec:\n  destination:\n{{- with .ns }}\n    namespace: {{ . }}\n{{- end }}",
            namespace,
        ),
        (
            "{{ $ns := .ns }}\nspec:\n  destination:\n    namespace: {{ $ns }}",
            namespace,
        ),
        (
            "spec:\n  destination:\n{{- toYaml .to | nindent 4 }}",
            Some("spec.destination"),
        ),
        (
            "spec:\n  sources:\n  {{- range .a }}\n  - repoURL: {{ .name }}\n  {{- end }}",
            Some("spec.sources.repoURL"),
        ),
        (
            "spec:\n  destination:\n    namespace: {{.name}} # not {{.ns}}\n  info: {{toJson \
             .info}}",
            None,
        ),
        (
            "spec:\n  source:\n    helm:\n      valuesObject:\n        namespace: {{.ns}}",
            None,
        ),
        (
            "spec:\n  source:\n    helm:\n      valueFiles:\n      - {{.file}}",
            None,
        ),
    ] {
        let expected = Vec::from_iter(expected.map(|path| format!("spec.templatePatch {path}")));
        assert_eq!(
            warned_fields(matrix(&[clusters(), files()]), json!({}), patch),
            expected,
            "{patch}"
        );
    }
}
