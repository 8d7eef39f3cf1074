//! Which addresses a RepoSync's content may make the engine fetch.

use tandem_manifest::{Object, Problem, code};
use tandem_source::git;

const OCI: &str = "oci://";

/// A RepoSync's own source and its `spec.sourceRepos`, in canonical form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowedRepos(Vec<String>);

impl AllowedRepos {
    /// An invalid address allows nothing.
    pub fn of(sync: &Object) -> Self {
        let own = ["/spec/git/repo", "/spec/helm/repo"].map(|pointer| sync.text(pointer));
        let listed = sync.list("/spec/sourceRepos").iter();
        let addresses = own.into_iter().chain(listed.filter_map(|url| url.as_str()));
        Self(addresses.filter_map(canonical).collect())
    }

    /// Refuses an address that is neither one of these nor under one.
    pub fn permit(&self, url: &str) -> Result<(), Problem> {
        let is_allowed = |url: String| {
            self.0.iter().any(|allowed| {
                url.strip_prefix(allowed)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            })
        };
        if canonical(url).is_some_and(is_allowed) {
            return Ok(());
        }
        let message = format!(
            "the RepoSync may not fetch {}; add it to spec.sourceRepos, or commit its files",
            git::redact(url)
        );
        Err(Problem::new(code::REPOSYNC_REPO_NOT_PERMITTED, message))
    }
}

pub(super) fn is_valid_entry(url: &str) -> bool {
    !url.contains('*') && canonical(url).is_some()
}

pub(super) fn is_local(url: &str) -> bool {
    git::normalize(url).is_some_and(|url| url.starts_with("file://"))
}

/// `None` for an address that is invalid, or on the engine's disk.
fn canonical(url: &str) -> Option<String> {
    match url.trim().strip_prefix(OCI) {
        Some(rest) => {
            Some(git::normalize(&format!("https://{rest}"))?.replacen("https://", OCI, 1))
        }
        None if is_local(url) => None,
        None => git::normalize(url),
    }
}
