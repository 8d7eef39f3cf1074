//! Values inside longer texts, from one version of a Secret's key to the next.

mod edits;
mod lists;

use std::collections::BTreeMap;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use fastrand::Rng;
use serde_json::json;
use tandem_manifest::{Digest, Object};

use crate::{
    generated::{
        keep::{AmbiguousText, Versions, keep},
        lists::ListChanges,
    },
    target::Generated,
};

/// Makes a random value, as a first render or a comparison render does.
type Generator = fn(&mut Rng, bool) -> String;
/// Makes a text from a source of random values by name.
type Template<'a> = &'a dyn Fn(&mut dyn FnMut(&str) -> String) -> String;

fn alphanumeric(random: &mut Rng, _: bool) -> String {
    (0..16).map(|_| random.alphanumeric()).collect()
}

fn ascii(random: &mut Rng, is_comparison: bool) -> String {
    if is_comparison {
        alphanumeric(random, true)
    } else {
        (0..16).map(|_| random.char(' '..='~')).collect()
    }
}

fn bytes(random: &mut Rng, is_comparison: bool) -> String {
    let byte = |_| {
        if is_comparison {
            random.alphanumeric() as u8
        } else {
            random.u8(..)
        }
    };
    BASE64_STANDARD.encode((0..32).map(byte).collect::<Vec<_>>())
}

fn uuid(random: &mut Rng, _: bool) -> String {
    [8, 4, 4, 4, 12]
        .map(|length| (0..length).map(|_| random.digit(16)).collect::<String>())
        .join("-")
}

/// A private key in base64. Its length varies, and so does the padding inside and outside.
fn padded(random: &mut Rng, _: bool) -> String {
    let body = BASE64_STANDARD.encode(
        (0..random.usize(29..35))
            .map(|_| random.u8(..))
            .collect::<Vec<_>>(),
    );
    BASE64_STANDARD.encode(format!("-----BEGIN KEY-----\n{body}\n-----END KEY-----\n"))
}

/// Two renders often have the same minute or second.
fn timestamp(random: &mut Rng, is_comparison: bool) -> String {
    let date = if is_comparison {
        "2028-02-04T13"
    } else {
        "2026-12-31T12"
    };
    format!("{date}:0{}:0{}Z", random.u8(..2), random.u8(..2))
}

const GENERATORS: [Generator; 4] = [alphanumeric, ascii, bytes, uuid];

/// One key of a Secret, through several syncs.
struct Key {
    random: Rng,
    generator: Generator,
    live: Option<Object>,
    applied: Option<(Object, Option<Generated>)>,
    /// The value that each name had in the first render that used it.
    first_values: BTreeMap<String, String>,
    lists: ListChanges,
}

impl Key {
    fn new(seed: u64, generator: Generator) -> Self {
        Self {
            random: Rng::with_seed(seed),
            generator,
            live: None,
            applied: None,
            first_values: BTreeMap::new(),
            lists: ListChanges::default(),
        }
    }

    fn render(&mut self, template: Template, is_comparison: bool) -> Object {
        let mut values = BTreeMap::new();
        let text = template(&mut |name| {
            values
                .entry(name.to_owned())
                .or_insert_with(|| (self.generator)(&mut self.random, is_comparison))
                .clone()
        });
        if !is_comparison {
            values.append(&mut self.first_values);
            self.first_values = values;
        }
        let data = json!({"key": BASE64_STANDARD.encode(text)});
        Object(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": data}),
        )
    }

    fn sync(&mut self, template: Template) -> Result<String, AmbiguousText> {
        let versions = Versions {
            is_checksummed: false,
            is_left_out: false,
            first: self.render(template, false),
            second: self.render(template, true),
            third: None,
            live: self.live.clone(),
            earlier: self.applied.iter().cloned().collect(),
        };
        let (object, record) = keep(&[versions], &self.lists, Digest::of(&self.random.u64(..)))?
            .objects
            .remove(0);
        let text =
            String::from_utf8(BASE64_STANDARD.decode(object.text("/data/key")).unwrap()).unwrap();
        self.live = Some(object.clone());
        self.applied = Some((object, Some(record)));
        Ok(text)
    }

    /// Syncs, and requires that each name still has its first value.
    #[track_caller]
    fn expect_kept(&mut self, template: Template) {
        let text = self
            .sync(template)
            .unwrap_or_else(|_| panic!("refused: {}", template(&mut |name| name.into())));
        assert_eq!(text, template(&mut |name| self.first_values[name].clone()));
    }
}

fn quoted(value: &str) -> String {
    json!(value).to_string()
}

fn in_url(value: &str) -> String {
    url::form_urlencoded::byte_serialize(value.as_bytes()).collect()
}

/// `HOST` is from Git. Each of `#`, `%` and `^` is a value of its own: as it is, escaped for a URL,
/// and quoted.
fn fill(template: &str, host: &str, value: &mut dyn FnMut(&str) -> String) -> String {
    let mut count = 0;
    let mut next = || {
        count += 1;
        value(&count.to_string())
    };
    let piece = |character| match character {
        '#' => next(),
        '%' => in_url(&next()),
        '^' => quoted(&next()),
        other => other.into(),
    };
    template.replace("HOST", host).chars().map(piece).collect()
}

#[test]
fn any_value_survives_a_change_beside_it_and_a_takeover() {
    for template in [
        "user=app;password=#;host=HOST",
        "user=#;host=HOST;key=#",
        "pg://u:%@HOST/db",
        "https://HOST/?token=%",
        r#"{"host":"HOST","key":^,"password":^}"#,
        r#"{"host":"HOST","key":^,"z":"fixed"}"#,
        "host: HOST\nkey: ^\npassword: ^\n",
        "[db]\nhost = HOST\npassword = #\n[cache]\npassword = #\n",
    ] {
        for (seed, generator) in (0..100).zip(GENERATORS.into_iter().cycle()) {
            let mut key = Key::new(seed, generator);
            for host in ["one", "one", "second", "u2"] {
                key.expect_kept(&|value| fill(template, host, value));
            }
            // With no inventory: first of the same text, and then of one that Git has changed
            // meanwhile.
            for host in ["u2", "third"] {
                key.applied = None;
                key.expect_kept(&|value| fill(template, host, value));
            }
        }
    }
}

#[test]
fn what_two_renders_of_a_value_share_by_chance_is_part_of_it() {
    let files = [
        "ca: #\nserver: HOST\nkey: #\n",
        r#"{"ca":^,"server":"HOST","key":^}"#,
    ];
    let dated = ["#", "made #\nserver: HOST\n"];
    for (generator, templates) in [(padded as Generator, files), (timestamp, dated)] {
        for (seed, template) in (0..60).zip(templates.into_iter().cycle()) {
            let mut key = Key::new(seed, generator);
            for host in ["one", "one", "two", "three"] {
                key.expect_kept(&|value| fill(template, host, value));
            }
        }
    }
}

#[test]
fn each_copy_of_a_value_keeps_its_own_escapes() {
    // Most renders have no escape, and so the same text in each copy.
    let sometimes_escaped: Generator = |random, is_comparison| {
        let mut value = alphanumeric(random, is_comparison);
        if !is_comparison && random.u8(..3) == 0 {
            value.replace_range(15.., "\\");
        }
        value
    };
    for seed in 0..30 {
        let mut key = Key::new(seed, sometimes_escaped);
        for host in ["one", "two", "three"] {
            key.expect_kept(&|value| {
                let password = value("password");
                format!(
                    "plain={password}\njson={}\nurl=pg://u:{}@{host}",
                    quoted(&password),
                    in_url(&password)
                )
            });
        }
    }
}

#[test]
fn a_short_part_from_git_follows_git() {
    for (seed, generator) in (0..40).zip(GENERATORS.into_iter().cycle()) {
        let mut key = Key::new(seed, generator);
        for user in ["u1", "u2", "x"] {
            key.expect_kept(&|value| fill("HOST:#", user, value));
        }
    }
}
