//! The states that pages show as a word and an icon.

use std::fmt;

use maud::{Markup, html};
use tandem_sync::health::Status as Health;
use tenant_model::application::{
    overview::HoldKind,
    status::{IncompleteOutcome, Phase, SyncStatus},
};

use crate::api::summary::Summary;

/// The state of an Application, an object, an operation or a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Health(Health),
    Sync(SyncStatus),
    Phase(Phase),
    Hold(HoldKind),
    Ended(IncompleteOutcome),
    Syncing,
    Deleting,
    Waiting,
    Pending,
    NotRun,
    Paused,
    Held,
    Stalled,
    Warning,
    Error,
}

impl State {
    /// An Application's sync status, unless it is syncing or being deleted now.
    pub fn activity(app: Summary) -> Self {
        if app.0.is_terminating() {
            Self::Deleting
        } else if app.is_busy() {
            Self::Syncing
        } else {
            Self::Sync(app.sync())
        }
    }

    /// Its class in the stylesheet.
    pub fn class(self) -> &'static str {
        self.class_and_icon().0
    }

    /// The icon says the same as the class, without colour.
    fn class_and_icon(self) -> (&'static str, &'static str) {
        match self {
            Self::Health(Health::Healthy)
            | Self::Sync(SyncStatus::Synced)
            | Self::Phase(Phase::Succeeded) => ("good", "✓"),
            Self::Health(Health::Progressing)
            | Self::Phase(Phase::Running | Phase::Terminating)
            | Self::Syncing
            | Self::Deleting => ("busy", ""),
            Self::Sync(SyncStatus::OutOfSync) => ("warn", "↑"),
            Self::Health(Health::Missing) | Self::Warning | Self::Stalled | Self::Held => {
                ("warn", "!")
            }
            Self::Health(Health::Suspended)
            | Self::Paused
            | Self::Ended(IncompleteOutcome::Stopped)
            | Self::Hold(_) => ("held", "‖"),
            Self::Health(Health::Degraded)
            | Self::Phase(Phase::Failed | Phase::Error)
            | Self::Ended(IncompleteOutcome::Failed)
            | Self::Error => ("bad", "✕"),
            Self::Waiting
            | Self::Pending
            | Self::NotRun
            | Self::Ended(IncompleteOutcome::Overtaken) => ("idle ahead", ""),
            Self::Health(Health::Unknown) | Self::Sync(SyncStatus::Unknown) => ("idle", "?"),
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Health(health) => health.fmt(f),
            Self::Sync(status) => status.fmt(f),
            Self::Phase(phase) => phase.fmt(f),
            Self::Ended(ending) => ending.fmt(f),
            Self::Hold(HoldKind::Rollback) => f.write_str("Rolled back"),
            Self::Hold(HoldKind::Pin) => f.write_str("Pinned"),
            Self::Syncing => f.write_str("Syncing"),
            Self::Deleting => f.write_str("Deleting"),
            Self::Waiting => f.write_str("Waiting"),
            Self::Pending => f.write_str("Pending"),
            Self::NotRun => f.write_str("Not run"),
            Self::Paused => f.write_str("Paused"),
            Self::Held => f.write_str("Held"),
            Self::Stalled => f.write_str("Stalled"),
            Self::Warning => f.write_str("Warning"),
            Self::Error => f.write_str("Error"),
        }
    }
}

/// A state as an icon alone.
pub fn icon(state: State) -> Markup {
    let (class, icon) = state.class_and_icon();
    html! { span.sign.(class) role="img" aria-label=(state) title=(state) { (icon) } }
}

/// A state as an icon and a word.
pub fn badge(state: State) -> Markup {
    let (class, icon) = state.class_and_icon();
    html! { span.badge.(class) { span.sign aria-hidden="true" { (icon) } (state) } }
}
