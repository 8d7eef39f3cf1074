//! A registry's manifests and indexes, and the content that they refer to. Whatever is fetched by
//! its digest is checked against it.

use std::collections::BTreeMap;

use reqwest::StatusCode;
use serde::{Deserialize, Deserializer};
use tandem_manifest::Problem;
use url::Url;

use super::{
    http::{body, download_failed},
    oci::{MANIFEST, MAX_JSON_BYTES, Registry, digest_of, is_digest, next_page, verify},
};

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
const MAX_REFERRER_PAGES: usize = 10;

/// An image's manifest, which has layers, or an index, which has manifests.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    /// The digest of the bytes that were received.
    #[serde(skip)]
    pub digest: String,
    #[serde(deserialize_with = "null_as_default")]
    pub layers: Vec<Descriptor>,
    #[serde(deserialize_with = "null_as_default")]
    pub manifests: Vec<Descriptor>,
    #[serde(deserialize_with = "null_as_default")]
    pub annotations: BTreeMap<String, String>,
}

/// A reference to a layer or to another manifest.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    pub platform: Option<Platform>,
    #[serde(deserialize_with = "null_as_default")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Platform {
    pub os: String,
    pub architecture: String,
}

/// Go writes an empty list or map as `null`.
fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Manifest {
    fn parse(url: &Url, bytes: &[u8]) -> Result<Self, Problem> {
        let manifest: Self = serde_json::from_slice(bytes)
            .map_err(|_| download_failed(url, "the answer is not an OCI manifest"))?;
        Ok(Self {
            digest: digest_of(bytes),
            ..manifest
        })
    }
}

impl Registry<'_> {
    /// The manifest with this tag or digest, or `None` if the registry has none.
    pub async fn manifest(&mut self, reference: &str) -> Result<Option<Manifest>, Problem> {
        let url = self.url(&format!("manifests/{reference}"))?;
        let accept = [MANIFEST, INDEX, DOCKER_MANIFEST, DOCKER_INDEX].join(", ");
        let response = self.get(&url, &accept).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let bytes = body(response, MAX_JSON_BYTES).await?;
        if reference.contains(':') {
            verify(&url, &bytes, reference)?;
        }
        Manifest::parse(&url, &bytes).map(Some)
    }

    /// The manifest that an index lists, or `None` if it has been deleted.
    pub async fn listed_manifest(
        &mut self,
        listed: &Descriptor,
    ) -> Result<Option<Manifest>, Problem> {
        self.check_digest(listed)?;
        self.manifest(&listed.digest).await
    }

    /// A layer's content. The caller has checked that its size is within `limit`.
    pub async fn content(&mut self, layer: &Descriptor, limit: usize) -> Result<Vec<u8>, Problem> {
        self.check_digest(layer)?;
        let url = self.url(&format!("blobs/{}", layer.digest))?;
        let bytes = body(self.get(&url, "*/*").await?, limit).await?;
        verify(&url, &bytes, &layer.digest)?;
        if bytes.len() as u64 != layer.size {
            return Err(download_failed(
                &url,
                "its size is not the one in the manifest",
            ));
        }
        Ok(bytes)
    }

    /// The manifests whose subject is `digest`. A registry without the referrers API lists none.
    pub async fn referrers(&mut self, digest: &str) -> Result<Vec<Descriptor>, Problem> {
        let mut url = self.url(&format!("referrers/{digest}"))?;
        let mut referrers = Vec::new();
        for _ in 0..MAX_REFERRER_PAGES {
            let response = self.get(&url, INDEX).await?;
            if matches!(response.status().as_u16(), 400 | 404 | 405 | 406) {
                break;
            }
            let next = next_page(&response, &url);
            let page = Manifest::parse(&url, &body(response, MAX_JSON_BYTES).await?)?;
            referrers.extend(page.manifests);
            match next {
                Some(next) if next.origin() == self.base.origin() => url = next,
                _ => break,
            }
        }
        Ok(referrers)
    }

    /// A digest becomes part of a URL, and anything else could be read as a tag or a path.
    fn check_digest(&self, descriptor: &Descriptor) -> Result<(), Problem> {
        if is_digest(&descriptor.digest) {
            return Ok(());
        }
        Err(download_failed(
            &self.base,
            "a manifest refers to content by something other than a SHA-256 digest",
        ))
    }
}
