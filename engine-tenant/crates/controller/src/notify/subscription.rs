//! Who is told of what, by an Application's annotations, its project's and the settings.

use std::collections::BTreeSet;

use tandem_manifest::{Object, Problem, code};
use tenant_model::metadata::Metadata;

use super::{
    config::{CONFIG_MAP, Config, Service},
    trigger::Trigger,
};

const SUBSCRIBE: &str = "notifications.argoproj.io/subscribe.";
const LIST: &str = "notifications.argoproj.io/subscriptions";
/// Bounds the record that an Application carries, and the messages that one event sends.
const MAX_SUBSCRIPTIONS: usize = 100;
const MAX_RECIPIENT_BYTES: usize = 200;

/// One recipient's interest in one trigger.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subscription {
    pub trigger: Trigger,
    /// The name of a usable service.
    pub service: String,
    /// A Slack channel; free text for a webhook.
    pub recipient: String,
}

impl Subscription {
    /// Its name in the record of what was sent.
    pub fn key(&self) -> String {
        format!(
            "{}:{}:{}",
            self.trigger.name(),
            self.service,
            self.recipient
        )
    }
}

/// The subscriptions that can be served, and why the others cannot.
pub(super) fn of(
    config: &Config,
    app: &Object,
    project: Option<&Object>,
) -> (BTreeSet<Subscription>, Vec<Problem>) {
    let mut found = BTreeSet::new();
    let mut faults = BTreeSet::new();
    let mut add = |place: String, triggers: &[String], service: &str, recipient: &str| {
        for trigger in if triggers.is_empty() {
            default_triggers(config)
        } else {
            triggers.to_vec()
        } {
            match subscription(config, &trigger, service, recipient) {
                Ok(subscription) => drop(found.insert(subscription)),
                Err(fault) => drop(faults.insert(format!("{place}: {fault}"))),
            }
        }
    };
    for entry in &config.for_everyone {
        for address in &entry.recipients {
            let (service, recipient) = address.split_once(':').unwrap_or((address, ""));
            add(
                format!("subscriptions in {CONFIG_MAP}"),
                &entry.triggers,
                service,
                recipient,
            );
        }
    }
    let bearers = || project.into_iter().chain([app]);
    for bearer in bearers() {
        for (key, value) in bearer.annotations() {
            let Some(rest) = key.strip_prefix(SUBSCRIBE) else {
                continue;
            };
            let (triggers, service) = rest
                .split_once('.')
                .map_or((vec![], rest), |(one, rest)| (vec![one.into()], rest));
            let listed = value
                .split(';')
                .map(str::trim)
                .filter(|name| !name.is_empty());
            let recipients: Vec<_> = listed.collect();
            for recipient in if recipients.is_empty() {
                vec![""]
            } else {
                recipients
            } {
                add(
                    format!("the {}'s annotation {key}", bearer.kind()),
                    &triggers,
                    service,
                    recipient,
                );
            }
        }
    }
    if bearers().any(|bearer| bearer.annotation(LIST).is_some()) {
        faults.insert(format!(
            "the annotation {LIST} is not supported; write {SUBSCRIBE}TRIGGER.SERVICE"
        ));
    }
    if found.len() > MAX_SUBSCRIPTIONS {
        faults.insert(format!(
            "only {MAX_SUBSCRIPTIONS} of the {} subscriptions are served; remove some",
            found.len()
        ));
    }
    let problems = faults
        .into_iter()
        .map(|fault| Problem::new(code::INVALID_NOTIFICATION, fault));
    (
        found.into_iter().take(MAX_SUBSCRIPTIONS).collect(),
        problems.collect(),
    )
}

fn default_triggers(config: &Config) -> Vec<String> {
    match &config.default_triggers[..] {
        [] => [Trigger::SyncFailed, Trigger::Degraded, Trigger::Deployed]
            .map(|trigger| trigger.name().into())
            .into(),
        chosen => chosen.into(),
    }
}

fn subscription(
    config: &Config,
    trigger: &str,
    service: &str,
    recipient: &str,
) -> Result<Subscription, String> {
    let Some(trigger) = Trigger::ALL
        .into_iter()
        .find(|known| known.name() == trigger)
    else {
        return Err(format!(
            "there is no trigger {trigger}; use one of {}",
            Trigger::ALL.map(Trigger::name).join(", ")
        ));
    };
    match config.services.get(service) {
        None => Err(format!(
            "there is no service {service}; ask the platform team to add it to {CONFIG_MAP}"
        )),
        Some(Err(fault)) => Err(fault.clone()),
        Some(Ok(Service::Slack { .. })) if recipient.is_empty() => {
            Err("it names no channel".into())
        }
        Some(_) if recipient.len() > MAX_RECIPIENT_BYTES => {
            Err(format!("a recipient has over {MAX_RECIPIENT_BYTES} bytes"))
        }
        Some(_) => Ok(Subscription {
            trigger,
            service: service.into(),
            recipient: recipient.into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::config::tests::config, *};

    fn bearer(key: &str, value: &str) -> Object {
        Object(
            json!({"kind": "Application", "metadata": {"annotations": {format!("{SUBSCRIBE}{key}"): value}}}),
        )
    }

    #[test]
    fn an_application_its_project_and_the_settings_add_up_without_repeats() {
        let (config, _) = config(json!({
            "service.slack": "token: $token",
            "service.webhook.ci": "url: http://example.com",
            "defaultTriggers": "[on-deployed]",
            "subscriptions": "[{recipients: [ci], triggers: [on-sync-failed]}]",
        }));
        let (found, problems) = of(
            &config,
            &bearer("on-deployed.slack", "a; b;"),
            Some(&bearer("slack", "b;c")),
        );
        let keys: Vec<_> = found.iter().map(Subscription::key).collect();
        assert_eq!(
            keys,
            [
                "on-sync-failed:ci:",
                "on-deployed:slack:a",
                "on-deployed:slack:b",
                "on-deployed:slack:c"
            ]
        );
        assert_eq!(problems, []);
    }

    #[test]
    fn fuzzed_settings_and_annotations_subscribe_only_to_services_that_work() {
        let sample = json!({
            "service.slack": "token: $token",
            "service.webhook.ci": "url: http://example.com/$token\nheaders: [{name: a, value: b}]",
            "defaultTriggers": "[on-deployed]",
            "subscriptions": "[{recipients: [ci, 'slack:a'], triggers: [on-sync-failed]}]",
        });
        tandem_manifest::fuzz::values(&[json!([sample, "on-deployed.slack", "a; b"])], |it| {
            let (config, faults) = config(it[0].clone());
            let text = |index: usize| it[index].as_str().unwrap_or("");
            let (found, problems) = of(&config, &bearer(text(1), text(2)), None);
            assert!(
                found
                    .iter()
                    .all(|it| config.services.get(&it.service).is_some_and(Result::is_ok))
            );
            faults.is_empty() && problems.is_empty()
        });
    }

    #[test]
    fn a_subscription_that_cannot_be_served_is_named() {
        let (config, _) = config(json!({"service.slack": "token: $token"}));
        let crowd = (0..=MAX_SUBSCRIPTIONS)
            .map(|index| format!("c{index};"))
            .collect::<String>();
        for (key, value, cause) in [
            ("on-sync-faild.slack", "a", "no trigger on-sync-faild"),
            ("on-deployed.email", "a", "no service email"),
            ("on-deployed.slack", "", "no channel"),
            ("on-deployed.slack", &crowd, "only 100 of the 101"),
        ] {
            let (_, problems) = of(&config, &bearer(key, value), None);
            assert!(
                problems.len() == 1 && problems[0].message.contains(cause),
                "{problems:?}"
            );
        }
    }
}
