//! Amounts such as `500m` and `16Gi`.

use serde_json::Value;

/// The amount that a value stands for, precise enough to tell which of two is greater.
pub fn amount(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str().map(str::trim) else {
        return value.as_f64();
    };
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |suffixes: &[&str]| {
        suffixes
            .iter()
            .position(|suffix| *suffix == &text[number.len()..])
    };
    let decimal = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"])
        .map(|index| 1000f64.powi(index as i32 - 3));
    let binary =
        power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|index| 1024f64.powi(index as i32 + 1));
    Some(number.parse::<f64>().ok()? * decimal.or(binary)?)
}
