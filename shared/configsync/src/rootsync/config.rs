//! Validates a RootSync's `spec`, and fills in its defaults.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tandem_manifest::{Object, Problem, code};
use tandem_service::{schema, time::duration};
use tandem_sync::{
    Target,
    drift::{AdditionPolicy, Additions, Tolerance, ToleranceRule},
};

use super::{
    SourceSpec,
    spec::{
        AdditionsSpec, DriftMode, DriftSpec, NamespaceStrategy, Override, Recipient, Spec,
        Tolerated,
    },
};

/// Annotation: `true` deletes a RootSync's objects without running its charts' delete hooks.
pub const SKIP_DELETE_HOOKS: &str = "tandem.gitops/skip-delete-hooks";
const DEFAULT_RECONCILE_TIMEOUT: Duration = Duration::from_secs(300);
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

/// A `spec` as the engine acts on it.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The source, or all that is wrong with the spec.
    pub source: Result<SourceSpec, Vec<Problem>>,
    /// Read apart from the rest, so that a mistake elsewhere does not stop drift repair.
    pub drift: DriftConfig,
    /// How long an object may wait before that is an error.
    pub reconcile_timeout: Duration,
    /// Whether to create a namespace that objects name and nobody declares.
    pub implicit_namespaces: bool,
    /// The webhooks to notify.
    pub notify: Vec<Recipient>,
    /// The fields that are accepted and have no effect.
    pub ignored: Vec<String>,
    /// See [`SKIP_DELETE_HOOKS`].
    pub skips_delete_hooks: bool,
}

/// `spec.drift`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DriftConfig {
    pub mode: DriftMode,
    tolerated: Vec<ToleranceRule>,
    additions: AdditionPolicy,
}

#[derive(Debug, thiserror::Error)]
enum SpecError {
    /// An unknown field or a wrong type, as [`schema::read`] describes it.
    #[error("{0}")]
    Malformed(String),
    #[error("spec.sourceType must be git, helm or oci")]
    SourceType,
    #[error(
        "spec.sourceFormat must be unstructured; convert a hierarchy with `engine-root convert`"
    )]
    SourceFormat,
    #[error("spec.{0} is missing; add it, or set spec.sourceType to the source that is given")]
    NoSource(&'static str),
    #[error("each entry of spec.notify needs a url or a secretRef")]
    EmptyRecipient,
    #[error("spec.override.reconcileTimeout is not a duration; write it like 5m or 90s")]
    ReconcileTimeout,
    #[error("spec.drift.tolerate[{index}]: give managers, paths or both")]
    EmptyTolerance { index: usize },
    #[error("spec.drift.tolerate[{index}]: {cause}")]
    TolerancePath { index: usize, cause: String },
}

impl Config {
    /// Reads a RootSync's spec. It never fails: mistakes are in [`Config::source`].
    pub fn of(sync: &Object) -> Self {
        let mut value = sync.0["spec"].clone();
        let mut ignored = remove_ignored(&mut value);
        let mut errors = Vec::new();
        let drift = match DriftConfig::read(&remove_field(&mut value, "/drift")) {
            Ok(drift) => drift,
            // What cannot be read may have been meant to tolerate something, so nothing is
            // reverted until it is fixed.
            Err(drift_errors) => {
                errors.extend(drift_errors);
                DriftConfig {
                    mode: DriftMode::Report,
                    ..DriftConfig::default()
                }
            }
        };
        let (source, overrides, notify) = match read::<Spec>("spec", &value) {
            Ok(mut spec) => {
                errors.extend(validate(&spec));
                let source = take_source(&mut spec).map_err(|error| errors.push(error));
                ignored.extend(unused_sources(&spec));
                (source.ok(), spec.r#override, spec.notify)
            }
            Err(spec_errors) => {
                errors.extend(spec_errors);
                (None, Override::default(), Vec::new())
            }
        };
        let reconcile_timeout = match overrides.reconcile_timeout.as_deref().map(duration) {
            None => DEFAULT_RECONCILE_TIMEOUT,
            Some(Ok(timeout)) => timeout,
            Some(Err(_)) => {
                errors.push(SpecError::ReconcileTimeout);
                DEFAULT_RECONCILE_TIMEOUT
            }
        };
        let source = match source {
            Some(source) if errors.is_empty() => Ok(source),
            _ => Err(errors.iter().map(SpecError::problem).collect()),
        };
        Self {
            source,
            drift,
            reconcile_timeout,
            implicit_namespaces: overrides.namespace_strategy == NamespaceStrategy::Implicit,
            notify,
            ignored,
            skips_delete_hooks: sync.annotation(SKIP_DELETE_HOOKS) == Some("true"),
        }
    }
}

impl DriftConfig {
    fn read(value: &Value) -> Result<Self, Vec<SpecError>> {
        if value.is_null() {
            return Ok(Self::default());
        }
        let spec: DriftSpec = read("spec.drift", value)?;
        let mut tolerated = Vec::new();
        for (index, entry) in spec.tolerate.into_iter().enumerate() {
            tolerated.push(tolerance_rule(index, entry).map_err(|error| vec![error])?);
        }
        let additions = match spec.additions {
            AdditionsSpec::Keep => Additions::Keep,
            AdditionsSpec::Revert => Additions::Revert,
        };
        Ok(Self {
            mode: spec.mode,
            tolerated,
            additions: AdditionPolicy {
                additions,
                manual_managers: spec.manual_managers,
            },
        })
    }

    /// What other writers may change. `declared` tells which workloads have autoscalers.
    pub fn tolerance<'a>(&self, declared: impl IntoIterator<Item = &'a Arc<Target>>) -> Tolerance {
        Tolerance::new(self.tolerated.clone(), declared).with_policy(self.additions.clone())
    }
}

impl SpecError {
    fn problem(&self) -> Problem {
        Problem::new(code::INVALID_ROOTSYNC, self.to_string())
    }
}

fn read<T>(path: &str, value: &Value) -> Result<T, Vec<SpecError>>
where
    T: serde::de::DeserializeOwned + schemars::JsonSchema,
{
    schema::read(&schema::of::<T>(), path, value)
        .map_err(|messages| messages.into_iter().map(SpecError::Malformed).collect())
}

fn validate(spec: &Spec) -> Vec<SpecError> {
    let mut errors = Vec::new();
    if !matches!(
        spec.source_format.as_deref(),
        None | Some("" | "unstructured")
    ) {
        errors.push(SpecError::SourceFormat);
    }
    if let Some(roles) = &spec.r#override.role_refs {
        let faults = super::role_refs::faults(roles);
        errors.extend(faults.into_iter().map(SpecError::Malformed));
    }
    let is_empty =
        |recipient: &Recipient| recipient.url.is_none() && recipient.secret_ref.is_none();
    if spec.notify.iter().any(is_empty) {
        errors.push(SpecError::EmptyRecipient);
    }
    errors
}

/// Takes the section that `sourceType` selects out of the spec.
fn take_source(spec: &mut Spec) -> Result<SourceSpec, SpecError> {
    let malformed = |problem: Problem| SpecError::Malformed(problem.message);
    match spec.source_type.as_deref().unwrap_or_default() {
        "" | "git" => {
            let git = spec.git.take().ok_or(SpecError::NoSource("git"))?;
            Ok(SourceSpec::Git(git))
        }
        "helm" => {
            let helm = spec.helm.take().ok_or(SpecError::NoSource("helm"))?;
            helm.check().map_err(malformed)?;
            Ok(SourceSpec::Helm(helm))
        }
        "oci" => {
            let oci = spec.oci.take().ok_or(SpecError::NoSource("oci"))?;
            oci.check().map_err(malformed)?;
            Ok(SourceSpec::Oci(oci))
        }
        _ => Err(SpecError::SourceType),
    }
}

/// The sections that [`take_source`] has left.
fn unused_sources(spec: &Spec) -> Vec<String> {
    let sections = [
        ("spec.git", spec.git.is_some()),
        ("spec.helm", spec.helm.is_some()),
        ("spec.oci", spec.oci.is_some()),
    ];
    let unused = sections.into_iter().filter(|(_, is_set)| *is_set);
    unused.map(|(name, _)| name.into()).collect()
}

fn tolerance_rule(index: usize, entry: Tolerated) -> Result<ToleranceRule, SpecError> {
    if entry.managers.is_empty() && entry.paths.is_empty() {
        return Err(SpecError::EmptyTolerance { index });
    }
    let paths = entry
        .paths
        .iter()
        .map(|path| path.parse())
        .collect::<Result<_, _>>()
        .map_err(|cause| SpecError::TolerancePath { index, cause })?;
    Ok(ToleranceRule {
        group: entry.group,
        kind: entry.kind,
        namespace: entry.namespace,
        name: entry.name,
        managers: entry.managers,
        paths,
    })
}

/// Removes the fields that have no effect, and returns the names of those that were set.
fn remove_ignored(spec: &mut Value) -> Vec<String> {
    let mut names = Vec::new();
    for pointer in IGNORED {
        if is_set(&remove_field(spec, pointer)) {
            names.push(field_name(pointer));
        }
    }
    names
}

/// Returns the field's value, which is null if it was absent.
fn remove_field(spec: &mut Value, pointer: &str) -> Value {
    let (parent, field) = pointer.rsplit_once('/').unwrap_or_default();
    spec.pointer_mut(parent)
        .and_then(Value::as_object_mut)
        .and_then(|fields| fields.remove(field))
        .unwrap_or_default()
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}

fn field_name(pointer: &str) -> String {
    format!("spec{}", pointer.replace('/', "."))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(mut spec: Value) -> Config {
        spec["git"] = json!({"repo": "https://git.example.com/platform.git", "auth": "none"});
        Config::of(&Object(json!({"spec": spec})))
    }

    #[test]
    fn a_field_that_could_change_the_outcome_is_refused_by_name() {
        for (spec, named) in [
            (json!({"sourceFormat": "hierarchy"}), "engine-root convert"),
            (json!({"sourceType": "s3"}), "spec.sourceType"),
            (json!({"sourceType": "oci"}), "spec.oci is missing"),
            (
                json!({"sourceType": "oci", "oci": {"image": "a", "auth": "none", "signingKey": ["a"]}}),
                "spec.oci.signingKey is not",
            ),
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
            let problems = config(spec).source.unwrap_err();
            assert!(
                problems.len() == 1 && problems[0].message.contains(named),
                "{problems:?}"
            );
        }
    }

    #[test]
    fn a_harmless_field_is_named_and_syncs() {
        let config = config(json!({"override": {"gitSyncDepth": 0, "reconcileTimeout": "1m30s"}}));
        assert!(config.source.is_ok());
        assert_eq!(
            (config.ignored, config.reconcile_timeout.as_secs()),
            (vec!["spec.override.gitSyncDepth".into()], 90)
        );
    }

    #[test]
    fn drift_is_reverted_despite_other_mistakes_but_not_despite_its_own() {
        assert_eq!(config(json!({"typo": 1})).drift.mode, DriftMode::Revert);
        assert_eq!(
            config(json!({"drift": {"mode": "repot"}})).drift.mode,
            DriftMode::Report
        );
    }
}
