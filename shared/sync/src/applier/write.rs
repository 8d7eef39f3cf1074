//! The requests that create or change one object.
//!
//! A server-side apply is the first choice. Where it cannot do what `kubectl apply` would, the
//! engine merges on the client and sends the result whole. At most one request succeeds, and it is
//! conditional on the state whose owner was checked. So a refused change leaves no trace, and a dry
//! run predicts the real write exactly.

use std::{collections::BTreeSet, ops::Range};

use serde_json::json;
use tandem_manifest::{Object, ownership::ENGINE_LABEL};
use tandem_prune::{DELETION, allows, lost_by_update, update_can_lose_data};

use super::object_sync::{Examined, ObjectSync};
use crate::{
    Error, Patch, Write,
    drift::{self, ConflictingFields, SearchScope, ThreeWayDiff},
    error::UNFIT_FOR_SCHEMA,
};

/// No existing object has this version, and the server ignores it on a create. So an apply that
/// carries it can only create.
const ONLY_CREATE: &str = "1";
/// The API server's phrases, with no reason code, when it is the apply itself that fails and not
/// storage or a webhook.
const APPLY_FAILURES: [&str; 7] = [
    UNFIT_FOR_SCHEMA,
    "failed to create typed live object",
    "failed to convert",
    "failed to merge",
    "failed to prune",
    "invalid group/version",
    "resourceversion",
];

impl ObjectSync<'_> {
    /// Fails with a conflict if the object exists.
    pub async fn send_create(&self, write: Write<'_>) -> Result<Object, Error> {
        let mut body = self.desired.clone();
        body.metadata_mut()
            .insert("resourceVersion".into(), ONLY_CREATE.into());
        match self.patch(Patch::Apply(&body.0), write).await {
            // Some aggregated APIs take no apply, or none with a version, for an object that does
            // not exist.
            Err(error)
                if may_be_particular_to_apply(&error)
                    || matches!(error, Error::Refused { status: 404, .. }) =>
            {
                self.applier
                    .cluster
                    .create(&self.kind, &self.desired, write)
                    .await
            }
            other => other,
        }
    }

    /// Makes the object equal to its manifest. Fails with a conflict if it has changed since it was
    /// read.
    pub async fn send_change(
        &self,
        examined: &Examined,
        write: Write<'_>,
    ) -> Result<Object, Error> {
        if self.options.create_only {
            return self
                .patch(Patch::Merge(&self.markers_patch(&examined.live)), write)
                .await;
        }
        let diff = self.diff(examined);
        if let Some(field) = diff.ignored_change() {
            return Err(Error::Immutable {
                field: field.into(),
            });
        }
        if let Some(lost) = self.data_lost_by(&diff, &examined.live) {
            return Err(Error::LosesData(lost));
        }
        if drift::is_policy(&self.target.id) {
            return self.replace(&diff.replacement(), write).await;
        }
        let mut apply_failed_inside = false;
        if diff.apply_suffices() && !self.options.replace {
            match self.patch(Patch::Apply(&diff.apply_body().0), write).await {
                Err(error) if may_be_particular_to_apply(&error) => {
                    apply_failed_inside = error.status() == Some(500)
                }
                other => return other,
            }
        }
        let mut merged = diff.merged();
        if apply_failed_inside {
            self.rename_withdrawn_versions(&mut merged).await;
        }
        match self.replace(&merged, write).await {
            Err(refusal @ Error::Refused { status: 422, .. }) => {
                match self.remove_conflicting_fields(&merged, examined).await? {
                    Some(cleared) => self.replace(&cleared, write).await,
                    None => Err(refusal),
                }
            }
            other => other,
        }
    }

    /// What the change would destroy without consent.
    fn data_lost_by(&self, diff: &ThreeWayDiff<'_>, live: &Object) -> Option<String> {
        let is_allowed = self.options.may_lose_data || allows(self.target.directive(DELETION));
        if is_allowed || !update_can_lose_data(&self.target.id) {
            return None;
        }
        let last = self
            .entry
            .as_ref()
            .and_then(|entry| entry.target.as_ref())
            .filter(|last| !last.is_same_as(self.target));
        let is_generated = |key: &str| match last {
            Some(last) => last
                .generated()
                .iter()
                .any(|place| place.strip_prefix("/data/") == Some(key)),
            // Nothing shows where an earlier owner's values came from, and this chart generates
            // some.
            None => self.is_adoption() && !self.target.generated().is_empty(),
        };
        lost_by_update(live, &diff.merged(), is_generated)
    }

    /// `live`, with the `managedFields` that the server would start for it if it has none. Those
    /// show how its lists merge, and attribute all its fields to one unknown writer.
    pub async fn with_managed_fields(&self, mut live: Object) -> Result<Object, Error> {
        if drift::has_managed_fields(&live) {
            return Ok(live);
        }
        let metadata = json!({"name": live.name(), "resourceVersion": live.resource_version()});
        let empty_manifest =
            json!({"apiVersion": live.api_version(), "kind": live.kind(), "metadata": metadata});
        match self
            .patch(Patch::Apply(&empty_manifest), self.write().as_dry_run())
            .await
        {
            Ok(response) if drift::has_managed_fields(&response) => {
                live.metadata_mut().insert(
                    "managedFields".into(),
                    response.list("/metadata/managedFields").into(),
                );
                Ok(live)
            }
            Err(error) if !may_be_particular_to_apply(&error) => Err(error),
            _ => Ok(live),
        }
    }

    /// An apply converts the object to each version that `managedFields` names, and so fails for
    /// good once a CRD has dropped one of them.
    async fn rename_withdrawn_versions(&self, object: &mut Object) {
        let cluster = &self.applier.cluster;
        let entries = object
            .metadata_mut()
            .get_mut("managedFields")
            .and_then(|entries| entries.as_array_mut());
        for entry in entries.into_iter().flatten() {
            let Some(version) = entry["apiVersion"]
                .as_str()
                .filter(|version| *version != self.kind.api_version)
            else {
                continue;
            };
            cluster.rediscover(version);
            if let Err(Error::UnknownKind { .. }) = cluster.kind(version, &self.kind.kind).await {
                entry["apiVersion"] = self.kind.api_version.as_str().into();
            }
        }
    }

    /// `merged` without the undeclared fields that make it invalid, and with all the others. `None`
    /// if they are not the reason.
    async fn remove_conflicting_fields(
        &self,
        merged: &Object,
        examined: &Examined,
    ) -> Result<Option<Object>, Error> {
        for scope in [SearchScope::Near, SearchScope::All] {
            let fields = ConflictingFields::find(scope, merged, &examined.live, &self.desired);
            let mut removed: BTreeSet<_> = (0..fields.len()).collect();
            if removed.is_empty()
                || !self
                    .is_valid(&fields.removed_from(merged, &removed))
                    .await?
            {
                continue;
            }
            // Puts back half of the fields at a time, since most of them are not the reason.
            let mut untried = halves(0..fields.len());
            while let Some(range) = untried.pop() {
                let fewer: BTreeSet<_> = removed
                    .iter()
                    .copied()
                    .filter(|index| !range.contains(index))
                    .collect();
                if !fewer.is_empty() && self.is_valid(&fields.removed_from(merged, &fewer)).await? {
                    removed = fewer;
                } else {
                    untried.extend(halves(range));
                }
            }
            return Ok(Some(fields.removed_from(merged, &removed)));
        }
        Ok(None)
    }

    /// Checks with a dry run.
    async fn is_valid(&self, object: &Object) -> Result<bool, Error> {
        match self.replace(object, self.write().as_dry_run()).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_transient() && error.status() != Some(403) => Err(error),
            Err(_) => Ok(false),
        }
    }

    /// The merge patch that sets the ownership markers on `live` and changes nothing else.
    fn markers_patch(&self, live: &Object) -> serde_json::Value {
        let mut markers = Object(json!({"metadata": {"resourceVersion": live.resource_version()}}));
        let engine = self.applier.owner().engine();
        markers.set_label(ENGINE_LABEL, engine.label());
        for key in engine.annotations() {
            markers.set_annotation(key, self.desired.annotation(key).unwrap_or_default());
        }
        markers.0
    }

    async fn patch(&self, patch: Patch<'_>, write: Write<'_>) -> Result<Object, Error> {
        let id = &self.target.id;
        self.applier
            .cluster
            .patch(&self.kind, &id.namespace, &id.name, patch, write)
            .await
    }

    async fn replace(&self, object: &Object, write: Write<'_>) -> Result<Object, Error> {
        self.applier
            .cluster
            .replace(&self.kind, object, write)
            .await
    }
}

/// None for a range of one.
fn halves(range: Range<usize>) -> Vec<Range<usize>> {
    let middle = range.start + range.len() / 2;
    if range.len() > 1 {
        vec![range.start..middle, middle..range.end]
    } else {
        Vec::new()
    }
}

/// Whether a create or a replace might succeed where an apply has failed. An apply alone refuses
/// repeated keys and fields that do not fit the schema, which it reports as the server's own fault,
/// and it keeps outdated defaults.
fn may_be_particular_to_apply(error: &Error) -> bool {
    match error {
        Error::Refused {
            status: 500,
            message,
        } => APPLY_FAILURES
            .iter()
            .any(|phrase| message.to_lowercase().contains(phrase)),
        Error::Refused {
            status: 400 | 405 | 415 | 422,
            ..
        } => true,
        _ => false,
    }
}
