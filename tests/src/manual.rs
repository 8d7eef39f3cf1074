//! Follows a page of `docs/` as its reader would, so that the commands on it cannot go stale.

use std::{env, fs, mem, path::Path};

use crate::{
    platform::checkout,
    sandbox::{Access, Output, Program},
    tool,
};

/// A page's `sh` blocks that have yet to be run, and the shell to run them in.
pub struct Reader {
    /// Each block, with the heading above it.
    blocks: Vec<(String, String)>,
    shell: Program,
}

impl Reader {
    /// Opens a page. The shell has both engines, kubectl and a Git identity, and the variables that
    /// the page asks for.
    pub fn open(page: &str, access: &Access, variables: &[(&str, &str)]) -> Self {
        let text = fs::read_to_string(checkout().join("docs").join(page)).expect(page);
        let engines = [Program::root(), Program::tenant()].map(|engine| engine.path().to_owned());
        let programs = engines
            .into_iter()
            .chain(["kubectl", "helm", "kustomize"].map(tool));
        let own = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(
            programs
                .map(|it| it.with_file_name(""))
                .chain(env::split_paths(&own)),
        );
        let identity =
            ["AUTHOR", "COMMITTER"]
                .into_iter()
                .fold(Program::at("bash"), |shell, role| {
                    shell
                        .env(&format!("GIT_{role}_NAME"), "Reader")
                        .env(&format!("GIT_{role}_EMAIL"), "reader@example.com")
                });
        let shell = variables
            .iter()
            .fold(identity, |shell, (name, value)| shell.env(name, value));
        Self {
            blocks: blocks(&text),
            shell: shell
                .env("PATH", path.expect("no folder has a colon"))
                .access(access),
        }
    }

    /// Runs the blocks under a heading, in `folder`. Panics if there are none, or a command fails.
    pub async fn follow(&mut self, heading: &str, folder: &Path) -> Output {
        let script: String = self
            .blocks
            .extract_if(.., |(above, _)| above == heading)
            .map(|(_, it)| it)
            .collect();
        assert!(
            !script.is_empty(),
            "there are no commands under {heading:?}"
        );
        self.shell
            .clone()
            .current_dir(folder)
            .args(["-euxo", "pipefail", "-c", &script])
            .output()
            .await
            .exits(0)
    }

    /// Panics unless every block has been run.
    pub fn finish(self) {
        assert!(
            self.blocks.is_empty(),
            "no test runs these: {:#?}",
            self.blocks
        );
    }
}

fn blocks(page: &str) -> Vec<(String, String)> {
    let mut blocks = Vec::new();
    let mut heading = "";
    let mut fence = None;
    let mut block = String::new();
    for line in page.lines() {
        match (fence, line.strip_prefix("```")) {
            (None, Some(language)) => fence = Some(language),
            (None, None) if line.starts_with('#') => heading = line.trim_start_matches(['#', ' ']),
            (Some(language), Some(_)) => {
                blocks.extend(
                    (language == "sh").then(|| (heading.to_owned(), mem::take(&mut block))),
                );
                fence = None;
            }
            (Some("sh"), None) => block.extend([line, "\n"]),
            _ => {}
        }
    }
    blocks
}
