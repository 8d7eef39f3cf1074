//! Which of an Application's objects hold data.

use std::collections::BTreeMap;

use tandem_manifest::{Object, ObjectId, Owner};
use tandem_prune::{Entry, Node, Policy, Reason, Verdict, World};
use tandem_sync::{
    Applier, Error, InventoryEntry, Kind, Target,
    applier::{PruneCandidate, PrunePurpose},
    prune::EngineRules,
};
use tenant_model::application::{AppKey, status::now};

use super::{AppOrigin, RetainedRecord};

const UNCHECKED: &str = "it may hold data, and could not be read";

/// Deletion rules that retain everything that holds data, and nothing else.
struct OnlyData;

impl EngineRules for OnlyData {
    fn policy(&self) -> Policy {
        Policy::OwnerDeleted
    }

    fn describe(&self, entry: &mut Entry, _: Option<&Target>, _: Option<&Node>) {
        *entry = Entry::new(
            entry.id.clone(),
            entry.uid.clone(),
            entry.marked_owner.clone(),
        );
    }

    fn declared(&self, _: &dyn Fn(&ObjectId) -> bool) -> BTreeMap<ObjectId, Owner> {
        BTreeMap::new()
    }
}

fn record(
    app: &AppKey,
    origin: &AppOrigin,
    id: &ObjectId,
    api_version: &str,
    reason: String,
) -> RetainedRecord {
    RetainedRecord {
        id: id.clone(),
        api_version: api_version.into(),
        reason,
        made_by: None,
        application: app.name.clone(),
        app_namespace: app.namespace.clone(),
        origin: origin.clone(),
        since: now().to_string(),
    }
}

/// Whether an object may hold data, judging by its inventory entry alone.
fn may_hold_data(entry: &InventoryEntry) -> bool {
    let id = &entry.id;
    let is_generated = entry
        .target
        .as_ref()
        .is_some_and(|target| !target.generated().is_empty());
    let has_other_keys =
        !entry.field_report.kept.is_empty() || !entry.field_report.added_by_hand.is_empty();
    let is_data = id.is_namespace_or_crd()
        || id.is_volume()
        || id.is_operator_resource()
        || (id.is_secret() && (is_generated || has_other_keys));
    is_data && entry.uid.is_some() && !entry.deleting
}

/// The objects of an inventory that hold data or are untracked. Unless `can_read`, it makes no
/// request and decides by their kinds.
pub async fn data_of(
    applier: &Applier,
    can_read: bool,
    app: &AppKey,
    origin: &AppOrigin,
) -> Vec<RetainedRecord> {
    let record_of =
        |entry: &InventoryEntry, reason| record(app, origin, &entry.id, &entry.api_version, reason);
    if !can_read {
        return applier.select(|entry| {
            if may_hold_data(entry) {
                Some(record_of(entry, UNCHECKED.into()))
            } else {
                None
            }
        });
    }
    let ids = applier.select(|entry| Some(entry.id.clone()));
    let plan = Box::pin(applier.plan_prune(&ids, &OnlyData, "", PrunePurpose::Report)).await;
    let mut records = Vec::new();
    for candidate in &plan.candidates {
        if let Some(reason) = retention_reason(candidate, &plan.world) {
            records.push(record_of(&candidate.entry, reason));
        }
    }
    records
}

/// Why a prune candidate needs a record, if it does.
fn retention_reason(candidate: &PruneCandidate, world: &World) -> Option<String> {
    let entry = &candidate.entry;
    let data_reason = candidate
        .live
        .as_ref()
        .and_then(|live| world.data_reason(live));
    match &candidate.verdict {
        Verdict::Retain(Reason::NotOurs) => None,
        // No deletion cascades to it, and nothing else would report it.
        Verdict::Delete(permit) if entry.is_untracked() && !permit.object().is_terminating => {
            Some(Reason::Untracked.to_string())
        }
        Verdict::Delete(_) => None,
        _ if matches!(candidate.error, Some(Error::UnknownKind { .. })) => None,
        _ if data_reason.is_some() => data_reason.map(Into::into),
        Verdict::Wait(_) if may_hold_data(entry) => Some(UNCHECKED.into()),
        Verdict::Wait(_) => None,
        Verdict::Retain(reason) | Verdict::NeedsApproval(reason) => Some(reason.to_string()),
    }
}

/// The PersistentVolumeClaims that the inventory's StatefulSets have created, and that Kubernetes
/// leaves when those are deleted.
pub async fn claims_of_stateful_sets(
    applier: &Applier,
    app: &AppKey,
    origin: &AppOrigin,
) -> Result<Vec<RetainedRecord>, Error> {
    let stateful_sets = applier.select(|entry| match &entry.target {
        Some(target) if target.id.kind_key() == ("apps", "StatefulSet") => Some(target.object()),
        _ => None,
    });
    let kind = Kind::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    let mut records = Vec::new();
    for set in stateful_sets {
        let prefixes = claim_prefixes(&set);
        if prefixes.is_empty() {
            continue;
        }
        let add_if_unowned = |claim| {
            let claim = Node::of(&claim);
            let is_unowned = claim.owners.is_empty() && claim.marked_owner.is_none();
            if is_claim_name(&claim.id.name, &prefixes) && is_unowned && !claim.is_terminating {
                let reason = format!("it holds a volume of {}", set.id());
                records.push(RetainedRecord {
                    made_by: Some(set.id()),
                    ..record(app, origin, &claim.id, "v1", reason)
                });
            }
        };
        let listed = applier
            .cluster()
            .list_metadata(&kind, set.namespace(), &[], add_if_unowned)
            .await;
        if let Err(error) = listed
            && error.status() != Some(403)
        {
            return Err(error);
        }
    }
    Ok(records)
}

/// How the names of a StatefulSet's claims start: one prefix for each `volumeClaimTemplates` entry.
fn claim_prefixes(set: &Object) -> Vec<String> {
    let mut prefixes = Vec::new();
    for template in set.list("/spec/volumeClaimTemplates") {
        if let Some(name) = template["metadata"]["name"].as_str() {
            prefixes.push(format!("{name}-{}-", set.name()));
        }
    }
    prefixes
}

/// Whether `name` is one of the `prefixes` followed by an ordinal.
fn is_claim_name(name: &str, prefixes: &[String]) -> bool {
    prefixes
        .iter()
        .filter_map(|prefix| name.strip_prefix(prefix))
        .any(|ordinal| ordinal.parse::<u32>().is_ok())
}
