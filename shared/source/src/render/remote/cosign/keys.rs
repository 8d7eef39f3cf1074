//! The public keys that may sign an image.

use std::sync::Arc;

use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use spki::{ObjectIdentifier, SubjectPublicKeyInfoRef};
use tandem_manifest::{Problem, code};

const ELLIPTIC_CURVE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const P256: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.3.1.7");
const P384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.34");
const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
/// The modulus of a 2048-bit key.
const MIN_RSA_BYTES: usize = 256;
const MAX_KEYS: usize = 32;

/// One or more public keys. A signature from any of them is enough.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CosignKeys(Arc<[Key]>);

#[derive(Debug, PartialEq, Eq)]
struct Key {
    kind: KeyKind,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum KeyKind {
    P256,
    P384,
    Rsa,
}

impl CosignKeys {
    /// Reads PEM public keys, as `cosign generate-key-pair` writes them. Any other PEM block is an
    /// error, and no error quotes the text.
    pub fn parse(pem_text: &str) -> Result<Self, Problem> {
        let pem_text = pem_text.trim_start_matches('\u{feff}');
        let blocks: Result<Vec<_>, _> =
            SubjectPublicKeyInfoDer::pem_slice_iter(pem_text.as_bytes()).collect();
        let blocks = blocks.unwrap_or_default();
        if blocks.is_empty() || blocks.len() != pem_text.matches("-----BEGIN").count() {
            return Err(unusable(
                "the cosign keys are not all PEM public keys; supply the text of cosign.pub",
            ));
        }
        if blocks.len() > MAX_KEYS {
            return Err(unusable(format!(
                "there are over {MAX_KEYS} cosign keys; remove some"
            )));
        }
        let keys = blocks.iter().zip(1..).map(|(der, number)| {
            Key::parse(der).ok_or_else(|| {
                unusable(format!(
                    "cosign key {number} is damaged or of an unsupported type; use ECDSA with \
                     P-256 or P-384, or RSA with at least 2048 bits"
                ))
            })
        });
        keys.collect::<Result<_, _>>().map(Self)
    }

    /// Whether one of the keys made `signature` for `message`.
    pub(super) fn have_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        self.0.iter().any(|key| {
            key.kind.algorithms().into_iter().any(|algorithm| {
                let key = UnparsedPublicKey::new(algorithm, &key.bytes);
                key.verify(message, signature).is_ok()
            })
        })
    }
}

impl Key {
    fn parse(der: &[u8]) -> Option<Self> {
        let info = SubjectPublicKeyInfoRef::try_from(der).ok()?;
        let bytes = info.subject_public_key.as_bytes()?;
        let kind = match info.algorithm.oids().ok()? {
            (ELLIPTIC_CURVE, Some(P256)) => KeyKind::P256,
            (ELLIPTIC_CURVE, Some(P384)) => KeyKind::P384,
            (RSA, None) if bytes.len() > MIN_RSA_BYTES => KeyKind::Rsa,
            _ => return None,
        };
        Some(Self {
            kind,
            bytes: bytes.into(),
        })
    }
}

impl KeyKind {
    /// A signature does not say which hash it is over. That depends on cosign's version, and on the
    /// key's settings if it is in a key management service.
    fn algorithms(self) -> Vec<&'static dyn VerificationAlgorithm> {
        match self {
            Self::P256 => vec![&signature::ECDSA_P256_SHA256_ASN1],
            Self::P384 => vec![
                &signature::ECDSA_P384_SHA256_ASN1,
                &signature::ECDSA_P384_SHA384_ASN1,
            ],
            Self::Rsa => vec![
                &signature::RSA_PKCS1_2048_8192_SHA256,
                &signature::RSA_PKCS1_2048_8192_SHA384,
                &signature::RSA_PKCS1_2048_8192_SHA512,
            ],
        }
    }
}

fn unusable(message: impl Into<String>) -> Problem {
    Problem::new(code::BAD_GIT_SETTINGS, message)
}
