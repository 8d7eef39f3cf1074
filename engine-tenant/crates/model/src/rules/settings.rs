//! An Application's settings, checked once so that nothing later can fail on them.

use std::{sync::Arc, time::Duration};

use tandem_manifest::{Digest, Problem, code};
use tandem_prune::{DELETION, allows};
use tandem_sync::{
    Target, applier,
    drift::{ADDITIONS, AdditionPolicy, Additions, Tolerance},
};

use super::{
    options::{Level, PrunePropagation, SyncOptions},
    retry,
};
use crate::{
    application::{
        Application, SKIP_RECONCILE, WAIT_TIMEOUT,
        operation::Operation,
        spec::{Automated, Retry, Spec},
    },
    configuration::{Configuration, skips_reconcile},
    ignore::Ignored,
};

/// Annotation: more field managers whose additions are removed as a person's, separated by commas.
const MANUAL_MANAGERS: &str = "tandem.gitops/manual-managers";

/// An Application's validated spec and annotations.
#[derive(Clone, Debug)]
pub struct AppSettings {
    /// The spec as written.
    pub spec: Spec,
    /// Its sync options.
    pub options: SyncOptions,
    /// Its `ignoreDifferences`.
    pub ignored: Ignored,
    /// Which fields that others add are removed.
    pub additions: AdditionPolicy,
    /// How long each wait may last, if the Application says.
    pub wait_timeout: Option<Duration>,
    /// A digest of everything that affects a sync, except the sources.
    pub digest: Digest,
    configuration: Arc<Configuration>,
}

impl AppSettings {
    /// Reads an Application.
    pub fn of(app: &Application) -> Result<Self, Vec<Problem>> {
        let spec = app.spec().map_err(<[Problem]>::to_vec)?;
        Self::validate(app, spec).map_err(|problem| vec![problem])
    }

    fn validate(app: &Application, spec: &Spec) -> Result<Self, Problem> {
        if skips_reconcile(app.annotation(SKIP_RECONCILE)) {
            let remedy = "set spec.syncPolicy.automated.enabled to false instead";
            return Err(invalid(format!(
                "the annotation {SKIP_RECONCILE} is not supported; {remedy}"
            )));
        }
        let policy = &spec.sync_policy;
        let mut options = SyncOptions::default().with(Level::Application, &policy.sync_options)?;
        options.allows_deletion = allows(app.annotation(DELETION));
        let ignored = Ignored::parse(&spec.ignore_differences)?;
        check_retry(policy.retry.as_ref())
            .map_err(|error| invalid(format!("spec.syncPolicy.{error}")))?;
        let wait_timeout = wait_timeout(app)?;
        let additions = addition_policy(app)?;
        Ok(Self {
            spec: spec.clone(),
            options,
            ignored,
            additions,
            wait_timeout,
            digest: digest(spec),
            configuration: Arc::default(),
        })
    }

    /// The same, with what the engine's configuration adds.
    #[must_use]
    pub fn under(mut self, configuration: &Arc<Configuration>) -> Self {
        self.ignored.extend(&configuration.ignored);
        Self {
            configuration: configuration.clone(),
            ..self
        }
    }

    /// What others may change in objects of these groups and kinds. `declared` tells which
    /// workloads have autoscalers.
    pub fn tolerance<'a>(
        &self,
        kinds: impl IntoIterator<Item = (&'a str, &'a str)>,
        declared: &[Arc<Target>],
    ) -> Tolerance {
        Tolerance::new(self.ignored.rules(kinds), declared).with_policy(self.additions.clone())
    }

    /// The policy of automated sync, if that is on.
    pub fn automated(&self) -> Option<Automated> {
        self.spec
            .sync_policy
            .automated
            .filter(|automated| automated.enabled != Some(false))
    }

    /// The effective options for an operation.
    pub fn options_for(&self, operation: &Operation) -> Result<SyncOptions, Problem> {
        check_retry(operation.retry.as_ref())
            .map_err(|fault| Problem::new(code::INVALID_OPERATION, format!("operation.{fault}")))?;
        let options = self
            .options
            .with(Level::Application, &operation.sync.sync_options)?;
        if options.replace && !self.options.replace {
            self.configuration.permits_replace()?;
        }
        Ok(SyncOptions {
            force: options.force || operation.sync.forces(),
            ..options
        })
    }

    /// Whether an operation's options remove a protection that the spec sets explicitly. A default
    /// does not count as one.
    pub fn is_loosened_by(&self, requested: SyncOptions) -> bool {
        let loosest = SyncOptions {
            replace: true,
            force: true,
            lenient: true,
            ..SyncOptions::default()
        };
        let in_spec = loosest
            .with(Level::Application, &self.spec.sync_policy.sync_options)
            .unwrap_or(self.options);
        requested.prune < in_spec.prune
            || requested.delete < in_spec.delete
            || (in_spec.respect_ignored && !requested.respect_ignored)
            || (in_spec.prune_last && !requested.prune_last)
            || (in_spec.cascade == PrunePropagation::Orphan
                && requested.cascade != PrunePropagation::Orphan)
            || (requested.replace && !in_spec.replace)
            || (requested.force && !in_spec.force)
            || (requested.lenient && !in_spec.lenient)
    }
}

fn invalid(message: String) -> Problem {
    Problem::new(code::INVALID_APPLICATION, message)
}

fn wait_timeout(app: &Application) -> Result<Option<Duration>, Problem> {
    let Some(text) = app.annotation(WAIT_TIMEOUT) else {
        return Ok(None);
    };
    match tandem_service::time::duration(text) {
        Ok(timeout) => Ok(Some(timeout)),
        Err(error) => Err(invalid(format!("the annotation {WAIT_TIMEOUT}: {error}"))),
    }
}

fn addition_policy(app: &Application) -> Result<AdditionPolicy, Problem> {
    let additions = match app.annotation(ADDITIONS) {
        Some(text) => text
            .parse()
            .map_err(|error| invalid(format!("the annotation {ADDITIONS}: {error}")))?,
        None => Additions::default(),
    };
    let manual_managers = app
        .annotation(MANUAL_MANAGERS)
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect();
    Ok(AdditionPolicy {
        additions,
        manual_managers,
    })
}

/// The digest is stored in the status, so what it covers must not change.
fn digest(spec: &Spec) -> Digest {
    let policy = &spec.sync_policy;
    let metadata = policy
        .managed_namespace_metadata
        .as_ref()
        .map(|metadata| (&metadata.labels, &metadata.annotations));
    Digest::of(&(
        &spec.project,
        &spec.destination,
        &policy.sync_options,
        &spec.ignore_differences,
        metadata,
    ))
}

fn check_retry(policy: Option<&Retry>) -> Result<(), retry::BadDuration> {
    if let Some(policy) = policy {
        retry::delay(policy, 1)?;
    }
    Ok(())
}

/// How an object with these sync options is applied. Deleting an Application or a set would cascade
/// to its workloads, so it is recreated only if its own annotation allows that.
pub fn apply_options(
    target: &Target,
    options: SyncOptions,
    revision: &Arc<str>,
) -> applier::ApplyOptions {
    let cascades = target.id.is_application_or_set();
    let may_recreate = options.force && (!cascades || allows(target.directive(DELETION)));
    let recreate = if !may_recreate {
        applier::Recreate::Never
    } else if options.replace && !cascades {
        applier::Recreate::Always
    } else {
        applier::Recreate::IfImmutable
    };
    applier::ApplyOptions {
        revision: revision.clone(),
        recreate,
        replace: options.replace,
        lenient: options.lenient,
        create_only: false,
        never_overwrites_tolerated: options.respect_ignored,
        may_lose_data: options.allows_deletion,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::{Manifest, Object, Owner};

    use super::*;

    fn read(annotations: Value, policy: Value) -> Result<AppSettings, Vec<Problem>> {
        let spec = json!({
            "project": "a",
            "source": {},
            "destination": {"name": "a"},
            "syncPolicy": policy,
        });
        AppSettings::of(&Application::new(Object(
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        )))
    }

    #[test]
    fn an_invalid_or_unsupported_setting_is_named() {
        for (annotations, policy, expected) in [
            (json!({SKIP_RECONCILE: "true"}), json!({}), SKIP_RECONCILE),
            (json!({SKIP_RECONCILE: "True"}), json!({}), SKIP_RECONCILE),
            (json!({ADDITIONS: "remove"}), json!({}), ADDITIONS),
            (json!({WAIT_TIMEOUT: "soon"}), json!({}), WAIT_TIMEOUT),
            (
                json!({}),
                json!({"retry": {"backoff": {"duration": "1 s"}}}),
                "syncPolicy.retry.backoff.duration",
            ),
        ] {
            assert!(
                read(annotations, policy).unwrap_err()[0]
                    .message
                    .contains(expected),
                "{expected}"
            );
        }
    }

    #[test]
    fn only_what_the_spec_sets_explicitly_can_be_loosened() {
        for (written, requested, loosens) in [
            ("Prune=false", "Prune=true", true),
            ("Prune=false", "Prune=confirm", true),
            ("Prune=confirm", "Prune=true", true),
            ("Delete=false", "Delete=true", true),
            ("PruneLast=true", "PruneLast=false", true),
            (
                "PrunePropagationPolicy=orphan",
                "PrunePropagationPolicy=background",
                true,
            ),
            ("Replace=false", "Replace=true", true),
            ("Force=false", "Force=true", true),
            (
                "RespectIgnoreDifferences=true",
                "RespectIgnoreDifferences=false",
                true,
            ),
            ("Validate=true", "Validate=false", true),
            ("Prune=confirm", "Prune=false", false),
            ("Prune=false", "Replace=true", false),
            ("Force=true", "Force=false", false),
            ("", "Force=true", false),
        ] {
            let settings = read(json!({}), json!({"syncOptions": [written]})).unwrap();
            let options = settings
                .options
                .with(Level::Application, [requested])
                .unwrap();
            assert_eq!(
                settings.is_loosened_by(options),
                loosens,
                "{written}, then {requested}"
            );
        }
    }

    #[test]
    fn force_and_replace_recreate_no_application_or_set() {
        let options = SyncOptions {
            force: true,
            replace: true,
            ..SyncOptions::default()
        };
        for (api_version, kind, expected) in [
            ("batch/v1", "Job", applier::Recreate::Always),
            (
                "argoproj.io/v1alpha1",
                "Application",
                applier::Recreate::Never,
            ),
            (
                "argoproj.io/v1alpha1",
                "ApplicationSet",
                applier::Recreate::Never,
            ),
        ] {
            let object =
                Object(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}));
            let manifest = Manifest {
                object,
                origin: Default::default(),
            };
            let target = Target::new(manifest, true, "shop", &Owner::App("web".into())).unwrap();
            assert_eq!(
                apply_options(&target, options, &Arc::default()).recreate,
                expected,
                "{kind}"
            );
        }
    }

    #[test]
    fn automated_sync_can_be_turned_off_in_place() {
        let is_on = |automated| {
            read(json!({}), json!({"automated": automated}))
                .unwrap()
                .automated()
                .is_some()
        };
        assert!(
            is_on(json!({}))
                && !is_on(json!({"enabled": false, "prune": true}))
                && !is_on(Value::Null)
        );
    }
}
