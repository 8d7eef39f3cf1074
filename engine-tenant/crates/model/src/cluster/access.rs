//! A cluster Secret's `config`: how to connect and authenticate to the cluster. No error quotes a
//! value.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use tandem_manifest::yaml;

const EXEC_API_VERSION: &str = "client.authentication.k8s.io/v1beta1";

/// Why a cluster Secret's `config` cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It cannot be parsed, from this line on.
    #[error("`config` is not JSON, at line {0}")]
    Syntax(u32),
    /// The field at this path is unknown, incomplete or of the wrong type.
    #[error("{0} is unknown, incomplete or of the wrong type; see docs/reference/clusters.md")]
    Field(String),
    /// It has a client certificate without a key, or the reverse.
    #[error("config.tlsClientConfig needs both certData and keyData")]
    IncompleteKeyPair,
    /// This field of `tlsClientConfig` holds no PEM file.
    #[error("config.tlsClientConfig.{0} must be a PEM file in base64")]
    NotPem(&'static str),
}

/// The kind of credential that a cluster Secret holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// `awsAuthConfig`.
    Aws,
    /// `execProviderConfig`.
    Exec,
    /// A bearer token.
    Token,
    /// A user name and a password.
    Password,
    /// A client certificate.
    Certificate,
    /// No credential.
    None,
}

impl Method {
    /// The name that `cluster list` shows.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "aws",
            Self::Exec => "exec",
            Self::Token => "token",
            Self::Password => "password",
            Self::Certificate => "certificate",
            Self::None => "none",
        }
    }
}

/// How to reach a cluster and authenticate to it. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterAccess {
    username: String,
    password: String,
    bearer_token: String,
    tls_client_config: Tls,
    aws_auth_config: Option<Aws>,
    exec_provider_config: Option<Plugin>,
    proxy_url: String,
    disable_compression: bool,
}

/// The data are PEM files in base64.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Tls {
    insecure: bool,
    server_name: String,
    ca_data: String,
    cert_data: String,
    key_data: String,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Aws {
    cluster_name: String,
    #[serde(default, rename = "roleARN")]
    role_arn: String,
    #[serde(default)]
    profile: String,
}

impl ClusterAccess {
    /// Parses a cluster Secret's `config`, which may be empty.
    pub fn read(config: &str) -> Result<Self, Error> {
        let mut value = yaml::parse("config", config.as_bytes())
            .map_err(|problem| Error::Syntax(problem.origin.map_or(1, |origin| origin.line)))?;
        if value.is_null() {
            value = json!({});
        }
        drop_null_fields(&mut value);
        // The parser's own message is left out, because it may quote the value.
        let mut access: Self = serde_path_to_error::deserialize(value)
            .map_err(|error| Error::Field(field_name(error.path())))?;
        access.bearer_token = access.bearer_token.trim().into();
        let tls = &mut access.tls_client_config;
        if tls.cert_data.is_empty() != tls.key_data.is_empty() {
            return Err(Error::IncompleteKeyPair);
        }
        for (field, data) in [
            ("caData", &mut tls.ca_data),
            ("certData", &mut tls.cert_data),
            ("keyData", &mut tls.key_data),
        ] {
            data.retain(|c| !c.is_ascii_whitespace());
            let is_pem = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains("-----BEGIN ");
            if !data.is_empty() && !BASE64_STANDARD.decode(&data).is_ok_and(is_pem) {
                return Err(Error::NotPem(field));
            }
        }
        Ok(access)
    }

    /// The kind of credential.
    pub fn method(&self) -> Method {
        if self.aws_auth_config.is_some() {
            Method::Aws
        } else if self.exec_provider_config.is_some() {
            Method::Exec
        } else if !self.bearer_token.is_empty() {
            Method::Token
        } else if !self.username.is_empty() {
            Method::Password
        } else if !self.tls_client_config.cert_data.is_empty() {
            Method::Certificate
        } else {
            Method::None
        }
    }

    /// Whether the credential comes from a credential plugin.
    pub fn runs_program(&self) -> bool {
        self.plugin().is_some()
    }

    /// The credential plugin to run, if there is one.
    pub fn plugin(&self) -> Option<Plugin> {
        let Some(aws) = &self.aws_auth_config else {
            return self.exec_provider_config.clone();
        };
        let mut args = Vec::from(["eks", "get-token", "--output=json"].map(String::from));
        for (flag, value) in [
            ("cluster-name", &aws.cluster_name),
            ("role-arn", &aws.role_arn),
            ("profile", &aws.profile),
        ] {
            if !value.is_empty() {
                args.push(format!("--{flag}={value}"));
            }
        }
        Some(Plugin {
            command: "aws".into(),
            args,
            ..Plugin::default()
        })
    }

    /// The cluster's entry in a kubeconfig.
    pub fn cluster(&self, server: &str) -> Value {
        let tls = &self.tls_client_config;
        json!({
            "server": server,
            "insecure-skip-tls-verify": tls.insecure,
            "certificate-authority-data": non_empty(&tls.ca_data),
            "tls-server-name": non_empty(&tls.server_name),
            "proxy-url": non_empty(&self.proxy_url),
            "disable-compression": self.disable_compression,
        })
    }

    /// The same, with a credential plugin's token and, if it gave one, its client certificate and
    /// key in PEM.
    #[must_use]
    pub fn with_credential(mut self, token: &str, certificate: &str, key: &str) -> Self {
        self.bearer_token = token.into();
        self.username.clear();
        if !certificate.is_empty() {
            self.tls_client_config.cert_data = BASE64_STANDARD.encode(certificate);
            self.tls_client_config.key_data = BASE64_STANDARD.encode(key);
        }
        self
    }

    /// A kubeconfig with this one cluster and user.
    pub fn kubeconfig(&self, server: &str) -> Value {
        let tls = &self.tls_client_config;
        let cluster = self.cluster(server);
        let user = json!({
            "token": non_empty(&self.bearer_token),
            "username": non_empty(&self.username),
            "password": non_empty(&self.password),
            "client-certificate-data": non_empty(&tls.cert_data),
            "client-key-data": non_empty(&tls.key_data),
        });
        json!({
            "clusters": [{"name": "spoke", "cluster": cluster}],
            "users": [{"name": "spoke", "user": user}],
            "contexts": [{"name": "spoke", "context": {"cluster": "spoke", "user": "spoke"}}],
            "current-context": "spoke",
        })
    }
}

/// A null means an absent field, at the top of `config` and in each of its sections.
fn drop_null_fields(config: &mut Value) {
    let Some(fields) = config.as_object_mut() else {
        return;
    };
    fields.retain(|_, value| !value.is_null());
    for section in fields.values_mut().filter_map(Value::as_object_mut) {
        section.retain(|_, value| !value.is_null());
    }
}

/// The path of a field for an error message. It ends at a space or a colon, because a misplaced
/// quote can make a value part of a key.
fn field_name(path: &serde_path_to_error::Path) -> String {
    if path.iter().len() == 0 {
        return "config".into();
    }
    let mut name = format!("config.{path}");
    if let Some(end) = name.find([' ', ':']) {
        name.truncate(end);
    }
    name
}

fn non_empty(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}

/// `execProviderConfig`.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Plugin {
    /// The program to run.
    pub command: String,
    /// Its arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Environment variables that it gets besides the engine's own.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    api_version: Option<String>,
    /// What to tell people if it cannot be started.
    pub install_hint: Option<String>,
    /// Tell the plugin which cluster the credential is for.
    #[serde(default)]
    pub provide_cluster_info: bool,
    /// Extra data to pass to the plugin with the cluster's details.
    pub config: Option<Value>,
}

impl Plugin {
    /// The `ExecCredential` that the plugin is given. `cluster` is the cluster's entry as in a
    /// kubeconfig.
    pub fn request(&self, mut cluster: Value) -> Value {
        let version = self.api_version.as_deref().unwrap_or(EXEC_API_VERSION);
        let mut request = json!({
            "apiVersion": version,
            "kind": "ExecCredential",
            "spec": {"interactive": false},
        });
        if self.provide_cluster_info {
            cluster["config"] = json!(self.config);
            if let Some(fields) = cluster.as_object_mut() {
                fields.retain(|_, value| !value.is_null() && *value != false);
            }
            request["spec"]["cluster"] = cluster;
        }
        request
    }
}
