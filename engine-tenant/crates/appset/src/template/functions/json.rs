//! Writes JSON as Go does, character for character, since templates hash and compare it.

use gotmpl::Value;

use super::{check_size, printing::scientific};

/// With `margin`, each entry has a line of its own.
pub fn write(value: &Value, margin: Option<usize>, text: &mut String) -> Result<(), String> {
    let (brackets, entries): ([char; 2], Vec<(Option<&str>, &Value)>) = match value {
        Value::List(items) if !super::is_nil_list(value) => {
            (['[', ']'], items.iter().map(|item| (None, item)).collect())
        }
        Value::Map(fields) => (
            ['{', '}'],
            fields
                .iter()
                .map(|(key, field)| (Some(&**key), field))
                .collect(),
        ),
        scalar => {
            text.push_str(&write_scalar(scalar)?);
            return check_size(1, text.len());
        }
    };
    let line = |margin: Option<usize>| {
        margin
            .map(|width| format!("\n{}", " ".repeat(width)))
            .unwrap_or_default()
    };
    let inner = margin.map(|width| width + 2);
    text.push(brackets[0]);
    for (index, (key, entry)) in entries.iter().enumerate() {
        if index > 0 {
            text.push(',');
        }
        text.push_str(&line(inner));
        if let Some(key) = key {
            text.push_str(&quote(key));
            text.push_str(if margin.is_some() { ": " } else { ":" });
        }
        write(entry, inner, text)?;
    }
    if !entries.is_empty() {
        text.push_str(&line(margin));
    }
    text.push(brackets[1]);
    check_size(1, text.len())
}

pub fn write_scalar(value: &Value) -> Result<String, String> {
    Ok(match value {
        Value::String(text) => quote(text),
        Value::Float(number) => {
            let (digits, exponent) =
                scientific(*number).ok_or("JSON has no form for a number that is not finite")?;
            if (-6..21).contains(&exponent) {
                number.to_string()
            } else {
                format!("{digits}e{exponent:+}")
            }
        }
        Value::Bool(_) | Value::Int(_) | Value::Uint(_) => value.to_string(),
        _ => "null".into(),
    })
}

fn quote(text: &str) -> String {
    serde_json::Value::from(text)
        .to_string()
        .replace('\u{2028}', r"\u2028")
        .replace('\u{2029}', r"\u2029")
}

/// What all but `toRawJson` do.
pub fn escape_html(json: &str) -> String {
    json.replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .replace('&', r"\u0026")
}
