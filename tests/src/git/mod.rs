//! Git repositories and the servers that serve them. Everything listens on loopback, and every call
//! panics on failure.
//!
//! ```no_run
//! let git = tandem_tests::git::GitServer::start();
//! let repo = git.repo("platform");
//! let commit = repo.write("namespace.yaml", "…").commit("Add a namespace");
//! println!("{commit} is at {}", repo.url());
//! ```

mod keys;
mod listings;
mod metadata;
mod proxy;
mod repo;
mod server;
mod serving;
mod sshd;

pub use keys::{GpgKey, SshKey};
pub use metadata::MetadataServer;
pub use proxy::Proxy;
pub use repo::Repo;
pub use server::GitServer;
pub use sshd::SshServer;
