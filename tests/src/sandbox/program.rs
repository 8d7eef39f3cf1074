//! Running the engines' real binaries, and other programs, with nothing of the developer's own
//! settings.

use std::{
    env,
    ffi::{OsStr, OsString},
    fmt, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, LazyLock, OnceLock},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tandem_manifest::{Object, yaml};
use tempfile::TempDir;
use tokio::time::timeout;

use super::{Access, TIMEOUT, command, scratch};
use crate::tool;

/// The variables that a program inherits.
const INHERITED: [&str; 4] = [
    "RUST_BACKTRACE",
    "LLVM_PROFILE_FILE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

static ROOT: OnceLock<Result<PathBuf>> = OnceLock::new();
static TENANT: OnceLock<Result<PathBuf>> = OnceLock::new();
static PATH: LazyLock<OsString> = LazyLock::new(|| {
    let pinned = ["helm", "kustomize"].map(|name| tool(name).with_file_name(""));
    let own = env::var_os("PATH").unwrap_or_default();
    env::join_paths(pinned.into_iter().chain(env::split_paths(&own)))
        .expect("no tool's folder has a colon in its name")
});

/// The Cargo that runs the tests, with the environment that it had when it built them.
pub fn cargo() -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or("cargo".into()));
    // Some build scripts rerun when the variables that Cargo sets for a running test change.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"]
            .iter()
            .any(|set| name.to_string_lossy().starts_with(set))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Cargo builds only the tested package's binaries for a test, so the engines are built here, in
/// the caller's profile.
fn cargo_build() -> Command {
    let mut cargo = cargo();
    // With `--workspace` the dependencies get the features that they already have, so none is built
    // again.
    cargo
        .args([
            "build",
            "--workspace",
            "--message-format=json-render-diagnostics",
        ])
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    if cfg!(debug_assertions) {
        // `cargo test` turns this on for the unit tests. Without it, tokio and every crate that
        // uses it would be built a second time.
        cargo.args(["--features", "tokio/test-util"]);
    } else {
        cargo.arg("--release");
    }
    cargo
}

/// Builds one program without showing Cargo's progress. `kind` is `--bin` or `--example`.
fn build(kind: &str, name: &str) -> Result<PathBuf> {
    let output = cargo_build()
        .args([kind, name])
        .output()
        .context("cannot run cargo")?;
    ensure!(
        output.status.success(),
        "cannot build {name}:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    executable(&output.stdout, name)
}

/// Finds a program's file in Cargo's JSON messages.
fn executable(messages: &[u8], name: &str) -> Result<PathBuf> {
    serde_json::Deserializer::from_slice(messages)
        .into_iter::<Value>()
        .flatten()
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .find(|path| path.ends_with(name))
        .with_context(|| format!("cargo did not say where {name} is"))
}

/// A command line. It has an empty home folder, which clones share, and the pinned Helm and
/// Kustomize on its `PATH`.
#[derive(Clone, Debug)]
pub struct Program {
    path: PathBuf,
    args: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    folder: Option<PathBuf>,
    input: Vec<u8>,
    home: Arc<TempDir>,
}

impl Program {
    /// Builds both engines now, with Cargo's progress on standard error.
    pub fn build_engines() -> Result<()> {
        let output = cargo_build()
            .args(["--bin", "engine-root", "--bin", "engine-tenant"])
            .stderr(Stdio::inherit())
            .output()
            .context("cannot run cargo")?;
        ensure!(
            output.status.success(),
            "cannot build the engines; see Cargo's errors above"
        );
        ROOT.get_or_init(|| executable(&output.stdout, "engine-root"));
        TENANT.get_or_init(|| executable(&output.stdout, "engine-tenant"));
        Ok(())
    }

    /// `engine-root`. The first call blocks while it is built.
    pub fn root() -> Self {
        let built = ROOT.get_or_init(|| build("--bin", "engine-root"));
        Self::at(built.as_ref().unwrap_or_else(|error| panic!("{error:#}")))
    }

    /// `engine-tenant`. The first call blocks while it is built.
    pub fn tenant() -> Self {
        let built = TENANT.get_or_init(|| build("--bin", "engine-tenant"));
        Self::at(built.as_ref().unwrap_or_else(|error| panic!("{error:#}")))
    }

    /// An engine, built on every call: for tests beside which another build replaces or removes its
    /// file.
    pub fn rebuilt(engine: &str) -> Self {
        Self::at(build("--bin", engine).unwrap_or_else(|error| panic!("{error:#}")))
    }

    /// One of the programs in `tests/examples`. Blocks while it is built.
    pub fn example(name: &str) -> Self {
        Self::at(build("--example", name).unwrap_or_else(|error| panic!("{error:#}")))
    }

    /// One of the programs that [`tool`] knows.
    pub fn tool(name: &str) -> Self {
        Self::at(tool(name))
    }

    /// Any program.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        let home = Arc::new(scratch("home"));
        Self {
            path: path.into(),
            args: Vec::new(),
            variables: Vec::new(),
            folder: None,
            input: Vec::new(),
            home,
        }
    }

    /// The program's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable.
    #[must_use]
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    /// Sets `KUBECONFIG`. Without it the program has no cluster.
    #[must_use]
    pub fn access(self, access: &Access) -> Self {
        self.env("KUBECONFIG", access.kubeconfig())
    }

    /// Sets the working folder, which is otherwise the home folder.
    #[must_use]
    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: Some(folder.into()),
            ..self
        }
    }

    /// Sets the standard input of [`Program::output`].
    #[must_use]
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self {
            input: input.into(),
            ..self
        }
    }

    /// The command, for a test that handles the process itself.
    pub fn command(&self) -> Command {
        let mut command = command(&self.path);
        let home = self.home.path();
        command
            .args(&self.args)
            .current_dir(self.folder.as_deref().unwrap_or(home))
            .env_clear();
        command.envs(
            INHERITED
                .iter()
                .filter_map(|name| Some((name, env::var_os(name)?))),
        );
        // An engine's port is known only from its log.
        command.envs(
            env::var("RUST_LOG")
                .map(|levels| ("RUST_LOG", format!("{levels},tandem_service=info"))),
        );
        command
            .env("HOME", home)
            .env("TMPDIR", home)
            .env("PATH", &*PATH)
            .envs(self.variables.iter().cloned());
        command
    }

    /// Runs it to its end. Panics if it cannot start, or takes twice [`TIMEOUT`].
    pub async fn output(&self) -> Output {
        let words = self.args.iter().map(|arg| arg.to_string_lossy());
        let line = format!(
            "{} {}",
            self.path.file_name().unwrap_or_default().display(),
            Vec::from_iter(words).join(" ")
        );
        self.run(line.clone())
            .await
            .unwrap_or_else(|error| panic!("`{line}`: {error:#}"))
    }

    /// Runs it to its end and returns its standard output. Panics, with all that it printed, unless
    /// it exits with 0.
    pub async fn succeeds(&self) -> String {
        self.output().await.exits(0).stdout
    }

    async fn run(&self, line: String) -> Result<Output> {
        let input = tempfile::NamedTempFile::new_in(self.home.path())?;
        fs::write(&input, &self.input)?;
        let mut command = tokio::process::Command::from(self.command());
        command
            .stdin(input.into_file())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let output = timeout(TIMEOUT * 2, command.spawn()?.wait_with_output())
            .await
            .context("it did not end")??;
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Output {
            code: output.status.code().unwrap_or(-1),
            stdout,
            stderr,
            line,
        })
    }
}

/// How a program ended. `Display` shows all of it.
#[derive(Clone, Debug)]
pub struct Output {
    /// The exit code, or -1 if a signal ended it.
    pub code: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    line: String,
}

impl Output {
    /// Panics unless the exit code is `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit code {code}, but {self}");
        self
    }

    /// Standard output as JSON. Panics if it is not.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("expected JSON ({error}), but {self}"))
    }

    /// Standard output as YAML documents. Panics if it is not.
    #[track_caller]
    pub fn objects(&self) -> Vec<Object> {
        let documents = yaml::documents("standard output", self.stdout.as_bytes());
        let documents = documents
            .unwrap_or_else(|problems| panic!("expected YAML ({}), but {self}", problems[0]));
        documents
            .into_iter()
            .map(|document| Object(document.value))
            .collect()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "`{}` exited with {}\n--- stdout\n{}--- stderr\n{}",
            self.line, self.code, self.stdout, self.stderr
        )
    }
}
