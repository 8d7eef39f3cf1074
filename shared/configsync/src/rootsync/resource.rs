//! A whole RootSync, read once into typed values.

use k8s_openapi::api::core::v1::ObjectReference;
use tandem_manifest::{Object, ObjectId};
use tandem_service::events;

use super::{Config, Requests, Status};

/// Keeps a deleted RootSync until its objects have been released or deleted.
pub const FINALIZER: &str = "configsync.gke.io/reconciler";
/// Annotation: `Foreground` deletes the managed objects together with the RootSync.
pub const DELETION_POLICY: &str = "configsync.gke.io/deletion-propagation-policy";

/// A RootSync as the API server stores it.
pub struct RootSync {
    pub id: ObjectId,
    pub uid: String,
    pub resource_version: String,
    pub created_at: String,
    pub finalizers: Vec<String>,
    pub deletion_policy: DeletionPolicy,
    pub settings: Settings,
    pub status: Status,
}

/// The part of a RootSync that its worker reacts to. A write of the status does not change it.
#[derive(Clone, PartialEq)]
pub struct Settings {
    /// The RootSync, as its Events name it.
    pub reference: ObjectReference,
    pub generation: i64,
    pub config: Config,
    pub requests: Requests,
    pub has_finalizer: bool,
    /// Set once the RootSync's deletion has begun.
    pub deletion: Option<DeletionPolicy>,
}

/// What happens to the managed objects when their RootSync is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionPolicy {
    /// They stay, and lose their ownership labels and annotations.
    Orphan,
    /// They are deleted first, except those that hold data and do not allow deletion.
    Foreground,
}

impl RootSync {
    /// Never fails. An invalid `spec` is reported in [`Config::source`], and any other malformed
    /// field reads as absent.
    pub fn of(object: &Object) -> Self {
        let finalizers: Vec<String> = object
            .list("/metadata/finalizers")
            .iter()
            .filter_map(|finalizer| finalizer.as_str())
            .map(String::from)
            .collect();
        let deletion_policy = match object.annotation(DELETION_POLICY) {
            Some("Foreground") => DeletionPolicy::Foreground,
            _ => DeletionPolicy::Orphan,
        };
        let settings = Settings {
            reference: events::reference(object),
            generation: object.0["metadata"]["generation"]
                .as_i64()
                .unwrap_or_default(),
            config: Config::of(object),
            requests: Requests::of(object),
            has_finalizer: finalizers.iter().any(|finalizer| finalizer == FINALIZER),
            deletion: object.is_terminating().then_some(deletion_policy),
        };
        Self {
            id: object.id(),
            uid: object.uid().into(),
            resource_version: object.resource_version().into(),
            created_at: object.text("/metadata/creationTimestamp").into(),
            finalizers,
            deletion_policy,
            settings,
            status: Status::of(object),
        }
    }

    pub fn name(&self) -> &str {
        &self.id.name
    }
}

impl Settings {
    /// Whether the RootSync's deletion has begun.
    pub fn is_deleting(&self) -> bool {
        self.deletion.is_some()
    }
}
