//! Fetching from a real OpenSSH server.

use std::{net::TcpListener, time::Duration};

use tandem_manifest::code;
use tandem_source::git::{Auth, HostKeys, Remote};
use tandem_tests::{
    git::{GitServer, Repo, SshKey, SshServer},
    sandbox::TIMEOUT,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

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

fn unchecked(url: &str, key: &SshKey) -> Remote {
    Remote {
        auth: Auth::Ssh {
            key: key.private(),
            host_keys: HostKeys::Unchecked,
        },
        ..Remote::new(url)
    }
}

/// A repository with one commit, on a server that is in `known_hosts` and accepts the key.
struct Served {
    repo: Repo,
    server: SshServer,
    remote: Remote,
}

impl Served {
    fn new(key: &SshKey) -> Self {
        let repo = GitServer::start().repo("app");
        repo.commit("First");
        let server = SshServer::start(&[key]);
        let remote = remote(&server.url(&repo), &key.private(), &server.known_hosts());
        Self {
            repo,
            server,
            remote,
        }
    }

    /// Expects a fetch to succeed with these lines in `sshd_config`.
    async fn fetches_with(&self, config: &str) {
        self.server.configure(config);
        let found = Client::new().get(&self.remote, "").await;
        assert_eq!(
            found.map(|snapshot| snapshot.commit().id.clone()),
            Ok(self.repo.head()),
            "{config}\n{}",
            self.server.log()
        );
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
    assert_eq!(client.id(&unchecked(&url, &key), "").await, id);
    assert!(server.log().contains("publickey"), "{}", server.log());
}

#[tokio::test]
async fn keys_work_in_each_type_and_however_they_were_pasted() {
    // `-m PEM` writes SEC1 for ECDSA, and PKCS#1 for RSA.
    let options: [&[&str]; 11] = [
        &["-t", "ed25519"],
        &["-t", "ed25519", "-m", "PKCS8"],
        &["-t", "ecdsa"],
        &["-t", "ecdsa", "-b", "384"],
        &["-t", "ecdsa", "-b", "521"],
        &["-t", "ecdsa", "-m", "PEM"],
        &["-t", "ecdsa", "-b", "521", "-m", "PEM"],
        &["-t", "ecdsa", "-b", "384", "-m", "PKCS8"],
        &["-t", "rsa", "-b", "2048"],
        &["-t", "rsa", "-b", "2048", "-m", "PEM"],
        &["-t", "rsa", "-b", "1024", "-m", "PKCS8"],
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
async fn a_key_may_follow_the_parameters_that_openssl_writes_before_it() {
    let key = SshKey::generate_with(&["-t", "ecdsa", "-m", "PEM"]);
    let Served { repo, server, .. } = Served::new(&key);
    let file = format!(
        "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n{}",
        key.private()
    );
    let remote = remote(&server.url(&repo), &file, &server.known_hosts());
    assert_eq!(Client::new().id(&remote, "").await, repo.head());
}

#[tokio::test]
async fn an_rsa_key_signs_with_sha1_only_if_the_server_accepts_nothing_else() {
    let served = Served::new(&SshKey::generate_with(&["-t", "rsa", "-b", "1024"]));
    for (accepted, used) in [
        ("ssh-rsa,rsa-sha2-256,rsa-sha2-512", "rsa-sha2-512"),
        ("ssh-rsa,rsa-sha2-256", "rsa-sha2-256"),
        ("ssh-rsa", "ssh-rsa"),
    ] {
        let config = format!("LogLevel DEBUG2\nPubkeyAcceptedAlgorithms {accepted}");
        served.fetches_with(&config).await;
        let log = served.server.log();
        assert!(
            log.contains(&format!("authenticated 1 pkalg {used}")),
            "{log}"
        );
    }
}

#[tokio::test]
async fn a_server_needs_only_one_algorithm_of_each_kind() {
    let served = Served::new(&SshKey::generate());
    // AES-GCM needs no MAC.
    for (kex, cipher, mac) in [
        (
            "mlkem768x25519-sha256",
            "aes256-gcm@openssh.com",
            "hmac-sha1",
        ),
        ("curve25519-sha256", "aes128-gcm@openssh.com", "hmac-sha1"),
        (
            "curve25519-sha256@libssh.org",
            "chacha20-poly1305@openssh.com",
            "hmac-sha2-256",
        ),
        ("ecdh-sha2-nistp256", "aes128-ctr", "hmac-sha2-256"),
        ("ecdh-sha2-nistp384", "aes192-ctr", "hmac-sha2-512"),
        (
            "ecdh-sha2-nistp521",
            "aes256-ctr",
            "hmac-sha2-256-etm@openssh.com",
        ),
        (
            "diffie-hellman-group14-sha256",
            "aes128-cbc",
            "hmac-sha2-512-etm@openssh.com",
        ),
        (
            "diffie-hellman-group16-sha512",
            "aes192-cbc",
            "hmac-sha2-256",
        ),
        (
            "diffie-hellman-group18-sha512",
            "aes256-cbc",
            "hmac-sha2-256",
        ),
        (
            "diffie-hellman-group-exchange-sha256",
            "aes128-ctr",
            "hmac-sha2-256",
        ),
    ] {
        let config = format!("KexAlgorithms {kex}\nCiphers {cipher}\nMACs {mac}");
        served.fetches_with(&config).await;
    }
    served.fetches_with("HostKeyAlgorithms rsa-sha2-256").await;
}

#[tokio::test]
async fn a_server_that_offers_only_sha1_is_refused() {
    let key = SshKey::generate();
    let Served {
        repo,
        server,
        remote,
    } = Served::new(&key);
    for config in [
        "HostKeyAlgorithms ssh-rsa",
        "KexAlgorithms diffie-hellman-group14-sha1",
        "Ciphers aes128-ctr\nMACs hmac-sha1",
    ] {
        server.configure(config);
        Client::new()
            .refused(&remote, code::UNTRUSTED_SERVER, "the key exchange failed")
            .await;
        let unchecked = unchecked(&server.url(&repo), &key);
        Client::new()
            .refused(&unchecked, code::FETCH_FAILED, "the SSH connection failed")
            .await;
        assert!(!server.log().contains("publickey"), "{}", server.log());
    }
}

#[tokio::test]
async fn only_the_host_key_types_in_known_hosts_are_offered() {
    let key = SshKey::generate();
    let Served { repo, server, .. } = Served::new(&key);
    let url = server.url(&repo);
    let known = server.known_hosts();
    let ed25519 = known.lines().next().unwrap();
    server.configure("HostKeyAlgorithms ecdsa-sha2-nistp256,rsa-sha2-512");
    for (known_hosts, words) in [
        (ed25519.to_owned(), "no key of a type in known_hosts"),
        (
            ed25519.replace("ssh-ed25519", "ssh-dss"),
            "no key of a supported type",
        ),
    ] {
        let remote = remote(&url, &key.private(), &known_hosts);
        Client::new()
            .refused(&remote, code::UNTRUSTED_SERVER, words)
            .await;
    }
}

#[tokio::test]
async fn a_download_continues_after_a_rekey() {
    let served = Served::new(&SshKey::generate());
    // Larger than the channel's window, even when compressed.
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(3 << 20)
        .collect();
    served.repo.write("noise", &noise).commit("Second");
    served.fetches_with("LogLevel DEBUG\nRekeyLimit 512K").await;
    let log = served.server.log();
    // Each of the two connections begins with one key exchange.
    assert!(
        log.matches("SSH2_MSG_NEWKEYS received").count() > 2,
        "{log}"
    );
}

#[tokio::test]
async fn a_long_error_message_is_truncated_and_a_lost_connection_is_not_a_refusal() {
    let Served {
        repo: _repo,
        server,
        remote,
    } = Served::new(&SshKey::generate());
    server.configure("ForceCommand yes no entry | head -c 3000000 >&2");
    let problem = Client::new()
        .refused(
            &remote,
            code::REPOSITORY_DENIED,
            "the server said: no entry",
        )
        .await;
    assert!(problem.message.len() < 1000, "{problem}");
    server.configure("ForceCommand kill -9 $PPID");
    Client::new()
        .refused(&remote, code::FETCH_FAILED, "the SSH connection failed")
        .await;
}

#[tokio::test]
async fn a_server_cannot_hold_a_connection_open_by_sending_a_little() {
    let Served {
        repo: _repo,
        server,
        remote,
    } = Served::new(&SshKey::generate());
    let limit = Duration::from_secs(1);
    server.configure("ForceCommand while echo busy >&2; do sleep 0.1; done");
    Client::with(|settings| settings.idle_timeout = limit)
        .refused(&remote, code::FETCH_FAILED, "with no response")
        .await;
    server.configure("ForceCommand while printf f; do sleep 0.1; done");
    Client::with(|settings| settings.transfer_timeout = limit)
        .refused(&remote, code::FETCH_FAILED, "the transfer timed out")
        .await;
}

#[tokio::test]
async fn a_transfer_that_times_out_in_the_key_exchange_closes_its_connection() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ssh://{}/app", listener.local_addr().unwrap());
    let remote = unchecked(&url, &SshKey::generate());
    let client = Client::with(|settings| {
        settings.idle_timeout = TIMEOUT * 2;
        settings.transfer_timeout = Duration::from_secs(2);
    });
    let stall = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(b"SSH-2.0-stalled\r\n").await.ok();
        socket.read_to_end(&mut Vec::new()).await.ok();
    };
    let (closed, _) = tokio::join!(
        tokio::time::timeout(TIMEOUT, stall),
        client.refused(&remote, code::FETCH_FAILED, "the transfer timed out"),
    );
    assert!(closed.is_ok(), "the connection is still open");
}

#[tokio::test]
async fn a_server_with_only_a_host_certificate_works_if_keys_are_not_checked() {
    let key = SshKey::generate();
    let Served {
        repo,
        server,
        remote,
    } = Served::new(&key);
    server.configure(&format!(
        "HostCertificate {}\nHostKeyAlgorithms ssh-ed25519-cert-v01@openssh.com",
        server.certify_host_key().display()
    ));
    let client = Client::new();
    client
        .refused(&remote, code::UNTRUSTED_SERVER, "no key of a type")
        .await;
    assert_eq!(
        client.id(&unchecked(&server.url(&repo), &key), "").await,
        repo.head()
    );
}

#[tokio::test]
async fn each_kind_of_refusal_is_named() {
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
            key.private() + &"A".repeat(16 << 10),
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
    let url = format!("ssh://{}/app", silent.local_addr().unwrap());
    let remote = unchecked(&url, &SshKey::generate());
    let client = Client::with(|settings| settings.idle_timeout = Duration::from_millis(200));
    client
        .refused(&remote, code::FETCH_FAILED, "timed out")
        .await;
}
