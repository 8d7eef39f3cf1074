//! `engine-tenant cluster`.

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use tandem_manifest::{Digest, Object, printable};
use tandem_service::cli::{self, Connection, Outcome, Output, Table};
use tandem_sync::{Cluster, Kind, Patch, Write};
use tenant_appset::normalize;
use tenant_model::cluster::{Registration, SELECTOR, registered};
use tenant_state::clusters::credentials::client_config;
use tokio::time::{sleep, timeout};

const WRITE_AS: &str = "tandem-cli";
const PATIENCE: Duration = Duration::from_secs(10);

/// Register and list the clusters that Applications may deploy to
#[derive(clap::Args)]
pub struct Command {
    /// The engine's namespace
    #[arg(long, short, global = true, default_value = "argocd")]
    namespace: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Register the cluster of a kubeconfig context
    Add(Box<Add>),
    /// List the clusters, and try each one's credentials from here
    List(Output),
}

#[derive(clap::Args)]
struct Add {
    /// The context of the cluster to add
    #[arg(value_name = "CONTEXT")]
    cluster_context: String,
    /// The kubeconfig that has CONTEXT [default: the same as for the engine's cluster]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The name that destinations use [default: CONTEXT]
    #[arg(long)]
    name: Option<String>,
    /// Store a token of this existing account, in place of the context's own credentials
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = |text: &str| pair(text, '/'))]
    service_account: Option<(String, String)>,
    /// A label for cluster generators to select by; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = |text: &str| pair(text, '='))]
    labels: Vec<(String, String)>,
    /// An annotation for templates to read; may be repeated
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = |text: &str| pair(text, '='))]
    annotations: Vec<(String, String)>,
    /// Keep the cluster for this project alone
    #[arg(long)]
    project: Option<String>,
    /// Allow only these namespaces of the cluster
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// With --namespaces, allow cluster-scoped objects too
    #[arg(long, requires = "namespaces")]
    cluster_resources: bool,
    /// Store credentials even if they are a cluster admin's
    #[arg(long)]
    allow_cluster_admin: bool,
    /// Replace the registration if there is one
    #[arg(long)]
    upsert: bool,
}

fn pair(text: &str, separator: char) -> Result<(String, String), String> {
    let parts = text
        .split_once(separator)
        .filter(|(first, _)| !first.is_empty());
    parts
        .map(|(first, second)| (first.into(), second.into()))
        .ok_or(format!("expected two parts with `{separator}` between"))
}

fn secrets() -> Kind {
    Kind::namespaced("v1", "Secret", "secrets")
}

impl Command {
    /// Runs the command against the engine's cluster.
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let hub = Cluster::new(connection.config().await?)?;
        let stored = hub
            .list(&secrets(), &self.namespace, SELECTOR)
            .await
            .context("cannot list the cluster Secrets")?;
        match self.action {
            Action::Add(add) => add.run(connection, &hub, &self.namespace, &stored).await,
            Action::List(output) => list(&hub, &stored, output).await,
        }
    }
}

impl Add {
    async fn run(
        self,
        own: &Connection,
        hub: &Cluster,
        namespace: &str,
        stored: &[Object],
    ) -> anyhow::Result<Outcome> {
        let kubeconfig = self.cluster_kubeconfig.clone().or(own.kubeconfig.clone());
        let spoke = Connection {
            kubeconfig,
            context: Some(self.cluster_context.clone()),
        }
        .config()
        .await?;
        let mut secret = self.secret(
            namespace,
            spoke.cluster_url.to_string().trim_end_matches('/'),
        );
        let new = Registration::read(&secret);
        let same = |old: &&Object| {
            let old = Registration::read(old);
            old.project == new.project && (old.name == new.name || old.server == new.server)
        };
        let old = stored.iter().find(same);
        if let Some(old) = old.filter(|_| !self.upsert) {
            bail!(
                "the Secret {} registers this name or server already; pass --upsert to replace it",
                old.name()
            );
        }
        secret.0["stringData"]["config"] = self.config(spoke).await?.to_string().into();
        let new = Registration::read(&secret);
        let cluster = connect(&new, hub).await?;
        let is_admin = timeout(PATIENCE, is_admin(&cluster))
            .await
            .context("the cluster does not answer")?;
        ensure!(
            !is_admin.context("the cluster does not accept these credentials")?
                || self.allow_cluster_admin,
            "these credentials are a cluster admin's, and the tenant engine should hold namespace \
             rights only; pass --service-account NAMESPACE/NAME, or --allow-cluster-admin"
        );
        match old {
            None => hub.create(&secrets(), &secret, Write::by(WRITE_AS)).await?,
            Some(old) => {
                secret.0["metadata"]["name"] = old.name().into();
                secret.0["metadata"]["resourceVersion"] = old.resource_version().into();
                hub.replace(&secrets(), &secret, Write::by(WRITE_AS))
                    .await?
            }
        };
        cli::print_line(printable(&format!(
            "Cluster '{}' added as {}",
            new.server, new.name
        )))?;
        Ok(Outcome::Success)
    }

    fn secret(&self, namespace: &str, server: &str) -> Object {
        let name = self.name.as_ref().unwrap_or(&self.cluster_context);
        let mut data = BTreeMap::from([("name", name.clone()), ("server", server.into())]);
        data.extend(self.project.clone().map(|project| ("project", project)));
        data.extend(
            (!self.namespaces.is_empty()).then(|| ("namespaces", self.namespaces.join(","))),
        );
        data.extend(
            self.cluster_resources
                .then(|| ("clusterResources", "true".into())),
        );
        let stem: String = normalize(name).replace('.', "-").chars().take(40).collect();
        let name = format!(
            "cluster-{stem}-{}",
            &Digest::of(&(server, &self.project)).to_string()[..8]
        );
        let metadata = json!({"name": name, "namespace": namespace});
        let mut secret = Object(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        );
        let labels = self
            .labels
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()));
        labels
            .chain(SELECTOR.split_once('='))
            .for_each(|(key, value)| secret.set_label(key, value));
        self.annotations
            .iter()
            .for_each(|(key, value)| secret.set_annotation(key, value));
        secret
    }

    /// The Secret's `config`, with the content of any files that the kubeconfig names.
    async fn config(&self, spoke: kube::Config) -> anyhow::Result<Value> {
        let pem = |der: &Vec<u8>| {
            format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                BASE64_STANDARD.encode(der)
            )
        };
        let authorities = spoke
            .root_cert
            .as_ref()
            .map(|all| BASE64_STANDARD.encode(String::from_iter(all.iter().map(pem))));
        let tls = json!({"insecure": spoke.accept_invalid_certs, "serverName": spoke.tls_server_name, "caData": authorities});
        let mut config = json!({"tlsClientConfig": tls, "proxyUrl": spoke.proxy_url.as_ref().map(ToString::to_string)});
        let credentials = match &self.service_account {
            Some((namespace, name)) => {
                json!({"bearerToken": account_token(&Cluster::new(spoke)?, namespace, name).await?})
            }
            None => credentials(&serde_json::to_value(&spoke.auth_info)?)?,
        };
        json_patch::merge(&mut config, &credentials);
        let mut without_nulls = json!({});
        json_patch::merge(&mut without_nulls, &config);
        Ok(without_nulls)
    }
}

/// A kubeconfig's user, as a cluster Secret spells it.
fn credentials(user: &Value) -> anyhow::Result<Value> {
    ensure!(
        user["auth-provider"].is_null() && user["as"].is_null(),
        "the context uses an auth-provider or impersonation, which a cluster Secret cannot; pass \
         --service-account"
    );
    let inline = |data: &str, file: &str, encode: fn(Vec<u8>) -> String| match user[file].as_str() {
        Some(path) if user[data].is_null() => fs::read(path)
            .map(|bytes| encode(bytes).into())
            .context(path.to_owned()),
        _ => Ok(user[data].clone()),
    };
    let base64 = |bytes| BASE64_STANDARD.encode(bytes);
    let plugin = user.get("exec").filter(|exec| exec.is_object()).map(|exec| {
        let variables = exec["env"].as_array().into_iter().flatten();
        let env: Value =
            variables.map(|pair| (pair["name"].as_str().unwrap_or_default(), pair["value"].clone())).collect();
        json!({"command": exec["command"], "args": exec["args"], "env": env, "apiVersion": exec["apiVersion"]})
    });
    Ok(json!({
        "bearerToken": inline("token", "tokenFile", |bytes| String::from_utf8_lossy(&bytes).into())?,
        "username": user["username"],
        "password": user["password"],
        "execProviderConfig": plugin,
        "tlsClientConfig": {
            "certData": inline("client-certificate-data", "client-certificate", base64)?,
            "keyData": inline("client-key-data", "client-key", base64)?,
        },
    }))
}

/// Has the cluster issue a token that lasts until the Secret that holds it there is deleted.
async fn account_token(spoke: &Cluster, namespace: &str, account: &str) -> anyhow::Result<String> {
    let exists = spoke
        .get(
            &Kind::namespaced("v1", "ServiceAccount", "serviceaccounts"),
            namespace,
            account,
        )
        .await?;
    ensure!(
        exists.is_some(),
        "the cluster has no ServiceAccount {namespace}/{account}; create it and its Roles first"
    );
    let name = format!("{account}-hub-token");
    let metadata =
        json!({"name": name, "annotations": {"kubernetes.io/service-account.name": account}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": metadata});
    spoke
        .patch(
            &secrets(),
            namespace,
            &name,
            Patch::Apply(&secret),
            Write::by(WRITE_AS),
        )
        .await?;
    for _ in 0..150 {
        let secret = spoke.get(&secrets(), namespace, &name).await?;
        if let Some(token) = secret
            .as_ref()
            .and_then(|secret| secret.0["data"]["token"].as_str())
        {
            return Ok(String::from_utf8(BASE64_STANDARD.decode(token)?)?);
        }
        sleep(Duration::from_millis(200)).await;
    }
    bail!(
        "the cluster put no token in the Secret {namespace}/{name}; is its controller manager \
         running?"
    )
}

async fn connect(registration: &Registration, hub: &Cluster) -> anyhow::Result<Cluster> {
    let Some(access) = registration.access.clone()? else {
        return Ok(hub.clone());
    };
    Ok(Cluster::new(
        client_config(&access, &registration.server)
            .await
            .map_err(anyhow::Error::msg)?
            .0,
    )?)
}

async fn is_admin(cluster: &Cluster) -> Result<bool, tandem_sync::Error> {
    let kind = Kind::namespaced(
        "authorization.k8s.io/v1",
        "SelfSubjectAccessReview",
        "selfsubjectaccessreviews",
    );
    let everything = json!({"resourceAttributes": {"verb": "*", "group": "*", "resource": "*"}});
    let review =
        Object(json!({"apiVersion": kind.api_version, "kind": kind.kind, "spec": everything}));
    let answer = cluster
        .create(
            &Kind {
                namespaced: false,
                ..kind
            },
            &review,
            Write::by(WRITE_AS),
        )
        .await?;
    Ok(answer.0["status"]["allowed"] == true)
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    server: &'a str,
    project: &'a str,
    namespaces: &'a [String],
    labels: BTreeMap<&'a str, &'a str>,
    auth: &'static str,
    status: &'static str,
    version: String,
    message: String,
}

async fn list(hub: &Cluster, stored: &[Object], output: Output) -> anyhow::Result<Outcome> {
    let clusters = registered(stored);
    let rows = join_all(clusters.iter().map(|cluster| row(cluster, hub))).await;
    if let Some(format) = output.format {
        format.print(&rows)?;
        return Ok(Outcome::Success);
    }
    let mut table = Table::new([
        "NAME", "SERVER", "PROJECT", "AUTH", "STATUS", "VERSION", "LABELS", "MESSAGE",
    ]);
    for row in &rows {
        let labels = Vec::from_iter(
            row.labels
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
        )
        .join(",");
        table.row([
            row.name,
            row.server,
            row.project,
            row.auth,
            row.status,
            &row.version,
            &labels,
            &row.message,
        ]);
    }
    cli::print(table)?;
    Ok(Outcome::Success)
}

async fn row<'a>(cluster: &'a Registration, hub: &Cluster) -> Row<'a> {
    let access = cluster.access.as_ref().ok().and_then(Option::as_ref);
    let version = async {
        let answer = timeout(PATIENCE, connect(cluster, hub).await?.get_path("/version")).await;
        anyhow::Ok(
            answer.context("no answer")??["gitVersion"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
        )
    };
    // Listing must not run, on a person's machine, a program that someone else has named.
    let (status, version, message) = if access.is_some_and(|access| access.runs_program()) {
        (
            "Unknown",
            String::new(),
            "only the engine runs credential plugins".into(),
        )
    } else {
        match version.await {
            Ok(version) => ("Successful", version, String::new()),
            Err(error) => ("Failed", String::new(), error.to_string()),
        }
    };
    let labels = cluster
        .labels
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()));
    Row {
        name: &cluster.name,
        server: &cluster.server,
        project: &cluster.project,
        namespaces: &cluster.namespaces,
        labels: labels
            .filter(|label| Some(*label) != SELECTOR.split_once('='))
            .collect(),
        auth: access.map_or("", |access| access.method().name()),
        status,
        version,
        message,
    }
}
