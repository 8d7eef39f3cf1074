//! Images from a mock registry, which can do what a real one does not: damage content, count
//! requests, and serve the referrers API.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tandem_manifest::{Code, Problem, code};
use tandem_source::render::{Access, CosignKeys, GoogleLogin, Image};
use tandem_tests::{
    git::MetadataServer,
    sandbox::{Mock, Reply},
};

use crate::render::{
    fixture::{Fixture, Policy},
    servers::{ChartRepository, LOGIN, archive},
};

const SIGN: &str = "https://sigstore.dev/cosign/sign/v1";

/// Serves `team/app` to those who have a token, which its token service gives for one login.
struct Registry {
    mock: Mock,
    /// By the path below the repository.
    content: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl Registry {
    fn start(login: String) -> Self {
        let mock = Mock::start();
        let content = Arc::<Mutex<HashMap<String, Vec<u8>>>>::default();
        let served = content.clone();
        let realm = mock.url("/token");
        mock.answer(move |request| {
            let authorization = request.header("authorization");
            match request.path.strip_prefix("/v2/team/app/") {
                None if authorization == login => Reply::json(&json!({"token": "granted"})),
                Some(path) if authorization == "Bearer granted" => match served.lock().get(path) {
                    Some(bytes) => Reply::status(200).body(bytes.clone()),
                    None => Reply::status(404),
                },
                _ => Reply::status(401)
                    .header("www-authenticate", &format!("Bearer realm=\"{realm}\"")),
            }
        });
        Self { mock, content }
    }

    fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.content.lock().insert(path.into(), bytes.into());
    }

    /// Stores content under its digest, and returns its descriptor.
    fn add(&self, kind: &str, bytes: impl Into<Vec<u8>>) -> Value {
        let bytes = bytes.into();
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(&bytes)));
        let descriptor = json!({"digest": digest, "size": bytes.len()});
        self.put(&format!("{kind}/{digest}"), bytes);
        descriptor
    }

    fn tag(&self, tag: &str, manifest: &Value) -> Value {
        self.put(&format!("manifests/{tag}"), manifest.to_string());
        self.add("manifests", manifest.to_string())
    }

    /// Pushes an image whose one file holds `text`, and returns its descriptor.
    fn push(&self, tag: &str, text: &str) -> Value {
        let layer = self.add("blobs", archive(&[("file", text)]));
        self.tag(tag, &json!({"layers": [layer]}))
    }

    /// Makes a bundle about `subject` the only referrer of `image`.
    fn attach(&self, image: &Value, subject: &Value, key: &KeyPair, predicate: &str) {
        let hash = digest(subject).strip_prefix("sha256:");
        let statement =
            json!({"subject": [{"digest": {"sha256": hash}}], "predicateType": predicate})
                .to_string();
        let kind = "application/vnd.in-toto+json";
        let message = format!(
            "DSSEv1 {} {kind} {} {statement}",
            kind.len(),
            statement.len()
        );
        let bundle = json!({"dsseEnvelope": {
            "payload": STANDARD.encode(statement),
            "payloadType": kind,
            "signatures": [{"sig": STANDARD.encode(key.sign(message.as_bytes()).unwrap())}],
        }});
        let mut layer = self.add("blobs", bundle.to_string());
        layer["mediaType"] = "application/vnd.dev.sigstore.bundle.v0.3+json".into();
        let manifest = self.add("manifests", json!({"layers": [layer]}).to_string());
        let index = json!({"manifests": [manifest]});
        self.put(&format!("referrers/{}", digest(image)), index.to_string());
    }

    async fn pull(
        &self,
        fixture: &Fixture,
        suffix: &str,
        keys: Option<&CosignKeys>,
    ) -> Result<Image, Problem> {
        let reference = self
            .mock
            .url(&format!("/team/app{suffix}"))
            .replace("http://", "");
        fixture
            .renderer
            .image(&reference, keys, &fixture.caller)
            .await
    }

    fn requests(&self) -> usize {
        self.mock.received().len()
    }
}

fn digest(descriptor: &Value) -> &str {
    descriptor["digest"].as_str().unwrap()
}

fn setting() -> (Registry, Fixture) {
    let mut fixture = Fixture::new();
    fixture.allow(Policy::below("127.0.0.1"));
    fixture.caller.max_age = Duration::ZERO;
    (Registry::start(LOGIN.into()), fixture)
}

#[track_caller]
fn text(image: Result<Image, Problem>) -> String {
    String::from_utf8(image.unwrap().tree.read("file").unwrap()).unwrap()
}

#[track_caller]
fn refused<T>(outcome: Result<T, Problem>, code: Code, words: &str) {
    let problem = outcome.err().expect(words);
    assert!(
        problem.code == code && problem.message.contains(words),
        "{problem}"
    );
}

#[tokio::test]
async fn an_unchanged_tag_costs_one_request_and_a_digest_none() {
    let (registry, mut fixture) = setting();
    let first = registry.push("latest", "first");
    let pinned = format!(":ignored@{}", digest(&first));
    for (suffix, requests) in [("", 1), (&pinned, 0)] {
        assert_eq!(text(registry.pull(&fixture, suffix, None).await), "first");
        let before = registry.requests();
        let image = registry.pull(&fixture, suffix, None).await.unwrap();
        assert_eq!(
            (&*image.digest, registry.requests() - before),
            (digest(&first), requests)
        );
    }
    registry.push("latest", "second");
    assert_eq!(text(registry.pull(&fixture, "", None).await), "second");

    // What one login has pulled is not given to another.
    let mut policy = Policy::below("127.0.0.1");
    policy.access.password = "wrong".into();
    fixture.allow(policy);
    refused(
        registry.pull(&fixture, &pinned, None).await,
        code::DOWNLOAD_FAILED,
        "401",
    );
    fixture.allow(Policy::below("example.com"));
    refused(
        registry.pull(&fixture, &pinned, None).await,
        code::REMOTE_REFUSED,
        "team/app",
    );
}

#[tokio::test]
async fn an_index_gives_its_amd64_image_and_nothing_unchecked_or_oversized_is_used() {
    let (registry, fixture) = setting();
    let [arm, amd] = ["arm64", "amd64"].map(|architecture| {
        let mut image = registry.push(architecture, architecture);
        image["platform"] = json!({"os": "linux", "architecture": architecture});
        image
    });
    let index = registry.tag("both", &json!({"manifests": [arm, amd]}));
    let image = registry.pull(&fixture, ":both", None).await;
    assert_eq!(image.as_ref().unwrap().digest, digest(&index));
    assert_eq!(text(image), "amd64");

    let layer = registry.add("blobs", archive(&[("file", "good")]));
    let changed = registry.add("blobs", archive(&[("file", "okay")]));
    registry.put(
        &format!("blobs/{}", digest(&changed)),
        archive(&[("file", "evil")]),
    );
    registry.put(
        &format!("manifests/{}", digest(&amd)),
        json!({"layers": [layer]}).to_string(),
    );
    let sized = |size: u64| json!({"digest": layer["digest"], "size": size});
    for (manifest, code, words) in [
        (json!({"manifests": [arm]}), code::BAD_IMAGE, "linux/amd64"),
        (
            json!({"manifests": [amd], "layers": null}),
            code::DOWNLOAD_FAILED,
            "match its digest",
        ),
        (
            json!({"manifests": [{"digest": "arm64"}]}),
            code::DOWNLOAD_FAILED,
            "SHA-256",
        ),
        (
            json!({"layers": [changed]}),
            code::DOWNLOAD_FAILED,
            "match its digest",
        ),
        (
            json!({"layers": [sized(1)]}),
            code::DOWNLOAD_FAILED,
            "its size",
        ),
        (
            json!({"layers": [sized(u64::MAX), layer]}),
            code::TOO_LARGE,
            "64 MiB",
        ),
        (json!({"layers": []}), code::BAD_IMAGE, "no files"),
        (json!("page"), code::DOWNLOAD_FAILED, "not an OCI manifest"),
    ] {
        registry.tag("both", &manifest);
        refused(registry.pull(&fixture, ":both", None).await, code, words);
    }
    let pinned = format!("@{}", digest(&amd));
    refused(
        registry.pull(&fixture, &pinned, None).await,
        code::DOWNLOAD_FAILED,
        "match its digest",
    );
    refused(
        registry.pull(&fixture, ":absent", None).await,
        code::DOWNLOAD_FAILED,
        "push it",
    );
}

#[tokio::test]
async fn only_an_allowed_keys_signature_of_this_digest_counts_among_the_referrers() {
    let (registry, fixture) = setting();
    let [ours, theirs, old] = [(); 3].map(|()| KeyPair::generate().unwrap());
    let keys = CosignKeys::parse(&(old.public_key_pem() + &ours.public_key_pem())).unwrap();
    let image = registry.push("latest", "signed");
    let other = registry.push("other", "other");
    for (subject, key, predicate, words) in [
        (
            &image,
            &ours,
            "https://spdx.dev/Document",
            "has no signature",
        ),
        (
            &image,
            &theirs,
            SIGN,
            "not signed by any of the allowed keys",
        ),
        (&other, &ours, SIGN, "made for another digest"),
    ] {
        registry.attach(&image, subject, key, predicate);
        refused(
            registry.pull(&fixture, "", Some(&keys)).await,
            code::UNSIGNED_IMAGE,
            words,
        );
    }
    let layer = registry.add("blobs", archive(&[("file", "signed")]));
    let received = registry.mock.received();
    assert!(
        !received
            .iter()
            .any(|request| request.path.ends_with(digest(&layer)))
    );

    // Having pulled it without keys, or with other keys, proves nothing.
    assert_eq!(text(registry.pull(&fixture, "", None).await), "signed");
    refused(
        registry.pull(&fixture, "", Some(&keys)).await,
        code::UNSIGNED_IMAGE,
        digest(&image),
    );
    // Signatures that cannot be read are not reported as absent, and do not hide a valid one.
    registry.put(
        &format!("manifests/{}.sig", digest(&image).replace(':', "-")),
        "damaged",
    );
    refused(
        registry.pull(&fixture, "", Some(&keys)).await,
        code::DOWNLOAD_FAILED,
        "cannot be read",
    );
    registry.attach(&image, &image, &ours, SIGN);
    assert_eq!(
        text(registry.pull(&fixture, "", Some(&keys)).await),
        "signed"
    );
    let before = registry.requests();
    assert_eq!(
        text(registry.pull(&fixture, "", Some(&keys)).await),
        "signed"
    );
    assert_eq!(registry.requests() - before, 1);
    let only_old = CosignKeys::parse(&old.public_key_pem()).unwrap();
    assert!(registry.pull(&fixture, "", Some(&only_old)).await.is_err());
    registry.push("latest", "moved");
    refused(
        registry.pull(&fixture, "", Some(&keys)).await,
        code::UNSIGNED_IMAGE,
        "no signature",
    );
}

#[test]
fn anything_but_supported_public_keys_is_refused() {
    let key = KeyPair::generate().unwrap();
    let public = key.public_key_pem();
    let edwards = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    for (text, words) in [
        (String::new(), "not all PEM public keys"),
        (
            public.clone() + &key.serialize_pem(),
            "not all PEM public keys",
        ),
        (public.clone() + &public[..60], "not all PEM public keys"),
        (
            public.clone() + &edwards.public_key_pem(),
            "key 2 is damaged or of an unsupported type",
        ),
        (public.repeat(33), "over 32"),
    ] {
        refused(CosignKeys::parse(&text), code::BAD_GIT_SETTINGS, words);
    }
}

#[tokio::test]
async fn a_google_token_is_sent_to_another_host_only_on_request_and_is_renewed_when_refused() {
    let login = |token| {
        format!(
            "Basic {}",
            STANDARD.encode(format!("oauth2accesstoken:{token}"))
        )
    };
    let registry = Registry::start(login("google-token-2"));
    registry.push("latest", "private");
    let charts = ChartRepository::start(&["1.0.0"]);
    let metadata = MetadataServer::start(3600);
    let mut fixture = Fixture::with(|settings| settings.metadata_host = metadata.host());
    let google = |account: Option<&str>, any_host| Policy {
        access: Access {
            google: Some(GoogleLogin {
                account: account.map(String::from),
                any_host,
            }),
            plain_http: true,
            ..Access::default()
        },
        ..Policy::below("")
    };

    fixture.allow(google(None, false));
    let only_google = "only sent to Google's own registries";
    refused(
        registry.pull(&fixture, "", None).await,
        code::BAD_GIT_SETTINGS,
        only_google,
    );
    refused(
        fixture.pull(&charts.url(), "", false).await,
        code::BAD_GIT_SETTINGS,
        only_google,
    );
    let requests = [&metadata.0, &registry.mock, &charts.0].map(|mock| mock.received().len());
    assert_eq!(requests, [0; 3]);

    fixture.allow(google(Some(MetadataServer::ACCOUNT), true));
    refused(
        registry.pull(&fixture, "", None).await,
        code::DOWNLOAD_FAILED,
        "401",
    );
    assert_eq!(text(registry.pull(&fixture, "", None).await), "private");
    refused(
        fixture.pull(&charts.url(), "", false).await,
        code::DOWNLOAD_FAILED,
        "401",
    );
    assert_eq!(
        charts.0.received()[0].header("authorization"),
        login("google-token-2")
    );
    fixture.allow(google(Some("other@example.com"), true));
    refused(
        registry.pull(&fixture, "", None).await,
        code::BAD_GIT_SETTINGS,
        "not other@",
    );
}
