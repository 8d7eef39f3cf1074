//! Seeded mutation fuzzing, for every crate's unit tests.
//!
//! A target reads one input, asserts whatever must hold of the result, and tells whether it
//! accepted the input. Accepted inputs are mutated further. `TANDEM_FUZZ_CASES` and `TANDEM_SEED`
//! replace the quick, fixed run.

use std::{env, fmt::Debug, thread};

use fastrand::Rng;
use serde_json::{Value, json};

const CASES: u64 = 500;
/// How many accepted inputs are kept beside the samples.
const POOL: usize = 200;
const LONGEST_INPUT: usize = 8 << 10;

/// What tends to matter to some parser, between spaces.
const TOKENS: &str = "\n \r\n \t \0 - -- --- ... : , . .. / // \\ \" ' # % %2f %00 @ ! !! !!binary * ** ? &a *a <<: | |+ >- = \
    ~ ^ || + [ ] [] { } {{ }} {{- ( ) $ 0 -1 007 0x 1e999 .inf 0000 ffff 65536 4294967296 9223372036854775807 \
    -9223372036854775808 18446744073709551616 null yes é İ 😀 \u{85} \u{a0} \u{2028} \u{feff} \u{1b} \\u \\ud800";

/// Fuzzes a reader of bytes.
pub fn bytes(samples: &[&[u8]], mut target: impl FnMut(&[u8]) -> bool) {
    let samples = samples
        .iter()
        .map(|sample| Bytes(sample.to_vec()))
        .collect();
    run(
        samples,
        |input, other, dice| mutate(&mut input.0, &other.0, dice),
        |input| target(&input.0),
    );
}

/// Fuzzes a reader of text.
pub fn text(samples: &[&str], mut target: impl FnMut(&str) -> bool) {
    let samples = samples.iter().map(|sample| (*sample).to_owned()).collect();
    run(
        samples,
        |input, other, dice| mutate_text(input, other, dice),
        |input| target(input),
    );
}

/// Fuzzes a reader of an object's fields. Most changes keep the shape and alter one string.
pub fn values(samples: &[Value], target: impl FnMut(&Value) -> bool) {
    run(samples.to_vec(), mutate_value, target);
}

#[derive(Clone)]
struct Bytes(Vec<u8>);

impl Debug for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "b\"{}\"", self.0.escape_ascii())
    }
}

/// Prints the input if the target panics.
struct Witness<'a, T: Debug>(&'a T);

impl<T: Debug> Drop for Witness<'_, T> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the input was {:?}", self.0);
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is not a number"))
    })
}

fn run<T: Clone + Debug>(
    mut pool: Vec<T>,
    change: impl Fn(&mut T, &T, &mut Rng),
    mut target: impl FnMut(&T) -> bool,
) {
    let mut accepts = |input: &T| target(Witness(input).0);
    for sample in &pool {
        assert!(accepts(sample), "the sample {sample:?} is refused");
    }
    let mut dice = Rng::with_seed(setting("TANDEM_SEED", 0));
    let samples = pool.len();
    let mut refused = 0;
    for _ in 0..setting("TANDEM_FUZZ_CASES", CASES) {
        let among = if dice.bool() { samples } else { pool.len() };
        let mut input = pool[dice.usize(..among)].clone();
        for _ in 0..1 << dice.u8(..3) {
            change(&mut input, &pool[dice.usize(..samples)], &mut dice);
        }
        match accepts(&input) {
            false => refused += 1,
            true if pool.len() < samples + POOL => pool.push(input),
            true => pool[samples + dice.usize(..POOL)] = input,
        }
    }
    assert!(
        refused > 0 && pool.len() > samples,
        "the target gave one answer to every input"
    );
}

fn mutate(input: &mut Vec<u8>, other: &[u8], dice: &mut Rng) {
    let span = |length: usize, dice: &mut Rng| {
        let start = dice.usize(..=length);
        let most = 1 << dice.u8(..7);
        start..length.min(start + dice.usize(..=most))
    };
    let place = span(input.len(), dice);
    let token = |dice: &mut Rng| {
        dice.choice(Vec::from_iter(TOKENS.split(' ')))
            .unwrap_or_default()
            .as_bytes()
            .to_vec()
    };
    let (place, new) = match dice.u8(..9) {
        0 => (place, Vec::new()),
        1 => (place.start..input.len(), Vec::new()),
        2 => (
            place.start..input.len().min(place.start + 1),
            vec![dice.u8(..)],
        ),
        3 => (place.start..place.start, vec![b' '; dice.usize(1..4)]),
        4 => (place.clone(), input[place].repeat(1 << dice.u8(1..8))),
        5 => (place, other[span(other.len(), dice)].to_vec()),
        6 => (place, token(dice)),
        _ => (place.start..place.start, token(dice)),
    };
    input.splice(place, new);
    input.truncate(LONGEST_INPUT);
}

fn mutate_text(input: &mut String, other: &str, dice: &mut Rng) {
    let mut bytes = std::mem::take(input).into_bytes();
    mutate(&mut bytes, other.as_bytes(), dice);
    *input = String::from_utf8_lossy(&bytes).into_owned();
}

/// The JSON pointer of each value inside `value`.
fn places(value: &Value, at: &str, found: &mut Vec<String>) {
    let children: Vec<_> = match value {
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item))
            .collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, item)| (key.replace('~', "~0").replace('/', "~1"), item))
            .collect(),
        _ => Vec::new(),
    };
    for (key, child) in children {
        found.push(format!("{at}/{key}"));
        places(child, &format!("{at}/{key}"), found);
    }
}

fn mutate_value(input: &mut Value, other: &Value, dice: &mut Rng) {
    let mut pick = |value: &Value| {
        let mut found = Vec::new();
        places(value, "", &mut found);
        dice.choice(found).unwrap_or_default()
    };
    let place = pick(input);
    let donor = other.pointer(&pick(other)).unwrap_or(other);
    let Some(value) = input.pointer_mut(&place) else {
        return;
    };
    let odd = [
        json!(null),
        json!(true),
        json!(-1),
        json!(i64::MAX),
        json!(u64::MAX),
        json!(0.5),
        json!(""),
        json!([]),
        json!({}),
    ];
    match (value, dice.u8(..8)) {
        (Value::String(text), 2..) => mutate_text(text, donor.as_str().unwrap_or_default(), dice),
        (Value::Array(items), 2..) => items.extend(items.first().cloned()),
        (Value::Object(map), 2..) if !map.is_empty() => {
            let mut key = dice.choice(map.keys().cloned()).unwrap_or_default();
            let item = map.remove(&key).filter(|_| dice.bool());
            mutate_text(&mut key, "", dice);
            map.extend(item.map(|item| (key, item)));
        }
        (value, 0) => *value = donor.clone(),
        (value, _) => *value = odd[dice.usize(..odd.len())].clone(),
    }
}
