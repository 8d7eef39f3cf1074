//! The state of one apply or comparison of one object: what is known about the object beforehand,
//! and what the inventory records afterwards.

use std::sync::Arc;

use tandem_manifest::{Object, Owner, ownership::ENGINE_LABEL};

use super::{Applier, ApplyOptions, Recreate, autoscalers::Autoscaler};
use crate::{
    Error, InventoryEntry, Kind, Target, Write,
    drift::{self, Adoption, DiffInput, FieldPath, FieldReport, ThreeWayDiff, Tolerance},
    inventory::Verified,
};

pub(super) struct ObjectSync<'a> {
    pub applier: &'a Applier,
    pub target: &'a Arc<Target>,
    pub options: &'a ApplyOptions,
    /// It outranks the one in `options`.
    pub recreate: Recreate,
    pub kind: Arc<Kind>,
    pub desired: Object,
    pub entry: Option<InventoryEntry>,
    tolerance: Arc<Tolerance>,
}

/// A live object, with what had to be found out before it could be compared with its manifest.
pub(super) struct Examined {
    pub live: Object,
    /// The manifest that was last applied, if that is known and was another.
    previous: Option<Object>,
    autoscaler: Autoscaler,
    /// The server has stopped recording who writes what. A write starts that again.
    lacks_managed_fields: bool,
}

impl<'a> ObjectSync<'a> {
    pub async fn new(
        applier: &'a Applier,
        target: &'a Arc<Target>,
        options: &'a ApplyOptions,
    ) -> Result<Self, Error> {
        let kind = applier
            .cluster
            .kind(&target.api_version, &target.id.kind)
            .await?;
        // A project admitted it as a namespace's, and its path would leave that namespace out.
        if matches!(applier.owner(), Owner::App(_) | Owner::Repo(_))
            && !kind.namespaced
            && !target.id.namespace.is_empty()
        {
            return Err(Error::UnknownKind {
                api_version: target.api_version.clone(),
                kind: kind.kind.clone(),
            });
        }
        let tolerance = applier.tolerance.read().clone();
        let entry = applier.inventory_entry(&target.id);
        let recreate = if applier.is_outdated_run(target) {
            Recreate::Always
        } else {
            options.recreate
        };
        Ok(Self {
            applier,
            target,
            options,
            recreate,
            kind,
            desired: drift::without_nulls(target.object()),
            tolerance,
            entry,
        })
    }

    pub fn write(&self) -> Write<'static> {
        Write {
            strict: !self.options.lenient,
            ..Write::by(self.applier.owner().engine().field_manager())
        }
    }

    /// The last verified state, if the desired object has not changed since.
    pub fn last_verified(&self) -> Option<Verified> {
        self.entry
            .as_ref()?
            .verified
            .filter(|verified| verified.desired == self.target.digest)
    }

    /// An object that someone deleted and made anew is not adopted: it is drift.
    pub fn is_adoption(&self) -> bool {
        !self.entry.as_ref().is_some_and(InventoryEntry::was_applied)
    }

    /// It makes no request, unless `managedFields` is empty or the replicas differ.
    pub async fn examine(&self, live: Object) -> Result<Examined, Error> {
        let previous = match &self.entry {
            _ if self.last_verified().is_some() => None,
            Some(entry) if !self.is_adoption() => entry
                .target
                .as_ref()
                .map(|target| drift::without_nulls(target.object())),
            _ => drift::applied_by_others(&live),
        };
        let lacks_managed_fields = !drift::has_managed_fields(&live);
        let mut examined = Examined {
            live,
            previous,
            autoscaler: self.known_autoscaler(),
            lacks_managed_fields,
        };
        if self.options.create_only {
            return Ok(examined);
        }
        self.tolerance
            .check(&examined.live)
            .map_err(Error::IgnoreRule)?;
        examined.live = self.with_managed_fields(examined.live).await?;
        let replicas = |object: &Object| object.0.pointer(drift::REPLICAS).cloned();
        if replicas(&examined.live) == replicas(&self.desired) {
            return Ok(examined);
        }
        let is_git_change = examined
            .previous
            .as_ref()
            .is_some_and(|previous| replicas(previous) != replicas(&self.desired));
        // One that is only watched may be the owner's own, which a repair found after it had left
        // Git.
        if is_git_change && !self.tolerance.declares_autoscaler_for(&self.target.id) {
            examined.autoscaler = Autoscaler::None;
        }
        if self.diff(&examined).changes_replicas() {
            examined.autoscaler =
                Box::pin(self.applier.find_autoscaler(&examined.live, is_git_change)).await?;
        }
        Ok(examined)
    }

    fn known_autoscaler(&self) -> Autoscaler {
        if self.applier.is_autoscaled(&self.target.id) {
            Autoscaler::Known
        } else {
            Autoscaler::None
        }
    }

    pub fn diff<'v>(&'v self, examined: &'v Examined) -> ThreeWayDiff<'v> {
        let previous = if self.last_verified().is_some() {
            Some(&self.desired)
        } else {
            examined.previous.as_ref()
        };
        let adoption = match &self.entry {
            Some(InventoryEntry {
                verified: Some(verified),
                kept,
                ..
            }) if verified.kept_has_metadata => Adoption::Earlier(kept),
            Some(InventoryEntry {
                verified: Some(_),
                kept,
                ..
            }) => Adoption::EarlierWithoutMetadata(kept),
            _ if self.options.replace && !self.target.id.is_secret() => Adoption::Earlier(&[]),
            _ => Adoption::Now,
        };
        ThreeWayDiff::new(
            self.diff_input(previous, adoption, examined.autoscaler),
            &examined.live,
        )
    }

    fn diff_input<'v>(
        &'v self,
        previous: Option<&'v Object>,
        adoption: Adoption<'v>,
        autoscaler: Autoscaler,
    ) -> DiffInput<'v> {
        DiffInput {
            engine: self.applier.owner().engine(),
            desired: &self.desired,
            previous,
            adoption,
            tolerance: &self.tolerance,
            is_autoscaled: autoscaler != Autoscaler::None,
            generated: self.target.generated(),
            never_overwrites_tolerated: self.options.never_overwrites_tolerated,
        }
    }

    /// Whether all that has changed since the last verified state is tolerated or kept.
    pub fn is_still_in_sync(&self, examined: &Examined) -> bool {
        let live = &examined.live;
        let is_marked = Owner::of(live).as_ref() == Some(self.applier.owner())
            && live.label(ENGINE_LABEL) == self.desired.label(ENGINE_LABEL);
        let is_same = |verified: Verified| {
            // The replicas are checked by themselves, so an autoscaler that has been added or
            // removed changes nothing else.
            let has_same_rules = [false, true].into_iter().any(|is_autoscaled| {
                verified.rules == self.tolerance.digest(&self.target.id, is_autoscaled)
            });
            let diff = self.diff(examined);
            has_same_rules
                && !examined.lacks_managed_fields
                && self
                    .entry
                    .as_ref()
                    .is_some_and(|entry| entry.uid.as_deref() == Some(live.uid()))
                && verified.enforced_digest == diff.enforced_digest()
                && diff.metadata_and_replicas_match()
        };
        is_marked && (self.options.create_only || self.last_verified().is_some_and(is_same))
    }

    /// Records that `live`, which is the examined object or the result of a write to it, is as
    /// desired.
    pub fn record(&self, live: &Object, examined: &Examined) {
        self.record_with(live, &self.diff(examined).adopted(), examined.autoscaler);
    }

    /// Records that `live` has just been created.
    pub fn record_new(&self, live: &Object) {
        self.record_with(live, &[], self.known_autoscaler());
    }

    fn record_with(&self, live: &Object, adopted: &[FieldPath], autoscaler: Autoscaler) {
        let diff = ThreeWayDiff::new(
            self.diff_input(Some(&self.desired), Adoption::Verified(adopted), autoscaler),
            live,
        );
        let revision = match &self.entry {
            Some(entry) if self.last_verified().is_some() => entry.revision.clone(),
            _ => self.options.revision.clone(),
        };
        let verified = Verified {
            desired: self.target.digest,
            rules: self
                .tolerance
                .digest(&self.target.id, autoscaler == Autoscaler::Known),
            live: drift::fingerprint(live),
            enforced_digest: diff.enforced_digest(),
            kept_has_metadata: true,
        };
        let inventory = &self.applier.inventory;
        inventory.put(InventoryEntry {
            uid: Some(live.uid().into()),
            revision,
            prune_state: inventory.with(&self.target.id, |entry| {
                entry
                    .map(|entry| entry.prune_state.clone())
                    .unwrap_or_default()
            }),
            verified: Some(verified),
            kept: diff.adopted(),
            field_report: if self.options.create_only {
                FieldReport::default()
            } else {
                diff.field_report()
            },
            ..InventoryEntry::intent(self.target)
        });
        self.applier.record_response(live);
    }
}
