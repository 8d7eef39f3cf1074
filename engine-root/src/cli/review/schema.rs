//! `engine-root schema`.

use serde_json::{Value, json};
use tandem_configsync::{platform, rootsync};
use tandem_review::schema::editor;
use tandem_service::cli::{Format, Outcome};

#[derive(clap::Args)]
pub struct Schema {
    /// The kind
    #[arg(ignore_case = true)]
    kind: Kind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum Kind {
    Tenant,
    RootSync,
}

impl Schema {
    pub fn run(self) -> anyhow::Result<Outcome> {
        Format::Json.print(&self.kind.schema())?;
        Ok(Outcome::Success)
    }
}

impl Kind {
    fn schema(self) -> Value {
        match self {
            Self::Tenant => {
                let fields = json!({"spec": platform::tenant_schema()});
                editor::of("tandem.gitops/v1alpha1", "Tenant", fields)
            }
            Self::RootSync => editor::of_crd(&rootsync::crds()[0]),
        }
    }
}
