//! What `app diff` last showed of an Application, kept in the user's cache folder so that `app sync` syncs just that.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tandem_manifest::{Digest, Object};
use tandem_service::run::cache_dir;

use super::transport::{Client, Path};
use crate::api::{
    diff::Diff,
    operations::Sync,
    summary::{Summary, short},
};

/// An older diff binds no sync.
const LIFETIME: Duration = Duration::from_secs(3600);
const FORMAT: u32 = 1;

/// One diff.
#[derive(Serialize, Deserialize)]
pub struct LastDiff {
    format: u32,
    /// The value of `--revision`; empty if that was the source's own.
    asked: String,
    revisions: Vec<String>,
    shown: Option<String>,
    manifests: Digest,
}

fn file(app: &Object) -> Result<PathBuf> {
    Ok(cache_dir("diffs", None)?.join(Digest::of(&app.uid()).to_string()))
}

/// A value of `--revision`, or nothing if the source follows that anyway.
fn other_revision<'a>(app: &Object, asked: &'a str) -> &'a str {
    if Summary(app).sources().iter().all(|source| source.target == asked) { "" } else { asked }
}

/// Stands for what is declared, as far as a diff shows it. Of a Secret it shows only which keys would change.
fn manifests(diff: &Diff) -> Digest {
    let items = diff.items.iter();
    let shown = items.map(|it| (&it.id, &it.target_state, it.id.is_secret().then_some(&it.predicted_live_state)));
    Digest::of(&shown.collect::<Vec<_>>())
}

impl LastDiff {
    /// Remembers a diff that was made with `--revision` set to `asked`.
    pub fn store(app: &Object, asked: &str, diff: &Diff) -> Result<()> {
        let record = Self {
            format: FORMAT,
            asked: other_revision(app, asked).into(),
            revisions: diff.revisions.clone(),
            shown: diff.shown.clone(),
            manifests: manifests(diff),
        };
        let file = file(app)?;
        fs::write(&file, serde_json::to_vec(&record)?).with_context(|| format!("cannot write {}", file.display()))
    }

    /// The recent diff that a sync with `--revision` set to `asked` follows, if there is one.
    pub fn load(app: &Object, asked: &str) -> Option<Self> {
        let file = file(app).ok()?;
        let age = fs::metadata(&file).ok()?.modified().ok()?.elapsed().unwrap_or_default();
        let record: Self = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
        (record.format == FORMAT && age < LIFETIME && record.asked == other_revision(app, asked)).then_some(record)
    }

    /// Forgets an Application's diff, once a sync has followed it.
    pub fn forget(app: &Object) {
        if let Ok(file) = file(app) {
            fs::remove_file(file).ok();
        }
    }

    /// Makes `request` sync what was shown. Commits since then may come along only if they change none of the
    /// Application's manifests.
    pub async fn bind(self, client: &Client, path: &Path, request: &mut Sync) -> Result<()> {
        if !self.asked.is_empty() {
            request.revision = self.revisions.join(",");
            return Ok(());
        }
        let app: Object = client.get(&path.clone().with("refresh", "normal")).await?;
        let now: Diff = client.get(&path.join("managed-resources")).await?;
        let names = |revisions: &[String]| revisions.iter().map(|it| short(it)).collect::<Vec<_>>().join(", ");
        ensure!(
            (now.shown.is_some() && now.shown == self.shown) || manifests(&now) == self.manifests,
            "the manifests of '{}' have changed since `app diff` showed {}, so nothing was synced; Git is now at {}: \
             run `app diff` again, and then sync",
            app.name(),
            names(&self.revisions),
            names(&now.revisions)
        );
        (request.revision, request.shown) = (String::new(), Some(now.shown.unwrap_or_default()));
        Ok(())
    }
}
