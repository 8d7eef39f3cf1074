//! Shows conditions and failures, problem by problem: what is refused, why, and who can change
//! that.

use maud::{Markup, html};
use tandem_manifest::{Code, Owner, code};
use tenant_model::application::status::{Condition, ConditionKind, Detail, Status, Topic};

const PROJECT_RULES: [Code; 8] = [
    code::REPO_NOT_PERMITTED,
    code::DESTINATION_NOT_PERMITTED,
    code::KIND_NOT_PERMITTED,
    code::APP_NAMESPACE_NOT_PERMITTED,
    code::NO_DESTINATION_ACCOUNT,
    code::SYNC_WINDOW_CLOSED,
    code::NESTED_PROJECT,
    code::INVALID_PROJECT,
];
const PLATFORM_RULES: [Code; 6] = [
    code::ROOT_CLAIM,
    code::FORGED_OWNERSHIP_MARKER,
    code::FORBIDDEN,
    code::NAMESPACE_UNAVAILABLE,
    code::UNKNOWN_PROJECT,
    code::CLUSTER_NOT_PERMITTED,
];

/// Whose rule or object causes the problem, if anyone's.
fn owner(detail: &Detail, project: &str) -> Option<String> {
    let is_among = |codes: &[Code]| codes.iter().any(|code| detail.has_code(*code));
    match detail.owner() {
        Some(owner @ Owner::Root(_)) => Some(format!("The platform team, through {owner}")),
        Some(owner @ (Owner::App(_) | Owner::Repo(_))) => Some(owner.to_string()),
        None if is_among(&PROJECT_RULES) => {
            Some(format!("The platform team, in the project {project}"))
        }
        None if is_among(&PLATFORM_RULES) => {
            Some("The platform team, in the platform repository".into())
        }
        None => None,
    }
}

/// A heading, and the severity of what follows it.
#[derive(Clone, Copy)]
pub enum Heading<'a> {
    Error(&'a str),
    Warning(&'a str),
}

/// One message, under a heading unless someone's rule makes it a refusal. A message that has no
/// details is shown whole.
pub fn explain(heading: Heading, message: &str, details: &[Detail], project: &str) -> Markup {
    let (title, is_error) = match heading {
        Heading::Error(title) => (title, true),
        Heading::Warning(title) => (title, false),
    };
    let is_refusal = is_error
        && details
            .iter()
            .any(|detail| owner(detail, project).is_some());
    html! {
        section.notice.bad[is_error].warn[!is_error] {
            h2 { @if is_refusal { "Refused" } @else { (title) } }
            @if details.is_empty() { p { (message) } }
            @for detail in details { (explain_detail(detail, project)) }
        }
    }
}

fn explain_detail(detail: &Detail, project: &str) -> Markup {
    let has_subject = !detail.object.is_empty() || !detail.file.is_empty();
    let owner = owner(detail, project);
    let why = html! { (detail.message) " " span.muted { (detail.code) } };
    if !has_subject && owner.is_none() {
        return html! { p { (why) } };
    }
    html! {
        dl.reason {
            @if has_subject {
                dt { "What" } dd { strong { (detail.object) } " " code { (detail.file) } }
            }
            dt { "Why" } dd { (why) }
            @if let Some(owner) = owner { dt { "Owner" } dd { (owner) } }
        }
    }
}

/// An Application's conditions. One that repeats another, or the notice of a rollback, is left out.
pub fn conditions(status: &Status, project: &str) -> Markup {
    let all = &status.conditions;
    let is_repeat = |index: usize, condition: &Condition| {
        (status.hold.is_some() && condition.about == Some(Topic::Hold))
            || all[..index]
                .iter()
                .any(|earlier| earlier.includes(&condition.message))
    };
    html! {
        @for (index, condition) in all.iter().enumerate() {
            @if !is_repeat(index, condition) {
                (explain(heading(condition.kind), &condition.message, &condition.details, project))
            }
        }
    }
}

fn heading(kind: ConditionKind) -> Heading<'static> {
    match kind {
        ConditionKind::InvalidSpecError => Heading::Error("The application is invalid"),
        ConditionKind::ComparisonError => Heading::Error("Cannot compare with Git"),
        ConditionKind::SyncError => Heading::Error("Cannot sync"),
        ConditionKind::DeletionError => Heading::Error("Cannot delete"),
        ConditionKind::UnknownError => Heading::Error("Error"),
        ConditionKind::SyncHeldWarning => Heading::Warning("A sync or a deletion is on hold"),
        _ => Heading::Warning("Warning"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::{ObjectId, Origin, Problem};
    use tenant_model::application::status::Explanation;

    use super::*;

    fn page(status: Value) -> String {
        conditions(&serde_json::from_value(status).unwrap(), "shop").into_string()
    }

    #[test]
    fn a_condition_is_shown_as_the_problems_that_it_was_made_of() {
        let quota = ObjectId::new("", "ResourceQuota", "shop", "tenant");
        let web = Owner::App("web".into());
        let problems = [
            Problem::new(code::KIND_NOT_PERMITTED, "not permitted: a; b")
                .at(Origin::new("apps/a.yaml", 3))
                .on(quota.clone()),
            tandem_sync::Error::Owned(web.clone()).problem().on(quota),
            Problem::new(code::HOOK_FAILED, "it failed: see the log"),
        ];
        let details = Explanation::with_owners(&problems, |_| Some(web.clone())).details;
        let first = &details[0];
        assert_eq!(
            [&first.file, &first.object, &first.message, &first.code],
            [
                "apps/a.yaml:3",
                "ResourceQuota shop/tenant",
                "not permitted: a; b",
                "TDM5312"
            ]
        );
        assert_eq!(details[1].object, first.object);
        assert_eq!(details[2].message, "it failed: see the log");
        let owners: Vec<_> = details.iter().map(|detail| owner(detail, "shop")).collect();
        assert_eq!(
            owners,
            [
                Some("The platform team, in the project shop".into()),
                Some("Application web".into()),
                None
            ]
        );
        let condition = json!({"type": "SyncError", "message": "", "details": details});
        let page = page(json!({"conditions": [condition]}));
        assert!(page.contains("<h2>Refused</h2>"), "{page}");
        assert!(
            page.contains("<dt>Owner</dt><dd>Application web</dd>"),
            "{page}"
        );
    }

    #[test]
    fn a_condition_from_an_earlier_release_is_shown_whole() {
        let message = "a.yaml:3: Job shop/a: it failed [TDM5312]; and 2 more";
        let page = page(json!({"conditions": [{"type": "SyncError", "message": message}]}));
        assert!(
            page.contains(&format!("<h2>Cannot sync</h2><p>{message}</p>")),
            "{page}"
        );
    }

    #[test]
    fn the_condition_that_repeats_a_rollback_is_left_out() {
        let held = |about| {
            let condition = json!({"type": "SyncHeldWarning", "message": "held", "about": about});
            page(json!({"hold": {}, "conditions": [condition]}))
        };
        assert_eq!(held(Some("Hold")), "");
        assert!(held(None).contains("held"));
    }
}
