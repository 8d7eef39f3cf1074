//! What one signature proves about a digest. Only text that a trusted key has signed is believed.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::CosignKeys;

/// The type of the statement that `cosign sign` makes. Any other is an attestation, such as a
/// scan's result, which does not say that the image may be deployed.
pub(super) const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const IN_TOTO: &str = "application/vnd.in-toto+json";

/// In rising order of how much it tells the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    NoSignature,
    OtherKey,
    OtherDigest,
    Signed,
}

/// Checks cosign 2's format: a JSON payload, and its signature in base64.
pub(super) fn check_payload(
    payload: &[u8],
    signature: &str,
    digest: &str,
    keys: &CosignKeys,
) -> Verdict {
    if !keys.have_signed(payload, &decode(signature)) {
        return Verdict::OtherKey;
    }
    if json(payload)["critical"]["image"]["docker-manifest-digest"] == digest {
        Verdict::Signed
    } else {
        Verdict::OtherDigest
    }
}

/// Checks cosign 3's format: a Sigstore bundle, with an in-toto statement in a DSSE envelope.
pub(super) fn check_bundle(bundle: &[u8], digest: &str, keys: &CosignKeys) -> Verdict {
    let envelope = &json(bundle)["dsseEnvelope"];
    let payload = decode(envelope["payload"].as_str().unwrap_or_default());
    let statement = json(&payload);
    if envelope["payloadType"] != IN_TOTO || statement["predicateType"] != SIGN_PREDICATE {
        return Verdict::NoSignature;
    }
    let prefix = format!("DSSEv1 {} {IN_TOTO} {} ", IN_TOTO.len(), payload.len());
    let message = [prefix.as_bytes(), &payload].concat();
    // A bundle has exactly one signature.
    let signature = decode(
        envelope["signatures"][0]["sig"]
            .as_str()
            .unwrap_or_default(),
    );
    if !keys.have_signed(&message, &signature) {
        return Verdict::OtherKey;
    }
    let subjects = statement["subject"].as_array().into_iter().flatten();
    let mut hashes = subjects.filter_map(|subject| subject["digest"]["sha256"].as_str());
    if hashes.any(|hash| digest.strip_prefix("sha256:") == Some(hash)) {
        Verdict::Signed
    } else {
        Verdict::OtherDigest
    }
}

/// Malformed text gives no bytes, which are neither a signature nor a statement.
fn decode(base64: &str) -> Vec<u8> {
    STANDARD.decode(base64).unwrap_or_default()
}

fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_default()
}
