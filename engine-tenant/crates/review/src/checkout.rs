//! A folder on this machine that is read in place of a repository.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use tandem_manifest::Problem;
use tandem_review::listed;
use tandem_source::{Entry, Tree, git::Snapshot, render::Folder};
use tenant_model::repo_url::RepoUrl;
use tenant_state::source::SourceReader;

use crate::platform::Platform;

/// Why a `--checkout` cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its URL is malformed.
    #[error("{}", .0.message)]
    Url(Problem),
    /// Its folder does not exist.
    #[error("{} is no folder", .0.display())]
    NoFolder(PathBuf),
    /// It names no URL, and the platform has none.
    #[error("write --checkout URL=DIR, since the platform names no Git repository")]
    NoRepository,
    /// It names no URL, and the platform has these.
    #[error("write --checkout URL=DIR, with one of {}", listed(.0.clone()))]
    SeveralRepositories(BTreeSet<String>),
}

/// The value of `--checkout`.
#[derive(Clone)]
pub struct CheckoutArg {
    url: Option<RepoUrl>,
    revision: Option<String>,
    folder: PathBuf,
}

impl FromStr for CheckoutArg {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, folder) = text.split_once('=').unwrap_or(("", text));
        let (url, revision) = match name.split_once('#') {
            Some((url, revision)) => (url, Some(revision.into())),
            None => (name, None),
        };
        let url = match url {
            "" => None,
            url => Some(RepoUrl::parse(url).map_err(Error::Url)?),
        };
        let folder = PathBuf::from(folder);
        if folder.is_dir() {
            Ok(Self {
                url,
                revision,
                folder,
            })
        } else {
            Err(Error::NoFolder(folder))
        }
    }
}

/// The files below one folder of a tree.
pub struct Checkout {
    /// The repository that it replaces.
    pub url: RepoUrl,
    /// The only revision that it replaces. `None` if it replaces all.
    pub revision: Option<String>,
    folder: PathBuf,
    tree: Arc<dyn Tree>,
    /// The folder's path in `tree`.
    prefix: String,
    was_read: AtomicBool,
}

impl CheckoutArg {
    /// The files as they are on disk.
    pub fn on_disk(&self, platform: &Platform) -> Result<Arc<Checkout>, Error> {
        let url = match (&self.url, &platform.repositories()[..]) {
            (Some(url), _) | (None, [url]) => url.clone(),
            (None, []) => return Err(Error::NoRepository),
            (None, all) => {
                let urls = all.iter().map(ToString::to_string).collect();
                return Err(Error::SeveralRepositories(urls));
            }
        };
        Ok(Arc::new(Checkout {
            url,
            revision: self.revision.clone(),
            folder: self.folder.clone(),
            tree: Arc::new(Folder::new(&self.folder)),
            prefix: String::new(),
            was_read: false.into(),
        }))
    }
}

impl Checkout {
    /// The files as they are in a commit of the Git checkout that holds the folder.
    pub fn at(&self, commit: &str) -> Result<Arc<Self>, Problem> {
        let (snapshot, prefix) = Snapshot::of_checkout(&self.folder, commit)?;
        Ok(Arc::new(Self {
            url: self.url.clone(),
            revision: self.revision.clone(),
            folder: self.folder.clone(),
            tree: Arc::new(snapshot),
            prefix,
            was_read: false.into(),
        }))
    }

    /// Has `reader` read it in place of its repository.
    pub(crate) fn add_to(self: &Arc<Self>, reader: SourceReader) -> SourceReader {
        match &self.revision {
            Some(revision) => {
                reader.with_checkout_of(self.url.clone(), revision.clone(), self.clone())
            }
            None => reader.with_checkout(self.url.clone(), self.clone()),
        }
    }

    /// Whether it is read in place of this revision of a repository.
    pub fn replaces(&self, url: &RepoUrl, revision: &str) -> bool {
        self.url.is_same_repo(url) && self.revision.as_ref().is_none_or(|own| own == revision)
    }

    /// Whether anything has read it. If not, a review that passes says nothing about it.
    pub fn was_read(&self) -> bool {
        self.was_read.load(Ordering::Relaxed)
    }

    /// Records that the checkout is read, and returns the path in `tree`.
    fn record_read(&self, path: &str) -> String {
        self.was_read.store(true, Ordering::Relaxed);
        format!("{}/{path}", self.prefix).trim_matches('/').into()
    }
}

impl Tree for Checkout {
    fn entries(&self, folder: &str) -> Result<Option<Vec<Entry>>, Problem> {
        self.tree.entries(&self.record_read(folder))
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        self.tree.read(&self.record_read(path))
    }

    fn version(&self, path: &str) -> Option<String> {
        self.tree.version(&self.record_read(path))
    }
}
