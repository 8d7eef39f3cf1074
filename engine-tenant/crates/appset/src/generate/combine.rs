//! The generators that combine others: `matrix` and `merge`.

use std::collections::BTreeMap;

use serde_json::Value;
use tandem_manifest::{Problem, code};

use super::{
    elements::{Element, Elements, GeneratorRun},
    error::{Error, invalid_element},
};
use crate::{
    generator::{Generator, Kind},
    template::Parameters,
};

impl GeneratorRun<'_> {
    /// Every combination of the children's elements. Each child may use the parameters of those
    /// before it.
    pub fn matrix(&mut self, children: &[Generator], earlier: Option<&Parameters>) -> Elements {
        let Some((first, others)) = children.split_first() else {
            return Ok(Vec::new());
        };
        let mut rows = self.elements(first, earlier)?;
        for child in others {
            // A child with no templates has the same elements for every row.
            let constant = if child.has_templates() {
                None
            } else {
                Some(self.elements(child, None)?)
            };
            let mut product = Vec::new();
            for row in rows {
                let columns = match &constant {
                    Some(columns) => columns.clone(),
                    None => self.columns(child, &row, earlier)?,
                };
                for column in columns {
                    self.add_combination(&mut product, &row, column)?;
                }
            }
            rows = product;
        }
        Ok(rows)
    }

    /// Where both set a parameter the row wins, but in the plain style the element is invalid.
    fn add_combination(
        &mut self,
        product: &mut Vec<Element>,
        row: &Element,
        column: Element,
    ) -> Result<(), Error> {
        let source = format!("{}, {}", row.source, column.source);
        if self.renderer.is_flat()
            && let Some(key) = conflicting_key(&row.parameters, &column.parameters)
        {
            let cause =
                format!("both set {key}, to different values; rename one, or use pathParamPrefix");
            self.problems.push(invalid_element(&source, cause));
            return self.check_count(product);
        }
        let mut parameters = column.parameters;
        merge_into(&mut parameters, row.parameters.clone());
        self.add(product, source, parameters.into())
    }

    /// A child's elements for one row. The row may be the cause of a failure, so the other rows
    /// continue. A repository that cannot be read is a failed generator all the same.
    fn columns(
        &mut self,
        child: &Generator,
        row: &Element,
        earlier: Option<&Parameters>,
    ) -> Elements {
        let mut visible = earlier.cloned().unwrap_or_default();
        merge_into(&mut visible, row.parameters.clone());
        let columns = self.elements(child, Some(&visible));
        self.renderer.check_set_limits()?;
        let cause = match columns {
            Ok(columns) => return Ok(columns),
            Err(cause) => cause,
        };
        let mut problem = invalid_element(&row.source, cause);
        if let Kind::Git(git) = &child.kind
            && self.fill_query(&child.field, git, Some(&visible)).is_ok()
        {
            problem = Problem {
                code: code::GENERATOR_FAILED,
                ..problem
            };
        }
        self.problems.push(problem);
        Ok(Vec::new())
    }

    /// The first child's elements, each overridden by the later children's elements that agree with
    /// it on `keys`.
    pub fn merge(
        &mut self,
        field: &str,
        keys: &[String],
        children: &[Generator],
        earlier: Option<&Parameters>,
    ) -> Elements {
        let Some((first, others)) = children.split_first() else {
            return Ok(Vec::new());
        };
        let in_field = |error: Error| error.in_field(field);
        let mut base = by_key(keys, self.elements(first, earlier)?).map_err(in_field)?;
        for child in others {
            let problems_before = self.problems.len();
            let overrides = self.elements(child, earlier)?;
            // Nothing tells which element an invalid one was to override, and without the override
            // that element would be wrong.
            self.fail_on_problems_since(problems_before)
                .map_err(in_field)?;
            for (key, later) in by_key(keys, overrides).map_err(in_field)? {
                if let Some(element) = base.get_mut(&key) {
                    element.source = format!("{}, {}", element.source, later.source);
                    merge_into(&mut element.parameters, later.parameters);
                }
            }
        }
        Ok(base.into_values().collect())
    }
}

/// The first parameter that both set, to different values.
fn conflicting_key<'a>(row: &'a Parameters, column: &Parameters) -> Option<&'a String> {
    row.keys()
        .find(|key| column.get(*key).is_some_and(|value| *value != row[*key]))
}

/// Indexes elements by their values for the merge keys.
fn by_key(
    keys: &[String],
    elements: Vec<Element>,
) -> Result<BTreeMap<Vec<String>, Element>, Error> {
    let mut indexed = BTreeMap::new();
    for element in elements {
        let values = keys
            .iter()
            .map(|key| merge_key(&element.parameters, key))
            .collect();
        let source = element.source.clone();
        if let Some(duplicate) = indexed.insert(values, element) {
            return Err(Error::DuplicateMergeKeys(duplicate.source, source));
        }
    }
    Ok(indexed)
}

/// The parameter of that name, or else at that path, as JSON. So `1` and `"1"` differ, and a
/// missing one is null.
fn merge_key(parameters: &Parameters, key: &str) -> String {
    let value = find(&|name| parameters.get(name), key).unwrap_or(&Value::Null);
    match value.as_f64() {
        Some(number) => number.to_string(),
        None => value.to_string(),
    }
}

/// Follows a dotted path, whose names may contain dots too. `child` looks up its first name.
fn find<'a>(child: &dyn Fn(&str) -> Option<&'a Value>, path: &str) -> Option<&'a Value> {
    if let Some(value) = child(path) {
        return Some(value);
    }
    path.match_indices('.').find_map(|(dot, _)| {
        let parent = child(&path[..dot])?;
        find(&|name| field_or_item(parent, name), &path[dot + 1..])
    })
}

fn field_or_item<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    }
}

/// Merges maps at any depth. Elsewhere a value of `overrides` replaces that of `base`.
pub fn merge_into(base: &mut Parameters, overrides: Parameters) {
    for (key, value) in overrides {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(inner)), Value::Object(fields)) => merge_into(inner, fields),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}
