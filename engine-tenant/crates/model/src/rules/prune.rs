//! What the tenant engine tells the deletion planner about an Application's objects. The
//! controller, the API and `diff` all use it.

use std::collections::BTreeMap;

use tandem_manifest::{ObjectId, Owner};
use tandem_prune::{Batch, Entry, Node, Policy, Reason, Verdict};
use tandem_sync::{Target, applier::PruneCandidate, drift, prune};

use super::{
    admit::{AdmissionContext, Declaration},
    directives::{Directives, SyncRole},
    options::{Consent, SyncOptions},
    order::PlannedDeletion,
};

/// Why an object with `Prune=false` stays.
const NO_PRUNE: &str = "it has Prune=false";

/// Whether an object stays because it has `Prune=false`. The planner returns the reason that
/// [`AppPruneRules`] gave it.
pub fn is_kept_by_option(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Retain(Reason::Kept(reason)) if reason == NO_PRUNE)
}

/// Returns the other Applications' declared objects that match a predicate.
pub type Others<'a> = &'a (dyn Fn(&dyn Fn(&ObjectId) -> bool) -> BTreeMap<ObjectId, Owner> + Sync);

/// One Application's deletion rules.
pub struct AppPruneRules<'a> {
    /// The Application.
    pub owner: &'a Owner,
    /// What its project permits.
    pub bounds: AdmissionContext<'a>,
    /// The effective sync options.
    pub options: SyncOptions,
    /// What it declares. `None` if it is being deleted.
    pub declaration: Option<&'a Declaration>,
    /// The API groups that did not answer when a chart was rendered.
    pub unread: &'a [String],
    /// Whether Argo CD's annotation confirms `Prune=confirm` and `Delete=confirm`.
    pub is_confirmed: bool,
    /// What the Applications on the same cluster declare.
    pub others: Others<'a>,
}

impl AppPruneRules<'_> {
    /// Whether an object may be deleted according to its annotations and the project, or why it is
    /// kept.
    fn consent(&self, entry: &Entry, live: &Node) -> Result<Consent, String> {
        self.bounds
            .permits(&entry.id)
            .map_err(|refusal| refusal.message)?;
        let Directives { options, role, .. } =
            Directives::of(live, self.options).map_err(|problem| problem.message)?;
        if entry.is_untracked && role != SyncRole::Resource {
            return Err("it is a hook of an earlier sync".into());
        }
        if self.declaration.is_some() {
            return match options.prune {
                Consent::Withheld => Err(NO_PRUNE.into()),
                consent => Ok(consent),
            };
        }
        // The Application is being deleted.
        if entry.id.is_crd() {
            return Err("a CRD is never deleted with its Application".into());
        }
        match options.delete {
            Consent::Withheld => Err("it has Delete=false".into()),
            consent => Ok(consent),
        }
    }
}

impl prune::EngineRules for AppPruneRules<'_> {
    fn policy(&self) -> Policy {
        match self.declaration {
            Some(declaration) => Policy::Prune(Batch::Application(declaration.resources().count())),
            None => Policy::OwnerDeleted,
        }
    }

    /// The live object's annotations are used, so that one that is no longer enforced can be
    /// protected by hand.
    fn describe(&self, entry: &mut Entry, _: Option<&Target>, live: Option<&Node>) {
        if self.unread.contains(&entry.id.group) {
            entry.wait = Some("its API did not answer when the chart was rendered".into());
        }
        entry.role = match entry.id.group.as_str() {
            "rbac.authorization.k8s.io" => tandem_prune::Role::Grant,
            _ if drift::is_policy(&entry.id) => tandem_prune::Role::Limit,
            _ => tandem_prune::Role::Other,
        };
        // Deleting the Application is meant to delete all of its objects, so no large batch is
        // held.
        if self.declaration.is_none() {
            entry.held = None;
        }
        let Some(live) = live else { return };
        entry.allows_deletion = self.options.allows_deletion || live.allows_deletion();
        match self.consent(entry, live) {
            Err(reason) => entry.keep = Some(reason),
            Ok(Consent::Confirm) if self.is_confirmed => entry.allows_deletion = true,
            Ok(Consent::Confirm) if !entry.is_untracked => {
                let option = if self.declaration.is_some() {
                    "Prune"
                } else {
                    "Delete"
                };
                entry.confirm = Some(format!("it has {option}=confirm"));
            }
            Ok(_) => {}
        }
    }

    fn declared(&self, is_relevant: &dyn Fn(&ObjectId) -> bool) -> BTreeMap<ObjectId, Owner> {
        let mut declared = (self.others)(is_relevant);
        if let Some(declaration) = self.declaration {
            for item in declaration.with_excluded() {
                if is_relevant(&item.target.id) {
                    declared.insert(item.target.id.clone(), self.owner.clone());
                }
            }
        }
        declared
    }
}

/// A prune candidate's live annotations. The defaults if they cannot be read, which keeps it from
/// being deleted.
pub fn directives(candidate: &PruneCandidate, options: SyncOptions) -> Directives {
    candidate
        .live
        .as_ref()
        .and_then(|live| Directives::of(live, options).ok())
        .unwrap_or_default()
}

/// Whether a sync or a deletion waits for a person to confirm the candidate's deletion, rather than
/// continuing without it.
pub fn needs_confirmation(candidate: &PruneCandidate) -> bool {
    matches!(
        candidate.verdict,
        Verdict::NeedsApproval(Reason::Confirm(_))
    )
}

/// A candidate's position in the order of deletions, if an operation is to delete it.
pub fn removal(candidate: &PruneCandidate, options: SyncOptions) -> Option<PlannedDeletion> {
    let Directives { wave, options, .. } = directives(candidate, options);
    let is_deleted =
        matches!(candidate.verdict, Verdict::Delete(_)) || needs_confirmation(candidate);
    if !is_deleted {
        return None;
    }
    Some(PlannedDeletion {
        id: candidate.entry.id.clone(),
        wave,
        last: options.prune_last,
    })
}
