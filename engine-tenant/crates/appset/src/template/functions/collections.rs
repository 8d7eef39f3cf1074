//! Functions on lists and maps, and those that choose between values.

use std::{collections::HashSet, sync::Arc};

use gotmpl::Value;

use super::{
    Arguments,
    Arity::{AtLeast, Between, Is},
    CallResult, Fields, Function, check_size, list, list_or_nil, map, nil_list,
    numbers::integer,
    printing::show,
    string, strings,
};

pub const FUNCTIONS: &[Function] = &[
    ("default", AtLeast(1), |args| match args.values.get(1) {
        Some(given) if given.is_truthy() => Ok(given.clone()),
        _ => Ok(args.values[0].clone()),
    }),
    ("empty", Is(1), |args| {
        Ok(Value::Bool(!args.values[0].is_truthy()))
    }),
    ("coalesce", AtLeast(0), |args| {
        Ok(or_nil(args.values.iter().find(|value| value.is_truthy())))
    }),
    ("all", AtLeast(0), |args| {
        Ok(Value::Bool(args.values.iter().all(Value::is_truthy)))
    }),
    ("any", AtLeast(0), |args| {
        Ok(Value::Bool(args.values.iter().any(Value::is_truthy)))
    }),
    ("ternary", Is(3), |args| match args.values[2] {
        Value::Bool(true) => Ok(args.values[0].clone()),
        Value::Bool(false) => Ok(args.values[1].clone()),
        _ => args.mistyped(2, "true or false"),
    }),
    ("fail", Is(1), |args| Err(args.text(0)?.into())),
    ("list", AtLeast(0), |args| list(args.values.to_vec())),
    ("first", Is(1), |args| Ok(or_nil(args.list(0)?.first()))),
    ("last", Is(1), |args| Ok(or_nil(args.list(0)?.last()))),
    ("rest", Is(1), |args| match args.list(0)? {
        [] => Ok(nil_list()),
        [_, rest @ ..] => list(rest.to_vec()),
    }),
    ("initial", Is(1), |args| match args.list(0)? {
        [] => Ok(nil_list()),
        [initial @ .., _] => list(initial.to_vec()),
    }),
    ("append", Is(2), |args| {
        list([args.list(0)?, &args.values[1..]].concat())
    }),
    ("prepend", Is(2), |args| {
        list([&args.values[1..], args.list(0)?].concat())
    }),
    ("concat", AtLeast(0), concat),
    ("chunk", Is(2), |args| match args.count(0)? {
        0 => args.mistyped(0, "1 or more"),
        size => list(
            args.list(1)?
                .chunks(size)
                .map(|items| Value::List(items.into())),
        ),
    }),
    ("reverse", Is(1), |args| {
        list(args.list(0)?.iter().rev().cloned())
    }),
    ("compact", Is(1), |args| {
        list(
            args.list(0)?
                .iter()
                .filter(|item| item.is_truthy())
                .cloned(),
        )
    }),
    ("has", Is(2), |args| {
        Ok(Value::Bool(
            args.values[1] != Value::Nil && args.list(1)?.contains(&args.values[0]),
        ))
    }),
    ("uniq", Is(1), |args| {
        let mut seen = HashSet::new();
        list(
            args.list(0)?
                .iter()
                .filter(|item| seen.insert(identity(item)))
                .cloned(),
        )
    }),
    ("without", AtLeast(1), |args| {
        let unwanted: HashSet<_> = args.values[1..].iter().map(identity).collect();
        list(
            args.list(0)?
                .iter()
                .filter(|item| !unwanted.contains(&identity(item)))
                .cloned(),
        )
    }),
    ("slice", Between(1, 3), |args| {
        let bound = |index| args.values.get(index).map(integer).transpose();
        if args.list(0)?.is_empty() {
            return Ok(Value::Nil);
        }
        args.values[0]
            .slice(bound(1)?, bound(2)?)
            .map_err(|error| error.to_string())
    }),
    ("index", AtLeast(1), index),
    ("toStrings", Is(1), |args| strings(texts(&args.values[0]))),
    ("sortAlpha", Is(1), |args| {
        let mut texts = if args.values[0] == Value::Nil {
            vec![show(&args.values[0])]
        } else {
            texts(&args.values[0])
        };
        texts.sort();
        strings(texts)
    }),
    ("join", Is(2), |args| {
        let texts = texts(&args.values[1]);
        check_size(texts.len(), args.text(0)?.len())?;
        string(texts.join(args.text(0)?))
    }),
    ("dict", AtLeast(0), |args| {
        map(args
            .values
            .chunks(2)
            .map(|pair| (show(&pair[0]).into(), or_empty(pair.get(1)))))
    }),
    ("get", Is(2), |args| {
        Ok(or_empty(args.map(0)?.get(args.text(1)?)))
    }),
    ("hasKey", Is(2), |args| {
        Ok(Value::Bool(args.map(0)?.contains_key(args.text(1)?)))
    }),
    ("keys", AtLeast(0), |args| {
        strings(maps(args, 0)?.into_iter().flat_map(Fields::keys).cloned())
    }),
    ("values", Is(1), |args| list(args.map(0)?.values().cloned())),
    ("pick", AtLeast(1), |args| {
        let named = key_arguments(args)?;
        filter_keys(args.map(0)?, |key| named.contains(key))
    }),
    ("omit", AtLeast(1), |args| {
        let named = key_arguments(args)?;
        filter_keys(args.map(0)?, |key| !named.contains(key))
    }),
    ("pluck", AtLeast(1), |args| {
        let key = args.text(0)?;
        list(
            maps(args, 1)?
                .into_iter()
                .filter_map(|fields| fields.get(key))
                .cloned(),
        )
    }),
    ("dig", AtLeast(3), dig),
    ("merge", AtLeast(1), |args| {
        merge_all(args, OnConflict::Keep)
    }),
    ("mergeOverwrite", AtLeast(1), |args| {
        merge_all(args, OnConflict::Overwrite)
    }),
    ("deepCopy", Is(1), |args| Ok(args.values[0].clone())),
    ("deepEqual", Is(2), |args| {
        Ok(Value::Bool(args.values[0] == args.values[1]))
    }),
];

fn or_nil(value: Option<&Value>) -> Value {
    value.cloned().unwrap_or(Value::Nil)
}

fn or_empty(value: Option<&Value>) -> Value {
    value.cloned().unwrap_or(Value::String("".into()))
}

/// A list's items as text. Anything else counts as a list of one.
fn texts(value: &Value) -> Vec<String> {
    let items = if let Value::List(items) = value {
        items
    } else {
        std::slice::from_ref(value)
    };
    items
        .iter()
        .filter(|item| **item != Value::Nil)
        .map(show)
        .collect()
}

/// Equal only for equal values of one type, so `1` and `1.0` differ.
fn identity(value: &Value) -> String {
    format!("{value:?}")
}

fn maps(args: Arguments<'_>, from: usize) -> Result<Vec<&Fields>, String> {
    (from..args.values.len())
        .map(|index| args.map(index))
        .collect()
}

fn concat(args: Arguments) -> CallResult {
    let mut items = Vec::new();
    for index in 0..args.values.len() {
        items.extend_from_slice(args.list(index)?);
    }
    list_or_nil(items)
}

/// `index collection key...`.
fn index(args: Arguments) -> CallResult {
    let mut value = args.values[0].clone();
    for key in &args.values[1..] {
        value = match (&value, key) {
            (Value::Map(fields), Value::String(key)) if !fields.contains_key(key) => {
                args.string_maps.zero(fields)
            }
            _ => value.index(key).map_err(|error| error.to_string())?,
        };
    }
    Ok(value)
}

/// The keys that follow the map in a call of `pick` or `omit`.
fn key_arguments(args: Arguments<'_>) -> Result<HashSet<&str>, String> {
    (1..args.values.len())
        .map(|index| args.text(index))
        .collect()
}

fn filter_keys(fields: &Fields, keep: impl Fn(&str) -> bool) -> CallResult {
    map(fields.clone().into_iter().filter(|(key, _)| keep(key)))
}

/// `dig key... fallback map`.
fn dig(args: Arguments) -> CallResult {
    let fallback = args.values.len() - 2;
    let mut found = args.values.last();
    for index in 0..fallback {
        let key = args.text(index)?;
        found = found.and_then(|value| value.field(key));
    }
    Ok(found.unwrap_or(&args.values[fallback]).clone())
}

/// What a merge does with a key that has a value already.
#[derive(Clone, Copy, PartialEq)]
enum OnConflict {
    Keep,
    Overwrite,
}

fn merge_all(args: Arguments, on_conflict: OnConflict) -> CallResult {
    let mut merged = args.map(0)?.clone();
    for fields in maps(args, 1)? {
        merge(&mut merged, fields, on_conflict);
    }
    map(merged)
}

fn merge(into: &mut Fields, from: &Fields, on_conflict: OnConflict) {
    let keeps = on_conflict == OnConflict::Keep;
    for (key, value) in from {
        match (into.get_mut(key), value) {
            (Some(Value::Map(inner)), Value::Map(fields)) => {
                merge(Arc::make_mut(inner), fields, on_conflict);
            }
            (_, Value::Nil) if keeps => {}
            (Some(present), _) if keeps && present.is_truthy() => {}
            _ => {
                into.insert(key.clone(), value.clone());
            }
        }
    }
}
