//! An ApplicationSet, parsed and validated.

#[cfg(test)]
pub(crate) mod fixture;
mod notices;
#[cfg(test)]
mod tests;

use std::time::Duration;

use gotmpl::MissingKey;
use serde_json::Value;
use tandem_manifest::{Problem, code};
use tandem_sync::drift::Pattern;
use tenant_model::{
    applicationset::{APPROVED_DELETION, ApplicationSet, STEP_TIMEOUT, spec::Spec},
    configuration::SetSettings,
    ignore::{self, Expressions},
};

use crate::{
    generator::{self, Generator, overlay},
    steps::{self, Steps},
    template::{self, Renderer, Style},
};

const DEFAULT_STEP_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// One reason why a set is invalid.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("spec.goTemplateOptions: {0:?} is not missingkey=error, zero or default")]
    TemplateOption(String),
    #[error(
        "spec.generators is empty; for a set with no Applications write `- list: {{elements: []}}`"
    )]
    NoGenerators,
    #[error(transparent)]
    Generator(generator::Error),
    #[error("spec.template.{0} is missing; add it")]
    MissingTemplateField(&'static str),
    #[error(transparent)]
    Template(template::Error),
    #[error(transparent)]
    Strategy(steps::Error),
    #[error("spec.ignoreApplicationDifferences[{index}]: {cause}")]
    IgnoreRule { index: usize, cause: String },
    #[error("the annotation {STEP_TIMEOUT}: {0}")]
    StepTimeout(String),
}

/// A valid ApplicationSet.
#[derive(Clone)]
pub struct Set {
    pub(crate) name: String,
    pub(crate) namespace: String,
    /// The set's UID, which its Applications' owner references name.
    pub uid: String,
    /// The spec as written.
    pub spec: Spec,
    pub(crate) style: Style,
    /// Each with the template that its elements fill.
    pub generators: Vec<(Generator, Value)>,
    /// `None` unless the strategy is `RollingSync`.
    pub steps: Option<Steps>,
    pub(crate) ignore_rules: Vec<IgnoreRule>,
    /// Whether its Applications' objects are kept when the Applications are deleted. This includes
    /// Applications that it created before it had that setting.
    pub preserves_resources: bool,
    pub(crate) is_paused: bool,
    /// The id of the held deletion that someone has approved, `always`, or nothing.
    pub(crate) approval: String,
    pub(crate) step_timeout: Duration,
    /// The engine's settings for all sets.
    pub configured: SetSettings,
}

/// One path of `spec.ignoreApplicationDifferences`.
#[derive(Clone)]
pub(crate) struct IgnoreRule {
    /// The name of the Application that it is for, or empty if it is for all.
    pub application: String,
    pub pattern: Pattern,
}

impl Set {
    /// Parses a set, or returns all that is wrong with it. One that names no namespace is taken to
    /// be in the engine's.
    pub fn parse(object: &ApplicationSet, engine_namespace: &str) -> Result<Self, Vec<Problem>> {
        let spec = object.spec().map_err(<[Problem]>::to_vec)?;
        Self::validate(object, spec, engine_namespace).map_err(|errors| {
            let mut messages: Vec<_> = errors.iter().map(Error::to_string).collect();
            // Generators share the set's template, so each reports its errors.
            messages.dedup();
            messages
                .into_iter()
                .map(|message| Problem::new(code::INVALID_APPLICATION_SET, message))
                .collect()
        })
    }

    fn validate(
        object: &ApplicationSet,
        spec: &Spec,
        engine_namespace: &str,
    ) -> Result<Self, Vec<Error>> {
        let mut errors = Vec::new();
        let style = ok_or_record(style(spec), &mut errors).unwrap_or(Style::Plain);
        let generators = generators(spec, style, &mut errors);
        let steps = Steps::parse(&spec.strategy).map_err(Error::Strategy);
        let steps = ok_or_record(steps, &mut errors).flatten();
        let ignore_rules = ok_or_record(ignore_rules(spec), &mut errors).unwrap_or_default();
        let step_timeout = ok_or_record(step_timeout(object), &mut errors).unwrap_or_default();
        if !errors.is_empty() {
            return Err(errors);
        }
        let namespace = match object.namespace() {
            "" => engine_namespace,
            namespace => namespace,
        };
        Ok(Self {
            name: object.name().into(),
            namespace: namespace.into(),
            uid: object.uid().into(),
            spec: spec.clone(),
            style,
            generators,
            steps,
            ignore_rules,
            preserves_resources: object.outline().preserves_resources,
            is_paused: object.is_paused(),
            approval: object
                .annotation(APPROVED_DELETION)
                .unwrap_or_default()
                .into(),
            step_timeout,
            configured: SetSettings::default(),
        })
    }

    /// Each generator's effective template.
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Value> {
        self.generators.iter().map(|(_, template)| template)
    }

    /// The same set with the engine's settings.
    #[must_use]
    pub fn with_engine_settings(self, configured: &SetSettings) -> Self {
        Self {
            configured: configured.clone(),
            ..self
        }
    }
}

fn ok_or_record<T>(result: Result<T, Error>, errors: &mut Vec<Error>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) => {
            errors.push(error);
            None
        }
    }
}

fn style(spec: &Spec) -> Result<Style, Error> {
    let mut missing_key = MissingKey::default();
    for option in &spec.go_template_options {
        missing_key = option
            .strip_prefix("missingkey=")
            .and_then(|value| value.parse().ok())
            .ok_or_else(|| Error::TemplateOption(option.clone()))?;
    }
    if spec.go_template {
        Ok(Style::Go(missing_key))
    } else {
        Ok(Style::Plain)
    }
}

/// The generators that parse, each with its effective template. Adds to `errors`.
fn generators(spec: &Spec, style: Style, errors: &mut Vec<Error>) -> Vec<(Generator, Value)> {
    if spec.generators.is_empty() {
        errors.push(Error::NoGenerators);
    }
    let mut generators = Vec::new();
    for (index, entry) in spec.generators.iter().enumerate() {
        match Generator::parse(index, entry) {
            Ok((generator, own_template)) => {
                let mut template = Value::Object(spec.template.clone());
                overlay(&mut template, &own_template);
                errors.extend(template_errors(&template, &spec.template_patch, style));
                generators.push((generator, template));
            }
            Err(invalid) => errors.extend(invalid.into_iter().map(Error::Generator)),
        }
    }
    generators
}

/// What would be wrong with every Application, whatever the parameters.
fn template_errors(template: &Value, patch: &str, style: Style) -> Vec<Error> {
    let has = |pointer: &str| {
        template
            .pointer(pointer)
            .is_some_and(|value| !value.is_null() && value != "")
    };
    // A patch may supply any field but the project.
    let has_patch = !patch.is_empty();
    let mut errors = Vec::new();
    if !has_patch && !has("/metadata/name") {
        errors.push(Error::MissingTemplateField("metadata.name"));
    }
    if !has("/spec/project") {
        errors.push(Error::MissingTemplateField("spec.project"));
    }
    if !has_patch && !has("/spec/source") && !has("/spec/sources") {
        errors.push(Error::MissingTemplateField("spec.source"));
    }
    if !has_patch && !has("/spec/destination/server") && !has("/spec/destination/name") {
        errors.push(Error::MissingTemplateField(
            "spec.destination.server (or spec.destination.name)",
        ));
    }
    let renderer = Renderer::new(style);
    if let Err(error) = renderer.check("spec.template", template) {
        errors.push(Error::Template(error));
    }
    if let Err(error) = renderer.check("spec.templatePatch", &patch.into()) {
        errors.push(Error::Template(error));
    }
    errors
}

fn ignore_rules(spec: &Spec) -> Result<Vec<IgnoreRule>, Error> {
    let mut rules = Vec::new();
    let mut expressions = Expressions::default();
    for (index, entry) in spec.ignore_application_differences.iter().enumerate() {
        let patterns = ignore::patterns(
            &entry.json_pointers,
            &entry.jq_path_expressions,
            &mut expressions,
        )
        .map_err(|cause| Error::IgnoreRule {
            index,
            cause: cause.to_string(),
        })?;
        for pattern in patterns {
            rules.push(IgnoreRule {
                application: entry.name.clone(),
                pattern,
            });
        }
    }
    Ok(rules)
}

fn step_timeout(object: &ApplicationSet) -> Result<Duration, Error> {
    match object.annotation(STEP_TIMEOUT) {
        Some(text) => tandem_service::time::duration(text)
            .map_err(|cause| Error::StepTimeout(cause.to_string())),
        None => Ok(DEFAULT_STEP_TIMEOUT),
    }
}
