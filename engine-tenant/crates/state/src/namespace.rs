//! `CreateNamespace=true`. A Namespace that exists meets it; creating one takes both the project's
//! leave and a right.

use tandem_manifest::{Object, ObjectId, Owner, Problem, code, ownership::Engine};
use tandem_sync::{Kind, Patch, Write, applier::Preview, drift::declarable};
use tenant_model::rules::{admit, admit::Declaration, options::Options};

use crate::scope::Scope;

/// Why the destination Namespace cannot be created or updated.
#[derive(Clone, Debug)]
pub enum Error {
    /// The project, or the Namespace's owner, does not permit its metadata. With that owner, if it
    /// has one.
    Refused(Problem, Option<Owner>),
    /// It is missing, and the Application may not create it. The platform may yet do so.
    Unavailable(Problem),
    /// A request about this Namespace has failed.
    Request(ObjectId, tandem_sync::Error),
}

/// Whether a sync with these options sees to the destination Namespace.
pub fn is_managed(scope: &Scope, options: Options, declaration: &Declaration) -> bool {
    let name = scope.namespace();
    options.create_namespace
        && !name.is_empty()
        && !declaration.declares(&ObjectId::of_namespace(name))
}

/// What a sync would make of it, if it would write it, or why that would fail or wait.
pub async fn preview(scope: &Scope) -> Result<Option<Preview>, Error> {
    ensure(scope, true, true).await
}

/// Sees to the destination Namespace. It is not tracked, and so never pruned. `is_in_reach` tells
/// whether the Application's objects can be watched, which has to do where the account may not read
/// the Namespace itself. Gives both sides of its write, if it makes one.
pub async fn ensure(
    scope: &Scope,
    is_in_reach: bool,
    dry_run: bool,
) -> Result<Option<Preview>, Error> {
    let name = scope.namespace();
    let id = ObjectId::of_namespace(scope.namespace());
    let kind = Kind {
        namespaced: false,
        ..Kind::namespaced("v1", "Namespace", "namespaces")
    };

    let (live, is_readable) = match scope.cluster.get(&kind, "", name).await {
        Err(error) if error.status() == Some(403) => (None, false),
        read => (
            read.map_err(|error| Error::Request(id.clone(), error))?,
            true,
        ),
    };
    let permitted = scope.bounds().permits(&id);
    let write = Write {
        dry_run,
        ..Write::by(Engine::Tenant.field_manager())
    };
    let change = |live: Option<&Object>, written: &Object| {
        Some(Preview {
            live: live.map(declarable),
            predicted: declarable(written),
            recreates: false,
        })
    };
    let metadata = scope
        .settings
        .spec
        .sync_policy
        .managed_namespace_metadata
        .as_ref();
    let owner = live.as_ref().and_then(Owner::of);
    let mut wanted = admit::namespace(scope.bounds(), metadata, owner.clone())
        .map_err(|problem| Error::Refused(problem.on(id.clone()), owner))?;
    if let Some(live) = &live {
        if metadata.is_none() {
            return Ok(None);
        }
        wanted
            .metadata_mut()
            .insert("resourceVersion".into(), live.resource_version().into());
        let written = scope
            .cluster
            .patch(&kind, "", name, Patch::Apply(&wanted.0), write)
            .await;
        return Ok(change(
            Some(live),
            &written.map_err(|error| Error::Request(id.clone(), error))?,
        ));
    }
    let obstacle = match permitted {
        Err(refusal) => refusal.message,
        Ok(()) => match create(scope, &kind, &mut wanted, write).await {
            Ok(created) => return Ok(change(None, &created)),
            Err(error) if error.is_conflict() && metadata.is_none() => return Ok(None),
            Err(error) => error.to_string(),
        },
    };
    if !is_readable && is_in_reach && metadata.is_none() {
        return Ok(None);
    }
    let message = format!(
        "it does not exist or is out of this project's reach; ask the platform team for it \
         ({obstacle})"
    );
    Err(Error::Unavailable(
        Problem::new(code::NAMESPACE_UNAVAILABLE, message).on(id),
    ))
}

/// Labels go on with an apply, so that a later one can take them off.
async fn create(
    scope: &Scope,
    kind: &Kind,
    wanted: &mut Object,
    write: Write<'_>,
) -> Result<Object, tandem_sync::Error> {
    if scope
        .settings
        .spec
        .sync_policy
        .managed_namespace_metadata
        .is_none()
    {
        return scope.cluster.create(kind, wanted, write).await;
    }
    // No existing object has this version, so the apply can only create.
    wanted
        .metadata_mut()
        .insert("resourceVersion".into(), "1".into());
    scope
        .cluster
        .patch(kind, "", scope.namespace(), Patch::Apply(&wanted.0), write)
        .await
}
