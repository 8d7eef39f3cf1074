//! Admission: what an Application may write. One refused object stops the whole sync.
//!
//! The controller and offline checks call the same functions: [`application`], [`declare`],
//! [`objects`] and [`namespace`].

mod declaration;
mod manifests;

use serde_json::json;
use tandem_manifest::{Object, ObjectId, Owner, Problem, claims::Claims, code, ownership};
use tandem_sync::{Kind, Target};

pub use self::{
    declaration::{Declaration, DeclaredObject, public_digest},
    manifests::declare,
};
use super::nested;
use crate::{
    application::spec::NamespaceMetadata,
    cluster::Registration,
    project::{DestinationRef, Project},
    schema::GROUP,
};

/// What admission checks an Application's objects against.
#[derive(Clone, Copy)]
pub struct AdmissionContext<'a> {
    /// The project.
    pub project: &'a Project,
    /// The Application's destination.
    pub destination: DestinationRef<'a>,
    /// The destination's cluster, if its registration is known.
    pub cluster: Option<&'a Registration>,
    /// The engine's namespace.
    pub engine_namespace: &'a str,
}

impl AdmissionContext<'_> {
    /// Whether the Application may write or delete an object of this identity.
    pub fn permits(self, id: &ObjectId) -> Result<(), Problem> {
        self.project
            .configuration()
            .exclusions
            .permit(self.destination.server, id)?;
        self.project.permits_object(self.destination, id)?;
        if let Some(cluster) = self.cluster {
            cluster.permits_object(id)?;
        }
        Ok(())
    }
}

/// Admits an Application that is stored in `namespace`, and returns the namespace and name of the
/// ServiceAccount to impersonate, if any.
pub fn application(
    bounds: AdmissionContext,
    namespace: &str,
) -> Result<Option<(String, String)>, Problem> {
    let project = bounds.project;
    project.permits_app_namespace(namespace)?;
    project
        .configuration()
        .permits_cluster(bounds.destination.server)?;
    project.permits_destination(bounds.destination)?;
    if let Some(cluster) = bounds.cluster {
        cluster.permits(project)?;
    }
    project.service_account(bounds.destination)
}

/// Admits the Namespace for `CreateNamespace=true`, and returns its manifest. `owner` is the live
/// Namespace's owner.
pub fn namespace(
    bounds: AdmissionContext,
    metadata: Option<&NamespaceMetadata>,
    owner: Option<Owner>,
) -> Result<Object, Problem> {
    let name = bounds.destination.namespace;
    let mut wanted =
        Object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    let Some(metadata) = metadata else {
        return Ok(wanted);
    };
    bounds.permits(&wanted.id())?;
    for (key, value) in &metadata.labels {
        wanted.set_label(key, value);
    }
    for (key, value) in &metadata.annotations {
        wanted.set_annotation(key, value);
    }
    if let Some(marker) = ownership::root_marker(&wanted) {
        return Err(Problem::new(
            code::FORGED_OWNERSHIP_MARKER,
            format!("managedNamespaceMetadata may not set {marker}"),
        ));
    }
    let Some(owner) = owner else {
        return Ok(wanted);
    };
    let message = format!(
        "it belongs to {owner}, so managedNamespaceMetadata cannot change it; remove that field"
    );
    Err(Problem::new(code::OTHER_OWNER, message))
}

/// Why the project or root's claims refuse any of an Application's objects.
pub fn objects(
    declaration: &Declaration,
    bounds: AdmissionContext,
    claims: &Claims,
) -> Vec<Problem> {
    let mut problems = declaration.forged_markers.clone();
    for item in &declaration.items {
        if let Err(problem) = check_item(item, bounds, claims) {
            problems.push(item.target.locate(problem));
        }
    }
    problems
}

fn check_item(
    item: &DeclaredObject,
    bounds: AdmissionContext,
    claims: &Claims,
) -> Result<(), Problem> {
    target(&item.target, bounds)?;
    if let Ok(kind) = &item.kind {
        unclaimed(&item.target.id, kind, claims)?;
    }
    Ok(())
}

/// Whether the project lets its Applications write an object.
pub fn target(target: &Target, bounds: AdmissionContext) -> Result<(), Problem> {
    bounds.permits(&target.id)?;
    if target.id.group != GROUP {
        return Ok(());
    }
    // A project that may write to the engine's namespace can rewrite every project anyway.
    let engine_namespace = DestinationRef {
        namespace: bounds.engine_namespace,
        ..bounds.destination
    };
    if bounds.project.permits_destination(engine_namespace).is_ok() {
        return Ok(());
    }
    nested::require_same_project(&target.object(), bounds.project.name())
}

/// Refuses a name that root has claimed.
pub fn unclaimed(id: &ObjectId, kind: &Kind, claims: &Claims) -> Result<(), Problem> {
    let Some(owner) = claims.owner(&id.namespace, &id.group, &kind.plural, &id.name) else {
        return Ok(());
    };
    Err(root_owned(owner))
}

/// The refusal of an object that root owns or has claimed.
pub fn root_owned(owner: &Owner) -> Problem {
    let message = format!(
        "it belongs to the platform ({owner}); remove or rename it, or ask the platform team"
    );
    Problem::new(code::ROOT_CLAIM, message)
}

#[cfg(test)]
mod tests;
