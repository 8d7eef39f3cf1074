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
use tandem_configsync::rootsync::{
    NAMESPACE,
    git::{GitSpec, SecretRef},
};
use tandem_manifest::{Digest, Object, yaml};

use crate::cli::install::WRITTEN_BY_BOOTSTRAP;

/// No Secret holds more.
const LARGEST_FILE: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "A private repository")]
pub struct Flags {
    /// A file that holds an access token or password
    #[arg(long, value_name = "FILE", conflicts_with = "ssh_key_file")]
    token_file: Option<PathBuf>,
    /// The user name for the token [default: the one in --repo, or git]
    #[arg(long, value_name = "NAME", requires = "token_file")]
    username: Option<String>,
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

/// What the flags say, with their files read.
#[derive(Default)]
pub struct Credentials {
    /// From a token or an SSH key.
    secret_login: Option<SecretLogin>,
    /// From `--auth`.
    keyless_login: Option<KeylessLogin>,
    ca: Option<String>,
}

struct SecretLogin {
    /// The value of `spec.git.auth`.
    auth: &'static str,
    /// The Secret's keys and values.
    data: Vec<(&'static str, String)>,
}

struct KeylessLogin {
    /// The value of `spec.git.auth`.
    auth: String,
    /// Empty unless `auth` is `gcpserviceaccount`.
    gcp_service_account: String,
}

impl Flags {
    /// `repo_user` is the user name in `--repo`.
    pub fn read(&self, repo_user: Option<&str>) -> Result<Credentials> {
        let username = self.username.as_deref().or(repo_user).unwrap_or("git");
        let secret_login = self.read_secret_login(username)?;
        let ca = match &self.ca_file {
            Some(path) => Some(read_text("--ca-file", path)?),
            None => None,
        };
        if self.gcp_service_account.is_some() && self.auth.as_deref() != Some("gcpserviceaccount") {
            bail!("--gcp-service-account needs --auth gcpserviceaccount");
        }
        let keyless_login = self.auth.clone().map(|auth| KeylessLogin {
            auth,
            gcp_service_account: self.gcp_service_account.clone().unwrap_or_default(),
        });
        Ok(Credentials {
            secret_login,
            keyless_login,
            ca,
        })
    }

    fn read_secret_login(&self, username: &str) -> Result<Option<SecretLogin>> {
        if let Some(path) = &self.token_file {
            let token = read_text("--token-file", path)?.trim().to_owned();
            ensure!(
                !token.contains('\n'),
                "--token-file has several lines; leave only the token in it"
            );
            return Ok(Some(SecretLogin {
                auth: "token",
                data: vec![("username", username.into()), ("token", token)],
            }));
        }
        if let (Some(key), Some(hosts)) = (&self.ssh_key_file, &self.known_hosts_file) {
            let key = read_text("--ssh-key-file", key)?;
            let hosts = read_text("--known-hosts-file", hosts)?;
            return Ok(Some(SecretLogin {
                auth: "ssh",
                data: vec![("ssh", key), ("known_hosts", hosts)],
            }));
        }
        Ok(None)
    }
}

/// An error names the flag and not the path, which is the token itself if the user mistook the
/// flag.
fn read_text(flag: &str, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let length = File::open(path)
        .and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {flag}"))?;
    ensure!((length as u64) < LARGEST_FILE, "{flag} is over 1 MiB");
    let text =
        yaml::decode(flag, &bytes).map_err(|_| anyhow!("{flag} is not text; save it as UTF-8"))?;
    ensure!(!text.trim().is_empty(), "{flag} is empty");
    Ok(text.replace("\r\n", "\n"))
}

impl Credentials {
    pub fn has_token(&self) -> bool {
        self.secret_login
            .as_ref()
            .is_some_and(|login| login.auth == "token")
    }

    /// Sets how this machine logs in, and returns the Secrets that `git` then names. It prefers a
    /// token or key to `--auth`.
    pub fn for_this_machine(&self, git: &mut GitSpec) -> Vec<Object> {
        match self.secret_login {
            Some(_) => self.configure(git, None),
            None => self.configure(git, self.keyless_login.as_ref()),
        }
    }

    /// Sets how the engine in the cluster logs in, and returns the Secrets that `git` then names.
    /// It prefers `--auth` to a token or key.
    pub fn for_the_cluster(&self, git: &mut GitSpec) -> Vec<Object> {
        self.configure(git, self.keyless_login.as_ref())
    }

    /// Leaves each field that no flag sets as it is.
    fn configure(&self, git: &mut GitSpec, keyless: Option<&KeylessLogin>) -> Vec<Object> {
        // Under one name, two RootSyncs would overwrite each other's Secret, and a switch of
        // repository would show each server the other's token for a moment.
        let suffix = Digest::of(&git.repo).to_string();
        let mut secrets = Vec::new();
        if let Some(login) = keyless {
            git.auth = login.auth.clone();
            git.gcp_service_account_email = login.gcp_service_account.clone();
            git.secret_ref = None;
        } else if let Some(login) = &self.secret_login {
            git.auth = login.auth.into();
            git.gcp_service_account_email.clear();
            let name = format!("git-creds-{suffix:.8}");
            let reference = git.secret_ref.get_or_insert(SecretRef { name });
            secrets.push(secret(&reference.name, &login.data));
        }
        if let Some(ca) = &self.ca {
            let name = format!("git-ca-{suffix:.8}");
            let reference = git.ca_cert_secret_ref.get_or_insert(SecretRef { name });
            secrets.push(secret(&reference.name, &[("cert", ca.clone())]));
        }
        secrets
    }
}

fn secret(name: &str, data: &[(&str, String)]) -> Object {
    let data: Map<_, _> = data
        .iter()
        .map(|(key, value)| ((*key).into(), BASE64_STANDARD.encode(value).into()))
        .collect();
    let metadata =
        json!({"name": name, "namespace": NAMESPACE, "labels": {WRITTEN_BY_BOOTSTRAP: "true"}});
    Object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}))
}
