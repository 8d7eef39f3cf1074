//! Prepares user-supplied text for display.

use std::borrow::Cow;

/// What is shown in place of a secret value.
pub const HIDDEN: &str = "********";

/// The longest word that a cut never splits.
const LONGEST_WORD: usize = 200;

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
        text.truncate(end_of_whole_words(
            &text,
            limit.saturating_sub('…'.len_utf8()),
        ));
        text.push('…');
        text.shrink_to_fit();
    }
    text
}

/// Cuts the middle out of a text that is longer than three times `kept` bytes, and leaves at most
/// `kept` at each end.
pub fn truncate_middle(mut text: String, kept: usize) -> String {
    if text.len() > 3 * kept {
        let start = end_of_whole_words(&text, kept);
        let end = start_of_whole_words(&text, text.len() - kept);
        text.replace_range(start..end, " … ");
    }
    text
}

/// The position at or before `index` where the text can be cut without splitting a word. Redaction
/// may come after the cut, and would not recognise half of a credential.
fn end_of_whole_words(text: &str, index: usize) -> usize {
    let index = text.floor_char_boundary(index);
    if text[index..].starts_with(char::is_whitespace) {
        return index;
    }
    match text[..index].rfind(char::is_whitespace) {
        Some(space) if index - space <= LONGEST_WORD => space,
        _ => index,
    }
}

/// The same at or after `index`.
fn start_of_whole_words(text: &str, index: usize) -> usize {
    let index = text.ceil_char_boundary(index);
    if text[..index].ends_with(char::is_whitespace) {
        return index;
    }
    match text[index..].split_once(char::is_whitespace) {
        Some((word, rest)) if word.len() <= LONGEST_WORD => text.len() - rest.len(),
        _ => index,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_is_truncated_at_a_character_boundary() {
        assert_eq!(truncate("x".repeat(8), 8), "x".repeat(8));
        assert_eq!(truncate("é".repeat(8), 8), "éé…");
    }

    #[test]
    fn no_cut_leaves_a_part_of_a_credential() {
        for words_before in 0..60 {
            let text = format!(
                "{}S3CR3T-PA55W0RD{}",
                "a ".repeat(words_before),
                " b".repeat(60 - words_before)
            );
            for cut in [
                truncate(text.clone(), 40),
                truncate_middle(text.clone(), 40),
            ] {
                assert!(cut.len() < text.len() && cut.contains('…'), "{cut}");
                let rest = cut.replace("S3CR3T-PA55W0RD", "");
                assert!(
                    !rest.contains(|c: char| c.is_uppercase() || c.is_numeric()),
                    "{cut}"
                );
            }
        }
    }
}
