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
    /// What was checked, such as `Checked 12 objects`.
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
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = parse_ignorable_code)]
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

#[derive(Debug, thiserror::Error)]
enum IgnoreError {
    #[error("the controller reports this too, so it cannot be ignored")]
    NotIgnorable,
    #[error("expected a code such as TDM5914")]
    UnknownCode,
}

fn parse_ignorable_code(text: &str) -> Result<Code, IgnoreError> {
    let mut codes = code::AREAS
        .iter()
        .flat_map(|area| area.codes)
        .map(|(code, _)| *code);
    match codes.find(|code| code.to_string().eq_ignore_ascii_case(text.trim())) {
        Some(code) if finding::may_be_ignored(code) => Ok(code),
        Some(_) => Err(IgnoreError::NotIgnorable),
        None => Err(IgnoreError::UnknownCode),
    }
}

impl Reporting {
    /// Prints the report, and returns the command's outcome.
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
        let has_findings = report.findings.has_errors()
            || (self.strict && report.findings.iter().next().is_some());
        Ok(Outcome::findings_if(differs || has_findings))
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
        let mut parts = Vec::new();
        for (action, total) in self.action_counts() {
            if total > 0 {
                parts.push(format!("{total} to {action}"));
            }
        }
        // What has an error, or could not be read, was not compared.
        let is_complete = !self.findings.has_errors()
            && self
                .findings
                .iter()
                .all(|it| ![code::BROKEN_BASE, code::NOT_FOLLOWED].contains(&it.problem.code));
        if parts.is_empty() && self.changes.is_some() && is_complete {
            parts.push("no changes".into());
        }
        for (severity, total) in self.severity_counts() {
            if total > 0 {
                parts.push(count(total, severity));
            }
        }
        if parts.is_empty() {
            parts.push("no findings".into());
        }
        printable(&format!("{}: {}.", self.scope, parts.join(", "))).into_owned()
    }

    fn data(&self) -> Value {
        let mut summary = BTreeMap::new();
        for (severity, total) in self.severity_counts() {
            summary.insert(format!("{severity}s"), total);
        }
        let mut data =
            json!({"version": VERSION, "findings": self.findings.groups(), "notes": self.notes});
        if self.changes.is_some() {
            for (action, total) in self.action_counts() {
                summary.insert(action.into(), total);
            }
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
    let total = all.len();
    let mut lines: Vec<_> = all
        .take(NAMED)
        .map(|line| printable(&line).into_owned())
        .collect();
    if total > NAMED {
        lines.push(format!("and {} more", total - NAMED));
    }
    lines
}

impl finding::Group<'_> {
    fn severity(&self) -> &'static str {
        match self.first.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        }
    }

    /// The repository and the places; empty if there is nothing to say.
    fn location(&self) -> String {
        let mut parts = Vec::new();
        if let Some(url) = &self.first.repository {
            parts.push(format!("from {}", printable(url)));
        }
        let places = abridged(self.places.iter().map(|place| place.describe())).join(", ");
        if self.places.len() > 1 {
            parts.push(format!("{} times: {places}", self.places.len()));
        } else if !places.is_empty() {
            parts.push(places);
        }
        parts.join("; ")
    }
}

impl change::Group {
    fn heading(&self) -> String {
        let subject = match (self.objects.first(), self.count) {
            (Some(only), 1) => only.describe(),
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
            abridged(self.objects.iter().map(change::Subject::describe))
        }
    }
}

impl change::Subject {
    fn describe(&self) -> String {
        let mut parts = vec![self.id.to_string(), self.place.describe()];
        if let Some(origin) = &self.origin {
            parts.push(format!("({origin})"));
        }
        parts.retain(|part| !part.is_empty());
        parts.join(" ")
    }
}
