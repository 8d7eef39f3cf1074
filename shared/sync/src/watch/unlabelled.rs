//! The objects that a feed does not show, because they lack the engine's label.
//!
//! One short list tells for all of a feed's estates which of their new objects are missing, in
//! place of a read for each.

use std::{collections::HashSet, time::Instant};

use parking_lot::Mutex;
use tandem_manifest::{Digest, ObjectId};

#[derive(Default)]
pub(super) struct Unlabelled {
    last: tokio::sync::Mutex<Option<Listed>>,
    /// When an object may last have lost the label.
    outdated: Mutex<Option<Instant>>,
}

struct Listed {
    began: Instant,
    /// `None` if they were too many, or the list failed.
    ids: Option<HashSet<Digest>>,
}

impl Unlabelled {
    pub fn outdate(&self) {
        *self.outdated.lock() = Some(Instant::now());
    }

    /// Whether a whole list that began after `since` lacks `id`. `list` is awaited only if none has
    /// begun since.
    pub async fn lack(
        &self,
        id: &ObjectId,
        since: Instant,
        list: impl Future<Output = Option<Vec<ObjectId>>>,
    ) -> bool {
        let since = self
            .outdated
            .lock()
            .map_or(since, |outdated| outdated.max(since));
        let mut last = self.last.lock().await;
        let listed = match last.take_if(|listed| listed.began > since) {
            Some(listed) => listed,
            None => Listed {
                began: Instant::now(),
                ids: list.await.map(|ids| ids.iter().map(Digest::of).collect()),
            },
        };
        last.insert(listed)
            .ids
            .as_ref()
            .is_some_and(|ids| !ids.contains(&Digest::of(id)))
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, time::Duration};

    use super::*;

    #[tokio::test]
    async fn a_list_answers_only_for_what_happened_before_it_and_only_if_it_is_whole() {
        let unlabelled = Unlabelled::default();
        let id = ObjectId::of_namespace("a");
        let start = Instant::now() - Duration::from_secs(1);
        let none = Some(vec![]);
        let it = Some(vec![id.clone()]);
        let lack =
            async |since, list: &Option<_>| unlabelled.lack(&id, since, ready(list.clone())).await;
        assert!(lack(start, &none).await && lack(start, &it).await);
        assert!(!lack(Instant::now(), &it).await);
        assert!(lack(Instant::now(), &none).await);
        unlabelled.outdate();
        assert!(!lack(start, &it).await);
        assert!(!lack(Instant::now(), &None).await);
    }
}
