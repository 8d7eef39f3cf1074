use std::collections::BTreeSet;

use serde_json::json;

use super::*;

const STRICT: Style = Style::Go(MissingKey::Error);

fn with<T>(
    style: Style,
    parameters: &Value,
    work: impl FnOnce(Scope) -> Result<T, Error>,
) -> Result<T, String> {
    work(Renderer::new(style).start_element(parameters.as_object().unwrap()))
        .map_err(|error| error.to_string())
}

fn go(template: &str) -> Result<String, String> {
    let parameters =
        json!({"name": "Feature/My_App", "n": 3, "tags": ["b", "a", "b"], "m": {"k": {"x": "on"}}});
    with(STRICT, &parameters, |scope| scope.text("f", template))
}

fn patch(template: &str, parameters: Value) -> Result<Value, String> {
    with(STRICT, &parameters, |scope| scope.patch("f", template))
}

#[test]
fn plain_tags_are_trimmed_filled_once_and_left_alone_if_unknown() {
    let parameters = json!({"a.b": "{{c}}", "c": "x"});
    let text = with(Style::Plain, &parameters, |scope| {
        scope.text("f", "{{ a.b }}-{{c}}-{{ other }}-{{c")
    });
    assert_eq!(text.unwrap(), "{{c}}-x-{{ other }}-{{c");
}

#[test]
fn keys_are_filled_too_but_cannot_replace_another_key() {
    let fill = |key: &str| {
        with(STRICT, &json!({"k": key}), |scope| {
            scope.value("t", &json!({"{{.k}}": [1], "b": 2}))
        })
    };
    assert_eq!(fill("a\": {"), Ok(json!({"a\": {": [1], "b": 2})));
    assert!(fill("b").unwrap_err().contains("two keys"));
}

#[test]
fn a_missing_key_is_an_error_only_when_asked() {
    assert!(
        go("{{.m.region}}")
            .unwrap_err()
            .starts_with(r#"f: map has no entry for key "region""#)
    );
    let lenient = with(Style::Go(MissingKey::Invalid), &json!({}), |scope| {
        scope.text("f", "{{.a}} {{.b | default 1}}")
    });
    assert_eq!(lenient.unwrap(), "<no value> 1");
}

#[test]
fn functions_return_what_sprig_and_argo_cd_do() {
    for (template, expected) in [
        ("normalize .name", "feature-my-app"),
        (r#"normalize "..Ünï.c0de_""#, "n-.c0de"),
        (r#"slugify "feat/a.b--c""#, "feat-a-b-c"),
        (
            concat!(
                r#"list (normalize "İx") (slugify 4 false "a--bc") "#,
                r#"(slugify 0 false "a") (slugify -1 "a_b")"#,
            ),
            "[ix a-b  a-b]",
        ),
        (
            r#"list (slugify 3 "abcd-e") (slugify 4 "abcd-e") (repeat 60 "a" | slugify | len)"#,
            "[abc abcd 50]",
        ),
        (r#"kebabcase "k8s-dashboard""#, "k-8s-dashboard"),
        (
            r#"list (fromJson "{" | default "none") (dig "name" "x" "-" .) (trunc .n .name)"#,
            "[none - Fea]",
        ),
        (".name | slugify 12", "feature-my"),
        (".name | slugify 12 false", "feature-my-a"),
        (
            r#"list (lower "A") (upper "a") (title "ab cd-ef") (nospace " a b")"#,
            "[a A Ab Cd-Ef ab]",
        ),
        (
            r#"list (kebabcase "HTTPServer") (snakecase "firstName") (camelcase "a_b")"#,
            "[http-server first_name AB]",
        ),
        (
            r#"list (trim " a ") (trimAll "$" "$5$") (trimPrefix "-" "--a") (trimSuffix "-" "a-")"#,
            "[a 5 -a a]",
        ),
        (
            concat!(
                r#"list (trunc 2 "abc") (trunc -2 "abc") "#,
                r#"(trunc -9 "abc") (trunc 2 "éa") (substr 1 9 "abc")"#,
            ),
            "[ab bc abc é bc]",
        ),
        (
            r#"list (contains "My" .name) (hasPrefix "My" .name) (hasSuffix "App" .name)"#,
            "[true false true]",
        ),
        (
            r#".name | replace "/" "-" | repeat 2 | quote"#,
            r#""Feature-My_AppFeature-My_App""#,
        ),
        (r#"cat "a" nil 1 | squote"#, "'a 1'"),
        (r#""a\nb" | nindent 2"#, "\n  a\n  b"),
        (
            r#"list (split "/" .name)._1 (splitn "." 2 "a.b.c")._1 (splitList "" "ab")"#,
            "[My_App b.c [a b]]",
        ),
        (
            r#"list (base "a/b/") (dir "a/b/c") (dir "c") (ext "a.b/c.d") (clean "a/../../b/./c")"#,
            "[b a/b . .d ../b/c]",
        ),
        (r#"regexReplaceAll "(\\w+)/.*" .name "${1}!""#, "Feature!"),
        (
            r#"regexReplaceAllLiteral "/.*" .name "${1}""#,
            "Feature${1}",
        ),
        (
            concat!(
                r#"list (regexMatch "^F" .name) (regexFind "[A-Z]y" .name) "#,
                r#"(regexFindAll "[A-Z]" .name 2)"#,
            ),
            "[true My [F M]]",
        ),
        (r#"regexSplit "[/_]" .name -1"#, "[Feature My App]"),
        (r#"printf "%s-%03d" (urlquery "a b") (int .n)"#, "a+b-003"),
        (
            r#"list (default "d" "") (coalesce 0 "" "c") (empty .tags) (ternary 1 2 false)"#,
            "[d c false 2]",
        ),
        (
            "list (first .tags) (last .tags) (rest .tags) (initial .tags)",
            "[b b [a b] [b a]]",
        ),
        (
            r#"append .tags "c" | uniq | sortAlpha | reverse | join ",""#,
            "c,b,a",
        ),
        (
            r#"concat (without .tags "b") (until 2) (slice .tags 2) | compact"#,
            "[a 1 b]",
        ),
        (
            concat!(
                r#"list (has "a" .tags) (hasKey .m "k") (get .m "no") "#,
                r#"(dig "m" "k" "x" "-" .) (dig "a" "b" "-" .)"#,
            ),
            "[true true  on -]",
        ),
        (
            r#"list (keys (omit . "m" "n")) (values (pick . "n")) (pluck "n" . .m)"#,
            "[[name tags] [3] [3]]",
        ),
        (
            r#"merge (dict "k" (dict "x" 1 "y" 2)) .m | toJson"#,
            r#"{"k":{"x":1,"y":2}}"#,
        ),
        (
            r#"mergeOverwrite (dict "k" (dict "x" 1 "y" 2)) .m | mustToJson"#,
            r#"{"k":{"x":"on","y":2}}"#,
        ),
        (
            concat!(
                r#"list (add .n "4") (add1 .n) (sub 1 .n) (mul .n 2) "#,
                r#"(div 7 2) (mod 7 2) (max 1 .n) (int "x")"#,
            ),
            "[7 4 -2 6 3 1 3 0]",
        ),
        (
            r#"list (kindOf .tags) (kindIs "map" .m) (b64enc "hi") (b64dec "aGk=")"#,
            "[slice true aGk= hi]",
        ),
        (r#"sha256sum "abc" | trunc 8"#, "ba7816bf"),
        (r#"sha1sum "abc" | trunc 8"#, "a9993e36"),
        (
            r#"list (semverCompare ">=1.30" "v1.31.2") (semverCompare "1.2.3" "1.2.4")"#,
            "[true false]",
        ),
        ("(toYaml .m | fromYaml).k.x", "on"),
        (
            r#"list (fromYamlArray "[1, a]") (fromJson "{\"a\": 1}").a"#,
            "[[1 a] 1]",
        ),
    ] {
        assert_eq!(
            go(&format!("{{{{{template}}}}}")).as_deref(),
            Ok(expected),
            "{template}"
        );
    }
}

#[test]
fn the_manual_lists_every_function() {
    let manual = include_str!("../../../../../docs/reference/applicationset.md");
    let table = manual
        .lines()
        .skip_while(|line| *line != "| For | Functions |")
        .take_while(|line| !line.is_empty());
    let listed = BTreeSet::from_iter(table.flat_map(|line| line.split('`').skip(1).step_by(2)));
    assert_eq!(listed, functions::names().collect());
}

#[test]
fn numbers_and_quoted_text_keep_their_value_in_a_patch() {
    let parameters = json!({"big": 2_000_000, "half": 0.5, "text": "\u{1}<"});
    let filled = patch(
        "a: [{{.big}}, {{.half}}, '{{.big}}', {{quote .text}}, {{toJson .text}}]",
        parameters,
    );
    assert_eq!(
        filled,
        Ok(json!({"a": [2_000_000, 0.5, "2e+06", "\u{1}<", "\u{1}<"]}))
    );
}

#[test]
fn a_misused_or_unknown_function_is_named() {
    for (template, expected) in [
        (
            r#"{{if false}}{{env "HOME"}}{{end}}"#,
            r#"function "env" is not one"#,
        ),
        ("{{set . `a` 1}}", r#"function "set" is not one"#),
        ("{{mustLower .name}}", r#"function "mustLower" is not one"#),
        ("{{trunc 1 `é`}}", "inside a character"),
        ("{{printf `%d` .n}}", "%d needs `int`"),
        ("{{fromYaml `[1]`}}", "is not a map"),
        ("{{fromYamlArray `a: 1`}}", "is not a list"),
        ("{{now}}", r#"function "now" is not one"#),
        (
            "{{lower .n}}",
            "lower: argument 1 is float64, but must be a string",
        ),
        ("{{trunc 1}}", "trunc: takes 2 arguments, not 1"),
        (
            r#"{{semverCompare ">1" "latest"}}"#,
            "argument 2 is no version",
        ),
        ("{{div 1 0}}", "div: divides by zero"),
        (
            r#"{{regexFind "(" "a"}}"#,
            "regexFind: the expression is not valid",
        ),
        (r#"{{fail "pick a region"}}"#, "pick a region"),
        ("{{$_ := merge .m .m}}", "assign its result"),
        ("{{.name", "unclosed action"),
    ] {
        assert!(
            go(template).unwrap_err().contains(expected),
            "{template}: {:?}",
            go(template)
        );
    }
}

#[test]
fn a_runaway_template_is_stopped() {
    let chain = "{{if false}}".to_owned() + &"{{else if false}}".repeat(20_000) + "{{end}}";
    for template in [
        "{{range 1000000000}}{{end}}",
        r#"{{$s := "ab"}}{{range 99}}{{$s = print $s $s}}{{end}}"#,
        r#"{{$l := list 1}}{{range 99}}{{$l = list $l $l}}{{end}}"#,
        r#"{{$l := list 1}}{{range 9999}}{{$l = list $l}}{{end}}"#,
        r#"{{$s := repeat 1000000 "a"}}{{range 99}}{{$s}}{{end}}"#,
        r#"{{repeat 9000000000000000000 "ab"}}"#,
        r#"{{printf (repeat 99999 "%60000[1]s") "a"}}"#,
        r#"{{$s := repeat 99999 "a"}}{{replace "" $s $s}}"#,
        r#"{{join (repeat 99999 "a") (until 9999)}}"#,
        r#"{{indent 9999999999 "a"}}"#,
        "{{until 9999999999}}",
        "{{until -9999999999}}",
        "{{seq 9999999999}}",
        r#"{{define "a"}}{{template "a" .}}{{end}}{{template "a" .}}"#,
        concat!(
            r#"{{define "a"}}{{if .}}{{template "a" sub . 1}}"#,
            r#"{{template "a" sub . 1}}{{end}}{{end}}{{template "a" 60}}"#,
        ),
        &chain,
        &chain.replace("else if", "else\nwith"),
    ] {
        let error = go(template).unwrap_err();
        assert!(
            ["8 MiB", "too deeply", "recursion", "depth"]
                .iter()
                .any(|limit| error.contains(limit)),
            "{error}"
        );
    }
}

#[test]
fn the_deepest_template_that_is_allowed_fits_the_stack() {
    let parts = [
        "{{if true}}".repeat(97),
        "{{if false}}".into(),
        "{{else if false}}".repeat(100),
        "{{else}}x".into(),
    ];
    assert_eq!(
        go(&(parts.concat() + &"{{end}}".repeat(98))).as_deref(),
        Ok("x")
    );
}

#[test]
fn a_patch_reads_as_its_author_expects() {
    let template = "
files:
{{- range .files }}
  - {{ . }}
{{- end }}
{{- if .auto }}
prune: {{ .auto }}
{{- end }}
typed: [{{ .count }}, '{{ .count }}', {{ .count | quote }}, {{ .count | squote }}, \
    {{ .version }}, v{{ .count }}]
labels:
  fixed: x
  {{- toYaml .labels | nindent 2 }}
json: {{ toJson .files }}
nested: {{- nindent 2 (toYaml .files) }}
values: |
  top:
    {{- .text | nindent 4 }}
whole: |-
  {{- toYaml .labels | nindent 2 }}
";
    let parameters = json!({
        "files": ["a", "b"], "auto": true, "count": "3", "version": "1.10",
        "labels": {"k": "v"}, "text": "a: 1\nb: 2",
    });
    let expected = json!({
        "files": ["a", "b"], "prune": true, "typed": [3, "3", "3", "3", "1.10", "v3"],
        "labels": {"fixed": "x", "k": "v"}, "json": ["a", "b"], "nested": ["a", "b"],
        "values": "top:\n  a: 1\n  b: 2\n", "whole": "k: v",
    });
    assert_eq!(patch(template, parameters), Ok(expected));
}

#[test]
fn no_value_can_alter_the_structure_of_a_patch() {
    const PIECES: &[&str] = &[
        "\n", "\r", "  ", "spec:", ": ", "- ", "\"", "'", "\\", "#", "{", "}", "[", ",", "&a",
        "*a", "|", "---", "null", "<<", "{{.v}}", "\u{e000}", "0", "\u{e001}", "\u{2028}",
    ];
    let template = "a: {{.v}}\nb: '{{.v}}'\nc: [\"<{{.v}}>\"]\n\
                    d: {{quote .v}}\ne: {{squote .v}}\nf: {{toJson .v}}\n";
    let mut seed = 7_usize;
    let mut piece = || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        PIECES[(seed >> 33) % PIECES.len()]
    };
    for _ in 0..300 {
        let v = format!("x{}", String::from_iter((0..6).map(|_| piece())));
        let expected = json!({"a": v, "b": v, "c": [format!("<{v}>")], "d": v, "e": v, "f": v});
        assert_eq!(patch(template, json!({"v": v})), Ok(expected));
        assert_eq!(
            with(Style::Plain, &json!({"v": v}), |scope| scope
                .patch("f", "a: {{v}}")),
            Ok(json!({"a": v}))
        );
    }
    let map = json!({"a": 1, "spec": {"project": "other"}});
    assert_eq!(
        patch("note: {{toYaml .v}}", json!({"v": map})),
        Ok(json!({"note": map}))
    );
    assert_eq!(
        patch("a: {{.v}}\nb: {{.w}}", json!({"v": "null", "w": ""})),
        Ok(json!({"a": "null", "b": ""}))
    );
}

#[test]
fn fuzzed_templates_are_filled_or_refused() {
    let templates = [
        concat!(
            r#"{{range $i, $t := .tags}}{{if eq $i 0 | not}},{{end}}"#,
            r#"{{$t | upper | quote}}{{end}} {{index .m "k" | toJson}}"#,
        ),
        concat!(
            r#"{{- printf "%s-%03d" (.name | trunc 5 | normalize) "#,
            r#"(int .n)}} {{substr 1 4 .name}} {{.name | slugify 9 false}}"#,
        ),
        concat!(
            r#"{{define "a"}}{{.}}{{end}}{{template "a" .n}}"#,
            r#"{{with .m.k}}{{toYaml . | nindent 2}}{{else}}x{{end}}"#,
        ),
    ];
    tandem_fuzz::text(&templates, |template| go(template).is_ok());
    let calls = [
        concat!(
            r#"{{regexSplit `[^\w-]\Qé\E|\x{41}[[:alpha:]]{1,2}` .name 3}} "#,
            r#"{{regexReplaceAll `(F)` .name "${1}$é"}}"#,
        ),
        concat!(
            r#"{{semverCompare "1.2 - 2 || ~1.x-0" "v1.2.3"}} "#,
            r#"{{int "0x_1f"}} {{seq 1 2 9}} {{kebabcase "aB2é" | camelcase}}"#,
        ),
    ];
    // The interpreter turns a function's panic into an error.
    tandem_fuzz::text(&calls, |template| {
        go(template)
            .inspect_err(|error| assert!(!error.contains("panic")))
            .is_ok()
    });
    tandem_fuzz::text(
        &["spec:\n  a: '{{.v}}'\n  {{if .v}}b: [{{.v}}]{{end}}"],
        |template| patch(template, json!({"v": "x"})).is_ok(),
    );
}

#[test]
fn a_fuzzed_parameter_cannot_add_a_field_to_a_patch() {
    tandem_fuzz::values(
        &[json!({"v": "x'\nproject: \"other\" # {"})],
        |parameters| {
            let Ok(patched) = patch("spec:\n  a: '{{.v}}'\n  b: x-{{.v}}", parameters.clone())
            else {
                return false;
            };
            assert_eq!(
                patched,
                json!({"spec": {"a": patched["spec"]["a"], "b": patched["spec"]["b"]}})
            );
            parameters["v"].is_string()
        },
    );
}

#[test]
fn a_patch_is_charged_for_each_copy_that_an_alias_or_a_margin_makes() {
    let aliases = ["*x"; 200].join(", ");
    let margin = " ".repeat(10_000);
    for template in [
        format!("a: &x {{{{.big}}}}\nb: [{aliases}]"),
        format!("a: &x in {{{{.big}}}}\nb: [{aliases}]"),
        format!("a:\n{margin}{{{{toYaml .many}}}}"),
    ] {
        let error = patch(
            &template,
            json!({"big": "x".repeat(100_000), "many": vec![1; 2000]}),
        )
        .map(drop)
        .unwrap_err();
        assert!(error.contains("8 MiB"), "{error}");
    }
}
