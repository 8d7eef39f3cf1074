//! The commands that show what a change to the platform repository would do, before it is merged:
//! [`render`], [`vet`], [`diff`] and [`schema`].
//!
//! Their results come from the controller's own code: `desired` expands and resolves, `deletion`
//! describes what has left Git, and the `Applier` plans. Only the schema checks and the warnings
//! are a review's own. Each command works on a tree of RootSyncs, which [`nested`] builds.

mod checks;
mod clusters;
mod comparison;
mod diff;
mod extra_kinds;
mod forecast;
mod generated;
mod hooks;
mod lints;
mod live;
mod masking;
mod nested;
mod permissions;
mod private_files;
mod render;
mod repository;
mod revisions;
mod schema;
mod team_view;
mod template_inputs;
mod vet;
mod widening;

pub use diff::Diff;
pub use render::Render;
pub use schema::Schema;
use tandem_manifest::Object;
pub use vet::Vet;

fn is_kind(object: &Object, group: &str, kind: &str) -> bool {
    object.group() == group && object.kind() == kind
}

/// Whether a project's pattern may match a name. A glob counts as all that starts as it does.
fn may_match(pattern: &str, name: &str) -> bool {
    match pattern.split_once(['*', '?', '[', '{']) {
        Some((prefix, _)) => name.starts_with(prefix),
        None => pattern == name,
    }
}
