//! `printf`. The interpreter's own takes any number for any other, so each directive is checked
//! here, and given a value that the interpreter prints as Go does.

use std::sync::LazyLock;

use gotmpl::Value;
use regex::{Captures, Regex};

use super::{
    Arguments, CallResult, check_size,
    printing::{built_in, quote, show},
    string,
};

/// Flags, width, precision, an argument's number, and a verb.
static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)%([-+ #0]*)([0-9]*|\*)(\.[0-9]*)?(?:\[([0-9]+)\])?([^0-9*]|$)")
        .expect("the literal is valid")
});

const MISMATCH: &str =
    "the format does not fit its arguments; %v fits any, and %d needs `int` on a parameter";

/// One `%...` of a format. A part that is absent is empty.
struct Directive<'a> {
    flags: String,
    width: &'a str,
    precision: &'a str,
    /// The number in `%[1]s`.
    argument: &'a str,
    verb: &'a str,
}

impl<'a> Directive<'a> {
    fn of(found: &Captures<'a>) -> Self {
        let group = |number| found.get(number).map_or("", |group| group.as_str());
        let verb = group(5);
        let flags = if verb == "v" {
            group(1).replace('+', "")
        } else {
            group(1).into()
        };
        Self {
            flags,
            width: group(2),
            precision: group(3),
            argument: group(4),
            verb,
        }
    }
}

pub fn printf(args: Arguments) -> CallResult {
    let format = args.text(0)?;
    check_output_size(format, args)?;
    let mut checked_format = String::new();
    let mut values = Vec::new();
    let mut copied_to = 0;
    let mut next_argument = 1;
    let mut has_numbered_arguments = false;
    for found in DIRECTIVE.captures_iter(format) {
        let whole = found.get_match();
        checked_format.push_str(&format[copied_to..whole.start()]);
        copied_to = whole.end();
        let directive = Directive::of(&found);
        if directive.verb == "%" {
            checked_format.push_str("%%");
            continue;
        }
        if directive.width == "*" {
            let Some(width @ Value::Int(_)) = args.values.get(next_argument) else {
                return Err(MISMATCH.into());
            };
            values.push(width.clone());
            next_argument += 1;
        }
        if !directive.argument.is_empty() {
            let Ok(number @ 1..) = directive.argument.parse::<usize>() else {
                return Err(MISMATCH.into());
            };
            next_argument = number;
            has_numbered_arguments = true;
        }
        let value = args.values.get(next_argument).ok_or(MISMATCH)?;
        let (verb, value) = equivalent(&directive, value).ok_or(MISMATCH)?;
        checked_format.extend([
            "%",
            &directive.flags,
            directive.width,
            directive.precision,
            verb,
        ]);
        values.push(value);
        next_argument += 1;
    }
    let has_unused_arguments = next_argument < args.values.len() && !has_numbered_arguments;
    let has_malformed_directive = DIRECTIVE.split(format).any(|text| text.contains('%'));
    if has_unused_arguments || has_malformed_directive {
        return Err(MISMATCH.into());
    }
    checked_format.push_str(&format[copied_to..]);
    values.insert(0, checked_format.into());
    string(built_in("printf", &values)?)
}

/// Each directive can print the largest argument again, padded to a width that the format or an
/// argument gives.
fn check_output_size(format: &str, args: Arguments) -> Result<(), String> {
    let widest = if format.contains('*') {
        u16::MAX
    } else {
        format
            .split(|c: char| !c.is_ascii_digit())
            .filter(|digits| !digits.is_empty())
            .map(|digits| digits.parse().unwrap_or(u16::MAX))
            .max()
            .unwrap_or(0)
    };
    let largest = args
        .printed()
        .skip(1)
        .map(|text| text.len())
        .max()
        .unwrap_or(0);
    check_size(format.matches('%').count(), largest + usize::from(widest))
}

/// A verb and a value that the interpreter prints as Go prints these. There is none where Go prints
/// an error, such as `%!d(float64=3)`, and for some rare forms.
fn equivalent<'a>(directive: &Directive<'a>, value: &Value) -> Option<(&'a str, Value)> {
    let verb = directive.verb;
    let flags = &directive.flags;
    let has_precision = !directive.precision.is_empty();
    let only_pads = !has_precision && flags.chars().all(|flag| flag == '-');
    let is_text = |value: &Value| value.as_str().is_some();
    let shown = || Some(("s", show(value).into()));
    match (verb, value) {
        ("v" | "s" | "q", Value::String(_)) if flags.contains(['0', '#']) => None,
        ("v" | "s", Value::String(_)) => Some(("s", value.clone())),
        ("q", Value::String(text)) if only_pads => Some(("s", quote(text).into())),
        ("v", Value::Int(_)) if !flags.contains('#') && !has_precision => {
            Some(("d", value.clone()))
        }
        ("d" | "x" | "X" | "o" | "b" | "c", Value::Int(_)) if !has_precision => {
            Some((verb, value.clone()))
        }
        ("x" | "X", Value::String(_)) | ("t", Value::Bool(_)) if only_pads => {
            Some((verb, value.clone()))
        }
        ("f" | "e" | "E", Value::Float(number)) if number.is_finite() => {
            Some((verb, value.clone()))
        }
        ("v" | "g", Value::Float(_)) | ("v", Value::Bool(_) | Value::Nil) if only_pads => shown(),
        (_, Value::List(_) | Value::Map(_)) if !directive.width.is_empty() || !only_pads => None,
        ("v", Value::List(_) | Value::Map(_)) => shown(),
        ("s", Value::List(items)) if items.iter().all(is_text) => shown(),
        ("s", Value::Map(fields)) if fields.values().all(is_text) => shown(),
        _ => None,
    }
}
