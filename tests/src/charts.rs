//! A Helm chart repository on loopback.

use std::sync::Arc;

use flate2::{Compression, write::GzEncoder};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::sandbox::{Mock, Received, Reply};

/// Serves the charts that it is given.
pub struct ChartServer {
    mock: Mock,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    packages: Vec<Package>,
    /// The `Authorization` header that every request must have, if any.
    login: Option<String>,
    is_down: bool,
}

struct Package {
    name: String,
    version: String,
    archive: Vec<u8>,
}

impl ChartServer {
    /// A server with no charts.
    pub fn start() -> Self {
        let mock = Mock::start();
        let state = Arc::<Mutex<State>>::default();
        let served = state.clone();
        mock.answer(move |request| served.lock().answer(request));
        Self { mock, state }
    }

    /// The repository's URL.
    pub fn url(&self) -> String {
        self.mock.url("")
    }

    /// Publishes a packaged chart.
    pub fn add_package(&self, name: &str, version: &str, archive: Vec<u8>) {
        self.state.lock().packages.push(Package {
            name: name.into(),
            version: version.into(),
            archive,
        });
    }

    /// Publishes a chart of these files, with a `Chart.yaml` added.
    pub fn publish(&self, name: &str, version: &str, files: &[(&str, &str)]) {
        let chart = format!("{{apiVersion: v2, name: {name}, version: {version}}}");
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, text) in [("Chart.yaml", chart.as_str())].iter().chain(files) {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            tar.append_data(&mut header, format!("{name}/{path}"), text.as_bytes())
                .expect("the archive is in memory");
        }
        let archive = tar.into_inner().and_then(GzEncoder::finish);
        self.add_package(name, version, archive.expect("the archive is in memory"));
    }

    /// Refuses every request that lacks this `Authorization` header.
    pub fn require_login(&self, header: &str) {
        self.state.lock().login = Some(header.into());
    }

    /// While it is down, it answers 503.
    pub fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }
}

impl State {
    fn answer(&self, request: &Received) -> Reply {
        if self.is_down {
            return Reply::status(503);
        }
        let authorization = request.header("authorization");
        if self
            .login
            .as_ref()
            .is_some_and(|login| login != authorization)
        {
            return Reply::status(401);
        }
        if request.path == "/index.yaml" {
            return Reply::status(200).body(tandem_manifest::yaml::to_string(&self.index()));
        }
        let mut packages = self.packages.iter();
        match packages.find(|package| request.path == format!("/{}", package.file())) {
            Some(package) => Reply::status(200).body(package.archive.clone()),
            None => Reply::status(404),
        }
    }

    fn index(&self) -> Value {
        let mut entries = std::collections::BTreeMap::<&str, Vec<Value>>::new();
        for package in &self.packages {
            let entry = json!({"version": package.version, "urls": [package.file()]});
            entries.entry(&package.name).or_default().push(entry);
        }
        json!({"apiVersion": "v1", "entries": entries})
    }
}

impl Package {
    fn file(&self) -> String {
        format!("{}-{}.tgz", self.name, self.version)
    }
}
