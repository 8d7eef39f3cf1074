//! The edits that turn a valid sample into a test input.

use std::ops::Range;

use proptest::{
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};

const LONGEST_INPUT: usize = 8 << 10;

/// Text that has a meaning to one of our parsers, separated by spaces.
const TOKENS: &str = "\n \r\n \t \0 - -- --- ... : , . .. / // \\ \" ' # % %2f %00 @ ! !! \
    !!binary * ** ? &a *a <<: | |+ >- = ~ ^ || + [ ] [] { } {{ }} {{- ( ) $ 0 -1 007 0x 1e999 \
    .inf 0000 ffff 65536 4294967296 9223372036854775807 -9223372036854775808 \
    18446744073709551616 null yes é İ 😀 \u{85} \u{a0} \u{2028} \u{feff} \u{1b} \\u \\ud800";

/// A part of an input of any length.
#[derive(Clone, Debug)]
pub struct Span {
    start: Index,
    length: usize,
}

impl Span {
    fn strategy() -> impl Strategy<Value = Self> {
        let length = prop_oneof![Just(0), 1..4_usize, 4..64_usize];
        (any::<Index>(), length).prop_map(|(start, length)| Self { start, length })
    }

    fn within(&self, bytes: &[u8]) -> Range<usize> {
        let start = self.start.index(bytes.len() + 1);
        start..bytes.len().min(start + self.length)
    }
}

/// An edit of bytes or text.
#[derive(Clone, Debug)]
pub enum ByteEdit {
    Replace(Span, Vec<u8>),
    Repeat(Span, usize),
    CopyFromDonor { to: Span, from: Span },
    Truncate(Index),
}

impl ByteEdit {
    pub fn strategy() -> BoxedStrategy<Self> {
        let replacement = prop_oneof![
            1 => Just(Vec::new()),
            1 => any::<u8>().prop_map(|byte| vec![byte]),
            1 => (1..4_usize).prop_map(|count| vec![b' '; count]),
            3 => select(Vec::from_iter(TOKENS.split(' '))).prop_map(Vec::from),
        ];
        prop_oneof![
            6 => (Span::strategy(), replacement).prop_map(|(span, new)| Self::Replace(span, new)),
            1 => (Span::strategy(), 2..128_usize).prop_map(|(span, n)| Self::Repeat(span, n)),
            1 => (Span::strategy(), Span::strategy())
                .prop_map(|(to, from)| Self::CopyFromDonor { to, from }),
            1 => any::<Index>().prop_map(Self::Truncate),
        ]
        .boxed()
    }

    #[expect(
        clippy::ptr_arg,
        reason = "the input and the donor have one type in `run`"
    )]
    pub fn apply(&self, input: &mut Vec<u8>, donor: &Vec<u8>) {
        let (range, replacement) = match self {
            Self::Replace(span, new) => (span.within(input), new.clone()),
            Self::Repeat(span, times) => {
                (span.within(input), input[span.within(input)].repeat(*times))
            }
            Self::CopyFromDonor { to, from } => {
                (to.within(input), donor[from.within(donor)].to_vec())
            }
            Self::Truncate(end) => (end.index(input.len() + 1)..input.len(), Vec::new()),
        };
        input.splice(range, replacement);
        input.truncate(LONGEST_INPUT);
    }

    #[expect(
        clippy::ptr_arg,
        reason = "the input and the donor have one type in `run`"
    )]
    pub fn apply_to_text(&self, input: &mut String, donor: &String) {
        let mut bytes = input.clone().into_bytes();
        self.apply(&mut bytes, &donor.clone().into_bytes());
        *input = String::from_utf8_lossy(&bytes).into_owned();
    }
}

/// An edit of one value inside a JSON document.
#[derive(Clone, Debug)]
pub struct ValueEdit {
    place: Index,
    change: Change,
}

#[derive(Clone, Debug)]
enum Change {
    /// Edits a string, repeats a list's first item, or edits one of a map's keys.
    KeepType(ByteEdit, Index),
    RemoveKey(Index),
    CopyFromDonor(Index),
    Replace(Value),
}

impl ValueEdit {
    pub fn strategy() -> BoxedStrategy<Self> {
        let unusual = vec![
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
        let change = prop_oneof![
            5 => (ByteEdit::strategy(), any::<Index>())
                .prop_map(|(edit, key)| Change::KeepType(edit, key)),
            1 => any::<Index>().prop_map(Change::RemoveKey),
            1 => any::<Index>().prop_map(Change::CopyFromDonor),
            2 => select(unusual).prop_map(Change::Replace),
        ];
        (any::<Index>(), change)
            .prop_map(|(place, change)| Self { place, change })
            .boxed()
    }

    pub fn apply(&self, input: &mut Value, donor: &Value) {
        let pointer = pick(input, self.place);
        let value = input
            .pointer_mut(&pointer)
            .expect("the pointer was found in this input");
        match (&self.change, value) {
            (Change::KeepType(edit, _), Value::String(text)) => {
                edit.apply_to_text(text, &text.clone())
            }
            (Change::KeepType(..), Value::Array(items)) => items.extend(items.first().cloned()),
            (Change::KeepType(edit, key), Value::Object(map)) if !map.is_empty() => {
                let old = key.get(&Vec::from_iter(map.keys())).to_string();
                let mut new = old.clone();
                edit.apply_to_text(&mut new, &old);
                let item = map.remove(&old).unwrap_or_default();
                map.insert(new, item);
            }
            (Change::RemoveKey(key), Value::Object(map)) if !map.is_empty() => {
                let key = key.get(&Vec::from_iter(map.keys())).to_string();
                map.remove(&key);
            }
            (Change::KeepType(..) | Change::RemoveKey(_), value) => *value = Value::Null,
            (Change::CopyFromDonor(from), value) => {
                *value = donor.pointer(&pick(donor, *from)).unwrap_or(donor).clone();
            }
            (Change::Replace(new), value) => *value = new.clone(),
        }
    }
}

/// The JSON pointer of one value inside `document`, or of the document if it contains none.
fn pick(document: &Value, index: Index) -> String {
    let mut pointers = Vec::new();
    collect_pointers(document, "", &mut pointers);
    if pointers.is_empty() {
        return String::new();
    }
    index.get(&pointers).clone()
}

fn collect_pointers(value: &Value, parent: &str, pointers: &mut Vec<String>) {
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
        let pointer = format!("{parent}/{key}");
        collect_pointers(child, &pointer, pointers);
        pointers.push(pointer);
    }
}
