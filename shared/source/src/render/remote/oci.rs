//! The few requests of the OCI distribution protocol that pulling a chart or an image takes.

use std::time::{Duration, Instant};

use reqwest::{
    Response, StatusCode,
    header::{HeaderName, LINK, WWW_AUTHENTICATE},
};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tandem_manifest::Problem;
use url::{Position, Url};

use super::{
    MAX_CHART_BYTES,
    http::{Http, Login, body, download_failed},
};
use crate::render::Access;

pub(super) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CHART_LAYERS: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];
pub(super) const MAX_JSON_BYTES: usize = 4 << 20;
const MAX_PAGES: usize = 100;

/// How long a token lasts if its issuer does not say.
const TOKEN_SECONDS: u32 = 60;
/// A token is not used in its last seconds, because it could expire on the way.
const TOKEN_MARGIN: Duration = Duration::from_secs(10);

/// How the registry has asked to be logged in to, which saves later requests a challenge.
#[derive(Clone)]
pub(super) enum Session {
    Anonymous,
    Basic,
    Bearer { token: String, renew_at: Instant },
}

/// One repository in a registry.
pub(super) struct Registry<'a> {
    pub http: Http,
    pub access: &'a Access,
    /// `…/v2/NAME/`.
    pub base: Url,
    pub session: Session,
}

impl Registry<'_> {
    /// Every tag, a line each.
    pub async fn tags(mut self) -> Result<Vec<u8>, Problem> {
        let mut url = self.url("tags/list")?;
        let mut tags = String::new();
        for _ in 0..MAX_PAGES {
            let response = self.get(&url, "application/json").await?;
            let link = next_page(&response, &url);
            let page = json(response).await?;
            let listed = page["tags"].as_array().into_iter().flatten();
            for tag in listed.filter_map(Value::as_str) {
                tags.push_str(tag);
                tags.push('\n');
            }
            match link {
                None => return Ok(tags.into()),
                Some(next)
                    if next.origin() == self.base.origin() && tags.len() < MAX_JSON_BYTES =>
                {
                    url = next
                }
                Some(_) => break,
            }
        }
        Err(download_failed(
            &self.base,
            "the list of tags is too long, or continues at another host; name an exact version",
        ))
    }

    /// The digest of the chart layer that a tag or a manifest's digest refers to.
    pub async fn layer(mut self, reference: &str) -> Result<Vec<u8>, Problem> {
        let url = self.url(&format!("manifests/{reference}"))?;
        let bytes = body(self.get(&url, MANIFEST).await?, MAX_JSON_BYTES).await?;
        if reference.contains(':') {
            verify(&url, &bytes, reference)?;
        }
        let manifest: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let mut layers = manifest["layers"].as_array().into_iter().flatten();
        let chart =
            layers.find(|layer| CHART_LAYERS.iter().any(|kind| layer["mediaType"] == *kind));
        let digest = chart
            .and_then(|layer| layer["digest"].as_str())
            .filter(|digest| is_reference(digest));
        digest
            .map(Vec::from)
            .ok_or_else(|| download_failed(&url, "it is not a Helm chart"))
    }

    pub async fn blob(mut self, digest: &str) -> Result<Vec<u8>, Problem> {
        let url = self.url(&format!("blobs/{digest}"))?;
        let bytes = body(self.get(&url, "*/*").await?, MAX_CHART_BYTES).await?;
        verify(&url, &bytes, digest).map(|()| bytes)
    }

    pub fn url(&self, path: &str) -> Result<Url, Problem> {
        self.base
            .join(path)
            .map_err(|error| download_failed(&self.base, &error.to_string()))
    }

    /// Sends a request, and authenticates and repeats it if the registry responds with a challenge.
    pub async fn get(&mut self, url: &Url, accept: &str) -> Result<Response, Problem> {
        let login = match &self.session {
            Session::Bearer { token, renew_at } if Instant::now() < *renew_at => {
                Login::Bearer(token)
            }
            Session::Basic => Login::Basic(self.access),
            Session::Anonymous | Session::Bearer { .. } => Login::None,
        };
        let response = self.http.get(url, login, accept).await?;
        // A host that a redirect led to may not request the credentials.
        if response.status() != StatusCode::UNAUTHORIZED
            || response.url().origin() != self.base.origin()
        {
            return Ok(response);
        }
        let challenge = header(&response, WWW_AUTHENTICATE);
        if challenge.to_lowercase().starts_with("bearer")
            && let Some(realm) = parameter(challenge, "realm")
        {
            let (token, lifetime) = self
                .request_token(url, realm, parameter(challenge, "service"))
                .await?;
            self.session = Session::Bearer {
                token: token.clone(),
                renew_at: Instant::now() + lifetime.saturating_sub(TOKEN_MARGIN),
            };
            return self.http.get(url, Login::Bearer(&token), accept).await;
        }
        self.session = Session::Basic;
        self.http.get(url, Login::Basic(self.access), accept).await
    }

    /// Requests a pull token from the token service that the challenge for `url` named. Also
    /// returns how long it lasts.
    async fn request_token(
        &self,
        url: &Url,
        realm: &str,
        service: Option<&str>,
    ) -> Result<(String, Duration), Problem> {
        let mut realm = match Url::parse(realm) {
            Ok(realm) if realm.scheme() == "https" || self.base.scheme() == "http" => realm,
            _ => {
                return Err(download_failed(
                    url,
                    "its token service has no HTTPS address",
                ));
            }
        };
        if let Some(service) = service {
            realm.query_pairs_mut().append_pair("service", service);
        }
        let name = self.base.path().strip_prefix("/v2/").unwrap_or_default();
        let scope = format!("repository:{}:pull", name.trim_end_matches('/'));
        realm.query_pairs_mut().append_pair("scope", &scope);
        let login = Login::Basic(self.access);
        let grant = json(self.http.get(&realm, login, "application/json").await?).await?;
        let seconds = grant["expires_in"]
            .as_u64()
            .and_then(|seconds| u32::try_from(seconds).ok());
        let lifetime = Duration::from_secs(seconds.unwrap_or(TOKEN_SECONDS).into());
        match grant["token"].as_str().or(grant["access_token"].as_str()) {
            Some(token) => Ok((token.into(), lifetime)),
            None => Err(download_failed(&realm, "it gave no token")),
        }
    }
}

/// A chart as an index names it: `oci://HOST/FOLDERS/NAME[:TAG][@DIGEST]`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Address<'a> {
    /// `oci://HOST/FOLDERS`.
    pub repository: String,
    pub name: &'a str,
    /// The digest, or else the tag.
    pub reference: Option<&'a str>,
}

impl<'a> Address<'a> {
    pub fn of(url: &'a Url) -> Option<Self> {
        let (tagged, digest) = split_suffix(url.path(), '@');
        let (path, tag) = split_suffix(tagged, ':');
        if !url.has_host() || !is_name(path.strip_prefix('/')?) {
            return None;
        }
        let (folders, name) = path.rsplit_once('/')?;
        let repository = format!(
            "oci://{}{folders}",
            &url[Position::BeforeHost..Position::AfterPort]
        );
        Some(Self {
            repository,
            name,
            reference: digest.or(tag),
        })
    }
}

pub(super) fn split_suffix(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((rest, suffix)) => (rest, Some(suffix)),
        None => (text, None),
    }
}

/// A tag cannot hold a plus sign, so Helm writes an underscore.
pub(super) fn tag(version: &str) -> String {
    version.replace('+', "_")
}

/// Whether text is a chart's name, with or without folders, and so safe in a URL's path.
pub(super) fn is_name(text: &str) -> bool {
    text.split('/')
        .all(|part| is_reference(part) && !part.contains(':'))
}

/// Whether text is a tag or a digest, and so safe in a URL's path.
pub(super) fn is_reference(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c))
}

/// Whether text is a SHA-256 digest in its one valid spelling.
pub(super) fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| {
        hex.len() == 64 && hex.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
    })
}

pub(super) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub(super) fn verify(url: &Url, bytes: &[u8], digest: &str) -> Result<(), Problem> {
    if digest_of(bytes) != digest {
        return Err(download_failed(
            url,
            "the content does not match its digest",
        ));
    }
    Ok(())
}

/// Where the list at `url` continues.
pub(super) fn next_page(response: &Response, url: &Url) -> Option<Url> {
    let next = header(response, LINK).split(['<', '>']).nth(1)?;
    url.join(next).ok()
}

fn header(response: &Response, name: HeaderName) -> &str {
    response
        .headers()
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    challenge
        .split_once(&format!("{name}=\""))?
        .1
        .split('"')
        .next()
}

async fn json(response: Response) -> Result<Value, Problem> {
    let url = response.url().clone();
    serde_json::from_slice(&body(response, MAX_JSON_BYTES).await?)
        .map_err(|_| download_failed(&url, "the answer is not JSON"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_in_an_index_is_split_or_refused() {
        for (written, expected) in [
            (
                "oci://example.com/a/b/db:1.0.0",
                Some(("oci://example.com/a/b", "db", Some("1.0.0"))),
            ),
            (
                "oci://me:marker@example.com:5000/db",
                Some(("oci://example.com:5000", "db", None)),
            ),
            (
                "oci://example.com/a/db:1.0.0@sha256:ab",
                Some(("oci://example.com/a", "db", Some("sha256:ab"))),
            ),
            ("oci://example.com/a/..%2fb/db:1.0.0", None),
            ("oci://example.com/a//db", None),
            ("oci://example.com", None),
            ("oci:/a/db", None),
        ] {
            let url = Url::parse(written).unwrap();
            let expected = expected.map(|(at, name, reference)| Address {
                repository: at.into(),
                name,
                reference,
            });
            assert_eq!(Address::of(&url), expected, "{written}");
        }
    }
}
