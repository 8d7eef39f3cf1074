//! The HTTP ports of a controller: one for metrics, and one for the probes and any API.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc};

use axum::Router;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use super::{Args, Error, metrics, tls::Tls};

/// A server that stops when this is dropped.
type Server = AbortOnDropHandle<io::Result<()>>;

/// The ports that the flags have chosen.
pub(super) struct Ports {
    listen: Option<SocketAddr>,
    metrics_listen: Option<SocketAddr>,
    /// The certificate, and its key.
    tls_files: Option<(PathBuf, PathBuf)>,
}

impl Ports {
    pub fn of(args: &Args) -> Self {
        Self {
            listen: args.listen,
            metrics_listen: args.metrics_listen,
            tls_files: args.tls_cert.clone().zip(args.tls_key.clone()),
        }
    }

    /// Serves `registry` and `routes`, each only if it has an address.
    pub async fn open(
        self,
        registry: &Arc<Registry>,
        routes: &Router,
    ) -> Result<Vec<Server>, Error> {
        let tls = match self.tls_files {
            Some((certificate, key)) => {
                Some(Tls::read(certificate, key).await.map_err(Error::Tls)?)
            }
            None => None,
        };
        let mut servers = Vec::new();
        if let Some(address) = self.metrics_listen {
            let server = metrics::serve(address, registry.clone()).await;
            servers.push(server.map_err(|error| Error::MetricsListen(address, error))?);
        }
        if let Some(address) = self.listen {
            let server = listen(address, tls, routes.clone()).await;
            servers.push(server.map_err(|error| Error::Listen(address, error))?);
        }
        Ok(servers)
    }
}

async fn listen(address: SocketAddr, tls: Option<Tls>, routes: Router) -> io::Result<Server> {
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
