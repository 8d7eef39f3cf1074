//! What the conditions of an unknown kind say.

use std::collections::BTreeMap;

use tandem_manifest::Object;

use super::{
    Indicator, Rank, Scope,
    words::{self, Words},
};
use crate::health::{
    Status::{self, Degraded, Healthy, Progressing, Suspended},
    conditions::Condition,
    status_is_stale, unobserved,
};

/// Types that sum up an object.
pub(super) const SUMMARIES: &str =
    "available complete completed healthy ready readytouse succeeded success successful";

/// Types that must be true although they do not sum up an object.
pub(super) const REQUIREMENTS: &str =
    "accepted admitted established programmed reconciled synced valid";

/// Types that say that a change is under way, even while the object stays ready.
const CHANGES: &str = "inprogress notready progressing reconciling rollingout updating upgrading";

/// What a condition's type is about.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// `Ready`: true is all that the object needs.
    Summary,
    /// `Synced`: it must be true.
    Requirement,
    /// `DatabaseReady`: a summary that is true makes up for it.
    Goal,
    /// `Stalled`, `InvalidSpec`: it must not be true.
    Fault,
    /// `Reconciling`.
    Change,
    /// `Creating`, which some controllers never set to false again.
    Step,
    /// Any other type. Only a reason can tell whether false is bad.
    Other,
}

impl Role {
    fn of(condition: Condition) -> Self {
        // A type may have a domain before it, as a label has.
        let name = Words::of(
            condition
                .kind()
                .rsplit(['/', '.'])
                .next()
                .unwrap_or_default(),
        );
        match name.meaning() {
            _ if name.are(SUMMARIES) => Self::Summary,
            _ if name.are(REQUIREMENTS) => Self::Requirement,
            _ if name.are(CHANGES) => Self::Change,
            // `FailureDomainsReady` is a goal, and `ErrorsFound` is none.
            _ if name.name_a_goal() && !name.end_with("found") => Self::Goal,
            Some(Degraded) => Self::Fault,
            Some(Progressing) => Self::Step,
            _ => Self::Other,
        }
    }
}

/// The indicators of one list of conditions.
pub(super) fn indicators(
    object: &Object,
    conditions: Vec<Condition>,
    scope: Scope,
) -> Vec<Indicator> {
    let has_seen_the_spec = conditions
        .iter()
        .any(|condition| condition.is_stale(object) == Some(false));
    let read = |condition: Condition| {
        let role = Role::of(condition);
        let indicator = indicator(condition, role, scope)?;
        if !condition
            .is_stale(object)
            .unwrap_or_else(|| status_is_stale(object))
        {
            return Some(indicator);
        }
        // A goal that is met once, such as `Initialized`, is never written again.
        if has_seen_the_spec && role == Role::Goal && indicator.health.status == Healthy {
            return None;
        }
        // Controllers update their summary for each spec, but may leave other conditions as they
        // are.
        let is_updated =
            scope == Scope::Whole && (role == Role::Summary || condition.kind() == "Stalled");
        Some(Indicator {
            rank: if is_updated {
                Rank::Stale
            } else {
                Rank::PartNotReady
            },
            health: unobserved(),
        })
    };
    present(conditions).into_iter().filter_map(read).collect()
}

/// Some controllers append to their conditions rather than update them, which shows in a type that
/// occurs twice.
fn present(mut conditions: Vec<Condition>) -> Vec<Condition> {
    let mut occurrences = BTreeMap::<&str, usize>::new();
    for condition in conditions
        .iter()
        .filter(|condition| Role::of(**condition) != Role::Other)
    {
        *occurrences.entry(condition.kind()).or_default() += 1;
    }
    if occurrences.values().all(|count| *count == 1) {
        return conditions;
    }
    conditions.sort_by_key(|condition| condition.field("lastTransitionTime"));
    // Where nothing is ever set to false, each entry ends the one before.
    if !conditions.iter().any(|condition| condition.is_false()) {
        return conditions.pop().into_iter().collect();
    }
    let latest: BTreeMap<_, _> = conditions
        .into_iter()
        .map(|condition| (condition.kind(), condition))
        .collect();
    latest.into_values().collect()
}

fn indicator(condition: Condition, role: Role, scope: Scope) -> Option<Indicator> {
    let indicates = |rank, status| {
        Some(Indicator {
            rank,
            health: condition.means(status),
        })
    };
    let is_whole = scope == Scope::Whole;
    let unmet = match role {
        Role::Summary | Role::Requirement | Role::Change if is_whole => Rank::NotReady,
        _ => Rank::PartNotReady,
    };
    // Knative and Cluster API mark the conditions that are not errors.
    let is_minor = matches!(condition.field("severity"), "Info" | "Warning");
    let reason = words::meaning(condition.reason());
    let has_failed = !is_minor && reason == Some(Degraded);

    // A fault or a step with no status is an entry in a log, and counts as true.
    let is_logged = condition.status().is_empty() && matches!(role, Role::Fault | Role::Step);
    if condition.is_true() || is_logged {
        return match role {
            Role::Fault if is_minor => None,
            Role::Fault => indicates(Rank::Failed, Degraded),
            Role::Summary | Role::Requirement | Role::Goal if has_failed => {
                indicates(Rank::Failed, Degraded)
            }
            Role::Change if has_failed && condition.kind() == "NotReady" => {
                indicates(Rank::Failed, Degraded)
            }
            Role::Summary if is_whole => Some(Indicator::healthy(Rank::Ready)),
            Role::Summary | Role::Requirement | Role::Goal => Some(Indicator::healthy(Rank::Hint)),
            // As on a Deployment, `Progressing` may stay true once the change is done.
            Role::Change if reason == Some(Healthy) && condition.kind() == "Progressing" => None,
            Role::Change | Role::Step => indicates(unmet, Progressing),
            Role::Other if has_failed => indicates(Rank::PartNotReady, Degraded),
            Role::Other => None,
        };
    }
    if condition.is_false() {
        return match role {
            Role::Fault | Role::Step => None,
            Role::Change if condition.kind() != "Progressing" => None,
            _ if has_failed || condition.field("severity") == "Error" => {
                indicates(Rank::Failed, Degraded)
            }
            Role::Summary | Role::Requirement if !is_minor => {
                indicates(unmet, why_not(condition, reason))
            }
            Role::Summary | Role::Requirement | Role::Goal => indicates(unmet, Progressing),
            // An idle or finished object has these too, so they outrank only the weakest good
            // indicators.
            _ if matches!(condition.kind(), "Running" | "Active") => {
                indicates(Rank::Hint, Progressing)
            }
            Role::Other if reason == Some(Progressing) => indicates(Rank::Hint, Progressing),
            Role::Change | Role::Other => None,
        };
    }
    // The status is `Unknown`, or a word of the controller's own.
    match (role, words::meaning(condition.status())) {
        (Role::Fault, _) => None,
        (_, Some(Degraded)) => indicates(Rank::Failed, Degraded),
        (_, Some(Healthy)) => Some(Indicator::healthy(Rank::Hint)),
        (Role::Summary | Role::Requirement, _) => indicates(unmet, Progressing),
        (Role::Goal | Role::Change, _) => indicates(Rank::Hint, Progressing),
        (Role::Step | Role::Other, _) => None,
    }
}

/// The meaning of a false condition whose reason names no failure. Where the reason says nothing,
/// the message may.
fn why_not(condition: Condition, reason: Option<Status>) -> Status {
    let opening: Vec<&str> = condition
        .field("message")
        .split_whitespace()
        .take(2)
        .collect();
    match reason {
        Some(Suspended) => Suspended,
        None if words::meaning(&opening.join(" ")) == Some(Degraded) => Degraded,
        _ => Progressing,
    }
}
