//! Reads a nested RootSync's source, once for all the clusters and both sides of a comparison.

use std::{cell::RefCell, collections::HashMap, path::Path, sync::Arc};

use tandem_configsync::{
    controller::source::fetch_commit,
    rootsync::{self, Config},
};
use tandem_manifest::{Code, Digest, Object, Problem, code};
use tandem_source::{
    Tree,
    git::{self, Snapshot},
};

use super::{
    Following, Unread, checkout,
    credentials::{Credentials, Request, address, source_field},
};
use crate::cli::review::repository::{Environment, Repository};

/// These say that this machine cannot read a source now. A repository that does not exist gets the
/// same answer as one that needs a login.
const UNAVAILABLE: [Code; 8] = [
    code::BAD_GIT_SETTINGS,
    code::DOWNLOAD_FAILED,
    code::FETCH_FAILED,
    code::MIRROR_FAILED,
    code::RENDERER_UNAVAILABLE,
    code::REPOSITORY_DENIED,
    code::SUBMODULE_UNAVAILABLE,
    code::UNTRUSTED_SERVER,
];

type Outcome = Result<Arc<Repository>, Unread>;

/// The sources that one command has read.
pub struct Sources<'a> {
    pub environment: &'a Environment,
    pub(super) flags: &'a Following,
    /// A path in the checkout.
    path: &'a Path,
    checkout_urls: Vec<String>,
    credentials: Credentials,
    /// Failures are kept too, so that both sides of a comparison agree.
    outcomes: RefCell<HashMap<Digest, Outcome>>,
}

/// Whether an object is of a kind that [`check_spec`] checks.
pub fn is_sync(object: &Object) -> bool {
    rootsync::is_rootsync(object)
}

/// The controller's checks of a RootSync, except those that need its Secrets. Any other object has
/// no problems.
pub fn check_spec(sync: &Object) -> Vec<Problem> {
    if !is_sync(sync) {
        return Vec::new();
    }
    match Config::of(sync).git {
        Ok(git) if git.secret_names().next().is_none() => {
            git.upstream(&[]).err().into_iter().collect()
        }
        Ok(_) => Vec::new(),
        Err(problems) => problems,
    }
}

impl<'a> Sources<'a> {
    pub fn new(
        environment: &'a Environment,
        flags: &'a Following,
        path: &'a Path,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            environment,
            flags,
            path,
            checkout_urls: [git::remote_urls(path), flags.repo.clone()].concat(),
            credentials: Credentials::read(&flags.credentials)?,
            outcomes: RefCell::default(),
        })
    }

    pub(super) fn checkout_urls(&self) -> &[String] {
        &self.checkout_urls
    }

    async fn once(&self, key: Digest, read: impl Future<Output = Outcome>) -> Outcome {
        if let Some(outcome) = self.outcomes.borrow().get(&key) {
            return outcome.clone();
        }
        let outcome = read.await;
        self.outcomes.borrow_mut().insert(key, outcome.clone());
        outcome
    }

    /// Another folder of the files that `top` was read from. What is wrong in it is reported in its
    /// own files.
    pub(super) async fn in_checkout(
        &self,
        sync: &Object,
        top: &Repository,
        folder: &str,
    ) -> Outcome {
        let read = async {
            let mut repository = self
                .environment
                .render(sync.name(), top.tree(), folder)
                .await;
            repository.revision.clone_from(&top.revision);
            match &repository.manifests {
                Err(problems) if repository.is_absent() || problems.iter().any(is_unavailable) => {
                    Err(unread(sync, problems))
                }
                _ => Ok(Arc::new(repository)),
            }
        };
        self.once(Digest::of(&(sync.name(), &top.revision, folder)), read)
            .await
    }

    /// A folder of another revision of the repository under review, if the checkout has that.
    pub(super) async fn at_revision(
        &self,
        sync: &Object,
        revision: &str,
        folder: &str,
    ) -> Option<Outcome> {
        let names = checkout::local_names(revision);
        let (snapshot, _) = names
            .iter()
            .find_map(|name| Snapshot::of_checkout(self.path, name).ok())?;
        let key = Digest::of(&(sync.name(), address(sync), &snapshot.commit().id, folder));
        Some(
            self.once(key, self.render(sync, Arc::new(snapshot), folder))
                .await,
        )
    }

    /// `config_maps` hold a chart's values, and `find_secret` looks up a declared Secret.
    pub(super) async fn fetch<'s>(
        &self,
        sync: &Object,
        config_maps: Vec<Object>,
        find_secret: impl Fn(&str) -> Option<&'s Object>,
    ) -> Outcome {
        // A report would show that repository's files to the author of the change.
        if git::normalize(address(sync)).is_some_and(|url| url.starts_with("file://")) {
            let cause = "a review reads no other repository on this machine; use its https:// or \
                         ssh:// address";
            return Err(Unread::Unavailable(cause.into()));
        }
        let request = self.credentials.request(sync, find_secret);
        let request = request.map_err(|error| Unread::Unavailable(error.to_string()))?;
        let key = Digest::of(&(
            sync.name(),
            &request.sync.0["spec"],
            &request.secrets,
            &config_maps,
        ));
        self.once(key, self.download(&request)).await
    }

    async fn download(&self, Request { sync, secrets }: &Request) -> Outcome {
        let git = Config::of(sync).git.map_err(Unread::Invalid)?;
        let upstream = git
            .upstream(secrets)
            .map_err(|problem| unread(sync, &[problem]))?;
        let snapshot = fetch_commit(&self.environment.mirrors, &upstream)
            .await
            .map_err(|problem| unread(sync, &[problem]))?;
        self.render(sync, Arc::new(snapshot), &checkout::folder(&git))
            .await
    }

    async fn render(&self, sync: &Object, tree: Arc<dyn Tree>, folder: &str) -> Outcome {
        let mut repository = self.environment.render(sync.name(), tree, folder).await;
        repository.address = Some(git::redact(address(sync)).to_string());
        match &repository.manifests {
            Ok(_) => Ok(Arc::new(repository)),
            Err(problems) => Err(unread(sync, problems)),
        }
    }
}

fn is_unavailable(problem: &Problem) -> bool {
    UNAVAILABLE.contains(&problem.code)
}

/// Words a source's problems for the RootSync that names it, which is what the reader can change.
fn unread(sync: &Object, problems: &[Problem]) -> Unread {
    let with_location = |problem: &Problem| {
        let origin = problem.origin.as_ref().map(|origin| format!("{origin}: "));
        let object = problem.object.as_ref().map(|id| format!("{id}: "));
        origin.unwrap_or_default() + &object.unwrap_or_default() + &problem.message
    };
    if let Some(problem) = problems.iter().find(|problem| is_unavailable(problem)) {
        return Unread::Unavailable(with_location(problem));
    }
    let reworded = |problem: &Problem| {
        let message = format!("spec.{}: {}", source_field(sync), with_location(problem));
        Problem::new(problem.code, message)
    };
    Unread::Invalid(problems.iter().map(reworded).collect())
}
