//! Converts `ignoreDifferences` to tolerance rules, which apply both to comparing and to applying.

mod jq;

use std::collections::BTreeSet;

pub use jq::{ExpressionError, Expressions};
use tandem_manifest::{Problem, code};
use tandem_sync::drift::{Pattern, ToleranceRule};

use crate::{
    application::spec::IgnoredDifference,
    pattern::{BadPattern, Glob},
};

/// Why an entry of `ignoreDifferences` cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its group or kind is no valid glob.
    #[error(transparent)]
    Glob(#[from] BadPattern),
    /// One of its `jsonPointers` is malformed, for this reason.
    #[error("{0}")]
    Pointer(String),
    /// One of its `jqPathExpressions` is refused.
    #[error(transparent)]
    Expression(#[from] ExpressionError),
}

/// Parses an entry's `jsonPointers` and `jqPathExpressions`.
pub fn patterns(
    json_pointers: &[String],
    jq_path_expressions: &[String],
    expressions: &mut Expressions,
) -> Result<Vec<Pattern>, Error> {
    let mut patterns = Vec::new();
    for pointer in json_pointers {
        patterns.push(pointer.parse().map_err(Error::Pointer)?);
    }
    for text in jq_path_expressions {
        patterns.push(expressions.read(text)?);
    }
    Ok(patterns)
}

/// Parsed entries of `ignoreDifferences`.
#[derive(Clone, Debug, Default)]
pub struct Ignored(Vec<KindRule>);

/// A rule for the kinds that two globs match.
#[derive(Clone, Debug)]
struct KindRule {
    group: Glob,
    kind: Glob,
    rule: ToleranceRule,
}

impl Ignored {
    /// Reads an Application's entries. One that is not understood is an error, because skipping it
    /// would overwrite its fields.
    pub fn parse(entries: &[IgnoredDifference]) -> Result<Self, Problem> {
        let mut ignored = Self::default();
        let mut expressions = Expressions::default();
        for (index, entry) in entries.iter().enumerate() {
            let invalid = |fault| {
                Problem::new(
                    code::INVALID_IGNORE_RULE,
                    format!("spec.ignoreDifferences[{index}]: {fault}"),
                )
            };
            ignored.add(entry, &mut expressions).map_err(invalid)?;
        }
        Ok(ignored)
    }

    /// Reads one more entry.
    pub(crate) fn add(
        &mut self,
        entry: &IgnoredDifference,
        expressions: &mut Expressions,
    ) -> Result<(), Error> {
        let group = Glob::try_from(entry.group.clone())?;
        let kind = Glob::try_from(entry.kind.clone())?;
        let paths = patterns(
            &entry.json_pointers,
            &entry.jq_path_expressions,
            expressions,
        )?;
        let non_empty = |text: &String| {
            if text.is_empty() {
                None
            } else {
                Some(text.clone())
            }
        };
        let rule = ToleranceRule {
            namespace: non_empty(&entry.namespace),
            name: non_empty(&entry.name),
            ..ToleranceRule::default()
        };
        // One rule with both would cover only the fields that both name.
        let by_manager = ToleranceRule {
            managers: entry.managed_fields_managers.clone(),
            ..rule.clone()
        };
        let by_path = ToleranceRule { paths, ..rule };
        for rule in [by_path, by_manager] {
            if !rule.paths.is_empty() || !rule.managers.is_empty() {
                self.0.push(KindRule {
                    group: group.clone(),
                    kind: kind.clone(),
                    rule,
                });
            }
        }
        Ok(())
    }

    /// Adds the entries of `other`.
    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// The rules for objects of these groups and kinds.
    pub fn rules<'a>(
        &self,
        kinds: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Vec<ToleranceRule> {
        let mut rules = Vec::new();
        for (group, kind) in BTreeSet::from_iter(kinds) {
            for entry in &self.0 {
                if entry.group.matches(group) && entry.kind.matches(kind) {
                    rules.push(ToleranceRule {
                        group: Some(group.into()),
                        kind: Some(kind.into()),
                        ..entry.rule.clone()
                    });
                }
            }
        }
        rules
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_covers_the_kinds_that_its_globs_match() {
        let entries = json!([
            {"group": "*", "kind": "*Set", "jsonPointers": ["/a"], "managedFieldsManagers": ["m"]},
        ]);
        let ignored = Ignored::parse(&serde_json::from_value::<Vec<_>>(entries).unwrap()).unwrap();
        let rules = ignored.rules([
            ("apps", "StatefulSet"),
            ("apps", "Deployment"),
            ("apps", "StatefulSet"),
        ]);
        let shapes: Vec<_> = rules
            .iter()
            .map(|rule| (rule.kind.as_deref(), rule.paths.len(), rule.managers.len()))
            .collect();
        assert_eq!(
            shapes,
            [(Some("StatefulSet"), 1, 0), (Some("StatefulSet"), 0, 1)]
        );
    }
}
