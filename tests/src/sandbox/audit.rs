//! Exact request counts, from the API server's own audit log.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
};

use tandem_manifest::Object;

/// One request that the API server answered. A watch counts when it opens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Whose credentials it carried.
    pub user: String,
    /// Whom it impersonated, or nothing.
    pub impersonated: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural, such as `configmaps`; empty for discovery.
    pub resource: String,
    /// Such as `status`, or nothing.
    pub subresource: String,
    /// The object's namespace, or nothing.
    pub namespace: String,
    /// The object's name, or nothing.
    pub name: String,
    /// Whether it was a dry run.
    pub dry_run: bool,
    /// The answer's status code.
    pub code: u16,
    /// The path and query.
    pub uri: String,
}

impl Request {
    /// Whether it requested a change, even as a dry run or unsuccessfully.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    fn parse(line: &str) -> Option<Self> {
        let event: Object = serde_json::from_str(line).ok()?;
        let text = |pointer| event.text(pointer).to_owned();
        let counted_stage = if event.text("/verb") == "watch" {
            "ResponseStarted"
        } else {
            "ResponseComplete"
        };
        (event.text("/stage") == counted_stage).then(|| Self {
            user: text("/user/username"),
            impersonated: text("/impersonatedUser/username"),
            verb: text("/verb"),
            resource: text("/objectRef/resource"),
            subresource: text("/objectRef/subresource"),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            dry_run: event.text("/requestURI").contains("dryRun=All"),
            code: event.0["responseStatus"]["code"]
                .as_u64()
                .and_then(|code| code.try_into().ok())
                .unwrap_or_default(),
            uri: text("/requestURI"),
        })
    }
}

/// The audit log from some moment on. `user` below matches both who sent a request and whom it
/// impersonated.
#[derive(Clone, Debug)]
pub struct Audit {
    log: PathBuf,
    start: u64,
}

impl Audit {
    pub(super) fn from_now(log: PathBuf) -> Self {
        Self {
            start: fs::metadata(&log).map_or(0, |file| file.len()),
            log,
        }
    }

    /// All of a user's requests, in the order in which they were answered.
    pub fn requests(&self, user: &str) -> Vec<Request> {
        let mut bytes = Vec::new();
        let mut log = File::open(&self.log).expect("the API server keeps an audit log");
        log.seek(SeekFrom::Start(self.start))
            .and_then(|_| log.read_to_end(&mut bytes))
            .expect("the log is readable");
        let text = String::from_utf8_lossy(&bytes);
        let requests = text
            .lines()
            .filter(|line| line.contains(user))
            .filter_map(Request::parse);
        requests
            .filter(|request| request.user == user || request.impersonated == user)
            .collect()
    }

    /// All except watches and requests for Leases. An engine at rest makes none.
    pub fn work(&self, user: &str) -> Vec<Request> {
        let mut requests = self.requests(user);
        requests.retain(|request| request.verb != "watch" && request.resource != "leases");
        requests
    }

    /// The writes, with dry runs and refused ones, but without those to Leases.
    pub fn writes(&self, user: &str) -> Vec<Request> {
        self.work(user)
            .into_iter()
            .filter(Request::is_write)
            .collect()
    }
}
