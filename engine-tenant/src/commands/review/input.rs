//! The arguments that `vet`, `render` and `diff` share.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Instant,
};

use anyhow::{bail, ensure};
use tandem_review::{Severity, listed};
use tandem_source::{
    git::{self, Mirrors},
    render::{self, Capabilities, Renderer},
};
use tenant_review::{
    app::App,
    checkout::{Checkout, CheckoutArg},
    expansion::{AppFilter, Environment, Expansion},
    platform::Platform,
};

/// What to expand.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Input {
    /// The output of `engine-root render`, or - for standard input; may be repeated, as for a file
    /// of repository Secrets
    #[arg(long, value_name = "FILE", required = true)]
    platform: Vec<PathBuf>,
    /// Read this folder in place of a repository, or of its revision REV; URL may be left out if
    /// the platform names only one; may be repeated
    #[arg(long, value_name = "[URL[#REV]=]DIR")]
    checkout: Vec<CheckoutArg>,
    /// What `engine-root render` gives for another cluster, whose claims then count too; may be
    /// repeated
    #[arg(long, value_name = "CLUSTER=FILE", value_parser = parse_cluster_file)]
    claims: Vec<(String, PathBuf)>,
    #[command(flatten)]
    filter: AppFilter,
    /// The tenant engine's namespace
    #[arg(long, short, value_name = "NAME", default_value = "argocd")]
    namespace: String,
    /// The Kubernetes version that charts see [default: Helm's]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// The APIs that charts see, beside Helm's own and the platform's CRDs
    #[arg(long, value_name = "GROUP/VERSION", value_delimiter = ',')]
    api_versions: Vec<String>,
}

fn parse_cluster_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (cluster, file) = text.split_once('=').ok_or("expected CLUSTER=FILE")?;
    Ok((cluster.into(), file.into()))
}

impl Input {
    pub fn environment(&self) -> anyhow::Result<Environment> {
        let cache = tandem_service::run::cache_dir("engine-tenant", None)?;
        let started = Instant::now();
        let mut remote_platforms = BTreeMap::new();
        for (cluster, file) in &self.claims {
            remote_platforms.insert(cluster.clone(), self.read(std::slice::from_ref(file))?);
        }
        Ok(Environment {
            mirrors: Mirrors::new(git::Settings::new(cache.join("git"))),
            renderer: Renderer::new(render::Settings::default()),
            started,
            namespace: self.namespace.clone(),
            capabilities: Capabilities {
                kube_version: self.kube_version.clone().unwrap_or_default(),
                api_versions: self.api_versions.clone(),
            },
            remote_platforms,
            filter: self.filter.clone(),
        })
    }

    pub fn read(&self, files: &[PathBuf]) -> anyhow::Result<Platform> {
        Ok(Platform::read(files, &self.namespace)?)
    }

    /// An empty file is what a failed `engine-root render > FILE` leaves.
    pub fn platform(&self) -> anyhow::Result<Platform> {
        let platform = self.read(&self.platform)?;
        ensure!(
            platform.manifests().next().is_some(),
            "--platform holds no objects; did `engine-root render` fail?"
        );
        Ok(platform)
    }

    pub fn checkouts(&self, platform: &Platform) -> anyhow::Result<Vec<Arc<Checkout>>> {
        self.checkout
            .iter()
            .map(|local| Ok(local.on_disk(platform)?))
            .collect()
    }

    pub async fn expand(&self) -> anyhow::Result<Expansion> {
        let platform = self.platform()?;
        let checkouts = self.checkouts(&platform)?;
        let mut expansion =
            Expansion::of(&platform, &checkouts, &self.environment()?, None).await?;
        self.check_arguments(None, &mut expansion, &checkouts)?;
        Ok(expansion)
    }

    /// Fails if an argument had no effect, since a mistyped one must not pass for a change with no
    /// findings. If `head` has errors, those may be the cause, and it only gets a note. Also adds
    /// notes on what the arguments leave unchecked.
    pub fn check_arguments(
        &self,
        base: Option<&Expansion>,
        head: &mut Expansion,
        checkouts: &[Arc<Checkout>],
    ) -> anyhow::Result<()> {
        let mut apps: Vec<&App> = Vec::new();
        if let Some(base) = base {
            apps.extend(base.apps.values());
        }
        apps.extend(head.apps.values());
        if let Some(unused) = self.unused_argument(&apps, checkouts) {
            if !head
                .all_findings()
                .any(|finding| finding.severity == Severity::Error)
            {
                bail!("{unused}");
            }
            head.notes.insert(unused);
        }
        head.notes.extend(self.missing_claims_note(head));
        head.notes.extend(lookup_note(head));
        head.notes.extend(ambiguous_checkout_notes(head, checkouts));
        Ok(())
    }

    /// A message about the first argument that had no effect.
    fn unused_argument(&self, apps: &[&App], checkouts: &[Arc<Checkout>]) -> Option<String> {
        if !self.filter.is_empty() && apps.is_empty() {
            return Some("no Application matches --app, --project and --cluster".into());
        }
        if let Some(message) = unused_checkout(apps, checkouts) {
            return Some(message);
        }
        // A filter may leave out all the Applications of a cluster.
        if !self.filter.is_empty() {
            return None;
        }
        let clusters: BTreeSet<_> = apps.iter().map(|app| app.place().cluster).collect();
        let (name, _) = self
            .claims
            .iter()
            .find(|(name, _)| !clusters.contains(name))?;
        Some(format!(
            "no Application deploys to {name}, which --claims names; they deploy to {}",
            listed(clusters)
        ))
    }

    fn missing_claims_note(&self, expansion: &Expansion) -> Option<String> {
        let mut clusters = BTreeSet::new();
        for admission in expansion
            .apps
            .values()
            .filter_map(|app| app.admission.as_ref())
        {
            let cluster = &admission.cluster.name;
            if !admission.is_local() && !self.claims.iter().any(|(name, _)| name == cluster) {
                clusters.insert(cluster.clone());
            }
        }
        if clusters.is_empty() {
            return None;
        }
        Some(format!(
            "what a root engine owns on {} is not known; give it with --claims",
            listed(clusters)
        ))
    }
}

/// A message about the first checkout that nothing has read, and that no Application names.
fn unused_checkout(apps: &[&App], checkouts: &[Arc<Checkout>]) -> Option<String> {
    let revisions: Vec<_> = apps.iter().flat_map(|app| app.revisions()).collect();
    let is_used = |checkout: &Checkout| {
        checkout.was_read()
            || revisions
                .iter()
                .any(|(url, name)| checkout.replaces(url, name))
    };
    let unused = checkouts.iter().find(|checkout| !is_used(checkout))?;
    let unused = match &unused.revision {
        Some(revision) => format!("{}#{revision}", unused.url),
        None => unused.url.to_string(),
    };
    let used: BTreeSet<_> = revisions
        .iter()
        .map(|(url, name)| format!("{url}#{name}"))
        .collect();
    let used = if used.is_empty() {
        "nothing".into()
    } else {
        listed(used)
    };
    Some(format!(
        "no Application reads {unused}, which --checkout names; they read {used}"
    ))
}

/// A note for each checkout that is read in place of several revisions.
fn ambiguous_checkout_notes(expansion: &Expansion, checkouts: &[Arc<Checkout>]) -> Vec<String> {
    let revisions: Vec<_> = expansion.apps.values().flat_map(App::revisions).collect();
    let mut notes = Vec::new();
    for checkout in checkouts
        .iter()
        .filter(|checkout| checkout.revision.is_none())
    {
        let names: BTreeSet<_> = revisions
            .iter()
            .filter(|(url, _)| url.is_same_repo(&checkout.url))
            .map(|(_, name)| name.clone())
            .collect();
        if names.len() > 1 {
            notes.push(format!(
                "the checkout is read in place of each of {}; for one, write {}#REV=DIR",
                listed(names),
                checkout.url
            ));
        }
    }
    notes
}

/// Says that nothing was looked up, if a chart uses `lookup`.
pub fn lookup_note(expansion: &Expansion) -> Option<String> {
    let apps = expansion.apps.values().filter(|app| app.uses_lookup);
    let names: BTreeSet<_> = apps.map(|app| app.owner.name().to_owned()).collect();
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "nothing was looked up for the charts of {}, which use lookup; a sync may differ",
        listed(names)
    ))
}
