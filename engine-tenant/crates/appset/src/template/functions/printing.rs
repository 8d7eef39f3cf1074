//! Values as Go's `fmt` prints them.

use std::sync::LazyLock;

use gotmpl::{Template, Value};
use regex::Regex;

use super::{
    Answer, Arguments,
    Arity::{AtLeast, Is},
    Function, afford, string, unicode,
};

pub const FUNCTIONS: &[Function] = &[
    ("toString", Is(1), |a| string(show(&a.0[0]))),
    ("cat", AtLeast(0), |a| string(spaced(a.printed()))),
    ("quote", AtLeast(0), |a| {
        string(spaced(a.printed().map(|text| quote(&text))))
    }),
    ("squote", AtLeast(0), |a| {
        string(spaced(a.printed().map(|text| format!("'{text}'"))))
    }),
    ("print", AtLeast(0), |a| string(print(a.0))),
    ("println", AtLeast(0), |a| {
        string(spaced(a.0.iter().map(show)) + "\n")
    }),
    ("printf", AtLeast(1), printf),
    ("html", AtLeast(0), |a| escape("html", a)),
    ("js", AtLeast(0), |a| {
        let visible = |c: char| {
            if c.is_ascii() || unicode::is_printable(c) {
                c.into()
            } else {
                format!("\\u{:04X}", u32::from(c))
            }
        };
        string(String::from_iter(
            escape("js", a)?.to_string().chars().map(visible),
        ))
    }),
    ("urlquery", AtLeast(0), |a| escape("urlquery", a)),
];

/// Flags, width, precision, an argument's number, and a verb.
static VERB: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)%([-+ #0]*)([0-9]*|\*)(\.[0-9]*)?(?:\[([0-9]+)\])?([^0-9*]|$)")
        .expect("the literal is valid")
});

const MISFIT: &str =
    "the format does not fit its arguments; %v fits any, and %d needs `int` on a parameter";

/// What an action prints.
pub fn output(value: &Value) -> String {
    if *value == Value::Nil {
        "<no value>".into()
    } else {
        show(value)
    }
}

/// `%v`.
pub fn show(value: &Value) -> String {
    match value {
        Value::Float(number) => show_float(*number),
        Value::List(items) => format!("[{}]", spaced(items.iter().map(show))),
        Value::Map(fields) => format!(
            "map[{}]",
            spaced(fields.iter().map(|(key, it)| format!("{key}:{}", show(it))))
        ),
        other => other.to_string(),
    }
}

/// `%v` of a float, which has an exponent from a million up.
pub fn show_float(number: f64) -> String {
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.into();
    }
    match scientific(number) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => {
            format!("{digits}e{exponent:+03}")
        }
        _ => number.to_string(),
    }
}

/// A finite number's shortest digits, and its power of ten.
pub fn scientific(number: f64) -> Option<(String, i32)> {
    let text = format!("{number:e}");
    let (digits, exponent) = text.split_once('e')?;
    Some((digits.into(), exponent.parse().ok()?))
}

fn spaced(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(" ")
}

/// `%q`.
fn quote(text: &str) -> String {
    let escaped = text.chars().map(|c| match (c, u32::from(c)) {
        ('"' | '\\', _) => format!("\\{c}"),
        (_, code @ 7..=13) => format!("\\{}", char::from(b"abtnvfr"[code as usize - 7])),
        _ if c.is_ascii_graphic() || unicode::is_printable(c) => c.into(),
        (_, code @ ..0x80) => format!("\\x{code:02x}"),
        (_, code @ ..0x10000) => format!("\\u{code:04x}"),
        (_, code) => format!("\\U{code:08x}"),
    });
    format!("\"{}\"", String::from_iter(escaped))
}

/// A space goes between two values if neither is a string.
fn print(values: &[Value]) -> String {
    let mut text = String::new();
    for (index, value) in values.iter().enumerate() {
        if index > 0 && value.as_str().is_none() && values[index - 1].as_str().is_none() {
            text.push(' ');
        }
        text.push_str(&show(value));
    }
    text
}

fn escape(name: &str, a: Arguments) -> Answer {
    let named = |value: &Value| {
        if *value == Value::Nil {
            output(value).into()
        } else {
            value.clone()
        }
    };
    string(built_in(
        name,
        &[print(&Vec::from_iter(a.0.iter().map(named))).into()],
    )?)
}

/// Each verb can print the largest argument again, padded to a width that the format or an argument
/// gives.
fn printf(a: Arguments) -> Answer {
    let format = a.text(0)?;
    let widths = format
        .split(|c: char| !c.is_ascii_digit())
        .filter(|digits| !digits.is_empty());
    let widest = widths
        .map(|digits| digits.parse().unwrap_or(u16::MAX))
        .chain(format.contains('*').then_some(u16::MAX));
    let largest = a.printed().skip(1).map(|text| text.len()).max();
    afford(
        format.matches('%').count(),
        largest.unwrap_or(0) + usize::from(widest.max().unwrap_or(0)),
    )?;
    // The interpreter takes any number for any other, so each verb is checked here and given a
    // value that it prints right.
    let mut checked = String::new();
    let mut values = Vec::new();
    let mut end = 0;
    let mut next = 1;
    let mut is_numbered = false;
    for found in VERB.captures_iter(format) {
        let whole = found.get_match();
        checked.push_str(&format[end..whole.start()]);
        end = whole.end();
        let [flags, width, precision, number, verb] =
            [1, 2, 3, 4, 5].map(|n| found.get(n).map_or("", |it| it.as_str()));
        if verb == "%" {
            checked.push_str("%%");
            continue;
        }
        if width == "*" {
            values.push(
                a.0.get(next)
                    .filter(|width| matches!(width, Value::Int(_)))
                    .ok_or(MISFIT)?
                    .clone(),
            );
            next += 1;
        }
        if !number.is_empty() {
            (next, is_numbered) = (
                number
                    .parse()
                    .ok()
                    .filter(|number| *number > 0)
                    .ok_or(MISFIT)?,
                true,
            );
        }
        let flags = if verb == "v" {
            flags.replace('+', "")
        } else {
            flags.into()
        };
        let value = a.0.get(next).ok_or(MISFIT)?;
        let (verb, value) = fit(
            verb,
            &flags,
            !width.is_empty(),
            !precision.is_empty(),
            value,
        )
        .ok_or(MISFIT)?;
        checked.extend(["%", &flags, width, precision, verb]);
        values.push(value);
        next += 1;
    }
    if (next < a.0.len() && !is_numbered) || VERB.split(format).any(|text| text.contains('%')) {
        return Err(MISFIT.into());
    }
    values.insert(0, (checked + &format[end..]).into());
    string(built_in("printf", &values)?)
}

/// A verb and a value that print as these do in Go. There is none where Go prints a complaint, such
/// as `%!d(float64=3)`, and for some rare forms.
fn fit<'a>(
    verb: &'a str,
    flags: &str,
    has_width: bool,
    has_precision: bool,
    value: &Value,
) -> Option<(&'a str, Value)> {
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
        (_, Value::List(_) | Value::Map(_)) if has_width || !only_pads => None,
        ("v", Value::List(_) | Value::Map(_)) => shown(),
        ("s", Value::List(items)) if items.iter().all(is_text) => shown(),
        ("s", Value::Map(fields)) if fields.values().all(is_text) => shown(),
        _ => None,
    }
}

/// Calls the interpreter's own function, which only a template can reach.
fn built_in(name: &str, values: &[Value]) -> Result<String, String> {
    let arguments: String = (0..values.len())
        .map(|index| format!(" (index . {index})"))
        .collect();
    let template = Template::new("").parse(&format!("{{{{{name}{arguments}}}}}"));
    template
        .and_then(|it| it.execute_to_string(&Value::List(values.into())))
        .map_err(|error| error.to_string())
}
