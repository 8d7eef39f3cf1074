//! An HTTP server that records what it is sent and answers as the test says.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::DefaultBodyLimit,
};
use http::{HeaderMap, Method, Response, Uri};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::{TIMEOUT, background, within};

/// A request that a [`Mock`] got.
#[derive(Clone, Debug)]
pub struct Received {
    /// Its method.
    pub method: Method,
    /// Its path.
    pub path: String,
    /// Its query, without the `?`.
    pub query: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: String,
}

impl Received {
    /// One header's value, or nothing.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }

    /// The body as JSON. Panics if it is not.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.body))
    }
}

/// A [`Mock`]'s answer.
#[derive(Clone, Debug)]
pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: Bytes,
    delay: Duration,
}

impl Reply {
    /// An empty answer.
    pub fn status(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Bytes::new(),
            delay: Duration::ZERO,
        }
    }

    /// 200, with JSON.
    pub fn json(value: &Value) -> Self {
        Self::status(200)
            .header("content-type", "application/json")
            .body(value.to_string())
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body.
    #[must_use]
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self {
            body: body.into(),
            ..self
        }
    }

    /// Delays the answer.
    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    async fn send(self) -> Response<Body> {
        tokio::time::sleep(self.delay).await;
        let head = Response::builder().status(self.status);
        let head = self
            .headers
            .iter()
            .fold(head, |head, (name, value)| head.header(name, value));
        head.body(self.body.into())
            .expect("the reply's status and headers are valid")
    }
}

struct Script {
    received: Vec<Received>,
    answer: Box<dyn FnMut(&Received) -> Reply + Send>,
}

/// A server on loopback, which stops when this is dropped.
pub struct Mock {
    address: SocketAddr,
    script: Arc<Mutex<Script>>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Mock {
    /// Starts a server that answers everything with 200.
    pub fn start() -> Self {
        let script = Arc::new(Mutex::new(Script {
            received: Vec::new(),
            answer: Box::new(|_| Reply::status(200)),
        }));
        let shared = script.clone();
        let handle = move |method, uri: Uri, headers, body: Bytes| {
            let path = uri.path().into();
            let query = uri.query().unwrap_or_default().into();
            let request = Received {
                method,
                path,
                query,
                headers,
                body: String::from_utf8_lossy(&body).into(),
            };
            let mut script = shared.lock();
            let reply = (script.answer)(&request);
            script.received.push(request);
            reply.send()
        };
        let routes = Router::new()
            .fallback(handle)
            .layer(DefaultBodyLimit::disable());
        let listener = background::listen().expect("a loopback port is free");
        let address = listener.local_addr().expect("a listener has an address");
        let server =
            async move { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
        Self {
            address,
            script,
            _server: background::spawn(server),
        }
    }

    /// Sets how it answers from now on.
    pub fn answer(&self, answer: impl FnMut(&Received) -> Reply + Send + 'static) {
        self.script.lock().answer = Box::new(answer);
    }

    /// The URL of a path, such as `/hook`.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// The requests so far, in order.
    pub fn received(&self) -> Vec<Received> {
        self.script.lock().received.clone()
    }

    /// Waits until there are at least `count` requests, and returns them all.
    pub async fn wait(&self, count: usize) -> Result<Vec<Received>> {
        within(
            TIMEOUT,
            &format!("the mock has {count} requests"),
            async || {
                let received = self.received();
                ensure!(received.len() >= count, "{received:#?}");
                Ok(received)
            },
        )
        .await
    }
}
