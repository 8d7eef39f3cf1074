//! Finds credentials by pattern. No pattern matches an object's name, a commit ID or an image.

use super::{MESSAGES, Span, url};

/// The fields whose whole text is a repository's address.
pub(super) const ADDRESSES: [&str; 3] = ["repoURL", "repo", "sourceRepos"];
/// How the tokens of GitHub, GitLab, Slack, Google, Atlassian, Docker Hub and Vault begin.
const TOKEN_PREFIXES: [&str; 18] = [
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "gldt-",
    "glrt-",
    "glptt-",
    "xoxb-",
    "xoxp-",
    "xapp-",
    "ya29.",
    "ATBB",
    "ATATT",
    "dckr_pat_",
    "hvs.",
];
/// A project's token, a console session's cookie, and its token for the command line.
const OWN_TOKEN_PREFIXES: [&str; 3] = ["tdm1.", "tds1.", "tdc1."];
const MIN_TOKEN_BYTES: usize = 24;
const CREDENTIAL_ENDINGS: [&str; 11] = [
    "token",
    "secret",
    "password",
    "passwd",
    "pass",
    "pwd",
    "signature",
    "credential",
    "credentials",
    "authorization",
    "keydata",
];
const KEY_ENDINGS: [&str; 5] = ["apikey", "accesskey", "secretkey", "privatekey", "certkey"];

/// The credentials in the text of a field, in no order. The field's name may be empty.
pub(super) fn find(field: &str, text: &str) -> Vec<Span> {
    let mut spans = Vec::new();
    if text.contains(':') {
        url::find(text, &mut spans);
    }
    if ADDRESSES.contains(&field) {
        spans.extend(url::login_of_address(text));
    }
    if MESSAGES.contains(&field) {
        values_in_keys(text, &mut spans);
    }
    private_keys(text, &mut spans);
    tokens(field, text, &mut spans);
    spans
}

/// Whether a parameter or a Secret's key of this name holds a credential.
pub(super) fn names_a_credential(name: &str) -> bool {
    let letters: String = name
        .chars()
        .filter(char::is_ascii_alphabetic)
        .map(|c| c.to_ascii_lowercase())
        .collect();
    CREDENTIAL_ENDINGS
        .iter()
        .chain(&KEY_ENDINGS)
        .any(|ending| letters.ends_with(ending))
}

/// Whether a text is only a placeholder for a value, such as a variable or a word from a manual.
pub(super) fn is_placeholder(text: &str) -> bool {
    let is_between = |open: &str, close: &str| text.starts_with(open) && text.ends_with(close);
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    is_between("$(", ")")
        || is_between("${", "}")
        || is_between("{{", "}}")
        || text.strip_prefix('$').is_some_and(is_name)
        || ["%s", "USER", "PASSWORD", "TOKEN", "PORT"].contains(&text)
}

/// A stored message may quote the Secret key that YAML makes of `{password:VALUE}`.
fn values_in_keys(text: &str, spans: &mut Vec<Span>) {
    const OPENING: &str = " data[";
    for (start, part) in parts_after(text, OPENING) {
        let key = part.split(']').next().unwrap_or_default();
        if let Some(colon) = key.find(':') {
            spans.push(start + colon + 1..start + key.len());
        }
    }
}

/// The text from each occurrence of `separator` to the next, with the offset at which it starts.
fn parts_after<'t>(text: &'t str, separator: &str) -> Vec<(usize, &'t str)> {
    let mut parts = Vec::new();
    let mut start = 0;
    for (index, part) in text.split(separator).enumerate() {
        if index > 0 {
            parts.push((start, part));
        }
        start += part.len() + separator.len();
    }
    parts
}

/// Finds the body of each private key in PEM or OpenPGP armour, even a truncated one.
fn private_keys(text: &str, spans: &mut Vec<Span>) {
    const BEGIN: &str = "-----BEGIN ";
    let is_encoded = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=' | '\\');
    for (start, part) in parts_after(text, BEGIN) {
        if let Some((label, rest)) = part.split_once("-----")
            && label.contains("PRIVATE KEY")
        {
            let rest = rest.trim_start();
            let body = match rest.split_once("-----END ") {
                Some((body, _)) => body,
                None if rest.chars().take(16).all(is_encoded) => rest
                    .split(|c: char| !is_encoded(c) && !c.is_whitespace())
                    .next()
                    .unwrap_or_default(),
                None => "",
            };
            let body_start = start + part.len() - rest.len();
            spans.push(body_start..body_start + body.trim_end().len());
        }
    }
}

/// Well-known tokens, and what follows the scheme in an `Authorization` header.
fn tokens(field: &str, text: &str, spans: &mut Vec<Span>) {
    let bytes = text.as_bytes();
    let mut start = 0;
    while start < bytes.len() {
        let mut end = start;
        while end < bytes.len()
            && matches!(bytes[end], b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-' | b'.')
        {
            end += 1;
        }
        // The letter of an escape such as `\n` is not part of the word.
        if end > start
            && start > 0
            && bytes[start - 1] == b'\\'
            && matches!(bytes[start], b'n' | b'r' | b't')
        {
            start += 1;
        }
        match end - start {
            MIN_TOKEN_BYTES.. => {
                let word = text[start..end].trim_end_matches('.');
                if is_token(word) {
                    spans.push(start..start + word.len());
                }
            }
            // The lengths of `Basic`, `token` and `Bearer`.
            5 | 6 => spans.extend(after_scheme(field, text, start..end)),
            _ => {}
        }
        start = end + 1;
    }
}

fn is_token(word: &str) -> bool {
    let is_jwt = word.starts_with("eyJ") && word.matches('.').count() >= 2;
    let cannot_be_object_name = || word.contains(|c: char| c.is_ascii_uppercase() || c == '_');
    is_jwt
        || OWN_TOKEN_PREFIXES
            .iter()
            .any(|prefix| word.starts_with(prefix))
        || (TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) && cannot_be_object_name())
}

/// The credential that follows `word`, if that is an HTTP authentication scheme.
fn after_scheme(field: &str, text: &str, word: Span) -> Option<Span> {
    let is_scheme = |scheme: &str| text[word.clone()].eq_ignore_ascii_case(scheme);
    let rest = text[word.end..].strip_prefix(' ')?;
    if !is_scheme("bearer") && !is_scheme("basic") && !is_scheme("token") {
        return None;
    }
    let is_part = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    let credential = rest.split(|c| !is_part(c)).next()?.trim_end_matches('.');
    let before = &text[text.ceil_char_boundary(word.start.saturating_sub(24))..word.start];
    let before = before.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    let is_in_header = [field, before]
        .iter()
        .any(|name| name.to_ascii_lowercase().ends_with("authorization"));
    let has = |test: fn(&u8) -> bool| credential.as_bytes().iter().skip(1).any(test);
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
    let is_secret = if is_in_header {
        is_mixed || has(|byte| !byte.is_ascii_alphabetic())
    } else {
        let is_random = has(u8::is_ascii_digit) && (is_mixed || is_scheme("bearer"));
        !is_scheme("token") && credential.len() >= 12 && (is_random || credential.ends_with('='))
    };
    let start = word.end + 1;
    is_secret.then_some(start..start + credential.len())
}
