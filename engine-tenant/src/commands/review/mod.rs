//! `engine-tenant vet`, `render` and `diff`.

mod input;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Context;
use clap::ArgGroup;
use tandem_manifest::{Object, Origin, mask};
use tandem_review::{
    Finding, Findings, Place, Report, Reporting, Severity, count, is_obstacle, stream,
};
use tandem_service::cli::{self, Format, Outcome, Output, print_note};
use tenant_review::{diff, expansion::Expansion, vet};

use self::input::{Input, lookup_note};

/// The report's first line, such as `Checked 3 Applications on 2 clusters`.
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

/// Fails if something could not be fetched or rendered on this machine. What could be checked has
/// been printed by then, but the result is not known.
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
        ensure_complete(expansion.all_findings())?;
        Ok(outcome)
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
        print_incomplete_notes(&expansion);
        let errors: BTreeSet<_> = expansion
            .all_findings()
            .filter(|finding| finding.severity == Severity::Error)
            .map(|finding| &finding.problem)
            .collect();
        if !errors.is_empty() {
            for error in errors {
                print_note(error);
            }
            ensure_complete(expansion.all_findings())?;
            return Ok(Outcome::Findings);
        }
        let mut documents = documents(&expansion);
        if self.show_secrets {
            cli::reveal_credentials();
        } else {
            for document in &mut documents {
                mask::object(&mut document.object);
            }
        }
        match self.output.format.unwrap_or_default() {
            Format::Json => {
                Format::Json.print_objects(documents.iter().map(|document| &document.object))?;
            }
            Format::Yaml => {
                let commented = documents
                    .iter()
                    .map(|document| (document.comment(), &document.object));
                cli::print_masked(&stream::write(commented))?;
            }
        }
        Ok(Outcome::Success)
    }
}

/// Says why the output may lack objects although there is no error.
fn print_incomplete_notes(expansion: &Expansion) {
    if let Some(note) = lookup_note(expansion) {
        print_note(note);
    }
    // A set that serves several teams fails with a warning only, and the output then lacks its
    // Applications.
    for finding in &expansion.findings {
        if finding.severity == Severity::Warning
            && let Some(id) = &finding.problem.object
            && expansion.incomplete.contains(id)
        {
            print_note(&finding.problem);
        }
    }
}

/// One object of `render`'s output.
struct Document<'a> {
    place: Place,
    origin: &'a Origin,
    object: Object,
}

impl Document<'_> {
    fn comment(&self) -> String {
        let Place {
            cluster,
            application,
            ..
        } = &self.place;
        format!(
            "# Cluster {cluster}, Application {application}, {}",
            self.origin
        )
    }
}

/// Every Application's objects, by cluster and Application. They are not masked.
fn documents(expansion: &Expansion) -> Vec<Document<'_>> {
    let mut documents = Vec::new();
    for app in expansion.apps.values() {
        let Some(declaration) = app.declaration() else {
            continue;
        };
        for item in &declaration.items {
            documents.push(Document {
                place: app.place(),
                origin: &item.target.origin,
                object: item.target.object(),
            });
        }
    }
    documents.sort_by(|a, b| a.place.cmp(&b.place));
    documents
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change")
    .args(["base_platform", "checkout"])
    .multiple(true)
    .required(true))]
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
        let input = &self.input;
        let env = input.environment()?;
        let platform = input.platform()?;
        let checkouts = input.checkouts(&platform)?;
        let base_platform = if self.base_platform.is_empty() {
            &platform
        } else {
            &input.read(&self.base_platform)?
        };
        let mut base_checkouts = Vec::new();
        if let Some(revision) = &self.base {
            for checkout in &checkouts {
                base_checkouts.push(checkout.at(revision)?);
            }
        }
        let mut base = Expansion::of(base_platform, &base_checkouts, &env, None).await?;
        let mut head = Expansion::of(&platform, &checkouts, &env, Some(&base)).await?;
        input.check_arguments(Some(&base), &mut head, &checkouts)?;
        vet::check(&mut base);
        let notes = vet::check(&mut head);
        let findings = diff::findings(&base, &head);
        let changes = Some(diff::changes(&base, &head));
        let outcome = self.reporting.finish(Report {
            title: "engine-tenant diff",
            scope: scope("Compared", &head),
            findings,
            changes,
            notes,
        })?;
        ensure_complete(base.all_findings().chain(head.all_findings()))?;
        Ok(outcome)
    }
}
