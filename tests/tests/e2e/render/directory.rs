//! Plain files, under the root engine's rules and an Application's.

use std::{fs::File, sync::Arc};

use serde_json::json;
use tandem_manifest::{code, yaml::MAX_FILE_BYTES};
use tandem_source::render::{Folder, Layout, SourceFile, root_layout};
use tandem_tests::git::{GitServer, Repo};

use crate::render::fixture::{Fixture, config_map, names, refused, snapshot};

#[tokio::test]
async fn root_reads_every_manifest_below_its_folder() {
    let fixture = Fixture::new();
    fixture
        .write("p/b.yml", config_map("b"))
        .write("p/a/deep/a.yaml", config_map("a"));
    fixture.write(
        "p/c.json",
        r#"{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "c"}}"#,
    );
    fixture
        .write("p/.github/ci.yaml", "on: push")
        .write("p/.lint.yaml", "[")
        .write("p/README.md", "# [");
    fixture
        .write("shared/d.txt", config_map("d"))
        .link("p/d.yaml", "../shared/d.txt")
        .link("p/again", "a");
    for path in ["p", "/p/", "./p/a/.."] {
        assert_eq!(
            names(fixture.root(path).await),
            ["a", "b", "c", "d"],
            "{path}"
        );
    }
    assert_eq!(names(fixture.root("shared/d.txt").await), ["d"]);
}

#[tokio::test]
async fn root_reads_hidden_manifests_as_config_sync_does_and_skips_hidden_settings() {
    let fixture = Fixture::new();
    for path in [
        ".a.yaml",
        ".old/b.yaml",
        ".github/c.yaml",
        "d/.gitlab/d.yaml",
        ".gitlab-ci.yml",
    ] {
        fixture.write(
            &format!(".top/{path}"),
            config_map(&path.replace(['.', '/'], "")),
        );
    }
    fixture
        .write(
            ".top/.schemas/tenant.json",
            include_str!("../../../../schemas/tenant.json"),
        )
        .write(".top/.vscode/settings.json", "// Comment\n{\"a\": 1,}")
        .write(".top/.pre-commit-config.yaml", "repos: []");
    assert_eq!(names(fixture.root(".top").await), ["ayaml", "oldbyaml"]);
    fixture.write(".top/.a.yaml", config_map("a").replace("kind", "knid"));
    refused(
        fixture.root(".top").await,
        code::INCOMPLETE_OBJECT,
        ".a.yaml",
    );
    fixture
        .write(".top/.a.yaml", "")
        .write(".top/values.yaml", "a: 1");
    refused(
        fixture.root(".top").await,
        code::NOT_AN_OBJECT,
        "values.yaml",
    );
}

#[tokio::test]
async fn root_reports_all_of_a_commits_faults_together_with_file_and_line() {
    let fixture = Fixture::new();
    fixture.write("good.yaml", config_map("a")).write(
        "a.yaml",
        config_map("a") + "---\nkind: Role\nmetadata: {name: r}\n",
    );
    fixture
        .write("b.yaml", "a: b\nc: d: e\n")
        .write("c/kustomization.yaml", "")
        .write("c/patch.yaml", "- op: add");
    fixture
        .chart("d", "")
        .write("e.yaml", "replicas: 2")
        .link("f.yaml", "gone.yaml");
    let problems = fixture.root("").await.unwrap_err();
    let found: Vec<_> = problems
        .into_iter()
        .map(|problem| (problem.origin.unwrap().to_string(), problem.code))
        .collect();
    let expected = [
        ("a.yaml:6", code::INCOMPLETE_OBJECT),
        ("b.yaml:2", code::SYNTAX),
        ("c/kustomization.yaml", code::NESTED_SOURCE),
        ("d/Chart.yaml", code::NESTED_SOURCE),
        ("e.yaml:1", code::NOT_AN_OBJECT),
        ("f.yaml", code::PATH_NOT_FOUND),
    ];
    assert_eq!(
        found,
        expected.map(|(place, code)| (place.to_owned(), code))
    );
}

#[tokio::test]
async fn a_missing_path_is_an_error_and_never_empty() {
    let fixture = Fixture::new();
    fixture.write("apps/a.yaml", config_map("a"));
    for path in ["Apps", "apps/gone", "apps/a.yaml/below"] {
        refused(fixture.root(path).await, code::PATH_NOT_FOUND, path);
        refused(
            fixture.app(path, json!({})).await,
            code::PATH_NOT_FOUND,
            path,
        );
    }
    refused(
        fixture.app("apps/a.yaml", json!({})).await,
        code::INVALID_RENDER_OPTION,
        "is a file",
    );
}

#[tokio::test]
async fn no_path_or_link_leads_out_of_the_repository() {
    let fixture = Fixture::new();
    fixture.write("../beside/a.yaml", config_map("a"));
    fixture
        .link("up/a.yaml", "../../beside/a.yaml")
        .link("absolute/a.yaml", fixture.outside().join("beside/a.yaml"));
    fixture
        .link("folder/out", "../../beside")
        .link("loop/a.yaml", "a.yaml")
        .link("itself", "../beside");
    fixture
        .link("x/top", "..")
        .link("chained/a.yaml", "../x/top/../beside/a.yaml");
    for path in ["../beside", "up", "absolute", "loop", "itself", "chained"] {
        refused(fixture.root(path).await, code::PATH_ESCAPES, "");
        refused(fixture.app(path, json!({})).await, code::PATH_ESCAPES, "");
    }

    // A link that would not be read is no error.
    fixture
        .write("folder/b.yaml", config_map("b"))
        .link("folder/notes", "/notes")
        .link("folder/deep/self", "self");
    assert_eq!(names(fixture.root("folder").await), ["b"]);
    fixture.link("folder/excluded.yaml", "../../beside/a.yaml");
    let options = json!({"directory": {"recurse": true, "exclude": "excluded.yaml"}});
    assert_eq!(names(fixture.app("folder", options).await), ["b"]);
}

#[tokio::test]
async fn an_application_chooses_files_as_argo_cd_does() {
    let fixture = Fixture::new();
    for path in ["a", "b", "sub/c", "sub/deep/d", ".hidden/e"] {
        fixture.write(
            &format!("app/{path}.yaml"),
            config_map(&path[path.len() - 1..]),
        );
    }
    fixture
        .write("app/values.yaml", "replicas: 2")
        .write("app/t.yaml", "# +argocd:skip-file-rendering\n{{ broken");
    let cases = [
        (json!({}), "a b"),
        (json!({"recurse": true}), "e a b c d"),
        (json!({"recurse": true, "include": "sub/*"}), "c d"),
        (
            json!({"recurse": true, "include": "{a.yaml,sub/*}", "exclude": "*/d.yaml"}),
            "a c",
        ),
        (json!({"exclude": "a.*", "jsonnet": {}}), "b"),
    ];
    for (directory, expected) in cases {
        assert_eq!(
            names(fixture.app("app", json!({"directory": directory})).await).join(" "),
            expected,
            "{directory}"
        );
    }
    // These results are those of gobwas/glob 0.2.3, which Argo CD uses.
    for (include, expected) in [
        ("**/*.yaml", "e c d"),
        ("sub/**/*.yaml", "d"),
        ("sub/**", "c d"),
        ("**/a.yaml", ""),
        ("sub?c.yaml", "c"),
        ("[^a].yaml", "a"),
        ("[!a].yaml", "b"),
        ("[a-b].yaml", "a b"),
        ("{,sub/}[ac].yaml", "a c"),
        ("{a,{b,sub/c}}.yaml", "a b c"),
        ("{a.yaml, b.yaml}", "a"),
        ("./a.yaml", ""),
    ] {
        let options = json!({"directory": {"recurse": true, "include": include}});
        assert_eq!(
            names(fixture.app("app", options).await).join(" "),
            expected,
            "{include}"
        );
    }
    refused(
        fixture
            .app("app", json!({"directory": {"include": "{a"}}))
            .await,
        code::INVALID_RENDER_OPTION,
        "include",
    );
}

#[tokio::test]
async fn without_the_extension_filter_any_file_may_hold_objects() {
    let fixture = Fixture::new();
    fixture
        .write("app/a.yaml", config_map("a"))
        .write("app/b.yaml.sealed", config_map("b"))
        .write("app/c", config_map("c"));
    fixture
        .write("app/README.md", "# Web\n\n* one: [two\n")
        .write("app/logo.png", b"\x89PNG\0\xff");
    for (directory, expected) in [
        (json!({"include": "*.sealed"}), ""),
        (
            json!({"disableExtensionFilter": true, "include": "*.sealed"}),
            "b",
        ),
        (
            json!({"disableExtensionFilter": true, "exclude": "c"}),
            "a b",
        ),
        (json!({"disableExtensionFilter": true}), "a b c"),
    ] {
        assert_eq!(
            names(fixture.app("app", json!({"directory": directory})).await).join(" "),
            expected,
            "{directory}"
        );
    }
    for (content, code) in [
        (
            [config_map("d").as_bytes(), b"# caf\xe9"].concat(),
            code::ENCODING,
        ),
        (
            config_map("d").replace("apiVersion", "apiVerson").into(),
            code::INCOMPLETE_OBJECT,
        ),
        (
            b"version https://git-lfs.github.com/spec/v1".into(),
            code::LFS_POINTER,
        ),
    ] {
        fixture.write("app/d.sealed", content);
        refused(
            fixture
                .app(
                    "app",
                    json!({"directory": {"disableExtensionFilter": true}}),
                )
                .await,
            code,
            "d.sealed",
        );
    }
}

#[tokio::test]
async fn what_is_not_rendered_is_refused_by_name() {
    let fixture = Fixture::new();
    fixture
        .write("a/main.jsonnet", "{}")
        .write("a/a.yaml", config_map("a"))
        .write("b/b.yaml", config_map("b"));
    fixture.write(
        "b/sub/kustomization.yaml",
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization",
    );
    refused(
        fixture.app("a", json!({})).await,
        code::UNSUPPORTED_SOURCE,
        "a/main.jsonnet: Jsonnet",
    );
    assert_eq!(
        names(
            fixture
                .app("a", json!({"directory": {"exclude": "*.jsonnet"}}))
                .await
        ),
        ["a"]
    );
    let cases = [
        (
            json!({"directory": {"jsonnet": {"libs": ["x"]}}}),
            code::UNSUPPORTED_SOURCE,
            "Jsonnet",
        ),
        (json!({"plugin": {}}), code::UNSUPPORTED_SOURCE, "plugins"),
        (
            json!({"directory": {"recurse": true}}),
            code::NESTED_SOURCE,
            "b/sub/kustomization.yaml",
        ),
        (
            json!({"directory": {"recurse": true}, "helm": {"skipCrds": true}}),
            code::INVALID_RENDER_OPTION,
            "only one",
        ),
    ];
    for (options, code, words) in cases {
        refused(fixture.app("b", options).await, code, words);
    }
}

fn files(repo: &Repo) -> Vec<SourceFile> {
    match root_layout(snapshot(repo, &repo.commit("change")), "").unwrap() {
        Layout::Plain(listing) if listing.problems.is_empty() => listing.files,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_files_version_changes_with_its_content_alone_even_behind_a_link() {
    let repo = GitServer::start().repo("platform");
    repo.write("a.yaml", config_map("a"))
        .write("b.yaml", config_map("b"))
        .write(".shared/c", config_map("c"));
    std::os::unix::fs::symlink(".shared/c", repo.path().join("c.yaml")).unwrap();
    let before = files(&repo);
    let after = files(
        repo.write("b.yaml", config_map("b2"))
            .write(".shared/c", config_map("c2")),
    );
    assert_eq!(
        before
            .iter()
            .zip(&after)
            .map(|(a, b)| a.version == b.version)
            .collect::<Vec<_>>(),
        [true, false, false]
    );
    assert_eq!(names(after[2].read(&*snapshot(&repo, "HEAD"))), ["c2"]);
}

#[tokio::test]
async fn a_folder_on_disk_is_seen_from_the_top_of_its_checkout() {
    let fixture = Fixture::new();
    fixture
        .write(".git/HEAD", "")
        .write("base/a.yaml", config_map("a"))
        .link("prod/a.yaml", "../base/a.yaml");
    let (folder, path) = Folder::around(&fixture.outside().join("top/prod")).unwrap();
    let manifests = fixture
        .renderer
        .root(Arc::new(folder), &path, &fixture.caller)
        .await
        .unwrap();
    assert_eq!(manifests[0].origin.to_string(), "prod/a.yaml:1");
    assert_eq!(
        Folder::around(&fixture.outside().join("gone"))
            .unwrap_err()
            .code,
        code::PATH_NOT_FOUND
    );
}

#[tokio::test]
async fn a_huge_file_is_refused_unread() {
    let fixture = Fixture::new();
    File::create(fixture.outside().join("top/a.yaml"))
        .unwrap()
        .set_len(1024 * MAX_FILE_BYTES as u64)
        .unwrap();
    refused(
        fixture.root("").await,
        code::TOO_LARGE,
        "a.yaml: the file is larger than 32 MiB",
    );
}

#[tokio::test]
async fn a_small_commit_that_names_countless_paths_is_refused() {
    let fixture = Fixture::new();
    let repo = GitServer::start().repo("wide");
    let mut tree = repo
        .write("a.txt", "")
        .git(&["rev-parse", &format!("{}^{{tree}}", repo.commit("leaf"))]);
    for _ in 0..4 {
        let id = hex::decode(&tree).unwrap();
        let entries: Vec<u8> = (100..600)
            .flat_map(|name| [format!("40000 {name}\0").as_bytes(), &id].concat())
            .collect();
        tree = repo
            .write("entries", entries)
            .git(&["hash-object", "-w", "-t", "tree", "entries"]);
    }
    let tree = snapshot(&repo, &repo.git(&["commit-tree", "-m", "wide", &tree]));
    refused(
        fixture.renderer.root(tree, "", &fixture.caller).await,
        code::TOO_LARGE,
        "over 200000 files",
    );
}

#[tokio::test]
async fn an_applications_files_cannot_add_up_to_a_bomb() {
    let fixture = Fixture::new();
    let aliases = format!("a: &a {}\nb: [{}]", "x".repeat(10_000), "*a,".repeat(3000));
    for name in 0..9 {
        fixture.write(&format!("{name}.yaml"), config_map("a") + &aliases);
    }
    refused(
        fixture.app("", json!({})).await,
        code::TOO_LARGE,
        "4.yaml:6: the manifests need over 128 MiB",
    );
}
