//! Why an Application's sync does not start yet.

use tandem_manifest::Problem;
use tenant_model::applicationset::status::MISSING_APPLICATION;

/// Why no sync may start in a step or those after it.
#[derive(Clone, Copy)]
pub enum HaltReason<'a> {
    /// Someone has paused the rollout. [`decide`](super::decide) reads that from the set.
    Paused,
    /// A whole generator has failed.
    GeneratorFailed,
    /// An element is invalid, and it is not known which step its Application belongs to.
    MissingApplication(&'a Problem),
}

impl HaltReason<'_> {
    /// The index of the first step that it halts.
    pub(super) fn first_step(self) -> usize {
        match self {
            Self::Paused | Self::GeneratorFailed => 0,
            Self::MissingApplication(_) => 1,
        }
    }

    pub(super) fn wait(self) -> Wait {
        match self {
            Self::Paused => Wait::plain("waits: the rollout is paused".into()),
            Self::GeneratorFailed => Wait::plain(
                "waits: a generator has failed, so an earlier step may be missing".into(),
            ),
            Self::MissingApplication(problem) => Wait {
                message: format!("waits: {MISSING_APPLICATION}: {}", problem.message),
                quotes_set_error: true,
            },
        }
    }
}

/// What an Application reports until the rollout syncs it.
pub struct Wait {
    pub message: String,
    /// Whether the message quotes one of the set's errors, which may be about another project.
    pub quotes_set_error: bool,
}

impl Wait {
    pub fn plain(message: String) -> Self {
        Self {
            message,
            quotes_set_error: false,
        }
    }
}
