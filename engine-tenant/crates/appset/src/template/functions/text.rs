//! Functions on strings.

use std::collections::HashSet;

use gotmpl::Value;

use super::{Answer, Arguments, Arity::Is, Function, afford, string, strings};

pub const FUNCTIONS: &[Function] = &[
    ("trim", Is(1), |a| string(a.text(0)?.trim())),
    ("trimAll", Is(2), |a| {
        let unwanted: HashSet<_> = a.text(0)?.chars().collect();
        string(a.text(1)?.trim_matches(|c| unwanted.contains(&c)))
    }),
    ("trimPrefix", Is(2), |a| {
        string(a.text(1)?.strip_prefix(a.text(0)?).unwrap_or(a.text(1)?))
    }),
    ("trimSuffix", Is(2), |a| {
        string(a.text(1)?.strip_suffix(a.text(0)?).unwrap_or(a.text(1)?))
    }),
    ("nospace", Is(1), |a| match a.text(0)? {
        text if text.is_ascii() => string(text.replace(char::is_whitespace, "")),
        text if !text.bytes().any(|byte| char::from(byte).is_whitespace()) => string(text),
        _ => Err("Sprig would garble this text, which is not ASCII; use `replace`".into()),
    }),
    ("trunc", Is(2), |a| match (a.int(0)?, a.text(1)?) {
        (count @ 0.., text) => cut(text, 0, count.min(text.len() as i64)),
        (count, text) => cut(text, (text.len() as i64 + count).max(0), text.len() as i64),
    }),
    ("substr", Is(3), |a| {
        match (a.int(0)?, a.int(1)?, a.text(2)?) {
            (..0, end, text) => cut(text, 0, end),
            (start, ..0, text) => cut(text, start, text.len() as i64),
            (start, end, text) => cut(text, start, end.min(text.len() as i64)),
        }
    }),
    ("abbrev", Is(2), |a| match (a.int(0)?, a.text(1)?) {
        (width @ 4.., text) if text.len() as i64 > width => {
            string(format!("{}...", cut(text, 0, width - 3)?))
        }
        (_, text) => string(text),
    }),
    ("plural", Is(3), |a| {
        string([a.text(0)?, a.text(1)?][usize::from(a.int(2)? != 1)])
    }),
    ("contains", Is(2), |a| {
        Ok(Value::Bool(a.text(1)?.contains(a.text(0)?)))
    }),
    ("hasPrefix", Is(2), |a| {
        Ok(Value::Bool(a.text(1)?.starts_with(a.text(0)?)))
    }),
    ("hasSuffix", Is(2), |a| {
        Ok(Value::Bool(a.text(1)?.ends_with(a.text(0)?)))
    }),
    ("repeat", Is(2), |a| {
        afford(a.count(0)?, a.text(1)?.len())?;
        string(a.text(1)?.repeat(a.count(0)?))
    }),
    ("replace", Is(3), |a| {
        replace(a.text(2)?, a.text(0)?, a.text(1)?)
    }),
    ("indent", Is(2), |a| indent(a, "")),
    ("nindent", Is(2), |a| indent(a, "\n")),
    ("splitList", Is(2), |a| {
        strings(split(a.text(1)?, a.text(0)?, usize::MAX)?)
    }),
    ("split", Is(2), |a| {
        numbered(a, split(a.text(1)?, a.text(0)?, usize::MAX)?)
    }),
    ("splitn", Is(3), |a| {
        numbered(
            a,
            split(
                a.text(2)?,
                a.text(0)?,
                a.int(1)?.try_into().unwrap_or(usize::MAX),
            )?,
        )
    }),
    ("base", Is(1), |a| {
        match (
            a.text(0)?,
            a.text(0)?.rsplit('/').find(|part| !part.is_empty()),
        ) {
            ("", _) => string("."),
            (_, last) => string(last.unwrap_or("/")),
        }
    }),
    ("dir", Is(1), |a| {
        string(clean(a.text(0)?.trim_end_matches(|c| c != '/')))
    }),
    ("clean", Is(1), |a| string(clean(a.text(0)?))),
    ("ext", Is(1), |a| {
        let name = a.text(0)?.rsplit('/').next().unwrap_or_default();
        string(name.rfind('.').map_or("", |dot| &name[dot..]))
    }),
    ("isAbs", Is(1), |a| {
        Ok(Value::Bool(a.text(0)?.starts_with('/')))
    }),
];

/// The bytes from `start` to `end`.
fn cut(text: &str, start: i64, end: i64) -> Answer {
    if start > end || end > text.len() as i64 {
        return Err(format!(
            "the range {start} to {end} is not within the text's {} bytes",
            text.len()
        ));
    }
    string(
        text.get(start as usize..end as usize)
            .ok_or("the cut falls inside a character; `normalize` the text first")?,
    )
}

fn replace(text: &str, old: &str, new: &str) -> Answer {
    afford(text.matches(old).count(), new.len())?;
    string(text.replace(old, new))
}

fn indent(a: Arguments, start: &str) -> Answer {
    afford(a.count(0)?, 1)?;
    let margin = " ".repeat(a.count(0)?);
    string(format!(
        "{start}{margin}{}",
        replace(a.text(1)?, "\n", &format!("\n{margin}"))?
    ))
}

fn split<'a>(text: &'a str, separator: &str, most: usize) -> Result<Vec<&'a str>, String> {
    afford(text.matches(separator).count(), size_of::<Value>())?;
    Ok(if separator.is_empty() {
        let starts = Vec::from_iter(text.char_indices().map(|(offset, _)| offset).take(most));
        let ends = starts.iter().skip(1).copied().chain([text.len()]);
        starts
            .iter()
            .zip(ends)
            .map(|(start, end)| &text[*start..end])
            .collect()
    } else {
        text.splitn(most, separator).collect()
    })
}

fn numbered(a: Arguments, parts: Vec<&str>) -> Answer {
    let entries = parts
        .into_iter()
        .zip(0..)
        .map(|(part, index)| (format!("_{index}").into(), part.into()));
    Ok(a.string_maps().create(entries.collect()))
}

fn clean(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || (parts.pop_if(|last| *last != "..").is_none() && root.is_empty()) {
            parts.push(part);
        }
    }
    if parts.is_empty() && root.is_empty() {
        ".".into()
    } else {
        format!("{root}{}", parts.join("/"))
    }
}
