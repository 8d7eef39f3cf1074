//! The functions that Go templates may call: the common ones of Sprig, and Argo CD's own.
//!
//! Each is a pure function of its arguments. None reads the clock, the environment or the network,
//! or draws a random number, so a set generates the same Applications every time.
//!
//! A function gives the result that it gives in Argo CD, or an error. The `review` tests compare
//! each with Helm's.

mod collections;
mod convert;
mod json;
mod names;
mod numbers;
mod patterns;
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

pub use self::{
    names::normalize,
    printing::{output, show_float},
};
use super::{
    meter::{ELEMENT_BYTES, Meter},
    string_maps::StringMaps,
};

type Answer = Result<Value, String>;
type Fields = BTreeMap<Arc<str>, Value>;
/// A name, a number of arguments, and a body.
type Function = (&'static str, Arity, fn(Arguments) -> Answer);

#[derive(Clone, Copy)]
enum Arity {
    Is(usize),
    AtLeast(usize),
    Between(usize, usize),
}

/// These only hand back a part of what they are given, which is often all of the parameters.
const FREE: &[&str] = &[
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
static NO_FIELDS: Fields = Fields::new();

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
pub fn offered() -> impl Iterator<Item = &'static str> {
    all()
        .map(|(name, ..)| *name)
        .chain(ALIASES.iter().map(|(alias, _)| *alias))
        .chain(BUILT_IN.iter().copied())
}

/// Every function, each paying for its arguments and its result.
pub fn metered(meter: &Arc<Meter>, string_maps: &Arc<StringMaps>) -> FuncMap {
    let mut functions = FuncMap::new();
    for function in all() {
        let name = function.0;
        let meter = meter.clone();
        let string_maps = string_maps.clone();
        let body: ValueFunc = Arc::new(move |values| {
            call(function, Arguments(values, &string_maps), &meter)
                .map_err(|cause| TemplateError::Exec(format!("{name}: {cause}")))
        });
        let aliases = ALIASES
            .iter()
            .filter(|(_, target)| *target == name)
            .map(|(alias, _)| *alias);
        functions.extend(
            aliases
                .chain([name])
                .map(|name| (name.into(), body.clone())),
        );
    }
    functions
}

fn call((name, arity, body): &Function, arguments: Arguments, meter: &Meter) -> Answer {
    let values = arguments.0;
    match (*arity, values.len()) {
        (Arity::Is(wanted), given) if given != wanted => {
            return Err(format!("takes {wanted} arguments, not {given}"));
        }
        (Arity::AtLeast(wanted), given) if given < wanted => {
            return Err(format!("takes at least {wanted} arguments"));
        }
        (Arity::Between(least, most), given) if !(least..=most).contains(&given) => {
            return Err(format!("takes {least} to {most} arguments, not {given}"));
        }
        _ if FREE.contains(name) => return body(arguments),
        _ => {}
    }
    values.iter().try_for_each(|value| meter.spend_on(value))?;
    let result = body(arguments)?;
    meter.spend_on(&result)?;
    Ok(result)
}

/// Refuses, before it is built, a result that no allowance could pay for.
fn afford(count: usize, each: usize) -> Result<(), String> {
    if count.saturating_mul(each) > ELEMENT_BYTES {
        Err("the result would be larger than 8 MiB".into())
    } else {
        Ok(())
    }
}

fn string(text: impl Into<Arc<str>>) -> Answer {
    Ok(Value::String(text.into()))
}

fn list(items: impl IntoIterator<Item = Value>) -> Answer {
    Ok(Value::List(items.into_iter().collect()))
}

fn nil_list() -> Value {
    Value::List(NIL_LIST.clone())
}

fn is_nil_list(value: &Value) -> bool {
    matches!(value, Value::List(items) if Arc::ptr_eq(items, &NIL_LIST))
}

fn list_or_nil(items: impl IntoIterator<Item = Value>) -> Answer {
    list(items).map(|list| if list.is_truthy() { list } else { nil_list() })
}

fn strings<S: Into<Arc<str>>>(items: impl IntoIterator<Item = S>) -> Answer {
    list(items.into_iter().map(|item| Value::String(item.into())))
}

fn map(fields: impl IntoIterator<Item = (Arc<str>, Value)>) -> Answer {
    Ok(Value::Map(Arc::new(fields.into_iter().collect())))
}

/// A call's arguments, whose number has been checked.
#[derive(Clone, Copy)]
struct Arguments<'a>(&'a [Value], &'a StringMaps);

impl<'a> Arguments<'a> {
    fn string_maps(self) -> &'a StringMaps {
        self.1
    }

    fn mistyped<T>(self, index: usize, wanted: &str) -> Result<T, String> {
        let given = if self.0[index] == Value::Nil {
            "missing"
        } else {
            self.0[index].type_name()
        };
        Err(format!(
            "argument {} is {given}, but must be {wanted}",
            index + 1
        ))
    }

    fn text(self, index: usize) -> Result<&'a str, String> {
        self.0[index]
            .as_str()
            .map_or_else(|| self.mistyped(index, "a string"), Ok)
    }

    fn int(self, index: usize) -> Result<i64, String> {
        match self.0[index] {
            Value::Int(number) => Ok(number),
            Value::Float(number) if number.fract() == 0.0 => numbers::integer(&self.0[index]),
            _ => self.mistyped(index, "a whole number"),
        }
    }

    fn count(self, index: usize) -> Result<usize, String> {
        self.int(index)?
            .try_into()
            .or_else(|_| self.mistyped(index, "0 or more"))
    }

    fn list(self, index: usize) -> Result<&'a [Value], String> {
        if let Value::List(items) = &self.0[index] {
            Ok(items)
        } else {
            self.mistyped(index, "a list")
        }
    }

    fn map(self, index: usize) -> Result<&'a Fields, String> {
        match &self.0[index] {
            Value::Map(fields) => Ok(fields),
            Value::Nil => Ok(&NO_FIELDS),
            _ => self.mistyped(index, "a map"),
        }
    }

    /// The arguments that are present, as text.
    fn printed(self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .filter(|value| **value != Value::Nil)
            .map(printing::show)
    }
}
