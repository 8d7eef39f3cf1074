//! The `ignoreDifferences` that hold for every Application.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tandem_manifest::yaml;

use super::{
    CONFIG_MAP,
    entries::{Entries, document},
    keys,
};
use crate::{
    application::spec::IgnoredDifference,
    ignore::{Expressions, Ignored},
};

/// The older key, which holds a map from `group/Kind` to its customizations.
const MANY_KINDS: &str = "resource.customizations";
const ONE_KIND: &str = "resource.customizations.ignoreDifferences.";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    json_pointers: Vec<String>,
    jq_path_expressions: Vec<String>,
    managed_fields_managers: Vec<String>,
}

pub(super) fn read(settings: &mut Entries) -> Ignored {
    // By `group/Kind`, with the key that gave it. A kind's own key replaces its entry in the older
    // one.
    let mut by_kind = BTreeMap::new();
    for (kind, fields) in settings.read(MANY_KINDS, many_kinds).unwrap_or_default() {
        by_kind.insert(kind, (MANY_KINDS.to_owned(), fields));
    }
    for key in settings.keys() {
        if let Some(kind) = key.strip_prefix(ONE_KIND) {
            let kind = if kind == "all" {
                "*/*".into()
            } else {
                kind.trim_start_matches('_').replace('_', "/")
            };
            let fields = settings.read(&key, document).unwrap_or_default();
            by_kind.insert(kind, (key, fields));
        } else if key.starts_with(MANY_KINDS) && keys::class(CONFIG_MAP, &key).is_none() {
            settings.refuse(
                &key,
                "write it as resource.customizations.TYPE.GROUP_KIND, with a type that Argo CD has",
            );
        }
    }
    let mut ignored = Ignored::default();
    let mut expressions = Expressions::default();
    for (kind, (key, fields)) in by_kind {
        let added = entry(&kind, fields).and_then(|entry| {
            ignored
                .add(&entry, &mut expressions)
                .map_err(|error| error.to_string())
        });
        if let Err(cause) = added {
            settings.refuse(&key, &cause);
        }
    }
    ignored
}

fn many_kinds(text: &str) -> Result<Vec<(String, Fields)>, String> {
    let kinds = match yaml::parse(MANY_KINDS, text.as_bytes()).map_err(|problem| problem.message)? {
        Value::Null => return Ok(Vec::new()),
        Value::Object(kinds) => kinds,
        _ => return Err("write a map from `group/Kind` to its customizations".into()),
    };
    let mut all = Vec::new();
    for (kind, customizations) in kinds {
        let fields = match &customizations["ignoreDifferences"] {
            Value::Null => continue,
            Value::String(text) => document(text),
            written_out => document(&written_out.to_string()),
        };
        let fields = fields.map_err(|cause| format!("ignoreDifferences of {kind}: {cause}"))?;
        all.push((kind, fields));
    }
    Ok(all)
}

fn entry(written: &str, fields: Fields) -> Result<IgnoredDifference, String> {
    let (group, kind) = written.split_once('/').unwrap_or(("", written));
    if kind.is_empty() || kind.contains('/') {
        return Err(format!(
            "{written:?} is no kind; write a group and a kind, or a kind of the core group"
        ));
    }
    let Fields {
        json_pointers,
        jq_path_expressions,
        managed_fields_managers,
    } = fields;
    Ok(IgnoredDifference {
        group: group.into(),
        kind: kind.into(),
        json_pointers,
        jq_path_expressions,
        managed_fields_managers,
        ..IgnoredDifference::default()
    })
}
