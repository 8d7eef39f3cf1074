//! Functions on regular expressions, which are written in Go's notation.

use gotmpl::Value;
use regex::{Captures, Regex, RegexBuilder};

use super::{
    Arguments, Arity::Is, CallResult, Function, check_size, list_or_nil, nil_list, string, strings,
};

/// Finding every match can take time that grows with the square of the text's length.
const MAX_TEXT: usize = 8 << 10;

pub const FUNCTIONS: &[Function] = &[
    ("regexMatch", Is(2), |args| {
        Ok(Value::Bool(regex(args)?.is_match(args.text(1)?)))
    }),
    ("regexFind", Is(2), |args| {
        string(
            regex(args)?
                .find(args.text(1)?)
                .map_or("", |found| found.as_str()),
        )
    }),
    ("regexFindAll", Is(3), |args| {
        list_or_nil(
            regex(args)?
                .find_iter(args.text(1)?)
                .take(max_matches(args)?)
                .map(|found| found.as_str().into()),
        )
    }),
    ("regexSplit", Is(3), split),
    ("regexReplaceAll", Is(3), |args| replace(args, expand)),
    ("regexReplaceAllLiteral", Is(3), |args| {
        replace(args, |_, replacement| replacement.into())
    }),
    ("regexQuoteMeta", Is(1), |args| {
        let quoted = |c: char| {
            if r"\.+*?()|[]{}^$".contains(c) {
                format!("\\{c}")
            } else {
                c.to_string()
            }
        };
        string(String::from_iter(args.text(0)?.chars().map(quoted)))
    }),
];

fn regex(args: Arguments) -> Result<Regex, String> {
    if args.text(0)?.len().max(args.text(1)?.len()) > MAX_TEXT {
        return Err("the expression or its text is longer than 8 KiB".into());
    }
    RegexBuilder::new(&translate(args.text(0)?))
        .size_limit(1 << 20)
        .build()
        .map_err(|error| {
            let error = error.to_string();
            format!(
                "the expression is not valid: {}",
                error.lines().last().unwrap_or_default()
            )
        })
}

/// Go's notation in that of the `regex` crate, where `\w` is all of Unicode, `\<` is a boundary,
/// and classes nest.
fn translate(pattern: &str) -> String {
    let mut result = String::new();
    let mut rest = pattern;
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            result.push_str(&regex::escape(literal));
            rest = after;
            continue;
        }
        match take_item(&mut rest) {
            "[" => result.push_str(&translate_class(&mut rest)),
            "{" if !starts_repetition(rest) => result.push_str(r"\{"),
            item => result.push_str(translate_escape(item)),
        }
    }
    result
}

fn starts_repetition(after_brace: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    after_brace.split_once('}').is_some_and(|(inside, _)| {
        let (least, most) = inside.split_once(',').unwrap_or((inside, ""));
        is_number(least) && (most.is_empty() || is_number(most))
    })
}

/// Takes one character or one whole escape.
fn take_item<'a>(rest: &mut &'a str) -> &'a str {
    let characters = |count| {
        rest.char_indices()
            .nth(count)
            .map_or(rest.len(), |(offset, _)| offset)
    };
    let length = match rest.as_bytes() {
        [b'\\', b'p' | b'P' | b'x', b'{', ..] => {
            rest.find('}').map_or(rest.len(), |offset| offset + 1)
        }
        [b'\\', b'p' | b'P', ..] => characters(3),
        [b'\\', b'x', ..] => characters(4),
        [b'\\', ..] => characters(2),
        _ => characters(1),
    };
    let (item, after) = rest.split_at(length);
    *rest = after;
    item
}

fn translate_escape(item: &str) -> &str {
    match item {
        r"\d" => "[0-9]",
        r"\D" => "[^0-9]",
        r"\w" => "[0-9A-Za-z_]",
        r"\W" => "[^0-9A-Za-z_]",
        r"\s" => r"[\t\n\f\r ]",
        r"\S" => r"[^\t\n\f\r ]",
        r"\b" => r"(?-u:\b)",
        r"\B" => r"(?-u:\B)",
        r"\<" => "<",
        r"\>" => ">",
        other => other,
    }
}

/// Takes what follows a `[`, up to its `]`.
fn translate_class(rest: &mut &str) -> String {
    let member = |item: &str| {
        if item.starts_with('\\') {
            translate_escape(item).into()
        } else {
            regex::escape(item)
        }
    };
    let mut class = String::from("[");
    if rest.starts_with('^') {
        class.push_str(take_item(rest));
    }
    let empty = class.len();
    while !rest.is_empty() {
        if let Some(end) = rest.strip_prefix("[:").and_then(|name| name.find(":]")) {
            let (named, after) = rest.split_at(end + 4);
            class.push_str(named);
            *rest = after;
            continue;
        }
        let item = take_item(rest);
        if item == "]" && class.len() > empty {
            return class + "]";
        }
        let low: String = member(item);
        class.push_str(&low);
        let is_set = low.starts_with('[') || low.starts_with(r"\p") || low.starts_with(r"\P");
        if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
            class.push_str(take_item(rest));
            class.push_str(&member(take_item(rest)));
        }
    }
    class
}

/// The third argument. A negative one sets no limit.
fn max_matches(args: Arguments) -> Result<usize, String> {
    Ok(args.int(2)?.try_into().unwrap_or(usize::MAX))
}

/// An empty match at either end of the text gives no empty part.
fn split(args: Arguments) -> CallResult {
    let regex = regex(args)?;
    let text = args.text(1)?;
    let limit = max_matches(args)?;
    if limit == 0 {
        return Ok(nil_list());
    }
    if text.is_empty() && !args.text(0)?.is_empty() {
        return strings([""]);
    }
    let mut parts = Vec::new();
    let mut start = 0;
    let mut end = 0;
    for found in regex.find_iter(text).take(limit) {
        if parts.len() + 1 == limit {
            break;
        }
        end = found.start();
        if found.end() > 0 {
            parts.push(&text[start..end]);
        }
        start = found.end();
    }
    if end < text.len() {
        parts.push(&text[start..]);
    }
    strings(parts)
}

fn replace(args: Arguments, fill: fn(&Captures, &str) -> String) -> CallResult {
    let text = args.text(1)?;
    let replacement = args.text(2)?;
    check_size(text.len() + 1, replacement.len())?;
    string(regex(args)?.replace_all(text, |found: &Captures| fill(found, replacement)))
}

/// Fills `$1`, `$name` and `${name}`. `$$`, and a `$` that starts none of them, is a dollar sign.
fn expand(found: &Captures, replacement: &str) -> String {
    let mut result = String::new();
    let mut rest = replacement;
    while let Some((before, after)) = rest.split_once('$') {
        result.push_str(before);
        let (inner, close) = match after.strip_prefix('{') {
            Some(inner) => (inner, "}"),
            None => (after, ""),
        };
        let name_end = inner.find(|c: char| !c.is_alphanumeric() && c != '_');
        let (name, tail) = inner.split_at(name_end.unwrap_or(inner.len()));
        rest = match tail.strip_prefix(close) {
            Some(tail) if !name.is_empty() => {
                let group = match name.parse() {
                    Ok(number) if name == "0" || !name.starts_with('0') => found.get(number),
                    _ => found.name(name),
                };
                result.push_str(group.map_or("", |group| group.as_str()));
                tail
            }
            _ => {
                result.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    result + rest
}
