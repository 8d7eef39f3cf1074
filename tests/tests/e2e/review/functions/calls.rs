//! The calls that are compared.

use super::inputs::Input::{self, *};

/// Helm lacks these. The engine's unit tests check them against Argo CD's rules.
pub const ARGO_CD_ONLY: [&str; 2] = ["normalize", "slugify"];

/// Functions, their arguments, and what `.a`, `.b` and `.c` stand for. With no function, a whole
/// template.
pub const CALLS: &[(&str, &str, &[Input])] = &[
    (
        "lower upper title untitle kebabcase snakecase camelcase",
        ".a",
        &[Name],
    ),
    (
        "trim nospace quote squote b64enc html js urlquery regexQuoteMeta toRawJson len",
        ".a",
        &[Text],
    ),
    ("sha1sum sha256sum sha512sum", ".a", &[Part]),
    ("fail", ".a", &[Among(r#"["no region"]"#)]),
    ("lower trim", ".a", &[Scalar]),
    (
        "trimAll trimPrefix trimSuffix contains hasPrefix hasSuffix split splitList",
        ".a .b",
        &[Part, Phrase],
    ),
    ("replace", ".a .b .c", &[Part, Part, Phrase]),
    ("splitn", ".a (int .b) .c", &[Part, Count, Phrase]),
    (
        "trunc abbrev repeat indent nindent",
        "(int .a) .b",
        &[Count, Phrase],
    ),
    ("substr", "(int .a) (int .b) .c", &[Count, Count, Phrase]),
    ("plural", r#""one" "many" (int .a)"#, &[Count]),
    ("base dir clean ext isAbs", ".a", &[Path]),
    (
        "b64dec",
        ".a",
        &[Among(
            r#"["", "aGk=", "aGk", "aG\nk=\n", "aGl=", "w6k=", "/w==", "!"]"#,
        )],
    ),
    // Patterns
    ("regexMatch regexFind", ".a .b", &[Pattern, Phrase]),
    ("regexFindAll regexSplit", ".a .b -1", &[Pattern, Phrase]),
    (
        "regexFindAll regexSplit mustRegexFindAll mustRegexSplit",
        r#""a*" .a (int .b)"#,
        &[Phrase, Count],
    ),
    ("regexReplaceAll", r#".a .b "<$0>""#, &[Pattern, Phrase]),
    (
        "regexReplaceAll regexReplaceAllLiteral mustRegexReplaceAll mustRegexReplaceAllLiteral",
        r#""(?P<x>a)(b)?" "ab-a" .a"#,
        &[Among(
            r#"["", "$1", "$1x", "${1}x", "$x$2", "${x", "${a b}", "${}", "$$1", "$", "$01", "$9", "$é", "\\1"]"#,
        )],
    ),
    (
        "mustRegexMatch mustRegexFind",
        r#".a "abc""#,
        &[Among(r#"["b+", "x", "("]"#)],
    ),
    ("semverCompare", ".a .b", &[Range, Version]),
    (
        "semverCompare",
        "(print .a .b) .c",
        &[Operator, Bound, Version],
    ),
    // Choices
    (
        "empty not kindOf toString quote squote cat print println",
        ".a",
        &[Any],
    ),
    (
        "default coalesce all any and or deepEqual cat quote print println list tuple",
        ".a .b",
        &[Scalar, Scalar],
    ),
    ("html js urlquery", ".a .b", &[Scalar, Scalar]),
    ("default deepEqual", ".a .b", &[Any, Any]),
    ("eq ne lt le gt ge", ".a .b", &[Scalar, Scalar]),
    ("eq lt", "(int .a) 2", &[Count]),
    ("eq", ".a 1", &[Scalar]),
    ("ternary", "1 2 .a", &[Scalar]),
    (
        "kindIs",
        ".a .b",
        &[
            Among(r#"["string", "float64", "int", "map", "slice", "invalid", "bool"]"#),
            Any,
        ],
    ),
    ("printf", ".a .b", &[Format, Scalar]),
    ("printf", ".a (int .b)", &[Format, Count]),
    ("printf", r#""%v" .a"#, &[Any]),
    (
        "printf",
        r#""%s|%6.2f|%e|%g|%x|%q|%t" (list "a") .a .a .a "é" "é\n" true"#,
        &[Among("[0, -2.345, 2000000, 1e-7]")],
    ),
    (
        "printf",
        r#""%d|%-4d|%+04d|%x|%#o|%b|%c|%*d|%[1]v" -1 2 3 -255 8 5 233 3 (int .a)"#,
        &[Count],
    ),
    ("list dict concat add coalesce cat print", "", &[Part]),
    // Lists
    (
        "first last rest initial reverse compact uniq slice len",
        ".a",
        &[List],
    ),
    (
        "mustFirst mustLast mustRest mustInitial mustReverse mustCompact mustUniq",
        ".a",
        &[ShortList],
    ),
    ("toStrings sortAlpha", ".a", &[Any]),
    ("join", r#""," .a"#, &[Any]),
    (
        "append push mustAppend prepend mustPrepend without mustWithout",
        ".a .b",
        &[ShortList, Scalar],
    ),
    ("has mustHas", ".a .b", &[Scalar, ShortList]),
    ("has", "1 .a", &[ShortList]),
    ("uniq", "(list 1 1.0 .a)", &[Scalar]),
    ("concat", ".a .b", &[ShortList, ShortList]),
    (
        "chunk mustChunk",
        "(int .a) .b",
        &[Among("[1, 2, 9]"), ShortList],
    ),
    (
        "slice mustSlice",
        ".a .b .c",
        &[Among(r#"[[], [1, 2, 3, 4], "text"]"#), Count, Count],
    ),
    ("index", ".a (int .b)", &[ShortList, Count]),
    ("until seq", "(int .a)", &[Count]),
    ("seq", "(int .a) (int .b)", &[Count, Count]),
    (
        "untilStep seq",
        "(int .a) (int .b) (int .c)",
        &[Count, Count, Count],
    ),
    // Maps
    ("dict", ".a .b .c", &[Scalar, Scalar, Scalar]),
    ("get hasKey pick omit index", ".a .b", &[Map, Key]),
    ("get hasKey", r#"(index . "absent") "a""#, &[Among("[1]")]),
    ("index", r#"(split "/" .a) "_1""#, &[Path]),
    ("keys", ".a | sortAlpha", &[Map]),
    ("values", ".a | toStrings | sortAlpha", &[Map]),
    ("pluck", ".a .b .c", &[Key, Map, Map]),
    ("dig", r#".a "none" .b"#, &[Key, Map]),
    (
        "dig",
        r#""a" "b" "none" .a"#,
        &[Among(
            r#"[{}, {"a": {}}, {"a": {"b": null}}, {"a": {"b": 1}}]"#,
        )],
    ),
    ("merge mergeOverwrite", ".a .b", &[Map, Map]),
    (
        "mustMerge mustMergeOverwrite",
        "(dict) .a .b",
        &[Among(r#"[{"a": 1}]"#), Map],
    ),
    ("deepCopy mustDeepCopy", ".a", &[Map]),
    // Numbers
    ("int int64 float64 floor ceil add1", ".a", &[Number]),
    ("atoi", "(toString .a)", &[Number]),
    (
        "add sub mul div mod max min",
        ".a .b",
        &[
            Among(r#"[7, -7, 2.9, "010", null]"#),
            Among(r#"[2, -3, 0, "x"]"#),
        ],
    ),
    // Encodings
    ("toJson toRawJson toPrettyJson toYaml", ".a", &[Any]),
    ("toYaml", ".a", &[Text]),
    ("toYaml", "(dict .a (list .a (dict `k` .a)))", &[Text]),
    ("toYaml", "(dict `a` (rest list) `b` (until 2))", &[Part]),
    ("mustToJson mustToRawJson mustToPrettyJson", ".a", &[Map]),
    ("fromJson mustFromJson", "(toJson .a)", &[Any]),
    (
        "mustFromJson",
        ".a",
        &[Among(
            r#"["", "{", "1 2", " 1e3 ", "{\"a\": 1, \"a\": 2}"]"#,
        )],
    ),
    ("fromYaml", "(toYaml .a)", &[Map]),
    (
        "fromYaml",
        ".a",
        &[Among(
            r#"["", "null", "a: yes", "a: 010", "a: 1000000", "1: 2001-01-01", "a: &x 1\nb: *x"]"#,
        )],
    ),
    (
        "fromYamlArray",
        ".a",
        &[Among(
            r#"["", "[]", "null", "- 1\n- no", "[1.0, ~, {a: b}]"]"#,
        )],
    ),
    // Actions
    ("", "{{.a}}", &[Number]),
    (
        "",
        "{{range $key, $value := .a}}{{$key}}={{toJson $value}};{{else}}none{{end}}",
        &[Map],
    ),
    (
        "",
        "{{if .a}}set{{else}}empty{{end}} {{with .a}}{{kindOf .}}{{end}}",
        &[Any],
    ),
    (
        "",
        r#"{{$parts := split "/" .a}}[{{$parts._1}}][{{(split "." .a)._2 | upper}}]"#,
        &[Path],
    ),
];
