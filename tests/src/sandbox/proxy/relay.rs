//! Forwards one request through the proxy. An error here closes the client's connection.

use std::sync::Arc;

use anyhow::{Result, bail};
use axum::body::{Body, BodyDataStream, to_bytes};
use futures::{StreamExt, stream};
use http::{
    Request, Response,
    header::{ACCEPT_ENCODING, CONTENT_TYPE, HOST, RETRY_AFTER, TRANSFER_ENCODING},
};
use serde_json::{Value, json};
use tokio::sync::broadcast::Receiver;

use super::{Call, Fault, Shared};

/// A fault that is applied to all open watches.
#[derive(Clone, Copy)]
pub(super) enum WatchFault {
    Mute,
    Expire,
    Cut,
    CutIfMuted,
}

pub(super) async fn relay(shared: Arc<Shared>, request: Request<Body>) -> Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let call = Call::new(&head.method, &head.uri);
    let body = to_bytes(body, usize::MAX).await?;
    let (fault, healed) = shared.choose_fault(&call);
    let answer = |code| {
        Response::builder()
            .status(code)
            .header(CONTENT_TYPE, "application/json")
    };
    match fault {
        Some(Fault::Throttle(seconds)) => {
            let mut status = status(429);
            status["details"] = json!({"retryAfterSeconds": seconds});
            return Ok(answer(429)
                .header(RETRY_AFTER, seconds)
                .body(status.to_string().into())?);
        }
        Some(Fault::Expire) if call.verb == "watch" => {
            return Ok(answer(200).body(expiry().into())?);
        }
        Some(Fault::Expire) => return Ok(answer(410).body(status(410).to_string().into())?),
        Some(Fault::Status(code)) => return Ok(answer(code).body(status(code).to_string().into())?),
        Some(Fault::Cut) => bail!("cut"),
        Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
        Some(Fault::Hold) => healed.cancelled().await,
        Some(Fault::LoseAnswer) | None => {}
    }
    for name in [HOST, ACCEPT_ENCODING, TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
    let mut onward = Request::builder()
        .method(head.method)
        .uri(&call.uri)
        .body(body.into())?;
    *onward.headers_mut() = head.headers;
    let watch_faults = (call.verb == "watch").then(|| shared.watches.subscribe());
    let mut response = shared.upstream.send(onward).await?.map(Body::new);
    if fault == Some(Fault::LoseAnswer) {
        bail!("cut");
    }
    response.headers_mut().remove(TRANSFER_ENCODING);
    Ok(
        match watch_faults.filter(|_| response.status().is_success()) {
            Some(watch_faults) => response.map(|body| Watch::body(body, watch_faults)),
            None => response,
        },
    )
}

fn status(code: u16) -> Value {
    let reason = match code {
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    let message = format!("injected fault: {reason}");
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    })
}

fn expiry() -> String {
    format!("{}\n", json!({"type": "ERROR", "object": status(410)}))
}

/// An open watch. It passes whole lines only, so that an injected event never lands inside a real
/// one.
struct Watch {
    events: BodyDataStream,
    watch_faults: Receiver<WatchFault>,
    pending: Vec<u8>,
    is_muted: bool,
}

impl Watch {
    fn body(body: Body, watch_faults: Receiver<WatchFault>) -> Body {
        let watch = Self {
            events: body.into_data_stream(),
            watch_faults,
            pending: Vec::new(),
            is_muted: false,
        };
        Body::from_stream(stream::try_unfold(Some(watch), async |watch| match watch {
            Some(watch) => watch.next().await,
            None => Ok(None),
        }))
    }

    /// The next lines, and the watch unless they end it.
    async fn next(mut self) -> Result<Option<(Vec<u8>, Option<Self>)>> {
        loop {
            tokio::select! {
                biased;
                watch_fault = self.watch_faults.recv() => match watch_fault? {
                    WatchFault::Mute => self.is_muted = true,
                    WatchFault::Expire => return Ok(Some((expiry().into(), None))),
                    WatchFault::CutIfMuted if !self.is_muted => {}
                    WatchFault::Cut | WatchFault::CutIfMuted => bail!("cut"),
                },
                chunk = self.events.next() => match chunk.transpose()? {
                    Some(_) if self.is_muted => {}
                    Some(chunk) => self.pending.extend_from_slice(&chunk),
                    None => return Ok(None),
                },
            }
            if let Some(end) = self.pending.iter().rposition(|&byte| byte == b'\n') {
                return Ok(Some((self.pending.drain(..=end).collect(), Some(self))));
            }
        }
    }
}
