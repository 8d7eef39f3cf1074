//! `bootstrap`: from an empty cluster to a synced platform.
//!
//! It reads the cluster and the repository, and writes nothing until both are found sound. Then it
//! applies the little that a controller needs in order to start, and lets the controller do the
//! rest.

mod credentials;
mod plan;
mod prerequisites;
mod repository;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{Object, Problem, printable};
use tandem_service::cli::{Connection, Outcome, print, print_line, print_note};
use tandem_source::git::{normalize, redact};
use tandem_sync::Cluster;
use tokio::time::{Instant, sleep, timeout_at};

pub use self::prerequisites::IDENTITY;
use self::prerequisites::{Installed, stored_secrets};
use super::local_controller::{self, LOOK_AGAIN};
use crate::{
    cli::describe, cli::has_answered, cli::needs_attention, controller::Options, rootsync,
    rootsync::DEFAULT_NAME, rootsync::NAMESPACE, rootsync::Reading, rootsync::Status,
    rootsync::conditions, rootsync::git::GitSpec,
};

/// A first sync can fail for a moment, as when a webhook is not yet served, and the controller
/// tries again.
const GRACE: Duration = Duration::from_secs(10);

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
    /// Go ahead even though the cluster syncs from another repository
    #[arg(long)]
    switch_repo: bool,
    /// Also wait until the engine in the cluster leads
    #[arg(long)]
    wait: bool,
    /// How long to wait in all
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = tandem_service::time::period)]
    timeout: Duration,
    #[command(flatten)]
    credentials: credentials::Flags,
}

impl Bootstrap {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let deadline = Instant::now() + self.timeout;
        ensure!(
            redact(&self.repo) == self.repo,
            "--repo holds a credential; pass that with --token-file instead"
        );
        let credentials = self.credentials.read()?;
        let config = connection.config().await?;
        print_note(format_args!(
            "Looking at the cluster {}",
            config.cluster_url
        ));
        let cluster = Cluster::new(config)?;
        let installed = Installed::read(&cluster, &self.name)
            .await
            .context("cannot read the cluster")?;
        let mut place = self.place(&installed)?;
        let cluster_name = self.cluster_name(&installed)?;

        print_note(format_args!("Reading {}", printable(&self.repo)));
        let mut local = place.clone();
        let secrets = [
            credentials.for_this_machine(&mut local),
            stored_secrets(&cluster, &place).await?,
        ]
        .concat();
        let upstream = local.upstream(&secrets)?;
        let cache = tempfile::tempdir().context("cannot make a temporary folder")?;
        let auth = upstream.remote.auth.clone();
        let cluster_name = Some(cluster_name).filter(|name| !name.is_empty());
        let namespace = NAMESPACE.into();
        let only = Some(self.name.clone());
        let options = Options {
            namespace,
            cluster_name,
            cache_dir: cache.path().into(),
            only,
            auth: Some(auth),
        };
        let found = match repository::read(upstream, &mut place, &options).await? {
            Ok(found) => found,
            Err(problems) => return Ok(refuse(&problems)),
        };
        let (sync, secrets) = found.choose(&self.name, &place, &credentials)?;
        match Reading::of(&sync).git {
            Ok(git) => {
                git.upstream(&[secrets.clone(), stored_secrets(&cluster, &git).await?].concat())?
            }
            Err(problems) => return Ok(refuse(&problems)),
        };

        print_note(format_args!("Applying RootSync {NAMESPACE}/{}", self.name));
        let asked = Timestamp::now();
        let applied = prerequisites::apply(
            &cluster,
            options.cluster_name.as_deref(),
            secrets,
            sync,
            asked,
        );
        timeout_at(deadline, applied)
            .await
            .context("the cluster did not answer in time")??;
        let sync =
            local_controller::until(&cluster, options, self.follow(&cluster, asked, deadline))
                .await?;
        print(describe(&sync))?;
        if self.wait && Status::of(&sync).holding(conditions::STALLED).is_none() {
            print_note("Waiting for the engine in the cluster to lead");
            let engine = timeout_at(deadline, local_controller::successor(&cluster))
                .await
                .map_err(|_| {
                    anyhow!(
                        "the platform is synced, but no engine leads; see `kubectl -n {NAMESPACE} \
                 describe pods`"
                    )
                })??;
            print_line(format_args!("{} leads", printable(&engine)))?;
        }
        Ok(Outcome::findings_if(
            needs_attention(&sync) || Status::of(&sync).holding(conditions::PAUSED).is_some(),
        ))
    }

    /// Where to sync from. A flag that is left out keeps the cluster's setting, so a shorter
    /// command changes nothing.
    fn place(&self, installed: &Installed) -> Result<GitSpec> {
        let mut git = match installed.sync.as_ref().map(plan::git_of).transpose()? {
            Some(git)
                if git.repo == self.repo
                    || normalize(&git.repo).is_some_and(|it| Some(it) == normalize(&self.repo)) =>
            {
                git
            }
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
            (git.branch, git.revision) = (branch.clone(), String::new());
        }
        git.dir = self.dir.clone().unwrap_or(git.dir);
        Ok(git)
    }

    /// An engine that still ran under the old name would prune what the new one selects.
    fn cluster_name(&self, installed: &Installed) -> Result<String> {
        match (&installed.cluster_name, &self.cluster_name) {
            (Some(stored), Some(given)) if stored != given => bail!(
                "this cluster is named {stored:?}; check --context. To rename it, edit the \
                 ConfigMap {} in {NAMESPACE} and restart the Deployment engine-root",
                prerequisites::IDENTITY
            ),
            (stored, given) => Ok(stored
                .as_ref()
                .or(given.as_ref())
                .cloned()
                .unwrap_or_default()),
        }
    }

    /// Reports progress until the request made at `asked` has its answer.
    async fn follow(
        &self,
        cluster: &Cluster,
        asked: Timestamp,
        deadline: Instant,
    ) -> Result<Object> {
        let mut said = String::new();
        let mut well_at = Instant::now();
        loop {
            let sync = match cluster.get(&rootsync::kind(), NAMESPACE, &self.name).await {
                Err(error) if error.is_transient() && Instant::now() < deadline => None,
                answer => Some(answer?.context("the RootSync has been deleted")?),
            };
            if let Some(sync) = sync {
                let status = Status::of(&sync);
                let is_stalled = status.holding(conditions::STALLED).is_some();
                if !is_stalled {
                    well_at = Instant::now();
                }
                let is_late = Instant::now() >= deadline;
                if has_answered(&sync, asked)
                    && (!is_stalled || is_late || well_at.elapsed() > GRACE)
                {
                    return Ok(sync);
                }
                ensure!(
                    !is_late,
                    "the sync has not finished in time\n{}",
                    describe(&sync)
                );
                if let Some(news) = progress(&status).filter(|news| *news != said) {
                    print_note(printable(&news));
                    said = news;
                }
            }
            sleep(LOOK_AGAIN).await;
        }
    }
}

fn progress(status: &Status) -> Option<String> {
    if let Some(error) = status.errors().next() {
        return Some(format!("Trying again: {}", error.error_message));
    }
    let commit = &status.holding(conditions::SYNCING)?.commit;
    let waiting = status.waiting.objects.first().map(|first| {
        format!(
            ": {} objects are applied and {} wait; {} {}",
            status.objects, status.waiting.total, first.id, first.message
        )
    });
    Some(format!(
        "Syncing {commit:.7}{}",
        waiting.unwrap_or_default()
    ))
}

fn refuse(problems: &[Problem]) -> Outcome {
    problems.iter().for_each(print_note);
    print_note("The cluster is unchanged. Mend the repository, push, and run this again.");
    Outcome::Findings
}
