//! The cluster reads behind Helm's `lookup` function.

use std::fmt;

use futures::future::BoxFuture;
use tandem_manifest::{Object, Problem};

/// The arguments of one `lookup`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Empty for a cluster-scoped kind, or for all namespaces.
    pub namespace: String,
    /// Empty for a list.
    pub name: String,
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "lookup {:?} {:?} {:?} {:?}",
            self.api_version, self.kind, self.namespace, self.name
        )
    }
}

/// The result of a query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LookupResult {
    /// No object has the name.
    Nothing,
    /// The object of that name.
    Object(Object),
    /// The objects of the kind, for a query with no name.
    List(Vec<Object>),
}

impl LookupResult {
    /// Every object in it.
    pub fn objects(&self) -> &[Object] {
        match self {
            Self::Nothing => &[],
            Self::Object(object) => std::slice::from_ref(object),
            Self::List(objects) => objects,
        }
    }

    /// The result with each object changed, or left out.
    #[must_use]
    pub fn filter_map(self, change: impl Fn(Object) -> Option<Object>) -> Self {
        match self {
            Self::Nothing => Self::Nothing,
            Self::Object(object) => change(object).map_or(Self::Nothing, Self::Object),
            Self::List(objects) => Self::List(objects.into_iter().filter_map(change).collect()),
        }
    }
}

/// Reads a cluster for one Application. It must return the same result for the same query for as
/// long as it lives.
pub trait Lookups: Send + Sync {
    /// Allows and answers a query. An error fails the render.
    fn look_up<'a>(&'a self, query: &'a Query) -> BoxFuture<'a, Result<LookupResult, Problem>>;

    /// The queries that it has answered. A render starts with their answers, which saves a run of
    /// Helm for each.
    fn answered(&self) -> Vec<Query>;
}
