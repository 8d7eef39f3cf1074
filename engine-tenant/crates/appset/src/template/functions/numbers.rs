//! Functions on numbers. As in Sprig, what is no number counts as 0.

use std::num::IntErrorKind;

use gotmpl::Value;

use super::{
    Arguments,
    Arity::{AtLeast, Between, Is},
    CallResult, Function, check_size, list,
};

pub const FUNCTIONS: &[Function] = &[
    ("int", Is(1), |args| {
        integer(&args.values[0]).map(Value::Int)
    }),
    ("int64", Is(1), |args| {
        integer(&args.values[0]).map(Value::Int)
    }),
    ("atoi", Is(1), |args| Ok(Value::Int(atoi(args.text(0)?)))),
    ("float64", Is(1), |args| {
        float(&args.values[0]).map(Value::Float)
    }),
    ("floor", Is(1), |args| {
        Ok(Value::Float(float(&args.values[0])?.floor()))
    }),
    ("ceil", Is(1), |args| {
        Ok(Value::Float(float(&args.values[0])?.ceil()))
    }),
    ("add", AtLeast(0), |args| {
        fold(0, args.values, i64::checked_add)
    }),
    ("add1", Is(1), |args| fold(1, args.values, i64::checked_add)),
    ("sub", Is(2), |args| reduce(args, i64::checked_sub)),
    ("mul", AtLeast(1), |args| reduce(args, i64::checked_mul)),
    ("div", Is(2), |args| reduce(args, i64::checked_div)),
    ("mod", Is(2), |args| reduce(args, i64::checked_rem)),
    ("max", AtLeast(1), |args| {
        reduce(args, |x, y| Some(x.max(y)))
    }),
    ("min", AtLeast(1), |args| {
        reduce(args, |x, y| Some(x.min(y)))
    }),
    ("until", Is(1), |args| {
        list(steps(0, args.int(0)?, args.int(0)?.signum())?.map(Value::Int))
    }),
    ("untilStep", Is(3), |args| {
        list(steps(args.int(0)?, args.int(1)?, args.int(2)?)?.map(Value::Int))
    }),
    ("seq", Between(1, 3), sequence),
];

const OVERFLOW: &str = "divides by zero or overflows";

pub fn integer(value: &Value) -> Result<i64, String> {
    match value {
        Value::String(text) => Ok(parse_integer(text).unwrap_or_default()),
        Value::Bool(truth) => Ok((*truth).into()),
        // Go's answer depends on the processor.
        Value::Float(number) if !(i64::MIN as f64..i64::MAX as f64).contains(number) => {
            Err(OVERFLOW.into())
        }
        other => Ok(other.as_int().unwrap_or_default()),
    }
}

/// A decimal number. One that is out of range gives the nearest that is not.
fn atoi(text: &str) -> i64 {
    text.parse::<i64>()
        .unwrap_or_else(|error| match error.kind() {
            IntErrorKind::PosOverflow => i64::MAX,
            IntErrorKind::NegOverflow => i64::MIN,
            _ => 0,
        })
}

/// A Go literal, so `010` is 8. It may end in `.0`.
fn parse_integer(text: &str) -> Option<i64> {
    let text = match text.trim_end_matches('0').strip_suffix('.') {
        Some(whole) if text.ends_with('0') => whole,
        _ => text,
    };
    let unsigned = text
        .strip_prefix(['+', '-'])
        .unwrap_or(text)
        .to_ascii_lowercase();
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (16, &unsigned[2..]),
        [b'0', b'o', ..] => (8, &unsigned[2..]),
        [b'0', b'b', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, &unsigned[..]),
        _ => (10, &unsigned[..]),
    };
    if unsigned.split('_').any(str::is_empty) || digits.starts_with(['+', '-']) {
        return None;
    }
    let magnitude = i128::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    let number = if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    };
    number.try_into().ok()
}

fn float(value: &Value) -> Result<f64, String> {
    let Value::String(text) = value else {
        return Ok(value
            .as_float()
            .unwrap_or(f64::from(*value == Value::Bool(true))));
    };
    let lower = text.to_ascii_lowercase();
    if lower.trim_start_matches(['+', '-']).starts_with("0x") && lower.contains('p') {
        return Err("hexadecimal fractions are not supported".into());
    }
    let is_digit = |c: char| c.is_ascii_digit();
    let is_between_digits =
        |(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
    Ok(match text.replace('_', "").parse::<f64>() {
        Ok(number) if number.is_infinite() && !lower.contains("inf") => 0.0,
        Ok(number) if text.match_indices('_').all(is_between_digits) => number,
        _ => 0.0,
    })
}

fn fold(start: i64, values: &[Value], step: fn(i64, i64) -> Option<i64>) -> CallResult {
    let mut result = start;
    for value in values {
        result = step(result, integer(value)?).ok_or(OVERFLOW)?;
    }
    Ok(Value::Int(result))
}

fn reduce(args: Arguments, step: fn(i64, i64) -> Option<i64>) -> CallResult {
    fold(integer(&args.values[0])?, &args.values[1..], step)
}

/// From `start` up to `stop`, without it. There are none if `step` leads away.
fn steps(start: i64, stop: i64, step: i64) -> Result<impl Iterator<Item = i64>, String> {
    let leads_there = step != 0 && (step > 0) == (stop > start);
    let count = if leads_there {
        stop.abs_diff(start).div_ceil(step.unsigned_abs())
    } else {
        0
    };
    check_size(count.try_into().unwrap_or(usize::MAX), size_of::<Value>())?;
    Ok((0..count as i64).map(move |index| start.wrapping_add(index.wrapping_mul(step))))
}

/// `seq [first [step]] last`.
fn sequence(args: Arguments) -> CallResult {
    let first = if args.values.len() > 1 {
        args.int(0)?
    } else {
        1
    };
    let last = args.int(args.values.len() - 1)?;
    let direction = if last < first { -1 } else { 1 };
    let step = if args.values.len() == 3 {
        args.int(1)?
    } else {
        direction
    };
    let numbers = steps(first, last.checked_add(direction).ok_or(OVERFLOW)?, step)?;
    let numbers: Vec<_> = numbers.map(|number| number.to_string()).collect();
    Ok(numbers.join(" ").into())
}
