//! Fresh keys for logging in and for signing.

use std::{fs, path::PathBuf};

use pgp::{
    composed::{
        DetachedSignature, KeyType, SecretKeyParamsBuilder, SignedPublicKey, SignedSecretKey,
    },
    crypto::hash::HashAlgorithm,
    types::{KeyDetails, Password},
};
use tempfile::TempDir;

use super::Repo;
use crate::{
    sandbox::{command, scratch},
    tool,
};

/// A key pair from the real `ssh-keygen`.
pub struct SshKey(TempDir);

impl SshKey {
    /// An Ed25519 key.
    pub fn generate() -> Self {
        Self::generate_with(&["-t", "ed25519"])
    }

    /// A key made with these options of `ssh-keygen`.
    pub fn generate_with(options: &[&str]) -> Self {
        let key = Self(scratch("key"));
        let output = command(tool("ssh-keygen"))
            .args(["-q", "-N", "", "-f"])
            .arg(key.path())
            .args(options)
            .output();
        assert!(
            output.as_ref().is_ok_and(|output| output.status.success()),
            "ssh-keygen: {output:?}"
        );
        key
    }

    pub(super) fn path(&self) -> PathBuf {
        self.0.path().join("key")
    }

    /// The private key's file.
    pub fn private(&self) -> String {
        fs::read_to_string(self.path()).expect("ssh-keygen wrote it")
    }

    /// The public key's line.
    pub fn public(&self) -> String {
        fs::read_to_string(self.path().with_extension("pub")).expect("ssh-keygen wrote it")
    }

    /// Commits every change with this key's signature, and returns the commit's id.
    pub fn commit(&self, repo: &Repo, message: &str) -> String {
        repo.git(&["add", "--all", "--force"]);
        self.git(
            repo,
            &[
                "commit",
                "--gpg-sign",
                "--allow-empty",
                "--message",
                message,
            ],
        );
        repo.head()
    }

    /// Makes a tag with this key's signature.
    pub fn tag(&self, repo: &Repo, name: &str) {
        self.git(repo, &["tag", "--sign", "--message", name, name]);
    }

    fn git(&self, repo: &Repo, arguments: &[&str]) {
        let program = format!("gpg.ssh.program={}", tool("ssh-keygen").display());
        let key = format!("user.signingKey={}", self.path().display());
        repo.git(
            &[
                &["-c", "gpg.format=ssh", "-c", &program, "-c", &key],
                arguments,
            ]
            .concat(),
        );
    }
}

/// An OpenPGP key pair.
pub struct GpgKey(SignedSecretKey);

impl GpgKey {
    /// An Ed25519 key.
    pub fn generate() -> Self {
        let mut params = SecretKeyParamsBuilder::default();
        params
            .key_type(KeyType::Ed25519Legacy)
            .can_certify(true)
            .can_sign(true);
        let params = params
            .primary_user_id("Test Author <author@example.com>".into())
            .build();
        Self(
            params
                .expect("valid parameters")
                .generate(rand::thread_rng())
                .expect("a key"),
        )
    }

    /// The 16-digit key id.
    pub fn id(&self) -> String {
        hex::encode_upper(self.0.legacy_key_id())
    }

    /// The armoured public key.
    pub fn public(&self) -> String {
        SignedPublicKey::from(self.0.clone())
            .to_armored_string(Default::default())
            .expect("a valid key")
    }

    /// Commits every change with this key's signature, and returns the commit's id.
    pub fn commit(&self, repo: &Repo, message: &str) -> String {
        // Staged apart from the branch, so that no poll sees the commit before it has its
        // signature.
        repo.git(&["add", "--all", "--force"]);
        let tree = repo.git(&["write-tree"]);
        let branch = repo.git(&["branch", "--show-current"]);
        let parent = repo.git(&[
            "for-each-ref",
            "--format=-p %(objectname)",
            &format!("refs/heads/{branch}"),
        ]);
        let arguments = ["commit-tree", &tree, "-m", message]
            .into_iter()
            .chain(parent.split_whitespace());
        let raw = repo.git(&[
            "cat-file",
            "commit",
            &repo.git(&arguments.collect::<Vec<_>>()),
        ]) + "\n";
        let key = &self.0.primary_key;
        let hash = HashAlgorithm::Sha256;
        let signature = DetachedSignature::sign_binary_data(
            rand::thread_rng(),
            key,
            &Password::empty(),
            hash,
            raw.as_bytes(),
        );
        let armoured = signature
            .and_then(|signature| signature.to_armored_string(Default::default()))
            .expect("a signature");
        let header = format!("\ngpgsig {}\n\n", armoured.trim_end().replace('\n', "\n "));
        repo.put("commit", &raw.replacen("\n\n", &header, 1), "HEAD")
    }
}
