//! Writes YAML as Go does, character for character, since the text becomes a field of an
//! Application.

use std::sync::LazyLock;

use gotmpl::Value;
use regex::Regex;

use super::{Fields, check_size, json, printing::show_float, unicode};

/// A line that is longer breaks at its next space.
const WIDTH: usize = 80;
/// A key that is longer is written after a `?`.
const LONGEST_KEY: usize = 128;

/// Text that other readers of YAML take for a time or a number in base 60.
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let day = "[0-9]{4}-(0?[1-9]|1[0-2])-(0?[1-9]|[12][0-9]|3[01])";
    let clock = r"[0-9]{1,2}:[0-9]{1,2}:[0-9]{1,2}(\.[0-9]+)?";
    let base_60 = r"[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?";
    Regex::new(&format!(
        "^({day}( {clock}|[Tt]{clock}(Z|[-+][0-9]{{2}}:[0-9]{{2}}))?|{base_60})$"
    ))
    .expect("the literal is valid")
});

/// One document, without its last line feed.
pub fn write(value: &Value) -> Result<String, String> {
    let mut writer = Writer::default();
    writer.value(value, Place::Top)?;
    Ok(writer
        .text
        .strip_suffix('\n')
        .unwrap_or(&writer.text)
        .into())
}

/// What a value follows, and that entry's margin.
#[derive(Clone, Copy)]
enum Place {
    Top,
    Key(usize),
    Dash(usize),
}

#[derive(Default)]
struct Writer {
    text: String,
    column: usize,
}

impl Writer {
    fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.column += text.chars().count();
    }

    fn line(&mut self, margin: usize) -> Result<(), String> {
        if !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.column = 0;
        self.push(&" ".repeat(margin));
        check_size(1, self.text.len())
    }

    fn value(&mut self, value: &Value, place: Place) -> Result<(), String> {
        let margin = match (place, value) {
            (Place::Top, _) => 0,
            (Place::Key(margin), Value::List(_)) => margin,
            (Place::Key(margin) | Place::Dash(margin), _) => margin + 2,
        };
        let has_entries = matches!(value, Value::List(_) | Value::Map(_)) && value.is_truthy();
        match place {
            Place::Top => {}
            Place::Key(_) if has_entries => self.line(margin)?,
            Place::Key(_) | Place::Dash(_) => self.push(" "),
        }
        match value {
            Value::List(items) if has_entries => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.line(margin)?;
                    }
                    self.push("-");
                    self.value(item, Place::Dash(margin))?;
                }
            }
            Value::Map(fields) if has_entries => {
                for (index, key) in sorted_keys(fields).into_iter().enumerate() {
                    if index > 0 {
                        self.line(margin)?;
                    }
                    self.entry(key, &fields[key], margin)?;
                }
            }
            Value::List(_) if !super::is_nil_list(value) => self.push("[]"),
            Value::Map(_) => self.push("{}"),
            Value::String(text) => self.string(text, Some(margin.max(2)))?,
            scalar => self.push(&scalar_text(scalar)?),
        }
        Ok(())
    }

    fn entry(&mut self, key: &str, value: &Value, margin: usize) -> Result<(), String> {
        if key.len() <= LONGEST_KEY && !key.contains(['\n', '\r']) {
            self.string(key, None)?;
            self.push(":");
            return self.value(value, Place::Key(margin));
        }
        self.push("? ");
        self.string(key, Some(margin + 2))?;
        self.line(margin)?;
        self.push(":");
        self.value(value, Place::Dash(margin))
    }

    /// With no `margin`, the text stays on one line.
    fn string(&mut self, text: &str, margin: Option<usize>) -> Result<(), String> {
        let is_block = text.contains('\n');
        let has_trailing_space = is_block && (text.ends_with(' ') || text.contains(" \n"));
        if !text.chars().all(is_printable) || has_trailing_space || reads_as_another_type(text) {
            self.folded(&String::from_iter(text.chars().map(escape)), "\"", margin)
        } else if is_block {
            self.block(text, margin.unwrap_or_default())
        } else if needs_quotes(text) {
            self.folded(&text.replace('\'', "''"), "'", margin)
        } else {
            self.folded(text, "", margin)
        }
    }

    fn folded(&mut self, text: &str, quote: &str, margin: Option<usize>) -> Result<(), String> {
        self.push(quote);
        for (offset, c) in text.char_indices() {
            let before = &text[..offset];
            let after = &text[offset + c.len_utf8()..];
            let is_gap =
                c == ' ' && !before.is_empty() && !after.is_empty() && !before.ends_with(' ');
            match margin {
                Some(margin)
                    if is_gap
                        && self.column > WIDTH
                        && (quote == "\"" || !after.starts_with(' ')) =>
                {
                    self.line(margin)?;
                    self.push(if after.starts_with(' ') { "\\" } else { "" });
                }
                _ => self.push(c.encode_utf8(&mut [0; 4])),
            }
        }
        self.push(quote);
        Ok(())
    }

    fn block(&mut self, text: &str, margin: usize) -> Result<(), String> {
        self.push(if text.starts_with([' ', '\n']) {
            "|2"
        } else {
            "|"
        });
        self.push(match text.strip_suffix('\n') {
            None => "-\n",
            Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+\n",
            Some(_) => "\n",
        });
        for line in text.split_inclusive('\n') {
            self.line(if line == "\n" { 0 } else { margin })?;
            self.push(line);
        }
        Ok(())
    }
}

/// Null, a boolean or a number.
fn scalar_text(scalar: &Value) -> Result<String, String> {
    let text = json::write_scalar(scalar)?;
    let is_integer = text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
    match scalar.as_float() {
        Some(number) if !is_integer => Ok(show_float(number)),
        _ => Ok(text),
    }
}

/// An insertion sort, because Go's order is not transitive, which `sort_by` does not allow.
fn sorted_keys(fields: &Fields) -> Vec<&str> {
    let mut keys = Vec::<&str>::new();
    for key in fields.keys() {
        let position = keys.partition_point(|other| comes_before(other, key));
        keys.insert(position, key);
    }
    keys
}

/// Unicode's own line breaks are left out, so that they are escaped and every reader keeps them.
fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}')
        && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn escape(c: char) -> String {
    match (c, u32::from(c)) {
        ('"' | '\\', _) => format!("\\{c}"),
        (_, 0) => r"\0".into(),
        (_, code @ 7..=13) => format!("\\{}", char::from(b"abtnvfr"[code as usize - 7])),
        (_, 0x1b) => r"\e".into(),
        _ if is_printable(c) => c.into(),
        (_, code @ ..0x100) => format!("\\x{code:02X}"),
        (_, code @ ..0x10000) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}

fn reads_as_another_type(text: &str) -> bool {
    let is_word = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_.+-~".contains(c))
        && !needs_quotes(text);
    TIME.is_match(text)
        || (is_word
            && !tandem_manifest::yaml::parse("", text.as_bytes())
                .is_ok_and(|value| value.is_string()))
}

fn needs_quotes(text: &str) -> bool {
    text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["---", "...", "- ", "? "]
            .iter()
            .any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
}

/// Numbers within keys sort by their value, and letters come after all else.
fn comes_before(left: &str, right: &str) -> bool {
    let Some(((offset, l), r)) = left
        .char_indices()
        .zip(right.chars())
        .find(|((_, l), r)| l != r)
    else {
        return left.len() < right.len();
    };
    match (unicode::is_letter(l), unicode::is_letter(r)) {
        (true, true) => l < r,
        (false, false) => {
            let continues = left[..offset]
                .chars()
                .rev()
                .take_while(char::is_ascii_digit)
                .any(|digit| digit != '0');
            let number = |key: &str| {
                let digits = key[offset..].chars().map_while(|c| c.to_digit(10));
                let start = i64::from(continues && (l == '0' || r == '0'));
                digits.fold((start, 0), |(n, count), digit| {
                    (n.wrapping_mul(10).wrapping_add(digit.into()), count + 1)
                })
            };
            (number(left), l) < (number(right), r)
        }
        (_, right_is_letter) => right_is_letter,
    }
}
