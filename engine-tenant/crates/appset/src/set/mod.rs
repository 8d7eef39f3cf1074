//! An ApplicationSet that has been read and found valid.

#[cfg(test)]
pub(crate) mod fixture;

use std::time::Duration;

use gotmpl::MissingKey;
use serde_json::Value;
use tandem_manifest::{Problem, code};
use tandem_sync::drift::Pattern;
use tenant_model::{
    applicationset::{APPROVED_DELETION, ApplicationSet, PAUSED, STEP_TIMEOUT, spec::Spec},
    configuration::Sets,
    ignore::{self, Expressions},
};

use crate::{
    generator::{Generator, overlay},
    steps::Steps,
    template::{Renderer, Style},
};

const DEFAULT_STEP_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A valid ApplicationSet.
#[derive(Clone)]
pub struct Set {
    pub(crate) name: String,
    pub(crate) namespace: String,
    /// The set's UID, which its Applications' owner references name.
    pub uid: String,
    /// The spec as written.
    pub spec: Spec,
    pub(crate) style: Style,
    /// Each with the template that its elements fill.
    pub generators: Vec<(Generator, Value)>,
    /// `None` unless the strategy is `RollingSync`.
    pub steps: Option<Steps>,
    /// Each with the name of the Application that it is for, or an empty one.
    pub ignored: Vec<(String, Pattern)>,
    /// Its Applications leave their objects behind, even those that it made before it said so.
    pub preserves: bool,
    pub(crate) is_paused: bool,
    /// The id of the held deletion that someone has approved, `always`, or nothing.
    pub(crate) approval: String,
    pub(crate) step_timeout: Duration,
    /// What the engine's configuration says of every set.
    pub configured: Sets,
}

impl Set {
    /// Reads a set, or names all that is wrong with it. One that names no namespace is taken to be
    /// in the engine's.
    pub fn parse(object: &ApplicationSet, engine_namespace: &str) -> Result<Self, Vec<Problem>> {
        let spec = object.spec().map_err(<[Problem]>::to_vec)?;
        Self::read(object, spec.clone(), engine_namespace).map_err(|mut faults| {
            faults.dedup();
            faults
                .into_iter()
                .map(|fault| Problem::new(code::INVALID_APPLICATION_SET, fault))
                .collect()
        })
    }

    fn read(
        object: &ApplicationSet,
        spec: Spec,
        engine_namespace: &str,
    ) -> Result<Self, Vec<String>> {
        let mut faults = Vec::new();
        let style = gather(style(&spec), &mut faults).unwrap_or(Style::Plain);
        let mut generators = Vec::new();
        for (index, entry) in spec.generators.iter().enumerate() {
            if let Some((generator, own)) = gather(Generator::parse(index, entry), &mut faults) {
                let mut template = Value::Object(spec.template.clone());
                overlay(&mut template, &own);
                faults.extend(template_faults(&template, &spec.template_patch, style));
                generators.push((generator, template));
            }
        }
        if spec.generators.is_empty() {
            faults.push(
                "spec.generators is empty; for a set with no Applications write `- list: \
                 {elements: []}`"
                    .into(),
            );
        }
        let timeout = object
            .annotation(STEP_TIMEOUT)
            .map_or(Ok(DEFAULT_STEP_TIMEOUT), tandem_service::time::duration);
        let timeout =
            timeout.map_err(|fault| vec![format!("the annotation {STEP_TIMEOUT}: {fault}")]);
        let set = Self {
            name: object.name().into(),
            namespace: if object.namespace().is_empty() {
                engine_namespace
            } else {
                object.namespace()
            }
            .into(),
            uid: object.uid().into(),
            steps: gather(Steps::parse(&spec.strategy), &mut faults).flatten(),
            ignored: gather(ignored(&spec), &mut faults).unwrap_or_default(),
            preserves: object.outline().preserves,
            // A pause that is misspelt must still hold.
            is_paused: object
                .annotation(PAUSED)
                .is_some_and(|value| value != "false"),
            approval: object
                .annotation(APPROVED_DELETION)
                .unwrap_or_default()
                .into(),
            step_timeout: gather(timeout, &mut faults).unwrap_or_default(),
            configured: Sets::default(),
            spec,
            style,
            generators,
        };
        if faults.is_empty() {
            Ok(set)
        } else {
            Err(faults)
        }
    }

    /// The same, under the engine's configuration.
    #[must_use]
    pub fn under(self, configured: &Sets) -> Self {
        Self {
            configured: configured.clone(),
            ..self
        }
    }

    /// What is allowed, but probably not meant. It stops nothing.
    pub fn notices(&self) -> Vec<Problem> {
        let any = |test: &dyn Fn(&Generator, &Value) -> bool| {
            self.generators
                .iter()
                .any(|(g, template)| test(g, template))
        };
        let is_templated = |value: &Value| {
            value
                .as_str()
                .is_some_and(|text| text.contains("{{") && !text.contains("path"))
        };
        let automated = |template: &Value| template["spec"]["syncPolicy"]["automated"].clone();
        let is_rolling = self.steps.is_some();
        let is_patched = !self.spec.template_patch.is_empty();
        let rules = [
            (
                any(&|generator, template| {
                    generator.reads_files() && is_templated(&template["spec"]["project"])
                }),
                "spec.template.spec.project may come from a file's content, so whoever writes one \
                 can choose any project, and no signature is checked; take it from the file's \
                 path, or make one set for each project",
            ),
            (
                !is_rolling && !is_patched && any(&|_, template| automated(template).is_null()),
                "nothing deploys until someone syncs each Application; add \
                 spec.template.spec.syncPolicy.automated",
            ),
            (
                is_rolling
                    && !is_patched
                    && any(&|_, template| automated(template)["prune"] != true),
                "the rollout leaves removed manifests' objects in place; to delete them, set \
                 spec.template.spec.syncPolicy.automated.prune",
            ),
            (
                is_rolling && any(&|_, template| automated(template)["selfHeal"] == true),
                "selfHeal has no effect under RollingSync, which turns automated sync off",
            ),
            (
                !is_rolling && !self.spec.strategy.rolling_sync.steps.is_empty(),
                "spec.strategy.rollingSync has no effect; set spec.strategy.type to RollingSync",
            ),
            (
                any(&|_, template| {
                    template["metadata"]["namespace"]
                        .as_str()
                        .is_some_and(|n| n != self.namespace)
                }),
                "spec.template.metadata.namespace has no effect: Applications are stored beside \
                 their set",
            ),
            (
                self.spec.apply_nested_selectors == Some(false),
                "spec.applyNestedSelectors has no effect: nested selectors always apply",
            ),
        ];
        let found = rules.into_iter().filter(|(applies, _)| *applies);
        found
            .map(|(_, message)| Problem::new(code::APPLICATION_SET_NOTICE, message))
            .collect()
    }
}

fn gather<T>(result: Result<T, Vec<String>>, faults: &mut Vec<String>) -> Option<T> {
    result.map_err(|more| faults.extend(more)).ok()
}

fn style(spec: &Spec) -> Result<Style, Vec<String>> {
    let mut missing_key = MissingKey::default();
    for option in &spec.go_template_options {
        let unknown = || {
            vec![format!(
                "spec.goTemplateOptions: {option:?} is not missingkey=error, zero or default"
            )]
        };
        missing_key = option
            .strip_prefix("missingkey=")
            .and_then(|value| value.parse().ok())
            .ok_or_else(unknown)?;
    }
    Ok(if spec.go_template {
        Style::Go(missing_key)
    } else {
        Style::Plain
    })
}

fn ignored(spec: &Spec) -> Result<Vec<(String, Pattern)>, Vec<String>> {
    let mut all = Vec::new();
    let mut expressions = Expressions::default();
    for (index, entry) in spec.ignore_application_differences.iter().enumerate() {
        let patterns = ignore::patterns(
            &entry.json_pointers,
            &entry.jq_path_expressions,
            &mut expressions,
        )
        .map_err(|error| {
            vec![format!(
                "spec.ignoreApplicationDifferences[{index}]: {error}"
            )]
        })?;
        for pattern in patterns {
            all.push((entry.name.clone(), pattern));
        }
    }
    Ok(all)
}

/// What would be wrong with every Application, whatever the parameters.
fn template_faults(template: &Value, patch: &str, style: Style) -> Vec<String> {
    let lacks = |pointers: &[&str]| {
        !pointers
            .iter()
            .filter_map(|at| template.pointer(at))
            .any(|v| !v.is_null() && v != "")
    };
    let required = [
        (
            lacks(&["/metadata/name"]) && patch.is_empty(),
            "metadata.name",
        ),
        (lacks(&["/spec/project"]), "spec.project"),
        (
            lacks(&["/spec/source", "/spec/sources"]) && patch.is_empty(),
            "spec.source",
        ),
        (
            lacks(&["/spec/destination/server", "/spec/destination/name"]) && patch.is_empty(),
            "spec.destination.server (or spec.destination.name)",
        ),
    ];
    let missing = required.into_iter().filter(|(missing, _)| *missing);
    let renderer = Renderer::new(style);
    let checks = [
        renderer.check("spec.template", template),
        renderer.check("spec.templatePatch", &patch.into()),
    ];
    let broken = checks
        .into_iter()
        .filter_map(Result::err)
        .map(|error| error.to_string());
    missing
        .map(|(_, field)| format!("spec.template.{field} is missing; add it"))
        .chain(broken)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        fixture::{object, set},
        *,
    };

    #[test]
    fn a_bad_set_names_each_field() {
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
        let files = json!([{"git": {"repoURL": "https://git.example.com/a", "files": [{"path": "*.json"}]}}]);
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
}
