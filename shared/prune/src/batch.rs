//! Detects a large batch: so many deletions at once that they are more likely a mistake.

use std::collections::HashSet;

use crate::{Batch, Entry, World, hashed_name::family};

/// Fewer deletions than this are not a large batch, unless they are everything.
const MIN_LARGE_BATCH: usize = 10;
/// Replacing all of an owner's objects is just a rename if there are fewer than this.
const MIN_FULL_REPLACEMENT: usize = 3;

/// The candidates of a large batch, and why it is large.
pub(crate) struct LargeBatch<'a> {
    pub entries: Vec<&'a Entry>,
    pub reason: String,
}

/// Applies `rule` to the candidates that count towards a batch. `all` is every candidate.
pub(crate) fn find_large<'a>(
    rule: Batch,
    counted: &[&'a Entry],
    all: &[Entry],
    world: &World,
) -> Option<LargeBatch<'a>> {
    // An object with a hashed name is replaced rather than lost if its family is still declared.
    let declared_families: HashSet<_> = world.declared.keys().filter_map(family).collect();
    let is_replaced =
        |entry: &Entry| family(&entry.id).is_some_and(|family| declared_families.contains(&family));
    let mut lost = Vec::new();
    let mut replaced_families = HashSet::new();
    for &entry in counted {
        if is_replaced(entry) {
            replaced_families.extend(family(&entry.id));
        } else {
            lost.push(entry);
        }
    }

    // Candidates from earlier commits are not part of what the owner had before this one.
    let recent: Vec<_> = all
        .iter()
        .filter(|entry| !is_from_earlier_commit(entry, world) && entry.keep.is_none())
        .collect();
    let counts = Counts {
        lost: lost.len(),
        replaced: replaced_families.len(),
        removed: recent.iter().filter(|entry| !is_replaced(entry)).count(),
        survivors: recent
            .iter()
            .map(|entry| entry.survivors)
            .max()
            .unwrap_or(0),
    };
    let reason = counts.why_large(rule)?;
    Some(LargeBatch {
        entries: lost,
        reason,
    })
}

fn is_from_earlier_commit(entry: &Entry, world: &World) -> bool {
    let is_terminating = world
        .objects
        .get(&entry.id)
        .is_some_and(|node| node.is_terminating);
    entry.held.is_some() || entry.is_untracked || !entry.approved.is_empty() || is_terminating
}

/// The size of one commit's change.
struct Counts {
    /// The candidates that count towards the batch, and that nothing replaces.
    lost: usize,
    /// The families of hashed names that are replaced. Each counts once, however many generations
    /// of it are left.
    replaced: usize,
    /// All the objects that this commit removes and that nothing replaces.
    removed: usize,
    /// The highest [`Entry::survivors`] among this commit's candidates.
    survivors: usize,
}

impl Counts {
    /// Why the batch is large, if it is.
    fn why_large(&self, rule: Batch) -> Option<String> {
        let lost = self.lost;
        match rule {
            Batch::Unlimited => {}
            Batch::RootSync(declared) => {
                let survivors = self.survivors.min(declared);
                if declared == 0 || (lost >= MIN_FULL_REPLACEMENT && survivors == 0) {
                    return Some("the commit removes everything".into());
                }
                let before = survivors + self.removed + self.replaced;
                if lost >= MIN_LARGE_BATCH && lost * 4 > before {
                    return Some(format!("the commit removes {lost} of {before} objects"));
                }
            }
            Batch::Application(declared) => {
                let survivors = self.survivors.min(declared);
                let before = survivors + self.removed + self.replaced;
                let gained = (declared - survivors).saturating_sub(self.replaced);
                if lost >= MIN_LARGE_BATCH + gained && lost * 4 > before {
                    return Some(format!(
                        "the Application would lose {lost} of its {before} objects"
                    ));
                }
            }
            Batch::ApplicationSet(before) => {
                if lost * 2 > before {
                    return Some(format!(
                        "the set would lose {lost} of its {before} Applications"
                    ));
                }
            }
        }
        None
    }
}
