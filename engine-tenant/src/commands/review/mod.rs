//! `engine-tenant vet`, `render` and `diff`.

mod input;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Context;
use clap::ArgGroup;
use tandem_manifest::mask;
use tandem_review::{Finding, Findings, Report, Reporting, Severity, count, is_obstacle, stream};
use tandem_service::cli::{self, Format, Outcome, Output, print_note};
use tenant_review::{diff, expansion::Expansion, vet};

use super::review::input::{Input, lookup_note};

fn scope(verb: &str, expansion: &Expansion) -> String {
    let clusters: BTreeSet<_> = expansion
        .apps
        .values()
        .filter_map(|app| Some(&app.cluster.as_ref()?.server))
        .collect();
    format!(
        "{verb} {} on {}",
        count(expansion.apps.len(), "Application"),
        count(clusters.len(), "cluster")
    )
}

/// What could be checked has been printed, but the verdict is open.
fn ensure_complete<'a>(mut findings: impl Iterator<Item = &'a Finding>) -> anyhow::Result<()> {
    match findings
        .find(|finding| finding.severity == Severity::Error && is_obstacle(&finding.problem))
    {
        Some(obstacle) => {
            Err(obstacle.problem.clone()).context("could not render every Application")
        }
        None => Ok(()),
    }
}

#[derive(clap::Args)]
pub struct Vet {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    reporting: Reporting,
}

impl Vet {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let mut expansion = self.input.expand().await?;
        let notes = vet::check(&mut expansion);
        let mut findings = Findings::default();
        findings.extend(expansion.all_findings().cloned());
        let report = Report {
            title: "engine-tenant vet",
            scope: scope("Checked", &expansion),
            findings,
            changes: None,
            notes,
        };
        let outcome = self.reporting.finish(report)?;
        ensure_complete(expansion.all_findings()).map(|()| outcome)
    }
}

#[derive(clap::Args)]
pub struct Render {
    #[command(flatten)]
    input: Input,
    /// Print Secrets' values rather than mask them
    #[arg(long)]
    show_secrets: bool,
    #[command(flatten)]
    output: Output,
}

impl Render {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let expansion = self.input.expand().await?;
        lookup_note(&expansion).into_iter().for_each(print_note);
        let errors = expansion
            .all_findings()
            .filter(|finding| finding.severity == Severity::Error);
        let errors: BTreeSet<_> = errors.map(|finding| &finding.problem).collect();
        // A set that serves several teams fails with a warning only, and the output then lacks its
        // Applications.
        let gaps = expansion.findings.iter().filter(|it| {
            it.problem
                .object
                .as_ref()
                .is_some_and(|id| expansion.incomplete.contains(id))
        });
        gaps.filter(|it| it.severity == Severity::Warning)
            .for_each(|it| print_note(&it.problem));
        if !errors.is_empty() {
            errors.into_iter().for_each(print_note);
            return ensure_complete(expansion.all_findings()).map(|()| Outcome::Findings);
        }
        let mut documents = Vec::new();
        for app in expansion.apps.values() {
            for target in app
                .declaration
                .iter()
                .flat_map(|it| &it.items)
                .map(|item| &item.target)
            {
                let mut object = target.object();
                if !self.show_secrets {
                    mask::object(&mut object);
                }
                documents.push((app.place(), &target.origin, object));
            }
        }
        documents.sort_by(|a, b| a.0.cmp(&b.0));
        if self.show_secrets {
            cli::reveal_credentials();
        }
        match self.output.format.unwrap_or_default() {
            Format::Json => Format::Json.print_objects(documents.iter().map(|(.., object)| object)),
            Format::Yaml => cli::print_masked(&stream::write(documents.iter().map(
                |(place, origin, object)| {
                    (
                        format!(
                            "# Cluster {}, Application {}, {origin}",
                            place.cluster, place.application
                        ),
                        object,
                    )
                },
            ))),
        }?;
        Ok(Outcome::Success)
    }
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").args(["base_platform", "checkout"]).multiple(true).required(true))]
pub struct Diff {
    #[command(flatten)]
    input: Input,
    /// The platform before the change, given as for --platform [default: the same]
    #[arg(long, value_name = "FILE")]
    base_platform: Vec<PathBuf>,
    /// The revision of each --checkout to compare with [default: what the Applications name,
    /// fetched]
    #[arg(long, value_name = "REV", requires = "checkout")]
    base: Option<String>,
    #[command(flatten)]
    reporting: Reporting,
}

impl Diff {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let Self {
            input,
            base_platform,
            base,
            reporting,
        } = self;
        let means = input.means()?;
        let platform = input.platform()?;
        let checkouts = input.checkouts(&platform)?;
        let earlier = (!base_platform.is_empty())
            .then(|| input.read(&base_platform))
            .transpose()?;
        let revisions = base
            .iter()
            .flat_map(|revision| checkouts.iter().map(|checkout| checkout.at(revision)));
        let revisions = revisions.collect::<Result<Vec<_>, _>>()?;
        let mut base = Expansion::of(
            earlier.as_ref().unwrap_or(&platform),
            &revisions,
            &means,
            None,
        )
        .await?;
        let mut head = Expansion::of(&platform, &checkouts, &means, Some(&base)).await?;
        input.account(Some(&base), &mut head, &checkouts)?;
        vet::check(&mut base);
        let notes = vet::check(&mut head);
        let findings = diff::findings(&base, &head);
        let changes = Some(diff::changes(&base, &head));
        let outcome = reporting.finish(Report {
            title: "engine-tenant diff",
            scope: scope("Compared", &head),
            findings,
            changes,
            notes,
        })?;
        ensure_complete(base.all_findings().chain(head.all_findings())).map(|()| outcome)
    }
}
