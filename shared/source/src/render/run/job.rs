//! What a program is to run on, and how its output and its failures read.

use std::{io::ErrorKind, path::Path, sync::Arc};

use tandem_manifest::{
    Manifest, Origin, Problem, code,
    read::{self, Reader},
};

use super::{Files, MAX_OUTPUT_BYTES, Output, REPOSITORY, complaint::Complaint, process::Failure};
use crate::{
    blocking,
    render::{
        Rendered, Settings, SourceType, invalid_option,
        paths::{join, origin},
    },
};

/// How much of a program's error is read for a message.
const MAX_COMPLAINT_BYTES: usize = 16 << 10;

/// Whether a file only tells about a chart's values, in words that an error may use too.
fn is_description(path: &str) -> bool {
    ["Chart.yaml", ".md", "NOTES.txt", ".schema.json"]
        .iter()
        .any(|ending| path.ends_with(ending))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Helm,
    Kustomize,
    /// Kustomize, which may run Helm. It hands Helm whatever arguments a kustomization gives it.
    KustomizeWithHelm,
}

/// Everything that decides a render's result.
pub struct Job {
    pub program: Program,
    /// The arguments of each run. The last one prints the manifests.
    pub steps: Vec<Vec<String>>,
    pub files: Files,
    /// The folders in the run of the charts that Helm is given.
    pub charts: Vec<String>,
    /// How many APIs the arguments name.
    pub served_apis: usize,
    /// The source's folder in its tree.
    pub folder: String,
    /// Whether the input is the platform team's own.
    pub trusted: bool,
}

impl Job {
    fn name(&self) -> &'static str {
        if self.program == Program::Helm {
            "helm"
        } else {
            "kustomize"
        }
    }

    pub(super) fn placed(&self, problem: Problem) -> Problem {
        if problem.origin.is_some() {
            problem
        } else {
            problem.at(origin(&self.folder))
        }
    }

    pub(super) async fn read(self: Arc<Self>, output: Output) -> Result<Rendered, Vec<Problem>> {
        let source_type = if self.program == Program::Helm {
            SourceType::Helm
        } else {
            SourceType::Kustomize
        };
        let charts = output.charts;
        Ok(Rendered {
            manifests: blocking(move || self.manifests(&output.bytes)).await?,
            source_type,
            charts,
        })
    }

    pub(super) fn explain(&self, failure: Failure, folder: &Path, settings: &Settings) -> Problem {
        let name = self.name();
        let past = |limit: String| {
            Problem::new(
                code::RENDER_LIMIT,
                format!("{name} {limit}; split the source, or mend its loop"),
            )
        };
        match failure {
            Failure::Time => past(format!("ran for over {:?}", settings.timeout)),
            Failure::Memory => past(format!(
                "used over {} MiB of memory",
                settings.memory_bytes >> 20
            )),
            Failure::Output => past(format!("printed over {} MiB", MAX_OUTPUT_BYTES >> 20)),
            Failure::Start(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ArgumentListTooLong | ErrorKind::InvalidInput
                ) =>
            {
                invalid_option(
                    "a parameter is too long, or holds a NUL character; move it to a value file",
                )
            }
            Failure::Start(error) => Problem::new(
                code::RENDERER_UNAVAILABLE,
                format!(
                    "{name} cannot be started: {error}; it must be the program itself, not a \
                     script around it"
                ),
            ),
            Failure::Exit(said) => {
                let said = &said[..said.floor_char_boundary(MAX_COMPLAINT_BYTES)];
                let said = said
                    .replace(&format!("{}/", folder.display()), "")
                    .replace(&format!("{REPOSITORY}/"), "");
                let mut complaint = Complaint::new(&said);
                for (_, bytes) in self
                    .files
                    .contents()
                    .flatten()
                    .filter(|(path, _)| !is_description(path))
                {
                    complaint.learn(str::from_utf8(&bytes).unwrap_or_default());
                }
                let settings = self
                    .steps
                    .iter()
                    .flatten()
                    .filter(|argument| argument.starts_with("--set"));
                for (name, value) in
                    settings.filter_map(|argument| argument.split_once('=')?.1.split_once('='))
                {
                    complaint.learn(&format!("{name}: {}", value.replace("\\,", ",")));
                }
                let offline = said.contains("socket: operation not permitted");
                let hint = if offline {
                    "; it has no network, so commit that file (or set skipSchemaValidation)"
                } else {
                    ""
                };
                Problem::new(
                    code::RENDER_FAILED,
                    format!("{name} failed: {}{hint}", complaint.finish()),
                )
            }
        }
    }

    /// Reads the output. Its lines mean nothing to users, so a place is the template that Helm
    /// names, or the source.
    fn manifests(&self, output: &[u8]) -> Result<Vec<Manifest>, Vec<Problem>> {
        let lines = output.split(|&byte| byte == b'\n').zip(1u32..);
        let templates: Vec<_> = lines
            .filter_map(|(text, line)| {
                Some((
                    line,
                    str::from_utf8(text.strip_prefix(b"# Source: ")?).ok()?,
                ))
            })
            .map(|(line, path)| {
                (
                    line,
                    origin(&join(
                        &self.folder,
                        path.split_once('/').map_or(path, |(_, rest)| rest),
                    )),
                )
            })
            .collect();
        let place = |found: &Origin| {
            let before = &templates[..templates.partition_point(|(line, _)| *line <= found.line)];
            before
                .last()
                .map_or_else(|| origin(&self.folder), |(_, template)| template.clone())
        };
        let options = if self.trusted {
            read::Options::default()
        } else {
            read::Options::APPLICATION
        };
        let mut reader = Reader::new(read::Options {
            skip_foreign: false,
            ..options
        });
        reader.add(self.name(), output);
        match reader.finish() {
            Ok(manifests) => Ok(manifests
                .into_iter()
                .map(|one| Manifest {
                    origin: place(&one.origin),
                    ..one
                })
                .collect()),
            Err(problems) => {
                let reworded = |problem: Problem| Problem {
                    origin: problem.origin.as_ref().map(place),
                    message: format!("in the output of {}, {}", self.name(), problem.message),
                    ..problem
                };
                Err(problems.into_iter().map(reworded).collect())
            }
        }
    }
}
