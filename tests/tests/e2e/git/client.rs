//! Mirrors in a folder of the test's own.

use std::time::Duration;

use tandem_manifest::{Code, Problem};
use tandem_source::{
    Tree,
    git::{Mirrors, Remote, Settings, Snapshot},
};
use tempfile::TempDir;

pub struct Client {
    pub mirrors: Mirrors,
    pub folder: TempDir,
}

impl Client {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let folder = TempDir::new().unwrap();
        // No address at all, so that a test that starts no metadata server can reach none.
        let mut settings = Settings {
            metadata_host: "[none]".into(),
            ..Settings::new(folder.path())
        };
        settings.idle_timeout = Duration::from_secs(120);
        change(&mut settings);
        Self {
            mirrors: Mirrors::new(settings),
            folder,
        }
    }

    pub async fn get(&self, remote: &Remote, revision: &str) -> Result<Snapshot, Problem> {
        self.mirrors
            .snapshot(remote, revision, Duration::ZERO)
            .await
    }

    /// The id of the commit that `revision` stands for.
    pub async fn id(&self, remote: &Remote, revision: &str) -> String {
        self.get(remote, revision)
            .await
            .unwrap()
            .commit()
            .id
            .clone()
    }

    /// Expects the default branch to be refused with `code` and a message that holds `words`.
    pub async fn refused(&self, remote: &Remote, code: Code, words: &str) -> Problem {
        expect(self.get(remote, "").await, code, words)
    }
}

#[track_caller]
pub fn expect<T: std::fmt::Debug>(result: Result<T, Problem>, code: Code, words: &str) -> Problem {
    let problem = result.unwrap_err();
    assert!(
        problem.code == code && problem.message.contains(words),
        "wanted {code} with {words:?}, got: {problem}"
    );
    problem
}

pub fn text(snapshot: &Snapshot, path: &str) -> String {
    String::from_utf8(snapshot.read(path).unwrap()).unwrap()
}
