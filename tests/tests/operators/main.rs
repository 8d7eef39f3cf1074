//! The engines beside real operators. These tests are ignored by default, because they need
//! programs and release manifests that are not ours to distribute; `docs/design/testing.md` names
//! them.

mod addons;
mod gatekeeper;
mod hook_pods;
mod isolation;
mod operator;
mod rollouts;

use std::time::Duration;

use anyhow::ensure;
use tandem_tests::sandbox::{Audit, throughout};

/// Long enough for several polls, and for an operator to answer whatever an engine did last.
const REST: Duration = Duration::from_secs(12);

/// Fails if `user` writes anything from when `audit` began until a while from now.
async fn rests(audit: &Audit, user: &str) {
    throughout(REST, "the engine writes nothing", async || {
        let writes = audit.writes(user);
        ensure!(writes.is_empty(), "{writes:#?}");
        Ok(())
    })
    .await;
}
