//! A tenant's AppProject and Applications.

use serde_json::{Value, json};
use tandem_manifest::{Object, marks::CASCADE};

use super::{
    object,
    spec::{App, OnRemoval, Role, SyncMode, Tenant},
};

const API_VERSION: &str = "argoproj.io/v1alpha1";
const SERVER: &str = "https://kubernetes.default.svc";

const SEE: &[&str] = &["applications, get", "applicationsets, get", "logs, get"];
const STEER: &[&str] = &[
    "applications, sync",
    "applications, delete/*",
    "applications, action/argoproj.io/Rollout/*",
];

/// Kinds that would let a tenant widen its own bounds. RBAC withholds them too; the project gives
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
    let destination = |namespace| json!({"server": SERVER, "namespace": namespace});
    let identity = |namespace| json!({"server": SERVER, "namespace": namespace, "defaultServiceAccount": account});
    let is_extra = |group, kind| {
        spec.extra_kinds
            .iter()
            .any(|extra| extra.group == group && extra.kind == kind)
    };
    let withheld = WITHHELD
        .into_iter()
        .filter(|&(group, kind)| !is_extra(group, kind));
    let fields = json!({"spec": {
        "sourceRepos": spec.repos,
        "destinations": spec.namespaces.iter().map(destination).collect::<Value>(),
        "destinationServiceAccounts": spec.namespaces.iter().map(identity).collect::<Value>(),
        "clusterResourceWhitelist": [],
        "namespaceResourceBlacklist":
            withheld.map(|(group, kind)| json!({"group": group, "kind": kind})).collect::<Value>(),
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
    let rights = SEE
        .iter()
        .chain(if role == Role::Edit { STEER } else { &[] });
    let policies =
        rights.map(|right| format!("p, proj:{project}:{name}, {right}, {project}/*, allow"));
    let members = tenant.members(role).filter_map(|it| {
        it.group
            .clone()
            .or(it.user.as_ref().map(|user| format!("user:{user}")))
    });
    json!({"name": name, "policies": policies.collect::<Value>(), "groups": members.collect::<Value>()})
}

pub fn application(tenant: &Tenant, app: &App) -> Object {
    let source = present(json!({
        "repoURL": app.repo.as_ref().or(tenant.spec.repos.first()),
        "targetRevision": app.revision.as_deref().unwrap_or("HEAD"),
        "path": app.path,
        "chart": app.chart,
        "helm": app.helm,
        "kustomize": app.kustomize,
        "directory": app.directory,
    }));
    let automated =
        (app.sync == SyncMode::Automated).then(|| json!({"prune": true, "selfHeal": true}));
    let spec = present(json!({
        "project": tenant.name(),
        "source": source,
        "destination": {"server": SERVER, "namespace": app.namespace.as_ref().or(tenant.spec.namespaces.first())},
        "syncPolicy": present(json!({"automated": automated, "syncOptions": app.sync_options})),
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
fn present(mut fields: Value) -> Value {
    if let Value::Object(map) = &mut fields {
        map.retain(|_, value| !value.is_null());
    }
    fields
}
