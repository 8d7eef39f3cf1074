//! `semverCompare`, by the rules of the library that Sprig uses. They are looser than Cargo's:
//! `>=1.30-0` is a range, and `1.02` is a version.

use std::{cmp::Ordering, sync::LazyLock};

use gotmpl::Value;
use regex::Regex;

use super::{Arguments, Arity::Is, CallResult, Function};

pub const FUNCTIONS: &[Function] = &[("semverCompare", Is(2), semver_compare)];

const OPERATORS: [&str; 11] = [">=", "=>", "<=", "=<", "!=", "~>", ">", "<", "=", "~", "^"];

static VERSION: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"(?:[0-9]+|[xX*])";
    let labels = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*";
    Regex::new(&format!(
        r"^v?({number}(?:\.{number}){{0,2}})(?:-({labels}))?(?:\+{labels})?$"
    ))
    .expect("the literal is valid")
});

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Number(u64),
    Text(String),
}

struct Version {
    numbers: [u64; 3],
    /// How many of the numbers are written out.
    given: usize,
    has_wildcard: bool,
    prerelease: Vec<Label>,
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let found = VERSION.captures(text)?;
        let mut numbers = [0; 3];
        let mut given = 0;
        for part in found[1]
            .split('.')
            .take_while(|part| !matches!(*part, "x" | "X" | "*"))
        {
            numbers[given] = part.parse().ok()?;
            given += 1;
        }
        let label = |text: &str| match text.parse() {
            Ok(_) if text.len() > 1 && text.starts_with('0') => None,
            Ok(number) => Some(Label::Number(number)),
            Err(_) => Some(Label::Text(text.into())),
        };
        let labels = found
            .get(2)
            .into_iter()
            .flat_map(|labels| labels.as_str().split('.'));
        let prerelease = labels.map(label).collect::<Option<_>>()?;
        Some(Self {
            numbers,
            given,
            has_wildcard: given < found[1].split('.').count(),
            prerelease,
        })
    }

    fn rank(&self) -> impl Ord {
        (self.numbers, self.prerelease.is_empty(), &self.prerelease)
    }
}

/// `semverCompare range version`.
fn semver_compare(args: Arguments) -> CallResult {
    let alternatives: Option<Vec<_>> = args.text(0)?.split("||").map(bounds).collect();
    let alternatives = alternatives.ok_or("argument 1 is no version range")?;
    let version = match Version::parse(args.text(1)?) {
        Some(version) if !version.has_wildcard => version,
        _ => return Err("argument 2 is no version".into()),
    };
    Ok(Value::Bool(
        alternatives
            .iter()
            .any(|bounds| is_within(&version, bounds)),
    ))
}

/// A prerelease is within a range only if one of the bounds is a prerelease too.
fn is_within(version: &Version, bounds: &[(&str, Version)]) -> bool {
    let admits_prereleases = bounds.iter().any(|(_, bound)| !bound.prerelease.is_empty());
    (admits_prereleases || version.prerelease.is_empty())
        && bounds
            .iter()
            .all(|(operator, bound)| satisfies(version, operator, bound))
}

/// The bounds of a range that has no `||`.
fn bounds(text: &str) -> Option<Vec<(&'static str, Version)>> {
    let mut words = text
        .split(|c: char| c == ',' || c.is_ascii_whitespace())
        .filter(|word| !word.is_empty())
        .peekable();
    let mut bounds = Vec::new();
    while let Some(word) = words.next() {
        let operator = OPERATORS
            .into_iter()
            .find(|operator| word.starts_with(operator))
            .unwrap_or("");
        let version = Version::parse(if word == operator {
            words.next()?
        } else {
            &word[operator.len()..]
        })?;
        if operator.is_empty() && words.next_if_eq(&"-").is_some() {
            bounds.extend([(">=", version), ("<=", Version::parse(words.next()?)?)]);
        } else {
            bounds.push((operator, version));
        }
    }
    if bounds.is_empty() {
        None
    } else {
        Some(bounds)
    }
}

fn satisfies(version: &Version, operator: &str, bound: &Version) -> bool {
    let order = version.rank().cmp(&bound.rank());
    let order_of = |count: usize| version.numbers[..count].cmp(&bound.numbers[..count]);
    let shares = |count: usize| order.is_ge() && order_of(count).is_eq();
    match (operator, bound.given) {
        ("<", _) => order.is_lt(),
        (">=" | "=>", _) => order.is_ge(),
        (">", 1 | 2) => order_of(bound.given).is_gt(),
        (">", _) => order.is_gt(),
        ("<=" | "=<", 0) => order_of(2).is_le(),
        ("<=" | "=<", 1 | 2) => order_of(bound.given).is_le(),
        ("<=" | "=<", _) => order.is_le(),
        ("!=", 1) => order_of(1).is_ne(),
        ("!=", 2) => order_of(2).is_ne() || version.prerelease != bound.prerelease,
        ("!=", _) => order.is_ne(),
        ("^", given) if given == 1 || bound.numbers[0] > 0 => shares(1),
        ("^", given) if given == 2 || bound.numbers[1] > 0 => shares(2),
        ("^", _) => shares(3),
        ("" | "=", 3) => order == Ordering::Equal,
        (_, 0 | 3) if bound.numbers == [0; 3] => order.is_ge(),
        (_, given) => shares(given.min(2)),
    }
}
