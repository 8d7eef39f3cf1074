//! How a rewritten chart gets data from the engine without a socket.
//!
//! A helper template contains the answers so far. When it lacks one, it makes Helm fail with the
//! question. The engine then adds the answer and runs Helm again.

use std::{collections::BTreeMap, fmt::Write};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tandem_manifest::{Problem, code};

use super::rewrite::{LOOKUP, Rewrites, TPL};
use crate::render::{LookupResult, Query};

/// The maximum number of questions in one render. Each new one needs a run of Helm.
pub const MAX_LOOKUPS: usize = 100;
/// Helm refuses a chart's file of over 5 MiB.
const MAX_HELPER_BYTES: usize = 4 << 20;
const QUESTION: &str = "tandem-question";
const HELPER: &str = r#"
{{- define "LOOKUP" }}{{ $key := join "\n" . | b64enc }}<lookups>{{ end }}
{{- define "TPL" }}
  {{- if regexMatch `(?s)\{\{.*(WORDS)` . }}{{ $key := b64enc . }}<texts>{{ else }}{{ . }}{{ end }}
{{- end }}"#;

/// What a chart needs to know.
#[derive(Clone, PartialEq, Eq)]
pub enum Question {
    /// What `lookup` finds.
    Lookup(Query),
    /// The rewritten form of a text for `tpl`.
    Tpl(Vec<u8>),
}

impl Question {
    /// Whether Helm's error has a question, even a malformed one.
    pub fn is_in(stderr: &str) -> bool {
        stderr.contains(&format!("{QUESTION}<"))
    }

    /// The question in Helm's error, if it has one.
    pub fn read(stderr: &str) -> Option<Self> {
        let (_, question) = stderr.rsplit_once(&format!("{QUESTION}<"))?;
        let (template, argument) = question.split_once('>')?.0.split_once(' ')?;
        let argument = BASE64_STANDARD.decode(argument).ok()?;
        if template == TPL {
            return Some(Self::Tpl(argument));
        }
        let arguments: Vec<_> = str::from_utf8(&argument)
            .ok()?
            .split('\n')
            .map(String::from)
            .collect();
        let [api_version, kind, namespace, name] = arguments.try_into().ok()?;
        Some(Self::Lookup(Query {
            api_version,
            kind,
            namespace,
            name,
        }))
    }
}

/// Each answer by its question, both in base64.
#[derive(Default)]
pub struct Answers {
    lookups: BTreeMap<String, String>,
    texts: BTreeMap<String, String>,
}

impl Answers {
    /// Records the answer to a `lookup`, and returns whether the question is new.
    pub fn add_lookup(&mut self, query: &Query, found: &LookupResult) -> bool {
        let Query {
            api_version,
            kind,
            namespace,
            name,
        } = query;
        let answer = match found {
            LookupResult::Nothing => json!({}),
            LookupResult::Object(object) => object.0.clone(),
            LookupResult::List(items) => json!({
                "apiVersion": api_version,
                "kind": format!("{kind}List"),
                "metadata": {},
                "items": items,
            }),
        };
        let document = toml_fields(&answer).join("\n");
        let question =
            BASE64_STANDARD.encode(format!("{api_version}\n{kind}\n{namespace}\n{name}"));
        self.lookups
            .insert(question, BASE64_STANDARD.encode(document))
            .is_none()
    }

    /// Records the rewritten form of a text for `tpl`, and returns whether the question is new.
    pub(super) fn add_text(&mut self, text: &[u8], rewrites: Rewrites) -> bool {
        self.texts
            .insert(
                BASE64_STANDARD.encode(text),
                BASE64_STANDARD.encode(rewrites.apply(text)),
            )
            .is_none()
    }

    /// The file that defines the templates which rewritten calls include.
    pub(super) fn helper(&self, rewrites: Rewrites) -> Result<String, Problem> {
        let mut words = Vec::new();
        if rewrites.lookup {
            words.push(r"\blookup\s");
        }
        if rewrites.api_versions.is_some() {
            words.push("APIVersions");
        }
        if rewrites.comparison {
            words.push(r"\b(now|bcrypt|htpasswd|randAscii|randBytes)\b");
        }
        if rewrites.sorted_keys {
            words.push(r"\bkeys[\s|)}]");
        }
        words.push(r"\btpl\s");
        let helper = HELPER
            .replace("LOOKUP", LOOKUP)
            .replace("TPL", TPL)
            .replace("WORDS", &words.join("|"))
            .replace("<lookups>", &switch_on_key(LOOKUP, &self.lookups))
            .replace("<texts>", &switch_on_key(TPL, &self.texts));
        if self.lookups.len() + self.texts.len() > MAX_LOOKUPS || helper.len() > MAX_HELPER_BYTES {
            let message = format!(
                "the chart makes over {MAX_LOOKUPS} different lookups, or they find over 3 MiB; \
                 look up fewer objects"
            );
            return Err(Problem::new(code::RENDER_LIMIT, message));
        }
        Ok(helper)
    }
}

/// Template code that prints the answer for `$key`, or fails with the question.
fn switch_on_key(template: &str, answers: &BTreeMap<String, String>) -> String {
    let mut code = String::from("{{ if false }}");
    for (question, answer) in answers {
        write!(
            code,
            "{{{{ else if eq $key \"{question}\" }}}}{{{{ b64dec \"{answer}\" }}}}"
        )
        .ok();
    }
    code + &format!(
        "{{{{ else }}}}{{{{ fail (printf \"%s<{template} %s>\" \"{QUESTION}\" $key) }}}}{{{{ end \
         }}}}"
    )
}

/// A mapping's fields as TOML, which has no null. A template reads a missing field as it reads a
/// null.
fn toml_fields(mapping: &Value) -> Vec<String> {
    let fields = mapping
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null());
    fields
        .map(|(key, value)| format!("{} = {}", toml(&key.as_str().into()), toml(value)))
        .collect()
}

fn toml(value: &Value) -> String {
    match value {
        Value::Object(_) | Value::Null => format!("{{{}}}", toml_fields(value).join(", ")),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(toml).collect::<Vec<_>>().join(", ")
        ),
        // JSON's strings are TOML's, but for this one character.
        scalar => scalar.to_string().replace('\u{7f}', "\\u007f"),
    }
}
