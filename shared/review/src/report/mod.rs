//! A review's outcome, and the formats in which it is printed.

mod github;
mod markdown;
#[cfg(test)]
mod tests;
mod text;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    io::{self, IsTerminal},
};

use serde_json::{Value, json};
use tandem_manifest::{Code, code, printable};
use tandem_service::cli::{self, Outcome};

use crate::{Action, Changes, Findings, Severity, change, finding};

/// The version of the JSON form.
const VERSION: u32 = 1;
/// How many places or objects are named before the rest are only counted. JSON has them all.
const NAMED: usize = 8;

/// What a command found.
#[derive(Default)]
pub struct Report {
    /// The command, such as `engine-root vet`.
    pub title: &'static str,
    /// What was looked at, such as `Checked 12 objects`.
    pub scope: String,
    /// Errors and warnings.
    pub findings: Findings,
    /// `None` if nothing was compared.
    pub changes: Option<Changes>,
    /// What could not be checked.
    pub notes: BTreeSet<String>,
}

/// The flags of a command that prints a [`Report`].
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Reporting {
    /// Print in this format
    #[arg(
        id = "output",
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "text"
    )]
    format: Format,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Leave out the findings with these codes, which must start with TDM59
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = ignorable)]
    ignore: Vec<Code>,
    /// Exit with 0 if there are only differences
    #[arg(long)]
    allow_changes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// For a terminal
    Text,
    /// For programs
    Json,
    /// The same data as YAML
    Yaml,
    /// For a comment on a pull request
    Markdown,
    /// Annotations, for a GitHub Actions step
    Github,
}

fn ignorable(text: &str) -> Result<Code, &'static str> {
    let mut codes = code::AREAS
        .iter()
        .flat_map(|area| area.codes)
        .map(|(code, _)| *code);
    match codes.find(|code| code.to_string().eq_ignore_ascii_case(text.trim())) {
        Some(code) if finding::may_be_ignored(code) => Ok(code),
        Some(_) => Err("the controller reports this too, so it cannot be ignored"),
        None => Err("expected a code such as TDM5914"),
    }
}

impl Reporting {
    /// Prints the report, and tells how the command ends.
    pub fn finish(&self, mut report: Report) -> io::Result<Outcome> {
        report.findings.ignore(&self.ignore);
        let colour = io::stdout().is_terminal()
            && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        match self.format {
            Format::Text => cli::print(text::write(&report, colour)),
            Format::Json => cli::Format::Json.print(&report.data()),
            Format::Yaml => cli::Format::Yaml.print(&report.data()),
            Format::Markdown => cli::print(markdown::write(&report)),
            Format::Github => cli::print(github::write(&report)),
        }?;
        let differs =
            !self.allow_changes && report.changes.is_some_and(|changes| !changes.is_empty());
        let is_faulted = report.findings.has_errors()
            || (self.strict && report.findings.iter().next().is_some());
        Ok(Outcome::findings_if(differs || is_faulted))
    }
}

impl Report {
    fn change_groups(&self) -> Vec<&change::Group> {
        self.changes
            .as_ref()
            .map(Changes::groups)
            .unwrap_or_default()
    }

    fn severity_counts(&self) -> [(&'static str, usize); 2] {
        let groups = self.findings.groups();
        let total = |severity| {
            groups
                .iter()
                .filter(|group| group.first.severity == severity)
                .count()
        };
        [
            ("error", total(Severity::Error)),
            ("warning", total(Severity::Warning)),
        ]
    }

    fn action_counts(&self) -> [(&'static str, usize); 5] {
        let groups = self.change_groups();
        let total = |action| {
            groups
                .iter()
                .filter(|group| group.action == action)
                .map(|group| group.count)
                .sum()
        };
        Action::ALL.map(|action| (action.word(), total(action)))
    }

    /// One sentence with all the totals.
    fn summary(&self) -> String {
        let actions = self
            .action_counts()
            .into_iter()
            .filter(|(_, total)| *total > 0);
        let mut parts: Vec<_> = actions
            .map(|(word, total)| format!("{total} to {word}"))
            .collect();
        // What has an error was not compared.
        if parts.is_empty() && self.changes.is_some() && !self.findings.has_errors() {
            parts.push("no changes".into());
        }
        let faults = self
            .severity_counts()
            .into_iter()
            .filter(|(_, total)| *total > 0);
        parts.extend(faults.map(|(word, total)| count(total, word)));
        if parts.is_empty() {
            parts.push("no findings".into());
        }
        printable(&format!("{}: {}.", self.scope, parts.join(", "))).into_owned()
    }

    fn data(&self) -> Value {
        let faults = self
            .severity_counts()
            .map(|(word, total)| (format!("{word}s"), total));
        let mut summary = BTreeMap::from(faults);
        let mut data =
            json!({"version": VERSION, "findings": self.findings.groups(), "notes": self.notes});
        if self.changes.is_some() {
            summary.extend(
                self.action_counts()
                    .map(|(word, total)| (word.into(), total)),
            );
            data["changes"] = json!(self.change_groups());
        }
        data["summary"] = json!(summary);
        data
    }
}

/// A number with its noun, such as `2 clusters`.
pub fn count(total: usize, noun: &str) -> String {
    format!("{total} {noun}{}", if total == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn listed(names: BTreeSet<String>) -> String {
    abridged(names.into_iter()).join(", ")
}

fn abridged(all: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = (all.len() > NAMED).then(|| format!("and {} more", all.len() - NAMED));
    all.take(NAMED)
        .chain(more)
        .map(|line| printable(&line).into_owned())
        .collect()
}

impl finding::Group<'_> {
    fn severity(&self) -> &'static str {
        match self.first.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        }
    }

    /// The repository and the places; empty if there is nothing to say.
    fn whereabouts(&self) -> String {
        let places = abridged(self.places.iter().map(|place| place.words())).join(", ");
        let times = if self.places.len() > 1 {
            format!("{} times: ", self.places.len())
        } else {
            String::new()
        };
        let repository = self
            .first
            .repository
            .as_ref()
            .map(|url| format!("from {}", printable(url)));
        let parts = repository
            .into_iter()
            .chain([times + &places])
            .filter(|part| !part.is_empty());
        parts.collect::<Vec<_>>().join("; ")
    }
}

impl change::Group {
    fn heading(&self) -> String {
        let subject = match (self.objects.first(), self.count) {
            (Some(only), 1) => only.words(),
            (Some(first), total) if self.objects.iter().all(|other| other.id == first.id) => {
                format!("{}, {total} times", first.id)
            }
            (Some(first), total) => format!("{} and {} more alike", first.id, total - 1),
            (None, _) => String::new(),
        };
        let reason = if self.reason.is_empty() {
            String::new()
        } else {
            format!(": {}", self.reason)
        };
        printable(&format!("{} {subject}{reason}", self.action.word())).into_owned()
    }

    /// The objects, if there are several.
    fn members(&self) -> Vec<String> {
        if self.count == 1 {
            Vec::new()
        } else {
            abridged(self.objects.iter().map(change::Subject::words))
        }
    }
}

impl change::Subject {
    fn words(&self) -> String {
        let origin = self
            .origin
            .as_ref()
            .map(|origin| format!("({origin})"))
            .unwrap_or_default();
        let parts = [self.id.to_string(), self.place.words(), origin];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    }
}
