//! `engine-root render`.

use std::sync::Arc;

use anyhow::{Context, bail};
use tandem_configsync::controller::deletion;
use tandem_manifest::{Manifest, Origin};
use tandem_review::{Finding, Place, Severity, stream};
use tandem_service::cli::{self, Format, Outcome, Output, print_note};

use super::{
    hooks, masking,
    nested::{self, Destination, Node, SyncTree, Unread},
    repository::Location,
    team_view,
};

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

/// A manifest, with the comments to print above its source's.
type Document = (Vec<String>, Manifest);

impl Render {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let environment = self.location.environment().await?;
        let top = self
            .location
            .read(&environment, self.revision.as_deref())
            .await?;
        let sources = self.location.sources(&environment)?;
        let destination = Destination::named(self.cluster_name.as_deref());
        let tree = nested::follow(&sources, Arc::new(top), destination).await;
        for note in tree.notes() {
            print_note(note);
        }
        if print_errors(&tree) {
            return Ok(Outcome::Findings);
        }
        ensure_complete(&tree)?;

        let mut documents: Vec<_> = tree.nodes.iter().flat_map(documents).collect();
        if let Some(name) = &self.tenant {
            let manifests: Vec<_> = documents
                .into_iter()
                .map(|(_, manifest)| manifest)
                .collect();
            let known = team_view::teams(&manifests).join(", ");
            let view = team_view::of_team(&manifests, name).with_context(|| {
                format!("there is no Tenant or AppProject {name}; there are: {known}")
            })?;
            documents = view
                .into_iter()
                .map(|manifest| (Vec::new(), manifest))
                .collect();
        }
        if self.show_secrets {
            cli::reveal_credentials();
        } else {
            for (_, manifest) in &mut documents {
                masking::mask_credentials(&mut manifest.object);
            }
        }
        print(&documents, self.output.format.unwrap_or_default())?;
        Ok(Outcome::Success)
    }
}

/// Returns whether there are any.
fn print_errors(tree: &SyncTree) -> bool {
    let place = Place::default();
    let mut findings = tree.conflicts(&place);
    findings.extend(tree.nodes.iter().flat_map(|node| tree.errors(node, &place)));
    findings.retain(|finding| finding.severity == Severity::Error);
    for Finding {
        problem,
        repository,
        ..
    } in &findings
    {
        match repository {
            Some(address) => print_note(format_args!(
                "{problem} (from {})",
                tandem_manifest::printable(address)
            )),
            None => print_note(problem),
        }
    }
    !findings.is_empty()
}

/// Whoever compares two outputs would take the missing objects for deleted ones.
fn ensure_complete(tree: &SyncTree) -> anyhow::Result<()> {
    let mut names = Vec::new();
    let mut lines = String::new();
    for node in &tree.nodes {
        if let Err(Unread::Unavailable(cause)) = &node.content {
            names.push(node.name.as_str());
            lines += &format!(
                "cannot read the source of RootSync {}: {cause}\n",
                node.name
            );
        }
    }
    if !names.is_empty() {
        bail!("{lines}to print the rest, pass --skip {}", names.join(","));
    }
    Ok(())
}

/// A RootSync's expanded manifests and hooks, and then its claims.
fn documents(node: &Node) -> Vec<Document> {
    let (Ok(content), Some(desired)) = (&node.content, node.desired()) else {
        return Vec::new();
    };
    let mut manifests = content.expanded.clone();
    for target in &desired.targets {
        if deletion::is_claim(Some(target)) {
            manifests.push(Manifest {
                object: target.object(),
                origin: target.origin.clone(),
            });
        }
    }
    let mut documents = Vec::new();
    for mut manifest in manifests {
        // A file elsewhere must not be mistaken for the one of the same name in the checkout.
        if let Some(address) = &content.repository.address {
            let Origin { file, line } = manifest.origin;
            manifest.origin = Origin::new(format!("{address}//{file}"), line);
        }
        let mut comments = Vec::new();
        if node.declaration.is_some() {
            comments.push(format!("RootSync: {}", node.name));
        }
        if let Some(events) = hooks::events(&manifest.object) {
            let names: Vec<_> = events.iter().map(|event| event.as_str()).collect();
            comments.push(format!("Hook: {}", names.join(", ")));
        }
        documents.push((comments, manifest));
    }
    documents
}

fn print(documents: &[Document], format: Format) -> std::io::Result<()> {
    match format {
        Format::Yaml => {
            let text = |(comments, manifest): &Document| {
                let source = (stream::source(&manifest.origin), &manifest.object);
                let comments: String = comments.iter().map(|it| stream::comment(it)).collect();
                comments + &stream::write([source].into_iter())
            };
            cli::print_masked(&documents.iter().map(text).collect::<Vec<_>>().join("---\n"))
        }
        Format::Json => format.print_objects(documents.iter().map(|(_, it)| &it.object)),
    }
}
