//! Fetches and renders an Application's sources.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value};
use tandem_manifest::{Manifest, Problem};
use tandem_review::Finding;
use tandem_source::render::Capabilities;
use tenant_model::application::status::SourceType;
use tenant_state::source::{self, SourceReader};

use super::{Admission, App};
use crate::entry::Files;

impl App {
    /// `None` if it is not admitted, or if fetching or rendering fails. A failure is added to the
    /// findings.
    pub(crate) async fn render(
        &mut self,
        reader: &SourceReader,
        capabilities: &Arc<Capabilities>,
        max_age: Duration,
    ) -> Option<Vec<Manifest>> {
        match self.try_render(reader, capabilities, max_age).await {
            Ok(manifests) => manifests,
            Err(problems) => {
                self.report(problems, Finding::error);
                None
            }
        }
    }

    async fn try_render(
        &mut self,
        reader: &SourceReader,
        capabilities: &Arc<Capabilities>,
        max_age: Duration,
    ) -> Result<Option<Vec<Manifest>>, Vec<Problem>> {
        let Some(Admission {
            settings, project, ..
        }) = &self.admission
        else {
            return Ok(None);
        };
        let sources = source::parse(&settings.spec.from, project)?;
        let resolved = reader.resolve(&sources, project, &[], max_age).await?;
        let app = source::App {
            name: self.owner.name(),
            namespace: &settings.spec.destination.namespace,
            capabilities,
        };
        let rendered = reader.render(&resolved, &app).await;
        // Errors are located in these too.
        self.files = resolved
            .trees()
            .map(|(url, tree)| Files {
                url: url.map(ToString::to_string),
                tree,
            })
            .collect();
        let rendered = rendered?;

        let mut warnings = rendered.warnings;
        let sources = settings.spec.from.list().iter().zip(&self.files);
        for ((source, files), source_type) in sources.zip(&rendered.types) {
            if *source_type == SourceType::Directory {
                warnings.extend(overlooked_files(source, files));
            }
        }
        self.report(warnings, Finding::warning);
        self.uses_lookup = rendered.charts.is_some_and(|charts| charts.use_lookup);
        Ok(Some(rendered.manifests))
    }
}

/// Warnings about the files that a directory source does not read, but was probably meant to.
fn overlooked_files(source: &Map<String, Value>, files: &Files) -> Vec<Problem> {
    let path = source
        .get("path")
        .and_then(Value::as_str)
        .unwrap_or_default();
    let segments: Vec<_> = path
        .split('/')
        .filter(|name| !matches!(*name, "" | "."))
        .collect();
    if segments.contains(&"..") {
        return Vec::new();
    }
    let recurse = source
        .get("directory")
        .is_some_and(|options| options["recurse"] == true);
    tandem_review::overlooked(&*files.tree, &segments.join("/"), recurse)
}
