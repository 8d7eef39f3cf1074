//! Fetching from a real OpenSSH server.

use std::{net::TcpListener, time::Duration};

use tandem_manifest::code;
use tandem_source::git::{Auth, HostKeys, Remote};
use tandem_tests::git::{GitServer, SshKey, SshServer};

use crate::git::client::{Client, text};

fn remote(url: &str, key: &str, known_hosts: &str) -> Remote {
    Remote {
        auth: Auth::Ssh {
            key: key.into(),
            host_keys: HostKeys::Known(known_hosts.into()),
        },
        ..Remote::new(url)
    }
}

#[tokio::test]
async fn any_one_of_a_servers_host_keys_is_enough_plain_or_hashed() {
    let repo = GitServer::start().repo("it's mine");
    let key = SshKey::generate();
    let client = Client::new();
    let server = SshServer::start(&[&key]);
    let plain = server.known_hosts();
    let hashed = server.hashed_known_hosts();
    assert!(hashed.starts_with("|1|") && !hashed.contains("127.0.0.1"));
    let first = repo.write("a", "one").commit("First");
    for known_hosts in plain.lines().chain([hashed.as_str()]) {
        let found = client
            .get(&remote(&server.url(&repo), &key.private(), known_hosts), "")
            .await;
        assert_eq!(
            found.map(|snapshot| snapshot.commit().id.clone()),
            Ok(first.clone()),
            "{}",
            server.log()
        );
    }
    let remote = remote(&server.url(&repo), &key.private(), &hashed);
    let second = repo.write("a", "two").commit("Second");
    repo.write("a", "three").commit("Third");
    assert_eq!(
        text(&client.get(&remote, "main").await.unwrap(), "a"),
        "three"
    );
    assert_eq!(
        text(&client.get(&remote, &second).await.unwrap(), "a"),
        "two"
    );
}

#[tokio::test]
async fn a_server_with_an_unknown_host_key_is_never_offered_the_key() {
    let repo = GitServer::start().repo("app");
    let key = SshKey::generate();
    let client = Client::new();
    let server = SshServer::start(&[&key]);
    let id = repo.commit("First");
    let url = server.url(&repo);
    let known = server.known_hosts();
    let host = known.split(' ').next().unwrap();
    let line = known.lines().next().unwrap();
    for (known_hosts, words) in [
        (format!("{host} {}", key.public()), "host key SHA256:"),
        (known.replace(host, "127.0.0.1"), "no key for the server"),
        (format!("{line}\n@revoked {line}"), "no key for the server"),
        (String::new(), "ssh-keyscan -p"),
    ] {
        client
            .refused(
                &remote(&url, &key.private(), &known_hosts),
                code::UNTRUSTED_SERVER,
                words,
            )
            .await;
    }
    assert!(!server.log().contains("publickey"), "{}", server.log());
    let careless = Remote {
        auth: Auth::Ssh {
            key: key.private(),
            host_keys: HostKeys::Unchecked,
        },
        ..Remote::new(url)
    };
    assert_eq!(client.id(&careless, "").await, id);
    assert!(server.log().contains("publickey"), "{}", server.log());
}

#[tokio::test]
async fn keys_work_in_each_type_and_however_they_were_pasted() {
    let options: [&[&str]; 3] = [
        &["-t", "ecdsa"],
        &["-t", "rsa", "-b", "2048"],
        &["-t", "rsa", "-b", "2048", "-m", "PEM"],
    ];
    let repo = GitServer::start().repo("app");
    let keys = options.map(SshKey::generate_with);
    let client = Client::new();
    let server = SshServer::start(&keys.each_ref());
    let id = repo.commit("First");
    for key in keys {
        let pasted = format!(
            "\u{feff}{}",
            key.private().trim_end().replace('\n', "\r\n  ")
        );
        assert_eq!(
            client
                .id(
                    &remote(&server.url(&repo), &pasted, &server.known_hosts()),
                    ""
                )
                .await,
            id
        );
    }
}

#[tokio::test]
async fn each_way_to_be_shut_out_is_named() {
    let repo = GitServer::start().repo("app");
    let key = SshKey::generate();
    let client = Client::new();
    let server = SshServer::start(&[&key]);
    let url = server.url(&repo);
    let known = server.known_hosts();
    let locked = SshKey::generate_with(&["-t", "ed25519", "-a", "1", "-N", "passphrase"]);
    for (url, key, code, words) in [
        (
            url.clone(),
            SshKey::generate().private(),
            code::REPOSITORY_DENIED,
            "refused the SSH key",
        ),
        (
            format!("{url}-gone"),
            key.private(),
            code::REPOSITORY_DENIED,
            "does not appear to be a git repository",
        ),
        (
            url.clone(),
            key.private(),
            code::REVISION_NOT_FOUND,
            "push a first commit",
        ),
        (
            url.clone(),
            key.public(),
            code::BAD_GIT_SETTINGS,
            "supply the private key",
        ),
        (
            url.clone(),
            key.private()[..120].into(),
            code::BAD_GIT_SETTINGS,
            "not readable",
        ),
        (
            url.clone(),
            locked.private(),
            code::BAD_GIT_SETTINGS,
            "no passphrase",
        ),
    ] {
        client
            .refused(&remote(&url, &key, &known), code, words)
            .await;
    }
    repo.write("a", "one").commit("First");
    let small = Client::with(|settings| settings.max_bytes = 100);
    small
        .refused(
            &remote(&url, &key.private(), &known),
            code::REPOSITORY_TOO_LARGE,
            "100 bytes",
        )
        .await;
}

#[tokio::test]
async fn a_server_that_never_speaks_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let auth = Auth::Ssh {
        key: SshKey::generate().private(),
        host_keys: HostKeys::Unchecked,
    };
    let remote = Remote {
        auth,
        ..Remote::new(format!("ssh://{}/app", silent.local_addr().unwrap()))
    };
    let client = Client::with(|settings| settings.idle_timeout = Duration::from_millis(200));
    client
        .refused(&remote, code::FETCH_FAILED, "timed out")
        .await;
}
