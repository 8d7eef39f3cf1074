//! The commands that put Tandem on a cluster, and take it off again.

mod bootstrap;
mod init;
mod local_controller;
pub mod template;
mod uninstall;

pub use bootstrap::{Bootstrap, read_cluster_name};
pub use init::Init;
pub use uninstall::Uninstall;

/// Label on the Secrets and the ConfigMap that `bootstrap` writes beside the repository's objects.
const WRITTEN_BY_BOOTSTRAP: &str = "tandem.gitops/bootstrap";
