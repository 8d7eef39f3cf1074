//! The waiting helpers can fail, and say what they saw.

use std::time::Duration;

use anyhow::{Result, bail};
use tandem_tests::sandbox::{throughout, within};

#[tokio::test]
async fn a_missed_deadline_reports_the_last_thing_seen_even_if_the_probe_hangs() {
    let mut seen = ["Missing", "Progressing"].into_iter();
    let probe = async || -> Result<()> {
        match seen.next() {
            Some(health) => bail!(health),
            None => std::future::pending().await,
        }
    };
    let error = within(Duration::from_secs(1), "it is healthy", probe)
        .await
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "waited 1s in vain until it is healthy; last seen: Progressing"
    );
}

#[tokio::test]
#[should_panic = "it stopped being true that it stays: gone"]
async fn a_condition_that_lapses_fails() {
    let mut left = 0..2;
    throughout(Duration::from_secs(60), "it stays", async || {
        if left.next().is_some() {
            Ok(())
        } else {
            bail!("gone")
        }
    })
    .await;
}
