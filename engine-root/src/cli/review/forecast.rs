//! What a sync would do on one cluster, and the warnings that `diff` derives from that. Everything
//! here is pure.

use std::{collections::BTreeMap, sync::Arc};

use tandem_configsync::controller::deletion;
use tandem_manifest::{Object, ObjectId, Problem, code};
use tandem_prune::{Item, Reason, Verdict};
use tandem_review::{Action, Change, Changes, Finding, Place};
use tandem_sync::Target;

use super::widening::{Tenancies, Tenancy, widenings};

#[derive(Default)]
pub struct Forecast {
    changes: Vec<Change>,
    /// The planner's reason for each prune candidate that would be held.
    holds: BTreeMap<ObjectId, Reason>,
    /// What the controller would report.
    errors: Vec<Problem>,
}

impl Forecast {
    /// For a commit that the controller would refuse, and so changes nothing.
    pub fn refused(errors: Vec<Problem>) -> Self {
        Self {
            errors,
            ..Self::default()
        }
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub fn add_error(&mut self, problem: Problem) {
        self.errors.push(problem);
    }

    /// An update, or a create if there is nothing `before`.
    pub fn add_write(
        &mut self,
        target: &Target,
        before: Option<Object>,
        after: Object,
        reason: &str,
    ) {
        let action = if before.is_some() {
            Action::Update
        } else {
            Action::Create
        };
        self.changes.push(Change {
            origin: Some(target.origin.clone()),
            before,
            after: Some(after),
            ..bare_change(action, &target.id, reason)
        });
    }

    /// One run of a hook at `event`. `before` is its manifest in the last release, if that is known.
    pub fn add_hook(&mut self, target: &Target, before: Option<&Target>, event: &str) {
        let reason = format!("a {event} hook, which runs once");
        let mut change = bare_change(Action::Create, &target.id, &reason);
        change.origin = Some(target.origin.clone());
        if !before.is_some_and(|before| before.is_same_as(target)) {
            change.before = before.map(Target::object);
            change.after = Some(target.object());
        }
        if change.id.name.is_empty() {
            change.id.name = format!("{}*", target.object().text("/metadata/generateName"));
        }
        self.changes.push(change);
    }

    /// The action on an object so far.
    pub fn action_on(&self, id: &ObjectId) -> Option<Action> {
        let change = self.changes.iter().find(|change| change.id == *id);
        change.map(|change| change.action)
    }

    /// An object that the RootSync `owner` has, and hands over.
    pub fn add_move(&mut self, target: &Target, owner: &str) {
        let reason = format!("it moves here from RootSync {owner}");
        self.changes.push(Change {
            origin: Some(target.origin.clone()),
            after: Some(target.object()),
            ..bare_change(Action::Update, &target.id, &reason)
        });
    }

    /// The create of an object that has no manifest.
    pub fn add_undeclared(&mut self, object: Object, reason: &str) {
        let change = bare_change(Action::Create, &object.id(), reason);
        self.changes.push(Change {
            after: Some(object),
            ..change
        });
    }

    /// A prune candidate. `target` is the object as it was last applied, if that is known. `caveat`
    /// is shown if it would be deleted.
    pub fn add_removal(
        &mut self,
        id: &ObjectId,
        target: Option<&Target>,
        verdict: &Verdict,
        caveat: &str,
    ) {
        let mut change = match verdict {
            Verdict::Delete(_) => bare_change(Action::Delete, id, caveat),
            Verdict::NeedsApproval(reason) => {
                self.holds.insert(id.clone(), reason.clone());
                bare_change(Action::Hold, id, &reason.to_string())
            }
            // If another RootSync declares it, that one's forecast has the change.
            Verdict::Retain(Reason::NotOurs | Reason::DeclaredBy(_)) => return,
            Verdict::Retain(reason) if deletion::releases(reason) => {
                let reason = format!("it stays in the cluster, and is no longer managed: {reason}");
                bare_change(Action::Release, id, &reason)
            }
            Verdict::Retain(reason) | Verdict::Wait(reason) => {
                bare_change(Action::Release, id, &format!("it stays for now: {reason}"))
            }
        };
        change.origin = target.map(|target| target.origin.clone());
        if change.action != Action::Release {
            change.before = target.map(Target::object);
        }
        self.changes.push(change);
    }

    /// An object that Kubernetes would delete together with a held candidate. It gets no warning of
    /// its own.
    pub fn add_cascaded(&mut self, item: &Item) {
        self.changes
            .push(bare_change(Action::Hold, &item.id, &item.message));
    }

    /// An object that stays in the cluster when its RootSync is deleted.
    pub fn add_orphan(&mut self, id: &ObjectId, target: Option<&Target>) {
        let reason = "it stays in the cluster, and is no longer managed: its RootSync is deleted \
                      with the policy Orphan";
        self.changes.push(Change {
            origin: target.map(|target| target.origin.clone()),
            ..bare_change(Action::Release, id, reason)
        });
    }

    /// For a RootSync whose own deletion waits for an approval, as then do those of its objects.
    pub fn hold_for_owner(&mut self) {
        for change in &mut self.changes {
            if change.action == Action::Delete {
                change.action = Action::Hold;
                change.reason = "it is deleted with its RootSync, whose deletion is held".into();
            }
        }
    }

    /// Adds a condition to the reason for each deletion.
    pub fn qualify_deletions(&mut self, condition: &str) {
        for change in &mut self.changes {
            if change.action == Action::Delete {
                let separator = if change.reason.is_empty() { "" } else { "; " };
                change.reason = format!("{condition}{separator}{}", change.reason);
            }
        }
    }

    /// Adds the changes to a report's, as those of `place`, and returns the errors and warnings.
    pub fn report(
        self,
        place: &Place,
        tenancies: &Tenancies,
        changes: &mut Changes,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        for warning in [self.approval_warnings(), self.widening_warnings(tenancies)].concat() {
            findings.push(Finding::warning(warning, place));
        }
        for error in self.errors {
            findings.push(Finding::error(error, place));
        }
        for change in self.changes {
            changes.add(Change {
                place: place.clone(),
                ..change
            });
        }
        findings
    }

    /// One warning for each reason to hold deletions, on the first object that has it.
    fn approval_warnings(&self) -> Vec<Problem> {
        let held_containers: Vec<_> = self
            .holds
            .keys()
            .filter(|id| id.is_namespace_or_crd())
            .collect();
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for change in &self.changes {
            let Some(reason) = self.holds.get(&change.id) else {
                continue;
            };
            let is_covered = held_containers
                .iter()
                .any(|container| is_held_for(container, &change.id, reason));
            if !is_covered {
                by_reason.entry(&change.reason).or_default().push(change);
            }
        }
        let mut warnings = Vec::new();
        for (reason, held) in by_reason {
            let subject = match held.len() - 1 {
                0 => "its deletion waits".into(),
                others => format!("its deletion and {others} more wait"),
            };
            let message = format!("{subject} for `engine-root approve`: {reason}");
            warnings.push(blame(held[0], Problem::new(code::NEEDS_APPROVAL, message)));
        }
        warnings
    }

    fn widening_warnings(&self, tenancies: &Tenancies) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for change in &self.changes {
            if change.action == Action::Hold {
                continue;
            }
            for how in widenings(change.before.as_ref(), change.after.as_ref(), tenancies) {
                let message = format!("{how}; this widens a tenant's permissions");
                warnings.push(blame(
                    change,
                    Problem::new(code::WIDENS_PERMISSIONS, message),
                ));
            }
        }
        warnings
    }
}

/// Whether an object is held only because the Namespace or CRD that it is in is held, so that the
/// warning about that covers it. Such a hold names the container, however it is worded. It has no
/// variant of its own, because the inventory stores a hold as text.
fn is_held_for(container: &ObjectId, id: &ObjectId, reason: &Reason) -> bool {
    let Reason::Held(text) = reason else {
        return false;
    };
    let is_inside = if container.is_namespace() {
        id.namespace == container.name
    } else {
        container
            .name
            .split_once('.')
            .is_some_and(|(_, group)| group == id.group)
    };
    is_inside && text.contains(&container.to_string())
}

/// Who the tenants are on a cluster that has these objects.
pub fn tenancy<'a>(targets: impl Iterator<Item = &'a Arc<Target>>) -> Tenancy {
    let objects: Vec<_> = targets
        .filter(|target| matches!(&*target.id.kind, "AppProject" | "RoleBinding"))
        .map(|target| target.object())
        .collect();
    Tenancy::of(&objects)
}

/// A change that shows no file and no content.
fn bare_change(action: Action, id: &ObjectId, reason: &str) -> Change {
    Change {
        action,
        reason: reason.into(),
        id: id.clone(),
        origin: None,
        place: Place::default(),
        before: None,
        after: None,
    }
}

fn blame(change: &Change, mut problem: Problem) -> Problem {
    problem.origin = change.origin.clone();
    problem.on(change.id.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_held_for_its_namespace_gets_no_warning_however_the_hold_is_worded() {
        let namespace = ObjectId::of_namespace("shop");
        let config_map = |name| ObjectId::new("", "ConfigMap", "shop", name);
        let batch = Reason::Held("the commit removes everything".into());
        let mut forecast = Forecast::default();
        for (id, reason) in [
            (namespace.clone(), Reason::Data("it has contents".into())),
            (
                config_map("a"),
                Reason::Held(format!("{namespace} is held")),
            ),
            (config_map("b"), batch.clone()),
            (config_map("c"), batch),
        ] {
            forecast.add_removal(&id, None, &Verdict::NeedsApproval(reason), "");
        }
        let warnings = forecast.approval_warnings();
        let blamed: Vec<_> = warnings
            .iter()
            .filter_map(|warning| warning.object.as_deref())
            .collect();
        assert_eq!(blamed, [&namespace, &config_map("b")]);
        assert!(warnings[1].message.starts_with("its deletion and 1 more"));
    }
}
