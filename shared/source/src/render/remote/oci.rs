//! The few requests of the OCI distribution protocol that pulling a chart takes.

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
    http::{Http, Login, body, failed},
};
use crate::render::Access;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CHART_LAYERS: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];
const MAX_JSON_BYTES: usize = 4 << 20;
const MAX_PAGES: usize = 100;

/// One chart in a registry.
pub(super) struct Registry<'a> {
    pub http: Http,
    pub access: &'a Access,
    /// `…/v2/NAME/`.
    pub base: Url,
    pub token: Option<String>,
}

impl Registry<'_> {
    /// Every tag, a line each.
    pub async fn tags(mut self) -> Result<Vec<u8>, Problem> {
        let mut url = self.url("tags/list")?;
        let mut tags = String::new();
        for _ in 0..MAX_PAGES {
            let answer = self.get(&url, "application/json").await?;
            let link = header(&answer, LINK)
                .split(['<', '>'])
                .nth(1)
                .and_then(|next| url.join(next).ok());
            let page = json(answer).await?;
            tags.extend(
                page["tags"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str)
                    .flat_map(|tag| [tag, "\n"]),
            );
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
        Err(failed(
            &self.base,
            "the list of tags is too long, or goes on at another host; name an exact version",
        ))
    }

    /// The digest of the chart that a tag or a manifest's digest stands for.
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
            .ok_or_else(|| failed(&url, "it is not a Helm chart"))
    }

    pub async fn blob(mut self, digest: &str) -> Result<Vec<u8>, Problem> {
        let url = self.url(&format!("blobs/{digest}"))?;
        let bytes = body(self.get(&url, "*/*").await?, MAX_CHART_BYTES).await?;
        verify(&url, &bytes, digest).map(|()| bytes)
    }

    fn url(&self, path: &str) -> Result<Url, Problem> {
        self.base
            .join(path)
            .map_err(|error| failed(&self.base, &error.to_string()))
    }

    async fn get(&mut self, url: &Url, accept: &str) -> Result<Response, Problem> {
        let answer = self
            .http
            .get(
                url,
                self.token.as_deref().map_or(Login::None, Login::Bearer),
                accept,
            )
            .await?;
        // A host that a redirect led to may not ask for the credentials.
        if answer.status() != StatusCode::UNAUTHORIZED
            || answer.url().origin() != self.base.origin()
        {
            return Ok(answer);
        }
        let challenge = header(&answer, WWW_AUTHENTICATE);
        let Some(realm) = parameter(challenge, "realm")
            .filter(|_| challenge.to_lowercase().starts_with("bearer"))
        else {
            return self.http.get(url, Login::Basic(self.access), accept).await;
        };
        let realm = Url::parse(realm)
            .ok()
            .filter(|realm| realm.scheme() == "https" || self.base.scheme() == "http");
        let mut realm =
            realm.ok_or_else(|| failed(url, "its token service has no HTTPS address"))?;
        let name = self
            .base
            .path()
            .strip_prefix("/v2/")
            .unwrap_or_default()
            .trim_end_matches('/');
        realm
            .query_pairs_mut()
            .extend_pairs(parameter(challenge, "service").map(|service| ("service", service)));
        realm
            .query_pairs_mut()
            .append_pair("scope", &format!("repository:{name}:pull"));
        let grant = json(
            self.http
                .get(&realm, Login::Basic(self.access), "application/json")
                .await?,
        )
        .await?;
        let token = grant["token"].as_str().or(grant["access_token"].as_str());
        let token = self.token.insert(
            token
                .ok_or_else(|| failed(&realm, "it gave no token"))?
                .into(),
        );
        self.http.get(url, Login::Bearer(token), accept).await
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
        let (tagged, digest) = url
            .path()
            .split_once('@')
            .map_or((url.path(), None), |(rest, it)| (rest, Some(it)));
        let (path, tag) = tagged
            .split_once(':')
            .map_or((tagged, None), |(rest, it)| (rest, Some(it)));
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

fn verify(url: &Url, bytes: &[u8], digest: &str) -> Result<(), Problem> {
    match digest.strip_prefix("sha256:") == Some(&hex::encode(Sha256::digest(bytes))) {
        true => Ok(()),
        false => Err(failed(url, "the content does not match its digest")),
    }
}

fn header(answer: &Response, name: HeaderName) -> &str {
    answer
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

async fn json(answer: Response) -> Result<Value, Problem> {
    let url = answer.url().clone();
    serde_json::from_slice(&body(answer, MAX_JSON_BYTES).await?)
        .map_err(|_| failed(&url, "the answer is not JSON"))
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
