//! `engine-tenant vet`, `render` and `diff`, on Applications that the platform declares.

use std::fs;

use tandem_tests::{
    git::Repo,
    platform::{Repos, checkout},
    sandbox::{Output, Program},
};

use crate::review::fixture::{
    Platform, argo, changes, findings, items, object, tenant, tenant_engine, text,
};

const SERVER: &str = "https://kubernetes.default.svc";

fn map(name: &str, value: &str) -> String {
    object(
        "v1",
        "ConfigMap",
        &format!("name: {name}"),
        &format!("data: {{key: {value}}}"),
    )
}

/// A Tenant whose apps `web` and `api` each have one ConfigMap, and its view of the platform.
struct Team {
    platform: Platform,
    repo: Repo,
    view: String,
}

impl Team {
    async fn new() -> Self {
        let roles = fs::read_to_string(checkout().join("platform-repo/guard/roles.yaml")).unwrap();
        let agent = object("v1", "ConfigMap", "name: agent, namespace: shop", "");
        let platform = Platform::with(&[("roles.yaml", &roles), ("agent.yaml", &agent)]);
        let repo = platform.git.repo("shop");
        repo.write("web/a.yaml", map("web", "a"))
            .write("api/a.yaml", map("api", "a"))
            .commit("Start");
        let apps = format!(
            "repos: ['{}']\n  apps: [{{name: web, path: web}}, {{name: api, path: api}}]",
            repo.url()
        );
        platform.repo.write("shop.yaml", tenant("shop", &apps));
        Self {
            view: platform.render("view", "--tenant shop").await,
            platform,
            repo,
        }
    }

    /// Runs a command on the checkout, as its developer would.
    async fn run(&self, arguments: &str) -> Output {
        tenant_engine(
            &self.repo,
            &format!(
                "{arguments} --platform {} --checkout {}=.",
                self.view,
                self.repo.url()
            ),
        )
        .await
    }
}

#[tokio::test]
async fn the_example_repositories_render_and_have_no_findings() -> anyhow::Result<()> {
    let repos = Repos::publish().await?;
    let platform = Program::root()
        .arg("render")
        .arg(repos.platform.path())
        .succeeds()
        .await;
    let run = |arguments: &[&str]| {
        Program::tenant()
            .args(arguments)
            .args(["--platform", "-"])
            .stdin(platform.clone())
    };
    assert_eq!(
        run(&["vet", "--strict"]).succeeds().await,
        "Checked 3 Applications on 1 cluster: no findings.\n"
    );
    assert!(
        run(&["vet", "--checkout", "."])
            .output()
            .await
            .exits(2)
            .stderr
            .contains("URL=DIR, with one of http")
    );
    let objects = run(&["render", "--project", "storefront"])
        .output()
        .await
        .exits(0)
        .objects();
    assert!(
        objects.len() == 3
            && objects
                .iter()
                .all(|object| object.namespace() == "tenant-storefront"),
        "{objects:?}"
    );
    Ok(())
}

#[tokio::test]
async fn the_commands_say_that_they_looked_nothing_up() {
    let team = Team::new().await;
    team.repo.write(
        "web/Chart.yaml",
        "{apiVersion: v2, name: web, version: 1.0.0}",
    );
    team.repo.write(
        "web/templates/a.yaml",
        map("web", "x{{ lookup `v1` `Secret` `shop` `db` | len }}"),
    );
    for command in ["render", "vet --strict", "diff"] {
        let Output { stdout, stderr, .. } = team.run(command).await;
        assert!(
            (stdout + &stderr).contains("nothing was looked up for the charts of web,"),
            "{command}"
        );
    }
}

#[tokio::test]
async fn a_developer_learns_before_pushing_what_the_platform_refuses() {
    let team = Team::new().await;
    team.run("vet --strict").await.exits(0);
    let role = |resource: &str| {
        let rules = format!("rules: [{{apiGroups: [''], resources: [{resource}], verbs: [get]}}]");
        object("rbac.authorization.k8s.io/v1", "Role", "name: b", &rules)
    };
    for (manifest, expected) in [
        (
            object("v1", "ResourceQuota", "name: tenant", ""),
            "error TDM5312 web/b.yaml:2",
        ),
        (map("agent", "a"), "error TDM5011 web/b.yaml:2"),
        (
            object("v1", "ConfigMap", "name: b, namespace: kube-system", ""),
            "error TDM5311 web/b.yaml:2",
        ),
        (
            "apiVersion: v1\nkind: Service\nmetadata: {name: b}\nspec:\n  port: 80\n".into(),
            "error TDM5901 web/b.yaml:5",
        ),
        (
            object("example.com/v1", "Widget", "name: b", ""),
            "error TDM5922 web/b.yaml:2",
        ),
        (
            object("v1", "Pod", "name: b", "spec: {containers: [{name: b}]}"),
            "error TDM5908 web/b.yaml:2",
        ),
        (
            role("nodes") + &role("pods").replace("name: b", "name: c"),
            "error TDM5922 web/b.yaml:2",
        ),
        (
            map("api", "b"),
            "error TDM3007 api/a.yaml:2, error TDM3007 web/b.yaml:2",
        ),
    ] {
        team.repo.write("web/b.yaml", &manifest);
        let report = team.run("vet --strict -o json").await.exits(1).json();
        assert_eq!(findings(&report).join(", "), expected, "{report}");
    }
    tenant_engine(
        &team.repo,
        &format!("vet --platform {} --checkout .", team.view),
    )
    .await
    .exits(1);
    assert_eq!(team.repo.polls(), 0);
}

#[tokio::test]
async fn a_fault_in_a_fetched_repository_names_it_and_one_in_the_platform_names_the_platforms_file()
{
    let team = Team::new().await;
    team.repo
        .write("web/b.yaml", map("agent", "a"))
        .commit("Take the platform's name");
    let misplaced = format!(
        "project: shop, source: {{repoURL: '{}', path: web}}, destination: {{server: '{SERVER}', \
         namespace: bank}}",
        team.repo.url()
    );
    team.platform
        .repo
        .write("astray.yaml", argo("Application", "astray", &misplaced));
    let platform = team.platform.render("all", "").await;
    let report = tenant_engine(
        &team.platform.repo,
        &format!("vet --platform {platform} -o json"),
    )
    .await
    .exits(1)
    .json();
    assert_eq!(
        findings(&report),
        ["error TDM5311 astray.yaml:2", "error TDM5011 web/b.yaml:2"]
    );
    assert_eq!(
        [0, 1].map(|index| text(&report["findings"][index]["repository"])),
        ["", &team.repo.url()]
    );
    let render = tenant_engine(
        &team.platform.repo,
        &format!("render --platform {platform}"),
    )
    .await
    .exits(1);
    assert!(
        render.stdout.is_empty() && render.stderr.contains("web/b.yaml:2"),
        "{render}"
    );
}

#[tokio::test]
async fn what_could_not_be_checked_never_passes() {
    let team = Team::new().await;
    let run = async |arguments: &str| {
        tenant_engine(&team.repo, &format!("{arguments} --platform {}", team.view)).await
    };
    assert!(
        run("vet --checkout https://git.example.com/typo=.")
            .await
            .exits(2)
            .stderr
            .contains("no Application reads")
    );
    assert!(
        run("vet --app wbe")
            .await
            .exits(2)
            .stderr
            .contains("no Application matches")
    );
    team.repo
        .write("web/b.YAML", map("b", "b"))
        .write("empty", "");
    assert_eq!(
        findings(&team.run("vet -o json").await.exits(0).json()),
        ["warning TDM5906 web/b.YAML:1"]
    );
    assert!(
        tenant_engine(&team.repo, "vet --platform empty")
            .await
            .exits(2)
            .stderr
            .contains("holds no objects")
    );
    let unexpanded = tenant_engine(&team.platform.repo, "vet --platform shop.yaml")
        .await
        .exits(2);
    assert!(
        unexpanded.stderr.contains("shop.yaml holds a Tenant"),
        "{unexpanded}"
    );
    team.repo.fail();
    assert!(run("vet").await.exits(2).stdout.contains("TDM2001"));
    assert!(!team.run("diff").await.exits(2).stdout.contains("delete"));
}

#[tokio::test]
async fn a_private_repository_is_read_with_the_secrets_of_a_second_platform_file() {
    let team = Team::new().await;
    team.repo.require_token("hunter");
    let metadata =
        "name: shop, namespace: argocd, labels: {argocd.argoproj.io/secret-type: repository}";
    let secret = object(
        "v1",
        "Secret",
        metadata,
        &format!(
            "stringData: {{url: '{}', username: ci, password: hunter}}",
            team.repo.url()
        ),
    );
    team.platform.repo.write("secret.yaml", secret);
    let masked = team.platform.render("all", "").await;
    let refused = tenant_engine(&team.platform.repo, &format!("vet --platform {masked}"))
        .await
        .exits(1);
    assert!(
        refused.stdout.contains("TDM2003") && team.repo.logins().is_empty(),
        "{refused}"
    );
    tenant_engine(
        &team.platform.repo,
        &format!("vet --platform {masked} --platform secret.yaml"),
    )
    .await
    .exits(0);
}

#[tokio::test]
async fn a_checkouts_diff_shows_each_objects_action_and_hides_secrets() {
    let team = Team::new().await;
    let guarded = |name: &str, option: &str| {
        object(
            "v1",
            "ConfigMap",
            &format!("name: {name}, annotations: {{argocd.argoproj.io/sync-options: {option}}}"),
            "",
        )
    };
    let old =
        map("gone", "a") + &guarded("kept", "Prune=false") + &guarded("asked", "Prune=confirm");
    team.repo.write("web/old.yaml", old).commit("Add more");
    team.run("diff").await.exits(0);
    let secret = object("v1", "Secret", "name: key", "stringData: {a: hunter}");
    team.repo
        .remove("web/old.yaml")
        .write("web/a.yaml", map("web", "b") + &secret);
    let expected = [
        "create Secret key",
        "delete ConfigMap gone",
        "hold ConfigMap asked",
        "release ConfigMap kept",
        "update ConfigMap web",
    ];
    for arguments in ["diff -o json", "diff --base HEAD -o json"] {
        let report = team.run(arguments).await.exits(1).json();
        assert_eq!(
            changes(&report),
            expected.map(|change| format!("{change} in-cluster"))
        );
        assert!(!report.to_string().contains("aHVudGVy"));
    }
    assert!(
        !team
            .run("render")
            .await
            .exits(0)
            .stdout
            .contains("aHVudGVy")
    );
    assert!(
        team.run("render --show-secrets")
            .await
            .exits(0)
            .stdout
            .contains("aHVudGVy")
    );

    team.repo.write("web/a.yaml", "kind: [");
    let broken = team.run("diff -o json").await.exits(1).json();
    assert_eq!(
        (findings(&broken).len(), changes(&broken).len()),
        (1, 0),
        "{broken}"
    );
}

#[tokio::test]
async fn a_platform_change_shows_the_apps_that_it_breaks_or_removes() {
    let team = Team::new().await;
    team.platform.repo.commit("Onboard the team");
    let smaller = format!(
        "repos: ['{}']\n  apps: [{{name: web, path: web}}]",
        team.repo.url()
    );
    team.platform
        .repo
        .write("shop.yaml", tenant("shop", &smaller));
    team.platform.repo.write(
        "agent.yaml",
        object("v1", "ConfigMap", "name: web, namespace: shop", ""),
    );
    let base = team.platform.render("base", "--revision HEAD").await;
    let head = team.platform.render("head", "").await;
    let diff = async |base: &str| {
        tenant_engine(
            &team.platform.repo,
            &format!("diff --platform {head} --base-platform {base} -o json"),
        )
        .await
    };
    let report = diff(&base).await.exits(1).json();
    assert_eq!(findings(&report), ["error TDM5011 web/a.yaml:2"]);
    assert_eq!(report["findings"][0]["places"][0]["application"], "web");
    assert_eq!(changes(&report), ["delete ConfigMap api in-cluster"]);
    assert_eq!(
        findings(&diff(&head).await.exits(0).json()),
        ["warning TDM5011 web/a.yaml:2"]
    );
}

#[tokio::test]
async fn an_application_that_delivers_a_project_and_its_applications_is_followed_down() {
    let platform = Platform::with(&[("a.yaml", "")]);
    let repo = platform.git.repo("apps");
    let project = |name: &str, namespace: &str| {
        argo(
            "AppProject",
            name,
            &format!(
                "sourceRepos: ['{}'], destinations: [{{server: '*', namespace: {namespace}}}]",
                repo.url()
            ),
        )
    };
    let app = |name: &str, namespace: &str| {
        let destination = format!("destination: {{server: '{SERVER}', namespace: {namespace}}}");
        argo(
            "Application",
            name,
            &format!(
                "project: {name}, source: {{repoURL: '{}', path: {name}}}, {destination}",
                repo.url()
            ),
        )
    };
    repo.write(
        "parent/all.yaml",
        app("child", "shop") + &project("child", "shop"),
    )
    .write("child/a.yaml", map("a", "a"))
    .commit("Start");
    platform.repo.write(
        "a.yaml",
        project("parent", "argocd") + &app("parent", "argocd"),
    );
    let run = async |arguments: &str| {
        tenant_engine(
            &repo,
            &format!(
                "{arguments} --platform {}",
                platform.repo.path().join("a.yaml").display()
            ),
        )
        .await
    };
    let objects = run("render --app child").await.exits(0).objects();
    assert_eq!(
        objects
            .iter()
            .map(|object| object.id().to_string())
            .collect::<Vec<_>>(),
        ["ConfigMap shop/a"]
    );

    repo.write("parent/all.yaml", "kind: [");
    let report = run(&format!("diff --checkout {}=. -o json", repo.url()))
        .await
        .exits(1)
        .json();
    assert!(items(&report["changes"]).is_empty(), "{report}");
}

#[tokio::test]
async fn a_secrets_misspelt_field_is_named_and_its_value_is_not() {
    let team = Team::new().await;
    team.repo.write(
        "web/b.yaml",
        object("v1", "Secret", "name: key", "stringdata: {a: hunter2}"),
    );
    for command in ["diff --base HEAD -o markdown", "render", "vet"] {
        let output = team.run(command).await;
        let shown = output.stdout + &output.stderr;
        assert!(
            shown.contains("stringdata") && !shown.contains("hunter2"),
            "{command}: {shown}"
        );
    }
}
