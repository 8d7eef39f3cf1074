//! How templates, patches and parameters make an Application.

use super::*;
use crate::generator::{Generator, overlay};

/// The annotation that one generator's only element gives, or the problem. An empty `missing_key`
/// selects the plain style.
fn filled(
    generator: &Value,
    missing_key: &str,
    template: &str,
    files: &[(&str, &str)],
) -> Result<String, String> {
    let mut options = Vec::new();
    if !missing_key.is_empty() {
        options.push(format!("missingkey={missing_key}"));
    }
    let patch = json!({
        "goTemplate": !missing_key.is_empty(),
        "goTemplateOptions": options,
        "generators": [generator],
        "template": {"metadata": {"name": "web", "annotations": {"result": template}}},
    });
    let generation = run(patch, files);
    match &generation.applications[..] {
        [app] => Ok(app.annotation("result").unwrap().into()),
        _ => Err(generation.problems[0].message.clone()),
    }
}

#[test]
fn a_generators_template_and_then_the_patch_override_the_sets() {
    let own = json!({
        "metadata": {"labels": {"a": "own"}},
        "spec": {"project": "", "source": {"path": "own"}},
    });
    let patch = "metadata: {finalizers: [example.com/b]}\n\
                 spec: {syncPolicy: null, source: {targetRevision: '{{.name}}'}}";
    let generation = run(
        json!({
            "generators": [{"list": {"elements": [{"name": "web"}], "template": own}}],
            "template": {"metadata": {"namespace": "elsewhere", "finalizers": ["example.com/a"]}},
            "templatePatch": patch,
        }),
        &[],
    );
    let app = &generation.applications[0].object().0;
    let finalizers = ["example.com/b", "example.com/a"];
    assert_eq!(
        app["metadata"],
        json!({
            "name": "web",
            "namespace": "argocd",
            "labels": {"a": "own"},
            "finalizers": finalizers,
        })
    );
    assert_eq!(
        app["spec"]["source"],
        json!({
            "repoURL": "https://git.example.com/shop.git",
            "path": "own",
            "targetRevision": "web",
        })
    );
    assert_eq!(
        (&app["spec"]["project"], &app["spec"]["syncPolicy"]),
        (&json!("shop"), &Value::Null)
    );
}

#[test]
fn a_template_sets_nothing_but_an_applications_own_metadata_and_spec() {
    for (patch, expected) in [
        (
            json!({"templatePatch": "spec: {project: bank}"}),
            "may not change spec.project",
        ),
        (
            json!({"templatePatch": "operation: {sync: {}}"}),
            "spec.template.operation is not a field",
        ),
        (
            json!({"template": {"metadata": {"ownerReferences": []}}}),
            "ownerReferences is not a field",
        ),
        (
            json!({"template": {"metadata": {"labels": {"tandem.gitops/engine": "root"}}}}),
            "only the root engine",
        ),
        (
            json!({"template": {"spec": {"syncPolcy": {}}}}),
            "spec.syncPolcy is not a field",
        ),
        (
            json!({"template": {"spec": {"project": "bank"}}}),
            "no such project",
        ),
    ] {
        let generation = run(patch, &[]);
        assert!(
            generation.applications.is_empty() && generation.problems[0].message.contains(expected),
            "{:?}",
            generation.problems
        );
    }
}

#[test]
fn an_absent_label_or_value_is_empty_text_but_an_absent_key_of_a_file_is_missing() {
    let dev =
        json!({"clusters": {"selector": {"matchLabels": {"env": "dev"}}, "values": {"a": "b"}}});
    let matrix = json!({"matrix": {"generators": [dev, list(json!([{}]))]}});
    let file = [("a.yaml", "metadata: {labels: {env: dev}}")];
    for missing_key in ["default", "zero", "error"] {
        for generator in [&dev, &matrix] {
            let fill = |template| filled(generator, missing_key, template, &[]);
            let indexed =
                r#"[{{index .metadata.labels "absent"}}{{index . "values" "absent" | upper}}]"#;
            assert_eq!(fill(indexed).as_deref(), Ok("[]"));
            assert_eq!(
                fill("[{{.metadata.labels.absent}}]").ok(),
                (missing_key == "zero").then(|| "[]".into())
            );
            assert_eq!(
                fill("{{toJson .metadata}}").as_deref(),
                Ok(r#"{"labels":{"env":"dev"}}"#)
            );
        }
        let from_file = filled(
            &git("files", &["*"]),
            missing_key,
            r#"{{index .metadata.labels "absent"}}"#,
            &file,
        );
        assert!(from_file.unwrap_err().contains("<no value>"));
    }
    let mut all = dev;
    all["clusters"]["flatList"] = true.into();
    let each = r#"{{range .clusters}}[{{index .metadata.labels "absent"}}]{{end}}"#;
    assert_eq!(filled(&all, "error", each, &[]).as_deref(), Ok("[]"));
    all["selector"] = json!({"matchLabels": {"name": "dev"}});
    assert!(
        Generator::parse(0, all.as_object().unwrap()).unwrap_err()[0]
            .to_string()
            .contains("has flatList")
    );
}

#[test]
fn a_missing_value_anywhere_makes_the_element_invalid() {
    let elements = list(json!([{"name": "good", "v": "x"}, {"name": "bad"}]));
    let helm = |helm: Value| json!({"template": {"spec": {"source": {"helm": helm}}}});
    let spec = |spec: Value| json!({"template": {"spec": spec}});
    let metadata = |metadata: Value| json!({"template": {"metadata": metadata}});
    let after =
        |child: Value| json!({"generators": [{"matrix": {"generators": [elements, child]}}]});
    for patch in [
        metadata(json!({"name": "{{.name}}-{{.v}}"})),
        metadata(json!({"labels": {"a": "{{.v}}"}})),
        metadata(json!({"annotations": {"{{.v}}": "a"}})),
        spec(json!({"project": r#"{{if .v}}shop{{else}}{{.v}}{{end}}"#})),
        spec(json!({"source": {"path": "apps/{{.v}}"}})),
        spec(json!({"source": {"targetRevision": "{{toString .v}}"}})),
        spec(json!({"destination": {"namespace": "{{.v}}"}})),
        helm(json!({"valuesObject": {"a": ["{{urlquery .v}}"]}})),
        helm(json!({"values": "a: {{print .v | toJson}}"})),
        json!({"templatePatch": "spec: {source: {path: {{.v}}}}"}),
        after(git("directories", &["{{.v}}"])),
        after(json!({"clusters": {
            "selector": {"matchLabels": {"env": "{{if .v}}dev{{else}}{{.v}}{{end}}"}},
        }})),
    ] {
        let mut whole = json!({"goTemplateOptions": [], "generators": [elements]});
        json_patch::merge(&mut whole, &patch);
        let generation = run(whole, &[("x/file", "")]);
        assert!(
            generation.is_incomplete
                && !generation.has_failed()
                && generation.applications.len() == 1,
            "{patch}: {generation:?}"
        );
        assert!(
            generation.problems[0]
                .message
                .contains("a parameter is missing or null"),
            "{patch}: {:?}",
            generation.problems
        );
    }
    let one = list(json!([{"v": null}]));
    assert!(
        filled(&one, "", "{{v}}", &[])
            .unwrap_err()
            .contains("<nil>")
    );
    assert_eq!(
        filled(&one, "default", "shows <no value>", &[]).as_deref(),
        Ok("shows <no value>")
    );
}

#[test]
fn parameters_take_precedence_as_in_argo_cd() {
    let file = [("a/b.yaml", "{id: 1000000, values: {own: x}, at: {own: x}}")];
    let mut files = git("files", &["*"]);
    files["git"]["values"] = json!({"given": "y"});
    files["git"]["pathParamPrefix"] = json!("at");
    let after = |first: Value, value: &str| {
        let dev = json!({
            "clusters": {"selector": {"matchLabels": {"env": "dev"}}, "values": {"v": value}},
        });
        json!({"matrix": {"generators": [list(json!([first])), dev]}})
    };
    let merge = |base: Value, over: Value| {
        let children = [list(json!([base])), list(json!([over]))];
        json!({"merge": {"mergeKeys": ["k"], "generators": children}})
    };
    for (generator, missing_key, template, expected) in [
        (
            files.clone(),
            "error",
            "{{.values}} {{keys .at}} {{.id}}",
            "map[given:y] [path] 1e+06",
        ),
        (
            files,
            "",
            "{{values.own}}{{values.given}} {{at.own}} {{at.path}} {{id}}",
            "xy x a 1e+06",
        ),
        (
            after(json!({"name": "first"}), "{{.name}}"),
            "default",
            "{{.values.v}}",
            "first",
        ),
        (
            after(json!({"a": 1}), "{{.name}}"),
            "default",
            "{{.values.v}}",
            "dev",
        ),
        (
            after(json!({"name": "first"}), r#"{{.name}}-{{"{{.name}}"}}"#),
            "error",
            "{{.values.v}}",
            "first-dev",
        ),
        (
            after(json!({"a": "{{.server}}"}), "{{.a}}"),
            "error",
            "{{.values.v}}",
            "{{.server}}",
        ),
        (
            after(json!({"a": "x"}), "{{a}}-{{name}}"),
            "",
            "{{values.v}}",
            "x-dev",
        ),
        (
            merge(json!({"k": 1, "v": "a"}), json!({"k": "1", "v": "b"})),
            "error",
            "{{.v}}",
            "a",
        ),
        (
            merge(json!({"k": null, "v": "a"}), json!({"v": ""})),
            "error",
            "[{{.v}}]",
            "[]",
        ),
    ] {
        assert_eq!(
            filled(&generator, missing_key, template, &file).as_deref(),
            Ok(expected),
            "{generator}"
        );
    }
}

#[test]
fn a_generators_values_object_replaces_the_sets_and_its_empty_label_only_adds() {
    let mut base =
        json!({"labels": {"a": "set"}, "helm": {"releaseName": "web", "valuesObject": {"a": 1}}});
    overlay(
        &mut base,
        &json!({"labels": {"a": "", "b": ""}, "helm": {"valuesObject": {"b": ""}}}),
    );
    assert_eq!(
        base,
        json!({
            "labels": {"a": "set", "b": ""},
            "helm": {"releaseName": "web", "valuesObject": {"b": ""}},
        })
    );
}
