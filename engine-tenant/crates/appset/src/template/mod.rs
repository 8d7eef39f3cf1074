//! Fills templates from an element's parameters, in either of Argo CD's styles.
//!
//! Each string is rendered by itself and never parsed again, so a parameter's value cannot alter
//! the structure around it. `templatePatch`, which is YAML text, keeps that promise by other means;
//! see [`patch`].

mod budget;
mod error;
mod flatten;
mod functions;
mod go;
mod patch;
mod rewrite;
mod string_maps;
#[cfg(test)]
mod tests;

use std::{cell::OnceCell, sync::Arc};

use gotmpl::MissingKey;
use serde_json::{Map, Value};

use self::{budget::Budget, error::Cause, go::GoRenderer, string_maps::StringMaps};
pub use self::{
    budget::LimitExceeded,
    error::Error,
    flatten::{can_flatten, flat_parameters, flatten},
    functions::normalize,
    string_maps::string_map,
};

/// An element's parameters: nested for Go templates, and otherwise flat, with dots in their names.
pub type Parameters = Map<String, Value>;

/// How a set's templates are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// `{{path.basename}}`. A tag that names no parameter stays as it is.
    Plain,
    /// `{{.path.basename}}`: Go's `text/template`.
    Go(MissingKey),
}

/// What a template's actions print.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mode {
    /// Their values.
    Text,
    /// Placeholders for their values.
    Patch,
}

/// Renders one set's templates, within one budget of time and memory.
pub struct Renderer {
    go: Option<GoRenderer>,
    /// The same under `missingkey=error`, once it is needed.
    strict: OnceCell<GoRenderer>,
    string_maps: Arc<StringMaps>,
    budget: Arc<Budget>,
}

impl Renderer {
    /// Starts the clock.
    pub fn new(style: Style) -> Self {
        let budget = Arc::new(Budget::new());
        let string_maps = Arc::default();
        let go = match style {
            Style::Plain => None,
            Style::Go(missing_key) => Some(GoRenderer::new(missing_key, &budget, &string_maps)),
        };
        Self {
            go,
            strict: OnceCell::new(),
            string_maps,
            budget,
        }
    }

    /// Whether parameters are flat.
    pub fn is_flat(&self) -> bool {
        self.go.is_none()
    }

    /// Finds the errors that no parameters could fix.
    pub fn check(&self, field: &str, template: &Value) -> Result<(), Error> {
        let Some(go) = &self.go else { return Ok(()) };
        map_strings(field, template, &|field, text| {
            go.check(text).map_err(|cause| cause.in_field(field))?;
            Ok(text.into())
        })?;
        Ok(())
    }

    /// Starts work on one element, and resets the element's share of the budget.
    pub fn start_element<'a>(&'a self, parameters: &'a Parameters) -> Scope<'a> {
        self.budget.start_element();
        let data = if self.is_flat() {
            gotmpl::Value::Nil
        } else {
            self.string_maps.load(parameters)
        };
        Scope {
            renderer: self,
            parameters,
            data,
        }
    }

    /// Charges the set for data that is retained until it is generated, and checks its limits.
    pub fn charge_retained(&self, data: &Parameters) -> Result<(), LimitExceeded> {
        self.budget.charge_retained(data)
    }

    /// Succeeds if the set as a whole is within its limits of memory and time.
    pub fn check_set_limits(&self) -> Result<(), LimitExceeded> {
        self.budget.check_set()
    }
}

/// A renderer with one element's parameters.
pub struct Scope<'a> {
    renderer: &'a Renderer,
    parameters: &'a Parameters,
    data: gotmpl::Value,
}

impl Scope<'_> {
    /// Renders one string. `field` names it in errors.
    pub fn text(&self, field: &str, template: &str) -> Result<String, Error> {
        self.render(template, Mode::Text)
            .map_err(|cause| cause.in_field(field))
    }

    /// Renders a Go template, unless it reads a parameter that is missing, or fails in another way.
    pub fn text_if_complete(&self, template: &str) -> Option<String> {
        let Renderer {
            strict,
            budget,
            string_maps,
            ..
        } = self.renderer;
        let strict = strict.get_or_init(|| GoRenderer::new(MissingKey::Error, budget, string_maps));
        strict.render(template, Mode::Text, &self.data).ok()
    }

    /// Renders every string in a value, keys included.
    pub fn value(&self, field: &str, template: &Value) -> Result<Value, Error> {
        map_strings(field, template, &|field, text| self.text(field, text))
    }

    /// Renders YAML text to a value whose structure is the text's own.
    pub fn patch(&self, field: &str, template: &str) -> Result<Value, Error> {
        self.render(template, Mode::Patch)
            .and_then(|text| patch::read(&text, &self.renderer.budget))
            .map_err(|cause| cause.in_field(field))
    }

    fn render(&self, template: &str, mode: Mode) -> Result<String, Cause> {
        if !template.contains("{{") {
            return Ok(template.into());
        }
        match &self.renderer.go {
            Some(go) => go.render(template, mode, &self.data),
            None => self.replace_tags(template, mode),
        }
    }

    /// Renders a template in the plain style.
    fn replace_tags(&self, template: &str, mode: Mode) -> Result<String, Cause> {
        let mut output = String::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once("{{")
            && let Some((tag, after)) = after.split_once("}}")
        {
            let value = self.parameters.get(tag.trim()).and_then(Value::as_str);
            let filled = match (value, mode) {
                (None, _) => format!("{{{{{tag}}}}}"),
                (Some(value), Mode::Text) => value.into(),
                (Some(value), Mode::Patch) => patch::Slot::text(value).placeholder(),
            };
            self.renderer.budget.charge(filled.len())?;
            output.extend([before, &filled]);
            rest = after;
        }
        Ok(output + rest)
    }
}

/// Replaces every string and key in a value. `replace` is given its path and its text.
fn map_strings(
    field: &str,
    value: &Value,
    replace: &impl Fn(&str, &str) -> Result<String, Error>,
) -> Result<Value, Error> {
    match value {
        Value::String(text) => Ok(replace(field, text)?.into()),
        Value::Array(items) => {
            let mut mapped = Vec::new();
            for (index, item) in items.iter().enumerate() {
                mapped.push(map_strings(&format!("{field}[{index}]"), item, replace)?);
            }
            Ok(Value::Array(mapped))
        }
        Value::Object(fields) => {
            let mut mapped = Map::new();
            for (key, value) in fields {
                let field = format!("{field}.{key}");
                let key = replace(&field, key)?;
                let value = map_strings(&field, value, replace)?;
                if mapped.insert(key, value).is_some() {
                    return Err(Cause::DuplicateKey.in_field(&field));
                }
            }
            Ok(Value::Object(mapped))
        }
        scalar => Ok(scalar.clone()),
    }
}
