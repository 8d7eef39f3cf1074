//! Decides how a review logs in to a nested RootSync's source.
//!
//! The RootSync comes from the change under review, so its author chooses the address and the
//! connection's settings. A login therefore comes only from `--credentials`, which binds it to an
//! address. It never comes from the cluster, from a cloud's metadata server, or from a Secret in
//! the repository, which a generator could fill from any file in the checkout.

use std::{fs, path::PathBuf};

use anyhow::{Context, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};
use tandem_manifest::{Object, Problem, read};
use tandem_source::git;

use crate::cli::review::masking::secret_text;

/// The fields of a source that choose a login, or a server for it to pass through.
const LOGIN_FIELDS: [&str; 5] = [
    "caCertSecretRef",
    "gcpServiceAccountEmail",
    "proxy",
    "secretRef",
    "sendGoogleTokenToAnyHost",
];
/// The fields of a source that would let another server pass for the one that a login is for.
const UNVERIFIED_FIELDS: [&str; 2] = ["insecureIgnoreHostKey", "noSSLVerify"];
/// The names that the Secrets have in a [`Request`]. No Secret in a cluster can have them.
const LOGIN_SECRET: &str = "(--credentials)";
const CA_SECRET: &str = "(certificate authority)";

/// The Secrets of `--credentials`.
#[derive(Default)]
pub struct Credentials(Vec<Credential>);

struct Credential {
    /// The canonical form of its key `url`.
    prefix: String,
    secret: Object,
}

/// A RootSync as a review fetches it.
pub struct Request {
    pub sync: Object,
    /// The Secrets that it names.
    pub secrets: Vec<Object>,
}

/// The source needs a login, and none is for its address.
#[derive(Debug, thiserror::Error)]
#[error("it needs a login; pass --credentials with a Secret whose key url covers its address")]
pub struct NoLogin;

/// The field of `spec` that holds a RootSync's source: `git`, `helm` or `oci`.
pub fn source_field(sync: &Object) -> &str {
    match sync.text("/spec/sourceType") {
        "" => "git",
        source_type => source_type,
    }
}

/// A source's repository or image, as written. It may hold a password.
pub fn address(sync: &Object) -> &str {
    let field = source_field(sync);
    let key = if field == "oci" { "image" } else { "repo" };
    sync.0["spec"][field][key].as_str().unwrap_or_default()
}

impl Credentials {
    pub fn read(files: &[PathBuf]) -> anyhow::Result<Self> {
        let mut credentials = Vec::new();
        for file in files {
            let name = file.to_string_lossy();
            let bytes = fs::read(file).with_context(|| format!("cannot read {name}"))?;
            let manifests = read::file(&name, &bytes).map_err(|problems| {
                let lines: Vec<_> = problems.iter().map(Problem::to_string).collect();
                anyhow!("cannot read --credentials:\n{}", lines.join("\n"))
            })?;
            for manifest in manifests {
                let origin = manifest.origin;
                credentials.push(Credential::new(manifest.object).with_context(|| {
                    format!(
                        "{origin}: write a Secret whose key url has the address, or the start of \
                         the addresses, that it may be sent to"
                    )
                })?);
            }
        }
        Ok(Self(credentials))
    }

    /// The Secret with the longest `url` that covers a source's address.
    fn find(&self, sync: &Object) -> Option<&Object> {
        let field = source_field(sync);
        let is_plain = sync.0["spec"][field]["plainHTTP"] == true;
        let scheme = if is_plain { "http" } else { "https" };
        let address = match field {
            "oci" => canonical(image_repository(address(sync))?, scheme)?,
            "helm" => canonical(address(sync), scheme)?,
            _ => git::normalize(address(sync))?,
        };
        let covers = |credential: &&Credential| {
            let rest = address.strip_prefix(&credential.prefix);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let covering = self.0.iter().filter(covers);
        Some(&covering.max_by_key(|it| it.prefix.len())?.secret)
    }

    /// Replaces a RootSync's login with the reviewer's. `find_secret` looks up a Secret that the
    /// repository declares, of which only a CA certificate is used.
    pub fn request<'a>(
        &self,
        declared: &Object,
        find_secret: impl Fn(&str) -> Option<&'a Object>,
    ) -> Result<Request, NoLogin> {
        let field = source_field(declared);
        let written = Object(declared.0["spec"][field].clone());
        let given = self.find(declared);
        let mut source: Map<String, Value> = written.0.as_object().cloned().unwrap_or_default();
        source.retain(|key, _| !LOGIN_FIELDS.contains(&key.as_str()));
        let mut secrets = Vec::new();
        let mut add_secret =
            |source: &mut Map<_, _>, reference: &str, name: &str, mut it: Object| {
                it.metadata_mut().insert("name".into(), name.into());
                it.set_namespace(declared.namespace());
                source.insert(reference.into(), json!({"name": name}));
                secrets.push(it);
            };

        let mut ca = given.map(|secret| secret_text(secret, "cert"));
        if written.text("/auth") != "none" {
            let login = given.ok_or(NoLogin)?;
            let is_ssh = field == "git" && !secret_text(login, "ssh").is_empty();
            source.retain(|key, _| !UNVERIFIED_FIELDS.contains(&key.as_str()));
            source.insert("auth".into(), if is_ssh { "ssh" } else { "token" }.into());
            add_secret(
                &mut source,
                "secretRef",
                LOGIN_SECRET,
                with_encoded_data(login),
            );
        } else if let Some(secret) = find_secret(written.text("/caCertSecretRef/name")) {
            ca = Some(secret_text(secret, "cert"));
        }
        if let Some(cert) = ca.filter(|cert| !cert.is_empty()) {
            source.retain(|key, _| !UNVERIFIED_FIELDS.contains(&key.as_str()));
            let secret =
                json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"cert": cert}});
            let secret = with_encoded_data(&Object(secret));
            add_secret(&mut source, "caCertSecretRef", CA_SECRET, secret);
        }

        let mut sync = declared.clone();
        if let Some(spec) = sync.0.get_mut("spec").and_then(Value::as_object_mut) {
            spec.insert(field.into(), source.into());
        }
        Ok(Request { sync, secrets })
    }
}

impl Credential {
    fn new(secret: Object) -> Option<Self> {
        let prefix = canonical(&secret_text(&secret, "url"), "https")?;
        secret.id().is_secret().then_some(Self { prefix, secret })
    }
}

/// A Secret as the API server returns it, with no `stringData`.
fn with_encoded_data(secret: &Object) -> Object {
    let mut data = secret.0["data"].as_object().cloned().unwrap_or_default();
    for (key, text) in secret.0["stringData"].as_object().into_iter().flatten() {
        let encoded = BASE64_STANDARD.encode(text.as_str().unwrap_or_default());
        data.insert(key.clone(), encoded.into());
    }
    let metadata = &secret.0["metadata"];
    Object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}))
}

/// An address in a form that can be compared. A registry's gets `scheme`.
fn canonical(address: &str, scheme: &str) -> Option<String> {
    let address = address.trim();
    let address = address.strip_prefix("oci://").unwrap_or(address);
    let host = address.split('/').next()?;
    if address.contains("://") || host.contains('@') {
        git::normalize(address)
    } else {
        git::normalize(&format!("{scheme}://{address}"))
    }
}

/// An image without its tag and digest. `None` if it names no host, and so is on Docker Hub whatever
/// it starts with.
fn image_repository(image: &str) -> Option<&str> {
    let image = image.trim();
    let image = image.strip_prefix("oci://").unwrap_or(image);
    let (host, name) = image.split_once('/')?;
    let name_length = name.find([':', '@']).unwrap_or(name.len());
    let is_host = host.contains(['.', ':']) || host == "localhost";
    is_host.then(|| &image[..host.len() + 1 + name_length])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn credentials(url: &str) -> Credentials {
        let keys = json!({"url": url, "username": "ci", "token": "secret"});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "stringData": keys});
        Credentials(vec![Credential::new(Object(secret)).unwrap()])
    }

    fn sync(field: &str, source: Value) -> Object {
        Object(json!({"spec": {"sourceType": field, field: source}}))
    }

    #[test]
    fn a_login_is_used_only_below_its_own_address() {
        let org = "https://a.example/org";
        for (url, field, address, is_used) in [
            (org, "git", "https://A.example/org/x.git", true),
            (org, "git", "https://a.example/organ/x", false),
            (org, "git", "https://a.example/org/../x", false),
            (org, "git", "http://a.example/org/x", false),
            (org, "git", "https://a.example:8443/org/x", false),
            (
                "https://a.example",
                "git",
                "https://a.example.b.example/x",
                false,
            ),
            (
                "https://a.example",
                "git",
                "https://a.example@b.example/x",
                false,
            ),
            (
                "git@a.example:org",
                "git",
                "ssh://git@a.example/org/x",
                true,
            ),
            ("oci://a.example/org", "helm", "oci://a.example/org", true),
            (
                "a.example/org/x",
                "oci",
                "a.example/org/x:v1@sha256:0",
                true,
            ),
            ("a.example", "oci", "a.example:5000/x", false),
            ("a.example", "oci", "a.example", false),
            ("a.example", "oci", "a.example@b.example/x", false),
        ] {
            let sync = sync(
                field,
                json!({"repo": address, "image": address, "auth": "token"}),
            );
            let request = credentials(url).request(&sync, |_| None);
            assert_eq!(request.is_ok(), is_used, "{url} {address}");
        }
    }

    #[test]
    fn a_login_is_sent_without_tls_only_if_its_own_address_says_so() {
        let sync = sync(
            "oci",
            json!({"image": "a.example/x", "auth": "token", "plainHTTP": true}),
        );
        for (url, is_used) in [("a.example", false), ("http://a.example", true)] {
            assert_eq!(credentials(url).request(&sync, |_| None).is_ok(), is_used);
        }
    }

    #[test]
    fn the_change_chooses_nothing_about_a_connection_that_carries_a_login() {
        let repo = "https://a.example/x";
        let planted = Object(json!({"stringData": {"cert": "planted"}}));
        let sync = sync(
            "git",
            json!({
                "repo": repo,
                "auth": "gcenode",
                "sendGoogleTokenToAnyHost": true,
                "proxy": "http://b.example",
                "noSSLVerify": true,
                "caCertSecretRef": {"name": "planted"},
            }),
        );
        let request = credentials(repo)
            .request(&sync, |_| Some(&planted))
            .unwrap();
        assert_eq!(
            request.sync.0["spec"]["git"],
            json!({"repo": repo, "auth": "token", "secretRef": {"name": LOGIN_SECRET}})
        );
        assert_eq!(request.secrets.len(), 1);
        assert!(
            Credentials::default()
                .request(&sync, |_| Some(&planted))
                .is_err()
        );
    }
}
