//! The one door to repositories. A source, a submodule, a chart's dependency and a remote base all
//! pass the project's rules here, before any mirror or cache is asked.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tandem_manifest::Problem;
use tandem_source::{
    Tree,
    git::{self, Remote, Revision},
    render::{Access, Remotes, SourceType},
};
use tenant_model::{
    application::status::Commit,
    configuration::{PARAMETERS, forbidden},
    project::Project,
    repo_url::RepoUrl,
};

use super::{Contents, Reader, repositories::Repositories};

/// The revision of a local checkout that stands in for a repository.
pub const LOCAL: &str = "local";

/// What one project, or else the platform itself, may fetch.
pub(super) struct Entitlement {
    reader: Reader,
    repositories: Arc<Repositories>,
    project: Option<Project>,
    max_age: Duration,
}

impl Entitlement {
    pub fn new(reader: &Reader, project: Option<&Project>, max_age: Duration) -> Self {
        Self {
            reader: reader.clone(),
            repositories: reader.repositories.get(),
            project: project.cloned(),
            max_age,
        }
    }

    fn project_name(&self) -> Option<&str> {
        self.project.as_ref().map(Project::name)
    }

    fn permit(&self, url: &RepoUrl) -> Result<(), Problem> {
        self.project
            .as_ref()
            .map_or(Ok(()), |project| project.permits_repo(url))
    }

    fn remote(&self, url: &RepoUrl) -> Result<Remote, Problem> {
        self.permit(url)?;
        // Only a project can name a path on the engine's disk, where other projects' mirrors are.
        Ok(Remote {
            allow_local: self.project.is_some(),
            ..self.repositories.remote(url, self.project_name())?
        })
    }

    fn submodule(&self, url: &str) -> Result<Remote, Problem> {
        let configured = self
            .project
            .as_ref()
            .map(|project| project.configuration().refuses_submodules);
        if self.reader.refuses_submodules.or(configured) == Some(true) {
            return Err(forbidden(&format!(
                "enable.git.submodule in {PARAMETERS} is off"
            )));
        }
        self.remote(&RepoUrl::parse(url)?)
    }

    /// The files of a Git repository at `pin` if there is one, else at `revision`.
    pub async fn snapshot(
        &self,
        url: &RepoUrl,
        revision: &Revision,
        pin: Option<&str>,
    ) -> Result<Contents, Problem> {
        let remote = self.remote(url)?;
        let name = if revision.name.is_empty() {
            "HEAD"
        } else {
            &revision.name
        };
        let mut checkouts = self
            .reader
            .checkouts
            .iter()
            .filter(|(replaced, ..)| replaced.is(url));
        if let Some((.., tree)) =
            checkouts.find(|(_, only, _)| only.as_ref().is_none_or(|only| only == name))
        {
            return Ok(Contents {
                revision: LOCAL.into(),
                commit: Commit::default(),
                tree: tree.clone(),
            });
        }
        let wanted = Revision {
            name: pin.unwrap_or(&revision.name).into(),
            ..revision.clone()
        };
        let found = self
            .reader
            .mirrors
            .snapshot(&remote, wanted, self.max_age)
            .await?;
        Box::pin(self.verify(&found, &remote, pin.map(|_| revision))).await?;
        let found = self
            .reader
            .mirrors
            .with_submodules(found, &|url| self.submodule(url))
            .await;
        let git::Commit {
            id,
            author,
            subject,
            ..
        } = found.commit().clone();
        Ok(Contents {
            revision: id,
            commit: Commit { author, subject },
            tree: Arc::new(found),
        })
    }

    /// A pinned commit has lost the tag that named it, so the signature of the revision that is
    /// `followed` counts too.
    async fn verify(
        &self,
        found: &git::Snapshot,
        remote: &Remote,
        followed: Option<&Revision>,
    ) -> Result<(), Problem> {
        let Some(project) = &self.project else {
            return Ok(());
        };
        let Some(signers) = self.repositories.signers(project)? else {
            return Ok(());
        };
        let Err(refusal) = found.verify(&signers) else {
            return Ok(());
        };
        let Some(followed) = followed else {
            return Err(refusal);
        };
        match self
            .reader
            .mirrors
            .snapshot(remote, followed.clone(), self.max_age)
            .await
        {
            Ok(tagged) if tagged.commit().id == found.commit().id => {
                tagged.verify(&signers).map(drop)
            }
            _ => Err(refusal),
        }
    }
}

impl Remotes for Entitlement {
    fn access(&self, url: &str) -> Result<Access, Problem> {
        let url = RepoUrl::of_charts(url)?;
        self.permit(&url)?;
        self.repositories
            .access(&url, self.project_name(), &|url| self.permit(url).is_ok())
    }

    fn git<'a>(
        &'a self,
        url: &'a str,
        revision: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
        Box::pin(async move {
            Ok(self
                .snapshot(&RepoUrl::parse(url)?, &revision.into(), None)
                .await?
                .tree)
        })
    }

    fn allow_tool(&self, tool: SourceType) -> Result<(), Problem> {
        self.project
            .as_ref()
            .map_or(Ok(()), |project| project.configuration().permits_tool(tool))
    }

    fn allow_value_file(&self, url: &str) -> Result<(), Problem> {
        self.project.as_ref().map_or(Ok(()), |project| {
            project.configuration().permits_value_file(url)
        })
    }

    fn named(&self, name: &str) -> Option<String> {
        self.repositories
            .named(name, self.project_name())
            .map(|url| url.written().into())
    }
}
