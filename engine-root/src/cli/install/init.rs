//! `init`: writes a platform repository. It never overwrites a file.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tandem_manifest::yaml;
use tandem_service::cli::{Outcome, print_line};

use super::template::{self, PLACEHOLDER_IMAGE};

/// Write a platform repository
#[derive(clap::Args)]
pub struct Init {
    /// The folder to write it in; created if absent
    dir: PathBuf,
    /// The image that holds both engines, in a registry that the cluster can pull from
    #[arg(long, value_name = "REF", value_parser = image)]
    image: Option<String>,
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    let is_reference = text.starts_with(is_word)
        && text.ends_with(is_word)
        && !text.contains("//")
        && text.chars().all(|c| is_word(c) || "._-/:@".contains(c));
    is_reference
        .then(|| text.into())
        .ok_or("expected an image reference, such as registry.example.com/tandem:1.0")
}

impl Init {
    /// Runs the command.
    pub fn run(self) -> Result<Outcome> {
        let missing = self.missing_files()?;
        for (path, text) in &missing {
            let written = path
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(path, text));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        print_line(format!(
            "Wrote {} files in {}\nNext:",
            missing.len(),
            self.dir.display()
        ))?;
        if self.image.is_none() {
            print_line(format!(
                "  - replace {PLACEHOLDER_IMAGE} in engines/*/deployment.yaml and the CI files \
                 with your image"
            ))?;
        }
        print_line("  - replace the examples in tenants/ and CODEOWNERS with your teams")?;
        print_line("  - commit and push")?;
        print_line("  - engine-root bootstrap --repo URL --wait")?;
        Ok(Outcome::Success)
    }

    /// The files still to write, unless one of the user's is in the way.
    fn missing_files(&self) -> Result<Vec<(PathBuf, String)>> {
        let image = yaml::to_string(&self.image.as_deref().unwrap_or(PLACEHOLDER_IMAGE).into());
        let mut missing = Vec::new();
        let mut in_the_way = Vec::new();
        for (name, text) in template::files() {
            let path = self.dir.join(name);
            let text = text.replace(PLACEHOLDER_IMAGE, image.trim_end());
            match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => missing.push((path, text)),
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot write {}", path.display()));
                }
                // Git hosts start a new repository with a README.
                Ok(existing) if existing == text.as_bytes() || name == Path::new("README.md") => {}
                Ok(_) => in_the_way.push(name.display().to_string()),
            }
        }
        ensure!(
            in_the_way.is_empty(),
            "{} already has its own {}, so nothing was written; choose an empty folder",
            self.dir.display(),
            in_the_way.join(", ")
        );
        Ok(missing)
    }
}
