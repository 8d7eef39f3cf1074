//! One element's Application.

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
    rules::settings::Settings, schema,
};

use super::missing;
use crate::{Set, template::Scope};

/// Well below what the API server stores, which must hold the status too.
const MAX_BYTES: usize = 512 << 10;

static SCHEMA: LazyLock<Value> = LazyLock::new(schema::of::<Filled>);
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
        .expect("the literal is valid")
});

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
pub fn build(set: &Set, template: &Value, scope: &Scope) -> Result<Application, String> {
    let mut filled = scope
        .value("spec.template", template)
        .map_err(|error| error.to_string())?;
    patch(
        &mut filled,
        scope
            .patch("spec.templatePatch", &set.spec.template_patch)
            .map_err(|error| error.to_string())?,
    )?;
    drop_nulls(&mut filled);
    filled
        .pointer_mut("/metadata")
        .and_then(Value::as_object_mut)
        .map(|metadata| metadata.remove("namespace"));
    missing::check("spec.template", &filled, template)?;
    let Filled { metadata, spec } =
        schema::read(&SCHEMA, "spec.template", &filled).map_err(|faults| faults.join("; "))?;
    let FilledMetadata {
        name,
        labels,
        annotations,
        mut finalizers,
    } = metadata;
    if name.len() > 253 || !NAME.is_match(&name) {
        let name: String = name.chars().take(260).collect();
        return Err(format!(
            "{name:?} is no valid name: it takes up to 253 of a-z, 0-9, `-` and `.`; try \
             `normalize`"
        ));
    }
    let metadata = json!({"name": name, "namespace": set.namespace});
    let mut app = Object(
        json!({"apiVersion": API_VERSION, "kind": "Application", "metadata": metadata, "spec": spec}),
    );
    labels
        .iter()
        .for_each(|(key, value)| app.set_label(key, value));
    annotations
        .iter()
        .for_each(|(key, value)| app.set_annotation(key, value));
    if finalizers.is_empty() && !set.spec.sync_policy.preserve_resources_on_deletion {
        finalizers.push(CASCADE.into());
    }
    if !finalizers.is_empty() {
        app.set_finalizers(finalizers);
    }
    // Turned off rather than removed, so that the rollout's syncs still know whether to prune.
    if let Some(Value::Object(automated)) = app
        .0
        .pointer_mut("/spec/syncPolicy/automated")
        .filter(|_| set.steps.is_some())
    {
        automated.insert("enabled".into(), false.into());
    }
    // A generation is kept for long, so what only the check parses is not kept with it.
    let app = Arc::new(app);
    check(&Application::from(app.clone()))?;
    Ok(Application::from(app))
}

fn check(app: &Application) -> Result<(), String> {
    if let Some(mark) = ownership::root_marker(app) {
        return Err(format!(
            "its Application carries {mark}, which only the root engine may set; remove that"
        ));
    }
    if app.0.to_string().len() > MAX_BYTES {
        return Err(format!(
            "its Application is larger than {} KiB; move values into files",
            MAX_BYTES >> 10
        ));
    }
    Settings::of(app).map(drop).map_err(|problems| {
        format!(
            "its Application is not valid: {}",
            Vec::from_iter(problems.into_iter().map(|p| p.message)).join("; ")
        )
    })
}

/// A strategic merge, which for an Application joins the finalizers and replaces every other list.
fn patch(filled: &mut Value, mut patch: Value) -> Result<(), String> {
    if patch.is_null() {
        return Ok(());
    }
    if !patch.is_object() {
        return Err("spec.templatePatch must give a map, with `metadata` or `spec`".into());
    }
    // A heading whose entries were all conditional is null, and does not mean to remove the whole
    // section.
    patch
        .as_object_mut()
        .into_iter()
        .for_each(|sections| sections.retain(|_, section| !section.is_null()));
    if let Some(Value::Array(added)) = patch.pointer_mut("/metadata/finalizers") {
        let present = filled["metadata"]["finalizers"]
            .as_array()
            .into_iter()
            .flatten();
        added.extend(Vec::from_iter(
            present
                .filter(|finalizer| !added.contains(finalizer))
                .cloned(),
        ));
    }
    let project = filled["spec"]["project"].clone();
    json_patch::merge(filled, &patch);
    if filled["spec"]["project"] != project {
        return Err(
            "spec.templatePatch may not change spec.project; set it in the template".into(),
        );
    }
    Ok(())
}

/// The API server would drop them, and the set would never find its Application equal. Helm gives
/// null a meaning.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields
                .iter_mut()
                .filter(|(key, _)| *key != "valuesObject")
                .for_each(|(_, field)| drop_nulls(field));
        }
        _ => {}
    }
}
