//! The JSON Schemas in `schemas/`.

use std::fs;

use tandem_tests::{platform::checkout, sandbox::Program};

#[tokio::test]
async fn the_committed_schemas_are_those_that_the_engines_print() {
    let root = ["rootsync", "tenant"].map(|kind| ("engine-root", Program::root(), kind));
    let tenant = ["application", "applicationset", "appproject", "reposync"]
        .map(|kind| ("engine-tenant", Program::tenant(), kind));
    for (name, program, kind) in root.into_iter().chain(tenant) {
        let committed =
            fs::read_to_string(checkout().join(format!("schemas/{kind}.json"))).unwrap_or_default();
        let printed = program.args(["schema", kind]).succeeds().await;
        assert!(
            committed == printed,
            "run: cargo run --bin {name} schema {kind} > schemas/{kind}.json"
        );
    }
}
