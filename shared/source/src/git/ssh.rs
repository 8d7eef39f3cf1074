//! Git over SSH.

use std::{
    fs::File,
    io::{self, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    sync::Arc,
    thread,
    time::Instant,
};

use ssh2::{Channel, ErrorCode, MethodType, Session};
use tandem_manifest::code;
use tokio::sync::oneshot;

use super::{
    HostKeys, Settings,
    address::SshAddress,
    error::{FetchError, idle_timeout, mirror_failed, too_large},
    known_hosts::KnownKeys,
    protocol::{self, Listing, MAX_LISTING_BYTES, excerpt},
};

// libssh2's error numbers.
const KEY_EXCHANGE_FAILED: ErrorCode = ErrorCode::Session(-5);
const TIMED_OUT: ErrorCode = ErrorCode::Session(-9);
const KEY_REFUSED: ErrorCode = ErrorCode::Session(-18);
const KEY_UNVERIFIED: ErrorCode = ErrorCode::Session(-19);
const KEY_UNREADABLE: [ErrorCode; 3] = [
    ErrorCode::Session(-1),
    ErrorCode::Session(-16),
    ErrorCode::Session(-48),
];

pub(super) struct Ssh {
    address: SshAddress,
    key: String,
    /// `None` if any key is accepted.
    known: Option<KnownKeys>,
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
            HostKeys::Known(text) => Some(KnownKeys::of(text, &address.host, address.port)),
            HostKeys::Unchecked => None,
        };
        // Keys are often pasted with indentation, Windows line ends or no final line end, none of
        // which libssh2 accepts.
        let key: String = key
            .trim_start_matches('\u{feff}')
            .trim()
            .lines()
            .flat_map(|line| [line.trim(), "\n"])
            .collect();
        let has_passphrase = key.contains("ENCRYPTED")
            || ssh_key::PrivateKey::from_openssh(&key).is_ok_and(|key| key.is_encrypted());
        if has_passphrase || !key.contains("PRIVATE KEY-----") {
            return Err(unreadable_key());
        }
        let ssh = Self {
            address,
            key,
            known,
            settings: settings.clone(),
        };
        if ssh
            .known
            .as_ref()
            .is_some_and(|known| known.algorithms().is_empty())
        {
            return Err(ssh.untrusted("known_hosts has no key for the server"));
        }
        Ok(ssh)
    }

    pub async fn list(self: &Arc<Self>) -> Result<Listing, FetchError> {
        self.with_channel(|_, channel, listing| {
            // Tells the server that nothing is wanted, so that it does not log a broken connection.
            channel.write_all(b"0000").ok();
            Ok(listing)
        })
        .await
    }

    pub async fn download(
        self: &Arc<Self>,
        request: Vec<u8>,
        mut file: File,
    ) -> Result<(), FetchError> {
        self.with_channel(move |ssh, channel, _| {
            channel
                .write_all(&request)
                .map_err(|error| ssh.io_error(&error))?;
            let mut size = 0;
            let mut buffer = vec![0; 64 << 10];
            loop {
                let count = channel
                    .read(&mut buffer)
                    .map_err(|error| ssh.io_error(&error))?;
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
    /// for at exit.
    async fn with_channel<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut DeadlineChannel, Listing) -> Result<T, FetchError>
        + Send
        + 'static,
    ) -> Result<T, FetchError> {
        let ssh = self.clone();
        let (sender, receiver) = oneshot::channel();
        let run = move || {
            let deadline = Instant::now() + ssh.settings.transfer_timeout;
            let result = ssh.connect().and_then(|channel| {
                let mut channel = DeadlineChannel { channel, deadline };
                let listing = ssh.listing(&mut channel)?;
                work(&ssh, &mut channel, listing)
            });
            sender.send(result).ok();
        };
        let thread_failed = |cause: String| {
            FetchError::new(
                code::FETCH_FAILED,
                format!("the SSH thread failed: {cause}"),
            )
        };
        thread::Builder::new()
            .name("git-ssh".into())
            .spawn(run)
            .map_err(|error| thread_failed(error.to_string()))?;
        receiver
            .await
            .map_err(|error| thread_failed(error.to_string()))?
    }

    fn connect(&self) -> Result<Channel, FetchError> {
        let mut session = Session::new().map_err(|error| self.ssh_error(&error))?;
        session.set_timeout(
            self.settings
                .idle_timeout
                .as_millis()
                .try_into()
                .unwrap_or(u32::MAX),
        );
        session.set_tcp_stream(self.connect_tcp().map_err(|error| self.io_error(&error))?);
        self.handshake(&mut session)?;
        self.authenticate(&session)?;
        let mut channel = session
            .channel_session()
            .map_err(|error| self.ssh_error(&error))?;
        let command = format!(
            "git-upload-pack '{}'",
            self.address.path.replace('\'', r"'\''")
        );
        channel
            .exec(&command)
            .map_err(|error| self.ssh_error(&error))?;
        Ok(channel)
    }

    /// Exchanges keys with the server, and verifies its host key.
    fn handshake(&self, session: &mut Session) -> Result<(), FetchError> {
        if let Some(known) = &self.known {
            let unsupported =
                |_| self.untrusted("known_hosts has no key of a supported type for the server");
            session
                .method_pref(MethodType::HostKey, &known.algorithms().join(","))
                .map_err(unsupported)?;
        }
        session.handshake().map_err(|error| match error.code() {
            KEY_EXCHANGE_FAILED if self.known.is_some() => self.untrusted(
                "the key exchange failed, as it does if the server has no key of a type in \
                 known_hosts",
            ),
            _ => self.ssh_error(&error),
        })?;
        let host_key = session.host_key().map(|(key, _)| key).unwrap_or_default();
        if let Some(known) = &self.known
            && !known.accept(host_key)
        {
            let fingerprint = ssh_key::PublicKey::from_bytes(host_key)
                .map(|key| key.fingerprint(Default::default()).to_string())
                .unwrap_or_default();
            return Err(self.untrusted(&format!(
                "the server's host key {fingerprint} is not the one in known_hosts"
            )));
        }
        Ok(())
    }

    fn authenticate(&self, session: &Session) -> Result<(), FetchError> {
        let user = &self.address.user;
        let Err(error) = session.userauth_pubkey_memory(user, None, &self.key, None) else {
            return Ok(());
        };
        match error.code() {
            KEY_REFUSED | KEY_UNVERIFIED => {
                let why = format!(
                    "the server refused the SSH key for the user {user}; add its public half as a \
                     deploy key"
                );
                Err(FetchError::new(code::REPOSITORY_DENIED, why))
            }
            number if KEY_UNREADABLE.contains(&number) => Err(unreadable_key()),
            _ => Err(self.ssh_error(&error)),
        }
    }

    /// Connects to the first of the host's addresses that accepts.
    fn connect_tcp(&self) -> io::Result<TcpStream> {
        let mut last_error = io::Error::other("the host has no address");
        for address in (self.address.host.as_str(), self.address.port).to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, self.settings.idle_timeout) {
                Ok(stream) => {
                    stream.set_nodelay(true)?;
                    return Ok(stream);
                }
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    fn listing(&self, channel: &mut DeadlineChannel) -> Result<Listing, FetchError> {
        let mut limited = Read::take(&mut *channel, MAX_LISTING_BYTES);
        match Listing::read(&mut limited) {
            Err(_) if limited.limit() == 0 => Err(too_large("its list of refs", MAX_LISTING_BYTES)),
            Err(protocol::Error::Read(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                let mut stderr = Vec::new();
                channel
                    .channel
                    .stderr()
                    .take(1000)
                    .read_to_end(&mut stderr)
                    .ok();
                let remedy = "check the address, and that the key may read the repository";
                Err(FetchError::new(
                    code::REPOSITORY_DENIED,
                    format!("the server said: {}; {remedy}", excerpt(&stderr)),
                ))
            }
            Err(protocol::Error::Read(error)) => Err(self.io_error(&error)),
            result => Ok(result?),
        }
    }

    fn untrusted(&self, cause: &str) -> FetchError {
        let SshAddress { host, port, .. } = &self.address;
        let remedy =
            format!("add the output of `ssh-keyscan -p {port} {host}`, once you have checked it");
        FetchError::new(code::UNTRUSTED_SERVER, format!("{cause}; {remedy}"))
    }

    fn ssh_error(&self, error: &ssh2::Error) -> FetchError {
        match error.code() {
            TIMED_OUT => idle_timeout(self.settings.idle_timeout),
            _ => self.io_error(&io::Error::other(error.message().to_owned())),
        }
    }

    fn io_error(&self, error: &io::Error) -> FetchError {
        match error.kind() {
            io::ErrorKind::TimedOut => idle_timeout(self.settings.idle_timeout),
            _ => FetchError::new(
                code::FETCH_FAILED,
                format!("the SSH connection failed: {error}; check the address and the network"),
            ),
        }
    }
}

fn unreadable_key() -> FetchError {
    let why = "the SSH key is not readable; supply the private key, in OpenSSH or PEM form, \
               with no passphrase";
    FetchError::new(code::BAD_GIT_SETTINGS, why)
}

/// A channel with a deadline, so that a server cannot keep it open forever by sending an occasional
/// byte.
struct DeadlineChannel {
    channel: Channel,
    deadline: Instant,
}

impl Read for DeadlineChannel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.channel.read(buffer)
    }
}

impl DeadlineChannel {
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.channel.write_all(bytes)
    }
}
