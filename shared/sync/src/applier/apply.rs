//! Making one live object equal to the desired one.

use std::sync::Arc;

use serde::Serialize;
use tandem_manifest::{Object, ObjectId, Owner};

use super::{
    Applier,
    object_sync::{Examined, ObjectSync},
};
use crate::{Error, Need, Target, drift::Drift, hook, watch::ObservedState};

/// How often a write is tried while others keep changing the object.
pub(super) const ATTEMPTS: usize = 8;

/// When an object is deleted and created again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recreate {
    /// Only a binding whose role changes, which holds no state.
    #[default]
    Never,
    /// Not even such a binding, because the engine's own permissions depend on it.
    NotEvenBinding,
    /// When the change is refused for an immutable field, and for nothing else.
    IfImmutable,
    /// Whenever it is not known to be in sync. What holds data is treated as under
    /// [`Self::IfImmutable`].
    Always,
}

/// How one object is applied.
#[derive(Clone, Debug, Default)]
pub struct ApplyOptions {
    /// The commit, for the inventory.
    pub revision: Arc<str>,
    /// When it may be recreated.
    pub recreate: Recreate,
    /// Send the whole object rather than apply it, and keep none of a person's fields on adopting
    /// it.
    pub replace: bool,
    /// Drop unknown fields rather than refuse them, where the server can.
    pub lenient: bool,
    /// Create it if it is absent, and otherwise only keep its ownership markers correct.
    pub create_only: bool,
    /// A field that the users' rules tolerate keeps its live value even when Git changes it.
    pub never_overwrites_tolerated: bool,
    /// A change may destroy data even if the manifest does not allow that.
    pub may_lose_data: bool,
}

/// What an apply did to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// It did not exist.
    Created,
    /// It existed, and was not this owner's.
    Adopted,
    /// It was changed.
    Configured,
    /// It was deleted and created again.
    Recreated,
    /// It was in sync already.
    Unchanged,
}

impl Action {
    /// The word that kubectl would use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Adopted => "adopted",
            Self::Configured => "configured",
            Self::Recreated => "recreated",
            Self::Unchanged => "unchanged",
        }
    }
}

/// The result of an apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applied {
    /// What was done.
    pub action: Action,
    /// What was undone, if the desired object had not changed.
    pub drift: Option<Drift>,
}

const UNCHANGED: Applied = Applied {
    action: Action::Unchanged,
    drift: None,
};

impl Applier {
    /// Applies a desired object and removes the additions that may not stay. Makes no request if it
    /// needs nothing, and otherwise changes the object at most once.
    pub async fn apply(
        &self,
        target: &Arc<Target>,
        options: &ApplyOptions,
    ) -> Result<Applied, Error> {
        let _guard = self.locks.lock(&target.id).await;
        let applied = self.apply_locked(target, options).await?;
        // A Job can expire before a long sync ends, and after a crash nothing would show that it
        // ran. If this fails, the engine's own save tries again and reports it.
        if applied != UNCHANGED && self.has_run(target) {
            self.save().await.ok();
        }
        Ok(applied)
    }

    /// Puts an object back to what was last applied, whatever is desired by now.
    pub async fn repair(
        &self,
        id: &ObjectId,
        options: impl FnOnce(&Target) -> ApplyOptions,
    ) -> Result<Applied, Error> {
        let _guard = self.locks.lock(id).await;
        match self.enforced(id) {
            Some(target) => self.apply_locked(&target, &options(&target)).await,
            None => Ok(UNCHANGED),
        }
    }

    /// What was last applied, unless the object is being pruned.
    pub fn enforced(&self, id: &ObjectId) -> Option<Arc<Target>> {
        self.inventory.with(id, |entry| {
            let entry = entry?;
            if !entry.was_applied() || entry.deleting || entry.may_be_deleted {
                return None;
            }
            // Restoring a hook would run it again.
            entry
                .target
                .clone()
                .filter(|target| !hook::is_instance(target))
        })
    }

    async fn apply_locked(
        &self,
        target: &Arc<Target>,
        options: &ApplyOptions,
    ) -> Result<Applied, Error> {
        // The watch counts only for the UID in the inventory, which a write may clear.
        self.record_run(&target.id);
        let need = self.need(target);
        match need {
            Need::Nothing => return Ok(UNCHANGED),
            Need::Wait => return Err(Error::Terminating),
            _ => {}
        }
        let sync = ObjectSync::new(self, target, options).await?;
        // Trying the create first saves a read for each new object.
        let mut live = match self.observed(&target.id) {
            ObservedState::Absent if need == Need::Create => None,
            _ => self.latest(&sync.kind, &target.id).await?,
        };
        let mut attempt = 0;
        loop {
            attempt += 1;
            let result = match live {
                None => sync.create().await,
                Some(live) => sync.update(live).await,
            };
            match result {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {}
                Err(error) if error.is_not_found() && !matches!(error, Error::NoNamespace(_)) => {
                    self.cluster.rediscover(&target.api_version);
                    return Err(error);
                }
                other => return other,
            }
            live = self.read(&sync.kind, &target.id).await?;
        }
    }
}

impl ObjectSync<'_> {
    /// Stores the intent to write the object, unless it is stored already.
    pub(super) async fn intend(&self) -> Result<(), Error> {
        if self.applier.inventory.intend(self.target) {
            Ok(())
        } else {
            self.applier.save().await
        }
    }

    async fn create(&self) -> Result<Applied, Error> {
        self.intend().await?;
        let response = self.send_create(self.write()).await?;
        self.record_new(&response);
        Ok(Applied {
            action: Action::Created,
            drift: self.last_verified().map(|_| Drift::deletion()),
        })
    }

    async fn update(&self, live: Object) -> Result<Applied, Error> {
        self.applier.refuse_if_other_owner(&live)?;
        if live.is_terminating() {
            return Err(Error::Terminating);
        }
        let examined = self.examine(live).await?;
        let live = &examined.live;
        if self.is_still_in_sync(&examined) {
            self.record(live, &examined);
            return Ok(UNCHANGED);
        }
        if self
            .entry
            .as_ref()
            .is_none_or(|entry| entry.uid.as_deref() != Some(live.uid()))
        {
            self.intend().await?;
        }
        let (response, action) = self.change_or_recreate(&examined).await?;
        self.record(&response, &examined);
        // A watch can show one version of an object a little differently from a response.
        let mut drift = None;
        if response.resource_version() != live.resource_version() {
            drift = Drift::between(live, &response, self.write().manager);
        }
        if drift.is_none() && action == Action::Configured {
            return Ok(UNCHANGED);
        }
        // If the desired object has changed, the difference is that change and not drift.
        if self.last_verified().is_none() {
            drift = None;
        }
        Ok(Applied { action, drift })
    }

    /// Returns the object as the server has stored it, and what was done.
    async fn change_or_recreate(&self, examined: &Examined) -> Result<(Object, Action), Error> {
        let live = &examined.live;
        let permit = match Box::pin(self.permit_to_always_recreate(live)).await? {
            Some(permit) => permit,
            None => match Box::pin(self.send_change(examined, self.write())).await {
                Ok(response) => {
                    let was_own = Owner::of(live).as_ref() == Some(self.applier.owner());
                    let action = if was_own || !self.is_adoption() {
                        Action::Configured
                    } else {
                        Action::Adopted
                    };
                    return Ok((response, action));
                }
                Err(refusal) => Box::pin(self.permit_to_recreate(live, refusal)).await?,
            },
        };
        Ok((Box::pin(self.recreate(&permit)).await?, Action::Recreated))
    }
}
