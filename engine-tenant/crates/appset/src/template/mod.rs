//! Fills templates from an element's parameters, in either of Argo CD's styles.
//!
//! Each string is rendered by itself and never parsed again, so a parameter's value cannot alter
//! the structure around it. `templatePatch`, which is YAML text, keeps that promise by other means;
//! see [`patch`].

mod functions;
mod go;
mod meter;
mod patch;
mod string_maps;
#[cfg(test)]
mod tests;

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use gotmpl::MissingKey;
use serde_json::{Map, Value};

pub use self::{functions::normalize, string_maps::string_map};
use self::{go::Go, meter::Meter, string_maps::StringMaps};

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

/// Why a template could not be filled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Error {
    field: String,
    cause: String,
}

impl Error {
    fn new(field: &str, cause: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            cause: cause.into(),
        }
    }
}

/// What a template's actions print.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mode {
    /// Their values.
    Text,
    /// Stand-ins for their values.
    Patch,
}

/// Renders one set's templates, within one allowance of time and memory.
pub struct Renderer {
    go: Option<Go>,
    /// The same under `missingkey=error`, once it is needed.
    strict: OnceCell<Go>,
    string_maps: Arc<StringMaps>,
    meter: Arc<Meter>,
}

impl Renderer {
    /// Starts the clock.
    pub fn new(style: Style) -> Self {
        let meter = Arc::new(Meter::new());
        let string_maps = Arc::default();
        let go = match style {
            Style::Plain => None,
            Style::Go(missing_key) => Some(Go::new(missing_key, &meter, &string_maps)),
        };
        Self {
            go,
            strict: OnceCell::new(),
            string_maps,
            meter,
        }
    }

    /// Whether parameters are flat.
    pub fn is_flat(&self) -> bool {
        self.go.is_none()
    }

    /// Finds the faults that no parameters could mend.
    pub fn check(&self, field: &str, template: &Value) -> Result<(), Error> {
        let Some(go) = &self.go else { return Ok(()) };
        let check = |field: &str, text: &str| {
            go.check(text)
                .map(|()| text.into())
                .map_err(|cause| Error::new(field, cause))
        };
        map_strings(field, template, &check).map(drop)
    }

    /// Starts work on one element, with a fresh share of the allowance.
    pub fn with<'a>(&'a self, parameters: &'a Parameters) -> Scope<'a> {
        self.meter.refill();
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

    /// Counts data that the set holds on to, and says if it has taken too much memory or time.
    pub fn keep(&self, data: &Parameters) -> Result<(), &'static str> {
        self.meter.keep(data)
    }

    /// Whether the set as a whole is within its allowance.
    pub fn has_room(&self) -> Result<(), &'static str> {
        self.keep(&Parameters::new())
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
            .map_err(|cause| Error::new(field, cause))
    }

    /// Renders a Go template, unless it reads a parameter that is missing, or fails in another way.
    pub fn text_if_complete(&self, template: &str) -> Option<String> {
        let Renderer {
            strict,
            meter,
            string_maps,
            ..
        } = self.renderer;
        let strict = strict.get_or_init(|| Go::new(MissingKey::Error, meter, string_maps));
        strict.render(template, Mode::Text, &self.data).ok()
    }

    /// Renders every string in a value, keys included.
    pub fn value(&self, field: &str, template: &Value) -> Result<Value, Error> {
        map_strings(field, template, &|field, text| self.text(field, text))
    }

    /// Renders YAML text to a value whose structure is the text's own.
    pub fn patch(&self, field: &str, template: &str) -> Result<Value, Error> {
        self.render(template, Mode::Patch)
            .and_then(|text| patch::read(&text, &self.renderer.meter))
            .map_err(|cause| Error::new(field, cause))
    }

    fn render(&self, template: &str, mode: Mode) -> Result<String, String> {
        match &self.renderer.go {
            _ if !template.contains("{{") => Ok(template.into()),
            Some(go) => go.render(template, mode, &self.data),
            None => self.replace_tags(template, mode),
        }
    }

    fn replace_tags(&self, template: &str, mode: Mode) -> Result<String, String> {
        let mut output = String::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once("{{")
            && let Some((tag, after)) = after.split_once("}}")
        {
            let filled = match (
                self.parameters.get(tag.trim()).and_then(Value::as_str),
                mode,
            ) {
                (None, _) => format!("{{{{{tag}}}}}"),
                (Some(value), Mode::Text) => value.into(),
                (Some(value), Mode::Patch) => patch::Slot::text(value).mark(),
            };
            self.renderer.meter.spend(filled.len())?;
            output.extend([before, &filled]);
            rest = after;
        }
        Ok(output + rest)
    }
}

fn map_strings(
    field: &str,
    value: &Value,
    f: &impl Fn(&str, &str) -> Result<String, Error>,
) -> Result<Value, Error> {
    Ok(match value {
        Value::String(text) => f(field, text)?.into(),
        Value::Array(items) => {
            let items = items
                .iter()
                .enumerate()
                .map(|(index, item)| map_strings(&format!("{field}[{index}]"), item, f));
            Value::Array(items.collect::<Result<_, _>>()?)
        }
        Value::Object(fields) => {
            let mut mapped = Map::new();
            for (key, value) in fields {
                let field = format!("{field}.{key}");
                if mapped
                    .insert(f(&field, key)?, map_strings(&field, value, f)?)
                    .is_some()
                {
                    return Err(Error::new(
                        &field,
                        "two keys of one map have the same name once they are filled in",
                    ));
                }
            }
            Value::Object(mapped)
        }
        scalar => scalar.clone(),
    })
}

/// Every scalar as Go prints it, under its keys and indexes joined by dots.
pub fn flatten(parameters: &Parameters) -> BTreeMap<String, String> {
    let mut flat = BTreeMap::new();
    let mut waiting: Vec<_> = parameters
        .iter()
        .map(|(key, value)| (key.clone(), value))
        .collect();
    while let Some((path, value)) = waiting.pop() {
        match value {
            Value::Object(fields) => waiting.extend(
                fields
                    .iter()
                    .map(|(key, field)| (format!("{path}.{key}"), field)),
            ),
            Value::Array(items) => waiting.extend(
                items
                    .iter()
                    .zip(0..)
                    .map(|(item, n)| (format!("{path}.{n}"), item)),
            ),
            Value::String(text) => drop(flat.insert(path, text.clone())),
            Value::Null => drop(flat.insert(path, "<nil>".into())),
            Value::Number(number) => drop(flat.insert(
                path,
                functions::show_float(number.as_f64().unwrap_or_default()),
            )),
            scalar => drop(flat.insert(path, scalar.to_string())),
        }
    }
    flat
}

/// Whether [`flatten`]'s result would be small enough to hold. It repeats a key for everything
/// below that key.
pub fn can_flatten(parameters: &Parameters) -> bool {
    meter::weight(parameters, true) <= meter::ELEMENT_BYTES
}
