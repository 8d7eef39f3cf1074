//! A report that fits in one comment on a pull request.
//!
//! Users' text appears only in code blocks, where it can neither mention people, nor run a quick
//! action, nor draw anything.

use tandem_manifest::printable;

use super::Report;
use crate::change::Group;

/// GitHub takes 65,536 characters, and a job may add a few lines of its own.
const LIMIT: usize = 60_000;
/// The findings leave the rest to the changes.
const FINDINGS_LIMIT: usize = LIMIT / 2;
const LINE_LIMIT: usize = 1000;
/// The longest diffs tried in turn, in lines. Naming every change matters more than showing all of
/// one.
const DIFF_LIMITS: [usize; 4] = [400, 100, 25, 0];
/// Up to this many diffs are shown unfolded.
const UNFOLDED: usize = 5;

pub fn write(report: &Report) -> String {
    let mut page = format!(
        "### {}\n\n<p>{}</p>\n\n",
        report.title,
        escaped(&cut(&report.summary()))
    );
    page += &findings(report);
    page += &changes(report, LIMIT.saturating_sub(page.len()));
    page
}

/// The findings and the notes.
fn findings(report: &Report) -> String {
    let mut entries = Vec::new();
    for group in report.findings.groups() {
        let mut entry = cut(&format!("{}: {}", group.severity(), group.first.problem));
        let location = group.location();
        if !location.is_empty() {
            entry += &format!("\n  {}", cut(&location));
        }
        entries.push(entry + "\n");
    }
    for note in &report.notes {
        entries.push(cut(&format!("note: {}", printable(note))) + "\n");
    }
    let (mut text, left_out) = fill(entries, FINDINGS_LIMIT);
    if !text.is_empty() {
        text = fenced("text", &text);
    }
    text + &omission(left_out, "findings")
}

/// The changes, with the longest diffs that let all of them fit in `room` bytes.
fn changes(report: &Report, room: usize) -> String {
    let groups = report.change_groups();
    let attributes = if groups.len() <= UNFOLDED {
        " open"
    } else {
        ""
    };
    let mut text = String::new();
    let mut left_out = 0;
    for limit in DIFF_LIMITS {
        let sections = groups.iter().map(|group| section(group, limit, attributes));
        (text, left_out) = fill(sections.collect(), room);
        if left_out == 0 {
            break;
        }
    }
    text + &omission(left_out, "changes")
}

/// As many of the first parts as fit, and how many do not.
fn fill(parts: Vec<String>, room: usize) -> (String, usize) {
    let mut text = String::new();
    for (index, part) in parts.iter().enumerate() {
        if text.len() + part.len() > room {
            return (text, parts.len() - index);
        }
        text += part;
    }
    (text, 0)
}

fn omission(left_out: usize, what: &str) -> String {
    match left_out {
        0 => String::new(),
        _ => {
            format!("**{left_out} more {what} do not fit here. Run the command to see them.**\n\n")
        }
    }
}

/// `limit` is the most lines to show, and `attributes` are those of the `<details>` element.
fn section(group: &Group, limit: usize, attributes: &str) -> String {
    let heading = format!("<code>{}</code>", escaped(&cut(&group.heading())));
    let members = group
        .members()
        .into_iter()
        .map(|member| format!("# {member}"));
    let lines: Vec<_> = members.chain(group.diff.lines().map(Into::into)).collect();
    if limit == 0 || lines.is_empty() {
        return format!("<p>{heading}</p>\n\n");
    }
    let mut body: String = lines
        .iter()
        .take(limit)
        .map(|line| cut(line) + "\n")
        .collect();
    if lines.len() > limit {
        body += &format!("# and {} more lines\n", lines.len() - limit);
    }

    format!(
        "<details{attributes}><summary>{heading}</summary>\n\n{}</details>\n\n",
        fenced("diff", &body)
    )
}

fn cut(line: &str) -> String {
    tandem_manifest::truncate(line.into(), LINE_LIMIT)
}

fn fenced(language: &str, body: &str) -> String {
    let longest_run = body
        .split(|c| c != '`')
        .map(str::len)
        .max()
        .unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{body}{fence}\n\n")
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
