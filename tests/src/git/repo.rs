//! A repository that a test fills with the real `git`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tokio::sync::watch;

use super::{
    GitServer,
    server::{Mode, RepoState},
};

/// A checkout that its server also serves: a commit in it is published at once, and a push to it
/// updates its files.
#[derive(Clone)]
pub struct Repo {
    path: PathBuf,
    url: String,
    state: watch::Sender<RepoState>,
    _server: GitServer,
}

/// Given a bare name and another `PATH`, the standard library forks this whole process to search
/// for the program. That would happen at every poll.
static GIT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders)
        .map(|folder| folder.join("git"))
        .find(|file| file.is_file())
        .expect("git is on the PATH")
});

/// A `git` command that ignores the user's settings, and the variables that a Git hook would pass
/// down.
pub(super) fn git_command(folder: &Path) -> Command {
    let mut command = Command::new(&*GIT);
    command
        .current_dir(folder)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.envs([
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("GIT_CONFIG_NOSYSTEM", "1"),
    ]);
    command.args([
        "-c",
        "user.name=Test Author",
        "-c",
        "user.email=author@example.com",
    ]);
    command.args([
        "-c",
        "receive.denyCurrentBranch=updateInstead",
        "-c",
        "gc.auto=0",
        "-c",
        "maintenance.auto=false",
    ]);
    command
}

impl Repo {
    pub(super) fn open(
        server: GitServer,
        path: PathBuf,
        url: String,
        state: watch::Sender<RepoState>,
    ) -> Self {
        let repo = Self {
            path,
            url,
            state,
            _server: server,
        };
        if !repo.path.join(".git").exists() {
            fs::create_dir_all(&repo.path).expect("a folder for the repository");
            repo.git(&["init", "--quiet", "--template=", "--initial-branch=main"]);
        }
        repo
    }

    /// The address on its server.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The checkout's folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `git` in the checkout, and returns its output without the last line end.
    pub fn git(&self, arguments: &[&str]) -> String {
        let output = git_command(&self.path)
            .args(arguments)
            .output()
            .expect("git is installed");
        assert!(
            output.status.success(),
            "git {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }

    /// Writes a file, making its folders.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let file = self.path.join(path);
        fs::create_dir_all(file.parent().expect("a file's path"))
            .and_then(|()| fs::write(&file, content))
            .expect(path);
        self
    }

    /// Removes a file, or a folder and all in it.
    pub fn remove(&self, path: &str) -> &Self {
        let target = self.path.join(path);
        fs::remove_file(&target)
            .or_else(|_| fs::remove_dir_all(&target))
            .expect(path);
        self
    }

    /// Copies what is in the folder `from` into the repository's folder `to`, which is empty for
    /// the top.
    pub fn copy(&self, from: impl AsRef<Path>, to: &str) -> &Self {
        let from = from.as_ref();
        for entry in
            fs::read_dir(from).unwrap_or_else(|error| panic!("{}: {error}", from.display()))
        {
            let entry = entry.expect("a readable folder");
            let target = Path::new(to)
                .join(entry.file_name())
                .to_string_lossy()
                .into_owned();
            if entry.path().is_file() {
                self.write(&target, fs::read(entry.path()).expect(&target));
            } else if entry.file_name() != ".git" {
                self.copy(entry.path(), &target);
            }
        }
        self
    }

    /// Commits every change, or none, and returns the commit's id.
    pub fn commit(&self, message: &str) -> String {
        self.git(&["add", "--all", "--force"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", message]);
        self.head()
    }

    /// Stores a commit or tag from its raw text, points `reference` at it, and returns its id.
    pub fn put(&self, kind: &str, raw: &str, reference: &str) -> String {
        self.write(".git/RAW", raw);
        let id = self.git(&["hash-object", "-w", "-t", kind, ".git/RAW"]);
        self.git(&["update-ref", reference, &id]);
        id
    }

    /// The id of the commit that is checked out.
    pub fn head(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }

    /// Starts or resets a branch here and switches to it. The branch that is checked out is the
    /// server's default.
    pub fn branch(&self, name: &str) -> &Self {
        self.git(&["checkout", "--quiet", "-B", name]);
        self
    }

    /// Switches to a branch that exists.
    pub fn checkout(&self, name: &str) -> &Self {
        self.git(&["checkout", "--quiet", name, "--"]);
        self
    }

    /// Makes or moves a lightweight tag.
    pub fn tag(&self, name: &str) -> &Self {
        self.git(&["tag", "--force", name]);
        self
    }

    /// Makes or moves an annotated tag.
    pub fn annotated_tag(&self, name: &str) -> &Self {
        self.git(&["tag", "--force", "--message", name, name]);
        self
    }

    /// Adds or moves a submodule, without fetching it.
    pub fn submodule(&self, path: &str, url: &str, commit: &str) -> &Self {
        for (key, value) in [("path", path), ("url", url)] {
            self.git(&[
                "config",
                "--file",
                ".gitmodules",
                &format!("submodule.{path}.{key}"),
                value,
            ]);
        }
        fs::create_dir_all(self.path.join(path)).expect(path);
        self.git(&[
            "update-index",
            "--add",
            "--cacheinfo",
            &format!("160000,{commit},{path}"),
        ]);
        self
    }

    /// Makes the server answer 503.
    pub fn fail(&self) {
        self.state.send_modify(|state| state.mode = Mode::Fail);
    }

    /// Makes the server accept requests and not answer them.
    pub fn hang(&self) {
        self.state.send_modify(|state| state.mode = Mode::Hang);
    }

    /// Makes the server redirect clients to another repository's address.
    pub fn redirect(&self, url: &str) {
        self.state
            .send_modify(|state| state.mode = Mode::Redirect(url.into()));
    }

    /// Makes the server answer again, the requests that hang included.
    pub fn recover(&self) {
        self.state.send_modify(|state| state.mode = Mode::Serve);
    }

    /// Makes the server require this token, as any user's password or as a bearer token.
    pub fn require_token(&self, token: &str) -> &Self {
        self.state
            .send_modify(|state| state.token = Some(token.into()));
        self
    }

    /// How many times the refs were requested, whatever the response.
    pub fn polls(&self) -> usize {
        self.state.borrow().polls
    }

    /// How many times objects were requested.
    pub fn fetches(&self) -> usize {
        self.state.borrow().fetches
    }

    /// The size of all answers so far.
    pub fn bytes_sent(&self) -> usize {
        self.state.borrow().bytes_sent
    }

    /// Every credential that the server has received, as `user:password` or `Bearer:token`.
    pub fn logins(&self) -> Vec<String> {
        self.state.borrow().logins.clone()
    }
}
