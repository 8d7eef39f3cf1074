//! Who may sign commits, and the check that one of them did.

use std::time::{SystemTime, UNIX_EPOCH};

use git2::{Object, Oid, Repository};
use pgp::{
    composed::{Deserializable, DetachedSignature, SignedPublicKey},
    crypto::hash::HashAlgorithm,
    packet::{Signature, SignatureType},
    types::{KeyDetails, Tag},
};
use ssh_key::{HashAlg, PublicKey, SshSig};
use tandem_manifest::{Problem, code};

const GPG_KEY: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const GPG_SIGNATURE: &str = "-----BEGIN PGP SIGNATURE-----";
const SSH_SIGNATURE: &str = "-----BEGIN SSH SIGNATURE-----";

/// Public keys whose signatures are accepted. With none, nothing is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signers {
    ssh: Vec<PublicKey>,
    gpg: Vec<SignedPublicKey>,
}

/// A signature and the bytes that it is said to cover.
pub(super) struct Signed {
    signature: String,
    content: Vec<u8>,
}

impl Signed {
    /// The signatures of a commit and of the annotated tag that led to it.
    pub fn find(
        repository: &Repository,
        object: &Object<'_>,
        commit: Oid,
        reference: Option<&str>,
    ) -> Vec<Self> {
        let of_commit =
            repository
                .extract_signature(&commit, None)
                .ok()
                .map(|(signature, content)| Self {
                    signature: String::from_utf8_lossy(&signature).into_owned(),
                    content: content.to_vec(),
                });
        // Whoever can push could otherwise offer an old signed tag under a new name.
        let name = reference.and_then(|reference| reference.strip_prefix("refs/tags/"));
        let tag = object
            .as_tag()
            .filter(|tag| name.is_some_and(|name| name.as_bytes() == tag.name_bytes()));
        let of_tag = tag.and_then(|tag| {
            let raw = repository.odb().ok()?.read(tag.id()).ok()?.data().to_vec();
            let start = raw
                .windows(12)
                .rposition(|window| window == b"\n-----BEGIN ")?
                + 1;
            Some(Self {
                signature: String::from_utf8_lossy(&raw[start..]).into_owned(),
                content: raw[..start].to_vec(),
            })
        });
        of_commit.into_iter().chain(of_tag).collect()
    }
}

impl Signers {
    /// Allows these keys. Each text holds armoured GPG public keys, or SSH public keys one to a
    /// line.
    pub fn from_keys(keys: &[impl AsRef<str>]) -> Result<Self, Problem> {
        let mut signers = Self::default();
        for (index, text) in keys.iter().enumerate() {
            let text = text.as_ref().trim_start_matches('\u{feff}');
            let lines = text
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'));
            let read = match text.contains(GPG_KEY) {
                true => gpg_keys(text).map(|keys| signers.gpg.extend(keys)),
                false => (lines
                    .map(|line| PublicKey::from_openssh(line).ok())
                    .collect::<Option<Vec<_>>>())
                .filter(|keys| !keys.is_empty())
                .map(|keys| signers.ssh.extend(keys)),
            };
            read.ok_or_else(|| {
                let remedy =
                    "give the line from an SSH .pub file, or the output of `gpg --armor --export`";
                Problem::new(
                    code::BAD_GIT_SETTINGS,
                    format!("signing key {} is not a public key; {remedy}", index + 1),
                )
            })?;
        }
        Ok(signers)
    }

    /// Allows the GPG keys in `ring` that `ids` name, by 16-digit key id or by fingerprint. An id
    /// that is not in the ring allows nothing; if none is, that is an error.
    pub fn from_key_ring(
        ids: &[impl AsRef<str>],
        ring: &[impl AsRef<str>],
    ) -> Result<Self, Problem> {
        let ids: Vec<_> = ids
            .iter()
            .map(|id| id.as_ref().trim().trim_start_matches("0x").to_uppercase())
            .collect();
        let is_named = |key: &SignedPublicKey| {
            ids.contains(&hex::encode_upper(key.legacy_key_id())) || ids.contains(&fingerprint(key))
        };
        let gpg: Vec<_> = ring
            .iter()
            .filter_map(|text| gpg_keys(text.as_ref()))
            .flatten()
            .filter(is_named)
            .collect();
        if gpg.is_empty() {
            let why = format!(
                "the key ring has no GPG public key with the id {}; add it",
                ids.join(" or ")
            );
            return Err(Problem::new(code::BAD_GIT_SETTINGS, why));
        }
        Ok(Self {
            ssh: Vec::new(),
            gpg,
        })
    }

    /// The fingerprint of the allowed key that made one of the signatures. The error continues
    /// "commit ID …".
    pub(super) fn verify(&self, signatures: &[Signed]) -> Result<String, String> {
        let mut result = Err("is not signed".into());
        for signed in signatures {
            result = result.or_else(|_| match signed.signature.lines().next() {
                Some(SSH_SIGNATURE) => self.verify_ssh(signed),
                Some(GPG_SIGNATURE) => self.verify_gpg(signed),
                _ => Err("has a signature that is neither SSH nor GPG".into()),
            });
        }
        result
    }

    fn verify_ssh(&self, signed: &Signed) -> Result<String, String> {
        let signature = SshSig::from_pem(signed.signature.trim())
            .map_err(|_| "has an unreadable SSH signature")?;
        let name = signature
            .public_key()
            .fingerprint(HashAlg::Sha256)
            .to_string();
        let key = self
            .ssh
            .iter()
            .find(|key| key.key_data() == signature.public_key());
        let key =
            key.ok_or_else(|| format!("is signed by the SSH key {name}, which is not allowed"))?;
        key.verify("git", &signed.content, &signature)
            .map_err(|_| "does not match its signature")?;
        Ok(name)
    }

    fn verify_gpg(&self, signed: &Signed) -> Result<String, String> {
        let (detached, _) = DetachedSignature::from_string(&signed.signature)
            .map_err(|_| "has an unreadable GPG signature")?;
        let signature = &detached.signature;
        let is_weak = matches!(
            signature.hash_alg(),
            Some(HashAlgorithm::Md5 | HashAlgorithm::Sha1 | HashAlgorithm::Ripemd160)
        );
        if is_weak
            || !matches!(
                signature.typ(),
                Some(SignatureType::Binary | SignatureType::Text)
            )
        {
            return Err("has a GPG signature of a weak or unsuitable kind".into());
        }
        for key in &self.gpg {
            let usable = match key
                .public_subkeys
                .iter()
                .find(|subkey| detached.verify(&subkey.key, &signed.content).is_ok())
            {
                Some(subkey) => {
                    let own = subkey.signatures.iter().filter(|binding| {
                        binding
                            .verify_subkey_binding(&key.primary_key, &subkey.key)
                            .is_ok()
                    });
                    is_current(key) && is_in_force(&subkey.key, own.collect(), true)
                }
                None if detached.verify(&key.primary_key, &signed.content).is_ok() => {
                    is_current(key)
                }
                None => continue,
            };
            let name = fingerprint(key);
            return if usable {
                Ok(name)
            } else {
                Err(format!(
                    "is signed by the GPG key {name}, which is expired or revoked"
                ))
            };
        }
        let issuer = signature.issuer_key_id().first().map(hex::encode_upper);
        let issuer = issuer.or_else(|| {
            signature
                .issuer_fingerprint()
                .first()
                .map(|print| hex::encode_upper(print.as_bytes()))
        });
        Err(format!(
            "has no valid signature from an allowed key (it names the GPG key {})",
            issuer.unwrap_or_default()
        ))
    }
}

fn gpg_keys(text: &str) -> Option<Vec<SignedPublicKey>> {
    let text: String = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    let mut keys = Vec::new();
    for (start, _) in text.match_indices(GPG_KEY) {
        for key in SignedPublicKey::from_string_many(&text[start..]).ok()?.0 {
            keys.push(key.ok()?);
        }
    }
    (!keys.is_empty()).then_some(keys)
}

fn fingerprint(key: &SignedPublicKey) -> String {
    hex::encode_upper(key.fingerprint().as_bytes())
}

/// Whether a primary key is neither revoked nor expired. Others' certifications of it say nothing
/// about either.
fn is_current(key: &SignedPublicKey) -> bool {
    let primary = &key.primary_key;
    let details = &key.details;
    let direct = details
        .revocation_signatures
        .iter()
        .chain(&details.direct_signatures);
    let mut own: Vec<_> = direct
        .filter(|signature| signature.verify_key(primary).is_ok())
        .collect();
    for user in &details.users {
        let certifications = user
            .signatures
            .iter()
            .filter(|signature| signature.typ() != Some(SignatureType::CertRevocation));
        own.extend(certifications.filter(|signature| {
            signature
                .verify_certification(primary, Tag::UserId, &user.id)
                .is_ok()
        }));
    }
    is_in_force(primary, own, false)
}

/// Judges a key by its owner's newest statement about it. Expiry counts from now, since a signer
/// picks a signature's date.
fn is_in_force(key: &impl KeyDetails, statements: Vec<&Signature>, is_subkey: bool) -> bool {
    let revokes = |signature: &&Signature| {
        matches!(
            signature.typ(),
            Some(SignatureType::KeyRevocation | SignatureType::SubkeyRevocation)
        )
    };
    let Some(newest) = statements
        .iter()
        .max_by_key(|signature| signature.created().map(|at| at.as_secs()))
    else {
        return false;
    };
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs();
    let lifetime = newest
        .key_expiration_time()
        .and_then(|lifetime| lifetime.as_secs())
        .map(u64::from);
    let is_expired =
        lifetime.is_some_and(|lifetime| u64::from(key.created_at().as_secs()) + lifetime < now);
    !statements.iter().any(revokes) && !is_expired && (!is_subkey || newest.key_flags().sign())
}
