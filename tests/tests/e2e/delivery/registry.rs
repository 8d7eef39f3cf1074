//! Charts that the real Helm has pushed to a real OCI registry. `.ci/registry` provides it.

mod images;
mod publisher;
mod rootsync;

use std::{
    env,
    fs::{self, File},
    path::Path,
    process::Child,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use rcgen::{CertificateParams, KeyPair};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::{Mock, Reply, TIMEOUT, command, scratch, within},
    tenant::{PROJECT, Tenant},
    tool,
};
use tempfile::TempDir;

use crate::delivery::{NO_POLLING, apply_secret, configure, wait_value};

const PROGRAM: &str = "TANDEM_REGISTRY";
const PASSWORD: &str = "sesame";
/// The user `reader` with [`PASSWORD`], as an `htpasswd` line and as a header.
const ACCOUNT: &str = "reader:$2b$04$tandemtandemtandemtanu1/7sNbg4po7QZxBPCYacR2NtoTv9bc2\n";
const LOGIN: &str = "Basic cmVhZGVyOnNlc2FtZQ==";

/// One `docker-registry` process.
struct Registry {
    process: Child,
    host: String,
    folder: TempDir,
}

impl Registry {
    /// Serves what is in `storage`, with a merge patch on the configuration.
    async fn start(storage: &Path, patch: Value) -> Result<Self> {
        let program = env::var_os(PROGRAM)
            .with_context(|| format!("set {PROGRAM} to docker-registry's path"))?;
        let mut config = json!({
            "version": "0.1",
            "log": {"level": "info"},
            "storage": {"filesystem": {"rootdirectory": storage}},
            "http": {"addr": "127.0.0.1:0"},
        });
        json_patch::merge(&mut config, &patch);
        let folder = scratch("registry");
        fs::write(folder.path().join("config.yml"), config.to_string())?;
        let log = File::options()
            .create(true)
            .append(true)
            .open(folder.path().join("log"))?;
        let mut serve = command(program);
        serve
            .env_clear()
            .current_dir(folder.path())
            .args(["serve", "config.yml"]);
        let process = serve.stdout(log.try_clone()?).stderr(log).spawn()?;
        let mut registry = Self {
            process,
            host: String::new(),
            folder,
        };
        registry.host = within(TIMEOUT, "the registry listens", async || {
            let log = registry.log();
            let (_, rest) = log
                .split_once("listening on ")
                .with_context(|| log.clone())?;
            Ok(rest.split([',', '"']).next().unwrap_or_default().to_owned())
        })
        .await?;
        Ok(registry)
    }

    /// Serves HTTPS and asks for a password. Also returns its certificate.
    async fn with_passwords(storage: &Path) -> Result<(Self, String)> {
        let key = KeyPair::generate()?;
        let certificate = certificate(&key)?;
        let tls = json!({
            "certificate": write(storage, "tls.crt", &certificate.pem())?,
            "key": write(storage, "tls.key", &key.serialize_pem())?,
        });
        let htpasswd = json!({"realm": "charts", "path": write(storage, "htpasswd", ACCOUNT)?});
        let registry = Self::start(
            storage,
            json!({"http": {"tls": tls}, "auth": {"htpasswd": htpasswd}}),
        )
        .await?;
        Ok((registry, certificate.pem()))
    }

    /// Asks for tokens from `issuer`, which gives anyone one for `public/`, as Docker Hub does, and
    /// `reader` any.
    async fn with_tokens(storage: &Path, issuer: &Mock) -> Result<Self> {
        let algorithm = &ECDSA_P256_SHA256_FIXED_SIGNING;
        let random = SystemRandom::new();
        let key = EcdsaKeyPair::generate_pkcs8(algorithm, &random)
            .ok()
            .context("a key")?;
        let signer = EcdsaKeyPair::from_pkcs8(algorithm, key.as_ref(), &random)
            .ok()
            .context("the key is P-256")?;
        let certificate = certificate(&KeyPair::try_from(key.as_ref())?)?;
        let header =
            json!({"typ": "JWT", "alg": "ES256", "x5c": [STANDARD.encode(certificate.der())]});
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        issuer.answer(move |request| {
            let scope = url::form_urlencoded::parse(request.query.as_bytes())
                .find(|(key, _)| key == "scope")
                .unwrap()
                .1;
            let name = scope.split(':').nth(1).unwrap();
            let may_pull = name.starts_with("public/") || request.header("authorization") == LOGIN;
            let actions = if may_pull { json!(["pull"]) } else { json!([]) };
            let access = json!([{"type": "repository", "name": name, "actions": actions}]);
            let claims = json!({
                "iss": "issuer",
                "aud": "charts",
                "nbf": now - 60,
                "exp": now + 3600,
                "access": access,
            });
            let signed = [&header, &claims]
                .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
                .join(".");
            let signature = signer.sign(&random, signed.as_bytes()).unwrap();
            Reply::json(&json!({
                "token": format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)),
            }))
        });
        let bundle = write(storage, "issuer.crt", &certificate.pem())?;
        let token = json!({
            "realm": issuer.url("/token"),
            "service": "charts",
            "issuer": "issuer",
            "rootcertbundle": bundle,
        });
        Self::start(storage, json!({"auth": {"token": token}})).await
    }

    /// Pushes the chart `web`, whose one ConfigMap has the release's name and shows `value`.
    fn push(&self, folder: &str, version: &str, value: &str) -> Result<()> {
        let home = scratch("helm");
        let template = format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{{{ .Release.Name \
             }}}}\ndata:\n  key: {value}\n"
        );
        fs::create_dir_all(home.path().join("web/templates"))?;
        write(
            home.path(),
            "web/Chart.yaml",
            &format!("apiVersion: v2\nname: web\nversion: {version}\n"),
        )?;
        write(home.path(), "web/templates/map.yaml", &template)?;
        let package = format!("web-{version}.tgz");
        let target = format!("oci://{}/{folder}", self.host);
        for arguments in [
            &["package", "web"][..],
            &["push", &package, &target, "--plain-http"],
        ] {
            let mut helm = command(tool("helm"));
            let output = helm
                .env_clear()
                .env("HOME", home.path())
                .current_dir(home.path())
                .args(arguments)
                .output()?;
            ensure!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
        Ok(())
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// How many requests the engine has made, by the access log.
    fn requests(&self) -> usize {
        self.log()
            .lines()
            .filter(|line| line.contains("\"GET /v2/") && line.contains("\"tandem/"))
            .count()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

fn certificate(key: &KeyPair) -> Result<rcgen::Certificate> {
    Ok(CertificateParams::new(["127.0.0.1".to_owned()])?.self_signed(key)?)
}

/// Returns the file's path.
fn write(folder: &Path, name: &str, text: &str) -> Result<String> {
    let path = folder.join(name);
    fs::write(&path, text)?;
    Ok(path.display().to_string())
}

async fn chart_app(tenant: &Tenant, name: &str, repository: &str, version: &str) -> Result<()> {
    let source =
        json!({"repoURL": repository, "path": null, "chart": "web", "targetRevision": version});
    tenant.app(name, json!({"source": source})).await.map(drop)
}

#[tokio::test]
#[ignore = "needs docker-registry; run .ci/registry"]
async fn an_open_registry_serves_versions_and_ranges_and_is_left_alone_at_rest() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    let storage = scratch("charts");
    let registry = Registry::start(storage.path(), json!({})).await?;
    for (version, value) in [
        ("1.0.0", "first"),
        ("1.1.0+build.7", "built"),
        ("2.0.0", "major"),
    ] {
        registry.push("team", version, value)?;
    }
    let repository = format!("{}/team", registry.host);
    tenant
        .project(PROJECT, json!({"sourceRepos": [repository]}))
        .await?;
    apply_secret(
        &tenant,
        "open",
        "repository",
        json!({"url": repository, "insecureOCIForceHttp": "true"}),
    )
    .await?;
    chart_app(&tenant, "exact", &repository, "1.0.0").await?;
    tenant.wait_synced("exact", "1.0.0").await?;
    wait_value(&tenant, "exact", "first").await?;

    registry.push("team", "1.0.0", "again")?;
    tenant.refresh("exact").await?;
    assert_eq!(registry.requests(), 2, "{}", registry.log());
    tenant
        .patch(
            "exact",
            json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "hard"}}}),
        )
        .await?;
    wait_value(&tenant, "exact", "again").await?;

    chart_app(&tenant, "range", &format!("oci://{repository}"), "1.*").await?;
    tenant.wait_synced("range", "1.1.0+build.7").await?;
    wait_value(&tenant, "range", "built").await?;
    registry.push("team", "1.2.0", "newer")?;
    tenant.refresh("range").await?;
    wait_value(&tenant, "range", "newer").await?;
    chart_app(&tenant, "absent", &repository, "9.0.0").await?;
    tenant
        .wait_condition("absent", "ComparisonError", "404")
        .await?;

    drop(registry);
    assert_eq!(
        tenant.refresh("exact").await?.text("/status/sync/status"),
        "Synced"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs docker-registry; run .ci/registry"]
async fn a_registry_with_passwords_serves_a_source_and_a_dependency_to_the_project_with_the_login()
-> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    let storage = scratch("charts");
    let open = Registry::start(storage.path(), json!({})).await?;
    open.push("team", "1.0.0", "source")?;
    open.push("team/libraries", "1.0.0", "dependency")?;
    let (registry, certificate) = Registry::with_passwords(storage.path()).await?;
    let repository = format!("{}/team", registry.host);
    configure(
        &tenant,
        "argocd-tls-certs-cm",
        json!({"127.0.0.1": certificate}),
    )
    .await?;
    for project in [PROJECT, "other"] {
        tenant
            .project(project, json!({"sourceRepos": ["*"]}))
            .await?;
    }
    let needs = json!([{
        "name": "web",
        "version": "1.0.0",
        "repository": format!("oci://{repository}/libraries"),
    }]);
    let umbrella =
        json!({"apiVersion": "v2", "name": "all", "version": "0.1.0", "dependencies": needs});
    tenant
        .repo
        .write("all/Chart.yaml", umbrella.to_string())
        .commit("Add");
    chart_app(&tenant, "web", &repository, "1.0.0").await?;
    tenant
        .wait_condition("web", "ComparisonError", "401 Unauthorized")
        .await?;

    let add = format!(
        "repo add oci://{repository} --type helm --project {PROJECT} --username reader \
         --password-stdin"
    );
    tenant.cli(&add).stdin(PASSWORD).succeeds().await;
    tenant.app("all", json!({})).await?;
    wait_value(&tenant, "web", "source").await?;
    wait_value(&tenant, "all", "dependency").await?;

    tenant
        .app(
            "theirs",
            json!({"project": "other", "source": {"path": "all"}}),
        )
        .await?;
    tenant
        .wait_condition("theirs", "ComparisonError", "401 Unauthorized")
        .await?;
    assert!(!tenant.engine.log().contains(PASSWORD));
    Ok(())
}

#[tokio::test]
#[ignore = "needs docker-registry; run .ci/registry"]
async fn a_registry_with_tokens_serves_what_an_index_names_and_never_gets_the_indexs_login()
-> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    let storage = scratch("charts");
    let open = Registry::start(storage.path(), json!({})).await?;
    open.push("public", "1.0.0", "public")?;
    open.push("private", "2.0.0", "private")?;
    let issuer = Mock::start();
    let index = Mock::start();
    let registry = Registry::with_tokens(storage.path(), &issuer).await?;
    let release = |folder, version| {
        json!({
            "version": version,
            "urls": [format!("oci://{}/{folder}/web:{version}", registry.host)],
        })
    };
    let entries =
        json!({"entries": {"web": [release("public", "1.0.0"), release("private", "2.0.0")]}});
    index.answer(move |_| Reply::json(&entries));
    let charts = index.url("/charts");
    let private = format!("{}/private", registry.host);
    let login = |url| {
        json!({
            "url": url,
            "username": "reader",
            "password": PASSWORD,
            "insecureOCIForceHttp": "true",
        })
    };
    apply_secret(&tenant, "index", "repository", login(&charts)).await?;
    apply_secret(&tenant, "private", "repository", login(&private)).await?;
    tenant
        .project(PROJECT, json!({"sourceRepos": [charts]}))
        .await?;
    chart_app(&tenant, "public", &charts, "1.0.0").await?;
    chart_app(&tenant, "private", &charts, "2.0.0").await?;
    wait_value(&tenant, "public", "public").await?;
    tenant
        .wait_condition("private", "ComparisonError", "401 Unauthorized")
        .await?;
    assert!(
        issuer
            .received()
            .iter()
            .all(|request| request.header("authorization").is_empty())
    );

    tenant
        .project(PROJECT, json!({"sourceRepos": [charts, private]}))
        .await?;
    wait_value(&tenant, "private", "private").await
}
