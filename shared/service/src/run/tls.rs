//! HTTPS on the `--listen` port.

use std::{
    convert::Infallible,
    io,
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    time::Duration,
};

use axum::{Extension, Router};
use axum_server::tls_rustls::RustlsConfig;
use tokio::time::sleep;
use tracing::warn;

/// How soon a renewed certificate is served.
const RELOAD: Duration = Duration::from_secs(30);

/// An extension of each request that has come over TLS.
#[derive(Clone, Copy, Debug)]
pub struct Encrypted;

/// A certificate and its key, and the files that they are from.
pub(super) struct Tls {
    config: RustlsConfig,
    certificate: PathBuf,
    key: PathBuf,
}

impl Tls {
    pub async fn read(certificate: PathBuf, key: PathBuf) -> io::Result<Self> {
        Ok(Self {
            config: RustlsConfig::from_pem_file(&certificate, &key).await?,
            certificate,
            key,
        })
    }

    pub async fn serve(self, listener: TcpListener, routes: Router) -> io::Result<()> {
        let routes = routes
            .layer(Extension(Encrypted))
            .into_make_service_with_connect_info::<SocketAddr>();
        let server = axum_server::from_tcp_rustls(listener, self.config.clone())?;
        tokio::select! {
            ended = server.serve(routes) => ended,
            never = self.renew() => match never {},
        }
    }

    async fn renew(&self) -> Infallible {
        loop {
            sleep(RELOAD).await;
            if let Err(error) = self
                .config
                .reload_from_pem_file(&self.certificate, &self.key)
                .await
            {
                warn!(%error, "cannot read the certificate again; the last one stays");
            }
        }
    }
}
