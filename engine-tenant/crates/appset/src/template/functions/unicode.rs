//! Characters as Go classifies them. Go maps case one character to one, and uses the general
//! category alone.

use std::sync::LazyLock;

use regex::Regex;

macro_rules! class {
    ($name:ident, $pattern:literal) => {
        pub fn $name(c: char) -> bool {
            static CLASS: LazyLock<Regex> =
                LazyLock::new(|| Regex::new($pattern).expect("the literal is valid"));
            CLASS.is_match(c.encode_utf8(&mut [0; 4]))
        }
    };
}

class!(is_letter, r"\p{L}");
class!(is_capital, r"\p{Lu}");
class!(is_punctuation, r"\p{P}");
class!(is_printable, r"[\p{L}\p{M}\p{N}\p{P}\p{S} ]");

pub fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

pub fn upper(c: char) -> char {
    let further = |step| char::from_u32(u32::from(c) + step).unwrap_or(c);
    match c {
        'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ' => further(8),
        'ᾳ' | 'ῃ' | 'ῳ' => further(9),
        _ if c.to_uppercase().len() > 1 => c,
        _ => c.to_uppercase().next().unwrap_or(c),
    }
}

/// The form that starts a word, which digraphs and Georgian letters have apart from their capitals.
pub fn title(c: char) -> char {
    match c {
        'Ǆ'..='ǆ' => 'ǅ',
        'Ǉ'..='ǉ' => 'ǈ',
        'Ǌ'..='ǌ' => 'ǋ',
        'Ǳ'..='ǳ' => 'ǲ',
        'ა'..='ჿ' => c,
        _ => upper(c),
    }
}
