//! Checks against outside files, which are not part of the project. `docs/design/testing.md` says
//! how to run them.

mod application_sets;
mod dual_engine;
mod health;
mod kube_prometheus;
mod manifests;
mod vet;

use std::{env, path::PathBuf};

/// A path in the folder that `TANDEM_INPUTS` names.
fn input(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("TANDEM_INPUTS").expect("TANDEM_INPUTS names the folder of inputs"))
        .join(path)
}
