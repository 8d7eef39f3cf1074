//! Finding out what an apply would do, with dry runs only.

use std::{sync::Arc, time::Instant};

use tandem_manifest::{Digest, Object, ObjectId, Owner};

use super::{
    Applier, Options,
    apply::ATTEMPTS,
    job::{Examined, Job},
};
use crate::{
    Error, Need, Target, Write,
    drift::{self, Drift},
    watch::ObservedState,
};

/// How a live object stands to the desired one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// An apply would change nothing.
    InSync,
    /// It does not exist.
    Missing,
    /// An apply would change these fields. None are named if the server would refuse the apply.
    Differs(Drift),
}

/// An object before and after an apply, without status and bookkeeping. Secrets' values are not
/// masked.
pub struct Preview {
    /// `None` if it does not exist.
    pub live: Option<Object>,
    /// The server's prediction; for an object that does not exist, the manifest.
    pub predicted: Object,
    /// The live object would be deleted first, because an immutable field changes.
    pub recreates: bool,
}

/// A difference, which stands until one of these changes: the desired object, its tolerances, the
/// live one.
pub(super) struct Remembered((Digest, Option<Digest>, Digest), Drift);

impl Applier {
    /// Compares without changing any object. An object that is in sync and has this owner's marks
    /// enters the inventory. It makes no request for an object that needs nothing, or that is known
    /// to differ. No watch shows one that lacks the engine's label, so [`Verdict::Missing`] for a
    /// new object holds for some time after `since`. Fails with [`Error::Owned`] if the object is
    /// another owner's to keep.
    pub async fn compare(
        &self,
        target: &Arc<Target>,
        options: &Options,
        since: Instant,
    ) -> Result<Verdict, Error> {
        let _turn = self.turns.take(&target.id).await;
        self.compare_in_turn(target, options, since).await
    }

    /// Compares an object with what was last applied, whatever is desired by now.
    pub async fn inspect(
        &self,
        id: &ObjectId,
        options: impl FnOnce(&Target) -> Options,
    ) -> Result<Verdict, Error> {
        let _turn = self.turns.take(id).await;
        match self.enforced(id) {
            Some(target) => {
                self.compare_in_turn(&target, &options(&target), Instant::now())
                    .await
            }
            None => Ok(Verdict::InSync),
        }
    }

    async fn compare_in_turn(
        &self,
        target: &Arc<Target>,
        options: &Options,
        since: Instant,
    ) -> Result<Verdict, Error> {
        let id = &target.id;
        let key = |fingerprint| (target.digest, self.rules_digest(id), fingerprint);
        match (self.need(target), self.observed(id)) {
            (Need::Nothing, _) => return Ok(Verdict::InSync),
            (Need::Wait, _) => return Ok(Verdict::Differs(Drift::deletion())),
            (Need::Unknown(error), _) => return Err(error),
            (_, ObservedState::Present(seen)) if seen.owner.as_ref() == Some(self.owner()) => {
                if let Some(known) = self
                    .verdicts
                    .lock()
                    .get(id)
                    .filter(|known| known.0 == key(seen.fingerprint))
                {
                    return Ok(Verdict::Differs(known.1.clone()));
                }
            }
            _ => {}
        }
        let job = Job::new(self, target, options).await?;
        // A stale answer does no harm: the create that it leads to fails if the object exists.
        let is_new = self.observed(id) == ObservedState::Absent && self.tracked(id).is_none();
        if is_new
            && self
                .informer(id)?
                .overlooks_none(&self.cluster, &job.kind, self.live.scope(id), id, since)
                .await
        {
            return Ok(Verdict::Missing);
        }
        let Some((examined, predicted)) = job.foresee().await? else {
            return Ok(Verdict::Missing);
        };
        let live = &examined.live;
        let drift = match predicted {
            Ok(predicted) => Drift::between(live, &predicted, job.write().manager),
            Err(_) => Some(Drift::default()),
        };
        let Some(drift) = drift else {
            job.record(live, &examined);
            return Ok(Verdict::InSync);
        };
        if Owner::of(live).as_ref() == Some(self.owner()) {
            self.verdicts.lock().insert(
                id.clone(),
                Remembered(key(drift::fingerprint(live)), drift.clone()),
            );
        }
        Ok(Verdict::Differs(drift))
    }

    /// Both sides of a diff. It changes neither an object nor the inventory, and needs no
    /// [`Applier::watch`].
    pub async fn preview(&self, target: &Arc<Target>, options: &Options) -> Result<Preview, Error> {
        let job = Job::new(self, target, options).await?;
        let (live, predicted, recreates) = match job.foresee().await? {
            None => (None, job.desired.clone(), false),
            Some((examined, Ok(predicted))) => (Some(examined.live), predicted, false),
            Some((examined, Err(refusal))) => {
                job.permit_to_recreate(&examined.live, refusal).await?;
                (Some(examined.live), job.desired.clone(), true)
            }
        };
        Ok(Preview {
            live: live.as_ref().map(drift::declarable),
            predicted: drift::declarable(&predicted),
            recreates,
        })
    }

    /// Asks the server whether it would take the object, without storing it.
    pub async fn validate(&self, target: &Arc<Target>, options: &Options) -> Result<(), Error> {
        let job = Job::new(self, target, options).await?;
        match job.foresee().await? {
            None => job
                .send_create(Write {
                    dry_run: true,
                    ..job.write()
                })
                .await
                .map(drop),
            Some((examined, Err(refusal))) => job
                .permit_to_recreate(&examined.live, refusal)
                .await
                .map(drop),
            Some((_, Ok(_))) => Ok(()),
        }
    }
}

impl Job<'_> {
    /// The live object, with what an apply would make of it or why the server would never take the
    /// apply.
    async fn foresee(&self) -> Result<Option<(Examined, Result<Object, Error>)>, Error> {
        let applier = self.applier;
        let id = &self.target.id;
        // A watch can show an object a little differently from an answer, so its copy is compared
        // with no dry run.
        let mut watched = applier.take_watched(&self.kind, id);
        let mut attempt = 0;
        loop {
            attempt += 1;
            let is_watched = watched.is_some();
            let live = match watched.take() {
                Some(live) => Some(live),
                None => applier.read(&self.kind, id).await?,
            };
            let Some(live) = live else { return Ok(None) };
            applier.check_owner(&live)?;
            let examined = match self.examine(live).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => continue,
                other => other?,
            };
            if self.is_settled(&examined) {
                let unchanged = examined.live.clone();
                return Ok(Some((examined, Ok(unchanged))));
            }
            if is_watched {
                continue;
            }
            match Box::pin(self.send_change(
                &examined,
                Write {
                    dry_run: true,
                    ..self.write()
                },
            ))
            .await
            {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {}
                Err(error) if error.is_transient() => return Err(error),
                predicted => return Ok(Some((examined, predicted))),
            }
        }
    }
}
