//! Limits on what one set's templates may cost. Tenants can write templates, and all tenants share
//! the engine.
//!
//! An element's allowance is counted in bytes handled, so the same input always meets the same
//! limit. The clock only bounds the sum over a whole set.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use gotmpl::Value;

use super::Parameters;

/// What rendering one element may read and write.
pub const ELEMENT_BYTES: usize = 8 << 20;
/// What a value or a step costs beside its text.
pub const OVERHEAD: usize = 32;
const SET_BYTES: usize = 128 << 20;
const SET_TIME: Duration = Duration::from_secs(60);
/// A little more than a file may hold.
const MAX_DEPTH: usize = 110;

const ELEMENT_SPENT: &str =
    "the template handles more than 8 MiB for one Application; shorten its loops or its values";
const SET_SPENT: &str =
    "the set's parameters and Applications take more than 128 MiB; split the set";
const TOO_SLOW: &str =
    "generating the set takes more than 60 s; simplify its templates or split it";
const TOO_DEEP: &str = "the template builds a value that is nested too deeply";

/// One set's allowance.
pub struct Meter {
    deadline: Instant,
    spent: AtomicUsize,
    kept: AtomicUsize,
}

impl Meter {
    pub fn new() -> Self {
        Self {
            deadline: Instant::now() + SET_TIME,
            spent: AtomicUsize::new(0),
            kept: AtomicUsize::new(0),
        }
    }

    /// Starts the next element.
    pub fn refill(&self) {
        self.spent.store(0, Relaxed);
    }

    pub fn spend(&self, bytes: usize) -> Result<(), &'static str> {
        self.spent.fetch_add(bytes, Relaxed);
        self.check()
    }

    /// Says whether the present element has used up its share.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.spent.load(Relaxed) > ELEMENT_BYTES {
            Err(ELEMENT_SPENT)
        } else {
            self.check_clock()
        }
    }

    /// Spends a value's size. A part that it holds twice counts twice, as it would when printed.
    pub fn spend_on(&self, value: &Value) -> Result<(), &'static str> {
        self.spend_at(value, 0)
    }

    fn spend_at(&self, value: &Value, depth: usize) -> Result<(), &'static str> {
        if depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.spend(OVERHEAD + value.as_str().map_or(0, str::len))?;
        match value {
            Value::List(items) => items
                .iter()
                .try_for_each(|item| self.spend_at(item, depth + 1)),
            Value::Map(fields) => fields.iter().try_for_each(|(key, field)| {
                self.spend(key.len()).and(self.spend_at(field, depth + 1))
            }),
            _ => Ok(()),
        }
    }

    pub fn keep(&self, data: &Parameters) -> Result<(), &'static str> {
        let bytes = weight(data, false);
        if self.kept.fetch_add(bytes, Relaxed) + bytes > SET_BYTES {
            Err(SET_SPENT)
        } else {
            self.check_clock()
        }
    }

    fn check_clock(&self) -> Result<(), &'static str> {
        if Instant::now() > self.deadline {
            Err(TOO_SLOW)
        } else {
            Ok(())
        }
    }
}

/// Roughly the memory that data takes, as it is or with each value under its whole path.
pub fn weight(data: &Parameters, flat: bool) -> usize {
    let mut total = 0;
    let mut waiting: Vec<_> = data.iter().map(|(key, value)| (key.len(), value)).collect();
    while let Some((name, value)) = waiting.pop() {
        total += OVERHEAD + name + value.as_str().map_or(0, str::len);
        let path = if flat { name } else { 0 };
        waiting.extend(
            value
                .as_array()
                .into_iter()
                .flatten()
                .map(|item| (path, item)),
        );
        waiting.extend(
            value
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, field)| (path + key.len(), field)),
        );
    }
    total
}
