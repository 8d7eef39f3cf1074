//! Functions on lists and maps, and those that choose between values.

use std::{collections::HashSet, sync::Arc};

use gotmpl::Value;

use super::{
    Answer, Arguments,
    Arity::{AtLeast, Between, Is},
    Fields, Function, afford, list, list_or_nil, map, nil_list,
    numbers::integer,
    printing::show,
    string, strings,
};

pub const FUNCTIONS: &[Function] = &[
    ("default", AtLeast(1), |a| {
        Ok(a.0
            .get(1)
            .filter(|given| given.is_truthy())
            .unwrap_or(&a.0[0])
            .clone())
    }),
    ("empty", Is(1), |a| Ok(Value::Bool(!a.0[0].is_truthy()))),
    ("coalesce", AtLeast(0), |a| {
        Ok(or_nil(a.0.iter().find(|value| value.is_truthy())))
    }),
    ("all", AtLeast(0), |a| {
        Ok(Value::Bool(a.0.iter().all(Value::is_truthy)))
    }),
    ("any", AtLeast(0), |a| {
        Ok(Value::Bool(a.0.iter().any(Value::is_truthy)))
    }),
    ("ternary", Is(3), |a| match a.0[2] {
        Value::Bool(first) => Ok(a.0[usize::from(!first)].clone()),
        _ => a.mistyped(2, "true or false"),
    }),
    ("fail", Is(1), |a| Err(a.text(0)?.into())),
    ("list", AtLeast(0), |a| list(a.0.to_vec())),
    ("first", Is(1), |a| Ok(or_nil(a.list(0)?.first()))),
    ("last", Is(1), |a| Ok(or_nil(a.list(0)?.last()))),
    ("rest", Is(1), |a| {
        a.list(0)?
            .split_first()
            .map_or(Ok(nil_list()), |(_, rest)| list(rest.to_vec()))
    }),
    ("initial", Is(1), |a| {
        a.list(0)?
            .split_last()
            .map_or(Ok(nil_list()), |(_, rest)| list(rest.to_vec()))
    }),
    ("append", Is(2), |a| list([a.list(0)?, &a.0[1..]].concat())),
    ("prepend", Is(2), |a| list([&a.0[1..], a.list(0)?].concat())),
    ("concat", AtLeast(0), |a| {
        list_or_nil(
            (0..a.0.len())
                .map(|n| a.list(n))
                .collect::<Result<Vec<_>, _>>()?
                .concat(),
        )
    }),
    ("chunk", Is(2), |a| match a.count(0)? {
        0 => a.mistyped(0, "1 or more"),
        size => list(
            a.list(1)?
                .chunks(size)
                .map(|items| Value::List(items.into())),
        ),
    }),
    ("reverse", Is(1), |a| list(a.list(0)?.iter().rev().cloned())),
    ("compact", Is(1), |a| {
        list(a.list(0)?.iter().filter(|item| item.is_truthy()).cloned())
    }),
    ("has", Is(2), |a| {
        Ok(Value::Bool(
            a.0[1] != Value::Nil && a.list(1)?.contains(&a.0[0]),
        ))
    }),
    ("uniq", Is(1), |a| {
        let mut seen = HashSet::new();
        list(
            a.list(0)?
                .iter()
                .filter(|item| seen.insert(identity(item)))
                .cloned(),
        )
    }),
    ("without", AtLeast(1), |a| {
        let unwanted: HashSet<_> = a.0[1..].iter().map(identity).collect();
        list(
            a.list(0)?
                .iter()
                .filter(|item| !unwanted.contains(&identity(item)))
                .cloned(),
        )
    }),
    ("slice", Between(1, 3), |a| {
        let bound = |index| a.0.get(index).map(integer).transpose();
        if a.list(0)?.is_empty() {
            return Ok(Value::Nil);
        }
        a.0[0]
            .slice(bound(1)?, bound(2)?)
            .map_err(|error| error.to_string())
    }),
    ("index", AtLeast(1), |a| {
        a.0[1..]
            .iter()
            .try_fold(a.0[0].clone(), |value, key| match (&value, key) {
                (Value::Map(fields), Value::String(key)) if !fields.contains_key(key) => {
                    Ok(a.string_maps().zero(fields))
                }
                _ => value.index(key).map_err(|error| error.to_string()),
            })
    }),
    ("toStrings", Is(1), |a| strings(texts(&a.0[0]))),
    ("sortAlpha", Is(1), |a| {
        let mut texts = if a.0[0] == Value::Nil {
            vec![show(&a.0[0])]
        } else {
            texts(&a.0[0])
        };
        texts.sort();
        strings(texts)
    }),
    ("join", Is(2), |a| {
        let texts = texts(&a.0[1]);
        afford(texts.len(), a.text(0)?.len())?;
        string(texts.join(a.text(0)?))
    }),
    ("dict", AtLeast(0), |a| {
        map(a
            .0
            .chunks(2)
            .map(|pair| (show(&pair[0]).into(), or_empty(pair.get(1)))))
    }),
    ("get", Is(2), |a| Ok(or_empty(a.map(0)?.get(a.text(1)?)))),
    ("hasKey", Is(2), |a| {
        Ok(Value::Bool(a.map(0)?.contains_key(a.text(1)?)))
    }),
    ("keys", AtLeast(0), |a| {
        strings(maps(a, 0)?.into_iter().flat_map(Fields::keys).cloned())
    }),
    ("values", Is(1), |a| list(a.map(0)?.values().cloned())),
    ("pick", AtLeast(1), |a| filter_keys(a, true)),
    ("omit", AtLeast(1), |a| filter_keys(a, false)),
    ("pluck", AtLeast(1), |a| {
        let key = a.text(0)?;
        list(
            maps(a, 1)?
                .into_iter()
                .filter_map(|fields| fields.get(key))
                .cloned(),
        )
    }),
    ("dig", AtLeast(3), dig),
    ("merge", AtLeast(1), |a| merge_all(a, false)),
    ("mergeOverwrite", AtLeast(1), |a| merge_all(a, true)),
    ("deepCopy", Is(1), |a| Ok(a.0[0].clone())),
    ("deepEqual", Is(2), |a| Ok(Value::Bool(a.0[0] == a.0[1]))),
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

fn maps(a: Arguments<'_>, from: usize) -> Result<Vec<&Fields>, String> {
    (from..a.0.len()).map(|index| a.map(index)).collect()
}

fn filter_keys(a: Arguments, keep_named: bool) -> Answer {
    let named = (1..a.0.len())
        .map(|index| a.text(index))
        .collect::<Result<HashSet<_>, _>>()?;
    map(a
        .map(0)?
        .clone()
        .into_iter()
        .filter(|(key, _)| named.contains(&**key) == keep_named))
}

/// `dig key... fallback map`.
fn dig(a: Arguments) -> Answer {
    let fallback = a.0.len() - 2;
    let mut found = a.0.last();
    for index in 0..fallback {
        let key = a.text(index)?;
        found = found.and_then(|value| value.field(key));
    }
    Ok(found.unwrap_or(&a.0[fallback]).clone())
}

fn merge_all(a: Arguments, overwrite: bool) -> Answer {
    fn merge(into: &mut Fields, from: &Fields, overwrite: bool) {
        for (key, value) in from {
            match (into.get_mut(key), value) {
                (Some(Value::Map(inner)), Value::Map(fields)) => {
                    merge(Arc::make_mut(inner), fields, overwrite)
                }
                (_, Value::Nil) if !overwrite => {}
                (Some(present), _) if present.is_truthy() && !overwrite => {}
                _ => drop(into.insert(key.clone(), value.clone())),
            }
        }
    }
    let mut merged = a.map(0)?.clone();
    maps(a, 1)?
        .into_iter()
        .for_each(|fields| merge(&mut merged, fields, overwrite));
    map(merged)
}
