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

/// The tenant's account, the engine's permission to impersonate it, and the members' permission to
/// read their own Applications.
pub fn in_engine_namespace(tenant: &Tenant) -> Vec<Object> {
    let namespace = &tenant.spec.engine_namespace;
    let account = tenant.account();
    let fields = json!({"automountServiceAccountToken": false});
    let mut objects = vec![object("v1", "ServiceAccount", namespace, &account, fields)];

    let name = format!("tandem:impersonate:{}", tenant.name());
    let rule = named_rule("", "serviceaccounts", &[&account], &["impersonate"]);
    let engine = service_account(namespace, ENGINE);
    objects.extend(grant(namespace, &name, vec![rule], vec![engine]));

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
    let name = format!("tandem:members:{}", tenant.name());
    objects.extend(grant(namespace, &name, rules, members));
    objects
}

/// Makes the guard apply to everyone who acts for the tenant, including its workloads.
pub fn confinement(tenant: &Tenant, namespace: &str) -> Object {
    let workloads = group(&format!("system:serviceaccounts:{namespace}"));
    let mut subjects = vec![deployer(tenant), workloads];
    subjects.extend(tenant.spec.members.iter().map(subject));
    bind_tenant_role(namespace, "confined", subjects)
}

/// The permissions of the tenant's account and members in one of its namespaces.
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
        if role == Role::Edit {
            subjects.push(deployer(tenant));
        }
        let name = format!("tandem:extra-kinds:{}", role.name());
        objects.extend(grant(
            namespace,
            &name,
            extra_kind_rules(tenant, role),
            subjects,
        ));
    }
    objects
}

fn extra_kind_rules(tenant: &Tenant, role: Role) -> Vec<Value> {
    let verbs = match role {
        Role::View => READ,
        Role::Edit => WRITE,
    };
    let mut rules = Vec::new();
    for extra in &tenant.spec.extra_kinds {
        rules.push(rule(&extra.group, &extra.resource, verbs));
    }
    // One Role both permits and confines, so that nobody has these permissions outside the guard.
    if !rules.is_empty() {
        rules.push(rule("tandem.gitops", "guard", &["confined"]));
    }
    rules
}

/// Whether it is a binding that no Application needs.
pub fn is_for_members(object: &Object) -> bool {
    object.kind() == "RoleBinding"
        && object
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

fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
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

fn group(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "Group", "name": name})
}

fn subject(member: &Member) -> Value {
    match &member.group {
        Some(name) => group(name),
        None => json!({"apiGroup": RBAC, "kind": "User", "name": member.user}),
    }
}
