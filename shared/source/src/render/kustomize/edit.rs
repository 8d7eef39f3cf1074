//! An Application's Kustomize options, applied to the kustomization as `kustomize edit` would.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use tandem_manifest::Problem;

use crate::render::{KustomizeOptions, invalid_option, source::Variables};

type Fields = Map<String, Value>;

pub(super) fn apply(
    fields: &mut Fields,
    options: &KustomizeOptions,
    variables: &Variables,
) -> Result<(), Problem> {
    let names = [
        ("namePrefix", &options.name_prefix),
        ("nameSuffix", &options.name_suffix),
        ("namespace", &options.namespace),
    ];
    for (field, value) in names.into_iter().filter(|(_, value)| !value.is_empty()) {
        fields.insert(field.into(), json!(value));
    }
    for image in &options.images {
        set_image(list(fields, "images")?, &variables.expand(image))?;
    }
    for replicas in &options.replicas {
        let count = replicas
            .count
            .as_u64()
            .or_else(|| replicas.count.as_str()?.parse().ok());
        let count = count
            .ok_or_else(|| invalid_option("a count in kustomize.replicas is not a whole number"))?;
        replace_named(
            list(fields, "replicas")?,
            json!({"name": replicas.name, "count": count}),
        );
    }
    add_labels(
        fields,
        options,
        &expanded(&options.common_labels, Some(variables)),
    )?;
    let annotations = expanded(
        &options.common_annotations,
        options.common_annotations_envsubst.then_some(variables),
    );
    add_pairs(
        fields,
        "commonAnnotations",
        &annotations,
        options.force_common_annotations,
        "forceCommonAnnotations",
    )?;
    for patch in &options.patches {
        list(fields, "patches")?.push(Value::Object(patch.clone()));
    }
    for component in &options.components {
        let components = list(fields, "components")?;
        if !components.contains(&json!(component)) {
            components.push(json!(component));
        }
    }
    Ok(())
}

fn expanded(pairs: &BTreeMap<String, String>, variables: Option<&Variables>) -> Fields {
    let expand = |value: &String| {
        variables.map_or_else(|| value.clone(), |variables| variables.expand(value))
    };
    pairs
        .iter()
        .map(|(key, value)| (key.clone(), expand(value).into()))
        .collect()
}

fn add_labels(
    fields: &mut Fields,
    options: &KustomizeOptions,
    labels: &Fields,
) -> Result<(), Problem> {
    let force = options.force_common_labels;
    if !options.label_without_selector || labels.is_empty() {
        return add_pairs(fields, "commonLabels", labels, force, "forceCommonLabels");
    }
    let templates = options.label_include_templates;
    let groups = list(fields, "labels")?;
    let has_same_options = |group: &Value| {
        group["includeSelectors"] != true && (group["includeTemplates"] == true) == templates
    };
    match groups
        .iter_mut()
        .find(|group| has_same_options(group))
        .and_then(Value::as_object_mut)
    {
        Some(group) => add_pairs(group, "pairs", labels, force, "forceCommonLabels")?,
        None => groups.push(json!({"pairs": labels, "includeTemplates": templates})),
    }
    Ok(())
}

fn add_pairs(
    fields: &mut Fields,
    field: &str,
    pairs: &Fields,
    force: bool,
    force_option: &str,
) -> Result<(), Problem> {
    for (key, value) in pairs {
        let map = get_or_insert(fields, field, json!({}))
            .as_object_mut()
            .ok_or_else(|| mistyped(field, "a mapping"))?;
        let old = map.insert(key.clone(), value.clone());
        if !force && old.is_some_and(|old| old != *value) {
            let message = format!(
                "the kustomization already sets {key}; set kustomize.{force_option} to replace it"
            );
            return Err(invalid_option(message));
        }
    }
    Ok(())
}

/// Reads `[old=]name[:tag][@digest]`, in which `*` keeps what the kustomization says.
fn set_image(images: &mut Vec<Value>, text: &str) -> Result<(), Problem> {
    let (old, new) = text
        .split_once('=')
        .map_or((None, text), |(old, new)| (Some(old), new));
    let (new, digest) = new.split_once('@').unwrap_or((new, ""));
    let (new, tag) = new
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((new, ""));
    let name = old.unwrap_or(new);
    if name.is_empty() || (old.is_none() && tag.is_empty() && digest.is_empty()) {
        return Err(invalid_option(format!(
            "kustomize.images has {text:?}; write NAME:TAG, NAME@DIGEST or OLD=NEW"
        )));
    }
    let before = images
        .iter()
        .find(|image| image["name"] == name)
        .cloned()
        .unwrap_or_default();
    let mut image = json!({"name": name});
    for (field, value) in [
        ("newName", if old.is_some() { new } else { "" }),
        ("newTag", tag),
        ("digest", digest),
    ] {
        match value {
            "" => {}
            "*" => image[field] = before[field].clone(),
            value => image[field] = value.into(),
        }
    }
    replace_named(images, image);
    // The order decides whether one override's result is matched by another.
    images.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    Ok(())
}

fn replace_named(items: &mut Vec<Value>, item: Value) {
    items.retain(|old| old["name"] != item["name"]);
    items.push(item);
}

fn list<'a>(fields: &'a mut Fields, field: &str) -> Result<&'a mut Vec<Value>, Problem> {
    get_or_insert(fields, field, json!([]))
        .as_array_mut()
        .ok_or_else(|| mistyped(field, "a list"))
}

fn get_or_insert<'a>(fields: &'a mut Fields, field: &str, empty: Value) -> &'a mut Value {
    let value = fields.entry(field).or_insert(Value::Null);
    if value.is_null() {
        *value = empty;
    }
    value
}

fn mistyped(field: &str, shape: &str) -> Problem {
    invalid_option(format!("the kustomization's {field} must be {shape}"))
}
