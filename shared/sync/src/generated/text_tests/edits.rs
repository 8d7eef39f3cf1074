//! Single edits to a text, after which each value must be found again or the edit refused.

use super::*;
use crate::generated::{
    existing::ExistingValues,
    locate,
    text::{Pair, TextPattern},
};

/// Capital letters stand for generated values. Returns `None` if the change is refused.
fn is_kept(before: &str, after: &str) -> Option<bool> {
    let fill = |template: &str, value: &mut dyn FnMut(&str) -> String| -> String {
        template
            .chars()
            .map(|letter| {
                if letter.is_ascii_uppercase() {
                    value(&letter.to_string())
                } else {
                    letter.into()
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
        let pattern = TextPattern::of(&first, &second, &[]);
        let found = locate::find(
            &pattern,
            old,
            None,
            ExistingValues::new(&[], &ListChanges::default()).hints(),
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
    tandem_fuzz::text(&samples, |text| {
        let [first, second, old] = text.split('\0').collect::<Vec<_>>()[..] else {
            return false;
        };
        let pattern = TextPattern::of(first, second, &[Pair::new("AB", "CD")]);
        let found = locate::find(
            &pattern,
            old,
            None,
            ExistingValues::new(&[], &ListChanges::default()).hints(),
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
