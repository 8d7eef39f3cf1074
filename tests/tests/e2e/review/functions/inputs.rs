//! The arguments of the calls: ordinary ones, awkward ones, and more from a seed.

use fastrand::Rng;
use serde_json::{Value, json};

/// How many values of a kind come from the seed.
const GENERATED: usize = 25;
/// A call with several arguments gets this many of their combinations, or enough to use each value
/// once.
const COMBINATIONS: usize = 40;

/// A kind of argument.
#[derive(Clone, Copy)]
pub enum Input {
    /// The items of a JSON list.
    Among(&'static str),
    Any,
    Bound,
    Count,
    Format,
    Key,
    List,
    Map,
    Name,
    Number,
    Operator,
    Part,
    Path,
    Pattern,
    Phrase,
    Range,
    Scalar,
    ShortList,
    Text,
    Version,
}

const NAMES: &str = "|k8s-dashboard|HTTPServer|http2xx|HTTP20xOK|Duration2m3s|firstName|\
    Bld4Floor3rd|_a__b_|--|a.b-c|ALL_CAPS|eu-west-1a|v1.2.3|it's o'clock|a+b|x.-y|straße \
    ǆ|İSTANBUL|ΟΔΟΣ ᾳ|名前Name|élan—vital";
const TEXTS: &str = "|plain| padded\t|a  b|it's|say \"hi\"|back\\slash|<a href='x'>&=|a\nb|a\n|\n\
    |a\n\n| a\nb|a \nb|a\r\nb|\u{1}\u{7}\u{1b}|é ü|\u{a0}x|\u{200b}|🙂|a+b \
    c/d?e=f~|$1.*[x]-#|yes|No|null|~|1|1.10|1e3|0x1f|010|1_000|.inf|-|- a|a: b|a:|a \
    #b|#a|---|2001-01-01|2001-01-01T10:00:00Z|1:30|<<|=|{a}|@a|*";
const PATTERNS: &str = r"a* \d+ \w+ \W \s+ \S+ \bb \Bb [\w-]+ [^\d\s] ^ $ . (?i)A (?m)^b (?s)a.b a|ab a*? [[:alpha:]]+ \pL+
    \p{Lu} []a] [a[] [a&&b] [+--] [a-c-e] \Q.\E \<a a{2} a{,2} { \x2d [\x41-\x5a] ( [a";
const RANGES: &str = "1.2.3|>=1.30-0|>= 1.2, < 2|>1.2 <=1.30|1.2 - 1.30|1.2.3 - \
    2|*||latest|1.x|>=1.2.3-rc.1 <2|!=1.2";
const NUMBERS: &str = r#"[0, 3, -2.5, 2.5, 999999, 1000000, 123456789012, 1234567.5, 0.0001, 0.00001, 1e-7, 1e19, 1e21, true,
    "12", "+12", " 12", "010", "08", "0x1F", "0b11", "1_000", "_1", "1.0", "10.00", "1.", "1.5", "1e3", "1e999", "", "x",
    "--1", "99999999999999999999", "-9223372036854775808", [1]]"#;
const SCALARS: &str = r#"[null, true, false, 0, 1, 1.5, 2000000, "", "1", "a<"]"#;

fn parsed(list: &str) -> Vec<Value> {
    serde_json::from_str(list).expect("a JSON list")
}

fn parted(texts: &str) -> Vec<Value> {
    texts.split('|').map(Value::from).collect()
}

fn pick(values: &[Value], random: &mut Rng) -> Value {
    values[random.usize(..values.len())].clone()
}

/// Up to `most` of the pieces, one after another.
fn joined(pieces: &str, most: usize, random: &mut Rng) -> Value {
    let pieces = Vec::from_iter(pieces.split('|'));
    String::from_iter((0..random.usize(1..=most)).map(|_| pieces[random.usize(..pieces.len())]))
        .into()
}

fn value(depth: usize, random: &mut Rng) -> Value {
    match random.usize(..if depth == 0 { 1 } else { 4 }) {
        0 | 1 => pick(&parsed(SCALARS), random),
        2 => list(depth - 1, random),
        _ => map(depth - 1, random),
    }
}

fn list(depth: usize, random: &mut Rng) -> Value {
    (0..random.usize(..5))
        .map(|_| value(depth, random))
        .collect()
}

fn map(depth: usize, random: &mut Rng) -> Value {
    (0..random.usize(..4))
        .map(|_| (random.char('a'..='c'), value(depth, random)))
        .collect()
}

impl Input {
    fn values(self, random: &mut Rng) -> Vec<Value> {
        let mut values = self.fixed();
        values.extend((0..GENERATED).map_while(|_| self.generated(random)));
        values
    }

    fn fixed(self) -> Vec<Value> {
        match self {
            Self::Among(list) => parsed(list),
            Self::Any => {
                let keys = json!({
                    "a10": 1,
                    "a2": 2,
                    "a02": 3,
                    "B": 4,
                    "_": 5,
                    "1": 6,
                    "a.b": 7,
                    "k".repeat(129): [1],
                });
                [
                    parsed(SCALARS),
                    vec![
                        json!([]),
                        json!({}),
                        json!([1e-7, 1e19, 1e20, 1e21, 1234567.5]),
                        keys,
                    ],
                ]
                .concat()
            }
            Self::Bound => {
                parted("*|0|1|0.0|0.2|1.2|1.x|1.2.x|0.0.0|0.0.3|0.2.3|v1.2.3|1.2-0|1.2.3-rc.2")
            }
            Self::Count => parsed("[-9, -2, -1, 0, 1, 2, 3, 5, 9]"),
            Self::Format => parted(
                "%v|%s|%d|%03d|%5v.|%-5v.|%q|%x|%t|%.2f|%g|%e|%v%%|%v %v|%[1]v%[1]v|%.1s|%+d",
            ),
            Self::Key => parted("a|b|absent"),
            Self::List | Self::ShortList => {
                parsed(r#"[[], [1], ["b", "a", "b"], [0, "", null, 1, "1"], "text"]"#)
            }
            Self::Map => parsed(
                r#"[{}, {"a": null, "b": false}, {"a": {"b": 1}, "b": [1]}, {"a": {"c": ""}, "b": []}]"#,
            ),
            Self::Name => parted(NAMES),
            Self::Number => parsed(NUMBERS),
            Self::Operator => parted("|=|!=|>|<|>=|<=|=<|~|~>|^"),
            Self::Part => parted("|a|ab|-|é"),
            Self::Path => parted("|.|..|/|//|a|a/|/a|a/b.c|a.b/c|.hidden|a/../..|/../a|./a//b/"),
            Self::Pattern => PATTERNS
                .split_whitespace()
                .chain([""])
                .map(Value::from)
                .collect(),
            Self::Phrase => parted("|a|ab-ab|-a--b-|baaac|Ab 12\nb.c|éa٣\u{a0}éb|<a{,2}[&,]"),
            Self::Range => [parted(RANGES), vec![json!("^1 || ^2")]].concat(),
            Self::Scalar => parsed(SCALARS),
            Self::Text => parted(TEXTS),
            Self::Version => parted(
                "0.0.3|0.2.5|1|1.2|v1.2.3|1.02.4|1.2.3-rc.10|1.3.0+b|v1.30.2-gke.1|2.0.0|latest",
            ),
        }
    }

    fn generated(self, random: &mut Rng) -> Option<Value> {
        Some(match self {
            Self::Any => value(3, random),
            Self::List => list(1, random),
            Self::Map => map(2, random),
            Self::Name => joined("a|bc|D|EF|1|23|-|_| |.|+|é|É|名", 8, random),
            Self::Path => joined("a|b.c|.|..|/|/", 6, random),
            Self::Text => joined(
                "word |a much longer phrase |x| |'|é|: |a much longer phrase ",
                14,
                random,
            ),
            _ => return None,
        })
    }
}

/// Parameters named `a`, `b` and `c`, of the given kinds.
pub fn combine(kinds: &[Input], random: &mut Rng) -> Vec<Value> {
    let pools = Vec::from_iter(kinds.iter().map(|kind| kind.values(random)));
    let mut all = vec![Vec::new()];
    for pool in &pools {
        all = all
            .iter()
            .flat_map(|start| (0..pool.len()).map(move |index| [&start[..], &[index]].concat()))
            .collect();
    }
    random.shuffle(&mut all);
    let mut chosen = Vec::new();
    let mut used = Vec::from_iter(pools.iter().map(|pool| vec![false; pool.len()]));
    for indexes in all {
        let is_new = indexes.iter().zip(&used).any(|(index, used)| !used[*index]);
        if is_new || chosen.len() < COMBINATIONS {
            indexes
                .iter()
                .zip(&mut used)
                .for_each(|(index, used)| used[*index] = true);
            let values = indexes
                .iter()
                .zip(&pools)
                .map(|(index, pool)| pool[*index].clone());
            chosen.push(Value::from_iter(["a", "b", "c"].into_iter().zip(values)));
        }
    }
    chosen
}
