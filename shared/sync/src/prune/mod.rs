//! Reads what the deletion planner needs to know, and deletes the objects for which it gives
//! permits.

mod cascade;
mod reader;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;
use tandem_manifest::{Object, ObjectId, Owner, ownership::Engine};
use tandem_prune::{DataKinds, Entry, Node, Permit, Policy, Verdict, World, plan};

pub use self::cascade::CascadeView;
use crate::{Cluster, Error, Propagation, Target};

/// What an engine adds to the planner's rules. A controller and its `diff` use the same one.
pub trait EngineRules: Sync {
    /// Why the candidates are to be deleted.
    fn policy(&self) -> Policy;

    /// Completes a candidate from its last applied manifest and its live object, as far as those
    /// are known.
    fn describe(&self, entry: &mut Entry, manifest: Option<&Target>, live: Option<&Node>);

    /// Who declares the objects for which `concerns` is true.
    fn declared(&self, concerns: &dyn Fn(&ObjectId) -> bool) -> BTreeMap<ObjectId, Owner>;
}

/// The accounts with which an engine reads and deletes.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    /// Which engine.
    pub engine: Engine,
    /// Where the objects are.
    pub cluster: &'a Cluster,
    /// Where the inventories and the engine's settings are.
    pub inventory_cluster: &'a Cluster,
    /// The engine's namespace there.
    pub namespace: &'a str,
}

/// A live object whose last applied manifest may be known.
pub fn node_of(live: &Object, manifest: Option<&Target>) -> Node {
    Node::of_managed(live, manifest.and_then(secret_from_git).as_slice())
}

/// A Secret's manifest, unless a chart has generated one of its values.
pub(crate) fn secret_from_git(manifest: &Target) -> Option<Object> {
    let is_generated = manifest
        .generated()
        .iter()
        .any(|place| place.starts_with("/data"));
    if manifest.id.is_secret() && !is_generated {
        Some(manifest.object())
    } else {
        None
    }
}

/// Runs the planner, with what `rules` know to be declared.
pub(crate) fn decide(
    entries: &[Entry],
    world: &mut World,
    rules: &dyn EngineRules,
) -> Vec<(ObjectId, Verdict)> {
    let ids: Vec<_> = entries.iter().map(|entry| &entry.id).collect();
    let declared = rules.declared(&world.relevance_filter(&ids));
    world.declared = declared;
    plan(entries, world, &rules.policy())
}

/// The verdicts on `dropped` on a cluster that holds those objects and `others`, each as its
/// manifest says. `survivors` is how many of the owner's objects are declared both before and
/// after.
pub fn forecast(
    dropped: &[Arc<Target>],
    others: &[Arc<Target>],
    survivors: usize,
    data_kinds: DataKinds,
    rules: &dyn EngineRules,
) -> Vec<(ObjectId, Verdict)> {
    let mut world = World {
        data_kinds,
        ..World::default()
    };
    let as_if_live = |target: &Target| {
        let mut node = node_of(&target.object(), Some(target));
        node.uid = format!("{:?}", target.id);
        node
    };
    let mut entries = Vec::new();
    for target in dropped {
        let node = as_if_live(target);
        let mut entry = Entry {
            survivors,
            ..Entry::of(&node)
        };
        rules.describe(&mut entry, Some(target), Some(&node));
        entries.push(entry);
        world.objects.insert(node.id.clone(), node);
    }
    let ids: Vec<_> = dropped.iter().map(|target| &target.id).collect();
    let around: Vec<_> = {
        let concerns = world.relevance_filter(&ids);
        others
            .iter()
            .filter(|target| concerns(&target.id))
            .map(|target| as_if_live(target))
            .collect()
    };
    for node in around {
        world.inventories.extend(node.marked_owner.clone());
        world.objects.entry(node.id.clone()).or_insert(node);
    }
    decide(&entries, &mut world, rules)
}

/// What to add to a forecast's permit, since the volumes and Secrets that an operator has made show
/// only in the cluster.
pub fn forecast_caveat(permit: &Permit, is_allowed: bool) -> &'static str {
    let node = permit.object();
    if node.id.is_operator_resource() && !is_allowed && !node.allows_deletion() {
        "it is held instead if it owns data in the cluster"
    } else {
        ""
    }
}

/// The verdict on one object that the caller has just read, and has found to be its own.
pub(crate) async fn judge_one(
    access: Access<'_>,
    node: Node,
    is_allowed: bool,
) -> Result<Verdict, Error> {
    let entries = [Entry {
        allows_deletion: is_allowed,
        ..Entry::of(&node)
    }];
    let CascadeView { world, mut errors } = CascadeView::read(access, &[node]).await;
    if let Some((_, error)) = errors.pop_first() {
        return Err(error);
    }
    let policy = Policy::Prune(tandem_prune::Batch::Unlimited);
    let (_, verdict) = plan(&entries, &world, &policy).remove(0);
    Ok(verdict)
}

/// The only request that deletes a managed object. It fails with a conflict if the object has
/// changed since the planner saw it. Returns the object if finalizers keep it for now.
pub async fn delete(
    cluster: &Cluster,
    permit: &Permit,
    propagation: Propagation,
) -> Result<Option<Object>, Error> {
    let Node {
        id,
        api_version,
        uid,
        version,
        ..
    } = permit.object();
    let kind = cluster.kind_in_any_version(api_version, &id.kind).await?;
    let object = Object(json!({"metadata": {
        "namespace": id.namespace,
        "name": id.name,
        "uid": uid,
        "resourceVersion": version,
    }}));
    cluster.delete(&kind, &object, propagation).await
}
