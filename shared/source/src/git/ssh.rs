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
    known_hosts::KnownKeys,
    protocol::{self, Listing, MAX_LISTING_BYTES, excerpt},
    transport::{Fault, disk_fault, silent, too_large},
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
    ) -> Result<Self, Fault> {
        let known = match host_keys {
            HostKeys::Known(text) => Some(KnownKeys::of(text, &address.host, address.port)),
            HostKeys::Unchecked => None,
        };
        // Keys are pasted with indentation, Windows line ends or no last line end, none of which
        // libssh2 takes.
        let key: String = key
            .trim_start_matches('\u{feff}')
            .trim()
            .lines()
            .flat_map(|line| [line.trim(), "\n"])
            .collect();
        let is_locked = key.contains("ENCRYPTED")
            || ssh_key::PrivateKey::from_openssh(&key).is_ok_and(|key| key.is_encrypted());
        if is_locked || !key.contains("PRIVATE KEY-----") {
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

    pub async fn list(self: &Arc<Self>) -> Result<Listing, Fault> {
        self.talk(|_, channel, listing| {
            // Says that nothing is wanted, so that the server logs no broken connection.
            channel.write_all(b"0000").ok();
            Ok(listing)
        })
        .await
    }

    pub async fn download(self: &Arc<Self>, request: Vec<u8>, mut file: File) -> Result<(), Fault> {
        self.talk(move |ssh, channel, _| {
            channel
                .write_all(&request)
                .map_err(|error| ssh.broken(&error))?;
            let mut size = 0;
            let mut buffer = vec![0; 64 << 10];
            loop {
                let count = channel
                    .read(&mut buffer)
                    .map_err(|error| ssh.broken(&error))?;
                size += count as u64;
                match count {
                    0 => return Ok(()),
                    _ if size > ssh.settings.max_bytes => {
                        return Err(too_large("the download", ssh.settings.max_bytes));
                    }
                    _ => file.write_all(&buffer[..count]).map_err(disk_fault)?,
                }
            }
        })
        .await
    }

    /// Connects, reads the listing and then runs `work`, on a thread that the runtime does not wait
    /// for at exit.
    async fn talk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Timed, Listing) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let ssh = self.clone();
        let (sender, receiver) = oneshot::channel();
        let run = move || {
            let deadline = Instant::now() + ssh.settings.transfer_timeout;
            let result = ssh.connect().and_then(|channel| {
                let mut channel = Timed { channel, deadline };
                let listing = ssh.listing(&mut channel)?;
                work(&ssh, &mut channel, listing)
            });
            sender.send(result).ok();
        };
        let lost = |cause: String| {
            (
                code::FETCH_FAILED,
                format!("the SSH thread failed: {cause}"),
            )
        };
        thread::Builder::new()
            .name("git-ssh".into())
            .spawn(run)
            .map_err(|error| lost(error.to_string()))?;
        receiver.await.map_err(|error| lost(error.to_string()))?
    }

    fn connect(&self) -> Result<Channel, Fault> {
        let mut session = Session::new().map_err(|error| self.failed(&error))?;
        session.set_timeout(
            self.settings
                .idle_timeout
                .as_millis()
                .try_into()
                .unwrap_or(u32::MAX),
        );
        session.set_tcp_stream(self.dial().map_err(|error| self.broken(&error))?);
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
            _ => self.failed(&error),
        })?;
        let shown = session.host_key().map(|(key, _)| key).unwrap_or_default();
        if self
            .known
            .as_ref()
            .is_some_and(|known| !known.accept(shown))
        {
            let print = ssh_key::PublicKey::from_bytes(shown)
                .map(|key| key.fingerprint(Default::default()).to_string());
            let print = print.unwrap_or_default();
            return Err(self.untrusted(&format!(
                "the server's host key {print} is not the one in known_hosts"
            )));
        }
        let user = &self.address.user;
        session.userauth_pubkey_memory(user, None, &self.key, None).map_err(|error| match error.code() {
            KEY_REFUSED | KEY_UNVERIFIED => (
                code::REPOSITORY_DENIED,
                format!("the server refused the SSH key for the user {user}; add its public half as a \
                 deploy key"),
            ),
            number if KEY_UNREADABLE.contains(&number) => unreadable_key(),
            _ => self.failed(&error),
        })?;
        let mut channel = session
            .channel_session()
            .map_err(|error| self.failed(&error))?;
        let command = format!(
            "git-upload-pack '{}'",
            self.address.path.replace('\'', r"'\''")
        );
        channel
            .exec(&command)
            .map_err(|error| self.failed(&error))?;
        Ok(channel)
    }

    fn dial(&self) -> io::Result<TcpStream> {
        let mut result = Err(io::Error::other("the host has no address"));
        for address in (self.address.host.as_str(), self.address.port).to_socket_addrs()? {
            result = result
                .or_else(|_| TcpStream::connect_timeout(&address, self.settings.idle_timeout));
        }
        result.and_then(|stream| stream.set_nodelay(true).map(|()| stream))
    }

    fn listing(&self, channel: &mut Timed) -> Result<Listing, Fault> {
        let mut limited = Read::take(&mut *channel, MAX_LISTING_BYTES);
        match Listing::read(&mut limited) {
            Err(_) if limited.limit() == 0 => Err(too_large("its list of refs", MAX_LISTING_BYTES)),
            Err(protocol::Error::Read(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                let mut said = Vec::new();
                channel
                    .channel
                    .stderr()
                    .take(1000)
                    .read_to_end(&mut said)
                    .ok();
                let remedy = "check the address, and that the key may read the repository";
                Err((
                    code::REPOSITORY_DENIED,
                    format!("the server said: {}; {remedy}", excerpt(&said)),
                ))
            }
            Err(protocol::Error::Read(error)) => Err(self.broken(&error)),
            result => Ok(result?),
        }
    }

    fn untrusted(&self, cause: &str) -> Fault {
        let SshAddress { host, port, .. } = &self.address;
        let remedy =
            format!("add the output of `ssh-keyscan -p {port} {host}`, once you have checked it");
        (code::UNTRUSTED_SERVER, format!("{cause}; {remedy}"))
    }

    fn failed(&self, error: &ssh2::Error) -> Fault {
        match error.code() {
            TIMED_OUT => silent(&self.settings),
            _ => self.broken(&io::Error::other(error.message().to_owned())),
        }
    }

    fn broken(&self, error: &io::Error) -> Fault {
        match error.kind() {
            io::ErrorKind::TimedOut => silent(&self.settings),
            _ => (
                code::FETCH_FAILED,
                format!("the SSH connection failed: {error}; check the address and the network"),
            ),
        }
    }
}

fn unreadable_key() -> Fault {
    let why = "the SSH key is not readable; supply the private key, in OpenSSH or PEM form, with no \
     passphrase";
    (code::BAD_GIT_SETTINGS, why.into())
}

/// A channel that a server cannot keep open for ever by sending a byte now and then.
struct Timed {
    channel: Channel,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.channel.read(buffer)
    }
}

impl Timed {
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.channel.write_all(bytes)
    }
}
