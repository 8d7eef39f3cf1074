//! One live object, as it may be shown.

use tandem_manifest::{Object, mask};
use tenant_model::application::{AppKey, status::SourceType};

use super::{Session, apps::App};

impl Session {
    /// An object of an Application's tree, without what a chart has copied into it from a Secret.
    /// Only a render tells which values those are, and another replica may have made the last one.
    pub async fn live_manifest(&self, app: &App, object: &Object) -> Object {
        let status = app.status();
        if status
            .source_type
            .iter()
            .chain(&status.source_types)
            .any(|tool| matches!(tool, SourceType::Helm | SourceType::Kustomize))
        {
            // Sources that cannot be read must not keep people from the live objects.
            self.manifests(app, "").await.ok();
        }
        let mut object = object.clone();
        mask::copied_values(&mut object, &AppKey::of(app).owner(&self.namespace));
        object
    }
}
