//! Conditions and failures, taken apart into what is refused, why, and who can change that.

use std::sync::LazyLock;

use maud::{Markup, html};
use regex::Regex;
use tandem_manifest::{Code, code};
use tenant_model::application::status::{ConditionKind, Hold, Status};

/// How a `Problem` prints: a place, an object, a message and a code.
static PROBLEM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)^(?:(\S*[./]\S*): )?(?:([A-Z]\w+ \S+): )?(.+?)(?: \[(TDM\d+)\])?$")
        .expect("the expression is valid")
});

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
    code::FORGED_MARK,
    code::FORBIDDEN,
    code::NAMESPACE_UNAVAILABLE,
    code::UNKNOWN_PROJECT,
    code::CLUSTER_NOT_PERMITTED,
];

#[derive(Debug, PartialEq, Eq)]
struct Part<'a> {
    place: &'a str,
    object: &'a str,
    why: &'a str,
    code: &'a str,
}

/// The problems that a status message was joined from.
fn parts(message: &str) -> impl Iterator<Item = Part<'_>> {
    message.split_inclusive("]; ").filter_map(|text| {
        let found = PROBLEM.captures(text.trim_end_matches("; "))?;
        let group = |index| found.get(index).map_or("", |group| group.as_str());
        Some(Part {
            place: group(1),
            object: group(2),
            why: group(3),
            code: group(4),
        })
    })
}

impl Part<'_> {
    /// Whose rule or object stands in the way, if anyone's.
    fn owner(&self, project: &str) -> Option<String> {
        let is_among = |codes: &[Code]| codes.iter().any(|code| code.to_string() == self.code);
        let named = self
            .why
            .split_once("belongs to ")
            .and_then(|(_, rest)| rest.split([';', ',']).next());
        match named.filter(|_| is_among(&[code::OTHER_OWNER])) {
            Some(owner) if owner.starts_with("RootSync") => {
                Some(format!("The platform team, through {owner}"))
            }
            Some(owner) => Some(owner.into()),
            None if is_among(&PROJECT_RULES) => {
                Some(format!("The platform team, in the project {project}"))
            }
            None => is_among(&PLATFORM_RULES)
                .then(|| "The platform team, in the platform repository".into()),
        }
    }
}

/// One message, under a heading unless someone's rule makes it a refusal.
pub fn explain(heading: &str, is_error: bool, message: &str, project: &str) -> Markup {
    let parts: Vec<_> = parts(message).collect();
    let is_refusal = is_error && parts.iter().any(|part| part.owner(project).is_some());
    html! {
        section.notice.bad[is_error].warn[!is_error] {
            h2 { @if is_refusal { "Refused" } @else { (heading) } }
            @for part in &parts {
                @if part.object.is_empty() && part.place.is_empty() && part.owner(project).is_none() {
                    p { (part.why) " " span.muted { (part.code) } }
                } @else { dl.reason {
                    @if !part.object.is_empty() || !part.place.is_empty() { dt { "What" } dd { strong { (part.object) } " " code { (part.place) } } }
                    dt { "Why" } dd { (part.why) " " span.muted { (part.code) } }
                    @if let Some(owner) = part.owner(project) { dt { "Owner" } dd { (owner) } }
                } }
            }
        }
    }
}

/// An Application's conditions. One that repeats another, or the notice of a rollback, is left out.
pub fn conditions(status: &Status, project: &str) -> Markup {
    let all = &status.conditions;
    let hold = status.hold.as_ref().map(Hold::describe);
    let distinct = all
        .iter()
        .enumerate()
        .filter(|(_, it)| {
            hold.as_ref()
                .is_none_or(|hold| !it.message.starts_with(hold))
        })
        .filter(|(index, it)| {
            !all[..*index]
                .iter()
                .any(|earlier| earlier.message.contains(&it.message))
        });
    html! {
        @for (_, condition) in distinct {
            @let (heading, is_error) = match condition.kind {
                ConditionKind::InvalidSpecError => ("The application is invalid", true),
                ConditionKind::ComparisonError => ("Cannot compare with Git", true),
                ConditionKind::SyncError => ("Cannot sync", true),
                ConditionKind::DeletionError => ("Cannot delete", true),
                ConditionKind::UnknownError => ("Error", true),
                ConditionKind::SyncHeldWarning => ("A sync or a deletion is on hold", false),
                _ => ("Warning", false),
            };
            (explain(heading, is_error, &condition.message, project))
        }
    }
}

#[cfg(test)]
mod tests {
    use tandem_manifest::{ObjectId, Origin, Owner, Problem};
    use tenant_model::application::status::summarise;

    use super::*;

    #[test]
    fn a_status_message_comes_apart_into_the_problems_that_it_was_made_of() {
        let quota = ObjectId::new("", "ResourceQuota", "shop", "tenant");
        let message = summarise(&[
            Problem::new(code::KIND_NOT_PERMITTED, "not permitted: a; b")
                .at(Origin::new("apps/a.yaml", 3))
                .on(quota.clone()),
            tandem_sync::Error::Owned(Owner::App("web".into()))
                .problem()
                .on(quota),
            Problem::new(code::HOOK_FAILED, "it failed: see the log"),
        ]);
        let parts: Vec<_> = parts(&message).collect();
        let first = Part {
            place: "apps/a.yaml:3",
            object: "ResourceQuota shop/tenant",
            why: "not permitted: a; b",
            code: "TDM5312",
        };
        assert_eq!(
            (&parts[0], parts[1].object, parts[2].why),
            (&first, first.object, "it failed: see the log")
        );
        let owners: Vec<_> = parts.iter().map(|part| part.owner("shop")).collect();
        assert_eq!(
            owners,
            [
                Some("The platform team, in the project shop".into()),
                Some("Application web".into()),
                None
            ]
        );
    }
}
