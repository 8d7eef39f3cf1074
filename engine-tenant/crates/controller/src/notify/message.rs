//! What a notification says. Names and errors come from tenants, so nothing in them can mention,
//! link or format.

use serde_json::{Value, json};
use tandem_manifest::printable;
use tandem_service::notify::Webhook;
use tandem_sync::health;
use tenant_model::application::{Application, status::Status};

use super::{config::Service, subscription::Subscription, trigger::Trigger};

/// The version of the body that a generic webhook gets.
const VERSION: u32 = 1;
const MAX_DETAIL_BYTES: usize = 1000;

/// Where to post, and what.
pub(super) fn compose(
    service: &Service,
    to: &Subscription,
    app: &Application,
    status: &Status,
) -> (Webhook, Value) {
    let revisions = match (to.trigger, &status.operation_state) {
        (Trigger::SyncRunning | Trigger::SyncFailed | Trigger::SyncSucceeded, Some(state)) => {
            state.sync_result.at.list()
        }
        _ => status
            .history
            .last()
            .map_or(status.sync.at.list(), |last| last.at.list()),
    };
    let detail = detail(to.trigger, status);
    let detail = &detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)];
    let text = format!(
        "{}\n{}",
        printable(&headline(to.trigger, app.name(), revisions)),
        printable(detail)
    );
    let text = text
        .trim_end()
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    match service {
        Service::Slack {
            webhook,
            username,
            icon,
        } => {
            let mut body = json!({
                "channel": to.recipient, "text": text,
                "mrkdwn": false, "parse": "none", "unfurl_links": false, "unfurl_media": false,
            });
            let icon_field = if icon.starts_with(':') {
                "icon_emoji"
            } else {
                "icon_url"
            };
            for (field, value) in [("username", username), (icon_field, icon)] {
                if !value.is_empty() {
                    body[field] = value.as_str().into();
                }
            }
            (webhook.clone(), body)
        }
        Service::Webhook(webhook) => {
            let body = json!({
                "version": VERSION, "trigger": to.trigger.name(), "recipient": to.recipient,
                "application": app.name(), "namespace": app.namespace(), "project": app.project(),
                "revisions": revisions, "sync": status.sync.status,
                "health": status.health.as_ref().map(|health| health.status),
                "message": detail,
                // Chat services' incoming webhooks show this field.
                "text": text, "mrkdwn": false,
            });
            (webhook.clone(), body)
        }
    }
}

fn headline(trigger: Trigger, app: &str, revisions: &[String]) -> String {
    let event = match trigger {
        Trigger::SyncRunning => "is syncing",
        Trigger::SyncFailed => "failed to sync",
        Trigger::SyncSucceeded => "has synced",
        Trigger::SyncUnknown => "cannot be compared with its sources",
        Trigger::Degraded => "is degraded",
        Trigger::Deployed => "is deployed and healthy",
    };
    let short = revisions.iter().map(|revision| match revision.len() {
        40 if revision.bytes().all(|byte| byte.is_ascii_hexdigit()) => &revision[..7],
        _ => &revision[..revision.floor_char_boundary(80)],
    });
    match short.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => format!("Application {app} {event}"),
        revisions => format!("Application {app} {event} ({revisions})"),
    }
}

fn detail(trigger: Trigger, status: &Status) -> String {
    let causes: Vec<String> = match trigger {
        Trigger::SyncFailed => status
            .operation_state
            .iter()
            .map(|state| state.message.clone())
            .collect(),
        Trigger::SyncUnknown => status
            .conditions
            .iter()
            .map(|condition| condition.message.clone())
            .collect(),
        Trigger::Degraded => status
            .resources
            .iter()
            .filter_map(|resource| Some((&resource.id, resource.health.as_ref()?)))
            .filter(|(_, health)| health.status == health::Status::Degraded)
            .map(|(id, health)| format!("{id}: {}", health.message))
            .collect(),
        Trigger::SyncRunning | Trigger::SyncSucceeded | Trigger::Deployed => Vec::new(),
    };
    causes.join("; ")
}

#[cfg(test)]
mod tests {
    use tandem_manifest::Object;

    use super::{super::config::tests::config, *};

    #[test]
    fn a_tenants_text_cannot_mention_link_or_pass_for_another_line() {
        let (config, _) = config(json!({"service.slack": "token: $token\nicon: ':ship:'"}));
        let status = json!({
            "conditions": [{"type": "ComparisonError", "message": "<!channel> &\n<http://x|y>"}],
        });
        let to = Subscription {
            trigger: Trigger::SyncUnknown,
            service: "slack".into(),
            recipient: "alerts".into(),
        };
        let app = Application::new(Object(json!({"metadata": {"name": "web"}})));
        let service = config.services["slack"].as_ref().unwrap();
        let (_, body) = compose(service, &to, &app, &serde_json::from_value(status).unwrap());
        let text = "Application web cannot be compared with its sources\n&lt;!channel&gt; \
         &amp;\\n&lt;http://x|y&gt;";
        assert_eq!(
            (&body["text"], &body["mrkdwn"], &body["icon_emoji"]),
            (&json!(text), &json!(false), &json!(":ship:"))
        );
    }
}
