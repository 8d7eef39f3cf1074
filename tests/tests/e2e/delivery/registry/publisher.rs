//! Pushes and signs images with the real crane, oras and cosign.

use std::{fs, path::Path};

use anyhow::Result;
use tandem_tests::sandbox::{Mock, Program, Reply, scratch};
use tempfile::TempDir;

/// cosign's major versions, which store signatures differently.
#[derive(Clone, Copy, Debug)]
pub enum Cosign {
    Two,
    Three,
}

/// A working folder, for a registry with no login.
pub struct Publisher {
    folder: TempDir,
    host: String,
    /// The programs' proxy for every address but loopback. It forwards nothing.
    outside: Mock,
}

impl Publisher {
    pub fn new(host: &str) -> Self {
        let outside = Mock::start();
        outside.answer(|_| Reply::status(403));
        Self {
            folder: scratch("publisher"),
            host: host.into(),
            outside,
        }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let file = self.path().join(path);
        fs::create_dir_all(file.parent().unwrap_or(self.path()))?;
        Ok(fs::write(file, text)?)
    }

    /// Runs a program and returns its output. `$R` stands for the registry.
    pub async fn run(&self, line: &str) -> String {
        let line = line.replace("$R", &self.host);
        let mut words = line.split(' ');
        let program = match words.next().unwrap_or_default() {
            "tar" => Program::at("tar"),
            name => Program::tool(name),
        };
        let output = program
            .args(words)
            .current_dir(self.path())
            .env("COSIGN_PASSWORD", "")
            .env("HTTP_PROXY", self.outside.url(""))
            .env("HTTPS_PROXY", self.outside.url(""))
            .succeeds()
            .await;
        assert!(
            self.outside.received().is_empty(),
            "`{line}` tried another host"
        );
        output.trim().into()
    }

    /// Pushes an image of one file as `NAME:TAG`, and returns its digest.
    pub async fn push(&self, image: &str, manifests: &str) -> Result<String> {
        self.write("all.yaml", manifests)?;
        self.run("tar -cf layer.tar all.yaml").await;
        self.run(&format!("crane append -f layer.tar -t $R/{image}"))
            .await;
        Ok(self.run(&format!("crane digest $R/{image}")).await)
    }

    /// Makes a key pair, and returns its public key.
    pub async fn generate_key(&self, key: &str) -> Result<String> {
        self.run(&format!(
            "cosign@3 generate-key-pair --output-key-prefix {key}"
        ))
        .await;
        self.public_key(key)
    }

    pub fn public_key(&self, key: &str) -> Result<String> {
        Ok(fs::read_to_string(self.path().join(format!("{key}.pub")))?)
    }

    /// Signs in the version's default format, without a transparency log.
    pub async fn sign(&self, cosign: Cosign, key: &str, name: &str, digest: &str) {
        let command = match cosign {
            Cosign::Two => "cosign@2 sign",
            Cosign::Three => "cosign@3 sign --use-signing-config=false",
        };
        self.run(&format!(
            "{command} --tlog-upload=false --key {key}.key $R/{name}@{digest}"
        ))
        .await;
    }

    /// Stores the signatures of one digest where those of another are looked for.
    pub async fn copy_signatures(&self, cosign: Cosign, name: &str, from: &str, to: &str) {
        let suffix = match cosign {
            Cosign::Two => ".sig",
            Cosign::Three => "",
        };
        let [from, to] = [from, to].map(|digest| digest.replace(':', "-") + suffix);
        self.run(&format!("crane tag $R/{name}:{from} {to}")).await;
    }
}
