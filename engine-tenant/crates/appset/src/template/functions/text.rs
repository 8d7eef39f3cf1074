//! Functions on strings.

use std::collections::HashSet;

use gotmpl::Value;

use super::{Arguments, Arity::Is, CallResult, Function, check_size, string, strings};

pub const FUNCTIONS: &[Function] = &[
    ("trim", Is(1), |args| string(args.text(0)?.trim())),
    ("trimAll", Is(2), |args| {
        let unwanted: HashSet<_> = args.text(0)?.chars().collect();
        string(args.text(1)?.trim_matches(|c| unwanted.contains(&c)))
    }),
    ("trimPrefix", Is(2), |args| {
        string(
            args.text(1)?
                .strip_prefix(args.text(0)?)
                .unwrap_or(args.text(1)?),
        )
    }),
    ("trimSuffix", Is(2), |args| {
        string(
            args.text(1)?
                .strip_suffix(args.text(0)?)
                .unwrap_or(args.text(1)?),
        )
    }),
    ("nospace", Is(1), |args| match args.text(0)? {
        text if text.is_ascii() => string(text.replace(char::is_whitespace, "")),
        text if !text.bytes().any(|byte| char::from(byte).is_whitespace()) => string(text),
        _ => Err("Sprig would garble this text, which is not ASCII; use `replace`".into()),
    }),
    ("trunc", Is(2), |args| match (args.int(0)?, args.text(1)?) {
        (count @ 0.., text) => cut(text, 0, count.min(text.len() as i64)),
        (count, text) => cut(text, (text.len() as i64 + count).max(0), text.len() as i64),
    }),
    ("substr", Is(3), |args| {
        match (args.int(0)?, args.int(1)?, args.text(2)?) {
            (..0, end, text) => cut(text, 0, end),
            (start, ..0, text) => cut(text, start, text.len() as i64),
            (start, end, text) => cut(text, start, end.min(text.len() as i64)),
        }
    }),
    ("abbrev", Is(2), |args| {
        match (args.int(0)?, args.text(1)?) {
            (width @ 4.., text) if text.len() as i64 > width => {
                string(format!("{}...", cut(text, 0, width - 3)?))
            }
            (_, text) => string(text),
        }
    }),
    ("plural", Is(3), |args| {
        let singular = args.text(0)?;
        let plural = args.text(1)?;
        string(if args.int(2)? == 1 { singular } else { plural })
    }),
    ("contains", Is(2), |args| {
        Ok(Value::Bool(args.text(1)?.contains(args.text(0)?)))
    }),
    ("hasPrefix", Is(2), |args| {
        Ok(Value::Bool(args.text(1)?.starts_with(args.text(0)?)))
    }),
    ("hasSuffix", Is(2), |args| {
        Ok(Value::Bool(args.text(1)?.ends_with(args.text(0)?)))
    }),
    ("repeat", Is(2), |args| {
        check_size(args.count(0)?, args.text(1)?.len())?;
        string(args.text(1)?.repeat(args.count(0)?))
    }),
    ("replace", Is(3), |args| {
        replace(args.text(2)?, args.text(0)?, args.text(1)?)
    }),
    ("indent", Is(2), |args| indent(args, "")),
    ("nindent", Is(2), |args| indent(args, "\n")),
    ("splitList", Is(2), |args| {
        strings(split(args.text(1)?, args.text(0)?, usize::MAX)?)
    }),
    ("split", Is(2), |args| {
        numbered(args, split(args.text(1)?, args.text(0)?, usize::MAX)?)
    }),
    ("splitn", Is(3), |args| {
        let text = args.text(2)?;
        let separator = args.text(0)?;
        let limit = args.int(1)?.try_into().unwrap_or(usize::MAX);
        numbered(args, split(text, separator, limit)?)
    }),
    ("base", Is(1), |args| match args.text(0)? {
        "" => string("."),
        path => string(
            path.rsplit('/')
                .find(|part| !part.is_empty())
                .unwrap_or("/"),
        ),
    }),
    ("dir", Is(1), |args| {
        string(clean(args.text(0)?.trim_end_matches(|c| c != '/')))
    }),
    ("clean", Is(1), |args| string(clean(args.text(0)?))),
    ("ext", Is(1), |args| {
        let name = args.text(0)?.rsplit('/').next().unwrap_or_default();
        string(name.rfind('.').map_or("", |dot| &name[dot..]))
    }),
    ("isAbs", Is(1), |args| {
        Ok(Value::Bool(args.text(0)?.starts_with('/')))
    }),
];

/// The bytes from `start` to `end`.
fn cut(text: &str, start: i64, end: i64) -> CallResult {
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

fn replace(text: &str, old: &str, new: &str) -> CallResult {
    check_size(text.matches(old).count(), new.len())?;
    string(text.replace(old, new))
}

fn indent(args: Arguments, start: &str) -> CallResult {
    check_size(args.count(0)?, 1)?;
    let margin = " ".repeat(args.count(0)?);
    string(format!(
        "{start}{margin}{}",
        replace(args.text(1)?, "\n", &format!("\n{margin}"))?
    ))
}

fn split<'a>(text: &'a str, separator: &str, limit: usize) -> Result<Vec<&'a str>, String> {
    check_size(text.matches(separator).count(), size_of::<Value>())?;
    if !separator.is_empty() {
        return Ok(text.splitn(limit, separator).collect());
    }
    // Each character is a part, and the last part has the rest.
    let starts: Vec<_> = text
        .char_indices()
        .map(|(offset, _)| offset)
        .take(limit)
        .collect();
    let ends = starts.iter().skip(1).copied().chain([text.len()]);
    Ok(starts
        .iter()
        .zip(ends)
        .map(|(start, end)| &text[*start..end])
        .collect())
}

/// A map with the keys `_0`, `_1` and so on.
fn numbered(args: Arguments, parts: Vec<&str>) -> CallResult {
    let entries = parts
        .into_iter()
        .enumerate()
        .map(|(index, part)| (format!("_{index}").into(), part.into()));
    Ok(args.string_maps.create(entries.collect()))
}

/// Go's `path.Clean`.
fn clean(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." {
            parts.push(part);
        } else if parts.last().is_some_and(|last| *last != "..") {
            parts.pop();
        } else if root.is_empty() {
            parts.push(part);
        }
    }
    if parts.is_empty() && root.is_empty() {
        ".".into()
    } else {
        format!("{root}{}", parts.join("/"))
    }
}
