//! Records each token that is issued or revoked.
//!
//! A command with a kubeconfig does both without the engine, and so may `kubectl`. So the leader
//! takes them from the tokens' Secrets, whoever has written those.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tandem_audit::{
    Action, Actor, ActorType, Attribution, NewRecord, Recorder, Resource, Trail, actor_key,
};
use tandem_manifest::{Object, ownership::Engine};
use tandem_sync::{
    Cluster, Kind, Patch, Write,
    watch::{Reflector, WatchQuery},
};
use tenant_model::schema::project_kind;
use tokio::{sync::mpsc, time::sleep};
use tracing::warn;

use super::token::{self, ISSUED, REVOKED, Record};

const RETRY: Duration = Duration::from_secs(5);
/// How each token's topic in its project's history begins.
const TOPIC_PREFIX: &str = "token/";

/// A Secret before and after a change.
type Change = (Option<Arc<Object>>, Option<Arc<Object>>);

/// Runs until dropped. The caller must hold the Lease.
pub async fn run(hub: &Cluster, namespace: &str, recorder: &Recorder) -> Infallible {
    let (sender, mut changes) = mpsc::unbounded_channel::<Change>();
    let query = WatchQuery::new("v1", "Secret", namespace).labelled(token::SELECTOR);
    // It is read before the Secrets are, so that a token that it has and they lack is gone.
    let recorded = loop {
        match recorder.topics(&project_kind().kind).await {
            Ok(recorded) => break recorded,
            Err(error) => warn!(%error, "cannot read the audit history of tokens"),
        }
        sleep(RETRY).await;
    };
    let mut secrets = Reflector::start(hub, query, move |before, after| {
        sender.send((before.cloned(), after.cloned())).ok();
    });
    while secrets.ready().await.is_err() {
        secrets.changed().await;
    }

    let listed = secrets.all();
    let existing: HashSet<_> = listed.iter().map(|it| topic(&Record::read(it))).collect();
    let mut known = HashSet::new();
    for (project, topics) in recorded {
        let trail = Trail::new(recorder, project);
        for topic in topics.into_keys().filter(|it| it.starts_with(TOPIC_PREFIX)) {
            if !existing.contains(&topic) {
                observe_revoked(&trail, &topic, Attribution::default());
            }
            known.insert(topic);
        }
    }
    let auditor = Auditor { hub, recorder };
    loop {
        let change = changes.recv().await.expect("the reflector holds a sender");
        auditor.observe(change, &mut known).await;
    }
}

struct Auditor<'a> {
    hub: &'a Cluster,
    recorder: &'a Recorder,
}

impl Auditor<'_> {
    /// `known` has the topics of the valid tokens that have been reported.
    async fn observe(&self, (before, after): Change, known: &mut HashSet<String>) {
        if let Some(before) = before
            && after.as_ref().is_none_or(|it| it.uid() != before.uid())
        {
            self.revoked(&before, known);
        }
        match after {
            Some(secret) if secret.annotation(REVOKED).is_some() => self.revoked(&secret, known),
            Some(secret) => self.issued(&secret, known).await,
            None => {}
        }
    }

    fn trail(&self, secret: &Object, token: &Record) -> Trail {
        let kind = project_kind();
        // No UID: a deleted project's tokens may be revoked after a new one has taken its name.
        let project = Resource {
            api_version: kind.api_version,
            kind: kind.kind,
            namespace: secret.namespace().into(),
            name: token.project.clone(),
            uid: String::new(),
            project: token.project.clone(),
        };
        Trail::new(self.recorder, project)
    }

    async fn issued(&self, secret: &Object, known: &mut HashSet<String>) {
        let token = Record::read(secret);
        let trail = self.trail(secret, &token);
        let topic = topic(&token);
        if known.insert(topic.clone()) {
            let record = issued_record(secret, &token);
            trail.assume(&topic, "");
            trail.observe(&topic, &value(&token), move |_| Some(record.clone()));
        }
        if secret.annotation(&actor_key(ISSUED)).is_some() {
            trail.stored().await;
            self.remove_issuer(secret).await;
        }
    }

    fn revoked(&self, secret: &Object, known: &mut HashSet<String>) {
        let token = Record::read(secret);
        let topic = topic(&token);
        if known.remove(&topic) {
            let trail = self.trail(secret, &token);
            trail.assume(&topic, &value(&token));
            observe_revoked(&trail, &topic, Attribution::of_annotation(secret, REVOKED));
        }
    }

    /// The guard would not let anyone else restore the Secret with the issuer's annotation.
    async fn remove_issuer(&self, secret: &Object) {
        let kind = Kind::namespaced("v1", "Secret", "secrets");
        let patch = json!({"metadata": {
            "uid": secret.uid(),
            "annotations": {actor_key(ISSUED): null},
        }});
        let write = Write::by(Engine::Tenant.field_manager());
        let (namespace, name) = (secret.namespace(), secret.name());
        let patched = self
            .hub
            .patch(&kind, namespace, name, Patch::Merge(&patch), write);
        if let Err(error) = patched.await
            && !error.is_not_found()
        {
            warn!(secret = name, %error, "cannot remove a token's actor annotation");
        }
    }
}

fn topic(token: &Record) -> String {
    format!("{TOPIC_PREFIX}{}", &token.digest()[..16])
}

/// All that is remembered of a token once its Secret is gone. An ID has no space.
fn value(token: &Record) -> String {
    format!("{} {}", token.id, token.role)
}

fn issued_record(secret: &Object, token: &Record) -> NewRecord {
    let message = format!("created the token {} of role {}", token.id, token.role);
    let actor = Actor::unverified(ActorType::InitiatedBy, &token.issued_by);
    let mut record = NewRecord::new(Action::TokenCreated, actor, message);
    record.attribution = Attribution::of(secret, ISSUED, &token.project_uid, &token.digest());
    record.details.role.clone_from(&token.role);
    record.details.token_id.clone_from(&token.id);
    record.details.until = Timestamp::from_second(token.expires_at).ok();
    record
}

fn observe_revoked(trail: &Trail, topic: &str, by: Attribution) {
    trail.observe(topic, "", move |previous| {
        let (id, role) = previous.split_once(' ')?;
        let message = format!("revoked the token {id} of role {role}");
        let mut record = NewRecord::requested(Action::TokenRevoked, by.clone(), message);
        record.details.role = role.into();
        record.details.token_id = id.into();
        Some(record)
    });
}
