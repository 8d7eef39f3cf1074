//! Runs a credential plugin, as `kubectl` would, but with a deadline. What the plugin prints is
//! never shown.

use std::{process::Stdio, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Deserialize;
use serde_json::Value;
use tenant_model::cluster::access::Plugin;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT: u64 = 1 << 20;
/// How long a credential that names no expiry is trusted to last.
const DEFAULT_LIFE: Duration = Duration::from_secs(20 * 60);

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
        let left = |expiry: &Time| {
            expiry
                .0
                .duration_since(Timestamp::now())
                .try_into()
                .unwrap_or_default()
        };
        self.expiration_timestamp
            .as_ref()
            .map_or(DEFAULT_LIFE, left)
    }
}

/// `cluster` is the cluster's entry as in a kubeconfig.
pub async fn run(plugin: &Plugin, cluster: Value) -> Result<Credential, String> {
    let outcome = timeout(TIMEOUT, ask(plugin, plugin.request(cluster))).await;
    let outcome =
        outcome.unwrap_or_else(|_| Err(format!("gave no answer within {} s", TIMEOUT.as_secs())));
    outcome.map_err(|cause| format!("its credential plugin `{}` {cause}", plugin.command))
}

async fn ask(plugin: &Plugin, request: Value) -> Result<Credential, String> {
    let mut command = Command::new(&plugin.command);
    command
        .args(&plugin.args)
        .envs(&plugin.env)
        .env("KUBERNETES_EXEC_INFO", request.to_string());
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    let hint = plugin
        .install_hint
        .as_deref()
        .unwrap_or("add it to the engine's image");
    let mut child = command
        .spawn()
        .map_err(|error| format!("cannot start: {error}; {hint}"))?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout
            .take(MAX_OUTPUT)
            .read_to_end(&mut output)
            .await
            .map_err(|error| format!("broke off: {error}"))?;
    }
    let status = child
        .wait()
        .await
        .map_err(|error| format!("broke off: {error}"))?;
    if !status.success() {
        return Err(format!(
            "ended with {status}; run it in the engine's Pod to see why"
        ));
    }
    let credential = serde_json::from_slice(&output)
        .ok()
        .map(|answer: Answer| answer.status);
    let is_complete =
        |given: &Credential| !given.token.is_empty() || !given.client_certificate_data.is_empty();
    credential
        .filter(is_complete)
        .ok_or("printed no ExecCredential with a token or a certificate".into())
}
