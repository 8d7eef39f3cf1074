//! Short content hashes.

use std::{fmt, io};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The first 128 bits of a SHA-256 hash.
///
/// Anyone who can read a digest can test guesses at its input. A digest of a Secret may therefore
/// be stored only in a Secret, and must not appear in a status, Event or log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 16]);

impl Digest {
    /// Hashes bytes.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::finish(Sha256::new_with_prefix(bytes))
    }

    /// Hashes a value's JSON form. Maps must have a fixed order, as `serde_json`'s and `BTreeMap`
    /// do.
    ///
    /// # Panics
    /// If the value has no JSON form, as with a map whose keys are not strings.
    pub fn of(value: &impl Serialize) -> Self {
        let mut hasher = Hasher(Sha256::new());
        serde_json::to_writer(&mut hasher, value).expect("the value has a JSON form");
        Self::finish(hasher.0)
    }

    fn finish(hasher: Sha256) -> Self {
        let hash = hasher.finalize();
        Self(std::array::from_fn(|index| hash[index]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

struct Hasher(Sha256);

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Inventories store digests, so a dependency that turned on `serde_json/preserve_order` would
    /// rewrite objects.
    #[test]
    fn the_order_of_keys_in_a_file_does_not_matter() {
        let value: serde_json::Value = serde_json::from_str(r#"{"b": 1, "a": 2}"#).unwrap();
        assert_eq!(Digest::of(&value), Digest::of_bytes(br#"{"a":2,"b":1}"#));
        assert_eq!(
            Digest::of_bytes(b"abc").to_string(),
            "ba7816bf8f01cfea414140de5dae2223"
        );
    }
}
