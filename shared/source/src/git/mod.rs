//! Git mirrors and credentials.
//!
//! ```text
//! Remote ─▶ list refs ─▶ resolve the revision ─▶ download its commit, if new ─▶ Snapshot
//! ```
//!
//! libgit2 stores, indexes and reads objects. The requests are made here, over `reqwest` and
//! `russh`, because libgit2 has only one set of CA certificates, host keys and timeouts for the
//! whole process, and tenants must not share those.

mod address;
mod checkout;
mod error;
mod files;
#[cfg(test)]
mod fuzzing;
pub(crate) mod google;
mod http;
mod known_hosts;
mod mirror;
mod mirrors;
mod protocol;
mod range;
mod refs;
mod remote;
mod signers;
mod snapshot;
mod ssh;
mod store;
mod submodules;
pub(crate) mod tls;
mod transport;

pub use address::{normalize, same_repository};
pub use checkout::remote_urls;
pub use mirrors::{Mirrors, Settings};
pub use range::VersionRange;
pub use refs::Revision;
pub use remote::{Auth, HostKeys, Identity, Remote, Tls};
pub use signers::Signers;
pub use snapshot::{Commit, Snapshot};
pub use tandem_manifest::redact::address as redact;
use tandem_manifest::{Problem, code};

/// Whether a problem from this module may go away by itself, so that an early retry is worthwhile.
/// The others persist until someone changes the repository, a credential or a setting. A missing
/// submodule is transient: it is often pushed after its parent, and the parent's commit must then
/// be read again.
pub fn is_transient(problem: &Problem) -> bool {
    [
        code::FETCH_FAILED,
        code::MIRROR_FAILED,
        code::SUBMODULE_UNAVAILABLE,
    ]
    .contains(&problem.code)
}
