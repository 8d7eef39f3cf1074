//! The parts of the API's responses that commands read, where the server has no type for them.

use serde::Deserialize;
use tandem_sync::health::Status as Health;

/// The body of an error, and an `error` in a log stream.
#[derive(Deserialize)]
pub struct ErrorBody {
    pub message: String,
}

/// The response of `manifests`.
#[derive(Deserialize)]
pub struct Manifests {
    /// Each object as JSON text.
    pub manifests: Vec<String>,
}

/// The response to a request for a token.
#[derive(Deserialize)]
pub struct IssuedToken {
    pub token: String,
}

/// The response of `resource-tree`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceTree {
    pub nodes: Vec<TreeNode>,
    /// Why some objects are left out.
    pub warnings: Vec<String>,
}

/// One live object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TreeNode {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
    pub health: Option<NodeHealth>,
    parent_refs: Vec<ParentRef>,
}

#[derive(Deserialize)]
pub struct NodeHealth {
    pub status: Health,
    #[serde(default)]
    pub message: String,
}

#[derive(Deserialize)]
struct ParentRef {
    uid: Option<String>,
}

impl TreeNode {
    /// The UID of the object that owns it.
    pub fn parent(&self) -> Option<&str> {
        self.parent_refs.first()?.uid.as_deref()
    }
}

/// One entry of a log stream.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LogEntry {
    pub result: LogLine,
    /// Set in place of `result` if a Pod's log cannot be read.
    pub error: Option<ErrorBody>,
}

/// One line of a Pod's log.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogLine {
    pub content: String,
    pub pod_name: String,
    /// Whether this marks the end of the stream, and is no line.
    pub last: bool,
}
