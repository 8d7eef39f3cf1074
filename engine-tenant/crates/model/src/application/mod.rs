//! The Application resource. Each Application is parsed separately and part by part, so a malformed
//! one affects no other and can still be given a status.

pub mod credentials;
pub mod finalizers;
pub mod operation;
pub mod outline;
pub mod overview;
pub mod request;
pub mod reviewed;
pub mod spec;
pub mod status;

mod explanation;
mod history;
mod parse;
mod state;
mod wait;

#[cfg(test)]
mod tests;

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use tandem_manifest::{Object, ObjectId, Owner, Problem};

use self::{
    operation::Operation,
    outline::AppOutline,
    overview::Overview,
    parse::{OPERATION, SPEC},
    spec::Spec,
    status::{Status, StoredSources},
};
use crate::{lenient, resource::impl_resource, schema};

/// Annotation: `normal` or `hard` requests a refresh of the sources. It is removed once that is
/// done.
pub const REFRESH: &str = "argocd.argoproj.io/refresh";
/// The prefix of a [`REFRESH`] value that a webhook sets. Each push has a unique value.
pub const PUSH: &str = "push-";
/// Annotation: the time at which someone approved the deletions that require confirmation.
pub const DELETION_APPROVED: &str = "argocd.argoproj.io/deletion-approved";
/// Annotation: the `approval` of the held deletions that may go ahead. It is removed once it has
/// been read. The guard lets the engine write this domain on an Application that root owns.
pub const APPROVED: &str = "tenant.tandem.gitops/approved-deletion";
/// Names the `operation` field as a request. Only its actor annotation, which says who has written
/// the field, has this in its key.
pub const OPERATION_REQUEST: &str = "tenant.tandem.gitops/operation";
/// The annotations that say who has written `operation` and [`APPROVED`].
pub const ACTOR_ANNOTATIONS: [&str; 2] = [
    "tenant.tandem.gitops/operation.actor",
    "tenant.tandem.gitops/approved-deletion.actor",
];
/// Annotation: whoever sets it expects nothing to be deployed, so it must not be ignored.
pub const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
/// Annotation: how long each wait of an operation may last, in place of `--wait-timeout`.
pub const WAIT_TIMEOUT: &str = "tandem.gitops/wait-timeout";

/// One version of an Application. Each part is parsed on first use, and only once.
///
/// The `raw_` accessors give a part as JSON. They are for digests, for telling whether the part has
/// changed, and for printing it.
#[derive(Clone)]
pub struct Application {
    object: Arc<Object>,
    parsed: Parsed,
}

/// The parts are boxed, so that one that is never read takes no room.
#[derive(Clone, Default)]
struct Parsed {
    outline: OnceLock<Box<AppOutline>>,
    spec: OnceLock<Result<Box<Spec>, Vec<Problem>>>,
    operation: OnceLock<Result<Box<Operation>, Vec<Problem>>>,
    overview: OnceLock<Box<Overview>>,
    status: OnceLock<Box<Status>>,
    stored_sources: OnceLock<Vec<StoredSources>>,
}

impl_resource!(Application);

impl Application {
    /// The parts of the spec that can be read even if it is invalid.
    pub fn outline(&self) -> &AppOutline {
        self.parsed
            .outline
            .get_or_init(|| Box::new(AppOutline::read(self.raw_spec())))
    }

    /// The name of its project, even if the rest of the spec is invalid.
    pub fn project(&self) -> &str {
        &self.outline().project
    }

    /// The spec, or everything in it that is malformed, unknown or unsupported.
    pub fn spec(&self) -> Result<&Spec, &[Problem]> {
        let spec = self
            .parsed
            .spec
            .get_or_init(|| parse::spec(self.raw_spec()).map(Box::new));
        spec.as_deref().map_err(Vec::as_slice)
    }

    /// Whether an operation is requested, valid or not.
    pub fn has_operation(&self) -> bool {
        !self.raw_operation().is_null()
    }

    /// The requested operation, if there is one, or what is wrong with it.
    pub fn operation(&self) -> Option<Result<&Operation, &[Problem]>> {
        if !self.has_operation() {
            return None;
        }
        let operation = self
            .parsed
            .operation
            .get_or_init(|| parse::operation(self.raw_operation()).map(Box::new));
        Some(operation.as_deref().map_err(Vec::as_slice))
    }

    /// The user who requested the operation, even if it is invalid; empty if it names none.
    pub fn operation_requester(&self) -> &str {
        self.raw_operation()["initiatedBy"]["username"]
            .as_str()
            .unwrap_or_default()
    }

    /// The few status fields that lists need. Prefer it when reading every Application.
    pub fn overview(&self) -> &Overview {
        self.parsed
            .overview
            .get_or_init(|| Box::new(Overview::read(self.raw_status())))
    }

    /// The whole status. Anyone who may patch the Application can write there, so a field that
    /// cannot be read is dropped and the others are kept.
    pub fn status(&self) -> &Status {
        self.parsed
            .status
            .get_or_init(|| Box::new(parse::status(self)))
    }

    /// The status for a caller that keeps a copy of its own. This leaves no second copy in memory.
    pub fn to_status(&self) -> Status {
        match self.parsed.status.get() {
            Some(status) => Status::clone(status),
            None => parse::status(self),
        }
    }

    /// The objects that the status lists, even those whose entries are otherwise unreadable. They
    /// are not kept in memory.
    pub fn listed_objects(&self) -> impl Iterator<Item = ObjectId> {
        lenient::items(&self.raw_status()["resources"])
            .iter()
            .map(parse::object_id)
    }

    /// The sources of each entry of the history, oldest first. Unlike [`Self::status`], this puts
    /// no credentials back.
    pub fn stored_sources(&self) -> &[StoredSources] {
        let parse = || {
            self.raw_history()
                .iter()
                .map(parse::stored_sources)
                .collect()
        };
        self.parsed.stored_sources.get_or_init(parse)
    }

    /// The object with another `operation`, to replace the stored one.
    pub fn with_operation(&self, operation: &Operation) -> Object {
        let mut object = self.object().clone();
        object.0["operation"] = json!(operation);
        object
    }

    /// `spec` as JSON.
    pub fn raw_spec(&self) -> &Value {
        &self.object.0["spec"]
    }

    /// `operation` as JSON; null if there is none.
    pub fn raw_operation(&self) -> &Value {
        &self.object.0["operation"]
    }

    /// `status` as JSON; null if there is none.
    pub fn raw_status(&self) -> &Value {
        &self.object.0["status"]
    }

    /// The entries of `status.history` as JSON.
    pub fn raw_history(&self) -> &[Value] {
        lenient::items(&self.raw_status()["history"])
    }
}

/// An Application's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AppKey {
    /// The Application's own namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl AppKey {
    /// The key of an Application object.
    pub fn of(object: &Object) -> Self {
        Self {
            namespace: object.namespace().into(),
            name: object.name().into(),
        }
    }

    /// The key of `owner`, if that is an Application.
    pub fn of_owner(owner: &Owner, engine_namespace: &str) -> Option<Self> {
        let Owner::App(name) = owner else { return None };
        let (namespace, name) = name.split_once('_').unwrap_or((engine_namespace, name));
        Some(Self {
            namespace: namespace.into(),
            name: name.into(),
        })
    }

    /// The name that commands use: its name, with its namespace unless that is the engine's.
    pub fn short(&self, engine_namespace: &str) -> String {
        if self.namespace == engine_namespace {
            self.name.clone()
        } else {
            self.to_string()
        }
    }

    /// The owner that the Application's objects name in their tracking annotation.
    pub fn owner(&self, engine_namespace: &str) -> Owner {
        if self.namespace == engine_namespace {
            Owner::App(self.name.clone())
        } else {
            Owner::App(format!("{}_{}", self.namespace, self.name))
        }
    }
}

impl fmt::Display for AppKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The Application CRD. As in Argo CD it has no status subresource, and `operation` is a top-level
/// field beside `spec`.
pub fn crd() -> CustomResourceDefinition {
    let status = json!({
        "type": "object",
        "description": "The observed state and the result of the last operation.",
        "x-kubernetes-preserve-unknown-fields": true,
    });
    let columns = json!([
        {"name": "Sync Status", "type": "string", "jsonPath": ".status.sync.status"},
        {"name": "Health Status", "type": "string", "jsonPath": ".status.health.status"},
        {"name": "Revision", "type": "string", "jsonPath": ".status.sync.revision", "priority": 10},
        {"name": "Project", "type": "string", "jsonPath": ".spec.project", "priority": 10},
    ]);
    schema::crd(
        "Application",
        &["app", "apps"],
        json!({"spec": *SPEC, "operation": *OPERATION, "status": status}),
        columns,
    )
}
