//! The arguments that `vet`, `render` and `diff` share.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Instant};

use anyhow::{bail, ensure};
use tandem_review::{Severity, listed};
use tandem_source::{
    git::{self, Mirrors},
    render::{self, Capabilities, Renderer},
};
use tenant_review::{
    app::App,
    checkout::{Checkout, Local},
    expansion::{Choice, Expansion, Means},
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
    checkout: Vec<Local>,
    /// What `engine-root render` gives for another cluster, whose claims then count too; may be
    /// repeated
    #[arg(long, value_name = "CLUSTER=FILE", value_parser = cluster_file)]
    claims: Vec<(String, PathBuf)>,
    #[command(flatten)]
    choice: Choice,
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

fn cluster_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    text.split_once('=')
        .map(|(name, file)| (name.into(), file.into()))
        .ok_or("expected CLUSTER=FILE")
}

impl Input {
    pub fn means(&self) -> anyhow::Result<Means> {
        let cache = tandem_service::run::cache_dir("engine-tenant", None)?;
        let read = |(name, file): &(String, PathBuf)| {
            Ok((name.clone(), self.read(std::slice::from_ref(file))?))
        };
        Ok(Means {
            mirrors: Mirrors::new(git::Settings::new(cache.join("git"))),
            renderer: Renderer::new(render::Settings::default()),
            started: Instant::now(),
            namespace: self.namespace.clone(),
            capabilities: Capabilities {
                kube_version: self.kube_version.clone().unwrap_or_default(),
                api_versions: self.api_versions.clone(),
            },
            others: self
                .claims
                .iter()
                .map(read)
                .collect::<anyhow::Result<_>>()?,
            choice: self.choice.clone(),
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
        let mut expansion = Expansion::of(&platform, &checkouts, &self.means()?, None).await?;
        self.account(None, &mut expansion, &checkouts)?;
        Ok(expansion)
    }

    /// Notes what the arguments leave open. A mistyped one must not pass for a change with no
    /// findings, but errors may be why an argument found no use, and then come first.
    pub fn account(
        &self,
        base: Option<&Expansion>,
        head: &mut Expansion,
        checkouts: &[Arc<Checkout>],
    ) -> anyhow::Result<()> {
        let apps: Vec<_> = base
            .into_iter()
            .chain([&*head])
            .flat_map(|it| it.apps.values())
            .collect();
        let unheeded = self.unheeded(&apps, checkouts);
        let notes = self.notes(head, checkouts);
        let has_errors = head
            .all_findings()
            .any(|finding| finding.severity == Severity::Error);
        if let Some(fault) = unheeded.as_ref().filter(|_| !has_errors) {
            bail!("{fault}");
        }
        head.notes.extend(notes.into_iter().chain(unheeded));
        Ok(())
    }

    /// The first argument that nothing drew on.
    fn unheeded(&self, apps: &[&App], checkouts: &[Arc<Checkout>]) -> Option<String> {
        if !self.choice.is_all() && apps.is_empty() {
            return Some("no Application matches --app, --project and --cluster".into());
        }
        let named: Vec<_> = apps.iter().flat_map(|app| app.revisions()).collect();
        let is_heeded = |it: &Checkout| {
            it.was_read() || named.iter().any(|(url, name)| it.stands_for(url, name))
        };
        if let Some(unread) = checkouts.iter().find(|checkout| !is_heeded(checkout)) {
            let used: BTreeSet<_> = named
                .iter()
                .map(|(url, name)| format!("{url}#{name}"))
                .collect();
            let revision = unread
                .revision
                .as_ref()
                .map(|name| format!("#{name}"))
                .unwrap_or_default();
            let used = if used.is_empty() {
                "nothing".into()
            } else {
                listed(used)
            };
            return Some(format!(
                "no Application reads {}{revision}, which --checkout names; they read {used}",
                unread.url
            ));
        }
        let known: BTreeSet<_> = apps.iter().map(|app| app.place().cluster).collect();
        let (name, _) = self
            .claims
            .iter()
            .find(|(name, _)| self.choice.is_all() && !known.contains(name))?;
        Some(format!(
            "no Application goes to {name}, which --claims names; they go to {}",
            listed(known)
        ))
    }

    fn notes(&self, expansion: &Expansion, checkouts: &[Arc<Checkout>]) -> Vec<String> {
        let mut notes = Vec::new();
        let remote = expansion
            .apps
            .values()
            .filter_map(|app| app.footing.as_ref())
            .filter(|it| !it.is_local());
        let unknown = remote
            .map(|it| it.cluster.name.clone())
            .filter(|it| self.claims.iter().all(|(name, _)| name != it));
        let unknown: BTreeSet<_> = unknown.collect();
        if !unknown.is_empty() {
            notes.push(format!(
                "what a root engine owns on {} is not known; give it with --claims",
                listed(unknown)
            ));
        }
        notes.extend(lookup_note(expansion));
        let read: Vec<_> = expansion.apps.values().flat_map(App::revisions).collect();
        for Checkout { url, .. } in checkouts
            .iter()
            .map(Arc::as_ref)
            .filter(|it| it.revision.is_none())
        {
            let names: BTreeSet<_> = read
                .iter()
                .filter(|(it, _)| it.is(url))
                .map(|(_, name)| name.clone())
                .collect();
            if names.len() > 1 {
                notes.push(format!(
                    "the checkout stands for each of {}; for one, write {url}#REV=DIR",
                    listed(names)
                ));
            }
        }
        notes
    }
}

/// Says that nothing was looked up, if a chart uses `lookup`.
pub fn lookup_note(expansion: &Expansion) -> Option<String> {
    let apps = expansion.apps.values().filter(|app| app.uses_lookup);
    let names: BTreeSet<_> = apps.map(|app| app.owner.name().to_owned()).collect();
    (!names.is_empty()).then(|| {
        format!(
            "nothing was looked up for the charts of {}, which use lookup; a sync may differ",
            listed(names)
        )
    })
}
