//! Finds ApplicationSets, and hides the parts of them that belong to other projects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tandem_manifest::Object;
use tandem_review::count;
use tenant_model::{
    application::Application,
    applicationset::{
        self, ApplicationSet,
        status::{Blocker, ConditionKind, MISSING_APPLICATION, Progress, RolloutStage},
    },
    metadata::Metadata,
    rbac::{Permission, RbacAction, RbacResource},
};

use super::{
    Error, Result, Session,
    apps::{App, without_managed_fields},
};

/// Replaces a message that may be about other projects.
const WITHHELD: &str = "the details may concern other projects; the set's owner can see them";

/// Why a set's rollout has not synced an Application yet.
pub struct RolloutWait {
    /// The set's name.
    pub set: String,
    /// What the set says of the Application.
    pub message: String,
    /// What keeps the present step from passing.
    pub blocked_by: Vec<Blocker>,
}

/// Whether a set owns an Application.
pub fn owns(set: &Object, app: &Object) -> bool {
    app.owner_references().any(|owner| owner.uid == set.uid())
}

/// The name of the set that owns an Application, if one does.
pub fn set_name(app: &Application) -> Option<&str> {
    let mut owners = app.owner_references();
    owners
        .find(|owner| owner.kind == applicationset::KIND)
        .map(|owner| owner.name)
}

/// The blockers that are `visible`, and then a count of the others.
fn visible_blockers(blocked_by: &[Blocker], visible: &BTreeSet<&str>) -> Vec<Blocker> {
    let (mut shown, hidden): (Vec<_>, Vec<_>) = blocked_by
        .iter()
        .cloned()
        .partition(|blocker| visible.contains(&*blocker.application));
    if !hidden.is_empty() {
        shown.push(Blocker {
            application: String::new(),
            message: format!(
                "{} that you may not see",
                count(hidden.len(), "application")
            ),
        });
    }
    shown
}

/// The part of a set that is shown to a caller who may see only the `visible` Applications. The
/// set's generators, template, annotations and messages can all mention the others.
fn part_of(set: &ApplicationSet, visible: &BTreeSet<&str>) -> ApplicationSet {
    let mut status = set.status().clone();
    status
        .resources
        .retain(|resource| visible.contains(&*resource.name));
    status
        .application_status
        .retain(|entry| visible.contains(&*entry.application));
    if let Some(held) = &status.deletion
        && !held
            .applications
            .iter()
            .all(|name| visible.contains(name.as_str()))
    {
        status.deletion = None;
    }
    status.resources_count = visible.len();
    status.baseline = None;
    status.notices.clear();
    let has_errors = status
        .true_condition(&ConditionKind::ParametersGenerated)
        .is_none();
    let mut public_messages = BTreeMap::new();
    for entry in &mut status.application_status {
        let public = public_message(entry, has_errors);
        if let Some(message) = &public {
            entry.message.clone_from(message);
        }
        public_messages.insert(entry.application.as_str(), public);
    }
    if let Some(rollout) = &mut status.rollout {
        // A blocker repeats the message of its Application's entry.
        for blocker in &mut rollout.blocked_by {
            match public_messages.get(blocker.application.as_str()) {
                // The entry's message is shown as it is.
                Some(None) => {}
                Some(Some(message)) => blocker.message.clone_from(message),
                // The Application has no entry that the caller may see.
                None => blocker.message = WITHHELD.into(),
            }
        }
        rollout.blocked_by = visible_blockers(&rollout.blocked_by, visible);
        rollout.unselected.retain(|name| visible.contains(&**name));
    }
    for condition in &mut status.conditions {
        condition.message = WITHHELD.into();
        condition.details.clear();
    }
    set.reduced_to(&status)
}

/// What to show in place of an entry's message, if that may quote the error in another project's
/// element. `has_errors` tells whether the set may have such an error.
fn public_message(entry: &Progress, has_errors: bool) -> Option<String> {
    match entry.quotes_set_error {
        Some(true) => Some(format!("waits: {MISSING_APPLICATION}")),
        // An earlier release did not say which of the waiting entries quote the error.
        None if has_errors && entry.status == RolloutStage::Waiting => {
            Some(format!("waits: {WITHHELD}"))
        }
        Some(false) | None => None,
    }
}

impl Session {
    fn may_see_set(&self, set: &Object, project: &str) -> bool {
        let permission = Permission {
            resource: RbacResource::ApplicationSets,
            action: RbacAction::Get,
            object: &self.policy_name(project, set),
        };
        self.may(project, permission)
    }

    /// As much of a set as the caller may see. `apps` are the Applications that they see.
    fn view_of(&self, set: ApplicationSet, apps: &[Arc<Application>]) -> Option<ApplicationSet> {
        if self.may_see_set(&set, set.project()) {
            return Some(set);
        }
        let members = apps
            .iter()
            .filter(|app| owns(&set, app) && self.may_see_set(&set, self.project_of(app)));
        let visible: BTreeSet<_> = members.map(|app| app.name()).collect();
        if visible.is_empty() {
            return None;
        }
        Some(part_of(&set, &visible))
    }

    /// The ApplicationSets that the caller may see. A set belongs to the project that its template
    /// names. If that is itself a template, each project sees its own Applications' part.
    pub async fn sets(&self) -> Result<Vec<ApplicationSet>> {
        let kind = applicationset::kind();
        let listed = match self.hub.list(&kind, &self.namespace, "").await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        // With a kubeconfig, whoever may list the sets sees all of each.
        let apps = if self.principal().is_some() {
            self.apps(&self.namespace).await?
        } else {
            Vec::new()
        };
        Ok(listed
            .into_iter()
            .filter_map(|set| self.view_of(ApplicationSet::new(without_managed_fields(set)), &apps))
            .collect())
    }

    /// One of [`Session::sets`].
    pub async fn set(&self, name: &str) -> Result<ApplicationSet> {
        let found = self
            .sets()
            .await?
            .into_iter()
            .find(|set| set.name() == name);
        found.ok_or_else(|| Error::no_such(format_args!("applicationsets.argoproj.io {name:?}")))
    }

    /// What an Application's rollout waits for before it syncs it, if it does wait. Whoever sees
    /// the Application may know this much of its set.
    pub async fn rollout_wait(&self, app: &App) -> Result<Option<RolloutWait>> {
        let Some(name) = set_name(app) else {
            return Ok(None);
        };
        let kind = applicationset::kind();
        let set = match self.hub.get(&kind, app.namespace(), name).await {
            // The engine runs no rollout of a set that it may not read.
            Err(error) if error.status() == Some(403) => None,
            read => read?.map(ApplicationSet::new),
        };
        let Some(set) = set.filter(|set| owns(set, app)) else {
            return Ok(None);
        };
        let apps = self.apps(app.namespace()).await?;
        let visible = apps
            .iter()
            .filter(|app| owns(&set, app))
            .map(|app| app.name())
            .collect();
        let status = part_of(&set, &visible).status().clone();
        let entry = status
            .application_status
            .into_iter()
            .find(|entry| entry.application == app.name());
        let (Some(entry), Some(mut rollout)) = (entry, status.rollout) else {
            return Ok(None);
        };
        if entry.status != RolloutStage::Waiting || entry.step.0.is_none() {
            return Ok(None);
        }
        rollout
            .blocked_by
            .retain(|blocker| blocker.application != app.name());
        // An Application that waits only because of its own rollback does not wait for the rollout.
        let is_first = rollout.step == entry.step.0 && !rollout.paused;
        if is_first && app.status().hold.as_ref().is_some_and(|hold| hold.blocks()) {
            return Ok(None);
        }
        Ok(Some(RolloutWait {
            set: name.into(),
            message: entry.message,
            blocked_by: rollout.blocked_by,
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_project_s_part_of_a_set_says_nothing_of_the_others() {
        let gap = format!("waits: {MISSING_APPLICATION}: file bank/app.json");
        let status = json!({
            "conditions": [{
                "type": "RolloutStalled",
                "status": "True",
                "message": "bank: failed",
                "details": [{"message": "bank"}],
            }],
            "resources": [{"name": "bank"}, {"name": "shop"}],
            "applicationStatus": [{"application": "bank"}, {"application": "shop", "message": gap}],
            "rollout": {
                "step": 1,
                "blockedBy": ["bank: failed", format!("shop: {gap}")],
                "unselected": ["bank"],
            },
            "deletion": {"id": "1", "applications": ["bank", "shop"]},
            "notices": ["bank"],
        });
        let spec = json!({"generators": [{"list": {"elements": [{"team": "bank"}]}}]});
        let set = Object(
            json!({"metadata": {"annotations": {"a": "bank"}}, "spec": spec, "status": status}),
        );
        let part = part_of(&ApplicationSet::new(set), &["shop"].into())
            .object()
            .clone();
        assert!(!part.0.to_string().contains("bank"), "{}", part.0);
        assert_eq!(part.text("/status/applicationStatus/0/application"), "shop");
        assert_eq!(
            part.text("/status/rollout/blockedBy/1"),
            "1 application that you may not see"
        );
    }

    #[test]
    fn only_a_message_that_may_quote_another_element_is_replaced() {
        let cut = format!("waits: {MISSING_APPLICATION}");
        let withheld = format!("waits: {WITHHELD}");
        for (stage, quotes, is_generated, expected) in [
            ("Waiting", Some(true), "False", cut.as_str()),
            ("Waiting", Some(false), "False", "stored"),
            ("Waiting", None, "False", &withheld),
            ("Waiting", None, "True", "stored"),
            ("Progressing", None, "False", "stored"),
        ] {
            let entry = json!({
                "application": "shop",
                "status": stage,
                "message": "stored",
                "quotesSetError": quotes,
            });
            let set = ApplicationSet::new(Object(json!({"status": {
                "conditions": [{"type": "ParametersGenerated", "status": is_generated}],
                "applicationStatus": [entry],
                "rollout": {"blockedBy": ["shop: stored"]},
            }})));
            let part = part_of(&set, &["shop"].into());
            let status = part.status();
            assert_eq!(status.application_status[0].message, expected);
            assert_eq!(
                status.rollout.as_ref().unwrap().blocked_by[0].message,
                expected
            );
        }
    }
}
