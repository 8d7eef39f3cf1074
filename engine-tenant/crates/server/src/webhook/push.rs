//! A push as Git servers describe it, and whom it concerns. A needless refresh is harmless, so an
//! uncertain match is treated as a match.

use std::path::Path;

use serde::Deserialize;
use tandem_source::git::same_repository;
use tenant_model::{application::Application, applicationset::ApplicationSet};

const MAX_FILES: usize = 200;

/// One ref of one repository has moved.
pub(super) struct Push {
    /// The repository's addresses.
    pub urls: Vec<String>,
    /// Such as `refs/heads/main`.
    reference: String,
    default_branch: Option<String>,
    /// Some of the files that changed. Servers cut the list short, so it can rule nothing out.
    files: Vec<String>,
}

#[derive(Deserialize)]
struct Payload {
    r#ref: Option<String>,
    repository: Option<Repository>,
    /// GitLab describes the repository here.
    project: Option<Repository>,
    commits: Option<Vec<Commit>>,
}

#[derive(Deserialize)]
struct Commit {
    added: Option<Vec<String>>,
    modified: Option<Vec<String>>,
    removed: Option<Vec<String>>,
}

impl Commit {
    fn files(self) -> impl Iterator<Item = String> {
        [self.added, self.modified, self.removed]
            .into_iter()
            .flat_map(Option::unwrap_or_default)
    }
}

#[derive(Deserialize)]
struct Repository {
    html_url: Option<String>,
    clone_url: Option<String>,
    ssh_url: Option<String>,
    git_http_url: Option<String>,
    git_ssh_url: Option<String>,
    default_branch: Option<String>,
}

impl Push {
    /// Reads JSON, or a form whose field `payload` holds it. `None` if it describes no push.
    pub fn parse(body: &[u8]) -> serde_json::Result<Option<Self>> {
        let payload: Payload = if body.starts_with(b"payload=")
            && let Some((_, json)) = url::form_urlencoded::parse(body).next()
        {
            serde_json::from_str(&json)?
        } else {
            serde_json::from_slice(body)?
        };
        let (Some(reference), Some(repo)) = (payload.r#ref, payload.project.or(payload.repository))
        else {
            return Ok(None);
        };
        let urls = [
            repo.html_url,
            repo.clone_url,
            repo.ssh_url,
            repo.git_http_url,
            repo.git_ssh_url,
        ];
        let urls = urls.into_iter().flatten().collect();
        let files = payload
            .commits
            .unwrap_or_default()
            .into_iter()
            .flat_map(Commit::files)
            .take(MAX_FILES)
            .collect();
        Ok(Some(Self {
            urls,
            reference,
            default_branch: repo.default_branch,
            files,
        }))
    }

    /// Whether an Application follows what was pushed.
    pub fn concerns_app(&self, app: &Application) -> bool {
        app.outline()
            .all_sources()
            .any(|source| self.moves(&source.repo_url, &source.target_revision))
    }

    /// Whether a file is known to have changed in a folder of an Application's.
    pub fn touches(&self, app: &Application) -> bool {
        let mut folders = app
            .outline()
            .all_sources()
            .filter_map(|source| source.path.as_deref());
        folders.any(|folder| {
            let folder = Path::new(folder.trim_start_matches('/'));
            let folder = folder.strip_prefix(".").unwrap_or(folder);
            self.files
                .iter()
                .any(|file| Path::new(file).starts_with(folder))
        })
    }

    /// Whether one of an ApplicationSet's generators, at any depth, follows what was pushed.
    pub fn concerns_set(&self, set: &ApplicationSet) -> bool {
        set.outline()
            .git_generators
            .iter()
            .any(|git| self.moves(&git.repo_url, &git.revision))
    }

    /// Whether the push may have changed what `revision` of the repository at `url` resolves to.
    fn moves(&self, url: &str, revision: &str) -> bool {
        let is_template = |text: &str| text.contains("{{");
        let is_ours = |url: &str| self.urls.iter().any(|ours| same_repository(ours, url));
        let revision = revision.trim();
        !url.is_empty()
            && (is_template(url) || is_ours(url))
            && (is_template(revision) || self.moves_revision(revision))
    }

    fn moves_revision(&self, revision: &str) -> bool {
        let branch = self.reference.strip_prefix("refs/heads/");
        let tag = self.reference.strip_prefix("refs/tags/");
        let may_be_range = || revision.contains(|c: char| c.is_ascii_digit() || c == '*');
        match revision {
            "" | "HEAD" => {
                branch.is_some()
                    && self
                        .default_branch
                        .as_deref()
                        .is_none_or(|name| Some(name) == branch)
            }
            _ if revision == self.reference || Some(revision) == branch.or(tag) => true,
            _ => tag.is_some() && may_be_range(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tandem_manifest::Object;

    use super::*;

    const URL: &str = "https://git.example.com/shop/web.git";

    fn push(reference: &str) -> Push {
        let payload =
            json!({"ref": reference, "repository": {"clone_url": URL, "default_branch": "trunk"}});
        Push::parse(payload.to_string().as_bytes())
            .unwrap()
            .unwrap()
    }

    #[test]
    fn a_push_concerns_the_sources_that_follow_its_repository_and_ref() {
        for (url, revision, reference, expected) in [
            (URL, "", "refs/heads/trunk", true),
            (URL, "HEAD", "refs/heads/topic", false),
            (URL, "topic/a", "refs/heads/topic/a", true),
            (URL, "refs/heads/a", "refs/heads/a", true),
            (URL, "a", "refs/heads/topic/a", false),
            (URL, "1.*", "refs/tags/1.2.0", true),
            (URL, "trunk", "refs/tags/1.2.0", false),
            (
                "ssh://git@git.example.com:2222/Shop/web",
                "trunk",
                "refs/heads/trunk",
                true,
            ),
            (
                "https://git.example.com/shop/web-2.git",
                "trunk",
                "refs/heads/trunk",
                false,
            ),
            (
                "https://example.com/shop/web.git",
                "trunk",
                "refs/heads/trunk",
                false,
            ),
        ] {
            let source = json!({"repoURL": url, "targetRevision": revision});
            for spec in [json!({"source": source}), json!({"sources": [{}, source]})] {
                assert_eq!(
                    push(reference).concerns_app(&Application::new(Object(json!({"spec": spec})))),
                    expected,
                    "{spec} {reference}"
                );
            }
        }
    }

    #[test]
    fn a_push_touches_the_folders_that_hold_its_files() {
        let commits =
            json!([{"added": null, "modified": ["apps/web/a.yaml"]}, {"removed": ["old/b.yaml"]}]);
        let payload = json!({"ref": "refs/heads/a", "repository": {}, "commits": commits});
        let push = Push::parse(payload.to_string().as_bytes())
            .unwrap()
            .unwrap();
        for (path, expected) in [
            ("apps/web", true),
            ("./old/", true),
            (".", true),
            ("apps/we", false),
            ("b", false),
        ] {
            assert_eq!(
                push.touches(&Application::new(Object(
                    json!({"spec": {"source": {"path": path}}})
                ))),
                expected,
                "{path}"
            );
        }
    }

    #[test]
    fn a_push_concerns_a_set_through_nested_and_templated_generators() {
        for (url, revision, expected) in [
            (URL, "trunk", true),
            ("{{.repo}}", "{{.branch}}", true),
            (URL, "old", false),
        ] {
            let git = json!({"git": {"repoURL": url, "revision": revision}});
            let matrix = json!({"matrix": {"generators": [git]}});
            let generators = json!([{"list": {}}, {"merge": {"generators": [matrix]}}]);
            let set = ApplicationSet::new(Object(json!({"spec": {"generators": generators}})));
            assert_eq!(
                push("refs/heads/trunk").concerns_set(&set),
                expected,
                "{url} {revision}"
            );
        }
    }

    #[test]
    fn fuzzed_pushes_are_read_or_refused() {
        let source =
            serde_json::json!({"repoURL": "https://example.com/a/b.git", "targetRevision": "1.*"});
        let app = Application::new(Object(serde_json::json!({"spec": {"source": source}})));
        let repository =
            json!({"html_url": "https://example.com/a/b", "ssh_url": "git@example.com:a/b.git"});
        let push = serde_json::json!({"ref": "refs/tags/v1.2.0", "repository": repository});
        tandem_fuzz::values(&[push], |body| {
            Push::parse(body.to_string().as_bytes())
                .is_ok_and(|push| push.is_some_and(|push| push.concerns_app(&app)))
        });
    }
}
