//! What a revision means, and what its tree holds.

use std::time::Duration;

use tandem_manifest::code;
use tandem_source::{
    EntryKind, Tree,
    git::{Remote, Revision, Snapshot, is_transient},
};
use tandem_tests::git::{GitServer, Repo};

use crate::git::client::{Client, expect, text};

/// The repository over HTTP and by its path, which must mean the same.
fn both(repo: &Repo) -> [Remote; 2] {
    [
        Remote::new(repo.url()),
        Remote {
            allow_local: true,
            ..Remote::new(repo.path().display().to_string())
        },
    ]
}

#[tokio::test]
async fn no_revision_follows_the_default_branch_and_shows_it() {
    let repo = GitServer::start().repo("app");
    let id = repo
        .branch("trunk")
        .write("a.yaml", "one")
        .commit("Add a\n\nBecause.");
    for remote in both(&repo) {
        let client = Client::new();
        for revision in ["", "HEAD"] {
            let snapshot = client.get(&remote, revision).await.unwrap();
            let commit = snapshot.commit();
            assert_eq!(
                (&commit.id, commit.reference.as_deref()),
                (&id, Some("refs/heads/trunk"))
            );
            assert_eq!(text(&snapshot, "a.yaml"), "one");
        }
        let missing = expect(
            client.get(&remote, "master").await,
            code::REVISION_NOT_FOUND,
            "default branch is trunk",
        );
        assert!(!is_transient(&missing));
    }
}

#[tokio::test]
async fn an_empty_repository_is_an_error_and_not_an_empty_tree() {
    let repo = GitServer::start().repo("app");
    for remote in both(&repo) {
        Client::new()
            .refused(&remote, code::REVISION_NOT_FOUND, "push a first commit")
            .await;
    }
}

#[tokio::test]
async fn a_name_that_is_both_branch_and_tag_is_refused_and_full_names_work() {
    let repo = GitServer::start().repo("app");
    let tagged = repo.commit("Tagged");
    let branched = repo
        .annotated_tag("v1")
        .annotated_tag("release")
        .tag("light")
        .branch("v1")
        .commit("Branched");
    repo.git(&["update-ref", "refs/pull/7/head", &tagged]);
    for remote in both(&repo) {
        let client = Client::new();
        expect(
            client.get(&remote, "v1").await,
            code::AMBIGUOUS_REVISION,
            "refs/heads/v1 or refs/tags/v1",
        );
        assert_eq!(client.id(&remote, "refs/heads/v1").await, branched);
        for revision in [
            "refs/tags/v1",
            "release",
            "light",
            "main",
            "refs/pull/7/head",
            "pull/7/head",
        ] {
            assert_eq!(client.id(&remote, revision).await, tagged, "{revision}");
        }
    }
}

#[tokio::test]
async fn an_old_commit_is_found_by_its_id_and_no_ref_can_pose_as_it() {
    let repo = GitServer::start().repo("app");
    let old = repo.write("a", "old").commit("Old");
    repo.write("a", "new").commit("New");
    repo.git(&["update-ref", &format!("refs/heads/{old}"), "HEAD"]);
    for remote in both(&repo) {
        let client = Client::new();
        assert_eq!(
            text(&client.get(&remote, "main").await.unwrap(), "a"),
            "new"
        );
        for revision in [&old, &old[..7], &old.to_uppercase()] {
            let snapshot = client.get(&remote, revision).await.unwrap();
            assert_eq!(
                (text(&snapshot, "a"), &snapshot.commit().reference),
                ("old".into(), &None)
            );
        }
        expect(
            client.get(&remote, &"1".repeat(40)).await,
            code::REVISION_NOT_FOUND,
            "no commit 1111",
        );
    }
}

#[tokio::test]
async fn a_range_picks_the_highest_tag_in_it() {
    let repo = GitServer::start().repo("app");
    repo.commit("First");
    for tag in [
        "v0.5.0",
        "v1.2.0",
        "1.2.9",
        "v1.10.0",
        "v1.11.0-rc.1",
        "v2.0.0",
        "api/v1.3.0",
        "nightly",
    ] {
        repo.tag(tag);
    }
    let client = Client::new();
    let remote = Remote::new(repo.url());
    for (range, prefix, tag) in [
        ("*", "", "v2.0.0"),
        ("1.*", "", "v1.10.0"),
        ("v1.2.x", "", "1.2.9"),
        ("~1.2", "", "1.2.9"),
        ("^0.5 || ^3", "", "v0.5.0"),
        (">=1.0.0, <2.0.0", "", "v1.10.0"),
        (">= 1.0.0 < 2.0.0 != 1.10.0", "", "1.2.9"),
        (">=1.0.0-0 <1.12.0", "", "v1.11.0-rc.1"),
        ("1.0 - 1.2.5", "", "v1.2.0"),
        ("1.*", "api/", "api/v1.3.0"),
    ] {
        let revision = Revision {
            name: range.into(),
            tag_prefix: prefix.into(),
        };
        let snapshot = client
            .mirrors
            .snapshot(&remote, revision, Duration::MAX)
            .await
            .unwrap();
        assert_eq!(
            snapshot.commit().reference,
            Some(format!("refs/tags/{tag}")),
            "{range}"
        );
    }
    expect(
        client.get(&remote, "3.*").await,
        code::REVISION_NOT_FOUND,
        "no tag is in the range 3.*",
    );
    expect(
        client.get(&remote, "v1.2").await,
        code::REVISION_NOT_FOUND,
        "no branch or tag v1.2",
    );
}

#[tokio::test]
async fn a_rewritten_or_deleted_branch_is_followed_and_old_snapshots_stay_whole() {
    let repo = GitServer::start().repo("app");
    let client = Client::new();
    let remote = Remote::new(repo.url());
    let base = repo.write("a", "base").commit("Base");
    repo.branch("topic").write("a", "first").commit("First");
    let first = client.get(&remote, "topic").await.unwrap();
    repo.git(&["reset", "--hard", &base]);
    assert_eq!(
        text(&client.get(&remote, "topic").await.unwrap(), "a"),
        "base"
    );
    repo.checkout("main").git(&["branch", "-D", "topic"]);
    expect(
        client.get(&remote, "topic").await,
        code::REVISION_NOT_FOUND,
        "no branch or tag topic",
    );
    assert_eq!(text(&first, "a"), "first");
}

#[tokio::test]
async fn a_tree_shows_the_commit_and_never_the_working_copy() {
    let repo = GitServer::start().repo("app");
    repo.write("apps/web/a.yaml", "a")
        .write("apps.yaml", "b")
        .write("other/c", "c");
    std::os::unix::fs::symlink("/etc/hostname", repo.path().join("link")).unwrap();
    let first = repo.commit("First");
    repo.write("other/c", "changed").commit("Second");
    repo.write("apps.yaml", "not committed").write("stray", "");
    for remote in both(&repo) {
        let client = Client::new();
        let old = client.get(&remote, &first).await.unwrap();
        let new = client.get(&remote, "").await.unwrap();
        let top = new.entries("").unwrap().unwrap();
        let names: Vec<_> = top
            .iter()
            .map(|entry| (entry.name.as_str(), entry.kind))
            .collect();
        use EntryKind::{File, Folder, Link};
        assert_eq!(
            names,
            [
                ("apps", Folder),
                ("apps.yaml", File),
                ("link", Link),
                ("other", Folder)
            ]
        );
        assert!(
            top.iter()
                .all(|entry| entry.version.is_some() && entry.version == new.version(&entry.name))
        );
        assert_eq!(
            [
                text(&new, "apps.yaml"),
                text(&new, "link"),
                text(&new, "apps/web/a.yaml")
            ],
            ["b", "/etc/hostname", "a"]
        );
        for path in ["missing", "apps.yaml", "apps.yaml/x", "apps/missing/deeper"] {
            assert_eq!(new.entries(path).unwrap(), None, "{path}");
        }
        expect(new.read("stray"), code::BAD_TREE, "no file stray");
        assert_eq!(old.version("apps"), new.version("apps"));
        assert_ne!(old.version("other"), new.version("other"));
    }
}

#[tokio::test]
async fn a_folder_with_a_name_that_could_lead_out_of_it_is_refused() {
    let repo = GitServer::start().repo("app");
    repo.write("a", "one").commit("First");
    let blob = hex::decode(repo.git(&["rev-parse", "HEAD:a"])).unwrap();
    for names in [
        &[b"..".to_vec()][..],
        &[b"a/b".into()],
        &[b"a\xfe".into(), b"a\xff".into()],
    ] {
        let entries: Vec<_> = names
            .iter()
            .map(|name| [&b"100644 "[..], name, b"\0", &blob].concat())
            .collect();
        let tree = repo.write(".git/TREE", entries.concat()).git(&[
            "hash-object",
            "-wt",
            "tree",
            "--literally",
            ".git/TREE",
        ]);
        repo.git(&[
            "update-ref",
            "HEAD",
            &repo.git(&["commit-tree", &tree, "-m", "Odd"]),
        ]);
        let snapshot = Client::new().get(&both(&repo)[1], "").await.unwrap();
        expect(
            snapshot.entries(""),
            code::BAD_TREE,
            "forbidden or repeated",
        );
    }
}

#[tokio::test]
async fn a_local_path_is_refused_unless_the_caller_allows_it() {
    let repo = GitServer::start().repo("app");
    let id = repo.commit("First");
    let path = repo.path().display();
    for url in [
        format!("{path}"),
        format!("file://{path}"),
        format!(" FILE://localhost{path}/.git"),
    ] {
        let client = Client::new();
        client
            .refused(&Remote::new(&url), code::BAD_REPOSITORY_URL, "own disk")
            .await;
        assert_eq!(
            client
                .id(
                    &Remote {
                        allow_local: true,
                        ..Remote::new(url)
                    },
                    ""
                )
                .await,
            id
        );
    }
}

#[test]
fn a_revision_of_a_checkout_is_read_from_any_path_in_it() {
    let repo = GitServer::start().repo("app");
    repo.write("config/a.yaml", "old").commit("Old");
    repo.write("config/a.yaml", "new").commit("New");
    let (snapshot, path) =
        Snapshot::of_checkout(&repo.path().join("config/a.yaml"), "HEAD~1").unwrap();
    assert_eq!(
        (text(&snapshot, &path), path.as_str()),
        ("old".into(), "config/a.yaml")
    );
    assert_eq!(Snapshot::of_checkout(repo.path(), "main").unwrap().1, "");
    expect(
        Snapshot::of_checkout(repo.path(), "origin/main"),
        code::REVISION_NOT_FOUND,
        "no revision origin/main",
    );
}
