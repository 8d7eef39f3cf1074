//! An object's sync annotations: its wave, whether it is a hook, and its sync options.

use tandem_manifest::{Object, Problem, code};
use tandem_prune::Node;
use tandem_sync::{
    InventoryEntry, Target,
    drift::{ADDITIONS, Additions},
    hook::{
        self, HELM_DELETE_POLICY, HELM_HOOK, HELM_RESOURCE_POLICY, HELM_WEIGHT, HelmEvent,
        HookDeletePolicy,
    },
};

use super::options::{Consent, Level, SyncOptions};
use crate::application::status::SyncPhase;

const WAVE: &str = "argocd.argoproj.io/sync-wave";
const HOOK: &str = "argocd.argoproj.io/hook";
const DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";
const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const COMPARE_OPTIONS: &str = "argocd.argoproj.io/compare-options";
const IGNORE_HEALTH: &str = "argocd.argoproj.io/ignore-healthcheck";

/// One object's parsed annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directives {
    /// Lower waves are applied first.
    pub wave: i32,
    /// What the object is to a sync.
    pub role: SyncRole,
    /// The Application's options, overridden by the object's.
    pub options: SyncOptions,
    /// Once no longer declared, the object does not make the Application OutOfSync.
    pub ignore_extraneous: bool,
    /// The object's health is not the Application's.
    pub ignore_health: bool,
}

/// What an object is to a sync.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SyncRole {
    /// Part of the Application.
    #[default]
    Resource,
    /// Run in each of these phases, and no part of the Application's sync status or health.
    Hook(Vec<SyncPhase>, HookDeletePolicy),
    /// Never applied.
    Skipped,
}

/// A live object or a desired one.
pub trait Annotated {
    /// One annotation's value.
    fn annotation(&self, key: &str) -> Option<&str>;
}

impl Annotated for Object {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotation(key)
    }
}

impl Annotated for Node {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotation(key)
    }
}

impl Annotated for Target {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.directive(key)
    }
}

impl Directives {
    /// Reads an object's annotations. `inherited` are the Application's options.
    pub fn of(object: &dyn Annotated, inherited: SyncOptions) -> Result<Self, Problem> {
        let mut options = inherited.with(Level::Object, items(object, SYNC_OPTIONS))?;
        if object.annotation(HELM_RESOURCE_POLICY) == Some("keep") {
            options.delete = Consent::Withheld;
        }
        if let Some(value) = object.annotation(ADDITIONS)
            && value.parse::<Additions>().is_err()
        {
            return Err(invalid(ADDITIONS, value, "keep or revert"));
        }
        Ok(Self {
            wave: wave(object)?,
            role: role(object)?,
            options,
            ignore_extraneous: items(object, COMPARE_OPTIONS)
                .any(|option| option == "IgnoreExtraneous"),
            ignore_health: object.annotation(IGNORE_HEALTH) == Some("true"),
        })
    }
}

fn items<'a>(object: &'a dyn Annotated, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    hook::items(object.annotation(key))
}

fn invalid(key: &str, value: &str, expected: &str) -> Problem {
    Problem::new(
        code::INVALID_SYNC_SETTING,
        format!("the annotation {key} has {value:?}; expected {expected}"),
    )
}

fn wave(object: &dyn Annotated) -> Result<i32, Problem> {
    for key in [WAVE, HELM_WEIGHT] {
        if let Some(value) = object.annotation(key) {
            return value
                .trim()
                .parse()
                .map_err(|_| invalid(key, value, "a whole number"));
        }
    }
    Ok(0)
}

fn role(object: &dyn Annotated) -> Result<SyncRole, Problem> {
    let mut phases = Vec::new();
    for name in items(object, HOOK) {
        phases.push(match name {
            "PreSync" => SyncPhase::PreSync,
            "Sync" => SyncPhase::Sync,
            "PostSync" => SyncPhase::PostSync,
            "SyncFail" => SyncPhase::SyncFail,
            "PreDelete" => SyncPhase::PreDelete,
            "PostDelete" => SyncPhase::PostDelete,
            "Skip" => return Ok(SyncRole::Skipped),
            _ => {
                return Err(invalid(
                    HOOK,
                    name,
                    "PreSync, Sync, PostSync, SyncFail, PreDelete, PostDelete or Skip",
                ));
            }
        });
    }
    if phases.is_empty() {
        let Some(events) = HelmEvent::list(object.annotation(HELM_HOOK)) else {
            return Ok(SyncRole::Resource);
        };
        phases.extend(events.into_iter().map(|event| match event {
            HelmEvent::PreInstall | HelmEvent::PreUpgrade => SyncPhase::PreSync,
            HelmEvent::PostInstall | HelmEvent::PostUpgrade => SyncPhase::PostSync,
            HelmEvent::PreDelete => SyncPhase::PreDelete,
            HelmEvent::PostDelete => SyncPhase::PostDelete,
        }));
    }
    phases.sort();
    phases.dedup();
    Ok(if phases.is_empty() {
        SyncRole::Skipped
    } else {
        SyncRole::Hook(phases, cleanup(object)?)
    })
}

fn cleanup(object: &dyn Annotated) -> Result<HookDeletePolicy, Problem> {
    let mut cleanup = HookDeletePolicy::default();
    for name in items(object, DELETE_POLICY) {
        match name {
            "BeforeHookCreation" => cleanup.before_creation = true,
            "HookSucceeded" => cleanup.on_success = true,
            "HookFailed" => cleanup.on_failure = true,
            _ => {
                let expected = "BeforeHookCreation, HookSucceeded, HookFailed";
                return Err(invalid(DELETE_POLICY, name, expected));
            }
        }
    }
    Ok(cleanup.with_helm(object.annotation(HELM_DELETE_POLICY)))
}

/// Whether an entry of the inventory was applied as a hook.
pub fn is_hook(entry: &InventoryEntry) -> bool {
    let Some(target) = &entry.target else {
        return false;
    };
    Directives::of(&**target, SyncOptions::default())
        .is_ok_and(|directives| directives.role != SyncRole::Resource)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{SyncPhase::*, *};

    fn read(annotations: Value) -> Result<Directives, Problem> {
        Directives::of(
            &Object(json!({"metadata": {"annotations": annotations}})),
            SyncOptions::default(),
        )
    }

    #[test]
    fn hooks_follow_argo_cd_and_then_helm() {
        let usual = HookDeletePolicy {
            before_creation: true,
            ..HookDeletePolicy::default()
        };
        let after_run = HookDeletePolicy {
            before_creation: false,
            on_success: true,
            on_failure: true,
        };
        for (annotations, role) in [
            (json!({}), SyncRole::Resource),
            (
                json!({HOOK: "PostSync, PreSync"}),
                SyncRole::Hook(vec![PreSync, PostSync], usual),
            ),
            (
                json!({HOOK: "Skip", HELM_HOOK: "pre-install"}),
                SyncRole::Skipped,
            ),
            (
                json!({HOOK: "SyncFail", HELM_HOOK: "pre-install"}),
                SyncRole::Hook(vec![SyncFail], usual),
            ),
            (
                json!({HELM_HOOK: "pre-install,pre-upgrade,pre-rollback"}),
                SyncRole::Hook(vec![PreSync], usual),
            ),
            (
                json!({HELM_HOOK: "post-delete,pre-delete"}),
                SyncRole::Hook(vec![PreDelete, PostDelete], usual),
            ),
            (json!({HELM_HOOK: "test"}), SyncRole::Skipped),
            (json!({HELM_HOOK: "crd-install"}), SyncRole::Resource),
            (
                json!({
                    HOOK: "Sync",
                    DELETE_POLICY: "HookFailed",
                    HELM_DELETE_POLICY: "hook-succeeded",
                }),
                SyncRole::Hook(vec![Sync], after_run),
            ),
        ] {
            assert_eq!(
                read(annotations.clone()).unwrap().role,
                role,
                "{annotations}"
            );
        }
    }

    #[test]
    fn a_wave_overrides_a_helm_weight() {
        assert_eq!(
            read(json!({WAVE: "-2", HELM_WEIGHT: "5"})).unwrap().wave,
            -2
        );
        assert_eq!(read(json!({HELM_WEIGHT: "5"})).unwrap().wave, 5);
    }

    #[test]
    fn helm_keeps_an_object_from_deletion_and_not_from_pruning() {
        let options = read(json!({HELM_RESOURCE_POLICY: "keep"})).unwrap().options;
        assert_eq!(
            (options.delete, options.prune),
            (Consent::Withheld, Consent::Given)
        );
    }

    #[test]
    fn a_misspelt_annotation_is_refused_by_name() {
        for (annotations, word) in [
            (json!({WAVE: "first"}), "first"),
            (json!({HOOK: "presync"}), "presync"),
            (json!({HOOK: "Sync", DELETE_POLICY: "Never"}), "Never"),
            (json!({SYNC_OPTIONS: "Prune=flase"}), "flase"),
        ] {
            assert!(read(annotations).unwrap_err().message.contains(word));
        }
    }
}
