//! Keyless login with a token from a mock metadata server.

use tandem_manifest::code;
use tandem_source::git::{Auth, Remote, is_transient};
use tandem_tests::{
    git::{GitServer, MetadataServer, Repo},
    sandbox::Reply,
};

use crate::git::client::Client;

fn setting(token_seconds: u32) -> (Repo, MetadataServer, Client) {
    let repo = GitServer::start().repo("app");
    let metadata = MetadataServer::start(token_seconds);
    repo.commit("First");
    let client = Client::with(|settings| settings.metadata_host = metadata.host());
    (repo, metadata, client)
}

fn remote(repo: &Repo, account: Option<&str>, any_host: bool) -> Remote {
    Remote {
        auth: Auth::Google {
            account: account.map(String::from),
            any_host,
        },
        ..Remote::new(repo.url())
    }
}

#[tokio::test]
async fn a_token_is_not_even_asked_for_when_the_host_is_not_googles() {
    let (repo, metadata, client) = setting(3600);
    client
        .refused(
            &remote(&repo, None, false),
            code::BAD_GIT_SETTINGS,
            "Google's own Git hosts",
        )
        .await;
    assert_eq!((metadata.0.received().len(), repo.polls()), (0, 0));
}

#[tokio::test]
async fn a_token_is_kept_until_the_server_refuses_it() {
    let (repo, _metadata, client) = setting(3600);
    let remote = remote(repo.require_token("google-token-1"), None, true);
    for _ in 0..3 {
        assert_eq!(client.id(&remote, "").await, repo.head());
    }
    assert_eq!(
        repo.logins(),
        vec![format!("{}:google-token-1", MetadataServer::ACCOUNT); 4]
    );
    repo.require_token("google-token-2");
    client
        .refused(&remote, code::REPOSITORY_DENIED, "401")
        .await;
    assert_eq!(client.id(&remote, "").await, repo.head());
}

#[tokio::test]
async fn a_token_near_its_end_is_renewed() {
    let (repo, _metadata, client) = setting(60);
    client.id(&remote(&repo, None, true), "").await;
    assert!(
        repo.logins()[1].ends_with("google-token-2"),
        "{:?}",
        repo.logins()
    );
}

#[tokio::test]
async fn a_named_account_must_be_the_one_that_the_engine_runs_as() {
    let (repo, _metadata, client) = setting(3600);
    let other = remote(&repo, Some("other@project.iam.gserviceaccount.com"), true);
    client
        .refused(
            &other,
            code::BAD_GIT_SETTINGS,
            "iam.gke.io/gcp-service-account: other@",
        )
        .await;
    assert_eq!(repo.polls(), 0);
    assert_eq!(
        client
            .id(&remote(&repo, Some(MetadataServer::ACCOUNT), true), "")
            .await,
        repo.head()
    );
}

#[tokio::test]
async fn a_failing_metadata_server_is_named() {
    let (repo, metadata, client) = setting(3600);
    metadata.0.answer(|_| Reply::status(500));
    assert!(is_transient(
        &client
            .refused(
                &remote(&repo, None, true),
                code::FETCH_FAILED,
                "metadata server"
            )
            .await
    ));
}
