//! How a change to a role or a binding widens tenants' permissions. An object that does not exist
//! on one side is null there.

use std::collections::{BTreeMap, BTreeSet};

use tandem_configsync::platform::ROLE_PREFIX;
use tandem_manifest::Object;
use tandem_review::rbac::Permission;

use super::message_listing;

/// The verb, and the end of the role's name, that makes the guard apply to a subject.
const CONFINED: &str = "confined";

pub fn role(old: &Object, new: &Object) -> Vec<String> {
    let mut gained_verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for permission in Permission::all_in(new) {
        if !permission.is_in(old) {
            let verbs = gained_verbs
                .entry((permission.resource, permission.name))
                .or_default();
            verbs.insert(permission.verb);
        }
    }
    let gained = gained_verbs.into_iter().map(|((resource, name), verbs)| {
        let verbs = Vec::from_iter(verbs).join("/");
        match name {
            Some(name) => format!("{verbs} on {resource} {name}"),
            None => format!("{verbs} on {resource}"),
        }
    });
    let mut found = Vec::from_iter(message_listing("rules gain", gained));
    let loses_confinement = Permission::all_in(old)
        .iter()
        .any(|permission| permission.verb == CONFINED && !permission.is_in(new));
    if loses_confinement {
        found.push("the guard no longer confines its holders".into());
    }
    found
}

pub fn binding(old: &Object, new: &Object) -> Vec<String> {
    let old_subjects = subjects(old);
    let new_subjects = subjects(new);
    let unchanged = if bound_role(old) == bound_role(new) {
        &old_subjects & &new_subjects
    } else {
        BTreeSet::new()
    };
    let mut found = Vec::new();
    if !only_confines(new) {
        let opening = format!("it grants {} to", bound_role(new));
        found.extend(message_listing(&opening, &new_subjects - &unchanged));
    }
    if only_confines(old) {
        // Members leave the guard as they leave the team, but nothing else does.
        let mut removed = &old_subjects - &unchanged;
        removed.retain(|subject| subject.to_lowercase().contains("serviceaccount"));
        found.extend(message_listing("the guard no longer confines", removed));
    }
    found
}

/// Each as `KIND NAME` or `KIND NAMESPACE/NAME`.
pub fn subjects(binding: &Object) -> BTreeSet<String> {
    let mut subjects = BTreeSet::new();
    for subject in binding.list("/subjects") {
        let field = |name: &str| subject[name].as_str().unwrap_or_default();
        let kind = field("kind");
        let name = field("name");
        let namespace = match field("namespace") {
            "" if kind == "ServiceAccount" => binding.namespace(),
            namespace => namespace,
        };
        subjects.insert(match namespace {
            "" => format!("{kind} {name}"),
            namespace => format!("{kind} {namespace}/{name}"),
        });
    }
    subjects
}

fn bound_role(binding: &Object) -> String {
    format!(
        "{} {}",
        binding.text("/roleRef/kind"),
        binding.text("/roleRef/name")
    )
}

/// Whether it binds the role that grants nothing, and makes the guard apply.
fn only_confines(binding: &Object) -> bool {
    binding.text("/roleRef/name").strip_prefix(ROLE_PREFIX) == Some(CONFINED)
}
