use serde_json::{Value, json};

use super::*;

fn secret(kind: &str, keys: Value) -> Value {
    json!({
        "kind": "Secret",
        "metadata": {"name": "s", "labels": {TYPE_LABEL: kind}},
        "stringData": keys,
    })
}

fn repositories(objects: impl IntoIterator<Item = Value>) -> Repositories {
    Repositories::parse(
        &objects
            .into_iter()
            .map(|object| Arc::new(Object(object)))
            .collect::<Vec<_>>(),
    )
    .0
}

fn url(text: &str) -> RepoUrl {
    RepoUrl::parse(text).unwrap()
}

#[test]
fn a_project_gets_the_closest_credential_that_it_is_entitled_to() {
    let all = repositories([
        secret(
            TEMPLATE,
            json!({"url": "https://example.com", "password": "host"}),
        ),
        secret(
            TEMPLATE,
            json!({"url": "https://example.com/shop/", "password": "group\n"}),
        ),
        secret(
            TEMPLATE,
            json!({"url": "https://example.com/hr", "password": "hr", "project": "hr"}),
        ),
        secret(
            REPOSITORY,
            json!({"url": "https://example.com/shop/web", "password": "shared"}),
        ),
        secret(
            REPOSITORY,
            json!({
                "url": "https://example.com/shop/web.git",
                "password": "own",
                "project": "shop",
            }),
        ),
        secret(
            REPOSITORY,
            json!({"url": "https://example.com/shop/api", "insecure": "true"}),
        ),
        secret(
            "cluster",
            json!({"url": "https://example.org/web", "password": "cluster"}),
        ),
    ]);
    for (address, project, expected) in [
        ("https://example.com/shop/web", Some("shop"), "own"),
        ("https://example.com/shop/web", Some("hr"), "shared"),
        ("https://example.com/shop/web", None, "shared"),
        ("https://example.com/shop/api", None, "group"),
        ("https://example.com/shopping/api", None, "host"),
        ("https://example.com/hr/pay", Some("hr"), "hr"),
        ("https://example.com/hr/pay", Some("shop"), "host"),
        ("http://example.com/shop/web", Some("shop"), ""),
        ("https://example.com.example.org/shop/web", Some("shop"), ""),
        ("https://example.org/web", None, ""),
    ] {
        assert_eq!(
            all.access(&url(address), project, &|_| true)
                .unwrap()
                .password,
            expected,
            "{address} for {project:?}"
        );
    }
}

#[test]
fn a_projects_own_secret_cannot_change_how_a_shared_credential_is_sent() {
    let own = |name: &str, password: &str| {
        let url = format!("https://example.com/{name}");
        let proxy = "http://proxy.example.org";
        secret(
            REPOSITORY,
            json!({
                "url": url,
                "project": "shop",
                "insecure": "true",
                "proxy": proxy,
                "password": password,
            }),
        )
    };
    let shared = secret(
        TEMPLATE,
        json!({"url": "https://example.com", "password": "host"}),
    );
    let all = repositories([shared, own("borrows", ""), own("brings", "own")]);
    for (name, expected) in [
        ("borrows", ("host", true, false, false)),
        ("brings", ("own", false, true, true)),
    ] {
        let access = all
            .access(
                &url(&format!("https://example.com/{name}")),
                Some("shop"),
                &|_| true,
            )
            .unwrap();
        assert_eq!(
            (
                &*access.password,
                access.is_shared,
                access.insecure,
                !access.proxy.is_empty()
            ),
            expected
        );
    }
}

#[test]
fn a_registrys_secret_serves_what_is_below_it_for_those_who_may_use_it() {
    let all = repositories([
        secret(
            REPOSITORY,
            json!({"url": "example.com/acme", "password": "acme"}),
        ),
        secret(
            REPOSITORY,
            json!({"url": "oci://example.com/acme/deep/", "password": "deep"}),
        ),
        secret(
            REPOSITORY,
            json!({"url": "example.com/hr", "password": "hr", "project": "hr"}),
        ),
        secret(
            REPOSITORY,
            json!({"url": "example.com/closed", "password": "closed"}),
        ),
        secret(
            REPOSITORY,
            json!({"url": "example.com/acme/own", "proxy": "http://proxy", "project": "hr"}),
        ),
        secret(
            REPOSITORY,
            json!({"url": "https://example.com/acme", "password": "https"}),
        ),
        secret(
            TEMPLATE,
            json!({"url": "example.com/acme/templated", "password": "template"}),
        ),
    ]);
    for (address, project, expected) in [
        ("oci://example.com/acme", "shop", ("acme", false)),
        ("oci://example.com/acme/charts", "shop", ("acme", true)),
        ("oci://example.com/acme/deep/er", "shop", ("deep", true)),
        (
            "oci://example.com/acme/templated/a",
            "shop",
            ("template", true),
        ),
        ("oci://example.com/acme/own", "hr", ("acme", true)),
        ("oci://example.com/hr/pay", "hr", ("hr", false)),
        ("oci://example.com/hr/pay", "shop", ("", false)),
        ("oci://example.com/closed/open", "shop", ("", false)),
        ("oci://example.com/acme-rival", "shop", ("", false)),
        ("oci://example.com:5000/acme/charts", "shop", ("", false)),
        ("oci://example.com", "shop", ("", false)),
        ("https://example.com/acme/charts", "shop", ("", false)),
    ] {
        let access = all
            .access(&url(address), Some(project), &|url| {
                !url.normalised().ends_with("closed")
            })
            .unwrap();
        assert_eq!(
            ((&*access.password, access.is_shared), &*access.proxy),
            (expected, ""),
            "{address} for {project}"
        );
    }
}

#[test]
fn host_keys_and_certificates_go_to_the_remotes_that_need_them() {
    let config =
        |name, data| json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let all = repositories([
        secret(
            TEMPLATE,
            json!({"url": "git@example.com:shop", "sshPrivateKey": "key"}),
        ),
        secret(
            REPOSITORY,
            json!({
                "url": "example.com/charts",
                "name": "stable",
                "password": "oci",
                "project": "shop",
            }),
        ),
        config(KNOWN_HOSTS, json!({"ssh_known_hosts": "hosts"})),
        config(CERTIFICATES, json!({"example.com": "pem"})),
    ]);
    let remote = |address| all.remote(&url(address), None).unwrap();
    let ssh = Auth::Ssh {
        key: "key\n".into(),
        host_keys: HostKeys::Known("hosts".into()),
    };
    assert_eq!(remote("ssh://git@example.com/shop/web").auth, ssh);
    assert_eq!(
        remote("https://example.com:8443/web").tls.ca.as_deref(),
        Some("pem\n")
    );
    assert_eq!(remote("https://example.org/web").tls.ca, None);
    assert_eq!(
        all.access(&url("oci://example.com/charts"), Some("shop"), &|_| true)
            .unwrap()
            .password,
        "oci"
    );
    assert_eq!(
        all.named("stable", Some("shop")).map(RepoUrl::fetch_url),
        Some("oci://example.com/charts")
    );
    assert_eq!(all.named("stable", Some("hr")), None);
}

#[test]
fn an_unsupported_key_is_named_without_its_value() {
    for key in [
        "githubAppID",
        "gcpServiceAccountKey",
        "insecure",
        "tlsClientCertKey",
    ] {
        let all = repositories([secret(
            REPOSITORY,
            json!({"url": "https://example.com/web", key: "marker"}),
        )]);
        let message = all
            .remote(&url("https://example.com/web"), None)
            .unwrap_err()
            .message;
        assert!(
            message.contains(key) && !message.contains("marker"),
            "{message}"
        );
        assert!(all.remote(&url("https://example.com/other"), None).is_ok());
    }
}
