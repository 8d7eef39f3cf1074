//! Builds one element's Application from the template and the patch.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tandem_manifest::{Object, ownership, ownership::CASCADE};
use tenant_model::{
    application::Application, applicationset::API_VERSION, metadata::Metadata,
    rules::settings::AppSettings, schema,
};

use super::missing;
use crate::{
    Set,
    template::{self, Scope},
};

/// Well below what the API server stores, which must hold the status too.
const MAX_BYTES: usize = 512 << 10;

static SCHEMA: LazyLock<Value> = LazyLock::new(schema::of::<Filled>);
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
        .expect("the literal is valid")
});

/// Why an element gives no valid Application.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Template(#[from] template::Error),
    #[error(transparent)]
    MissingValue(#[from] missing::Error),
    #[error("spec.templatePatch must give a map, with `metadata` or `spec`")]
    PatchNotAMap,
    #[error("spec.templatePatch may not change spec.project; set it in the template")]
    PatchChangesProject,
    /// The filled template has unknown or mistyped fields.
    #[error("{}", .0.join("; "))]
    Schema(Vec<String>),
    #[error("{0:?} is no valid name: it takes up to 253 of a-z, 0-9, `-` and `.`; try `normalize`")]
    InvalidName(String),
    #[error("its Application carries {0}, which only the root engine may set; remove that")]
    RootMarker(String),
    #[error("its Application is larger than {} KiB; move values into files", MAX_BYTES >> 10)]
    TooLarge,
    #[error("its Application is not valid: {}", .0.join("; "))]
    InvalidSpec(Vec<String>),
}

/// All that a template may set.
#[derive(Deserialize, JsonSchema)]
struct Filled {
    metadata: FilledMetadata,
    spec: Map<String, Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct FilledMetadata {
    name: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
}

/// Fills the template, applies the patch, and checks the result as the engine will.
pub fn build(set: &Set, template: &Value, scope: &Scope) -> Result<Application, Error> {
    let Filled { metadata, spec } = fill(set, template, scope)?;
    if metadata.name.len() > 253 || !NAME.is_match(&metadata.name) {
        return Err(Error::InvalidName(
            metadata.name.chars().take(260).collect(),
        ));
    }
    let mut app = Object(json!({
        "apiVersion": API_VERSION,
        "kind": "Application",
        "metadata": {"name": metadata.name, "namespace": set.namespace},
        "spec": spec,
    }));
    for (key, value) in &metadata.labels {
        app.set_label(key, value);
    }
    for (key, value) in &metadata.annotations {
        app.set_annotation(key, value);
    }
    if !metadata.finalizers.is_empty() {
        app.set_finalizers(metadata.finalizers);
    } else if !set.spec.sync_policy.preserve_resources_on_deletion {
        app.set_finalizers(vec![CASCADE.into()]);
    }
    // Turned off rather than removed, so that the rollout's syncs still know whether to prune.
    if set.steps.is_some()
        && let Some(Value::Object(automated)) = app.0.pointer_mut("/spec/syncPolicy/automated")
    {
        automated.insert("enabled".into(), false.into());
    }
    // A generation is kept for long, so what only the check parses is not kept with it.
    let app = Arc::new(app);
    check(&Application::from(app.clone()))?;
    Ok(Application::from(app))
}

fn fill(set: &Set, template: &Value, scope: &Scope) -> Result<Filled, Error> {
    let mut filled = scope.value("spec.template", template)?;
    let patch = scope.patch("spec.templatePatch", &set.spec.template_patch)?;
    apply_patch(&mut filled, patch)?;
    drop_nulls(&mut filled);
    if let Some(Value::Object(metadata)) = filled.get_mut("metadata") {
        metadata.remove("namespace");
    }
    missing::check("spec.template", &filled, template)?;
    schema::read(&SCHEMA, "spec.template", &filled).map_err(Error::Schema)
}

fn check(app: &Application) -> Result<(), Error> {
    if let Some(marker) = ownership::root_marker(app) {
        return Err(Error::RootMarker(marker.to_string()));
    }
    if app.0.to_string().len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    if let Err(problems) = AppSettings::of(app) {
        let messages = problems.into_iter().map(|problem| problem.message);
        return Err(Error::InvalidSpec(messages.collect()));
    }
    Ok(())
}

/// A strategic merge, which for an Application joins the finalizers and replaces every other list.
fn apply_patch(filled: &mut Value, mut patch: Value) -> Result<(), Error> {
    match &mut patch {
        Value::Null => return Ok(()),
        // A section whose entries were all conditional is null, which is not meant to remove it.
        Value::Object(sections) => sections.retain(|_, section| !section.is_null()),
        _ => return Err(Error::PatchNotAMap),
    }
    if let Some(Value::Array(added)) = patch.pointer_mut("/metadata/finalizers")
        && let Some(present) = filled["metadata"]["finalizers"].as_array()
    {
        let mut kept = present.clone();
        kept.retain(|finalizer| !added.contains(finalizer));
        added.extend(kept);
    }
    let project = filled["spec"]["project"].clone();
    json_patch::merge(filled, &patch);
    if filled["spec"]["project"] != project {
        return Err(Error::PatchChangesProject);
    }
    Ok(())
}

/// The API server would drop null fields, and the set would never find its Application equal. Those
/// in a `valuesObject` are kept, because Helm gives null a meaning.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                drop_nulls(item);
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for (key, field) in fields {
                if key != "valuesObject" {
                    drop_nulls(field);
                }
            }
        }
        _ => {}
    }
}
