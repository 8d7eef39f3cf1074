//! A report as GitHub Actions' workflow commands, which put each finding beside its line in the
//! pull request.

use tandem_manifest::{Origin, printable};

use super::Report;

pub fn write(report: &Report) -> String {
    let mut lines = Vec::new();
    for group in report.findings.groups() {
        let mut problem = group.first.problem.clone();
        // A file in another repository must not be mistaken for the one of the same name in this
        // one, so it stays in the message.
        let origin = match group.first.repository {
            None => problem.origin.take(),
            Some(_) => None,
        };
        let message = format!("{problem}\n{}", group.location());
        let title = problem.code.to_string();
        lines.push(command(
            group.severity(),
            &title,
            origin.as_ref(),
            message.trim_end(),
        ));
    }
    let mut overview = vec![report.summary()];
    for note in &report.notes {
        overview.push(printable(note).into_owned());
    }
    for group in report.change_groups() {
        overview.push(group.heading());
    }
    lines.push(command("notice", report.title, None, &overview.join("\n")));
    lines.concat()
}

fn command(level: &str, title: &str, origin: Option<&Origin>, message: &str) -> String {
    let mut properties = Vec::new();
    if let Some(origin) = origin.filter(|origin| !origin.file.is_empty()) {
        properties.push(format!("file={}", escape_property(&origin.file)));
        if origin.line > 0 {
            properties.push(format!("line={}", origin.line));
        }
    }
    properties.push(format!("title={}", escape_property(title)));
    format!(
        "::{level} {}::{}\n",
        properties.join(","),
        escape_data(message)
    )
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(&printable(text))
        .replace(':', "%3A")
        .replace(',', "%2C")
}
