//! Autoscalers that the owner does not declare itself.
//!
//! They are looked for only when a write would change a workload's replicas. One that is found is
//! watched, so that the replicas are Git's again as soon as it is deleted.

use std::{collections::HashMap, sync::Arc};

use futures::future::try_join_all;
use parking_lot::Mutex;
use tandem_manifest::{Digest, Object, ObjectId, Owner};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::Applier;
use crate::{
    Error,
    autoscaler::{AUTOSCALER_KINDS, AutoscalerKind, scaled_by},
    drift,
    watch::{WatchEvent, WatchQuery, follow},
};

/// The workloads that such an autoscaler names.
#[derive(Default)]
pub(super) struct Autoscalers(Mutex<HashMap<ObjectId, Watched>>);

struct Watched {
    /// Cancelled once the autoscaler no longer names the workload.
    expired: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Autoscalers {
    /// Ends the watches for the workloads for which `is_wanted` is false.
    pub fn retain(&self, is_wanted: impl Fn(&ObjectId) -> bool) {
        self.0
            .lock()
            .retain(|id, watched| is_wanted(id) && !watched.expired.is_cancelled());
    }
}

/// What is known about a workload's autoscaler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Autoscaler {
    None,
    /// It is declared or watched.
    Known,
    /// The account may not read autoscalers, and one's controller has set the replicas.
    Presumed,
}

impl Applier {
    /// Whether an autoscaler is known to name the workload.
    pub(super) fn is_autoscaled(&self, id: &ObjectId) -> bool {
        self.tolerance.read().declares_autoscaler_for(id)
            || self
                .autoscalers
                .0
                .lock()
                .get(id)
                .is_some_and(|watched| !watched.expired.is_cancelled())
    }

    /// A digest of all that is tolerated on an object just now.
    pub(super) fn rules_digest(&self, id: &ObjectId) -> Option<Digest> {
        let is_autoscaled = self.is_autoscaled(id);
        self.tolerance.read().digest(id, is_autoscaled)
    }

    /// Searches the cluster for an autoscaler that names `workload`. A commit that sets new
    /// replicas may also remove the owner's own autoscaler, which is pruned only afterwards, so
    /// with `is_git_change` that one does not count.
    pub(super) async fn find_autoscaler(
        &self,
        workload: &Object,
        is_git_change: bool,
    ) -> Result<Autoscaler, Error> {
        let id = workload.id();
        let lists = try_join_all(
            AUTOSCALER_KINDS
                .iter()
                .map(|kind| self.list_autoscalers(kind, &id.namespace)),
        )
        .await?;
        let counts = |autoscaler: &&Object| {
            let is_own = Owner::of(autoscaler).as_ref() == Some(self.owner());
            scales(autoscaler, &id) && !(is_own && is_git_change)
        };
        if let Some(autoscaler) = lists.iter().flatten().flatten().find(counts) {
            self.watch_autoscaler(autoscaler, id);
            return Ok(Autoscaler::Known);
        }
        let mut unreadable = AUTOSCALER_KINDS
            .iter()
            .zip(&lists)
            .filter(|(_, list)| list.is_none());
        let is_presumed = !is_git_change
            && unreadable.any(|(kind, _)| drift::replicas_are_set_by(workload, kind.manager));
        Ok(if is_presumed {
            Autoscaler::Presumed
        } else {
            Autoscaler::None
        })
    }

    /// `None` if the account may not list them.
    async fn list_autoscalers(
        &self,
        kind: &AutoscalerKind,
        namespace: &str,
    ) -> Result<Option<Vec<Object>>, Error> {
        let listed = match self
            .cluster
            .kind_in_any_version(kind.api_version, kind.kind)
            .await
        {
            Ok(kind) => self.cluster.list(&kind, namespace, "").await,
            Err(error) => Err(error),
        };
        match listed {
            Ok(objects) => Ok(Some(objects)),
            Err(Error::UnknownKind { .. } | Error::Refused { status: 404, .. }) => {
                Ok(Some(Vec::new()))
            }
            Err(Error::Refused { status: 403, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn watch_autoscaler(&self, autoscaler: &Object, workload: ObjectId) {
        let query = WatchQuery::new(
            autoscaler.api_version(),
            autoscaler.kind(),
            autoscaler.namespace(),
        )
        .named(autoscaler.name());
        let cluster = self.cluster.clone();
        let queue = Arc::clone(&self.queue);
        let expired = CancellationToken::new();
        let task = tokio::spawn({
            let workload = workload.clone();
            let expired = expired.clone();
            async move {
                let mut is_listed = false;
                let report = |event| match event {
                    WatchEvent::Listing => is_listed = false,
                    WatchEvent::Listed(autoscaler) => is_listed = scales(&autoscaler, &workload),
                    WatchEvent::Ready(_) if is_listed => {}
                    WatchEvent::Changed(autoscaler) if scales(&autoscaler, &workload) => {}
                    // Its CRD has been deleted. Any other failure says nothing about the
                    // autoscaler.
                    WatchEvent::Failed(Error::UnknownKind { .. }) => expired.cancel(),
                    WatchEvent::Failed(_) => {}
                    WatchEvent::Ready(_) | WatchEvent::Changed(_) | WatchEvent::Deleted(_) => {
                        expired.cancel()
                    }
                };
                expired
                    .run_until_cancelled(follow(&cluster, &query, report))
                    .await;
                queue.wake([workload]);
            }
        });
        self.autoscalers.0.lock().insert(
            workload,
            Watched {
                expired,
                _task: AbortOnDropHandle::new(task),
            },
        );
    }
}

fn scales(autoscaler: &Object, workload: &ObjectId) -> bool {
    scaled_by(autoscaler).as_ref() == Some(workload) && !autoscaler.is_terminating()
}
