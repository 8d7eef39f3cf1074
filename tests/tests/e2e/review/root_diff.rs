//! `engine-root diff --base`.

use crate::review::fixture::{Platform, argo, changes, findings, items, object, tenant, text};

fn map(name: &str, value: &str) -> String {
    object(
        "v1",
        "ConfigMap",
        &format!("name: {name}, namespace: default"),
        &format!("data: {{key: {value}}}"),
    )
}

#[tokio::test]
async fn each_cluster_gets_its_own_changes_and_shared_ones_are_shown_once() {
    let clusters = ["east", "west"].map(|name| {
        object(
            "clusterregistry.k8s.io/v1alpha1",
            "Cluster",
            &format!("name: {name}"),
            "",
        )
    });
    let platform = Platform::with(&[
        ("clusters.yaml", &clusters.concat()),
        ("a.yaml", &map("a", "old")),
        ("b.yaml", &map("b", "b")),
    ]);
    assert!(
        platform
            .run("diff . --base HEAD")
            .await
            .exits(0)
            .stdout
            .contains("no changes")
    );

    let only_east =
        "name: c, namespace: default, annotations: {configsync.gke.io/cluster-name-selector: east}";
    platform
        .repo
        .write("a.yaml", map("a", "new"))
        .remove("b.yaml")
        .write("c.yaml", object("v1", "ConfigMap", only_east, ""));
    let report = platform
        .run("diff . --base HEAD -o json")
        .await
        .exits(1)
        .json();
    let expected = [
        "create ConfigMap c east",
        "delete ConfigMap b east",
        "delete ConfigMap b west",
        "update ConfigMap a east",
        "update ConfigMap a west",
    ];
    assert_eq!(changes(&report), expected);
    let shown = platform
        .run("diff . --base HEAD --allow-changes")
        .await
        .exits(0)
        .stdout;
    assert_eq!(
        shown.matches("-  key: old\n+  key: new\n").count(),
        1,
        "{shown}"
    );
    assert!(
        shown.contains("update ConfigMap default/a, 2 times") && !shown.contains("resource-id"),
        "{shown}"
    );
}

#[tokio::test]
async fn offboarding_holds_the_namespace_and_its_policies_but_withdraws_the_permissions() {
    let kept = "name: kept, namespace: default, \
        annotations: {client.lifecycle.config.k8s.io/deletion: detach}";
    let others: String = (0..60)
        .map(|index| map(&format!("map-{index}"), "a"))
        .collect();
    let platform = Platform::with(&[
        ("shop.yaml", &tenant("shop", "")),
        ("kept.yaml", &object("v1", "ConfigMap", kept, "")),
        ("others.yaml", &others),
    ]);
    platform.repo.remove("shop.yaml").remove("kept.yaml");
    let report = platform
        .run("diff . --base HEAD -o json")
        .await
        .exits(1)
        .json();
    let found = changes(&report);
    for expected in [
        "hold Namespace shop",
        "hold ResourceQuota tenant",
        "delete RoleBinding tandem:tenant-deployer",
        "release ConfigMap kept",
    ] {
        assert!(found.contains(&expected.into()), "{expected} in {found:#?}");
    }
    assert_eq!(findings(&report), ["warning TDM5921 shop.yaml:1"]);
}

#[tokio::test]
async fn what_widens_a_tenants_permissions_is_named_and_its_reverse_is_not() {
    let shop = |more: &str| tenant("shop", more);
    let beside = |api_version: &str, kind: &str, namespace: &str, body: &str| {
        shop("")
            + &object(
                api_version,
                kind,
                &format!("name: extra, namespace: {namespace}"),
                body,
            )
    };
    let role = |verbs: &str| {
        let rules = format!("rules: [{{apiGroups: [''], resources: [secrets], verbs: [{verbs}]}}]");
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "name: 'tandem:tenant-view'",
            &rules,
        )
    };
    let allow_all = |namespace| {
        beside(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            namespace,
            "spec: {ingress: [{}]}",
        )
    };
    let project = |spec: &str| argo("AppProject", "team", spec);
    let rbac = "rbac.authorization.k8s.io/v1";
    let team = shop("members: [{group: devs, role: edit}]");
    let outside = |role: &str, subject: &str| {
        let body = format!("roleRef: {{kind: {role}}}, subjects: [{{kind: {subject}}}]");
        team.clone()
            + &object(
                rbac,
                "RoleBinding",
                "name: extra, namespace: kube-system",
                &body,
            )
    };
    let admin = |subject: &str| outside("ClusterRole, name: cluster-admin", subject);
    let held = |verbs: &str| {
        let rules = format!("rules: [{{apiGroups: [''], resources: [pods], verbs: [{verbs}]}}]");
        outside("Role, name: pods", "Group, name: devs")
            + &object(rbac, "Role", "name: pods, namespace: kube-system", &rules)
    };
    let cases = [
        (
            admin("Group, name: ops"),
            admin("Group, name: devs"),
            "cluster-admin to Group devs",
        ),
        (
            team.clone(),
            admin("ServiceAccount, namespace: shop, name: a"),
            "to ServiceAccount shop/a",
        ),
        (
            team.clone(),
            admin("User, name: 'system:serviceaccount:shop:a'"),
            "to User system:serviceaccount:shop:a",
        ),
        (
            held("get"),
            held("get, delete"),
            "rules gain delete on pods",
        ),
        (
            shop(""),
            shop("").replace("cpu: 2", "cpu: 2500m"),
            "the quota on requests.cpu rises from 2 to 2500m",
        ),
        (
            shop(""),
            shop("repos: ['https://git.example.com/a']"),
            "spec.sourceRepos gains https://git.example.com/a",
        ),
        (
            shop(""),
            shop("podSecurity: baseline"),
            "its Pods may now be baseline",
        ),
        (
            shop(""),
            shop("members: [{user: ada, role: edit}]"),
            "grants ClusterRole tandem:tenant-edit to User ada",
        ),
        (
            allow_all("default"),
            allow_all("shop"),
            "spec.ingress lets more traffic through",
        ),
        (role("get"), role("'*'"), "rules gain * on secrets"),
        (
            project("namespaceResourceBlacklist: [{kind: Role}]"),
            project(""),
            "namespaceResourceBlacklist loses {kind: Role}",
        ),
        (
            project("namespaceResourceWhitelist: []"),
            project(""),
            "namespaceResourceWhitelist is removed",
        ),
    ];
    let platform = Platform::with(&[("a.yaml", "")]);
    for (narrow, wide, expected) in cases {
        for (base, head, widens) in [(&narrow, &wide, true), (&wide, &narrow, false)] {
            platform
                .repo
                .write("a.yaml", base)
                .write("round", format!("{expected}{widens}"))
                .commit("Base");
            platform.repo.write("a.yaml", head);
            let report = platform
                .run("diff . --base HEAD -o json")
                .await
                .exits(1)
                .json();
            let found: Vec<_> = items(&report["findings"])
                .iter()
                .map(|it| text(&it["message"]))
                .collect();
            assert!(
                if widens {
                    found.iter().any(|it| it.contains(expected))
                } else {
                    found.is_empty()
                },
                "{expected}: {found:?}"
            );
        }
    }
}

#[tokio::test]
async fn no_format_shows_a_secrets_value() {
    let secret = |name: &str, value: &str| {
        object(
            "v1",
            "Secret",
            &format!("name: {name}, namespace: default"),
            &format!("stringData: {{token: {value}}}"),
        )
    };
    let platform = Platform::with(&[(
        "a.yaml",
        &(secret("a", "hunter-one") + &secret("gone", "hunter-two")),
    )]);
    platform.repo.write(
        "a.yaml",
        secret("a", "hunter-three") + &secret("new", "hunter-four"),
    );
    for format in ["text", "json", "yaml", "markdown", "github"] {
        let output = platform
            .run(&format!("diff . --base HEAD -o {format}"))
            .await
            .exits(1);
        let shown = output.stdout + &output.stderr;
        assert!(
            !shown.contains("hunter") && !shown.contains("aHVudGVy"),
            "{shown}"
        );
        assert!(shown.contains("(changed)") || format == "github", "{shown}");
    }
}

#[tokio::test]
async fn a_broken_side_is_never_taken_for_an_empty_one() {
    let platform = Platform::with(&[("main/a.yaml", &map("a", "a"))]);
    platform
        .repo
        .write("main/a.yaml", "kind: [")
        .write("new/b.yaml", map("b", "b"));
    let report = platform
        .run("diff main --base HEAD -o json")
        .await
        .exits(1)
        .json();
    assert_eq!((findings(&report).len(), changes(&report).len()), (1, 0));
    assert_eq!(
        changes(
            &platform
                .run("diff new --base HEAD -o json")
                .await
                .exits(1)
                .json()
        ),
        ["create ConfigMap b"]
    );

    platform.repo.commit("Break it");
    platform.repo.write("main/a.yaml", map("a", "b"));
    let fixed = platform
        .run("diff main --base HEAD --allow-changes")
        .await
        .exits(0)
        .stdout;
    assert!(
        fixed.contains("HEAD does not render")
            && fixed.contains("main/a.yaml")
            && !fixed.contains("create"),
        "{fixed}"
    );
    assert!(
        platform
            .run("diff main --base nowhere")
            .await
            .exits(2)
            .stderr
            .contains("no revision nowhere")
    );
}

#[tokio::test]
async fn deletions_that_are_held_for_one_reason_give_one_warning() {
    let maps: String = (0..40)
        .map(|index| map(&format!("map-{index}"), "a"))
        .collect();
    let platform = Platform::with(&[("a.yaml", &map("a", "a")), ("maps.yaml", &maps)]);
    platform.repo.remove("maps.yaml");
    let report = platform
        .run("diff . --base HEAD -o json")
        .await
        .exits(1)
        .json();
    assert_eq!(
        (findings(&report).len(), &report["summary"]["hold"]),
        (1, &40.into()),
        "{report}"
    );
    assert!(
        text(&report["findings"][0]["message"]).starts_with("its deletion and 39 more wait"),
        "{report}"
    );
}
