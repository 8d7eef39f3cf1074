//! A report that fits in one comment on a pull request.
//!
//! Users' text stands only in code, where it can neither mention people, nor run a quick action,
//! nor draw anything.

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
    let findings = report.findings.groups().into_iter().map(|group| {
        let whereabouts = Some(group.whereabouts())
            .filter(|it| !it.is_empty())
            .map(|it| format!("\n  {}", cut(&it)));
        cut(&format!("{}: {}", group.severity(), group.first.problem))
            + &whereabouts.unwrap_or_default()
            + "\n"
    });
    let notes = report
        .notes
        .iter()
        .map(|note| cut(&format!("note: {}", printable(note))) + "\n");
    let (findings, left_out) = fill(findings.chain(notes).collect(), FINDINGS_LIMIT);
    if !findings.is_empty() {
        page += &fenced("text", &findings);
    }
    page += &omission(left_out, "findings");

    let groups = report.change_groups();
    let room = LIMIT.saturating_sub(page.len());
    let attempt = |lines| {
        fill(
            groups
                .iter()
                .map(|group| section(group, lines, groups.len() <= UNFOLDED))
                .collect(),
            room,
        )
    };
    let (sections, left_out) = DIFF_LIMITS
        .into_iter()
        .map(attempt)
        .find(|(_, left_out)| *left_out == 0)
        .unwrap_or_else(|| attempt(0));
    page + &sections + &omission(left_out, "changes")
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

fn section(group: &Group, limit: usize, open: bool) -> String {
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
    let open = if open { " open" } else { "" };
    format!(
        "<details{open}><summary>{heading}</summary>\n\n{}</details>\n\n",
        fenced("diff", &body)
    )
}

fn cut(line: &str) -> String {
    tandem_manifest::cut(line.into(), LINE_LIMIT)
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
