//! Finds the shared libraries that a program needs, without running it, so that the program may be
//! for another architecture.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::Architecture;

/// The loader and the libraries, by their paths in the image, each with its path on this machine.
/// A static program has none.
pub fn of(program: &Path, architecture: Architecture) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let mut found = BTreeMap::new();
    let listing = readelf(program)?;
    let Some(loader) = values(&listing, "program interpreter: ").next() else {
        return Ok(found);
    };
    let loader_name = loader.rsplit('/').next().unwrap_or(loader);
    found.insert(loader.into(), locate(loader_name, architecture)?);
    let folder = PathBuf::from(format!("/lib/{}-linux-gnu", architecture.machine()));
    let mut listings = vec![listing.clone()];
    while let Some(listing) = listings.pop() {
        for name in values(&listing, "Shared library: [") {
            let path = folder.join(name);
            if name != loader_name && !found.contains_key(&path) {
                let library = locate(name, architecture)
                    .with_context(|| format!("cannot pack {}", program.display()))?;
                listings.push(readelf(&library)?);
                found.insert(path, library);
            }
        }
    }
    Ok(found)
}

/// Debian has a machine's own libraries in the first folders, and a cross compiler's in the last.
fn locate(name: &str, architecture: Architecture) -> Result<PathBuf> {
    let triplet = format!("{}-linux-gnu", architecture.machine());
    let folders = [
        format!("/lib/{triplet}"),
        format!("/usr/lib/{triplet}"),
        format!("/usr/{triplet}/lib"),
    ];
    let mut paths = folders.iter().map(|folder| Path::new(folder).join(name));
    paths.find(|path| path.is_file()).with_context(|| {
        format!(
            "{name} is not in {}; install its package",
            folders.join(", ")
        )
    })
}

fn readelf(file: &Path) -> Result<String> {
    let output = Command::new("readelf")
        .args(["--wide", "--program-headers", "--dynamic"])
        .arg(file)
        .env("LC_ALL", "C")
        .output()
        .context("cannot run readelf; install binutils")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{errors}");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// What follows `label` on each line that has it, without the closing bracket.
fn values<'a>(listing: &'a str, label: &'a str) -> impl Iterator<Item = &'a str> {
    listing
        .lines()
        .filter_map(move |line| line.split_once(label)?.1.trim_end().strip_suffix(']'))
}
