//! A whole RootSync or RepoSync, read once into typed values.

use k8s_openapi::api::core::v1::ObjectReference;
use tandem_manifest::{Object, ObjectId, Owner};
use tandem_service::events;
use tandem_sync::Kind;

use super::{
    APPROVED, Config, HeldDeletions, Requests, SYNC_REQUESTED, Status,
    reposync::{self, AllowedRepos},
    role_refs::Permissions,
};

/// Keeps a deleted RootSync until its objects have been released or deleted.
pub const FINALIZER: &str = "configsync.gke.io/reconciler";
/// Annotation: `Foreground` deletes the managed objects together with the RootSync.
pub const DELETION_POLICY: &str = "configsync.gke.io/deletion-propagation-policy";

/// A RootSync or RepoSync as the API server stores it.
pub struct RootSync {
    /// Its identity.
    pub id: ObjectId,
    /// Its UID.
    pub uid: String,
    /// The version that was read.
    pub resource_version: String,
    /// When it was created.
    pub created_at: String,
    /// All its finalizers.
    pub finalizers: Vec<String>,
    /// What its deletion would do to its objects.
    pub deletion_policy: DeletionPolicy,
    /// What its worker reacts to.
    pub settings: Settings,
    /// Its stored status.
    pub status: Status,
}

/// The part of a RootSync that its worker reacts to. A write of the status does not change it.
#[derive(Clone, PartialEq)]
pub struct Settings {
    /// The RootSync, as its Events name it.
    pub reference: ObjectReference,
    /// The owner that its objects' markers name.
    pub owner: Owner,
    /// The spec's generation.
    pub generation: i64,
    /// The spec.
    pub config: Config,
    /// A RepoSync always has [`Permissions::BoundRoles`].
    pub permissions: Permissions,
    /// What a RepoSync may fetch. It does not limit a RootSync.
    pub allowed_repos: AllowedRepos,
    /// What the commands have requested.
    pub requests: Requests,
    /// Whether it has [`FINALIZER`].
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
        let (config, permissions) = if reposync::is_reposync(object) {
            (reposync::config(object), Permissions::BoundRoles)
        } else {
            let config = Config::of(object);
            let permissions = Permissions::of(object, config.source.is_ok());
            (config, permissions)
        };
        let settings = Settings {
            owner: Self::owner_of(object),
            reference: events::reference(object),
            generation: object.0["metadata"]["generation"]
                .as_i64()
                .unwrap_or_default(),
            config,
            permissions,
            allowed_repos: AllowedRepos::of(object),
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

    /// The owner that a RootSync or RepoSync is.
    pub fn owner_of(object: &Object) -> Owner {
        if reposync::is_reposync(object) {
            Owner::repo_sync(object.namespace(), object.name())
        } else {
            Owner::Root(object.name().into())
        }
    }

    /// Its `metadata.name`.
    pub fn name(&self) -> &str {
        &self.id.name
    }
}

impl Settings {
    /// The resource's kind, for API requests.
    pub fn kind(&self) -> Kind {
        match self.owner {
            Owner::Repo(_) => reposync::kind(),
            _ => super::kind(),
        }
    }

    /// The name of a RepoSync's account, which Config Sync reports as `status.reconciler`.
    pub fn repo_sync_account(&self) -> Option<String> {
        let (namespace, name) = self.owner.as_repo_sync()?;
        Some(reposync::account(namespace, name))
    }

    /// The command that retries all that has failed.
    pub fn retry_command(&self) -> String {
        match self.owner.as_repo_sync() {
            Some((namespace, name)) => format!(
                "kubectl -n {namespace} annotate --overwrite reposync {name} \
                 {SYNC_REQUESTED}=$(date +%s)"
            ),
            None => "engine-root sync".into(),
        }
    }

    /// The command that approves exactly these deletions.
    pub fn approval_command(&self, deletions: &HeldDeletions) -> String {
        match self.owner.as_repo_sync() {
            Some((namespace, name)) => format!(
                "kubectl -n {namespace} annotate --overwrite reposync {name} {APPROVED}={}",
                deletions.approval
            ),
            None => deletions.command(),
        }
    }

    /// Whether the RootSync's deletion has begun.
    pub fn is_deleting(&self) -> bool {
        self.deletion.is_some()
    }
}
