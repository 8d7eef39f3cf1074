//! Prepares user-supplied text for display.

use std::borrow::Cow;

/// What is shown in place of a secret value.
pub const HIDDEN: &str = "********";

/// Escapes control characters, including line ends, and text-direction characters, so that
/// user-supplied text cannot control a terminal or forge another line of output.
pub fn printable(text: &str) -> Cow<'_, str> {
    let needs_escape =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if needs_escape(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Truncates a text to at most `limit` bytes. A truncated text ends with an ellipsis.
pub fn truncate(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub('…'.len_utf8())));
        text.push('…');
        text.shrink_to_fit();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_is_truncated_at_a_character_boundary() {
        assert_eq!(truncate("x".repeat(8), 8), "x".repeat(8));
        assert_eq!(truncate("é".repeat(8), 8), "éé…");
    }
}
