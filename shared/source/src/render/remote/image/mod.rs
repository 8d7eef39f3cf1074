//! Pulls an OCI image as a tree of files.
//!
//! ```text
//! reference ─▶ manifest ─▶ signature ─▶ an index's image ─▶ layers ─▶ files
//! ```

mod files;
mod layer;
mod pulled;
mod reference;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc, time::Instant};

use tandem_manifest::{Problem, code};

pub(super) use self::pulled::PulledImages;
use self::{
    files::Files,
    layer::{LayerError, Unpacker},
    pulled::Pulled,
    reference::Reference,
};
use super::{
    AllowedUrl, CosignKeys, Downloads, cosign,
    manifest::{Descriptor, Manifest},
    oci::Registry,
};
use crate::{Tree, blocking, render::Caller};

/// The maximum size of an image's layers together, as the registry stores them.
const MAX_IMAGE_BYTES: usize = 64 << 20;
const MAX_LAYERS: usize = 1000;
const MAX_NESTED_INDEXES: usize = 4;
/// The annotation in which `oras push` puts the name of a file.
const TITLE: &str = "org.opencontainers.image.title";

/// An OCI image that has been pulled.
#[derive(Clone)]
pub struct Image {
    /// `sha256:…`: the digest of the manifest or index that the reference resolved to.
    pub digest: String,
    /// The files, after all layers have been applied.
    pub tree: Arc<dyn Tree>,
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image")
            .field("digest", &self.digest)
            .finish_non_exhaustive()
    }
}

impl Downloads {
    pub async fn image(
        &self,
        reference: &str,
        keys: Option<&CosignKeys>,
        caller: &Caller,
    ) -> Result<Image, Problem> {
        let reference = Reference::parse(reference)?;
        let allowed = self.allow(&reference.repository, caller)?;
        let key = allowed.key(("image", &reference.version));
        let pulled = match self.images.get(key) {
            Some(last)
                if last.is_verified_for(keys)
                    && (reference.is_pinned() || last.resolved_at.elapsed() < caller.max_age) =>
            {
                last
            }
            last => {
                let pull = allowed.pull_image(&reference, keys, last);
                let pulled = allowed.limited(pull).await;
                let pulled = pulled.inspect_err(|_| self.images.end_session(key))?;
                self.images.put(key, pulled.clone());
                pulled
            }
        };
        Ok(Image {
            digest: pulled.files.digest.clone(),
            tree: pulled.files,
        })
    }
}

impl AllowedUrl<'_> {
    /// Resolves the reference, and does whatever was not already done for that digest in `last`.
    async fn pull_image(
        &self,
        reference: &Reference,
        keys: Option<&CosignKeys>,
        last: Option<Pulled>,
    ) -> Result<Pulled, Problem> {
        let resolved_at = Instant::now();
        let mut registry = self.registry("")?;
        if let Some(last) = &last {
            registry.session = last.session.clone();
        }
        let manifest = registry
            .manifest(&reference.version)
            .await?
            .ok_or_else(|| {
                let message =
                    format!("image {reference} is not in the registry; push it, or fix its name");
                Problem::new(code::DOWNLOAD_FAILED, message)
            })?;
        let unchanged = last.filter(|last| last.files.digest == manifest.digest);
        if let Some(keys) = keys
            && !unchanged
                .as_ref()
                .is_some_and(|last| last.is_verified_for(Some(keys)))
        {
            cosign::verify(&mut registry, &reference.repository, &manifest.digest, keys).await?;
        }
        let files = match unchanged {
            Some(last) => last.files,
            None => Arc::new(self.download(&mut registry, reference, manifest).await?),
        };
        Ok(Pulled {
            files,
            verified_with: keys.cloned(),
            resolved_at,
            session: registry.session,
        })
    }

    async fn download(
        &self,
        registry: &mut Registry<'_>,
        reference: &Reference,
        manifest: Manifest,
    ) -> Result<Files, Problem> {
        let unusable =
            |error: LayerError| Problem::new(error.code(), format!("image {reference}: {error}"));
        let digest = manifest.digest.clone();
        let layers = layers(registry, reference, manifest).await?;
        let size = layers
            .iter()
            .map(|layer| layer.size)
            .fold(0, u64::saturating_add);
        if layers.len() > MAX_LAYERS || size > MAX_IMAGE_BYTES as u64 {
            let message = format!(
                "image {reference} has over {MAX_LAYERS} layers or {} MiB; push only the \
                 manifests, with no base image",
                MAX_IMAGE_BYTES >> 20
            );
            return Err(Problem::new(code::TOO_LARGE, message));
        }
        let scratch = self.downloads.scratch.clone();
        let mut unpacker = blocking(move || Unpacker::new(&scratch))
            .await
            .map_err(unusable)?;
        for layer in layers {
            let bytes = registry.content(&layer, MAX_IMAGE_BYTES).await?;
            let title = layer.annotations.get(TITLE).cloned();
            let apply = move || unpacker.apply(&bytes, title.as_deref()).map(|()| unpacker);
            unpacker = blocking(apply).await.map_err(unusable)?;
        }
        unpacker.finish(digest).map_err(unusable)
    }
}

/// The layers of an image, or of the image that is chosen from an index.
async fn layers(
    registry: &mut Registry<'_>,
    reference: &Reference,
    mut manifest: Manifest,
) -> Result<Vec<Descriptor>, Problem> {
    let unusable = |cause: &str| {
        let message = format!("image {reference} is an index that {cause}");
        Problem::new(code::BAD_IMAGE, message)
    };
    for _ in 0..=MAX_NESTED_INDEXES {
        if manifest.manifests.is_empty() {
            return Ok(manifest.layers);
        }
        let chosen = manifest
            .manifests
            .iter()
            .find(|listed| is_default_platform(listed));
        let chosen = chosen
            .ok_or_else(|| unusable("has no image for linux/amd64; build it for that platform"))?;
        manifest = registry
            .listed_manifest(chosen)
            .await?
            .ok_or_else(|| unusable("lists an image that is not in the registry; push it again"))?;
    }
    Err(unusable("is nested too deeply; name one of its images"))
}

/// As in Config Sync, the choice does not depend on the engine's own platform, so one digest gives
/// the same files on every cluster.
fn is_default_platform(listed: &Descriptor) -> bool {
    listed
        .platform
        .as_ref()
        .is_none_or(|platform| platform.os == "linux" && platform.architecture == "amd64")
}
