//! The `matrix` and `merge` generators.

use super::*;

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
    let names = valid_names(
        json!({"matrix": {"generators": children}}),
        "{{.part}}-{{.nameNormalized}}",
        &files,
    );
    assert_eq!(names, ["api-dev", "api-prod-eu", "db-prod-eu"]);
}

#[test]
fn the_first_child_wins_a_conflict_in_a_matrix_but_the_plain_style_refuses_it() {
    let matrix =
        json!({"matrix": {"generators": [list(json!([{"a": "x"}])), list(json!([{"a": "y"}]))]}});
    assert_eq!(valid_names(matrix.clone(), "{{.a}}", &[]), ["x"]);
    assert!(names(matrix, "{{a}}", &[]).1.contains("both set a"));
}

#[test]
fn a_failed_child_leaves_the_result_incomplete_and_the_other_generators_continue() {
    let down = json!({
        "git": {"repoURL": "https://git.example.com/down.git", "directories": [{"path": "*"}]},
    });
    let generators = json!([
        {"matrix": {"generators": [{"clusters": {}}, down]}},
        list(json!([{"name": "web"}])),
    ]);
    let generation = run(json!({"generators": generators}), &[]);
    assert!(
        generation.is_incomplete && generation.has_failed() && generation.applications.len() == 1
    );
    assert!(
        generation.problems[0]
            .message
            .starts_with("spec.generators[0].matrix.generators[1].git: down")
    );
}

#[test]
fn a_templated_repository_that_cannot_be_read_is_a_failed_generator() {
    let child = json!({
        "git": {"repoURL": "https://git.example.com/{{.repo}}.git", "directories": [{"path": "*"}]},
    });
    for (row, has_failed) in [
        (json!({"repo": "down"}), true),
        (json!({"rpeo": "down"}), false),
    ] {
        let generation = run(
            json!({"generators": [{"matrix": {"generators": [list(json!([row])), child]}}]}),
            &[],
        );
        assert_eq!(
            (
                generation.has_failed(),
                generation.missing_application_problem(|_| true).is_some()
            ),
            (has_failed, true)
        );
    }
}

#[test]
fn a_merge_overrides_by_key_and_fails_whole_if_an_override_is_invalid() {
    let base = list(json!([{"id": {"k": "a"}, "size": "s"}, {"id": {"k": "b"}, "size": "s"}]));
    let merge =
        json!({"merge": {"mergeKeys": ["id.k"], "generators": [base, git("files", &["*"])]}});
    let merged = |files: &[(&str, &str)]| names(merge.clone(), "{{.id.k}}-{{.size}}", files);
    let large = "{id: {k: b}, size: l}";
    let unmatched = "{id: {k: c}, size: l}";
    assert_eq!(
        merged(&[("1", large), ("2", unmatched)]),
        (vec!["a-s".into(), "b-l".into()], String::new())
    );
    for (files, expected) in [
        ([("1", large), ("2", large)], "agree on all mergeKeys"),
        ([("1", large), ("2", "{")], "file 2"),
    ] {
        let (names, problems) = merged(&files);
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
    assert_eq!(valid_names(outer, "{{.a.b}}{{.c}}", &[]), ["y2"]);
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
