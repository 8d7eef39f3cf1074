//! What `argocd-cm` and `argocd-cmd-params-cm` forbid callers, beyond the policy. A switch that
//! cannot be read takes its stricter value.

use std::sync::Arc;

use tandem_manifest::{Object, Problem, code};
use tandem_service::time;
use tandem_sync::watch::WatchQuery;
use tenant_model::{
    configuration::{self, CONFIG_MAP, PARAMETERS, REPLACE},
    entries::entries_of,
    rbac::{Action, Verdict},
};
use tenant_state::setting;

const ROLLBACK: &str = "server.rbac.rollback.enforce.enable";
const NO_INHERITANCE: &str = "server.rbac.disableApplicationFineGrainedRBACInheritance";
const SESSION: &str = "users.session.duration";
const HOUR: i64 = 60 * 60;
const USUAL_SESSION: i64 = 12 * HOUR;
const LONGEST_SESSION: i64 = 24 * HOUR;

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
    /// `own` is the verdict on the object itself.
    pub fn allows(self, own: Verdict, may_delete_application: bool) -> bool {
        match (own, self) {
            (Verdict::Allowed, _) => true,
            (_, Self::Never) | (Verdict::Denied, Self::UnlessDenied) => false,
            (_, Self::Always | Self::UnlessDenied) => may_delete_application,
        }
    }
}

/// The settings.
#[derive(Debug, PartialEq, Eq)]
pub struct Restrictions {
    /// The action that a rollback needs: `sync`, or else `rollback`.
    pub rollback_action: Action<'static>,
    /// Whether a caller may ask for a sync that has `Replace=true`.
    pub allows_replace: bool,
    pub(super) inheritance: Inheritance,
    /// The longest life of a console session.
    pub(super) session_seconds: i64,
}

impl Default for Restrictions {
    fn default() -> Self {
        Self::parse(&[]).0
    }
}

impl Restrictions {
    pub(super) fn queries(namespace: &str) -> [WatchQuery; 2] {
        [CONFIG_MAP, PARAMETERS].map(|name| setting::config_map(namespace, name))
    }

    pub(super) fn parse(objects: &[Arc<Object>]) -> (Self, Vec<Problem>) {
        let mut faults = Vec::new();
        let value = |map, key| {
            entries_of(objects, "ConfigMap", map)
                .remove(key)
                .filter(|it| !it.is_empty())
        };
        let mut switch = |map, key, stricter: bool| {
            let read = configuration::switch(&value(map, key)?.to_lowercase());
            if read.is_none() {
                faults.push(format!(
                    "{map}: {key} must be true or false; until then it is {stricter}"
                ));
            }
            Some(read.unwrap_or(stricter))
        };
        let rollback_action = if switch(CONFIG_MAP, ROLLBACK, true) == Some(true) {
            Action::Rollback
        } else {
            Action::Sync
        };
        let allows_replace = switch(PARAMETERS, REPLACE, false).unwrap_or(true);
        let inheritance = match switch(CONFIG_MAP, NO_INHERITANCE, true) {
            Some(true) => Inheritance::Never,
            Some(false) => Inheritance::Always,
            None => Inheritance::UnlessDenied,
        };
        let session_seconds = match value(CONFIG_MAP, SESSION).map(|text| seconds(&text)) {
            None => USUAL_SESSION,
            Some(Some(seconds @ 1..=LONGEST_SESSION)) => seconds,
            Some(Some(1..)) => {
                faults.push(format!(
                    "{CONFIG_MAP}: {SESSION} is over 24h, which is as long as a session lasts"
                ));
                LONGEST_SESSION
            }
            Some(_) => {
                faults.push(format!(
                    "{CONFIG_MAP}: {SESSION} must be a duration such as 8h; until then it is 12h"
                ));
                USUAL_SESSION
            }
        };
        let problems = faults
            .into_iter()
            .map(|fault| Problem::new(code::INVALID_POLICY, fault));
        (
            Self {
                rollback_action,
                allows_replace,
                inheritance,
                session_seconds,
            },
            problems.collect(),
        )
    }
}

/// Argo CD takes days here too.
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
        let usual = Restrictions::default;
        for (map, key, value, expected, is_named) in [
            (CONFIG_MAP, ROLLBACK, "", usual(), false),
            (CONFIG_MAP, ROLLBACK, "False", usual(), false),
            (
                CONFIG_MAP,
                ROLLBACK,
                "true",
                Restrictions {
                    rollback_action: Action::Rollback,
                    ..usual()
                },
                false,
            ),
            (
                CONFIG_MAP,
                ROLLBACK,
                "yes",
                Restrictions {
                    rollback_action: Action::Rollback,
                    ..usual()
                },
                true,
            ),
            (
                PARAMETERS,
                REPLACE,
                "false",
                Restrictions {
                    allows_replace: false,
                    ..usual()
                },
                false,
            ),
            (
                PARAMETERS,
                REPLACE,
                "no",
                Restrictions {
                    allows_replace: false,
                    ..usual()
                },
                true,
            ),
            (
                CONFIG_MAP,
                NO_INHERITANCE,
                "true",
                Restrictions {
                    inheritance: Inheritance::Never,
                    ..usual()
                },
                false,
            ),
            (
                CONFIG_MAP,
                NO_INHERITANCE,
                "0",
                Restrictions {
                    inheritance: Inheritance::Always,
                    ..usual()
                },
                false,
            ),
            (
                CONFIG_MAP,
                SESSION,
                "30m",
                Restrictions {
                    session_seconds: 1800,
                    ..usual()
                },
                false,
            ),
            (
                CONFIG_MAP,
                SESSION,
                "7d",
                Restrictions {
                    session_seconds: 24 * HOUR,
                    ..usual()
                },
                true,
            ),
            (CONFIG_MAP, SESSION, "0", usual(), true),
            (CONFIG_MAP, SESSION, "long", usual(), true),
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
    fn the_right_to_delete_an_application_covers_its_objects_as_the_setting_says() {
        for (inheritance, expected) in [
            (Inheritance::Always, [true, true, true]),
            (Inheritance::UnlessDenied, [true, true, false]),
            (Inheritance::Never, [true, false, false]),
        ] {
            let verdicts = [Verdict::Allowed, Verdict::NotGranted, Verdict::Denied];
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
