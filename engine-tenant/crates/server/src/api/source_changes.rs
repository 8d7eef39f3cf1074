//! What distinguishes two syncs of one commit: the changes to the Application's sources between
//! them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tenant_model::application::{Application, spec::Sources};

/// How many changes are named.
const MAX_NAMED: usize = 3;
/// A longer value is left out rather than cut, as half of a credential would not be recognised.
const MAX_VALUE_BYTES: usize = 60;

/// How the sources of the history's entry `id` differ from those of the entry before it; empty if
/// they do not.
pub fn describe(app: &Application, id: u64) -> String {
    let Some([before, entry]) = app
        .stored_sources()
        .windows(2)
        .find(|pair| pair[1].id == Some(id))
    else {
        return String::new();
    };
    let before = settings(&before.from);
    let after = settings(&entry.from);
    let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let changed: Vec<_> = paths
        .into_iter()
        .filter(|path| before.get(*path) != after.get(*path))
        .collect();
    let describe_change = |path: &&String| match after.get(*path) {
        None => format!("{path} removed"),
        Some(value) if value.len() > MAX_VALUE_BYTES || value.contains('\n') => {
            format!("{path} changed")
        }
        Some(value) => format!("{path}: {value}"),
    };
    let mut parts: Vec<_> = changed
        .iter()
        .take(MAX_NAMED)
        .map(describe_change)
        .collect();
    if changed.len() > MAX_NAMED {
        parts.push(format!("and {} more", changed.len() - MAX_NAMED));
    }
    parts.join(", ")
}

/// Each value in an entry's sources, by its path.
fn settings(from: &Sources) -> BTreeMap<String, String> {
    let mut settings = BTreeMap::new();
    if from.sources.is_empty() {
        flatten("", &json!(from.source), &mut settings);
    } else {
        flatten("sources", &json!(from.sources), &mut settings);
    }
    settings
}

fn flatten(path: &str, value: &Value, settings: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(fields) => {
            for (name, value) in fields {
                let path = format!("{path}.{name}");
                flatten(path.trim_start_matches('.'), value, settings);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                match (item["name"].as_str(), item.get("value")) {
                    (Some(name), Some(value)) => {
                        flatten(&format!("{path}[{name}]"), value, settings)
                    }
                    _ => flatten(&format!("{path}[{index}]"), item, settings),
                }
            }
        }
        Value::String(text) => {
            settings.insert(path.into(), text.clone());
        }
        Value::Null => {}
        other => {
            settings.insert(path.into(), other.to_string());
        }
    }
}

#[cfg(test)]
mod tests {
    use tandem_manifest::Object;

    use super::*;

    #[test]
    fn a_change_is_named_with_its_new_value_if_that_is_short() {
        let helm = |helm: Value| json!({"path": "web", "helm": helm});
        let tag = |tag: &str| helm(json!({"parameters": [{"name": "image.tag", "value": tag}]}));
        for (after, expected) in [
            (tag("1"), ""),
            (tag("2"), "helm.parameters[image.tag]: 2"),
            (
                helm(json!({"values": "a: 1\nb: 2"})),
                "helm.parameters[image.tag] removed, helm.values changed",
            ),
            (
                json!({"a": 1, "b": true, "c": "x"}),
                "a: 1, b: true, c: x, and 2 more",
            ),
        ] {
            let history = json!([{"id": 4, "source": tag("1")}, {"id": 5, "source": after}]);
            let app = Application::new(Object(json!({"status": {"history": history}})));
            assert_eq!((&*describe(&app, 4), &*describe(&app, 5)), ("", expected));
        }
    }
}
