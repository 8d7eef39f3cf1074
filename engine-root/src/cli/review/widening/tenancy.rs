//! Who the tenants are in one revision, and which objects affect them.

use std::collections::BTreeSet;

use serde_json::Value;
use tandem_configsync::platform::{ROLE_PREFIX, TENANT_LABEL, TenantNamespaces};
use tandem_manifest::Object;

use super::rbac::subjects;

#[derive(Default)]
pub struct Tenancy {
    namespaces: TenantNamespaces,
    /// The Tenants' names.
    names: BTreeSet<String>,
    /// The subjects of the bindings in tenants' namespaces.
    subjects: BTreeSet<String>,
    /// The roles that tenants hold anywhere, by namespace and name.
    roles: BTreeSet<(String, String)>,
}

impl Tenancy {
    pub fn of(objects: &[Object]) -> Self {
        let mut tenancy = Self {
            namespaces: TenantNamespaces::of(objects.iter()),
            ..Self::default()
        };
        for object in objects {
            if let Some(name) = object.label(TENANT_LABEL) {
                tenancy.names.insert(name.into());
            }
            if object.kind() == "RoleBinding" && tenancy.has_namespace(object.namespace()) {
                tenancy.subjects.extend(subjects(object));
            }
        }
        for object in objects {
            if object.kind().ends_with("RoleBinding") && tenancy.is_affected_by(object) {
                let namespace = match object.text("/roleRef/kind") {
                    "Role" => object.namespace(),
                    _ => "",
                };
                let name = object.text("/roleRef/name");
                tenancy.roles.insert((namespace.into(), name.into()));
            }
        }
        tenancy
    }

    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.namespaces.contains(namespace)
    }

    pub fn has_tenant(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub fn is_affected_by(&self, object: &Object) -> bool {
        let name = object.name();
        let namespace = object.namespace();
        match object.kind() {
            "Namespace" => self.has_namespace(name),
            "ClusterRole" => name.starts_with(ROLE_PREFIX) || self.holds_role("", name),
            "Role" => self.has_namespace(namespace) || self.holds_role(namespace, name),
            "ClusterRoleBinding" | "RoleBinding" => {
                self.has_namespace(namespace)
                    || object
                        .list("/subjects")
                        .iter()
                        .any(|subject| self.includes_tenant_accounts(subject))
                    || !subjects(object).is_disjoint(&self.subjects)
            }
            _ => namespace.is_empty() || self.has_namespace(namespace),
        }
    }

    fn holds_role(&self, namespace: &str, name: &str) -> bool {
        self.roles.contains(&(namespace.into(), name.into()))
    }

    /// Whether a binding's subject is, or contains, a ServiceAccount in a tenant's namespace.
    fn includes_tenant_accounts(&self, subject: &Value) -> bool {
        let name = subject["name"].as_str().unwrap_or_default();
        if matches!(name, "system:authenticated" | "system:serviceaccounts") {
            return true;
        }
        let namespace = if let Some(namespace) = name.strip_prefix("system:serviceaccounts:") {
            Some(namespace)
        } else if let Some(account) = name.strip_prefix("system:serviceaccount:") {
            account.split(':').next()
        } else {
            subject["namespace"].as_str()
        };
        namespace.is_some_and(|namespace| self.has_namespace(namespace))
    }
}
