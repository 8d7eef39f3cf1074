//! The tenant engine's resources, as far as the root engine reads them for claims and reviews.
//!
//! These readers never fail: a field that is absent or has the wrong type reads as empty. So one
//! mistake does not hide the rest of an object, and the schema check reports the mistake. A list
//! keeps a place for each entry, so that messages can give its index.

mod app_project;
mod application_set;

use serde_json::Value;
use tandem_manifest::Object;

pub use self::{
    app_project::{AppProject, Destination, ProjectList, ProjectRole},
    application_set::{
        ApplicationSet, Generator, GeneratorKind, Template, TemplateField, value_at,
    },
};

/// The API group of all three kinds.
pub const GROUP: &str = "argoproj.io";

/// An object of one of the tenant engine's kinds.
pub enum Resource<'a> {
    /// An Application.
    Application {
        /// The project's name.
        project: &'a str,
    },
    /// An ApplicationSet.
    ApplicationSet(ApplicationSet<'a>),
    /// An AppProject.
    AppProject(AppProject<'a>),
}

impl<'a> Resource<'a> {
    /// `None` for any other kind.
    pub fn of(object: &'a Object) -> Option<Self> {
        match (object.group(), object.kind()) {
            (GROUP, "Application") => Some(Self::Application {
                project: object.text("/spec/project"),
            }),
            (GROUP, "ApplicationSet") => ApplicationSet::of(object).map(Self::ApplicationSet),
            (GROUP, "AppProject") => AppProject::of(object).map(Self::AppProject),
            _ => None,
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The entries of a list. Anything else has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
