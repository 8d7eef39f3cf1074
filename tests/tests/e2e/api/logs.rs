//! Logs as a stream.

use std::process::Stdio;

use anyhow::Result;
use serde_json::json;
use tandem_tests::{sandbox::TIMEOUT, tenant::deployment};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::api::fixture::{Team, holds};

#[tokio::test]
async fn a_followed_log_brings_each_pod_s_lines_as_they_come_and_ends_with_its_token() -> Result<()>
{
    let team = Team::start().await?;
    let commit = team.push(
        "web",
        &[deployment("api", "work"), deployment("worker", "work")],
    );
    team.app("web", json!({})).await?;
    team.wait_synced("web", &commit).await?;
    let follow = team.with(
        &team.token_for("team viewer -i mine").await,
        "app logs web -f --prefix --filter running",
    );
    let mut command = Command::from(follow.command());
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut awaited_pods = vec!["[api-", "[worker-"];
    while !awaited_pods.is_empty() {
        let line = timeout(TIMEOUT, lines.next_line())
            .await??
            .expect("the log continues");
        assert!(line.ends_with("] still running"), "{line}");
        awaited_pods.retain(|pod| !line.starts_with(pod));
    }
    team.admin("proj role delete-token team viewer mine")
        .succeeds()
        .await;
    let end = timeout(TIMEOUT, child.wait_with_output()).await??;
    assert_eq!(end.status.code(), Some(2));
    holds(
        &String::from_utf8(end.stderr)?,
        &["the stream has ended early"],
    );
    Ok(())
}
