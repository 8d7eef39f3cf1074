//! Images that the real tools have pushed and signed.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::BoxFuture;
use rcgen::KeyPair;
use serde_json::json;
use tandem_manifest::{Problem, code};
use tandem_source::{
    Tree,
    render::{Access, Caller, CosignKeys, Image, NoRemotes, Remotes, Renderer, Settings},
};
use tandem_tests::sandbox::{Mock, Program, scratch};

use super::{
    PASSWORD, Registry,
    publisher::{Cosign, Publisher},
};

struct Everywhere(Access);

impl Remotes for Everywhere {
    fn access(&self, _: &str) -> Result<Access, Problem> {
        Ok(self.0.clone())
    }

    fn git<'a>(
        &'a self,
        url: &'a str,
        revision: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
        NoRemotes.git(url, revision)
    }
}

struct Client {
    renderer: Renderer,
    caller: Caller,
    host: String,
}

impl Client {
    /// Uses HTTPS if it has the registry's certificate.
    fn new(registry: &Registry, certificate: &str) -> Self {
        let access = Access {
            username: "reader".into(),
            password: PASSWORD.into(),
            ca: certificate.into(),
            plain_http: certificate.is_empty(),
            ..Access::default()
        };
        Self {
            renderer: Renderer::new(Settings::default()),
            caller: Caller {
                max_age: Duration::ZERO,
                ..Caller::new("platform", Arc::new(Everywhere(access)))
            },
            host: registry.host.clone(),
        }
    }

    async fn pull(&self, image: &str, keys: Option<&CosignKeys>) -> Result<Image, Problem> {
        let reference = format!("{}/{image}", self.host);
        self.renderer.image(&reference, keys, &self.caller).await
    }

    /// The names of an image's objects.
    async fn names(&self, image: &str) -> Result<String> {
        let tree = self.pull(image, None).await?.tree;
        let manifests = self.renderer.root(tree, "", &self.caller).await.unwrap();
        let names: Vec<_> = manifests
            .iter()
            .map(|manifest| manifest.object.name())
            .collect();
        Ok(names.join(" "))
    }
}

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

#[tokio::test]
#[ignore = "needs docker-registry; run .ci/registry"]
async fn what_crane_and_oras_push_is_read_with_a_password_or_a_token() -> Result<()> {
    let storage = scratch("images");
    let open = Registry::start(storage.path(), json!({})).await?;
    let publisher = Publisher::new(&open.host);
    for (path, name) in [
        ("one/a.yaml", "a"),
        ("one/d/b.yaml", "b"),
        ("two/d/c.yaml", "c"),
    ] {
        publisher.write(path, &config_map(name))?;
    }
    publisher.write("two/d/.wh.b.yaml", "")?;
    publisher.write("empty.json", "{}")?;
    for line in [
        "tar -cf one.tar -C one .",
        "tar -czf two.tgz -C two .",
        "crane append -f one.tar -f two.tgz -t $R/app:layers",
        "crane append --oci-empty-base -f one.tar -t $R/app:base",
        "crane mutate --set-platform linux/amd64 $R/app:base -t $R/app:amd64",
        "crane mutate --set-platform linux/arm64 $R/app:layers -t $R/app:arm64",
        "crane index append -m $R/app:arm64 -m $R/app:amd64 -t $R/app:index",
        "oras push --plain-http $R/app:archive one.tar",
        "oras push --plain-http $R/app:files two/d/c.yaml one",
        // The media types of `flux push artifact`.
        "oras push --plain-http $R/app:flux --config empty.json:application/vnd.cncf.flux.config.v1+json \
         two.tgz:application/vnd.cncf.flux.content.v1.tar+gzip",
    ] {
        publisher.run(line).await;
    }
    let issuer = Mock::start();
    let with_tokens = Registry::with_tokens(storage.path(), &issuer).await?;
    let (with_passwords, certificate) = Registry::with_passwords(storage.path()).await?;
    for (registry, certificate) in [(&with_tokens, ""), (&with_passwords, &certificate)] {
        let client = Client::new(registry, certificate);
        for (tag, expected) in [
            ("layers", "a c"),
            ("index", "a b"),
            ("archive", "a b"),
            ("files", "a b c"),
            ("flux", "c"),
        ] {
            assert_eq!(
                client.names(&format!("app:{tag}")).await?,
                expected,
                "{tag}"
            );
        }
        let digest = publisher.run("crane digest $R/app:index").await;
        let before = registry.requests();
        assert_eq!(client.pull("app:index", None).await?.digest, digest);
        publisher.run("crane digest $R/app:index").await;
        assert_eq!(registry.requests() - before, 1, "{}", registry.log());
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs docker-registry; run .ci/registry"]
async fn both_cosigns_signatures_verify_with_each_type_of_key_and_an_attestation_does_not()
-> Result<()> {
    let storage = scratch("images");
    let registry = Registry::start(storage.path(), json!({})).await?;
    let client = Client::new(&registry, "");
    let publisher = Publisher::new(&registry.host);
    publisher.generate_key("p256").await?;
    let p384 = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384)?;
    publisher.write("p384.pem", &p384.serialize_pem())?;
    let keygen = Program::tool("ssh-keygen").current_dir(publisher.path());
    keygen
        .args(["-t", "rsa", "-m", "PEM", "-N", "", "-f", "rsa.pem"])
        .succeeds()
        .await;
    for key in ["p384", "rsa"] {
        let import = format!("cosign@3 import-key-pair --key {key}.pem --output-key-prefix {key}");
        publisher.run(&import).await;
    }
    for (cosign, name) in [(Cosign::Two, "two"), (Cosign::Three, "three")] {
        let digest = publisher
            .push(&format!("{name}:latest"), &config_map(name))
            .await?;
        // Each signature is added to those before it.
        for key in ["p256", "p384", "rsa"] {
            let keys = CosignKeys::parse(&publisher.public_key(key)?)?;
            let problem = client.pull(name, Some(&keys)).await.unwrap_err();
            assert_eq!(problem.code, code::UNSIGNED_IMAGE, "{problem}");
            publisher.sign(cosign, key, name, &digest).await;
            assert_eq!(client.pull(name, Some(&keys)).await?.digest, digest);
        }
        let keys = CosignKeys::parse(&publisher.public_key("p256")?)?;
        client.pull(name, Some(&keys)).await?;
    }

    let digest = publisher
        .push("scanned:latest", &config_map("scanned"))
        .await?;
    publisher.write("scan.json", "{}")?;
    publisher
        .run(&format!(
            "cosign@3 attest --use-signing-config=false --tlog-upload=false --key p256.key \
             --predicate scan.json $R/scanned@{digest}"
        ))
        .await;
    let keys = CosignKeys::parse(&publisher.public_key("p256")?)?;
    let problem = client.pull("scanned", Some(&keys)).await.unwrap_err();
    assert!(problem.message.contains("has no signature"), "{problem}");
    Ok(())
}
