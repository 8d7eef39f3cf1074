//! Checks an ID token's signature against a provider's public keys.

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde::Deserialize;
use serde_json::Value;

/// One key of a JSON Web Key Set.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Key {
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

impl<'a> Signed<'a> {
    /// Reads the compact form.
    pub fn parse(token: &'a str) -> Option<Self> {
        let (message, signature) = token.rsplit_once('.')?;
        let (header, claims) = message.split_once('.')?;
        let json = |part| {
            serde_json::from_slice::<Value>(&decode(part)?)
                .ok()
                .filter(Value::is_object)
        };
        let header = json(header).filter(|header| header["crit"].is_null())?;
        Some(Self {
            header,
            message,
            claims: json(claims)?,
            signature: decode(signature)?,
        })
    }

    /// The claims, if one of `keys` has signed them. No symmetric algorithm counts, and neither
    /// does `none`.
    pub fn claims(&self, keys: &[Key]) -> Option<&Value> {
        keys.iter()
            .any(|key| self.is_signed_by(key) == Some(true))
            .then_some(&self.claims)
    }

    fn is_signed_by(&self, key: &Key) -> Option<bool> {
        let algorithm = self.header["alg"].as_str()?;
        let message = self.message.as_bytes();
        let differs = |given: Option<&str>, wanted: Option<&str>| {
            given.zip(wanted).is_some_and(|(a, b)| a != b)
        };
        if differs(key.kid.as_deref(), self.header["kid"].as_str())
            || differs(key.alg.as_deref(), Some(algorithm))
            || differs(key.r#use.as_deref(), Some("sig"))
        {
            return None;
        }
        let rsa = |parameters| {
            // Some providers write the modulus as a signed number, with a zero in front.
            let n: Vec<_> = decode(&key.n)?
                .into_iter()
                .skip_while(|byte| *byte == 0)
                .collect();
            Some(
                RsaPublicKeyComponents {
                    n,
                    e: decode(&key.e)?,
                }
                .verify(parameters, message, &self.signature)
                .is_ok(),
            )
        };
        let curve = |algorithm: &'static dyn VerificationAlgorithm, prefix: &[u8]| {
            let point = [prefix, &decode(&key.x)?, &decode(&key.y)?].concat();
            Some(
                UnparsedPublicKey::new(algorithm, point)
                    .verify(message, &self.signature)
                    .is_ok(),
            )
        };
        match (key.kty.as_str(), key.crv.as_str(), algorithm) {
            ("RSA", _, "RS256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            ("RSA", _, "RS384") => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            ("RSA", _, "RS512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            ("RSA", _, "PS256") => rsa(&signature::RSA_PSS_2048_8192_SHA256),
            ("EC", "P-256", "ES256") => curve(&signature::ECDSA_P256_SHA256_FIXED, &[4]),
            ("EC", "P-384", "ES384") => curve(&signature::ECDSA_P384_SHA384_FIXED, &[4]),
            ("OKP", "Ed25519", "EdDSA") => curve(&signature::ED25519, &[]),
            _ => None,
        }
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
        let key = serde_json::json!({"kty": "OKP", "crv": "Ed25519", "x": encode(pair.public_key().as_ref())});
        let keys = [serde_json::from_value::<Key>(key).unwrap()];
        let message = format!(
            "{}.{}",
            encode(br#"{"alg":"EdDSA"}"#),
            encode(br#"{"sub":"ada"}"#)
        );
        let token = format!(
            "{message}.{}",
            encode(pair.sign(message.as_bytes()).as_ref())
        );
        tandem_manifest::fuzz::text(&[&token], |text| {
            let passes = Signed::parse(text).is_some_and(|signed| signed.claims(&keys).is_some());
            assert!(!passes || text.trim_end_matches('=') == token);
            passes
        });
    }
}
