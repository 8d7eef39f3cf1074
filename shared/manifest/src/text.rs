//! Users' text, made fit to show.

use std::borrow::Cow;

/// Spells out control and text-direction characters, line ends too, so that users' text cannot
/// steer a terminal or pass for another line of output.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if steers(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// At most `limit` bytes of a text, of which the last are an ellipsis if there was more.
pub fn cut(mut text: String, limit: usize) -> String {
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
    fn a_long_text_is_cut_between_characters() {
        assert_eq!(cut("x".repeat(8), 8), "x".repeat(8));
        assert_eq!(cut("é".repeat(8), 8), "éé…");
    }
}
