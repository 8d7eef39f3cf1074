//! One identity's access to a cluster, in each form that a test may need it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use axum_server::tls_rustls::RustlsConfig;
use base64::{Engine as _, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use super::{Client, Program, SERVICE_ADDRESS, background::RUNTIME, scratch, unique};

/// A key for a certificate or for signing tokens. Every watch has a connection of its own, and a
/// handshake on P-256 costs a tenth of one on `rcgen`'s default curve.
pub(crate) fn generate_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// A cluster's folder and its self-signed certificate, with which its API server, node and proxies
/// all serve.
pub(super) struct ClusterFiles {
    pub folder: TempDir,
    pub certificate: rcgen::Certificate,
    pub key: String,
    /// Signs the client certificates that the API server accepts.
    pub clients: CertifiedIssuer<'static, KeyPair>,
}

impl ClusterFiles {
    pub(super) fn new() -> Result<Self> {
        let key = generate_key()?;
        let names = ["127.0.0.1", "localhost", SERVICE_ADDRESS].map(String::from);
        let certificate = CertificateParams::new(names)?.self_signed(&key)?;
        let mut authority = named("clients");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let clients = CertifiedIssuer::self_signed(authority, generate_key()?)?;
        Ok(Self {
            folder: scratch("cluster"),
            certificate,
            key: key.serialize_pem(),
            clients,
        })
    }

    pub(super) fn client_certificate(&self, user: &str) -> Result<[String; 2]> {
        let key = generate_key()?;
        Ok([
            named(user).signed_by(&key, &self.clients)?.pem(),
            key.serialize_pem(),
        ])
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(super) async fn tls(&self) -> io::Result<RustlsConfig> {
        RustlsConfig::from_pem(self.certificate.pem().into(), self.key.clone().into()).await
    }
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// An address and credentials.
#[derive(Clone)]
pub struct Access {
    pub(super) files: Arc<ClusterFiles>,
    server: String,
    user: String,
    token: String,
    /// Set when the token belongs to another user, who impersonates `user` in these groups.
    impersonated_groups: Option<Vec<String>>,
    kubeconfig: OnceLock<PathBuf>,
}

impl Access {
    pub(super) fn new(files: Arc<ClusterFiles>, server: &str, user: &str, token: &str) -> Self {
        let server = server.into();
        let user = user.into();
        let token = token.into();
        Self {
            files,
            server,
            user,
            token,
            impersonated_groups: None,
            kubeconfig: OnceLock::new(),
        }
    }

    pub(super) fn with_token(&self, user: &str, token: &str) -> Self {
        Self::new(self.files.clone(), &self.server, user, token)
    }

    pub(super) fn impersonating(&self, user: &str, groups: &[&str]) -> Self {
        let groups = groups.iter().map(|&group| group.into()).collect();
        Self {
            impersonated_groups: Some(groups),
            ..self.with_token(user, &self.token)
        }
    }

    pub(super) fn at(&self, server: &str) -> Self {
        Self {
            server: server.into(),
            kubeconfig: OnceLock::new(),
            ..self.clone()
        }
    }

    /// The API server's URL.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The name under which the API server and its audit log know this identity.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The bearer token. A person from [`Sandbox::user`](super::Sandbox::user) has none.
    pub fn token(&self) -> &str {
        assert!(
            self.impersonated_groups.is_none(),
            "{} is impersonated and has no token",
            self.user
        );
        &self.token
    }

    /// The certificate to trust, as PEM.
    pub fn certificate_authority(&self) -> String {
        self.files.certificate.pem()
    }

    /// A kubeconfig file, whose one context is called `sandbox`.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.get_or_init(|| {
            let mut user = json!({"token": self.token});
            if let Some(groups) = &self.impersonated_groups {
                user["as"] = json!(self.user);
                user["as-groups"] = json!(groups);
            }
            let authority = STANDARD.encode(self.certificate_authority());
            let config = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "sandbox",
                "contexts": [{
                    "name": "sandbox",
                    "context": {"cluster": "sandbox", "user": self.user},
                }],
                "clusters": [{
                    "name": "sandbox",
                    "cluster": {"server": self.server, "certificate-authority-data": authority},
                }],
                "users": [{"name": self.user, "user": user}],
            });
            let path = self.files.path(&unique("kubeconfig"));
            fs::write(&path, tandem_manifest::yaml::to_string(&config))
                .expect("the cluster's folder is writable");
            path
        })
    }

    /// Settings for a client of the `kube` crate, or one built on it. Such a client belongs to the
    /// runtime that uses it.
    pub fn config(&self) -> kube::Config {
        tandem_service::cli::install_tls_provider();
        let mut config = kube::Config::new(
            self.server
                .parse()
                .expect("the server's URL is well formed"),
        );
        config.root_cert = Some(vec![self.files.certificate.der().to_vec()]);
        config.default_retry = false;
        config.auth_info.token = Some(self.token.clone().into());
        config.auth_info.impersonate = self.impersonated_groups.as_ref().map(|_| self.user.clone());
        config.auth_info.impersonate_groups = self.impersonated_groups.clone();
        config
    }

    /// An untyped client.
    pub fn client(&self) -> Client {
        Client::new(background_client(self.config()))
    }

    /// The real kubectl, set to use this identity.
    pub fn kubectl(&self) -> Program {
        Program::tool("kubectl")
            .access(self)
            // It ends before collecting garbage pays off.
            .env("GOGC", "1000")
            .env("KUBECACHEDIR", self.files.path("kubectl"))
    }
}

/// A client for use on the background runtime only.
pub(super) fn background_client(config: kube::Config) -> kube::Client {
    let _inside = RUNTIME.enter();
    config
        .try_into()
        .expect("the sandbox's own settings are usable")
}
