//! The real OpenSSH server, started for each connection as `inetd` would.

use std::{
    fs::{self, File},
    io,
    net::TcpStream,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{Repo, SshKey, serving::Serving};
use crate::{
    sandbox::{command, scratch},
    tool,
};

/// Run by root, sshd needs an unprivileged account and an empty folder to chroot into. It gets them
/// in a mount namespace of its own, which leaves the machine as it was.
const PROVIDE_ACCOUNT: &str = r#"mount --bind passwd /etc/passwd && mount -t tmpfs -o mode=755 none /var && mkdir /var/empty && exec "$@""#;

/// Lets the current user fetch, with the keys that were allowed. It has an Ed25519, an ECDSA and an
/// RSA host key.
pub struct SshServer {
    serving: Serving,
    host_keys: [SshKey; 3],
    user: String,
    /// The lines of `sshd_config` that every test has.
    config: String,
    folder: TempDir,
}

impl SshServer {
    /// Starts a server that accepts these keys.
    pub fn start(allowed: &[&SshKey]) -> Self {
        let folder = scratch("sshd");
        let sshd = tool("sshd");
        let types: [&[&str]; 3] = [
            &["-t", "ed25519"],
            &["-t", "ecdsa"],
            &["-t", "rsa", "-b", "2048"],
        ];
        let host_keys = types.map(SshKey::generate_with);
        let mut config: String = host_keys
            .iter()
            .map(|key| format!("HostKey {}\n", key.path().display()))
            .collect();
        config += &format!(
            "AuthorizedKeysFile {}/allowed\nStrictModes no\n",
            folder.path().display()
        );
        config += "AuthenticationMethods publickey\nDisableForwarding yes\nPermitUserRC no\n";
        config += &format!(
            "SetEnv \"PATH={}\"\n",
            std::env::var("PATH").unwrap_or_default()
        );
        // A relocated build does not find its helpers by itself.
        for (option, helper) in [
            ("SshdSessionPath", "sshd-session"),
            ("SshdAuthPath", "sshd-auth"),
        ] {
            if let Ok(path) = sshd
                .with_file_name("../libexec")
                .join(helper)
                .canonicalize()
            {
                config += &format!("{option} {}\n", path.display());
            }
        }
        let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default()
            + "sshd:x:65534:65534::/var/empty:/bin/false\n";
        let allowed: String = allowed.iter().map(|key| key.public()).collect();
        for (name, text) in [
            ("config", &config),
            ("allowed", &allowed),
            ("passwd", &accounts),
        ] {
            fs::write(folder.path().join(name), text).expect("the temporary folder is writable");
        }
        let check = launcher(&sshd, folder.path())
            .arg("-t")
            .output()
            .expect("sshd starts");
        assert!(
            check.status.success(),
            "sshd cannot run: {}",
            String::from_utf8_lossy(&check.stderr)
        );
        let user = command("id").arg("-un").output().expect("id runs").stdout;
        let path = folder.path().to_owned();
        let serving = Serving::start(async move |listener| {
            let listener = tokio::net::TcpListener::from_std(listener).expect("a usable socket");
            while let Ok((client, _)) = listener.accept().await {
                let child = client
                    .into_std()
                    .and_then(|client| serve(client, &sshd, &path));
                tokio::spawn(async move { child?.wait().await });
            }
        });
        Self {
            serving,
            host_keys,
            user: String::from_utf8_lossy(&user).trim().into(),
            config,
            folder,
        }
    }

    /// Gives later connections these lines of `sshd_config`, in place of those from an earlier
    /// call, and empties the log.
    pub fn configure(&self, lines: &str) {
        for (name, text) in [
            ("config", format!("{lines}\n{}", self.config)),
            ("log", String::new()),
        ] {
            fs::write(self.folder.path().join(name), text)
                .expect("the temporary folder is writable");
        }
    }

    /// A repository's SSH address.
    pub fn url(&self, repo: &Repo) -> String {
        format!(
            "ssh://{}@{}{}",
            self.user,
            self.serving.address,
            repo.path().display()
        )
    }

    /// A `known_hosts` file with a line for each host key.
    pub fn known_hosts(&self) -> String {
        let port = self.serving.address.port();
        self.host_keys
            .iter()
            .map(|key| format!("[127.0.0.1]:{port} {}", key.public()))
            .collect()
    }

    /// The same file after `ssh-keygen -H`.
    pub fn hashed_known_hosts(&self) -> String {
        let file = self.folder.path().join("known_hosts");
        fs::write(&file, self.known_hosts()).expect("the temporary folder is writable");
        command(tool("ssh-keygen"))
            .arg("-Hf")
            .arg(&file)
            .output()
            .expect("ssh-keygen runs");
        fs::read_to_string(file).expect("it was just written")
    }

    /// Signs the Ed25519 host key with a new CA, and returns the certificate's file.
    pub fn certify_host_key(&self) -> PathBuf {
        let authority = SshKey::generate();
        let host_key = self.host_keys[0].path();
        command(tool("ssh-keygen"))
            .args(["-h", "-I", "host", "-n", "127.0.0.1", "-s"])
            .args([authority.path(), host_key.with_extension("pub")])
            .output()
            .expect("ssh-keygen runs");
        host_key.with_file_name("key-cert.pub")
    }

    /// What sshd has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

fn launcher(sshd: &Path, folder: &Path) -> Command {
    let has_account = Path::new("/var/empty").is_dir()
        && fs::read_to_string("/etc/passwd").is_ok_and(|accounts| accounts.contains("\nsshd:"));
    let mut launcher = command(sshd);
    if rustix::process::getuid().is_root() && !has_account {
        launcher = command("unshare");
        launcher
            .args(["--mount", "sh", "-c", PROVIDE_ACCOUNT, "sh"])
            .arg(sshd);
    }
    launcher
        .current_dir(folder)
        .arg("-f")
        .arg(folder.join("config"));
    launcher
}

fn serve(client: TcpStream, sshd: &Path, folder: &Path) -> io::Result<tokio::process::Child> {
    client.set_nonblocking(false)?;
    let log = File::options()
        .create(true)
        .append(true)
        .open(folder.join("log"))?;
    let mut launcher = launcher(sshd, folder);
    launcher
        .arg("-i")
        .arg("-E")
        .arg(folder.join("log"))
        .stderr(log);
    launcher
        .stdin(OwnedFd::from(client.try_clone()?))
        .stdout(OwnedFd::from(client));
    tokio::process::Command::from(launcher)
        .kill_on_drop(true)
        .spawn()
}
