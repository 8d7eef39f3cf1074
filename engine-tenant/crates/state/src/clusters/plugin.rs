//! Runs a credential plugin, as `kubectl` would, but with a deadline. What the plugin prints is
//! never shown.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Deserialize;
use serde_json::Value;
use tenant_model::cluster::access::Plugin;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT: u64 = 1 << 20;
/// How long a credential that names no expiry is assumed to last.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(20 * 60);

/// A credential plugin has returned no credential.
#[derive(Debug, thiserror::Error)]
#[error("its credential plugin `{command}` {failure}")]
pub struct Error {
    command: String,
    failure: Failure,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot start: {cause}; {hint}")]
    Start { cause: io::Error, hint: String },
    #[error("gave no answer within {} s", TIMEOUT.as_secs())]
    Timeout,
    #[error("was interrupted: {0}")]
    Io(io::Error),
    #[error("ended with {0}; run it in the engine's Pod to see why")]
    Exit(ExitStatus),
    #[error("printed no ExecCredential with a token or a certificate")]
    NoCredential,
}

#[derive(Deserialize)]
struct ExecCredential {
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
    /// The time until it expires.
    pub fn lifetime(&self) -> Duration {
        let Some(expiry) = &self.expiration_timestamp else {
            return DEFAULT_LIFETIME;
        };
        let remaining = expiry.0.duration_since(Timestamp::now());
        remaining.try_into().unwrap_or_default()
    }

    fn is_empty(&self) -> bool {
        self.token.is_empty() && self.client_certificate_data.is_empty()
    }
}

/// `cluster` is the cluster's entry as in a kubeconfig.
pub async fn run(plugin: &Plugin, cluster: Value) -> Result<Credential, Error> {
    let outcome = timeout(TIMEOUT, execute(plugin, plugin.request(cluster))).await;
    outcome
        .unwrap_or(Err(Failure::Timeout))
        .map_err(|failure| Error {
            command: plugin.command.clone(),
            failure,
        })
}

async fn execute(plugin: &Plugin, request: Value) -> Result<Credential, Failure> {
    let mut command = Command::new(&plugin.command);
    command
        .args(&plugin.args)
        .envs(&plugin.env)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    let hint = plugin
        .install_hint
        .as_deref()
        .unwrap_or("add it to the engine's image");
    let mut child = command.spawn().map_err(|cause| Failure::Start {
        cause,
        hint: hint.into(),
    })?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout
            .take(MAX_OUTPUT)
            .read_to_end(&mut output)
            .await
            .map_err(Failure::Io)?;
    }
    let status = child.wait().await.map_err(Failure::Io)?;
    if !status.success() {
        return Err(Failure::Exit(status));
    }
    match serde_json::from_slice::<ExecCredential>(&output) {
        Ok(answer) if !answer.status.is_empty() => Ok(answer.status),
        _ => Err(Failure::NoCredential),
    }
}
