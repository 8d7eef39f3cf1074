//! A report for a terminal. The findings come last, so that they are still on screen.

use tandem_manifest::printable;

use super::Report;
use crate::{Action, Severity};

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const CYAN: &str = "36";

pub fn write(report: &Report, colour: bool) -> String {
    let paint = |style: &str, text: &str| {
        if colour && !style.is_empty() {
            format!("\u{1b}[{style}m{text}\u{1b}[0m")
        } else {
            text.to_owned()
        }
    };
    let mut lines = Vec::new();
    for group in report.change_groups() {
        let hue = match group.action {
            Action::Delete | Action::Hold => RED,
            Action::Release | Action::Update => YELLOW,
            Action::Create => GREEN,
        };
        lines.push(paint(&format!("{BOLD};{hue}"), &group.heading()));
        for member in group.members() {
            lines.push(paint(DIM, &format!("  {member}")));
        }
        lines.extend(group.diff.lines().map(|line| paint(style_of(line), line)));
        lines.push(String::new());
    }
    for group in report.findings.groups() {
        let hue = if group.first.severity == Severity::Error {
            RED
        } else {
            YELLOW
        };
        lines.push(format!(
            "{}: {}",
            paint(&format!("{BOLD};{hue}"), group.severity()),
            group.first.problem
        ));
        let location = group.location();
        if !location.is_empty() {
            lines.push(paint(DIM, &format!("  {location}")));
        }
    }
    for note in &report.notes {
        lines.push(format!("{}: {}", paint(CYAN, "note"), printable(note)));
    }
    lines.push(paint(BOLD, &report.summary()));
    lines.join("\n") + "\n"
}

fn style_of(diff_line: &str) -> &'static str {
    match diff_line.chars().next() {
        Some('+') => GREEN,
        Some('-') => RED,
        Some('@') => CYAN,
        _ => "",
    }
}
