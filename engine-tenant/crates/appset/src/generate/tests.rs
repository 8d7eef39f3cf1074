use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_source::render::Folder;
use tempfile::TempDir;
use tenant_model::cluster::registered;

use super::*;
use crate::{
    generator::{Generator, overlay},
    set::fixture::set,
};

const REPO: &str = "https://git.example.com/fleet.git";

struct Fixed(TempDir);

impl Inputs for Fixed {
    fn tree(&self, url: &str, _: &str) -> Result<Arc<dyn Tree>, Problem> {
        if url == REPO {
            Ok(Arc::new(Folder::new(self.0.path())))
        } else {
            Err(Problem::new(code::UNREACHABLE, "down"))
        }
    }

    fn clusters(&self) -> Result<Vec<Arc<Registration>>, Problem> {
        let secret = |name: &str, labels| {
            let data = json!({"name": name, "server": format!("https://{}.example.com", name.replace('_', "-"))});
            Object(json!({"metadata": {"name": name, "labels": labels}, "stringData": data}))
        };
        Ok(registered(&[
            secret("Prod_EU", json!({"env": "prod", "region": "eu"})),
            secret("dev", json!({"env": "dev"})),
        ]))
    }

    fn admit(&self, project: &str) -> Result<(), Problem> {
        if project == "shop" {
            Ok(())
        } else {
            Err(Problem::new(code::UNKNOWN_PROJECT, "no such project"))
        }
    }
}

fn run(patch: Value, files: &[(&str, &str)]) -> Generation {
    let folder = TempDir::new().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    expand(&set(patch), &Fixed(folder))
}

/// The names that one generator gives. A `name` with no dot after its braces is in the plain style.
fn names(generator: Value, name: &str, files: &[(&str, &str)]) -> (Vec<String>, String) {
    let is_go = name.contains("{{.") || name.contains(" .");
    let made = run(
        json!({"goTemplate": is_go, "generators": [generator], "template": {"metadata": {"name": name}}}),
        files,
    );
    assert_eq!(made.is_incomplete, !made.problems.is_empty());
    let problems = Vec::from_iter(made.problems.iter().map(Problem::to_string)).join("\n");
    (
        made.applications
            .iter()
            .map(|app| app.name().into())
            .collect(),
        problems,
    )
}

fn good(generator: Value, name: &str, files: &[(&str, &str)]) -> Vec<String> {
    let (names, problems) = names(generator, name, files);
    assert_eq!(problems, "");
    names
}

fn git(kind: &str, patterns: &[&str]) -> Value {
    let pattern = |path: &&str| json!({"path": path.trim_start_matches('!'), "exclude": path.starts_with('!')});
    json!({"git": {"repoURL": REPO, kind: Value::from_iter(patterns.iter().map(pattern))}})
}

fn list(elements: Value) -> Value {
    json!({"list": {"elements": elements}})
}

#[test]
fn directories_match_level_by_level_without_hidden_or_excluded_ones() {
    let files = [
        "apps/a/x",
        "apps/My_B/deep/x",
        "apps/.hidden/x",
        "apps/old/x",
        "apps/file",
    ]
    .map(|path| (path, ""));
    let generator = git("directories", &["!apps/old", "apps/*"]);
    assert_eq!(
        good(
            generator.clone(),
            "{{path[0]}}-{{path.basenameNormalized}}",
            &files
        ),
        ["apps-a", "apps-my-b"]
    );
    assert_eq!(
        good(
            generator,
            "{{index .path.segments 0}}.{{normalize .path.path}}",
            &files
        ),
        ["apps.apps-a", "apps.apps-my-b"]
    );
}

#[test]
fn files_give_their_content_and_cannot_forge_their_path() {
    let files = [
        (
            "c/a/config.json",
            r#"{"id": {"k": 1}, "path": {"basename": "forged"}}"#,
        ),
        (
            "c/deep/b/config.json",
            "\u{feff}- id: {k: 2}\r\n- id: {k: 3}\r\n",
        ),
        ("c/skip/config.json", "{"),
        ("other/config.json", "{"),
    ];
    let generator = git("files", &["c/*/config.json", "!c/skip"]);
    assert_eq!(
        good(generator.clone(), "{{path.basename}}-{{id.k}}", &files),
        ["a-1", "b-2", "b-3"]
    );
    assert_eq!(
        good(generator, "{{.path.basename}}-{{.id.k}}", &files),
        ["a-1", "b-2", "b-3"]
    );
}

#[test]
fn a_bad_file_is_named_and_costs_only_its_own_application() {
    for (content, expected) in [
        ("name: [", "file b.yaml: b.yaml:"),
        ("just text", "file b.yaml: it must be a map"),
        (
            "",
            "file b.yaml: spec.template.metadata.name: map has no entry for key \"name\"",
        ),
        (
            "name: Not_Valid",
            "file b.yaml: \"Not_Valid\" is no valid name",
        ),
        ("name: b\n---\nname: c", "a second document"),
    ] {
        let (names, problems) = names(
            git("files", &["*.yaml"]),
            "{{.name}}",
            &[("a.yaml", "name: a"), ("b.yaml", content)],
        );
        assert!(names == ["a"] && problems.contains(expected), "{problems}");
    }
}

#[test]
fn clusters_are_picked_by_label_and_the_local_one_only_without_a_selector() {
    let not_dev =
        json!({"matchExpressions": [{"key": "env", "operator": "NotIn", "values": ["dev"]}]});
    assert_eq!(
        good(json!({"clusters": {}}), "{{nameNormalized}}", &[]),
        ["dev", "in-cluster", "prod-eu"]
    );
    let valued = json!({"clusters": {"selector": not_dev, "values": {"where": "in-{{metadata.labels.region}}"}}});
    assert_eq!(good(valued, "{{values.where}}", &[]), ["in-eu"]);
    assert_eq!(
        good(
            json!({"clusters": {"flatList": true}}),
            "all-{{len .clusters}}",
            &[]
        ),
        ["all-3"]
    );
    let (names, problems) = names(json!({"clusters": {}}), "{{.metadata.labels.region}}", &[]);
    assert!(
        names == ["eu"] && problems.contains("cluster dev: spec.template.metadata.name"),
        "{problems}"
    );
}

#[test]
fn a_matrix_takes_any_number_of_children_and_each_may_use_those_before_it() {
    let files = [
        ("dev.yaml", "parts: [{part: api}]"),
        ("prod.yaml", "parts: [{part: api}, {part: db}]"),
    ];
    let children = json!([
        list(json!([{"env": "dev"}, {"env": "prod"}])),
        git("files", &["{{.env}}.yaml"]),
        {"list": {"elementsYaml": "{{toJson .parts}}"}},
        {"clusters": {"selector": {"matchLabels": {"env": "{{.env}}"}}}},
    ]);
    let made = good(
        json!({"matrix": {"generators": children}}),
        "{{.part}}-{{.nameNormalized}}",
        &files,
    );
    assert_eq!(made, ["api-dev", "api-prod-eu", "db-prod-eu"]);
}

#[test]
fn a_clash_in_a_matrix_goes_to_the_first_child_or_in_the_plain_style_is_refused() {
    let matrix =
        json!({"matrix": {"generators": [list(json!([{"a": "x"}])), list(json!([{"a": "y"}]))]}});
    assert_eq!(good(matrix.clone(), "{{.a}}", &[]), ["x"]);
    assert!(names(matrix, "{{a}}", &[]).1.contains("both set a"));
}

#[test]
fn a_failed_child_leaves_the_result_incomplete_and_the_other_generators_go_on() {
    let down = json!({"git": {"repoURL": "https://git.example.com/down.git", "directories": [{"path": "*"}]}});
    let generators = json!([{"matrix": {"generators": [{"clusters": {}}, down]}}, list(json!([{"name": "web"}]))]);
    let made = run(json!({"generators": generators}), &[]);
    assert!(made.is_incomplete && made.has_failed() && made.applications.len() == 1);
    assert!(
        made.problems[0]
            .message
            .starts_with("spec.generators[0].matrix.generators[1].git: down")
    );
}

#[test]
fn a_templated_repository_that_cannot_be_read_is_a_failed_generator() {
    let child = json!({"git": {"repoURL": "https://git.example.com/{{.repo}}.git", "directories": [{"path": "*"}]}});
    for (row, has_failed) in [
        (json!({"repo": "down"}), true),
        (json!({"rpeo": "down"}), false),
    ] {
        let made = run(
            json!({"generators": [{"matrix": {"generators": [list(json!([row])), child]}}]}),
            &[],
        );
        assert_eq!(
            (made.has_failed(), made.gap(|_| true).is_some()),
            (has_failed, true)
        );
    }
}

#[test]
fn a_bad_or_withheld_element_leaves_a_gap_unless_its_application_exists() {
    let web = json!({"name": "web", "project": "shop"});
    for (element, gap_if_all_exist) in [
        (json!({"name": "dev"}), false),
        (json!({"name": "dev", "project": "bank"}), false),
        (json!({"nmae": "dev", "project": "shop"}), true),
        (json!({"name": "web"}), true),
        (web.clone(), true),
    ] {
        let template = json!({"spec": {"project": "{{.project}}"}});
        let made = run(
            json!({"generators": [list(json!([web, element]))], "template": template}),
            &[],
        );
        assert!(made.gap(|name| name == "web").is_some(), "{element}");
        assert_eq!(made.gap(|_| true).is_some(), gap_if_all_exist, "{element}");
    }
}

#[test]
fn a_merge_overrides_by_key_and_fails_whole_if_an_override_is_bad() {
    let base = list(json!([{"id": {"k": "a"}, "size": "s"}, {"id": {"k": "b"}, "size": "s"}]));
    let merge =
        json!({"merge": {"mergeKeys": ["id.k"], "generators": [base, git("files", &["*"])]}});
    let made = |files: &[(&str, &str)]| names(merge.clone(), "{{.id.k}}-{{.size}}", files);
    let large = "{id: {k: b}, size: l}";
    let stranger = "{id: {k: c}, size: l}";
    assert_eq!(
        made(&[("1", large), ("2", stranger)]),
        (vec!["a-s".into(), "b-l".into()], String::new())
    );
    for (files, expected) in [
        ([("1", large), ("2", large)], "agree on all mergeKeys"),
        ([("1", large), ("2", "{")], "file 2"),
    ] {
        let (names, problems) = made(&files);
        assert!(
            names.is_empty() && problems.contains(expected),
            "{problems}"
        );
    }
}

#[test]
fn selectors_apply_at_every_depth() {
    let mut inner = list(json!([{"a": {"b": "x"}}, {"a": {"b": "y"}}]));
    inner["selector"] = json!({"matchLabels": {"a.b": "y"}});
    let mut outer = json!({"matrix": {"generators": [inner, list(json!([{"c": 1}, {"c": 2}]))]}});
    outer["selector"] =
        json!({"matchExpressions": [{"key": "c", "operator": "In", "values": ["2"]}]});
    assert_eq!(good(outer, "{{.a.b}}{{.c}}", &[]), ["y2"]);
}

#[test]
fn a_name_given_twice_is_given_to_neither() {
    let (names, problems) = names(
        list(json!([{"name": "a"}, {"name": "b"}, {"name": "a"}])),
        "{{.name}}",
        &[],
    );
    assert!(
        names == ["b"] && problems.contains("elements[2] gives the name a too"),
        "{problems}"
    );
}

#[test]
fn too_large_a_product_is_refused_whole() {
    let hundred = list((0..100).map(|k| json!({"k": k})).collect());
    let (names, problems) = names(
        json!({"matrix": {"generators": [hundred, hundred, hundred, hundred]}}),
        "a{{.k}}",
        &[],
    );
    assert!(
        names.is_empty() && problems.contains("over 20000 elements"),
        "{problems}"
    );
}

#[test]
fn a_generators_template_and_then_the_patch_override_the_sets() {
    let own = json!({"metadata": {"labels": {"a": "own"}}, "spec": {"project": "", "source": {"path": "own"}}});
    let patch = "metadata: {finalizers: [example.com/b]}\nspec: {syncPolicy: null, source: {targetRevision: \
     '{{.name}}'}}";
    let made = run(
        json!({
            "generators": [{"list": {"elements": [{"name": "web"}], "template": own}}],
            "template": {"metadata": {"namespace": "elsewhere", "finalizers": ["example.com/a"]}},
            "templatePatch": patch,
        }),
        &[],
    );
    let app = &made.applications[0].object().0;
    let finalizers = ["example.com/b", "example.com/a"];
    assert_eq!(
        app["metadata"],
        json!({"name": "web", "namespace": "argocd", "labels": {"a": "own"}, "finalizers": finalizers})
    );
    assert_eq!(
        app["spec"]["source"],
        json!({"repoURL": "https://git.example.com/shop.git", "path": "own", "targetRevision": "web"})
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
        let made = run(patch, &[]);
        assert!(
            made.applications.is_empty() && made.problems[0].message.contains(expected),
            "{:?}",
            made.problems
        );
    }
}

#[test]
fn little_is_kept_of_a_bad_element_however_much_its_template_says() {
    for name in ["{{fail (repeat 100000 \"a\")}}", "{{repeat 100000 \"A\"}}"] {
        let patch = json!({"goTemplate": true, "generators": [list(json!([{}]))], "template": {"metadata": {"name": name}}});
        let Generation {
            problems, affected, ..
        } = run(patch, &[]);
        let kept: Vec<_> = problems
            .iter()
            .map(|problem| &problem.message)
            .chain(affected.values())
            .collect();
        assert!(
            !kept.is_empty() && kept.iter().all(|text| text.capacity() <= LONGEST_CAUSE),
            "{name}"
        );
    }
}

/// The annotation that one generator's only element gives, or the problem.
fn filled(
    generator: &Value,
    missing_key: &str,
    template: &str,
    files: &[(&str, &str)],
) -> Result<String, String> {
    let patch = json!({
        "goTemplate": !missing_key.is_empty(),
        "goTemplateOptions": Vec::from_iter(missing_key.split_whitespace().map(|it| format!("missingkey={it}"))),
        "generators": [generator],
        "template": {"metadata": {"name": "web", "annotations": {"result": template}}},
    });
    let made = run(patch, files);
    match &made.applications[..] {
        [app] => Ok(app.annotation("result").unwrap().into()),
        _ => Err(made.problems[0].message.clone()),
    }
}

#[test]
fn directories_match_as_gos_path_match_does() {
    let files = ["apps/a/x", "apps/b/deep/x", "apps/!/x", "apps/é/x"].map(|path| (path, ""));
    for (pattern, expected) in [
        ("apps/**", "! a b é"),
        ("**/deep", ""),
        ("*/*/deep", "deep"),
        ("apps/?", "! a b é"),
        ("apps/[^a-b]", "! é"),
        ("apps/[!a]", "! a"),
        (r"apps/\a", "a"),
        ("apps", "apps"),
    ] {
        let template = json!({"metadata": {"name": "{{sha1sum .path.path}}", "annotations": {"is": "{{.path.basename}}"}}});
        let made = run(
            json!({"generators": [git("directories", &[pattern])], "template": template}),
            &files,
        );
        let found = BTreeSet::from_iter(
            made.applications
                .iter()
                .filter_map(|app| app.annotation("is")),
        );
        assert_eq!(
            (Vec::from_iter(found).join(" "), made.is_incomplete),
            (expected.into(), false),
            "{pattern}"
        );
    }
}

#[test]
fn a_pattern_that_argo_cd_would_pass_over_fails_its_generator() {
    for (kind, pattern, expected) in [
        ("directories", "./apps/*", "no `./`"),
        ("directories", "!apps/old/", "either end"),
        ("directories", "apps/{a,b}", "an entry for each path"),
        ("directories", "apps/[a", "no `]`"),
        ("files", "*.{json,yaml}", "an entry for each path"),
        ("files", "apps/*/", "matches no file"),
        ("files", ":(glob)apps/*", "pathspec magic"),
        ("files", "../*", "inside the repository"),
        ("files", "[z-a]", "not valid"),
    ] {
        let made = run(
            json!({"generators": [git(kind, &[pattern])]}),
            &[("apps/a/x.json", "")],
        );
        assert!(
            made.has_failed() && made.problems[0].message.contains(expected),
            "{pattern}: {:?}",
            made.problems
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
    assert!(Generator::parse(0, all.as_object().unwrap()).unwrap_err()[0].contains("has flatList"));
}

#[test]
fn a_missing_value_anywhere_makes_a_bad_element() {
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
        after(
            json!({"clusters": {"selector": {"matchLabels": {"env": "{{if .v}}dev{{else}}{{.v}}{{end}}"}}}}),
        ),
    ] {
        let mut whole = json!({"goTemplateOptions": [], "generators": [elements]});
        json_patch::merge(&mut whole, &patch);
        let made = run(whole, &[("x/file", "")]);
        assert!(
            made.is_incomplete && !made.has_failed() && made.applications.len() == 1,
            "{patch}: {made:?}"
        );
        assert!(
            made.problems[0]
                .message
                .contains("a parameter is missing or null"),
            "{patch}: {:?}",
            made.problems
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
    (files["git"]["values"], files["git"]["pathParamPrefix"]) =
        (json!({"given": "y"}), json!("at"));
    let after = |first: Value, value: &str| {
        let dev = json!({"clusters": {"selector": {"matchLabels": {"env": "dev"}}, "values": {"v": value}}});
        json!({"matrix": {"generators": [list(json!([first])), dev]}})
    };
    let merge = |base: Value, over: Value| json!({"merge": {"mergeKeys": ["k"], "generators": [list(json!([base])), list(json!([over]))]}});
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
        json!({"labels": {"a": "set", "b": ""}, "helm": {"releaseName": "web", "valuesObject": {"b": ""}}})
    );
}
