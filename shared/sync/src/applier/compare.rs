//! Finding out what an apply would do, with dry runs only.

use std::{sync::Arc, time::Instant};

use tandem_manifest::{Digest, Object, ObjectId, Owner};

use super::{
    Applier, ApplyOptions,
    apply::ATTEMPTS,
    object_sync::{Examined, ObjectSync},
};
use crate::{
    Error, Need, Target,
    drift::{self, Drift},
    watch::ObservedState,
};

/// How a live object compares with the desired one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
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

/// A difference that a comparison has found. It is valid while its key is unchanged.
pub(super) struct CachedDifference {
    key: ComparisonKey,
    drift: Drift,
}

/// Digests of all that a comparison's result depends on.
#[derive(PartialEq, Eq)]
struct ComparisonKey {
    desired: Digest,
    tolerances: Option<Digest>,
    live: Digest,
}

/// A live object, and the result of a dry run on it.
struct Prediction {
    examined: Examined,
    /// What an apply would make of the object, or why the server would never accept the apply.
    result: Result<Object, Error>,
}

impl Applier {
    /// Compares without changing any object. An object that is in sync and has this owner's
    /// ownership markers enters the inventory. It makes no request for an object that needs
    /// nothing, or that is known to differ. No watch shows one that lacks the engine's label, so
    /// [`Comparison::Missing`] for a new object holds for some time after `since`. Fails with
    /// [`Error::Owned`] if the object is another owner's to keep.
    pub async fn compare_and_record(
        &self,
        target: &Arc<Target>,
        options: &ApplyOptions,
        since: Instant,
    ) -> Result<Comparison, Error> {
        let _guard = self.locks.lock(&target.id).await;
        self.compare_locked(target, options, since).await
    }

    /// Compares an object with what was last applied, whatever is desired by now.
    pub async fn inspect(
        &self,
        id: &ObjectId,
        options: impl FnOnce(&Target) -> ApplyOptions,
    ) -> Result<Comparison, Error> {
        let _guard = self.locks.lock(id).await;
        match self.enforced(id) {
            Some(target) => {
                self.compare_locked(&target, &options(&target), Instant::now())
                    .await
            }
            None => Ok(Comparison::InSync),
        }
    }

    async fn compare_locked(
        &self,
        target: &Arc<Target>,
        options: &ApplyOptions,
        since: Instant,
    ) -> Result<Comparison, Error> {
        let id = &target.id;
        let key = |fingerprint| ComparisonKey {
            desired: target.digest,
            tolerances: self.rules_digest(id),
            live: fingerprint,
        };
        self.record_run(id);
        match (self.need(target), self.observed(id)) {
            (Need::Nothing, _) => return Ok(Comparison::InSync),
            (Need::Wait, _) => return Ok(Comparison::Differs(Drift::deletion())),
            (Need::Unknown(error), _) => return Err(error),
            (_, ObservedState::Present(summary))
                if summary.owner.as_ref() == Some(self.owner()) =>
            {
                if let Some(known) = self.differences.lock().get(id)
                    && known.key == key(summary.fingerprint)
                {
                    return Ok(Comparison::Differs(known.drift.clone()));
                }
            }
            _ => {}
        }
        let sync = ObjectSync::new(self, target, options).await?;
        // A stale result does no harm: the create that it leads to fails if the object exists.
        let is_new =
            self.observed(id) == ObservedState::Absent && self.inventory_entry(id).is_none();
        if is_new
            && self
                .informer(id)?
                .confirm_no_unlabelled(&self.cluster, &sync.kind, self.live.scope(id), id, since)
                .await
        {
            return Ok(Comparison::Missing);
        }
        let Some(Prediction { examined, result }) = sync.predict().await? else {
            return Ok(Comparison::Missing);
        };
        let live = &examined.live;
        let drift = match result {
            Ok(predicted) => Drift::between(live, &predicted, sync.write().manager),
            Err(_) => Some(Drift::default()),
        };
        let Some(drift) = drift else {
            sync.record(live, &examined);
            return Ok(Comparison::InSync);
        };
        if Owner::of(live).as_ref() == Some(self.owner()) {
            self.differences.lock().insert(
                id.clone(),
                CachedDifference {
                    key: key(drift::fingerprint(live)),
                    drift: drift.clone(),
                },
            );
        }
        Ok(Comparison::Differs(drift))
    }

    /// Both sides of a diff. It changes neither an object nor the inventory, and needs no
    /// [`Applier::watch`].
    pub async fn preview(
        &self,
        target: &Arc<Target>,
        options: &ApplyOptions,
    ) -> Result<Preview, Error> {
        let sync = ObjectSync::new(self, target, options).await?;
        let (live, predicted, recreates) = match sync.predict().await? {
            None => (None, sync.desired.clone(), false),
            Some(Prediction {
                examined,
                result: Ok(predicted),
            }) => (Some(examined.live), predicted, false),
            Some(Prediction {
                examined,
                result: Err(refusal),
            }) => {
                sync.permit_to_recreate(&examined.live, refusal).await?;
                (Some(examined.live), sync.desired.clone(), true)
            }
        };
        Ok(Preview {
            live: live.as_ref().map(drift::declarable),
            predicted: drift::declarable(&predicted),
            recreates,
        })
    }

    /// Checks with a dry run that the server would accept the object, without storing it.
    pub async fn validate(
        &self,
        target: &Arc<Target>,
        options: &ApplyOptions,
    ) -> Result<(), Error> {
        let sync = ObjectSync::new(self, target, options).await?;
        match sync.predict().await? {
            None => {
                sync.send_create(sync.write().as_dry_run()).await?;
            }
            Some(Prediction {
                examined,
                result: Err(refusal),
            }) => {
                sync.permit_to_recreate(&examined.live, refusal).await?;
            }
            Some(Prediction { result: Ok(_), .. }) => {}
        }
        Ok(())
    }
}

impl ObjectSync<'_> {
    /// `None` if the object does not exist.
    async fn predict(&self) -> Result<Option<Prediction>, Error> {
        let applier = self.applier;
        let id = &self.target.id;
        // A watch can show an object a little differently from a response, so its copy is never
        // compared with a dry run's result.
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
            applier.refuse_if_other_owner(&live)?;
            let examined = match self.examine(live).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => continue,
                other => other?,
            };
            if self.is_still_in_sync(&examined) {
                let result = Ok(examined.live.clone());
                return Ok(Some(Prediction { examined, result }));
            }
            if is_watched {
                continue;
            }
            match Box::pin(self.send_change(&examined, self.write().as_dry_run())).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {}
                Err(error) if error.is_transient() => return Err(error),
                result => return Ok(Some(Prediction { examined, result })),
            }
        }
    }
}
