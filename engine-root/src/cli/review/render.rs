//! `engine-root render`.

use anyhow::Context;
use tandem_review::stream;
use tandem_service::cli::{self, Format, Outcome, Output, print_note};

use crate::{cli::review::Location, cli::review::view};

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
    /// Print only what bears on this Tenant or AppProject, for its team's
    /// `engine-tenant vet --platform`
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Print Secrets' values rather than mask them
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
        repository.lookup_note().into_iter().for_each(print_note);
        let mut manifests = match repository.for_cluster(self.cluster_name.as_deref()) {
            Ok(rendition) => rendition.with_claims(),
            Err(problems) => {
                problems.iter().for_each(print_note);
                return Ok(Outcome::Findings);
            }
        };
        if let Some(name) = &self.tenant {
            let known = view::teams(&manifests).join(", ");
            manifests = view::of_team(manifests, name).with_context(|| {
                format!("there is no Tenant or AppProject {name}; there are: {known}")
            })?;
        }
        manifests
            .iter_mut()
            .filter(|_| !self.show_secrets)
            .for_each(|manifest| view::mask(&mut manifest.object));
        if self.show_secrets {
            cli::reveal_credentials();
        }
        match self.output.format.unwrap_or_default() {
            Format::Yaml => cli::print_masked(&stream::write(
                manifests
                    .iter()
                    .map(|it| (stream::source(&it.origin), &it.object)),
            )),
            Format::Json => {
                Format::Json.print_objects(manifests.iter().map(|manifest| &manifest.object))
            }
        }?;
        Ok(Outcome::Success)
    }
}
