//! Self-heal: puts objects back to what was last applied. It needs no source and no operation, so
//! it goes on while a sync runs, a commit is broken or a rollback holds.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use tandem_manifest::{ObjectId, Problem, code};
use tandem_sync::{
    Error, Need, Target,
    applier::{self, Recreate},
    drift::{Drift, Fights},
    watch::ObservedState,
};
use tenant_model::rules::{
    admit,
    directives::{Directives, is_hook},
    settings::manner,
};
use tenant_state::{BATCH, scope::Scope};
use tokio::time::Instant;

use super::site::Site;

const FAILURE_PAUSE: Duration = Duration::from_secs(5);

/// What self-heal remembers between looks.
#[derive(Default)]
pub struct Healer {
    fights: Fights,
    fought: BTreeMap<ObjectId, Problem>,
    failed: BTreeMap<ObjectId, (Instant, Problem)>,
}

impl Healer {
    /// Repairs the objects that `wanted` chooses, and tells what it undid.
    pub async fn heal(
        &mut self,
        site: &Site,
        scope: &Scope,
        wanted: impl Fn(&ObjectId) -> bool,
    ) -> Vec<(Arc<Target>, Drift)> {
        let applier = &site.applier;
        let now = Instant::now();
        let applied = applier.select(|tracked| (!is_hook(tracked)).then(|| tracked.id.clone()));
        let mut changed: Vec<_> = applied
            .iter()
            .filter_map(|id| applier.enforced(id))
            .collect();
        changed.retain(|target| {
            applier.need(target) == Need::Compare
                && wanted(&target.id)
                && admit::target(target, scope.bounds()).is_ok()
        });
        self.failed
            .retain(|id, _| changed.iter().any(|target| target.id == *id));
        self.fought
            .retain(|id, _| self.fights.ends(id).is_some_and(|end| end > now));
        changed.retain(|target| self.due(&target.id).is_none_or(|due| due <= now));
        let mut undone = Vec::new();
        for batch in changed.chunks(BATCH) {
            let results = join_all(
                batch
                    .iter()
                    .map(|target| Box::pin(repair(site, scope, target))),
            )
            .await;
            for (target, result) in batch.iter().zip(results) {
                self.failed.remove(&target.id);
                match result {
                    Ok(None) => {}
                    Ok(Some(drift)) => {
                        self.count(target, &drift);
                        undone.push((target.clone(), drift));
                    }
                    Err(problem) => drop(
                        self.failed
                            .insert(target.id.clone(), (Instant::now() + FAILURE_PAUSE, problem)),
                    ),
                }
            }
        }
        undone
    }

    fn due(&self, id: &ObjectId) -> Option<Instant> {
        self.failed
            .get(id)
            .map(|(at, _)| *at)
            .max(self.fights.next_repair(id))
    }

    fn count(&mut self, target: &Target, drift: &Drift) {
        if self.fights.record_repair(&target.id, Instant::now()) {
            let message = format!(
                "self-heal keeps undoing this: {drift}; stop that writer, or name it under \
                 managedFieldsManagers or its fields under jsonPointers in spec.ignoreDifferences"
            );
            self.fought.insert(
                target.id.clone(),
                target.locate(Problem::new(code::FIGHT, message)),
            );
        }
    }

    /// When a postponed repair is due, or a fight ends.
    pub fn next_look(&self) -> Option<std::time::Instant> {
        let times = self
            .fought
            .keys()
            .chain(self.failed.keys())
            .flat_map(|id| [self.due(id), self.fights.ends(id)]);
        times
            .flatten()
            .filter(|time| *time > Instant::now())
            .min()
            .map(Instant::into_std)
    }

    /// The repairs that failed.
    pub fn failures(&self) -> Vec<Problem> {
        self.failed
            .values()
            .map(|(_, problem)| problem.clone())
            .collect()
    }

    /// The objects that someone keeps changing.
    pub fn fights(&self) -> Vec<Problem> {
        self.fought.values().cloned().collect()
    }
}

async fn repair(
    site: &Site,
    scope: &Scope,
    target: &Arc<Target>,
) -> Result<Option<Drift>, Problem> {
    let applier = &site.applier;
    let id = &target.id;
    let failure = |error: Error| target.problem(&error);
    if applier.observed(id) == ObservedState::Absent {
        let kind = applier
            .cluster()
            .kind(&target.api_version, &id.kind)
            .await
            .map_err(failure)?;
        let claims = site
            .read_claims([id.namespace.as_str()].into())
            .await
            .map_err(failure)?;
        if admit::unclaimed(id, &kind, &claims).is_err() {
            applier.forget(id);
            return Ok(None);
        }
    }
    let options = |target: &Target| {
        let options =
            Directives::of(target, scope.settings.options).map(|directives| directives.options);
        let manner = manner(target, options.unwrap_or_default(), &Arc::default());
        let recreate = if manner.recreate == Recreate::Always {
            Recreate::IfImmutable
        } else {
            manner.recreate
        };
        applier::ApplyOptions { recreate, ..manner }
    };
    match applier.repair(id, options).await {
        Ok(applied) => Ok(applied.drift),
        // The comparison reports a new owner, and the watch tells when a deletion has ended.
        Err(Error::Owned(_) | Error::Terminating) => Ok(None),
        Err(error) => Err(failure(error)),
    }
}
