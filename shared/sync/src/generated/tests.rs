//! Each chart is a function from its random values to its objects.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tandem_manifest::{Digest, Object};

use super::{
    GitValues,
    keep::{AmbiguousText, Versions, keep},
    lists::ListChanges,
    own::restore_keys,
};
use crate::target::Generated;

/// Returns a render's random value of a name.
type Random<'a> = &'a dyn Fn(&str) -> String;
type Chart<'a> = &'a dyn Fn(Random) -> Vec<Value>;

#[derive(Default)]
struct World {
    live: Vec<Object>,
    applied: Vec<(Object, Option<Generated>)>,
    renders: u32,
    /// Whether the last sync wrote a new persistent value.
    had_new_secret: bool,
}

impl World {
    fn render(&mut self, chart: Chart) -> Vec<Object> {
        self.run(chart, false)
    }

    /// The name `bcrypt INPUT` stands for a salted hash.
    fn run(&mut self, chart: Chart, is_comparison: bool) -> Vec<Object> {
        self.renders += 1;
        let random = |name: &str| {
            let digest = Digest::of(&(name, self.renders)).to_string();
            match name.strip_prefix("bcrypt ") {
                Some(input) if is_comparison => input.into(),
                Some(_) => format!("$2a$10${}./{}", &digest[..25], &digest[..26]),
                None => format!("R{digest}"),
            }
        };
        chart(&random).into_iter().map(Object).collect()
    }

    /// Resolves and applies a chart whose files and values `inputs` stands for.
    fn sync(&mut self, inputs: u32, chart: Chart) {
        self.try_sync(inputs, chart).unwrap();
    }

    fn try_sync(&mut self, inputs: u32, chart: Chart) -> Result<(), AmbiguousText> {
        let firsts = self.render(chart);
        let seconds = self.run(chart, true);
        let thirds = self.run(chart, true);
        let versions =
            firsts
                .into_iter()
                .zip(seconds)
                .zip(thirds)
                .map(|((first, second), third)| Versions {
                    live: self
                        .live
                        .iter()
                        .find(|live| live.id() == first.id())
                        .cloned(),
                    earlier: self
                        .applied
                        .iter()
                        .filter(|(applied, _)| applied.id() == first.id())
                        .cloned()
                        .collect(),
                    third: Some(third),
                    is_checksummed: first.kind() == "ConfigMap",
                    is_left_out: false,
                    first,
                    second,
                });
        let kept = keep(
            &versions.collect::<Vec<_>>(),
            &ListChanges::default(),
            Digest::of(&inputs),
        )?;
        self.had_new_secret = kept.has_new_secret;
        let kept = kept.objects;
        self.live = kept.iter().map(|(object, _)| object.clone()).collect();
        self.applied = kept
            .into_iter()
            .map(|(object, record)| {
                (
                    object,
                    Some(record).filter(|record| !record.places.is_empty()),
                )
            })
            .collect();
        Ok(())
    }

    fn text(&self, name: &str, pointer: &str) -> String {
        self.live
            .iter()
            .find(|live| live.name() == name)
            .unwrap()
            .text(pointer)
            .into()
    }

    fn secret(&self, name: &str, key: &str) -> String {
        String::from_utf8(
            BASE64_STANDARD
                .decode(self.text(name, &format!("/data/{key}")))
                .unwrap(),
        )
        .unwrap()
    }
}

fn secret(name: &str, values: &[(&str, &str)]) -> Value {
    let data: Value = values
        .iter()
        .map(|(key, value)| (*key, BASE64_STANDARD.encode(value)))
        .collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})
}

fn other(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "example.com/v1",
        "kind": "Other",
        "metadata": {"name": name},
        "spec": spec,
    })
}

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn sha256(text: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
}

fn pem(body: &str) -> String {
    format!("-----BEGIN CERTIFICATE-----\nMIIC{body}\n-----END CERTIFICATE-----\n")
}

fn database(random: Random, password: Option<&str>, host: &str) -> Vec<Value> {
    let password = password.map_or_else(|| random("password"), String::from);
    let url = format!("pg://app:{password}@{host}/app");
    let checksum = Digest::of(&(
        host,
        if password.starts_with('R') {
            random("again")
        } else {
            password.clone()
        },
    ));
    vec![
        secret("db", &[("password", &password), ("url", &url)]),
        other(
            "pod",
            json!({"secret": "db", "checksum": checksum, "roll": random("roll")}),
        ),
    ]
}

#[test]
fn each_kind_of_value_changes_only_for_its_own_reason() {
    let mut world = World::default();
    let state = |world: &World| {
        [
            world.secret("db", "password"),
            world.text("pod", "/spec/checksum"),
            world.text("pod", "/spec/roll"),
        ]
    };
    world.sync(1, &|random| database(random, None, "db1"));
    for (what, inputs, password, host, expected) in [
        ("a restart", 1, None, "db1", [false, false, false]),
        ("another value", 2, None, "db1", [false, false, true]),
        (
            "another part of the Secret",
            3,
            None,
            "db2",
            [false, true, true],
        ),
        (
            "Git sets the password",
            4,
            Some("from git!"),
            "db2",
            [true, true, true],
        ),
        ("Git stops setting it", 5, None, "db2", [false, false, true]),
        ("a rollback", 1, None, "db1", [false, true, true]),
    ] {
        let before = state(&world);
        world.sync(inputs, &|random| database(random, password, host));
        let after = state(&world);
        assert_eq!(
            [0, 1, 2].map(|index| before[index] != after[index]),
            expected,
            "{what}"
        );
        assert_eq!(
            world.secret("db", "url"),
            format!("pg://app:{}@{host}/app", after[0]),
            "{what}"
        );
    }
}

#[test]
fn what_is_live_or_else_was_applied_stays_exactly() {
    let chart: Chart = &|random| database(random, None, "db1");
    let mut world = World::default();
    world.live = world.render(chart);
    let deployed = world.live.clone();
    world.sync(1, chart);
    assert!(world.live == deployed, "a takeover");
    world.live.clear();
    world.sync(1, chart);
    assert!(world.live == deployed, "after a deletion");
    world.live[0] = Object(secret("db", &[("password", "restored")]));
    world.sync(2, chart);
    assert_eq!(world.secret("db", "password"), "restored");
}

#[test]
fn a_new_place_gets_the_value_that_an_old_one_has() {
    let mut world = World::default();
    world.sync(1, &|random| {
        vec![secret(
            "old",
            &[("conf", &format!("port: 1\npass: {}\n", random("p")))],
        )]
    });
    let password = world.secret("old", "conf").lines().nth(1).unwrap()["pass: ".len()..].to_owned();
    world.sync(2, &|random| {
        let password = random("p");
        let encoded = BASE64_STANDARD.encode(random("p"));
        vec![
            secret(
                "new",
                &[
                    ("password", &password),
                    ("glued", &format!("x{password}y")),
                    ("token", &random("t")),
                ],
            ),
            secret(
                "old",
                &[(
                    "conf",
                    &format!("port: 2\npass: {password}\ntoken: {}\n", random("t")),
                )],
            ),
            other(
                "pod",
                json!({"args": [format!("--password={password}"), encoded]}),
            ),
        ]
    });
    let token = world.secret("new", "token");
    assert_eq!(
        world.secret("old", "conf"),
        format!("port: 2\npass: {password}\ntoken: {token}\n")
    );
    assert_eq!(
        [
            world.secret("new", "password"),
            world.secret("new", "glued")
        ],
        [&*password, &format!("x{password}y")]
    );
    assert_eq!(
        world.live[2].0["spec"]["args"],
        json!([
            format!("--password={password}"),
            BASE64_STANDARD.encode(password)
        ])
    );
}

#[test]
fn a_new_users_key_never_gets_the_password_or_the_hash_of_the_one_before() {
    for hash in ["", "bcrypt "] {
        let chart = |random: Random, user: &str| {
            let password = random(user);
            let copy = if hash.is_empty() {
                password.clone()
            } else {
                random(&format!("{hash}{password}"))
            };
            vec![secret(
                "users",
                &[(user, &password), ("all", &format!("{user}:{copy}"))],
            )]
        };
        let mut world = World::default();
        world.sync(1, &|random| chart(random, "carol"));
        assert_eq!(
            world
                .try_sync(2, &|random| chart(random, "dave"))
                .unwrap_err()
                .pointer,
            "/data/all"
        );
    }
}

#[test]
fn a_ca_bundle_is_kept_or_renewed_with_its_secret() {
    let chart = |random: Random, webhooks: &[&str]| {
        let ca = pem(&random("ca"));
        let bundle = BASE64_STANDARD.encode(pem(&random("ca")));
        let webhooks: Vec<_> = webhooks
            .iter()
            .map(|name| json!({"name": name, "caBundle": bundle}))
            .collect();
        let copy = format!("ca: |\n  {}", ca.replace('\n', "\n  "));
        vec![
            secret("tls", &[("tls.crt", &pem(&random("leaf")))]),
            other("hooks", json!({"webhooks": webhooks})),
            other("copy", json!({"plain": ca, "indented": copy})),
        ]
    };
    let mut world = World::default();
    world.sync(1, &|random| chart(random, &["b"]));
    let before = world.live.clone();
    let bundle = world.text("hooks", "/spec/webhooks/0/caBundle");
    world.sync(2, &|random| chart(random, &["a", "b"]));
    assert!(world.live[0] == before[0] && world.live[2] == before[2]);
    assert_eq!(
        [0, 1].map(|index| world.text("hooks", &format!("/spec/webhooks/{index}/caBundle"))),
        [&*bundle; 2]
    );

    world.live.remove(0);
    world.applied.clear();
    world.sync(2, &|random| chart(random, &["a", "b"]));
    assert_ne!(
        world.text("hooks", "/spec/webhooks/0/caBundle"),
        bundle,
        "the new certificate has a new CA"
    );
}

#[test]
fn bytes_numbers_and_a_password_of_another_form_are_kept_whole() {
    let mut world = World::default();
    let chart: Chart = &|random| {
        let mut keys = secret("keys", &[("token", &format!("token-{}", random("t")))]);
        keys["data"]["key"] = BASE64_STANDARD
            .encode([b"\xff", random("k").as_bytes()].concat())
            .into();
        vec![
            keys,
            other(
                "service",
                json!({"port": random("n").bytes().map(u64::from).sum::<u64>()}),
            ),
        ]
    };
    world.live = world.render(chart);
    world.live[0].0["data"]["token"] = BASE64_STANDARD.encode("hunter2").into();
    let deployed = world.live.clone();
    world.sync(1, chart);
    assert!(world.live == deployed);
}

#[test]
fn a_digest_matches_the_kept_password_and_rolls_nothing() {
    let chart = |random: Random, user: &str| {
        let digest = sha256(&random("p"));
        let data = json!({
            "whole": format!("<sha>{digest}</sha>"),
            "short": format!("{user} has {}", &digest[..40]),
        });
        vec![
            secret("db", &[("password", &random("p"))]),
            config_map("users", data),
            other(
                "pod",
                json!({"uses": ["db", "users"], "checksum": sha256(&random("all"))}),
            ),
        ]
    };
    let mut world = World::default();
    world.sync(1, &|random| chart(random, "ada"));
    let deployed = world.live.clone();
    for (what, inputs) in [("a restart", 1), ("another value", 2), ("a takeover", 2)] {
        if what == "a takeover" {
            world.applied.clear();
        }
        world.sync(inputs, &|random| chart(random, "ada"));
        assert!(world.live == deployed, "{what}");
    }
    world.sync(3, &|random| chart(random, "bob"));
    assert!(world.live[0] == deployed[0] && world.live[2] != deployed[2]);
    assert_eq!(
        world.text("users", "/data/whole"),
        format!("<sha>{}</sha>", sha256(&world.secret("db", "password")))
    );
}

#[test]
fn a_password_inside_a_base64_word_stays_and_the_rest_follows_git() {
    let texts = |user: &str, password: &str, token: &str| {
        let auth = |password: &str| BASE64_STANDARD.encode(format!("{user}:{password}"));
        let docker = format!(
            r#"{{"username":"{user}","password":"{token}","auth":"{}"}}"#,
            auth(token)
        );
        [format!("Basic {}", auth(password)), auth(password), docker]
    };
    let chart = |random: Random, user: &str| {
        let [header, auth, docker] = texts(user, &random("p"), &random("t"));
        vec![
            secret("db", &[("password", &random("p"))]),
            secret(
                "client",
                &[("header", &header), ("auth", &auth), ("docker", &docker)],
            ),
            other("pod", json!({"header": header})),
        ]
    };
    let mut world = World::default();
    world.sync(0, &|random| chart(random, "root"));
    let password = world.secret("db", "password");
    let docker: Value = serde_json::from_str(&world.secret("client", "docker")).unwrap();
    for (inputs, user) in [(0, "root"), (1, "root"), (2, "bob"), (3, "a-longer-name")] {
        world.sync(inputs, &|random| chart(random, user));
        let expected = texts(user, &password, docker["password"].as_str().unwrap());
        assert_eq!(
            ["header", "auth", "docker"].map(|key| world.secret("client", key)),
            expected
        );
        assert_eq!(world.text("pod", "/spec/header"), expected[0]);
        assert!(!world.had_new_secret);
    }
}

#[test]
fn each_part_beside_a_salted_hash_changes_for_its_own_reason() {
    for template in [
        "admin: <git>\nsession: <key>\nguest: <random>\n",
        "admin <git> session <key>\nguest <random>",
    ] {
        let chart = |random: Random, password: &str| {
            let text = template
                .replace("<git>", &random(&format!("bcrypt {password}")))
                .replace("<key>", &random("key"))
                .replace("<random>", &random(&format!("bcrypt {}", random("guest"))));
            vec![secret("mixed", &[("config", &text)])]
        };
        let mut world = World::default();
        let words = |world: &World| -> Vec<String> {
            world
                .secret("mixed", "config")
                .split_whitespace()
                .map(Into::into)
                .collect()
        };
        world.live = world.render(&|random| chart(random, "one"));
        for (inputs, password, is_hash_new) in [
            (1, "one", false),
            (2, "one", false),
            (3, "t w o", true),
            (3, "t w o", false),
        ] {
            let before = words(&world);
            world.sync(inputs, &|random| chart(random, password));
            let after = words(&world);
            assert_eq!(
                [1, 3, 5].map(|index| before[index] != after[index]),
                [is_hash_new, false, false],
                "{inputs}"
            );
            assert!(after[1].starts_with("$2a$10$"));
        }
    }
}

#[test]
fn a_hash_that_git_set_is_replaced_but_one_that_is_taken_over_stays() {
    let literal = format!("ada:$2a$10${}", "x".repeat(53));
    for is_takeover in [false, true] {
        let mut world = World::default();
        world.sync(1, &|_| vec![secret("login", &[("auth", &literal)])]);
        if is_takeover {
            world.applied.clear();
        }
        world.sync(2, &|random| {
            vec![secret(
                "login",
                &[("auth", &format!("ada:{}", random("bcrypt pin")))],
            )]
        });
        assert_eq!(world.secret("login", "auth") == literal, is_takeover);
    }
}

#[test]
fn a_secret_value_is_new_only_if_none_existed() {
    let mut world = World::default();
    for (text, is_new) in [
        ("one: #", true),
        ("one: #", false),
        ("one: #\ntwo: ^", true),
        ("two: ^\none: #", false),
    ] {
        world.sync(1, &|random| {
            vec![secret(
                "a",
                &[(
                    "key",
                    &text.replace('#', &random("1")).replace('^', &random("2")),
                )],
            )]
        });
        assert_eq!(world.had_new_secret, is_new, "{text}");
    }
}

#[test]
fn git_sets_only_what_two_renders_agree_on_and_nothing_empty() {
    let render = |random: &str| {
        [Object(secret(
            "db",
            &[("git", "new"), ("random", random), ("empty", "")],
        ))]
        .into_iter()
    };
    let from_git = GitValues::common_to(render("a"), render("b"));
    let mut live = Object(secret(
        "db",
        &[("git", "old"), ("random", "old"), ("empty", "old")],
    ));
    assert!(from_git.contradict(&live));
    from_git.replace_in(&mut live);
    assert_eq!(
        live.0,
        secret("db", &[("git", "new"), ("random", "old"), ("empty", "old")])
    );
    assert!(!from_git.contradict(&live));
}

#[test]
fn a_key_that_is_rendered_only_for_a_new_secret_stays() {
    let db = |values: &[(&str, &str)]| Object(secret("db", values));
    let third = db(&[
        ("live", "r"),
        ("applied", "r"),
        ("git", "new"),
        ("never", "r"),
    ]);
    let from_git = GitValues::common_to(
        [third.clone()].into_iter(),
        [db(&[("git", "new")])].into_iter(),
    );
    let mut versions = Versions {
        is_checksummed: false,
        is_left_out: false,
        first: db(&[]),
        second: db(&[]),
        third: Some(third),
        live: Some(db(&[("live", "1"), ("git", "old"), ("dropped", "2")])),
        earlier: vec![(db(&[("live", "0"), ("applied", "3")]), None)],
    };
    restore_keys(&mut versions, &from_git);
    let resolved = keep(&[versions], &ListChanges::default(), Digest::of(&1)).unwrap();
    assert_eq!(
        resolved.objects[0].0.0,
        db(&[("live", "1"), ("applied", "3"), ("git", "new")]).0
    );
}
