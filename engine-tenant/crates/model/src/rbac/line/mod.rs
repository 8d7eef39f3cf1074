//! Parses one line of Argo CD's policy: CSV in which spaces may follow a comma.
//!
//! A malformed line allows nothing. If it may have been meant to deny, it denies everything that it
//! could have meant: each ambiguous field becomes a wildcard.

use csv::{ReaderBuilder, Trim};

/// Argo CD's resources.
const RESOURCES: [&str; 12] = [
    "accounts",
    "applications",
    "applicationsets",
    "certificates",
    "clusters",
    "exec",
    "extensions",
    "gpgkeys",
    "logs",
    "projects",
    "repositories",
    "write-repositories",
];
/// Its actions that have no further parts.
const ACTIONS: [&str; 8] = [
    "create", "delete", "get", "invoke", "override", "rollback", "sync", "update",
];

/// The last field of a `p` line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Allow,
    Deny,
}

/// A parsed line.
#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    /// A blank line or a comment.
    Empty,
    /// A `p` line, with its patterns for the resource, the action and the object.
    Rule {
        subject: String,
        patterns: [String; 3],
        effect: Effect,
    },
    /// A `g` line.
    Binding { member: String, role: String },
    /// Any other.
    Malformed(PossibleMeaning),
}

/// What a malformed line may have meant.
#[derive(Debug, PartialEq, Eq)]
pub enum PossibleMeaning {
    /// To allow something.
    Allow,
    /// To deny a resource, an action and an object. `None` is an ambiguous field.
    Deny {
        subject: Option<String>,
        patterns: [Option<String>; 3],
    },
    /// To give someone a role that it mentions.
    Binding,
}

impl Line {
    pub fn read(text: &str) -> Self {
        let text = text.trim();
        if text.is_empty() || text.starts_with('#') {
            return Self::Empty;
        }
        let Some(fields) = fields(text) else {
            let pieces: Vec<_> = text
                .split(',')
                .map(|piece| piece.trim().trim_matches('"').trim())
                .collect();
            return Self::Malformed(possible_meaning(text, &pieces));
        };
        let fields: Vec<_> = fields.iter().map(String::as_str).collect();
        match fields[..] {
            _ if fields.contains(&"") => Self::Malformed(possible_meaning(text, &fields)),
            // These would match nothing.
            ["p", _, "applications", _, object, "deny"] if ACTIONS.contains(&object) => {
                Self::Malformed(possible_meaning(text, &fields))
            }
            ["p", subject, resource, action, object, "deny"]
                if is_misspelt(resource, &RESOURCES) || is_misspelt(action, &ACTIONS) =>
            {
                let unless_misspelt = |field: &str, known: &[&str]| {
                    if is_misspelt(field, known) {
                        None
                    } else {
                        Some(field.to_owned())
                    }
                };
                let patterns = [
                    unless_misspelt(resource, &RESOURCES),
                    unless_misspelt(action, &ACTIONS),
                    Some(object.into()),
                ];
                Self::Malformed(PossibleMeaning::Deny {
                    subject: Some(subject.into()),
                    patterns,
                })
            }
            [
                "p",
                subject,
                resource,
                action,
                object,
                effect @ ("allow" | "deny"),
            ] => Self::Rule {
                subject: subject.into(),
                patterns: [resource, action, object].map(String::from),
                effect: if effect == "allow" {
                    Effect::Allow
                } else {
                    Effect::Deny
                },
            },
            ["g", member, role] if !role.contains(" #") => Self::Binding {
                member: member.into(),
                role: role.into(),
            },
            _ => Self::Malformed(possible_meaning(text, &fields)),
        }
    }
}

fn fields(text: &str) -> Option<Vec<String>> {
    let text = trim_around_quotes(text)?;
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .trim(Trim::All)
        .from_reader(text.as_bytes());
    let mut records = reader.records();
    match (records.next(), records.next()) {
        (Some(Ok(record)), None) => Some(record.iter().map(String::from).collect()),
        _ => None,
    }
}

/// Removes the spaces before each field and after a closing quote, because the CSV reader sees a
/// quoted field only if the quote comes first. Returns `None` for a misplaced or unclosed quote,
/// which that reader would overlook.
fn trim_around_quotes(text: &str) -> Option<String> {
    let mut kept = String::new();
    let mut is_quoted = false;
    for c in text.chars() {
        let is_at_start = kept.is_empty() || kept.ends_with(',');
        let follows_quote = kept.ends_with('"');
        match c {
            _ if is_quoted => is_quoted = c != '"',
            '"' if is_at_start || follows_quote => is_quoted = true,
            '"' => return None,
            _ if c.is_whitespace() && (is_at_start || follows_quote) => continue,
            _ if follows_quote && c != ',' => return None,
            _ => {}
        }
        kept.push(c);
    }
    if is_quoted { None } else { Some(kept) }
}

/// What the malformed line `text`, split into `fields`, may have been meant to say.
fn possible_meaning(text: &str, fields: &[&str]) -> PossibleMeaning {
    let lower = text.to_lowercase();
    let words: Vec<_> = lower
        .split(|c: char| c.is_whitespace() || ",\"".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let is_rule = words.first() == Some(&"p");
    let says_deny = lower.contains("deny");
    // YAML's `>` folds many lines into one, in which no field's position is certain.
    if words.iter().skip(1).any(|word| ["p", "g"].contains(word)) {
        return if says_deny {
            PossibleMeaning::Deny {
                subject: None,
                patterns: [None, None, None],
            }
        } else {
            PossibleMeaning::Binding
        };
    }
    if is_rule && words.contains(&"allow") && !says_deny {
        return PossibleMeaning::Allow;
    }
    let has_resource = fields.iter().skip(1).any(|field| RESOURCES.contains(field));
    let is_binding = words.first() == Some(&"g") && !has_resource;
    if !is_rule && !words.contains(&"deny") && (is_binding || !says_deny) {
        return PossibleMeaning::Binding;
    }
    possible_denial(fields)
}

/// The denial that the `fields` of a malformed line may have been meant as.
fn possible_denial(fields: &[&str]) -> PossibleMeaning {
    // The resource shows where the subject ends. A `*` shows it less surely, as it could be an
    // action.
    let is_one_word = |field: &str| !field.contains(char::is_whitespace);
    let is_name = |field: &str| is_one_word(field) && !RESOURCES.contains(&field) && field != "*";
    let mut resource_index = (2..fields.len()).find(|&index| RESOURCES.contains(&fields[index]));
    if resource_index.is_none() && matches!(fields, [_, subject, "*", ..] if is_name(subject)) {
        resource_index = Some(2);
    }
    let subject = match fields {
        [first, subject, ..]
            if resource_index == Some(2) && is_one_word(first) && !subject.is_empty() =>
        {
            Some((*subject).into())
        }
        _ => None,
    };
    let patterns = match resource_index {
        Some(index) => unambiguous_patterns(&fields[index..]),
        None => [None, None, None],
    };
    PossibleMeaning::Deny { subject, patterns }
}

/// The resource, action and object among the `fields` after a denial's subject. One is `None`
/// unless it is well formed and no later field could have been meant in its place, or as well.
fn unambiguous_patterns(fields: &[&str]) -> [Option<String>; 3] {
    let words_from = |index: usize| {
        let words = fields
            .iter()
            .skip(index)
            .flat_map(|field| field.split_whitespace());
        words
            .map(|word| word.trim_matches('"').to_lowercase())
            .collect::<Vec<_>>()
    };
    let is_plain =
        |field: &str| !field.is_empty() && !field.contains(|c: char| c.is_whitespace() || c == '"');
    let is_effect = |field: &str| !field.is_empty() && field.chars().all(char::is_alphabetic);
    let object = match fields {
        [_, _, object, effect]
            if is_plain(object) && is_effect(effect) && !is_misspelt(object, &[]) =>
        {
            Some(*object)
        }
        _ => None,
    };
    let is_action =
        |word: &String| ACTIONS.contains(&word.as_str()) || (word == "*" && object.is_none());
    let has_later_resource = words_from(1)
        .iter()
        .any(|word| RESOURCES.contains(&word.as_str()));
    let resource = if has_later_resource {
        None
    } else {
        fields.first()
    };
    let has_later_action = words_from(2).iter().any(is_action);
    let action = fields.get(1).filter(|action| {
        let is_known = ACTIONS.contains(action)
            || (object.is_some() && is_plain(action) && !is_misspelt(action, &ACTIONS));
        is_known && resource.is_some() && !has_later_action
    });
    [resource.copied(), action.copied(), object].map(|field| field.map(String::from))
}

/// Whether a field is a plain word, and so not a pattern, but is none of the `known` ones.
fn is_misspelt(field: &str, known: &[&str]) -> bool {
    field.chars().all(char::is_alphabetic) && !known.contains(&field)
}

#[cfg(test)]
mod tests;
