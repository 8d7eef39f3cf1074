//! Applications that declare Applications. A child cannot choose a wider project than its parent's.

use serde_json::Value;
use tandem_manifest::{Object, Problem, code};

use crate::schema::GROUP;

/// Refuses an object through which an Application of `project` could act as another project.
pub fn keeps_project(object: &Object, project: &str) -> Result<(), Problem> {
    let spec = &object.0["spec"];
    let mut named = Vec::new();
    match (object.group(), object.kind()) {
        (GROUP, "Application") => named.push(&spec["project"]),
        (GROUP, "ApplicationSet") => {
            named.push(&spec["template"]["spec"]["project"]);
            overrides(&spec["generators"], &mut named);
        }
        (GROUP, "AppProject") => {
            let message = format!(
                "project '{project}' may not declare projects; ask the platform team for this one"
            );
            return Err(Problem::new(code::NESTED_PROJECT, message));
        }
        _ => {}
    }
    match named.into_iter().find(|name| *name != project) {
        None => Ok(()),
        Some(other) => {
            let message = format!(
                "it names the project {other}, but must keep its parent's project '{project}'"
            );
            Err(Problem::new(code::NESTED_PROJECT, message))
        }
    }
}

/// The projects that generators' own templates name, at any depth.
fn overrides<'a>(generators: &'a Value, named: &mut Vec<&'a Value>) {
    let entries = generators
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object);
    for generator in entries.flat_map(|entry| entry.values()) {
        let project = &generator["template"]["spec"]["project"];
        if !project.is_null() && project != "" {
            named.push(project);
        }
        overrides(&generator["generators"], named);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_child_names_its_parents_project_and_no_other() {
        let template = |project| json!({"spec": {"project": project}});
        let matrix = |project| json!([{"matrix": {"generators": [{"list": {"template": template(project)}}]}}]);
        for (kind, spec, kept) in [
            ("Application", json!({"project": "shop"}), true),
            ("Application", json!({"project": "bank"}), false),
            ("Application", json!({}), false),
            (
                "ApplicationSet",
                json!({"template": template("shop"), "generators": matrix("")}),
                true,
            ),
            (
                "ApplicationSet",
                json!({"template": template("{{project}}")}),
                false,
            ),
            (
                "ApplicationSet",
                json!({"template": template("shop"), "generators": matrix("bank")}),
                false,
            ),
            ("AppProject", json!({}), false),
            ("Rollout", json!({"project": "bank"}), true),
        ] {
            let object =
                Object(json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "spec": spec}));
            assert_eq!(
                keeps_project(&object, "shop").is_ok(),
                kept,
                "{kind} {spec}"
            );
        }
    }
}
