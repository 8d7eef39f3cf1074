//! Values as Go's `fmt` prints them.

use gotmpl::{Template, Value};

use super::{
    Arguments,
    Arity::{AtLeast, Is},
    CallResult, Function,
    printf::printf,
    string, unicode,
};

pub const FUNCTIONS: &[Function] = &[
    ("toString", Is(1), |args| string(show(&args.values[0]))),
    ("cat", AtLeast(0), |args| string(spaced(args.printed()))),
    ("quote", AtLeast(0), |args| {
        string(spaced(args.printed().map(|text| quote(&text))))
    }),
    ("squote", AtLeast(0), |args| {
        string(spaced(args.printed().map(|text| format!("'{text}'"))))
    }),
    ("print", AtLeast(0), |args| string(print(args.values))),
    ("println", AtLeast(0), |args| {
        string(spaced(args.values.iter().map(show)) + "\n")
    }),
    ("printf", AtLeast(1), printf),
    ("html", AtLeast(0), |args| escape("html", args)),
    ("js", AtLeast(0), |args| {
        let visible = |c: char| {
            if c.is_ascii() || unicode::is_printable(c) {
                c.into()
            } else {
                format!("\\u{:04X}", u32::from(c))
            }
        };
        string(String::from_iter(
            escape("js", args)?.to_string().chars().map(visible),
        ))
    }),
    ("urlquery", AtLeast(0), |args| escape("urlquery", args)),
];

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
            spaced(
                fields
                    .iter()
                    .map(|(key, field)| format!("{key}:{}", show(field)))
            )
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
pub fn quote(text: &str) -> String {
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

/// A space is put between two values if neither is a string.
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

fn escape(name: &str, args: Arguments) -> CallResult {
    let named = |value: &Value| {
        if *value == Value::Nil {
            output(value).into()
        } else {
            value.clone()
        }
    };
    let values: Vec<_> = args.values.iter().map(named).collect();
    string(built_in(name, &[print(&values).into()])?)
}

/// Calls the interpreter's own function, which only a template can reach.
pub fn built_in(name: &str, values: &[Value]) -> Result<String, String> {
    let arguments: String = (0..values.len())
        .map(|index| format!(" (index . {index})"))
        .collect();
    let template = Template::new("").parse(&format!("{{{{{name}{arguments}}}}}"));
    template
        .and_then(|template| template.execute_to_string(&Value::List(values.into())))
        .map_err(|error| error.to_string())
}
