use serde_json::{Value, json};

use super::*;

fn value(text: &str) -> Value {
    parse("f.yaml", text.as_bytes()).unwrap_or_else(|problem| panic!("{text:?}: {problem}"))
}

fn values(bytes: &[u8]) -> Vec<(u32, Value)> {
    documents("f.yaml", bytes)
        .unwrap()
        .into_iter()
        .map(|document| (document.lines.line(), document.value))
        .collect()
}

fn errors(bytes: &[u8]) -> Vec<(u32, Code)> {
    let problems = documents("f.yaml", bytes)
        .err()
        .expect("the input is refused");
    assert!(
        problems
            .iter()
            .all(|problem| !problem.message.contains("marker")),
        "{problems:?}"
    );
    problems
        .into_iter()
        .map(|problem| (problem.origin.unwrap().line, problem.code))
        .collect()
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    let typed = [
        ("0744", json!(484)),
        ("0o17", json!(15)),
        ("-0x10", json!(-16)),
        ("0b11", json!(3)),
        ("098", json!(98)),
        ("12_000", json!(12000)),
        ("2e3", json!(2000)),
        ("3.0", json!(3)),
        ("2.50", json!(2.5)),
        (".2_5", json!(0.25)),
        ("-9223372036854775808", json!(i64::MIN)),
        ("9223372036854775808", json!(9.223372036854776e18)),
        ("Off", json!(false)),
        ("Y", json!(true)),
        ("", json!(null)),
        ("~", json!(null)),
        ("!!str 010", json!("010")),
        ("!!str", json!("")),
        ("!!int '010'", json!(8)),
        ("!!float 2", json!(2)),
        ("!!binary dGFuZGVt", json!("tandem")),
        ("!Custom 12", json!("12")),
        ("'no'", json!("no")),
        ("'a'# tight", json!("a")),
        ("[a]# tight", json!(["a"])),
        ("|\n  text", json!("text\n")),
    ];
    for (text, expected) in typed {
        assert_eq!(value(&format!("k: {text}"))["k"], expected, "{text}");
    }
    for text in [
        "oN",
        "2031-05-06",
        "10:45",
        "=",
        "9e999",
        "-inf",
        "0x",
        "0x+1",
        "1.2.3",
        "._5",
        "_7",
        "+",
        "<<",
    ] {
        assert_eq!(value(&format!("k: {text}"))["k"], text);
    }
}

#[test]
fn keys_are_typed_and_then_spelt_as_text() {
    let keys = value("{on: a, 0x20: b, 2.50: c, 1e7: d, 'no': e, .inf: f, 0.00001: g}");
    assert_eq!(
        keys,
        json!({
            "true": "a", "32": "b", "2.5": "c", "1e+07": "d", "no": "e", ".inf": "f", "1e-05": "g",
        })
    );
}

#[test]
fn a_merge_overwrites_earlier_keys_but_not_later_ones() {
    let merged =
        value("p: &p {a: 1, b: 1}\nq: &q {a: 2, c: 2}\nr: {a: 0, <<: [*p, *q], b: 3, '<<': 4}");
    assert_eq!(merged["r"], json!({"a": 1, "b": 3, "c": 2, "<<": 4}));
}

#[test]
fn documents_keep_their_lines_however_the_file_was_saved() {
    let text =
        "%YAML 1.1\n---\na: é\n--- # two\n# none\n---#three\nb: |\n  x\n  ---\n...\n---\nnull\n---";
    let expected = [(3, json!({"a": "é"})), (7, json!({"b": "x\n---\n"}))];
    let utf16: Vec<u8> = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    let joined = text.replace("\nb:", "\n\u{feff}b:");
    for bytes in [
        text.into(),
        text.replace('\n', "\r\n").into(),
        format!("\u{feff}{text}").into(),
        joined.into(),
        utf16,
    ] {
        assert_eq!(values(&bytes), expected);
    }
}

#[test]
fn json_may_be_a_stream_or_the_start_of_yaml() {
    let stream = "{\n\t\"a\": 1.0,\n\t\"b\": \"\\/\\ud83d\\ude00\u{85}\"\n}\n{\"on\":[]}{}";
    assert_eq!(
        values(stream.as_bytes()),
        [
            (1, json!({"a": 1, "b": "/😀\u{85}"})),
            (5, json!({"on": []})),
            (5, json!({}))
        ]
    );
    assert_eq!(
        values(b"{\"a\": 1}\n---\nb: 2"),
        [(1, json!({"a": 1})), (3, json!({"b": 2}))]
    );
    assert_eq!(value("{\"a\"\n:\n1}"), json!({"a": 1}));
    assert_eq!(errors(b"{}\n{}\n{marker}"), [(3, code::SYNTAX)]);
}

#[test]
fn every_broken_document_is_named_by_its_line_in_the_file_and_not_quoted() {
    let broken = [
        "k: marker: x",
        "k: *marker",
        "k: @marker",
        "k: {{marker}}",
        "k: !!int marker",
        "k: !!binary marker!",
        "k: &marker [*marker]",
        "k: .inf",
        "~: marker",
        "<<: marker",
    ];
    let expected: Vec<_> = (0..broken.len() as u32)
        .map(|index| (1 + 2 * index, code::SYNTAX))
        .collect();
    assert_eq!(errors(broken.join("\n---\n").as_bytes()), expected);
    assert_eq!(errors(b"a: &x 1\n---\nb: *x"), [(3, code::SYNTAX)]);
}

#[test]
fn other_encodings_are_rejected_rather_than_guessed() {
    assert_eq!(errors(b"a: 1\nb: caf\xe9"), [(2, code::ENCODING)]);
    assert_eq!(errors(b"a\0:\0 \x001\0"), [(1, code::ENCODING)]);
}

#[test]
fn text_after_an_end_marker_is_reported() {
    assert_eq!(
        documents("f.yaml", b"a: 1\n...\nb: 2").unwrap()[0].dropped_line,
        Some(3)
    );
    for text in ["a: 1\n...\nb: 2", "a: 1\n---\nb: 2"] {
        assert_eq!(
            parse("f.yaml", text.as_bytes())
                .unwrap_err()
                .origin
                .unwrap()
                .line,
            3
        );
    }
}

#[test]
fn depth_is_limited_even_through_aliases() {
    let nest =
        |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(value(&nest(MAX_DEPTH, "1")).is_array());
    let through_alias = format!("- &a {}\n- {}", nest(60, "1"), nest(60, "*a"));
    for text in [
        nest(MAX_DEPTH + 1, "1"),
        nest(100_000, "1"),
        "- ".repeat(100_000),
        through_alias,
    ] {
        assert_eq!(errors(text.as_bytes())[0].1, code::TOO_LARGE);
    }
}

#[test]
fn many_aliases_are_allowed_but_their_expansion_is_limited() {
    assert_eq!(
        value(&format!("a: &a {{k: v}}\nb: [{}]", "*a,".repeat(5000)))["b"][4999],
        json!({"k": "v"})
    );
    let doubling: String = (1..40)
        .map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1))
        .collect();
    let long_text = format!("- &a {}\n- [{}]", "x".repeat(1 << 20), "*a,".repeat(40));
    for text in [format!("- &a0 x\n{doubling}"), long_text] {
        assert_eq!(errors(text.as_bytes())[0].1, code::TOO_LARGE);
    }
    assert_eq!(
        errors(&vec![b' '; MAX_FILE_BYTES + 1]),
        [(0, code::TOO_LARGE)]
    );
}

#[test]
fn reading_stops_once_a_shared_budget_is_spent() {
    let mut budget = Budget::new(1000);
    let results: Vec<_> = stream("f.yaml", "a: 1\n---\nb: 2\n---\nc: 3", &mut budget)
        .map(|r| r.is_ok())
        .collect();
    assert_eq!(results, [true, false]);
}

#[test]
fn a_field_path_leads_to_its_line() {
    let lines = documents(
        "f.yaml",
        b"---\na: &a {x: 1}\nb:\n- 1\n- c: 1\n  d:\n    *a\n",
    )
    .unwrap()
    .remove(0)
    .lines;
    for (path, line) in [
        ("a", 2),
        ("b", 3),
        ("b.1.d", 6),
        ("b.1.d.x", 6),
        ("b.7", 3),
        ("absent", 2),
    ] {
        assert_eq!(
            lines.find(&path.split('.').collect::<Vec<_>>()).line(),
            line,
            "{path}"
        );
    }
}

const PIECES: &[&str] = &[
    "0", "1", "7", "9", "_", ".", "-", "+", "e", "x", "0b", "0o", "y", "No", "null", "~", "<<",
    "=", ":", ": ", " ", "#", "\n", "\n", "\r", "\t", "'", "\"", "\\", "---", "...", "[", "]", "{",
    "}", ",", "&a", "*a", "!", "|", ">", "%", "? ", "é", "😀", "\u{85}", "\u{2028}", "\u{feff}",
    "\u{7f}", "\u{1b}", "\u{a0}", "\u{ffff}", ".inf", "word",
];

fn random_text(random: &mut fastrand::Rng, most: usize) -> String {
    (0..random.usize(..=most))
        .map(|_| PIECES[random.usize(..PIECES.len())])
        .collect()
}

fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 6 } else { 10 }) {
        0 => [
            json!(null),
            json!(true),
            json!(1e300),
            json!(-1.5e-9),
            json!(0.25),
        ][random.usize(..5)]
        .clone(),
        1 => random.i64(..).into(),
        2..6 => random_text(random, 5).into(),
        6 | 7 => (0..random.u8(..4))
            .map(|_| random_value(random, depth - 1))
            .collect(),
        _ => (0..random.u8(..4))
            .map(|_| (random_text(random, 3), random_value(random, depth - 1)))
            .collect(),
    }
}

#[test]
fn what_is_written_reads_back_the_same() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10_000 {
        let original = json!({"k": random_value(&mut random, 3)});
        for text in [to_string(&original), original.to_string()] {
            assert_eq!(value(&text), original, "{text:?}");
        }
    }
}

#[test]
fn written_yaml_is_plain_to_read() {
    let long = "word ".repeat(30) + "end";
    let written = to_string(&json!({"a": [{"b": "on"}], "long": long, "script": "one\ntwo\n"}));
    assert_eq!(
        written,
        format!("a:\n- b: \"on\"\nlong: {long}\nscript: |\n  one\n  two\n")
    );
}

#[test]
fn random_text_is_read_or_rejected_with_a_line_and_never_panics() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let text = random_text(&mut random, 12);
        for problem in documents("f.yaml", text.as_bytes())
            .err()
            .unwrap_or_default()
        {
            assert!(
                problem.origin.unwrap().line > 0 && !problem.message.contains("word"),
                "{text:?}"
            );
        }
    }
}
