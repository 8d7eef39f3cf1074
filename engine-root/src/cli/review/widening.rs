//! Which changes let a tenant do more than before. Everything here is pure.
//!
//! It errs on the side of saying so: a pattern that replaces another counts as new, even if it
//! matches less.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_manifest::{Object, claims};
use tandem_review::{
    amount,
    rbac::{self, Right},
};

use super::ARGO;
use crate::platform::{ROLE_PREFIX, Reach, TENANT_LABEL};

/// A project's lists whose entries allow, and those whose entries forbid.
const ALLOWING: [&str; 5] = [
    "sourceRepos",
    "destinations",
    "clusterResourceWhitelist",
    "sourceNamespaces",
    "destinationServiceAccounts",
];
const FORBIDDING: [&str; 3] = [
    "clusterResourceBlacklist",
    "namespaceResourceBlacklist",
    "syncWindows",
];
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
const NAMED: usize = 6;

/// Who the tenants are, in one revision.
#[derive(Default)]
pub struct Tenancy {
    reach: Reach,
    names: BTreeSet<String>,
    /// The subjects of the bindings in tenants' namespaces.
    subjects: BTreeSet<String>,
    /// The roles that tenants hold anywhere, by namespace and name.
    roles: BTreeSet<(String, String)>,
}

impl Tenancy {
    pub fn of(objects: &[Object]) -> Self {
        let mut tenancy = Self {
            reach: Reach::of(objects.iter()),
            ..Self::default()
        };
        for object in objects {
            tenancy
                .names
                .extend(object.label(TENANT_LABEL).map(Into::into));
            if object.kind() == "RoleBinding" && tenancy.reach.covers(object.namespace()) {
                tenancy.subjects.extend(subjects(object));
            }
        }
        for binding in objects
            .iter()
            .filter(|object| object.kind().ends_with("RoleBinding"))
        {
            if tenancy.bears_on(binding) {
                let namespace = if binding.text("/roleRef/kind") == "Role" {
                    binding.namespace()
                } else {
                    ""
                };
                tenancy
                    .roles
                    .insert((namespace.into(), binding.text("/roleRef/name").into()));
            }
        }
        tenancy
    }

    fn bears_on(&self, object: &Object) -> bool {
        let includes_tenants = |subject: &Value| {
            let name = subject["name"].as_str().unwrap_or_default();
            let as_user = name
                .strip_prefix("system:serviceaccount:")
                .and_then(|rest| rest.split(':').next());
            let namespace = name
                .strip_prefix("system:serviceaccounts:")
                .or(as_user)
                .or(subject["namespace"].as_str());
            matches!(name, "system:authenticated" | "system:serviceaccounts")
                || self.reach.covers(namespace.unwrap_or_default())
        };
        let is_held = |namespace: &str| {
            self.roles
                .contains(&(namespace.into(), object.name().into()))
        };
        match object.kind() {
            "Namespace" => self.reach.covers(object.name()),
            "ClusterRole" => object.name().starts_with(ROLE_PREFIX) || is_held(""),
            "Role" => self.reach.covers(object.namespace()) || is_held(object.namespace()),
            "ClusterRoleBinding" | "RoleBinding" => {
                self.reach.covers(object.namespace())
                    || object.list("/subjects").iter().any(includes_tenants)
                    || !subjects(object).is_disjoint(&self.subjects)
            }
            _ => object.namespace().is_empty() || self.reach.covers(object.namespace()),
        }
    }
}

/// How the change of one object widens tenants' rights, each as the end of a sentence.
pub fn widenings(
    before: Option<&Object>,
    after: Option<&Object>,
    then: &Tenancy,
    now: &Tenancy,
) -> Vec<String> {
    let Some(object) = after
        .or(before)
        .filter(|it| now.bears_on(it) && !claims::holds_claims(it))
    else {
        return Vec::new();
    };
    let nothing = Object(Value::Null);
    let old = before.unwrap_or(&nothing);
    let new = after.unwrap_or(&nothing);
    let is_new_place = !then.reach.covers(object.namespace());
    // A Tenant's project speaks for all that comes with a new team or namespace.
    let is_implied = object
        .label(TENANT_LABEL)
        .is_some_and(|name| is_new_place || !then.names.contains(name));
    let is_outside = !object.namespace().is_empty() && !now.reach.covers(object.namespace());
    match (object.group(), object.kind()) {
        (ARGO, "AppProject") if after.is_some() => project(old, new),
        ("", "Namespace") if after.is_some() => pod_security(before, new),
        _ if !is_outside && (is_implied || object.name().starts_with("tandem:members:")) => {
            Vec::new()
        }
        (rbac::GROUP, "Role" | "ClusterRole") => role(old, new),
        (rbac::GROUP, _) => binding(old, new),
        ("", "ResourceQuota") => {
            raised(&old.0["spec"]["hard"], &new.0["spec"]["hard"], "the quota")
        }
        ("", "LimitRange") => limits(old, new),
        ("networking.k8s.io", "NetworkPolicy") if !is_new_place => network_policy(old, new),
        ("admissionregistration.k8s.io", kind)
            if kind.starts_with("Validating") && before.is_some() =>
        {
            let is_altered = ["spec", "webhooks"]
                .iter()
                .any(|field| old.0[field] != new.0[field]);
            Vec::from_iter(
                is_altered.then(|| {
                    "it changes or removes an admission rule, which may be the guard".into()
                }),
            )
        }
        _ => Vec::new(),
    }
}

fn listed(what: &str, entries: impl IntoIterator<Item = String>) -> Option<String> {
    let entries: Vec<_> = entries.into_iter().collect();
    let more = if entries.len() > NAMED {
        format!(" and {} more", entries.len() - NAMED)
    } else {
        String::new()
    };
    (!entries.is_empty()).then(|| {
        format!(
            "{what} {}{more}",
            entries[..entries.len().min(NAMED)].join(", ")
        )
    })
}

/// The entries of `list` that `other` lacks.
fn beyond<'a>(list: &'a Value, other: &'a Value) -> impl Iterator<Item = &'a Value> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter(|entry| !other.as_array().is_some_and(|other| other.contains(entry)))
}

fn words(entry: &Value) -> String {
    match entry {
        Value::String(text) => tandem_source::git::redact(text),
        Value::Object(fields) => {
            let given = fields.iter().filter(|(_, value)| *value != "");
            format!(
                "{{{}}}",
                given
                    .map(|(key, value)| format!("{key}: {}", words(value)))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        other => other.to_string(),
    }
}

fn project(old: &Object, new: &Object) -> Vec<String> {
    let old = &old.0["spec"];
    let new = &new.0["spec"];
    let gains = |list: &str| {
        listed(
            &format!("spec.{list} gains"),
            beyond(&new[list], &old[list]).map(words),
        )
    };
    let loses = |list: &str, counts: fn(&&Value) -> bool| {
        listed(
            &format!("spec.{list} loses"),
            beyond(&old[list], &new[list]).filter(counts).map(words),
        )
    };
    let is_negation = |entry: &&Value| entry.to_string().contains("\"!");
    let mut found: Vec<_> = ALLOWING
        .iter()
        .flat_map(|list| [gains(list), loses(list, is_negation)])
        .collect();
    found.extend(FORBIDDING.map(|list| loses(list, |_| true)));
    // Each of these restricts nothing while it is absent.
    for list in [
        "namespaceResourceWhitelist",
        "signatureKeys",
        "destinationServiceAccounts",
    ] {
        let restricts = |spec: &Value| {
            spec[list]
                .as_array()
                .is_some_and(|it| !it.is_empty() || list.ends_with("list"))
        };
        found.push(match (restricts(old), restricts(new)) {
            (true, false) => Some(format!(
                "spec.{list} is removed, and restricts nothing any more"
            )),
            (true, true) if !ALLOWING.contains(&list) => gains(list),
            _ => None,
        });
    }
    let own_clusters = "permitOnlyProjectScopedClusters";
    found.push(
        (old[own_clusters] == true && new[own_clusters] != true)
            .then(|| format!("spec.{own_clusters} ends")),
    );
    for role in new["roles"].as_array().into_iter().flatten() {
        let earlier = old["roles"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["name"] == role["name"]);
        let earlier = earlier.unwrap_or(&Value::Null);
        let denies = |policy: &&Value| {
            policy
                .as_str()
                .is_some_and(|line| line.trim_end().ends_with("deny"))
        };
        let gained = ["groups", "policies"]
            .into_iter()
            .flat_map(|list| beyond(&role[list], &earlier[list]));
        let lifted = beyond(&earlier["policies"], &role["policies"]).filter(denies);
        let name = format!("spec.roles: {}", words(&role["name"]));
        found.push(listed(
            &format!("{name} gains"),
            gained.filter(|it| !denies(it)).map(Value::to_string),
        ));
        found.push(listed(
            &format!("{name} loses"),
            lifted.map(Value::to_string),
        ));
    }
    found.into_iter().flatten().collect()
}

fn pod_security(before: Option<&Object>, new: &Object) -> Vec<String> {
    let level = |namespace: &Object| match namespace.label(POD_SECURITY) {
        Some("restricted") => (0, "restricted"),
        Some("baseline") => (1, "baseline"),
        _ => (2, "privileged"),
    };
    let old = before.map_or(0, |namespace| level(namespace).0);
    let new = level(new);
    Vec::from_iter((new.0 > old).then(|| format!("its Pods may now be {}", new.1)))
}

fn role(old: &Object, new: &Object) -> Vec<String> {
    let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for right in Right::all_in(new)
        .into_iter()
        .filter(|right| !right.is_in(old))
    {
        verbs
            .entry((right.resource, right.name))
            .or_default()
            .insert(right.verb);
    }
    let gained = verbs.into_iter().map(|((resource, name), verbs)| {
        let name = name.map(|name| format!(" {name}")).unwrap_or_default();
        format!("{} on {resource}{name}", Vec::from_iter(verbs).join("/"))
    });
    let unconfines = Right::all_in(old)
        .iter()
        .any(|right| right.verb == "confined" && !right.is_in(new));
    listed("rules gain", gained)
        .into_iter()
        .chain(unconfines.then(|| "the guard loses its holders".into()))
        .collect()
}

fn subjects(binding: &Object) -> BTreeSet<String> {
    let words = |subject: &Value| {
        let field = |name: &str| subject[name].as_str().unwrap_or_default();
        let is_local = field("kind") == "ServiceAccount" && field("namespace").is_empty();
        let namespace = if is_local {
            binding.namespace()
        } else {
            field("namespace")
        };
        let slash = if namespace.is_empty() { "" } else { "/" };
        format!("{} {namespace}{slash}{}", field("kind"), field("name"))
    };
    binding.list("/subjects").iter().map(words).collect()
}

fn binding(old: &Object, new: &Object) -> Vec<String> {
    let role = |binding: &Object| {
        format!(
            "{} {}",
            binding.text("/roleRef/kind"),
            binding.text("/roleRef/name")
        )
    };
    let confines = |binding: &Object| {
        binding.text("/roleRef/name").strip_prefix(ROLE_PREFIX) == Some("confined")
    };
    let kept = if role(old) == role(new) {
        &subjects(old) & &subjects(new)
    } else {
        BTreeSet::new()
    };
    let granted = listed(
        &format!("it grants {} to", role(new)),
        &subjects(new) - &kept,
    )
    .filter(|_| !confines(new));
    // Members leave the guard as they leave the team, but nothing else does.
    let accounts = (&subjects(old) - &kept)
        .into_iter()
        .filter(|it| it.to_lowercase().contains("serviceaccount"));
    granted
        .into_iter()
        .chain(listed("the guard no longer confines", accounts).filter(|_| confines(old)))
        .collect()
}

/// The ceilings that rise or go.
fn raised(old: &Value, new: &Value, what: &str) -> Vec<String> {
    let rise = |(resource, then): (&String, &Value)| match amount(&new[resource]) {
        None => Some(format!("{what} on {resource} is removed")),
        Some(now) => (now > amount(then)? * (1.0 + 1e-12)).then(|| {
            format!(
                "{what} on {resource} rises from {} to {}",
                words(then),
                words(&new[resource])
            )
        }),
    };
    old.as_object()
        .into_iter()
        .flatten()
        .filter_map(rise)
        .collect()
}

fn limits(old: &Object, new: &Object) -> Vec<String> {
    let compare = |then: &Value| {
        let now = new
            .list("/spec/limits")
            .iter()
            .find(|now| now["type"] == then["type"])
            .unwrap_or(&Value::Null);
        raised(&then["max"], &now["max"], "the maximum")
    };
    old.list("/spec/limits").iter().flat_map(compare).collect()
}

/// Policies add up, so a new rule in any of them opens the namespace, and the loss of a denial may.
fn network_policy(old: &Object, new: &Object) -> Vec<String> {
    let old = &old.0["spec"];
    let new = &new.0["spec"];
    let covers = |spec: &Value, direction: &str| match spec["policyTypes"].as_array() {
        Some(types) => types.iter().any(|it| {
            it.as_str()
                .is_some_and(|it| it.eq_ignore_ascii_case(direction))
        }),
        None => !spec.is_null() && (direction == "ingress" || !spec[direction].is_null()),
    };
    let is_retargeted = old["podSelector"] != new["podSelector"];
    let widening = |direction: &str| {
        let has_rules = |spec: &Value| {
            spec[direction]
                .as_array()
                .is_some_and(|rules| !rules.is_empty())
        };
        if beyond(&new[direction], &old[direction]).next().is_some()
            || (is_retargeted && has_rules(new))
        {
            Some(format!("spec.{direction} lets more traffic through"))
        } else {
            let ends = covers(old, direction)
                && !has_rules(old)
                && (!covers(new, direction) || is_retargeted);
            ends.then(|| format!("it no longer denies {direction} for the same Pods"))
        }
    };
    ["ingress", "egress"]
        .into_iter()
        .filter_map(widening)
        .collect()
}
