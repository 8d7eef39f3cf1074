//! Amounts such as `500m` and `16Gi`.

use serde_json::Value;

/// A Kubernetes quantity as a number, precise enough to tell which of two is greater.
pub fn amount(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str().map(str::trim) else {
        return value.as_f64();
    };
    let number = text.trim_end_matches(char::is_alphabetic);
    let factor = match &text[number.len()..] {
        "n" => 1000f64.powi(-3),
        "u" => 1000f64.powi(-2),
        "m" => 1000f64.powi(-1),
        "" => 1.0,
        "k" => 1000.0,
        "M" => 1000f64.powi(2),
        "G" => 1000f64.powi(3),
        "T" => 1000f64.powi(4),
        "P" => 1000f64.powi(5),
        "E" => 1000f64.powi(6),
        "Ki" => 1024.0,
        "Mi" => 1024f64.powi(2),
        "Gi" => 1024f64.powi(3),
        "Ti" => 1024f64.powi(4),
        "Pi" => 1024f64.powi(5),
        "Ei" => 1024f64.powi(6),
        _ => return None,
    };
    Some(number.parse::<f64>().ok()? * factor)
}
