//! An engine's `run` command, as a process of its own.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{
    Access, Program, TIMEOUT,
    process::{Daemon, read_log, tail},
    scratch, within,
};

const SHOWN_LINES: usize = 200;

/// A running engine, which is killed when this is dropped. The end of its log is printed then,
/// which the test harness shows only if the test failed.
pub struct Engine {
    daemon: Daemon,
    program: Program,
    ports: Ports,
    shows_log: bool,
    folder: TempDir,
}

struct Ports {
    main: SocketAddr,
    metrics: SocketAddr,
}

impl Engine {
    /// Starts `engine-root run` with more flags.
    pub async fn root(access: &Access, flags: &[&str]) -> Result<Self> {
        Self::start(Program::root().access(access).arg("run").args(flags)).await
    }

    /// Starts `engine-tenant run` with more flags.
    pub async fn tenant(access: &Access, flags: &[&str]) -> Result<Self> {
        Self::start(Program::tenant().access(access).arg("run").args(flags)).await
    }

    /// Starts a `run` command line, adding both ports and `--cache-dir`, and waits until the ports
    /// are open.
    pub async fn start(program: Program) -> Result<Self> {
        let folder = scratch("engine");
        let program = program.args(["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]);
        let program = program.arg("--cache-dir").arg(folder.path().join("cache"));
        let (daemon, ports) = launch(&program, &folder).await?;
        Ok(Self {
            daemon,
            program,
            ports,
            shows_log: true,
            folder,
        })
    }

    /// Keeps the log from being printed at the end, for a caller that is not a test.
    #[must_use]
    pub fn quiet(mut self) -> Self {
        self.shows_log = false;
        self
    }

    /// Kills it if it still runs, and starts it again with the same cache folder. The ports change.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        (self.daemon, self.ports) = launch(&self.program, &self.folder).await?;
        Ok(())
    }

    /// Sends SIGTERM, waits for the end and returns the exit code.
    pub async fn terminate(&mut self) -> Result<i32> {
        self.daemon.signal(Signal::TERM);
        let status = within(TIMEOUT, "the engine ends", async || {
            self.daemon.exit_status().context("it runs")
        })
        .await?;
        status
            .code()
            .with_context(|| format!("the engine ended with {status}"))
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        self.daemon.kill();
    }

    /// Sends SIGSTOP, which suspends the process.
    pub fn freeze(&mut self) {
        self.daemon.signal(Signal::STOP);
    }

    /// Resumes it after [`Engine::freeze`].
    pub fn thaw(&mut self) {
        self.daemon.signal(Signal::CONT);
    }

    /// Whether the process has not ended.
    pub fn is_running(&mut self) -> bool {
        self.daemon.exit_status().is_none()
    }

    /// The process's id.
    pub fn pid(&self) -> u32 {
        self.daemon.id()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.ports.main
    }

    /// The URL of a path, such as `/readyz`, on its main port.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.ports.main)
    }

    /// The status code and text of a GET on its main port.
    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        let answer = client()?.get(self.url(path)).send().await?;
        Ok((answer.status().as_u16(), answer.text().await?))
    }

    /// GitLab's webhook request for a push to `main`, ready to send. With no `modified` files, it
    /// does not say what changed.
    pub fn push_webhook(
        &self,
        repo_url: &str,
        token: &str,
        modified: &[&str],
    ) -> Result<reqwest::RequestBuilder> {
        let mut push = json!({"ref": "refs/heads/main", "project": {"git_http_url": repo_url}});
        if !modified.is_empty() {
            push["commits"] = json!([{"modified": modified}]);
        }
        let request = client()?.post(self.url("/api/webhook")).json(&push);
        Ok(request
            .header("x-gitlab-event", "Push Hook")
            .header("x-gitlab-token", token))
    }

    /// The URL of a path on its metrics port.
    pub fn metrics_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.ports.metrics)
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> Result<String> {
        Ok(client()?
            .get(self.metrics_url("/metrics"))
            .send()
            .await?
            .error_for_status()?
            .text()
            .await?)
    }

    /// The sum of the series in `/metrics` that have this name and contain each of `labels`, such
    /// as `result="sent"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> Result<f64> {
        let text = self.metrics().await?;
        let series = text
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name));
        let series = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        let values: Vec<f64> = series
            .filter_map(|line| line.rsplit(' ').next()?.parse().ok())
            .collect();
        ensure!(
            !values.is_empty(),
            "there is no series {name} with {labels:?}"
        );
        Ok(values.iter().sum())
    }

    /// Waits until it holds its Lease.
    pub async fn wait_leading(&self) -> Result<()> {
        within(TIMEOUT, "the engine leads", async || {
            ensure!(
                self.metric("tandem_leader", &[]).await? == 1.0,
                "it is a standby"
            );
            Ok(())
        })
        .await
    }

    /// Its cache folder.
    pub fn cache_dir(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    /// The file that it logs to.
    pub fn log_file(&self) -> PathBuf {
        log_file(&self.folder)
    }

    /// All that it has printed, over all restarts.
    pub fn log(&self) -> String {
        read_log(&self.log_file())
    }

    /// Waits until its log has a line with `text` in it, and returns that line.
    pub async fn wait_log(&self, text: &str) -> Result<String> {
        within(TIMEOUT, &format!("the engine logs {text:?}"), async || {
            self.log()
                .lines()
                .find(|line| line.contains(text))
                .map(Into::into)
                .context("no such line")
        })
        .await
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.shows_log {
            let name = self
                .program
                .path()
                .file_name()
                .unwrap_or_default()
                .display();
            eprintln!(
                "--- log of {name} ({})\n{}",
                self.pid(),
                tail(&self.log_file(), SHOWN_LINES)
            );
        }
    }
}

fn log_file(folder: &TempDir) -> PathBuf {
    folder.path().join("log")
}

async fn launch(program: &Program, folder: &TempDir) -> Result<(Daemon, Ports)> {
    let log = log_file(folder);
    let earlier = read_log(&log).len();
    let mut daemon = Daemon::start(&mut program.command(), &log)?;
    let settled = within(TIMEOUT, "it logs its addresses", async || {
        match daemon.exit_status() {
            Some(status) => Ok(Err(anyhow!("it ended with {status}"))),
            None => ports_in(&read_log(&log)[earlier..])
                .context("no such line")
                .map(Ok),
        }
    });
    let ports = settled.await.flatten();
    Ok((
        daemon,
        ports.with_context(|| format!("{}\nthe engine did not start", tail(&log, SHOWN_LINES)))?,
    ))
}

fn ports_in(log: &str) -> Option<Ports> {
    Some(Ports {
        main: address_in(log, "listening")?,
        metrics: address_in(log, "serving metrics")?,
    })
}

/// Reads a log in either format.
fn address_in(log: &str, message: &str) -> Option<SocketAddr> {
    let line = log
        .split_inclusive('\n')
        .find(|line| line.contains(message) && line.ends_with('\n'))?;
    line.split([' ', '=', '"', '\n'])
        .find_map(|word| word.parse().ok())
}

fn client() -> Result<reqwest::Client> {
    tandem_service::cli::install_tls_provider();
    Ok(reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(TIMEOUT)
        .build()?)
}
