//! Turns Helm's or Kustomize's error output into a message for a status: short, and without the
//! input that it quotes.
//!
//! First, the forms in which the programs dump whole documents are removed. Then the values that
//! the inputs have under a secret-looking key are redacted, except where the message names a key or
//! a file. Inputs are scanned line by line, because they may be invalid YAML.

use std::{collections::BTreeSet, ops::Range, sync::LazyLock};

use regex::{Captures, Regex};
use tandem_manifest::redact::{Redactor, Values};

const MAX_CHARS: usize = 1500;

/// The forms in which the programs quote their input. The end of a dump cannot be detected, so the
/// rest of the message is removed with it.
const DUMPS: [&str; 6] = [
    r"(?<tag>!!\w+ )?(?:(?<name>`[\w./-]+`)|`[^`]*`)",
    r"map\[[^\]]*:.*",
    r"map\[[^\]]*\]interface ?\{\}\{.*",
    r#"\{+(?:"|\S+ \S+\} ).*"#,
    r"\[patch: .*",
    r"\[(?:\d+ ){3}.*",
];

static DUMP: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?s){}", DUMPS.join("|"))));
/// The path of a value or of a template.
static PATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\.Values(?:\.\w+)+|[\w./-]+/templates/[\w./-]+"));
static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\{\{.*?\}\}"));
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[\w.-]+="));
/// Everything below such a key is a Secret's content.
static CONTENT_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:data|stringData|literals)$"));
static SECRET_KEY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)pass|pwd|secret|token|credential|auth|cert|private|keys?$|dsn"));
/// Keys whose values are names, although they may look secret or be nested under a key that does.
static NAMING_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:name|namespace|kind|type|enabled|user|username|database|host|port|path|image",
        r"|author|secretGenerator|secretKeys|existing.*",
        r"|.*(?:Name|Ref|Path|[pP]asswordKey|[uU]ser(?:name)?Key))$"
    ))
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the literal is a pattern")
}

/// One word in backticks is a key or a file, unless a YAML tag before it shows that it is a value.
fn without_dump(dump: &Captures<'_>) -> String {
    match (dump.name("tag"), dump.name("name")) {
        (Some(tag), _) => format!("{}…", tag.as_str()),
        (None, Some(name)) => name.as_str().into(),
        (None, None) => "…".into(),
    }
}

/// What the values at and below a key are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ValueClass {
    Settings,
    Names,
    Secrets,
    /// A Secret's or a ConfigMap's, whatever their keys are called.
    Content,
}

impl ValueClass {
    fn below(self, key: &str) -> Self {
        match self {
            Self::Content => Self::Content,
            _ if CONTENT_KEY.is_match(key) => Self::Content,
            _ if NAMING_KEY.is_match(key) => Self::Names,
            Self::Names if matches!(key, "" | "key") => Self::Names,
            _ if SECRET_KEY.is_match(key) => Self::Secrets,
            Self::Secrets => Self::Secrets,
            Self::Settings | Self::Names => Self::Settings,
        }
    }

    fn is_secret(self) -> bool {
        matches!(self, Self::Secrets | Self::Content)
    }
}

/// An error message that is being redacted.
pub(super) struct ErrorMessage {
    text: String,
    /// The inputs' secret values that it holds.
    secrets: BTreeSet<String>,
    /// The inputs' keys that it contains. A value that is also a key is not a secret.
    keys: BTreeSet<String>,
}

impl ErrorMessage {
    /// Keeps the error, without the warnings before it.
    pub fn new(stderr: &str) -> Self {
        let error = stderr
            .split_once("Error: ")
            .map_or(stderr, |(_, error)| error);
        let error = error.split("Use --debug flag").next().unwrap_or_default();
        let error = match error.split_once("literal sources [") {
            Some((before, _)) => format!("{before}a generator's literal is not KEY=VALUE"),
            None => error.into(),
        };
        Self {
            text: DUMP.replace_all(&error, without_dump).into(),
            secrets: BTreeSet::new(),
            keys: BTreeSet::new(),
        }
    }

    /// Records the secret-looking values of one input. Template expressions are skipped, because an
    /// error has to be able to name them.
    pub fn scan_input(&mut self, input: &str) {
        let input = EXPRESSION.replace_all(input, "");
        self.scan_lines(&input);
        // A quoted text may hold a whole document, as an inline patch does.
        if input.contains("\\n") {
            self.scan_lines(&input.replace("\\n", "\n"));
        }
    }

    fn scan_lines(&mut self, input: &str) {
        let lines = || {
            input
                .lines()
                .filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'))
        };
        let is_environment = lines().next().is_some_and(|line| ASSIGNMENT.is_match(line));
        let top = if is_environment {
            ValueClass::Content
        } else {
            ValueClass::Settings
        };
        let mut parents: Vec<(usize, ValueClass)> = Vec::new();
        for line in lines() {
            let item = line.trim_start_matches([' ', '\t', '-']);
            let indent = line.len() - item.len();
            parents.truncate(parents.partition_point(|(parent, _)| *parent < indent));
            let class = self.scan_entry(item, parents.last().map_or(top, |(_, class)| *class));
            parents.push((indent, class));
            let mut enclosing = vec![class];
            for piece in item
                .split_inclusive([',', '{', '}', '[', ']'])
                .filter(|piece| piece.len() < item.len())
            {
                let entry = piece.trim_end_matches([',', '{', '}', '[', ']']);
                let class = self.scan_entry(entry, enclosing.last().copied().unwrap_or(class));
                if piece.ends_with(['{', '[']) {
                    enclosing.push(class);
                } else if piece.ends_with(['}', ']']) {
                    enclosing.pop();
                }
            }
        }
    }

    /// Reads `key: value`, `key=value` or a bare value.
    fn scan_entry(&mut self, entry: &str, parent: ValueClass) -> ValueClass {
        let (key, value) = entry.split_once([':', '=']).unwrap_or(("", entry));
        let key = key.trim().trim_matches(['"', '\'']);
        let class = parent.below(key);
        if key.bytes().all(|byte| byte.is_ascii_alphabetic()) && self.text.contains(key) {
            self.keys.insert(key.into());
        }
        let value = value
            .split(" #")
            .next()
            .unwrap_or_default()
            .trim()
            .trim_matches(['"', '\'', '*']);
        if class.is_secret() && !Values::from_iter([value]).find(&self.text).is_empty() {
            self.secrets.insert(value.into());
        }
        class
    }

    /// The redacted message, as one line.
    pub fn finish(self) -> String {
        let secrets = Values::from_iter(self.secrets.difference(&self.keys));
        let paths: Vec<_> = PATH
            .find_iter(&self.text)
            .map(|path| path.range())
            .collect();
        let is_in_path = |at: &Range<usize>| {
            paths
                .iter()
                .any(|path| path.start <= at.start && at.end <= path.end)
        };
        let text = Redactor::default()
            .text(&secrets.hide_except(&self.text, is_in_path))
            .into_owned();
        text.split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .chars()
            .take(MAX_CHARS)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(stderr: &str, input: &str) -> String {
        let mut message = ErrorMessage::new(stderr);
        message.scan_input(input);
        message.finish()
    }

    #[test]
    fn values_under_secret_looking_keys_are_hidden_and_others_stay() {
        let inputs = [
            "db:\n  password: 'marker' # note",
            "auth:\n  root:\n    - marker\nimage: nginx",
            "kind: Secret\nstringData:\n  file: |\n    marker\nimage: nginx",
            "stringData: {username:marker}",
            "literals:\n- user=marker\nimage: nginx",
            "db: {apiKey: marker, server: nginx}",
            "URL=marker",
            r#"patch: "kind: Secret\nstringData: {a: marker}""#,
        ];
        for input in inputs {
            let stderr =
                "Warning: old\nError: bad \"marker\" (bWFya2Vy)\n for nginx\nUse --debug flag to";
            assert_eq!(
                shown(stderr, input),
                "bad \"********\" (********) for nginx",
                "{input}"
            );
        }
    }

    #[test]
    fn the_names_of_keys_files_and_other_objects_stay() {
        let input = "\
## auth.password: is required
auth:
  username: shop
  password: postgres
  token: password
  existingSecret: db-login
  secretKeys: {adminPasswordKey: admin-password}
env:
- valueFrom:
    secretKeyRef:
      key: api-token
  secret: {{ required \"is required\" .Values.auth.password }}
";
        for stderr in [
            "postgres/templates/a.yaml:3 at <.Values.postgres.password>: nil pointer",
            "auth.password is required for shop in postgresql",
            "the Secret db-login has no key `admin-password` or api-token",
        ] {
            assert_eq!(shown(stderr, input), stderr);
        }
        assert_eq!(
            shown("cannot decode !!str `other` for postgres", input),
            "cannot decode !!str … for ********"
        );
        assert_eq!(
            shown("bad `a: other` in `patch`", input),
            "bad … in `patch`"
        );
    }

    #[test]
    fn a_login_in_a_url_is_hidden_under_any_key() {
        assert_eq!(
            shown("bad https://ci:marker@example.com", ""),
            "bad https://********@example.com"
        );
    }
}
