use super::*;

const REPO: &str = "https://git.example.com/shop/app.git";

fn reposync(mut spec: Value) -> Object {
    for (field, value) in [("repo", REPO), ("auth", "none")] {
        if spec["git"][field].is_null() {
            spec["git"][field] = value.into();
        }
    }
    Object(json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec}))
}

#[test]
fn accounts_have_config_syncs_names() {
    assert_eq!(account("shop", "repo-sync"), "ns-reconciler-shop");
    assert_eq!(account("shop", "web"), "ns-reconciler-shop-web-3");
}

#[test]
fn a_field_that_would_reach_beyond_the_namespace_is_refused_by_name() {
    let valid = json!({"sourceRepos": ["oci://registry.example.com/charts"]});
    assert!(config(&reposync(valid)).source.is_ok());
    let role = json!({"kind": "ClusterRole", "name": "view"});
    let chart = |field: &str, value: &str| {
        let mut helm = json!({"repo": "https://example.com", "chart": "db", "auth": "none"});
        helm[field] = value.into();
        json!({"sourceType": "helm", "helm": helm})
    };
    for (spec, named) in [
        (json!({"override": {"roleRefs": [role]}}), "roleRefs"),
        (json!({"notify": [{"url": REPO}]}), "spec.notify"),
        (json!({"git": {"auth": "gcenode"}}), "spec.git.auth"),
        (json!({"git": {"auth": "gcpserviceaccount"}}), "git.auth"),
        (json!({"git": {"repo": "/cache/git"}}), "spec.git.repo"),
        (json!({"git": {"repo": "file:///cache"}}), "spec.git.repo"),
        (json!({"git": {"period": "5ms"}}), "spec.git.period"),
        (json!({"sourceRepos": ["*"]}), "spec.sourceRepos"),
        (json!({"sourceRepos": ["/cache"]}), "spec.sourceRepos"),
        (json!({"sourceRepos": REPO}), "spec.sourceRepos"),
        (chart("auth", "k8sserviceaccount"), "spec.helm.auth"),
        (chart("deployNamespace", "bank"), "helm.deployNamespace"),
        (json!({"typo": 1}), "spec.typo"),
    ] {
        let problems = config(&reposync(spec)).source.unwrap_err();
        assert!(
            problems.len() == 1 && problems[0].message.contains(named),
            "{problems:?}"
        );
    }
}

#[test]
fn only_its_own_repository_and_what_is_under_a_listed_address_may_be_fetched() {
    let listed = ["https://git.example.com/bases/", "oci://example.com/charts"];
    let allowed = AllowedRepos::of(&reposync(json!({"sourceRepos": listed})));
    for (url, expected) in [
        ("https://git.example.com/shop/app", true),
        ("https://git.example.com/bases/web.git", true),
        ("oci://example.com/charts/redis", true),
        ("https://example.com/charts/redis", false),
        ("https://git.example.com/shop/app-secrets", false),
        ("https://git.example.com/bases/../bank", false),
        ("https://git.example.com/bases/..%2Fbank", false),
        ("https://git.example.com@example.org/bases", false),
        ("http://git.example.com/bases/web", false),
        ("file:///cache/git", false),
    ] {
        assert_eq!(allowed.permit(url).is_ok(), expected, "{url}");
    }
}
