//! Runs a generator to get its elements, each of which is the parameters of one Application. The
//! `list` and `clusters` generators are here too.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tandem_manifest::{Problem, yaml};
use tenant_model::cluster::Registration;

use super::{
    Inputs,
    error::{Error, invalid_element},
    missing,
};
use crate::{
    generator::{Clusters, Generator, Kind, List},
    template::{
        Parameters, Renderer, can_flatten, flat_parameters, flatten, normalize, string_map,
    },
};

/// The most elements of one generator, before its selector filters them.
const MAX_ELEMENTS: usize = 20_000;

#[derive(Clone)]
pub struct Element {
    /// Its file, cluster or place in a list, for people to read.
    pub source: String,
    pub parameters: Parameters,
}

/// A generator's valid elements, or why it has failed as a whole.
pub type Elements = Result<Vec<Element>, Error>;

/// One run of a set's generators.
pub struct GeneratorRun<'a> {
    pub renderer: &'a Renderer,
    pub inputs: &'a dyn Inputs,
    /// Whether only `**` crosses folders in a `files` pattern.
    pub has_new_globbing: bool,
    /// The invalid elements and failed generators so far.
    pub problems: Vec<Problem>,
}

impl GeneratorRun<'_> {
    /// In a matrix, `earlier` holds the earlier generators' parameters, which this one's fields may
    /// use.
    pub fn elements(&mut self, generator: &Generator, earlier: Option<&Parameters>) -> Elements {
        let field = &generator.field;
        let in_field = |error: Error| error.in_field(field);
        let problems_before = self.problems.len();
        let elements = match &generator.kind {
            Kind::List(list) => {
                let list = self.fill(field, list, earlier)?;
                self.list(field, list).map_err(in_field)?
            }
            Kind::Git(git) => {
                let git = self.fill_query(field, git, earlier)?;
                self.git(&git).map_err(in_field)?
            }
            Kind::Clusters(clusters) => {
                let clusters = self.fill_query(field, clusters, earlier)?;
                self.clusters(clusters).map_err(in_field)?
            }
            Kind::Matrix(children) => self.matrix(children, earlier)?,
            Kind::Merge { keys, children } => self.merge(field, keys, children, earlier)?,
        };
        let selector = self.fill_query(field, &generator.selector, earlier)?;
        let selector = parse_selector(selector).map_err(in_field)?;
        let mut selected = Vec::new();
        for mut element in elements {
            if let Err(cause) = self.add_values(generator, &mut element.parameters, earlier) {
                self.problems.push(invalid_element(&element.source, cause));
            } else if selector.selects_all() || selector.matches(&flatten(&element.parameters)) {
                selected.push(element);
            }
            self.renderer.check_set_limits()?;
        }
        if matches!(&generator.kind, Kind::Clusters(clusters) if clusters.flat_list) {
            // A list that lacks an invalid cluster would be a wrong list, not a shorter one.
            self.fail_on_problems_since(problems_before)
                .map_err(in_field)?;
            return self.flat_list(selected).map_err(in_field);
        }
        Ok(selected)
    }

    /// Adds an element to `elements`, in the shape that the set's templates read, or records that
    /// it is invalid.
    pub fn add(
        &mut self,
        elements: &mut Vec<Element>,
        source: String,
        parameters: Value,
    ) -> Result<(), Error> {
        match parameters {
            Value::Object(mut parameters) if can_flatten(&parameters) => {
                if self.renderer.is_flat() {
                    parameters = flat_parameters(&parameters);
                }
                self.renderer.charge_retained(&parameters)?;
                elements.push(Element { source, parameters });
            }
            Value::Object(_) => {
                let cause = "it holds over 8 MiB of parameters; split it";
                self.problems.push(invalid_element(&source, cause));
            }
            _ => self
                .problems
                .push(invalid_element(&source, "it must be a map of parameters")),
        }
        self.check_count(elements)
    }

    pub fn check_count(&self, elements: &[Element]) -> Result<(), Error> {
        if elements.len().max(self.problems.len()) > MAX_ELEMENTS {
            return Err(Error::TooManyElements(MAX_ELEMENTS));
        }
        Ok(())
    }

    /// Removes the problems after the first `count`, and fails with the first of those.
    pub fn fail_on_problems_since(&mut self, count: usize) -> Result<(), Error> {
        match self.problems.drain(count..).next() {
            Some(problem) => Err(Error::InvalidElement(problem)),
            None => Ok(()),
        }
    }

    /// A generator's fields, with the templates in them filled from `earlier`.
    fn fill<T>(&self, field: &str, written: &T, earlier: Option<&Parameters>) -> Result<T, Error>
    where
        T: Clone + Serialize + DeserializeOwned,
    {
        let Some(earlier) = earlier else {
            return Ok(written.clone());
        };
        let template = json!(written);
        if !template.to_string().contains("{{") {
            return Ok(written.clone());
        }
        let filled = self
            .renderer
            .start_element(earlier)
            .value(field, &template)?;
        serde_json::from_value(filled).map_err(|error| Error::Type(error).in_field(field))
    }

    /// [`Self::fill`] for fields that say what to search for. With a value missing they would match
    /// nothing, and the set would delete its Applications.
    pub fn fill_query<T>(
        &self,
        field: &str,
        written: &T,
        earlier: Option<&Parameters>,
    ) -> Result<T, Error>
    where
        T: Clone + Serialize + DeserializeOwned,
    {
        let filled = self.fill(field, written, earlier)?;
        missing::check(field, &json!(filled), &json!(written))?;
        Ok(filled)
    }

    fn list(&mut self, field: &str, list: List) -> Elements {
        let from_yaml = match &list.elements_yaml {
            Some(text) => parse_elements_yaml(text)?,
            None => Vec::new(),
        };
        let mut elements = Vec::new();
        for (name, items) in [
            ("elements", list.elements.unwrap_or_default()),
            ("elementsYaml", from_yaml),
        ] {
            for (index, item) in items.into_iter().enumerate() {
                self.add(&mut elements, format!("{field}.{name}[{index}]"), item)?;
            }
        }
        Ok(elements)
    }

    fn clusters(&mut self, clusters: Clusters) -> Elements {
        let selector = parse_selector(clusters.selector)?;
        let mut elements = Vec::new();
        for cluster in self.inputs.clusters().map_err(Error::Input)? {
            // With no Secret, the engine's own cluster has no labels, and matches no selector, not
            // even `NotIn`.
            let has_secret = !cluster.secret.is_empty();
            let is_selected =
                selector.selects_all() || (has_secret && selector.matches(&cluster.labels));
            if !is_selected {
                continue;
            }
            if cluster.server.is_empty()
                && let Some(problem) = cluster.fault()
            {
                self.problems.push(problem.clone());
                continue;
            }
            let source = format!("cluster {}", cluster.name);
            self.add(&mut elements, source, cluster_parameters(&cluster))?;
        }
        Ok(elements)
    }

    /// `flatList`: one element that lists all the clusters.
    fn flat_list(&mut self, clusters: Vec<Element>) -> Elements {
        let clusters: Vec<_> = clusters
            .into_iter()
            .map(|cluster| cluster.parameters)
            .collect();
        let mut elements = Vec::new();
        self.add(
            &mut elements,
            "all clusters".into(),
            json!({"clusters": clusters}),
        )?;
        Ok(elements)
    }
}

fn parse_elements_yaml(text: &str) -> Result<Vec<Value>, Error> {
    match yaml::parse("elementsYaml", text.as_bytes()).map_err(Error::Input)? {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => Ok(items),
        _ => Err(Error::ElementsYamlNotAList),
    }
}

fn cluster_parameters(cluster: &Registration) -> Value {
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
    parameters
}

fn parse_selector(written: LabelSelector) -> Result<Selector, Error> {
    Selector::try_from(written).map_err(Error::Selector)
}
