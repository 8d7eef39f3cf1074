//! A cluster Secret's `config`: how to reach the cluster and prove who is calling. No error quotes
//! a value.

use std::{collections::BTreeMap, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tandem_manifest::yaml;

use crate::schema;

const EXEC_API_VERSION: &str = "client.authentication.k8s.io/v1beta1";

static SCHEMA: LazyLock<Value> = LazyLock::new(schema::of::<Access>);

#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Access {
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
#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Tls {
    insecure: bool,
    server_name: String,
    ca_data: String,
    cert_data: String,
    key_data: String,
}

#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Aws {
    cluster_name: String,
    #[serde(default, rename = "roleARN")]
    role_arn: String,
    #[serde(default)]
    profile: String,
}

impl Access {
    pub fn read(config: &str) -> Result<Self, String> {
        let value = yaml::parse("config", config.as_bytes()).map_err(|problem| {
            format!(
                "`config` is not JSON, at line {}",
                problem.origin.map_or(1, |origin| origin.line)
            )
        })?;
        let value = if value.is_null() { json!({}) } else { value };
        let mut access: Self = schema::read(&SCHEMA, "config", &value).map_err(|faults| {
            // What follows the path may quote the value.
            let field = faults.first().and_then(|fault| fault.split([' ', ':']).next()).unwrap_or("config");
            format!("{field} is unknown, incomplete or of the wrong type; see docs/reference/clusters.md")
        })?;
        access.bearer_token = access.bearer_token.trim().into();
        let tls = &mut access.tls_client_config;
        if tls.cert_data.is_empty() != tls.key_data.is_empty() {
            return Err("config.tlsClientConfig needs both certData and keyData".into());
        }
        for (field, data) in [
            ("caData", &mut tls.ca_data),
            ("certData", &mut tls.cert_data),
            ("keyData", &mut tls.key_data),
        ] {
            data.retain(|c| !c.is_ascii_whitespace());
            let is_pem = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains("-----BEGIN ");
            if !data.is_empty() && !BASE64_STANDARD.decode(&data).is_ok_and(is_pem) {
                return Err(format!(
                    "config.tlsClientConfig.{field} must be a PEM file in base64"
                ));
            }
        }
        Ok(access)
    }

    /// The kind of credential, for people to read.
    pub fn method(&self) -> &'static str {
        match self {
            Self {
                aws_auth_config: Some(_),
                ..
            } => "aws",
            Self {
                exec_provider_config: Some(_),
                ..
            } => "exec",
            _ if !self.bearer_token.is_empty() => "token",
            _ if !self.username.is_empty() => "password",
            _ if !self.tls_client_config.cert_data.is_empty() => "certificate",
            _ => "none",
        }
    }

    pub fn runs_program(&self) -> bool {
        self.plugin().is_some()
    }

    /// The credential plugin to run, if there is one.
    pub fn plugin(&self) -> Option<Plugin> {
        let Some(aws) = &self.aws_auth_config else {
            return self.exec_provider_config.clone();
        };
        let flags = [
            ("cluster-name", &aws.cluster_name),
            ("role-arn", &aws.role_arn),
            ("profile", &aws.profile),
        ];
        let flags = flags
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(flag, value)| format!("--{flag}={value}"));
        let args = ["eks", "get-token", "--output=json"]
            .map(String::from)
            .into_iter()
            .chain(flags)
            .collect();
        Some(Plugin {
            command: "aws".into(),
            args,
            env: BTreeMap::new(),
            ..Plugin::default()
        })
    }

    /// The cluster's entry in a kubeconfig.
    pub fn cluster(&self, server: &str) -> Value {
        let tls = &self.tls_client_config;
        json!({
            "server": server,
            "insecure-skip-tls-verify": tls.insecure,
            "certificate-authority-data": given(&tls.ca_data),
            "tls-server-name": given(&tls.server_name),
            "proxy-url": given(&self.proxy_url),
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
            "token": given(&self.bearer_token),
            "username": given(&self.username),
            "password": given(&self.password),
            "client-certificate-data": given(&tls.cert_data),
            "client-key-data": given(&tls.key_data),
        });
        json!({
            "clusters": [{"name": "spoke", "cluster": cluster}],
            "users": [{"name": "spoke", "user": user}],
            "contexts": [{"name": "spoke", "context": {"cluster": "spoke", "user": "spoke"}}],
            "current-context": "spoke",
        })
    }
}

fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// `execProviderConfig`.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plugin {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub api_version: Option<String>,
    pub install_hint: Option<String>,
    /// Tell the plugin which cluster the credential is for.
    #[serde(default)]
    pub provide_cluster_info: bool,
    /// What it is told besides.
    pub config: Option<Value>,
}

impl Plugin {
    /// The `ExecCredential` that the plugin is given. `cluster` is the cluster's entry as in a
    /// kubeconfig.
    pub fn request(&self, mut cluster: Value) -> Value {
        let version = self.api_version.as_deref().unwrap_or(EXEC_API_VERSION);
        let mut request = json!({"apiVersion": version, "kind": "ExecCredential", "spec": {"interactive": false}});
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
