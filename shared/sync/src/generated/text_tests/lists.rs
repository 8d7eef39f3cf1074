//! Texts that list users with their passwords, while users are added, removed and reordered.

use super::*;

/// A list of users, as its beginning, each item, what lies between items, and its end. `POSITION`
/// counts the items.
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
fn each_user_keeps_their_password_while_others_are_added_removed_and_moved() {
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
                    0 if users.len() > 1 => {
                        users.remove(random.usize(..users.len()));
                    }
                    1 => random.shuffle(&mut users),
                    _ => {
                        if let Some(user) = unused.pop() {
                            users.insert(random.usize(..=users.len()), user);
                        }
                    }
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
                .flat_map(|name| ["east", "west", "north"].map(|region| (name, region)))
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
                    0 if entries.len() > 1 => {
                        entries.remove(random.usize(..entries.len()));
                    }
                    1 => random.shuffle(&mut entries),
                    _ => {
                        if let Some(entry) = unused.pop() {
                            entries.insert(random.usize(..=entries.len()), entry);
                        }
                    }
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
                key.lists = ListChanges::default();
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
            key.lists = ListChanges::default();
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
