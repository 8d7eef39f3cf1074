//! An audit record, as the log, the history and the sink get it.

use std::fmt;

use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use serde::{Deserialize, Serialize};
use tandem_manifest::{
    Object, ObjectId, api_group, kinds, printable,
    redact::{address, known},
    truncate,
};
use tandem_service::events;
use tandem_sync::Kind;

/// The version of a record's format.
pub(crate) const VERSION: u32 = 1;
/// How many objects a record lists.
pub(crate) const OBJECTS_LISTED: usize = 25;
const REVISIONS_LISTED: usize = 10;
const LONGEST_MESSAGE: usize = 1000;
const LONGEST_NAME: usize = 320;

/// One thing that was done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The version of this format.
    pub version: u32,
    /// The same in every copy of this record, and in no other record.
    pub id: String,
    /// When the engine did it, or learned of it.
    pub time: Timestamp,
    /// `engine-root` or `engine-tenant`.
    pub engine: String,
    /// The cluster's name, if the engine knows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// What was done.
    pub action: Action,
    /// Who did it.
    pub actor: Actor,
    /// Whose history the record is in.
    pub resource: Resource,
    /// What it was done to.
    #[serde(flatten)]
    pub details: Details,
}

/// What was done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Action {
    /// A revision was applied
    CommitApplied,
    /// The revision that was running was applied again
    CommitReapplied,
    /// Some objects were changed, but the sync did not finish
    CommitPartlyApplied,
    /// An Application was rolled back
    RolledBack,
    /// A change to a managed object was undone
    DriftReverted,
    /// Deletions began to wait for approval
    DeletionHeld,
    /// Held deletions were approved
    DeletionApproved,
    /// A pause began, or its end was changed
    Paused,
    /// A pause ended
    Resumed,
    /// A project role's token was issued
    TokenCreated,
    /// A token was revoked
    TokenRevoked,
    /// A running sync was told to stop, through the API
    SyncTerminated,
    /// An Application was deleted, through the API
    ApplicationDeleted,
    /// A deleted RootSync or RepoSync has deleted or released its objects
    SyncFinalized,
    /// An action was run on a Rollout, through the API
    RolloutActionRun,
    /// Records were dropped before the sink got them; only the sink gets this
    #[value(hide = true)]
    RecordsLost,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Who did something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// Where the name comes from.
    pub r#type: ActorType,
    /// Empty for [`ActorType::Unknown`].
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Whether the API server or the engine vouches for the name.
    pub verified: bool,
}

/// Where an actor's name comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ActorType {
    /// The engine, following Git or its own timers.
    Engine,
    /// A user name of the API server's.
    KubernetesUser,
    /// A caller of the tenant engine's API or console.
    ApiUser,
    /// An operation's `initiatedBy`, which its author may choose.
    InitiatedBy,
    /// The field managers of a change, which their clients may choose.
    FieldManager,
    /// Nothing names the actor.
    Unknown,
}

impl Actor {
    /// The engine. The recorder fills in its name.
    pub fn engine() -> Self {
        Self::verified(ActorType::Engine, "")
    }

    /// An actor whom nothing names.
    pub fn unknown() -> Self {
        Self::unverified(ActorType::Unknown, "")
    }

    /// An actor whom this process has authenticated.
    pub fn verified(r#type: ActorType, name: &str) -> Self {
        Self {
            r#type,
            name: name.into(),
            verified: true,
        }
    }

    /// A name that nobody vouches for. An empty one gives an unknown actor.
    pub fn unverified(r#type: ActorType, name: &str) -> Self {
        Self {
            r#type: if name.is_empty() {
                ActorType::Unknown
            } else {
                r#type
            },
            name: name.into(),
            verified: false,
        }
    }
}

/// What qualifies a name comes before it, where no choice of name can imitate or hide it.
impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.r#type {
            ActorType::Unknown => f.write_str("unknown"),
            ActorType::FieldManager => write!(f, "(unverified field manager) {name}"),
            _ if !self.verified => write!(f, "(unverified) {name}"),
            ActorType::ApiUser => write!(f, "(API) {name}"),
            _ => f.write_str(name),
        }
    }
}

/// The RootSync, Application or other resource that a record is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    /// Its `apiVersion`.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Tells it from an earlier one of the same name; empty if that is not known.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// The AppProject that it belongs to, if any.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub project: String,
}

impl Resource {
    /// Names an object. `project` may be empty.
    pub fn of(object: &Object, project: &str) -> Self {
        Self {
            project: clean(project, LONGEST_NAME),
            ..Self::from(&events::reference(object))
        }
    }

    pub(crate) fn id(&self) -> ObjectId {
        let group = api_group(&self.api_version);
        ObjectId::new(group, &self.kind, &self.namespace, &self.name)
    }

    pub(crate) fn api_kind(&self) -> Kind {
        Kind::namespaced(&self.api_version, &self.kind, &kinds::plural(&self.kind))
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version.clone()),
            kind: Some(self.kind.clone()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()).filter(|uid| !uid.is_empty()),
            ..ObjectReference::default()
        }
    }
}

impl From<&ObjectReference> for Resource {
    fn from(reference: &ObjectReference) -> Self {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        Self {
            api_version: text(&reference.api_version),
            kind: text(&reference.kind),
            namespace: text(&reference.namespace),
            name: text(&reference.name),
            uid: text(&reference.uid),
            project: String::new(),
        }
    }
}

/// What an action was done to. Each action uses only some of the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    /// One line for people.
    pub message: String,
    /// One for each source.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<Revision>,
    /// How many objects were affected, which may be more than are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_count: Option<usize>,
    /// The first of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<AffectedObject>,
    /// Links held deletions to their approval.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub approval: String,
    /// When a pause ends or a token expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// A token's role.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub role: String,
    /// A token's name within its role, which is no secret.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub token_id: String,
}

/// What was applied from one source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revision {
    /// The address of the repository or registry.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source: String,
    /// A commit, a chart's version or an image's digest.
    pub revision: String,
}

/// An object that an action has affected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AffectedObject {
    /// The object.
    #[serde(flatten)]
    pub id: ObjectId,
    /// What was done to it, such as `created` or `pruned`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub change: String,
}

/// Redacts and bounds text that users may have chosen.
fn clean(text: &str, limit: usize) -> String {
    let redacted = known::for_viewers().text(text);
    truncate(printable(&redacted).into_owned(), limit)
}

impl Record {
    /// The record without credentials or control characters, and of a bounded size.
    pub(crate) fn cleaned(mut self) -> Self {
        let details = &mut self.details;
        details.message = clean(&details.message, LONGEST_MESSAGE);
        details.revisions.truncate(REVISIONS_LISTED);
        details.objects.truncate(OBJECTS_LISTED);
        let mut names = vec![
            &mut self.actor.name,
            &mut details.approval,
            &mut details.role,
            &mut details.token_id,
        ];
        for Revision { source, revision } in &mut details.revisions {
            // An image's digest is its revision, and what precedes it is no login.
            let (name, _) = source.rsplit_once("@sha256:").unwrap_or((source, ""));
            *source = address(name);
            names.extend([source, revision]);
        }
        for AffectedObject { id, change } in &mut details.objects {
            names.extend([
                &mut id.group,
                &mut id.kind,
                &mut id.namespace,
                &mut id.name,
                change,
            ]);
        }
        for name in names {
            *name = clean(name, LONGEST_NAME);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_holds_no_credential_or_control_character_and_is_bounded() {
        let object = json!({"kind": "ConfigMap", "name": "n".repeat(5000)});
        let record: Record = serde_json::from_value(json!({
            "version": 1,
            "id": "1",
            "time": "2026-03-02T09:14:07Z",
            "engine": "engine-tenant",
            "action": "CommitApplied",
            "actor": {"type": "InitiatedBy", "name": "ada\n\u{1b}[2J", "verified": false},
            "resource": {},
            "message": "cannot fetch https://ada:hunter2@git.example.com/a.git",
            "revisions": [{"source": "https://hunter2@git.example.com/a.git?sig=hunter2"}],
            "objects": vec![object; 500],
        }))
        .unwrap();
        let record = record.cleaned();
        let text = json!(record).to_string();
        assert!(!text.contains("hunter2") && text.len() < 12_000, "{text}");
        assert_eq!(record.actor.to_string(), r"(unverified) ada\n\u{1b}[2J");
        assert_eq!(
            record.details.revisions[0].source,
            "https://git.example.com/a.git"
        );
    }
}
