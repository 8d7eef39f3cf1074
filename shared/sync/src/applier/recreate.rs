//! Deleting an object and creating it again, for a change that cannot be made in place.

use tandem_manifest::{Object, Owner};
use tandem_prune::{DELETION, Permit, Reason, Verdict, allows};

use super::{Recreate, object_sync::ObjectSync};
use crate::{Error, InventoryEntry, Propagation, drift, prune};

impl ObjectSync<'_> {
    /// The permit to replace `live` without trying a change first, if the options request that and
    /// it holds no data.
    pub(super) async fn permit_to_always_recreate(
        &self,
        live: &Object,
    ) -> Result<Option<Permit>, Error> {
        if self.recreate != Recreate::Always || self.options.create_only || !self.has_managed(live)
        {
            return Ok(None);
        }
        match self
            .applier
            .plan_replacement(live, Some(self.target), false)
            .await?
        {
            Verdict::Delete(permit) => Ok(Some(permit)),
            _ => Ok(None),
        }
    }

    /// The permit to replace `live` after its change was refused, or else the error to report.
    pub(super) async fn permit_to_recreate(
        &self,
        live: &Object,
        refusal: Error,
    ) -> Result<Permit, Error> {
        let Error::Immutable { field } = refusal else {
            return Err(refusal);
        };
        let is_binding = self.target.id.group == "rbac.authorization.k8s.io" && field == "roleRef";
        if self.recreate == Recreate::NotEvenBinding
            || (self.recreate == Recreate::Never && !is_binding)
        {
            return Err(Error::Immutable { field });
        }
        // A binding holds no state, and one that someone made first must not keep granting another
        // role.
        if !is_binding && !self.has_managed(live) {
            return Err(Error::NotRecreated {
                field,
                reason: "Git has never managed it; delete it by hand".into(),
            });
        }
        let is_allowed = allows(self.target.directive(DELETION));
        let reason = match self
            .applier
            .plan_replacement(live, Some(self.target), is_allowed)
            .await?
        {
            Verdict::Delete(permit) => return Ok(permit),
            Verdict::NeedsApproval(Reason::Data(why)) => {
                format!("{why}; to lose that, annotate it {DELETION}: allowed")
            }
            Verdict::Retain(why) | Verdict::Wait(why) | Verdict::NeedsApproval(why) => {
                why.to_string()
            }
        };
        Err(Error::NotRecreated { field, reason })
    }

    fn has_managed(&self, live: &Object) -> bool {
        !self.is_adoption() || Owner::of(live).is_some()
    }

    pub(super) async fn recreate(&self, permit: &Permit) -> Result<Object, Error> {
        self.check_replacement().await?;
        self.intend().await?;
        if let Some(terminating) =
            prune::delete(&self.applier.cluster, permit, Propagation::Background).await?
        {
            self.applier.record_response(&terminating);
            // Or drift repair would bring the old manifest back once the finalizers have run.
            if self.last_verified().is_none() {
                self.applier
                    .inventory
                    .put(InventoryEntry::intent(self.target));
            }
            return Err(Error::Terminating);
        }
        self.send_create(self.write()).await
    }

    /// Fails if the server would refuse the new object, which must be found out before the old one
    /// is deleted. The server validates before it finds the name taken, so a conflict means that
    /// the object is valid.
    async fn check_replacement(&self) -> Result<(), Error> {
        let error = match self.dry_run_create(&self.desired).await {
            Err(error) if !error.is_conflict() => error,
            _ => return Ok(()),
        };
        // If the old manifest is refused in the very same words, the new one needs just what the
        // old object holds.
        if is_shortage(&error)
            && let Some(old) = self.applier.enforced(&self.target.id)
        {
            let old = drift::without_nulls(old.object());
            if self.dry_run_create(&old).await.err().as_ref() == Some(&error) {
                return Ok(());
            }
        }
        Err(error)
    }

    async fn dry_run_create(&self, object: &Object) -> Result<Object, Error> {
        self.applier
            .cluster
            .create(&self.kind, object, self.write().as_dry_run())
            .await
    }
}

/// Whether the API server's message says that a create lacks something that another object holds,
/// such as quota or a port.
fn is_shortage(error: &Error) -> bool {
    let Error::Refused { message, .. } = error else {
        return false;
    };
    message.contains("exceeded quota") || message.contains("already allocated")
}
