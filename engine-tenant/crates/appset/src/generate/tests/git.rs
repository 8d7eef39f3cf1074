//! The `git` generator.

use super::*;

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
        valid_names(
            generator.clone(),
            "{{path[0]}}-{{path.basenameNormalized}}",
            &files
        ),
        ["apps-a", "apps-my-b"]
    );
    assert_eq!(
        valid_names(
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
        valid_names(generator.clone(), "{{path.basename}}-{{id.k}}", &files),
        ["a-1", "b-2", "b-3"]
    );
    assert_eq!(
        valid_names(generator, "{{.path.basename}}-{{.id.k}}", &files),
        ["a-1", "b-2", "b-3"]
    );
}

#[test]
fn an_invalid_file_is_named_and_affects_only_its_own_application() {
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
        let template = json!({"metadata": {
            "name": "{{sha1sum .path.path}}",
            "annotations": {"is": "{{.path.basename}}"},
        }});
        let generation = run(
            json!({"generators": [git("directories", &[pattern])], "template": template}),
            &files,
        );
        let found = BTreeSet::from_iter(
            generation
                .applications
                .iter()
                .filter_map(|app| app.annotation("is")),
        );
        assert_eq!(
            (Vec::from_iter(found).join(" "), generation.is_incomplete),
            (expected.into(), false),
            "{pattern}"
        );
    }
}

#[test]
fn a_pattern_that_matches_nothing_in_argo_cd_fails_its_generator() {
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
        let generation = run(
            json!({"generators": [git(kind, &[pattern])]}),
            &[("apps/a/x.json", "")],
        );
        assert!(
            generation.has_failed() && generation.problems[0].message.contains(expected),
            "{pattern}: {:?}",
            generation.problems
        );
    }
}
