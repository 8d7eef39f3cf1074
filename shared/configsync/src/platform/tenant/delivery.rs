//! A tenant's AppProject and Applications.

use serde_json::{Value, json};
use tandem_manifest::{Object, ownership::CASCADE};

use super::{
    object,
    spec::{App, OnRemoval, Role, SyncMode, Tenant},
};

const API_VERSION: &str = "argoproj.io/v1alpha1";
const SERVER: &str = "https://kubernetes.default.svc";

/// What every member may do, as the resource and action of a project role's policy.
const VIEW: &[&str] = &["applications, get", "applicationsets, get", "logs, get"];
/// What a member with the role `edit` may do as well.
const OPERATE: &[&str] = &[
    "applications, sync",
    "applications, delete/*",
    "applications, action/argoproj.io/Rollout/*",
];

/// Kinds that would let a tenant raise its own limits. RBAC withholds them too; the project gives
/// the clearer refusal.
const WITHHELD: [(&str, &str); 7] = [
    ("", "LimitRange"),
    ("", "ResourceQuota"),
    ("argoproj.io", "AppProject"),
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
    ("configsync.gke.io", "*"),
    ("networking.k8s.io", "NetworkPolicy"),
];

pub fn project(tenant: &Tenant) -> Object {
    let spec = &tenant.spec;
    let account = format!("{}:{}", spec.engine_namespace, tenant.account());
    let mut destinations = Vec::new();
    let mut accounts = Vec::new();
    for namespace in &spec.namespaces {
        destinations.push(json!({"server": SERVER, "namespace": namespace}));
        accounts.push(json!({
            "server": SERVER,
            "namespace": namespace,
            "defaultServiceAccount": account,
        }));
    }
    let mut withheld = Vec::new();
    for (group, kind) in WITHHELD {
        let is_extra = spec
            .extra_kinds
            .iter()
            .any(|extra| extra.group == group && extra.kind == kind);
        if !is_extra {
            withheld.push(json!({"group": group, "kind": kind}));
        }
    }
    let fields = json!({"spec": {
        "sourceRepos": spec.repos,
        "destinations": destinations,
        "destinationServiceAccounts": accounts,
        "clusterResourceWhitelist": [],
        "namespaceResourceBlacklist": withheld,
        "roles": Role::ALL.map(|role| project_role(tenant, role)),
    }});
    object(
        API_VERSION,
        "AppProject",
        &spec.engine_namespace,
        tenant.name(),
        fields,
    )
}

/// What members may do through the tenant engine's API and console. Both roles exist even with no
/// member, for tokens.
fn project_role(tenant: &Tenant, role: Role) -> Value {
    let project = tenant.name();
    let name = role.name();
    let permissions = match role {
        Role::View => VIEW.to_vec(),
        Role::Edit => [VIEW, OPERATE].concat(),
    };
    let policies: Vec<_> = permissions
        .iter()
        .map(|permission| format!("p, proj:{project}:{name}, {permission}, {project}/*, allow"))
        .collect();
    let mut groups = Vec::new();
    for member in tenant.members(role) {
        if let Some(group) = &member.group {
            groups.push(group.clone());
        } else if let Some(user) = &member.user {
            groups.push(format!("user:{user}"));
        }
    }
    json!({"name": name, "policies": policies, "groups": groups})
}

pub fn application(tenant: &Tenant, app: &App) -> Object {
    let source = without_nulls(json!({
        "repoURL": app.repo.as_ref().or(tenant.spec.repos.first()),
        "targetRevision": app.revision.as_deref().unwrap_or("HEAD"),
        "path": app.path,
        "chart": app.chart,
        "helm": app.helm,
        "kustomize": app.kustomize,
        "directory": app.directory,
    }));
    let automated = match app.sync {
        SyncMode::Automated => json!({"prune": true, "selfHeal": true}),
        SyncMode::Manual => Value::Null,
    };
    let sync_policy = json!({"automated": automated, "syncOptions": app.sync_options});
    let namespace = app.namespace.as_ref().or(tenant.spec.namespaces.first());
    let spec = without_nulls(json!({
        "project": tenant.name(),
        "source": source,
        "destination": {"server": SERVER, "namespace": namespace},
        "syncPolicy": without_nulls(sync_policy),
        "ignoreDifferences": app.ignore_differences,
    }));
    let mut application = object(
        API_VERSION,
        "Application",
        &tenant.spec.engine_namespace,
        &app.name,
        json!({"spec": spec}),
    );
    for (key, value) in &app.annotations {
        application.set_annotation(key, value);
    }
    if app.on_removal == OnRemoval::Delete {
        application
            .metadata_mut()
            .insert("finalizers".into(), json!([CASCADE]));
    }
    application
}

/// Drops the null fields at the top of a map. Deeper down, as in Helm's values, a null has a
/// meaning.
fn without_nulls(mut fields: Value) -> Value {
    if let Value::Object(map) = &mut fields {
        map.retain(|_, value| !value.is_null());
    }
    fields
}
