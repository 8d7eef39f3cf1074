//! Applications that declare Applications. A child cannot choose a wider project than its parent's.

use serde_json::Value;
use tandem_manifest::{Object, Problem, code};

use crate::schema::GROUP;

/// Refuses an object through which an Application of `project` could act as another project.
pub fn require_same_project(object: &Object, project: &str) -> Result<(), Problem> {
    let spec = &object.0["spec"];
    let mut projects = Vec::new();
    match (object.group(), object.kind()) {
        (GROUP, "Application") => projects.push(&spec["project"]),
        (GROUP, "ApplicationSet") => {
            projects.push(&spec["template"]["spec"]["project"]);
            collect_generator_projects(&spec["generators"], &mut projects);
        }
        (GROUP, "AppProject") => {
            let message = format!(
                "project '{project}' may not declare projects; ask the platform team for this one"
            );
            return Err(Problem::new(code::NESTED_PROJECT, message));
        }
        _ => {}
    }
    for other in projects {
        if other != project {
            let message = format!(
                "it names the project {other}, but must keep its parent's project '{project}'"
            );
            return Err(Problem::new(code::NESTED_PROJECT, message));
        }
    }
    Ok(())
}

/// Appends the projects that generators' own templates name, at any depth.
fn collect_generator_projects<'a>(generators: &'a Value, projects: &mut Vec<&'a Value>) {
    let entries = generators
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object);
    for generator in entries.flat_map(|entry| entry.values()) {
        let project = &generator["template"]["spec"]["project"];
        if !project.is_null() && project != "" {
            projects.push(project);
        }
        collect_generator_projects(&generator["generators"], projects);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_child_names_its_parents_project_and_no_other() {
        let template = |project| json!({"spec": {"project": project}});
        let matrix = |project| {
            json!([
                {"matrix": {"generators": [{"list": {"template": template(project)}}]}},
            ])
        };
        for (kind, spec, is_allowed) in [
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
                require_same_project(&object, "shop").is_ok(),
                is_allowed,
                "{kind} {spec}"
            );
        }
    }
}
