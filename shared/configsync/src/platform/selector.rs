//! The ClusterSelectors or NamespaceSelectors that a repository declares.

use std::collections::BTreeMap;

use serde::Deserialize;
use tandem_manifest::{Manifest, Object, Problem, code};

use super::ParseError;

const GROUP: &str = "configmanagement.gke.io";

/// Whether an object is a selector of either kind.
pub fn is_selector(object: &Object) -> bool {
    object.group() == GROUP && matches!(object.kind(), "ClusterSelector" | "NamespaceSelector")
}

/// Whether `nomos hydrate` wrote an object. Its older releases keep the selector annotations on the
/// objects that they have already selected, and leave out the selectors.
pub fn is_hydrated(object: &Object) -> bool {
    object
        .annotation("configmanagement.gke.io/source-path")
        .is_some()
}

/// The selectors of one kind, by name. One that is invalid has been reported, and is `None`.
pub struct Selectors {
    kind: &'static str,
    by_name: BTreeMap<String, Option<Selector>>,
}

impl Selectors {
    /// Moves the selectors of one kind out of `manifests`: they are never applied.
    pub fn take(
        kind: &'static str,
        manifests: &mut Vec<Manifest>,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let mut by_name = BTreeMap::new();
        for manifest in manifests.extract_if(.., |manifest| {
            manifest.object.id().kind_key() == (GROUP, kind)
        }) {
            let mut report = |error: SelectorError| {
                let problem = Problem::new(code::INVALID_SELECTOR, error.to_string());
                problems.push(problem.in_manifest(&manifest));
            };
            let selector = match read(&manifest) {
                Ok(selector) => Some(selector),
                Err(error) => {
                    report(error);
                    None
                }
            };
            let name = manifest.object.name().to_owned();
            if by_name.insert(name, selector).is_some() {
                report(SelectorError::Duplicate { kind });
            }
        }
        Self { kind, by_name }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// The valid selector of this name.
    pub fn get(&self, name: &str) -> Option<&Selector> {
        self.by_name.get(name)?.as_ref()
    }

    /// Returns the valid selector that `user`'s annotation names, and reports a name that no
    /// selector has.
    pub fn resolve(
        &self,
        name: &str,
        user: &Manifest,
        problems: &mut Vec<Problem>,
    ) -> Option<&Selector> {
        let Some(selector) = self.by_name.get(name) else {
            let message = format!(
                "no {} is named {name:?}; declare it, or fix the annotation",
                self.kind
            );
            problems.push(Problem::new(code::UNUSABLE_SELECTOR, message).in_manifest(user));
            return None;
        };
        selector.as_ref()
    }
}

#[derive(Deserialize)]
struct Document {
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    selector: Selector,
    mode: Option<Mode>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Static,
    Dynamic,
}

#[derive(Debug, thiserror::Error)]
enum SelectorError {
    #[error(transparent)]
    Malformed(#[from] ParseError),
    #[error("another {kind} has this name; rename or remove one")]
    Duplicate { kind: &'static str },
    #[error("spec.mode: dynamic is not supported; declare the Namespaces in Git and use static")]
    Dynamic,
    #[error("spec.selector is empty; give it matchLabels or matchExpressions")]
    Empty,
    #[error(
        "spec.selector.matchExpressions[{index}]: In and NotIn need values; Exists and \
         DoesNotExist take none"
    )]
    Values { index: usize },
}

fn read(manifest: &Manifest) -> Result<Selector, SelectorError> {
    let Spec { selector, mode } = super::parse::<Document>(manifest)?.spec;
    if mode == Some(Mode::Dynamic) {
        return Err(SelectorError::Dynamic);
    }
    if selector.match_labels.is_empty() && selector.match_expressions.is_empty() {
        return Err(SelectorError::Empty);
    }
    for (index, expression) in selector.match_expressions.iter().enumerate() {
        let needs_values = matches!(expression.operator, Operator::In | Operator::NotIn);
        let has_values = !expression.values.is_empty();
        if needs_values != has_values {
            return Err(SelectorError::Values { index });
        }
    }
    Ok(selector)
}

/// A label selector. Kubernetes' own type would drop a misspelt field, and so select more than was
/// meant.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Selector {
    #[serde(default)]
    match_labels: BTreeMap<String, String>,
    #[serde(default)]
    match_expressions: Vec<Expression>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// Whether an object's labels match. No object counts as one with no labels.
    pub fn matches(&self, object: Option<&Object>) -> bool {
        let label = |key: &str| object.and_then(|object| object.label(key));
        self.match_labels
            .iter()
            .all(|(key, value)| label(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|expression| expression.matches(label(&expression.key)))
    }
}

impl Expression {
    /// `label` is the value of the label that it names.
    fn matches(&self, label: Option<&str>) -> bool {
        let is_listed = label.is_some_and(|label| self.values.iter().any(|value| value == label));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        super::fixture::{manifests, refusal},
        *,
    };

    fn selector(spec: &str) -> String {
        format!(
            "---\n{{apiVersion: {GROUP}/v1, kind: NamespaceSelector, metadata: {{name: s}}, spec: \
             {spec}}}\n"
        )
    }

    #[test]
    fn operators_match_as_in_kubernetes() {
        let object = Object(json!({"metadata": {"labels": {"env": "prod"}}}));
        for (expression, with_labels, without) in [
            ("key: env, operator: In, values: [dev, prod]", true, false),
            ("key: env, operator: In, values: [dev]", false, false),
            ("key: env, operator: NotIn, values: [prod]", false, true),
            ("key: env, operator: Exists", true, false),
            ("key: env, operator: DoesNotExist", false, true),
        ] {
            let text = selector(&format!(
                "{{selector: {{matchExpressions: [{{{expression}}}]}}}}"
            ));
            let selector = read(&manifests(&text)[0]).unwrap();
            assert_eq!(
                (selector.matches(Some(&object)), selector.matches(None)),
                (with_labels, without),
                "{text}"
            );
        }
    }

    #[test]
    fn a_selector_that_could_select_the_wrong_objects_is_refused() {
        for (text, cause) in [
            (selector("{selector: {}}"), "spec.selector is empty"),
            (
                selector("{selector: {matchLabel: {a: b}}}"),
                "unknown field `matchLabel`",
            ),
            (
                selector("{selector: {matchExpressions: [{key: a, operator: NotIn}]}}"),
                "need values",
            ),
            (
                selector("{mode: dynamic, selector: {matchLabels: {a: b}}}"),
                "spec.mode: dynamic",
            ),
            (
                selector("{selector: {matchLabels: {a: b}}}").repeat(2),
                "another NamespaceSelector",
            ),
        ] {
            let problem = refusal(&text);
            assert!(
                problem.code == code::INVALID_SELECTOR && problem.message.contains(cause),
                "{problem}"
            );
        }
    }
}
