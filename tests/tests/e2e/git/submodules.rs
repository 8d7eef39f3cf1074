//! Submodules belong to one commit, and one that is missing is never an empty folder.

use tandem_manifest::{Problem, code};
use tandem_source::{
    Tree,
    git::{Auth, Remote, Snapshot, is_transient},
};
use tandem_tests::git::GitServer;

use crate::git::client::{Client, expect, text};

async fn whole(client: &Client, remote: &Remote, revision: &str) -> Snapshot {
    let snapshot = client.get(remote, revision).await.unwrap();
    client
        .mirrors
        .with_submodules(snapshot, &|url| Ok(remote.for_submodule(url)))
        .await
}

#[tokio::test]
async fn submodules_are_read_at_their_pinned_commits_and_only_on_the_branch_that_has_them() {
    let server = GitServer::start();
    let client = Client::new();
    let app = server.repo("team/app");
    let lib = server.repo("team/lib");
    let inner = server.repo("inner");
    let pinned = lib
        .write("a", "pinned")
        .submodule("in", "../../inner", &inner.write("b", "deep").commit("B"))
        .commit("A");
    lib.write("a", "later").commit("Later");
    app.write("vendor/own", "own").commit("Plain");
    app.branch("with")
        .submodule("vendor/my.lib", "../lib.git", &pinned)
        .commit("Add lib");
    let remote = Remote::new(app.url());
    let with = whole(&client, &remote, "with").await;
    assert_eq!(
        [
            text(&with, "vendor/my.lib/a"),
            text(&with, "vendor/my.lib/in/b")
        ],
        ["pinned", "deep"]
    );
    assert_eq!(
        with.entries("vendor/my.lib/in").unwrap().unwrap()[0].name,
        "b"
    );
    assert_eq!(
        whole(&client, &remote, "main")
            .await
            .entries("vendor/my.lib")
            .unwrap(),
        None
    );
    let polls = lib.polls();
    whole(&client, &remote, "with").await;
    assert_eq!(
        lib.polls(),
        polls,
        "a pinned commit that is present costs no request"
    );
}

#[tokio::test]
async fn a_submodule_that_is_not_there_fails_only_those_who_read_it() {
    let server = GitServer::start();
    let client = Client::new();
    let app = server.repo("app");
    let lib = server.repo("lib");
    app.write("own/a", "own")
        .submodule("vendor/lib", &lib.url(), &lib.write("a", "lib").commit("A"))
        .commit("Add");
    let remote = Remote::new(app.url());
    let bare = client.get(&remote, "").await.unwrap();
    expect(
        bare.entries("vendor/lib"),
        code::SUBMODULE_UNAVAILABLE,
        "was not fetched",
    );

    let refuse = |url: &str| {
        Err(Problem::new(
            code::BAD_REPOSITORY_URL,
            format!("{url} is not allowed"),
        ))
    };
    let refused = client.mirrors.with_submodules(bare, &refuse).await;
    expect(
        refused.read("vendor/lib/a"),
        code::SUBMODULE_UNAVAILABLE,
        "lib.git is not allowed",
    );
    assert_eq!((lib.polls(), text(&refused, "own/a")), (0, "own".into()));

    lib.fail();
    assert!(is_transient(&expect(
        whole(&client, &remote, "").await.entries("vendor/lib"),
        code::SUBMODULE_UNAVAILABLE,
        "503"
    )));
    lib.recover();
    let allowed = whole(&client, &remote, "").await;
    assert_eq!(text(&allowed, "vendor/lib/a"), "lib");
    assert_eq!(allowed.version("own"), refused.version("own"));
    for path in ["", "vendor", "vendor/lib"] {
        assert_ne!(
            allowed.version(path),
            refused.version(path),
            "a cached render must not pass from one to the other"
        );
    }
}

#[tokio::test]
async fn a_submodule_gets_the_credential_on_the_same_server_only_and_never_the_engines_disk() {
    let server = GitServer::start();
    let client = Client::new();
    let app = server.repo("app");
    let near = server.repo("near");
    let far = GitServer::start().repo("far");
    app.submodule(
        "near",
        "../near",
        &near.require_token("token").write("a", "near").commit("A"),
    );
    app.submodule("far", &far.url(), &far.write("a", "far").commit("A"));
    app.submodule("disk", near.path().to_str().unwrap(), &near.head())
        .commit("Add");
    let in_field = Remote {
        auth: Auth::Bearer("token".into()),
        allow_local: true,
        ..Remote::new(app.url())
    };
    for remote in [
        in_field,
        Remote::new(app.url().replace("://", "://me:token@")),
    ] {
        let snapshot = whole(&client, &remote, "").await;
        assert_eq!(
            [text(&snapshot, "near/a"), text(&snapshot, "far/a")],
            ["near", "far"]
        );
        expect(
            snapshot.entries("disk"),
            code::SUBMODULE_UNAVAILABLE,
            "own disk",
        );
    }
    assert_eq!(far.logins(), [""; 0]);
}

#[tokio::test]
async fn a_faulty_gitmodules_file_is_named_and_reads_no_other_file() {
    let server = GitServer::start();
    let client = Client::new();
    let app = server.repo("app");
    let lib = server.repo("lib");
    app.submodule("lib", &lib.url(), &lib.write("a", "lib").commit("A"));
    let good = std::fs::read_to_string(app.path().join(".gitmodules")).unwrap();
    lib.write("settings", &good);
    let remote = Remote::new(app.url());
    for text in [
        format!("[Include]\npath = {}/settings\n", lib.path().display()),
        "[submodule".into(),
        String::new(),
    ] {
        app.write(".gitmodules", text).commit("Break");
        expect(
            whole(&client, &remote, "").await.entries("lib"),
            code::SUBMODULE_UNAVAILABLE,
            ".gitmodules",
        );
    }
    app.write(
        ".gitmodules",
        format!("\u{feff}{}", good.replace('\n', "\r\n")),
    )
    .commit("Save on Windows");
    assert_eq!(text(&whole(&client, &remote, "").await, "lib/a"), "lib");
}
