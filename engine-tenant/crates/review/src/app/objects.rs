//! Admits an Application's objects as the controller would, and warns of likely mistakes.

use std::{collections::HashMap, sync::Arc};

use tandem_manifest::{
    GroupKind, Manifest, ObjectId, Problem, api_group, code,
    kinds::{self, Scope},
};
use tandem_review::{Finding, is_waived};
use tandem_sync::{Error, Kind};
use tenant_model::rules::{
    admit::{self, Declaration, DeclaredObject},
    options::Consent,
};

use super::{Admission, App, Objects, server};
use crate::platform::Platform;

struct Checked {
    refusals: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl App {
    /// Admits the rendered manifests. `platform` is what root has on the destination cluster.
    pub(crate) fn admit_objects(
        &mut self,
        manifests: Vec<Manifest>,
        platform: &Platform,
        custom_kinds: &HashMap<GroupKind, Scope>,
    ) {
        let Some(admission) = &self.admission else {
            return;
        };
        let declared = admit::declare(
            manifests,
            &self.owner,
            admission.bounds().destination.namespace,
            admission.settings.options,
            |api_version: &str, kind: &str| look_up_kind(api_version, kind, custom_kinds),
        );
        let mut declaration = match declared {
            Ok(declaration) => declaration,
            Err(problems) => {
                self.report(problems, Finding::error);
                return;
            }
        };
        declaration.exclude(admission.bounds());
        let Checked { refusals, warnings } = self.check_objects(admission, &declaration, platform);
        self.server_refusals = server::refusals(admission, &declaration, platform, &refusals);
        self.objects = if refusals.is_empty() {
            Objects::Admitted(declaration)
        } else {
            Objects::Refused(declaration)
        };
        self.report(refusals, Finding::error);
        self.report(warnings, Finding::warning);
    }

    fn check_objects(
        &self,
        admission: &Admission,
        declaration: &Declaration,
        platform: &Platform,
    ) -> Checked {
        let mut refusals = admit::objects(declaration, admission.bounds(), &platform.claims);
        let mut warnings = declaration.repeats.clone();
        warnings.extend(declaration.exclusion_warnings());
        warnings.extend(admission.cluster.pause_reason());
        for item in &declaration.items {
            let target = &item.target;
            if refusals
                .iter()
                .any(|refusal| refusal.object.as_deref() == Some(&target.id))
            {
                continue;
            }
            // The controller recognises these by their ownership markers.
            if let Some(owner) = platform.owner(&target.id) {
                refusals.push(target.locate(admit::root_owned(&owner)));
            }
            if self.cascades()
                && let Some(warning) = unpruned_but_deleted(admission, item)
                && !is_waived(&warning, &target.object())
            {
                warnings.push(target.locate(warning));
            }
        }
        match check_create_namespace(admission, declaration, platform) {
            Ok(Some(warning)) if !is_waived(&warning, self.entry.object()) => {
                warnings.push(warning)
            }
            Ok(_) => {}
            Err(refusal) => refusals.push(refusal),
        }
        Checked { refusals, warnings }
    }
}

/// Takes the place of discovery.
fn look_up_kind(
    api_version: &str,
    kind: &str,
    custom_kinds: &HashMap<GroupKind, Scope>,
) -> Result<Arc<Kind>, Error> {
    let group = api_group(api_version);
    let scope = kinds::known(group, kind)
        .or_else(|| custom_kinds.get(&GroupKind::new(group, kind)).cloned());
    let Some(Scope { plural, namespaced }) = scope else {
        return Err(Error::UnknownKind {
            api_version: api_version.into(),
            kind: kind.into(),
        });
    };
    Ok(Arc::new(Kind {
        namespaced,
        ..Kind::namespaced(api_version, kind, &plural)
    }))
}

/// A warning for an object with its own `Prune=false`, which a cascading deletion does not respect.
fn unpruned_but_deleted(admission: &Admission, item: &DeclaredObject) -> Option<Problem> {
    let own = item.directives.options;
    let inherited = admission.settings.options;
    let is_meant_to_be_kept =
        own.prune == Consent::Withheld && inherited.prune != Consent::Withheld;
    let is_deleted = own.delete == Consent::Given && !item.is_hook() && !item.target.id.is_crd();
    if !is_meant_to_be_kept || !is_deleted {
        return None;
    }
    let message = "metadata.annotations has Prune=false, but the object is still deleted with its \
                   Application; add Delete=false";
    Some(Problem::new(code::UNPRUNED_BUT_DELETED, message))
}

/// The controller's refusal of `CreateNamespace=true`, or a warning if it would have to wait for
/// the Namespace.
fn check_create_namespace(
    admission: &Admission,
    declaration: &Declaration,
    platform: &Platform,
) -> Result<Option<Problem>, Problem> {
    let bounds = admission.bounds();
    let settings = &admission.settings;
    let id = ObjectId::of_namespace(bounds.destination.namespace);
    if !settings.options.create_namespace || id.name.is_empty() || declaration.declares(&id) {
        return Ok(None);
    }
    let metadata = settings
        .spec
        .sync_policy
        .managed_namespace_metadata
        .as_ref();
    let owner = platform.owner(&id);
    let is_in_platform = owner.is_some();
    if let Err(refusal) = admit::namespace(bounds, metadata, owner) {
        let message = format!(
            "spec.syncPolicy.managedNamespaceMetadata: {id}: {}",
            refusal.message
        );
        return Err(Problem::new(refusal.code, message));
    }
    if is_in_platform || bounds.permits(&id).is_ok() {
        return Ok(None);
    }
    let message = "spec.syncPolicy.syncOptions has CreateNamespace=true, but the project may not \
                   create a Namespace, and the platform declares none of that name; unless it \
                   exists, ask the platform team for it";
    Ok(Some(Problem::new(code::UNDECLARED_NAMESPACE, message)))
}
