//! `.argocd-source.yaml` and `.argocd-source-APP.yaml`, which override an Application's options
//! from Git.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};
use tandem_manifest::Problem;

use super::{
    Options, invalid_option,
    paths::{Paths, join, origin},
};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    settings
        .into_generator()
        .into_root_schema_for::<Options>()
        .to_value()
});

/// Merges the override files into the options. They cannot move the source, so its other fields are
/// not read.
pub(super) fn apply(
    paths: &Paths,
    folder: &str,
    mut options: Options,
    app: &str,
) -> Result<Options, Problem> {
    for name in [
        ".argocd-source.yaml".into(),
        format!(".argocd-source-{app}.yaml"),
    ] {
        let invalid = |cause: &str| {
            invalid_option(format!("the override is invalid: {cause}"))
                .at(origin(&join(folder, &name)))
        };
        let patch = match paths.document(folder, &name)?.unwrap_or_default() {
            Value::Null => continue,
            patch @ Value::Object(_) => patch,
            _ => return Err(invalid("it is not a mapping")),
        };
        let mut merged = serde_json::json!(options);
        json_patch::merge(&mut merged, &normalised(&SCHEMA, patch));
        options = serde_path_to_error::deserialize(merged).map_err(|error| {
            // Serde's own message would quote the value.
            invalid(&format!(
                "{} is unknown, or has the wrong type",
                error.path()
            ))
        })?;
    }
    Ok(options)
}

/// Argo CD ignores the case of field names, and a null field changes nothing. Users' own keys, as
/// in `valuesObject`, keep their case.
fn normalised(schema: &Value, value: Value) -> Value {
    match (value, schema["properties"].as_object()) {
        (Value::Array(items), _) => items
            .into_iter()
            .map(|item| normalised(&schema["items"], item))
            .collect(),
        (Value::Object(fields), Some(known)) => {
            let mut normalised_fields = Map::new();
            for (written, field) in fields.into_iter().filter(|(_, field)| !field.is_null()) {
                match known
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(&written))
                {
                    Some((name, schema)) => {
                        normalised_fields.insert(name.clone(), normalised(schema, field))
                    }
                    None => normalised_fields.insert(written, field),
                };
            }
            Value::Object(normalised_fields)
        }
        (Value::Object(pairs), None) if schema["additionalProperties"]["type"] == "string" => pairs
            .into_iter()
            .filter(|(_, text)| !text.is_null())
            .collect(),
        (value, _) => value,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_names_of_fields_are_respelled_and_only_free_form_values_keep_their_nulls() {
        let written = json!({
            "Helm": {
                "VALUESOBJECT": {"ReleaseName": null},
                "valuefiles": null,
                "parameters": [{"forcestring": true}],
            },
            "kustomize": {
                "commonlabels": {"NamePrefix": "a", "b": null},
                "replicas": [{"Count": 1}],
                "Typo": 1,
            },
            "directory": null,
        });
        let expected = json!({
            "helm": {"valuesObject": {"ReleaseName": null}, "parameters": [{"forceString": true}]},
            "kustomize": {
                "commonLabels": {"NamePrefix": "a"},
                "replicas": [{"count": 1}],
                "Typo": 1,
            },
        });
        assert_eq!(normalised(&SCHEMA, written), expected);
    }
}
