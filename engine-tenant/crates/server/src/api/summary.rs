//! The facts about an Application that lists show. They come from its outline and its overview, so
//! a thousand cost little, and a malformed Application still has a row.

use tandem_sync::health::Status as Health;
use tenant_model::{
    application::{Application, outline::SourceOutline, status::SyncStatus},
    repo_url::RepoUrl,
};

/// An Application.
#[derive(Clone, Copy)]
pub struct Summary<'a>(pub &'a Application);

/// One of its sources.
#[derive(Default)]
pub struct Source<'a> {
    /// The repository, with no user or password.
    pub repo: String,
    /// The folder or chart.
    pub path: &'a str,
    /// The revision that is followed.
    pub target: &'a str,
}

/// A commit's id cut to seven characters. A chart's version stays whole.
pub fn short(revision: &str) -> &str {
    if revision.len() >= 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        &revision[..7]
    } else {
        revision
    }
}

/// Revisions, each cut [`short`], with commas between them.
pub fn short_list(revisions: &[impl AsRef<str>]) -> String {
    revisions
        .iter()
        .map(|revision| short(revision.as_ref()))
        .collect::<Vec<_>>()
        .join(", ")
}

fn non_empty_or<'a>(text: &'a str, fallback: &'a str) -> &'a str {
    if text.is_empty() { fallback } else { text }
}

impl<'a> Summary<'a> {
    /// Its project.
    pub fn project(self) -> &'a str {
        self.0.project()
    }

    /// Its destination's name or server.
    pub fn cluster(self) -> &'a str {
        let destination = &self.0.outline().destination;
        non_empty_or(&destination.name, &destination.server)
    }

    /// [`Summary::cluster`], short enough for a page.
    pub fn short_cluster(self) -> &'a str {
        match self.cluster().trim_start_matches("https://") {
            "kubernetes.default.svc" => "in-cluster",
            other => other,
        }
    }

    /// Its destination's namespace.
    pub fn namespace(self) -> &'a str {
        &self.0.outline().destination.namespace
    }

    /// Whether the cluster equals its sources.
    pub fn sync(self) -> SyncStatus {
        self.0.overview().sync
    }

    /// Its health.
    pub fn health(self) -> Health {
        self.0.overview().health.unwrap_or(Health::Unknown)
    }

    /// Whether an operation is running or about to.
    pub fn is_busy(self) -> bool {
        let phase = self.0.overview().operation.phase;
        self.0.has_operation() || phase.is_some_and(|phase| !phase.has_ended())
    }

    /// Whether its latest operation changed nothing by design.
    pub fn was_dry_run(self) -> bool {
        self.0.overview().operation.is_dry_run
    }

    /// `Manual`, `Auto` or `Auto-Prune`.
    pub fn policy(self) -> &'static str {
        match self.0.outline().automated {
            None => "Manual",
            Some(automated) if automated.enabled == Some(false) => "Manual",
            Some(automated) if automated.prune => "Auto-Prune",
            Some(_) => "Auto",
        }
    }

    /// The revisions that were last compared.
    pub fn compared_revision(self) -> String {
        short_list(&self.0.overview().compared_revisions)
    }

    /// The revisions that run; empty if it has never been synced.
    pub fn running_revision(self) -> String {
        let overview = self.0.overview();
        let extent = if overview.is_partly_deployed {
            " (in part)"
        } else {
            ""
        };
        short_list(&overview.running_revisions) + extent
    }

    /// Its sources.
    pub fn sources(self) -> Vec<Source<'a>> {
        let read = |source: &'a SourceOutline| {
            let repo = RepoUrl::parse(&source.repo_url)
                .map(|url| tandem_source::git::redact(&url.to_string()))
                .unwrap_or_default();
            Source {
                repo,
                path: non_empty_or(source.path.as_deref().unwrap_or_default(), &source.chart),
                target: non_empty_or(&source.target_revision, "HEAD"),
            }
        };
        self.0.outline().sources().iter().map(read).collect()
    }
}
