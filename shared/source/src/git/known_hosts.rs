//! The keys that a `known_hosts` file gives for one server.

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::hmac;

/// A server's keys, in the SSH wire format.
#[derive(Debug, Default)]
pub(super) struct KnownKeys {
    trusted: Vec<(String, Vec<u8>)>,
    revoked: Vec<Vec<u8>>,
}

impl KnownKeys {
    /// Lines that cannot be parsed are ignored, as in OpenSSH.
    pub fn of(known_hosts: &str, host: &str, port: u16) -> Self {
        let name = if port == 22 {
            host.to_owned()
        } else {
            format!("[{host}]:{port}")
        };
        let mut keys = Self::default();
        for line in known_hosts.trim_start_matches('\u{feff}').lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            match fields[..] {
                ["@revoked", hosts, _, key, ..] if matches_host(hosts, &name) => {
                    keys.revoked.extend(STANDARD.decode(key))
                }
                [hosts, kind, key, ..]
                    if !hosts.starts_with(['#', '@']) && matches_host(hosts, &name) =>
                {
                    keys.trusted
                        .extend(STANDARD.decode(key).map(|key| (kind.to_owned(), key)));
                }
                _ => {}
            }
        }
        keys
    }

    pub fn accept(&self, key: &[u8]) -> bool {
        self.trusted.iter().any(|(_, trusted)| trusted == key)
            && !self.revoked.iter().any(|revoked| revoked == key)
    }

    /// The type of each key that is accepted, such as `ssh-ed25519`.
    pub fn types(&self) -> Vec<&str> {
        let accepted = self.trusted.iter().filter(|(_, key)| self.accept(key));
        accepted.map(|(key_type, _)| key_type.as_str()).collect()
    }
}

fn matches_host(hosts: &str, name: &str) -> bool {
    if let Some((salt, hash)) = hosts
        .strip_prefix("|1|")
        .and_then(|hashed| hashed.split_once('|'))
    {
        let (Ok(salt), Ok(hash)) = (STANDARD.decode(salt), STANDARD.decode(hash)) else {
            return false;
        };
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
        return hmac::verify(&key, name.as_bytes(), &hash).is_ok();
    }
    let matches = |pattern: &str| {
        let literal = pattern
            .to_lowercase()
            .replace('[', r"\[")
            .replace(']', r"\]");
        globset::Glob::new(&literal).is_ok_and(|glob| glob.compile_matcher().is_match(name))
    };
    let excluded = hosts
        .split(',')
        .filter_map(|pattern| pattern.strip_prefix('!'))
        .any(matches);
    !excluded && hosts.split(',').any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_counts_only_for_the_hosts_and_port_that_its_line_names() {
        for (lines, host, port, expected) in [
            (
                "a.test,B.test\tssh-ed25519  a2V5 comment\r\n",
                "b.test",
                22,
                true,
            ),
            ("a.test ssh-ed25519 a2V5", "a.test", 2222, false),
            ("[a.test]:2222 ssh-ed25519 a2V5", "a.test", 2222, true),
            ("[a.test]:2222 ssh-ed25519 a2V5", "a.test", 22, false),
            ("*.test,!b.test ssh-ed25519 a2V5", "a.test", 22, true),
            ("*.test,!b.test ssh-ed25519 a2V5", "b.test", 22, false),
            ("#old,a.test ssh-ed25519 a2V5", "a.test", 22, false),
            (
                "@cert-authority a.test ssh-ed25519 a2V5",
                "a.test",
                22,
                false,
            ),
            (
                "a.test ssh-ed25519 a2V5\n@revoked * ssh-ed25519 a2V5",
                "a.test",
                22,
                false,
            ),
            (
                "\u{feff}a.test ssh-ed25519 a2V5\nnonsense",
                "a.test",
                22,
                true,
            ),
        ] {
            assert_eq!(
                KnownKeys::of(lines, host, port).accept(b"key"),
                expected,
                "{lines} for {host}:{port}"
            );
        }
    }
}
