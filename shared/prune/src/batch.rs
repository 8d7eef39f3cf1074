//! When so much goes at once that it is more likely a mistake.

use std::collections::HashSet;

use tandem_manifest::ObjectId;

use crate::{Entry, World};

/// Fewer deletions than this are no large batch, unless they are everything.
const MANY: usize = 10;
/// Replacing all of fewer objects than this is just a renaming.
const FEW: usize = 3;
/// Charts cut their hashes to eight characters, and Kustomize to ten.
const SHORTEST_HASH: usize = 8;

/// The rule for large batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batch {
    /// No number is too large.
    Unlimited,
    /// A RootSync's, which now declares this many objects: ten or more and over a quarter, or
    /// everything.
    RootSync(usize),
    /// An Application's, which now declares this many objects: ten more than it gains, and over a
    /// quarter.
    Application(usize),
    /// An ApplicationSet's, which had this many Applications: over half.
    ApplicationSet(usize),
}

/// What ConfigMaps or Secrets whose names differ only in a hash at the end have in common.
pub(crate) fn family(id: &ObjectId) -> Option<(&str, &str, &str)> {
    let (stem, suffix) = id.name.rsplit_once('-').filter(|_| id.is_configuration())?;
    let is_hex = suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_kustomize = suffix.len() == 10
        && suffix
            .bytes()
            .all(|byte| b"2456789bcdfghkmt".contains(&byte));
    (suffix.len() >= SHORTEST_HASH && (is_hex || is_kustomize)).then_some((
        &id.kind,
        &id.namespace,
        stem,
    ))
}

impl Batch {
    /// Those of `open` that are held, and why. `open` are the candidates that count, and `all`
    /// every candidate.
    pub(crate) fn holds<'a>(
        self,
        open: &[&'a Entry],
        all: &'a [Entry],
        world: &World,
    ) -> Option<(Vec<&'a Entry>, String)> {
        let successors: HashSet<_> = world.declared.keys().filter_map(family).collect();
        let replaced_family =
            |entry: &&'a Entry| family(&entry.id).filter(|family| successors.contains(family));
        let replacements = open
            .iter()
            .filter_map(replaced_family)
            .collect::<HashSet<_>>()
            .len();
        let lost: Vec<_> = open
            .iter()
            .copied()
            .filter(|entry| replaced_family(entry).is_none())
            .collect();
        let count = lost.len();

        // What earlier commits have left does not add to what the owner had before this one.
        let is_going = |entry: &Entry| {
            world
                .objects
                .get(&entry.id)
                .is_some_and(|node| node.is_terminating)
        };
        let is_older = |it: &Entry| {
            it.held.is_some() || it.is_stray || !it.approved.is_empty() || is_going(it)
        };
        let recent = || {
            all.iter()
                .filter(|entry| !is_older(entry) && entry.keep.is_none())
        };
        let survivors = |declared| {
            recent()
                .map(|entry| entry.survivors)
                .max()
                .unwrap_or(0)
                .min(declared)
        };
        // A family that is replaced counts once among what the owner had, however many generations
        // of it are left.
        let dropped = recent()
            .filter(|entry| replaced_family(entry).is_none())
            .count()
            + replacements;
        let is_a_quarter = |before: usize| count * 4 > before;
        let reason = match self {
            Self::Unlimited => None,
            Self::RootSync(declared)
                if declared == 0 || (count >= FEW && survivors(declared) == 0) =>
            {
                Some("the commit removes everything".into())
            }
            Self::RootSync(declared) => {
                let before = survivors(declared) + dropped;
                (count >= MANY && is_a_quarter(before))
                    .then(|| format!("the commit removes {count} of {before} objects"))
            }
            Self::Application(declared) => {
                let before = survivors(declared) + dropped;
                let gained = (declared - survivors(declared)).saturating_sub(replacements);
                (count >= MANY + gained && is_a_quarter(before))
                    .then(|| format!("the Application would lose {count} of its {before} objects"))
            }
            Self::ApplicationSet(before) => (count * 2 > before)
                .then(|| format!("the set would lose {count} of its {before} Applications")),
        };
        Some((lost, reason?))
    }
}
