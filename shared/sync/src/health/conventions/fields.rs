//! What the plain fields of an unknown kind's status say: states, errors, flags and counts.

use serde_json::{Map, Value};
use tandem_manifest::Object;

use super::{
    NOT_THE_PRESENT, Rank, Scope, Signal,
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
const ERRORS: &str = "err errmsg error errordescription errormessage errormsg errorreason errors failuremessage \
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

/// The signals of the fields in one map.
pub(super) fn signals(fields: &Map<String, Value>, scope: Scope) -> Vec<Signal> {
    let judge = |(name, value): (&String, &Value)| {
        let words = Words::of(name);
        if is_empty(value) || words.include(NOT_THE_PRESENT) {
            return None;
        }
        let signal = error(name, &words, value)
            .or_else(|| flag(name, &words, value))
            .or_else(|| state(name, &words, value.as_str()?, fields))?;
        let rank = match scope {
            Scope::Whole => signal.rank,
            // A phase such as `Created` tells how far the controller got, and a `health` whether
            // the result works.
            Scope::Part if words.are("health") && signal.health.status == Degraded => Rank::Failed,
            Scope::Part if words.are("health") && signal.health.status != Healthy => {
                Rank::PartNotReady
            }
            Scope::Part => Rank::Hint,
        };
        Some(Signal { rank, ..signal })
    };
    fields.iter().filter_map(judge).collect()
}

fn error(name: &str, words: &Words, value: &Value) -> Option<Signal> {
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
    Some(Signal {
        rank,
        health: Degraded.because(message),
    })
}

/// A field such as `ready: true`, which stands for the condition of that name.
fn flag(name: &str, words: &Words, value: &Value) -> Option<Signal> {
    let is_set: bool = value
        .as_bool()
        .or_else(|| value.as_str()?.to_lowercase().parse().ok())?;
    let says = |rank, status: Status| Signal {
        rank,
        health: status.because(format!("{name} is {is_set}")),
    };
    if words.are(SUMMARIES) || words.are(REQUIREMENTS) {
        Some(if is_set {
            Signal::healthy(Rank::GoodState)
        } else {
            says(Rank::NotReady, Progressing)
        })
    } else if is_set && words.are("degraded error failed") {
        Some(says(Rank::Failed, Degraded))
    } else {
        None
    }
}

fn state(name: &str, words: &Words, text: &str, siblings: &Map<String, Value>) -> Option<Signal> {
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
        return Some(Signal::healthy(rank));
    }
    let mut explanations = ["message", "reason"]
        .iter()
        .filter_map(|field| siblings.get(*field)?.as_str());
    let message = match explanations.find(|explanation| !explanation.is_empty()) {
        Some(explanation) => format!("{name} is {text}: {explanation}"),
        None => format!("{name} is {text}"),
    };
    Some(Signal {
        rank,
        health: status.because(message),
    })
}

/// The signals of the counts of replicas. An absent count says nothing, since the kind may not have
/// it.
pub(super) fn counts(object: &Object) -> impl Iterator<Item = Signal> {
    let unavailable = number(object, "/status/unavailableReplicas")
        .filter(|count| *count > 0)
        .map(|count| Signal {
            rank: Rank::Hint,
            health: Progressing.because(format!("unavailableReplicas is {count}")),
        });
    let counts = COUNTS.iter().filter_map(|(name, places)| {
        let have = object.0["status"][name].as_i64()?;
        let wanted = places.iter().find_map(|place| number(object, place))?;
        Some(if have < wanted {
            Signal {
                rank: Rank::NotReady,
                health: Progressing.because(format!("{name} is {have} of {wanted}")),
            }
        } else {
            Signal::healthy(Rank::Hint)
        })
    });
    counts.chain(unavailable)
}
