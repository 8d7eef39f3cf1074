//! The only way to reach a repository. A source, a submodule, a chart's dependency and a remote
//! base are all checked against the project's rules here, before any mirror or cache is used.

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

use super::{Contents, SourceReader, repositories::Repositories};

/// The revision of a local checkout that replaces a repository.
pub const LOCAL_REVISION: &str = "local";

/// What one project, or else the platform itself, may fetch.
pub(super) struct ProjectRemotes {
    reader: SourceReader,
    repositories: Arc<Repositories>,
    project: Option<Project>,
    max_age: Duration,
}

impl ProjectRemotes {
    pub fn new(reader: &SourceReader, project: Option<&Project>, max_age: Duration) -> Self {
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

    fn check_repo(&self, url: &RepoUrl) -> Result<(), Problem> {
        match &self.project {
            Some(project) => project.permits_repo(url),
            None => Ok(()),
        }
    }

    fn remote(&self, url: &RepoUrl) -> Result<Remote, Problem> {
        self.check_repo(url)?;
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
        if let Some(checkout) = self
            .reader
            .checkouts
            .iter()
            .find(|checkout| checkout.replaces(url, revision))
        {
            return Ok(Contents {
                revision: LOCAL_REVISION.into(),
                commit: Commit::default(),
                tree: checkout.tree.clone(),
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
        let followed = if pin.is_some() { Some(revision) } else { None };
        Box::pin(self.verify(&found, &remote, followed)).await?;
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

    /// Checks the commit's signature, if the project requires one. A pinned commit is fetched
    /// without its tag, so a signature on the `followed` revision is accepted too if that is the
    /// same commit.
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
                tagged.verify(&signers)?;
                Ok(())
            }
            _ => Err(refusal),
        }
    }
}

impl Remotes for ProjectRemotes {
    fn access(&self, url: &str) -> Result<Access, Problem> {
        let url = RepoUrl::of_charts(url)?;
        self.check_repo(&url)?;
        self.repositories.access(&url, self.project_name(), &|url| {
            self.check_repo(url).is_ok()
        })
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
        match &self.project {
            Some(project) => project.configuration().permits_tool(tool),
            None => Ok(()),
        }
    }

    fn allow_value_file(&self, url: &str) -> Result<(), Problem> {
        match &self.project {
            Some(project) => project.configuration().permits_value_file(url),
            None => Ok(()),
        }
    }

    fn named(&self, name: &str) -> Option<String> {
        self.repositories
            .named(name, self.project_name())
            .map(|url| url.fetch_url().into())
    }
}
