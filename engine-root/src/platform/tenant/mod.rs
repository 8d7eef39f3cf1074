//! The Tenant: one file that onboards a team. It exists only in Git; the cluster gets the objects
//! that it yields.
//!
//! `depends-on` makes one chain of them, so that a tenant has no rights before it is fenced in,
//! and, in reverse, keeps its account's rights until its Applications have cleaned up:
//!
//! ```text
//! quota, limits, network policies, confinement ◀─ RoleBindings ◀─ AppProject ◀─ Applications
//! ```

mod access;
mod delivery;
mod namespace;
mod overlap;
mod spec;
mod validate;

use serde_json::{Value, json};
use spec::Tenant;
use tandem_manifest::{Manifest, Object, Problem, code};

/// Label on each object that a Tenant yields, with the Tenant's name as its value.
pub const TENANT_LABEL: &str = "tandem.gitops/tenant";
/// How the names of the platform repository's ClusterRoles for tenants begin.
pub const ROLE_PREFIX: &str = "tandem:tenant-";

const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";

/// Whether an object is a Tenant, of any version.
pub fn is_tenant(object: &Object) -> bool {
    (object.group(), object.kind()) == ("tandem.gitops", "Tenant")
}

/// Taken for a kind that the cluster lacks, it would offboard the team. Other projects have Tenants
/// too.
fn is_misspelt(object: &Object) -> bool {
    let group = object.group();
    let is_near =
        !group.contains('.') || group.starts_with("tandem.") || group.ends_with(".gitops");
    !is_tenant(object)
        && (group == "tandem.gitops" || (is_near && object.kind().eq_ignore_ascii_case("Tenant")))
}

/// Whether an object is a Tenant, or bears on which namespaces a Tenant may have.
pub fn takes_part(object: &Object) -> bool {
    is_tenant(object) || is_misspelt(object) || !overlap::empowered_by(object).is_empty()
}

/// The JSON Schema of a Tenant's `spec`.
pub fn tenant_schema() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    settings
        .into_generator()
        .into_root_schema_for::<spec::Spec>()
        .to_value()
}

/// Replaces each Tenant with its objects.
pub fn expand(mut manifests: Vec<Manifest>, problems: &mut Vec<Problem>) -> Vec<Manifest> {
    let advice =
        "this is no kind of Tandem's; write apiVersion: tandem.gitops/v1alpha1 and kind: Tenant";
    let misspelt = manifests.extract_if(.., |manifest| is_misspelt(&manifest.object));
    problems.extend(
        misspelt.map(|manifest| Problem::new(code::INVALID_TENANT, advice).in_manifest(&manifest)),
    );
    let mut tenants = Vec::new();
    for manifest in manifests.extract_if(.., |manifest| is_tenant(&manifest.object)) {
        match read(&manifest) {
            Ok(tenant) => tenants.push((tenant, manifest)),
            Err(faults) => problems.extend(
                faults
                    .into_iter()
                    .map(|fault| Problem::new(code::INVALID_TENANT, fault).in_manifest(&manifest)),
            ),
        }
    }
    problems.extend(overlap::problems(&tenants, &manifests));
    for (tenant, Manifest { origin, .. }) in &tenants {
        manifests.extend(objects(tenant).into_iter().map(|object| Manifest {
            object,
            origin: origin.clone(),
        }));
    }
    manifests
}

fn read(manifest: &Manifest) -> Result<Tenant, Vec<String>> {
    let tenant = super::parse(manifest).map_err(|fault| vec![fault])?;
    let faults = validate::faults(&tenant);
    if faults.is_empty() {
        Ok(tenant)
    } else {
        Err(faults)
    }
}

fn objects(tenant: &Tenant) -> Vec<Object> {
    let mut objects = Vec::new();
    let mut rights = access::in_engine_namespace(tenant);
    for namespace in &tenant.spec.namespaces {
        let mut fence = namespace::policies(tenant, namespace);
        fence.push(access::confinement(tenant, namespace));
        rights.extend(
            access::in_namespace(tenant, namespace)
                .into_iter()
                .map(|right| after(right, &fence)),
        );
        objects.push(namespace::namespace(tenant, namespace));
        objects.extend(fence);
    }
    let needed: Vec<_> = rights
        .iter()
        .filter(|right| !access::is_for_members(right))
        .cloned()
        .collect();
    let project = [after(delivery::project(tenant), &needed)];
    let apps: Vec<_> = tenant
        .spec
        .apps
        .iter()
        .map(|app| after(delivery::application(tenant, app), &project))
        .collect();
    objects.extend(rights.into_iter().chain(project).chain(apps));
    objects
        .iter_mut()
        .for_each(|object| inherit(object, tenant));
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
fn after(mut object: Object, dependencies: &[Object]) -> Object {
    for dependency in dependencies {
        let id = dependency.id();
        depend(
            &mut object,
            &format!(
                "{}/namespaces/{}/{}/{}",
                id.group, id.namespace, id.kind, id.name
            ),
        );
    }
    object
}

fn depend(object: &mut Object, references: &str) {
    let list = object
        .annotation(DEPENDS_ON)
        .map_or_else(|| references.into(), |list| format!("{list},{references}"));
    object.set_annotation(DEPENDS_ON, &list);
}

/// Passes the Tenant's labels and annotations on, so that each means on a Tenant what it means on
/// any object.
fn inherit(object: &mut Object, tenant: &Tenant) {
    for (key, value) in &tenant.metadata.labels {
        if object.label(key).is_none() {
            object.set_label(key, value);
        }
    }
    for (key, value) in &tenant.metadata.annotations {
        if key == DEPENDS_ON {
            depend(object, value);
        } else if object.annotation(key).is_none() {
            object.set_annotation(key, value);
        }
    }
    object.set_label(TENANT_LABEL, tenant.name());
}

#[cfg(test)]
mod tests;
