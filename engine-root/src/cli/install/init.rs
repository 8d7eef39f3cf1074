//! `init`: writes a platform repository. It never overwrites a file.

use std::{
    fs,
    io::{self, ErrorKind},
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
    #[arg(long, value_name = "REF", value_parser = parse_image)]
    image: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("expected an image reference, such as registry.example.com/tandem:1.0")]
struct InvalidImage;

fn parse_image(text: &str) -> Result<String, InvalidImage> {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    let is_reference = text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && !text.contains("//")
        && text
            .chars()
            .all(|c| is_alphanumeric(c) || "._-/:@".contains(c));
    if is_reference {
        Ok(text.into())
    } else {
        Err(InvalidImage)
    }
}

fn write_file(path: &Path, text: &str) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, text)
}

impl Init {
    /// Runs the command.
    pub fn run(self) -> Result<Outcome> {
        let missing = self.missing_files()?;
        for (path, text) in &missing {
            write_file(path, text).with_context(|| format!("cannot write {}", path.display()))?;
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

    /// The files still to write, unless one would overwrite a file of the user's.
    fn missing_files(&self) -> Result<Vec<(PathBuf, String)>> {
        let image = yaml::to_string(&self.image.as_deref().unwrap_or(PLACEHOLDER_IMAGE).into());
        let mut missing = Vec::new();
        let mut conflicts = Vec::new();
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
                Ok(_) => conflicts.push(name.display().to_string()),
            }
        }
        ensure!(
            conflicts.is_empty(),
            "{} already has its own {}, so nothing was written; choose an empty folder",
            self.dir.display(),
            conflicts.join(", ")
        );
        Ok(missing)
    }
}
