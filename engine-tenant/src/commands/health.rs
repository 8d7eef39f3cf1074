//! `engine-tenant health`: assesses a saved object's health as the controller would, with no
//! cluster.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use serde_json::json;
use tandem_manifest::{Object, Problem, printable, read, yaml};
use tandem_service::cli::{self, Outcome, Output};
use tenant_model::configuration::CONFIG_MAP;
use tenant_state::health::Checks;

/// Print a saved object's health, then its message
#[derive(clap::Args)]
pub struct Command {
    /// One object, as `kubectl get -o yaml` prints it; - for standard input
    file: PathBuf,
    /// A file that holds the ConfigMap argocd-cm, whose Lua checks are used
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Command {
    /// Any health is a success: the exit code tells only whether the object could be assessed.
    pub fn run(self) -> anyhow::Result<Outcome> {
        let checks = match &self.config {
            Some(path) => read_checks(path)?,
            None => Checks::default(),
        };
        let health = checks.assess(&read_object(&self.file)?);
        match (self.output.format, health) {
            (Some(format), Some(health)) => format.print(&health)?,
            (Some(format), None) => format.print(&json!({}))?,
            (None, Some(health)) if health.message.is_empty() => cli::print_line(health.status)?,
            (None, Some(health)) => cli::print_line(format_args!(
                "{}\n{}",
                health.status,
                printable(&health.message)
            ))?,
            (None, None) => {
                cli::print_line("None\nIt has no status that a rule or a convention can assess")?
            }
        }
        Ok(Outcome::Success)
    }
}

/// A saved object need not be one that could be applied, so it is validated less strictly than a
/// manifest.
fn read_object(path: &Path) -> anyhow::Result<Object> {
    let name = path.display().to_string();
    let mut value = yaml::parse(&name, &read_bytes(path)?)?;
    if value["kind"] == "List"
        && let Some(items) = value["items"].as_array()
    {
        let [item] = &items[..] else {
            bail!("{name} lists {} objects; save exactly one", items.len())
        };
        value = item.clone();
    }
    let object = Object(value);
    if object.api_version().is_empty() || object.kind().is_empty() {
        bail!(
            "{name} holds no object with an apiVersion and a kind; save one with `kubectl get -o \
             yaml`"
        );
    }
    Ok(object)
}

fn read_checks(path: &Path) -> anyhow::Result<Checks> {
    let name = path.display().to_string();
    let mut objects = read::file(&name, &read_bytes(path)?)
        .map_err(failure)?
        .into_iter()
        .map(|manifest| manifest.object);
    let config = objects.find(|object| object.kind() == "ConfigMap" && object.name() == CONFIG_MAP);
    let config = config.with_context(|| format!("{name} has no ConfigMap {CONFIG_MAP}"))?;
    let (checks, problems) = Checks::parse(&config);
    if problems.is_empty() {
        Ok(checks)
    } else {
        Err(failure(problems))
    }
}

fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let read = || -> io::Result<_> {
        let input: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        input
            .take(yaml::MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn failure(problems: Vec<Problem>) -> anyhow::Error {
    let lines: Vec<_> = problems.iter().map(Problem::to_string).collect();
    anyhow!(lines.join("\n"))
}
