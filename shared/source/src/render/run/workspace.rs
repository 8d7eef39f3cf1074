//! One job's private folder, with its files as the program will see them.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use tandem_manifest::{Problem, code};
use tempfile::TempDir;

use super::Job;
use crate::{
    blocking,
    render::{
        paths::join,
        templates::{Answers, ChartInfo, HELPER_FILE, Mode, Templates},
    },
};

/// The folder is deleted when this is dropped.
pub(super) struct Workspace {
    pub job: Arc<Job>,
    /// `None` for a job with no chart.
    pub templates: Option<Templates>,
    folder: TempDir,
}

impl Workspace {
    /// The folder's name cannot be guessed, which keeps runs apart even with no Landlock. This call
    /// blocks.
    pub fn create(job: Arc<Job>, scratch: &Path, mode: Mode) -> Result<Self, Problem> {
        let mut builder = tempfile::Builder::new();
        builder
            .prefix("render-")
            .rand_bytes(24)
            .permissions(fs::Permissions::from_mode(0o700));
        let created =
            fs::create_dir_all(scratch).and_then(|()| builder.tempdir_in(scratch.canonicalize()?));
        let folder = created.map_err(|error| {
            Problem::new(
                code::RENDERER_UNAVAILABLE,
                format!("cannot make a folder in {}: {error}", scratch.display()),
            )
        })?;
        let templates = if job.charts.is_empty() {
            None
        } else {
            Some(Templates::of(&job, mode)?)
        };
        job.files
            .write(folder.path(), |path, bytes| match &templates {
                Some(templates) => templates.rewrite(path, bytes),
                None => Ok(bytes),
            })?;
        Ok(Self {
            job,
            templates,
            folder,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn charts(&self) -> Option<ChartInfo> {
        self.templates.as_ref().map(|templates| templates.charts)
    }

    /// Puts the answers where the next run's charts find them.
    pub async fn write_answers(&self, answers: &Answers) -> Result<(), Problem> {
        let Some(templates) = self
            .templates
            .as_ref()
            .filter(|templates| !templates.are_untouched())
        else {
            return Ok(());
        };
        let helper = templates.helper(answers)?;
        let files: Vec<_> = self
            .job
            .charts
            .iter()
            .map(|chart| self.path().join(join(chart, HELPER_FILE)))
            .collect();
        let write = move |file: &Path| {
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(file, &helper)
        };
        blocking(move || files.iter().try_for_each(|file| write(file)))
            .await
            .map_err(|error| {
                Problem::new(
                    code::RENDER_FAILED,
                    format!("cannot write {HELPER_FILE}: {error}"),
                )
            })
    }
}
