//! A one-layer container image, as a tar file that is both an OCI layout and what `docker load`
//! reads.

use std::{io::Write, path::Path};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Files, create, sha256};
use crate::Architecture;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// An image that runs as the user 65532. Its architecture is that of its programs.
pub struct Image<'a> {
    /// Its references, each with a registry and a tag.
    pub names: &'a [&'a str],
    /// What runs when a container names no command.
    pub command: &'a [&'a str],
    /// Its root folder.
    pub files: Files,
}

impl Image<'_> {
    /// Writes it. The layer is left uncompressed, since whatever pushes it compresses it.
    pub fn write(self, path: &Path) -> Result<()> {
        let tags = self
            .names
            .iter()
            .map(|name| tag(name))
            .collect::<Result<Vec<_>>>()?;
        let architecture = self.files.architecture()?;
        let architecture = architecture.map_or_else(Architecture::host, Ok)?;
        let mut layout = Files::default();
        let layer = blob(
            &mut layout,
            "application/vnd.oci.image.layer.v1.tar",
            self.files.write_tar(Vec::new())?,
        );
        let config = json!({
            "os": "linux",
            "architecture": architecture.in_images(),
            "config": {
                "User": "65532:65532",
                "Env": ["PATH=/usr/local/bin", "HOME=/tmp"],
                "Cmd": self.command,
            },
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = blob(
            &mut layout,
            "application/vnd.oci.image.config.v1+json",
            config.to_string().into(),
        );
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
        let manifest = blob(&mut layout, MANIFEST, manifest.to_string().into());
        let named = self.names.iter().zip(tags).map(|(name, tag)| {
            let mut entry = manifest.clone();
            entry["annotations"] =
                json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag});
            entry
        });
        layout.text(
            "index.json",
            json!({"schemaVersion": 2, "manifests": named.collect::<Value>()}).to_string(),
        );
        layout.text(
            "oci-layout",
            json!({"imageLayoutVersion": "1.0.0"}).to_string(),
        );
        let docker =
            json!([{"Config": place(&config), "RepoTags": self.names, "Layers": [place(&layer)]}]);
        layout.text("manifest.json", docker.to_string());
        Ok(layout.write_tar(create(path)?)?.flush()?)
    }
}

fn tag(name: &str) -> Result<&str> {
    let (repository, tag) = name.rsplit_once(':').unwrap_or_default();
    let is_word = |text: &str, punctuation: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    };
    ensure!(
        repository.contains('/')
            && !repository.contains("//")
            && is_word(repository, "._-/:")
            && is_word(tag, "._-"),
        "{name:?} is not a full image reference, such as registry.example.com/tandem:1.0"
    );
    Ok(tag)
}

/// Stores some content under its digest, and returns its descriptor.
fn blob(layout: &mut Files, media_type: &str, bytes: Vec<u8>) -> Value {
    let descriptor = json!({
        "mediaType": media_type,
        "digest": format!("sha256:{}", sha256(&bytes)),
        "size": bytes.len(),
    });
    layout.text(place(&descriptor), bytes);
    descriptor
}

fn place(descriptor: &Value) -> String {
    format!(
        "blobs/{}",
        descriptor["digest"]
            .as_str()
            .unwrap_or_default()
            .replace(':', "/")
    )
}
