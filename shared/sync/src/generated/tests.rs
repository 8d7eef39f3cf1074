//! Each chart is a function from its random values to its objects.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tandem_manifest::{Digest, Object};

use super::keep::{Versions, keep};
use crate::target::Generated;

/// Gives a render's random value of a name.
type Random<'a> = &'a dyn Fn(&str) -> String;
type Chart<'a> = &'a dyn Fn(Random) -> Vec<Value>;

#[derive(Default)]
struct World {
    live: Vec<Object>,
    applied: Vec<(Object, Option<Generated>)>,
    renders: u32,
}

impl World {
    fn render(&mut self, chart: Chart) -> Vec<Object> {
        self.renders += 1;
        let random = |name: &str| format!("R{}", Digest::of(&(name, self.renders)));
        chart(&random).into_iter().map(Object).collect()
    }

    /// Settles and applies a chart whose files and values `inputs` stands for.
    fn sync(&mut self, inputs: u32, chart: Chart) {
        let (firsts, seconds, thirds) = (self.render(chart), self.render(chart), self.render(chart));
        let versions = firsts.into_iter().zip(seconds).zip(thirds).map(|((first, second), third)| Versions {
            live: self.live.iter().find(|live| live.id() == first.id()).cloned(),
            earlier: self.applied.iter().filter(|(applied, _)| applied.id() == first.id()).cloned().collect(),
            third: Some(third),
            is_checksummed: false,
            first,
            second,
        });
        let kept = keep(&versions.collect::<Vec<_>>(), Digest::of(&inputs));
        self.live = kept.iter().map(|(object, _)| object.clone()).collect();
        self.applied = kept.into_iter().map(|(object, record)| (object, Some(record))).collect();
    }

    fn text(&self, name: &str, pointer: &str) -> String {
        self.live.iter().find(|live| live.name() == name).unwrap().text(pointer).into()
    }

    fn secret(&self, name: &str, key: &str) -> String {
        String::from_utf8(BASE64_STANDARD.decode(self.text(name, &format!("/data/{key}"))).unwrap()).unwrap()
    }
}

fn secret(name: &str, values: &[(&str, &str)]) -> Value {
    let data: Value = values.iter().map(|(key, value)| (*key, BASE64_STANDARD.encode(value))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})
}

fn other(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Other", "metadata": {"name": name}, "spec": spec})
}

fn pem(body: &str) -> String {
    format!("-----BEGIN CERTIFICATE-----\nMIIC{body}\n-----END CERTIFICATE-----\n")
}

fn database(random: Random, password: Option<&str>, host: &str) -> Vec<Value> {
    let password = password.map_or_else(|| random("password"), String::from);
    let url = format!("pg://app:{password}@{host}/app");
    let checksum = Digest::of(&(host, if password.starts_with('R') { random("again") } else { password.clone() }));
    vec![
        secret("db", &[("password", &password), ("url", &url)]),
        other("pod", json!({"secret": "db", "checksum": checksum, "roll": random("roll")})),
    ]
}

#[test]
fn each_kind_of_value_changes_only_for_its_own_reason() {
    let mut world = World::default();
    let state = |world: &World| {
        [world.secret("db", "password"), world.text("pod", "/spec/checksum"), world.text("pod", "/spec/roll")]
    };
    world.sync(1, &|random| database(random, None, "db1"));
    for (what, inputs, password, host, expected) in [
        ("a restart", 1, None, "db1", [false, false, false]),
        ("another value", 2, None, "db1", [false, false, true]),
        ("another part of the Secret", 3, None, "db2", [false, true, true]),
        ("Git sets the password", 4, Some("from git!"), "db2", [true, true, true]),
        ("Git stops setting it", 5, None, "db2", [false, false, true]),
        ("a rollback", 1, None, "db1", [false, true, true]),
    ] {
        let before = state(&world);
        world.sync(inputs, &|random| database(random, password, host));
        let after = state(&world);
        assert_eq!([0, 1, 2].map(|index| before[index] != after[index]), expected, "{what}");
        assert_eq!(world.secret("db", "url"), format!("pg://app:{}@{host}/app", after[0]), "{what}");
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
    world.sync(1, &|random| vec![secret("old", &[("conf", &format!("port: 1\npass: {}\n", random("p")))])]);
    let password = world.secret("old", "conf").lines().nth(1).unwrap()["pass: ".len()..].to_owned();
    world.sync(2, &|random| {
        let (password, encoded) = (random("p"), BASE64_STANDARD.encode(random("p")));
        vec![
            secret("new", &[("password", &password), ("glued", &format!("x{password}y")), ("token", &random("t"))]),
            secret("old", &[("conf", &format!("port: 2\npass: {password}\ntoken: {}\n", random("t")))]),
            other("pod", json!({"args": [format!("--password={password}"), encoded]})),
        ]
    });
    let token = world.secret("new", "token");
    assert_eq!(world.secret("old", "conf"), format!("port: 2\npass: {password}\ntoken: {token}\n"));
    assert_eq!([world.secret("new", "password"), world.secret("new", "glued")], [&*password, &format!("x{password}y")]);
    assert_eq!(
        world.live[2].0["spec"]["args"],
        json!([format!("--password={password}"), BASE64_STANDARD.encode(password)])
    );
}

#[test]
fn a_ca_bundle_goes_with_its_secret() {
    let chart = |random: Random, webhooks: &[&str]| {
        let (ca, bundle) = (pem(&random("ca")), BASE64_STANDARD.encode(pem(&random("ca"))));
        let webhooks: Vec<_> = webhooks.iter().map(|name| json!({"name": name, "caBundle": bundle})).collect();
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
    assert_eq!([0, 1].map(|index| world.text("hooks", &format!("/spec/webhooks/{index}/caBundle"))), [&*bundle; 2]);

    world.live.remove(0);
    world.applied.clear();
    world.sync(2, &|random| chart(random, &["a", "b"]));
    assert_ne!(world.text("hooks", "/spec/webhooks/0/caBundle"), bundle, "the new certificate has a new CA");
}

#[test]
fn bytes_numbers_and_a_password_of_another_form_are_kept_whole() {
    let mut world = World::default();
    let chart: Chart = &|random| {
        let mut keys = secret("keys", &[("token", &format!("token-{}", random("t")))]);
        keys["data"]["key"] = BASE64_STANDARD.encode([b"\xff", random("k").as_bytes()].concat()).into();
        vec![keys, other("service", json!({"port": random("n").bytes().map(u64::from).sum::<u64>()}))]
    };
    world.live = world.render(chart);
    world.live[0].0["data"]["token"] = BASE64_STANDARD.encode("hunter2").into();
    let deployed = world.live.clone();
    world.sync(1, chart);
    assert!(world.live == deployed);
}
