//! The harness around a controller: logs, signals, the cache folder, the HTTP ports and leadership.
//!
//! An engine calls [`Service::start`], adds its metrics and routes, and hands its work to
//! [`Service::lead`].

mod args;
mod logs;
mod metrics;
mod ports;
mod probes;
mod tls;

use std::{
    convert::Infallible,
    env,
    fs::DirBuilder,
    future::{Pending, pending},
    io, mem,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    sync::Arc,
};

pub use args::Args;
use axum::Router;
pub use logs::{LogFormat, log_audit_record};
use prometheus_client::{
    metrics::{gauge::Gauge, info::Info},
    registry::Registry,
};
pub use tls::Encrypted;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::ports::Ports;
use crate::{
    describe,
    election::{Election, Fence, Identity, Mode, ShardElection, ShardLease},
};

/// Why a controller could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no default for the cache folder.
    #[error("this user has no home folder; pass --cache-dir or set XDG_CACHE_HOME")]
    NoHome,
    /// The cache folder cannot be written.
    #[error(
        "cannot write to the cache folder {0} (choose another with --cache-dir or XDG_CACHE_HOME)"
    )]
    Cache(PathBuf, #[source] io::Error),
    /// The port cannot be opened.
    #[error("cannot listen on {0} (choose another address with --listen)")]
    Listen(SocketAddr, #[source] io::Error),
    /// The metrics port cannot be opened.
    #[error("cannot serve metrics on {0} (choose another address with --metrics-listen)")]
    MetricsListen(SocketAddr, #[source] io::Error),
    /// The certificate or its key is unreadable, or they do not match.
    #[error("cannot use --tls-cert and --tls-key")]
    Tls(#[source] io::Error),
    /// The signal handlers cannot be installed.
    #[error("cannot watch for signals")]
    Signals(#[source] io::Error),
}

/// Creates the folder `chosen`, or else the user's own cache folder for `engine`, and returns its
/// absolute path. What it creates is closed to other users, because mirrors hold private
/// repositories.
pub fn cache_dir(engine: &str, chosen: Option<&Path>) -> Result<PathBuf, Error> {
    let folder = match chosen {
        Some(chosen) => chosen.to_owned(),
        None => user_cache_dir()?.join("tandem").join(engine),
    };
    let created = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder);
    created
        .and_then(|()| path::absolute(&folder))
        .map_err(|error| Error::Cache(folder, error))
}

fn user_cache_dir() -> Result<PathBuf, Error> {
    match env::var_os("XDG_CACHE_HOME").map(PathBuf::from) {
        Some(named) if named.is_absolute() => Ok(named),
        _ => Ok(env::home_dir().ok_or(Error::NoHome)?.join(".cache")),
    }
}

/// A token that SIGTERM or SIGINT cancels. From this call on, those signals no longer end the
/// process by themselves.
pub fn shutdown_on_signal() -> Result<CancellationToken, Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        trigger.cancel();
    });
    Ok(shutdown)
}

/// A controller process.
pub struct Service {
    engine: &'static str,
    ports: Ports,
    cache_dir: PathBuf,
    shutdown: CancellationToken,
    registry: Registry,
    routes: Router,
    leading: Fence,
    shard_fence: Fence,
}

impl Service {
    /// Starts logging and watching for signals. `engine` is the binary's name, which is also its
    /// Lease's.
    pub fn start(engine: &'static str, args: &Args) -> Result<Self, Error> {
        args.log_format.install();
        let version = env!("CARGO_PKG_VERSION");
        let mut registry = Registry::with_prefix("tandem");
        registry.register(
            "build",
            "The running program",
            Info::new([("engine", engine), ("version", version)]),
        );
        let shutdown = shutdown_on_signal()?;
        let cache_dir = cache_dir(engine, args.cache_dir.as_deref())?;
        info!(engine, version, "starting");
        Ok(Self {
            engine,
            ports: Ports::of(args),
            cache_dir,
            shutdown,
            registry,
            routes: Router::new(),
            leading: Fence::default(),
            shard_fence: Fence::default(),
        })
    }

    /// The cache folder, which exists. Its subfolder `identity` is taken.
    pub fn cache_dir(&self) -> &Path {
        &self.cache_dir
    }

    /// Cancelled when the process is told to stop.
    pub fn shutdown(&self) -> CancellationToken {
        self.shutdown.clone()
    }

    /// Open while this process leads.
    pub fn leading(&self) -> Fence {
        self.leading.clone()
    }

    /// Open while this process holds a shard lease; see [`Service::lead_and_share`].
    pub fn holding_shard(&self) -> Fence {
        self.shard_fence.clone()
    }

    /// What `/metrics` serves on the `--metrics-listen` port. Every name gets the prefix `tandem_`.
    pub fn registry(&mut self) -> &mut Registry {
        &mut self.registry
    }

    /// Serves more routes on the `--listen` port, on a standby too. Handlers may extract
    /// `ConnectInfo<SocketAddr>`.
    pub fn serve(&mut self, routes: Router) {
        self.routes = mem::take(&mut self.routes).merge(routes);
    }

    /// Opens the ports, and calls `work` each time that this process becomes leader. The future
    /// that `work` gives is dropped when leadership is lost or a signal arrives, so it must own its
    /// tasks (see [`Term::run`](crate::election::Term::run)). Returns after a signal or when the
    /// work ends, with the Lease released.
    pub async fn lead<F, E>(
        self,
        client: kube::Client,
        namespace: &str,
        work: impl FnMut() -> F,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        self.lead_and_share(
            client,
            namespace,
            work,
            None::<fn(ShardLease) -> Pending<Infallible>>,
        )
        .await
    }

    /// Like [`Service::lead`]. Leader or not, it also calls `share` each time that this process
    /// acquires a shard lease, and drops that future in the same way.
    pub async fn lead_and_share<F, S, E>(
        mut self,
        client: kube::Client,
        namespace: &str,
        work: impl FnMut() -> F,
        share: Option<impl FnMut(ShardLease) -> S>,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
        S: Future<Output = Infallible>,
        E: From<Error>,
    {
        let folder = self
            .cache_dir
            .join("identity")
            .join(format!("{}.{namespace}", self.engine));
        let identity = Identity::stored(&folder)
            .map_err(|error| Error::Cache(self.cache_dir.clone(), error))?;
        let leases = kube::Api::namespaced(client, namespace);
        let mode = if share.is_some() {
            Mode::Sharded
        } else {
            Mode::Exclusive
        };
        let election =
            Election::fenced(leases, self.engine, Arc::new(identity), self.leading, mode);
        let sharding = ShardElection::new(election.clone(), self.shard_fence);
        let leading = Gauge::default();
        self.registry.register(
            "leader",
            "Whether this process holds the Lease",
            leading.clone(),
        );
        let routes = probes::routes(election.clone()).merge(self.routes);
        // Both may own watches, so they live until the end even if no port serves them.
        let registry = Arc::new(self.registry);
        let _servers = self.ports.open(&registry, &routes).await?;
        let run_shard = async {
            match share {
                Some(share) => sharding.run(share).await,
                None => pending().await,
            }
        };
        let lead = campaign(&election, &leading, work);
        let result = tokio::select! {
            result = self.shutdown.run_until_cancelled(lead) => result,
            never = run_shard => match never {},
        };
        info!("stopping");
        self.shutdown.cancel();
        let (shard, leadership) = tokio::join!(sharding.release(), election.release());
        if let Err(error) = shard.and(leadership) {
            warn!(
                error = describe(&error),
                "cannot release the Lease; it will expire"
            );
        }
        result.unwrap_or(Ok(()))
    }
}

async fn campaign<F: Future>(
    election: &Election,
    leading: &Gauge,
    mut work: impl FnMut() -> F,
) -> F::Output {
    loop {
        let term = election.acquire().await;
        info!(identity = election.identity(), "leading");
        leading.set(1);
        let result = term.run(work()).await;
        leading.set(0);
        match result {
            Ok(output) => return output,
            Err(lost) => warn!(reason = %lost, "stopped leading"),
        }
    }
}
