//! `render`, `vet` and `diff` through RootSyncs that read Git.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::code;
use tandem_tests::{
    git::GitServer,
    root::Root,
    sandbox::{Sandbox, unique},
};

use crate::review::fixture::{Platform, changes, crd, findings, items, object, rootsync, text};

const FOREGROUND: &str =
    ", annotations: {configsync.gke.io/deletion-propagation-policy: Foreground}";

fn map(name: &str, value: &str) -> String {
    let metadata = format!("name: {name}, namespace: default");
    object(
        "v1",
        "ConfigMap",
        &metadata,
        &format!("data: {{key: {value}}}"),
    )
}

/// A RootSync that needs no login. `more` are fields of `spec.git`.
fn git_sync(name: &str, url: &str, more: &str) -> String {
    rootsync(name, &format!("git: {{repo: '{url}', auth: none, {more}}}"))
}

/// A repository whose folder `top` declares its own RootSync.
fn platform() -> Platform {
    let platform = Platform::with(&[("top/a.yaml", &map("top", "a"))]);
    let own = git_sync("root-sync", &platform.repo.url(), "branch: main, dir: top");
    platform.repo.write("top/own.yaml", own);
    platform
}

#[tokio::test]
async fn vet_and_render_follow_folders_and_repositories_and_check_them_together() {
    let platform = platform();
    let url = platform.repo.url();
    let operator = platform.git.repo("operator");
    let no_namespace = object("v1", "ServiceAccount", "name: operator", "");
    operator
        .write("all.yaml", crd("example.com") + &no_namespace)
        .commit("Start");
    let widget = |size: &str| {
        let spec = format!("spec: {{size: {size}}}");
        object(
            "example.com/v1",
            "Widget",
            "name: a, namespace: default",
            &spec,
        )
    };
    platform
        .repo
        .write("top/inner.yaml", git_sync("inner", &url, "dir: /inner/"))
        .write(
            "inner/operator.yaml",
            git_sync("operator", &operator.url(), ""),
        )
        .write("inner/widget.yaml", widget("1"));
    let shown = platform.run("vet top --strict").await.exits(0).stdout;
    assert_eq!(
        shown,
        "Checked 3 manifests and 2 nested RootSyncs for 1 cluster: no findings.\n"
    );
    assert_eq!(platform.repo.polls(), 0);
    let renamed = format!("vet top --strict --name other --repo {url}");
    platform.run(&renamed).await.exits(0);
    let rendered = platform.run("render top").await.exits(0).stdout;
    for comments in [
        "# RootSync: inner\n# Source: inner/widget.yaml:2\n".to_owned(),
        format!(
            "# RootSync: operator\n# Source: {}//all.yaml:4\n",
            operator.url()
        ),
    ] {
        assert!(rendered.contains(&comments), "{rendered}");
    }

    let only_east = "name: b, namespace: default, \
        annotations: {configsync.gke.io/cluster-name-selector: east}";
    operator
        .write("b.yaml", object("v1", "ConfigMap", only_east, "date: {}"))
        .commit("Break it");
    platform
        .repo
        .write("inner/widget.yaml", widget("11"))
        .write("inner/twice.yaml", map("top", "b"))
        .write("top/absent.yaml", git_sync("absent", &url, "dir: absent"));
    let report = platform.run("vet top -o json").await.exits(1).json();
    let expected = [
        "error TDM3007 inner/twice.yaml:2",
        "error TDM5902 inner/widget.yaml:2",
        "error TDM1101 top/absent.yaml:2",
        "error TDM5901 b.yaml:2",
    ];
    assert_eq!(findings(&report), expected);
    let fetched = &report["findings"][3];
    assert_eq!(fetched["repository"], operator.url());
    assert_eq!(
        fetched["places"],
        json!([{"cluster": "east", "rootSync": "operator"}])
    );
    assert_eq!(platform.run("render top").await.exits(1).stdout, "");
}

#[tokio::test]
async fn vet_checks_a_reposync_and_what_a_rootsyncs_role_refs_allow() {
    let platform = platform();
    let url = platform.repo.url();
    let rbac = "rbac.authorization.k8s.io/v1";
    let reposync = |more: &str| {
        let spec = format!("spec: {{git: {{repo: '{url}', auth: none}}, {more}}}");
        let metadata = "name: repo-sync, namespace: default";
        object("configsync.gke.io/v1beta1", "RepoSync", metadata, &spec)
    };
    let confined = format!(
        "git: {{repo: '{url}', auth: none, dir: maps}}, \
         override: {{roleRefs: [{{kind: Role, name: maps, namespace: default}}]}}"
    );
    let rules = "rules: [{apiGroups: [''], resources: [configmaps], verbs: ['*']}]";
    platform
        .repo
        .write(
            "top/team.yaml",
            reposync("override: {namespaceStrategy: implicit}"),
        )
        .write("top/maps.yaml", rootsync("maps", &confined))
        .write(
            "top/role.yaml",
            object(rbac, "Role", "name: maps, namespace: default", rules),
        )
        .write("maps/a.yaml", map("allowed", "a"))
        .write(
            "maps/b.yaml",
            object("v1", "Secret", "name: a, namespace: default", ""),
        );
    let report = platform.run("vet top -o json").await.exits(1).json();
    let expected = [
        "error TDM5922 maps/b.yaml:2".into(),
        format!("error {} top/team.yaml:2", code::INVALID_REPOSYNC),
        "warning TDM5922 top/team.yaml:2".into(),
    ];
    assert_eq!(findings(&report), expected);

    let binding = "roleRef: {kind: Role, name: maps}, subjects: [{kind: ServiceAccount, \
        name: ns-reconciler-default, namespace: config-management-system}]";
    let binding = object(
        rbac,
        "RoleBinding",
        "name: team, namespace: default",
        binding,
    );
    platform
        .repo
        .remove("maps/b.yaml")
        .write("top/team.yaml", reposync("") + &binding);
    platform.run("vet top --strict").await.exits(0);
}

#[tokio::test]
async fn a_cycle_is_followed_once_and_a_long_chain_is_cut_off() {
    let platform = Platform::with(&[("top/a.yaml", "")]);
    let url = platform.repo.url();
    platform.repo.git(&["remote", "add", "origin", &url]);
    let link = |index: usize| git_sync(&format!("s{index}"), &url, &format!("dir: d{index}"));
    platform.repo.write("top/a.yaml", link(1));
    for index in 1..10 {
        platform
            .repo
            .write(&format!("d{index}/a.yaml"), link(index + 1));
    }
    platform
        .repo
        .write("d2/top.yaml", git_sync("root-sync", &url, "dir: top"));
    let report = platform.run("vet top -o json").await.exits(0).json();
    let expected = [
        "warning TDM5925 d2/top.yaml:2",
        "warning TDM5924 d8/a.yaml:2",
    ];
    assert_eq!(findings(&report), expected);
}

#[tokio::test]
async fn diff_shows_what_nested_rootsyncs_change_move_release_and_delete() {
    let platform = platform();
    let url = platform.repo.url();
    let addon = platform.git.repo("addon");
    addon
        .write("a.yaml", map("addon", "one") + &map("dropped", "a"))
        .commit("One");
    addon
        .tag("v1")
        .write("a.yaml", map("addon", "two"))
        .commit("Two");
    addon.tag("v2");
    let addon_at = |tag: &str| git_sync("addon", &addon.url(), &format!("revision: {tag}"));
    for name in ["deleted", "edited", "orphaned", "pinned"] {
        let pin = if name == "pinned" { "revision: v1" } else { "" };
        let mut sync = git_sync(name, &url, &format!("dir: {name}, {pin}"));
        if name == "deleted" {
            sync = sync.replace("name: deleted", &format!("name: deleted{FOREGROUND}"));
        }
        platform.repo.write(&format!("top/{name}.yaml"), sync);
        platform
            .repo
            .write(&format!("{name}/a.yaml"), map(name, "old"));
    }
    let repo = &platform.repo;
    repo.write("top/addon.yaml", addon_at("v1"))
        .write("top/moved.yaml", map("moved", "a"))
        .commit("Base");
    repo.tag("v1");
    assert!(
        platform
            .run("diff top --base HEAD")
            .await
            .exits(0)
            .stdout
            .contains("no changes")
    );

    repo.write("top/addon.yaml", addon_at("v2"))
        .write("edited/a.yaml", map("edited", "new") + &map("moved", "a"))
        .write("pinned/a.yaml", map("pinned", "new"))
        .remove("top/moved.yaml")
        .remove("top/deleted.yaml")
        .remove("top/orphaned.yaml");
    let report = platform
        .run("diff top --base HEAD -o json")
        .await
        .exits(1)
        .json();
    let found = changes(&report);
    let expected = [
        "delete ConfigMap deleted",
        "delete ConfigMap dropped",
        "delete RootSync deleted",
        "delete RootSync orphaned",
        "release ConfigMap orphaned",
        "update ConfigMap addon",
        "update ConfigMap edited",
        "update ConfigMap moved",
        "update RootSync addon",
    ];
    assert_eq!(found, expected, "{report:#}");
}

#[tokio::test]
async fn a_source_that_cannot_be_read_is_never_taken_for_unchanged_or_empty() {
    let platform = platform();
    let addon = platform.git.repo("addon");
    addon.write("a.yaml", map("addon", "a")).commit("Start");
    platform
        .repo
        .write("top/addon.yaml", git_sync("addon", &addon.url(), ""))
        .commit("Base");
    addon.fail();

    let report = platform.run("vet top -o json").await.exits(0).json();
    assert_eq!(findings(&report), ["warning TDM5924 top/addon.yaml:2"]);
    let shown = platform.run("diff top --base HEAD").await.exits(0).stdout;
    assert!(shown.ends_with("1 cluster: 1 warning.\n"), "{shown}");
    let output = platform.run("render top").await.exits(2);
    assert!(
        output.stdout.is_empty() && output.stderr.contains("--skip addon"),
        "{output}"
    );
    let output = platform.run("render top --skip addon").await.exits(0);
    assert!(
        output.stderr.contains("RootSync addon is skipped"),
        "{output}"
    );

    platform.repo.write(
        "top/addon.yaml",
        git_sync("addon", &addon.url(), "branch: next"),
    );
    let report = platform
        .run("diff top --base HEAD --allow-changes -o json")
        .await
        .exits(1)
        .json();
    assert_eq!(findings(&report), ["error TDM5924 top/addon.yaml:2"]);
    assert_eq!(changes(&report), ["update RootSync addon"]);
}

#[tokio::test]
async fn a_login_is_sent_only_to_the_address_that_the_reviewer_gave_it_for() {
    let platform = platform();
    let [private, other] = [
        platform.git.repo("private"),
        GitServer::start().repo("other"),
    ];
    for repo in [&private, &other] {
        repo.write("a.yaml", map("private", "a")).commit("Start");
        repo.require_token("hunter-token");
    }
    let secret = |more: &str| {
        let keys = format!("stringData: {{username: ci, token: hunter-token, {more}}}");
        object(
            "v1",
            "Secret",
            "name: login, namespace: config-management-system",
            &keys,
        )
    };
    let declare = |url: &str, more: &str| {
        let git = format!("repo: '{url}', auth: token, secretRef: {{name: login}}, {more}");
        platform.repo.write(
            "top/addon.yaml",
            rootsync("addon", &format!("git: {{{git}}}")),
        );
    };
    platform.repo.write("top/secret.yaml", secret("")).write(
        ".git/login.yaml",
        secret(&format!("url: '{}'", platform.git.url())),
    );
    let vet = "vet top --strict --credentials .git/login.yaml";

    declare(&private.url(), &format!("proxy: '{}'", other.url()));
    assert!(
        platform
            .run("vet top --strict")
            .await
            .exits(1)
            .stdout
            .contains("--credentials")
    );
    assert!(
        platform
            .run(vet)
            .await
            .exits(0)
            .stdout
            .contains("1 nested RootSync")
    );
    declare(&other.url(), "");
    assert!(
        platform
            .run(vet)
            .await
            .exits(1)
            .stdout
            .contains("it needs a login")
    );
    assert_eq!((other.polls(), other.logins().len()), (0, 0));

    let local = private.path().to_string_lossy();
    platform
        .repo
        .write("top/addon.yaml", git_sync("addon", &local, ""));
    assert!(
        platform
            .run(vet)
            .await
            .exits(1)
            .stdout
            .contains("no other repository on this machine")
    );
}

#[tokio::test]
async fn diff_against_a_cluster_follows_the_tree_that_status_shows() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let [kept, new, removed] = ["a-kept", "b-new", "c-removed"].map(unique);
    let group = format!("{}.example.com", root.ns);
    let sync = |name: &str| {
        git_sync(
            name,
            &root.repo.url(),
            &format!("branch: main, period: 250ms, dir: {name}"),
        )
        .replace(
            "config-management-system",
            &format!("{}{FOREGROUND}", root.home),
        )
    };
    let own = |name: &str, value: &str| map(name, value).replace("default", &root.ns);
    root.push(&[
        ("top/ns.yaml", &object("v1", "Namespace", "name: $NS", "")),
        ("top/syncs.yaml", &(sync(&kept) + &sync(&removed))),
        (
            &format!("{kept}/a.yaml"),
            &(own("edited", "old") + &own("moved", "a")),
        ),
        (&format!("{removed}/a.yaml"), &own("deleted", "a")),
        ("namespace.yaml", ""),
        (
            "kustomization.yaml",
            "resources: [top/ns.yaml, top/syncs.yaml]",
        ),
    ]);
    let commit = root.repo.head();
    for name in [&root.name, &kept, &removed] {
        let pointer = "/status/lastSyncedCommit";
        root.cluster
            .wait_for("RootSync", &root.home, name, pointer, commit.as_str())
            .await?;
    }
    let shown = root.command(&["status"]).await.stdout;
    let headings: Vec<_> = shown
        .lines()
        .filter_map(|line| Some(line.split_once(": S")?.0))
        .collect();
    assert_eq!(
        headings,
        [
            root.name.clone(),
            format!("├─ {kept}"),
            format!("└─ {removed}")
        ]
    );
    let path = root.repo.path().to_string_lossy();
    root.command(&["diff", &path]).await.exits(0);

    let widget = object(
        &format!("{group}/v1"),
        "Widget",
        "name: a, namespace: $NS",
        "",
    );
    root.repo
        .write("top/syncs.yaml", sync(&kept) + &sync(&new))
        .write(
            &format!("{kept}/a.yaml"),
            own("edited", "new") + &root.fill(&widget),
        )
        .write(&format!("{new}/a.yaml"), crd(&group) + &own("moved", "a"));
    let report = root
        .command(&["diff", &path, "-o", "json"])
        .await
        .exits(1)
        .json();
    let expected = [
        format!("create CustomResourceDefinition widgets.{group}"),
        format!("create RootSync {new}"),
        "create Widget a".into(),
        "delete ConfigMap deleted".into(),
        format!("delete RootSync {removed}"),
        "update ConfigMap edited".into(),
        "update ConfigMap moved".into(),
    ];
    assert_eq!(changes(&report), expected, "{report:#}");
    let errors = items(&report["findings"])
        .iter()
        .map(|it| text(&it["severity"]));
    assert_eq!(errors.filter(|it| *it == "error").count(), 0, "{report:#}");
    Ok(())
}
