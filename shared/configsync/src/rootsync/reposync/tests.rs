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
    assert!(config(&reposync(valid)).git.is_ok());
    let role = json!({"kind": "ClusterRole", "name": "view"});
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
        (json!({"typo": 1}), "spec.typo"),
    ] {
        let problems = config(&reposync(spec)).git.unwrap_err();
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

#[test]
fn a_charts_values_name_no_secret_of_the_reposyncs() {
    let sync = reposync(json!({
        "git": {"secretRef": {"name": "login"}, "caCertSecretRef": {"name": "ca"}},
        "helm": {"values": {"secretRef": {"name": "database"}}},
    }));
    assert_eq!(secret_names(&sync), ["ca", "login"]);
}
