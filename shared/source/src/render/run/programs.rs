//! Finds Helm and Kustomize, and runs one of them in a sandbox.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tandem_manifest::{Problem, code};

use super::{
    Program, Trust,
    confine::Sandbox,
    process::{self, Failure},
    workspace::Workspace,
};
use crate::render::Settings;

const INSTALL_HELM: &str = "https://helm.sh/docs/intro/install";
const INSTALL_KUSTOMIZE: &str = "https://kubectl.docs.kubernetes.io/installation/kustomize";

/// Runs one step of a workspace's job. The outer error means that a program is not installed.
pub(super) async fn run_step(
    workspace: &Workspace,
    arguments: &[String],
    settings: &Settings,
) -> Result<Result<Vec<u8>, Failure>, Problem> {
    let job = &workspace.job;
    let program = match job.program {
        Program::Helm => locate(&settings.helm, INSTALL_HELM)?,
        Program::Kustomize | Program::KustomizeWithHelm => {
            locate(&settings.kustomize, INSTALL_KUSTOMIZE)?
        }
    };
    let nested_helm = match job.program {
        Program::KustomizeWithHelm => Some(locate(&settings.helm, INSTALL_HELM)?),
        Program::Helm | Program::Kustomize => None,
    };
    let mut sandbox = Sandbox {
        folder: workspace.path(),
        programs: vec![&program],
        needs_landlock: nested_helm.is_some() && job.trust == Trust::Tenant,
    };
    let mut arguments = arguments.to_vec();
    if let Some(helm) = &nested_helm {
        sandbox.programs.push(helm);
        arguments.push(format!("--helm-command={}", helm.display()));
    }
    Ok(process::run(&program, &arguments, &sandbox, settings).await)
}

/// Resolves a path, or a name on the `PATH`, to an executable file.
fn locate(program: &Path, instructions: &str) -> Result<PathBuf, Problem> {
    let candidates = match program.components().count() {
        1 => env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|folder| folder.join(program))
            .collect(),
        _ => vec![program.to_owned()],
    };
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    candidates
        .into_iter()
        .find(is_program)
        .and_then(|path| path.canonicalize().ok())
        .ok_or_else(|| {
            let message = format!(
                "{} is not installed; put it on the PATH (see {instructions})",
                program.display()
            );
            Problem::new(code::RENDERER_UNAVAILABLE, message)
        })
}
