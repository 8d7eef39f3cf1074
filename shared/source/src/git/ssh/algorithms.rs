//! The algorithms that are offered to an SSH server, most preferred first. None of them uses SHA-1.

use russh::{
    cipher,
    client::{Config, GexParams},
    compression, kex, mac,
};
use ssh_key::{Algorithm, EcdsaCurve, HashAlg};

use crate::git::known_hosts::KnownKeys;

const KEY_EXCHANGES: &[kex::Name] = &[
    kex::MLKEM768X25519_SHA256,
    kex::MLKEM768NISTP256_SHA256,
    kex::MLKEM1024NISTP384_SHA384,
    kex::CURVE25519,
    kex::CURVE25519_PRE_RFC_8731,
    kex::ECDH_SHA2_NISTP256,
    kex::ECDH_SHA2_NISTP384,
    kex::ECDH_SHA2_NISTP521,
    kex::DH_GEX_SHA256,
    kex::DH_G16_SHA512,
    kex::DH_G18_SHA512,
    kex::DH_G14_SHA256,
    // Asks the server to list the signature algorithms that it accepts.
    kex::EXTENSION_SUPPORT_AS_CLIENT,
    // Prevents the Terrapin attack (CVE-2023-48795).
    kex::EXTENSION_OPENSSH_STRICT_KEX_AS_CLIENT,
];

const HOST_KEYS: &[Algorithm] = &[
    Algorithm::Ed25519,
    Algorithm::Ecdsa {
        curve: EcdsaCurve::NistP256,
    },
    Algorithm::Ecdsa {
        curve: EcdsaCurve::NistP384,
    },
    Algorithm::Ecdsa {
        curve: EcdsaCurve::NistP521,
    },
    Algorithm::Rsa {
        hash: Some(HashAlg::Sha512),
    },
    Algorithm::Rsa {
        hash: Some(HashAlg::Sha256),
    },
];

const CIPHERS: &[cipher::Name] = &[
    cipher::CHACHA20_POLY1305,
    cipher::AES_256_GCM,
    cipher::AES_128_GCM,
    cipher::AES_256_CTR,
    cipher::AES_192_CTR,
    cipher::AES_128_CTR,
    cipher::AES_256_CBC,
    cipher::AES_192_CBC,
    cipher::AES_128_CBC,
];

const MACS: &[mac::Name] = &[
    mac::HMAC_SHA256,
    mac::HMAC_SHA256_ETM,
    mac::HMAC_SHA512,
    mac::HMAC_SHA512_ETM,
];

/// The settings for a connection. `known` is `None` if any host key is accepted.
pub(super) fn config(known: Option<&KnownKeys>) -> Config {
    let mut config = Config::default();
    config.preferred.kex = KEY_EXCHANGES.into();
    config.preferred.cipher = CIPHERS.into();
    config.preferred.mac = MACS.into();
    config.preferred.compression = vec![compression::NONE].into();
    match known {
        Some(known) => config.preferred.key = host_keys(known).into(),
        None => {
            config.preferred.key = HOST_KEYS.into();
            config.preferred.host_key_certificates = HOST_KEYS.into();
        }
    }
    // The default refuses groups of 2048 bits, which are all that some servers have.
    config.gex = GexParams::new(2048, 4096, 8192).expect("the sizes are in order");
    config
}

/// The supported algorithms of the known keys, in the order of `known_hosts`. Offering only these
/// makes a server with several keys present one that is known.
pub(super) fn host_keys(known: &KnownKeys) -> Vec<Algorithm> {
    let mut algorithms = Vec::new();
    for key_type in known.types() {
        for algorithm in HOST_KEYS {
            let fits = match algorithm {
                // As a type of key, `ssh-rsa` says nothing about the signature's hash.
                Algorithm::Rsa { .. } if key_type == "ssh-rsa" => true,
                _ => key_type == algorithm.as_str(),
            };
            if fits && !algorithms.contains(algorithm) {
                algorithms.push(algorithm.clone());
            }
        }
    }
    algorithms
}
