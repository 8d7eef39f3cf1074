//! What the plain fields of an unknown kind's status say: states, errors, flags and counts.

use serde_json::{Map, Value};
use tandem_manifest::Object;

use super::{
    Indicator, NOT_THE_PRESENT, Rank, Scope,
    conditions::{REQUIREMENTS, SUMMARIES},
    words::{self, Words},
};
use crate::health::{
    Status::{self, Degraded, Healthy, Progressing},
    is_empty, number,
};

/// Names of the field that holds the state of the whole object.
const STATES: &str =
    "compliant currentphase currentstate currentstatus health overallstatus phase state status";

/// Last words in the name of a field that holds some state.
const STATE_ENDINGS: &str = "compliant health phase result state status";

/// Names of a field that is set only while something is wrong.
const ERRORS: &str = "\
    err errmsg error errordescription errormessage errormsg errorreason errors failuremessage \
    failurereason validationerrors";

/// A longer text is a report, in which single words mean little.
const MAX_STATE_BYTES: usize = 200;

/// Counts of what works or is up to date, each with the places of the count that it should reach.
const COUNTS: &[(&str, &[&str])] = &[
    ("readyReplicas", REPLICAS),
    ("availableReplicas", REPLICAS),
    ("updatedReplicas", REPLICAS),
    ("numberReady", &["/status/desiredNumberScheduled"]),
    (
        "updatedNumberScheduled",
        &["/status/desiredNumberScheduled"],
    ),
    ("readyInstances", &["/spec/instances", "/status/instances"]),
];
const REPLICAS: &[&str] = &[
    "/status/desiredReplicas",
    "/spec/replicas",
    "/status/replicas",
];

/// Whether the object reports a state, be it in known words or not.
pub(super) fn has_state(status: &Map<String, Value>) -> bool {
    status
        .iter()
        .any(|(name, value)| value.is_string() && !is_empty(value) && Words::of(name).are(STATES))
}

/// The indicators of the fields in one map.
pub(super) fn indicators(fields: &Map<String, Value>, scope: Scope) -> Vec<Indicator> {
    let read = |(name, value): (&String, &Value)| {
        let words = Words::of(name);
        if is_empty(value) || words.include(NOT_THE_PRESENT) {
            return None;
        }
        let indicator = error(name, &words, value)
            .or_else(|| flag(name, &words, value))
            .or_else(|| state(name, &words, value.as_str()?, fields))?;
        let rank = match scope {
            Scope::Whole => indicator.rank,
            // A phase such as `Created` shows how far the controller got, and a `health` whether
            // the result works.
            Scope::Part if words.are("health") && indicator.health.status == Degraded => {
                Rank::Failed
            }
            Scope::Part if words.are("health") && indicator.health.status != Healthy => {
                Rank::PartNotReady
            }
            Scope::Part => Rank::Hint,
        };
        Some(Indicator { rank, ..indicator })
    };
    fields.iter().filter_map(read).collect()
}

fn error(name: &str, words: &Words, value: &Value) -> Option<Indicator> {
    let rank = if words.are(ERRORS) {
        Rank::Failed
    } else if words.end_with("error errors") {
        // Such as `lastError`, which may outlast its cause.
        Rank::Hint
    } else {
        return None;
    };
    let first = value
        .as_array()
        .and_then(|list| list.first())
        .unwrap_or(value);
    let message = match first {
        Value::String(text) => text.clone(),
        Value::Object(_) => first["message"]
            .as_str()
            .map_or_else(|| format!("It reports {name}"), String::from),
        _ => return None,
    };
    Some(Indicator {
        rank,
        health: Degraded.because(message),
    })
}

/// A field such as `ready: true`, which stands for the condition of that name.
fn flag(name: &str, words: &Words, value: &Value) -> Option<Indicator> {
    let is_set: bool = value
        .as_bool()
        .or_else(|| value.as_str()?.to_lowercase().parse().ok())?;
    let indicates = |rank, status: Status| Indicator {
        rank,
        health: status.because(format!("{name} is {is_set}")),
    };
    if words.are(SUMMARIES) || words.are(REQUIREMENTS) {
        Some(if is_set {
            Indicator::healthy(Rank::GoodState)
        } else {
            indicates(Rank::NotReady, Progressing)
        })
    } else if is_set && words.are("degraded error failed") {
        Some(indicates(Rank::Failed, Degraded))
    } else {
        None
    }
}

fn state(
    name: &str,
    words: &Words,
    text: &str,
    siblings: &Map<String, Value>,
) -> Option<Indicator> {
    if !words.end_with(STATE_ENDINGS) || text.len() > MAX_STATE_BYTES {
        return None;
    }
    let is_warning = words.are("health") && Words::of(text).include("warn warning");
    let status = if is_warning {
        Progressing
    } else {
        words::meaning(text)?
    };
    let rank = match status {
        _ if !words.are(STATES) => Rank::Hint,
        Healthy => Rank::GoodState,
        Degraded => Rank::Failed,
        _ => Rank::NotReady,
    };
    if status == Healthy {
        return Some(Indicator::healthy(rank));
    }
    let mut explanations = ["message", "reason"]
        .iter()
        .filter_map(|field| siblings.get(*field)?.as_str());
    let message = match explanations.find(|explanation| !explanation.is_empty()) {
        Some(explanation) => format!("{name} is {text}: {explanation}"),
        None => format!("{name} is {text}"),
    };
    Some(Indicator {
        rank,
        health: status.because(message),
    })
}

/// The indicators of the counts of replicas. An absent count says nothing, since the kind may not
/// have it.
pub(super) fn counts(object: &Object) -> impl Iterator<Item = Indicator> {
    let unavailable = number(object, "/status/unavailableReplicas")
        .filter(|count| *count > 0)
        .map(|count| Indicator {
            rank: Rank::Hint,
            health: Progressing.because(format!("unavailableReplicas is {count}")),
        });
    let counts = COUNTS.iter().filter_map(|(name, places)| {
        let have = object.0["status"][name].as_i64()?;
        let wanted = places.iter().find_map(|place| number(object, place))?;
        Some(if have < wanted {
            Indicator {
                rank: Rank::NotReady,
                health: Progressing.because(format!("{name} is {have} of {wanted}")),
            }
        } else {
            Indicator::healthy(Rank::Hint)
        })
    });
    counts.chain(unavailable)
}
