//! One line of Argo CD's policy: CSV in which blanks may follow a comma.
//!
//! A line that cannot be read allows nothing. If it may have been meant to deny, it denies whatever
//! it may have meant: each field that is in doubt stands for everything.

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

/// What a line says.
#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    /// A blank line or a comment.
    Empty,
    /// A `p` line.
    Rule {
        subject: String,
        patterns: [String; 3],
        allows: bool,
    },
    /// A `g` line.
    Binding { member: String, role: String },
    /// Any other.
    Unreadable(Doubt),
}

/// What an unreadable line may have meant.
#[derive(Debug, PartialEq, Eq)]
pub enum Doubt {
    /// To allow something.
    Allow,
    /// To deny a resource, an action and an object. `None` is a field that cannot be told.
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
            return Self::Unreadable(doubt(text, &pieces));
        };
        let fields: Vec<_> = fields.iter().map(String::as_str).collect();
        match fields[..] {
            _ if fields.contains(&"") => Self::Unreadable(doubt(text, &fields)),
            // These would match nothing.
            ["p", _, "applications", _, object, "deny"] if ACTIONS.contains(&object) => {
                Self::Unreadable(doubt(text, &fields))
            }
            ["p", subject, resource, action, object, "deny"]
                if is_misspelt(resource, &RESOURCES) || is_misspelt(action, &ACTIONS) =>
            {
                let trusted = |field: &str, known: &[&str]| {
                    (!is_misspelt(field, known)).then(|| field.to_owned())
                };
                let patterns = [
                    trusted(resource, &RESOURCES),
                    trusted(action, &ACTIONS),
                    Some(object.into()),
                ];
                Self::Unreadable(Doubt::Deny {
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
                allows: effect == "allow",
            },
            ["g", member, role] if !role.contains(" #") => Self::Binding {
                member: member.into(),
                role: role.into(),
            },
            _ => Self::Unreadable(doubt(text, &fields)),
        }
    }
}

fn fields(text: &str) -> Option<Vec<String>> {
    let text = without_leading_blanks(text)?;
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

/// The CSV reader sees a quoted field only if the quote comes first, and it overlooks quotes that
/// are misplaced or left open. Those give `None` here.
fn without_leading_blanks(text: &str) -> Option<String> {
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
    (!is_quoted).then_some(kept)
}

fn doubt(text: &str, fields: &[&str]) -> Doubt {
    let lower = text.to_lowercase();
    let words: Vec<_> = lower
        .split(|c: char| c.is_whitespace() || ",\"".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let is_rule = words.first() == Some(&"p");
    let says_deny = lower.contains("deny");
    // YAML's `>` folds many lines into one, in which no field has a sure place.
    if words.iter().skip(1).any(|word| ["p", "g"].contains(word)) {
        return if says_deny {
            Doubt::Deny {
                subject: None,
                patterns: [None, None, None],
            }
        } else {
            Doubt::Binding
        };
    }
    if is_rule && words.contains(&"allow") && !says_deny {
        return Doubt::Allow;
    }
    let has_resource = fields.iter().skip(1).any(|field| RESOURCES.contains(field));
    let is_binding = words.first() == Some(&"g") && !has_resource;
    if !is_rule && !words.contains(&"deny") && (is_binding || !says_deny) {
        return Doubt::Binding;
    }
    // The resource shows where the subject ends. A `*` shows it less surely, as it could be an
    // action.
    let is_resource = |field: &&str| RESOURCES.contains(field);
    let is_one_word = |field: &str| !field.contains(char::is_whitespace);
    let start = fields
        .iter()
        .skip(2)
        .position(is_resource)
        .map(|index| index + 2);
    let is_name = |field: &&str| is_one_word(field) && !is_resource(field) && *field != "*";
    let start = start.or(matches!(fields, [_, subject, "*", ..] if is_name(subject)).then_some(2));
    let subject = fields
        .get(1)
        .filter(|subject| start == Some(2) && is_one_word(fields[0]) && !subject.is_empty());
    let patterns = trusted_patterns(start.map_or(&[], |start| &fields[start..]));
    Doubt::Deny {
        subject: subject.map(|it| (*it).into()),
        patterns,
    }
}

/// The resource, action and object among the `fields` after a denial's subject. One is `None`
/// unless it is well formed and no later field could have been meant in its place, or as well.
fn trusted_patterns(fields: &[&str]) -> [Option<String>; 3] {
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
    let resource = fields.first().filter(|_| {
        !words_from(1)
            .iter()
            .any(|word| RESOURCES.contains(&word.as_str()))
    });
    let action = fields.get(1).filter(|action| {
        let is_known = ACTIONS.contains(action)
            || (object.is_some() && is_plain(action) && !is_misspelt(action, &ACTIONS));
        is_known && resource.is_some() && !words_from(2).iter().any(is_action)
    });
    [resource.copied(), action.copied(), object].map(|field| field.map(String::from))
}

/// Whether a field is a plain word, and so no pattern, but is none of the `known` ones.
fn is_misspelt(field: &str, known: &[&str]) -> bool {
    field.chars().all(char::is_alphabetic) && !known.contains(&field)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_field_may_hold_commas_and_quotes() {
        for (text, member) in [
            (r#"g, "CN=a,DC=b", role:admin"#, "CN=a,DC=b"),
            (r#"g,"CN=a, DC=b" ,role:admin"#, "CN=a, DC=b"),
            (
                "\tg,\t\"the \"\"A\"\" team\", \"role:admin\"\r",
                r#"the "A" team"#,
            ),
            ("g, Site Reliability, role:admin", "Site Reliability"),
        ] {
            assert_eq!(
                Line::read(text),
                Line::Binding {
                    member: member.into(),
                    role: "role:admin".into()
                }
            );
        }
    }

    #[test]
    fn an_unreadable_line_denies_what_it_may_have_meant_to() {
        let deny = |meant: &str| {
            let fields: Vec<_> = meant
                .split(' ')
                .map(|field| (field != "?").then(|| field.to_owned()))
                .collect();
            Doubt::Deny {
                subject: fields[0].clone(),
                patterns: [1, 2, 3].map(|index| fields[index].clone()),
            }
        };
        for (text, expected) in [
            ("p, ops, applications, sync, allow", Doubt::Allow),
            (
                "p, ops, applications, sync, */*, allow # for now",
                Doubt::Allow,
            ),
            (
                "p, ops, applications, sync, a/*, dney",
                deny("ops applications sync a/*"),
            ),
            (
                "p, ops, applications, sync, a/*, Deny",
                deny("ops applications sync a/*"),
            ),
            (
                "P, ops, applications, sync, a/*, deny",
                deny("ops applications sync a/*"),
            ),
            (
                "p, ops, applications, sync, deny",
                deny("ops applications sync ?"),
            ),
            (
                "p, ops, applications, sync, deny, # why",
                deny("ops applications sync ?"),
            ),
            (
                "p, ops, applications, sync, a/{b,c}, deny",
                deny("ops applications sync ?"),
            ),
            (
                "p, ops, applications, sync, , deny",
                deny("ops applications sync ?"),
            ),
            (
                "p, ops, applications, sync a/*, deny",
                deny("ops applications ? ?"),
            ),
            (
                "p, ops, applications, delete, sync, a/*, deny",
                deny("ops applications ? ?"),
            ),
            (
                "p, ops, applications, delete, *, a/*, deny",
                deny("ops applications ? ?"),
            ),
            (
                "p, ops, applications, delete, sync, deny",
                deny("ops applications ? ?"),
            ),
            (
                "p, ops, logs, applications, *, a/*, deny",
                deny("ops ? ? ?"),
            ),
            (
                "p, ops, applications, Sync, a/*, Deny",
                deny("ops applications ? a/*"),
            ),
            (
                "p, ops, applications, Sync, a/*, deny",
                deny("ops applications ? a/*"),
            ),
            (
                "p, ops, application, sync, a/*, deny",
                deny("ops ? sync a/*"),
            ),
            (
                "p, ops, applications, sync, a/b, a/c deny",
                deny("ops applications sync ?"),
            ),
            ("g, ops, role:frozen # until Monday", Doubt::Binding),
            ("p, ops, logs", deny("ops logs ? ?")),
            ("p, ops, *, *, deny", deny("ops * ? ?")),
            ("p, \"ops, logs, get, a/*, deny", deny("ops logs get a/*")),
            ("p, CN=a,DC=b, logs, get, a/*, deny", deny("? logs get a/*")),
            ("p, ops logs, *, *, deny", deny("? ? ? ?")),
            ("p, logs, *, *, deny", deny("? ? ? ?")),
            (
                "p, ops, logs, get, *, allow p, devs, projects, get, *, deny",
                deny("? ? ? ?"),
            ),
            (
                "p, ops, logs, get, *, allow g, devs, role:frozen",
                Doubt::Binding,
            ),
            ("p ops logs get * deny", deny("? ? ? ?")),
            ("g, CN=a,DC=b, role:admin", Doubt::Binding),
            ("g, ops role:deny-prod", Doubt::Binding),
            ("g, o\"ps, role:admin", Doubt::Binding),
            ("// a remark", Doubt::Binding),
        ] {
            assert_eq!(Line::read(text), Line::Unreadable(expected), "{text}");
        }
    }
}
