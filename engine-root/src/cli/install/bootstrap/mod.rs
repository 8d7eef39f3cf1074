//! `bootstrap`: from an empty cluster to a synced platform.
//!
//! It reads the cluster and the repository, and writes nothing until both are found valid. Then it
//! applies the little that a controller needs in order to start, and lets the controller do the
//! rest. Last, it checks the guard.

mod address;
mod credentials;
mod guard;
mod kustomized;
mod plan;
mod prerequisites;
mod progress;
mod repository;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use tandem_configsync::{
    controller::Options,
    rootsync::{Config, DEFAULT_NAME, NAMESPACE, SourceSpec, conditions, git::GitSpec},
};
use tandem_manifest::{Problem, printable};
use tandem_service::{
    cli::{Connection, Outcome, print, print_line, print_note},
    time::period,
};
use tandem_source::git::{normalize, redact};
use tandem_sync::Cluster;
use tokio::time::{Instant, timeout_at};

pub use self::prerequisites::read_cluster_name;
use self::{
    address::Address,
    credentials::Credentials,
    guard::GuardCheck,
    plan::Installation,
    prerequisites::{IDENTITY, Installed, stored_secrets},
};
use super::local_controller;
use crate::cli::status::{describe, needs_attention};

#[derive(clap::Args)]
pub struct Bootstrap {
    /// The platform repository
    #[arg(long, value_name = "URL")]
    repo: String,
    /// The branch to follow [default: the repository's default branch]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// The folder to sync [default: the top]
    #[arg(long, value_name = "PATH")]
    dir: Option<String>,
    /// This cluster's name, for cluster selectors
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// The RootSync's name
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME)]
    name: String,
    /// Continue even though the cluster syncs from another repository
    #[arg(long)]
    switch_repo: bool,
    /// Also wait until the engine in the cluster leads
    #[arg(long)]
    wait: bool,
    /// How long to wait in all
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = period)]
    timeout: Duration,
    #[command(flatten)]
    credentials: credentials::Flags,
}

/// What `bootstrap` has read and checked before its first write.
struct Prepared {
    installation: Installation,
    /// For the local controller.
    options: Options,
}

/// Why `bootstrap` leaves the cluster unchanged.
enum Stop {
    /// The repository's files have these problems. The exit code is 1.
    Invalid(Vec<Problem>),
    /// Anything else. The exit code is 2.
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Bootstrap {
    pub async fn run(mut self, connection: &Connection) -> Result<Outcome> {
        let deadline = Instant::now() + self.timeout;
        let Address { url, user } = Address::parse(&self.repo)?;
        self.repo = url;
        let credentials = self.credentials.read(user.as_deref())?;
        if user.is_some() && !credentials.has_token() {
            print_note("The user name in --repo is ignored, because there is no --token-file");
        }
        let config = connection.config().await?;
        print_note(format_args!(
            "Looking at the cluster {}",
            config.cluster_url
        ));
        let cluster = Cluster::new(config.clone())?;
        let cache = tempfile::tempdir().context("cannot make a temporary folder")?;
        match self.prepare(&cluster, &credentials, cache.path()).await {
            Ok(prepared) => {
                let guard = GuardCheck::new(&cluster, config).await?;
                self.install(&cluster, prepared, &guard, deadline).await
            }
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Invalid(problems)) => {
                for problem in &problems {
                    print_note(problem);
                }
                print_note(
                    "The cluster is unchanged. Fix the repository, push, and run this again.",
                );
                Ok(Outcome::Findings)
            }
        }
    }

    /// Reads the cluster and the repository, and writes nothing.
    async fn prepare(
        &self,
        cluster: &Cluster,
        credentials: &Credentials,
        cache_dir: &Path,
    ) -> Result<Prepared, Stop> {
        let installed = Installed::read(cluster, &self.name)
            .await
            .context("cannot read the cluster")?;
        let mut source = self.source(&installed)?;
        let cluster_name = self.cluster_name(&installed)?;

        print_note(format_args!("Reading {}", printable(&self.repo)));
        let mut local_source = source.clone();
        let mut secrets = credentials.for_this_machine(&mut local_source);
        secrets.extend(stored_secrets(cluster, &source).await?);
        let upstream = local_source.upstream(&secrets)?;
        let options = Options {
            namespace: NAMESPACE.into(),
            cluster_name,
            cache_dir: cache_dir.into(),
            only: Some(self.name.clone()),
            auth: Some(upstream.remote.auth.clone()),
        };
        let syncs = repository::read(upstream, &mut source, &options).await?;
        let live = installed.sync.as_ref();
        let installation = syncs.choose(&self.name, live, &source, credentials)?;

        // The engine in the cluster must be able to use the spec too.
        let source = Config::of(&installation.sync).source;
        let SourceSpec::Git(git) = source.map_err(Stop::Invalid)? else {
            return Err(Stop::Failed(anyhow::anyhow!(
                "the repository declares RootSync {} with a source other than Git; give that one \
                 another name, or pass --name",
                self.name
            )));
        };
        let mut secrets = installation.secrets.clone();
        secrets.extend(stored_secrets(cluster, &git).await?);
        git.upstream(&secrets)?;
        Ok(Prepared {
            installation,
            options,
        })
    }

    /// Applies the RootSync, runs a local controller until it is synced, and checks the guard.
    async fn install(
        &self,
        cluster: &Cluster,
        prepared: Prepared,
        guard: &GuardCheck,
        deadline: Instant,
    ) -> Result<Outcome> {
        let Prepared {
            installation,
            options,
        } = prepared;
        print_note(format_args!("Applying RootSync {NAMESPACE}/{}", self.name));
        let requested_at = Timestamp::now();
        let cluster_name = options.cluster_name.as_deref();
        let applied = prerequisites::apply(cluster, cluster_name, &installation, requested_at);
        timeout_at(deadline, applied)
            .await
            .context("the cluster did not answer in time")??;

        let synced = progress::follow(cluster, &self.name, requested_at, deadline);
        let sync = local_controller::run_until(cluster, options, synced).await?;
        print(describe(&sync))?;
        if sync.status.is(conditions::STALLED) {
            return Ok(Outcome::Findings);
        }
        let is_guarded = timeout_at(deadline, guard.run())
            .await
            .context("the platform is synced, but the guard's check has not finished in time")?
            .context("cannot check the guard")?;
        if self.wait {
            print_note("Waiting for the engine in the cluster to lead");
            let Ok(leader) = timeout_at(deadline, local_controller::wait_for_leader(cluster)).await
            else {
                bail!(
                    "the platform is synced, but no engine leads; see `kubectl -n {NAMESPACE} \
                     describe pods`"
                );
            };
            print_line(format_args!("{} leads", printable(&leader?)))?;
        }
        Ok(Outcome::findings_if(
            !is_guarded || needs_attention(&sync) || sync.status.is(conditions::PAUSED),
        ))
    }

    /// Where to sync from. A flag that is left out keeps the cluster's setting, so a shorter
    /// command changes nothing.
    fn source(&self, installed: &Installed) -> Result<GitSpec> {
        let mut git = match installed.sync.as_ref().map(plan::git_of).transpose()? {
            Some(git) if is_same_address(&git.repo, &self.repo) => git,
            Some(git) if !self.switch_repo => bail!(
                "this cluster syncs from {}; check --context, or pass --switch-repo to prune what \
                 only that declares",
                redact(&git.repo)
            ),
            _ => GitSpec {
                auth: "none".into(),
                ..GitSpec::default()
            },
        };
        git.repo.clone_from(&self.repo);
        if let Some(branch) = &self.branch {
            git.branch.clone_from(branch);
            git.revision.clear();
        }
        if let Some(dir) = &self.dir {
            git.dir.clone_from(dir);
        }
        Ok(git)
    }

    /// Refuses a new name: an engine that still ran under the old one would prune what the new one
    /// selects.
    fn cluster_name(&self, installed: &Installed) -> Result<Option<String>> {
        let name = match (&installed.cluster_name, &self.cluster_name) {
            (Some(stored), Some(given)) if stored != given => bail!(
                "this cluster is named {stored:?}; check --context. To rename it, edit the \
                 ConfigMap {IDENTITY} in {NAMESPACE} and restart the Deployment engine-root"
            ),
            (Some(stored), _) => Some(stored),
            (None, given) => given.as_ref(),
        };
        Ok(name.filter(|name| !name.is_empty()).cloned())
    }
}

fn is_same_address(a: &str, b: &str) -> bool {
    a == b || (normalize(a).is_some() && normalize(a) == normalize(b))
}
