//! One live object, as it may be shown.

use tandem_manifest::{Object, mask};
use tenant_model::application::{AppKey, status::SourceType};

use super::{Session, apps::App};

impl Session {
    /// An object of an Application's tree, without the values that a chart has copied into it from
    /// a Secret. This renders the Application, because only a render registers those values for
    /// masking, and another replica may have made the last one.
    pub async fn live_manifest(&self, app: &App, object: &Object) -> Object {
        let status = app.status();
        let mut tools = status.source_type.iter().chain(&status.source_types);
        let may_use_charts =
            tools.any(|tool| matches!(tool, SourceType::Helm | SourceType::Kustomize));
        if may_use_charts {
            // Sources that cannot be read must not keep people from the live objects.
            self.manifests(app, "").await.ok();
        }
        let mut object = object.clone();
        mask::copied_values(&mut object, &AppKey::of(app).owner(&self.namespace));
        object
    }
}
