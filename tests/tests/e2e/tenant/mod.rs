//! The Application controller, through the real binary and with a confined engine's permissions.

mod addons;
mod boundary;
mod deletion;
mod drift;
mod faults;
mod gates;
mod generated;
mod held_deletions;
mod hooks;
mod jobs;
mod lookup;
mod operations;
mod options;
mod projects;
mod protection;
mod rendering;
mod retained;
mod syncing;

use tandem_manifest::Object;
use tandem_tests::{sandbox::Audit, tenant::Tenant};

/// The writes that the engine has made in the team's namespace, as `verb name`, without dry runs
/// and refused ones.
fn writes(tenant: &Tenant, audit: &Audit) -> Vec<String> {
    let writes = audit.writes(tenant.access.user()).into_iter();
    let made = writes
        .filter(|write| write.namespace == tenant.namespace && !write.dry_run && write.code < 300);
    made.map(|write| format!("{} {}", write.verb, write.name))
        .collect()
}

fn phase(state: &Object) -> &str {
    state.text("/phase")
}
