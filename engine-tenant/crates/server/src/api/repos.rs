//! Repository credentials, as Argo CD's Secrets. No answer holds a credential.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tandem_manifest::{Digest, Object};
use tenant_model::{
    entries::entries,
    rbac::{Action, Permission, Resource},
    repo_url::RepoUrl,
};

use super::{Error, Result, Session, projects::secret_kind};

const TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";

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
    read.map_err(|problem| Error::bad(problem.message))
}

impl Repository {
    fn read(secret: &Object) -> Option<(Self, RepoUrl)> {
        let keys = entries(secret);
        let get = |key: &str| keys.get(key).filter(|value| !value.is_empty()).cloned();
        let kind = get("type").unwrap_or("git".into());
        let url = address(&get("url")?, &kind).ok()?;
        let sorts = [
            ("sshPrivateKey", "ssh"),
            ("bearerToken", "bearer"),
            ("password", "password"),
            ("tlsClientCertData", "certificate"),
        ];
        let repository = Self {
            repo: url.to_string(),
            r#type: kind,
            name: get("name").unwrap_or_default(),
            project: get("project").unwrap_or_default(),
            auth: sorts
                .iter()
                .find(|(key, _)| get(key).is_some())
                .map_or("none", |(_, sort)| sort)
                .into(),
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
            return Err(Error::bad("the type must be git or helm"));
        }
        if url.is_local() || url.to_string() != url.written() {
            return Err(Error::bad(
                "the address must be an https://, ssh:// or oci:// URL with no password in it",
            ));
        }
        // Blanks around a Secret's values are dropped when it is read.
        let project = self.project.trim();
        if project.is_empty() != self.all_projects {
            return Err(Error::bad(
                "say who may use the credentials: set either project or allProjects",
            ));
        }
        let mut data = BTreeMap::from([
            ("url", url.written()),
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
            Digest::of(&(url.normal(), project)).to_string()
        );
        let metadata =
            json!({"namespace": namespace, "name": name, "labels": {TYPE_LABEL: "repository"}});
        Ok(Object(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        ))
    }
}

impl Session {
    async fn repository_secrets(&self) -> Result<Vec<Object>> {
        Ok(self
            .hub
            .list(
                &secret_kind(),
                &self.namespace,
                &format!("{TYPE_LABEL}=repository"),
            )
            .await?)
    }

    /// The repositories that the caller may see.
    pub async fn repositories(&self) -> Result<Vec<Repository>> {
        let mut all: Vec<_> = self
            .repository_secrets()
            .await?
            .iter()
            .filter_map(Repository::read)
            .map(|it| it.0)
            .collect();
        all.retain(|it| {
            self.may(
                &it.project,
                Permission {
                    resource: Resource::Repositories,
                    action: Action::Get,
                    object: &it.policy_name(),
                },
            )
        });
        all.sort_by(|a, b| (&a.repo, &a.project).cmp(&(&b.repo, &b.project)));
        Ok(all)
    }

    /// Stores credentials. With `upsert`, they replace those for the same repository and project.
    pub async fn add_repository(&self, asked: &Registration, upsert: bool) -> Result<Repository> {
        let mut secret = asked.secret(&self.namespace)?;
        let (new, url) = Repository::read(&secret)
            .ok_or_else(|| Error::bad("the repository needs an address"))?;
        let require = |action| {
            self.require(
                &new.project,
                Permission {
                    resource: Resource::Repositories,
                    action,
                    object: &new.policy_name(),
                },
            )
        };
        require(Action::Create)?;
        let is_same = |old: &Object| {
            Repository::read(old).is_some_and(|(old, at)| at.is(&url) && old.project == new.project)
        };
        let stored = match self.repository_secrets().await?.into_iter().find(is_same) {
            None => {
                self.hub
                    .create(&secret_kind(), &secret, self.write())
                    .await?
            }
            Some(_) if !upsert => {
                return Err(Error::untimely(
                    "the repository is registered already; use upsert to replace it",
                ));
            }
            Some(mut old) => {
                require(Action::Update)?;
                secret.0["metadata"] = old.0["metadata"].take();
                self.hub
                    .replace(&secret_kind(), &secret, self.write())
                    .await?
            }
        };
        let users = if new.project.is_empty() {
            "all projects".into()
        } else {
            format!("project {}", new.project)
        };
        self.record(
            &stored,
            "RepositoryAdded",
            &format!("stored credentials for {}, for {users}", new.repo),
        );
        Ok(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_shared_only_if_that_is_asked_for() {
        for (project, all_projects, expected) in [
            ("shop", false, Some("shop")),
            ("", true, Some("")),
            ("", false, None),
            (" \n", false, None),
            ("shop", true, None),
        ] {
            let repo = "https://example.com/web".into();
            let asked = Registration {
                repo,
                project: project.into(),
                all_projects,
                ..Registration::default()
            };
            let secret = asked.secret("argocd").ok();
            assert_eq!(
                secret.as_ref().map(|it| it.text("/stringData/project")),
                expected,
                "{project:?}"
            );
        }
    }
}
