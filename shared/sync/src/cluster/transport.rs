//! Sends one request: limits, impersonation, time-outs and retries.

use std::{error::Error as _, io, iter, time::Duration};

use futures::{AsyncBufRead, TryStreamExt};
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER},
    response::Parts,
};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::Cluster;
use crate::{Error, backoff, error::Sent};

/// Longer than the 30 s for which the server may wait on a webhook, so that its message arrives.
const TIMEOUT: Duration = Duration::from_secs(35);
const RETRIES: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Call {
    pub method: Method,
    pub path: String,
    /// The content type and the content.
    pub body: Option<(&'static str, Vec<u8>)>,
    pub sent: Sent,
    /// The form of the response, or empty for the usual one.
    pub accept: &'static str,
}

impl Call {
    pub fn get(path: String) -> Self {
        Self {
            method: Method::GET,
            path,
            body: None,
            sent: Sent::Plain,
            accept: "",
        }
    }
}

/// JSON that is also valid YAML. The server reads an apply as YAML, which forbids or rewrites some
/// characters that JSON leaves bare.
pub(super) fn encode(body: &Value) -> Vec<u8> {
    let text = body.to_string();
    let is_special_in_yaml = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if !text.contains(is_special_in_yaml) {
        return text.into_bytes();
    }
    let escape = |c: char| {
        if is_special_in_yaml(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect::<String>().into_bytes()
}

impl Cluster {
    /// A request is retried only if the response calls for that: the server did nothing then, so
    /// any verb is safe to repeat.
    pub(super) async fn send(&self, call: Call) -> Result<Vec<u8>, Error> {
        let mut attempt = 0;
        loop {
            let (response, body) = self.exchange(&call).await?;
            self.keepalive().record_activity();
            if response.status.is_success() {
                return Ok(body);
            }
            let refusal = || Error::from_response(response.status.as_u16(), &body, &call.sent);
            sleep(retry_delay(&response, attempt).ok_or_else(refusal)?).await;
            attempt += 1;
        }
    }

    async fn exchange(&self, call: &Call) -> Result<(Parts, Vec<u8>), Error> {
        let _share = match &self.account {
            Some(account) => account.permits.acquire().await.ok(),
            None => None,
        };
        let _permit = self.server.permits.acquire().await;
        let is_fenced_off = || {
            self.may_write
                .as_ref()
                .is_some_and(|may_write| !may_write())
        };
        if call.method != Method::GET && is_fenced_off() {
            return Err(Error::Unreachable(
                "this replica's Lease has run out".into(),
            ));
        }
        let request = self.request(call)?.map(Into::into);
        let exchange = async {
            let (response, body) = self.client().send(request).await?.into_parts();
            Ok((response, body.collect_bytes().await?.into()))
        };
        // Boxed, so that the many who wait for a permit do not each hold the room for a request.
        Box::pin(with_timeout(exchange)).await
    }

    /// Opens a long response, such as a watch or a Pod's log. `path` must be escaped already.
    pub async fn stream(&self, path: String) -> Result<impl AsyncBufRead + Send + use<>, Error> {
        self.stream_as(path, "").await
    }

    /// The same with an `Accept` header.
    pub(crate) async fn stream_as(
        &self,
        path: String,
        accept: &'static str,
    ) -> Result<impl AsyncBufRead + Send + use<>, Error> {
        let call = Call {
            accept,
            ..Call::get(path)
        };
        let mut attempt = 0;
        loop {
            let request = self.request(&call)?.map(Into::into);
            let (response, body) = with_timeout(self.client().send(request))
                .await?
                .into_parts();
            self.keepalive().record_activity();
            if response.status.is_success() {
                return Ok(body
                    .into_data_stream()
                    .map_err(io::Error::other)
                    .into_async_read());
            }
            let body = with_timeout(body.collect_bytes()).await?;
            let refusal = || Error::from_response(response.status.as_u16(), &body, &call.sent);
            sleep(retry_delay(&response, attempt).ok_or_else(refusal)?).await;
            attempt += 1;
        }
    }

    fn request(&self, call: &Call) -> Result<Request<Vec<u8>>, Error> {
        let mut request = Request::builder().method(&call.method).uri(&call.path);
        if let Some(account) = &self.account {
            request = request.header("Impersonate-User", &account.user);
        }
        if !call.accept.is_empty() {
            request = request.header(ACCEPT, call.accept);
        }
        let built = match &call.body {
            Some((content_type, body)) => request
                .header(CONTENT_TYPE, *content_type)
                .body(body.clone()),
            None => request.body(Vec::new()),
        };
        built.map_err(|error| Error::Unreachable(format!("cannot form the request: {error}")))
    }
}

/// How long to wait before a refused request is sent again, if it is to be.
fn retry_delay(response: &Parts, attempt: u32) -> Option<Duration> {
    if attempt >= RETRIES {
        return None;
    }
    let retry_after = response
        .headers
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let requested = match retry_after {
        Some(seconds) => Duration::from_secs(seconds).min(LONGEST_PAUSE),
        None if response.status == 429 => Duration::ZERO,
        None => return None,
    };
    Some(requested + backoff(attempt, Duration::from_millis(100), LONGEST_PAUSE))
}

async fn with_timeout<T>(exchange: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let timed_out = |_| Error::Unreachable(format!("no answer within {} s", TIMEOUT.as_secs()));
    timeout(TIMEOUT, exchange)
        .await
        .map_err(timed_out)?
        .map_err(|error| unreachable(&error))
}

pub(super) fn unreachable(error: &kube::Error) -> Error {
    let causes = || iter::successors(error.source(), |&cause| cause.source());
    // A credential plugin's error quotes its command line, environment and output.
    if causes().any(|cause| cause.is::<kube::client::AuthError>()) {
        return Error::Unreachable("its credentials cannot be read, or their plugin failed".into());
    }
    Error::Unreachable(
        causes()
            .last()
            .map_or(error.to_string(), ToString::to_string),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_that_yaml_would_change_are_escaped() {
        let value = Value::from("é\u{85}\u{7f}\u{2028}");
        assert_eq!(
            String::from_utf8(encode(&value)).unwrap(),
            r#""é\u0085\u007f\u2028""#
        );
    }
}
