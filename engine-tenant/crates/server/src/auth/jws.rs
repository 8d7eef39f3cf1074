//! Checks an ID token's signature against a provider's public keys.

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::signature::{
    self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use serde::Deserialize;
use serde_json::Value;

/// Starts an elliptic-curve point that has both of its coordinates.
const UNCOMPRESSED: &[u8] = &[4];

/// One public key of a JSON Web Key Set.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

/// A token whose signature is yet to be checked.
pub struct Signed<'a> {
    header: Value,
    message: &'a str,
    claims: Value,
    signature: Vec<u8>,
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD
        .decode(text.trim_end_matches('='))
        .ok()
}

fn decode_object(text: &str) -> Option<Value> {
    let value: Value = serde_json::from_slice(&decode(text)?).ok()?;
    value.is_object().then_some(value)
}

/// Whether two optional values are both given and differ.
fn conflict(left: Option<&str>, right: Option<&str>) -> bool {
    matches!((left, right), (Some(left), Some(right)) if left != right)
}

impl<'a> Signed<'a> {
    /// Reads the compact form.
    pub fn parse(token: &'a str) -> Option<Self> {
        let (message, signature) = token.rsplit_once('.')?;
        let (header, claims) = message.split_once('.')?;
        let header = decode_object(header)?;
        // `crit` lists extensions that a reader must understand, and none is supported.
        if !header["crit"].is_null() {
            return None;
        }
        Some(Self {
            header,
            message,
            claims: decode_object(claims)?,
            signature: decode(signature)?,
        })
    }

    /// The claims, if one of `keys` has signed them. Symmetric algorithms and `none` are refused.
    pub fn claims(&self, keys: &[Jwk]) -> Option<&Value> {
        let is_signed = keys.iter().any(|key| self.is_signed_by(key));
        is_signed.then_some(&self.claims)
    }

    fn is_signed_by(&self, key: &Jwk) -> bool {
        let Some(algorithm) = self.header["alg"].as_str() else {
            return false;
        };
        if conflict(key.kid.as_deref(), self.header["kid"].as_str())
            || conflict(key.alg.as_deref(), Some(algorithm))
            || conflict(key.r#use.as_deref(), Some("sig"))
        {
            return false;
        }
        let rsa = |parameters| self.verify_rsa(key, parameters);
        let curve = |algorithm, prefix| self.verify_curve(key, algorithm, prefix);
        match (key.kty.as_str(), key.crv.as_str(), algorithm) {
            ("RSA", _, "RS256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            ("RSA", _, "RS384") => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            ("RSA", _, "RS512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            ("RSA", _, "PS256") => rsa(&signature::RSA_PSS_2048_8192_SHA256),
            ("EC", "P-256", "ES256") => curve(&signature::ECDSA_P256_SHA256_FIXED, UNCOMPRESSED),
            ("EC", "P-384", "ES384") => curve(&signature::ECDSA_P384_SHA384_FIXED, UNCOMPRESSED),
            ("OKP", "Ed25519", "EdDSA") => curve(&signature::ED25519, &[]),
            _ => false,
        }
    }

    fn verify_rsa(&self, key: &Jwk, parameters: &RsaParameters) -> bool {
        let (Some(n), Some(e)) = (decode(&key.n), decode(&key.e)) else {
            return false;
        };
        // Some providers write the modulus as a signed number, with a zero in front.
        let n: Vec<_> = n.into_iter().skip_while(|byte| *byte == 0).collect();
        RsaPublicKeyComponents { n, e }
            .verify(parameters, self.message.as_bytes(), &self.signature)
            .is_ok()
    }

    fn verify_curve(
        &self,
        key: &Jwk,
        algorithm: &'static dyn VerificationAlgorithm,
        prefix: &[u8],
    ) -> bool {
        let (Some(x), Some(y)) = (decode(&key.x), decode(&key.y)) else {
            return false;
        };
        UnparsedPublicKey::new(algorithm, [prefix, &x, &y].concat())
            .verify(self.message.as_bytes(), &self.signature)
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_fuzzed_token_passes_with_other_claims() {
        use ring::signature::{Ed25519KeyPair, KeyPair};
        let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let x = encode(pair.public_key().as_ref());
        let key = serde_json::json!({"kty": "OKP", "crv": "Ed25519", "x": x});
        let keys = [serde_json::from_value::<Jwk>(key).unwrap()];
        let message = format!(
            "{}.{}",
            encode(br#"{"alg":"EdDSA"}"#),
            encode(br#"{"sub":"ada"}"#)
        );
        let token = format!(
            "{message}.{}",
            encode(pair.sign(message.as_bytes()).as_ref())
        );
        tandem_fuzz::text(&[&token], |text| {
            let passes = Signed::parse(text).is_some_and(|signed| signed.claims(&keys).is_some());
            assert!(!passes || text.trim_end_matches('=') == token);
            passes
        });
    }
}
