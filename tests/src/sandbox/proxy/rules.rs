//! The requests that the proxy's rules match, and the faults that they inject.

use std::time::Duration;

use http::{Method, Uri};

/// A request on its way to the API server, in the audit log's terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: &'static str,
    /// The plural, such as `configmaps`; empty for discovery.
    pub resource: String,
    /// Such as `status`, or nothing.
    pub subresource: String,
    /// The object's namespace, or nothing.
    pub namespace: String,
    /// The object's name, or nothing. A `create` has none.
    pub name: String,
    /// Whether it is a dry run.
    pub dry_run: bool,
    /// The path and query.
    pub uri: String,
}

impl Call {
    pub(super) fn new(method: &Method, uri: &Uri) -> Self {
        let steps: Vec<_> = uri
            .path()
            .split('/')
            .filter(|step| !step.is_empty())
            .collect();
        let rest = match steps.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, inside @ ..] if !inside.is_empty() => (*namespace, inside),
            _ => ("", rest),
        };
        let [resource, name, subresource] =
            [0, 1, 2].map(|index| rest.get(index).copied().unwrap_or_default());
        let asks = |pair| {
            uri.query()
                .unwrap_or_default()
                .split('&')
                .any(|given| given == pair)
        };
        let is_collection = !resource.is_empty() && name.is_empty();
        let verb = match *method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE if is_collection => "deletecollection",
            Method::DELETE => "delete",
            _ if asks("watch=true") || asks("watch=1") => "watch",
            _ if is_collection => "list",
            _ => "get",
        };
        Self {
            verb,
            resource: resource.into(),
            subresource: subresource.into(),
            namespace: namespace.into(),
            name: name.into(),
            dry_run: asks("dryRun=All"),
            uri: uri
                .path_and_query()
                .map(ToString::to_string)
                .unwrap_or_default(),
        }
    }

    /// Whether it requests a change, even as a dry run.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, "get" | "list" | "watch")
    }
}

/// What happens to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// 429, with `Retry-After` of this many seconds.
    Throttle(u32),
    /// This status code, such as 500.
    Status(u16),
    /// 410 for a `resourceVersion` that is too old. A watch gets it as an event, as from the API
    /// server.
    Expire,
    /// The connection closes, and the API server never sees the request.
    Cut,
    /// The API server carries the request out, and the connection closes in place of the answer.
    LoseAnswer,
    /// The request is forwarded after this delay.
    Delay(Duration),
    /// The request waits for [`FaultProxy::heal`](super::FaultProxy::heal).
    Hold,
}

impl Fault {
    /// A random transient fault, from which a client should recover.
    pub(super) fn random_transient(call: &Call, rng: &mut fastrand::Rng) -> Self {
        match rng.u8(..7) {
            0 => Self::Throttle(1),
            1 => Self::Status(500),
            2 => Self::Status(503),
            3 => Self::Cut,
            4 => Self::LoseAnswer,
            5 if call.verb == "watch" => Self::Expire,
            _ => Self::Delay(Duration::from_millis(rng.u64(..500))),
        }
    }
}
