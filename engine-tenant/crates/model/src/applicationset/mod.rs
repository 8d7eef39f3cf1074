//! The ApplicationSet resource.

pub mod outline;
pub mod spec;
pub mod status;

use std::sync::{Arc, OnceLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceSubresourceStatus, CustomResourceSubresources,
};
use serde_json::{Value, json};
use tandem_manifest::{Object, Problem, code};
use tandem_prune::Node;
use tandem_sync::Kind;

use self::{
    outline::SetOutline,
    spec::Spec,
    status::{Condition, ConditionKind, Status},
};
pub use crate::schema::API_VERSION;
use crate::{lenient, resource::impl_resource, schema};

/// Annotation: makes the engine fetch the set's repositories now. It is removed once that is done.
pub const REFRESH: &str = "argocd.argoproj.io/application-set-refresh";
/// Annotation: `true` keeps the rollout from starting any sync.
pub const PAUSED: &str = "tandem.gitops/paused";
/// Annotation: the id of a held deletion that may go ahead, or `always`.
pub const APPROVED_DELETION: &str = "tandem.gitops/approved-deletion";
/// Annotation: how long a step may take before the rollout is reported as stalled.
pub const STEP_TIMEOUT: &str = "tandem.gitops/step-timeout";
/// The finalizer on a set whose Applications need more than garbage collection when it is deleted.
pub const FINALIZER: &str = "tandem.gitops/applications";

/// The kind's name.
pub const KIND: &str = "ApplicationSet";

/// One version of an ApplicationSet. Each part is parsed on first use, and only once.
#[derive(Clone)]
pub struct ApplicationSet {
    object: Arc<Object>,
    parsed: Parsed,
}

#[derive(Clone, Default)]
struct Parsed {
    outline: OnceLock<SetOutline>,
    spec: OnceLock<Result<Spec, Vec<Problem>>>,
    status: OnceLock<Status>,
    conditions: OnceLock<Vec<Condition>>,
}

impl_resource!(ApplicationSet);

impl ApplicationSet {
    /// The parts of the spec that can be read even if it is invalid.
    pub fn outline(&self) -> &SetOutline {
        self.parsed
            .outline
            .get_or_init(|| SetOutline::read(self.raw_spec()))
    }

    /// Whether its rollout is paused. A misspelt value must still pause it.
    pub fn is_paused(&self) -> bool {
        self.annotation(PAUSED)
            .is_some_and(|value| value != "false")
    }

    /// The project that its template names, which may itself be a template.
    pub fn project(&self) -> &str {
        &self.outline().template.project
    }

    /// The spec, or every field in it that is malformed or unknown. Its generators, templates and
    /// steps are not checked here.
    pub fn spec(&self) -> Result<&Spec, &[Problem]> {
        let parse = || {
            schema::read(&spec::SCHEMA, "spec", self.raw_spec()).map_err(|faults| {
                let problem = |fault| Problem::new(code::INVALID_APPLICATION_SET, fault);
                faults.into_iter().map(problem).collect()
            })
        };
        self.parsed
            .spec
            .get_or_init(parse)
            .as_ref()
            .map_err(Vec::as_slice)
    }

    /// The stored status. One that cannot be read counts as empty, which approves nothing and
    /// advances no rollout.
    pub fn status(&self) -> &Status {
        self.parsed
            .status
            .get_or_init(|| lenient::read(self.raw_status()))
    }

    /// Whether a condition is `True`, even if the rest of the status cannot be read.
    pub fn has_condition(&self, kind: &ConditionKind) -> bool {
        let parse = || lenient::list(&self.raw_status()["conditions"]);
        let conditions = self.parsed.conditions.get_or_init(parse);
        conditions.iter().any(|condition| condition.is_true(kind))
    }

    /// The object with another `status`, to replace the stored one.
    pub fn with_raw_status(&self, status: Value) -> Object {
        let mut object = self.object().clone();
        object.0["status"] = status;
        object
    }

    /// A set with only this one's identity, strategy and project, and with `status`.
    pub fn reduced_to(&self, status: &Status) -> Self {
        let template = json!({"spec": {"project": self.project()}});
        Self::new(Object(json!({
            "apiVersion": self.api_version(),
            "kind": self.kind(),
            "metadata": {"namespace": self.namespace(), "name": self.name(), "uid": self.uid()},
            "spec": {"strategy": self.raw_spec()["strategy"], "template": template},
            "status": status,
        })))
    }

    /// `spec` as JSON, for telling whether it has changed and for finding credentials in it.
    pub fn raw_spec(&self) -> &Value {
        &self.object.0["spec"]
    }

    /// `status` as JSON, for telling whether it has changed.
    pub fn raw_status(&self) -> &Value {
        &self.object.0["status"]
    }
}

/// The ApplicationSet kind.
pub fn kind() -> Kind {
    Kind::namespaced(API_VERSION, KIND, "applicationsets")
}

/// Whether this is a set that finalizes its Applications itself when it is deleted. A deletion in
/// the foreground would have Kubernetes delete them all at once, whatever the set's policy and
/// order.
pub fn finalizes_its_applications(object: &Node) -> bool {
    object.finalizers.iter().any(|name| name == FINALIZER)
}

/// The ApplicationSet CRD.
pub fn crd() -> CustomResourceDefinition {
    let status = json!({
        "type": "object",
        "description": "The observed state of the set's Applications and of its rollout.",
        "x-kubernetes-preserve-unknown-fields": true,
    });
    let columns = json!([
        {"name": "Applications", "type": "integer", "jsonPath": ".status.resourcesCount"},
        {
            "name": "Up To Date",
            "type": "string",
            "jsonPath": ".status.conditions[?(@.type==\"ResourcesUpToDate\")].status",
        },
        {"name": "Step", "type": "integer", "jsonPath": ".status.rollout.step"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    let mut crd = schema::crd(
        KIND,
        &["appset", "appsets"],
        json!({"spec": *spec::SCHEMA, "status": status}),
        columns,
    );
    let status = Some(CustomResourceSubresourceStatus(json!({})));
    crd.spec.versions[0].subresources = Some(CustomResourceSubresources {
        status,
        scale: None,
    });
    crd
}

#[cfg(test)]
mod tests {
    use super::{spec::ApplicationsSync, *};

    #[test]
    fn an_invalid_set_still_has_its_project_and_its_policy_on_deletion() {
        let set = ApplicationSet::new(Object(json!({"spec": {
            "generators": 7,
            "template": {"spec": {"project": "shop"}},
            "syncPolicy": {"applicationsSync": "create-only", "preserveResourcesOnDeletion": true},
        }})));
        assert!(set.spec().is_err());
        assert_eq!(set.project(), "shop");
        assert_eq!(set.outline().policy, Some(ApplicationsSync::CreateOnly));
        assert!(set.outline().preserves_resources);
    }

    #[test]
    fn an_unreadable_status_approves_nothing_and_keeps_its_conditions() {
        let set = ApplicationSet::new(Object(json!({"status": {
            "conditions": [{"type": "ParametersGenerated", "status": "True"}],
            "deletion": {"approved": true},
            "baseline": "many",
        }})));
        assert_eq!(*set.status(), Status::default());
        assert!(set.has_condition(&ConditionKind::ParametersGenerated));
        assert!(!set.has_condition(&ConditionKind::ErrorOccurred));
    }
}
