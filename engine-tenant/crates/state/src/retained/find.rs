//! Which of an Application's objects hold data.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{ObjectId, Owner};
use tandem_prune::{Entry, Node, Policy, Reason, Verdict};
use tandem_sync::{
    Applier, Error, InventoryEntry, Kind, Target,
    applier::{PruneCandidate, PrunePurpose},
    prune::EngineRules,
};
use tenant_model::application::{AppKey, status::now};

use super::{Origin, Record};

const UNCHECKED: &str = "it may hold data, and could not be read";

/// Under these, whatever holds data is retained, and nothing else is.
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
    origin: &Origin,
    id: &ObjectId,
    api_version: &str,
    reason: String,
) -> Record {
    Record {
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

/// All that the inventory alone can say.
fn may_hold_data(tracked: &InventoryEntry) -> bool {
    let id = &tracked.id;
    let is_generated = tracked
        .target
        .as_ref()
        .is_some_and(|target| !target.generated().is_empty());
    let has_other_keys =
        !tracked.field_report.kept.is_empty() || !tracked.field_report.added_by_hand.is_empty();
    let is_data = id.is_namespace_or_crd()
        || id.is_volume()
        || id.is_operator_resource()
        || (id.is_secret() && (is_generated || has_other_keys));
    is_data && tracked.uid.is_some() && !tracked.deleting
}

/// The objects of an inventory that hold data or are strays. Unless `can_read`, it makes no request
/// and goes by their kinds.
pub async fn data_of(
    applier: &Applier,
    can_read: bool,
    app: &AppKey,
    origin: &Origin,
) -> Vec<Record> {
    let of = |tracked: &InventoryEntry, reason| {
        record(app, origin, &tracked.id, &tracked.api_version, reason)
    };
    if !can_read {
        return applier
            .select(|tracked| may_hold_data(tracked).then(|| of(tracked, UNCHECKED.into())));
    }
    let ids = applier.select(|tracked| Some(tracked.id.clone()));
    let judgement = Box::pin(applier.plan_prune(&ids, &OnlyData, "", PrunePurpose::Report)).await;
    let data = judgement.candidates.iter().filter_map(
        |PruneCandidate {
             entry: tracked,
             live,
             verdict,
             error,
         }| {
            let own_reason = live
                .as_ref()
                .and_then(|live| judgement.world.data_reason(live));
            let reason = match verdict {
                Verdict::Retain(Reason::NotOurs) => None,
                // No deletion takes it along, and nothing else would report it.
                Verdict::Delete(permit)
                    if tracked.is_untracked() && !permit.object().is_terminating =>
                {
                    Some(Reason::Untracked.to_string())
                }
                Verdict::Delete(_) => None,
                _ if matches!(error, Some(Error::UnknownKind { .. })) => None,
                _ if own_reason.is_some() => own_reason.map(Into::into),
                Verdict::Wait(_) => may_hold_data(tracked).then(|| UNCHECKED.into()),
                Verdict::Retain(why) | Verdict::NeedsApproval(why) => Some(why.to_string()),
            };
            Some(of(tracked, reason?))
        },
    );
    data.collect()
}

/// The claims that the inventory's StatefulSets have made, and that Kubernetes leaves when those
/// are deleted.
pub async fn claims_of_stateful_sets(
    applier: &Applier,
    app: &AppKey,
    origin: &Origin,
) -> Result<Vec<Record>, Error> {
    let is_set = |target: &&Arc<Target>| target.id.kind_key() == ("apps", "StatefulSet");
    let kind = Kind::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    let mut records = Vec::new();
    for set in applier.select(|tracked| {
        tracked
            .target
            .as_ref()
            .filter(is_set)
            .map(|target| target.object())
    }) {
        let templates = set
            .list("/spec/volumeClaimTemplates")
            .iter()
            .filter_map(|it| it["metadata"]["name"].as_str());
        let prefixes: Vec<_> = templates
            .map(|template| format!("{template}-{}-", set.name()))
            .collect();
        if prefixes.is_empty() {
            continue;
        }
        let is_its_name = |name: &str| {
            prefixes
                .iter()
                .filter_map(|prefix| name.strip_prefix(prefix))
                .any(|ordinal| ordinal.parse::<u32>().is_ok())
        };
        let keep = |claim| {
            let claim = Node::of(&claim);
            if is_its_name(&claim.id.name)
                && claim.owners.is_empty()
                && claim.marked_owner.is_none()
                && !claim.is_terminating
            {
                let reason = format!("it holds a volume of {}", set.id());
                records.push(Record {
                    made_by: Some(set.id()),
                    ..record(app, origin, &claim.id, "v1", reason)
                });
            }
        };
        match applier
            .cluster()
            .list_metadata(&kind, set.namespace(), &[], keep)
            .await
        {
            Err(error) if error.status() != Some(403) => return Err(error),
            _ => {}
        }
    }
    Ok(records)
}
