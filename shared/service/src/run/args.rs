//! The flags of the `run` commands.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use super::LogFormat;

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

/// The value of an address flag is malformed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected HOST:PORT or :PORT")]
struct BadAddress;

fn address(text: &str) -> Result<SocketAddr, BadAddress> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let mut found = format!("{host}{text}")
        .to_socket_addrs()
        .map_err(|_| BadAddress)?;
    found.next().ok_or(BadAddress)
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
