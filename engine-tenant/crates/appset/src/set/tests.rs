use serde_json::json;

use super::{
    fixture::{object, set},
    *,
};

#[test]
fn an_invalid_set_names_each_field() {
    let step =
        |step| json!({"strategy": {"type": "RollingSync", "rollingSync": {"steps": [step]}}});
    let generator = |generator| json!({"generators": [generator]});
    for (patch, expected) in [
        (
            json!({"template": {"spec": {"project": null, "destination": null}}}),
            "spec.project is missing",
        ),
        (
            json!({"template": {"spec": {"project": null, "destination": null}}}),
            "spec.destination.server (or",
        ),
        (
            json!({"template": {"metadata": {"name": "{{.name | nope}}"}}}),
            "metadata.name: function \"nope\"",
        ),
        (
            json!({"goTemplateOptions": ["missingkey=fail"]}),
            "spec.goTemplateOptions",
        ),
        (
            json!({"syncPolicy": {"applicationsSync": "create"}}),
            "spec.syncPolicy.applicationsSync",
        ),
        (
            json!({"syncPolicy": {"preserveResources": true}}),
            "spec.syncPolicy.preserveResources is not a field",
        ),
        (
            json!({"ignoreApplicationDifferences": [{"jsonPointers": ["spec"]}]}),
            "Differences[0]",
        ),
        (json!({"generators": []}), "spec.generators is empty"),
        (
            generator(json!({"pullRequest": {}})),
            "spec.generators[0].pullRequest is not supported",
        ),
        (
            generator(json!({"matrix": {"generators": [{"clusters": {}}, {"plugin": {}}]}})),
            "[1].plugin is not",
        ),
        (
            generator(json!({"matrix": {"generators": [{"clusters": {}}]}})),
            "needs two or more",
        ),
        (
            generator(json!({"merge": {"generators": [{"clusters": {}}, {"clusters": {}}]}})),
            "mergeKeys",
        ),
        (
            generator(json!({"list": {"elements": []}, "clusters": {}})),
            "exactly one",
        ),
        (
            generator(json!({"list": {}})),
            "needs elements or elementsYaml",
        ),
        (
            generator(json!({"clusters": {"selector": {"matchLabel": {}}}})),
            "selector.matchLabel is not a field",
        ),
        (
            generator(json!({"git": {"repoURL": "https://git.example.com/a"}})),
            "either directories or files",
        ),
        (
            json!({"strategy": {"type": "Rolling"}}),
            "spec.strategy.type",
        ),
        (
            json!({"strategy": {"type": "RollingSync"}}),
            "steps is empty",
        ),
        (
            json!({"strategy": {"deletionOrder": "Reverse"}}),
            "Reverse needs",
        ),
        (step(json!({"maxUpdate": "half"})), "steps[0].maxUpdate"),
        (step(json!({"maxUpdate": -1})), "steps[0].maxUpdate"),
        (
            step(json!({"matchExpressions": [{"key": "env", "operator": "Is"}]})),
            "steps[0].matchExpressions",
        ),
    ] {
        let problems = Set::parse(&object(patch), "argocd").err().unwrap();
        assert!(
            problems
                .iter()
                .any(|problem| problem.message.contains(expected)),
            "{expected}: {problems:?}"
        );
    }
}

#[test]
fn a_project_that_a_file_may_choose_gets_a_notice() {
    let files = json!([{
        "git": {"repoURL": "https://git.example.com/a", "files": [{"path": "*.json"}]},
    }]);
    let notices = |project| {
        set(json!({"generators": files, "template": {"spec": {"project": project}}})).notices()
    };
    assert!(
        notices("{{.team}}")[0]
            .message
            .contains("can choose any project")
    );
    assert_eq!([notices("{{.path.basename}}"), notices("shop")], [[], []]);
}
