//! The functions that Go templates may call: the common ones of Sprig, and Argo CD's own.
//!
//! Each is a pure function of its arguments. None reads the clock, the environment or the network,
//! or draws a random number, so a set generates the same Applications every time.
//!
//! A function gives the result that it gives in Argo CD, or an error. The `review` tests compare
//! each with Helm's.

mod arguments;
mod collections;
mod convert;
mod json;
mod names;
mod numbers;
mod patterns;
mod printf;
mod printing;
mod text;
mod unicode;
mod versions;
mod yaml;

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use gotmpl::{FuncMap, TemplateError, Value, ValueFunc};

use self::arguments::Arguments;
pub use self::{
    names::normalize,
    printing::{output, show_float},
};
use super::{
    budget::{Budget, ELEMENT_BYTES},
    string_maps::StringMaps,
};

/// The interpreter takes a function's error as a string.
type CallResult = Result<Value, String>;
type Fields = BTreeMap<Arc<str>, Value>;
/// A name, a number of arguments, and a body.
type Function = (&'static str, Arity, fn(Arguments) -> CallResult);

#[derive(Clone, Copy)]
enum Arity {
    Is(usize),
    AtLeast(usize),
    Between(usize, usize),
}

impl Arity {
    fn check(self, given: usize) -> Result<(), String> {
        match self {
            Self::Is(wanted) if given != wanted => {
                Err(format!("takes {wanted} arguments, not {given}"))
            }
            Self::AtLeast(wanted) if given < wanted => {
                Err(format!("takes at least {wanted} arguments"))
            }
            Self::Between(least, most) if !(least..=most).contains(&given) => {
                Err(format!("takes {least} to {most} arguments, not {given}"))
            }
            _ => Ok(()),
        }
    }
}

/// These are not charged to the budget. They only return a part of what they are given, which is
/// often all of the parameters.
const UNCHARGED: &[&str] = &[
    "default", "dig", "empty", "get", "hasKey", "index", "kindIs", "kindOf", "ternary",
];

/// Other names of functions. Sprig's `must` marks a variant that reports errors, as these all do.
const ALIASES: &[(&str, &str)] = &[
    ("mustAppend", "append"),
    ("mustChunk", "chunk"),
    ("mustCompact", "compact"),
    ("mustDeepCopy", "deepCopy"),
    ("mustFirst", "first"),
    ("mustHas", "has"),
    ("mustInitial", "initial"),
    ("mustLast", "last"),
    ("mustMerge", "merge"),
    ("mustMergeOverwrite", "mergeOverwrite"),
    ("mustPrepend", "prepend"),
    ("mustRegexFind", "regexFind"),
    ("mustRegexFindAll", "regexFindAll"),
    ("mustRegexMatch", "regexMatch"),
    ("mustRegexReplaceAll", "regexReplaceAll"),
    ("mustRegexReplaceAllLiteral", "regexReplaceAllLiteral"),
    ("mustRegexSplit", "regexSplit"),
    ("mustRest", "rest"),
    ("mustReverse", "reverse"),
    ("mustSlice", "slice"),
    ("mustToJson", "toJson"),
    ("mustToPrettyJson", "toPrettyJson"),
    ("mustToRawJson", "toRawJson"),
    ("mustUniq", "uniq"),
    ("mustWithout", "without"),
    ("push", "append"),
    ("tuple", "list"),
];

/// The interpreter's own functions that are left in place. None makes anything larger than what it
/// is given.
const BUILT_IN: &[&str] = &[
    "and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len",
];

/// Go's nil slice: an empty list, except that JSON and YAML write it as null. It is known by its
/// address.
static NIL_LIST: LazyLock<Arc<[Value]>> = LazyLock::new(|| Vec::new().into());

fn all() -> impl Iterator<Item = &'static Function> {
    let tables = [
        collections::FUNCTIONS,
        convert::FUNCTIONS,
        names::FUNCTIONS,
        numbers::FUNCTIONS,
        patterns::FUNCTIONS,
        printing::FUNCTIONS,
        text::FUNCTIONS,
        versions::FUNCTIONS,
    ];
    tables.into_iter().flatten()
}

/// Every name that a template may call.
pub fn names() -> impl Iterator<Item = &'static str> {
    all()
        .map(|(name, ..)| *name)
        .chain(ALIASES.iter().map(|(alias, _)| *alias))
        .chain(BUILT_IN.iter().copied())
}

/// Every function, each of which charges `budget` for its arguments and its result.
pub fn with_budget(budget: &Arc<Budget>, string_maps: &Arc<StringMaps>) -> FuncMap {
    let mut functions = FuncMap::new();
    for function @ (name, ..) in all() {
        let budget = budget.clone();
        let string_maps = string_maps.clone();
        let body: ValueFunc = Arc::new(move |values| {
            let arguments = Arguments {
                values,
                string_maps: &string_maps,
            };
            call(function, arguments, &budget)
                .map_err(|cause| TemplateError::Exec(format!("{name}: {cause}")))
        });
        for (alias, target) in ALIASES {
            if target == name {
                functions.insert((*alias).into(), body.clone());
            }
        }
        functions.insert((*name).into(), body);
    }
    functions
}

fn call((name, arity, body): &Function, arguments: Arguments, budget: &Budget) -> CallResult {
    arity.check(arguments.values.len())?;
    if UNCHARGED.contains(name) {
        return body(arguments);
    }
    let charge = |value: &Value| {
        budget
            .charge_value(value)
            .map_err(|limit| limit.to_string())
    };
    for value in arguments.values {
        charge(value)?;
    }
    let result = body(arguments)?;
    charge(&result)?;
    Ok(result)
}

/// Refuses, before it is built, a result of `count` times `each` bytes that exceeds a whole budget.
fn check_size(count: usize, each: usize) -> Result<(), String> {
    if count.saturating_mul(each) > ELEMENT_BYTES {
        Err("the result would be larger than 8 MiB".into())
    } else {
        Ok(())
    }
}

fn string(text: impl Into<Arc<str>>) -> CallResult {
    Ok(Value::String(text.into()))
}

fn list(items: impl IntoIterator<Item = Value>) -> CallResult {
    Ok(Value::List(items.into_iter().collect()))
}

fn nil_list() -> Value {
    Value::List(NIL_LIST.clone())
}

fn is_nil_list(value: &Value) -> bool {
    matches!(value, Value::List(items) if Arc::ptr_eq(items, &NIL_LIST))
}

fn list_or_nil(items: impl IntoIterator<Item = Value>) -> CallResult {
    let list = list(items)?;
    Ok(if list.is_truthy() { list } else { nil_list() })
}

fn strings<S: Into<Arc<str>>>(items: impl IntoIterator<Item = S>) -> CallResult {
    list(items.into_iter().map(|item| Value::String(item.into())))
}

fn map(fields: impl IntoIterator<Item = (Arc<str>, Value)>) -> CallResult {
    Ok(Value::Map(Arc::new(fields.into_iter().collect())))
}
