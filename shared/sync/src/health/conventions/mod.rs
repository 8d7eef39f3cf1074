//! Assesses a custom resource that has no rule, by the conventions that most operators follow.
//!
//! Each condition, state, error field and count in the status gives an [`Indicator`]. The indicator
//! with the highest [`Rank`] decides, and of several the worst.

mod conditions;
mod fields;
mod words;

#[cfg(test)]
mod tests;

use serde_json::{Map, Value};
use tandem_manifest::Object;

use self::words::Words;
use super::{
    Health, Status,
    conditions::{Condition, of_parents},
    observed_generation, status_is_stale, unobserved,
};

/// How far below `status` to search. It reaches `status.components.NAME.instances[]`.
const MAX_DEPTH: usize = 4;

/// A field with one of these words in its name is about the past or the desired state, and not
/// about the present.
const NOT_THE_PRESENT: &str =
    "deprecated desired events expected histories history previous spec target template";

/// How much an indicator counts, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The state of a part, or only a sign that a controller is running.
    Hint,
    /// The object's own phase or state is a good one.
    GoodState,
    /// A condition about a part is not met.
    PartNotReady,
    /// The condition that sums up the object is true.
    Ready,
    /// The object says that it is not ready yet.
    NotReady,
    /// The status is about an earlier spec.
    Stale,
    /// The object says that its latest spec has failed.
    Failed,
}

/// What one item of a status says.
struct Indicator {
    rank: Rank,
    health: Health,
}

impl Indicator {
    fn healthy(rank: Rank) -> Self {
        // What a controller says of a healthy object often changes with each of its
        // reconciliations.
        Self {
            rank,
            health: Status::Healthy.into(),
        }
    }
}

/// Whether an item is about the object itself or about one of its parts.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Whole,
    Part,
}

/// `None` means that nothing in the status follows a convention.
pub(super) fn assess(object: &Object) -> Option<Health> {
    let status = object.0["status"].as_object()?;
    let mut indicators = fields::indicators(status, Scope::Whole);
    indicators.extend(fields::counts(object));
    if status_is_stale(object) {
        // These fields are as old as the status. A condition can be newer, and says so itself.
        indicators = vec![Indicator {
            rank: Rank::Stale,
            health: unobserved(),
        }];
    } else if observed_generation(&object.0["status"]).is_some() && !fields::has_state(status) {
        indicators.push(Indicator::healthy(Rank::Hint));
    }
    indicators.extend(conditions::indicators(
        object,
        Condition::all(object).collect(),
        Scope::Whole,
    ));
    indicators.extend(
        of_parents(object)
            .into_iter()
            .flat_map(|condition| conditions::indicators(object, vec![condition], Scope::Part)),
    );
    for (name, value) in status.iter().filter(|(name, _)| *name != "parents") {
        add_parts(object, name, value, 1, &mut indicators);
    }
    // Of equal indicators `max_by_key` takes the last, and controllers list what matters most
    // first.
    let health = indicators
        .into_iter()
        .rev()
        .max_by_key(|indicator| (indicator.rank, indicator.health.status))?
        .health;
    if health.status == Status::Progressing && is_paused(object) {
        return Some(Status::Suspended.because("It is paused"));
    }
    Some(health)
}

/// Adds the indicators of everything in the field `name`.
fn add_parts(
    object: &Object,
    name: &str,
    value: &Value,
    depth: usize,
    indicators: &mut Vec<Indicator>,
) {
    let is_namespace_or_crd = value.is_object() || value.is_array();
    if !is_namespace_or_crd
        || depth > MAX_DEPTH
        || name == "conditions"
        || Words::of(name).include(NOT_THE_PRESENT)
    {
        return;
    }
    let parts: Vec<&Map<String, Value>> = match value {
        Value::Array(list) => list.iter().filter_map(Value::as_object).collect(),
        other => other.as_object().into_iter().collect(),
    };
    for part in parts {
        indicators.extend(fields::indicators(part, Scope::Part));
        if let Some(listed) = part.get("conditions") {
            indicators.extend(conditions::indicators(
                object,
                Condition::listed(listed),
                Scope::Part,
            ));
        }
        for (name, value) in part {
            add_parts(object, name, value, depth + 1, indicators);
        }
    }
}

/// A pause explains why an object does not become healthy. One that is healthy already stays
/// Healthy, and holds up no wave.
fn is_paused(object: &Object) -> bool {
    let by_spec = ["pause", "paused", "suspend", "suspended"]
        .iter()
        .any(|field| object.0["spec"][field] == true);
    let by_condition = Condition::all(object).any(|condition| {
        condition.is_true() && words::meaning(condition.kind()) == Some(Status::Suspended)
    });
    by_spec || by_condition
}
