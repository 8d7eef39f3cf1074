//! Generating sets from a temporary folder and fixed clusters.

mod combine;
mod git;
mod templates;

use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_source::render::Folder;
use tempfile::TempDir;
use tenant_model::cluster::registered;

use super::{error::MAX_MESSAGE_BYTES, expand::expand, *};
use crate::set::fixture::set;

const REPO: &str = "https://git.example.com/fleet.git";

struct FixedInputs(TempDir);

impl Inputs for FixedInputs {
    fn tree(&self, url: &str, _: &str) -> Result<Arc<dyn Tree>, Problem> {
        if url == REPO {
            Ok(Arc::new(Folder::new(self.0.path())))
        } else {
            Err(Problem::new(code::UNREACHABLE, "down"))
        }
    }

    fn clusters(&self) -> Result<Vec<Arc<Registration>>, Problem> {
        let secret = |name: &str, labels| {
            let server = format!("https://{}.example.com", name.replace('_', "-"));
            let data = json!({"name": name, "server": server});
            Object(json!({"metadata": {"name": name, "labels": labels}, "stringData": data}))
        };
        Ok(registered(&[
            secret("Prod_EU", json!({"env": "prod", "region": "eu"})),
            secret("dev", json!({"env": "dev"})),
        ]))
    }

    fn admit(&self, project: &str) -> Result<(), Problem> {
        if project == "shop" {
            Ok(())
        } else {
            Err(Problem::new(code::UNKNOWN_PROJECT, "no such project"))
        }
    }
}

fn run(patch: Value, files: &[(&str, &str)]) -> Generation {
    let folder = TempDir::new().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    expand(&set(patch), &FixedInputs(folder))
}

/// The names that one generator gives. A `name` with no dot after its braces is in the plain style.
fn names(generator: Value, name: &str, files: &[(&str, &str)]) -> (Vec<String>, String) {
    let is_go = name.contains("{{.") || name.contains(" .");
    let patch = json!({
        "goTemplate": is_go,
        "generators": [generator],
        "template": {"metadata": {"name": name}},
    });
    let generation = run(patch, files);
    assert_eq!(generation.is_incomplete, !generation.problems.is_empty());
    let problems = Vec::from_iter(generation.problems.iter().map(Problem::to_string)).join("\n");
    (
        generation
            .applications
            .iter()
            .map(|app| app.name().into())
            .collect(),
        problems,
    )
}

fn valid_names(generator: Value, name: &str, files: &[(&str, &str)]) -> Vec<String> {
    let (names, problems) = names(generator, name, files);
    assert_eq!(problems, "");
    names
}

fn git(kind: &str, patterns: &[&str]) -> Value {
    let pattern = |path: &&str| {
        let exclude = path.starts_with('!');
        json!({"path": path.trim_start_matches('!'), "exclude": exclude})
    };
    json!({"git": {"repoURL": REPO, kind: Value::from_iter(patterns.iter().map(pattern))}})
}

fn list(elements: Value) -> Value {
    json!({"list": {"elements": elements}})
}

#[test]
fn clusters_are_picked_by_label_and_the_local_one_only_without_a_selector() {
    let not_dev =
        json!({"matchExpressions": [{"key": "env", "operator": "NotIn", "values": ["dev"]}]});
    assert_eq!(
        valid_names(json!({"clusters": {}}), "{{nameNormalized}}", &[]),
        ["dev", "in-cluster", "prod-eu"]
    );
    let valued = json!({
        "clusters": {"selector": not_dev, "values": {"where": "in-{{metadata.labels.region}}"}},
    });
    assert_eq!(valid_names(valued, "{{values.where}}", &[]), ["in-eu"]);
    assert_eq!(
        valid_names(
            json!({"clusters": {"flatList": true}}),
            "all-{{len .clusters}}",
            &[]
        ),
        ["all-3"]
    );
    let (names, problems) = names(json!({"clusters": {}}), "{{.metadata.labels.region}}", &[]);
    assert!(
        names == ["eu"] && problems.contains("cluster dev: spec.template.metadata.name"),
        "{problems}"
    );
}

#[test]
fn an_invalid_or_withheld_element_counts_as_missing_unless_its_application_exists() {
    let web = json!({"name": "web", "project": "shop"});
    for (element, missing_if_all_exist) in [
        (json!({"name": "dev"}), false),
        (json!({"name": "dev", "project": "bank"}), false),
        (json!({"nmae": "dev", "project": "shop"}), true),
        (json!({"name": "web"}), true),
        (web.clone(), true),
    ] {
        let template = json!({"spec": {"project": "{{.project}}"}});
        let generation = run(
            json!({"generators": [list(json!([web, element]))], "template": template}),
            &[],
        );
        assert!(
            generation
                .missing_application_problem(|name| name == "web")
                .is_some(),
            "{element}"
        );
        assert_eq!(
            generation.missing_application_problem(|_| true).is_some(),
            missing_if_all_exist,
            "{element}"
        );
    }
}

#[test]
fn a_name_given_twice_is_given_to_neither() {
    let (names, problems) = names(
        list(json!([{"name": "a"}, {"name": "b"}, {"name": "a"}])),
        "{{.name}}",
        &[],
    );
    assert!(
        names == ["b"] && problems.contains("elements[2] gives the name a too"),
        "{problems}"
    );
}

#[test]
fn the_message_and_name_of_an_invalid_element_are_truncated() {
    for name in ["{{fail (repeat 100000 \"a\")}}", "{{repeat 100000 \"A\"}}"] {
        let patch = json!({
            "goTemplate": true,
            "generators": [list(json!([{}]))],
            "template": {"metadata": {"name": name}},
        });
        let Generation {
            problems, affected, ..
        } = run(patch, &[]);
        let kept: Vec<_> = problems
            .iter()
            .map(|problem| &problem.message)
            .chain(affected.values())
            .collect();
        assert!(
            !kept.is_empty() && kept.iter().all(|text| text.capacity() <= MAX_MESSAGE_BYTES),
            "{name}"
        );
    }
}
