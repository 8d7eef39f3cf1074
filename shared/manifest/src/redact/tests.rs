use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{known::Known, *};
use crate::{Object, Owner};

const RANDOM: &str = "q7Lm2Zx9Vb4Nc8Kd1Rt6Yw3";
const COMMIT: &str = "9450796c1b2a3d4e5f60718293a4b5c6d7e8f901";

/// Each has its credential between `«` and `»`.
const CREDENTIALS: [&str; 29] = [
    "repository https://«ci:marker»@git.example.com/a.git: no",
    "https://«marker»@git.example.com/a@b",
    "https://«marker:x-oauth-basic»@git.example.com",
    "https://«ci:mar/k#e?r»@git.example.com/a",
    "https://«ci:m@rker»@git.example.com/a",
    "https://«ci:m@rk/er»@git.example.com/a",
    "https://«ci:mar \"ker»@git.example.com/a",
    "HTTP://«ci:märker»@[::1]:8080/a",
    "oci://«ci:marker»@example.com/charts",
    "postgres://app:«marker»@db:5432/app",
    "redis://:«marker»@cache",
    "postgres://app:«2024#marker»@db/app",
    "postgres://app:«7/marker»@db/app",
    "https://«ci:12#marker»@git.example.com/a",
    "jdbc:sqlserver://db:1433;user=a;password=«marker»;encrypt=true",
    "https://example.com/v?key=«marker-0123456789-abcdef»",
    "ssh://git:«marker»@example.com/a",
    "pull ci:«marker»@example.com/charts",
    "app:«marker»@tcp(db:3306)/app",
    "cannot get 'https://example.com/v.yaml?token=«marker»': 404",
    "https://example.com/v.yaml?ref=main&private_token=«marker»&a=b",
    r"https://example.com/v?a=b\u0026X-Amz-Signature=«marker»\u0026c=d",
    "https://example.com/v?a=b&amp;sig=«marker%3D»",
    "https://hooks.slack.com/services/«T0/B0/marker»",
    "Authorization: Basic «bWFya2Vy», Accept: any",
    r#"{"authorization": ["token «marker-1»"]}"#,
    "sent Bearer «marker0marker0».",
    "key: |\n  -----BEGIN RSA PRIVATE KEY-----\n  «marker\n  marker==»\n  -----END RSA PRIVATE \
     KEY-----\nnext: 1",
    "-----BEGIN OPENSSH PRIVATE KEY-----\n«markermarkermarker\nmar»…",
];

const HARMLESS: [&str; 20] = [
    "https://git.example.com:8443/a.git: no answer; ask ada@example.com",
    "cannot reach https://example.com: ask ada@example.com",
    "ssh://git@example.com:2222/a and git@example.com:team/a.git",
    "write https://HOST/PATH, http://HOST:PORT or USER@HOST:PATH",
    "oci://example.com:5000/web@sha256:0123 docker-pullable://a-rather-long-image@sha256:0123",
    "example.com/web:1.0@sha256:0123 web:1.0@sha256:0123",
    "serviceAccount:sync@shop.iam.example.com: denied",
    "postgres://app:$(PASSWORD)@db https://${TOKEN}@example.com https://example.com?token=$(TOKEN)",
    "https://example.com/a?ref=main&secretName=web&tokenFile=a",
    "/applications?key=web",
    "https://example.com/get?key=checkout-v1&code=EUR&bypass=true",
    "proxy_pass http://$host:$port; # owner ops@example.com",
    "http://web:8080/users/ada@example.com postgres://db:5432/app?user=ada@db",
    "user:ada@example.com:admin",
    "send `Authorization: Bearer TOKEN`; authorization: token expired",
    "Basic authentication, a bearer token and the token 0123456789abcdef",
    "Deployment shop/glpat-exporter-0123456789-abcdef",
    "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----",
    "it must start with -----BEGIN OPENSSH PRIVATE KEY----- and have no passphrase",
    COMMIT,
];

fn plain(sample: &str) -> String {
    sample.replace(['«', '»'], "")
}

fn shown(sample: &str) -> String {
    let (before, rest) = sample.split_once('«').unwrap();
    format!("{before}{HIDDEN}{}", rest.split_once('»').unwrap().1)
}

fn secret(name: &str, entries: &[(&str, &str)]) -> Object {
    let data = Value::from_iter(
        entries
            .iter()
            .map(|(key, value)| (*key, BASE64_STANDARD.encode(value))),
    );
    Object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}))
}

fn stored(spec: &Value) -> Value {
    let mut copy = spec.clone();
    Redactor::default().status(&mut copy);
    copy
}

#[test]
fn a_credential_is_found_by_pattern_and_the_rest_is_unchanged() {
    let redactor = Redactor::default();
    for sample in CREDENTIALS {
        assert_eq!(redactor.text(&plain(sample)), shown(sample));
    }
    for prefix in [
        "ghp_",
        "github_pat_",
        "glpat-",
        "xoxb-",
        "ya29.",
        "tdm1.id.",
        "tds1.1.",
        "tdc1.1.",
        "eyJh.eyJz.",
    ] {
        assert_eq!(
            redactor.text(&format!(r"got\n{prefix}{RANDOM}.")),
            format!(r"got\n{HIDDEN}.")
        );
    }
    for text in HARMLESS {
        assert_eq!(redactor.text(text), text);
    }
}

#[test]
fn a_field_name_enables_more_patterns() {
    let with = |login: &str, value: &str| {
        json!({
            "repoURL": format!("https://{login}@example.com/a"),
            "sourceRepos": [format!("{login}@example.com")],
            "Authorization": format!("token {value}"),
            "message": format!("422 over data[password:{value}]; see it"),
        })
    };
    assert_eq!(
        stored(&with("ci:123/marker", "marker-1")),
        with(HIDDEN, HIDDEN)
    );
}

#[test]
fn a_value_is_found_in_each_encoding_and_a_short_one_only_as_a_word() {
    let redactor = Redactor::default().with(Values::from_iter([
        "p@ss \"w0rd/é?>\n",
        "pin7",
        "abc",
        "true",
    ]));
    let encoded = ["", "a:", "ab:", "abc:"]
        .map(|user| BASE64_STANDARD.encode(format!("{user}p@ss \"w0rd/é?>")));
    let others = [
        "p@ss \"w0rd/é?>",
        r#"p@ss \"w0rd/é?>"#,
        "p%40ss%20%22w0rd%2F%C3%A9%3F%3E",
        "pin7",
    ];
    for encoding in encoded.iter().map(String::as_str).chain(others) {
        assert_eq!(
            redactor.text(&format!("bad ({encoding})")),
            format!("bad ({HIDDEN})")
        );
    }
    assert_eq!(
        redactor.text("spin7 pin77 abc true"),
        "spin7 pin77 abc true"
    );
}

#[test]
fn json_and_html_stay_well_formed_and_in_order() {
    let with = |login: &str| {
        let applied =
            json!({"spec": {"repoURL": format!("https://{login}@example.com")}}).to_string();
        format!(
            r#"{{"z": 1.50, "manifest": {}, "a": "\u0041"}}"#,
            json!(json!({"applied": applied}).to_string())
        )
    };
    assert_eq!(
        Redactor::default().json(&with("ci:1/\"marker")),
        with(HIDDEN)
    );
    let with = |value: &str, token: &str| {
        let url = format!("https://{value}@example.com?a=1&amp;token={token} &lt;");
        format!(r#"<a href="http://web:http">ada@example.com</a><p title="{url}">{url}</p>"#)
    };
    assert_eq!(
        Redactor::default().html(&with("ci:a&amp;b", "marker")),
        with(HIDDEN, HIDDEN)
    );
}

#[test]
fn a_password_can_only_change_the_message_of_a_status() {
    for password in ["OutOfSync", COMMIT, "payments-frontend"] {
        let with = |quoted: &str| {
            let message = format!("at {quoted}");
            json!({"status": password, "revision": password, "message": message})
        };
        let spec = json!({"repoURL": format!("https://ci:{password}@example.com")});
        let mut status = with(password);
        Redactor::default()
            .with(Values::in_spec(&spec))
            .status(&mut status);
        assert_eq!(status, with(HIDDEN));
    }
}

#[test]
fn a_tenant_can_neither_corrupt_others_output_nor_test_a_guess() {
    let mut known = Known::default();
    let config = json!({"bearerToken": RANDOM}).to_string();
    known.record_change(
        None,
        Some(&secret(
            "edge",
            &[("config", &config), ("name", "Edge-cluster-0123456789")],
        )),
    );
    known.record_change(
        None,
        Some(&secret(
            "shared",
            &[("password", "Summer2031"), ("url", "https://example.com")],
        )),
    );
    known.record_change(
        None,
        Some(&secret("a", &[("project", "shop"), ("password", COMMIT)])),
    );
    known.record_change(
        None,
        Some(&secret(
            "b",
            &[("project", "shop"), ("password", "OutOfSync")],
        )),
    );
    let text = |words: [&str; 3]| {
        format!(
            "{} OutOfSync Edge-cluster-0123456789 https://example.com",
            words.join(" ")
        )
    };
    let all = text([RANDOM, "Summer2031", COMMIT]);
    assert_eq!(
        known.for_project("bank").text(&all),
        text([HIDDEN, "Summer2031", COMMIT])
    );
    assert_eq!(
        known.for_project("shop").text(&all),
        text([HIDDEN, "Summer2031", HIDDEN])
    );
    assert_eq!(known.for_log().text(&all), text([HIDDEN, HIDDEN, COMMIT]));
    assert_eq!(known.for_project("bank").text(&RANDOM[..22]), &RANDOM[..22]);
}

#[test]
fn what_is_remembered_is_bounded() {
    let mut known = Known::default();
    let mut last = None;
    for version in 0..3 {
        let next = secret("a", &[("token", &format!("{RANDOM}{version}"))]);
        known.record_change(last.replace(next.clone()).as_ref(), Some(&next));
    }
    assert_eq!(
        known
            .for_log()
            .text(&format!("{RANDOM}0 {RANDOM}1 {RANDOM}2")),
        format!("{RANDOM}0 {HIDDEN} {HIDDEN}")
    );
    known.record_change(last.as_ref(), None);
    assert_eq!(
        known.for_log().text(&format!("{RANDOM}2")),
        format!("{RANDOM}2")
    );

    let app = |number: usize| Owner::App(number.to_string());
    for number in 0..100 {
        known.record_lookup(
            &app(number / 5),
            "shop",
            vec![format!("{number}{}", "x".repeat(1 << 20))],
        );
    }
    assert!(known.copied_bytes() <= 32 << 20 && known.copied_by(&app(0)).is_none());
    known.record_lookup(&app(0), "shop", vec!["marker".into()]);
    assert_eq!(
        known.copied_by(&app(0)).unwrap().hide("a marker"),
        format!("a {HIDDEN}")
    );
}

#[test]
fn an_earlier_copy_only_gets_the_current_credential_of_the_same_location() {
    let url = |login: &str, host: &str| json!({"repoURL": format!("https://{login}{host}/a")});
    let file =
        |query: &str| json!({"helm": {"valueFiles": [format!("https://example.com/v?{query}")]}});
    let values =
        |text: &str| json!({"helm": {"values": text.replace('$', &format!("ghp_{RANDOM}"))}});
    let parameter = |name: &str| {
        let value = format!("ghp_{RANDOM}");
        json!({"helm": {"parameters": [{"name": name, "value": value}]}})
    };
    for (old, now, expected) in [
        (
            url("a:old@", "x.io"),
            url("a:new@", "x.io"),
            Ok(url("a:new@", "x.io")),
        ),
        (url("a:old@", "x.io"), url("", "x.io"), Ok(url("", "x.io"))),
        (
            url("a:old@", "x.io"),
            url("a:new@", "y.io"),
            Ok(url("", "x.io")),
        ),
        (url("", "x.io"), url("a:new@", "x.io"), Ok(url("", "x.io"))),
        (file("token=old"), file("token=new"), Ok(file("token=new"))),
        (file("token=old"), file("other=1"), Err("valueFiles")),
        (
            values("v: 1\ndb: pg://a:old@db"),
            values("db: pg://a:new@db\nv: 2"),
            Ok(values("v: 1\ndb: pg://a:new@db")),
        ),
        (
            values("a:\n  v: 1\n  key: $"),
            values("a:\n  v: 2\n  key: $"),
            Ok(values("a:\n  v: 1\n  key: $")),
        ),
        (
            values("a:\n  key: $"),
            values("b:\n  key: $"),
            Err("values"),
        ),
        (
            values("v: 1\nmask: '********'"),
            values("mask: '********'"),
            Ok(values("v: 1\nmask: '********'")),
        ),
        (parameter("a"), parameter("b"), Err("value of a")),
    ] {
        let mut copy = stored(&json!({"source": old}));
        let lost = restore(&mut copy, &json!({"sources": [now]}));
        let outcome = lost
            .first()
            .map_or(Ok(copy["source"].take()), |field| Err(field.as_str()));
        assert_eq!(outcome, expected, "{old} and {now}");
    }
}

#[test]
fn redaction_of_any_mix_of_texts_is_idempotent_and_reversible() {
    let mut random = fastrand::Rng::with_seed(8);
    let redactor = Redactor::default();
    // The last sample is a truncated key, whose redaction would include the lines after it.
    let samples = [&CREDENTIALS[..CREDENTIALS.len() - 1], &HARMLESS[..]].concat();
    for _ in 0..500 {
        let lines = (0..random.usize(1..6)).map(|_| plain(samples[random.usize(..samples.len())]));
        let text = Vec::from_iter(lines).join("\n");
        let marker = format!("marker{}", random.u8(..));
        let spec = json!({"values": text.replace("marker", &marker)});
        let mut copy = stored(&spec);
        assert!(!copy.to_string().contains("rker"), "{copy}");
        assert_eq!(stored(&copy), copy);
        assert!(
            serde_json::from_str::<Value>(&redactor.json(&spec.to_string()))
                .is_ok_and(|shown| shown == copy)
        );
        assert_eq!((restore(&mut copy, &spec), &copy), (Vec::new(), &spec));
    }
}

#[test]
fn no_text_makes_it_panic_or_break_json() {
    #[rustfmt::skip]
    let pieces = [
        "https", "://", "a", "é", "@", ":", "/", "?", "token=", "&", "\\", "\"", " ", "\n",
        "Bearer ", "%", "[", "]", "1", "-----BEGIN PRIVATE KEY-----", "-----END ", HIDDEN, RANDOM,
        "ghp_", " data[", "<", "&amp;", "{", "ééééé",
    ];
    let mut random = fastrand::Rng::with_seed(8);
    let redactor = Redactor::default().with(Values::from_iter([RANDOM, "ééééé"]));
    for _ in 0..5000 {
        let text: String = (0..random.usize(..12))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        let spec = json!({"message": text, "repoURL": text, "values": text});
        let json = redactor.json(&spec.to_string()).into_owned();
        assert!(
            serde_json::from_str::<Value>(&json).is_ok() && !json.contains(RANDOM),
            "{text:?}"
        );
        assert_eq!(
            redactor.html(&text).matches('<').count(),
            text.matches('<').count(),
            "{text:?}"
        );
        redactor.json(&text);
        Values::in_spec(&spec).hide(&text);
        restore(&mut stored(&spec), &spec);
    }
}

/// Work that grew with the square of the length would take minutes here.
#[test]
fn a_long_and_repetitive_text_is_redacted_to_its_end() {
    let redactor = Redactor::default().with(Values::from_iter([RANDOM]));
    let encoded = BASE64_STANDARD.encode(&RANDOM[..21]);
    for piece in [
        "a://b:c",
        "a:b@",
        "-----BEGIN PRIVATE KEY-----",
        "Bearer ",
        "?token=",
        " data[",
        &encoded,
    ] {
        let text = format!("x://{}\n\n({RANDOM})", piece.repeat(200_000 / piece.len()));
        assert!(
            !redactor.field("message", &text).contains(RANDOM),
            "{piece}"
        );
    }
}
