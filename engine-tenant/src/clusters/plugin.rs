//! Runs a credential plugin, as `kubectl` would, but with a deadline. What the plugin prints is never shown.

use std::{collections::BTreeMap, process::Stdio, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT: u64 = 1 << 20;
/// How long a credential that names no expiry is trusted to last.
const DEFAULT_LIFE: Duration = Duration::from_secs(20 * 60);
const API_VERSION: &str = "client.authentication.k8s.io/v1beta1";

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

#[derive(Deserialize)]
struct Answer {
    status: Credential,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Credential {
    pub token: String,
    pub client_certificate_data: String,
    pub client_key_data: String,
    expiration_timestamp: Option<Time>,
}

impl Credential {
    /// The time that is left.
    pub fn life(&self) -> Duration {
        let left = |expiry: &Time| expiry.0.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        self.expiration_timestamp.as_ref().map_or(DEFAULT_LIFE, left)
    }
}

impl Plugin {
    /// `cluster` is the cluster's entry as in a kubeconfig.
    pub async fn run(&self, cluster: Value) -> Result<Credential, String> {
        let outcome = timeout(TIMEOUT, self.ask(self.request(cluster))).await;
        let outcome = outcome.unwrap_or_else(|_| Err(format!("gave no answer within {} s", TIMEOUT.as_secs())));
        outcome.map_err(|cause| format!("its credential plugin `{}` {cause}", self.command))
    }

    pub fn request(&self, mut cluster: Value) -> Value {
        let version = self.api_version.as_deref().unwrap_or(API_VERSION);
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

    async fn ask(&self, request: Value) -> Result<Credential, String> {
        let mut command = Command::new(&self.command);
        command.args(&self.args).envs(&self.env).env("KUBERNETES_EXEC_INFO", request.to_string());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let hint = self.install_hint.as_deref().unwrap_or("add it to the engine's image");
        let mut child = command.spawn().map_err(|error| format!("cannot start: {error}; {hint}"))?;
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_OUTPUT).read_to_end(&mut output).await.map_err(|error| format!("broke off: {error}"))?;
        }
        let status = child.wait().await.map_err(|error| format!("broke off: {error}"))?;
        if !status.success() {
            return Err(format!("ended with {status}; run it in the engine's Pod to see why"));
        }
        let credential = serde_json::from_slice(&output).ok().map(|answer: Answer| answer.status);
        let is_complete = |given: &Credential| !given.token.is_empty() || !given.client_certificate_data.is_empty();
        credential.filter(is_complete).ok_or("printed no ExecCredential with a token or a certificate".into())
    }
}
