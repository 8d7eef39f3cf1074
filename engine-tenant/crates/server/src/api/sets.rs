//! Finding ApplicationSets, and hiding the parts of them that belong to other projects.

use std::{collections::BTreeSet, sync::Arc};

use tandem_manifest::Object;
use tandem_review::count;
use tenant_model::{
    application::Application,
    applicationset::{
        self, ApplicationSet,
        status::{Blocker, Stage},
    },
    metadata::Metadata,
    rbac::{Action, Permission, Resource},
};

use super::{
    Error, Result, Session,
    apps::{App, tidy},
};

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

/// A set as those see it who may see only the Applications that are `visible`. Its generators,
/// template, annotations and messages can all speak of the others.
fn part_of(set: &ApplicationSet, visible: &BTreeSet<&str>) -> ApplicationSet {
    let mut status = set.status().clone();
    status
        .resources
        .retain(|resource| visible.contains(&*resource.name));
    status
        .application_status
        .retain(|entry| visible.contains(&*entry.application));
    status.deletion.take_if(|held| {
        !held
            .applications
            .iter()
            .all(|name| visible.contains(&**name))
    });
    (status.resources_count, status.baseline) = (visible.len(), None);
    status.notices.clear();
    for entry in &mut status.application_status {
        entry.message = without_cause_from_the_set(&entry.message).into();
    }
    if let Some(rollout) = &mut status.rollout {
        rollout.blocked_by = visible_blockers(&rollout.blocked_by, visible);
        for blocker in &mut rollout.blocked_by {
            blocker.message = without_cause_from_the_set(&blocker.message).into();
        }
        rollout.unselected.retain(|name| visible.contains(&**name));
    }
    for condition in &mut status.conditions {
        condition.message =
            "the details may concern other projects; the set's owner can see them".into();
    }
    set.reduced_to(&status)
}

/// A message of the rollout, without the error in another element that it may quote.
fn without_cause_from_the_set(message: &str) -> &str {
    message
        .find(applicationset::status::MISSING_APPLICATION)
        .map_or(message, |start| {
            &message[..start + applicationset::status::MISSING_APPLICATION.len()]
        })
}

impl Session {
    fn sees_set(&self, set: &Object, project: &str) -> bool {
        self.may(
            project,
            Permission {
                resource: Resource::ApplicationSets,
                action: Action::Get,
                object: &self.policy_name(project, set),
            },
        )
    }

    /// As much of a set as the caller may see. `apps` are the Applications that they see.
    fn view_of(&self, set: ApplicationSet, apps: &[Arc<Application>]) -> Option<ApplicationSet> {
        if self.sees_set(&set, set.project()) {
            return Some(set);
        }
        let members = apps
            .iter()
            .filter(|app| owns(&set, app) && self.sees_set(&set, self.project_of(app)));
        let visible: BTreeSet<_> = members.map(|app| app.name()).collect();
        (!visible.is_empty()).then(|| part_of(&set, &visible))
    }

    /// The ApplicationSets that the caller may see. A set belongs to the project that its template
    /// names. If that is itself a template, each project sees its own Applications' part.
    pub async fn sets(&self) -> Result<Vec<ApplicationSet>> {
        let listed = match self
            .hub
            .list(&applicationset::kind(), &self.namespace, "")
            .await
        {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        // By kubeconfig, whoever may list the sets sees all of each.
        let apps = if self.principal().is_some() {
            self.apps(&self.namespace).await?
        } else {
            Vec::new()
        };
        Ok(listed
            .into_iter()
            .filter_map(|set| self.view_of(ApplicationSet::new(tidy(set)), &apps))
            .collect())
    }

    /// One of them.
    pub async fn set(&self, name: &str) -> Result<ApplicationSet> {
        let found = self
            .sets()
            .await?
            .into_iter()
            .find(|set| set.name() == name);
        found.ok_or_else(|| Error::absent(format_args!("applicationsets.argoproj.io {name:?}")))
    }

    /// What an Application's rollout waits for before it syncs it, if it does wait. Whoever sees
    /// the Application may know this much of its set.
    pub async fn rollout_wait(&self, app: &App) -> Result<Option<RolloutWait>> {
        let Some(name) = set_name(app) else {
            return Ok(None);
        };
        let set = match self
            .hub
            .get(&applicationset::kind(), app.namespace(), name)
            .await
        {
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
        let waiting =
            entry.filter(|entry| entry.status == Stage::Waiting && entry.step.0.is_some());
        let Some((entry, mut rollout)) = waiting.zip(status.rollout) else {
            return Ok(None);
        };
        rollout
            .blocked_by
            .retain(|blocker| blocker.application != app.name());
        // What waits only because of its own rollback is ahead of nothing.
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
        let gap = format!(
            "waits: {}: file bank/app.json",
            applicationset::status::MISSING_APPLICATION
        );
        let status = json!({
            "conditions": [{"type": "RolloutStalled", "status": "True", "message": "bank: failed"}],
            "resources": [{"name": "bank"}, {"name": "shop"}],
            "applicationStatus": [{"application": "bank"}, {"application": "shop", "message": gap}],
            "rollout": {"step": 1, "blockedBy": ["bank: failed", format!("shop: {gap}")], "unselected": ["bank"]},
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
}
