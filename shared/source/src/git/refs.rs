//! What a revision means, given a repository's refs.

use std::collections::BTreeMap;

use git2::Oid;
use tandem_manifest::{Code, code};

use super::VersionRange;

/// Which commit is wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    /// A branch, a tag, a full ref name, a commit id or a [`VersionRange`] over the tags. Empty or
    /// `HEAD` is the repository's default branch.
    pub name: String,
    /// What tags have before their version, for a range: `api/` for `api/v1.2.0`.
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
    /// The commit, if the revision is a full id. No ref can stand in for one, whatever it is
    /// called.
    pub(super) fn pinned(&self) -> Option<Oid> {
        (self.name.len() == 40)
            .then(|| self.name.parse().ok())
            .flatten()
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
    /// A commit id or its start.
    Commit(String),
}

impl Refs {
    pub fn resolve(&self, revision: &Revision) -> Result<Resolved, (Code, String)> {
        let name = revision.name.as_str();
        let find = |name: &str| {
            self.targets.get(name).map(|&target| Resolved::Ref {
                name: name.into(),
                target,
            })
        };
        if revision.pinned().is_some() {
            return Ok(Resolved::Commit(name.into()));
        }
        if name.is_empty() || name == "HEAD" {
            let found = self.head.as_deref().and_then(find).or_else(|| find("HEAD"));
            return found.ok_or_else(|| self.missing("it has no default branch"));
        }
        if name.starts_with("refs/") {
            return find(name).ok_or_else(|| self.missing(&format!("it has no ref {name}")));
        }
        match (
            find(&format!("refs/heads/{name}")),
            find(&format!("refs/tags/{name}")),
        ) {
            (Some(_), Some(_)) => Err((
                code::AMBIGUOUS_REVISION,
                format!(
                    "{name} is both a branch and a tag; write refs/heads/{name} or \
                     refs/tags/{name}"
                ),
            )),
            (Some(found), None) | (None, Some(found)) => Ok(found),
            (None, None) => match (find(&format!("refs/{name}")), VersionRange::parse(name)) {
                (Some(found), _) => Ok(found),
                (None, Some(range)) => {
                    let prefix = format!("refs/tags/{}", revision.tag_prefix);
                    let found = range
                        .best(self.under(&prefix))
                        .and_then(|tag| find(&format!("{prefix}{tag}")));
                    let why =
                        || format!("no tag is in the range {name}; push one, or widen the range");
                    found.ok_or_else(|| (code::REVISION_NOT_FOUND, why()))
                }
                _ if (7..40).contains(&name.len())
                    && name.bytes().all(|c| c.is_ascii_hexdigit()) =>
                {
                    Ok(Resolved::Commit(name.into()))
                }
                _ => Err(self.missing(&format!("it has no branch or tag {name}"))),
            },
        }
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

    fn missing(&self, cause: &str) -> (Code, String) {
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
        (code::REVISION_NOT_FOUND, format!("{cause}; {remedy}"))
    }
}
