//! Resolves a revision against a repository's refs.

use std::collections::BTreeMap;

use git2::Oid;
use tandem_manifest::code;

use super::{VersionRange, error::FetchError};

/// Which commit is wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    /// A branch, a tag, a full ref name, a commit id or a [`VersionRange`] over the tags. Empty or
    /// `HEAD` is the repository's default branch.
    pub name: String,
    /// For a range, the prefix that tags have before their version: `api/` for `api/v1.2.0`.
    pub tag_prefix: String,
}

impl From<&str> for Revision {
    fn from(name: &str) -> Self {
        Self {
            name: name.trim().into(),
            tag_prefix: String::new(),
        }
    }
}

impl From<&String> for Revision {
    fn from(name: &String) -> Self {
        name.as_str().into()
    }
}

impl Revision {
    /// The commit, if the revision is a full ID. A ref with the same name never takes its place.
    pub(super) fn pinned(&self) -> Option<Oid> {
        if self.name.len() != 40 {
            return None;
        }
        self.name.parse().ok()
    }
}

/// A repository's refs at one moment.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Refs {
    /// The branch that `HEAD` follows.
    pub head: Option<String>,
    /// Each ref's object, which is a tag object for an annotated tag.
    pub targets: BTreeMap<String, Oid>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Resolved {
    Ref {
        name: String,
        target: Oid,
    },
    /// A commit ID, or a prefix of one.
    Commit(String),
}

impl Refs {
    pub fn resolve(&self, revision: &Revision) -> Result<Resolved, FetchError> {
        let name = revision.name.as_str();
        if revision.pinned().is_some() {
            return Ok(Resolved::Commit(name.into()));
        }
        if name.is_empty() || name == "HEAD" {
            let default_branch = self.head.as_deref().and_then(|head| self.find(head));
            let found = default_branch.or_else(|| self.find("HEAD"));
            return found.ok_or_else(|| self.missing("it has no default branch"));
        }
        if name.starts_with("refs/") {
            return self
                .find(name)
                .ok_or_else(|| self.missing(&format!("it has no ref {name}")));
        }
        let branch = self.find(&format!("refs/heads/{name}"));
        let tag = self.find(&format!("refs/tags/{name}"));
        if branch.is_some() && tag.is_some() {
            let why = format!(
                "{name} is both a branch and a tag; write refs/heads/{name} or refs/tags/{name}"
            );
            return Err(FetchError::new(code::AMBIGUOUS_REVISION, why));
        }
        if let Some(found) = branch
            .or(tag)
            .or_else(|| self.find(&format!("refs/{name}")))
        {
            return Ok(found);
        }
        if let Some(range) = VersionRange::parse(name) {
            return self.best_tag(&range, &revision.tag_prefix).ok_or_else(|| {
                let why = format!("no tag is in the range {name}; push one, or widen the range");
                FetchError::new(code::REVISION_NOT_FOUND, why)
            });
        }
        if (7..40).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Resolved::Commit(name.into()));
        }
        Err(self.missing(&format!("it has no branch or tag {name}")))
    }

    fn find(&self, name: &str) -> Option<Resolved> {
        let target = *self.targets.get(name)?;
        Some(Resolved::Ref {
            name: name.into(),
            target,
        })
    }

    fn best_tag(&self, range: &VersionRange, tag_prefix: &str) -> Option<Resolved> {
        let prefix = format!("refs/tags/{tag_prefix}");
        let version = range.best(self.under(&prefix))?;
        self.find(&format!("{prefix}{version}"))
    }

    /// The objects of all branches and tags.
    pub fn published(&self) -> impl Iterator<Item = Oid> {
        let is_published =
            |name: &str| name.starts_with("refs/heads/") || name.starts_with("refs/tags/");
        self.targets
            .iter()
            .filter(move |(name, _)| is_published(name))
            .map(|(_, target)| *target)
    }

    fn under<'a>(&'a self, prefix: &str) -> impl Iterator<Item = &'a str> {
        self.targets
            .keys()
            .filter_map(move |name| name.strip_prefix(prefix))
    }

    fn missing(&self, cause: &str) -> FetchError {
        let default = self
            .head
            .as_deref()
            .filter(|head| self.targets.contains_key(*head));
        let remedy = match (default, self.under("refs/heads/").next()) {
            (Some(head), _) => {
                format!(
                    "push it, or name another (the default branch is {})",
                    head.trim_start_matches("refs/heads/")
                )
            }
            (None, Some(branch)) => format!("name one that exists, such as {branch}"),
            (None, None) => "push a first commit".into(),
        };
        FetchError::new(code::REVISION_NOT_FOUND, format!("{cause}; {remedy}"))
    }
}
