//! Limits on what one set's templates may cost. Tenants can write templates, and all tenants share
//! the engine.
//!
//! An element's budget is counted in bytes handled, so the same input always meets the same
//! limit. The clock only bounds the sum over a whole set.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use gotmpl::Value;
use serde_json::Value as Json;

use super::Parameters;

/// What rendering one element may read and write.
pub const ELEMENT_BYTES: usize = 8 << 20;
/// What a value or a step costs beside its text.
pub const OVERHEAD: usize = 32;
const SET_BYTES: usize = 128 << 20;
const SET_TIME: Duration = Duration::from_secs(60);
/// A little more than a file may hold.
const MAX_DEPTH: usize = 110;

/// The limit that a set's templates have exceeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LimitExceeded {
    #[error(
        "the template handles more than 8 MiB for one Application; shorten its loops or its values"
    )]
    ElementBytes,
    #[error("the set's parameters and Applications take more than 128 MiB; split the set")]
    SetBytes,
    #[error("generating the set takes more than 60 s; simplify its templates or split it")]
    SetTime,
    #[error("the template builds a value that is nested too deeply")]
    Depth,
}

/// What one set has used of its limits.
pub struct Budget {
    deadline: Instant,
    /// Read and written for the current element.
    element_bytes: AtomicUsize,
    /// Held in the set's parameters and Applications.
    retained_bytes: AtomicUsize,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            deadline: Instant::now() + SET_TIME,
            element_bytes: AtomicUsize::new(0),
            retained_bytes: AtomicUsize::new(0),
        }
    }

    pub fn start_element(&self) {
        self.element_bytes.store(0, Relaxed);
    }

    /// Charges the current element.
    pub fn charge(&self, bytes: usize) -> Result<(), LimitExceeded> {
        self.element_bytes.fetch_add(bytes, Relaxed);
        self.check_element()
    }

    /// Charges the current element for a value's size. A part that the value holds twice counts
    /// twice, as it would when printed.
    pub fn charge_value(&self, value: &Value) -> Result<(), LimitExceeded> {
        self.charge_nested(value, 0)
    }

    fn charge_nested(&self, value: &Value, depth: usize) -> Result<(), LimitExceeded> {
        if depth > MAX_DEPTH {
            return Err(LimitExceeded::Depth);
        }
        self.charge(OVERHEAD + value.as_str().map_or(0, str::len))?;
        match value {
            Value::List(items) => {
                for item in items.iter() {
                    self.charge_nested(item, depth + 1)?;
                }
            }
            Value::Map(fields) => {
                for (key, field) in fields.iter() {
                    self.charge(key.len())?;
                    self.charge_nested(field, depth + 1)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Charges the set.
    pub fn charge_retained(&self, data: &Parameters) -> Result<(), LimitExceeded> {
        self.retained_bytes
            .fetch_add(estimated_bytes(data, Layout::Nested), Relaxed);
        self.check_set()
    }

    pub fn check_element(&self) -> Result<(), LimitExceeded> {
        if self.element_bytes.load(Relaxed) > ELEMENT_BYTES {
            return Err(LimitExceeded::ElementBytes);
        }
        self.check_deadline()
    }

    pub fn check_set(&self) -> Result<(), LimitExceeded> {
        if self.retained_bytes.load(Relaxed) > SET_BYTES {
            return Err(LimitExceeded::SetBytes);
        }
        self.check_deadline()
    }

    fn check_deadline(&self) -> Result<(), LimitExceeded> {
        if Instant::now() > self.deadline {
            return Err(LimitExceeded::SetTime);
        }
        Ok(())
    }
}

/// How parameters are held in memory.
#[derive(Clone, Copy)]
pub enum Layout {
    Nested,
    /// Each value is under its whole path.
    Flat,
}

/// Roughly the memory that data takes.
pub fn estimated_bytes(data: &Parameters, layout: Layout) -> usize {
    let mut total = 0;
    let mut pending: Vec<_> = data.iter().map(|(key, value)| (key.len(), value)).collect();
    while let Some((name_bytes, value)) = pending.pop() {
        total += OVERHEAD + name_bytes + value.as_str().map_or(0, str::len);
        let prefix_bytes = match layout {
            Layout::Nested => 0,
            Layout::Flat => name_bytes,
        };
        match value {
            Json::Array(items) => pending.extend(items.iter().map(|item| (prefix_bytes, item))),
            Json::Object(fields) => {
                pending.extend(
                    fields
                        .iter()
                        .map(|(key, field)| (prefix_bytes + key.len(), field)),
                );
            }
            _ => {}
        }
    }
    total
}
