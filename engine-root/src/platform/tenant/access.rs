//! A tenant's RBAC. The ClusterRoles that it binds are in the platform repository, where they can
//! be extended.

use serde_json::{Value, json};
use tandem_manifest::Object;

use super::{
    ROLE_PREFIX, object,
    spec::{Member, Role, Tenant},
};

const RBAC: &str = "rbac.authorization.k8s.io";
const API_VERSION: &str = "rbac.authorization.k8s.io/v1";
/// The tenant engine's ServiceAccount.
const ENGINE: &str = "engine-tenant";
const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &[
    "get", "list", "watch", "create", "update", "patch", "delete",
];

/// The tenant's account, the engine's right to act as it, and the members' view of their own
/// Applications.
pub fn in_engine_namespace(tenant: &Tenant) -> Vec<Object> {
    let namespace = &tenant.spec.engine_namespace;
    let account = tenant.account();
    let mut objects = vec![object(
        "v1",
        "ServiceAccount",
        namespace,
        &account,
        json!({"automountServiceAccountToken": false}),
    )];
    objects.extend(grant(
        namespace,
        &format!("tandem:impersonate:{}", tenant.name()),
        vec![named_rule(
            "",
            "serviceaccounts",
            &[&account],
            &["impersonate"],
        )],
        vec![service_account(namespace, ENGINE)],
    ));
    let apps: Vec<_> = tenant
        .spec
        .apps
        .iter()
        .map(|app| app.name.as_str())
        .collect();
    let mut rules = vec![named_rule(
        "argoproj.io",
        "appprojects",
        &[tenant.name()],
        READ,
    )];
    // A rule with no names covers every name.
    if !apps.is_empty() {
        rules.push(named_rule("argoproj.io", "applications", &apps, READ));
    }
    let members = tenant.spec.members.iter().map(subject).collect();
    objects.extend(grant(
        namespace,
        &format!("tandem:members:{}", tenant.name()),
        rules,
        members,
    ));
    objects
}

/// Puts everyone who acts for the tenant under the guard, its workloads too.
pub fn confinement(tenant: &Tenant, namespace: &str) -> Object {
    let workloads = json!({"apiGroup": RBAC, "kind": "Group", "name": format!("system:serviceaccounts:{namespace}")});
    let subjects = [deployer(tenant), workloads]
        .into_iter()
        .chain(tenant.spec.members.iter().map(subject));
    bind_tenant_role(namespace, "confined", subjects.collect())
}

/// The rights of the tenant's account and members in one of its namespaces.
pub fn in_namespace(tenant: &Tenant, namespace: &str) -> Vec<Object> {
    let mut objects = vec![bind_tenant_role(
        namespace,
        "deployer",
        vec![deployer(tenant)],
    )];
    for role in Role::ALL {
        let mut subjects: Vec<_> = tenant.members(role).map(subject).collect();
        if !subjects.is_empty() {
            objects.push(bind_tenant_role(namespace, role.name(), subjects.clone()));
        }
        let verbs = if role == Role::Edit { WRITE } else { READ };
        subjects.extend((role == Role::Edit).then(|| deployer(tenant)));
        let extra_kinds = tenant.spec.extra_kinds.iter();
        let rules =
            extra_kinds.map(|extra| json!({"apiGroups": [extra.group], "resources": [extra.resource], "verbs": verbs}));
        // Rights and confinement travel together, so that nobody has the first without the second.
        let confined =
            json!({"apiGroups": ["tandem.gitops"], "resources": ["guard"], "verbs": ["confined"]});
        let rules = rules.chain((!tenant.spec.extra_kinds.is_empty()).then_some(confined));
        objects.extend(grant(
            namespace,
            &format!("tandem:extra-kinds:{}", role.name()),
            rules.collect(),
            subjects,
        ));
    }
    objects
}

/// Whether it is a binding that no Application needs.
pub fn is_for_members(right: &Object) -> bool {
    right.kind() == "RoleBinding"
        && right
            .list("/subjects")
            .iter()
            .all(|subject| subject["kind"] != "ServiceAccount")
}

/// A Role and its binding, unless they would grant nothing.
fn grant(namespace: &str, name: &str, rules: Vec<Value>, subjects: Vec<Value>) -> Vec<Object> {
    if rules.is_empty() || subjects.is_empty() {
        return Vec::new();
    }
    vec![
        object(
            API_VERSION,
            "Role",
            namespace,
            name,
            json!({"rules": rules}),
        ),
        binding(namespace, "Role", name, subjects),
    ]
}

fn bind_tenant_role(namespace: &str, role: &str, subjects: Vec<Value>) -> Object {
    binding(
        namespace,
        "ClusterRole",
        &format!("{ROLE_PREFIX}{role}"),
        subjects,
    )
}

fn binding(namespace: &str, kind: &str, name: &str, subjects: Vec<Value>) -> Object {
    let fields =
        json!({"roleRef": {"apiGroup": RBAC, "kind": kind, "name": name}, "subjects": subjects});
    object(API_VERSION, "RoleBinding", namespace, name, fields)
}

fn named_rule(group: &str, resource: &str, names: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": verbs})
}

fn deployer(tenant: &Tenant) -> Value {
    service_account(&tenant.spec.engine_namespace, &tenant.account())
}

fn service_account(namespace: &str, name: &str) -> Value {
    json!({"kind": "ServiceAccount", "namespace": namespace, "name": name})
}

fn subject(member: &Member) -> Value {
    match &member.group {
        Some(group) => json!({"apiGroup": RBAC, "kind": "Group", "name": group}),
        None => json!({"apiGroup": RBAC, "kind": "User", "name": member.user}),
    }
}
