//! Carries a requester's name to the controller, in an *actor annotation* beside the request.
//!
//! ```text
//! tandem.gitops/paused-until: 2026-03-02T10:00:00Z
//! tandem.gitops/paused-until.actor: request=5d0b…&nonce=7a4c… ana@example.com
//! ```
//!
//! The admission policy [`POLICY`] admits the annotation only if what follows its first space is
//! the writer's user name, and only in the write that makes the request. `request` is a digest of
//! the request and of its object's UID, so the annotation says nothing about any other. `nonce`
//! lets the history credit it once, even if someone else makes the same request later.

use serde::Serialize;
use serde_json::{Value, json};
use tandem_manifest::{Digest, Object};
use tandem_sync::{Cluster, Error, Kind, Patch, Write};
use url::form_urlencoded;

use crate::record::{Actor, ActorType, Resource};

/// The policy in the platform repository's `guard/audit.yaml`.
const POLICY: &str = "tandem-guard-audit";
const FIELD_MANAGER: &str = "tandem-audit";
const FOR_ENGINE: &str = "engine";
const FOR_API_USER: &str = "api:";

/// The key of the actor annotation of the request that `key` names.
pub fn actor_key(key: &str) -> String {
    format!("{key}.actor")
}

/// What the API server calls whoever `cluster` connects as.
pub async fn username(cluster: &Cluster) -> Result<String, Error> {
    let kind = Kind {
        namespaced: false,
        ..Kind::namespaced(
            "authentication.k8s.io/v1",
            "SelfSubjectReview",
            "selfsubjectreviews",
        )
    };
    let review = Object(json!({"apiVersion": kind.api_version, "kind": kind.kind}));
    let write = Write::by(FIELD_MANAGER);
    let response = cluster.create(&kind, &review, write).await?;
    Ok(response.text("/status/userInfo/username").into())
}

fn digest(key: &str, uid: &str, request: &impl Serialize) -> String {
    Digest::of(&(key, uid, json!(request))).to_string()
}

/// Who writes a request, and for whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requester {
    username: String,
    /// Believed only if `username` is the engine's.
    on_behalf_of: Option<String>,
}

impl Requester {
    /// A user of the API server, acting for themselves.
    pub fn user(username: String) -> Self {
        Self {
            username,
            on_behalf_of: None,
        }
    }

    /// The engine's account, acting for a caller whom it has authenticated, or else for itself.
    pub(crate) fn engine(username: String, api_user: Option<&str>) -> Self {
        let on_behalf_of = match api_user {
            Some(name) => format!("{FOR_API_USER}{name}"),
            None => FOR_ENGINE.into(),
        };
        Self {
            username,
            on_behalf_of: Some(on_behalf_of),
        }
    }

    /// What the API server calls the writer.
    pub fn username(&self) -> &str {
        &self.username
    }

    /// The value of the actor annotation for the request `key` on the object with this `uid`.
    pub fn actor_annotation(&self, key: &str, uid: &str, request: &impl Serialize) -> String {
        let mut fields = form_urlencoded::Serializer::new(String::new());
        fields.append_pair("request", &digest(key, uid, request));
        fields.append_pair("nonce", &format!("{:016x}", fastrand::u64(..)));
        if let Some(name) = &self.on_behalf_of {
            fields.append_pair("for", name);
        }
        format!("{} {}", fields.finish(), self.username)
    }

    /// The annotations of a merge patch that sets `key` on `object`, or removes it, and names the
    /// requester if that is a change.
    pub fn annotations(&self, object: &Object, key: &str, value: Option<&str>) -> Value {
        let mut annotations = json!({key: value});
        if object.annotation(key) != value {
            annotations[actor_key(key)] = self.actor_annotation(key, object.uid(), &value).into();
        }
        annotations
    }

    /// Whether the actor depends on the engine's own user name.
    pub(crate) fn acts_for_another(&self) -> bool {
        self.on_behalf_of.is_some()
    }

    pub(crate) fn actor(&self, engine_username: Option<&str>, verified: bool) -> Actor {
        let is_engine = engine_username == Some(&self.username);
        let on_behalf_of = self.on_behalf_of.as_deref().filter(|_| is_engine);
        let (r#type, name) = match on_behalf_of.map(|name| name.strip_prefix(FOR_API_USER)) {
            Some(Some(api_user)) => (ActorType::ApiUser, api_user),
            Some(None) => (ActorType::Engine, ""),
            None => (ActorType::KubernetesUser, self.username.as_str()),
        };
        Actor {
            r#type,
            name: name.into(),
            verified,
        }
    }
}

/// What an object's actor annotation says about one request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attribution {
    pub(crate) key: String,
    /// A digest of the annotation, or empty if there is none.
    pub(crate) fingerprint: String,
    /// `None` unless the annotation describes this request.
    pub(crate) requester: Option<Requester>,
}

impl Attribution {
    /// For the request that the annotation `key` makes, by its value or by its absence.
    pub fn of_annotation(object: &Object, key: &str) -> Self {
        Self::of(object, key, object.uid(), &object.annotation(key))
    }

    /// For any request. The arguments are those of [`Requester::actor_annotation`].
    pub fn of(object: &Object, key: &str, uid: &str, request: &impl Serialize) -> Self {
        let Some(annotation) = object.annotation(&actor_key(key)) else {
            return Self::default();
        };
        let (fields, username) = annotation.split_once(' ').unwrap_or_default();
        let field = |wanted: &str| {
            form_urlencoded::parse(fields.as_bytes())
                .find(|(name, _)| name == wanted)
                .map(|(_, value)| value.into_owned())
        };
        let describes_request = field("request") == Some(digest(key, uid, request));
        Self {
            key: key.into(),
            fingerprint: Digest::of(&annotation).to_string(),
            requester: (describes_request && !username.is_empty()).then(|| Requester {
                username: username.into(),
                on_behalf_of: field("for"),
            }),
        }
    }

    /// Whether the annotation describes the request.
    pub fn names_requester(&self) -> bool {
        self.requester.is_some()
    }
}

/// A request whose actor annotation no other policy of the guard keeps the engine from writing,
/// even on a resource that root owns. The server reports only one refusal.
fn probed_request(kind: &Kind) -> &'static str {
    match kind.group() {
        "configsync.gke.io" => "tandem.gitops/sync-requested",
        _ => "tenant.tandem.gitops/probe",
    }
}

/// Whether [`POLICY`] is in force for a resource. The tenant engine may not read policies, and one
/// that exists may not be bound, so this tries a false name in a dry run. It fails only if the API
/// server has given no answer.
pub(crate) async fn is_enforced(cluster: &Cluster, resource: &Resource) -> Result<bool, Error> {
    let kind = resource.api_kind();
    let key = actor_key(probed_request(&kind));
    let patch = json!({"metadata": {"annotations": {key: "probe nobody"}}});
    let write = Write {
        dry_run: true,
        ..Write::by(FIELD_MANAGER)
    };
    let Resource {
        namespace, name, ..
    } = resource;
    match cluster
        .patch(&kind, namespace, name, Patch::Merge(&patch), write)
        .await
    {
        // The server names a policy that refuses nowhere but in its message.
        Err(Error::Refused {
            status: 403,
            message,
        }) => Ok(message.contains(&format!("ValidatingAdmissionPolicy '{POLICY}'"))),
        Err(error @ Error::Unreachable(_)) => Err(error),
        Ok(_) | Err(_) => Ok(false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "tandem.gitops/paused";

    fn object(uid: &str, annotations: Value) -> Object {
        Object(json!({"metadata": {"uid": uid, "annotations": annotations}}))
    }

    fn requested_by(requester: &Requester) -> Value {
        requester.annotations(&object("1", json!({})), KEY, Some("true"))
    }

    #[test]
    fn an_actor_annotation_describes_one_value_on_one_object() {
        let ana = Requester::user("Ana Lee".into());
        let annotations = requested_by(&ana);
        let mut other_value = annotations.clone();
        other_value[KEY] = "false".into();
        let removed = json!({actor_key(KEY): annotations[actor_key(KEY)]});
        for (object, expected) in [
            (object("1", annotations.clone()), Some(&ana)),
            (object("2", annotations.clone()), None),
            (object("1", other_value), None),
            (object("1", removed), None),
            (object("1", json!({KEY: "true", actor_key(KEY): "x"})), None),
        ] {
            let attribution = Attribution::of_annotation(&object, KEY);
            assert_eq!(attribution.requester.as_ref(), expected, "{object:?}");
        }
        let unchanged = ana.annotations(&object("1", annotations), KEY, Some("true"));
        assert_eq!(unchanged, json!({KEY: "true"}));
    }

    #[test]
    fn only_the_engine_speaks_for_another() {
        for (writer, api_user, r#type, name) in [
            ("engine", Some("a b&for=c"), ActorType::ApiUser, "a b&for=c"),
            ("engine", None, ActorType::Engine, ""),
            ("eve", Some("ana"), ActorType::KubernetesUser, "eve"),
            ("eve", None, ActorType::KubernetesUser, "eve"),
        ] {
            let annotations = requested_by(&Requester::engine(writer.into(), api_user));
            let attribution = Attribution::of_annotation(&object("1", annotations), KEY);
            let actor = attribution.requester.unwrap().actor(Some("engine"), true);
            assert_eq!(actor, Actor::verified(r#type, name));
        }
    }
}
