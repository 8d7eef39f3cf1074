//! What `app diff` last showed of an Application, kept in the user's cache folder so that
//! `app sync` syncs just that.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tandem_manifest::Digest;
use tandem_service::run::cache_dir;
use tenant_model::application::{Application, reviewed};
use tenant_server::api::{
    diff::Diff,
    operations::SyncBody,
    summary::{Summary, short_list},
};

use super::transport::{Client, Path};

/// An older diff binds no sync.
const LIFETIME: Duration = Duration::from_secs(3600);
const FORMAT: u32 = 1;

/// One diff.
#[derive(Serialize, Deserialize)]
pub struct LastDiff {
    format: u32,
    revisions: Vec<String>,
    shown: Option<String>,
    manifests: Digest,
    hold: Digest,
}

fn file(app: &Application) -> Result<PathBuf> {
    Ok(cache_dir("diffs", None)?.join(Digest::of(&app.uid()).to_string()))
}

/// The digest of what is declared and of its destination, as far as a diff shows it. Of a Secret it
/// shows only which keys would change.
fn manifests(app: &Application, diff: &Diff) -> Digest {
    let mut shown = Vec::new();
    for item in &diff.items {
        let secret_changes = item.id.is_secret().then_some(&item.predicted_live_state);
        shown.push((&item.id, &item.target_state, secret_changes));
    }
    let spec = app.raw_spec();
    Digest::of(&(
        shown,
        &spec["destination"],
        &spec["syncPolicy"]["managedNamespaceMetadata"],
    ))
}

impl LastDiff {
    /// Remembers a diff.
    pub fn store(app: &Application, diff: &Diff) -> Result<()> {
        let record = Self {
            format: FORMAT,
            revisions: diff.revisions.clone(),
            shown: diff.shown.clone(),
            manifests: manifests(app, diff),
            hold: reviewed::hold_digest(app),
        };
        let file = file(app)?;
        fs::write(&file, serde_json::to_vec(&record)?)
            .with_context(|| format!("cannot write {}", file.display()))
    }

    /// An Application's recent diff, if there is one.
    pub fn load(app: &Application) -> Option<Self> {
        let file = file(app).ok()?;
        let modified = fs::metadata(&file).ok()?.modified().ok()?;
        let age = modified.elapsed().unwrap_or_default();
        let record: Self = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
        (record.format == FORMAT && age < LIFETIME).then_some(record)
    }

    /// Forgets an Application's diff, once all of it has been synced.
    pub fn forget(app: &Application) {
        if let Ok(file) = file(app) {
            fs::remove_file(file).ok();
        }
    }

    /// Makes `request` sync what was shown, or fails. Newer commits are included only if
    /// they change none of the Application's manifests.
    pub async fn bind(self, client: &Client, path: &Path, request: &mut SyncBody) -> Result<()> {
        let app: Application = client.get(&path.clone().with("refresh", "normal")).await?;
        let name = app.name();
        ensure!(
            reviewed::hold_digest(&app) == self.hold || app.status().hold.is_none(),
            "'{name}' has been rolled back since `app diff`, so nothing was synced; run `app \
             diff` again, and then sync"
        );
        let sources = Summary(&app).sources();
        if sources
            .iter()
            .all(|source| source.target == request.revision)
        {
            request.revision.clear();
        }
        let diff_path = path
            .join("managed-resources")
            .with("revision", &request.revision);
        let now: Diff = client.get(&diff_path).await?;
        ensure!(
            (now.shown.is_some() && now.shown == self.shown)
                || manifests(&app, &now) == self.manifests,
            "the manifests of '{name}' have changed since `app diff` showed {}, so nothing was \
             synced; they are now at {}: run `app diff` again, and then sync",
            short_list(&self.revisions),
            short_list(&now.revisions)
        );
        if request.revision.is_empty() {
            request.shown = Some(now.shown.unwrap_or_default());
        } else {
            request.revision = now.revisions.join(",");
        }
        Ok(())
    }
}
