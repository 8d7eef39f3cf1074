//! The `ignoreDifferences` that apply to every Application.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tandem_manifest::yaml;

use super::{
    CONFIG_MAP,
    entries::{Entries, Error, document},
    keys,
};
use crate::{
    application::spec::IgnoredDifference,
    ignore::{Expressions, Ignored},
};

/// The older key, which holds a map from `group/Kind` to its customizations.
const LEGACY_KEY: &str = "resource.customizations";
const KIND_KEY_PREFIX: &str = "resource.customizations.ignoreDifferences.";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    json_pointers: Vec<String>,
    jq_path_expressions: Vec<String>,
    managed_fields_managers: Vec<String>,
}

pub(super) fn read(settings: &mut Entries) -> Ignored {
    // By `group/Kind`, with the key that it came from. A kind's own key replaces its entry in the
    // older one.
    let mut by_kind = BTreeMap::new();
    for (kind, fields) in settings.read(LEGACY_KEY, parse_legacy).unwrap_or_default() {
        by_kind.insert(kind, (LEGACY_KEY.to_owned(), fields));
    }
    for key in settings.keys() {
        if let Some(kind) = key.strip_prefix(KIND_KEY_PREFIX) {
            let kind = if kind == "all" {
                "*/*".into()
            } else {
                kind.trim_start_matches('_').replace('_', "/")
            };
            let fields = settings.read(&key, document).unwrap_or_default();
            by_kind.insert(kind, (key, fields));
        } else if key.starts_with(LEGACY_KEY) && keys::support(CONFIG_MAP, &key).is_none() {
            settings.record_fault(&key, &Error::UnknownCustomization);
        }
    }
    let mut ignored = Ignored::default();
    let mut expressions = Expressions::default();
    for (kind, (key, fields)) in by_kind {
        let added = match entry(&kind, fields) {
            Ok(entry) => ignored.add(&entry, &mut expressions).map_err(Error::Ignore),
            Err(error) => Err(error),
        };
        if let Err(cause) = added {
            settings.record_fault(&key, &cause);
        }
    }
    ignored
}

fn parse_legacy(text: &str) -> Result<Vec<(String, Fields)>, Error> {
    let kinds = match yaml::parse(LEGACY_KEY, text.as_bytes()).map_err(Error::Yaml)? {
        Value::Null => return Ok(Vec::new()),
        Value::Object(kinds) => kinds,
        _ => return Err(Error::NotAMap),
    };
    let mut all = Vec::new();
    for (kind, customizations) in kinds {
        let fields = match &customizations["ignoreDifferences"] {
            Value::Null => continue,
            Value::String(text) => document(text),
            inline => document(&inline.to_string()),
        };
        let fields = fields.map_err(|cause| Error::InKind {
            kind: kind.clone(),
            cause: Box::new(cause),
        })?;
        all.push((kind, fields));
    }
    Ok(all)
}

fn entry(group_kind: &str, fields: Fields) -> Result<IgnoredDifference, Error> {
    let (group, kind) = group_kind.split_once('/').unwrap_or(("", group_kind));
    if kind.is_empty() || kind.contains('/') {
        return Err(Error::NotAKind(group_kind.into()));
    }
    Ok(IgnoredDifference {
        group: group.into(),
        kind: kind.into(),
        json_pointers: fields.json_pointers,
        jq_path_expressions: fields.jq_path_expressions,
        managed_fields_managers: fields.managed_fields_managers,
        ..IgnoredDifference::default()
    })
}
