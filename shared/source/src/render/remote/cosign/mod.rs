//! Finds an image's cosign signatures in its repository, and checks them against public keys. No
//! transparency log or certificate authority is involved.

mod claim;
mod keys;

use std::collections::BTreeMap;

use tandem_manifest::{Problem, code};

use self::claim::{SIGN_PREDICATE, Verdict, check_bundle, check_payload};
pub use self::keys::CosignKeys;
use super::{
    manifest::{Descriptor, Manifest},
    oci::Registry,
};

const PAYLOAD_LAYER: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
/// The start of a bundle's media type, which goes on with its version.
const BUNDLE_LAYER: &str = "application/vnd.dev.sigstore.bundle";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";
const MAX_SIGNATURE_BYTES: usize = 1 << 20;
/// The most manifests and layers that are read for one image.
const MAX_DOWNLOADS: usize = 200;

/// Succeeds if one of `keys` has signed `digest`.
pub(super) async fn verify(
    registry: &mut Registry<'_>,
    repository: &str,
    digest: &str,
    keys: &CosignKeys,
) -> Result<(), Problem> {
    let mut search = Search {
        registry,
        digest,
        keys,
        best: Verdict::NoSignature,
        failure: None,
        downloads: 0,
    };
    search.run().await;
    let cause = match (search.best, search.failure) {
        (Verdict::Signed, _) => return Ok(()),
        // The signature may be in what could not be read.
        (_, Some(failure)) => {
            let message = format!(
                "the signatures of image {repository}@{digest} cannot be read: {}",
                failure.message
            );
            return Err(Problem::new(failure.code, message));
        }
        _ if search.downloads > MAX_DOWNLOADS => {
            "has too many signatures and attachments to check; delete the old ones"
        }
        (Verdict::NoSignature, None) => "has no signature; sign it with `cosign sign --key`",
        (Verdict::OtherKey, None) => {
            "is not signed by any of the allowed keys; sign it with one, or allow the key"
        }
        (Verdict::OtherDigest, None) => {
            "has a signature that was made for another digest; check who pushed it, and sign this \
             digest"
        }
    };
    Err(Problem::new(
        code::UNSIGNED_IMAGE,
        format!("image {repository}@{digest} {cause}"),
    ))
}

/// Looks until it finds a valid signature. One that cannot be read does not hide the others.
struct Search<'a, 'r> {
    registry: &'a mut Registry<'r>,
    digest: &'a str,
    keys: &'a CosignKeys,
    best: Verdict,
    failure: Option<Problem>,
    downloads: usize,
}

impl Search<'_, '_> {
    async fn run(&mut self) {
        let tag = self.digest.replace(':', "-");
        let tagged = self.registry.manifest(&format!("{tag}.sig")).await;
        if let Some(manifest) = self.or_record(tagged) {
            self.check_layers(&manifest).await;
        }
        if self.best != Verdict::Signed {
            let referrers = self.registry.referrers(self.digest).await;
            let referrers = self.or_record(referrers);
            self.check_referrers(&referrers).await;
        }
        // A registry without the referrers API has the same list under a tag.
        if self.best != Verdict::Signed {
            let index = self.registry.manifest(&tag).await;
            if let Some(index) = self.or_record(index) {
                self.check_referrers(&index.manifests).await;
            }
        }
    }

    /// Lists often give a bundle's artifact type wrongly, so it is not used to choose among them.
    async fn check_referrers(&mut self, referrers: &[Descriptor]) {
        for referrer in referrers.iter().rev() {
            if is_attestation(&referrer.annotations) || !self.may_download() {
                continue;
            }
            let manifest = self.registry.listed_manifest(referrer).await;
            if let Some(manifest) = self.or_record(manifest)
                && !is_attestation(&manifest.annotations)
            {
                self.check_layers(&manifest).await;
            }
        }
    }

    /// The newest signature is the last, and the most likely to be from a current key.
    async fn check_layers(&mut self, manifest: &Manifest) {
        for layer in manifest.layers.iter().rev() {
            let is_bundle = layer.media_type.starts_with(BUNDLE_LAYER);
            let is_signature = (is_bundle || layer.media_type == PAYLOAD_LAYER)
                && layer.size <= MAX_SIGNATURE_BYTES as u64;
            if !is_signature || !self.may_download() {
                continue;
            }
            let content = self.registry.content(layer, MAX_SIGNATURE_BYTES).await;
            let Some(content) = self.or_record(content.map(Some)) else {
                continue;
            };
            let verdict = match layer.annotations.get(SIGNATURE_ANNOTATION) {
                _ if is_bundle => check_bundle(&content, self.digest, self.keys),
                Some(signature) => check_payload(&content, signature, self.digest, self.keys),
                None => Verdict::NoSignature,
            };
            self.best = self.best.max(verdict);
        }
    }

    /// Counts a download, unless the search is over.
    fn may_download(&mut self) -> bool {
        self.downloads += 1;
        self.best != Verdict::Signed && self.downloads <= MAX_DOWNLOADS
    }

    /// Keeps the first failure, and goes on as if nothing had been found.
    fn or_record<T: Default>(&mut self, result: Result<T, Problem>) -> T {
        result.unwrap_or_else(|problem| {
            self.failure.get_or_insert(problem);
            T::default()
        })
    }
}

/// Saves a download. The signed statement is what decides.
fn is_attestation(annotations: &BTreeMap<String, String>) -> bool {
    annotations
        .get(PREDICATE_ANNOTATION)
        .is_some_and(|predicate| predicate != SIGN_PREDICATE)
}
