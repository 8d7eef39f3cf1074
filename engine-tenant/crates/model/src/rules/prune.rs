//! What the tenant engine tells the deletion planner about an Application's objects. The
//! controller, the API and `diff` all use it.

use std::collections::BTreeMap;

use tandem_manifest::{ObjectId, Owner};
use tandem_prune::{Batch, Entry, Node, Policy, Reason, Verdict};
use tandem_sync::{Target, applier::PruneCandidate, drift, prune};

use super::{
    admit::{Bounds, Declaration},
    directives::{Directives, Role},
    options::{Consent, Options},
    order::Removal,
};

/// Why an object with `Prune=false` stays.
const NO_PRUNE: &str = "it has Prune=false";

/// Whether an object stays because it has `Prune=false`. The planner hands back the reason that
/// [`Rules`] gave it.
pub fn is_kept_by_option(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Retain(Reason::Kept(reason)) if reason == NO_PRUNE)
}

/// Gives the other Applications' declared objects for which a test is true.
pub type Others<'a> = &'a (dyn Fn(&dyn Fn(&ObjectId) -> bool) -> BTreeMap<ObjectId, Owner> + Sync);

/// One Application's rules.
pub struct Rules<'a> {
    /// The Application.
    pub owner: &'a Owner,
    /// What its project permits.
    pub bounds: Bounds<'a>,
    /// The options in force.
    pub options: Options,
    /// What it declares. `None` if it is being deleted.
    pub declaration: Option<&'a Declaration>,
    /// The API groups that did not answer when a chart was rendered.
    pub unread: &'a [String],
    /// Whether Argo CD's annotation answers `Prune=confirm` and `Delete=confirm`.
    pub is_confirmed: bool,
    /// What the Applications on the same cluster declare.
    pub others: Others<'a>,
}

impl Rules<'_> {
    /// Whether an object may be deleted as far as its annotations and the project go, or why it is
    /// kept.
    fn consent(&self, entry: &Entry, live: &Node) -> Result<Consent, String> {
        self.bounds
            .permits(&entry.id)
            .map_err(|refusal| refusal.message)?;
        let Directives { options, role, .. } =
            Directives::of(live, self.options).map_err(|problem| problem.message)?;
        match (self.declaration, options) {
            _ if entry.is_untracked && role != Role::Resource => {
                Err("it is a hook of an earlier sync".into())
            }
            (
                Some(_),
                Options {
                    prune: Consent::Withheld,
                    ..
                },
            ) => Err(NO_PRUNE.into()),
            (Some(_), Options { prune, .. }) => Ok(prune),
            (None, _) if entry.id.is_crd() => Err("a CRD never goes with its Application".into()),
            (
                None,
                Options {
                    delete: Consent::Withheld,
                    ..
                },
            ) => Err("it has Delete=false".into()),
            (None, Options { delete, .. }) => Ok(delete),
        }
    }
}

impl prune::EngineRules for Rules<'_> {
    fn policy(&self) -> Policy {
        self.declaration.map_or(Policy::OwnerDeleted, |it| {
            Policy::Prune(Batch::Application(it.resources().count()))
        })
    }

    /// The live object's annotations count, so that one that is no longer enforced can be protected
    /// by hand.
    fn describe(&self, entry: &mut Entry, _: Option<&Target>, live: Option<&Node>) {
        if self.unread.contains(&entry.id.group) {
            entry.wait = Some("its API did not answer when the chart was rendered".into());
        }
        entry.role = match entry.id.group.as_str() {
            "rbac.authorization.k8s.io" => tandem_prune::Role::Grant,
            _ if drift::is_policy(&entry.id) => tandem_prune::Role::Limit,
            _ => tandem_prune::Role::Other,
        };
        // Whoever deletes the Application means all of its objects, however many.
        if self.declaration.is_none() {
            entry.held = None;
        }
        let Some(live) = live else { return };
        entry.allows_deletion = self.options.allows_deletion || live.allows_deletion();
        match self.consent(entry, live) {
            Err(why) => entry.keep = Some(why),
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

    fn declared(&self, concerns: &dyn Fn(&ObjectId) -> bool) -> BTreeMap<ObjectId, Owner> {
        let mut declared = (self.others)(concerns);
        let own = self
            .declaration
            .into_iter()
            .flat_map(Declaration::with_excluded)
            .map(|item| &item.target.id);
        declared.extend(
            own.filter(|id| concerns(id))
                .map(|id| (id.clone(), self.owner.clone())),
        );
        declared
    }
}

/// What a candidate's live annotations ask. The defaults if they cannot be read, which keeps it
/// from being deleted.
pub fn directives(candidate: &PruneCandidate, options: Options) -> Directives {
    candidate
        .live
        .as_ref()
        .and_then(|live| Directives::of(live, options).ok())
        .unwrap_or_default()
}

/// Whether a sync or a deletion waits for a person to confirm that it may go, rather than going on
/// without it.
pub fn asks_for_confirmation(candidate: &PruneCandidate) -> bool {
    matches!(
        candidate.verdict,
        Verdict::NeedsApproval(Reason::Confirm(_))
    )
}

/// A candidate's place in the order of deletions, if an operation is to delete it.
pub fn removal(candidate: &PruneCandidate, options: Options) -> Option<Removal> {
    let Directives { wave, options, .. } = directives(candidate, options);
    let goes = matches!(candidate.verdict, Verdict::Delete(_)) || asks_for_confirmation(candidate);
    goes.then(|| Removal {
        id: candidate.entry.id.clone(),
        wave,
        last: options.prune_last,
    })
}
