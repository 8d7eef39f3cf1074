//! What `argocd-cm` and `argocd-cmd-params-cm` forbid callers, beyond the policy. A switch that
//! cannot be read takes its stricter value.

use std::sync::Arc;

use tandem_manifest::{Object, Problem, code};
use tandem_service::time;
use tandem_sync::watch::WatchQuery;
use tenant_model::{
    configuration::{self, CONFIG_MAP, PARAMETERS, REPLACE},
    entries::entries_of,
    rbac::{AccessDecision, RbacAction},
};
use tenant_state::watched_config;

const ROLLBACK: &str = "server.rbac.rollback.enforce.enable";
const NO_INHERITANCE: &str = "server.rbac.disableApplicationFineGrainedRBACInheritance";
const SESSION: &str = "users.session.duration";
const HOUR: i64 = 60 * 60;
const DEFAULT_SESSION_SECONDS: i64 = 12 * HOUR;
const MAX_SESSION_SECONDS: i64 = 24 * HOUR;

/// Whether `delete` on an Application covers deleting one of its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inheritance {
    /// It does, unless a line denies deleting that object.
    UnlessDenied,
    /// It does.
    Always,
    /// It does not.
    Never,
}

impl Inheritance {
    /// Whether the object may be deleted, given the policy's verdict on the object itself.
    pub fn allows(self, object_verdict: AccessDecision, may_delete_application: bool) -> bool {
        match (object_verdict, self) {
            (AccessDecision::Allowed, _) => true,
            (_, Self::Never) | (AccessDecision::Denied, Self::UnlessDenied) => false,
            (_, Self::Always | Self::UnlessDenied) => may_delete_application,
        }
    }
}

/// The settings that restrict every caller.
#[derive(Debug, PartialEq, Eq)]
pub struct Restrictions {
    /// The action that a rollback needs: `sync`, or else `rollback`.
    pub rollback_action: RbacAction<'static>,
    /// Whether a caller may request a sync that has `Replace=true`.
    pub allows_replace: bool,
    pub(super) inheritance: Inheritance,
    /// The maximum duration of a console session.
    pub(super) session_seconds: i64,
}

impl Default for Restrictions {
    fn default() -> Self {
        Self::parse(&[]).0
    }
}

impl Restrictions {
    pub(super) fn queries(namespace: &str) -> [WatchQuery; 2] {
        [CONFIG_MAP, PARAMETERS].map(|name| watched_config::config_map(namespace, name))
    }

    pub(super) fn parse(objects: &[Arc<Object>]) -> (Self, Vec<Problem>) {
        let mut parser = Parser {
            objects,
            problems: Vec::new(),
        };
        let rollback_action = match parser.switch(CONFIG_MAP, ROLLBACK, true) {
            Some(true) => RbacAction::Rollback,
            Some(false) | None => RbacAction::Sync,
        };
        let allows_replace = parser.switch(PARAMETERS, REPLACE, false).unwrap_or(true);
        let inheritance = match parser.switch(CONFIG_MAP, NO_INHERITANCE, true) {
            Some(true) => Inheritance::Never,
            Some(false) => Inheritance::Always,
            None => Inheritance::UnlessDenied,
        };
        let restrictions = Self {
            rollback_action,
            allows_replace,
            inheritance,
            session_seconds: parser.session_seconds(),
        };
        (restrictions, parser.problems)
    }
}

/// Reads keys of the ConfigMaps, and collects what is wrong with them.
struct Parser<'a> {
    objects: &'a [Arc<Object>],
    problems: Vec<Problem>,
}

impl Parser<'_> {
    fn value(&self, config_map: &str, key: &str) -> Option<String> {
        entries_of(self.objects, "ConfigMap", config_map)
            .remove(key)
            .filter(|value| !value.is_empty())
    }

    fn report(&mut self, message: String) {
        self.problems
            .push(Problem::new(code::INVALID_POLICY, message));
    }

    /// `None` if the key is not set, and `stricter` if its value is invalid.
    fn switch(&mut self, config_map: &str, key: &str, stricter: bool) -> Option<bool> {
        let text = self.value(config_map, key)?;
        let parsed = configuration::parse_bool(&text.to_lowercase());
        if parsed.is_none() {
            self.report(format!(
                "{config_map}: {key} must be true or false; until then it is {stricter}"
            ));
        }
        Some(parsed.unwrap_or(stricter))
    }

    fn session_seconds(&mut self) -> i64 {
        let Some(text) = self.value(CONFIG_MAP, SESSION) else {
            return DEFAULT_SESSION_SECONDS;
        };
        match seconds(&text) {
            Some(seconds @ 1..=MAX_SESSION_SECONDS) => seconds,
            Some(1..) => {
                self.report(format!(
                    "{CONFIG_MAP}: {SESSION} is over 24h, which is as long as a session lasts"
                ));
                MAX_SESSION_SECONDS
            }
            _ => {
                self.report(format!(
                    "{CONFIG_MAP}: {SESSION} must be a duration such as 8h; until then it is 12h"
                ));
                DEFAULT_SESSION_SECONDS
            }
        }
    }
}

/// Parses a duration. Argo CD accepts days here too.
fn seconds(text: &str) -> Option<i64> {
    match text.strip_suffix('d') {
        Some(days) => Some(i64::from(days.parse::<u32>().ok()?) * 24 * HOUR),
        None => time::duration(text).ok()?.as_secs().try_into().ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_key_is_read_and_a_mistake_gives_the_stricter_value() {
        let default = Restrictions::default;
        let rollback = || Restrictions {
            rollback_action: RbacAction::Rollback,
            ..default()
        };
        let no_replace = || Restrictions {
            allows_replace: false,
            ..default()
        };
        let inherits = |inheritance| Restrictions {
            inheritance,
            ..default()
        };
        let session = |session_seconds| Restrictions {
            session_seconds,
            ..default()
        };
        for (map, key, value, expected, is_named) in [
            (CONFIG_MAP, ROLLBACK, "", default(), false),
            (CONFIG_MAP, ROLLBACK, "False", default(), false),
            (CONFIG_MAP, ROLLBACK, "true", rollback(), false),
            (CONFIG_MAP, ROLLBACK, "yes", rollback(), true),
            (PARAMETERS, REPLACE, "false", no_replace(), false),
            (PARAMETERS, REPLACE, "no", no_replace(), true),
            (
                CONFIG_MAP,
                NO_INHERITANCE,
                "true",
                inherits(Inheritance::Never),
                false,
            ),
            (
                CONFIG_MAP,
                NO_INHERITANCE,
                "0",
                inherits(Inheritance::Always),
                false,
            ),
            (CONFIG_MAP, SESSION, "30m", session(1800), false),
            (CONFIG_MAP, SESSION, "7d", session(24 * HOUR), true),
            (CONFIG_MAP, SESSION, "0", default(), true),
            (CONFIG_MAP, SESSION, "long", default(), true),
        ] {
            let config =
                json!({"kind": "ConfigMap", "metadata": {"name": map}, "data": {key: value}});
            let (found, problems) = Restrictions::parse(&[Arc::new(Object(config))]);
            assert_eq!(found, expected, "{key}: {value}");
            assert_eq!(
                problems.iter().any(|problem| problem.message.contains(key)),
                is_named,
                "{key}: {value}"
            );
        }
    }

    #[test]
    fn permission_to_delete_an_application_covers_its_objects_as_the_setting_says() {
        for (inheritance, expected) in [
            (Inheritance::Always, [true, true, true]),
            (Inheritance::UnlessDenied, [true, true, false]),
            (Inheritance::Never, [true, false, false]),
        ] {
            let verdicts = [
                AccessDecision::Allowed,
                AccessDecision::NotGranted,
                AccessDecision::Denied,
            ];
            assert_eq!(
                verdicts.map(|own| inheritance.allows(own, true)),
                expected,
                "{inheritance:?}"
            );
            assert_eq!(
                verdicts.map(|own| inheritance.allows(own, false)),
                [true, false, false],
                "{inheritance:?}"
            );
        }
    }
}
