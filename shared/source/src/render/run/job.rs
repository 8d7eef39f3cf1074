//! The inputs of a render, and how its output and its failures are interpreted.

use std::{io::ErrorKind, path::Path, sync::Arc};

use tandem_manifest::{
    Manifest, Origin, Problem, code,
    read::{self, Reader},
};

use super::{
    Files, MAX_OUTPUT_BYTES, Output, REPOSITORY, error_message::ErrorMessage, process::Failure,
};
use crate::{
    blocking,
    render::{
        Rendered, Settings, SourceType, invalid_option,
        kustomize::releases,
        paths::{join, origin},
    },
};

/// How much of a program's error is read for a message.
const MAX_STDERR_BYTES: usize = 16 << 10;

/// Whether a file only describes a chart's values, in words that an error may use too.
fn is_description(path: &str) -> bool {
    ["Chart.yaml", ".md", "NOTES.txt", ".schema.json"]
        .iter()
        .any(|ending| path.ends_with(ending))
}

/// Matches Go's message for a socket that the sandbox denied.
fn is_blocked_network_access(stderr: &str) -> bool {
    stderr.contains("socket: operation not permitted")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Helm,
    Kustomize,
    /// Kustomize, which may run Helm. It hands Helm whatever arguments a kustomization gives it.
    KustomizeWithHelm,
}

/// Who controls a job's input.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Trust {
    /// The platform team.
    Platform,
    /// A tenant, whose input is untrusted.
    Tenant,
}

/// Whether the objects of a kustomization's charts are annotated with their release.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Releases {
    Unmarked,
    /// The kustomization itself asks for origin annotations, so they stay.
    Mark,
    MarkAndRemoveOrigins,
}

/// Everything that decides a render's result.
pub struct Job {
    pub program: Program,
    /// The arguments of each run. The last one prints the manifests.
    pub steps: Vec<Vec<String>>,
    pub files: Files,
    /// The folders of the charts that Helm is given, in the run's workspace.
    pub charts: Vec<String>,
    /// How many APIs the arguments name.
    pub served_apis: usize,
    /// The source's folder in its tree.
    pub folder: String,
    pub trust: Trust,
    pub releases: Releases,
}

impl Job {
    fn name(&self) -> &'static str {
        if self.program == Program::Helm {
            "helm"
        } else {
            "kustomize"
        }
    }

    pub(super) async fn read(self: Arc<Self>, output: Output) -> Result<Rendered, Vec<Problem>> {
        let source_type = if self.program == Program::Helm {
            SourceType::Helm
        } else {
            SourceType::Kustomize
        };
        let charts = output.charts;
        let marking = self.releases;
        let mut manifests = blocking(move || self.manifests(&output.bytes)).await?;
        if marking != Releases::Unmarked {
            releases::mark(&mut manifests);
        }
        if marking == Releases::MarkAndRemoveOrigins {
            releases::remove_origins(&mut manifests);
        }
        Ok(Rendered {
            manifests,
            source_type,
            charts,
        })
    }

    /// The problem to report for a failed run in the workspace `folder`. This call blocks.
    pub(super) fn explain(&self, failure: Failure, folder: &Path, settings: &Settings) -> Problem {
        let name = self.name();
        let over_limit = |limit: String| {
            Problem::new(
                code::RENDER_LIMIT,
                format!("{name} {limit}; split the source, or fix its loop"),
            )
        };
        match failure {
            Failure::Time => over_limit(format!("ran for over {:?}", settings.timeout)),
            Failure::Memory => over_limit(format!(
                "used over {} MiB of memory",
                settings.memory_bytes >> 20
            )),
            Failure::Output => over_limit(format!("printed over {} MiB", MAX_OUTPUT_BYTES >> 20)),
            Failure::Start(error) => match error.kind() {
                ErrorKind::ArgumentListTooLong | ErrorKind::InvalidInput => invalid_option(
                    "a parameter is too long, or holds a NUL character; move it to a value file",
                ),
                // Confinement has failed, and the error says why.
                ErrorKind::Other => Problem::new(
                    code::RENDERER_UNAVAILABLE,
                    format!("{name} cannot be started: {error}"),
                ),
                _ => Problem::new(
                    code::RENDERER_UNAVAILABLE,
                    format!(
                        "{name} cannot be started: {error}; it must be the program itself, not a \
                         script around it"
                    ),
                ),
            },
            Failure::Exit(stderr) => self.explain_exit(&stderr, folder),
        }
    }

    /// Quotes the program's error, with the secret-looking values of its inputs redacted.
    fn explain_exit(&self, stderr: &str, folder: &Path) -> Problem {
        let stderr = stderr[..stderr.floor_char_boundary(MAX_STDERR_BYTES)]
            .replace(&format!("{}/", folder.display()), "")
            .replace(&format!("{REPOSITORY}/"), "");
        let mut message = ErrorMessage::new(&stderr);
        for (path, bytes) in self.files.contents().flatten() {
            if !is_description(path) {
                message.scan_input(str::from_utf8(&bytes).unwrap_or_default());
            }
        }
        for argument in self.steps.iter().flatten() {
            if argument.starts_with("--set")
                && let Some((_, parameter)) = argument.split_once('=')
                && let Some((name, value)) = parameter.split_once('=')
            {
                message.scan_input(&format!("{name}: {}", value.replace("\\,", ",")));
            }
        }
        let hint = if is_blocked_network_access(&stderr) {
            "; it has no network, so commit that file (or set skipSchemaValidation)"
        } else {
            ""
        };
        Problem::new(
            code::RENDER_FAILED,
            format!("{} failed: {}{hint}", self.name(), message.finish()),
        )
    }

    /// The template that each part of Helm's output came from, by the line on which that part
    /// starts.
    fn templates(&self, output: &[u8]) -> Vec<(u32, Origin)> {
        let mut templates = Vec::new();
        for (text, line) in output.split(|&byte| byte == b'\n').zip(1u32..) {
            if let Some(path) = text.strip_prefix(b"# Source: ")
                && let Ok(path) = str::from_utf8(path)
            {
                // The path starts with the chart's name.
                let in_chart = path.split_once('/').map_or(path, |(_, rest)| rest);
                templates.push((line, origin(&join(&self.folder, in_chart))));
            }
        }
        templates
    }

    /// Parses the output. Its line numbers mean nothing to users, so each location is the template
    /// that Helm names, or else the source's folder.
    fn manifests(&self, output: &[u8]) -> Result<Vec<Manifest>, Vec<Problem>> {
        let templates = self.templates(output);
        let source_origin = |found: &Origin| {
            let before = &templates[..templates.partition_point(|(line, _)| *line <= found.line)];
            before
                .last()
                .map_or_else(|| origin(&self.folder), |(_, template)| template.clone())
        };
        let options = match self.trust {
            Trust::Platform => read::Options::default(),
            Trust::Tenant => read::Options::APPLICATION,
        };
        let mut reader = Reader::new(read::Options {
            skip_unrelated: false,
            ..options
        });
        reader.add(self.name(), output);
        match reader.finish() {
            Ok(manifests) => Ok(manifests
                .into_iter()
                .map(|manifest| Manifest {
                    origin: source_origin(&manifest.origin),
                    ..manifest
                })
                .collect()),
            Err(problems) => {
                let reworded = |problem: Problem| Problem {
                    origin: problem.origin.as_ref().map(source_origin),
                    message: format!("in the output of {}, {}", self.name(), problem.message),
                    ..problem
                };
                Err(problems.into_iter().map(reworded).collect())
            }
        }
    }
}
