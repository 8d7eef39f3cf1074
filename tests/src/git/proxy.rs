//! An HTTP proxy that tunnels to loopback only.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::serving::Serving;

/// Answers `CONNECT`, which is how clients reach HTTPS servers through a proxy.
pub struct Proxy {
    serving: Serving,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Starts a proxy.
    pub fn start() -> Self {
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        let serving = Serving::start(async move |listener| {
            let listener = TcpListener::from_std(listener).expect("a usable socket");
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(tunnel(client, seen.clone()));
            }
        });
        Self { serving, requests }
    }

    /// Its address.
    pub fn url(&self) -> String {
        format!("http://{}", self.serving.address)
    }

    /// The head of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

async fn tunnel(client: TcpStream, seen: Arc<Mutex<Vec<String>>>) -> Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    seen.lock().push(head.clone());
    let target = head
        .strip_prefix("CONNECT ")
        .and_then(|rest| rest.split(' ').next())
        .context("not a tunnel")?;
    let target: SocketAddr = target.parse()?;
    ensure!(target.ip().is_loopback(), "{target} is not on this machine");
    let mut server = TcpStream::connect(target).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
