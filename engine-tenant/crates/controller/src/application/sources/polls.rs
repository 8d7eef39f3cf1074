//! Which Applications share a fetch: those of one repository at a poll, and those that one push
//! refreshes.

use std::{collections::VecDeque, time::Instant};

use parking_lot::Mutex;
use tandem_sync::poll::PollSlots;
use tenant_model::{
    application::{Application, PUSH},
    repo_url::RepoUrl,
};

const PUSHES_KEPT: usize = 64;

/// Whether the current slot is that of an Application's first repository.
pub fn is_due(slots: &PollSlots, app: &Application) -> bool {
    let mut sources = app.outline().all_sources();
    let url = sources
        .find(|source| !source.repo_url.is_empty())
        .and_then(|source| RepoUrl::parse(&source.repo_url).ok());
    slots.is_due(url.as_ref().map(RepoUrl::normalised))
}

/// The latest pushes, by the refresh annotation that all of a push's Applications get.
#[derive(Default)]
pub struct Pushes(Mutex<VecDeque<(String, Instant)>>);

impl Pushes {
    /// Records a refresh that is noticed `now`, and returns the cutoff of a poll that answers it.
    pub fn record(&self, refresh: &str, now: Instant) -> Instant {
        let mut pushes = self.0.lock();
        if let Some((_, first_seen)) = pushes.iter().find(|(known, _)| known == refresh) {
            return *first_seen;
        }
        if refresh.starts_with(PUSH) {
            pushes.push_front((refresh.into(), now));
            pushes.truncate(PUSHES_KEPT);
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use tandem_manifest::Object;
    use tandem_sync::poll::SLOTS;

    use super::*;

    #[tokio::test]
    async fn each_repository_is_due_once_in_a_period_and_not_all_at_once() {
        let app =
            |url: String| Application::new(Object(json!({"spec": {"source": {"repoURL": url}}})));
        let mut slots = PollSlots::new(Duration::ZERO);
        let mut polls = [0; 200];
        for _ in 0..SLOTS {
            slots.tick().await;
            let is_due = |index: usize, end: &str| {
                is_due(&slots, &app(format!("https://example.com/{index}{end}")))
            };
            let due: Vec<_> = (0..polls.len())
                .filter(|index| is_due(*index, ""))
                .collect();
            assert!(due.len() < polls.len() / 2 && due.iter().all(|index| is_due(*index, ".git")));
            for index in due {
                polls[index] += 1;
            }
        }
        assert_eq!(polls, [1; 200]);
    }

    #[test]
    fn only_a_push_is_answered_by_a_fetch_for_another_application() {
        let pushes = Pushes::default();
        let first = Instant::now();
        let later = first + Duration::from_secs(1);
        for (refresh, expected) in [("push-1", first), ("normal", later), ("hard", later)] {
            assert_eq!(pushes.record(refresh, first), first);
            assert_eq!(pushes.record(refresh, later), expected, "{refresh}");
        }
        assert_eq!(pushes.record("push-2", later), later);
    }
}
