use super::*;

fn pod() -> Value {
    json!({
        "metadata": {"annotations": {"a.b/c": "1", "sidecar.io/status": "{\"on\": true}"}},
        "spec": {"replicas": 2, "containers": [
            {"name": "app", "image": "app:1"},
            {
                "name": "istio-proxy",
                "image": "proxy:2",
                "env": [{"name": "A"}, {"name": "B", "value": "hunter2"}],
            },
            {"name": "log", "image": "log:3", "env": [{"name": "A"}]},
        ]},
    })
}

fn paths(expression: &str) -> Result<String, String> {
    let Pattern(steps) = Expressions::default()
        .read(expression)
        .map_err(|error| error.to_string())?;
    let [Step::Query(Query(program))] = &steps[..] else {
        panic!("{steps:?}")
    };
    let text = |step: &Value| step.as_str().map_or_else(|| step.to_string(), String::from);
    let mut paths = Vec::new();
    for path in program.places(&pod(), &mut 0)? {
        let steps: Vec<_> = path.iter().map(text).collect();
        paths.push(steps.join(">"));
    }
    Ok(paths.join(" "))
}

#[test]
fn an_expression_selects_the_paths_that_jq_would_delete() {
    for (expression, expected) in [
        (".spec.replicas", "spec>replicas"),
        (".spec.absent.deeper", ""),
        (
            r#".metadata.annotations."a.b/c", .spec["replicas"] # why"#,
            "metadata>annotations>a.b/c spec>replicas",
        ),
        (
            r#".spec.containers[] | select(.name == "log").image"#,
            "spec>containers>2>image",
        ),
        (
            r#".spec.containers[] | select(.name != "app" and (.env | length) > 1)"#,
            "spec>containers>1",
        ),
        (
            r#".spec.containers[]? | select(.name | startswith("istio")) | .image"#,
            "spec>containers>1>image",
        ),
        (
            r#".spec.containers[] | select(.image | test("^PROXY:\\d+$"; "i"))"#,
            "spec>containers>1",
        ),
        (
            r#".spec.containers[] | select(.image | test("g:") or contains("pp"))"#,
            "spec>containers>0 spec>containers>2",
        ),
        (
            r#".spec.containers[] | select(.name as $it | ["log", "x"] | index($it))"#,
            "spec>containers>2",
        ),
        (
            r#".spec.containers[] | select(any(.env[]?; .name == "B")).name"#,
            "spec>containers>1>name",
        ),
        (
            r#".spec.containers[].env[] | select(.name == "A")"#,
            "spec>containers>1>env>0 spec>containers>2>env>0",
        ),
        (
            r#".. | select(type == "object" and has("value")) | .value"#,
            "spec>containers>1>env>1>value",
        ),
        (
            r#".metadata.annotations | .[keys[] | select(split("/")[0] == "a.b")]"#,
            "metadata>annotations>a.b/c",
        ),
        (
            r#".metadata.annotations[] | select(fromjson.on?)"#,
            "metadata>annotations>sidecar.io/status",
        ),
        (
            r#"select(.spec | map_values(1) | del(.containers) == {replicas: 1}) | .spec.replicas"#,
            "spec>replicas",
        ),
        (
            "if .spec.replicas > 1 then .spec.replicas else empty end",
            "spec>replicas",
        ),
        (
            r#".spec.containers[] | select(.name | IN("log", "x"))"#,
            "spec>containers>2",
        ),
        (
            r#".spec.containers[] | select(IN(.env[]?.name; "B"))"#,
            "spec>containers>1",
        ),
        (
            r#".spec.containers[] | select(.name | match("^ISTIO"; "i"))"#,
            "spec>containers>1",
        ),
        (
            r#".spec.containers[] | select([.name | match("p"; "g").offset] == [1, 2])"#,
            "spec>containers>0",
        ),
        (
            r#".spec.containers[] | select(.image | capture(":(?<tag>.+)").tag == "3")"#,
            "spec>containers>2",
        ),
        (".spec.containers[-1].name", "spec>containers>2>name"),
        (
            ".spec.containers[1:]",
            "spec>containers>1 spec>containers>2",
        ),
        (
            ".spec.containers[-2:][0].name, .spec.containers[:1][1]",
            "spec>containers>1>name",
        ),
    ] {
        assert_eq!(paths(expression).as_deref(), Ok(expected), "{expression}");
    }
}

#[test]
fn an_expression_that_is_not_a_path_or_reads_outside_the_object_is_refused() {
    for (expression, expected) in [
        ("", "is malformed"),
        (".a[", "is malformed"),
        (".a), (.b", "is malformed"),
        (r#"include "a"; ."#, "is malformed"),
        ("spec", "uses `spec`"),
        (".[env.HOME]", "uses `env`"),
        (".[$ENV.HOME]", "uses `$ENV`"),
        ("input", "uses `input`"),
        ("halt", "uses `halt`"),
        ("debug", "uses `debug`"),
        ("def f: f; f", "without `def`"),
        (r#".["\(def f(g): f(g | .); f(.))"]"#, "without `def`"),
        (".a | length", "gives a value"),
        (
            ".spec.containers[]?.env[]?.value | values | ascii_upcase",
            "gives a value",
        ),
    ] {
        let fault = paths(expression).unwrap_err();
        assert!(
            fault.contains(expected) && !fault.to_lowercase().contains("hunter2"),
            "{expression}: {fault}"
        );
    }
}

#[test]
fn no_expression_hangs_or_exhausts_the_engine() {
    for work in [
        "repeat(.)",
        "[repeat(1)]",
        "[range(1e18)]",
        "last(range(1e18))",
        "reduce range(1e18) as $it (0; .)",
        "try last(repeat(error)) catch last(repeat(.))",
        "until(false; .)",
        "null | path(last(recurse(.a.a.a.a.a.a.a.a)))",
        "[] | path(last(recurse(.[0:])))",
        "recurse(.) |= 1",
        r#""a" * 1000000000000"#,
        r#"100000000000000000000000 * "a""#,
        r#""a" * 700000 / """#,
        r#""a" | until(false; . + .)"#,
        "reduce range(64) as $it (0; [., .]) | tojson",
        "reduce range(100000) as $it (0; [.])",
        "reduce range(64) as $it (3; . * .)",
        r#""[" * 700000 | fromjson"#,
        r#""a" * 500000 | test("(a{30}){30}b")"#,
        "[range(3000)] | .[.]",
        "[range(100)] | [combinations(20)]",
        "[range(9)] as $a | last($a[] | $a[] | $a[] | $a[] | $a[] | $a[] | $a[] | $a[] | $a[] | \
         $a[] | $a[] | $a[])",
        "reduce range(1e18) as $it (.; .) |= 1",
    ] {
        // The first passes the trial on an empty object.
        for expression in [
            format!(".spec | values | select([{work}] | false)"),
            format!("select([{work}] | false)"),
        ] {
            let fault = paths(&expression).expect_err(&expression);
            assert!(fault.contains("too many steps"), "{fault}");
        }
    }
}

#[test]
fn the_deepest_expressions_that_fit_do_not_overflow_the_stack() {
    let half = MAX_BYTES / 2 - 1;
    assert_eq!(
        paths(&format!("{}.{}", "(".repeat(half), ")".repeat(half))).as_deref(),
        Ok("")
    );
    for deep in [
        "-".repeat(MAX_BYTES - 1) + "1",
        "[".repeat(half) + &"]".repeat(half),
        "(".repeat(MAX_BYTES),
    ] {
        assert!(paths(&deep).is_err());
    }
    assert!(
        paths(&".|".repeat(MAX_BYTES))
            .unwrap_err()
            .contains("over 2000 bytes")
    );
}

#[test]
fn expressions_share_one_budget_for_an_object_and_are_limited_in_number() {
    let mut expressions = Expressions::default();
    let pattern = expressions
        .read(".spec | values | select(last(range(3000)))")
        .unwrap();
    let mut spent = 0;
    let runs = (0..100)
        .take_while(|_| pattern.keep(&pod(), &mut pod(), &mut spent).is_ok())
        .count();
    assert!((1..100).contains(&runs), "{runs}");
    let read: Vec<_> = (0..MAX_EXPRESSIONS)
        .map(|_| expressions.read(".a"))
        .collect();
    assert_eq!(read.iter().filter(|result| result.is_err()).count(), 1);
}
