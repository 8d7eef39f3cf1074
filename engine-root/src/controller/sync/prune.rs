//! The half of a pass that removes: in the opposite order to applying, and each object after what
//! depends on it.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use tandem_manifest::ObjectId;
use tandem_prune::{Reason, Verdict};
use tandem_sync::{
    Error, Propagation, Tracked,
    applier::{Judged, Judgement, Pruned, Purpose},
    drift,
    watch::ObservedState,
};
use tracing::warn;

use super::{CONCURRENCY, Pass};
use crate::{controller::deletion, controller::deletion::Rules, desired::order::Tier};

/// A kind that stays unserved for this many tries, about ten minutes, has gone for good and taken
/// its objects along.
const UNSERVED_TRIES: u32 = 70;
const TENANT_ENGINE: &str = "engine-tenant";

impl Pass<'_> {
    /// Asks the planner about the surplus, stores its holds, and reports what stays.
    pub async fn judge(&mut self, surplus: Vec<Tracked>, purpose: Purpose) -> Judgement {
        let session = self.session;
        let applier = &self.session.applier;
        let ids: Vec<_> = surplus
            .into_iter()
            .filter(|it| self.is_served(it))
            .map(|tracked| tracked.id)
            .collect();
        let peers = &session.controller.peers;
        let rules = Rules {
            footing: &session.footing,
            desired: Some(self.desired).filter(|_| self.settings.farewell.is_none()),
            others: peers.declarations(session.name()),
            awaited: peers.awaited(session, &ids).await,
        };
        let judgement = applier
            .judge(&ids, &rules, &self.settings.requests.approved, purpose)
            .await;
        applier.hold(&judgement);
        for Judged {
            tracked: Tracked { id, removal, .. },
            verdict,
            error,
            ..
        } in &judgement.candidates
        {
            match (verdict, error) {
                (Verdict::Wait(_), Some(error)) => self
                    .outstanding
                    .problems
                    .push(error.problem().on(id.clone())),
                (Verdict::Wait(why), None) => {
                    self.wait(id, &format!("its deletion to be decided: {why}"))
                }
                // What is held stays enforced, so drift repair puts it back.
                (Verdict::Retain(Reason::NotOurs), _)
                    if removal.held.is_some() && applier.enforced(id).is_some() => {}
                // Its marks stay on until the other RootSync writes its own, so it is never
                // unguarded.
                (Verdict::Retain(Reason::NotOurs | Reason::DeclaredBy(_)), _) => applier.forget(id),
                (Verdict::Retain(why), _) if !deletion::releases(why) => {
                    self.outstanding
                        .retained
                        .push((id.clone(), why.to_string()));
                }
                _ => {}
            }
        }
        self.outstanding.held = judgement.request.clone();
        judgement
    }

    /// An entry whose kind the cluster lacks is kept for a while, in case that comes back.
    fn is_served(&mut self, tracked: &Tracked) -> bool {
        let id = &tracked.id;
        let applier = &self.session.applier;
        let ObservedState::Unknown(error @ Error::UnknownKind { .. }) = applier.observed(id) else {
            return true;
        };
        let is_given_up = self.memory.resting(id, None).is_none()
            && self.memory.fail(id, None, &error) >= UNSERVED_TRIES;
        if is_given_up || !tracked.was_applied() {
            applier.forget(id);
        } else {
            self.outstanding
                .terminating
                .push((id.clone(), "its kind is no longer served".into()));
        }
        false
    }

    /// Releases and deletes what the planner has said.
    pub async fn prune(&mut self, judgement: Judgement) {
        let mut released = Vec::new();
        let mut doomed = Vec::new();
        for Judged {
            tracked, verdict, ..
        } in judgement.candidates
        {
            match verdict {
                Verdict::Delete(permit) => doomed.push((tracked, permit)),
                Verdict::Retain(Reason::InUseBy(..)) if self.settings.farewell.is_some() => {
                    released.push(tracked.id)
                }
                Verdict::Retain(why) if deletion::releases(&why) => released.push(tracked.id),
                _ => {}
            }
        }
        self.release(released).await;
        doomed.sort_by_key(|(tracked, _)| std::cmp::Reverse(Tier::of(&tracked.id)));
        let mut dependants = HashMap::<_, Vec<_>>::new();
        for (tracked, _) in &doomed {
            for needed in deletion::dependencies(tracked.target.as_deref()) {
                dependants.entry(needed).or_default().push(&tracked.id);
            }
        }
        let applier = &self.session.applier;
        let removes_tenant_engine = doomed.iter().any(|(it, _)| {
            it.id.kind_key() == ("apps", "Deployment") && it.id.name == TENANT_ENGINE
        });
        // A custom resource's finalizer needs its operator, which is in a later tier.
        let mut finalizing = None;
        let mut first_waiting = None;
        for tier in doomed.chunk_by(|(a, _), (b, _)| Tier::of(&a.id) == Tier::of(&b.id)) {
            let rank = Tier::of(&tier[0].0.id);
            let barrier = finalizing
                .clone()
                .or(first_waiting.clone().filter(|_| rank == Tier::Foundation));
            let mut due = Vec::new();
            for (tracked @ Tracked { id, .. }, permit) in tier {
                let dependant = dependants
                    .get(id)
                    .and_then(|ids| ids.iter().find(|id| applier.tracked(id).is_some()));
                let reason = dependant
                    .copied()
                    .or(barrier.as_ref())
                    .map(|other| format!("{other} to be deleted first"));
                match reason
                    .or_else(|| self.failed_successor(id))
                    .filter(|_| !tracked.deleting)
                {
                    Some(reason) => {
                        self.wait(id, &reason);
                        first_waiting.get_or_insert_with(|| id.clone());
                    }
                    None if self.is_resting(id) => {}
                    None => due.push(async move {
                        (
                            tracked,
                            applier.prune(permit, Propagation::Background).await,
                        )
                    }),
                }
            }
            let mut results: Vec<_> = stream::iter(due)
                .buffer_unordered(CONCURRENCY)
                .collect()
                .await;
            results.sort_by_key(|(tracked, _)| &tracked.id);
            for (tracked @ Tracked { id, .. }, result) in results {
                if matches!(result, Ok(Pruned::Deleted | Pruned::Deleting)) && !tracked.deleting {
                    self.session.reporter.changed(id, "pruned");
                }
                match result {
                    Ok(Pruned::Deleted) => self.outstanding.made_progress = true,
                    Ok(Pruned::Changed) => {
                        self.outstanding.made_progress = true;
                        first_waiting.get_or_insert_with(|| id.clone());
                    }
                    Ok(Pruned::Deleting) => {
                        if self.holds_up_lower_tiers(tracked, removes_tenant_engine) {
                            finalizing.get_or_insert_with(|| id.clone());
                        }
                        self.outstanding
                            .terminating
                            .push((id.clone(), "waits for its finalizers".into()));
                    }
                    Err(error) => self.report_unpruned(id, &error),
                }
            }
        }
    }

    /// Takes the marks off objects.
    pub async fn release(&mut self, mut ids: Vec<ObjectId>) {
        let session = self.session;
        ids.retain(|id| !self.is_resting(id));
        let release = |id: ObjectId| async move { (session.applier.release(&id).await, id) };
        let mut results = stream::iter(ids).map(release).buffer_unordered(CONCURRENCY);
        while let Some((result, id)) = results.next().await {
            match result {
                Ok(true) => {
                    self.outstanding.made_progress = true;
                    session.reporter.changed(&id, "released");
                }
                Ok(false) | Err(Error::UnknownKind { .. }) => session.applier.forget(&id),
                Err(error) => self.report_unpruned(&id, &error),
            }
        }
    }

    /// An Application that names its project has said what must wait for it, apart from the engine
    /// that serves it.
    fn holds_up_lower_tiers(&mut self, terminating: &Tracked, removes_tenant_engine: bool) -> bool {
        let names_project = deletion::dependencies(terminating.target.as_deref())
            .iter()
            .any(|id| id.kind == "AppProject");
        Tier::of(&terminating.id) >= Tier::Custom
            && (removes_tenant_engine || !names_project)
            && !self
                .memory
                .is_overdue(&terminating.id, self.settings.spec.reconcile_timeout)
    }

    /// A policy that was renamed in a commit with a typo must not leave its namespace without one.
    fn failed_successor(&self, id: &ObjectId) -> Option<String> {
        let grants = id.group == "rbac.authorization.k8s.io";
        let failed = self
            .outstanding
            .problems
            .iter()
            .filter_map(|problem| problem.object.as_deref());
        let mut alike = failed
            .filter(|other| (other.kind_key(), &other.namespace) == (id.kind_key(), &id.namespace));
        let is_new = |other: &&ObjectId| {
            self.desired.find(other).is_some() && !self.session.applier.holds(other)
        };
        let successor = (drift::is_policy(id) && !grants).then(|| alike.find(is_new))??;
        Some(format!("{successor}, which may replace it, to be applied"))
    }

    /// Whether it is too early to try again. If so, the last failure is reported once more.
    fn is_resting(&mut self, id: &ObjectId) -> bool {
        let error = self.memory.resting(id, None);
        error
            .inspect(|error| {
                self.outstanding
                    .problems
                    .push(error.problem().on(id.clone()))
            })
            .is_some()
    }

    fn report_unpruned(&mut self, id: &ObjectId, error: &Error) {
        if self.memory.fail(id, None, error) == 1 {
            warn!(object = %id, %error, "cannot prune");
        }
        self.outstanding
            .problems
            .push(error.problem().on(id.clone()));
    }
}
