//! Credentials and trust for repositories: Argo CD's Secrets and ConfigMaps, and which project may
//! use which.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{Object, Problem, code};
use tandem_source::{
    git::{Auth, HostKeys, Identity, Remote, Signers, Tls},
    render::Access,
};
use tandem_sync::watch::WatchQuery;
use tenant_model::{
    configuration,
    entries::{entries, entries_of},
    project::Project,
    repo_url::RepoUrl,
};

use crate::watched_config;

const TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";
const REPOSITORY: &str = "repository";
const TEMPLATE: &str = "repo-creds";
const KNOWN_HOSTS: &str = "argocd-ssh-known-hosts-cm";
const CERTIFICATES: &str = "argocd-tls-certs-cm";
const GPG_KEYS: &str = "argocd-gpg-keys-cm";

const CREDENTIAL_KEYS: [&str; 4] = [
    "password",
    "bearerToken",
    "sshPrivateKey",
    "tlsClientCertData",
];
const BOOLEAN_KEYS: [&str; 5] = [
    "insecure",
    "insecureIgnoreHostKey",
    "insecureOCIForceHttp",
    "enableLfs",
    "useAzureWorkloadIdentity",
];
const UNSUPPORTED_KEYS: [&str; 6] = [
    "githubAppID",
    "gcpServiceAccountKey",
    "useAzureWorkloadIdentity",
    "azureServicePrincipalClientID",
    "enableLfs",
    "noProxy",
];

/// One version of what the engine knows of repositories.
#[derive(Default)]
pub struct Repositories {
    /// In the order of their names.
    secrets: Vec<RepoSecret>,
    known_hosts: String,
    /// By host.
    certificates: BTreeMap<String, String>,
    gpg_keys: Vec<String>,
}

struct RepoSecret {
    name: String,
    url: RepoUrl,
    is_template: bool,
    keys: BTreeMap<String, String>,
}

impl RepoSecret {
    fn get(&self, key: &str) -> &str {
        self.keys.get(key).map_or("", String::as_str)
    }

    /// A boolean key, which is false if it is not set; `None` if it is malformed.
    fn boolean(&self, key: &str) -> Option<bool> {
        match self.get(key) {
            "" => Some(false),
            text => configuration::parse_bool(&text.to_lowercase()),
        }
    }

    fn is_scoped(&self) -> bool {
        !self.get("project").is_empty()
    }

    /// Whether it is for a registry, or a folder in one, that holds `url`. Only a registry's
    /// address has no scheme.
    fn is_registry_above(&self, url: &RepoUrl) -> bool {
        let is_registry =
            !self.is_template && !self.url.is_local() && !self.url.normalised().contains("://");
        is_registry
            && url
                .normalised()
                .strip_prefix(self.url.normalised())
                .is_some_and(|rest| rest.starts_with('/'))
    }

    fn has_credential(&self) -> bool {
        CREDENTIAL_KEYS.iter().any(|key| !self.get(key).is_empty())
    }

    fn is_usable_by(&self, project: Option<&str>) -> bool {
        !self.is_scoped() || Some(self.get("project")) == project
    }

    fn check(&self) -> Result<(), Problem> {
        let fault = if let Some(key) = BOOLEAN_KEYS.iter().find(|key| self.boolean(key).is_none()) {
            format!("{key} must be true or false")
        } else if let Some(key) = UNSUPPORTED_KEYS
            .iter()
            .find(|key| self.boolean(key) != Some(false))
        {
            format!("{key} is not supported; remove it, and use a token or an SSH key")
        } else if self.get("tlsClientCertData").is_empty()
            != self.get("tlsClientCertKey").is_empty()
        {
            "tlsClientCertData and tlsClientCertKey must be given together".into()
        } else {
            return Ok(());
        };
        Err(Problem::new(
            code::INVALID_REPO_SECRET,
            format!("the Secret {} for {}: {fault}", self.name, self.url),
        ))
    }
}

/// Whether the project's `sourceRepos` allow an address.
type Permits<'a> = &'a dyn Fn(&RepoUrl) -> bool;

/// The Secrets that apply to one repository.
struct MatchingSecrets<'a> {
    /// Its own, then one that covers many repositories.
    secrets: Vec<&'a RepoSecret>,
    /// Whether the credential is one that all projects have for many repositories.
    is_shared: bool,
}

impl MatchingSecrets<'_> {
    fn get(&self, key: &str) -> Option<String> {
        self.secrets
            .iter()
            .map(|secret| secret.get(key))
            .find(|value| !value.is_empty())
            .map(String::from)
    }

    fn is_on(&self, key: &str) -> bool {
        self.secrets
            .iter()
            .any(|secret| secret.boolean(key) == Some(true))
    }

    fn identity(&self) -> Option<Identity> {
        Some(Identity {
            certificate: self.get("tlsClientCertData")? + "\n",
            key: self.get("tlsClientCertKey")? + "\n",
        })
    }
}

impl Repositories {
    /// The objects in the engine's namespace that [`Repositories::parse`] reads.
    pub fn queries(namespace: &str) -> impl Iterator<Item = WatchQuery> {
        let secrets = WatchQuery::new("v1", "Secret", namespace)
            .labelled(&format!("{TYPE_LABEL} in ({REPOSITORY},{TEMPLATE})"));
        [KNOWN_HOSTS, CERTIFICATES, GPG_KEYS]
            .map(|name| watched_config::config_map(namespace, name))
            .into_iter()
            .chain([secrets])
    }

    /// Reads the repository Secrets and the ConfigMaps among `objects`. The problems name the
    /// Secrets that were skipped.
    pub fn parse(objects: &[Arc<Object>]) -> (Self, Vec<Problem>) {
        let mut secrets = Vec::new();
        let mut problems = Vec::new();
        for object in objects.iter().filter(|object| object.kind() == "Secret") {
            let Some(kind @ (REPOSITORY | TEMPLATE)) = object.label(TYPE_LABEL) else {
                continue;
            };
            let keys = entries(object);
            let url = match keys.get("url") {
                None => Err(Problem::new(code::INVALID_REPO_SECRET, "it has no url")),
                Some(url) if url.starts_with('/') || url.contains('@') => RepoUrl::parse(url),
                Some(url) => RepoUrl::of_charts(url),
            };
            match url {
                Ok(url) => secrets.push(RepoSecret {
                    name: object.name().into(),
                    url,
                    is_template: kind == TEMPLATE,
                    keys,
                }),
                Err(problem) => problems.push(problem.on(object.id())),
            }
        }
        secrets.sort_by(|a, b| a.name.cmp(&b.name));
        let config = |name| entries_of(objects, "ConfigMap", name);
        let known_hosts = config(KNOWN_HOSTS)
            .remove("ssh_known_hosts")
            .unwrap_or_default();
        let certificates = config(CERTIFICATES)
            .into_iter()
            .map(|(host, pem)| (host.to_lowercase(), pem + "\n"))
            .collect();
        let gpg_keys = config(GPG_KEYS).into_values().collect();
        let repositories = Self {
            secrets,
            known_hosts,
            certificates,
            gpg_keys,
        };
        (repositories, problems)
    }

    /// A project's own Secret takes precedence over a shared one. A template is used only where
    /// there is no other credential, and the Secret of a registry above the address only where no
    /// template has one.
    fn matching_secrets(
        &self,
        url: &RepoUrl,
        project: Option<&str>,
        permits: Permits,
    ) -> Result<MatchingSecrets<'_>, Problem> {
        let usable = || {
            self.secrets
                .iter()
                .rev()
                .filter(move |secret| secret.is_usable_by(project))
        };
        let own = usable()
            .filter(|secret| !secret.is_template && secret.url.is_same_repo(url))
            .max_by_key(|secret| secret.is_scoped());
        let closeness = |secret: &&RepoSecret| (secret.is_scoped(), secret.url.normalised().len());
        let mut broader = None;
        if own.is_none_or(|own| !own.has_credential()) {
            let templates =
                usable().filter(|secret| secret.is_template && url.is_under(&secret.url));
            broader = templates.max_by_key(closeness);
            if broader.is_none_or(|template| !template.has_credential()) {
                let registries = usable()
                    .filter(|secret| secret.is_registry_above(url) && secret.has_credential())
                    .filter(|secret| secret.is_scoped() || permits(&secret.url));
                broader = registries.max_by_key(closeness).or(broader);
            }
        }
        let mut secrets: Vec<_> = own.into_iter().chain(broader).collect();
        for secret in &secrets {
            secret.check()?;
        }
        let is_shared =
            broader.is_some_and(|secret| !secret.is_scoped() && secret.has_credential());
        // A team can write its own Secret, whose `insecure` or `proxy` would expose the platform's
        // credential.
        if is_shared {
            secrets.retain(|secret| !secret.is_scoped());
        }
        Ok(MatchingSecrets { secrets, is_shared })
    }

    fn certificate(&self, url: &RepoUrl) -> Option<String> {
        let host = url.location().0;
        self.certificates
            .get(host.rsplit_once(':').map_or(host, |(name, _)| name))
            .cloned()
    }

    /// How a project reaches a Git repository. Mirrors are kept apart by this, so a project without
    /// the credential never reads what another has fetched with it.
    pub(super) fn remote(&self, url: &RepoUrl, project: Option<&str>) -> Result<Remote, Problem> {
        let secrets = self.matching_secrets(url, project, &|_| false)?;
        let insecure = secrets.is_on("insecure");
        let auth = match (
            secrets.get("sshPrivateKey"),
            secrets.get("bearerToken"),
            secrets.get("password"),
        ) {
            (Some(key), ..) if url.normalised().starts_with("ssh://") => {
                let is_unchecked = insecure || secrets.is_on("insecureIgnoreHostKey");
                let host_keys = if is_unchecked {
                    HostKeys::Unchecked
                } else {
                    HostKeys::Known(self.known_hosts.clone())
                };
                Auth::Ssh {
                    key: key + "\n",
                    host_keys,
                }
            }
            (_, Some(token), _) => Auth::Bearer(token),
            (_, _, Some(password)) => Auth::Basic {
                username: secrets.get("username").unwrap_or("x-access-token".into()),
                password,
            },
            _ => Auth::None,
        };
        let tls = Tls {
            ca: self.certificate(url),
            identity: secrets.identity(),
            skip_verify: insecure,
        };
        Ok(Remote {
            auth,
            tls,
            proxy: secrets.get("proxy"),
            ..Remote::new(url.fetch_url())
        })
    }

    /// How a project reaches a chart repository or a file.
    pub(super) fn access(
        &self,
        url: &RepoUrl,
        project: Option<&str>,
        permits: Permits,
    ) -> Result<Access, Problem> {
        let secrets = self.matching_secrets(url, project, permits)?;
        Ok(Access {
            username: secrets.get("username").unwrap_or_default(),
            password: secrets.get("password").unwrap_or_default(),
            google: None,
            ca: self.certificate(url).unwrap_or_default(),
            identity: secrets
                .identity()
                .map(|Identity { certificate, key }| certificate + &key)
                .unwrap_or_default(),
            insecure: secrets.is_on("insecure"),
            plain_http: secrets.is_on("insecureOCIForceHttp"),
            proxy: secrets.get("proxy").unwrap_or_default(),
            is_shared: secrets.is_shared,
        })
    }

    /// The address of the repository whose Secret has this `name` key.
    pub(super) fn named(&self, name: &str, project: Option<&str>) -> Option<&RepoUrl> {
        let usable = self
            .secrets
            .iter()
            .rev()
            .filter(|secret| !secret.is_template && secret.is_usable_by(project));
        usable
            .filter(|secret| secret.get("name") == name)
            .max_by_key(|secret| secret.is_scoped())
            .map(|secret| &secret.url)
    }

    /// Who may sign a project's commits; `None` if they need no signature.
    pub(super) fn signers(&self, project: &Project) -> Result<Option<Signers>, Problem> {
        let ids = project.signature_keys();
        if ids.is_empty() {
            return Ok(None);
        }
        let Ok(signers) = Signers::from_key_ring(&ids, &self.gpg_keys) else {
            let message = format!(
                "project '{}' accepts only commits signed by {}, and {GPG_KEYS} has no such \
                 public key; add it",
                project.name(),
                ids.join(" or ")
            );
            return Err(Problem::new(code::MISSING_SIGNATURE_KEY, message));
        };
        Ok(Some(signers))
    }
}

#[cfg(test)]
mod tests;
