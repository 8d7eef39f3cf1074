//! Runs generators to elements: the parameters of one Application each.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tandem_manifest::{Problem, yaml};

use super::{Inputs, bad_element, combine::merge_into, missing};
use crate::{
    generator::{Clusters, Generator, Kind, List},
    template::{Parameters, Renderer, can_flatten, flatten, normalize, string_map},
};

/// The most elements of one generator, before its selector picks among them.
const MAX_ELEMENTS: usize = 20_000;

#[derive(Clone)]
pub struct Element {
    /// Its file, cluster or place in a list, for people to read.
    pub source: String,
    pub parameters: Parameters,
}

/// A generator's good elements, or why it has failed as a whole.
pub type Elements = Result<Vec<Element>, String>;

/// One run of a set's generators.
pub struct Run<'a> {
    pub renderer: &'a Renderer,
    pub inputs: &'a dyn Inputs,
    /// In a `files` pattern, only `**` crosses folders.
    pub has_new_globbing: bool,
    /// The bad elements so far.
    pub bad: Vec<Problem>,
}

impl Run<'_> {
    /// In a matrix, `context` holds the earlier generators' parameters, which this one's fields may
    /// use.
    pub fn elements(&mut self, generator: &Generator, context: Option<&Parameters>) -> Elements {
        let field = &generator.field;
        let within = |cause| format!("{field}: {cause}");
        let bad_before = self.bad.len();
        let elements = match &generator.kind {
            Kind::List(list) => self
                .list(field, self.fill(field, list, context)?)
                .map_err(within)?,
            Kind::Git(git) => self
                .git(&self.fill_query(field, git, context)?)
                .map_err(within)?,
            Kind::Clusters(clusters) => self
                .clusters(self.fill_query(field, clusters, context)?)
                .map_err(within)?,
            Kind::Matrix(children) => self.matrix(children, context)?,
            Kind::Merge(keys, children) => self.merge(field, keys, children, context)?,
        };
        let selector =
            selector(self.fill_query(field, &generator.selector, context)?).map_err(within)?;
        let mut chosen = Vec::new();
        for mut element in elements {
            match self.add_values(generator, &mut element.parameters, context) {
                Ok(())
                    if selector.selects_all()
                        || selector.matches(&flatten(&element.parameters)) =>
                {
                    chosen.push(element)
                }
                Ok(()) => {}
                Err(cause) => self.bad.push(bad_element(&element.source, cause)),
            }
            self.renderer.has_room()?;
        }
        if let Kind::Clusters(Clusters {
            flat_list: true, ..
        }) = generator.kind
        {
            return self.one_for_all(chosen, bad_before).map_err(within);
        }
        Ok(chosen)
    }

    /// Adds an element to `elements`, in the shape that the set's templates read.
    pub fn add(
        &mut self,
        elements: &mut Vec<Element>,
        source: String,
        parameters: Value,
    ) -> Result<(), String> {
        let parameters = match parameters {
            Value::Object(fields) if !can_flatten(&fields) => {
                Err("it holds over 8 MiB of parameters; split it")
            }
            Value::Object(fields) if self.renderer.is_flat() => Ok(flatten(&fields)
                .into_iter()
                .map(|(key, text)| (key, text.into()))
                .collect()),
            Value::Object(fields) => Ok(fields),
            _ => Err("it must be a map of parameters"),
        };
        match parameters {
            Ok(parameters) => {
                self.renderer.keep(&parameters)?;
                elements.push(Element { source, parameters });
            }
            Err(cause) => self.bad.push(bad_element(&source, cause)),
        }
        self.check_size(elements)
    }

    pub fn check_size(&self, elements: &[Element]) -> Result<(), String> {
        if elements.len().max(self.bad.len()) > MAX_ELEMENTS {
            return Err(format!(
                "there are over {MAX_ELEMENTS} elements; narrow the generators, or split the set"
            ));
        }
        Ok(())
    }

    /// A generator's fields, with the templates in them filled from `context`.
    pub fn fill<T>(
        &self,
        field: &str,
        written: &T,
        context: Option<&Parameters>,
    ) -> Result<T, String>
    where
        T: Clone + Serialize + DeserializeOwned,
    {
        let (Some(context), text) = (context, json!(written)) else {
            return Ok(written.clone());
        };
        if !text.to_string().contains("{{") {
            return Ok(written.clone());
        }
        let filled = self
            .renderer
            .with(context)
            .value(field, &text)
            .map_err(|error| error.to_string())?;
        serde_json::from_value(filled).map_err(|error| format!("{field}: {error}"))
    }

    /// [`Self::fill`] for fields that say what to look for. With a value missing they would find
    /// nothing, which deletes.
    pub fn fill_query<T>(
        &self,
        field: &str,
        written: &T,
        context: Option<&Parameters>,
    ) -> Result<T, String>
    where
        T: Clone + Serialize + DeserializeOwned,
    {
        let filled = self.fill(field, written, context)?;
        missing::check(field, &json!(filled), &json!(written)).map(|()| filled)
    }

    /// Values see the element's parameters but not each other, so none can grow out of another.
    fn add_values(
        &self,
        generator: &Generator,
        own: &mut Parameters,
        context: Option<&Parameters>,
    ) -> Result<(), String> {
        if generator.values.is_empty() {
            return Ok(());
        }
        let field = format!("{}.values", generator.field);
        let mut values = BTreeMap::new();
        let mut waiting = generator.values.clone();
        let mut visible = own.clone();
        let earlier = context.cloned().unwrap_or_default();
        if self.renderer.is_flat() {
            merge_into(&mut visible, earlier);
        } else {
            if !earlier.is_empty() {
                values = self.values_from_context(&mut waiting, &earlier);
            }
            visible = earlier;
            merge_into(&mut visible, own.clone());
        }
        let filled = self
            .renderer
            .with(&visible)
            .value(&field, &json!(waiting))
            .map_err(|error| error.to_string())?;
        values.append(
            &mut serde_json::from_value(filled).map_err(|error| format!("{field}: {error}"))?,
        );
        let mut values = Parameters::from_iter([("values".into(), string_map(&values))]);
        if self.renderer.is_flat() {
            values = flatten(&values)
                .into_iter()
                .map(|(key, text)| (key, text.into()))
                .collect();
        } else if matches!(generator.kind, Kind::Git(_)) {
            // As in Argo CD, they take the place of a file's own.
            own.remove("values");
        }
        self.renderer.keep(&values)?;
        merge_into(own, values);
        Ok(())
    }

    /// Takes out of `waiting` the values that the earlier generators' parameters fill alone, as
    /// Argo CD tries that first. One that prints a template, as `{{"{{.name}}"}}` does, goes on
    /// waiting, unless a parameter could have written it.
    fn values_from_context(
        &self,
        waiting: &mut BTreeMap<String, String>,
        context: &Parameters,
    ) -> BTreeMap<String, String> {
        let scope = self.renderer.with(context);
        let mut values = BTreeMap::new();
        for (key, template) in std::mem::take(waiting) {
            let has_escape = ["\"{{", "`{{"]
                .iter()
                .any(|escape| template.contains(escape));
            let is_authors = || {
                has_escape
                    && !flatten(context)
                        .iter()
                        .any(|(key, text)| key.contains("{{") || text.contains("{{"))
            };
            match scope.text_if_complete(&template) {
                Some(text) if text.contains("{{") && is_authors() => waiting.insert(key, text),
                Some(text) => values.insert(key, text),
                None => waiting.insert(key, template),
            };
        }
        values
    }

    fn list(&mut self, field: &str, list: List) -> Elements {
        let written = match list
            .elements_yaml
            .map(|text| yaml::parse("elementsYaml", text.as_bytes()))
        {
            None | Some(Ok(Value::Null)) => Vec::new(),
            Some(Ok(Value::Array(items))) => items,
            Some(Ok(_)) => return Err("elementsYaml must hold a list".into()),
            Some(Err(problem)) => return Err(problem.to_string()),
        };
        let mut elements = Vec::new();
        for (name, items) in [
            ("elements", list.elements.unwrap_or_default()),
            ("elementsYaml", written),
        ] {
            for (index, item) in items.into_iter().enumerate() {
                self.add(&mut elements, format!("{field}.{name}[{index}]"), item)?;
            }
        }
        Ok(elements)
    }

    fn clusters(&mut self, clusters: Clusters) -> Elements {
        let selector = selector(clusters.selector)?;
        let mut elements = Vec::new();
        for cluster in self
            .inputs
            .clusters()
            .map_err(|problem| problem.to_string())?
        {
            // With no Secret, the engine's own cluster has no labels to be judged by, even for
            // `NotIn`.
            if !selector.selects_all()
                && (cluster.secret.is_empty() || !selector.matches(&cluster.labels))
            {
                continue;
            }
            if let Some(fault) = cluster.fault().filter(|_| cluster.server.is_empty()) {
                self.bad.push(fault.clone());
                continue;
            }
            let mut parameters = json!({
                "name": cluster.name,
                "nameNormalized": normalize(&cluster.name),
                "server": cluster.server,
                "project": cluster.project,
            });
            // As in Argo CD, an empty map is left out, and with both so is `metadata`.
            for (name, entries) in [
                ("labels", &cluster.labels),
                ("annotations", &cluster.annotations),
            ] {
                if !entries.is_empty() {
                    parameters["metadata"][name] = string_map(entries);
                }
            }
            self.add(
                &mut elements,
                format!("cluster {}", cluster.name),
                parameters,
            )?;
        }
        Ok(elements)
    }

    /// `flatList`. A list that lacks a bad cluster would be a wrong list, not a shorter one.
    fn one_for_all(&mut self, clusters: Vec<Element>, bad_before: usize) -> Elements {
        if let Some(bad) = self.bad.drain(bad_before..).next() {
            return Err(bad.message.clone());
        }
        let clusters = Vec::from_iter(clusters.into_iter().map(|cluster| cluster.parameters));
        let mut elements = Vec::new();
        self.add(
            &mut elements,
            "all clusters".into(),
            json!({"clusters": clusters}),
        )?;
        Ok(elements)
    }
}

fn selector(written: LabelSelector) -> Result<Selector, String> {
    Selector::try_from(written).map_err(|error| format!("its selector is not valid: {error}"))
}
