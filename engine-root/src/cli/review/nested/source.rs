//! Reads a nested RootSync's source, once for all the clusters and both sides of a comparison.

use std::{cell::RefCell, collections::HashMap, path::Path, sync::Arc};

use tandem_configsync::{
    controller::source::{Confinement, Fetcher},
    rootsync::{self, RootSync, reposync},
};
use tandem_manifest::{Code, Digest, Object, Problem, code};
use tandem_source::git::{self, Snapshot};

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

/// The ConfigMaps that hold a chart's values.
#[derive(Default)]
pub struct Values {
    pub config_maps: Vec<Object>,
    /// Whether any was read from a live cluster.
    pub are_live: bool,
}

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
    rootsync::is_rootsync(object) || reposync::is_reposync(object)
}

/// The controller's checks of a RootSync or RepoSync, except those that need its Secrets. Any
/// other object has no problems.
pub fn check_spec(sync: &Object) -> Vec<Problem> {
    if !is_sync(sync) {
        return Vec::new();
    }
    match RootSync::of(sync).settings.config.source {
        Ok(source) if source.references().is_empty() => {
            source.upstream(&[]).err().into_iter().collect()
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
                .render(sync.name(), is_confined(sync), top.tree(), folder)
                .await;
            repository.revision.clone_from(&top.revision);
            match &repository.manifests {
                Err(problems) if repository.is_absent() || problems.iter().any(is_unavailable) => {
                    Err(unread(sync, problems))
                }
                _ => Ok(Arc::new(repository)),
            }
        };
        self.once(
            Digest::of(&(sync.name(), is_confined(sync), &top.revision, folder)),
            read,
        )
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
        let key = Digest::of(&(
            sync.name(),
            is_confined(sync),
            &snapshot.commit().id,
            folder,
        ));
        let read = async {
            let repository = self
                .environment
                .render(sync.name(), is_confined(sync), Arc::new(snapshot), folder)
                .await;
            fetched(sync, repository)
        };
        Some(self.once(key, read).await)
    }

    /// `find_secret` looks up a declared Secret.
    pub(super) async fn fetch<'s>(
        &self,
        sync: &Object,
        values: Values,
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
            &values.config_maps,
        ));
        self.once(key, self.download(request, values)).await
    }

    async fn download(&self, Request { sync, secrets }: Request, values: Values) -> Outcome {
        let settings = RootSync::of(&sync).settings;
        let fetcher = Fetcher {
            mirrors: &self.environment.mirrors,
            renderer: &self.environment.renderer,
            sync: sync.name(),
            confinement: Confinement::of(&settings),
        };
        let spec = settings.config.source.clone().map_err(Unread::Invalid)?;
        let open = async {
            let upstream = spec.upstream(&[secrets, values.config_maps].concat())?;
            fetcher.open(fetcher.revision(upstream).await?).await
        };
        let source = open.await.map_err(|problem| unread(&sync, &[problem]))?;
        let mut repository =
            Repository::render(sync.name(), source, &self.environment.namespace).await;
        repository.has_live_values = values.are_live;
        fetched(&sync, repository)
    }
}

/// The outcome for a source that is not under review.
fn fetched(sync: &Object, mut repository: Repository) -> Outcome {
    if let Err(problems) = &repository.manifests {
        return Err(unread(sync, problems));
    }
    repository.address = Some(match source_field(sync) {
        "git" => git::redact(address(sync)),
        "helm" => format!(
            "{}/{}",
            address(sync).trim_end_matches('/'),
            sync.text("/spec/helm/chart")
        ),
        _ => address(sync).into(),
    });
    Ok(Arc::new(repository))
}

/// Whether a RootSync syncs with less than `cluster-admin`.
pub fn is_confined(sync: &Object) -> bool {
    !matches!(
        Confinement::of(&RootSync::of(sync).settings),
        Confinement::None
    )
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
        let field = format!("spec.{}", source_field(sync));
        let mut message = with_location(problem);
        if !message.starts_with(&field) {
            message = format!("{field}: {message}");
        }
        Problem::new(problem.code, message)
    };
    Unread::Invalid(problems.iter().map(reworded).collect())
}
