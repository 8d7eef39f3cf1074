//! Deleting an object and creating it again, for a change that cannot be made in place.

use tandem_manifest::{Object, Owner};
use tandem_prune::{DELETION, Permit, Reason, Verdict, allows};

use super::{Recreate, job::Job};
use crate::{Error, Propagation, Tracked, Write, drift, prune};

impl Job<'_> {
    /// The permit to replace `live` without trying a change first, if the options ask for that and
    /// it holds no data.
    pub(super) async fn permit_to_always_recreate(
        &self,
        live: &Object,
    ) -> Result<Option<Permit>, Error> {
        if self.recreate != Recreate::Always || self.options.create_only || !self.has_managed(live)
        {
            return Ok(None);
        }
        Ok(
            match self
                .applier
                .judge_replaced(live, Some(self.target), false)
                .await?
            {
                Verdict::Delete(permit) => Some(permit),
                _ => None,
            },
        )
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
            .judge_replaced(live, Some(self.target), is_allowed)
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
        !self.adopts() || Owner::of(live).is_some()
    }

    pub(super) async fn recreate(&self, permit: &Permit) -> Result<Object, Error> {
        // The server validates before it finds the name taken. What it would refuse must not cost
        // the old object.
        if let Some(error) = self
            .try_create(&self.desired)
            .await
            .filter(|error| !error.is_conflict())
        {
            // If the old manifest is refused in the very same words, the new one needs just what
            // the old object holds.
            let old = self
                .applier
                .enforced(&self.target.id)
                .filter(|_| is_shortage(&error));
            let Some(old) = old else { return Err(error) };
            if self
                .try_create(&drift::without_nulls(old.object()))
                .await
                .as_ref()
                != Some(&error)
            {
                return Err(error);
            }
        }
        self.intend().await?;
        if let Some(terminating) =
            prune::delete(&self.applier.cluster, permit, Propagation::Background).await?
        {
            self.applier.learn(&terminating);
            // Or drift repair would bring the old manifest back once the finalizers have run.
            if self.standing().is_none() {
                self.applier.inventory.put(Tracked::intent(self.target));
            }
            return Err(Error::Terminating);
        }
        self.send_create(self.write()).await
    }

    async fn try_create(&self, object: &Object) -> Option<Error> {
        self.applier
            .cluster
            .create(
                &self.kind,
                object,
                Write {
                    dry_run: true,
                    ..self.write()
                },
            )
            .await
            .err()
    }
}

/// Whether a create failed for want of something that another object holds.
fn is_shortage(error: &Error) -> bool {
    let message = error.to_string();
    message.contains("exceeded quota") || message.contains("already allocated")
}
