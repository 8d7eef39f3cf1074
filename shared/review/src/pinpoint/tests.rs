use super::*;

#[test]
fn a_problem_moves_to_the_field_that_its_message_opens_with() {
    let text = "# note\nkind: A\nmetadata: {name: a}\nspec:\n  a: 1\n  a.b: 2\n  list:\n  \
                - x: 1\n  - x: 2\n    z: 3\n";
    let mut pinpointer = Pinpointer::new(|_| Some(text.into()));
    for (message, kind, line) in [
        ("spec.a is wrong", "A", 5),
        ("spec.a.b: wrong", "A", 6),
        ("spec.list[1].z is wrong", "A", 10),
        ("spec.list[1].missing is missing", "A", 9),
        ("special words", "A", 2),
        ("spec.a of an object that this one only yields", "B", 2),
    ] {
        let problem = Problem::new(code::WRONG_VALUE, message).at(Origin::new("a.yaml", 2));
        let mut problem = problem.on(ObjectId::new("", kind, "", "a"));
        pinpointer.refine(&mut problem);
        assert_eq!(problem.origin.unwrap().line, line, "{message}");
    }
}

fn refined(
    files: &[(&str, &str)],
    file: &str,
    (kind, name): (&str, &str),
    message: &str,
) -> String {
    let read = |path: &str| {
        files
            .iter()
            .find(|(name, _)| *name == path)
            .map(|(_, text)| Vec::from(*text))
    };
    let problem = Problem::new(code::WRONG_VALUE, message).at(Origin::new(file, 0));
    let mut problem = problem.on(ObjectId::new("", kind, "", name));
    Pinpointer::new(read).refine(&mut problem);
    problem.origin.unwrap().to_string()
}

#[test]
fn a_kustomized_object_is_found_in_the_patch_or_base_that_has_the_field() {
    let files = [
        (
            "prod/kustomization.yaml",
            "resources: [../base, ../../outside, .]\npatches: [{path: more.yaml}]",
        ),
        (
            "prod/more.yaml",
            "kind: A\nmetadata: {name: web}\nspec:\n  b: 1\n",
        ),
        ("base/kustomization.yml", "resources: [./all.yaml]"),
        (
            "base/all.yaml",
            "{kind: A, metadata: {name: w}}\n---\nkind: A\nmetadata: {name: web}\nspec:\n  a: \
                 1\n",
        ),
    ];
    for (kind, message, expected) in [
        ("A", "spec.a is wrong", "base/all.yaml:6"),
        ("A", "spec.b is wrong", "prod/more.yaml:4"),
        ("Generated", "data is wrong", "prod/kustomization.yaml:1"),
    ] {
        assert_eq!(
            refined(&files, "prod", (kind, "prod-web"), message),
            expected
        );
    }
}

#[test]
fn a_charts_object_is_found_as_far_as_its_template_spells_the_field_out() {
    let text = "\
kind: B
spec: {}
---
kind: A
spec:
  {{- if .Values.on }}
  inner:
    size: 1
  {{- end }}
  size: {{ .Values.size }}
  list:
  - x: 1
    z: 2
  rest:
    {{- toYaml .Values.rest }}
z: 1
";
    for (message, line) in [
        ("spec.size is wrong", 10),
        ("spec.list[0].z: wrong", 13),
        ("spec.rest.z is wrong", 14),
        ("it is taken", 4),
    ] {
        assert_eq!(
            refined(&[("t.yaml", text)], "t.yaml", ("A", "a"), message),
            format!("t.yaml:{line}"),
            "{message}"
        );
    }
}

#[test]
fn a_tools_failure_moves_to_the_file_that_it_names() {
    let files = [
        "web/Chart.yaml",
        "web/templates/a.yaml",
        "prod/kustomization.yaml",
        "base/a.yaml",
    ];
    for (folder, message, expected) in [
        (
            "web",
            "helm failed: shop/templates/a.yaml:10:7 executing it",
            "web/templates/a.yaml:10",
        ),
        (
            "web",
            "helm failed: execution error at (shop/templates/a.yaml:3:4): no",
            "web/templates/a.yaml:3",
        ),
        (
            "web",
            "helm failed: see https://example.com/a.html",
            "web/Chart.yaml:1",
        ),
        (
            "prod",
            "kustomize failed: accumulating resources from '../base/a.yaml': no",
            "base/a.yaml:1",
        ),
        (
            "prod",
            "kustomize failed: unknown field",
            "prod/kustomization.yaml:1",
        ),
        ("gone", "the path does not exist", "gone"),
    ] {
        let mut problem = Problem::new(code::RENDER_FAILED, message).at(Origin::new(folder, 0));
        Pinpointer::new(|file: &str| files.contains(&file).then(Vec::new)).refine(&mut problem);
        assert_eq!(problem.origin.unwrap().to_string(), expected);
    }
}
