//! Git over SSH.
//!
//! Each request makes a connection on a thread of its own. The server's host key is verified before
//! the client's key is offered, and again at each rekey.

mod algorithms;
mod connection;

use std::{
    fs::File,
    io::{self, Read, Write},
    sync::Arc,
    thread,
};

use ssh_key::{Algorithm, PrivateKey};
use tandem_manifest::code;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::connection::{Command, Connection, Driver, Error};
use super::{
    HostKeys, Settings,
    address::SshAddress,
    error::{FetchError, idle_timeout, mirror_failed, too_large},
    known_hosts::KnownKeys,
    protocol::{self, Listing, MAX_LISTING_BYTES, excerpt},
};

/// Enough for OpenSSH's largest RSA key, of 16,384 bits. The `rsa` crate sets no limit of its own,
/// and its arithmetic on a huge key could not be cancelled.
const MAX_KEY_BYTES: usize = 16 << 10;

pub(super) struct Ssh {
    address: SshAddress,
    key: String,
    /// `None` if any key is accepted.
    known: Option<Arc<KnownKeys>>,
    settings: Settings,
}

impl Ssh {
    pub fn new(
        address: SshAddress,
        key: &str,
        host_keys: &HostKeys,
        settings: &Settings,
    ) -> Result<Self, FetchError> {
        let known = match host_keys {
            HostKeys::Known(text) => {
                Some(Arc::new(KnownKeys::of(text, &address.host, address.port)))
            }
            HostKeys::Unchecked => None,
        };
        // Keys are often pasted with indentation, Windows line ends or a byte order mark.
        let key: String = key
            .trim_start_matches('\u{feff}')
            .trim()
            .lines()
            .flat_map(|line| [line.trim(), "\n"])
            .collect();
        let has_passphrase = key.contains("ENCRYPTED")
            || PrivateKey::from_openssh(&key).is_ok_and(|key| key.is_encrypted());
        if has_passphrase || key.len() > MAX_KEY_BYTES || !key.contains("PRIVATE KEY-----") {
            return Err(unreadable_key());
        }
        let ssh = Self {
            address,
            key,
            known,
            settings: settings.clone(),
        };
        if let Some(known) = &ssh.known {
            if known.types().is_empty() {
                return Err(ssh.untrusted("known_hosts has no key for the server"));
            }
            if algorithms::host_keys(known).is_empty() {
                return Err(
                    ssh.untrusted("known_hosts has no key of a supported type for the server")
                );
            }
        }
        Ok(ssh)
    }

    pub async fn list(self: &Arc<Self>) -> Result<Listing, FetchError> {
        self.with_upload_pack(|_, upload_pack, listing| {
            // Tells the server that nothing is wanted, so that it does not log a broken connection.
            upload_pack.send(b"0000".into()).ok();
            Ok(listing)
        })
        .await
    }

    pub async fn download(
        self: &Arc<Self>,
        request: Vec<u8>,
        mut file: File,
    ) -> Result<(), FetchError> {
        self.with_upload_pack(move |ssh, upload_pack, _| {
            upload_pack
                .send(request)
                .map_err(|error| ssh.explain(error))?;
            let mut size = 0;
            let mut buffer = vec![0; 64 << 10];
            loop {
                let count = upload_pack
                    .read(&mut buffer)
                    .map_err(|error| ssh.explain(error.into()))?;
                size += count as u64;
                if count == 0 {
                    return Ok(());
                }
                if size > ssh.settings.max_bytes {
                    return Err(too_large("the download", ssh.settings.max_bytes));
                }
                file.write_all(&buffer[..count]).map_err(mirror_failed)?;
            }
        })
        .await
    }

    /// Connects, reads the listing and then runs `work`, on a thread that the runtime does not wait
    /// for at exit. Dropping the future ends the connection, which is how the transfer timeout
    /// stops a server that sends an occasional byte.
    async fn with_upload_pack<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Command, Listing) -> Result<T, FetchError> + Send + 'static,
    ) -> Result<T, FetchError> {
        let ssh = self.clone();
        let cancelled = CancellationToken::new();
        let _cancel_on_drop = cancelled.clone().drop_guard();
        let run = move || {
            let mut upload_pack = ssh.start_upload_pack(cancelled)?;
            let listing = ssh.listing(&mut upload_pack)?;
            let result = work(&ssh, &mut upload_pack, listing)?;
            upload_pack.close();
            Ok(result)
        };
        let thread_failed = |cause: String| {
            FetchError::new(
                code::FETCH_FAILED,
                format!("the SSH thread failed: {cause}"),
            )
        };
        let (sender, receiver) = oneshot::channel();
        thread::Builder::new()
            .name("git-ssh".into())
            .spawn(move || sender.send(run()).ok())
            .map_err(|error| thread_failed(error.to_string()))?;
        receiver
            .await
            .map_err(|error| thread_failed(error.to_string()))?
    }

    fn start_upload_pack(&self, cancelled: CancellationToken) -> Result<Command, FetchError> {
        let explain = |error| self.explain(error);
        let driver = Driver::new(self.settings.idle_timeout, cancelled).map_err(explain)?;
        let mut connection =
            Connection::open(driver, &self.address, self.known.clone()).map_err(explain)?;
        connection
            .authenticate(&self.address.user, self.private_key()?)
            .map_err(explain)?;
        let path = self.address.path.replace('\'', r"'\''");
        connection
            .exec(&format!("git-upload-pack '{path}'"))
            .map_err(explain)
    }

    /// Decoding checks an RSA key's numbers, which is too slow for the engine's runtime.
    fn private_key(&self) -> Result<PrivateKey, FetchError> {
        let key = russh::keys::decode_secret_key(&self.key, None).map_err(|_| unreadable_key())?;
        match key.algorithm() {
            Algorithm::Ed25519 | Algorithm::Ecdsa { .. } | Algorithm::Rsa { .. } => Ok(key),
            _ => Err(unreadable_key()),
        }
    }

    fn listing(&self, upload_pack: &mut Command) -> Result<Listing, FetchError> {
        let mut limited = upload_pack.take(MAX_LISTING_BYTES);
        match Listing::read(&mut limited) {
            Err(_) if limited.limit() == 0 => Err(too_large("its list of refs", MAX_LISTING_BYTES)),
            Err(protocol::Error::Read(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                let remedy = "check the address, and that the key may read the repository";
                Err(FetchError::new(
                    code::REPOSITORY_DENIED,
                    format!(
                        "the server said: {}; {remedy}",
                        excerpt(upload_pack.stderr())
                    ),
                ))
            }
            Err(protocol::Error::Read(error)) => Err(self.explain(error.into())),
            result => Ok(result?),
        }
    }

    /// Gives an error its code and its remedy.
    fn explain(&self, error: Error) -> FetchError {
        match error {
            Error::TimedOut => idle_timeout(self.settings.idle_timeout),
            Error::UnknownHostKey(_) => self.untrusted(&error.to_string()),
            Error::Protocol(russh::Error::NoCommonAlgo { .. }) if self.known.is_some() => self
                .untrusted(
                    "the key exchange failed, as it does if the server has no key of a type in \
                     known_hosts",
                ),
            Error::KeyRefused => {
                let user = &self.address.user;
                FetchError::new(
                    code::REPOSITORY_DENIED,
                    format!("{error} for the user {user}; add its public half as a deploy key"),
                )
            }
            _ => {
                // The cause may quote the server, at any length.
                let cause = excerpt(error.to_string().as_bytes());
                FetchError::new(
                    code::FETCH_FAILED,
                    format!(
                        "the SSH connection failed: {cause}; check the address and the network"
                    ),
                )
            }
        }
    }

    fn untrusted(&self, cause: &str) -> FetchError {
        let SshAddress { host, port, .. } = &self.address;
        let remedy =
            format!("add the output of `ssh-keyscan -p {port} {host}`, once you have checked it");
        FetchError::new(code::UNTRUSTED_SERVER, format!("{cause}; {remedy}"))
    }
}

fn unreadable_key() -> FetchError {
    let why = "the SSH key is not readable; supply the private key, in OpenSSH or PEM form, \
               with no passphrase";
    FetchError::new(code::BAD_GIT_SETTINGS, why)
}
