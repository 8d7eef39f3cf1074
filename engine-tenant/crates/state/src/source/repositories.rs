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

use crate::setting;

const TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";
const REPOSITORY: &str = "repository";
const TEMPLATE: &str = "repo-creds";
const KNOWN_HOSTS: &str = "argocd-ssh-known-hosts-cm";
const CERTIFICATES: &str = "argocd-tls-certs-cm";
const GPG_KEYS: &str = "argocd-gpg-keys-cm";

const CREDENTIALS: [&str; 4] = [
    "password",
    "bearerToken",
    "sshPrivateKey",
    "tlsClientCertData",
];
const SWITCHES: [&str; 5] = [
    "insecure",
    "insecureIgnoreHostKey",
    "insecureOCIForceHttp",
    "enableLfs",
    "useAzureWorkloadIdentity",
];
const UNSUPPORTED: [&str; 6] = [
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

    /// A switch that is not set is off.
    fn switch(&self, key: &str) -> Option<bool> {
        match self.get(key) {
            "" => Some(false),
            text => configuration::switch(&text.to_lowercase()),
        }
    }

    fn is_scoped(&self) -> bool {
        !self.get("project").is_empty()
    }

    /// Whether it is for a registry, or a folder in one, that holds `url`. Only a registry's
    /// address has no scheme.
    fn is_registry_above(&self, url: &RepoUrl) -> bool {
        let is_registry =
            !self.is_template && !self.url.is_local() && !self.url.normal().contains("://");
        is_registry
            && url
                .normal()
                .strip_prefix(self.url.normal())
                .is_some_and(|rest| rest.starts_with('/'))
    }

    fn has_credential(&self) -> bool {
        CREDENTIALS.iter().any(|key| !self.get(key).is_empty())
    }

    fn serves(&self, project: Option<&str>) -> bool {
        !self.is_scoped() || Some(self.get("project")) == project
    }

    fn check(&self) -> Result<(), Problem> {
        let fault = if let Some(key) = SWITCHES.iter().find(|key| self.switch(key).is_none()) {
            format!("{key} must be true or false")
        } else if let Some(key) = UNSUPPORTED
            .iter()
            .find(|key| self.switch(key) != Some(false))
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
struct Applying<'a> {
    /// Its own, then one that covers many repositories.
    secrets: Vec<&'a RepoSecret>,
    /// Whether the credential is one that all projects have for many repositories.
    is_shared: bool,
}

impl Applying<'_> {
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
            .any(|secret| secret.switch(key) == Some(true))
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
            .map(|name| setting::config_map(namespace, name))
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
        (
            Self {
                secrets,
                known_hosts,
                certificates,
                gpg_keys: config(GPG_KEYS).into_values().collect(),
            },
            problems,
        )
    }

    /// A project's own Secret outranks a shared one. A template counts only where there is no other
    /// credential, and the Secret of a registry above the address only where no template has one.
    fn applying(
        &self,
        url: &RepoUrl,
        project: Option<&str>,
        permits: Permits,
    ) -> Result<Applying<'_>, Problem> {
        let usable = || {
            self.secrets
                .iter()
                .rev()
                .filter(move |secret| secret.serves(project))
        };
        let own = usable()
            .filter(|secret| !secret.is_template && secret.url.is(url))
            .max_by_key(|secret| secret.is_scoped());
        let needs_more = own.is_none_or(|own| !own.has_credential());
        let templates =
            usable().filter(|secret| needs_more && secret.is_template && url.is_under(&secret.url));
        let closeness = |secret: &&RepoSecret| (secret.is_scoped(), secret.url.normal().len());
        let mut wider = templates.max_by_key(closeness);
        if needs_more && wider.is_none_or(|template| !template.has_credential()) {
            let registries =
                usable().filter(|secret| secret.is_registry_above(url) && secret.has_credential());
            let entitled = registries.filter(|secret| secret.is_scoped() || permits(&secret.url));
            wider = entitled.max_by_key(closeness).or(wider);
        }
        let mut secrets: Vec<_> = own.into_iter().chain(wider).collect();
        secrets.iter().try_for_each(|secret| secret.check())?;
        let is_shared = wider.is_some_and(|secret| !secret.is_scoped() && secret.has_credential());
        // A team can write its own Secret, whose `insecure` or `proxy` would lay the platform's
        // credential open.
        secrets.retain(|secret| !secret.is_scoped() || !is_shared);
        Ok(Applying { secrets, is_shared })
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
        let secrets = self.applying(url, project, &|_| false)?;
        let insecure = secrets.is_on("insecure");
        let auth = match (
            secrets.get("sshPrivateKey"),
            secrets.get("bearerToken"),
            secrets.get("password"),
        ) {
            (Some(key), ..) if url.normal().starts_with("ssh://") => {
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
            ..Remote::new(url.written())
        })
    }

    /// How a project reaches a chart repository or a file.
    pub(super) fn access(
        &self,
        url: &RepoUrl,
        project: Option<&str>,
        permits: Permits,
    ) -> Result<Access, Problem> {
        let secrets = self.applying(url, project, permits)?;
        Ok(Access {
            username: secrets.get("username").unwrap_or_default(),
            password: secrets.get("password").unwrap_or_default(),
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
            .filter(|secret| !secret.is_template && secret.serves(project));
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
        Signers::from_key_ring(&ids, &self.gpg_keys)
            .map(Some)
            .map_err(|_| {
                let message = format!(
                    "project '{}' accepts only commits signed by {}, and {GPG_KEYS} has no such \
                 public key; add it",
                    project.name(),
                    ids.join(" or ")
                );
                Problem::new(code::MISSING_SIGNATURE_KEY, message)
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn secret(kind: &str, keys: Value) -> Value {
        json!({"kind": "Secret", "metadata": {"name": "s", "labels": {TYPE_LABEL: kind}}, "stringData": keys})
    }

    fn repositories(objects: impl IntoIterator<Item = Value>) -> Repositories {
        Repositories::parse(
            &objects
                .into_iter()
                .map(|object| Arc::new(Object(object)))
                .collect::<Vec<_>>(),
        )
        .0
    }

    fn url(text: &str) -> RepoUrl {
        RepoUrl::parse(text).unwrap()
    }

    #[test]
    fn a_project_gets_the_closest_credential_that_it_is_entitled_to() {
        let all = repositories([
            secret(
                TEMPLATE,
                json!({"url": "https://example.com", "password": "host"}),
            ),
            secret(
                TEMPLATE,
                json!({"url": "https://example.com/shop/", "password": "group\n"}),
            ),
            secret(
                TEMPLATE,
                json!({"url": "https://example.com/hr", "password": "hr", "project": "hr"}),
            ),
            secret(
                REPOSITORY,
                json!({"url": "https://example.com/shop/web", "password": "shared"}),
            ),
            secret(
                REPOSITORY,
                json!({"url": "https://example.com/shop/web.git", "password": "own", "project": "shop"}),
            ),
            secret(
                REPOSITORY,
                json!({"url": "https://example.com/shop/api", "insecure": "true"}),
            ),
            secret(
                "cluster",
                json!({"url": "https://example.org/web", "password": "cluster"}),
            ),
        ]);
        for (address, project, expected) in [
            ("https://example.com/shop/web", Some("shop"), "own"),
            ("https://example.com/shop/web", Some("hr"), "shared"),
            ("https://example.com/shop/web", None, "shared"),
            ("https://example.com/shop/api", None, "group"),
            ("https://example.com/shopping/api", None, "host"),
            ("https://example.com/hr/pay", Some("hr"), "hr"),
            ("https://example.com/hr/pay", Some("shop"), "host"),
            ("http://example.com/shop/web", Some("shop"), ""),
            ("https://example.com.example.org/shop/web", Some("shop"), ""),
            ("https://example.org/web", None, ""),
        ] {
            assert_eq!(
                all.access(&url(address), project, &|_| true)
                    .unwrap()
                    .password,
                expected,
                "{address} for {project:?}"
            );
        }
    }

    #[test]
    fn a_projects_own_secret_cannot_weaken_the_way_that_a_shared_credential_takes() {
        let own = |name: &str, password: &str| {
            let url = format!("https://example.com/{name}");
            let proxy = "http://proxy.example.org";
            secret(
                REPOSITORY,
                json!({"url": url, "project": "shop", "insecure": "true", "proxy": proxy, "password": password}),
            )
        };
        let shared = secret(
            TEMPLATE,
            json!({"url": "https://example.com", "password": "host"}),
        );
        let all = repositories([shared, own("borrows", ""), own("brings", "own")]);
        for (name, expected) in [
            ("borrows", ("host", true, false, false)),
            ("brings", ("own", false, true, true)),
        ] {
            let it = all
                .access(
                    &url(&format!("https://example.com/{name}")),
                    Some("shop"),
                    &|_| true,
                )
                .unwrap();
            assert_eq!(
                (
                    &*it.password,
                    it.is_shared,
                    it.insecure,
                    !it.proxy.is_empty()
                ),
                expected
            );
        }
    }

    #[test]
    fn a_registrys_secret_serves_what_is_below_it_for_those_who_may_use_it() {
        let all = repositories([
            secret(
                REPOSITORY,
                json!({"url": "example.com/acme", "password": "acme"}),
            ),
            secret(
                REPOSITORY,
                json!({"url": "oci://example.com/acme/deep/", "password": "deep"}),
            ),
            secret(
                REPOSITORY,
                json!({"url": "example.com/hr", "password": "hr", "project": "hr"}),
            ),
            secret(
                REPOSITORY,
                json!({"url": "example.com/closed", "password": "closed"}),
            ),
            secret(
                REPOSITORY,
                json!({"url": "example.com/acme/own", "proxy": "http://proxy", "project": "hr"}),
            ),
            secret(
                REPOSITORY,
                json!({"url": "https://example.com/acme", "password": "https"}),
            ),
            secret(
                TEMPLATE,
                json!({"url": "example.com/acme/templated", "password": "template"}),
            ),
        ]);
        for (address, project, expected) in [
            ("oci://example.com/acme", "shop", ("acme", false)),
            ("oci://example.com/acme/charts", "shop", ("acme", true)),
            ("oci://example.com/acme/deep/er", "shop", ("deep", true)),
            (
                "oci://example.com/acme/templated/a",
                "shop",
                ("template", true),
            ),
            ("oci://example.com/acme/own", "hr", ("acme", true)),
            ("oci://example.com/hr/pay", "hr", ("hr", false)),
            ("oci://example.com/hr/pay", "shop", ("", false)),
            ("oci://example.com/closed/open", "shop", ("", false)),
            ("oci://example.com/acme-rival", "shop", ("", false)),
            ("oci://example.com:5000/acme/charts", "shop", ("", false)),
            ("oci://example.com", "shop", ("", false)),
            ("https://example.com/acme/charts", "shop", ("", false)),
        ] {
            let it = all
                .access(&url(address), Some(project), &|url| {
                    !url.normal().ends_with("closed")
                })
                .unwrap();
            assert_eq!(
                ((&*it.password, it.is_shared), &*it.proxy),
                (expected, ""),
                "{address} for {project}"
            );
        }
    }

    #[test]
    fn host_keys_and_certificates_go_to_the_remotes_that_need_them() {
        let config =
            |name, data| json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": data});
        let all = repositories([
            secret(
                TEMPLATE,
                json!({"url": "git@example.com:shop", "sshPrivateKey": "key"}),
            ),
            secret(
                REPOSITORY,
                json!({"url": "example.com/charts", "name": "stable", "password": "oci", "project": "shop"}),
            ),
            config(KNOWN_HOSTS, json!({"ssh_known_hosts": "hosts"})),
            config(CERTIFICATES, json!({"example.com": "pem"})),
        ]);
        let remote = |address| all.remote(&url(address), None).unwrap();
        let ssh = Auth::Ssh {
            key: "key\n".into(),
            host_keys: HostKeys::Known("hosts".into()),
        };
        assert_eq!(remote("ssh://git@example.com/shop/web").auth, ssh);
        assert_eq!(
            remote("https://example.com:8443/web").tls.ca.as_deref(),
            Some("pem\n")
        );
        assert_eq!(remote("https://example.org/web").tls.ca, None);
        assert_eq!(
            all.access(&url("oci://example.com/charts"), Some("shop"), &|_| true)
                .unwrap()
                .password,
            "oci"
        );
        assert_eq!(
            all.named("stable", Some("shop")).map(RepoUrl::written),
            Some("oci://example.com/charts")
        );
        assert_eq!(all.named("stable", Some("hr")), None);
    }

    #[test]
    fn an_unsupported_key_is_named_without_its_value() {
        for key in [
            "githubAppID",
            "gcpServiceAccountKey",
            "insecure",
            "tlsClientCertKey",
        ] {
            let all = repositories([secret(
                REPOSITORY,
                json!({"url": "https://example.com/web", key: "marker"}),
            )]);
            let message = all
                .remote(&url("https://example.com/web"), None)
                .unwrap_err()
                .message;
            assert!(
                message.contains(key) && !message.contains("marker"),
                "{message}"
            );
            assert!(all.remote(&url("https://example.com/other"), None).is_ok());
        }
    }
}
