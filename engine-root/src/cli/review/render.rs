//! `engine-root render`.

use anyhow::Context;
use tandem_manifest::Manifest;
use tandem_review::stream;
use tandem_service::cli::{self, Format, Outcome, Output, print_note};

use super::{masking, repository::Location, team_view};

#[derive(clap::Args)]
pub struct Render {
    #[command(flatten)]
    location: Location,
    /// Render for the cluster of this name, as cluster selectors see it
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// Render this revision of the checkout, such as origin/main, in place of the files on disk
    #[arg(long, value_name = "REV")]
    revision: Option<String>,
    /// Print only what concerns this Tenant or AppProject, for its team's
    /// `engine-tenant vet --platform`
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Print Secrets' values and other credentials rather than mask them
    #[arg(long)]
    show_secrets: bool,
    #[command(flatten)]
    output: Output,
}

impl Render {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let repository = match &self.revision {
            Some(revision) => self.location.read_at(revision).await?,
            None => self.location.read().await?,
        };
        if let Some(note) = repository.lookup_note() {
            print_note(note);
        }
        let mut manifests = match repository.for_cluster(self.cluster_name.as_deref()) {
            Ok(objects) => objects.with_claims(),
            Err(problems) => {
                for problem in problems {
                    print_note(problem);
                }
                return Ok(Outcome::Findings);
            }
        };
        if let Some(name) = &self.tenant {
            let known = team_view::teams(&manifests).join(", ");
            manifests = team_view::of_team(&manifests, name).with_context(|| {
                format!("there is no Tenant or AppProject {name}; there are: {known}")
            })?;
        }
        if self.show_secrets {
            cli::reveal_credentials();
        } else {
            for manifest in &mut manifests {
                masking::mask_credentials(&mut manifest.object);
            }
        }
        print(&manifests, self.output.format.unwrap_or_default())?;
        Ok(Outcome::Success)
    }
}

fn print(manifests: &[Manifest], format: Format) -> std::io::Result<()> {
    match format {
        Format::Yaml => {
            let documents = manifests
                .iter()
                .map(|manifest| (stream::source(&manifest.origin), &manifest.object));
            cli::print_masked(&stream::write(documents))
        }
        Format::Json => format.print_objects(manifests.iter().map(|manifest| &manifest.object)),
    }
}
