//! How `kubectl` reads a scalar: as YAML 1.1 with Go's number syntax, and then converted to JSON.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Number, Value};

/// Why a scalar cannot be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("a value tagged !!binary is not valid base64")]
    InvalidBase64,
    #[error("a value does not have the type that its tag names")]
    TagMismatch,
    #[error("JSON has no infinity or NaN; quote the value")]
    NotFinite,
    #[error("a key is empty or null; quote it")]
    NullKey,
}

/// A scalar with its type resolved.
#[derive(Clone, PartialEq)]
pub(super) enum Scalar {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

impl Scalar {
    /// A scalar with one of YAML's own tags, such as `str`.
    pub fn tagged(tag: &str, text: &str) -> Result<Self, Error> {
        match (tag, Self::typed(text)) {
            ("binary", _) => match BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")) {
                Ok(bytes) => Ok(Self::Text(String::from_utf8_lossy(&bytes).into())),
                Err(_) => Err(Error::InvalidBase64),
            },
            ("null", Some(value @ Self::Null))
            | ("bool", Some(value @ Self::Bool(_)))
            | ("int", Some(value @ Self::Int(_)))
            | ("float", Some(value @ Self::Float(_))) => Ok(value),
            ("float", Some(Self::Int(whole))) => Ok(Self::Float(whole as f64)),
            ("null" | "bool" | "int" | "float", _) => Err(Error::TagMismatch),
            _ => Ok(Self::Text(text.into())),
        }
    }

    /// The typed value of an unquoted scalar, or `None` if it is a string.
    pub fn typed(text: &str) -> Option<Self> {
        Some(match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
                Self::Bool(true)
            }
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False"
            | "FALSE" => Self::Bool(false),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            _ => match text.as_bytes()[0] {
                b'.' if underscores_are_between_digits(text) => float(&text.replace('_', ""))?,
                b'+' | b'-' | b'0'..=b'9' => {
                    let digits = text.replace('_', "");
                    integer(&digits).or_else(|| float(&digits))?
                }
                _ => return None,
            },
        })
    }

    /// The scalar as a JSON value. A whole float becomes an integer, as Go prints it without a
    /// point.
    pub fn into_value(self) -> Result<Value, Error> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => value.into(),
            Self::Int(value) => value.into(),
            Self::Text(value) => value.into(),
            Self::Float(value) => match value.to_string().parse::<i64>() {
                Ok(whole) => whole.into(),
                Err(_) => Number::from_f64(value).ok_or(Error::NotFinite)?.into(),
            },
        })
    }

    /// The scalar as a JSON key.
    pub fn into_key(self) -> Result<String, Error> {
        match self {
            Self::Null => Err(Error::NullKey),
            Self::Bool(value) => Ok(value.to_string()),
            Self::Int(value) => Ok(value.to_string()),
            Self::Float(value) => Ok(float_key(value as f32)),
            Self::Text(value) => Ok(value),
        }
    }
}

fn underscores_are_between_digits(text: &str) -> bool {
    let is_digit = |index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    text.match_indices('_')
        .all(|(index, _)| is_digit(index - 1) && is_digit(index + 1))
}

fn integer(text: &str) -> Option<Scalar> {
    // Go's parser tries this form separately, and therefore accepts a sign after the prefix.
    if let Some(value) = text
        .strip_prefix("0b")
        .and_then(|digits| i64::from_str_radix(digits, 2).ok())
    {
        return Some(Scalar::Int(value));
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    let value = if text.starts_with('-') {
        -i128::from(magnitude)
    } else {
        i128::from(magnitude)
    };
    match i64::try_from(value) {
        Ok(value) => Some(Scalar::Int(value)),
        Err(_) if unsigned == text => Some(Scalar::Float(magnitude as f64)),
        Err(_) => None,
    }
}

/// Rust's syntax is YAML's plus words for infinity. Those stay text, as does a number that
/// overflows.
fn float(text: &str) -> Option<Scalar> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite())
        .map(Scalar::Float)
}

/// Go's shortest `%g` form.
fn float_key(value: f32) -> String {
    let scientific = format!("{value:e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((_, -4..6)) => value.to_string(),
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => scientific
            .to_lowercase()
            .replace("inf", ".inf")
            .replace("nan", ".nan"),
    }
}
