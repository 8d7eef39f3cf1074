//! Stores each session in a Secret in the engine's namespace, and limits their number.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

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

use super::{EndReason, Holder, SessionCookie, SessionKey, StoredSession};
use crate::auth::{Error, Rejection, WATCH_LAG, WATCH_TIMEOUT, now};

/// The label of each session's Secret, and the Secret's type.
const LABEL: &str = "tandem.gitops/session";
/// The label's value: the version of the format.
const FORMAT: &str = "v1";
/// The annotation of a session that was found to be no longer valid. Its value says why.
const ENDED: &str = "tandem.gitops/session-ended";
const ENTRY: &str = "session.json";
/// Beyond these numbers, the oldest sessions end.
const MAX_SESSIONS: usize = 2000;
const MAX_SESSIONS_PER_HOLDER: usize = 50;
/// Enough for about 1,500 groups.
const MAX_SESSION_BYTES: usize = 64 << 10;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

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

/// What a watch is to show of a session's Secret.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Present,
    Absent,
}

fn kind() -> Kind {
    Kind::namespaced("v1", "Secret", "secrets")
}

fn write() -> Write<'static> {
    Write::by(Engine::Tenant.field_manager())
}

fn secret_name(key: &SessionKey) -> String {
    format!("session-{}", &key.digest[..32])
}

fn read(secret: &Object) -> Option<StoredSession> {
    serde_json::from_str(entries(secret).get(ENTRY)?).ok()
}

impl Sessions {
    /// Starts watching and sweeping. Every replica sweeps, as a second deletion does no harm.
    pub fn start(hub: &Cluster, namespace: &str) -> Self {
        let query =
            WatchQuery::new("v1", "Secret", namespace).labelled(&format!("{LABEL}={FORMAT}"));
        let reflector = Reflector::start(hub, query, |_, _| {});
        let secrets = Secrets {
            hub: hub.clone(),
            namespace: namespace.into(),
            reflector,
        };
        let swept = secrets.clone();
        let sweeper = tokio::spawn(async move {
            loop {
                sleep(SWEEP_INTERVAL).await;
                swept.sweep(None).await;
            }
        });
        Self {
            secrets,
            _sweeper: AbortOnDropHandle::new(sweeper),
        }
    }

    /// Fails while a logout could have been missed.
    pub async fn ready(&self) -> Result<(), tandem_sync::Error> {
        self.secrets.reflector.ready().await
    }

    pub async fn create(
        &self,
        holder: Holder,
        started_at: i64,
        expires_at: i64,
    ) -> Result<SessionCookie, Error> {
        let cookie = SessionCookie::new(expires_at);
        let key = cookie.key();
        let name = secret_name(&key);
        let session = StoredSession {
            digest: key.digest.clone(),
            holder,
            started_at,
            expires_at,
        };
        let text = json!(session).to_string();
        if text.len() > MAX_SESSION_BYTES {
            return Err(Rejection::TooManyGroups.into());
        }
        let secret = Object(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": LABEL,
            "immutable": true,
            "metadata": {
                "namespace": self.secrets.namespace,
                "name": name,
                "labels": {LABEL: FORMAT},
            },
            "stringData": {ENTRY: text},
        }));
        let created = self.secrets.hub.create(&kind(), &secret, write()).await;
        created.map_err(Error::CreateSession)?;
        self.secrets
            .wait_until(&key, Presence::Present, WATCH_TIMEOUT)
            .await;
        self.secrets.sweep(Some(&name)).await;
        Ok(cookie)
    }

    pub async fn find(&self, key: &SessionKey) -> Result<StoredSession, EndReason> {
        if key.expires_at <= now() {
            return Err(EndReason::Expired);
        }
        self.secrets
            .wait_until(key, Presence::Present, WATCH_LAG)
            .await;
        let secret = self.secrets.get(key).ok_or(EndReason::Ended)?;
        let stored = read(&secret)
            .filter(|stored| stored.digest == key.digest)
            .ok_or(EndReason::Ended)?;
        match secret.annotation(ENDED) {
            Some(reason) => Err(EndReason::parse(reason).unwrap_or(EndReason::Ended)),
            None => Ok(stored),
        }
    }

    /// Keeps a session ended even if the cause is undone, since its holder can no longer log out of
    /// it.
    pub async fn mark_ended(&self, key: &SessionKey, reason: EndReason) {
        let Secrets { hub, namespace, .. } = &self.secrets;
        let name = secret_name(key);
        let patch = json!({"metadata": {"annotations": {ENDED: reason.as_str()}}});
        let patched = hub
            .patch(&kind(), namespace, &name, Patch::Merge(&patch), write())
            .await;
        if let Err(error) = patched {
            warn!(%error, "cannot mark a console session as ended");
        }
    }

    pub async fn delete(&self, key: &SessionKey) -> Result<(), Error> {
        let Some(secret) = self.secrets.get(key) else {
            return Ok(());
        };
        self.secrets
            .delete(&secret)
            .await
            .map_err(Error::DeleteSession)?;
        self.secrets
            .wait_until(key, Presence::Absent, WATCH_TIMEOUT)
            .await;
        Ok(())
    }
}

impl Secrets {
    /// A session's Secret, as the watch has it.
    fn get(&self, key: &SessionKey) -> Option<Arc<Object>> {
        self.reflector.get(&self.namespace, &secret_name(key))
    }

    async fn delete(&self, secret: &Object) -> Result<(), tandem_sync::Error> {
        self.hub
            .delete(&kind(), secret, Propagation::Background)
            .await?;
        Ok(())
    }

    /// Waits for the watch to show a session or to drop it, and gives up silently after `limit`.
    async fn wait_until(&self, key: &SessionKey, wanted: Presence, limit: Duration) {
        let mut reflector = self.reflector.clone();
        let presence = || match self.get(key) {
            Some(_) => Presence::Present,
            None => Presence::Absent,
        };
        let reached = async {
            while presence() != wanted {
                reflector.changed().await;
            }
        };
        timeout(limit, reached).await.ok();
    }

    /// Deletes expired and surplus sessions. The Secret named `newest` is kept, even if other
    /// sessions started in the same second.
    async fn sweep(&self, newest: Option<&str>) {
        let mut secrets = self.reflector.all();
        secrets.sort_by_key(|secret| Some(secret.name()) != newest);
        let sessions: Vec<_> = secrets.iter().map(|secret| read(secret)).collect();
        for index in sessions_to_delete(&sessions, now()) {
            if let Err(error) = self.delete(&secrets[index]).await {
                warn!(%error, "cannot delete an old console session");
                return;
            }
        }
    }
}

/// The positions of the sessions that are unreadable, have expired, or are too many. Among equals,
/// the first stays.
fn sessions_to_delete(sessions: &[Option<StoredSession>], now: i64) -> Vec<usize> {
    let mut order: Vec<_> = (0..sessions.len()).collect();
    order.sort_by_key(|&index| Reverse(sessions[index].as_ref().map(|session| session.started_at)));
    let mut kept = 0;
    let mut kept_by_holder = HashMap::new();
    let mut to_delete = Vec::new();
    for index in order {
        let session = match &sessions[index] {
            Some(session) if session.expires_at > now => session,
            _ => {
                to_delete.push(index);
                continue;
            }
        };
        let kept_of_holder = kept_by_holder.entry(session.holder.id()).or_insert(0);
        if *kept_of_holder < MAX_SESSIONS_PER_HOLDER && kept < MAX_SESSIONS {
            *kept_of_holder += 1;
            kept += 1;
        } else {
            to_delete.push(index);
        }
    }
    to_delete
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session(holder: usize, started_at: usize) -> Option<StoredSession> {
        let holder = Holder::Token {
            secret: holder.to_string(),
            digest: String::new(),
        };
        Some(StoredSession {
            digest: String::new(),
            holder,
            started_at: started_at as i64,
            expires_at: 9000,
        })
    }

    #[test]
    fn expired_and_unreadable_sessions_are_deleted_and_then_the_oldest() {
        assert_eq!(sessions_to_delete(&[session(1, 1), None], 8999), [1]);
        assert_eq!(sessions_to_delete(&[session(1, 1)], 9000), [0]);
        let mut flood = vec![session(1, 0)];
        flood.extend((1..=MAX_SESSIONS_PER_HOLDER + 2).map(|start| session(2, start)));
        assert_eq!(
            sessions_to_delete(&flood, 0),
            [2, 1],
            "one holder's logins end only their own sessions"
        );
        let crowd: Vec<_> = (0..=MAX_SESSIONS)
            .map(|number| session(number, number))
            .collect();
        assert_eq!(sessions_to_delete(&crowd, 0), [0]);
    }

    #[test]
    fn format_1_is_read() {
        let person = json!({"name": "ada", "ids": ["7"], "groups": [], "expiresAt": 2});
        for holder in [
            json!({"token": {"secret": "token-1", "digest": "b"}}),
            json!({"person": {"settings": "c", "person": person}}),
        ] {
            let text = json!({"digest": "a", "holder": holder, "startedAt": 1, "expiresAt": 2});
            let secret = Object(json!({"kind": "Secret", "stringData": {ENTRY: text.to_string()}}));
            assert_eq!(json!(read(&secret)), text);
        }
    }
}
