//! Reads a rendered `templatePatch` so that no parameter's value is ever parsed as YAML.
//!
//! The template prints a placeholder wherever it would print a value. The text, which is then the
//! author's alone, is parsed, and the values go into the parsed tree. A value becomes a map or a
//! list only where the author asked for one, with `toYaml` or `toJson`, and then stays at the place
//! that the author gave it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tandem_manifest::yaml;

use super::{Cause, budget::Budget};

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

    /// The slot, encoded in characters that cannot end the placeholder early.
    pub fn placeholder(&self) -> String {
        let encoded = hex::encode(serde_json::to_vec(self).unwrap_or_default());
        format!("{OPEN}{encoded}{CLOSE}")
    }

    /// The slot that the inside of a placeholder encodes.
    fn decode(encoded: &str) -> Option<Self> {
        serde_json::from_slice(&hex::decode(encoded).ok()?).ok()
    }

    /// The slot's value where it is unquoted and a whole scalar.
    fn value(&self) -> Result<Value, Cause> {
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
            Encoding::DoubleQuoted => match yaml::parse("", text.as_bytes()) {
                Ok(unquoted @ Value::String(_)) => unquoted,
                _ => text.into(),
            },
            Encoding::SingleQuoted => text
                .strip_prefix('\'')
                .and_then(|rest| rest.strip_suffix('\''))
                .unwrap_or(text)
                .into(),
            Encoding::Json => {
                serde_json::from_str(text).map_err(|error| Cause::Decode(error.to_string()))?
            }
            Encoding::Yaml => yaml::parse("", format!("{text}\n").as_bytes())
                .map_err(|problem| Cause::Decode(problem.message))?,
        })
    }
}

/// What replaces a numbered placeholder: `value` if the placeholder is a whole scalar, and
/// otherwise `text`.
struct Replacement {
    value: Value,
    text: String,
    indents: bool,
}

/// The author's text with a numbered placeholder for each value, which is what gets parsed.
struct Skeleton<'a> {
    /// Aliases and indentation multiply what the template has been charged for.
    budget: &'a Budget,
    text: String,
    replacements: Vec<Replacement>,
}

/// The value of a patch that was rendered with placeholders.
pub fn read(rendered: &str, budget: &Budget) -> Result<Value, Cause> {
    let mut skeleton = Skeleton {
        budget,
        text: String::new(),
        replacements: Vec::new(),
    };
    let mut rest = rendered;
    while let Some((before, encoded, after)) = split_at_placeholder(rest) {
        skeleton.text.push_str(before);
        skeleton.add(Slot::decode(encoded).ok_or(Cause::ReservedCharacter)?)?;
        rest = after;
    }
    skeleton.text.push_str(rest);
    let parsed =
        yaml::parse("", skeleton.text.as_bytes()).map_err(|problem| Cause::PatchSyntax {
            line: problem.origin.map_or(0, |origin| origin.line),
            message: problem.message,
        })?;
    skeleton.fill(parsed)
}

/// The text before the first placeholder, inside it, and after it.
fn split_at_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once(OPEN)?;
    let (inside, after) = rest.split_once(CLOSE)?;
    Some((before, inside, after))
}

impl Skeleton<'_> {
    fn add(&mut self, slot: Slot) -> Result<(), Cause> {
        let is_quoted = self.text.ends_with(['"', '\''])
            || self.text.trim_end().ends_with("|-")
            || self.text.trim_end().ends_with(">-");
        let before = self.text.trim_end_matches(' ');
        let starts_line = before.is_empty() || before.ends_with('\n');
        let line_break = format!("\n{}", &self.text[before.len()..]);
        // One line for each entry lets `toYaml` add to the entries that the author wrote beside it.
        let has_line_per_entry = slot.encoding == Encoding::Yaml && starts_line && !is_quoted;
        let value = if is_quoted {
            slot.text.as_str().into()
        } else {
            slot.value()?
        };
        let mut lines = Vec::new();
        match value {
            Value::Object(fields) if has_line_per_entry && !fields.is_empty() => {
                for (key, field) in fields {
                    let key = self.register_value(key.into());
                    let field = self.register_value(field);
                    lines.push(format!("{key}: {field}"));
                }
            }
            Value::Array(items) if has_line_per_entry && !items.is_empty() => {
                for item in items {
                    lines.push(format!("- {}", self.register_value(item)));
                }
            }
            value => {
                lines.push(self.register(Replacement {
                    value,
                    text: slot.text,
                    indents: slot.indents,
                }));
            }
        }
        self.budget
            .charge(lines.len().saturating_mul(line_break.len()))?;
        self.text.push_str(&lines.join(&line_break));
        Ok(())
    }

    fn register_value(&mut self, value: Value) -> String {
        self.register(Replacement {
            text: value.to_string(),
            value,
            indents: false,
        })
    }

    /// Stores a replacement, and returns its numbered placeholder.
    fn register(&mut self, replacement: Replacement) -> String {
        self.replacements.push(replacement);
        format!("{OPEN}{}{CLOSE}", self.replacements.len() - 1)
    }

    fn replacement(&self, number: &str) -> Option<&Replacement> {
        self.replacements.get(number.parse::<usize>().ok()?)
    }

    /// Replaces the placeholders in the parsed skeleton.
    fn fill(&self, parsed: Value) -> Result<Value, Cause> {
        match parsed {
            Value::String(text) => self.fill_scalar(&text),
            Value::Array(items) => items.into_iter().map(|item| self.fill(item)).collect(),
            Value::Object(fields) => {
                let mut filled = Map::new();
                for (key, value) in fields {
                    let key = match self.fill_scalar(&key)? {
                        Value::String(text) => text,
                        other => other.to_string(),
                    };
                    if filled.insert(key.clone(), self.fill(value)?).is_some() {
                        return Err(Cause::DuplicatePatchKey(key));
                    }
                }
                Ok(Value::Object(filled))
            }
            scalar => Ok(scalar),
        }
    }

    fn fill_scalar(&self, scalar: &str) -> Result<Value, Cause> {
        if let Some(("", number, "")) = split_at_placeholder(scalar)
            && let Some(replacement) = self.replacement(number)
        {
            self.budget.charge(replacement.text.len())?;
            return Ok(replacement.value.clone());
        }
        let mut text = String::new();
        let mut rest = scalar;
        while let Some((before, number, after)) = split_at_placeholder(rest)
            && let Some(replacement) = self.replacement(number)
        {
            let line = before.rsplit('\n').next().unwrap_or_default();
            let margin = if replacement.indents && line.trim().is_empty() {
                line
            } else {
                ""
            };
            let margin_bytes = replacement.text.lines().count() * margin.len();
            self.budget.charge(replacement.text.len() + margin_bytes)?;
            text.push_str(before);
            text.push_str(&replacement.text.replace('\n', &format!("\n{margin}")));
            rest = after;
        }
        Ok((text + rest).into())
    }
}
