//! The licences of other people's work that is shipped with the engines.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::ENGINES;
use crate::{Architecture, platform::checkout};

/// How the names of licence files begin.
const STEMS: [&str; 5] = ["license", "licence", "copying", "copyright", "notice"];
const RULE: &str =
    "================================================================================";

/// A list of components, and each distinct text once with the files that hold it.
#[derive(Default)]
pub struct Notices {
    components: BTreeSet<String>,
    texts: BTreeMap<String, BTreeSet<String>>,
}

impl Notices {
    /// Of every crate that the engines are built from or with, and of the C code that those bundle.
    pub fn of_engines(architecture: Architecture) -> Result<Self> {
        let metadata = metadata(architecture)?;
        let mut notices = Self::default();
        let used = dependencies(&metadata);
        let is_foreign =
            |package: &&Value| used.contains(text(&package["id"])) && !package["source"].is_null();
        for package in items(&metadata["packages"]).iter().filter(is_foreign) {
            let name = format!("{} {}", text(&package["name"]), text(&package["version"]));
            let authors: Vec<_> = items(&package["authors"]).iter().map(text).collect();
            let facts = [
                text(&package["license"]),
                text(&package["repository"]),
                &authors.join(", "),
            ];
            let facts: Vec<_> = facts.into_iter().filter(|fact| !fact.is_empty()).collect();
            notices
                .components
                .insert(format!("{name}: {}", facts.join("; ")));
            let folder = Path::new(text(&package["manifest_path"])).with_file_name("");
            for file in files_below(&folder)?
                .into_iter()
                .filter(|file| is_notice(file))
            {
                notices.add_text(&name, &folder, &file)?;
            }
        }
        Ok(notices)
    }

    /// Adds a component whose notices are a file, or all the files below a folder.
    pub fn add(&mut self, component: &str, path: &Path) -> Result<()> {
        self.components.insert(component.into());
        files_below(path)?
            .iter()
            .try_for_each(|file| self.add_text(component, path.parent().unwrap_or(path), file))
    }

    fn add_text(&mut self, component: &str, folder: &Path, file: &Path) -> Result<()> {
        let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let holders = self
            .texts
            .entry(String::from_utf8_lossy(&bytes).trim_end().into())
            .or_default();
        holders.insert(format!(
            "{component}: {}",
            file.strip_prefix(folder)?.display()
        ));
        Ok(())
    }
}

impl Display for Notices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Tandem comes with, or was built with, these components. Their licence files follow \
             the list.\n"
        )?;
        self.components
            .iter()
            .try_for_each(|component| writeln!(f, "{component}"))?;
        for (text, holders) in &self.texts {
            writeln!(f, "\n{RULE}")?;
            holders
                .iter()
                .try_for_each(|holder| writeln!(f, "{holder}"))?;
            writeln!(f, "{RULE}\n\n{text}")?;
        }
        Ok(())
    }
}

fn metadata(architecture: Architecture) -> Result<Value> {
    let machine = architecture.machine();
    let platform = format!("--filter-platform={machine}-unknown-linux-gnu");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["metadata", "--locked", "--format-version=1", &platform])
        .current_dir(checkout());
    let output = cargo.output().context("cannot run cargo")?;
    ensure!(
        output.status.success(),
        "cannot list the crates: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The ids of the engines and of all that they need outside tests. Lua comes as a build
/// dependency.
fn dependencies(metadata: &Value) -> BTreeSet<&str> {
    let nodes: BTreeMap<_, _> = items(&metadata["resolve"]["nodes"])
        .iter()
        .map(|it| (text(&it["id"]), it))
        .collect();
    let engines = items(&metadata["packages"])
        .iter()
        .filter(|package| ENGINES.contains(&text(&package["name"])));
    let mut due = engines
        .map(|package| text(&package["id"]))
        .collect::<Vec<_>>();
    let mut found = BTreeSet::new();
    while let Some(id) = due.pop() {
        if found.insert(id) {
            let is_needed = |edge: &&Value| {
                items(&edge["dep_kinds"])
                    .iter()
                    .any(|it| it["kind"] != "dev")
            };
            due.extend(
                items(&nodes[id]["deps"])
                    .iter()
                    .filter(is_needed)
                    .map(|edge| text(&edge["pkg"])),
            );
        }
    }
    found
}

fn files_below(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let below = fs::read_dir(path)?.map(|entry| files_below(&entry?.path()));
    Ok(below.collect::<Result<Vec<_>>>()?.concat())
}

fn is_notice(file: &Path) -> bool {
    let name = file
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    STEMS.iter().any(|stem| name.starts_with(stem)) && !name.ends_with(".rs")
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
