//! Charts from repositories and registries, as sources and as dependencies.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde_json::json;
use tandem_manifest::{Problem, code};
use tandem_source::{
    Tree,
    render::{Access, ChartName, MAX_CHART_BYTES, NoRemotes, Remotes, Request},
};
use tandem_tests::{
    git::GitServer,
    sandbox::{Mock, Reply},
};

use crate::render::{
    fixture::{Fixture, Policy, names, object, refused},
    servers::{ChartRepository, LOGIN, Registry, archive, package},
};

const VERSIONS: &[&str] = &["1.2.0", "1.10.1+build.5", "2.0.0", "1.2.7", "3.0.0-rc.1"];

async fn version(fixture: &Fixture, repository: &str, range: &str) -> Result<String, Problem> {
    Ok(fixture.pull(repository, range, false).await?.version)
}

async fn failure(fixture: &Fixture, repository: &str, range: &str) -> String {
    version(fixture, repository, range)
        .await
        .unwrap_err()
        .to_string()
}

#[tokio::test]
async fn a_range_means_the_newest_version_in_a_repository_or_a_registry() {
    let mut fixture = Fixture::new();
    let charts = ChartRepository::start(VERSIONS);
    let registry = Registry::start(VERSIONS);
    let ranges = [
        ("", "2.0.0"),
        ("1.2.0", "1.2.0"),
        ("1.2", "1.2.7"),
        ("1.x", "1.10.1+build.5"),
        ("1.10.1+build.5", "1.10.1+build.5"),
        (">=1.0.0, <1.3.0", "1.2.7"),
        (">2.0.0-0", "3.0.0-rc.1"),
    ];
    for repository in [
        charts.url(),
        registry.host(),
        format!("oci://{}", registry.host()),
    ] {
        fixture.allow(Policy::below(&repository));
        for (range, expected) in ranges {
            assert_eq!(
                version(&fixture, &repository, range).await.as_deref(),
                Ok(expected),
                "{repository} {range}"
            );
        }
        assert!(
            failure(&fixture, &repository, "^4")
                .await
                .contains("the newest is 2.0.0")
        );
        let chart = fixture.pull(&repository, "~1.2", false).await.unwrap();
        let request = Request {
            tree: chart.tree,
            ..fixture.request("", json!({"helm": {"valueFiles": ["large.yaml"]}}))
        };
        let shown = object(&fixture.render(request).await, "web-db");
        assert_eq!(
            (&shown["version"], &shown["values"]),
            (&json!("1.2.7"), &json!({"size": 9}))
        );
    }
    assert!(
        registry
            .storage
            .received()
            .iter()
            .all(|request| request.header("authorization").is_empty())
    );
}

#[tokio::test]
async fn a_download_is_reused_only_while_fresh_and_by_those_who_could_make_it() {
    let mut fixture = Fixture::new();
    let charts = ChartRepository::start(&["1.0.0"]);
    fixture.caller.max_age = Duration::MAX;
    fixture.allow(Policy::below(&charts.url()));
    assert_eq!(
        version(&fixture, &charts.url(), "*").await.unwrap(),
        "1.0.0"
    );
    charts.publish(&["1.0.0", "1.1.0"]);
    assert_eq!(
        version(&fixture, &charts.url(), "*").await.unwrap(),
        "1.0.0"
    );
    assert_eq!(charts.0.received().len(), 2);

    fixture.allow(Policy::default());
    assert_eq!(
        version(&fixture, &charts.url(), "*")
            .await
            .unwrap_err()
            .code,
        code::REMOTE_REFUSED
    );
    fixture.allow(Policy {
        access: Access::default(),
        ..Policy::below(&charts.url())
    });
    assert!(
        failure(&fixture, &charts.url(), "*")
            .await
            .contains("401 Unauthorized; check the repository's credentials")
    );
    fixture.allow(Policy::below(&charts.url()));
    fixture.caller.max_age = Duration::ZERO;
    assert_eq!(
        version(&fixture, &charts.url(), "*").await.unwrap(),
        "1.1.0"
    );
}

#[tokio::test]
async fn credentials_reach_another_host_only_if_passed() {
    let mut fixture = Fixture::new();
    let index = Mock::start();
    let files = Mock::start();
    let entries =
        json!({"entries": {"db": [{"version": "1.0.0", "urls": [files.url("/db.tgz")]}]}});
    index.answer(move |_| Reply::json(&entries));
    files.answer(|_| Reply::status(200).body(package("1.0.0")));
    fixture.allow(Policy::below(&index.url("")));
    fixture.caller.max_age = Duration::ZERO;
    for pass in [false, true] {
        fixture.pull(&index.url(""), "", pass).await.unwrap();
    }
    assert_eq!(
        files
            .received()
            .iter()
            .map(|request| request.header("authorization"))
            .collect::<Vec<_>>(),
        ["", LOGIN]
    );
}

#[tokio::test]
async fn a_shared_credential_goes_only_where_the_project_may_read() {
    let mut fixture = Fixture::new();
    let host = Mock::start();
    let other = Mock::start();
    other.answer(|_| Reply::status(200).body(package("1.0.0")));
    let shared = |prefix: &str| {
        let policy = Policy::below(prefix);
        Policy {
            access: Access {
                is_shared: true,
                ..policy.access
            },
            ..policy
        }
    };
    fixture.allow(shared(&host.url("/shop/")));
    fixture.caller.max_age = Duration::ZERO;
    for (address, expected) in [
        ("db.tgz".into(), LOGIN),
        ("../files/db.tgz".into(), LOGIN),
        ("../../bank/db.tgz".into(), ""),
        ("..%2f..%2fbank/db.tgz".into(), ""),
        (other.url("/db.tgz"), ""),
    ] {
        let entries = json!({"entries": {"db": [{"version": "1.0.0", "urls": [address]}]}});
        host.answer(move |request| match request.path.ends_with("index.yaml") {
            true => Reply::json(&entries),
            false => Reply::status(200).body(package("1.0.0")),
        });
        fixture
            .pull(&host.url("/shop/charts"), "", true)
            .await
            .unwrap();
        let download = other.received().pop().or(host.received().pop()).unwrap();
        assert_eq!(download.header("authorization"), expected, "{address}");
    }
}

#[tokio::test]
async fn a_charts_name_takes_a_shared_credential_to_no_other_repository_of_a_registry() {
    struct Only(String);
    impl Remotes for Only {
        fn access(&self, url: &str) -> Result<Access, Problem> {
            let access = Access {
                is_shared: true,
                ..Policy::below("").access
            };
            if url == self.0 {
                Ok(access)
            } else {
                NoRemotes.access(url)
            }
        }

        fn git<'a>(
            &'a self,
            url: &'a str,
            revision: &'a str,
        ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
            NoRemotes.git(url, revision)
        }

        fn named(&self, _: &str) -> Option<String> {
            None
        }
    }
    let mut fixture = Fixture::new();
    let registry = Registry::start(&["1.0.0"]);
    fixture.caller.remotes = Arc::new(Only(registry.host()));
    let repository = &registry.host();
    let chart = async |name| {
        let chart = ChartName {
            repository,
            name,
            version: "1.0.0",
            pass_credentials: false,
        };
        fixture
            .renderer
            .find_chart(chart, &fixture.caller)
            .await
            .map(drop)
    };
    assert_eq!(chart("db").await, Ok(()));
    assert_eq!(
        chart("bank/db").await.unwrap_err().code,
        code::REMOTE_REFUSED
    );
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_if_given() {
    let mut fixture = Fixture::new();
    let server = GitServer::start_https();
    let cases = [
        ("", false, "certificate"),
        (server.ca(), false, "404"),
        ("", true, "404"),
    ];
    for (ca, insecure, words) in cases {
        fixture.allow(Policy {
            access: Access {
                ca: ca.into(),
                insecure,
                ..Access::default()
            },
            ..Policy::below("")
        });
        let failure = failure(&fixture, &server.url(), "").await;
        assert!(failure.contains(words), "{failure}");
    }
}

#[tokio::test]
async fn a_bad_archive_is_refused_and_not_remembered() {
    let mut fixture = Fixture::new();
    let server = Mock::start();
    fixture.allow(Policy::below(&server.url("")));
    let whole = package("1.0.0");
    let cases = [
        (b"<html>Sign in</html>".to_vec(), Some("not a whole .tgz")),
        (whole[..whole.len() - 4].to_vec(), Some("not a whole .tgz")),
        (
            archive(&[("db/Chart.yaml", ""), ("db/../../out", "")]),
            Some("leads out"),
        ),
        (archive(&[("db/values.yaml", "")]), Some("no Chart.yaml")),
        (
            archive(&vec![("db/a", ""); 20_001]),
            Some("over 20000 files"),
        ),
        (vec![0; MAX_CHART_BYTES + 1], Some("larger than 20 MiB")),
        (whole, None),
    ];
    for (bytes, words) in cases {
        server.answer(move |request| match &*request.path {
            "/index.yaml" => Reply::status(200)
                .body("entries: {db: [{version: 1.0.0, digest: d, urls: [db.tgz]}]}"),
            _ => Reply::status(200).body(bytes.clone()),
        });
        let failure = version(&fixture, &server.url(""), "")
            .await
            .err()
            .map(|problem| problem.message);
        assert!(
            failure.as_ref().map_or(words.is_none(), |text| words
                .is_some_and(|words| text.contains(words))),
            "{failure:?}"
        );
    }
}

#[tokio::test]
async fn a_registrys_blob_must_match_its_digest_and_a_silent_server_times_out() {
    let mut fixture = Fixture::new();
    let registry = Registry::start(&["1.0.0"]);
    fixture.allow(Policy::below(&registry.host()));
    registry
        .storage
        .answer(|_| Reply::status(200).body(package("6.6.6")));
    assert!(
        failure(&fixture, &registry.host(), "1.0.0")
            .await
            .contains("does not match its digest")
    );

    let mut fixture = Fixture::with(|settings| settings.timeout = Duration::from_millis(200));
    fixture.allow(Policy::below(&registry.host()));
    registry
        .storage
        .answer(|_| Reply::status(200).after(Duration::from_secs(3600)));
    assert!(
        failure(&fixture, &registry.host(), "1.0.0")
            .await
            .contains("took over 200ms")
    );
}

#[tokio::test]
async fn a_server_that_sends_retry_after_is_left_alone_by_that_scope() {
    let mut fixture = Fixture::new();
    let server = Mock::start();
    server.answer(|_| Reply::status(429).header("retry-after", "3600"));
    let registry = server.url("/charts").replace("http://", "oci://");
    for repository in [server.url("/charts"), server.url("/others"), registry] {
        fixture.allow(Policy::below(&repository));
        assert!(
            failure(&fixture, &repository, "1.0.0")
                .await
                .contains("asked for a pause"),
            "{repository}"
        );
    }
    assert_eq!(server.received().len(), 1);

    server.answer(|_| Reply::status(404));
    fixture.allow(Policy::below(&server.url("")));
    fixture.caller.scope = "another".into();
    assert!(
        failure(&fixture, &server.url("/charts"), "1.0.0")
            .await
            .contains("404")
    );
}

#[tokio::test]
async fn dependencies_are_fetched_where_allowed_at_their_locked_version() {
    let mut fixture = Fixture::new();
    let charts = ChartRepository::start(VERSIONS);
    let registry = Registry::start(VERSIONS);
    let needs = |repository: &str| {
        format!("dependencies: [{{name: db, version: ~1.2.0, repository: '{repository}'}}]")
    };
    fixture
        .chart("app", &needs(&charts.url()))
        .write("app/values.yaml", "db: {size: 3}");
    refused(
        fixture.app("app", json!({})).await,
        code::REMOTE_REFUSED,
        "app/Chart.yaml: dependency db",
    );
    assert!(charts.0.received().is_empty());

    let oci = format!("oci://{}", registry.host());
    for (written, allowed) in [
        (&*oci, &*oci),
        ("@allowed", &charts.url()),
        (&charts.url(), &charts.url()),
    ] {
        fixture.allow(Policy::below(allowed));
        let shown = object(
            &fixture
                .chart("app", &needs(written))
                .app("app", json!({}))
                .await,
            "web-db",
        );
        assert_eq!(
            (&shown["version"], &shown["values"]["size"]),
            (&json!("1.2.7"), &json!(3))
        );
    }
    fixture.write("app/Chart.lock", needs(&charts.url()).replace('~', ""));
    assert_eq!(
        object(&fixture.app("app", json!({})).await, "web-db")["version"],
        "1.2.0"
    );
    fixture.write(
        "app/Chart.lock",
        needs(&charts.url()).replace("~1.2", "2.0"),
    );
    refused(
        fixture.app("app", json!({})).await,
        code::INVALID_RENDER_OPTION,
        "helm dependency update",
    );

    fixture.allow(Policy::default());
    fixture.write("app/charts/db-1.2.3.tgz", package("1.2.3"));
    assert_eq!(
        names(fixture.app("app", json!({})).await),
        ["web-db", "web-app"]
    );
}

#[tokio::test]
async fn a_shared_client_certificate_is_not_shown_where_the_project_may_not_read() {
    let mut fixture = Fixture::new();
    let index = Mock::start();
    let (other, identity) = GitServer::start_mutual_tls();
    let entries = json!({
        "entries": {"db": [{"version": "1.0.0", "urls": [format!("{}/db.tgz", other.url())]}]},
    });
    index.answer(move |_| Reply::json(&entries));
    for is_shared in [false, true] {
        let identity = format!("{}{}", identity.certificate, identity.key);
        let access = Access {
            identity,
            ca: other.ca().into(),
            is_shared,
            ..Access::default()
        };
        fixture.allow(Policy {
            access,
            ..Policy::below(&index.url(""))
        });
        // The server answers only a client that has shown the certificate.
        let failure = failure(&fixture, &index.url(""), "").await;
        assert_eq!(failure.contains("404 Not Found"), !is_shared, "{failure}");
    }
}

/// A repository whose index has the chart `db` 1.0.0 at `address`.
fn index_of(address: &str) -> Mock {
    let index = Mock::start();
    let entries = json!({"entries": {"db": [{"version": "1.0.0", "urls": [address]}]}});
    index.answer(move |_| Reply::json(&entries));
    index
}

/// Allows exactly these addresses, each with its own access.
struct Listed(Vec<(String, Access)>);

impl Remotes for Listed {
    fn access(&self, url: &str) -> Result<Access, Problem> {
        let found = self.0.iter().find(|(allowed, _)| allowed == url);
        found.map_or_else(|| NoRemotes.access(url), |(_, access)| Ok(access.clone()))
    }

    fn git<'a>(
        &'a self,
        url: &'a str,
        revision: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
        NoRemotes.git(url, revision)
    }
}

#[tokio::test]
async fn a_registry_that_an_index_names_gets_its_own_credential_or_one_that_is_passed() {
    let login = Policy::below("").access;
    let shared = Access {
        is_shared: true,
        ..login.clone()
    };
    let other = Access {
        password: "x".into(),
        ..login.clone()
    };
    for (tag, of_index, pass, allowed_below, logs_in) in [
        (":1.0.0", &login, false, None, false),
        (":1.0.0", &login, true, None, true),
        (":1.0.0", &shared, true, None, false),
        (":1.0.0", &other, true, Some(""), true),
        ("", &other, false, Some(""), true),
        (":1.0.0", &other, false, Some("/db"), false),
    ] {
        let mut fixture = Fixture::new();
        let registry = Registry::start(&["1.0.0"]);
        let index = index_of(&format!("oci://{}/db{tag}", registry.host()));
        let mut allowed = vec![(index.url(""), of_index.clone())];
        allowed.extend(
            allowed_below.map(|below| (format!("oci://{}{below}", registry.host()), login.clone())),
        );
        fixture.caller.remotes = Arc::new(Listed(allowed));
        let pulled = fixture
            .pull(&index.url(""), "1.x", pass)
            .await
            .map(|chart| chart.version);
        assert_eq!(pulled.is_ok(), logs_in, "{pulled:?}");
        let asked = registry
            .front
            .received()
            .into_iter()
            .find(|request| request.path == "/token")
            .unwrap();
        assert_eq!(
            asked.header("authorization"),
            if logs_in { LOGIN } else { "" }
        );
    }
}

#[tokio::test]
async fn a_registrys_credential_for_one_chart_serves_that_chart() {
    let mut fixture = Fixture::new();
    let registry = Registry::start(&["1.0.0"]);
    let allowed = [
        (registry.host(), Access::default()),
        (registry.host() + "/db", Policy::below("").access),
    ];
    fixture.caller.remotes = Arc::new(Listed(allowed.into()));
    assert_eq!(
        version(&fixture, &registry.host(), "1.0.0").await.unwrap(),
        "1.0.0"
    );
}

#[tokio::test]
async fn an_exact_version_is_asked_for_once_until_it_is_rechecked() {
    let charts = ChartRepository::start(&["1.0.0"]);
    let registry = Registry::start(&["1.0.0"]);
    let index = index_of(&format!("oci://{}/db:1.0.0", registry.host()));
    let oci = format!("oci://{}", registry.host());
    let requests = || [&charts.0, &registry.front, &index].map(|server| server.received().len());
    for repository in [charts.url(), oci, index.url("")] {
        let mut fixture = Fixture::new();
        fixture.allow(Policy::below(""));
        fixture.caller.max_age = Duration::ZERO;
        let needs = |range| {
            format!("dependencies: [{{name: db, version: {range}, repository: '{repository}'}}]")
        };
        fixture
            .chart("pinned", &needs("1.0.0"))
            .chart("locked", &needs("^1"))
            .write("locked/Chart.lock", needs("1.0.0"));
        version(&fixture, &repository, "1.0.0").await.unwrap();
        let before = requests();
        version(&fixture, &repository, "1.0.0").await.unwrap();
        for folder in ["pinned", "locked"] {
            assert_eq!(
                object(&fixture.app(folder, json!({})).await, "web-db")["version"],
                "1.0.0"
            );
        }
        assert_eq!(requests(), before, "{repository}");

        fixture.caller.recheck = true;
        fixture.app("locked", json!({})).await.unwrap();
        assert_ne!(requests(), before, "{repository}");
        fixture.allow(Policy::default());
        assert_eq!(
            version(&fixture, &repository, "1.0.0")
                .await
                .unwrap_err()
                .code,
            code::REMOTE_REFUSED
        );
    }
}

#[tokio::test]
async fn an_exact_version_is_known_after_cache_eviction_and_is_followed_if_it_moves() {
    let mut fixture = Fixture::with(|settings| settings.cache_bytes = 0);
    let server = Mock::start();
    let publish = |file: &'static str| {
        server.answer(move |request| match &request.path[1..] {
            "index.yaml" => {
                Reply::json(&json!({"entries": {"db": [{"version": "v1.0.0", "urls": [file]}]}}))
            }
            path if path == file => Reply::status(200).body(package("1.0.0")),
            _ => Reply::status(404),
        });
    };
    let repository = &server.url("");
    fixture.allow(Policy::below(repository));
    publish("old.tgz");
    version(&fixture, repository, "1.0.0").await.unwrap();
    for version in ["1.0.0", "v1.0.0"] {
        let chart = ChartName {
            repository,
            name: "db",
            version,
            pass_credentials: false,
        };
        assert_eq!(
            fixture
                .renderer
                .find_chart(chart, &fixture.caller)
                .await
                .unwrap()
                .version,
            "v1.0.0"
        );
    }
    assert_eq!(server.received().len(), 2);
    publish("new.tgz");
    assert_eq!(
        version(&fixture, repository, "1.0.0").await.unwrap(),
        "v1.0.0"
    );
}

#[tokio::test]
async fn a_range_that_has_not_moved_reads_a_registrys_tags_and_pulls_nothing() {
    let mut fixture = Fixture::new();
    let registry = Registry::start(&["1.0.0"]);
    fixture.allow(Policy::below(""));
    fixture.caller.max_age = Duration::ZERO;
    version(&fixture, &registry.host(), "1.x").await.unwrap();
    let before = registry.front.received().len();
    version(&fixture, &registry.host(), "1.x").await.unwrap();
    let paths: Vec<_> = registry
        .front
        .received()
        .drain(before..)
        .map(|request| request.path)
        .collect();
    assert_eq!(
        paths,
        ["/v2/team/db/tags/list", "/token", "/v2/team/db/tags/list"]
    );
}
