//! What Roles and their bindings allow, read from manifests.

use serde_json::Value;
use tandem_manifest::{Object, ObjectId};

/// The API group of Roles and bindings.
pub const GROUP: &str = "rbac.authorization.k8s.io";

/// What `cluster-admin` grants.
const EVERYTHING: Permission = Permission {
    group: "*",
    resource: "*",
    verb: "*",
    name: None,
};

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
            let subresource = self
                .resource
                .split_once('/')
                .map(|(_, name)| format!("*/{name}"));
            has("apiGroups", self.group)
                && (has("resources", self.resource)
                    || subresource.is_some_and(|any| has("resources", &any)))
                && has("verbs", self.verb)
                && (names.peek().is_none() || names.any(|name| Some(name) == self.name))
        })
    }
}

/// Why RBAC refuses to let an account write an object. The text follows "may not".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It lacks a verb on the kind.
    #[error("{verb} {resource} here")]
    Write {
        /// The first verb that is missing.
        verb: &'static str,
        /// The kind's plural name.
        resource: String,
    },
    /// The object is a role or a binding, and grants what the account does not have.
    #[error("{verb} {resource} here, and so may not grant that")]
    Escalation {
        /// The verb that is granted.
        verb: String,
        /// The resource that it is granted on.
        resource: String,
    },
}

/// Why an account with these `roles`, and no others, cannot sync an object. `resource` is the
/// kind's plural name, and `find` looks up the role that a binding names.
pub fn refusal<'a>(
    roles: &[&Object],
    object: &Object,
    resource: &str,
    find: impl Fn(&ObjectId) -> Option<&'a Object>,
) -> Option<Refusal> {
    let has = |permission: Permission| roles.iter().any(|role| permission.is_in(role));
    let may = |verb, resource, name| {
        has(Permission {
            group: object.group(),
            resource,
            verb,
            name: Some(name),
        })
    };
    for verb in ["create", "patch"] {
        if !may(verb, resource, object.name()) {
            let resource = resource.into();
            return Some(Refusal::Write { verb, resource });
        }
    }
    let granted = match (object.group(), object.kind()) {
        (GROUP, "Role" | "ClusterRole") if !may("escalate", resource, object.name()) => {
            Permission::all_in(object)
        }
        (GROUP, "RoleBinding" | "ClusterRoleBinding") => {
            let id = bound_role(object);
            let plural = if id.kind == "Role" {
                "roles"
            } else {
                "clusterroles"
            };
            match find(&id) {
                _ if may("bind", plural, object.text("/roleRef/name")) => return None,
                Some(role) => Permission::all_in(role),
                None if id.namespace.is_empty() && id.name == "cluster-admin" => vec![EVERYTHING],
                None => return None,
            }
        }
        _ => return None,
    };
    let missing = granted
        .into_iter()
        .find(|permission| !is_held_by_everyone(permission) && !has(*permission))?;
    Some(Refusal::Escalation {
        verb: missing.verb.into(),
        resource: missing.resource.into(),
    })
}

/// Kubernetes' own bindings give every account some permissions on these.
fn is_held_by_everyone(permission: &Permission) -> bool {
    permission.resource.starts_with("selfsubject") || permission.resource == "clustertrustbundles"
}

/// The Role or ClusterRole that a binding names.
pub fn bound_role(binding: &Object) -> ObjectId {
    let kind = binding.text("/roleRef/kind");
    let namespace = if kind == "Role" {
        binding.namespace()
    } else {
        ""
    };
    ObjectId::new(GROUP, kind, namespace, binding.text("/roleRef/name"))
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
