use serde_json::json;

use super::*;

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";

fn read_as_application(text: &str) -> Result<Vec<Manifest>, Vec<Problem>> {
    let mut reader = Reader::new(Options::APPLICATION);
    reader.add("f.yaml", text.as_bytes());
    reader.finish()
}

fn lines_and_codes(problems: Vec<Problem>) -> Vec<(u32, Code)> {
    problems
        .into_iter()
        .map(|problem| (problem.origin.unwrap().line, problem.code))
        .collect()
}

const LISTS: &str = "\
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: a}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleList
  items:
  - metadata:
      name: b
    rules: []
---
{apiVersion: v1, kind: List, items: null}
---
{apiVersion: example.com/v1, kind: AllowList, metadata: {name: c}, items: [one]}
";

#[test]
fn lists_are_flattened_and_each_item_keeps_its_line() {
    let manifests = file("f.yaml", LISTS.as_bytes()).unwrap();
    let found: Vec<_> = manifests
        .iter()
        .map(|found| format!("{} {}", found.origin, found.object.id()))
        .collect();
    assert_eq!(
        found,
        [
            "f.yaml:4 Namespace a",
            "f.yaml:8 Role b",
            "f.yaml:14 AllowList c"
        ]
    );
    assert_eq!(manifests[1].object.group(), "rbac.authorization.k8s.io");
}

#[test]
fn a_typo_never_reads_as_a_deletion() {
    let typos = [
        (
            CONFIG_MAP.replace("apiVersion", "apiversion"),
            1,
            code::INCOMPLETE_OBJECT,
        ),
        (
            CONFIG_MAP.replace("kind", "knid"),
            1,
            code::INCOMPLETE_OBJECT,
        ),
        (
            CONFIG_MAP.replace("  name", "name"),
            3,
            code::INCOMPLETE_OBJECT,
        ),
        (
            CONFIG_MAP.replace("metadata", "metdata"),
            1,
            code::INCOMPLETE_OBJECT,
        ),
        ("metadata: {name: a}".into(), 1, code::INCOMPLETE_OBJECT),
        (
            "apiVersion: v1\nkind: List\nitmes: []".into(),
            1,
            code::INCOMPLETE_OBJECT,
        ),
        (
            format!("{CONFIG_MAP}{CONFIG_MAP}"),
            5,
            code::MISSING_SEPARATOR,
        ),
        (
            format!("{CONFIG_MAP}...\n{CONFIG_MAP}"),
            6,
            code::MISSING_SEPARATOR,
        ),
        (
            format!("# note\n{CONFIG_MAP}---\n{CONFIG_MAP}").replace('\n', "\r"),
            7,
            code::MISSING_SEPARATOR,
        ),
        (
            format!("{CONFIG_MAP}---\ndata: {{}}"),
            6,
            code::NOT_AN_OBJECT,
        ),
        (
            "- {apiVersion: v1, kind: Namespace, metadata: {name: a}}".into(),
            1,
            code::NOT_AN_OBJECT,
        ),
        (
            "apiVersion:v1\nkind:Namespace".into(),
            1,
            code::NOT_AN_OBJECT,
        ),
        (
            format!("{CONFIG_MAP}<<<<<<< HEAD\n=======\n>>>>>>> topic\n"),
            5,
            code::MERGE_CONFLICT,
        ),
        (
            "version https://git-lfs.github.com/spec/v1\nsize 12\n".into(),
            1,
            code::LFS_POINTER,
        ),
    ];
    for (text, line, code) in typos {
        assert_eq!(
            lines_and_codes(read_as_application(&text).expect_err(&text))[0],
            (line, code),
            "{text}"
        );
    }
}

#[test]
fn a_comment_ends_at_a_bare_carriage_return() {
    assert_eq!(
        read_as_application(&format!("# note\n{CONFIG_MAP}").replace('\n', "\r"))
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn no_single_lost_character_makes_an_object_vanish() {
    let text = format!(
        "{CONFIG_MAP}data:\n  k: v\n---\n{}",
        CONFIG_MAP.replace(": a", ": b")
    );
    for index in 0..text.len() {
        let damaged = format!("{}{}", &text[..index], &text[index + 1..]);
        assert_eq!(
            read_as_application(&damaged).map_or(2, |manifests| manifests.len()),
            2,
            "{damaged}"
        );
    }
}

#[test]
fn unrelated_yaml_is_skipped_or_rejected_by_option() {
    for text in [
        "replicas: 2\nkind: web",
        "apiVersion: v2\nname: chart",
        "- {op: remove, path: /a}",
        "{}",
    ] {
        assert_eq!(read_as_application(text), Ok(Vec::new()), "{text}");
        assert_eq!(
            lines_and_codes(file("f.yaml", text.as_bytes()).unwrap_err()),
            [(1, code::NOT_AN_OBJECT)]
        );
    }
    assert_eq!(file("f.yaml", b"# nothing\n---\n"), Ok(Vec::new()));
}

#[test]
fn a_generated_name_is_accepted_by_option() {
    let text = CONFIG_MAP.replace("name", "generateName");
    assert_eq!(read_as_application(&text).unwrap().len(), 1);
    assert_eq!(
        lines_and_codes(file("f.yaml", text.as_bytes()).unwrap_err()),
        [(4, code::INCOMPLETE_OBJECT)]
    );
}

#[test]
fn a_malformed_field_is_named_with_its_line_and_without_its_value() {
    let secret = CONFIG_MAP.replace("ConfigMap", "Secret");
    let cases = [
        (
            format!("{CONFIG_MAP}  labels:\n    good: a\n    port: 4711"),
            7,
            "metadata.labels.port must be a string, not a number",
        ),
        (
            format!("{CONFIG_MAP}  annotations: {{a: yes}}"),
            5,
            "metadata.annotations.a must be a string, not a boolean",
        ),
        (
            format!("{CONFIG_MAP}  labels: [marker]"),
            5,
            "metadata.labels must be a mapping, not a list",
        ),
        (
            format!("{CONFIG_MAP}  finalizers: marker"),
            5,
            "metadata.finalizers must be a list",
        ),
        (
            format!("{CONFIG_MAP}  namespace: a/b"),
            5,
            "metadata.namespace must be",
        ),
        (
            format!("{CONFIG_MAP}  namespace: no"),
            5,
            "metadata.namespace must be a string",
        ),
        (
            CONFIG_MAP.replace(": a", ": 4711"),
            4,
            "metadata.name must be a string",
        ),
        (
            CONFIG_MAP.replace(": a", ": .."),
            4,
            "metadata.name cannot be part of a URL",
        ),
        (
            CONFIG_MAP.replace(": a", ": a?force=true"),
            4,
            "metadata.name cannot be part of a URL",
        ),
        (CONFIG_MAP.replace("v1", "../v1"), 1, "apiVersion must be"),
        (
            CONFIG_MAP.replace("ConfigMap", "Config/Map"),
            2,
            "kind must be",
        ),
        (
            CONFIG_MAP.replace("name: a", "marker"),
            3,
            "metadata must be a mapping",
        ),
        (
            format!("{secret}stringData:\n  a: marker\n  pin: 4711"),
            7,
            "stringData.pin must be a string",
        ),
        (
            format!("{secret}stringData: marker"),
            5,
            "stringData must be a mapping",
        ),
        (
            format!("{secret}data:\n  a: marker!"),
            6,
            "data.a is not valid base64",
        ),
    ];
    for (text, line, start) in cases {
        let problems = read_as_application(&text).expect_err(&text);
        let shown = problems[0].to_string();
        assert!(problems[0].message.starts_with(start), "{shown}");
        assert!(
            !shown.contains("marker") && !shown.contains("4711"),
            "{shown}"
        );
        assert_eq!(lines_and_codes(problems), [(line, code::INVALID_FIELD)]);
    }
}

#[test]
fn nulls_and_wrapped_base64_are_read_as_kubectl_reads_them() {
    let text = CONFIG_MAP.replace("ConfigMap", "Secret")
        + "  labels:\n  annotations: {a: }\ndata:\n  b:\n  c: |\n    YW\n    Jj\n";
    let object = read_as_application(&text).unwrap().remove(0).object.0;
    assert_eq!(
        object["metadata"],
        json!({"name": "a", "annotations": {"a": ""}})
    );
    assert_eq!(object["data"], json!({"c": "YW\nJj\n"}));
}

#[test]
fn problems_of_all_files_are_reported_together_up_to_a_limit() {
    let mut reader = Reader::new(Options::default());
    reader.add("b.yaml", b"a: b: c\n---\nkind: Role\nmetadata: {name: a}");
    reader.add("a.yaml", b"\xff");
    let found: Vec<_> = reader
        .finish()
        .unwrap_err()
        .into_iter()
        .map(|found| found.origin.unwrap().to_string())
        .collect();
    assert_eq!(found, ["a.yaml:1", "b.yaml:1", "b.yaml:3"]);
    assert_eq!(
        read_as_application(&"text\n---\n".repeat(2 * MAX_PROBLEMS))
            .unwrap_err()
            .len(),
        MAX_PROBLEMS
    );
}

#[test]
fn a_secret_value_that_is_parsed_as_part_of_its_key_is_rejected_and_not_quoted() {
    for (body, words) in [
        (
            "stringData: {password:marker}",
            "stringData has the key password:********",
        ),
        (
            "stringData: {password=marker}",
            "stringData has the key ********",
        ),
        (
            "data: {password:marker: 7}",
            "data has the key password:********",
        ),
    ] {
        let problems = read_as_application(&format!(
            "{}{body}",
            CONFIG_MAP.replace("ConfigMap", "Secret")
        ))
        .unwrap_err();
        assert!(
            problems[0].message.starts_with(words) && !problems[0].message.contains("marker"),
            "{problems:?}"
        );
        assert_eq!(lines_and_codes(problems), [(5, code::INVALID_FIELD)]);
    }
}
