//! The harness around a controller: logs, signals, the cache folder, the HTTP ports and leadership.
//!
//! An engine calls [`Service::start`], adds its metrics and routes, and hands its work to
//! [`Service::lead`].

mod logs;
mod metrics;
mod probes;
mod tls;

use std::{
    convert::Infallible,
    env,
    fs::DirBuilder,
    future::{Pending, pending},
    io, mem,
    net::{SocketAddr, ToSocketAddrs},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use axum::Router;
pub use logs::LogFormat;
use prometheus_client::{
    metrics::{gauge::Gauge, info::Info},
    registry::Registry,
};
pub use tls::Encrypted;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use self::tls::Tls;
use crate::{
    describe,
    election::{Election, Fence, Identity, Seat, Sitter},
};

/// The flags that both engines' `run` commands take.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "service")]
pub struct Args {
    /// Serve /healthz, /readyz and any API on this address, such as 127.0.0.1:8080 or :8080
    /// [default: no port]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// Serve /metrics on this address, over plain HTTP and to anyone who reaches it [default: no
    /// port]
    #[arg(long, value_name = "ADDR", env = "TANDEM_METRICS_LISTEN", value_parser = address)]
    pub metrics_listen: Option<SocketAddr>,
    /// Serve HTTPS on the --listen port, with this PEM certificate chain; a renewed one is picked
    /// up
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "listen"])]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The form of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Where to keep Git mirrors; safe to empty between runs [default: under ~/.cache/tandem]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let found = format!("{host}{text}")
        .to_socket_addrs()
        .ok()
        .and_then(|mut found| found.next());
    found.ok_or("expected HOST:PORT or :PORT")
}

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

/// Creates the folder `chosen`, or else the user's own cache folder for `engine`, and gives its
/// absolute path. What it creates is closed to other users, because mirrors hold private
/// repositories.
pub fn cache_dir(engine: &str, chosen: Option<&Path>) -> Result<PathBuf, Error> {
    let default = || {
        let named = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|base| base.is_absolute());
        Some(
            named
                .or_else(|| Some(env::home_dir()?.join(".cache")))?
                .join("tandem")
                .join(engine),
        )
    };
    let folder = chosen
        .map(Path::to_owned)
        .or_else(default)
        .ok_or(Error::NoHome)?;
    let created = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder);
    created
        .and_then(|()| path::absolute(&folder))
        .map_err(|error| Error::Cache(folder, error))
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
    listen: Option<SocketAddr>,
    metrics_listen: Option<SocketAddr>,
    tls_files: Option<(PathBuf, PathBuf)>,
    cache_dir: PathBuf,
    shutdown: CancellationToken,
    registry: Registry,
    routes: Router,
    leading: Fence,
    seated: Fence,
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
            listen: args.listen,
            metrics_listen: args.metrics_listen,
            tls_files: args.tls_cert.clone().zip(args.tls_key.clone()),
            cache_dir,
            shutdown,
            registry,
            routes: Router::new(),
            leading: Fence::default(),
            seated: Fence::default(),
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

    /// Open while this process has a seat; see [`Service::lead_and_share`].
    pub fn seated(&self) -> Fence {
        self.seated.clone()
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
            None::<fn(Seat) -> Pending<Infallible>>,
        )
        .await
    }

    /// Like [`Service::lead`]. Leader or not, it also calls `share` each time that this process
    /// gets a [`Seat`], and drops that future in the same way.
    pub async fn lead_and_share<F, S, E>(
        mut self,
        client: kube::Client,
        namespace: &str,
        work: impl FnMut() -> F,
        share: Option<impl FnMut(Seat) -> S>,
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
        let election = Election::fenced(
            leases,
            self.engine,
            Arc::new(identity),
            self.leading,
            share.is_some(),
        );
        let sitter = Sitter::new(election.clone(), self.seated);
        let leading = Gauge::default();
        self.registry.register(
            "leader",
            "Whether this process holds the Lease",
            leading.clone(),
        );
        let routes = probes::routes(election.clone()).merge(self.routes);
        let tls = match self.tls_files {
            Some((certificate, key)) => {
                Some(Tls::read(certificate, key).await.map_err(Error::Tls)?)
            }
            None => None,
        };
        let _metrics = match self.metrics_listen {
            Some(address) => Some(
                metrics::serve(address, self.registry)
                    .await
                    .map_err(|error| Error::MetricsListen(address, error))?,
            ),
            None => None,
        };
        let _server = match self.listen {
            Some(address) => Some(
                listen(address, tls, routes)
                    .await
                    .map_err(|error| Error::Listen(address, error))?,
            ),
            None => None,
        };
        let sit = async {
            match share {
                Some(share) => sitter.run(share).await,
                None => pending().await,
            }
        };
        let result = tokio::select! {
            result = self.shutdown.run_until_cancelled(campaign(&election, &leading, work)) => result,
            never = sit => match never {},
        };
        info!("stopping");
        self.shutdown.cancel();
        let (left, released) = tokio::join!(sitter.leave(), election.release());
        if let Err(error) = left.and(released) {
            warn!(
                error = describe(&error),
                "cannot release the Lease; it will expire"
            );
        }
        result.unwrap_or(Ok(()))
    }
}

async fn listen(
    address: SocketAddr,
    tls: Option<Tls>,
    routes: Router,
) -> io::Result<AbortOnDropHandle<io::Result<()>>> {
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    info!(%address, "listening");
    if let Some(tls) = tls {
        return Ok(AbortOnDropHandle::new(tokio::spawn(
            tls.serve(listener.into_std()?, routes),
        )));
    }
    let server = axum::serve(
        listener,
        routes.into_make_service_with_connect_info::<SocketAddr>(),
    );
    Ok(AbortOnDropHandle::new(tokio::spawn(server.into_future())))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_leave_out_the_host_but_not_the_port() {
        assert_eq!(address(":8080"), Ok(SocketAddr::from(([0, 0, 0, 0], 8080))));
        assert_eq!(
            address("127.0.0.1:0"),
            Ok(SocketAddr::from(([127, 0, 0, 1], 0)))
        );
        assert!(address("8080").is_err());
    }
}
