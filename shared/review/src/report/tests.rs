use tandem_manifest::{Object, ObjectId, Origin, Problem};

use super::*;
use crate::{Change, Finding, Place};

fn report(changes: usize, value: &str) -> Report {
    let mut all = Changes::default();
    for name in (0..changes).map(|index| format!("map-{index}")) {
        let after = Object(
            json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}}),
        );
        let id = after.id();
        let place = Place::default();
        let reason = String::new();
        all.add(Change {
            action: Action::Create,
            reason,
            id,
            origin: None,
            place,
            before: None,
            after: Some(after),
        });
    }
    Report {
        title: "diff",
        scope: "Compared".into(),
        changes: Some(all),
        ..Report::default()
    }
}

#[test]
fn markdown_fits_a_comment_by_cutting_diffs_before_it_drops_changes() {
    let long = "line\n".repeat(300);
    let page = markdown::write(&report(100, &long));
    assert!(
        page.len() < 65_000 && page.contains("map-99") && page.contains("more lines"),
        "{}",
        page.len()
    );
    let page = markdown::write(&report(3000, "x"));
    assert!(
        page.len() < 65_000
            && page.contains("more changes do not fit")
            && page.contains("3000 to create")
    );
}

#[test]
fn users_text_stays_text_in_every_format() {
    let mut report = report(1, "```\n</details>\n\u{1b}[2J");
    let problem = Problem::new(code::WRONG_VALUE, "100%\n::error::forged ````")
        .at(Origin::new("a,b:c.yaml", 3));
    report.findings.extend([Finding::error(
        problem.on(ObjectId::new("", "A", "", "<b>")),
        &Place::cluster("e\nast"),
    )]);

    let annotations = github::write(&report);
    assert!(
        annotations
            .starts_with("::error file=a%2Cb%3Ac.yaml,line=3,title=TDM5902::A <b>: 100%25\\n")
    );
    assert_eq!(annotations.lines().count(), 2);
    let page = markdown::write(&report);
    assert!(
        page.contains("\n`````text\n") && page.contains("\n````diff\n"),
        "{page}"
    );
    assert!(
        ![annotations, page, text::write(&report, false)]
            .concat()
            .contains('\u{1b}')
    );
    assert!(text::write(&report, true).contains("\u{1b}[1;31merror\u{1b}[0m"));
}

#[test]
fn a_finding_in_another_repository_annotates_no_file_of_this_one() {
    let mut report = report(0, "");
    let finding = Finding::error(
        Problem::new(code::WRONG_VALUE, "wrong").at(Origin::new("a.yaml", 3)),
        &Place::default(),
    );
    report.findings.extend([Finding {
        repository: Some("https://git.example.com/a".into()),
        ..finding
    }]);
    assert!(
        github::write(&report)
            .starts_with("::error title=TDM5902::a.yaml:3: wrong [TDM5902]%0Afrom https:")
    );
}
