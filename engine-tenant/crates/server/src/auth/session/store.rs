//! Keeps each session in a Secret in the engine's namespace, and keeps their number down.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use serde_json::json;
use tandem_manifest::{Object, ownership::Engine};
use tandem_sync::{
    Cluster, Kind, Patch, Propagation, Write,
    watch::{Reflector, WatchQuery},
};
use tenant_model::entries::entries;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{Cookie, Ending, Holder, Key, Stored};
use crate::auth::{Error, LAG, START, now};

/// The label, whose value is the version of the format.
const LABEL: (&str, &str) = ("tandem.gitops/session", "v1");
/// The annotation of a session that was found to be over. Its value says why.
const ENDED: &str = "tandem.gitops/session-ended";
const ENTRY: &str = "session.json";
/// Beyond these numbers, the oldest sessions end.
const MOST: usize = 2000;
const MOST_FOR_ONE_HOLDER: usize = 50;
/// In bytes; enough for about 1,500 groups.
const LARGEST: usize = 64 << 10;
const SWEEP: Duration = Duration::from_secs(60);

/// The sessions of all replicas.
pub struct Sessions {
    secrets: Secrets,
    _sweeper: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Secrets {
    hub: Cluster,
    namespace: String,
    reflector: Reflector,
}

fn kind() -> Kind {
    Kind::namespaced("v1", "Secret", "secrets")
}

fn write() -> Write<'static> {
    Write::by(Engine::Tenant.field_manager())
}

fn name(key: &Key) -> String {
    format!("session-{}", &key.digest[..32])
}

fn read(secret: &Object) -> Option<Stored> {
    serde_json::from_str(entries(secret).get(ENTRY)?).ok()
}

impl Sessions {
    /// Starts watching and sweeping. Every replica sweeps, as a second deletion does no harm.
    pub fn start(hub: &Cluster, namespace: &str) -> Self {
        let query = WatchQuery::new("v1", "Secret", namespace)
            .labelled(&format!("{}={}", LABEL.0, LABEL.1));
        let reflector = Reflector::start(hub, query, |_, _| {});
        let secrets = Secrets {
            hub: hub.clone(),
            namespace: namespace.into(),
            reflector,
        };
        let swept = secrets.clone();
        let sweeper = tokio::spawn(async move {
            loop {
                sleep(SWEEP).await;
                swept.sweep(None).await;
            }
        });
        Self {
            secrets,
            _sweeper: AbortOnDropHandle::new(sweeper),
        }
    }

    /// Fails while a sign-out could have been missed.
    pub async fn ready(&self) -> Result<(), tandem_sync::Error> {
        self.secrets.reflector.ready().await
    }

    pub async fn create(
        &self,
        holder: Holder,
        started_at: i64,
        expires_at: i64,
    ) -> Result<Cookie, Error> {
        let cookie = Cookie::new(expires_at);
        let key = cookie.key();
        let text = json!(Stored {
            digest: key.digest.clone(),
            holder,
            started_at,
            expires_at
        })
        .to_string();
        if text.len() > LARGEST {
            return Err(Error::Unproven(
                "you have too many groups for a session; have the provider send fewer",
            ));
        }
        let secret = Object(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": LABEL.0,
            "immutable": true,
            "metadata": {"namespace": self.secrets.namespace, "name": name(&key), "labels": {LABEL.0: LABEL.1}},
            "stringData": {ENTRY: text},
        }));
        let created = self.secrets.hub.create(&kind(), &secret, write()).await;
        created
            .map_err(|error| Error::Unavailable(format!("cannot store the session: {error}")))?;
        self.secrets.wait(&key, true, START).await;
        self.secrets.sweep(Some(&name(&key))).await;
        Ok(cookie)
    }

    pub async fn find(&self, key: &Key) -> Result<Stored, Ending> {
        if key.expires_at <= now() {
            return Err(Ending::Expired);
        }
        self.secrets.wait(key, true, LAG).await;
        let secret = self
            .secrets
            .reflector
            .get(&self.secrets.namespace, &name(key))
            .ok_or(Ending::Ended)?;
        let stored = read(&secret)
            .filter(|stored| stored.digest == key.digest)
            .ok_or(Ending::Ended)?;
        match secret.annotation(ENDED) {
            Some(word) => Err(Ending::named(word).unwrap_or(Ending::Ended)),
            None => Ok(stored),
        }
    }

    /// Keeps a session over even if the cause is undone, since its holder can no longer sign out of
    /// it.
    pub async fn end(&self, key: &Key, ending: Ending) {
        let Secrets { hub, namespace, .. } = &self.secrets;
        let patch = json!({"metadata": {"annotations": {ENDED: ending.word()}}});
        if let Err(error) = hub
            .patch(
                &kind(),
                namespace,
                &name(key),
                Patch::Merge(&patch),
                write(),
            )
            .await
        {
            warn!(%error, "cannot mark a console session as ended");
        }
    }

    pub async fn delete(&self, key: &Key) -> Result<(), Error> {
        let Some(secret) = self
            .secrets
            .reflector
            .get(&self.secrets.namespace, &name(key))
        else {
            return Ok(());
        };
        let deleted = self
            .secrets
            .hub
            .delete(&kind(), &secret, Propagation::Background)
            .await;
        deleted.map_err(|error| {
            Error::Unavailable(format!("the session has not ended; try again: {error}"))
        })?;
        self.secrets.wait(key, false, START).await;
        Ok(())
    }
}

impl Secrets {
    /// Gives the watch some time to show a session, or to drop it.
    async fn wait(&self, key: &Key, exists: bool, limit: Duration) {
        let mut reflector = self.reflector.clone();
        let name = name(key);
        let shown = async {
            while reflector.get(&self.namespace, &name).is_some() != exists {
                reflector.changed().await;
            }
        };
        timeout(limit, shown).await.ok();
    }

    /// The session `newest` stays, even if others began in the same second.
    async fn sweep(&self, newest: Option<&str>) {
        let mut secrets = self.reflector.all();
        secrets.sort_by_key(|secret| Some(secret.name()) != newest);
        let sessions: Vec<_> = secrets.iter().map(|secret| read(secret)).collect();
        for index in prune_candidates(&sessions, now()) {
            if let Err(error) = self
                .hub
                .delete(&kind(), &secrets[index], Propagation::Background)
                .await
            {
                return warn!(%error, "cannot delete an old console session");
            }
        }
    }
}

/// The positions of the sessions that are unreadable, have expired, or are too many. Among equals,
/// the first stays.
fn prune_candidates(sessions: &[Option<Stored>], now: i64) -> Vec<usize> {
    let mut order: Vec<_> = (0..sessions.len()).collect();
    order.sort_by_key(|&index| Reverse(sessions[index].as_ref().map(|session| session.started_at)));
    let mut kept = 0;
    let mut kept_by_holder = HashMap::new();
    let mut prune_candidates = Vec::new();
    for index in order {
        let running = sessions[index]
            .as_ref()
            .filter(|session| session.expires_at > now);
        match running.map(|session| kept_by_holder.entry(session.holder.id()).or_insert(0)) {
            Some(own) if *own < MOST_FOR_ONE_HOLDER && kept < MOST => {
                *own += 1;
                kept += 1;
            }
            _ => prune_candidates.push(index),
        }
    }
    prune_candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session(holder: usize, started_at: usize) -> Option<Stored> {
        let holder = Holder::Token {
            secret: holder.to_string(),
            digest: String::new(),
        };
        Some(Stored {
            digest: String::new(),
            holder,
            started_at: started_at as i64,
            expires_at: 9000,
        })
    }

    #[test]
    fn expired_and_unreadable_sessions_go_and_then_the_oldest() {
        assert_eq!(prune_candidates(&[session(1, 1), None], 8999), [1]);
        assert_eq!(prune_candidates(&[session(1, 1)], 9000), [0]);
        let mut flood = vec![session(1, 0)];
        flood.extend((1..=MOST_FOR_ONE_HOLDER + 2).map(|start| session(2, start)));
        assert_eq!(
            prune_candidates(&flood, 0),
            [2, 1],
            "one holder's sign-ins end only their own sessions"
        );
        let crowd: Vec<_> = (0..=MOST).map(|number| session(number, number)).collect();
        assert_eq!(prune_candidates(&crowd, 0), [0]);
    }

    #[test]
    fn format_1_opens() {
        for holder in [
            json!({"token": {"secret": "token-1", "digest": "b"}}),
            json!({"person": {"settings": "c", "person": {"name": "ada", "ids": ["7"], "groups": [], "expiresAt": 2}}}),
        ] {
            let text = json!({"digest": "a", "holder": holder, "startedAt": 1, "expiresAt": 2});
            let secret = Object(json!({"kind": "Secret", "stringData": {ENTRY: text.to_string()}}));
            assert_eq!(json!(read(&secret)), text);
        }
    }
}
