//! Finds out whether a deleted RootSync is being replaced by another, as when it is renamed. Its
//! objects then change their owner, and must be neither deleted nor given to delete hooks.

use tandem_manifest::ObjectId;

use crate::{
    controller::worker::Worker,
    desired::release::release_of,
    rootsync::{self, Config, SourceSpec},
};

/// The name of another RootSync that has the same source, and cannot take objects over yet. It
/// may exist only in a repository so far.
pub(super) fn waiting_successor(worker: &Worker, own: &SourceSpec) -> Option<String> {
    let workers = &worker.controller.workers;
    let mut others = Vec::new();
    for (_, desired) in workers.desired_by_others(worker.name()) {
        for target in &desired.targets {
            let id = &target.id;
            if id.kind_key() == (rootsync::GROUP, rootsync::KIND)
                && id.namespace == worker.namespace()
                && id.name != worker.name()
                && !workers.has_worker(&id.name)
            {
                others.push((id.name.clone(), Config::of(&target.object())));
            }
        }
    }
    others.extend(workers.unable_to_take_over(worker));
    let is_successor =
        |config: &Config| config.source.as_ref().is_ok_and(|other| own.is_like(other));
    let (name, _) = others
        .into_iter()
        .find(|(_, config)| is_successor(config))?;
    Some(name)
}

/// Whether another RootSync declares one of a release's objects. Unrelated charts may share a
/// Namespace or a CRD.
pub(super) fn is_taken_over(worker: &Worker, release: &str) -> bool {
    let objects: Vec<ObjectId> = worker.applier.select(|entry| {
        let is_member = release_of(entry.target.as_ref()?) == Some(release);
        (is_member && !entry.id.is_namespace_or_crd()).then(|| entry.id.clone())
    });
    let workers = &worker.controller.workers;
    objects
        .iter()
        .any(|id| workers.is_declared_by_other(worker.name(), id))
}
