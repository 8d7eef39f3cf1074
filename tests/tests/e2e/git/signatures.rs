//! Only what an allowed key has signed passes.

use tandem_manifest::{Problem, code};
use tandem_source::git::{Remote, Signers};
use tandem_tests::git::{GitServer, GpgKey, Repo, SshKey};

use crate::git::client::{Client, expect};

async fn verify(repo: &Repo, revision: &str, signers: &Signers) -> Result<String, Problem> {
    Client::new()
        .get(&Remote::new(repo.url()), revision)
        .await
        .unwrap()
        .verify(signers)
}

/// Keeps the last commit's signature, and changes its message.
fn tamper(repo: &Repo) {
    repo.put(
        "commit",
        &(repo.git(&["cat-file", "commit", "HEAD"]) + " and more\n"),
        "HEAD",
    );
}

#[tokio::test]
async fn an_ssh_signature_passes_only_from_an_allowed_key_and_on_its_own_commit() {
    let repo = GitServer::start().repo("app");
    let options: [&[&str]; 3] = [
        &["-t", "ed25519"],
        &["-t", "ecdsa"],
        &["-t", "rsa", "-b", "2048"],
    ];
    let keys = options.map(SshKey::generate_with);
    let signers = Signers::from_keys(&[
        keys[0].public(),
        format!("# Team\n{}\n{}", keys[1].public(), keys[2].public()),
    ])
    .unwrap();
    for key in &keys {
        key.commit(&repo, "Signed");
        assert!(
            verify(&repo, "", &signers)
                .await
                .unwrap()
                .starts_with("SHA256:")
        );
    }
    tamper(&repo);
    expect(
        verify(&repo, "", &signers).await,
        code::UNSIGNED_COMMIT,
        "does not match its signature",
    );
    SshKey::generate().commit(&repo, "Stranger");
    expect(
        verify(&repo, "", &signers).await,
        code::UNSIGNED_COMMIT,
        "which is not allowed",
    );
    let unsigned = repo.commit("Unsigned");
    expect(
        verify(&repo, "", &signers).await,
        code::UNSIGNED_COMMIT,
        &format!("{unsigned} is not signed"),
    );
}

#[tokio::test]
async fn a_signed_tag_vouches_for_its_commit_under_its_own_name_only() {
    let repo = GitServer::start().repo("app");
    let key = SshKey::generate();
    let signers = Signers::from_keys(&[key.public()]).unwrap();
    repo.commit("Unsigned");
    key.tag(&repo, "v1");
    repo.git(&["update-ref", "refs/tags/v2", "refs/tags/v1"]);
    verify(&repo, "v1", &signers).await.unwrap();
    for revision in ["v2", "main"] {
        expect(
            verify(&repo, revision, &signers).await,
            code::UNSIGNED_COMMIT,
            "is not signed",
        );
    }
}

#[tokio::test]
async fn a_gpg_key_counts_only_if_it_is_both_in_the_ring_and_named() {
    let repo = GitServer::start().repo("app");
    let named = GpgKey::generate();
    let other = GpgKey::generate();
    let ring = [other.public() + &named.public(), "not a key".into()];
    let signers = Signers::from_key_ring(
        &[named.id().to_lowercase(), "0123456789ABCDEF".into()],
        &ring,
    )
    .unwrap();
    named.commit(&repo, "Signed");
    assert!(
        verify(&repo, "", &signers)
            .await
            .unwrap()
            .ends_with(&named.id())
    );
    tamper(&repo);
    expect(
        verify(&repo, "", &signers).await,
        code::UNSIGNED_COMMIT,
        "no valid signature",
    );
    other.commit(&repo, "By another");
    expect(
        verify(&repo, "", &signers).await,
        code::UNSIGNED_COMMIT,
        &other.id(),
    );
    expect(
        Signers::from_key_ring(&[named.id()], &[other.public()]),
        code::BAD_GIT_SETTINGS,
        &named.id(),
    );
}

/// The files in `gnupg/` were written by GnuPG and Git: each `.commit` is signed by the key of the
/// same name.
#[tokio::test]
async fn gnupgs_own_signatures_pass_unless_the_key_has_expired_or_was_revoked() {
    let repo = GitServer::start().repo("app");
    repo.git(&["write-tree"]);
    let read = |name: String| {
        std::fs::read_to_string(format!(
            "{}/tests/e2e/git/gnupg/{name}",
            env!("CARGO_MANIFEST_DIR")
        ))
    };
    for (name, passes) in [
        ("rsa", true),
        ("subkey", true),
        ("expired", false),
        ("expired-subkey", false),
        ("revoked", false),
    ] {
        repo.put("commit", &read(format!("{name}.commit")).unwrap(), "HEAD");
        let result = verify(
            &repo,
            "",
            &Signers::from_keys(&[read(format!("{name}.asc")).unwrap()]).unwrap(),
        )
        .await;
        match passes {
            true => assert_eq!(result.unwrap().len(), 40),
            false => drop(expect(result, code::UNSIGNED_COMMIT, "expired or revoked")),
        }
    }
}
