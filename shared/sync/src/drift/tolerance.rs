//! What others may change without it being drift.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::Value;
use tandem_manifest::{Digest, Object, ObjectId};

use super::{
    AdditionPolicy, DiffInput,
    built_in::{BUILT_IN, rule},
    is_policy, managers,
    path::{Pointer, Token},
    pattern::Pattern,
};
use crate::Target;

/// Tolerates some fields of some objects: those at `paths`, those that `managers` have set, or,
/// given both, only the fields at `paths` that `managers` have set. A tolerated field keeps its
/// live value until a commit changes it.
///
/// On policy kinds a rule with `managers` does nothing, because a writer can borrow any name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ToleranceRule {
    /// The API group, empty for the core group; `None` for any.
    pub group: Option<String>,
    /// The kind; `None` for any.
    pub kind: Option<String>,
    /// The namespace; `None` for any.
    pub namespace: Option<String>,
    /// The name; `None` for any.
    pub name: Option<String>,
    /// Field managers.
    pub managers: Vec<String>,
    /// Places.
    pub paths: Vec<Pattern>,
}

/// The users' rules, on top of the built-in ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tolerance {
    rules: Vec<ToleranceRule>,
    policy: AdditionPolicy,
    autoscaled: BTreeSet<ObjectId>,
}

/// A tolerated place in a live object.
pub(super) struct Tolerated {
    pub pointer: Pointer,
    pub transfer: Transfer,
    pub is_by_user_rule: bool,
}

/// How a tolerated value gets into the body of an apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transfer {
    /// It does not: the apply leaves it alone.
    Unneeded,
    /// In place of the manifest's value.
    Overwrite,
    /// At the end of the manifest's list.
    Append,
}

/// When a rule applies.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RuleScope {
    Always,
    /// Wherever the manifest is as it was at the last apply.
    Unchanged,
    /// Only where the manifest gives no real value, and has given none before.
    Undeclared,
    /// For list items that the manifest lacks.
    ExtraItems,
}

pub(crate) const REPLICAS: &str = "/spec/replicas";

impl ToleranceRule {
    fn covers(&self, id: &ObjectId) -> bool {
        let pairs = [
            (&self.group, &id.group),
            (&self.kind, &id.kind),
            (&self.namespace, &id.namespace),
            (&self.name, &id.name),
        ];
        pairs
            .iter()
            .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == *actual))
            && (self.managers.is_empty() || !is_policy(id))
    }

    /// A query that fails names nothing here, since [`Tolerance::check`] has stopped any write.
    fn places(&self, live: &Object, spent: &mut usize) -> Vec<Pointer> {
        let mut matched: Vec<_> = self
            .paths
            .iter()
            .flat_map(|path| path.find(&live.0, spent).unwrap_or_default())
            .collect();
        if self.managers.is_empty() {
            matched.sort();
            return matched;
        }
        let entries = managers::entries(live).filter(|entry| {
            self.managers
                .iter()
                .any(|manager| manager == entry.writer.manager)
        });
        let is_wanted = |leaf: &Pointer| {
            self.paths.is_empty() || matched.iter().any(|place| leaf.is_within(place))
        };
        entries
            .flat_map(|entry| entry.leaves(live))
            .filter(is_wanted)
            .collect()
    }
}

/// `Cg==` is a lone line end, which charts write where a CA bundle will be injected.
pub(super) fn is_placeholder(value: &Value) -> bool {
    value.is_null() || value == "" || value == "Cg==" || value == 0
}

impl Tolerance {
    /// `rules`, and the replicas of each workload that an autoscaler among `targets` names.
    pub fn new<'a>(
        rules: Vec<ToleranceRule>,
        targets: impl IntoIterator<Item = &'a Arc<Target>>,
    ) -> Self {
        let autoscaled = targets
            .into_iter()
            .filter_map(|target| target.scales.as_deref().cloned())
            .collect();
        Self {
            rules,
            policy: AdditionPolicy::default(),
            autoscaled,
        }
    }

    /// The same, with the owner's settings for additions.
    #[must_use]
    pub fn with_policy(self, policy: AdditionPolicy) -> Self {
        Self { policy, ..self }
    }

    pub(super) fn policy(&self) -> &AdditionPolicy {
        &self.policy
    }

    /// Whether the owner declares an autoscaler for this workload.
    pub(crate) fn declares_autoscaler_for(&self, id: &ObjectId) -> bool {
        self.autoscaled.contains(id)
    }

    /// Changes when the users' rules for this object do, or it gains or loses an autoscaler, so
    /// that it is compared again.
    pub(crate) fn digest(&self, id: &ObjectId, is_autoscaled: bool) -> Option<Digest> {
        let rules: Vec<_> = self.rules.iter().filter(|rule| rule.covers(id)).collect();
        if self.policy != AdditionPolicy::default() {
            return Some(Digest::of(&(rules, is_autoscaled, &self.policy)));
        }
        if !is_autoscaled && rules.is_empty() {
            return None;
        }
        Some(Digest::of(&(rules, is_autoscaled)))
    }

    /// Fails if one of the users' expressions fails on an object. What they tolerate is then
    /// unknown, so the object must be left as it is.
    pub(crate) fn check(&self, live: &Object) -> Result<(), String> {
        let id = live.id();
        let mut spent = 0;
        let paths = self
            .rules
            .iter()
            .filter(|rule| rule.covers(&id))
            .flat_map(|rule| &rule.paths);
        for path in paths.filter(|path| path.has_query()) {
            path.find(&live.0, &mut spent)?;
        }
        Ok(())
    }

    /// The places in `live` that any rule tolerates.
    pub(super) fn places(&self, input: &DiffInput, live: &Object) -> Vec<Tolerated> {
        let desired = input.desired;
        let id = input.desired.id();
        let implied = implied_rules(input, live);

        let users_scope = if input.never_overwrites_tolerated {
            RuleScope::Always
        } else {
            RuleScope::Unchanged
        };
        let built_in = BUILT_IN.iter().map(|(rule, scope)| (rule, *scope, false));
        let implied = implied.iter().map(|rule| (rule, RuleScope::Always, false));
        let users = self.rules.iter().map(|rule| (rule, users_scope, true));
        let mut places = Vec::new();
        let mut spent = 0;
        for (rule, scope, is_by_user_rule) in built_in
            .chain(implied)
            .chain(users)
            .filter(|(rule, ..)| rule.covers(&id))
        {
            for pointer in rule
                .places(live, &mut spent)
                .into_iter()
                .flat_map(|pointer| scope.parts(pointer, input, live))
            {
                let is_declared = pointer.counterpart(&live.0, &desired.0).is_some();
                // A place that a rule names by its path may lie inside a value that the server
                // treats as one piece.
                let is_by_path = scope != RuleScope::Undeclared && rule.managers.is_empty();
                let transfer = if scope == RuleScope::ExtraItems {
                    Transfer::Append
                } else if is_declared || is_by_path || is_applied_by_engine(&pointer, input, live) {
                    Transfer::Overwrite
                } else {
                    Transfer::Unneeded
                };
                places.push(Tolerated {
                    pointer,
                    transfer,
                    is_by_user_rule,
                });
            }
        }
        places
    }
}

/// The rules that follow from the object itself: an autoscaled workload's replicas, and an
/// aggregated ClusterRole's rules.
fn implied_rules(input: &DiffInput, live: &Object) -> Vec<ToleranceRule> {
    let desired = input.desired;
    let mut implied = Vec::new();
    // A HorizontalPodAutoscaler leaves a workload at zero alone, so only Git can start one again.
    let replicas = |object: &Object| object.0.pointer(REPLICAS).and_then(Value::as_u64);
    let starts = replicas(live) == Some(0)
        && replicas(desired) > Some(0)
        && input
            .previous
            .is_some_and(|previous| replicas(previous) == Some(0));
    if input.is_autoscaled && !starts {
        implied.push(rule("*", "*", &[REPLICAS]));
    }
    if desired
        .0
        .get("aggregationRule")
        .is_some_and(Value::is_object)
    {
        implied.push(rule(
            "rbac.authorization.k8s.io",
            "ClusterRole",
            &["/rules"],
        ));
    }

    implied
}

/// Whether an earlier apply carried this value, so that one without it would remove it.
fn is_applied_by_engine(pointer: &Pointer, input: &DiffInput, live: &Object) -> bool {
    let mut own = managers::entries(live)
        .filter(|entry| entry.writer.is_applied_by(input.engine.field_manager()));
    own.any(|entry| {
        entry
            .leaves(live)
            .iter()
            .any(|leaf| leaf.is_within(pointer))
    })
}

impl RuleScope {
    /// The parts of a place that a rule with this scope tolerates.
    fn parts(self, pointer: Pointer, input: &DiffInput, live: &Object) -> Vec<Pointer> {
        let declared = |pointer: &Pointer| pointer.counterpart(&live.0, &input.desired.0);
        let applies = match self {
            Self::Always => true,
            Self::Unchanged => return unchanged_parts(pointer, input, live),
            Self::Undeclared => {
                let previous = input
                    .previous
                    .and_then(|previous| pointer.counterpart(&live.0, &previous.0));
                // Zero means "any" in a port, but is a real number of replicas.
                let is_unset =
                    |value: &Value| is_placeholder(value) && pointer.to_string() != REPLICAS;
                declared(&pointer).is_none_or(is_unset) && previous.is_none_or(is_unset)
            }
            Self::ExtraItems => {
                let list = Pointer(pointer.0[..pointer.0.len() - 1].to_vec());
                let items = declared(&list).and_then(Value::as_array);
                items
                    .zip(pointer.get(&live.0))
                    .is_none_or(|(items, item)| !items.contains(item))
            }
        };
        if applies { vec![pointer] } else { Vec::new() }
    }
}

/// The parts of a place that the manifest has not changed since the last apply. A change that Git
/// makes is applied once.
fn unchanged_parts(pointer: Pointer, input: &DiffInput, live: &Object) -> Vec<Pointer> {
    let (Some(previous), Some(value)) = (input.previous, pointer.get(&live.0)) else {
        return vec![pointer];
    };
    let before = pointer.counterpart(&live.0, &previous.0);
    let after = pointer.counterpart(&live.0, &input.desired.0);
    if before == after || input.generated.contains(&pointer.to_string()) {
        return vec![pointer];
    }
    let has_names = |items: &[Value]| items.iter().all(|item| item.get("name").is_some());
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.keys().cloned().map(Token::Key).collect(),
        Value::Array(items) if has_names(items) => (0..items.len()).map(Token::Index).collect(),
        // Git has stopped declaring a value that somebody else has changed since, so it is theirs.
        _ if after.is_none() && before != Some(value) => return vec![pointer],
        _ => Vec::new(),
    };
    children
        .into_iter()
        .flat_map(|token| unchanged_parts(pointer.then(token), input, live))
        .collect()
}
