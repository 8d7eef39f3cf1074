//! A RootSync's `spec`, in Config Sync's field names, and what is wrong with one.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tandem_manifest::{Object, Problem, code};
use tandem_service::{schema, time::duration};
use tandem_sync::{
    Target,
    drift::{AdditionPolicy, Additions, Rule, Tolerance},
};

use crate::rootsync::git::GitSpec;

const RECONCILE_TIMEOUT: Duration = Duration::from_secs(300);
/// These size and tune Config Sync's Pods. Ignoring them changes nothing that is deployed.
const IGNORED: [&str; 7] = [
    "/override/apiServerTimeout",
    "/override/enableShellInRendering",
    "/override/gitSyncDepth",
    "/override/logLevels",
    "/override/resources",
    "/override/statusMode",
    "/monitoring",
];
/// Each of these would change what is deployed or allowed.
const REFUSED: [(&str, &str); 3] = [
    ("/oci", "only Git is a source; commit the image's manifests"),
    (
        "/helm",
        "only Git is a source; deploy charts with an Application",
    ),
    (
        "/override/roleRefs",
        "every RootSync has the engine's own rights; use an Application to confine one",
    ),
];

/// What to sync, and how.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// Only `git`.
    source_type: Option<String>,
    /// Only `unstructured`.
    source_format: Option<String>,
    /// The platform repository.
    git: Option<GitSpec>,
    /// Settings that are seldom changed.
    #[serde(default)]
    r#override: Override,
    /// What counts as drift, and what is done about it.
    #[serde(default)]
    drift: DriftSpec,
    /// Webhooks that are told of drift, fights, held deletions and stalled syncs.
    #[serde(default)]
    pub notify: Vec<Recipient>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Override {
    /// How long an object may wait for what it depends on before that is an error, such as `5m`.
    reconcile_timeout: Option<String>,
    /// `implicit` creates a namespace that objects name and nobody declares; `explicit` does not.
    #[serde(default)]
    namespace_strategy: NamespaceStrategy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum NamespaceStrategy {
    #[default]
    Implicit,
    Explicit,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriftSpec {
    /// `revert` undoes drift; `report` only reports it.
    #[serde(default)]
    pub mode: DriftMode,
    #[schemars(
        description = "`keep` leaves the fields that controllers add; `revert` removes \
                              every field that Git does not declare."
    )]
    #[serde(default)]
    additions: AdditionsSpec,
    /// More field managers whose additions are removed as a person's. A name may end with `*`.
    #[serde(default)]
    manual_managers: Vec<String>,
    /// What others may change.
    #[serde(default)]
    tolerate: Vec<Tolerated>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DriftMode {
    #[default]
    Revert,
    Report,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AdditionsSpec {
    #[default]
    Keep,
    Revert,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
struct Tolerated {
    /// Only objects of this API group; the core group is the empty string.
    group: Option<String>,
    /// Only objects of this kind.
    kind: Option<String>,
    /// Only objects in this namespace.
    namespace: Option<String>,
    /// Only objects of this name.
    name: Option<String>,
    /// Field managers whose fields are left alone, except on policy kinds.
    #[serde(default)]
    managers: Vec<String>,
    /// JSON pointers, in which a step may end with `*`.
    #[serde(default)]
    paths: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recipient {
    /// Where to post, unless the Secret has the key `url`.
    pub url: Option<String>,
    /// A Secret with the keys `url`, `authorization` or both.
    pub secret_ref: Option<NameRef>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct NameRef {
    /// The name, in the RootSync's namespace.
    pub name: String,
}

/// A `spec` as the engine acts on it. Drift is read by itself, so that enforcement outlives a
/// mistake elsewhere.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// The repository, or all that is wrong with the spec.
    pub git: Result<GitSpec, Vec<Problem>>,
    pub drift_mode: DriftMode,
    pub tolerated: Vec<Rule>,
    pub additions: AdditionPolicy,
    pub reconcile_timeout: Duration,
    pub implicit_namespaces: bool,
    pub notify: Vec<Recipient>,
    /// The fields that are accepted and have no effect.
    pub ignored: Vec<String>,
}

impl Reading {
    /// What others may change. `declared` tells which workloads have autoscalers.
    pub fn tolerance<'a>(&self, declared: impl IntoIterator<Item = &'a Arc<Target>>) -> Tolerance {
        Tolerance::new(self.tolerated.clone(), declared).with_policy(self.additions.clone())
    }

    pub fn of(sync: &Object) -> Self {
        let mut value = sync.0["spec"].clone();
        let name = |pointer: &str| format!("spec{}", pointer.replace('/', "."));
        let ignored = IGNORED
            .into_iter()
            .filter(|pointer| take(&mut value, pointer))
            .map(name)
            .collect();
        let refused = REFUSED
            .into_iter()
            .filter(|(pointer, _)| take(&mut value, pointer));
        let mut faults: Vec<_> = refused
            .map(|(pointer, why)| format!("{} is not supported: {why}", name(pointer)))
            .collect();

        // What cannot be read may have been meant to spare something, so nothing is reverted until
        // it is mended.
        let (drift_mode, tolerated, additions) = drift(&value["drift"]).unwrap_or_else(|more| {
            faults.extend(more);
            (DriftMode::Report, Vec::new(), AdditionPolicy::default())
        });
        take(&mut value, "/drift");
        let spec = schema::read::<Spec>(&schema::of::<Spec>(), "spec", &value)
            .map_err(|more| faults.extend(more))
            .ok();
        faults.extend(spec.iter().flat_map(Spec::faults));
        let tuning = spec
            .as_ref()
            .map(|spec| spec.r#override.clone())
            .unwrap_or_default();
        let timeout = tuning
            .reconcile_timeout
            .as_deref()
            .map_or(Some(RECONCILE_TIMEOUT), |text| duration(text).ok());
        if timeout.is_none() {
            faults.push(
                "spec.override.reconcileTimeout is no duration; write it like 5m or 90s".into(),
            );
        }
        let problems = faults
            .iter()
            .map(|fault| Problem::new(code::INVALID_ROOTSYNC, fault))
            .collect();
        Self {
            git: spec
                .as_ref()
                .and_then(|spec| spec.git.clone())
                .filter(|_| faults.is_empty())
                .ok_or(problems),
            drift_mode,
            tolerated,
            additions,
            reconcile_timeout: timeout.unwrap_or(RECONCILE_TIMEOUT),
            implicit_namespaces: tuning.namespace_strategy == NamespaceStrategy::Implicit,
            notify: spec.map(|spec| spec.notify).unwrap_or_default(),
            ignored,
        }
    }
}

impl Spec {
    fn faults(&self) -> Vec<String> {
        let differs = |field: &Option<String>, only: &str| {
            field
                .as_ref()
                .is_some_and(|value| !value.is_empty() && value != only)
        };
        let checks = [
            (
                differs(&self.source_type, "git"),
                "spec.sourceType must be git; no other source is supported",
            ),
            (
                differs(&self.source_format, "unstructured"),
                "spec.sourceFormat must be unstructured. To convert a hierarchy, commit the \
                 output of `nomos hydrate`, in which every object names its namespace, and then \
                 set sourceFormat: unstructured",
            ),
            (
                self.git.is_none(),
                "spec.git is missing; give the repository's URL as spec.git.repo",
            ),
            (
                self.notify
                    .iter()
                    .any(|recipient| recipient.url.is_none() && recipient.secret_ref.is_none()),
                "each entry of spec.notify needs a url or a secretRef",
            ),
        ];
        checks
            .into_iter()
            .filter(|(fails, _)| *fails)
            .map(|(_, fault)| fault.into())
            .collect()
    }
}

fn drift(value: &Value) -> Result<(DriftMode, Vec<Rule>, AdditionPolicy), Vec<String>> {
    if value.is_null() {
        return Ok(Default::default());
    }
    let spec: DriftSpec = schema::read(&schema::of::<DriftSpec>(), "spec.drift", value)?;
    let rule = |(
        index,
        Tolerated {
            group,
            kind,
            namespace,
            name,
            managers,
            paths,
        },
    )| {
        let fault = |fault: String| vec![format!("spec.drift.tolerate[{index}]: {fault}")];
        if managers.is_empty() && paths.is_empty() {
            return Err(fault("give managers, paths or both".into()));
        }
        let paths = paths
            .iter()
            .map(|path| path.parse())
            .collect::<Result<_, _>>()
            .map_err(fault)?;
        Ok(Rule {
            group,
            kind,
            namespace,
            name,
            managers,
            paths,
        })
    };
    let rules = spec
        .tolerate
        .into_iter()
        .enumerate()
        .map(rule)
        .collect::<Result<_, _>>()?;
    let additions = match spec.additions {
        AdditionsSpec::Keep => Additions::Keep,
        AdditionsSpec::Revert => Additions::Revert,
    };
    Ok((
        spec.mode,
        rules,
        AdditionPolicy {
            additions,
            manual_managers: spec.manual_managers,
        },
    ))
}

/// Removes a field, and tells whether it said anything.
fn take(value: &mut Value, pointer: &str) -> bool {
    let (parent, field) = pointer.rsplit_once('/').unwrap_or_default();
    let taken = value
        .pointer_mut(parent)
        .and_then(Value::as_object_mut)
        .and_then(|fields| fields.remove(field));
    taken.is_some_and(|taken| {
        !taken.is_null() && taken.as_array().is_none_or(|items| !items.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reading(mut spec: Value) -> Reading {
        spec["git"] = json!({"repo": "https://git.example.com/platform.git", "auth": "none"});
        Reading::of(&Object(json!({"spec": spec})))
    }

    #[test]
    fn a_field_that_could_change_the_outcome_is_refused_by_name() {
        for (spec, named) in [
            (json!({"sourceFormat": "hierarchy"}), "nomos hydrate"),
            (json!({"sourceType": "oci"}), "spec.sourceType"),
            (
                json!({"override": {"roleRefs": [{"name": "view"}]}}),
                "spec.override.roleRefs",
            ),
            (
                json!({"override": {"reconcileTimeout": "-1s"}}),
                "reconcileTimeout",
            ),
            (json!({"overide": {}}), "spec.overide"),
            (
                json!({"drift": {"tolerate": [{"paths": ["spec.replicas"]}]}}),
                "spec.drift.tolerate[0]",
            ),
        ] {
            let problems = reading(spec).git.unwrap_err();
            assert!(
                problems.len() == 1 && problems[0].message.contains(named),
                "{problems:?}"
            );
        }
    }

    #[test]
    fn a_harmless_field_is_named_and_syncs() {
        let reading =
            reading(json!({"override": {"gitSyncDepth": 0, "reconcileTimeout": "1m30s"}}));
        assert!(reading.git.is_ok());
        assert_eq!(
            (reading.ignored, reading.reconcile_timeout.as_secs()),
            (vec!["spec.override.gitSyncDepth".into()], 90)
        );
    }

    #[test]
    fn drift_is_reverted_despite_other_mistakes_but_not_despite_its_own() {
        assert_eq!(reading(json!({"typo": 1})).drift_mode, DriftMode::Revert);
        assert_eq!(
            reading(json!({"drift": {"mode": "repot"}})).drift_mode,
            DriftMode::Report
        );
    }
}
