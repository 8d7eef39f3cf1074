//! The keys that may sign commits, and signature verification.

use std::time::{SystemTime, UNIX_EPOCH};

use git2::{Object, Oid, Repository};
use pgp::{
    composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey},
    crypto::hash::HashAlgorithm,
    packet::{Signature, SignatureType},
    types::{KeyDetails, Tag},
};
use ssh_key::{Algorithm, HashAlg, PublicKey, SshSig};
use tandem_manifest::{Problem, code};

const GPG_KEY: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const GPG_SIGNATURE: &str = "-----BEGIN PGP SIGNATURE-----";
const SSH_SIGNATURE: &str = "-----BEGIN SSH SIGNATURE-----";

/// Public keys whose signatures are accepted. If there are none, no signature is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signers {
    ssh: Vec<PublicKey>,
    gpg: Vec<SignedPublicKey>,
}

/// Why a commit's signature is not accepted. Each message follows the words "commit ID".
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("is not signed")]
    Unsigned,
    #[error("has a signature that is neither SSH nor GPG")]
    UnknownFormat,
    #[error("has an unreadable SSH signature")]
    UnreadableSsh,
    #[error("is signed by the SSH key {0}, which is not allowed")]
    SshKeyNotAllowed(String),
    #[error("does not match its signature")]
    Mismatch,
    #[error("has an unreadable GPG signature")]
    UnreadableGpg,
    #[error("has a GPG signature of a weak or unsuitable kind")]
    WeakGpg,
    #[error("is signed by the GPG key {0}, which is expired or revoked")]
    GpgKeyExpired(String),
    #[error("has no valid signature from an allowed key (it names the GPG key {0})")]
    GpgKeyNotAllowed(String),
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
        let mut found = Vec::new();
        if let Ok((signature, content)) = repository.extract_signature(&commit, None) {
            found.push(Self {
                signature: String::from_utf8_lossy(&signature).into_owned(),
                content: content.to_vec(),
            });
        }
        // The tag must have the name that was requested. Anyone who can push could otherwise offer
        // an old signed tag under a new name.
        if let Some(tag) = object.as_tag()
            && let Some(name) = reference.and_then(|reference| reference.strip_prefix("refs/tags/"))
            && name.as_bytes() == tag.name_bytes()
        {
            found.extend(Self::of_tag(repository, tag.id()));
        }
        found
    }

    /// A tag's signature is appended to its content.
    fn of_tag(repository: &Repository, id: Oid) -> Option<Self> {
        const START: &[u8] = b"\n-----BEGIN ";
        let raw = repository.odb().ok()?.read(id).ok()?.data().to_vec();
        let start = raw
            .windows(START.len())
            .rposition(|window| window == START)?
            + 1;
        Some(Self {
            signature: String::from_utf8_lossy(&raw[start..]).into_owned(),
            content: raw[..start].to_vec(),
        })
    }
}

impl Signers {
    /// Allows these keys. Each text holds armoured GPG public keys, or SSH public keys one to a
    /// line.
    pub fn from_keys(keys: &[impl AsRef<str>]) -> Result<Self, Problem> {
        let mut signers = Self::default();
        for (index, text) in keys.iter().enumerate() {
            let text = text.as_ref().trim_start_matches('\u{feff}');
            let unreadable = || {
                let remedy =
                    "give the line from an SSH .pub file, or the output of `gpg --armor --export`";
                Problem::new(
                    code::BAD_GIT_SETTINGS,
                    format!("signing key {} is not a public key; {remedy}", index + 1),
                )
            };
            if text.contains(GPG_KEY) {
                signers.gpg.extend(gpg_keys(text).ok_or_else(unreadable)?);
            } else {
                signers.ssh.extend(ssh_keys(text).ok_or_else(unreadable)?);
            }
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

    /// The fingerprint of the allowed key that made one of the signatures. If there is none, the
    /// error is about the last signature.
    pub(super) fn verify(&self, signatures: &[Signed]) -> Result<String, Error> {
        let mut result = Err(Error::Unsigned);
        for signed in signatures {
            result = match signed.signature.lines().next() {
                Some(SSH_SIGNATURE) => self.verify_ssh(signed),
                Some(GPG_SIGNATURE) => self.verify_gpg(signed),
                _ => Err(Error::UnknownFormat),
            };
            if result.is_ok() {
                break;
            }
        }
        result
    }

    fn verify_ssh(&self, signed: &Signed) -> Result<String, Error> {
        let signature =
            SshSig::from_pem(signed.signature.trim()).map_err(|_| Error::UnreadableSsh)?;
        let name = signature
            .public_key()
            .fingerprint(HashAlg::Sha256)
            .to_string();
        let key = self
            .ssh
            .iter()
            .find(|key| key.key_data() == signature.public_key());
        let key = key.ok_or_else(|| Error::SshKeyNotAllowed(name.clone()))?;
        // `ssh-key` would verify a signature over SHA-1, because russh enables that for logging in.
        if signature.algorithm() == (Algorithm::Rsa { hash: None }) {
            return Err(Error::Mismatch);
        }
        key.verify("git", &signed.content, &signature)
            .map_err(|_| Error::Mismatch)?;
        Ok(name)
    }

    fn verify_gpg(&self, signed: &Signed) -> Result<String, Error> {
        let (detached, _) =
            DetachedSignature::from_string(&signed.signature).map_err(|_| Error::UnreadableGpg)?;
        let signature = &detached.signature;
        let is_weak = matches!(
            signature.hash_alg(),
            Some(HashAlgorithm::Md5 | HashAlgorithm::Sha1 | HashAlgorithm::Ripemd160)
        );
        let signs_a_document = matches!(
            signature.typ(),
            Some(SignatureType::Binary | SignatureType::Text)
        );
        if is_weak || !signs_a_document {
            return Err(Error::WeakGpg);
        }
        for key in &self.gpg {
            let subkey = key
                .public_subkeys
                .iter()
                .find(|subkey| detached.verify(&subkey.key, &signed.content).is_ok());
            let is_usable = match subkey {
                Some(subkey) => is_current(key) && is_signing_subkey(key, subkey),
                None if detached.verify(&key.primary_key, &signed.content).is_ok() => {
                    is_current(key)
                }
                None => continue,
            };
            if !is_usable {
                return Err(Error::GpgKeyExpired(fingerprint(key)));
            }
            return Ok(fingerprint(key));
        }
        Err(Error::GpgKeyNotAllowed(issuer(signature)))
    }
}

/// The ID or fingerprint of the key that a signature claims to be from.
fn issuer(signature: &Signature) -> String {
    if let Some(id) = signature.issuer_key_id().first() {
        return hex::encode_upper(id);
    }
    match signature.issuer_fingerprint().first() {
        Some(fingerprint) => hex::encode_upper(fingerprint.as_bytes()),
        None => String::new(),
    }
}

/// One key for each line. `None` if any line is invalid, or there is no key.
fn ssh_keys(text: &str) -> Option<Vec<PublicKey>> {
    let mut keys = Vec::new();
    for line in text.lines().map(str::trim) {
        if !line.is_empty() && !line.starts_with('#') {
            keys.push(PublicKey::from_openssh(line).ok()?);
        }
    }
    (!keys.is_empty()).then_some(keys)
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
    is_valid_now(primary, &own)
}

/// Whether a subkey is bound to its primary key for signing, and is neither revoked nor expired.
fn is_signing_subkey(key: &SignedPublicKey, subkey: &SignedPublicSubKey) -> bool {
    let bindings: Vec<_> = subkey
        .signatures
        .iter()
        .filter(|binding| {
            binding
                .verify_subkey_binding(&key.primary_key, &subkey.key)
                .is_ok()
        })
        .collect();
    is_valid_now(&subkey.key, &bindings)
        && newest(&bindings).is_some_and(|binding| binding.key_flags().sign())
}

fn newest<'a>(signatures: &[&'a Signature]) -> Option<&'a Signature> {
    signatures
        .iter()
        .copied()
        .max_by_key(|signature| signature.created().map(|at| at.as_secs()))
}

/// Whether a key is neither revoked nor, according to its newest self-signature, expired. Expiry is
/// compared with the current time, because a signer chooses a signature's date.
fn is_valid_now(key: &impl KeyDetails, self_signatures: &[&Signature]) -> bool {
    let revokes = |signature: &&Signature| {
        matches!(
            signature.typ(),
            Some(SignatureType::KeyRevocation | SignatureType::SubkeyRevocation)
        )
    };
    let Some(newest) = newest(self_signatures) else {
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
    !self_signatures.iter().any(revokes) && !is_expired
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An `ssh-rsa` signature of the word `commit`, which `ssh-keygen` refuses to make.
    const OVER_SHA1: &str = "-----BEGIN SSH SIGNATURE-----
U1NIU0lHAAAAAQAAAJcAAAAHc3NoLXJzYQAAAAMBAAEAAACBAMtk/vvgJ172mfXPWHg/J5
2wIowLxLvMhqiEvsce23eDd7XcDYJpz3R1L5oLQw4G+2zAlRVPnUZcfVMTu/e1FC0ZnNWr
25gg96/d1RJuZjIBYM8fMC/6ImRqaXpNUINYTlxdjNi8wWbJJ6mdQazzXRyEOSK3cMX36k
g1zJvEZK2DAAAAA2dpdAAAAAAAAAAGc2hhNTEyAAAAjwAAAAdzc2gtcnNhAAAAgBBduyec
VSAtxkRarXsOPzxIfKEF78CylDNXM5cvflc6icnLWvHN32Gcc3NGuhDv66pWF2Np/T8+Kp
SRN/zgX3vH6DoKhg74eh7DjFnkpKPPoADeIX9tB2waHZrjZldkHyAqlGOWivR9SQ51eXsU
oUAdiB7hCg+VxqguOlwxaAFQ
-----END SSH SIGNATURE-----";

    #[test]
    fn a_valid_ssh_signature_over_sha1_is_refused() {
        let signature = SshSig::from_pem(OVER_SHA1).unwrap();
        let key = PublicKey::from(signature.public_key().clone());
        key.verify("git", b"commit", &signature).unwrap();
        let signers = Signers::from_keys(&[key.to_openssh().unwrap()]).unwrap();
        let signed = Signed {
            signature: OVER_SHA1.into(),
            content: b"commit".into(),
        };
        assert!(matches!(signers.verify_ssh(&signed), Err(Error::Mismatch)));
    }
}
