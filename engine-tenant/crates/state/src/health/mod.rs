//! An object's health: by the platform team's Lua check in `argocd-cm` if its kind has one, else by
//! the built-in rules.

mod lua;

use std::collections::BTreeMap;

use tandem_manifest::{Object, Problem, code, mask, yaml};
use tandem_sync::health::{self, Health};
use tenant_model::pattern::Glob;

const KIND_KEY_PREFIX: &str = "resource.customizations.health.";
const LEGACY_KEY: &str = "resource.customizations";

/// The Lua checks of one version of `argocd-cm`. A kind is written `group/Kind`, or `Kind` in the
/// core group.
#[derive(Debug, Default)]
pub struct Checks {
    by_kind: BTreeMap<String, String>,
    /// The longest pattern first, as the most specific.
    by_pattern: Vec<(Glob, String)>,
}

impl Checks {
    /// Reads `argocd-cm`. The problems name the keys that could not be read; the other keys still
    /// apply.
    pub fn parse(config: &Object) -> (Self, Vec<Problem>) {
        let mut checks = Self::default();
        let mut problems = Vec::new();
        let data = &config.0["data"];
        if let Err(fault) = checks.add_legacy(data[LEGACY_KEY].as_str().unwrap_or_default()) {
            problems.push(
                Problem::new(code::INVALID_HEALTH_CHECK, format!("{LEGACY_KEY}: {fault}"))
                    .on(config.id()),
            );
        }
        for (key, script) in data.as_object().into_iter().flatten() {
            if let (Some(kind), Some(script)) = (key.strip_prefix(KIND_KEY_PREFIX), script.as_str())
            {
                checks.by_kind.insert(
                    kind.trim_start_matches('_').replacen('_', "/", 1),
                    script.into(),
                );
            }
        }
        checks
            .by_pattern
            .sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.to_string().len()));
        (checks, problems)
    }

    fn add_legacy(&mut self, text: &str) -> Result<(), String> {
        let kinds =
            match yaml::parse(LEGACY_KEY, text.as_bytes()).map_err(|problem| problem.message)? {
                serde_json::Value::Null => return Ok(()),
                serde_json::Value::Object(kinds) => kinds,
                _ => return Err("write a map from `group/Kind` to its `health.lua`".into()),
            };
        for (kind, settings) in kinds {
            let Some(script) = settings["health.lua"].as_str() else {
                continue;
            };
            let pattern = Glob::try_from(kind.clone()).map_err(|error| error.to_string())?;
            if pattern.names(&kind) {
                self.by_kind.insert(kind, script.into());
            } else {
                self.by_pattern.push((pattern, script.into()));
            }
        }
        Ok(())
    }

    /// A live object's health; `None` if its kind has neither a check nor a built-in rule.
    pub fn assess(&self, object: &Object) -> Option<Health> {
        let kind = match object.group() {
            "" => object.kind().to_owned(),
            group => format!("{group}/{}", object.kind()),
        };
        let patterned = || {
            self.by_pattern
                .iter()
                .find(|(pattern, _)| pattern.matches(&kind))
                .map(|(_, script)| script)
        };
        let Some(script) = self.by_kind.get(&kind).or_else(patterned) else {
            return health::assess(object);
        };
        // A script's message goes into status, so it never sees a Secret's values.
        let mut masked = object.clone();
        mask::secret(&mut masked);
        health::deletion(object).or_else(|| Some(lua::assess(&kind, script, &masked)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn script(message: &str) -> String {
        format!("return {{status = 'Healthy', message = {message}}}")
    }

    fn checks(data: Value) -> (Checks, Vec<Problem>) {
        Checks::parse(&Object(json!({"data": data})))
    }

    #[test]
    fn the_most_specific_check_is_used_and_overrides_the_built_in_rule() {
        let many = json!({
            "*.example.com/*": {"health.lua": script("'wide'")},
            "db.example.com/*Set": {"health.lua": script("'narrow'")},
            "db.example.com/Table": {"health.lua": script("'old'")},
        });
        let (checks, problems) = checks(json!({
            LEGACY_KEY: many.to_string(),
            "resource.customizations.health.db.example.com_Table": script("'exact'"),
            "resource.customizations.health.Pod": script("'core'"),
        }));
        assert_eq!(problems, []);
        for (version, kind, expected) in [
            ("db.example.com/v1", "Table", Some("exact")),
            ("db.example.com/v1", "ShardSet", Some("narrow")),
            ("db.example.com/v1", "View", Some("wide")),
            ("v1", "Pod", Some("core")),
            ("v1", "ConfigMap", None),
        ] {
            let health = checks.assess(&Object(json!({"apiVersion": version, "kind": kind})));
            assert_eq!(
                health.map(|health| health.message).as_deref(),
                expected,
                "{kind}"
            );
        }
    }

    #[test]
    fn an_unreadable_key_is_named_and_the_others_are_read() {
        let (checks, problems) =
            checks(json!({LEGACY_KEY: "[", "resource.customizations.health.Pod": script("''")}));
        assert!(problems[0].message.starts_with(LEGACY_KEY) && checks.by_kind.contains_key("Pod"));
    }

    #[test]
    fn a_check_cannot_show_a_secrets_value() {
        let (checks, _) = checks(
            json!({"resource.customizations.health.Secret": script("'is ' .. obj.data.key")}),
        );
        let health = checks.assess(&Object(
            json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": "marker"}}),
        ));
        assert!(health.is_some_and(
            |health| health.message.starts_with("is ") && !health.message.contains("marker")
        ));
    }
}
