//! `engine-tenant schema`. The CRDs leave sources, templates and generators open, and these schemas
//! fill them in.

use serde_json::{Value, json};
use tandem_configsync::rootsync::{self, reposync};
use tandem_review::schema::editor;
use tandem_service::cli::{Format, Outcome};
use tenant_appset::Generator;
use tenant_model::{
    application, applicationset, project,
    schema::{GROUP, VERSION},
};
use tenant_state::source;

#[derive(clap::Args)]
pub struct Schema {
    /// The kind
    #[arg(ignore_case = true)]
    kind: Kind,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum Kind {
    Application,
    ApplicationSet,
    AppProject,
    RepoSync,
}

impl Schema {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let api_version = match self.kind {
            Kind::RepoSync => rootsync::API_VERSION.into(),
            _ => format!("{GROUP}/{VERSION}"),
        };
        let schema = editor::of(
            &api_version,
            &format!("{:?}", self.kind),
            fields(self.kind)?,
        );
        Format::Json.print(&schema)?;
        Ok(Outcome::Success)
    }
}

/// The schemas of a kind's top-level fields.
fn fields(kind: Kind) -> serde_json::Result<Value> {
    let mut crd = match kind {
        Kind::Application => serde_json::to_value(application::crd())?,
        Kind::ApplicationSet => serde_json::to_value(applicationset::crd())?,
        Kind::AppProject => serde_json::to_value(project::crd())?,
        Kind::RepoSync => reposync::crd().0,
    };
    let mut all = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"].take();
    let spec = &mut all["spec"]["properties"];
    match kind {
        Kind::Application => {
            spec["source"]["properties"] = source::fields();
            spec["sources"]["items"]["properties"] = source::fields();
        }
        Kind::ApplicationSet => {
            spec["generators"]["items"]["properties"] = Generator::fields(1);
            spec["template"]["properties"] =
                template(fields(Kind::Application)?["spec"]["properties"].take());
        }
        Kind::AppProject | Kind::RepoSync => {}
    }
    Ok(all)
}

/// The fields of a set's template. None is required, since a generator's template or the patch may
/// give the rest.
fn template(spec: Value) -> Value {
    let text = json!({"type": "string"});
    let texts = json!({"type": "object", "additionalProperties": text});
    json!({
        "metadata": {
            "type": "object",
            "properties": {
                "name": text,
                "namespace": text,
                "labels": texts,
                "annotations": texts,
                "finalizers": {"type": "array", "items": text},
            },
        },
        "spec": {"type": "object", "properties": spec},
    })
}
