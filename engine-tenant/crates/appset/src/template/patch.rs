//! Reads a rendered `templatePatch` so that no parameter's value is ever parsed as YAML.
//!
//! The template prints a mark wherever it would print a value. The text, which is then the author's
//! alone, is parsed, and the values go into the parsed tree. A value becomes a map or a list only
//! where the author asked for one, with `toYaml` or `toJson`, and then stays at the place that the
//! author gave it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tandem_manifest::yaml;

use super::meter::Meter;

/// Private-use characters, which mean nothing to YAML.
const OPEN: char = '\u{e000}';
const CLOSE: char = '\u{e001}';

/// What an action would have printed.
#[derive(Serialize, Deserialize)]
pub struct Slot {
    pub text: String,
    pub encoding: Encoding,
    /// Whether later lines of the text line up with its first.
    pub indents: bool,
}

/// What the author has turned a value into.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    Text,
    Number,
    DoubleQuoted,
    SingleQuoted,
    Json,
    Yaml,
}

impl Encoding {
    /// The encoding of a function's result.
    pub fn of(function: &str) -> Self {
        match function {
            "quote" => Self::DoubleQuoted,
            "squote" => Self::SingleQuoted,
            "toYaml" => Self::Yaml,
            _ if function.ends_with("Json")
                && (function.starts_with("to") || function.starts_with("mustTo")) =>
            {
                Self::Json
            }
            _ => Self::Text,
        }
    }
}

impl Slot {
    pub fn text(text: &str) -> Self {
        Self {
            text: text.into(),
            encoding: Encoding::Text,
            indents: false,
        }
    }

    /// The slot in characters that cannot end it early.
    pub fn mark(&self) -> String {
        format!(
            "{OPEN}{}{CLOSE}",
            hex::encode(serde_json::to_vec(self).unwrap_or_default())
        )
    }

    fn unmark(inner: &str) -> Option<Self> {
        serde_json::from_slice(&hex::decode(inner).ok()?).ok()
    }

    /// The value of the slot where it stands unquoted and alone.
    fn value(&self) -> Result<Value, String> {
        let text = self.text.as_str();
        Ok(match self.encoding {
            Encoding::Text => match serde_json::from_str::<Value>(text) {
                Ok(scalar) if (scalar.is_boolean() || scalar.is_i64()) && text.trim() == text => {
                    scalar
                }
                _ => text.into(),
            },
            Encoding::Number => match text.parse::<f64>() {
                Ok(number) if number as i64 as f64 == number => (number as i64).into(),
                Ok(number) if number.is_finite() => number.into(),
                _ => text.into(),
            },
            // Go's escapes are all YAML's too.
            Encoding::DoubleQuoted => yaml::parse("", text.as_bytes())
                .ok()
                .filter(Value::is_string)
                .unwrap_or_else(|| text.into()),
            Encoding::SingleQuoted => text
                .strip_prefix('\'')
                .and_then(|t| t.strip_suffix('\''))
                .unwrap_or(text)
                .into(),
            Encoding::Json => serde_json::from_str(text).map_err(|error| error.to_string())?,
            Encoding::Yaml => yaml::parse("", format!("{text}\n").as_bytes())
                .map_err(|problem| problem.message)?,
        })
    }
}

/// What goes in place of a numbered mark: `value` if the mark is a whole scalar, and otherwise
/// `text`.
struct Filling {
    value: Value,
    text: String,
    indents: bool,
}

struct Skeleton<'a> {
    /// Aliases and margins multiply what the template has paid for.
    meter: &'a Meter,
    text: String,
    fillings: Vec<Filling>,
}

/// The value of a patch that was rendered with marks.
pub fn read(rendered: &str, meter: &Meter) -> Result<Value, String> {
    let mut skeleton = Skeleton {
        meter,
        text: String::new(),
        fillings: Vec::new(),
    };
    let mut rest = rendered;
    while let Some((before, inner, after)) = next_mark(rest) {
        skeleton.text.push_str(before);
        skeleton.add(Slot::unmark(inner).ok_or("the character U+E000 is reserved; remove it")?)?;
        rest = after;
    }
    skeleton.text.push_str(rest);
    let parsed = yaml::parse("", skeleton.text.as_bytes()).map_err(|problem| {
        let line = problem.origin.map_or(0, |origin| origin.line);
        format!(
            "line {line} of the result: {}; a value is one scalar unless it ends in toYaml",
            problem.message
        )
    })?;
    skeleton.fill(parsed)
}

fn next_mark(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once(OPEN)?;
    rest.split_once(CLOSE)
        .map(|(inner, after)| (before, inner, after))
}

impl Skeleton<'_> {
    fn add(&mut self, slot: Slot) -> Result<(), String> {
        let is_quoted = self.text.ends_with(['"', '\''])
            || ["|-", ">-"]
                .iter()
                .any(|h| self.text.trim_end().ends_with(h));
        let before = self.text.trim_end_matches(' ');
        let starts_line = before.is_empty() || before.ends_with('\n');
        let margin = format!("\n{}", &self.text[before.len()..]);
        // One line for each entry lets `toYaml` add to the entries that the author wrote beside it.
        let spreads = slot.encoding == Encoding::Yaml && starts_line && !is_quoted;
        let lines: Vec<_> = match if is_quoted {
            slot.text.as_str().into()
        } else {
            slot.value()?
        } {
            Value::Object(fields) if spreads && !fields.is_empty() => {
                let line = |(key, value): (String, Value)| {
                    format!("{}: {}", self.entry(key.into()), self.entry(value))
                };
                fields.into_iter().map(line).collect()
            }
            Value::Array(items) if spreads && !items.is_empty() => items
                .into_iter()
                .map(|item| format!("- {}", self.entry(item)))
                .collect(),
            value => vec![self.number(Filling {
                value,
                text: slot.text,
                indents: slot.indents,
            })],
        };
        self.meter.spend(lines.len().saturating_mul(margin.len()))?;
        self.text.push_str(&lines.join(&margin));
        Ok(())
    }

    fn entry(&mut self, value: Value) -> String {
        self.number(Filling {
            text: value.to_string(),
            value,
            indents: false,
        })
    }

    fn number(&mut self, filling: Filling) -> String {
        self.fillings.push(filling);
        format!("{OPEN}{}{CLOSE}", self.fillings.len() - 1)
    }

    fn filling(&self, number: &str) -> Option<&Filling> {
        self.fillings.get(number.parse::<usize>().ok()?)
    }

    fn fill(&self, parsed: Value) -> Result<Value, String> {
        Ok(match parsed {
            Value::String(text) => self.fill_scalar(&text)?,
            Value::Array(items) => items
                .into_iter()
                .map(|item| self.fill(item))
                .collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                let mut filled = Map::new();
                for (key, value) in fields {
                    let key = match self.fill_scalar(&key)? {
                        Value::String(text) => text,
                        other => other.to_string(),
                    };
                    if filled.insert(key.clone(), self.fill(value)?).is_some() {
                        return Err(format!(
                            "the key {key:?} appears twice in one map once it is filled in"
                        ));
                    }
                }
                Value::Object(filled)
            }
            scalar => scalar,
        })
    }

    fn fill_scalar(&self, scalar: &str) -> Result<Value, String> {
        if let Some(("", number, "")) = next_mark(scalar)
            && let Some(filling) = self.filling(number)
        {
            self.meter.spend(filling.text.len())?;
            return Ok(filling.value.clone());
        }
        let mut text = String::new();
        let mut rest = scalar;
        while let Some((before, number, after)) = next_mark(rest)
            && let Some(filling) = self.filling(number)
        {
            let margin = before
                .rsplit('\n')
                .next()
                .filter(|line| filling.indents && line.trim().is_empty());
            self.meter.spend(
                filling.text.len() + filling.text.lines().count() * margin.map_or(0, str::len),
            )?;
            text.extend([
                before,
                &filling
                    .text
                    .replace('\n', &format!("\n{}", margin.unwrap_or_default())),
            ]);
            rest = after;
        }
        Ok((text + rest).into())
    }
}
