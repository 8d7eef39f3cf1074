//! Values inside longer texts, from one version of a Secret's key to the next.

use std::collections::BTreeMap;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use fastrand::Rng;
use serde_json::json;
use tandem_manifest::{Digest, Object};

use super::{
    keep::{AmbiguousText, Versions, keep},
    kept::Kept,
    lists::Lists,
    locate,
    text::{Pair, Pattern},
};
use crate::target::Generated;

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
    lists: Lists,
}

impl Key {
    fn new(seed: u64, generator: Generator) -> Self {
        Self {
            random: Rng::with_seed(seed),
            generator,
            live: None,
            applied: None,
            first_values: BTreeMap::new(),
            lists: Lists::default(),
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
        (self.live, self.applied) = (Some(object.clone()), Some((object, Some(record))));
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

/// A list of users, as its beginning, each item, what lies between items, and its end.
/// `POSITION` counts the items.
const LISTS: [[&str; 4]; 22] = [
    ["", "username=HOST\npassword=#\n", "", ""],
    [
        "version=1\n",
        "password=#\nusername=HOST\n",
        "",
        "debug=on\n",
    ],
    [
        "",
        "machine HOST.example\nlogin HOST\npassword #\nport 1\n",
        "\n",
        "",
    ],
    ["", "name=HOST\naccess=#\nsecret=#\n", "", ""],
    [
        "",
        "USER_POSITION_NAME=HOST\nUSER_POSITION_PASSWORD=#\n",
        "",
        "",
    ],
    [
        "",
        "users[POSITION].name=HOST\nusers[POSITION].password=#\n",
        "",
        "",
    ],
    [
        "",
        "- name: HOST\n  url: redis://:%@redis-POSITION\n",
        "",
        "",
    ],
    ["", "user=HOST;password=%", ";", ""],
    [
        "",
        "<user>\n  <name>HOST</name>\n  <password>%</password>\n</user>\n",
        "",
        "",
    ],
    [
        "",
        "CREATE USER HOST;\nALTER USER HOST\n  WITH PASSWORD ^;\n",
        "",
        "",
    ],
    ["", "HOST=#\n", "", ""],
    ["", "user HOST on >#\n", "", ""],
    ["users:\n", "- name: HOST\n  password: ^\n", "", "port: 1\n"],
    ["users:\n", "  - password: ^\n    user: HOST\n", "", ""],
    ["", "- name: HOST\n  access: ^\n  secret: ^\n", "", ""],
    [
        "users:\n",
        "  HOST:\n    auth:\n      password: ^\n",
        "",
        "",
    ],
    ["", "[HOST]\npassword = #\n", "\n", ""],
    ["", "HOST:%", ",", ""],
    ["{", r#""HOST":^"#, ",", "}"],
    ["{", r#""HOST":{"password":^}"#, ",", "}"],
    [
        r#"{"users":["#,
        r#"{"password":^,"user":"HOST"}"#,
        ",",
        "]}",
    ],
    [
        "[\n",
        "  {\n    \"password\": ^,\n    \"user\": \"HOST\"\n  }",
        ",\n",
        "\n]",
    ],
];

fn list(
    [begin, item, between, end]: [&str; 4],
    users: &[&str],
    value: &mut dyn FnMut(&str) -> String,
) -> String {
    let items = users.iter().enumerate().map(|(position, user)| {
        fill(
            &item.replace("POSITION", &position.to_string()),
            user,
            &mut |number| value(&format!("{user} {number}")),
        )
    });
    format!("{begin}{}{end}", items.collect::<Vec<_>>().join(between))
}

#[test]
fn each_user_keeps_their_password_while_others_come_go_and_move() {
    for format in LISTS {
        for (seed, generator) in (0..12).zip(GENERATORS.into_iter().cycle()) {
            let mut key = Key::new(seed, generator);
            let mut random = Rng::with_seed(seed);
            let mut unused = vec![
                "al", "bob", "carol", "db-1", "db-2", "1001", "zoë", "svc.mail", "dave", "erin",
            ];
            random.shuffle(&mut unused);
            let mut users = Vec::from_iter(unused.pop());
            for _ in 0..12 {
                key.expect_kept(&|value| list(format, &users, value));
                match random.u8(..4) {
                    0 if users.len() > 1 => drop(users.remove(random.usize(..users.len()))),
                    1 => random.shuffle(&mut users),
                    _ => unused
                        .pop()
                        .into_iter()
                        .for_each(|user| users.insert(random.usize(..=users.len()), user)),
                }
            }
        }
    }
}

#[test]
fn a_list_may_change_at_a_takeover_and_may_be_long() {
    let names: Vec<_> = (0..150).map(|number| format!("user{number}")).collect();
    let many: Vec<_> = names.iter().map(String::as_str).collect();
    for format in LISTS {
        for (before, after) in [
            (&["bob", "carol"][..], &["alice", "bob", "carol"][..]),
            (&["alice", "bob", "carol"], &["alice", "carol"]),
            (&many[1..], &many),
        ] {
            let mut key = Key::new(1, alphanumeric);
            key.expect_kept(&|value| list(format, before, value));
            key.applied = None;
            key.expect_kept(&|value| list(format, after, value));
        }
    }
}

#[test]
fn a_user_who_replaces_another_is_refused_and_never_gets_their_password() {
    for format in LISTS {
        let mut key = Key::new(1, alphanumeric);
        key.expect_kept(&|value| list(format, &["alice", "bob", "carol"], value));
        for users in [
            ["alice", "carol", "dave"],
            ["alice", "dave", "carol"],
            ["dave", "bob", "carol"],
        ] {
            let refusal = key
                .sync(&|value| list(format, &users, value))
                .expect_err(format[1]);
            assert_eq!(refusal.pointer, "/data/key");
        }
    }
}

#[test]
fn an_entry_that_only_two_words_together_identify_keeps_its_password() {
    for item in [
        "create user 'LEFT'@'RIGHT' by ^;\n",
        "LEFT@RIGHT:{PLAIN}#\n",
        "- user: LEFT\n  db: RIGHT\n  pw: ^\n",
    ] {
        for seed in 0..20 {
            let mut key = Key::new(seed, alphanumeric);
            let mut random = Rng::with_seed(seed);
            let names = ["app", "backup", "ci"].into_iter();
            let mut unused: Vec<_> = names
                .flat_map(|name| ["east", "west", "north"].map(|site| (name, site)))
                .collect();
            random.shuffle(&mut unused);
            let mut entries = unused.split_off(5);
            for _ in 0..8 {
                key.expect_kept(&|value| {
                    let entry = |(left, right): &(&str, &str)| {
                        let item = item.replace("LEFT", left).replace("RIGHT", right);
                        fill(&item, "", &mut |_| value(&format!("{left} {right}")))
                    };
                    entries.iter().map(entry).collect()
                });
                match random.u8(..3) {
                    0 if entries.len() > 1 => drop(entries.remove(random.usize(..entries.len()))),
                    1 => random.shuffle(&mut entries),
                    _ => unused
                        .pop()
                        .into_iter()
                        .for_each(|it| entries.insert(random.usize(..=entries.len()), it)),
                }
            }
        }
    }
}

#[test]
fn a_list_of_values_alone_follows_a_list_of_names_elsewhere() {
    let names = |users: &[&str]| {
        Object(json!({"spec": {"env": [{"name": "USERS", "value": users.join(",")}]}}))
    };
    for separator in [",", "\n", " "] {
        for (seed, generator) in (0..40).zip(GENERATORS.into_iter().cycle()) {
            let mut key = Key::new(seed, generator);
            let mut before = &[][..];
            for users in [
                &["bo"][..],
                &["bo", "cy"],
                &["al", "bo", "cy"],
                &["al", "bo", "cy"],
                &["al", "cy"],
                &["cy"],
            ] {
                key.lists = Lists::default();
                key.lists.compare(&names(before), &names(users));
                key.expect_kept(&|value| {
                    users
                        .iter()
                        .map(|user| value(user))
                        .collect::<Vec<_>>()
                        .join(separator)
                });
                before = users;
            }
            key.lists = Lists::default();
            key.expect_kept(&|value| [value("cy"), value("di")].join(separator));
            key.lists
                .compare(&names(&["cy", "di"]), &names(&["di", "ed"]));
            assert!(
                key.sync(&|value| [value("di"), value("ed")].join(separator))
                    .is_err()
            );
        }
    }
}

#[test]
fn a_base64_word_is_found_again_when_a_user_is_added_at_a_takeover() {
    let mut key = Key::new(1, alphanumeric);
    for users in [&["alice", "bob"][..], &["alice", "bob", "carol"]] {
        key.applied = None;
        key.expect_kept(&|value| {
            let line = |user: &&str| {
                format!(
                    "{user}: Basic {}\n",
                    BASE64_STANDARD.encode(format!("{user}:{}", value(user)))
                )
            };
            users.iter().map(line).collect()
        });
    }
}

/// Capital letters stand for generated values. Gives `None` if the change is refused.
fn is_kept(before: &str, after: &str) -> Option<bool> {
    let fill = |template: &str, value: &mut dyn FnMut(&str) -> String| -> String {
        template
            .chars()
            .map(|it| {
                if it.is_ascii_uppercase() {
                    value(&it.to_string())
                } else {
                    it.into()
                }
            })
            .collect()
    };
    let mut key = Key::new(1, alphanumeric);
    key.expect_kept(&|value| fill(before, value));
    let text = key.sync(&|value| fill(after, value)).ok()?;
    Some(text == fill(after, &mut |name| key.first_values[name].clone()))
}

#[test]
fn a_change_is_followed_or_refused_and_never_guessed() {
    let flat = "user=al\npw=A\nuser=bo\npw=B\nuser=cy\npw=C\n";
    let one_client =
        "session:\n  secret: A\noidc:\n  clients:\n  - id: al\n    name: first\n    secret: B\n";
    let two_clients = &format!("{one_client}  - id: bo\n    name: second\n    secret: C\n")[..];
    for (before, after, expected) in [
        (
            "port: 1\npass: A\n",
            "port: 2\ntoken: B\npass: A\n",
            Some(true),
        ),
        ("pw=A", "A", Some(true)),
        ("A", "pw=A", Some(true)),
        ("pass: A\n", "pass: A\nurl: pg://u:A@db\n", Some(true)),
        (
            "pass: A\nurl: pg://u:A@db\n",
            "url: pg://u:A@db2\n",
            Some(true),
        ),
        (
            "- token: A\n- token: B\nend: 1",
            "- token: A\n- token: B\n- token: C\nend: 1",
            Some(true),
        ),
        (
            "al admin A\nbo guest B\n",
            "al admin A\nbo owner B\n",
            Some(true),
        ),
        ("al admin A\nbo guest B\n", "al guest A\nbo admin B\n", None),
        (
            "grant admin to al by A\ngrant read to bo by B\n",
            "grant read to al by A\ngrant admin to bo by B\n",
            None,
        ),
        (
            "user al on A read\n",
            "user al on A write\nuser bo on B read\n",
            Some(true),
        ),
        (
            "user al on A admin\nuser bo on B read\n",
            "user bo on B admin\n",
            Some(true),
        ),
        (
            "user al on A admin\nuser bo on B read\n",
            "user bo on B read\nuser cy on C admin\n",
            None,
        ),
        ("al:A:admin\nbo:B:read\n", "cy:C:admin\nbo:B:read\n", None),
        ("user al on A\n", "user bo on A\n", Some(true)),
        (
            "db:\n url: u:A@pg1\nmq:\n url: u:B@pg2\n",
            "db:\n url: u:A@pg2\nmq:\n url: u:B@pg3\n",
            Some(true),
        ),
        (
            "db:\n user: al\n pw: A\nmq:\n user: bo\n pw: B\n",
            "db:\n user: cy\n pw: A\nmq:\n user: bo\n pw: B\n",
            Some(true),
        ),
        (
            "db:\n user: al\n pw: A\n",
            "db:\n user: bo\n pw: A\nmq:\n user: al\n pw: B\n",
            Some(true),
        ),
        (
            "db:\n pw: A\nmq:\n pw: B\n",
            "# mq\ndb:\n pw: A\n pool: 5\nmq:\n pw: B\n db: 0\n",
            Some(true),
        ),
        (
            "url=pg://al:A@db\njwt=B\n",
            "url=pg://bo:A@db\njwt=B\n",
            Some(true),
        ),
        (
            "# old\nkey1=A\n# new\nkey2=B\n",
            "# first\nkey1=A\n# second\nkey2=B\n",
            Some(true),
        ),
        (
            "db_pw=A\njwt=B\n",
            "auth:\n key: B\ndb:\n password: A\n",
            None,
        ),
        ("A,al,1\nB,bo,2\n", "B,bo,1\n", Some(true)),
        ("db_pw=A\njwt=B\n", "db_password=CD\njwt=B\n", None),
        (one_client, two_clients, Some(true)),
        (two_clients, one_client, Some(true)),
        (
            "mq:\n pw: A\ndb:\n pw: B\n",
            "mq:\n pw: A\n watch:\n  pw: C\ndb:\n pw: B\n",
            Some(true),
        ),
        (
            "db:\n port: 1\n pw: A\nmq:\n pw: B\n",
            "db:\n# port: 1\n pw: A\nmq:\n# note\n pw: B\n",
            Some(true),
        ),
        (
            two_clients,
            &two_clients.replace("name: first", "name: other"),
            Some(true),
        ),
        (
            "- via: x\n  name: al\n  pw: A\n- name: bo\n  pw: B\n",
            "- name: al\n  pw: A\n- name: bo\n  pw: B\n",
            Some(true),
        ),
        (
            "key=A\nmq_pw=B\n",
            "key=A\nmq_pw=from-git\notp=C\n",
            Some(true),
        ),
        ("A,B", "A,B,C", Some(true)),
        ("A,B,C", "B,C", None),
        ("A,B", "B", None),
        ("- token: A\n- token: B\n", "- token: B\n", None),
        (
            "- token: A\n- token: B\nend: 1",
            "- token: A\n- token: B\nend: 2",
            Some(true),
        ),
        (
            "db:\n host: x\n tls: on\n pw: A\nmq:\n port: 1\n tls: off\n pw: B\n",
            "db:\n host: x\n tls: off\n pw: A\nmq:\n port: 1\n tls: on\n pw: B\n",
            Some(true),
        ),
        (
            "- id: 1\n  name: bo\n  pw: B\n",
            "- id: 1\n  name: al\n  pw: A\n- id: 2\n  name: bo\n  pw: B\n",
            Some(true),
        ),
        (
            "bo:\n pw: B\n",
            "al:\n pw: A\nbo:\n pw: from-git\n",
            Some(true),
        ),
        (
            "bo:\n pw: one\nx: X",
            "al:\n pw: A\nbo:\n pw: two\nx: X",
            Some(true),
        ),
        (
            "host: sixteen_letters1\nx: X",
            "server: other\ntoken: A\nx: X",
            Some(true),
        ),
        (flat, &format!("{flat}user=di\npw=D\n"), Some(true)),
        (flat, "user=al\npw=A\nuser=cy\npw=C\n", Some(true)),
        (
            flat,
            "user=bo\npw=B\nuser=al\npw=A\nuser=cy\npw=C\n",
            Some(true),
        ),
    ] {
        assert_eq!(is_kept(before, after), expected, "{after}");
    }
}

#[test]
fn a_value_is_found_again_in_a_text_with_no_record() {
    // `#` and `^` stand for two generated values.
    let kept = |template: &str, old: &str| {
        let first = template.replace('#', "Aa1Aa1Aa1A").replace('^', "Cc3Cc3Cc");
        let second = template.replace('#', "Bb2Bb2Bb2B").replace('^', "Dd4Dd4Dd");
        let pattern = Pattern::of(&first, &second, &[]);
        let found = locate::find(
            &pattern,
            old,
            None,
            Kept::new(&[], &Lists::default()).hints(),
        );
        pattern
            .fill(|index, _| found.get(index).unwrap_or("NEW").into())
            .text
    };
    for (template, old, expected) in [
        (
            "pg://app:#@db2/x",
            "pg://app:0ldPassw0r@db1/x",
            "pg://app:0ldPassw0r@db2/x",
        ),
        (
            "pg://bob:#@db",
            "pg://app:0ldPassw0r@db",
            "pg://bob:0ldPassw0r@db",
        ),
        (
            "pg://app:#@db",
            "pg://app:from-git!@db",
            "pg://app:from-git!@db",
        ),
        ("pw=#", "pw=0ldPassw0r;timeout=5", "pw=0ldPassw0r"),
        (
            "user=^;pass=#;v=2",
            "user=0ldUser0;pass=0ldPassw0r;v=1",
            "user=0ldUser0;pass=0ldPassw0r;v=2",
        ),
        (
            "new: 1\npass: #\nport: 2\n",
            "pass: 0ldPassw0r\nport: 1\n",
            "new: 1\npass: 0ldPassw0r\nport: 2\n",
        ),
        (
            "[db]\nsecret = \"#\"\n",
            "db:\n  pass: 0ldPassw0r\n",
            "[db]\nsecret = \"0ldPassw0r\"\n",
        ),
        (
            "one:\n pw: #\ntwo:\n pw: ^\n",
            "two:\n pw: 2\none:\n pw: 1\n",
            "one:\n pw: 1\ntwo:\n pw: 2\n",
        ),
        (
            "host: db1\ntoken: #\n",
            "host: db1\n",
            "host: db1\ntoken: NEW\n",
        ),
        (
            "host: databases1\ntoken: #\n",
            "host: databases1\n",
            "host: databases1\ntoken: NEW\n",
        ),
        (
            "one:\n pw: git\ntwo:\n pw: #\n",
            "one:\n pw: git\n",
            "one:\n pw: git\ntwo:\n pw: NEW\n",
        ),
    ] {
        assert_eq!(kept(template, old), expected, "{template}");
    }
}

#[test]
fn a_fuzzed_text_is_rebuilt_from_its_pattern_and_has_only_values_that_were_there() {
    let samples = [
        "a: é1\n-----BEGIN X-----\nAB\n-----END X-----\0a: é2+\n-----BEGIN X-----\nCD\n-----END \
         X-----\0a: 3",
        "- n: é\n  p: {\"k\":\"a!bcdef\"}\n[x]\nq=abcdef\0- n: é\n  p: \
         {\"k\":\"ghijklm\"}\n[x]\nq=nopqrs\0q=tuvwxy;é\n- p: {\"k\":\"é\"}",
    ];
    tandem_manifest::fuzz::text(&samples, |text| {
        let [first, second, old] = text.split('\0').collect::<Vec<_>>()[..] else {
            return false;
        };
        let pattern = Pattern::of(first, second, &[Pair::new("AB", "CD")]);
        let found = locate::find(
            &pattern,
            old,
            None,
            Kept::new(&[], &Lists::default()).hints(),
        );
        assert_eq!(pattern.fill(|_, pair| pair.first.clone()).text, first);
        assert!(
            (0..pattern.pairs().count())
                .filter_map(|index| found.get(index))
                .all(|value| old.contains(value))
        );
        true
    });
}
