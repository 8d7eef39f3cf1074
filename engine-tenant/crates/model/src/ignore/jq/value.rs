//! jaq's JSON value, with each operation charged to the [budget](super::budget).
//!
//! Every value that is built is charged by its size, so none is larger or deeper than the budget
//! allows.

use std::{
    cell::Cell,
    cmp::Ordering,
    fmt,
    ops::{Add, Div, Mul, Neg, Rem, Sub},
};

use jaq_core::{Error, Exn, ValR, ValT, ValX, box_iter::BoxIter, path::Opt, val::Range};
use jaq_json::{Num, Val};
use jaq_std::ValT as StdValT;
use serde_json::Value;

use super::budget::{BYTES_PER_STEP, charge, charge_for};

/// A step into null, or into a slice, can be repeated for ever. Its cost keeps paths short enough
/// to drop.
const REPEATABLE_STEP_COST: usize = 32;

/// A value in an expression.
#[derive(Debug)]
pub struct Metered(pub Val);

/// The same value for jaq. It is not charged.
pub fn from_json(value: &Value) -> Val {
    match value {
        Value::Null => Val::Null,
        Value::Bool(truth) => Val::Bool(*truth),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => Val::Num(Num::from_integral(integer)),
            None => number.as_f64().map_or(Val::Null, Val::from),
        },
        Value::String(text) => Val::from(text.clone()),
        Value::Array(items) => items.iter().map(from_json).collect(),
        Value::Object(fields) => Val::obj(
            fields
                .iter()
                .map(|(key, field)| (Val::from(key.clone()), from_json(field)))
                .collect(),
        ),
    }
}

/// jaq's own errors print their values, which would cost as much as the values do.
pub fn wrong_type() -> Error<Metered> {
    Error::new(Metered(Val::from("wrong type".to_owned())))
}

/// The number of a text's bytes, or of a container's items.
pub fn size(value: &Val) -> usize {
    match value {
        Val::BStr(text) | Val::TStr(text) => text.len(),
        Val::Arr(items) => items.len(),
        Val::Obj(fields) => fields.len(),
        Val::Null | Val::Bool(_) | Val::Num(_) => 0,
    }
}

impl Metered {
    /// Charges for a value that has just been built.
    pub fn new(value: Val) -> Self {
        charge_for(&value);
        Self(value)
    }

    fn built(result: ValR<Val>) -> ValR<Self> {
        result.map(Self::new).map_err(|_| wrong_type())
    }

    fn combine(self, other: Self, operation: fn(Val, Val) -> ValR<Val>) -> ValR<Self> {
        charge_for(&self.0);
        charge_for(&other.0);
        Self::built(operation(self.0, other.0))
    }

    fn charge_to_compare(&self, other: &Self) {
        if size(&self.0) > 0 && size(&other.0) > 0 {
            charge_for(if size(&self.0) < size(&other.0) {
                &self.0
            } else {
                &other.0
            });
        }
    }

    /// A text times a number is that text repeated.
    fn charge_to_repeat(&self, times: &Self) {
        if self.is_utf8_str()
            && let Some(times) = times.as_f64()
        {
            charge(size(&self.0).max(1).saturating_mul(times as usize) / BYTES_PER_STEP);
        }
    }

    fn charge_to_iterate(&self) {
        charge(if self.0.is_utf8_str() {
            1
        } else {
            size(&self.0)
        });
    }

    fn charge_to_index(&self, index: &Self) {
        let cost = charge_for(&index.0);
        match (&self.0, &index.0) {
            (Val::Obj(_), _) | (Val::Arr(_), Val::Num(_)) => {}
            // A search for a part, or a slice.
            (whole, Val::Arr(_) | Val::Obj(_)) => charge(
                charge_for(whole)
                    .saturating_mul(cost)
                    .saturating_add(REPEATABLE_STEP_COST),
            ),
            _ => charge(REPEATABLE_STEP_COST),
        }
    }

    /// Runs one of jaq's updates with `change`, whose exceptions are of another type than jaq's and
    /// so are passed back separately.
    fn update<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        change: impl Fn(Self) -> I,
        run: impl FnOnce(Val, &dyn Fn(Val) -> std::vec::IntoIter<ValX<'a, Val>>) -> ValX<'a, Val>,
    ) -> ValX<'a, Self> {
        charge_for(&self.0);
        let raised = Cell::new(None);
        let unwrap = |output: ValX<'a, Self>| {
            output
                .map(|value| Self::new(value.0).0)
                .map_err(|exception| {
                    raised.set(raised.take().or(Some(exception)));
                    Exn::from(Error::new(Val::Null))
                })
        };
        let result = run(self.0, &|value| {
            Vec::from_iter(change(Self(value)).map(unwrap)).into_iter()
        });
        result
            .map(Self::new)
            .map_err(|_| raised.take().unwrap_or_else(|| wrong_type().into()))
    }
}

fn plain_range(range: Range<&Metered>) -> Range<&Val> {
    range.start.map(|start| &start.0)..range.end.map(|end| &end.0)
}

impl ValT for Metered {
    fn from_num(text: &str) -> ValR<Self> {
        charge(text.len());
        Self::built(Val::from_num(text))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(fields: I) -> ValR<Self> {
        Self::built(Val::from_map(
            fields.into_iter().map(|(key, field)| (key.0, field.0)),
        ))
    }

    fn key_values(self) -> BoxIter<'static, ValR<(Self, Self), Self>> {
        self.charge_to_iterate();
        let fields = self.0.key_values();
        Box::new(fields.map(|field| {
            field
                .map(|(key, field)| (Self(key), Self(field)))
                .map_err(|_| wrong_type())
        }))
    }

    fn values(self) -> Box<dyn Iterator<Item = ValR<Self>>> {
        self.charge_to_iterate();
        Box::new(
            self.0
                .values()
                .map(|item| item.map(Self).map_err(|_| wrong_type())),
        )
    }

    fn index(self, index: &Self) -> ValR<Self> {
        self.charge_to_index(index);
        self.0.index(&index.0).map(Self).map_err(|_| wrong_type())
    }

    fn range(self, range: Range<&Self>) -> ValR<Self> {
        charge_for(&self.0);
        charge(REPEATABLE_STEP_COST);
        Self::built(self.0.range(plain_range(range)))
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        f: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        self.update(f, |value, change| value.map_values(opt, change))
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        index: &Self,
        opt: Opt,
        f: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        self.charge_to_index(index);
        self.update(f, |value, change| value.map_index(&index.0, opt, change))
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        f: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        self.update(f, |value, change| {
            value.map_range(plain_range(range), opt, change)
        })
    }

    fn as_bool(&self) -> bool {
        self.0.as_bool()
    }

    fn into_string(self) -> Self {
        charge_for(&self.0);
        Self::new(self.0.into_string())
    }
}

impl StdValT for Metered {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        self.charge_to_iterate();
        self.0
            .into_seq::<Vec<_>>()
            .map(|items| items.into_iter().map(Self).collect())
            .map_err(Self)
    }

    fn is_int(&self) -> bool {
        self.0.is_int()
    }

    fn as_isize(&self) -> Option<isize> {
        StdValT::as_isize(&self.0)
    }

    fn as_f64(&self) -> Option<f64> {
        StdValT::as_f64(&self.0)
    }

    fn is_utf8_str(&self) -> bool {
        self.0.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        StdValT::as_bytes(&self.0).inspect(|bytes| charge(bytes.len() / BYTES_PER_STEP))
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self::new(self.0.as_sub_str(part))
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self::new(Val::from_utf8_bytes(bytes))
    }
}

impl Clone for Metered {
    fn clone(&self) -> Self {
        charge(1);
        Self(self.0.clone())
    }
}

impl fmt::Display for Metered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        charge_for(&self.0);
        self.0.fmt(f)
    }
}

macro_rules! built_from {
    ($($plain:ty),*) => {$(
        impl From<$plain> for Metered {
            fn from(plain: $plain) -> Self {
                Self::new(plain.into())
            }
        }
    )*};
}

built_from!(bool, isize, usize, f64, String);

impl From<Range<Self>> for Metered {
    fn from(range: Range<Self>) -> Self {
        Self::new(Val::from(
            range.start.map(|start| start.0)..range.end.map(|end| end.0),
        ))
    }
}

impl FromIterator<Self> for Metered {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self::new(
            items
                .into_iter()
                .inspect(|_| charge(1))
                .map(|item| item.0)
                .collect(),
        )
    }
}

impl PartialEq for Metered {
    fn eq(&self, other: &Self) -> bool {
        self.charge_to_compare(other);
        self.0 == other.0
    }
}

impl Eq for Metered {}

impl PartialOrd for Metered {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Metered {
    fn cmp(&self, other: &Self) -> Ordering {
        // Maps are sorted by their keys first, so both count in full.
        if size(&self.0) > 0 && size(&other.0) > 0 {
            charge_for(&self.0);
            charge_for(&other.0);
        }
        self.0.cmp(&other.0)
    }
}

impl Add for Metered {
    type Output = ValR<Self>;

    fn add(self, other: Self) -> ValR<Self> {
        self.combine(other, Val::add)
    }
}

impl Sub for Metered {
    type Output = ValR<Self>;

    fn sub(self, other: Self) -> ValR<Self> {
        self.combine(other, Val::sub)
    }
}

impl Mul for Metered {
    type Output = ValR<Self>;

    fn mul(self, other: Self) -> ValR<Self> {
        self.charge_to_repeat(&other);
        other.charge_to_repeat(&self);
        self.combine(other, Val::mul)
    }
}

impl Div for Metered {
    type Output = ValR<Self>;

    fn div(self, other: Self) -> ValR<Self> {
        // A text may be split at each of its bytes.
        charge(size(&self.0));
        self.combine(other, Val::div)
    }
}

impl Rem for Metered {
    type Output = ValR<Self>;

    fn rem(self, other: Self) -> ValR<Self> {
        self.combine(other, Val::rem)
    }
}

impl Neg for Metered {
    type Output = ValR<Self>;

    fn neg(self) -> ValR<Self> {
        Self::built(-self.0)
    }
}
