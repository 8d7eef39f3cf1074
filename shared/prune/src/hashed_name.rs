//! ConfigMaps and Secrets whose names end in a hash of their content, as Kustomize and many charts
//! generate them. Each change replaces one with another of the same family.

use tandem_manifest::ObjectId;

/// Charts truncate their hashes to eight characters, and Kustomize to ten.
const MIN_HASH_LENGTH: usize = 8;
const KUSTOMIZE_HASH_LENGTH: usize = 10;
const KUSTOMIZE_ALPHABET: &[u8] = b"2456789bcdfghkmt";

/// What objects have in common if their names differ only in the hash.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Family<'a> {
    kind: &'a str,
    namespace: &'a str,
    stem: &'a str,
}

/// The family of a ConfigMap or Secret, if its name ends in a hash.
pub(crate) fn family(id: &ObjectId) -> Option<Family<'_>> {
    if !id.is_secret_or_config_map() {
        return None;
    }
    let (stem, suffix) = id.name.rsplit_once('-')?;
    if !is_hash(suffix) {
        return None;
    }
    Some(Family {
        kind: &id.kind,
        namespace: &id.namespace,
        stem,
    })
}

fn is_hash(text: &str) -> bool {
    let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_kustomize = text.len() == KUSTOMIZE_HASH_LENGTH
        && text.bytes().all(|byte| KUSTOMIZE_ALPHABET.contains(&byte));
    text.len() >= MIN_HASH_LENGTH && (is_hex || is_kustomize)
}
