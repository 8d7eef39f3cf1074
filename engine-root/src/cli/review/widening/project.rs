//! How a change to an AppProject widens what its Applications and members may do.

use serde_json::Value;
use tandem_configsync::platform::argo::{AppProject, ProjectList, ProjectRole};

use super::{difference, display, message_listing};

/// The lists whose entries allow.
const ALLOWING: [ProjectList; 5] = [
    ProjectList::SourceRepos,
    ProjectList::Destinations,
    ProjectList::ClusterResourceWhitelist,
    ProjectList::SourceNamespaces,
    ProjectList::DestinationServiceAccounts,
];
/// The lists whose entries forbid.
const FORBIDDING: [ProjectList; 3] = [
    ProjectList::ClusterResourceBlacklist,
    ProjectList::NamespaceResourceBlacklist,
    ProjectList::SyncWindows,
];
/// The lists whose entries allow, and that restrict nothing while they are absent.
const OPTIONAL: [ProjectList; 3] = [
    ProjectList::NamespaceResourceWhitelist,
    ProjectList::SignatureKeys,
    ProjectList::DestinationServiceAccounts,
];

pub fn widenings<'a>(old: &AppProject<'a>, new: &AppProject<'a>) -> Vec<String> {
    let entries = |project: &AppProject<'a>, list| project.entries(list).unwrap_or_default();
    let added = |list| difference(entries(new, list), entries(old, list));
    let removed = |list| difference(entries(old, list), entries(new, list));
    let mut found = Vec::new();
    for list in ALLOWING {
        found.extend(gains(list, added(list)));
        found.extend(loses(
            list,
            removed(list).filter(|entry| has_negation(entry)),
        ));
    }
    for list in FORBIDDING {
        found.extend(loses(list, removed(list)));
    }
    for list in OPTIONAL {
        if !restricts(old, list) {
            continue;
        }
        if !restricts(new, list) {
            found.push(format!(
                "spec.{} is removed, and restricts nothing any more",
                list.key()
            ));
        } else if !ALLOWING.contains(&list) {
            found.extend(gains(list, added(list)));
        }
    }
    if old.permits_only_own_clusters && !new.permits_only_own_clusters {
        found.push("spec.permitOnlyProjectScopedClusters ends".into());
    }
    for role in &new.roles {
        let earlier = old.roles.iter().find(|earlier| earlier.name == role.name);
        found.extend(role_widenings(earlier, role));
    }
    found
}

fn gains<'a>(list: ProjectList, entries: impl Iterator<Item = &'a Value>) -> Option<String> {
    message_listing(&format!("spec.{} gains", list.key()), entries.map(display))
}

fn loses<'a>(list: ProjectList, entries: impl Iterator<Item = &'a Value>) -> Option<String> {
    message_listing(&format!("spec.{} loses", list.key()), entries.map(display))
}

/// Whether any pattern in an entry starts with `!`.
fn has_negation(entry: &Value) -> bool {
    entry.to_string().contains("\"!")
}

/// An empty whitelist allows nothing. The other optional lists count as absent while empty.
fn restricts(project: &AppProject, list: ProjectList) -> bool {
    project.entries(list).is_some_and(|entries| {
        !entries.is_empty() || list == ProjectList::NamespaceResourceWhitelist
    })
}

fn role_widenings(old: Option<&ProjectRole>, new: &ProjectRole) -> Vec<String> {
    let old_groups = old.map(|old| old.groups).unwrap_or_default();
    let old_policies = old.map(|old| old.policies).unwrap_or_default();
    let gained = difference(new.groups, old_groups)
        .chain(difference(new.policies, old_policies))
        .filter(|entry| !is_denial(entry))
        .map(Value::to_string);
    let lost = difference(old_policies, new.policies)
        .filter(|policy| is_denial(policy))
        .map(Value::to_string);
    let role = format!("spec.roles: {}", display(new.name));
    let mut found = Vec::new();
    found.extend(message_listing(&format!("{role} gains"), gained));
    found.extend(message_listing(&format!("{role} loses"), lost));
    found
}

fn is_denial(policy: &Value) -> bool {
    policy
        .as_str()
        .is_some_and(|line| line.trim_end().ends_with("deny"))
}
