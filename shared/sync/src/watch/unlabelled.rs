//! The objects that an informer does not show, because they lack the engine's label.
//!
//! One short list shows all the appliers that share an informer which of their new objects do not
//! exist, in place of a read for each.

use std::{collections::HashSet, time::Instant};

use parking_lot::Mutex;
use tandem_manifest::{Digest, ObjectId};

#[derive(Default)]
pub(super) struct Unlabelled {
    last: tokio::sync::Mutex<Option<Listed>>,
    /// When an object may last have lost the label.
    invalidated_at: Mutex<Option<Instant>>,
}

struct Listed {
    began: Instant,
    /// `None` if they were too many, or the list failed.
    ids: Option<HashSet<Digest>>,
}

impl Unlabelled {
    pub fn invalidate(&self) {
        *self.invalidated_at.lock() = Some(Instant::now());
    }

    /// Returns whether a complete list that began after `since` lacks `id`. If none has begun
    /// since, it awaits `list` and caches the result.
    pub async fn confirm_absent(
        &self,
        id: &ObjectId,
        since: Instant,
        list: impl Future<Output = Option<Vec<ObjectId>>>,
    ) -> bool {
        let since = self
            .invalidated_at
            .lock()
            .map_or(since, |invalidated_at| invalidated_at.max(since));
        let mut last = self.last.lock().await;
        let listed = match last.take_if(|listed| listed.began > since) {
            Some(listed) => listed,
            None => Listed {
                began: Instant::now(),
                ids: list.await.map(|ids| ids.iter().map(Digest::of).collect()),
            },
        };
        let ids = &last.insert(listed).ids;
        ids.as_ref()
            .is_some_and(|ids| !ids.contains(&Digest::of(id)))
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, time::Duration};

    use super::*;

    #[tokio::test]
    async fn a_list_counts_only_for_what_happened_before_it_and_only_if_it_is_complete() {
        let unlabelled = Unlabelled::default();
        let id = ObjectId::of_namespace("a");
        let start = Instant::now() - Duration::from_secs(1);
        let empty = Some(vec![]);
        let with_id = Some(vec![id.clone()]);
        let confirm_absent = async |since, list: &Option<_>| {
            unlabelled
                .confirm_absent(&id, since, ready(list.clone()))
                .await
        };
        assert!(confirm_absent(start, &empty).await && confirm_absent(start, &with_id).await);
        assert!(!confirm_absent(Instant::now(), &with_id).await);
        assert!(confirm_absent(Instant::now(), &empty).await);
        unlabelled.invalidate();
        assert!(!confirm_absent(start, &with_id).await);
        assert!(!confirm_absent(Instant::now(), &None).await);
    }
}
