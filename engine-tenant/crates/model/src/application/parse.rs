//! Parses an Application's spec, operation and status from JSON.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};
use tandem_manifest::{ObjectId, Problem, code};

use super::{
    Application, credentials,
    operation::Operation,
    spec::{Sources, Spec},
    status::{Status, StoredSources},
};
use crate::{lenient, schema};

pub static SPEC: LazyLock<Value> = LazyLock::new(schema::of::<Spec>);
pub static OPERATION: LazyLock<Value> = LazyLock::new(schema::of::<Operation>);

/// Reads an Application's spec, or reports everything in it that is malformed, unknown or
/// unsupported.
pub fn spec(value: &Value) -> Result<Spec, Vec<Problem>> {
    let invalid = |fault: &str| Problem::new(code::INVALID_APPLICATION, fault);
    let spec: Spec = schema::read(&SPEC, "spec", value).map_err(|faults| {
        faults
            .iter()
            .map(|fault| invalid(fault))
            .collect::<Vec<_>>()
    })?;
    let mut problems = Vec::new();
    if spec.project.is_empty() {
        problems.push(invalid("spec.project is empty; name an AppProject"));
    }
    if spec.source_hydrator.is_some() {
        problems.push(invalid(
            "spec.sourceHydrator is not supported; use spec.source",
        ));
    } else if spec.from.list().is_empty() {
        problems.push(invalid("spec needs a source or sources"));
    }
    let has_server = !spec.destination.server.is_empty();
    let has_name = !spec.destination.name.is_empty();
    if !has_server && !has_name {
        problems.push(invalid("spec.destination needs a server or a name"));
    }
    if has_server && has_name {
        problems.push(invalid(
            "spec.destination has both a server and a name; keep one",
        ));
    }
    if problems.is_empty() {
        Ok(spec)
    } else {
        Err(problems)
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

/// Reads an Application's status, without the fields that cannot be read.
pub fn status(app: &Application) -> Status {
    let stored = &*credentials::restored(app);
    Status::deserialize(stored).unwrap_or_else(|_| {
        let mut fields = stored.as_object().cloned().unwrap_or_default();
        fields.retain(|name, value| Status::deserialize(json!({name: value})).is_ok());
        Status::deserialize(Value::Object(fields)).unwrap_or_default()
    })
}

/// Reads the identity in an entry of `status.resources`.
pub fn object_id(resource: &Value) -> ObjectId {
    let text = |field: &str| resource[field].as_str().unwrap_or_default();
    ObjectId::new(text("group"), text("kind"), text("namespace"), text("name"))
}

/// Reads the id and the sources of an entry of `status.history`.
pub fn stored_sources(entry: &Value) -> StoredSources {
    StoredSources {
        id: lenient::read(&entry["id"]),
        from: Sources {
            source: lenient::read(&entry["source"]),
            sources: lenient::list(&entry["sources"]),
        },
    }
}
