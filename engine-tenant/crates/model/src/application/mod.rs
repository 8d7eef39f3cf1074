//! The Application resource. Each one is read by itself, part by part, so a malformed one disturbs
//! no other and can still be given a status.

pub mod credentials;
pub mod finalizers;
pub mod operation;
pub mod request;
pub mod shown;
pub mod spec;
pub mod status;

mod history;
mod state;

use std::{fmt, sync::LazyLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::Deserialize;
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner, Problem, code};

use self::{operation::Operation, spec::Spec, status::Status};
use crate::schema;

/// Annotation: `normal` or `hard` asks the engine to look at the sources now. It is removed once
/// that is done.
pub const REFRESH: &str = "argocd.argoproj.io/refresh";
/// How the value of a refresh that a webhook asks for begins. No two pushes have the same.
pub const PUSH: &str = "push-";
/// Annotation: the time at which someone approved the deletions that ask for confirmation.
pub const DELETION_APPROVED: &str = "argocd.argoproj.io/deletion-approved";
/// Annotation: the `approval` of the held deletions that may go ahead. It is removed once it has
/// been read. The guard lets the engine write this domain on an Application that root owns.
pub const APPROVED: &str = "tenant.tandem.gitops/approved-deletion";
/// Annotation: whoever sets it expects nothing to be deployed, so it cannot be passed over.
pub const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
/// Annotation: how long each wait of an operation may last, in place of `--wait-timeout`.
pub const WAIT_TIMEOUT: &str = "tandem.gitops/wait-timeout";

static SPEC: LazyLock<Value> = LazyLock::new(schema::of::<Spec>);
static OPERATION: LazyLock<Value> = LazyLock::new(schema::of::<Operation>);

/// Names an Application.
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

    /// The Application that is this owner, if one is.
    pub fn of_owner(owner: &Owner, engine_namespace: &str) -> Option<Self> {
        let Owner::App(name) = owner else { return None };
        let (namespace, name) = name.split_once('_').unwrap_or((engine_namespace, name));
        Some(Self {
            namespace: namespace.into(),
            name: name.into(),
        })
    }

    /// What commands call it: its name, with its namespace unless that is the engine's.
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

/// Reads an Application's spec, or names everything in it that is malformed, unknown or
/// unsupported.
pub fn spec(app: &Object) -> Result<Spec, Vec<Problem>> {
    let invalid = |faults: Vec<String>| -> Vec<Problem> {
        faults
            .into_iter()
            .map(|fault| Problem::new(code::INVALID_APPLICATION, fault))
            .collect()
    };
    let spec: Spec = schema::read(&SPEC, "spec", &app.0["spec"]).map_err(invalid)?;
    let server = &spec.destination.server;
    let name = &spec.destination.name;
    let rules = [
        (
            spec.project.is_empty(),
            "spec.project is empty; name an AppProject",
        ),
        (
            spec.source_hydrator.is_some(),
            "spec.sourceHydrator is not supported; use spec.source",
        ),
        (
            spec.source_hydrator.is_none() && spec.from.list().is_empty(),
            "spec needs a source or sources",
        ),
        (
            server.is_empty() && name.is_empty(),
            "spec.destination needs a server or a name",
        ),
        (
            !server.is_empty() && !name.is_empty(),
            "spec.destination has both a server and a name; keep one",
        ),
    ];
    let faults: Vec<_> = rules
        .into_iter()
        .filter(|(broken, _)| *broken)
        .map(|(_, fault)| fault.to_owned())
        .collect();
    if faults.is_empty() {
        Ok(spec)
    } else {
        Err(invalid(faults))
    }
}

/// Reads the value of an Application's `operation` field.
pub fn operation(value: &Value) -> Result<Operation, Vec<Problem>> {
    let invalid = |fault: String| Problem::new(code::INVALID_OPERATION, fault);
    let operation: Operation = schema::read(&OPERATION, "operation", value)
        .map_err(|faults| faults.into_iter().map(invalid).collect::<Vec<_>>())?;
    let fault = if !value["sync"].is_object() {
        "operation.sync is missing; write `sync: {}` to sync everything"
    } else if !operation.sync.manifests.is_empty() {
        "operation.sync.manifests is refused, because it would bypass the project's sourceRepos; \
         commit the manifests"
    } else {
        return Ok(operation);
    };
    Err(vec![invalid(fault.into())])
}

/// Reads an Application's status. Anyone who may patch the Application can write there, so a field
/// that cannot be read is dropped and the others are kept.
pub fn status(app: &Object) -> Status {
    let stored = &*credentials::restored(app);
    Status::deserialize(stored).unwrap_or_else(|_| {
        let mut fields = stored.as_object().cloned().unwrap_or_default();
        fields.retain(|name, value| Status::deserialize(json!({name: value})).is_ok());
        Status::deserialize(Value::Object(fields)).unwrap_or_default()
    })
}

/// The Application CRD. As in Argo CD it has no status subresource, and `operation` stands beside
/// `spec`.
pub fn crd() -> CustomResourceDefinition {
    let status = json!({
        "type": "object",
        "description": "What the engine last found and did.",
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

#[cfg(test)]
mod tests {
    use super::*;

    fn app(patch: Value) -> Object {
        let mut spec = json!({
            "project": "shop",
            "source": {"repoURL": "https://git.example.com/shop.git", "helm": {"valuesObject": {"limits": null}}},
            "destination": {"name": "in-cluster", "namespace": "shop"},
        });
        spec.as_object_mut()
            .unwrap()
            .extend(patch.as_object().unwrap().clone());
        Object(json!({"spec": spec}))
    }

    #[test]
    fn a_bad_spec_names_the_field() {
        for (patch, expected) in [
            (
                json!({"syncPolicy": {"automated": {"prun": true}}}),
                "spec.syncPolicy.automated.prun is not a field",
            ),
            (
                json!({"ignoreDifferences": [{"kind": "A", "paths": []}]}),
                "spec.ignoreDifferences[0].paths is not",
            ),
            (
                json!({"syncPolicy": {"automated": {"prune": "yes"}}}),
                "spec.syncPolicy.automated.prune: invalid type",
            ),
            (json!({"project": null}), "missing field `project`"),
            (json!({"source": null}), "needs a source"),
            (
                json!({"sourceHydrator": {}}),
                "spec.sourceHydrator is not supported",
            ),
            (
                json!({"destination": {"name": "a", "server": "b"}}),
                "both a server and a name",
            ),
            (
                json!({"destination": {"namespace": "a"}}),
                "needs a server or a name",
            ),
        ] {
            let problems = spec(&app(patch)).unwrap_err();
            assert!(problems[0].message.contains(expected), "{problems:?}");
        }
    }

    #[test]
    fn a_null_is_an_absent_field_except_in_a_source() {
        let spec = spec(&app(
            json!({"syncPolicy": {"automated": null, "syncOptions": null}, "info": null}),
        ))
        .unwrap();
        assert_eq!(spec.sync_policy, spec::SyncPolicy::default());
        assert_eq!(
            spec.from.list()[0]["helm"],
            json!({"valuesObject": {"limits": null}})
        );
    }

    #[test]
    fn an_operation_cannot_carry_manifests() {
        assert!(operation(&json!({"sync": {}})).is_ok());
        for (value, expected) in [
            (
                json!({"sync": {"manifests": ["{}"]}}),
                "operation.sync.manifests is refused",
            ),
            (
                json!({"sync": {"dryrun": true}}),
                "operation.sync.dryrun is not a field",
            ),
            (json!({}), "operation.sync is missing"),
        ] {
            assert!(operation(&value).unwrap_err()[0].message.contains(expected));
        }
    }

    #[test]
    fn an_unreadable_status_field_does_not_cost_the_history() {
        let history = json!([{"id": 3, "revision": "abc", "deployedAt": "2026-01-02T03:04:05Z"}]);
        let read = status(&Object(
            json!({"status": {"history": history, "operationState": 7}}),
        ));
        assert_eq!((read.history[0].id, read.operation_state), (3, None));
    }

    #[test]
    fn a_hold_and_a_history_as_first_released_open_and_tell_what_runs() {
        let entry = json!({"id": 3, "revision": "abc", "deployedAt": "2026-01-02T03:04:05Z", "initiatedBy": {}});
        let hold = json!({"goal": {"sources": "1", "settings": "2"}, "revision": "abc"});
        let read = status(&Object(
            json!({"status": {"history": [entry], "hold": hold}}),
        ));
        assert_eq!(read.running().unwrap().at.list(), ["abc"]);
        assert!(read.hold.is_some_and(|hold| hold.blocks()
            && hold.goal.sources == "1"
            && hold.at.list() == ["abc"]));
    }

    #[test]
    fn the_crd_keeps_unknown_fields_and_sets_no_defaults() {
        let crd = serde_json::to_value(crd()).unwrap();
        let version = &crd["spec"]["versions"][0];
        let policy =
            &version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["syncPolicy"];
        assert_eq!(
            policy["properties"]["automated"]["x-kubernetes-preserve-unknown-fields"],
            true
        );
        assert_eq!(
            policy["properties"]["automated"]["properties"]["prune"]["type"],
            "boolean"
        );
        assert!(version["subresources"].is_null() && !version.to_string().contains("\"default\":"));
    }
}
