//! A report as GitHub Actions' workflow commands, which put each finding beside its line in the
//! pull request.

use tandem_manifest::{Origin, Problem, printable};

use super::Report;

pub fn write(report: &Report) -> String {
    let mut lines = Vec::new();
    for group in report.findings.groups() {
        // A file in another repository must not be taken for the one of the same name in this one.
        let origin = group
            .first
            .problem
            .origin
            .as_ref()
            .filter(|_| group.first.repository.is_none());
        let problem = match origin {
            Some(_) => Problem {
                origin: None,
                ..group.first.problem.clone()
            },
            None => group.first.problem.clone(),
        };
        let message = format!("{problem}\n{}", group.whereabouts());
        lines.push(command(
            group.severity(),
            &problem.code.to_string(),
            origin,
            message.trim_end(),
        ));
    }
    let changes = report
        .change_groups()
        .into_iter()
        .map(|group| group.heading());
    let notes = report.notes.iter().map(|note| printable(note).into_owned());
    let overview: Vec<_> = [report.summary()]
        .into_iter()
        .chain(notes)
        .chain(changes)
        .collect();
    lines.push(command("notice", report.title, None, &overview.join("\n")));
    lines.concat()
}

fn command(level: &str, title: &str, origin: Option<&Origin>, message: &str) -> String {
    let mut properties = Vec::new();
    if let Some(origin) = origin.filter(|origin| !origin.file.is_empty()) {
        properties.push(format!("file={}", property(&origin.file)));
        properties.extend((origin.line > 0).then(|| format!("line={}", origin.line)));
    }
    properties.push(format!("title={}", property(title)));
    format!("::{level} {}::{}\n", properties.join(","), data(message))
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&printable(text))
        .replace(':', "%3A")
        .replace(',', "%2C")
}
