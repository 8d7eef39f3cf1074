//! Who is notified of what, by an Application's annotations, its project's and the settings.

use std::collections::BTreeSet;

use tandem_manifest::{Object, Problem, code};
use tenant_model::metadata::Metadata;

use super::{
    config::{CONFIG_MAP, Config, InvalidKey, Service},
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

/// Why one subscription cannot be served.
#[derive(Debug, thiserror::Error)]
enum Error<'a> {
    #[error("there is no trigger {0}; use one of {all}", all = trigger_names())]
    UnknownTrigger(&'a str),
    #[error("there is no service {0}; ask the platform team to add it to {CONFIG_MAP}")]
    UnknownService(&'a str),
    #[error("{0}")]
    InvalidService(&'a InvalidKey),
    #[error("it names no channel")]
    NoChannel,
    #[error("a recipient has over {MAX_RECIPIENT_BYTES} bytes")]
    LongRecipient,
}

fn trigger_names() -> String {
    Trigger::ALL.map(Trigger::name).join(", ")
}

/// The subscriptions that can be served, and why the others cannot.
pub(super) fn of(
    config: &Config,
    app: &Object,
    project: Option<&Object>,
) -> (BTreeSet<Subscription>, Vec<Problem>) {
    let mut collector = Collector {
        config,
        found: BTreeSet::new(),
        warnings: BTreeSet::new(),
    };
    collector.add_global();
    for object in project.into_iter().chain([app]) {
        collector.add_annotations(object);
    }
    let Collector {
        found,
        mut warnings,
        ..
    } = collector;
    if found.len() > MAX_SUBSCRIPTIONS {
        warnings.insert(format!(
            "only {MAX_SUBSCRIPTIONS} of the {} subscriptions are served; remove some",
            found.len()
        ));
    }
    let problems = warnings
        .into_iter()
        .map(|warning| Problem::new(code::INVALID_NOTIFICATION, warning))
        .collect();
    (
        found.into_iter().take(MAX_SUBSCRIPTIONS).collect(),
        problems,
    )
}

struct Collector<'a> {
    config: &'a Config,
    found: BTreeSet<Subscription>,
    warnings: BTreeSet<String>,
}

impl Collector<'_> {
    fn add_global(&mut self) {
        let place = format!("subscriptions in {CONFIG_MAP}");
        for entry in &self.config.global_subscriptions {
            for address in &entry.recipients {
                let (service, recipient) = address.split_once(':').unwrap_or((address, ""));
                self.add(&place, &entry.triggers, service, recipient);
            }
        }
    }

    fn add_annotations(&mut self, object: &Object) {
        for (key, value) in object.annotations() {
            let Some(rest) = key.strip_prefix(SUBSCRIBE) else {
                continue;
            };
            let (triggers, service) = match rest.split_once('.') {
                Some((trigger, service)) => (vec![trigger.into()], service),
                None => (Vec::new(), rest),
            };
            let names = value.split(';').map(str::trim);
            let mut recipients: Vec<_> = names.filter(|name| !name.is_empty()).collect();
            if recipients.is_empty() {
                recipients.push("");
            }
            let place = format!("the {}'s annotation {key}", object.kind());
            for recipient in recipients {
                self.add(&place, &triggers, service, recipient);
            }
        }
        if object.annotation(LIST).is_some() {
            self.warnings.insert(format!(
                "the annotation {LIST} is not supported; write {SUBSCRIBE}TRIGGER.SERVICE"
            ));
        }
    }

    /// `place` is where the subscription is written. With no `triggers`, the default ones count.
    fn add(&mut self, place: &str, triggers: &[String], service: &str, recipient: &str) {
        let triggers = if triggers.is_empty() {
            &default_triggers(self.config)
        } else {
            triggers
        };
        for trigger in triggers {
            match validate(self.config, trigger, service, recipient) {
                Ok(subscription) => self.found.insert(subscription),
                Err(error) => self.warnings.insert(format!("{place}: {error}")),
            };
        }
    }
}

fn default_triggers(config: &Config) -> Vec<String> {
    if !config.default_triggers.is_empty() {
        return config.default_triggers.clone();
    }
    let built_in = [Trigger::SyncFailed, Trigger::Degraded, Trigger::Deployed];
    built_in.map(|trigger| trigger.name().into()).into()
}

fn validate<'a>(
    config: &'a Config,
    trigger: &'a str,
    service: &'a str,
    recipient: &str,
) -> Result<Subscription, Error<'a>> {
    let trigger = Trigger::ALL
        .into_iter()
        .find(|known| known.name() == trigger)
        .ok_or(Error::UnknownTrigger(trigger))?;
    match config.services.get(service) {
        None => Err(Error::UnknownService(service)),
        Some(Err(invalid)) => Err(Error::InvalidService(invalid)),
        Some(Ok(Service::Slack { .. })) if recipient.is_empty() => Err(Error::NoChannel),
        Some(_) if recipient.len() > MAX_RECIPIENT_BYTES => Err(Error::LongRecipient),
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

    fn annotated(key: &str, value: &str) -> Object {
        let annotations = json!({format!("{SUBSCRIBE}{key}"): value});
        Object(json!({"kind": "Application", "metadata": {"annotations": annotations}}))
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
            &annotated("on-deployed.slack", "a; b;"),
            Some(&annotated("slack", "b;c")),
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
        let seed = json!([sample, "on-deployed.slack", "a; b"]);
        tandem_fuzz::values(&[seed], |input| {
            let (config, faults) = config(input[0].clone());
            let text = |index: usize| input[index].as_str().unwrap_or("");
            let (found, problems) = of(&config, &annotated(text(1), text(2)), None);
            assert!(found.iter().all(|found| {
                config
                    .services
                    .get(&found.service)
                    .is_some_and(Result::is_ok)
            }));
            faults.is_empty() && problems.is_empty()
        });
    }

    #[test]
    fn a_subscription_that_cannot_be_served_is_named() {
        let (config, _) = config(json!({"service.slack": "token: $token"}));
        let too_many = (0..=MAX_SUBSCRIPTIONS)
            .map(|index| format!("c{index};"))
            .collect::<String>();
        for (key, value, cause) in [
            ("on-sync-faild.slack", "a", "no trigger on-sync-faild"),
            ("on-deployed.email", "a", "no service email"),
            ("on-deployed.slack", "", "no channel"),
            ("on-deployed.slack", &too_many, "only 100 of the 101"),
        ] {
            let (_, problems) = of(&config, &annotated(key, value), None);
            assert!(
                problems.len() == 1 && problems[0].message.contains(cause),
                "{problems:?}"
            );
        }
    }
}
