//! How a change to a namespace policy or an admission rule lets tenants do more. An object that
//! does not exist on one side is null there.

use serde_json::Value;
use tandem_configsync::platform::argo::items;
use tandem_manifest::Object;
use tandem_review::amount;

use super::{difference, display, message_listing};

/// Amounts are compared as floating-point numbers, so `1000m` may not equal `1` exactly.
const ROUNDING: f64 = 1e-12;

/// From the strictest to the least strict.
#[derive(PartialEq, PartialOrd)]
enum PodSecurity {
    Restricted,
    Baseline,
    Privileged,
}

impl PodSecurity {
    fn of(namespace: &Object) -> Self {
        match namespace.label("pod-security.kubernetes.io/enforce") {
            Some("restricted") => Self::Restricted,
            Some("baseline") => Self::Baseline,
            _ => Self::Privileged,
        }
    }
}

/// A new Namespace is compared with the strictest level.
pub fn pod_security(old: Option<&Object>, new: &Object) -> Vec<String> {
    let old = old.map_or(PodSecurity::Restricted, PodSecurity::of);
    match PodSecurity::of(new) {
        new if new <= old => Vec::new(),
        PodSecurity::Baseline => vec!["its Pods may now be baseline".into()],
        _ => vec!["its Pods may now be privileged".into()],
    }
}

pub fn quota(old: &Object, new: &Object) -> Vec<String> {
    raised_limits(&old.0["spec"]["hard"], &new.0["spec"]["hard"], "the quota")
}

pub fn limit_range(old: &Object, new: &Object) -> Vec<String> {
    let mut found = Vec::new();
    for old_limit in old.list("/spec/limits") {
        let new_limit = new
            .list("/spec/limits")
            .iter()
            .find(|limit| limit["type"] == old_limit["type"])
            .unwrap_or(&Value::Null);
        found.extend(raised_limits(
            &old_limit["max"],
            &new_limit["max"],
            "the maximum",
        ));
    }
    found
}

/// The amounts, by resource, that rise or are removed.
fn raised_limits(old: &Value, new: &Value, what: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (resource, old_value) in old.as_object().into_iter().flatten() {
        let new_value = &new[resource];
        match (amount(old_value), amount(new_value)) {
            (_, None) => found.push(format!("{what} on {resource} is removed")),
            (Some(old), Some(new)) if new > old * (1.0 + ROUNDING) => found.push(format!(
                "{what} on {resource} rises from {} to {}",
                display(old_value),
                display(new_value)
            )),
            _ => {}
        }
    }
    found
}

/// Policies add up, so a new rule in any of them opens the namespace, and the loss of a denial may.
pub fn network_policy(old: &Object, new: &Object) -> Vec<String> {
    let old = &old.0["spec"];
    let new = &new.0["spec"];
    let selects_other_pods = old["podSelector"] != new["podSelector"];
    let mut found = Vec::new();
    for direction in ["ingress", "egress"] {
        let old_rules = items(&old[direction]);
        let new_rules = items(&new[direction]);
        let unchanged = if selects_other_pods { &[] } else { old_rules };
        let added = difference(new_rules, unchanged).map(traffic_rule);
        let denied_all = applies_to(old, direction) && old_rules.is_empty();
        let opening = format!("spec.{direction} lets more traffic through:");
        if let Some(message) = message_listing(&opening, added) {
            found.push(message);
        } else if denied_all && (selects_other_pods || !applies_to(new, direction)) {
            found.push(format!("it no longer denies {direction} for the same Pods"));
        }
    }
    found
}

/// A NetworkPolicy's rule for a message, such as `namespace db on port 5432/TCP`.
fn traffic_rule(rule: &Value) -> String {
    let peer = |peer: &Value| {
        let namespace = &peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"];
        match (peer["ipBlock"]["cidr"].as_str(), namespace.as_str()) {
            (Some(cidr), _) => cidr.into(),
            (None, Some(namespace)) => format!("namespace {namespace}"),
            (None, None) => display(peer),
        }
    };
    let port = |port: &Value| {
        let protocol = port["protocol"].as_str().unwrap_or("TCP");
        match (&port["port"], &port["endPort"]) {
            (Value::Null, _) => format!("every {protocol} port"),
            (only, Value::Null) => format!("port {}/{protocol}", display(only)),
            (first, last) => format!("ports {}-{}/{protocol}", display(first), display(last)),
        }
    };
    let joined = |parts: Vec<String>, if_none: &str| match parts.is_empty() {
        true => if_none.to_owned(),
        false => parts.join(" and "),
    };
    let peers = items(&rule["from"]).iter().chain(items(&rule["to"]));
    let ports = items(&rule["ports"]).iter();
    format!(
        "{} on {}",
        joined(peers.map(peer).collect(), "every address"),
        joined(ports.map(port).collect(), "every port")
    )
}

/// Whether a NetworkPolicy's `spec` restricts a direction, by its `policyTypes` or their default.
fn applies_to(spec: &Value, direction: &str) -> bool {
    match spec["policyTypes"].as_array() {
        Some(types) => types
            .iter()
            .filter_map(Value::as_str)
            .any(|policy_type| policy_type.eq_ignore_ascii_case(direction)),
        None => !spec.is_null() && (direction == "ingress" || !spec[direction].is_null()),
    }
}

/// For a validating policy, binding or webhook configuration.
pub fn admission(old: &Object, new: &Object) -> Vec<String> {
    if old.0["spec"] == new.0["spec"] && old.0["webhooks"] == new.0["webhooks"] {
        return Vec::new();
    }
    vec!["it changes or removes an admission rule, which may be the guard".into()]
}
