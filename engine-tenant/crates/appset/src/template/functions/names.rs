//! Functions that make names: changes of case, and Argo CD's `normalize` and `slugify`.

use gotmpl::Value;

use super::{
    Arguments,
    Arity::{AtLeast, Is},
    CallResult, Function, string, unicode,
};

pub const FUNCTIONS: &[Function] = &[
    ("normalize", Is(1), |args| string(normalize(args.text(0)?))),
    ("slugify", AtLeast(1), slugify),
    ("lower", Is(1), |args| {
        string(String::from_iter(args.text(0)?.chars().map(unicode::lower)))
    }),
    ("upper", Is(1), |args| {
        string(String::from_iter(args.text(0)?.chars().map(unicode::upper)))
    }),
    ("title", Is(1), |args| {
        string(map_initials(args.text(0)?, ends_title_word, unicode::title))
    }),
    ("untitle", Is(1), |args| {
        string(map_initials(
            args.text(0)?,
            char::is_whitespace,
            unicode::lower,
        ))
    }),
    ("kebabcase", Is(1), |args| {
        string(join_words(args.text(0)?, '-'))
    }),
    ("snakecase", Is(1), |args| {
        string(join_words(args.text(0)?, '_'))
    }),
    ("camelcase", Is(1), |args| string(camel_case(args.text(0)?))),
];

/// Turns text into a valid object name, as Argo CD's `normalize` does.
pub fn normalize(text: &str) -> String {
    let allowed = |c: char| {
        if c.is_ascii_alphanumeric() || c == '.' {
            c
        } else {
            '-'
        }
    };
    text.chars()
        .map(unicode::lower)
        .map(allowed)
        .take(253)
        .collect::<String>()
        .trim_matches(['-', '.'])
        .into()
}

/// `slugify [length [at a word's end]] text`.
fn slugify(args: Arguments) -> CallResult {
    let last = args.values.len() - 1;
    let mut name = normalize(args.text(last)?);
    let slug = |name: &str| {
        let words: Vec<_> = name
            .split(['-', '.'])
            .filter(|word| !word.is_empty())
            .collect();
        words.join("-")
    };
    match args.values[..last].get(1) {
        None | Some(Value::Bool(true)) => {}
        // This cut comes before runs of dashes are shortened.
        Some(Value::Bool(false)) => {
            name.truncate(args.count(0)?);
            return string(slug(&name));
        }
        Some(_) => return args.mistyped(1, "true or false"),
    }
    let length = if last > 0 {
        usize::try_from(args.int(0)?).unwrap_or(0)
    } else {
        50
    };
    let slug = slug(&name);
    if length == 0 || slug.len() <= length {
        return string(slug);
    }
    let word_end = slug[..=length].rfind('-').unwrap_or(length);
    string(&slug[..word_end])
}

fn ends_title_word(c: char) -> bool {
    if c.is_ascii() {
        !c.is_ascii_alphanumeric() && c != '_'
    } else {
        c.is_whitespace()
    }
}

fn map_initials(text: &str, ends_word: fn(char) -> bool, change: fn(char) -> char) -> String {
    let before = [' '].into_iter().chain(text.chars());
    text.chars()
        .zip(before)
        .map(|(c, before)| if ends_word(before) { change(c) } else { c })
        .collect()
}

fn is_connector(c: char) -> bool {
    matches!(c, '-' | '_') || c.is_whitespace()
}

/// Drops the one connector before each word but the first, and leaves only the first of a word's
/// leading capitals.
fn camel_case(text: &str) -> String {
    let words = text.trim_start_matches(is_connector);
    let mut result = text[..text.len() - words.len()].to_owned();
    if words.is_empty() {
        // Sprig repeats the last character of a text that has only connectors.
        result.extend(text.chars().last());
    }
    let mut starts_word = true;
    let mut in_capitals = false;
    for (offset, c) in words.char_indices() {
        if is_connector(c) {
            result.push(c);
        } else if starts_word {
            if offset > 0 {
                result.pop();
            }
            in_capitals = unicode::is_capital(c);
            result.push(unicode::upper(c));
        } else {
            in_capitals &= unicode::is_capital(c);
            result.push(if in_capitals { unicode::lower(c) } else { c });
        }
        starts_word = is_connector(c);
    }
    result
}

/// What a character is, and what a run that starts with it is.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Connector,
    Punctuation,
    Upper,
    Lower,
    Number,
    Other,
}

fn class(c: char) -> Class {
    let is_ideograph =
        matches!(c, '\u{3400}'..='\u{4d85}' | '\u{4e00}'..='\u{9fcc}' | '\u{20000}'..='\u{2b81d}');
    match c {
        _ if is_connector(c) => Class::Connector,
        _ if unicode::is_punctuation(c) => Class::Punctuation,
        _ if unicode::is_capital(c) => Class::Upper,
        _ if unicode::is_letter(c) && !is_ideograph => Class::Lower,
        _ if c.is_numeric() => Class::Number,
        _ => Class::Other,
    }
}

/// The length of the run that `rest` starts with. `HTTPServer` has the runs `HTTP` and `Server`.
fn run_length(rest: &[(char, Class)]) -> usize {
    let span = |from: usize, wanted| {
        from + rest[from..]
            .iter()
            .take_while(|(_, class)| *class == wanted)
            .count()
    };
    match rest[0].1 {
        Class::Upper => match span(0, Class::Upper) {
            1 => span(1, Class::Lower),
            length if matches!(rest.get(length), Some((_, Class::Lower))) => length - 1,
            length => length,
        },
        Class::Punctuation => rest
            .iter()
            .take_while(|(c, _)| unicode::is_punctuation(*c))
            .count(),
        other => span(0, other),
    }
}

/// Lower case with `connector` between words. A number stays with the word before it, unless
/// lower-case letters follow it: `http2` is one word, and `k8s` is `k` and `8s`.
fn join_words(text: &str, connector: char) -> String {
    let characters: Vec<_> = text.chars().map(|c| (c, class(c))).collect();
    let mut result = String::new();
    let mut rest = &characters[..];
    let mut previous = Class::Connector;
    let mut word_starts_with_number = false;
    while let Some(&(_, current)) = rest.first() {
        let (run, after) = rest.split_at(run_length(rest));
        let is_apart = |class| matches!(class, Class::Connector | Class::Punctuation);
        let starts_word = match current {
            _ if is_apart(previous) || is_apart(current) => true,
            Class::Lower | Class::Number if word_starts_with_number => false,
            Class::Number => matches!(after.first(), Some((_, Class::Lower))),
            _ => true,
        };
        if starts_word {
            word_starts_with_number = current == Class::Number;
            if !is_apart(previous) && !is_apart(current) {
                result.push(connector);
            }
        }
        result.extend(run.iter().map(|&(c, _)| match current {
            Class::Connector => connector,
            Class::Upper => unicode::lower(c),
            _ => c,
        }));
        previous = current;
        rest = after;
    }
    result
}
