//! An error and its causes as one message.

use std::{error::Error, iter};

/// Joins an error's chain with colons. Many libraries print a cause and also link to it; it appears
/// only once.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut message = String::new();
    for link in iter::successors(Some(error), |&link| link.source()) {
        let (text, is_last) = match link.downcast_ref::<kube::Error>() {
            // Its own text is a dump of the whole response.
            Some(kube::Error::Api(status)) => (status.message.clone(), true),
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => {
                ("cannot reach the API server".into(), false)
            }
            _ => (link.to_string(), false),
        };
        if message.is_empty() {
            message = text;
        } else if !message.contains(&text) {
            message = format!("{message}: {text}");
        }
        if is_last {
            break;
        }
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Step(&'static str, #[source] Box<dyn Error + Send + Sync>);

    #[test]
    fn each_cause_appears_once() {
        let error = Step(
            "cannot sync",
            Step("cannot read: disk full", "disk full".into()).into(),
        );
        assert_eq!(describe(&error), "cannot sync: cannot read: disk full");
    }

    #[test]
    fn a_refusal_by_the_api_server_is_its_message_alone() {
        let refusal = kube::Error::Api(
            kube::core::Status::failure("leases is forbidden", "Forbidden").boxed(),
        );
        assert_eq!(
            describe(&Step("cannot lead", refusal.into())),
            "cannot lead: leases is forbidden"
        );
    }
}
