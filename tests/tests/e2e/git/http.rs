//! Credentials, certificates, proxies and redirects.

use tandem_manifest::code;
use tandem_source::git::{Auth, Remote, Tls, is_transient};
use tandem_tests::{
    git::{GitServer, Proxy, Repo},
    sandbox::{Mock, Reply},
};

use crate::git::client::{Client, expect};

fn with_token(url: String, token: &str) -> Remote {
    Remote {
        auth: Auth::Basic {
            username: "me".into(),
            password: token.into(),
        },
        ..Remote::new(url)
    }
}

fn trusting(url: String, ca: &str) -> Remote {
    Remote {
        tls: Tls {
            ca: Some(ca.into()),
            ..Tls::default()
        },
        ..Remote::new(url)
    }
}

fn filled(server: &GitServer) -> (Repo, String) {
    let repo = server.repo("team/app");
    let id = repo.commit("First");
    (repo, id)
}

#[tokio::test]
async fn a_token_works_as_a_password_as_a_bearer_token_and_in_the_url() {
    let (repo, id) = filled(&GitServer::start());
    let client = Client::new();
    repo.require_token("s3cr/t");
    let bearer = Remote {
        auth: Auth::Bearer("s3cr/t\n".into()),
        ..Remote::new(repo.url())
    };
    let in_url = Remote::new(repo.url().replace("://", "://me:s3cr%2Ft@"));
    for remote in [
        with_token(repo.url(), "s3cr/t"),
        with_token(repo.url() + "/", "s3cr/t\r\n"),
        bearer,
        in_url,
    ] {
        assert_eq!(client.id(&remote, "").await, id);
    }
}

#[tokio::test]
async fn a_private_repository_is_never_read_with_anothers_credential() {
    let (repo, id) = filled(&GitServer::start());
    let client = Client::new();
    client
        .id(&with_token(repo.require_token("right").url(), "right"), "")
        .await;
    let in_url = Remote::new(repo.url().replace("://", "://me:wrong@"));
    for remote in [
        Remote::new(repo.url()),
        with_token(repo.url(), "wrong"),
        in_url,
    ] {
        let cached = client
            .mirrors
            .snapshot(&remote, &id, std::time::Duration::MAX)
            .await;
        let problem = expect(cached, code::REPOSITORY_DENIED, "401");
        assert!(!is_transient(&problem) && !format!("{problem} {remote:?}").contains("wrong"));
    }
}

#[tokio::test]
async fn a_custom_ca_is_trusted_for_its_own_remote_only() {
    let server = GitServer::start_https();
    let other = GitServer::start_https();
    let client = Client::new();
    let (repo, id) = filled(&server);
    let bundle = format!("\u{feff}{}# Ours\n{}", other.ca(), server.ca()).replace('\n', "\r\n");
    assert_eq!(client.id(&trusting(repo.url(), &bundle), "").await, id);
    client
        .refused(
            &with_token(repo.url(), "token"),
            code::UNTRUSTED_SERVER,
            "supply the CA",
        )
        .await;
    client
        .refused(
            &trusting(repo.url(), other.ca()),
            code::UNTRUSTED_SERVER,
            "not trusted",
        )
        .await;
    client
        .refused(
            &trusting(repo.url(), "not PEM"),
            code::BAD_GIT_SETTINGS,
            "BEGIN CERTIFICATE",
        )
        .await;
    assert_eq!(repo.logins(), [""; 0]);
    let insecure = Remote {
        tls: Tls {
            skip_verify: true,
            ..Tls::default()
        },
        ..Remote::new(repo.url())
    };
    assert_eq!(client.id(&insecure, "").await, id);
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_for_its_own_names_once_supplied() {
    let server = GitServer::start_self_signed("127.0.0.1");
    let other = GitServer::start_self_signed("git.example.com");
    let client = Client::new();
    let (repo, id) = filled(&server);
    assert_eq!(client.id(&trusting(repo.url(), server.ca()), "").await, id);
    client
        .refused(
            &trusting(repo.url(), other.ca()),
            code::UNTRUSTED_SERVER,
            "not trusted",
        )
        .await;
    let misnamed = trusting(filled(&other).0.url(), other.ca());
    client
        .refused(&misnamed, code::UNTRUSTED_SERVER, "git.example.com")
        .await;
}

#[tokio::test]
async fn a_client_certificate_is_shown_to_a_server_that_asks() {
    let (server, identity) = GitServer::start_mutual_tls();
    let client = Client::new();
    let (repo, id) = filled(&server);
    let mut remote = trusting(repo.url(), server.ca());
    assert!(client.get(&remote, "").await.is_err());
    remote.tls.identity = Some(identity);
    assert_eq!(client.id(&remote, "").await, id);
}

#[tokio::test]
async fn requests_go_through_the_proxy_with_its_own_password() {
    let server = GitServer::start_https();
    let proxy = Proxy::start();
    let client = Client::new();
    let (repo, id) = filled(&server);
    let through = |proxy: String| Remote {
        proxy: Some(proxy),
        ..trusting(repo.url(), server.ca())
    };
    assert_eq!(
        client
            .id(&through(proxy.url().replace("://", "://me:secret@")), "")
            .await,
        id
    );
    assert!(
        proxy.requests()[0].contains("Basic bWU6c2VjcmV0"),
        "{:?}",
        proxy.requests()
    );
    let broken = Mock::start();
    broken.answer(|_| Reply::status(502));
    let remote = through(broken.url("").replace("://", "://me:secret@"));
    assert!(
        !client
            .refused(&remote, code::FETCH_FAILED, "through the proxy")
            .await
            .message
            .contains("secret")
    );
    let remote = through(proxy.url().replace("http", "socks5"));
    client
        .refused(&remote, code::BAD_GIT_SETTINGS, "write http://HOST:PORT")
        .await;
}

#[tokio::test]
async fn a_redirect_is_followed_on_the_same_server_and_never_to_another() {
    let server = GitServer::start();
    let client = Client::new();
    let (moved, id) = filled(&server);
    let (elsewhere, _) = filled(&GitServer::start());
    let old = server.repo("old");
    let remote = with_token(old.url(), "token");
    old.redirect(&moved.require_token("token").url());
    assert_eq!(client.id(&remote, "").await, id);
    old.redirect(&elsewhere.url());
    client
        .refused(
            &remote,
            code::BAD_REPOSITORY_URL,
            &format!("if you trust it, use {}", elsewhere.url()),
        )
        .await;
    assert_eq!(elsewhere.polls(), 0);
    old.redirect(&old.url());
    client
        .refused(&remote, code::BAD_REPOSITORY_URL, "in a loop")
        .await;
}

#[tokio::test]
async fn an_answer_that_is_not_gits_is_named_and_never_quoted() {
    let mock = Mock::start();
    let client = Client::new();
    let git = Reply::status(200).header(
        "content-type",
        "application/x-git-upload-pack-advertisement",
    );
    for (reply, code, words) in [
        (
            Reply::status(200).body("private page"),
            code::BAD_REPOSITORY_URL,
            "not as a Git server",
        ),
        (
            Reply::status(404).body("private page"),
            code::REPOSITORY_DENIED,
            "404",
        ),
        (
            Reply::status(429).body("private page"),
            code::FETCH_FAILED,
            "429",
        ),
        (
            Reply::status(302).header("location", "/login"),
            code::REPOSITORY_DENIED,
            "log in",
        ),
        (
            git.clone().body("private page"),
            code::FETCH_FAILED,
            "not in Git's protocol",
        ),
        (git.clone(), code::FETCH_FAILED, "broke off"),
        (
            git.body("0017ERR private expired"),
            code::FETCH_FAILED,
            "the server said: ******** expired",
        ),
    ] {
        mock.answer(move |_| reply.clone());
        let problem = client
            .refused(&with_token(mock.url("/app"), "private"), code, words)
            .await;
        assert!(!problem.message.contains("private"), "{problem}");
    }
}

#[tokio::test]
async fn a_server_that_sends_retry_after_is_left_alone() {
    let mock = Mock::start();
    let client = Client::new();
    mock.answer(|_| Reply::status(429).header("retry-after", "3600"));
    for _ in 0..3 {
        client
            .refused(
                &Remote::new(mock.url("/app")),
                code::FETCH_FAILED,
                "asked for a pause",
            )
            .await;
    }
    assert_eq!(mock.received().len(), 1);
}
