//! What a change to the platform repository would do, told before it is merged.
//!
//! The verdicts come from the controller's own code: `desired` expands and settles, `deletion`
//! describes what has left Git, and the `Applier` plans. Only the schema checks and the warnings
//! are a review's own.

mod application_set;
mod diff;
mod lints;
mod live;
mod render;
mod repository;
mod schema;
mod vet;
pub mod view;
mod widening;

pub use diff::Diff;
pub use render::Render;
pub use repository::Location;
pub use schema::Schema;
use tandem_manifest::Object;
pub use vet::Vet;

const ARGO: &str = "argoproj.io";
const LOCAL_SERVER: &str = "https://kubernetes.default.svc";

fn is(object: &Object, group: &str, kind: &str) -> bool {
    (object.group(), object.kind()) == (group, kind)
}

/// Whether a project's pattern may stand for a namespace. A glob stands for all that starts as it
/// does.
fn may_match(pattern: &str, namespace: &str) -> bool {
    match pattern.split_once(['*', '?', '[', '{']) {
        Some((prefix, _)) => namespace.starts_with(prefix),
        None => pattern == namespace,
    }
}

/// The namespace patterns in a project's destinations.
fn destinations(project: &Object) -> impl Iterator<Item = &str> {
    project
        .list("/spec/destinations")
        .iter()
        .filter_map(|entry| entry["namespace"].as_str())
}
