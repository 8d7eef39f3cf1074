//! `CreateNamespace=true`. An existing Namespace satisfies it. Creating one requires that both the
//! project and RBAC allow it.

use tandem_manifest::{Object, ObjectId, Owner, Problem, code, ownership::Engine};
use tandem_sync::{Kind, Patch, Write, applier::Preview, drift::declarable};
use tenant_model::rules::{admit, admit::Declaration, options::SyncOptions};

use crate::scope::AppScope;

/// Why the destination Namespace cannot be created or updated.
#[derive(Clone, Debug)]
pub enum Error {
    /// The project, or the Namespace's owner, does not permit its metadata. With that owner, if it
    /// has one.
    Refused(Problem, Option<Owner>),
    /// It is missing, and the Application may not create it. The platform may still create it.
    Unavailable(Problem),
    /// A request about this Namespace has failed.
    Request(ObjectId, tandem_sync::Error),
}

/// Whether a sync with these options creates or updates the destination Namespace.
pub fn is_managed(scope: &AppScope, options: SyncOptions, declaration: &Declaration) -> bool {
    let name = scope.namespace();
    options.create_namespace
        && !name.is_empty()
        && !declaration.declares(&ObjectId::of_namespace(name))
}

/// A dry run of [`ensure`].
pub async fn preview(scope: &AppScope) -> Result<Option<Preview>, Error> {
    ensure(scope, true, true).await
}

/// Creates the destination Namespace or updates its metadata, and returns the object before and
/// after if it makes a write. The Namespace is not in the inventory, and so is never pruned.
///
/// If the account may not read the Namespace, `can_watch_objects` is taken as proof that it exists.
pub async fn ensure(
    scope: &AppScope,
    can_watch_objects: bool,
    dry_run: bool,
) -> Result<Option<Preview>, Error> {
    let id = ObjectId::of_namespace(scope.namespace());
    let failed = |error| Error::Request(id.clone(), error);
    let (live, is_readable) = match scope.cluster.get(&kind(), "", scope.namespace()).await {
        Ok(live) => (live, true),
        Err(error) if error.status() == Some(403) => (None, false),
        Err(error) => return Err(failed(error)),
    };
    let metadata = scope
        .settings
        .spec
        .sync_policy
        .managed_namespace_metadata
        .as_ref();
    let owner = live.as_ref().and_then(Owner::of);
    let wanted = admit::namespace(scope.admission(), metadata, owner.clone())
        .map_err(|problem| Error::Refused(problem.on(id.clone()), owner))?;
    let write = Write {
        dry_run,
        ..Write::by(Engine::Tenant.field_manager())
    };
    if let Some(live) = &live {
        if metadata.is_none() {
            return Ok(None);
        }
        let written = apply(scope, wanted, live.resource_version(), write)
            .await
            .map_err(failed)?;
        return Ok(Some(change(Some(live), &written)));
    }
    let obstacle = match scope.admission().permits(&id) {
        Err(refusal) => refusal.message,
        Ok(()) => match create(scope, wanted, write).await {
            Ok(created) => return Ok(Some(change(None, &created))),
            Err(error) if error.is_conflict() && metadata.is_none() => return Ok(None),
            Err(error) => error.to_string(),
        },
    };
    if !is_readable && can_watch_objects && metadata.is_none() {
        return Ok(None);
    }
    let message = format!(
        "it does not exist or this project cannot access it; ask the platform team for it \
         ({obstacle})"
    );
    Err(Error::Unavailable(
        Problem::new(code::NAMESPACE_UNAVAILABLE, message).on(id),
    ))
}

fn kind() -> Kind {
    Kind {
        namespaced: false,
        ..Kind::namespaced("v1", "Namespace", "namespaces")
    }
}

fn change(live: Option<&Object>, written: &Object) -> Preview {
    Preview {
        live: live.map(declarable),
        predicted: declarable(written),
        recreates: false,
    }
}

/// Managed metadata is written with a server-side apply, so that a later apply can remove it.
async fn create(
    scope: &AppScope,
    wanted: Object,
    write: Write<'_>,
) -> Result<Object, tandem_sync::Error> {
    let policy = &scope.settings.spec.sync_policy;
    if policy.managed_namespace_metadata.is_none() {
        return scope.cluster.create(&kind(), &wanted, write).await;
    }
    // No existing object has this version, so the apply can only create.
    apply(scope, wanted, "1", write).await
}

/// A server-side apply with `resource_version` as its precondition.
async fn apply(
    scope: &AppScope,
    mut wanted: Object,
    resource_version: &str,
    write: Write<'_>,
) -> Result<Object, tandem_sync::Error> {
    wanted
        .metadata_mut()
        .insert("resourceVersion".into(), resource_version.into());
    scope
        .cluster
        .patch(
            &kind(),
            "",
            scope.namespace(),
            Patch::Apply(&wanted.0),
            write,
        )
        .await
}
