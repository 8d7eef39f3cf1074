//! What a hook is called, and whether the hooks have changed since they last ran.

use tandem_sync::hook;

use super::{
    admit::{Declaration, DeclaredObject},
    directives::SyncRole,
};
use crate::application::status::{SyncGoal, SyncPhase, SyncedHooks};

/// The name of a hook that has a `generateName`. `earlier` counts the hooks of its kind and
/// namespace that have one and are declared before it, since their prefixes may be the same or be
/// cut to the same.
pub fn generated_name(
    prefix: &str,
    revision: &str,
    phase: SyncPhase,
    started: i64,
    earlier: usize,
) -> String {
    let revision: String = revision
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .take(7)
        .collect();
    let mut suffix = format!("{revision}-{phase}-{started}").to_lowercase();
    if earlier > 0 {
        suffix += &format!("-{}", earlier + 1);
    }
    hook::generated_name(prefix, &suffix)
}

impl SyncedHooks {
    /// The hooks that a sync of `declaration` runs if it succeeds.
    pub fn of(goal: &SyncGoal, declaration: &Declaration) -> Self {
        let runs = |item: &DeclaredObject| {
            let in_a_sync = |phase: &SyncPhase| {
                matches!(
                    phase,
                    SyncPhase::PreSync | SyncPhase::Sync | SyncPhase::PostSync
                )
            };
            matches!(&item.directives.role, SyncRole::Hook(phases, _) if phases.iter().any(in_a_sync))
        };
        let digest = if declaration.items.iter().any(runs) {
            Some(declaration.public_digest(runs))
        } else {
            None
        };
        Self {
            goal: goal.clone(),
            digest,
        }
    }

    /// Whether these hooks require a sync, given those that were `synced`. The same goal never
    /// does, however it renders.
    pub fn differ_from(&self, synced: &Self) -> bool {
        self.digest.is_some() && self.digest != synced.digest && self.goal != synced.goal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_differ_even_where_the_prefixes_are_cut_to_the_same() {
        let name = |prefix: &str, earlier| {
            generated_name(prefix, "4f2a9c1d", SyncPhase::PostSync, 1700000000, earlier)
        };
        assert_eq!(name("smoke-", 0), "smoke-4f2a9c1-postsync-1700000000");
        assert_eq!(name("smoke-", 1), "smoke-4f2a9c1-postsync-1700000000-2");
        let long = [0, 1, 11].map(|earlier| name(&"x".repeat(70), earlier));
        assert!(
            long.iter().all(|name| name.len() == 63) && long[0] != long[1] && long[1] != long[2]
        );
    }

    #[test]
    fn only_changed_hooks_from_changed_sources_require_a_sync() {
        let hooks = |sources: &str, digest: Option<&str>| SyncedHooks {
            goal: SyncGoal {
                sources: sources.into(),
                ..SyncGoal::default()
            },
            digest: digest.map(Into::into),
        };
        for (declared, expected) in [
            (hooks("new", Some("b")), true),
            (hooks("new", Some("a")), false),
            (hooks("old", Some("b")), false),
            (hooks("new", None), false),
        ] {
            assert_eq!(
                declared.differ_from(&hooks("old", Some("a"))),
                expected,
                "{declared:?}"
            );
        }
    }
}
