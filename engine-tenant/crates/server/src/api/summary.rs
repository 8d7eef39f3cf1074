//! The facts about an Application that lists show. They are read in place, so a thousand cost
//! little, and a malformed Application still has a row.

use serde_json::Value;
use tandem_manifest::Object;
use tenant_model::repo_url::RepoUrl;

/// An Application.
#[derive(Clone, Copy)]
pub struct Summary<'a>(pub &'a Object);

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

/// The `revision` or `revisions` in a part of a status, each cut short.
fn revisions(part: &Value) -> String {
    let all = part["revisions"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&part["revision"]])
        .filter_map(Value::as_str);
    short_list(
        &all.filter(|revision| !revision.is_empty())
            .collect::<Vec<_>>(),
    )
}

fn or<'a>(text: &'a str, other: &'a str) -> &'a str {
    if text.is_empty() { other } else { text }
}

impl<'a> Summary<'a> {
    /// Its project.
    pub fn project(self) -> &'a str {
        self.0.text("/spec/project")
    }

    /// Its destination's name or server.
    pub fn cluster(self) -> &'a str {
        or(
            self.0.text("/spec/destination/name"),
            self.0.text("/spec/destination/server"),
        )
    }

    /// The same, short enough for a page.
    pub fn place(self) -> &'a str {
        match self.cluster().trim_start_matches("https://") {
            "kubernetes.default.svc" => "in-cluster",
            other => other,
        }
    }

    /// Its destination's namespace.
    pub fn namespace(self) -> &'a str {
        self.0.text("/spec/destination/namespace")
    }

    /// `Synced`, `OutOfSync` or `Unknown`.
    pub fn sync(self) -> &'a str {
        or(self.0.text("/status/sync/status"), "Unknown")
    }

    /// Its health.
    pub fn health(self) -> &'a str {
        or(self.0.text("/status/health/status"), "Unknown")
    }

    /// Whether an operation is running or about to.
    pub fn is_busy(self) -> bool {
        !self.0.0["operation"].is_null()
            || matches!(
                self.0.text("/status/operationState/phase"),
                "Running" | "Terminating"
            )
    }

    /// Its sync status, unless it is `Syncing` or `Deleting` now.
    pub fn activity(self) -> &'a str {
        match (self.0.is_terminating(), self.is_busy()) {
            (true, _) => "Deleting",
            (_, true) => "Syncing",
            _ => self.sync(),
        }
    }

    /// Whether its latest operation changed nothing by design.
    pub fn was_dry_run(self) -> bool {
        self.0.0["status"]["operationState"]["operation"]["sync"]["dryRun"] == true
    }

    /// `Manual`, `Auto` or `Auto-Prune`.
    pub fn policy(self) -> &'static str {
        match &self.0.0["spec"]["syncPolicy"]["automated"] {
            automated if automated.is_null() || automated["enabled"] == false => "Manual",
            automated if automated["prune"] == true => "Auto-Prune",
            _ => "Auto",
        }
    }

    /// The revisions that were last compared.
    pub fn compared_revision(self) -> String {
        revisions(&self.0.0["status"]["sync"])
    }

    /// The revisions that run; empty if it has never been synced.
    pub fn running_revision(self) -> String {
        let deployed = self.0.0["status"]
            .get("deployed")
            .or(self.0.list("/status/history").last());
        let is_partial = deployed.is_some_and(|deployed| deployed["partial"] == true);
        format!(
            "{}{}",
            deployed.map(revisions).unwrap_or_default(),
            if is_partial { " (in part)" } else { "" }
        )
    }

    /// `Rolled back` or `Pinned`, if a person has synced another revision than Git calls for.
    pub fn hold(self) -> Option<&'static str> {
        let hold = self.0.0["status"].get("hold")?;
        Some(if hold["pinned"] == true {
            "Pinned"
        } else {
            "Rolled back"
        })
    }

    /// Its sources.
    pub fn sources(self) -> Vec<Source<'a>> {
        let listed = match self.0.list("/spec/sources") {
            [] => self.0.0["spec"]
                .get("source")
                .map(std::slice::from_ref)
                .unwrap_or_default(),
            several => several,
        };
        let read = |source: &'a Value| {
            let text = |field: &str| source[field].as_str().unwrap_or_default();
            let repo = RepoUrl::parse(text("repoURL"))
                .map(|url| tandem_source::git::redact(&url.to_string()))
                .unwrap_or_default();
            Source {
                repo,
                path: or(text("path"), text("chart")),
                target: or(text("targetRevision"), "HEAD"),
            }
        };
        listed.iter().map(read).collect()
    }
}
