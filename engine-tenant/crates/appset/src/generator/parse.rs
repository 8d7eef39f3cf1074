//! Parses and validates an entry of `spec.generators`.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tenant_model::schema;

use super::{Combination, Generator, Kind, overlay};

const KINDS: &str = "list, git, clusters, matrix or merge";
const MAX_DEPTH: usize = 5;

/// Why a generator is invalid. Each variant but `Schema` has the generator's path in the set.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A field is unknown or has the wrong type. The message names it.
    #[error("{0}")]
    Schema(String),
    #[error("{0} must hold exactly one of {KINDS}")]
    NotExactlyOneKind(String),
    #[error("{0} is not supported; use {KINDS}")]
    UnsupportedKind(String),
    #[error("{0} is nested too deeply")]
    TooDeep(String),
    #[error("{0}.generators needs two or more")]
    TooFewChildren(String),
    #[error("{0}: a merge needs mergeKeys, and a matrix takes none")]
    MergeKeys(String),
    #[error("{0} has a template, which only an outermost generator may have")]
    NestedTemplate(String),
    #[error("{0} needs elements or elementsYaml")]
    NoElements(String),
    #[error("{0} needs either directories or files")]
    DirectoriesOrFiles(String),
    #[error(
        "{0} has flatList, so the selector beside it sees no single cluster; move that into \
         `clusters`"
    )]
    SelectorBesideFlatList(String),
}

impl Generator {
    /// Parses an entry of `spec.generators`. Also returns the entry's own template, which overrides
    /// the set's.
    pub(crate) fn parse(
        index: usize,
        entry: &Map<String, Value>,
    ) -> Result<(Self, Value), Vec<Error>> {
        parse_entry(&format!("spec.generators[{index}]"), entry, 0)
    }
}

/// `depth` is the number of combinations around the entry.
fn parse_entry(
    path: &str,
    entry: &Map<String, Value>,
    depth: usize,
) -> Result<(Generator, Value), Vec<Error>> {
    let kinds: Vec<_> = entry
        .iter()
        .filter(|(key, body)| *key != "selector" && !body.is_null())
        .collect();
    let [(name, body)] = kinds[..] else {
        return Err(vec![Error::NotExactlyOneKind(path.into())]);
    };
    let field = format!("{path}.{name}");
    let mut body = body.clone();
    let template = take_field(&mut body, "template");
    let values = take_field(&mut body, "values");
    let selector = entry.get("selector").unwrap_or(&Value::Null);

    let kind = match name.as_str() {
        "list" => Kind::List(read(&field, &body)?),
        "git" => Kind::Git(read(&field, &body)?),
        "clusters" => Kind::Clusters(read(&field, &body)?),
        "matrix" | "merge" => parse_combination(name, &field, &body, depth)?,
        _ => return Err(vec![Error::UnsupportedKind(field)]),
    };
    if depth > 0 && !is_blank(&template) {
        return Err(vec![Error::NestedTemplate(field)]);
    }
    validate(&field, &kind, selector).map_err(|error| vec![error])?;

    let selector = read(&format!("{path}.selector"), selector)?;
    let values = read(&format!("{field}.values"), &values)?;
    Ok((
        Generator {
            field,
            kind,
            selector,
            values,
        },
        template,
    ))
}

/// `name` is `matrix` or `merge`.
fn parse_combination(
    name: &str,
    field: &str,
    body: &Value,
    depth: usize,
) -> Result<Kind, Vec<Error>> {
    if depth == MAX_DEPTH {
        return Err(vec![Error::TooDeep(field.into())]);
    }
    let combination: Combination = read(field, body)?;
    let mut children = Vec::new();
    for (index, entry) in combination.generators.iter().enumerate() {
        let (child, _) = parse_entry(&format!("{field}.generators[{index}]"), entry, depth + 1)?;
        children.push(child);
    }
    if children.len() < 2 {
        return Err(vec![Error::TooFewChildren(field.into())]);
    }
    let keys = combination.merge_keys;
    match name {
        "merge" if !keys.is_empty() => Ok(Kind::Merge { keys, children }),
        "matrix" if keys.is_empty() => Ok(Kind::Matrix(children)),
        _ => Err(vec![Error::MergeKeys(field.into())]),
    }
}

/// The rules that a schema cannot express. `selector` is the one beside the generator.
fn validate(field: &str, kind: &Kind, selector: &Value) -> Result<(), Error> {
    match kind {
        Kind::List(list) if list.elements.is_none() && list.elements_yaml.is_none() => {
            Err(Error::NoElements(field.into()))
        }
        Kind::Git(git) if git.directories.is_empty() == git.files.is_empty() => {
            Err(Error::DirectoriesOrFiles(field.into()))
        }
        Kind::Clusters(clusters) if clusters.flat_list && !selector.is_null() => {
            Err(Error::SelectorBesideFlatList(field.into()))
        }
        _ => Ok(()),
    }
}

/// Whether a generator's template would override nothing.
fn is_blank(template: &Value) -> bool {
    let blank = json!({"metadata": {}, "spec": {"destination": {}}});
    let mut overlaid = blank.clone();
    overlay(&mut overlaid, template);
    overlaid == blank
}

/// Removes a field from a map, and returns it. An absent one is null.
fn take_field(body: &mut Value, key: &str) -> Value {
    body.as_object_mut()
        .and_then(|fields| fields.remove(key))
        .unwrap_or_default()
}

/// Deserializes a value that fits the type's schema. Null counts as an empty map.
fn read<T: DeserializeOwned + JsonSchema>(field: &str, value: &Value) -> Result<T, Vec<Error>> {
    let empty = json!({});
    let value = if value.is_null() { &empty } else { value };
    schema::read(&schema::of::<T>(), field, value)
        .map_err(|messages| messages.into_iter().map(Error::Schema).collect())
}
