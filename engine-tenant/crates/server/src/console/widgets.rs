//! The small pieces of markup that pages share.

use k8s_openapi::jiff::Timestamp;
use maud::{Markup, html};
use tandem_manifest::printable;
use tandem_review::count;
use tenant_model::application::status::Commit;

use crate::api::summary::short;

/// The most lines of one diff or manifest that a page shows.
const MAX_CODE_LINES: usize = 2000;

/// What a [`code_block`] contains.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Yaml,
    /// A unified diff, whose lines are coloured by their first character.
    Diff,
}

/// Text from a repository, with any character that could reorder or hide it escaped.
pub fn code_block(text: &str, syntax: Syntax) -> Markup {
    let more = text.lines().skip(MAX_CODE_LINES).count();
    html! {
        pre.code tabindex="0" {
            @for line in text.lines().take(MAX_CODE_LINES) {
                @let starts = |sign| syntax == Syntax::Diff && line.starts_with(sign);
                span.added[starts('+')].removed[starts('-')].hunk[starts('@')] {
                    (printable(&line.replace('\t', "    "))) "\n"
                }
            }
            @if more > 0 {
                span.hunk { "and " (count(more, "more line")) "; the command line shows them all" }
            }
        }
    }
}

/// The header row of a table.
pub fn table_head(columns: &[&str]) -> Markup {
    html! { thead { tr { @for name in columns { th scope="col" { (name) } } } } }
}

/// Says how many of `total` items a page leaves out, if it shows only `shown`.
pub fn omitted(total: usize, shown: usize) -> Markup {
    html! {
        @if total > shown {
            p.empty { "and " (total - shown) " more; the command line shows them all" }
        }
    }
}

/// Revisions, each with its commit's subject and author.
pub fn commits(revisions: &[String], commits: &[Commit]) -> Markup {
    html! {
        @for (index, revision) in revisions.iter().enumerate() {
            span.commit {
                code title=(revision) { (short(revision)) }
                @let commit = commits.get(index).filter(|commit| **commit != Commit::default());
                @if let Some(commit) = commit {
                    " " (printable(&commit.subject)) " "
                    span.muted.author { "by " (printable(&commit.author)) }
                }
            }
        }
    }
}

/// A name that loses its middle where it does not fit, since generated names differ only at the
/// end.
pub fn long_name(name: &str) -> Markup {
    const END: usize = 10;
    let (start, end) = name.split_at(name.floor_char_boundary(name.len().saturating_sub(END)));
    html! { strong.name { span { (start) } span { (end) } } }
}

/// A date and time in full.
pub fn clock(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

/// How long ago a time was.
pub fn ago(time: Timestamp) -> Markup {
    let words = match Timestamp::now().as_second() - time.as_second() {
        ..60 => "just now".into(),
        seconds @ ..3600 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    };
    html! { time datetime=(time) title=(time) { (words) } }
}
