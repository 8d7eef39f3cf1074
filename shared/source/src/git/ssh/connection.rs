//! One SSH connection, with blocking calls.
//!
//! Each connection has a runtime of its own, which runs only during those calls. A server can
//! therefore not occupy the engine's runtime with key exchanges, and dropping the connection stops
//! russh's task and closes the socket, whatever state it is in.

use std::{
    collections::VecDeque,
    io::{self, Read},
    net::ToSocketAddrs,
    sync::Arc,
    time::Duration,
};

use russh::{
    Channel, ChannelMsg, Disconnect,
    client::{self, AuthResult, DisconnectReason, Handle, Handler, Msg, RekeyServerKey},
    keys::{PrivateKeyWithHashAlg, PublicKeyOrCertificate},
};
use ssh_key::{Fingerprint, HashAlg, PrivateKey};
use tokio::{net::TcpStream, runtime::Runtime, time::timeout};
use tokio_util::sync::CancellationToken;

use super::algorithms;
use crate::git::{address::SshAddress, known_hosts::KnownKeys};

/// How much of a command's standard error is kept.
const MAX_STDERR_BYTES: usize = 1000;
/// How long a server gets to acknowledge the end of a connection.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the server's host key {0} is not the one in known_hosts")]
    UnknownHostKey(Fingerprint),
    #[error("the server refused the SSH key")]
    KeyRefused,
    #[error("the server refused to run the command")]
    CommandRefused,
    #[error("the server disconnected: {0}")]
    Disconnected(String),
    #[error("the server did not respond in time")]
    TimedOut,
    #[error("the request was cancelled")]
    Cancelled,
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Protocol(#[from] russh::Error),
}

impl From<io::Error> for Error {
    /// Recovers the error that [`Command::read`] wrapped, if it is one of those.
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(wrapped) => wrapped,
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Self::TimedOut,
            Err(error) => Self::Io(error),
        }
    }
}

/// Runs the steps of one connection.
pub(super) struct Driver {
    runtime: Runtime,
    idle_timeout: Duration,
    cancelled: CancellationToken,
}

impl Driver {
    pub fn new(idle_timeout: Duration, cancelled: CancellationToken) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .build()?;
        Ok(Self {
            runtime,
            idle_timeout,
            cancelled,
        })
    }

    /// Blocks until the step ends, times out or is cancelled. Keepalives and other messages that do
    /// not end the step do not extend its time.
    fn run<T>(&self, step: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.cancelled.cancelled() => Err(Error::Cancelled),
                result = timeout(self.idle_timeout, step) => result.unwrap_or(Err(Error::TimedOut)),
            }
        })
    }
}

/// Answers russh's questions about the server.
struct HostCheck {
    /// `None` if any key is accepted.
    known: Option<Arc<KnownKeys>>,
}

impl HostCheck {
    fn verify(&self, presented: &PublicKeyOrCertificate) -> Result<(), Error> {
        let Some(known) = &self.known else {
            return Ok(());
        };
        let key = match presented {
            PublicKeyOrCertificate::PublicKey { key, .. } => {
                if key.to_bytes().is_ok_and(|bytes| known.accept(&bytes)) {
                    return Ok(());
                }
                key.key_data()
            }
            PublicKeyOrCertificate::Certificate(certificate) => certificate.public_key(),
        };
        Err(Error::UnknownHostKey(key.fingerprint(HashAlg::Sha256)))
    }
}

impl Handler for HostCheck {
    type Error = Error;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, Error> {
        self.verify(key)?;
        Ok(true)
    }

    async fn check_server_key_rekey(&mut self, key: RekeyServerKey<'_>) -> Result<bool, Error> {
        self.verify(key.presented)?;
        Ok(true)
    }

    /// Makes the reason the result of russh's task, where [`why_ended`] finds it.
    async fn disconnected(&mut self, reason: DisconnectReason<Error>) -> Result<(), Error> {
        match reason {
            DisconnectReason::ReceivedDisconnect(info) => Err(Error::Disconnected(info.message)),
            DisconnectReason::Error(error) => Err(error),
        }
    }
}

/// A connection to a server whose host key has been accepted.
pub(super) struct Connection {
    session: Handle<HostCheck>,
    driver: Driver,
}

impl Connection {
    /// Connects, exchanges keys and verifies the host key. `known` is `None` to accept any key.
    pub fn open(
        driver: Driver,
        address: &SshAddress,
        known: Option<Arc<KnownKeys>>,
    ) -> Result<Self, Error> {
        let socket = connect_tcp(&driver, address)?;
        socket.set_nodelay(true)?;
        let config = Arc::new(algorithms::config(known.as_deref()));
        let session = driver.run(client::connect_stream(config, socket, HostCheck { known }))?;
        Ok(Self { session, driver })
    }

    pub fn authenticate(&mut self, user: &str, key: PrivateKey) -> Result<(), Error> {
        let key = Arc::new(key);
        let session = &mut self.session;
        self.driver.run(async {
            for hash in signature_hashes(session, &key).await? {
                let key = PrivateKeyWithHashAlg::new(key.clone(), hash);
                match session.authenticate_publickey(user, key).await? {
                    AuthResult::Success => return Ok(()),
                    // russh reports the end of the connection in this way too.
                    AuthResult::Failure {
                        remaining_methods, ..
                    } if remaining_methods.is_empty() => {
                        return Err(match why_ended(session).await {
                            Error::Protocol(russh::Error::NoAuthMethod)
                            | Error::Disconnected(_) => Error::KeyRefused,
                            error => error,
                        });
                    }
                    AuthResult::Failure { .. } => {}
                }
            }
            Err(Error::KeyRefused)
        })
    }

    /// Starts a command on the server.
    pub fn exec(self, command_line: &str) -> Result<Command, Error> {
        let channel = self.driver.run(async {
            let channel = self.session.channel_open_session().await?;
            channel.exec(true, command_line).await?;
            Ok(channel)
        })?;
        Ok(Command {
            channel,
            output: Output::default(),
            connection: self,
        })
    }
}

/// Connects to the first of the host's addresses that accepts.
fn connect_tcp(driver: &Driver, address: &SshAddress) -> Result<TcpStream, Error> {
    let mut last_error = Error::Io(io::Error::other("the host has no address"));
    for address in (address.host.as_str(), address.port).to_socket_addrs()? {
        match driver.run(async { Ok(TcpStream::connect(address).await?) }) {
            Ok(socket) => return Ok(socket),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

/// The hashes to offer the key with, in order. Only RSA has a choice, and there `None` is SHA-1.
async fn signature_hashes(
    session: &Handle<HostCheck>,
    key: &PrivateKey,
) -> Result<Vec<Option<HashAlg>>, Error> {
    if !key.algorithm().is_rsa() {
        return Ok(vec![None]);
    }
    Ok(match session.best_supported_rsa_hash().await? {
        Some(best) => vec![best],
        // The server does not say. Nothing is signed until it has accepted an offer.
        None => vec![Some(HashAlg::Sha512), Some(HashAlg::Sha256), None],
    })
}

/// Waits for russh's task to end. It must be called at most once for a session.
async fn why_ended(session: &mut Handle<HostCheck>) -> Error {
    match session.await {
        Ok(()) => russh::Error::Disconnect.into(),
        Err(error) => error,
    }
}

/// A command that runs on the server. Reading gives its standard output. It must not be used again
/// after an error.
pub(super) struct Command {
    channel: Channel<Msg>,
    output: Output,
    connection: Connection,
}

/// What a command has sent.
#[derive(Default)]
struct Output {
    unread: VecDeque<u8>,
    stderr: Vec<u8>,
    has_ended: bool,
}

impl Command {
    /// Writes to the command's standard input.
    pub fn send(&self, bytes: Vec<u8>) -> Result<(), Error> {
        let driver = &self.connection.driver;
        driver.run(async { Ok(self.channel.data_bytes(bytes).await?) })
    }

    /// The start of the command's standard error.
    pub fn stderr(&self) -> &[u8] {
        &self.output.stderr
    }

    /// Ends the connection in good order, so that the server does not log it as broken.
    pub fn close(mut self) {
        let Connection { session, driver } = &mut self.connection;
        let close = async {
            self.channel.eof().await?;
            while self.channel.wait().await.is_some() {}
            session
                .disconnect(Disconnect::ByApplication, "", "")
                .await?;
            session.await
        };
        let within_limit = async { timeout(CLOSE_TIMEOUT, close).await.unwrap_or(Ok(())) };
        driver.run(within_limit).ok();
    }

    /// Waits for more standard output, or for its end.
    fn receive(&mut self) -> Result<(), Error> {
        let Connection { session, driver } = &mut self.connection;
        let output = &mut self.output;
        driver.run(async {
            while output.unread.is_empty() && !output.has_ended {
                match self.channel.wait().await {
                    Some(ChannelMsg::Data { data }) => output.unread = Vec::from(data).into(),
                    Some(ChannelMsg::ExtendedData { data, .. }) => {
                        let room = MAX_STDERR_BYTES - output.stderr.len();
                        output.stderr.extend(data.iter().take(room));
                    }
                    Some(ChannelMsg::Eof | ChannelMsg::Close) => output.has_ended = true,
                    Some(ChannelMsg::Failure) => return Err(Error::CommandRefused),
                    Some(_) => {}
                    None => return Err(why_ended(session).await),
                }
            }
            Ok(())
        })
    }
}

impl Read for Command {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.output.unread.is_empty() {
            self.receive().map_err(io::Error::other)?;
        }
        self.output.unread.read(buffer)
    }
}
