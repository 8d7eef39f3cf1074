//! Masks the credentials in what `render` prints. Everything here is pure.

use base64::{Engine, prelude::BASE64_STANDARD};
use tandem_manifest::{Object, mask};
use tandem_source::git;

/// Label: what a Secret registers with the tenant engine.
pub const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";
/// The keys that say what a cluster's Secret is for, and that give no access.
const PUBLIC_CLUSTER_KEYS: [&str; 5] = [
    "clusterResources",
    "name",
    "namespaces",
    "project",
    "server",
];
/// The same for a repository's Secret.
const PUBLIC_REPOSITORY_KEYS: [&str; 8] = [
    "enableOCI",
    "insecure",
    "insecureIgnoreHostKey",
    "insecureOCIForceHttp",
    "name",
    "project",
    "type",
    "url",
];

/// Hides the credentials in any object. A Secret keeps only those values that the tenant engine's
/// commands need in order to expand anything.
pub fn mask_credentials(object: &mut Object) {
    if !object.id().is_secret() {
        mask::object(object);
        return;
    }
    let public_keys: &[&str] = match object.label(SECRET_TYPE) {
        Some("cluster") => &PUBLIC_CLUSTER_KEYS,
        Some("repository" | "repo-creds") => &PUBLIC_REPOSITORY_KEYS,
        _ => &[],
    };
    let plain = object.clone();
    mask::object(object);
    for key in public_keys {
        let text = secret_text(&plain, key);
        // An address may hold a password.
        if git::redact(&text) != text {
            continue;
        }
        let field = if plain.0["stringData"].get(key).is_some() {
            "stringData"
        } else {
            "data"
        };
        if let Some(values) = object.0.get_mut(field)
            && let Some(value) = values.get_mut(key)
        {
            *value = plain.0[field][key].clone();
        }
    }
}

/// A key's value, decoded and trimmed. Empty if it is absent or malformed.
pub fn secret_text(secret: &Object, key: &str) -> String {
    if let Some(text) = secret.0["stringData"][key].as_str() {
        return text.trim().into();
    }
    let encoded = secret.0["data"][key].as_str().unwrap_or_default();
    let bytes = BASE64_STANDARD
        .decode(encoded.replace(['\r', '\n'], ""))
        .unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim().into()
}
