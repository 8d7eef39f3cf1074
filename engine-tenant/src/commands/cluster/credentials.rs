//! Converts a kubeconfig context to the `config` of a cluster Secret.

use std::{fs, time::Duration};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tandem_sync::{Cluster, Kind, Patch, Write};
use tokio::time::sleep;

use super::{FIELD_MANAGER, secrets};

const TOKEN_POLLS: usize = 150;
const TOKEN_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The Secret's `config`, with the content of any files that the kubeconfig names. With the
/// namespace and name of a ServiceAccount, it has a token of that account in place of the context's
/// credentials, and a Secret for that token is written to the cluster.
pub async fn secret_config(
    spoke: kube::Config,
    service_account: Option<&(String, String)>,
) -> anyhow::Result<Value> {
    let mut config = json!({
        "tlsClientConfig": {
            "insecure": spoke.accept_invalid_certs,
            "serverName": spoke.tls_server_name,
            "caData": spoke.root_cert.as_deref().map(ca_data),
        },
        "proxyUrl": spoke.proxy_url.as_ref().map(ToString::to_string),
    });
    let credentials = match service_account {
        Some((namespace, name)) => {
            let token = issue_token(&Cluster::new(spoke)?, namespace, name).await?;
            json!({"bearerToken": token})
        }
        None => user_credentials(&serde_json::to_value(&spoke.auth_info)?)?,
    };
    json_patch::merge(&mut config, &credentials);
    let mut without_nulls = json!({});
    json_patch::merge(&mut without_nulls, &config);
    Ok(without_nulls)
}

/// DER certificates as one PEM file in base64.
fn ca_data(certificates: &[Vec<u8>]) -> String {
    let mut pem = String::new();
    for der in certificates {
        let encoded = BASE64_STANDARD.encode(der);
        pem += &format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
    }
    BASE64_STANDARD.encode(pem)
}

/// A kubeconfig's user, in the fields of a cluster Secret.
fn user_credentials(user: &Value) -> anyhow::Result<Value> {
    ensure!(
        user["auth-provider"].is_null() && user["as"].is_null(),
        "the context uses an auth-provider or impersonation, which a cluster Secret cannot; pass \
         --service-account"
    );
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into();
    let base64 = |bytes| BASE64_STANDARD.encode(bytes);
    let token = inline_or_file(user, "token", "tokenFile", text)?;
    let certificate = inline_or_file(
        user,
        "client-certificate-data",
        "client-certificate",
        base64,
    )?;
    let key = inline_or_file(user, "client-key-data", "client-key", base64)?;
    Ok(json!({
        "bearerToken": token,
        "username": user["username"],
        "password": user["password"],
        "execProviderConfig": exec_provider(&user["exec"]),
        "tlsClientConfig": {"certData": certificate, "keyData": key},
    }))
}

/// The value of the field `inline`, or else the encoded content of the file that the field `file`
/// names.
fn inline_or_file(
    user: &Value,
    inline: &str,
    file: &str,
    encode: fn(Vec<u8>) -> String,
) -> anyhow::Result<Value> {
    match user[file].as_str() {
        Some(path) if user[inline].is_null() => {
            let bytes = fs::read(path).context(path.to_owned())?;
            Ok(encode(bytes).into())
        }
        _ => Ok(user[inline].clone()),
    }
}

/// A kubeconfig's credential plugin, or null if it has none.
fn exec_provider(exec: &Value) -> Value {
    if !exec.is_object() {
        return Value::Null;
    }
    let mut env = json!({});
    for variable in exec["env"].as_array().into_iter().flatten() {
        env[variable["name"].as_str().unwrap_or_default()] = variable["value"].clone();
    }
    json!({
        "command": exec["command"],
        "args": exec["args"],
        "env": env,
        "apiVersion": exec["apiVersion"],
    })
}

/// Has the cluster issue a token that lasts until the Secret that holds it there is deleted.
async fn issue_token(spoke: &Cluster, namespace: &str, account: &str) -> anyhow::Result<String> {
    let accounts = Kind::namespaced("v1", "ServiceAccount", "serviceaccounts");
    ensure!(
        spoke.get(&accounts, namespace, account).await?.is_some(),
        "the cluster has no ServiceAccount {namespace}/{account}; create it and its Roles first"
    );
    let name = format!("{account}-hub-token");
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/service-account-token",
        "metadata": {"name": name, "annotations": {"kubernetes.io/service-account.name": account}},
    });
    let write = Write::by(FIELD_MANAGER);
    spoke
        .patch(&secrets(), namespace, &name, Patch::Apply(&secret), write)
        .await?;
    for _ in 0..TOKEN_POLLS {
        if let Some(secret) = spoke.get(&secrets(), namespace, &name).await?
            && let Some(token) = secret.0["data"]["token"].as_str()
        {
            return Ok(String::from_utf8(BASE64_STANDARD.decode(token)?)?);
        }
        sleep(TOKEN_POLL_INTERVAL).await;
    }
    bail!(
        "the cluster put no token in the Secret {namespace}/{name}; is its controller manager \
         running?"
    )
}
