//! The limit on what jq expressions may do.
//!
//! jaq has no way to stop a filter. So each step, copy and new value is charged to a counter on
//! this thread, and the charge that exceeds the limit unwinds out of the interpreter.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use jaq_json::{Num, Val};

/// A text costs one step for this many bytes.
pub const BYTES_PER_STEP: usize = 16;
/// How deep a value may nest. The API server's objects reach half of it.
const MAX_DEPTH: usize = 256;
/// jaq parses, compiles and drops its lists by recursion. Only the pages that are used cost memory.
const STACK: usize = 64 << 20;
/// An expression that leaves less of the stack than this is stopped.
const STACK_RESERVE: usize = STACK - (4 << 20);

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(0) };
}

/// The budget has run out.
pub struct Exhausted;

/// Runs `work` on a stack of its own.
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::grow(STACK, work)
}

/// Runs `work`, which may raise `spent` to `limit`.
pub fn within<T>(
    limit: usize,
    spent: &mut usize,
    work: impl FnOnce() -> T,
) -> Result<T, Exhausted> {
    let allowed = limit.saturating_sub(*spent);
    STEPS_LEFT.set(allowed);
    let result = with_stack(|| catch_unwind(AssertUnwindSafe(work)));
    *spent += allowed - STEPS_LEFT.replace(0);
    result.map_err(|_| Exhausted)
}

/// Charges for work that is about to be done. Unwinds if the budget is exhausted.
pub fn charge(steps: usize) {
    match STEPS_LEFT.get().checked_sub(steps) {
        Some(left) => STEPS_LEFT.set(left),
        None => stop(),
    }
}

/// Charges for one step of the interpreter.
pub fn step() {
    if stacker::remaining_stack().is_some_and(|left| left < STACK_RESERVE) {
        stop();
    }
    charge(1);
}

/// Charges for a value as if none of its parts were shared, and returns the cost.
pub fn charge_for(value: &Val) -> usize {
    let before = STEPS_LEFT.get();
    charge_at_depth(value, 0);
    before - STEPS_LEFT.get()
}

fn charge_at_depth(value: &Val, depth: usize) {
    if depth > MAX_DEPTH {
        stop();
    }
    charge(1);
    match value {
        Val::BStr(text) | Val::TStr(text) => charge(text.len() / BYTES_PER_STEP),
        Val::Num(Num::BigInt(number)) => charge((number.bits() as usize / 64).saturating_pow(2)),
        Val::Arr(items) => {
            for item in items.iter() {
                charge_at_depth(item, depth + 1);
            }
        }
        Val::Obj(fields) => {
            for (key, field) in fields.iter() {
                charge_at_depth(key, depth + 1);
                charge_at_depth(field, depth + 1);
            }
        }
        Val::Null | Val::Bool(_) | Val::Num(_) => {}
    }
}

/// Unlike a panic, this prints nothing.
fn stop() -> ! {
    STEPS_LEFT.set(0);
    resume_unwind(Box::new(Exhausted))
}
