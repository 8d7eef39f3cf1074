//! Where the test client finds each kind. It shares no code with the engines' discovery, which it
//! helps to check.

use serde_json::Value;
use tandem_manifest::Object;

/// Asks for all groups in one answer.
pub(super) const AGGREGATED: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// One version of one kind.
#[derive(Clone)]
pub(super) struct Resource {
    group: String,
    pub api_version: String,
    pub kind: String,
    plural: String,
    pub is_namespaced: bool,
}

impl Resource {
    /// Each resource in an aggregated discovery document, preferred versions first.
    pub(super) fn all_in(document: &Object) -> Vec<Self> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut all = Vec::new();
        for item in document.list("/items") {
            let group = text(&item["metadata"]["name"]);
            for version in item["versions"].as_array().into_iter().flatten() {
                let api_version = format!("{group}/{}", text(&version["version"]));
                all.extend(
                    version["resources"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .map(|resource| Self {
                            group: group.clone(),
                            api_version: api_version.trim_start_matches('/').into(),
                            kind: text(&resource["responseKind"]["kind"]),
                            plural: text(&resource["resource"]),
                            is_namespaced: resource["scope"] == "Namespaced",
                        }),
                );
            }
        }
        all
    }

    /// Whether it has this name: `Kind`, `Kind.group` or `apiVersion/Kind`.
    pub(super) fn is_called(&self, name: &str) -> bool {
        match (name.rsplit_once('/'), name.split_once('.')) {
            (Some((api_version, kind)), _) => self.api_version == api_version && self.kind == kind,
            (None, Some((kind, group))) => self.kind == kind && self.group == group,
            (None, None) => self.kind == name,
        }
    }

    /// The path of an object, or of the collection if `name` is empty.
    pub(super) fn path(&self, namespace: &str, name: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = match self.is_namespaced && !namespace.is_empty() {
            true => format!("/namespaces/{namespace}"),
            false => String::new(),
        };
        format!("/{root}/{}{scope}/{}/{name}", self.api_version, self.plural)
            .trim_end_matches('/')
            .into()
    }
}
