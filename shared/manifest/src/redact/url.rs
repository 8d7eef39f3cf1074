//! Credentials in URLs. No URL parser is used, since a password with an unescaped character makes a
//! URL malformed.

use super::{
    Span,
    pattern::{is_placeholder, names_a_credential},
};

/// How far from its `@` a login is looked for, once it has a character that would end a URL.
const MAX_LOGIN_BYTES: usize = 256;
const SLACK_WEBHOOK: &str = "hooks.slack.com/services/";
/// Query parameters that hold a credential, although their names are too common to imply that
/// anywhere else.
const PARAMETERS: [&str; 3] = ["sig", "jwt", "sas"];
/// Parameters that hold one only if their value is long, as `?code=EUR` and `?key=checkout` do not.
const AMBIGUOUS_PARAMETERS: [&str; 3] = ["key", "auth", "code"];
const MIN_AMBIGUOUS_VALUE_BYTES: usize = 20;
/// Schemes whose paths often have an `@`.
const WEB_SCHEMES: [&str; 6] = ["http", "https", "oci", "ssh", "git", "docker"];

/// An address without the parts that can hold a credential. It need not be well formed.
pub fn address(url: &str) -> String {
    let url = url.trim();
    let bare = match login_of_address(url) {
        Some(login) => format!("{}{}", &url[..login.start], &url[login.end + 1..]),
        None => url.into(),
    };
    bare.split(['?', '#']).next().unwrap_or_default().into()
}

/// The login of a text that is one address and nothing else, without its `@`.
pub(super) fn login_of_address(url: &str) -> Option<Span> {
    let (scheme, rest) = url.find("://").map_or(("", url), |at| url.split_at(at + 3));
    let is_ssh = scheme.is_empty() || scheme.contains("ssh");
    // A password may hold an unescaped slash, so after a colon every `@` could be the end of the
    // login.
    let server = rest.split('/').next().unwrap_or_default();
    let (login, _) = if server.contains(':') { rest } else { server }.rsplit_once('@')?;
    if is_ssh && !login.contains(':') {
        // An SSH user name is not a secret.
        return None;
    }
    Some(scheme.len()..scheme.len() + login.len())
}

/// The logins and secret parameters of the URLs in any text.
pub(super) fn find(text: &str, spans: &mut Vec<Span>) {
    let mut separators = text.match_indices("://").map(|(at, _)| at).peekable();
    while let Some(separator) = separators.next() {
        let start = separator + 3;
        let rest = &text[start..separators.peek().copied().unwrap_or(text.len())];
        let url = rest.split(ends_url).next().unwrap_or_default();
        let scheme = text[..separator]
            .rsplit(|c: char| !c.is_ascii_alphabetic())
            .next()
            .unwrap_or_default();
        let mut found = Vec::new();
        if let Some(end) = end_of_login(scheme, url, rest) {
            found.extend(secret_part(scheme, &rest[..end], &rest[end + 1..]));
        }
        if url.starts_with(SLACK_WEBHOOK) {
            found.push(SLACK_WEBHOOK.len()..url.len());
        }
        found.extend(parameters(url));
        for span in found {
            spans.push(start + span.start..start + span.end);
        }
    }
    spans.extend(
        text.match_indices('@')
            .filter_map(|(at, _)| password_with_no_scheme(text, at)),
    );
}

pub(super) fn ends_url(c: char) -> bool {
    c.is_whitespace() || c.is_control() || matches!(c, '"' | '<' | '>' | '`')
}

/// The offset of the `@` that ends a URL's login. Both `url` and `rest` start after `://`, and
/// `rest` continues past where `url` seems to end.
fn end_of_login(scheme: &str, url: &str, rest: &str) -> Option<usize> {
    let server = url.split(['/', '?', '#']).next().unwrap_or_default();
    if let Some((login, host)) = server.rsplit_once('@') {
        // If what follows the `@` does not look like a host, the `@` may be part of the password.
        let may_be_password = login.contains(':') && !host.contains(['.', ':']);
        if may_be_password {
            return url.rfind('@');
        }
        return Some(login.len());
    }
    if server.starts_with('[') {
        return None;
    }
    let (_, port) = server.split_once(':')?;
    let first_word = port
        .split(|c: char| !c.is_ascii_alphanumeric())
        .next()
        .unwrap_or_default();
    let is_number = !first_word.is_empty() && first_word.bytes().all(|byte| byte.is_ascii_digit());
    if is_number {
        // A password may begin with digits, and then looks like a port.
        let is_web = WEB_SCHEMES
            .iter()
            .any(|web| scheme.eq_ignore_ascii_case(web));
        let is_login = |at: &usize| {
            url[server.len()..].starts_with('#') || !(is_web || url[..*at].contains('='))
        };
        return url.rfind('@').filter(is_login);
    }
    if port.is_empty() || is_placeholder(first_word) || is_placeholder(port) || port == "{{" {
        return None;
    }
    // A password may have a space, whereas `http://$host:$port; # ask ada@example.com` has none.
    let line = rest[..rest.floor_char_boundary(MAX_LOGIN_BYTES)]
        .lines()
        .next()?;
    let is_login = |at: &usize| {
        line[..*at].matches(char::is_whitespace).count() <= 1 && !port.starts_with('$')
    };
    url.rfind('@').or_else(|| line.find('@').filter(is_login))
}

/// The secret part of a login. Over HTTP the user name may be a token, so the whole login is
/// secret.
fn secret_part(scheme: &str, login: &str, host: &str) -> Option<Span> {
    let is_http = ["http", "https", "oci"]
        .iter()
        .any(|http| scheme.eq_ignore_ascii_case(http));
    match login.split_once(':') {
        _ if is_digest(host) => None,
        Some((_, password)) if is_placeholder(password) => None,
        None if is_placeholder(login) => None,
        _ if is_http => Some(0..login.len()),
        Some((user, _)) => Some(user.len() + 1..login.len()),
        None if login.len() >= 16 && !scheme.eq_ignore_ascii_case("ssh") => Some(0..login.len()),
        None => None,
    }
}

/// What follows the `@` in an image's name.
fn is_digest(text: &str) -> bool {
    text.starts_with("sha256:") || text.starts_with("sha512:")
}

/// The password in `user:password@host/path`, a common way to write a registry or a database.
/// `group:name@host` is not an address.
fn password_with_no_scheme(text: &str, at: usize) -> Option<Span> {
    let before = &text[text.ceil_char_boundary(at.saturating_sub(MAX_LOGIN_BYTES))..at];
    let login = before.rsplit(|c| ends_url(c) || c == '/').next()?;
    let (user, password) = login.split_once(':')?;
    let after = &text[at + 1..];
    let past_host =
        after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'));
    if past_host.len() == after.len() {
        return None;
    }
    let path = past_host.strip_prefix(['/', ':', '('])?;
    // After a colon comes a port or a repository's path, unlike in `user:ada@example.com:admin`.
    let is_role = past_host.starts_with(':')
        && !path.starts_with(|c: char| c.is_ascii_digit())
        && !path
            .chars()
            .take(MAX_LOGIN_BYTES)
            .take_while(|c| !ends_url(*c))
            .any(|c| c == '/' || c == '.');
    let is_address =
        path.starts_with(|c: char| c.is_ascii_alphanumeric()) && !is_digest(after) && !is_role;
    let is_in_path = before[..before.len() - login.len()].ends_with('/');
    let is_secret = !user.is_empty() && password != "git" && !is_placeholder(password);
    if is_address && is_secret && !is_in_path {
        Some(at - password.len()..at)
    } else {
        None
    }
}

/// The values of secret parameters: those in a query, whose `&` may have been escaped for JSON or
/// HTML, and those that follow a `;` as in JDBC.
fn parameters(url: &str) -> Vec<Span> {
    let mut spans = parameters_after(url, &['?', '#'], &['?', '#', '&', '\\']);
    if url.split('?').next().is_some_and(|path| path.contains(';')) {
        spans.extend(parameters_after(url, &[';'], &[';']));
    }
    spans
}

fn parameters_after(url: &str, first: &[char], separators: &[char]) -> Vec<Span> {
    let mut spans = Vec::new();
    let Some(query) = url.find(first) else {
        return spans;
    };
    let mut start = query + 1;
    for pair in url[start..].split(separators) {
        if let Some((name, value)) = pair.split_once('=') {
            let value_start = start + name.len() + 1;
            let name = name.trim_start_matches("u0026").trim_start_matches("amp;");
            // Punctuation that ends a sentence or a quotation is not part of the URL.
            let value = if is_placeholder(value) {
                ""
            } else {
                value.trim_end_matches([':', ';', ',', '.', '\'', ')'])
            };
            let is_among =
                |names: &[&str]| names.iter().any(|known| name.eq_ignore_ascii_case(known));
            let is_secret = names_a_credential(name)
                || is_among(&PARAMETERS)
                || (is_among(&AMBIGUOUS_PARAMETERS) && value.len() >= MIN_AMBIGUOUS_VALUE_BYTES);
            if is_secret && !is_placeholder(value) && !["{{", "true", "false"].contains(&value) {
                spans.push(value_start..value_start + value.len());
            }
        }
        start += pair.len() + 1;
    }
    spans
}
