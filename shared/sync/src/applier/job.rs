//! One object on its way to the cluster: what is known about it, and what is recorded once it is
//! there.

use std::sync::Arc;

use tandem_manifest::{Object, Owner, marks::ENGINE_LABEL};

use super::{Applier, Options, Recreate, autoscalers::Autoscaler};
use crate::{
    Error, Kind, Target, Tracked, Write,
    drift::{self, Adoption, FieldPath, Intent, Remarks, Tolerance, View},
    inventory::Verified,
};

pub(super) struct Job<'a> {
    pub applier: &'a Applier,
    pub target: &'a Arc<Target>,
    pub options: &'a Options,
    /// It outranks the one in `options`.
    pub recreate: Recreate,
    pub kind: Arc<Kind>,
    pub desired: Object,
    pub tracked: Option<Tracked>,
    tolerance: Arc<Tolerance>,
}

/// A live object, with what had to be found out before it could be compared with its manifest.
pub(super) struct Examined {
    pub live: Object,
    /// The manifest that was last applied, if that is known and was another.
    previous: Option<Object>,
    autoscaler: Autoscaler,
    /// The server has stopped recording who writes what. A write starts that again.
    lacks_record: bool,
}

impl<'a> Job<'a> {
    pub async fn new(
        applier: &'a Applier,
        target: &'a Arc<Target>,
        options: &'a Options,
    ) -> Result<Self, Error> {
        let kind = applier
            .cluster
            .kind(&target.api_version, &target.id.kind)
            .await?;
        // A project admitted it as a namespace's, and its path would leave that namespace out.
        if matches!(applier.owner(), Owner::App(_))
            && !kind.namespaced
            && !target.id.namespace.is_empty()
        {
            return Err(Error::UnknownKind {
                api_version: target.api_version.clone(),
                kind: kind.kind.clone(),
            });
        }
        let tolerance = applier.tolerance.read().clone();
        let tracked = applier.tracked(&target.id);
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
            tracked,
        })
    }

    pub fn write(&self) -> Write<'static> {
        Write {
            strict: !self.options.lenient,
            ..Write::by(self.applier.owner().engine().field_manager())
        }
    }

    /// The last verified state, if the desired object has not changed since.
    pub fn standing(&self) -> Option<Verified> {
        self.tracked
            .as_ref()?
            .verified
            .filter(|verified| verified.desired == self.target.digest)
    }

    /// An object that someone deleted and made anew is not adopted: it is drift.
    pub fn adopts(&self) -> bool {
        !self.tracked.as_ref().is_some_and(Tracked::was_applied)
    }

    /// It makes no request, unless the record of managers is blank or the replicas differ.
    pub async fn examine(&self, live: Object) -> Result<Examined, Error> {
        let previous = match &self.tracked {
            _ if self.standing().is_some() => None,
            Some(tracked) if !self.adopts() => tracked
                .target
                .as_ref()
                .map(|it| drift::without_nulls(it.object())),
            _ => drift::applied_by_others(&live),
        };
        let lacks_record = !drift::has_record(&live);
        let mut examined = Examined {
            live,
            previous,
            autoscaler: self.known_autoscaler(),
            lacks_record,
        };
        if self.options.create_only {
            return Ok(examined);
        }
        self.tolerance
            .check(&examined.live)
            .map_err(Error::IgnoreRule)?;
        examined.live = self.with_record(examined.live).await?;
        let replicas = |object: &Object| object.0.pointer(drift::REPLICAS).cloned();
        if replicas(&examined.live) == replicas(&self.desired) {
            return Ok(examined);
        }
        let is_git_change = examined
            .previous
            .as_ref()
            .is_some_and(|it| replicas(it) != replicas(&self.desired));
        // One that is only watched may be the owner's own, which a repair found on its way out of
        // Git.
        if is_git_change && !self.tolerance.declares_autoscaler_for(&self.target.id) {
            examined.autoscaler = Autoscaler::None;
        }
        if self.view(&examined).changes_replicas() {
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

    pub fn view<'v>(&'v self, examined: &'v Examined) -> View<'v> {
        let previous = if self.standing().is_some() {
            Some(&self.desired)
        } else {
            examined.previous.as_ref()
        };
        let adoption = match &self.tracked {
            Some(Tracked {
                verified: Some(verified),
                kept,
                ..
            }) if verified.kept_has_metadata => Adoption::Earlier(kept),
            Some(Tracked {
                verified: Some(_),
                kept,
                ..
            }) => Adoption::EarlierWithoutMetadata(kept),
            _ if self.options.replace && !self.target.id.is_secret() => Adoption::Earlier(&[]),
            _ => Adoption::Now,
        };
        View::new(
            self.intent(previous, adoption, examined.autoscaler),
            &examined.live,
        )
    }

    fn intent<'v>(
        &'v self,
        previous: Option<&'v Object>,
        adoption: Adoption<'v>,
        autoscaler: Autoscaler,
    ) -> Intent<'v> {
        Intent {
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
    pub fn is_settled(&self, examined: &Examined) -> bool {
        let live = &examined.live;
        let is_marked = Owner::of(live).as_ref() == Some(self.applier.owner())
            && live.label(ENGINE_LABEL) == self.desired.label(ENGINE_LABEL);
        let is_same = |verified: Verified| {
            // The replicas are checked by themselves, so an autoscaler that has come or gone
            // changes nothing else.
            let has_same_rules = [false, true]
                .iter()
                .any(|it| verified.rules == self.tolerance.digest(&self.target.id, *it));
            let view = self.view(examined);
            has_same_rules
                && !examined.lacks_record
                && self
                    .tracked
                    .as_ref()
                    .is_some_and(|tracked| tracked.uid.as_deref() == Some(live.uid()))
                && verified.guarded == view.guarded()
                && view.is_rest_right()
        };
        is_marked && (self.options.create_only || self.standing().is_some_and(is_same))
    }

    /// Notes that `live`, which is the examined object or what a write has made of it, is as
    /// desired.
    pub fn record(&self, live: &Object, examined: &Examined) {
        self.record_with(live, &self.view(examined).adopted(), examined.autoscaler);
    }

    /// Notes that `live` has just been created.
    pub fn record_new(&self, live: &Object) {
        self.record_with(live, &[], self.known_autoscaler());
    }

    fn record_with(&self, live: &Object, adopted: &[FieldPath], autoscaler: Autoscaler) {
        let view = View::new(
            self.intent(Some(&self.desired), Adoption::Verified(adopted), autoscaler),
            live,
        );
        let revision = match &self.tracked {
            Some(tracked) if self.standing().is_some() => tracked.revision.clone(),
            _ => self.options.revision.clone(),
        };
        let verified = Verified {
            desired: self.target.digest,
            rules: self
                .tolerance
                .digest(&self.target.id, autoscaler == Autoscaler::Known),
            live: drift::fingerprint(live),
            guarded: view.guarded(),
            kept_has_metadata: true,
        };
        let inventory = &self.applier.inventory;
        inventory.put(Tracked {
            uid: Some(live.uid().into()),
            revision,
            removal: inventory.with(&self.target.id, |tracked| {
                tracked.map(|it| it.removal.clone()).unwrap_or_default()
            }),
            verified: Some(verified),
            kept: view.adopted(),
            remarks: if self.options.create_only {
                Remarks::default()
            } else {
                view.remarks()
            },
            ..Tracked::intent(self.target)
        });
        self.applier.learn(live);
    }
}
