//! Follows a parameter through an ApplicationSet's generators to whoever sets its value. Where two
//! generators set one parameter, it follows the tenant engine's rules for which wins.

use serde_json::Value;
use tandem_configsync::platform::argo::{Generator, GeneratorKind, items, value_at};
use tandem_manifest::yaml;
use tandem_source::git::same_repository;

use super::{is_under, reads};

const CLUSTER_PARAMETERS: [&str; 5] = ["name", "nameNormalized", "server", "project", "metadata"];

/// Who gives a parameter its value, from the safest to the least safe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance<'a> {
    /// Nobody for certain, so another generator's value may be used.
    Unset,
    Platform,
    /// The name of a folder or file in the repository with this URL.
    FileName(&'a str),
    /// The content of a file in the repository with this URL.
    FileContent(&'a str),
}

impl Provenance<'_> {
    /// The provenance of a value that only some elements have.
    fn optional(self) -> Self {
        if self == Self::Platform {
            Self::Unset
        } else {
            self
        }
    }

    fn or_else(self, fallback: impl FnOnce() -> Self) -> Self {
        if self == Self::Unset {
            fallback()
        } else {
            self
        }
    }
}

/// The provenance of each parameter that a template sees, by its dotted name. The empty name means
/// all of them.
type Scope<'a, 'b> = &'b dyn Fn(&str) -> Provenance<'a>;

pub struct Tracer<'t> {
    pub platform_repos: &'t [&'t str],
    pub uses_go_templates: bool,
}

impl Tracer<'_> {
    /// The least safe provenance of all that a template reads from one of a set's generators.
    pub fn provenance<'a>(&self, template: &str, generator: &Generator<'a>) -> Provenance<'a> {
        self.template(template, &|key| {
            self.generator(generator, key, &|_| Provenance::Unset)
        })
    }

    fn template<'a>(&self, template: &str, scope: Scope<'a, '_>) -> Provenance<'a> {
        reads::keys(template, self.uses_go_templates)
            .iter()
            .map(|key| scope(key))
            .fold(Provenance::Platform, Provenance::max)
    }

    /// The least safe provenance of all the templates in a value.
    fn value<'a>(&self, value: &Value, scope: Scope<'a, '_>) -> Provenance<'a> {
        let children: Vec<_> = match value {
            Value::String(template) => return self.template(template, scope),
            Value::Array(items) => items.iter().collect(),
            Value::Object(fields) => fields.values().collect(),
            _ => Vec::new(),
        };
        children
            .into_iter()
            .map(|child| self.value(child, scope))
            .fold(Provenance::Platform, Provenance::max)
    }

    /// A parameter of a generator, including those in its `values`.
    fn generator<'a>(
        &self,
        generator: &Generator<'a>,
        key: &str,
        outer: Scope<'a, '_>,
    ) -> Provenance<'a> {
        let generated = |key: &str| self.generated(&generator.kind, key, outer);
        let scope = |key: &str| generated(key).or_else(|| outer(key));
        if let Some(name) = key.strip_prefix("values.")
            && let Some(template) = generator.values.get(name)
        {
            self.value(template, &scope)
        } else if matches!(key, "" | "values") {
            generated(key).max(self.value(generator.values, &scope).optional())
        } else {
            generated(key)
        }
    }

    /// A parameter that the generator's type yields.
    fn generated<'a>(
        &self,
        kind: &GeneratorKind<'a>,
        key: &str,
        scope: Scope<'a, '_>,
    ) -> Provenance<'a> {
        match kind {
            GeneratorKind::Clusters { flat_list } => {
                let names: &[&str] = if *flat_list {
                    &["clusters"]
                } else {
                    &CLUSTER_PARAMETERS
                };
                if names.iter().any(|name| is_under(key, name)) {
                    Provenance::Platform
                } else {
                    Provenance::Unset
                }
            }
            GeneratorKind::List {
                elements,
                elements_yaml,
            } => self.list(elements, elements_yaml, key, scope),
            GeneratorKind::Git {
                repo_url,
                path_param_prefix,
                reads_files,
            } => {
                let is_path = match *path_param_prefix {
                    "" => is_under(key, "path"),
                    prefix => is_under(key, &format!("{prefix}.path")),
                };
                match (self.is_platform_repo(repo_url), is_path) {
                    (true, true) => Provenance::Platform,
                    (false, true) => Provenance::FileName(repo_url),
                    (false, false) if *reads_files => Provenance::FileContent(repo_url),
                    _ => Provenance::Unset,
                }
            }
            GeneratorKind::Matrix { generators } => self.matrix(generators, key, scope),
            GeneratorKind::Merge {
                generators,
                merge_keys,
            } => self.merge(generators, merge_keys, key, scope),
            GeneratorKind::Other => Provenance::Unset,
        }
    }

    fn is_platform_repo(&self, url: &str) -> bool {
        self.platform_repos
            .iter()
            .any(|repo| same_repository(repo, url))
    }

    fn list<'a>(
        &self,
        elements: &[Value],
        elements_yaml: &str,
        key: &str,
        scope: Scope<'a, '_>,
    ) -> Provenance<'a> {
        let in_element = |element: &Value| match value_at(element, key) {
            Some(value) => self.value(value, scope),
            None => Provenance::Unset,
        };
        let mut all: Vec<_> = elements.iter().map(in_element).collect();
        if elements_yaml.contains("{{") {
            all.push(self.template(elements_yaml, scope).optional());
        } else if let Ok(parsed) = yaml::parse("elementsYaml", elements_yaml.as_bytes()) {
            all.extend(items(&parsed).iter().map(in_element));
        }
        let least_safe = all
            .iter()
            .copied()
            .fold(Provenance::Platform, Provenance::max);
        if all.contains(&Provenance::Unset) {
            least_safe.optional()
        } else {
            least_safe
        }
    }

    /// The earlier child wins a conflict. Without Go templates a conflict is refused, so the
    /// platform's value is always the one used.
    fn matrix<'a>(
        &self,
        children: &[Generator<'a>],
        key: &str,
        outer: Scope<'a, '_>,
    ) -> Provenance<'a> {
        let Some((last, earlier)) = children.split_last() else {
            return Provenance::Unset;
        };
        let scope = |key: &str| self.matrix(earlier, key, outer).or_else(|| outer(key));
        let from_last = || self.generator(last, key, &scope);
        match self.matrix(earlier, key, outer) {
            Provenance::FileName(_) | Provenance::FileContent(_)
                if !self.uses_go_templates && from_last() == Provenance::Platform =>
            {
                Provenance::Platform
            }
            from_earlier => from_earlier.or_else(from_last),
        }
    }

    /// A later child wins a conflict, but only in the elements that it matches, and so never on a
    /// merge key.
    fn merge<'a>(
        &self,
        children: &[Generator<'a>],
        merge_keys: &[&str],
        key: &str,
        scope: Scope<'a, '_>,
    ) -> Provenance<'a> {
        let Some((base, overrides)) = children.split_first() else {
            return Provenance::Unset;
        };
        let from_base = self.generator(base, key, scope);
        if merge_keys.contains(&key) {
            return from_base;
        }
        overrides
            .iter()
            .map(|child| self.generator(child, key, scope).optional())
            .fold(from_base, Provenance::max)
    }
}
