//! Writing to standard output. Unlike `println!`, nothing here panics when the reader has closed
//! the pipe, as `head` does; the command runs on, so that its exit code keeps its meaning.
//! Everything is redacted, unless the command is there to print credentials.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use serde::Serialize;
use serde_json::json;
use tandem_manifest::{
    Object,
    redact::{Redactor, known},
    yaml,
};

static REVEALS: AtomicBool = AtomicBool::new(false);

/// Has standard output show credentials from now on, for a command whose user has requested them.
pub fn reveal_credentials() {
    REVEALS.store(true, Ordering::Relaxed);
}

fn redactor() -> Option<Redactor> {
    if REVEALS.load(Ordering::Relaxed) {
        None
    } else {
        Some(known::for_viewers())
    }
}

/// The `-o` flag.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Output {
    /// Print data in this format
    #[arg(id = "output", short = 'o', long = "output", value_name = "FORMAT")]
    pub format: Option<Format>,
}

/// A format for programs to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// YAML; objects as one document each
    #[default]
    Yaml,
    /// JSON; objects as a v1 List
    Json,
}

impl Format {
    /// Prints one value.
    pub fn print(self, value: &impl Serialize) -> io::Result<()> {
        write(&self.text(value)?)
    }

    /// Prints objects in a form that `kubectl apply -f -` reads.
    pub fn print_objects<'a>(
        self,
        objects: impl IntoIterator<Item = &'a Object>,
    ) -> io::Result<()> {
        write(&self.objects_text(objects.into_iter())?)
    }

    /// Each string is redacted by itself, so that the whole stays valid.
    fn text(self, value: &impl Serialize) -> serde_json::Result<String> {
        Ok(match self {
            Self::Yaml => {
                let mut value = serde_json::to_value(value)?;
                if let Some(redactor) = redactor() {
                    redactor.value(&mut value);
                }
                yaml::to_string(&value)
            }
            Self::Json => {
                let text = serde_json::to_string_pretty(value)? + "\n";
                match redactor() {
                    Some(redactor) => redactor.json(&text).into(),
                    None => text,
                }
            }
        })
    }

    fn objects_text<'a>(
        self,
        objects: impl Iterator<Item = &'a Object>,
    ) -> serde_json::Result<String> {
        match self {
            Self::Yaml => Ok(objects
                .map(|object| self.text(object))
                .collect::<Result<Vec<_>, _>>()?
                .join("---\n")),
            Self::Json => self.text(
                &json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)}),
            ),
        }
    }
}

/// Prints `text`. The caller passes users' text through [`tandem_manifest::printable`].
pub fn print(text: impl Display) -> io::Result<()> {
    let text = text.to_string();
    match redactor() {
        Some(redactor) => write(&redactor.text(&text)),
        None => write(&text),
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Prints objects' YAML, each of which has been through [`tandem_manifest::mask`] unless
/// credentials are to be shown. Redacting the text again could make it invalid.
pub fn print_masked(yaml: &str) -> io::Result<()> {
    write(yaml)
}

/// Prints `text` and a line end.
pub fn print_line(text: impl Display) -> io::Result<()> {
    print(format_args!("{text}\n"))
}

/// Prints a line of progress or a warning to standard error, where it stays out of piped data.
pub fn print_note(text: impl Display) {
    writeln!(
        io::stderr(),
        "{}",
        known::for_viewers().text(&text.to_string())
    )
    .ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_documents_in_yaml_and_a_list_in_json() {
        let objects = [Object(json!({"kind": "A"})), Object(json!({"kind": "B"}))];
        assert_eq!(
            Format::Yaml.objects_text(objects.iter()).unwrap(),
            "kind: A\n---\nkind: B\n"
        );
        let list: serde_json::Value =
            serde_json::from_str(&Format::Json.objects_text(objects.iter()).unwrap()).unwrap();
        assert_eq!(
            list,
            json!({"apiVersion": "v1", "kind": "List", "items": [{"kind": "A"}, {"kind": "B"}]})
        );
    }
}
