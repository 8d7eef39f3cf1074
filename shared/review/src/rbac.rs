//! What Roles and their bindings allow, read from manifests.

use serde_json::Value;
use tandem_manifest::Object;

/// The API group of Roles and bindings.
pub const GROUP: &str = "rbac.authorization.k8s.io";

/// The strings in a list; anything else reads as empty.
pub fn texts(list: &Value) -> impl Iterator<Item = &str> + Clone {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

/// One permission: a verb on a resource.
#[derive(Clone, Copy, Debug)]
pub struct Permission<'a> {
    /// The API group.
    pub group: &'a str,
    /// The kind's plural name, with any subresource.
    pub resource: &'a str,
    /// The verb.
    pub verb: &'a str,
    /// The object's name; `None` for all.
    pub name: Option<&'a str>,
}

impl<'a> Permission<'a> {
    /// Every permission on resources that a Role or ClusterRole spells out.
    pub fn all_in(role: &'a Object) -> Vec<Self> {
        let mut permissions = Vec::new();
        for rule in role.list("/rules") {
            let mut names: Vec<_> = texts(&rule["resourceNames"]).map(Some).collect();
            if names.is_empty() {
                names.push(None);
            }
            for group in texts(&rule["apiGroups"]) {
                for resource in texts(&rule["resources"]) {
                    for verb in texts(&rule["verbs"]) {
                        permissions.extend(names.iter().map(|&name| Self {
                            group,
                            resource,
                            verb,
                            name,
                        }));
                    }
                }
            }
        }
        permissions
    }

    /// Whether a Role or ClusterRole has it.
    pub fn is_in(self, role: &Object) -> bool {
        role.list("/rules").iter().any(|rule| {
            let has = |field: &str, wanted: &str| {
                texts(&rule[field]).any(|entry| entry == wanted || entry == "*")
            };
            let mut names = texts(&rule["resourceNames"]).peekable();
            has("apiGroups", self.group)
                && has("resources", self.resource)
                && has("verbs", self.verb)
                && (names.peek().is_none() || names.any(|name| Some(name) == self.name))
        })
    }
}

/// Whether a binding's subjects include a ServiceAccount, by name or through one of its groups.
pub fn binds_account(binding: &Object, namespace: &str, name: &str) -> bool {
    binding.list("/subjects").iter().any(|subject| {
        let named = subject["name"].as_str().unwrap_or_default();
        match subject["kind"].as_str() {
            Some("ServiceAccount") => {
                named == name
                    && subject["namespace"].as_str().unwrap_or(binding.namespace()) == namespace
            }
            Some("User") => named == format!("system:serviceaccount:{namespace}:{name}"),
            _ => {
                matches!(named, "system:serviceaccounts" | "system:authenticated")
                    || named.strip_prefix("system:serviceaccounts:") == Some(namespace)
            }
        }
    })
}
