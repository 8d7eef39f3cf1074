//! Repository credentials, as Argo CD's Secrets. No response contains a credential.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tandem_manifest::{Digest, Object};
use tenant_model::{
    entries::entries,
    rbac::{Permission, RbacAction, RbacResource},
    repo_url::RepoUrl,
};

use super::{Error, Result, Session, projects::secret_kind};

const TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";

/// Each key of a Secret that holds a credential, with its name in [`Repository::auth`].
const AUTH_METHODS: [(&str, &str); 4] = [
    ("sshPrivateKey", "ssh"),
    ("bearerToken", "bearer"),
    ("password", "password"),
    ("tlsClientCertData", "certificate"),
];

/// What to do if a repository is registered for the same project already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    /// Refuse the request.
    Fail,
    /// Replace the credentials.
    Replace,
}

/// A repository to register.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Registration {
    /// Its address.
    pub repo: String,
    /// `git` or `helm`.
    pub r#type: String,
    /// What charts' dependencies call it.
    pub name: String,
    /// The one project that may use the credentials.
    pub project: String,
    /// In place of `project`: every project whose `sourceRepos` allow the repository may use them.
    pub all_projects: bool,
    /// For HTTPS.
    pub username: String,
    /// A password or an access token.
    pub password: String,
    /// For HTTPS, in place of both.
    pub bearer_token: String,
    /// For SSH.
    pub ssh_private_key: String,
    /// Accept any certificate or host key.
    pub insecure: bool,
}

/// A registered repository.
#[derive(Serialize, Deserialize)]
pub struct Repository {
    /// Its address, with no user or password.
    pub repo: String,
    /// `git` or `helm`.
    pub r#type: String,
    /// What charts' dependencies call it.
    pub name: String,
    /// The one project that may use the credentials; any if empty.
    pub project: String,
    /// Which sort of credential it has: `ssh`, `bearer`, `password`, `certificate` or `none`.
    pub auth: String,
    /// Whether any certificate or host key is accepted.
    pub insecure: bool,
}

fn address(url: &str, kind: &str) -> Result<RepoUrl> {
    let read = if kind == "helm" {
        RepoUrl::of_charts(url)
    } else {
        RepoUrl::parse(url)
    };
    read.map_err(|problem| Error::bad_request(problem.message))
}

impl Repository {
    fn read(secret: &Object) -> Option<(Self, RepoUrl)> {
        let keys = entries(secret);
        let get = |key: &str| keys.get(key).filter(|value| !value.is_empty()).cloned();
        let kind = get("type").unwrap_or("git".into());
        let url = address(&get("url")?, &kind).ok()?;
        let auth = AUTH_METHODS
            .iter()
            .find(|(key, _)| get(key).is_some())
            .map_or("none", |(_, method)| method);
        let repository = Self {
            repo: url.to_string(),
            r#type: kind,
            name: get("name").unwrap_or_default(),
            project: get("project").unwrap_or_default(),
            auth: auth.into(),
            insecure: get("insecure").is_some_and(|value| value == "true"),
        };
        Some((repository, url))
    }

    /// What policy lines call it.
    fn policy_name(&self) -> String {
        if self.project.is_empty() {
            self.repo.clone()
        } else {
            format!("{}/{}", self.project, self.repo)
        }
    }
}

impl Registration {
    fn secret(&self, namespace: &str) -> Result<Object> {
        let url = address(&self.repo, &self.r#type)?;
        if !matches!(self.r#type.as_str(), "" | "git" | "helm") {
            return Err(Error::bad_request("the type must be git or helm"));
        }
        if url.is_local() || url.to_string() != url.fetch_url() {
            return Err(Error::bad_request(
                "the address must be an https://, ssh:// or oci:// URL with no password in it",
            ));
        }
        // Spaces around a Secret's values are dropped when it is read.
        let project = self.project.trim();
        if project.is_empty() != self.all_projects {
            return Err(Error::bad_request(
                "say who may use the credentials: set either project or allProjects",
            ));
        }
        let mut data = BTreeMap::from([
            ("url", url.fetch_url()),
            ("type", &self.r#type),
            ("name", &self.name),
            ("project", project),
            ("username", &self.username),
            ("password", &self.password),
            ("bearerToken", &self.bearer_token),
            ("sshPrivateKey", &self.ssh_private_key),
            ("insecure", if self.insecure { "true" } else { "" }),
        ]);
        data.retain(|_, value| !value.is_empty());
        let name = format!(
            "repo-{:.16}",
            Digest::of(&(url.normalised(), project)).to_string()
        );
        let metadata =
            json!({"namespace": namespace, "name": name, "labels": {TYPE_LABEL: "repository"}});
        Ok(Object(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        ))
    }
}

fn permission<'a>(action: RbacAction<'a>, policy_name: &'a str) -> Permission<'a> {
    Permission {
        resource: RbacResource::Repositories,
        action,
        object: policy_name,
    }
}

impl Session {
    async fn repository_secrets(&self) -> Result<Vec<Object>> {
        let selector = format!("{TYPE_LABEL}=repository");
        Ok(self
            .hub
            .list(&secret_kind(), &self.namespace, &selector)
            .await?)
    }

    /// The repositories that the caller may see.
    pub async fn repositories(&self) -> Result<Vec<Repository>> {
        let mut visible = Vec::new();
        for secret in self.repository_secrets().await? {
            let Some((repository, _)) = Repository::read(&secret) else {
                continue;
            };
            let policy_name = repository.policy_name();
            if self.may(
                &repository.project,
                permission(RbacAction::Get, &policy_name),
            ) {
                visible.push(repository);
            }
        }
        visible.sort_by(|a, b| (&a.repo, &a.project).cmp(&(&b.repo, &b.project)));
        Ok(visible)
    }

    /// Stores a repository's credentials.
    pub async fn add_repository(
        &self,
        registration: &Registration,
        if_exists: IfExists,
    ) -> Result<Repository> {
        let mut secret = registration.secret(&self.namespace)?;
        let Some((new, url)) = Repository::read(&secret) else {
            return Err(Error::bad_request("the repository needs an address"));
        };
        let policy_name = new.policy_name();
        self.require(&new.project, permission(RbacAction::Create, &policy_name))?;
        let is_same = |secret: &Object| {
            Repository::read(secret).is_some_and(|(old, old_url)| {
                old_url.is_same_repo(&url) && old.project == new.project
            })
        };
        let existing = self.repository_secrets().await?.into_iter().find(is_same);
        let kind = secret_kind();
        let stored = match (existing, if_exists) {
            (None, _) => self.hub.create(&kind, &secret, self.write()).await?,
            (Some(_), IfExists::Fail) => {
                return Err(Error::conflict(
                    "the repository is registered already; use upsert to replace it",
                ));
            }
            (Some(mut old), IfExists::Replace) => {
                self.require(&new.project, permission(RbacAction::Update, &policy_name))?;
                secret.0["metadata"] = old.0["metadata"].take();
                self.hub.replace(&kind, &secret, self.write()).await?
            }
        };
        let users = if new.project.is_empty() {
            "all projects".into()
        } else {
            format!("project {}", new.project)
        };
        let description = format!("stored credentials for {}, for {users}", new.repo);
        self.audit(&stored, "RepositoryAdded", &description);
        Ok(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_shared_only_on_request() {
        for (project, all_projects, expected) in [
            ("shop", false, Some("shop")),
            ("", true, Some("")),
            ("", false, None),
            (" \n", false, None),
            ("shop", true, None),
        ] {
            let repo = "https://example.com/web".into();
            let registration = Registration {
                repo,
                project: project.into(),
                all_projects,
                ..Registration::default()
            };
            let secret = registration.secret("argocd").ok();
            assert_eq!(
                secret
                    .as_ref()
                    .map(|secret| secret.text("/stringData/project")),
                expected,
                "{project:?}"
            );
        }
    }
}
