//! Tells whether a nested RootSync reads the checkout under review. Everything here is pure.

use tandem_configsync::rootsync::git::GitSpec;
use tandem_source::git;

/// What is known of the repository that is under review.
pub struct Checkout {
    /// Its addresses.
    pub urls: Vec<String>,
    /// What the top RootSync follows, if its spec is known and names anything.
    pub revision: Option<String>,
}

/// Where a Git source's files are.
#[derive(Debug, PartialEq, Eq)]
pub enum Files {
    /// They are those under review.
    UnderReview,
    /// At another revision of the same repository.
    AtRevision(String),
    Elsewhere,
}

impl Checkout {
    /// `own` is the top RootSync's source.
    pub fn new(mut urls: Vec<String>, own: Option<&GitSpec>) -> Self {
        urls.extend(own.map(|own| own.repo.clone()));
        Self {
            urls,
            revision: own.and_then(revision).map(Into::into),
        }
    }

    pub fn files_of(&self, source: &GitSpec) -> Files {
        let is_same = |url: &String| git::same_repository(url, &source.repo);
        if !self.urls.iter().any(is_same) {
            return Files::Elsewhere;
        }
        let Some(wanted) = revision(source) else {
            return Files::UnderReview;
        };
        let is_under_review = match &self.revision {
            Some(own) => own == wanted,
            // Any branch may be the one that the change is for. Taking it for another would hide
            // the change.
            None => {
                matches!(source.revision.trim(), "" | "HEAD" | "main" | "master")
                    || source.revision.starts_with("refs/heads/")
            }
        };
        if is_under_review {
            Files::UnderReview
        } else {
            Files::AtRevision(wanted.into())
        }
    }
}

/// `None` for the default branch.
fn revision(source: &GitSpec) -> Option<&str> {
    let name = match (source.revision.trim(), source.branch.trim()) {
        ("" | "HEAD", "") => return None,
        ("" | "HEAD", branch) => branch,
        (revision, _) => revision,
    };
    Some(name.strip_prefix("refs/heads/").unwrap_or(name))
}

/// The names that a clone may have for a revision of its origin.
pub fn local_names(revision: &str) -> Vec<String> {
    let is_commit = revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_commit || revision.starts_with("refs/tags/") {
        return vec![revision.into()];
    }
    ["refs/tags", "refs/remotes/origin"]
        .map(|prefix| format!("{prefix}/{revision}"))
        .into()
}

/// A source's `dir`, as a path from the top of its repository.
pub fn folder(source: &GitSpec) -> String {
    let parts = source
        .dir
        .split('/')
        .filter(|part| !matches!(*part, "" | "."));
    parts.collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::{Files::*, *};

    fn spec(repo: &str, branch: &str, revision: &str) -> GitSpec {
        GitSpec {
            repo: repo.into(),
            branch: branch.into(),
            revision: revision.into(),
            ..GitSpec::default()
        }
    }

    #[test]
    fn only_the_revision_that_the_top_follows_is_under_review() {
        let url = "https://git.example.com/platform.git";
        let at = |revision: &str| AtRevision(revision.into());
        for (own_branch, nested, expected) in [
            (
                "main",
                spec("git@git.example.com:platform", "main", "HEAD"),
                UnderReview,
            ),
            ("main", spec(url, "", "refs/heads/main"), UnderReview),
            ("main", spec(url, "", ""), UnderReview),
            ("main", spec(url, "staging", ""), at("staging")),
            ("main", spec(url, "main", "v1"), at("v1")),
            ("", spec(url, "develop", ""), UnderReview),
            ("", spec(url, "main", "v1"), at("v1")),
            (
                "main",
                spec("https://git.example.com/other", "main", ""),
                Elsewhere,
            ),
        ] {
            let checkout = Checkout::new(Vec::new(), Some(&spec(url, own_branch, "")));
            assert_eq!(checkout.files_of(&nested), expected, "{nested:?}");
        }
    }
}
