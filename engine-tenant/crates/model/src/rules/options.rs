//! Sync options, as an Application, an operation and one object's annotation spell them.

use tandem_manifest::{Problem, code};

/// Whether an object may be deleted, from the loosest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consent {
    /// Yes.
    #[default]
    Given,
    /// Once someone approves.
    Confirm,
    /// No.
    Withheld,
}

/// What happens to a deleted object's dependents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PrunePropagation {
    /// They are deleted first.
    #[default]
    Foreground,
    /// They are deleted afterwards.
    Background,
    /// They stay.
    Orphan,
}

/// Where options are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// In `spec.syncPolicy` or `operation.sync`.
    Application,
    /// In an object's `sync-options` annotation.
    Object,
}

/// The effective sync options. A later level overrides an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SyncOptions {
    /// `Prune`: deletion once no longer declared.
    pub prune: Consent,
    /// `Delete`: deletion with the Application.
    pub delete: Consent,
    /// `PruneLast`: prune after the last wave.
    pub prune_last: bool,
    /// `PrunePropagationPolicy`.
    pub cascade: PrunePropagation,
    /// `CreateNamespace`.
    pub create_namespace: bool,
    /// `Replace`: write the whole object in place of merging fields.
    pub replace: bool,
    /// `Force`: delete and create an object that cannot be changed in place.
    pub force: bool,
    /// `Validate=false`: drop fields that the API server does not know, in place of failing.
    pub lenient: bool,
    /// `SkipDryRunOnMissingResource`: wait for an unknown kind when its wave is reached, in place
    /// of failing at the start.
    pub await_kind: bool,
    /// `RespectIgnoreDifferences`: an ignored field keeps its live value even when Git changes it.
    pub respect_ignored: bool,
    /// The Application has `tandem.gitops/deletion: allowed`. No sync option sets this.
    pub allows_deletion: bool,
}

/// Options that change nothing, because the engine always uses server-side apply, writes only what
/// differs and refuses another owner's objects.
const ALWAYS_ON: [&str; 4] = [
    "ServerSideApply",
    "ClientSideApplyMigration",
    "ApplyOutOfSyncOnly",
    "FailOnSharedResource",
];

impl SyncOptions {
    /// These options, overridden by `overrides`. A misspelt `Prune=false` must not be taken as
    /// consent, so anything unknown is an error.
    pub fn with(
        mut self,
        level: Level,
        overrides: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, Problem> {
        for option in overrides {
            let option = option.as_ref().trim();
            if !option.is_empty() {
                self.set(level, option).map_err(|fault| {
                    Problem::new(
                        code::INVALID_SYNC_SETTING,
                        format!("the sync option {option:?} {fault}"),
                    )
                })?;
            }
        }
        Ok(self)
    }

    fn set(&mut self, level: Level, option: &str) -> Result<(), &'static str> {
        let (name, value) = option.split_once('=').ok_or("needs the form Name=value")?;
        let flag = || value.parse::<bool>().map_err(|_| "takes true or false");
        let consent = || match value {
            "true" => Ok(Consent::Given),
            "confirm" => Ok(Consent::Confirm),
            "false" => Ok(Consent::Withheld),
            _ => Err("takes true, false or confirm"),
        };
        match name {
            "Prune" => self.prune = consent()?,
            "Delete" => self.delete = consent()?,
            "PruneLast" => self.prune_last = flag()?,
            "Replace" => self.replace = flag()?,
            "Force" => self.force = flag()?,
            "Validate" => self.lenient = !flag()?,
            "SkipDryRunOnMissingResource" => self.await_kind = flag()?,
            "RespectIgnoreDifferences" => self.respect_ignored = flag()?,
            "CreateNamespace" if level == Level::Application => self.create_namespace = flag()?,
            // Charts carry it on objects, where Argo CD does not read it either.
            "CreateNamespace" => {
                flag()?;
            }
            "PrunePropagationPolicy" => {
                self.cascade = match value {
                    "foreground" => PrunePropagation::Foreground,
                    "background" => PrunePropagation::Background,
                    "orphan" => PrunePropagation::Orphan,
                    _ => return Err("takes foreground, background or orphan"),
                }
            }
            _ if ALWAYS_ON.contains(&name) => {
                flag()?;
            }
            _ => return Err("is not one that Tandem knows; fix or remove it"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_overrides_its_application() {
        let app = [
            "Prune=confirm",
            "Replace=true",
            "CreateNamespace=true",
            "PrunePropagationPolicy=orphan",
        ];
        let app = SyncOptions::default()
            .with(Level::Application, app)
            .unwrap();
        let object = app
            .with(
                Level::Object,
                "Prune=false, Replace=false,CreateNamespace=false,".split(','),
            )
            .unwrap();
        let expected = SyncOptions {
            create_namespace: true,
            cascade: PrunePropagation::Orphan,
            ..SyncOptions::default()
        };
        assert_eq!(
            app,
            SyncOptions {
                prune: Consent::Confirm,
                replace: true,
                ..expected
            }
        );
        assert_eq!(
            object,
            SyncOptions {
                prune: Consent::Withheld,
                ..expected
            }
        );
    }

    #[test]
    fn a_misspelt_option_is_refused_by_name() {
        for option in [
            "prune=false",
            "Prune=no",
            "Prune",
            "ServerSideApply=1",
            "PrunePropagationPolicy=now",
        ] {
            let problem = SyncOptions::default()
                .with(Level::Application, [option])
                .unwrap_err();
            assert!(problem.message.contains(option), "{problem}");
        }
    }
}
