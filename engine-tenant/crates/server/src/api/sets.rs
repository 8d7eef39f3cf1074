//! Finding ApplicationSets, and hiding the parts of them that belong to other projects.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;
use tandem_manifest::Object;
use tandem_review::count;
use tenant_model::{
    application, applicationset,
    applicationset::status::{Stage, Status},
    rbac::Permission,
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
    pub blocked_by: Vec<String>,
}

/// Whether a set owns an Application.
pub fn owns(set: &Object, app: &Object) -> bool {
    app.list("/metadata/ownerReferences")
        .iter()
        .any(|owner| owner["uid"] == set.uid())
}

/// The Application that a line of `blockedBy` is about.
fn blocker(line: &str) -> &str {
    line.split_once(": ").map_or(line, |(name, _)| name)
}

/// The lines of `blockedBy` about the Applications that are `visible`, and then a count of the
/// others.
fn visible_blockers(blocked_by: &[String], visible: &BTreeSet<&str>) -> Vec<String> {
    let (mut lines, hidden): (Vec<_>, Vec<_>) = blocked_by
        .iter()
        .cloned()
        .partition(|line| visible.contains(blocker(line)));
    lines.extend((!hidden.is_empty()).then(|| {
        format!(
            "{} that you may not see",
            count(hidden.len(), "application")
        )
    }));
    lines
}

/// A set as those see it who may see only the Applications that are `visible`. Its generators,
/// template, annotations and messages can all speak of the others.
fn part_of(set: &Object, visible: &BTreeSet<&str>) -> Object {
    let mut status = Status::of(set);
    status.resources.retain(|resource| {
        resource["name"]
            .as_str()
            .is_some_and(|name| visible.contains(name))
    });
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
        rollout
            .blocked_by
            .iter_mut()
            .for_each(|line| *line = without_cause_from_the_set(line).into());
        rollout.unselected.retain(|name| visible.contains(&**name));
    }
    for condition in &mut status.conditions {
        condition.message =
            "the details may concern other projects; the set's owner can see them".into();
    }
    let metadata = json!({"namespace": set.namespace(), "name": set.name(), "uid": set.uid()});
    let template = json!({"spec": {"project": set.text("/spec/template/spec/project")}});
    let spec = json!({"strategy": set.0["spec"]["strategy"], "template": template});
    Object(
        json!({"apiVersion": set.api_version(), "kind": set.kind(), "metadata": metadata, "spec": spec, "status": status}),
    )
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
                resource: "applicationsets",
                action: "get",
                object: &self.policy_name(project, set),
            },
        )
    }

    /// As much of a set as the caller may see. `apps` are the Applications that they see.
    fn view_of(&self, set: Object, apps: &[Arc<Object>]) -> Option<Object> {
        if self.sees_set(&set, set.text("/spec/template/spec/project")) {
            return Some(tidy(set));
        }
        let members = apps
            .iter()
            .filter(|app| owns(&set, app) && self.sees_set(&set, self.project_of(app)));
        let visible: BTreeSet<_> = members.map(|app| app.name()).collect();
        (!visible.is_empty()).then(|| part_of(&set, &visible))
    }

    /// The ApplicationSets that the caller may see. A set belongs to the project that its template
    /// names. If that is itself a template, each project sees its own Applications' part.
    pub async fn sets(&self) -> Result<Vec<Object>> {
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
            .filter_map(|set| self.view_of(set, &apps))
            .collect())
    }

    /// One of them.
    pub async fn set(&self, name: &str) -> Result<Object> {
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
        let owner = app
            .list("/metadata/ownerReferences")
            .iter()
            .find(|owner| owner["kind"] == "ApplicationSet");
        let Some(name) = owner.and_then(|owner| owner["name"].as_str()) else {
            return Ok(None);
        };
        let set = match self
            .hub
            .get(&applicationset::kind(), app.namespace(), name)
            .await
        {
            // The engine runs no rollout of a set that it may not read.
            Err(error) if error.status() == Some(403) => None,
            read => read?,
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
        let status = Status::of(&part_of(&set, &visible));
        let entry = status
            .application_status
            .into_iter()
            .find(|entry| entry.application == app.name());
        let waiting = entry.filter(|entry| entry.status == Stage::Waiting && entry.step != "-1");
        let Some((entry, mut rollout)) = waiting.zip(status.rollout) else {
            return Ok(None);
        };
        rollout
            .blocked_by
            .retain(|line| blocker(line) != app.name());
        // What waits only because of its own rollback is ahead of nothing.
        let is_first = rollout
            .step
            .is_some_and(|step| step.to_string() == entry.step)
            && !rollout.paused;
        if is_first
            && application::status(app)
                .hold
                .is_some_and(|hold| hold.blocks())
        {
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
        let part = part_of(&set, &["shop"].into());
        assert!(!part.0.to_string().contains("bank"), "{}", part.0);
        assert_eq!(part.text("/status/applicationStatus/0/application"), "shop");
        assert_eq!(
            part.text("/status/rollout/blockedBy/1"),
            "1 application that you may not see"
        );
    }
}
