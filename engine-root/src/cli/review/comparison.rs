//! Gathers the forecasts of the RootSyncs of one cluster into a report. Everything here is pure.

use std::collections::BTreeSet;

use tandem_manifest::ObjectId;
use tandem_review::{Action, Finding, Place, Report};

use super::{
    forecast::Forecast,
    nested::{self, SyncTree, Unread},
    widening::Tenancies,
};

/// What a change does to one cluster.
pub struct Comparison<'a> {
    /// The RootSyncs after the change.
    pub head: &'a SyncTree,
    pub place: Place,
    pub tenancies: Tenancies,
    /// Those that have their lines already.
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    /// Each with its RootSync's name.
    forecasts: Vec<(String, Forecast)>,
    /// The RootSyncs that [`Comparison::next_removal`] has returned.
    removed: BTreeSet<String>,
}

/// A RootSync that the change removes.
pub struct Removal {
    pub name: String,
    /// Whether its deletion waits for an approval.
    pub is_held: bool,
}

impl<'a> Comparison<'a> {
    pub fn new(head: &'a SyncTree, place: Place) -> Self {
        Self {
            head,
            place,
            tenancies: Tenancies::default(),
            findings: Vec::new(),
            notes: Vec::new(),
            forecasts: Vec::new(),
            removed: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, sync: &str, forecast: Forecast) {
        self.forecasts.push((sync.into(), forecast));
    }

    /// A RootSync in `namespace` that the forecasts so far delete. Each is returned once.
    pub fn next_removal(&mut self, namespace: &str) -> Option<Removal> {
        let changes = self
            .forecasts
            .iter()
            .flat_map(|(_, forecast)| forecast.changes());
        for change in changes {
            let id = &change.id;
            if nested::is_rootsync_id(id)
                && id.namespace == namespace
                && matches!(change.action, Action::Delete | Action::Hold)
                && self.head.find(&id.name).is_none()
                && self.removed.insert(id.name.clone())
            {
                return Some(Removal {
                    name: id.name.clone(),
                    is_held: change.action == Action::Hold,
                });
            }
        }
        None
    }

    fn changes(&self, id: &ObjectId) -> bool {
        let mut forecasts = self.forecasts.iter();
        forecasts.any(|(_, forecast)| forecast.action_on(id).is_some())
    }

    /// Reports the RootSyncs whose objects are unknown, and returns the names of those that change.
    fn report_unread(&mut self) -> Vec<&'a str> {
        let mut changed = Vec::new();
        for node in &self.head.nodes {
            self.findings.extend(self.head.errors(node, &self.place));
            let (Err(unread), Some(declaration)) = (&node.content, &node.declaration) else {
                continue;
            };
            let sync = &declaration.manifest.object;
            let is_changed = self.changes(&sync.id())
                || nested::value_config_maps(sync)
                    .iter()
                    .any(|id| self.changes(id));
            if is_changed {
                changed.push(node.name.as_str());
            }
            let unknown_effect = "the effect of this change to it is unknown";
            let (consequence, cause, to_finding): (_, &str, fn(_, &Place) -> _) = match unread {
                Unread::Unavailable(cause) if is_changed => (unknown_effect, cause, Finding::error),
                Unread::Unavailable(cause) => {
                    ("its objects are not compared", cause, Finding::warning)
                }
                Unread::Skipped if is_changed => (
                    unknown_effect,
                    "--skip or --follow leaves it out",
                    Finding::warning,
                ),
                Unread::Skipped | Unread::Invalid(_) => continue,
            };
            let findings =
                self.head
                    .not_followed(node, consequence, cause, to_finding, &self.place);
            self.findings.extend(findings);
        }
        changed
    }

    pub fn add_to(mut self, report: &mut Report) {
        let unread = self.report_unread();
        report.findings.extend(self.findings);
        report.findings.extend(self.head.conflicts(&self.place));
        report
            .notes
            .extend(self.head.notes().into_iter().chain(self.notes));
        let changes = report.changes.get_or_insert_default();
        for (name, mut forecast) in self.forecasts {
            if !unread.is_empty() {
                let condition = format!("unless RootSync {} declares it", unread.join(" or "));
                forecast.qualify_deletions(&condition);
            }
            let mut place = self.place.clone();
            if name != self.head.top().name {
                place.root_sync.clone_from(&name);
            }
            let mut findings = forecast.report(&place, &self.tenancies, changes);
            if let Some(node) = self.head.find(&name) {
                findings.retain(|finding| !node.waives(&finding.problem));
                findings = node.locate(findings);
            }
            report.findings.extend(findings);
        }
    }
}
