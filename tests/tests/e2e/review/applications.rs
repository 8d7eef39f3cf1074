//! What an Application's own settings and its objects' annotations mean for a review.

use serde_json::Value;
use tandem_tests::{git::Repo, sandbox::Output};

use crate::review::fixture::{
    Platform, argo, changes, findings, items, object, tenant_engine, text,
};

const SERVER: &str = "https://kubernetes.default.svc";

/// A project that may write in `shop` and define kinds, and its repository.
struct Shop {
    platform: Platform,
    repo: Repo,
}

fn map(name: &str, annotations: &str) -> String {
    object(
        "v1",
        "ConfigMap",
        &format!("name: {name}, annotations: {{{annotations}}}"),
        "",
    )
}

impl Shop {
    fn new(files: &[(&str, &str)]) -> Self {
        let platform = Platform::with(&[("apps.yaml", "")]);
        let repo = platform.git.repo("shop");
        files
            .iter()
            .fold(&repo, |repo, (path, text)| repo.write(path, text))
            .commit("Start");
        let shop = Self { platform, repo };
        shop.permit("");
        shop
    }

    fn permit(&self, more: &str) {
        let spec = format!(
            "sourceRepos: ['{}'], destinations: [{{server: '{SERVER}', namespace: shop}}], \
             clusterResourceWhitelist: [{{group: apiextensions.k8s.io, kind: '*'}}], {more}",
            self.repo.url()
        );
        self.platform
            .repo
            .write("project.yaml", argo("AppProject", "shop", &spec));
    }

    /// Lets the project write anything, in the engine's namespace too.
    fn trust(&self) {
        let places = ["shop", "argocd"]
            .map(|it| format!("{{server: '{SERVER}', namespace: {it}}}"))
            .join(", ");
        let spec = format!(
            "sourceRepos: ['{}'], destinations: [{places}], clusterResourceWhitelist: [{{group: \
             '*', kind: '*'}}]",
            self.repo.url()
        );
        self.platform
            .repo
            .write("project.yaml", argo("AppProject", "shop", &spec));
    }

    /// It syncs the folder of its own name, and its objects are deleted with it.
    fn app(&self, name: &str, revision: &str, policy: &str) -> String {
        let spec = format!(
            "project: shop, source: {{repoURL: '{}', path: {name}, targetRevision: {revision}}}, \
             destination: {{server: '{SERVER}', namespace: shop}}, syncPolicy: {{automated: \
             {{prune: true}}, {policy}}}",
            self.repo.url()
        );
        argo("Application", name, &spec).replace(
            "argocd}",
            "argocd, finalizers: [resources-finalizer.argocd.argoproj.io]}",
        )
    }

    fn declare(&self, apps: &str) -> &Repo {
        self.platform.repo.write("apps.yaml", apps)
    }

    /// `revision` is empty, or `#` and the one that the checkout stands for.
    async fn run(&self, command: &str, revision: &str) -> Output {
        let head = self.platform.render("head", "").await;
        let flags = format!(
            "--platform {head} --checkout {}{revision}=. -o json",
            self.repo.url()
        );
        tenant_engine(&self.repo, &format!("{command} {flags}")).await
    }

    async fn diff(&self) -> Value {
        let base = self.platform.render("base", "--revision HEAD").await;
        self.run(&format!("diff --base HEAD --base-platform {base}"), "")
            .await
            .exits(1)
            .json()
    }
}

#[tokio::test]
async fn a_checkout_can_stand_for_one_branch_and_leave_a_pinned_app_alone() {
    let shop = Shop::new(&[
        ("dev/a.yaml", &map("dev", "")),
        ("prod/a.yaml", &map("prod", "")),
    ]);
    let release = shop.repo.write("notes", "").commit("Release");
    shop.declare(&(shop.app("dev", "HEAD", "") + &shop.app("prod", &format!("'{release}'"), "")));
    shop.repo
        .write("dev/a.yaml", map("dev", "a: b"))
        .write("prod/a.yaml", map("prod", "a: b"));

    let all = shop.run("diff", "").await.exits(1).json();
    assert!(
        changes(&all).len() == 2 && text(&all["notes"][0]).contains("#REV=DIR"),
        "{all}"
    );
    let one = shop.run("diff", "#HEAD").await.exits(1).json();
    assert_eq!(
        (changes(&one), items(&one["notes"]).len()),
        (vec!["update ConfigMap dev in-cluster".into()], 0)
    );
    assert!(
        shop.run("vet", "#mian")
            .await
            .exits(2)
            .stderr
            .contains("#HEAD")
    );
}

#[tokio::test]
async fn a_kustomized_objects_fault_names_the_base_or_patch_and_its_line() {
    let service = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec:\n";
    let shop = Shop::new(&[
        ("base/kustomization.yaml", "resources: [service.yaml]"),
        (
            "base/service.yaml",
            &format!("{service}  type: ClusterIP\n  prots: [{{port: 80}}]\n"),
        ),
        (
            "web/kustomization.yaml",
            "{resources: [../base], namePrefix: prod-, patches: [{path: patch.yaml}]}",
        ),
        (
            "web/patch.yaml",
            &format!("{service}  sessionAffinity: 1\n"),
        ),
    ]);
    shop.declare(&shop.app("web", "HEAD", ""));
    let report = shop.run("vet", "").await.exits(1).json();
    assert_eq!(
        findings(&report),
        [
            "error TDM5901 base/service.yaml:6",
            "error TDM5902 web/patch.yaml:5"
        ]
    );
}

#[tokio::test]
async fn sync_options_that_do_less_than_they_seem_to_are_pointed_out() {
    let options = |list: &str| format!("argocd.argoproj.io/sync-options: '{list}'");
    let waived = format!(
        "{}, tandem.gitops/vet-ignore: TDM5916",
        options("Prune=false")
    );
    let maps = map("a", &options("Prune=false"))
        + &map("b", &options("Prune=false,Delete=false"))
        + &map("c", &waived);
    let shop = Shop::new(&[("web/a.yaml", &maps)]);
    let create = "syncOptions: [CreateNamespace=true]";
    let label = "managedNamespaceMetadata: {labels: {a: b}}";
    let namespace = object("v1", "Namespace", "name: shop", "");
    for (policy, beside, expected) in [
        (
            create.to_owned(),
            "",
            &[
                "warning TDM5905 apps.yaml:2",
                "warning TDM5916 web/a.yaml:2",
            ][..],
        ),
        (
            create.to_owned(),
            &namespace,
            &["warning TDM5916 web/a.yaml:2"],
        ),
        (
            format!("{create}, {label}"),
            &namespace,
            &["error TDM5312 apps.yaml:2", "warning TDM5916 web/a.yaml:2"],
        ),
    ] {
        shop.declare(&(shop.app("web", "HEAD", &policy) + beside));
        assert_eq!(
            findings(&shop.run("vet", "").await.json()),
            expected,
            "{policy}"
        );
    }
}

#[tokio::test]
async fn diff_shows_the_hooks_that_run_again_and_what_the_controller_would_not_delete() {
    let spec = "spec: {group: example.com, scope: Namespaced, \
        names: {kind: Widget, plural: widgets}, versions: [{name: v1}]}";
    let crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "name: widgets.example.com",
        spec,
    );
    let hooks = map("before", "argocd.argoproj.io/hook: PreSync")
        + &map("last", "argocd.argoproj.io/hook: PostDelete");
    let shop = Shop::new(&[
        ("web/hooks.yaml", &hooks),
        (
            "web/a.yaml",
            &(map("web", "") + &object("v1", "ServiceAccount", "name: web", "")),
        ),
        (
            "calm/hooks.yaml",
            &map("calm", "argocd.argoproj.io/hook: PreSync"),
        ),
        ("kinds/a.yaml", &(crd + &map("kinds", ""))),
    ]);
    let staying = shop.app("web", "HEAD", "") + &shop.app("calm", "HEAD", "");
    shop.declare(&(shop.app("kinds", "HEAD", "") + &staying))
        .commit("Add the apps");
    shop.declare(&staying);
    shop.permit("namespaceResourceBlacklist: [{group: '', kind: ServiceAccount}]");
    shop.repo.write("web/a.yaml", map("web", "a: b"));
    let expected = [
        "create ConfigMap before",
        "delete ConfigMap kinds",
        "release CustomResourceDefinition widgets.example.com",
        "release ServiceAccount web",
        "update ConfigMap web",
    ];
    assert_eq!(
        changes(&shop.diff().await),
        expected.map(|change| format!("{change} in-cluster"))
    );
}

#[tokio::test]
async fn a_team_checks_its_share_of_a_set_that_serves_many_teams() {
    let shop = Shop::new(&[
        ("web/a.yaml", &map("a", "")),
        ("teams/shop/x", ""),
        ("teams/bank/x", ""),
    ]);
    let set = |name: &str, generator: &str, project: &str| {
        let template = format!(
            "metadata: {{name: '{name}-{project}'}}, spec: {{project: '{project}', source: \
             {{repoURL: '{}', path: {name}}}, destination: {{server: '{SERVER}', namespace: \
             '{project}'}}}}",
            shop.repo.url()
        );
        argo(
            "ApplicationSet",
            name,
            &format!("generators: [{{{generator}}}], template: {{{template}}}"),
        )
    };
    let folders = format!(
        "git: {{repoURL: '{}', revision: HEAD, directories: [{{path: 'teams/*'}}]}}",
        shop.repo.url()
    );
    let sets = [
        set(
            "web",
            "list: {elements: [{team: shop}, {team: vault}]}",
            "{{team}}",
        ),
        set("api", &folders, "{{path.basename}}"),
        set("ops", "list: {elements: [{site: vault}]}", "ops-{{site}}"),
    ];
    shop.declare(&sets.concat());
    shop.repo.write(
        "api/a.yaml",
        object("v1", "ConfigMap", "name: b, namespace: bank", ""),
    );
    assert!(
        !shop
            .platform
            .run("render . --tenant shop")
            .await
            .exits(0)
            .stdout
            .contains("vault")
    );
    let view = shop.platform.render("view", "--tenant shop").await;
    let arguments = format!(
        "vet --platform {view} --checkout {}=. -o json",
        shop.repo.url()
    );
    let report = tenant_engine(&shop.repo, &arguments).await.exits(1).json();
    assert_eq!(findings(&report), ["error TDM5311 api/a.yaml:2"]);
    assert!(
        text(&report["notes"][0]).contains("argocd/api gives 1 Application to projects outside"),
        "{report}"
    );
}

#[tokio::test]
async fn what_holds_data_or_other_objects_is_not_shown_as_pruned() {
    let claim = |name: &str, more: &str| {
        object(
            "v1",
            "PersistentVolumeClaim",
            &format!("name: {name}, {more}"),
            "",
        )
    };
    let allowed = "annotations: {tandem.gitops/deletion: allowed}";
    let spec = "spec: {group: example.com, scope: Namespaced, \
        names: {kind: Widget, plural: widgets}, versions: [{name: v1}]}";
    let crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("name: widgets.example.com, {allowed}"),
        spec,
    );
    let shop = Shop::new(&[
        (
            "web/old.yaml",
            &(claim("data", "") + &claim("cache", allowed) + &crd),
        ),
        (
            "web/a.yaml",
            &object("example.com/v1", "Widget", "name: a", ""),
        ),
    ]);
    shop.declare(&shop.app("web", "HEAD", ""))
        .commit("Add the app");
    shop.repo.remove("web/old.yaml");
    let expected = [
        "delete PersistentVolumeClaim cache",
        "hold PersistentVolumeClaim data",
        "release CustomResourceDefinition widgets.example.com",
    ];
    assert_eq!(
        changes(&shop.diff().await),
        expected.map(|change| format!("{change} in-cluster"))
    );
}

#[tokio::test]
async fn the_options_after_the_change_decide_what_is_pruned() {
    for (before, after, action) in [
        ("false", "true", "delete"),
        ("true", "false", "release"),
        ("true", "confirm", "hold"),
    ] {
        let shop = Shop::new(&[
            ("web/a.yaml", &map("a", "")),
            ("web/old.yaml", &map("old", "")),
        ]);
        let app = |prune: &str| shop.app("web", "HEAD", &format!("syncOptions: [Prune={prune}]"));
        shop.declare(&app(before)).commit("Add the app");
        shop.declare(&app(after));
        shop.repo.remove("web/old.yaml");
        assert_eq!(
            changes(&shop.diff().await),
            [format!("{action} ConfigMap old in-cluster")]
        );
    }
}

#[tokio::test]
async fn a_namespace_stays_with_what_an_application_still_has_in_it() {
    let namespace = object(
        "v1",
        "Namespace",
        "name: shop, annotations: {tandem.gitops/deletion: allowed}",
        "",
    );
    let claim = object("v1", "PersistentVolumeClaim", "name: data", "");
    let kept = map(
        "kept",
        "argocd.argoproj.io/sync-options: 'Prune=false,Delete=false'",
    );
    let role = |name: &str| {
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            &format!("name: {name}"),
            "",
        )
    };
    for (file, inside, user_stays, expected) in [
        ("web/inside.yaml", &claim, true, "hold"),
        ("user/inside.yaml", &claim, true, "release"),
        ("user/inside.yaml", &kept, true, "release"),
        ("user/inside.yaml", &kept, false, "release"),
    ] {
        let web = role("web");
        let user = role("user");
        let shop = Shop::new(&[
            ("web/a.yaml", &web),
            ("web/ns.yaml", &namespace),
            ("user/a.yaml", &user),
            (file, inside),
        ]);
        shop.trust();
        let web = shop.app("web", "HEAD", "");
        let user = shop.app("user", "HEAD", "");
        shop.declare(&(web.clone() + &user)).commit("Add the apps");
        shop.declare(&(web + if user_stays { &user } else { "" }));
        shop.repo.remove("web/ns.yaml").remove(file);
        let changes = changes(&shop.diff().await);
        assert!(
            changes.contains(&format!("{expected} Namespace shop in-cluster")),
            "{file}: {changes:?}"
        );
    }
}

#[tokio::test]
async fn a_childs_objects_are_deleted_only_if_its_parent_deletes_it() {
    for (prune, expected) in [
        (
            "true",
            &["delete Application child", "delete ConfigMap a"][..],
        ),
        ("confirm", &["hold Application child", "hold ConfigMap a"]),
        ("false", &["release Application child"]),
    ] {
        let shop = Shop::new(&[
            ("child/a.yaml", &map("a", "")),
            ("parent/b.yaml", &map("b", "")),
        ]);
        shop.trust();
        shop.repo
            .write("parent/child.yaml", shop.app("child", "HEAD", ""))
            .commit("Add a child");
        shop.declare(&shop.app("parent", "HEAD", &format!("syncOptions: [Prune={prune}]")))
            .commit("Add the parent");
        shop.repo.remove("parent/child.yaml");
        let expected: Vec<_> = expected
            .iter()
            .map(|change| format!("{change} in-cluster"))
            .collect();
        assert_eq!(changes(&shop.diff().await), expected);
    }
}

#[tokio::test]
async fn a_namespace_is_deleted_with_a_pruned_child_only_if_that_cascades() {
    for (options, action) in [("Delete=true", "delete"), ("Delete=false", "release")] {
        let shop = Shop::new(&[(
            "parent/b.yaml",
            &object("v1", "ConfigMap", "name: b, namespace: argocd", ""),
        )]);
        let namespace = object(
            "v1",
            "Namespace",
            "name: shop, annotations: {tandem.gitops/deletion: allowed}",
            "",
        );
        shop.trust();
        shop.repo.write(
            "child/a.yaml",
            map("a", &format!("argocd.argoproj.io/sync-options: {options}")),
        );
        shop.repo
            .write(
                "parent/old.yaml",
                shop.app("child", "HEAD", "") + &namespace,
            )
            .commit("Add a child");
        shop.declare(&shop.app("parent", "HEAD", ""))
            .commit("Add the parent");
        shop.repo.remove("parent/old.yaml");
        let found = changes(&shop.diff().await);
        assert!(
            found.contains(&format!("{action} Namespace shop in-cluster")),
            "{found:?}"
        );
    }
}
