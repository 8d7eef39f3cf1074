//! `bootstrap`'s flags for a private repository. Secret values come from files, so they are in no
//! process list.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, json};
use tandem_manifest::{Digest, Object, yaml};

use crate::{
    cli::install::WRITTEN_BY_BOOTSTRAP, rootsync::NAMESPACE, rootsync::git::GitSpec,
    rootsync::git::SecretRef,
};

/// No Secret holds more.
const LARGEST_FILE: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "A private repository")]
pub struct Flags {
    /// A file that holds an access token or password
    #[arg(long, value_name = "FILE", conflicts_with = "ssh_key_file")]
    token_file: Option<PathBuf>,
    /// The user that goes with the token
    #[arg(
        long,
        value_name = "NAME",
        default_value = "git",
        requires = "token_file"
    )]
    username: String,
    /// A private SSH key with no passphrase
    #[arg(long, value_name = "FILE", requires = "known_hosts_file")]
    ssh_key_file: Option<PathBuf>,
    /// The SSH server's host keys
    #[arg(long, value_name = "FILE", requires = "ssh_key_file")]
    known_hosts_file: Option<PathBuf>,
    /// The CA certificate of an HTTPS server, as PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How the engine in the cluster logs in, if not with the token or key; those then serve this
    /// run alone, and are not stored
    #[arg(long, value_name = "KIND", value_parser = ["none", "gcenode", "gcpserviceaccount"])]
    auth: Option<String>,
    /// The Google service account, for --auth gcpserviceaccount
    #[arg(
        long,
        value_name = "EMAIL",
        requires = "auth",
        required_if_eq("auth", "gcpserviceaccount")
    )]
    gcp_service_account: Option<String>,
}

type Data = Vec<(&'static str, String)>;

/// What the flags say, with their files read.
#[derive(Default)]
pub struct Credentials {
    /// The kind of `auth`, and its Secret's keys.
    login: Option<(&'static str, Data)>,
    ca: Option<String>,
    /// The kind of `auth`, and the Google service account.
    keyless: Option<(String, String)>,
}

impl Flags {
    pub fn read(&self) -> Result<Credentials> {
        let login = match (&self.token_file, &self.ssh_key_file, &self.known_hosts_file) {
            (Some(token), ..) => {
                let token = text("--token-file", token)?.trim().to_owned();
                ensure!(
                    !token.contains('\n'),
                    "--token-file has several lines; leave only the token in it"
                );
                Some((
                    "token",
                    vec![("username", self.username.clone()), ("token", token)],
                ))
            }
            (_, Some(key), Some(hosts)) => {
                let key = text("--ssh-key-file", key)?;
                let hosts = text("--known-hosts-file", hosts)?;
                Some(("ssh", vec![("ssh", key), ("known_hosts", hosts)]))
            }
            _ => None,
        };
        let ca = self
            .ca_file
            .as_ref()
            .map(|path| text("--ca-file", path))
            .transpose()?;
        if self.gcp_service_account.is_some() && self.auth.as_deref() != Some("gcpserviceaccount") {
            bail!("--gcp-service-account goes with --auth gcpserviceaccount");
        }
        let keyless = self
            .auth
            .clone()
            .map(|auth| (auth, self.gcp_service_account.clone().unwrap_or_default()));
        Ok(Credentials { login, ca, keyless })
    }
}

/// An error names the flag and not the path, which is the token itself if the user mistook the
/// flag.
fn text(flag: &str, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes));
    ensure!(
        (read.with_context(|| format!("cannot read {flag}"))? as u64) < LARGEST_FILE,
        "{flag} is over 1 MiB"
    );
    let text =
        yaml::decode(flag, &bytes).map_err(|_| anyhow!("{flag} is not text; save it as UTF-8"))?;
    ensure!(!text.trim().is_empty(), "{flag} is empty");
    Ok(text.replace("\r\n", "\n"))
}

impl Credentials {
    /// Sets how this machine logs in, and gives the Secrets that `git` then names.
    pub fn for_this_machine(&self, git: &mut GitSpec) -> Vec<Object> {
        self.set(git, self.login.is_none())
    }

    /// Sets how the engine in the cluster logs in, and gives the Secrets that `git` then names.
    pub fn for_the_cluster(&self, git: &mut GitSpec) -> Vec<Object> {
        self.set(git, true)
    }

    /// What no flag speaks of stays as it is.
    fn set(&self, git: &mut GitSpec, may_be_keyless: bool) -> Vec<Object> {
        // Under one name, two RootSyncs would overwrite each other's, and a switch of repository
        // would show each server the other's token for a moment.
        let mut secrets = Vec::new();
        let suffix = Digest::of(&git.repo).to_string();
        if let Some((auth, account)) = self.keyless.clone().filter(|_| may_be_keyless) {
            (git.auth, git.gcp_service_account_email, git.secret_ref) = (auth, account, None);
        } else if let Some((auth, data)) = &self.login {
            (git.auth, git.gcp_service_account_email) = ((*auth).into(), String::new());
            secrets.push(secret(
                &mut git.secret_ref,
                &format!("git-creds-{suffix:.8}"),
                data,
            ));
        }
        if let Some(ca) = &self.ca {
            secrets.push(secret(
                &mut git.ca_cert_secret_ref,
                &format!("git-ca-{suffix:.8}"),
                &vec![("cert", ca.clone())],
            ));
        }
        secrets
    }
}

fn secret(reference: &mut Option<SecretRef>, default_name: &str, data: &Data) -> Object {
    let name = &reference
        .get_or_insert_with(|| SecretRef {
            name: default_name.into(),
        })
        .name;
    let data: Map<_, _> = data
        .iter()
        .map(|(key, value)| ((*key).into(), BASE64_STANDARD.encode(value).into()))
        .collect();
    let metadata =
        json!({"name": name, "namespace": NAMESPACE, "labels": {WRITTEN_BY_BOOTSTRAP: "true"}});
    Object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}))
}
