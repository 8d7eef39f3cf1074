//! The Tenant: one file that onboards a team. It exists only in Git; the cluster gets the objects
//! that it yields.
//!
//! `depends-on` makes one chain of them. So a tenant has no permissions before its namespace
//! policies exist and, in reverse, its account keeps its permissions until its Applications have
//! been finalized:
//!
//! ```text
//! quota, limits, network policies, confinement ◀─ RoleBindings ◀─ AppProject ◀─ Applications
//! ```

mod access;
mod delivery;
mod names;
mod namespace;
mod network;
mod network_spec;
mod overlap;
mod spec;
mod validate;

use serde_json::{Value, json};
use tandem_manifest::{Manifest, Object, Problem, code};

pub use self::network::DEFAULT_POLICIES;
use self::{spec::Tenant, validate::TenantError};

/// Label on each object that a Tenant yields, with the Tenant's name as its value.
pub const TENANT_LABEL: &str = "tandem.gitops/tenant";
/// How the names of the platform repository's ClusterRoles for tenants begin.
pub const ROLE_PREFIX: &str = "tandem:tenant-";

const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";

/// Whether an object is a Tenant, of any version.
pub fn is_tenant(object: &Object) -> bool {
    (object.group(), object.kind()) == ("tandem.gitops", "Tenant")
}

/// The names in a Tenant's `spec.namespaces`, even if the Tenant is invalid. One that is for other
/// clusters is never validated on this one.
pub fn listed_namespaces(tenant: &Object) -> impl Iterator<Item = &str> {
    tenant
        .list("/spec/namespaces")
        .iter()
        .filter_map(Value::as_str)
}

/// Whether an object was probably meant as a Tenant. Treating it as a kind that the cluster lacks
/// would offboard the team. Other projects have a kind named Tenant too.
fn is_misspelt(object: &Object) -> bool {
    let group = object.group();
    let is_near =
        !group.contains('.') || group.starts_with("tandem.") || group.ends_with(".gitops");
    !is_tenant(object)
        && (group == "tandem.gitops" || (is_near && object.kind().eq_ignore_ascii_case("Tenant")))
}

/// Whether an object is a Tenant, or affects which namespaces a Tenant may have.
pub fn needs_expansion(object: &Object) -> bool {
    is_tenant(object) || is_misspelt(object) || !overlap::privileged_by(object).is_empty()
}

/// The JSON Schema of a Tenant's `spec`.
pub fn tenant_schema() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings
        .into_generator()
        .into_root_schema_for::<spec::Spec>()
        .to_value()
}

/// Replaces each Tenant with its objects.
pub fn expand(mut manifests: Vec<Manifest>, problems: &mut Vec<Problem>) -> Vec<Manifest> {
    let mut report = |error: TenantError, manifest: &Manifest| {
        let problem = Problem::new(code::INVALID_TENANT, error.to_string());
        problems.push(problem.in_manifest(manifest));
    };
    for manifest in manifests.extract_if(.., |manifest| is_misspelt(&manifest.object)) {
        report(TenantError::MisspeltKind, &manifest);
    }
    let mut tenants = Vec::new();
    for manifest in manifests.extract_if(.., |manifest| is_tenant(&manifest.object)) {
        match read(&manifest) {
            Ok(tenant) => tenants.push((tenant, manifest)),
            Err(errors) => {
                for error in errors {
                    report(error, &manifest);
                }
            }
        }
    }
    problems.extend(overlap::problems(&tenants, &manifests));
    for (tenant, Manifest { origin, .. }) in &tenants {
        for object in objects(tenant) {
            manifests.push(Manifest {
                object,
                origin: origin.clone(),
            });
        }
    }
    manifests
}

fn read(manifest: &Manifest) -> Result<Tenant, Vec<TenantError>> {
    let tenant = super::parse(manifest).map_err(|error| vec![TenantError::Malformed(error)])?;
    let errors = validate::errors(&tenant);
    if errors.is_empty() {
        Ok(tenant)
    } else {
        Err(errors)
    }
}

fn objects(tenant: &Tenant) -> Vec<Object> {
    let mut objects = Vec::new();
    let mut permissions = access::in_engine_namespace(tenant);
    for name in &tenant.spec.namespaces {
        let mut policies = namespace::policies(tenant, name);
        policies.push(access::confinement(tenant, name));
        for permission in access::in_namespace(tenant, name) {
            permissions.push(depending_on(permission, &policies));
        }
        objects.push(namespace::namespace(tenant, name));
        objects.extend(policies);
    }
    let needed_to_deploy = permissions
        .iter()
        .filter(|permission| !access::is_for_members(permission));
    let project = depending_on(delivery::project(tenant), needed_to_deploy);
    objects.extend(permissions);
    objects.push(project.clone());
    for app in &tenant.spec.apps {
        objects.push(depending_on(delivery::application(tenant, app), [&project]));
    }
    for object in &mut objects {
        inherit_metadata(object, tenant);
    }
    objects
}

/// Makes an object of the given fields. An empty `namespace` makes it cluster-scoped.
fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut fields: Value) -> Object {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({"name": name});
    let mut object = Object(fields);
    object.set_namespace(namespace);
    object
}

/// Makes `object` depend on namespaced objects.
fn depending_on<'a>(
    mut object: Object,
    dependencies: impl IntoIterator<Item = &'a Object>,
) -> Object {
    for dependency in dependencies {
        let id = dependency.id();
        let reference = format!(
            "{}/namespaces/{}/{}/{}",
            id.group, id.namespace, id.kind, id.name
        );
        add_dependencies(&mut object, &reference);
    }
    object
}

fn add_dependencies(object: &mut Object, references: &str) {
    let list = match object.annotation(DEPENDS_ON) {
        Some(list) => format!("{list},{references}"),
        None => references.into(),
    };
    object.set_annotation(DEPENDS_ON, &list);
}

/// Passes the Tenant's labels and annotations on, so that each means on a Tenant what it means on
/// any object.
fn inherit_metadata(object: &mut Object, tenant: &Tenant) {
    for (key, value) in &tenant.metadata.labels {
        if object.label(key).is_none() {
            object.set_label(key, value);
        }
    }
    for (key, value) in &tenant.metadata.annotations {
        if key == DEPENDS_ON {
            add_dependencies(object, value);
        } else if object.annotation(key).is_none() {
            object.set_annotation(key, value);
        }
    }
    object.set_label(TENANT_LABEL, tenant.name());
}

#[cfg(test)]
mod tests;
