//! The generators that combine others: `matrix` and `merge`.

use std::collections::BTreeMap;

use serde_json::Value;
use tandem_manifest::{Problem, code};

use super::{
    bad_element,
    elements::{Element, Elements, Run},
};
use crate::{
    generator::{Generator, Kind},
    template::Parameters,
};

impl Run<'_> {
    /// Every combination of the children's elements. Each child may use the parameters of those
    /// before it.
    pub fn matrix(&mut self, children: &[Generator], context: Option<&Parameters>) -> Elements {
        let Some((first, others)) = children.split_first() else {
            return Ok(Vec::new());
        };
        let mut rows = self.elements(first, context)?;
        for child in others {
            let constant = if child.has_templates() {
                None
            } else {
                Some(self.elements(child, None)?)
            };
            let mut product = Vec::new();
            for row in rows {
                for column in constant
                    .clone()
                    .map_or_else(|| self.columns(child, &row, context), Ok)?
                {
                    let source = format!("{}, {}", row.source, column.source);
                    let differs = |(key, value): &(&String, &Value)| {
                        column.parameters.get(*key).is_some_and(|v| v != *value)
                    };
                    if let Some((key, _)) = row
                        .parameters
                        .iter()
                        .find(differs)
                        .filter(|_| self.renderer.is_flat())
                    {
                        let cause = format!(
                            "both set {key}, to different values; rename one, or use \
                             pathParamPrefix"
                        );
                        self.bad.push(bad_element(&source, cause));
                        self.check_size(&product)?;
                        continue;
                    }
                    let mut parameters = column.parameters;
                    merge_into(&mut parameters, row.parameters.clone());
                    self.add(&mut product, source, parameters.into())?;
                }
            }
            rows = product;
        }
        Ok(rows)
    }

    /// A child's elements for one row. Its failure may be that row's fault, so the other rows go
    /// on. A repository that cannot be read is a failed generator all the same.
    fn columns(
        &mut self,
        child: &Generator,
        row: &Element,
        context: Option<&Parameters>,
    ) -> Elements {
        let mut visible = context.cloned().unwrap_or_default();
        merge_into(&mut visible, row.parameters.clone());
        let columns = self.elements(child, Some(&visible));
        self.renderer.has_room()?;
        columns.or_else(|cause| {
            let is_read =
                matches!(&child.kind, Kind::Git(git) if self.fill_query(&child.field, git, Some(&visible)).is_ok());
            let bad = bad_element(&row.source, cause);
            self.bad.push(if is_read { Problem { code: code::GENERATOR_FAILED, ..bad } } else { bad });
            Ok(Vec::new())
        })
    }

    /// The first child's elements, each overridden by the later children's elements that agree with
    /// it on `keys`.
    pub fn merge(
        &mut self,
        field: &str,
        keys: &[String],
        children: &[Generator],
        context: Option<&Parameters>,
    ) -> Elements {
        let Some((first, others)) = children.split_first() else {
            return Ok(Vec::new());
        };
        let mut base = by_key(field, keys, self.elements(first, context)?)?;
        for child in others {
            let bad_before = self.bad.len();
            let overrides = self.elements(child, context)?;
            // Nothing tells which element a bad one was to override, and without it that one would
            // be wrong.
            if let Some(bad) = self.bad.drain(bad_before..).next() {
                return Err(format!("{field}: {}", bad.message));
            }
            for (key, later) in by_key(field, keys, overrides)? {
                if let Some(element) = base.get_mut(&key) {
                    element.source = format!("{}, {}", element.source, later.source);
                    merge_into(&mut element.parameters, later.parameters);
                }
            }
        }
        Ok(base.into_values().collect())
    }
}

fn by_key(
    field: &str,
    keys: &[String],
    elements: Vec<Element>,
) -> Result<BTreeMap<Vec<String>, Element>, String> {
    let mut indexed = BTreeMap::new();
    for element in elements {
        let values = keys
            .iter()
            .map(|key| merge_key(&element.parameters, key))
            .collect();
        let source = element.source.clone();
        if let Some(twin) = indexed.insert(values, element) {
            return Err(format!(
                "{field}: {} and {source} agree on all mergeKeys; make them differ",
                twin.source
            ));
        }
    }
    Ok(indexed)
}

/// The parameter of that name, or else at that path, as JSON. So `1` and `"1"` differ, and a
/// missing one is null.
fn merge_key(parameters: &Parameters, key: &str) -> String {
    fn find<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
        let child = |name: &str| {
            value
                .get(name)
                .or_else(|| value.get(name.parse::<usize>().ok()?))
        };
        child(path).or_else(|| {
            path.match_indices('.')
                .find_map(|(at, _)| find(child(&path[..at])?, &path[at + 1..]))
        })
    }
    let nested = || {
        key.match_indices('.')
            .find_map(|(at, _)| find(parameters.get(&key[..at])?, &key[at + 1..]))
    };
    let value = parameters.get(key).or_else(nested).unwrap_or(&Value::Null);
    value
        .as_f64()
        .map_or_else(|| value.to_string(), |number| number.to_string())
}

/// Merges maps at any depth. Elsewhere `winner`'s value takes the place of `loser`'s.
pub fn merge_into(loser: &mut Parameters, winner: Parameters) {
    for (key, value) in winner {
        match (loser.get_mut(&key), value) {
            (Some(Value::Object(inner)), Value::Object(fields)) => merge_into(inner, fields),
            (_, value) => drop(loser.insert(key, value)),
        }
    }
}
