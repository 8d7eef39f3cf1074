//! Sets for the unit tests.

use serde_json::{Value, json};
use tandem_manifest::Object;
use tenant_model::applicationset::ApplicationSet;

use super::Set;

/// A valid set of one Application, with a merge patch on its spec.
pub fn object(patch: Value) -> ApplicationSet {
    let mut spec = json!({
        "goTemplate": true,
        "goTemplateOptions": ["missingkey=error"],
        "generators": [{"list": {"elements": [{"name": "web"}]}}],
        "template": {
            "metadata": {"name": "{{.name}}"},
            "spec": {
                "project": "shop",
                "source": {"repoURL": "https://git.example.com/shop.git", "path": "."},
                "destination": {"name": "in-cluster", "namespace": "shop"},
                "syncPolicy": {"automated": {"prune": true}},
            },
        },
    });
    json_patch::merge(&mut spec, &patch);
    let metadata = json!({"name": "fleet", "namespace": "argocd", "uid": "set-1"});
    ApplicationSet::new(Object(json!({"metadata": metadata, "spec": spec})))
}

pub fn set(patch: Value) -> Set {
    Set::parse(&object(patch), "argocd").unwrap()
}
