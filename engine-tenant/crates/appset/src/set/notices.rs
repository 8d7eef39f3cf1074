//! Warnings about a set that is valid, but probably not what its author meant.

use serde_json::Value;
use tandem_manifest::{Problem, code};

use super::Set;

const PROJECT_FROM_FILE: &str = "spec.template.spec.project may come from a file's content, so \
    whoever writes one can choose any project, and no signature is checked; take it from the \
    file's path, or make one set for each project";
const NOT_AUTOMATED: &str = "nothing deploys until someone syncs each Application; add \
    spec.template.spec.syncPolicy.automated";
const ROLLOUT_WITHOUT_PRUNE: &str = "the rollout leaves removed manifests' objects in place; to \
    delete them, set spec.template.spec.syncPolicy.automated.prune";
const UNUSED_SELF_HEAL: &str =
    "selfHeal has no effect under RollingSync, which turns automated sync off";
const UNUSED_STEPS: &str =
    "spec.strategy.rollingSync has no effect; set spec.strategy.type to RollingSync";
const UNUSED_NAMESPACE: &str =
    "spec.template.metadata.namespace has no effect: Applications are stored beside their set";
const UNUSED_NESTED_SELECTORS: &str =
    "spec.applyNestedSelectors has no effect: nested selectors always apply";

impl Set {
    /// What is allowed, but probably not meant. A notice blocks nothing.
    pub fn notices(&self) -> Vec<Problem> {
        let has_rollout = self.steps.is_some();
        let has_patch = !self.spec.template_patch.is_empty();
        let policies = || {
            self.templates()
                .map(|template| &template["spec"]["syncPolicy"]["automated"])
        };
        let mut messages = Vec::new();
        if self.takes_project_from_file() {
            messages.push(PROJECT_FROM_FILE);
        }
        if !has_rollout && !has_patch && policies().any(Value::is_null) {
            messages.push(NOT_AUTOMATED);
        }
        if has_rollout && !has_patch && policies().any(|automated| automated["prune"] != true) {
            messages.push(ROLLOUT_WITHOUT_PRUNE);
        }
        if has_rollout && policies().any(|automated| automated["selfHeal"] == true) {
            messages.push(UNUSED_SELF_HEAL);
        }
        if !has_rollout && !self.spec.strategy.rolling_sync.steps.is_empty() {
            messages.push(UNUSED_STEPS);
        }
        if self.names_another_namespace() {
            messages.push(UNUSED_NAMESPACE);
        }
        if self.spec.apply_nested_selectors == Some(false) {
            messages.push(UNUSED_NESTED_SELECTORS);
        }
        messages
            .into_iter()
            .map(|message| Problem::new(code::APPLICATION_SET_NOTICE, message))
            .collect()
    }

    fn takes_project_from_file(&self) -> bool {
        self.generators.iter().any(|(generator, template)| {
            let project = template["spec"]["project"].as_str().unwrap_or_default();
            generator.reads_files() && project.contains("{{") && !project.contains("path")
        })
    }

    fn names_another_namespace(&self) -> bool {
        self.templates()
            .filter_map(|template| template["metadata"]["namespace"].as_str())
            .any(|namespace| namespace != self.namespace)
    }
}
