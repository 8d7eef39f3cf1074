//! From what a look found to the Application's status.

use std::collections::BTreeMap;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tandem_manifest::{ObjectId, Problem, code};
use tandem_sync::{health::Status as Health, watch::ObservedState};
use tenant_model::{
    application::{
        spec::Spec,
        status::{
            ComparedTo, Condition, ConditionKind, Explanation, HealthState, ResourceStatus, Status,
            SyncStatus, Topic, shorten,
        },
    },
    rules::{
        self,
        directives::{Directives, is_hook},
        options::Options,
    },
};

use super::{
    site::{Found, Site},
    survey::Survey,
};

/// How many objects a status lists. Those that need attention come first.
const RESOURCES: usize = 1000;
/// How many of them say why they are not healthy, and how many name their kept fields.
const EXPLAINED: usize = 100;

/// The conditions that one look has found.
#[derive(Default)]
pub struct Notes(BTreeMap<ConditionKind, Condition>);

impl Notes {
    /// Notes problems, if there are any. The first word on each sort of condition stands.
    pub fn add(&mut self, kind: ConditionKind, problems: &[Problem]) {
        if !problems.is_empty() {
            self.say(kind, Explanation::of(problems));
        }
    }

    /// The same for a message.
    pub fn say(&mut self, kind: ConditionKind, explanation: impl Into<Explanation>) {
        self.note(kind, None, explanation.into());
    }

    /// The same for a message that readers must tell apart from others of its sort.
    pub fn say_about(
        &mut self,
        kind: ConditionKind,
        topic: Topic,
        explanation: impl Into<Explanation>,
    ) {
        self.note(kind, Some(topic), explanation.into());
    }

    fn note(&mut self, kind: ConditionKind, about: Option<Topic>, explanation: Explanation) {
        self.0.entry(kind).or_insert(Condition {
            kind,
            message: explanation.message,
            details: explanation.details,
            about,
            last_transition_time: None,
        });
    }

    /// Notes what there is to tell about the objects that have been applied.
    pub fn add_remarks(&mut self, site: &Site) {
        let drifted = site.applier.select(|tracked| {
            let drift = tracked.field_report.unreverted_drift()?;
            let message =
                format!("{drift}; a Secret's keys are never removed, so delete or declare them");
            Some(Problem::new(code::KEY_ADDED_BY_HAND, message).on(tracked.id.clone()))
        });
        self.add(ConditionKind::DriftWarning, &drifted);
        let odd = site.applier.select(|tracked| {
            Some(tracked.target.as_ref()?.locate(Problem::new(
                code::REPEATED_KEY,
                tracked.field_report.warning()?,
            )))
        });
        self.add(ConditionKind::ManifestWarning, &odd);
    }

    /// Keeps those of the present conditions that this look could not judge.
    pub fn carry_over(&mut self, status: &Status, keep: impl Fn(&Condition) -> bool) {
        for condition in status.conditions.iter().filter(|condition| keep(condition)) {
            self.0
                .entry(condition.kind)
                .or_insert_with(|| condition.clone());
        }
    }

    /// Makes them the status's conditions.
    pub fn publish(self, status: &mut Status, now: Timestamp) {
        let before = std::mem::take(&mut status.conditions);
        for mut condition in self.0.into_values() {
            let same = before
                .iter()
                .find(|old| old.kind == condition.kind && old.message == condition.message);
            condition.last_transition_time = match same {
                Some(old) => old.last_transition_time.clone(),
                None => Some(Time(now)),
            };
            status.conditions.push(condition);
        }
    }
}

/// One object, and whether it counts towards the Application's sync status and health.
struct Row {
    resource: ResourceStatus,
    counts_for_sync: bool,
    counts_for_health: bool,
}

fn row(
    site: &Site,
    id: &ObjectId,
    api_version: &str,
    status: SyncStatus,
    directives: &Directives,
) -> Row {
    let health = match site.applier.observed(id) {
        ObservedState::Present(_) => site.applier.health(id),
        ObservedState::Absent => site
            .applier
            .health(id)
            .filter(|health| health.status != Health::Missing),
        ObservedState::Unknown(_) => Some(Health::Unknown.into()),
    };
    let resource = ResourceStatus {
        id: id.clone(),
        version: api_version.rsplit('/').next().unwrap_or_default().into(),
        status,
        health: health.map(|health| state(health.status, shorten(health.message))),
        requires_pruning: false,
        sync_wave: Some(directives.wave).filter(|wave| *wave != 0),
        kept_fields: site.applier.field_report(id).kept,
    };
    Row {
        resource,
        counts_for_sync: true,
        counts_for_health: !directives.ignore_health,
    }
}

fn state(status: Health, message: String) -> HealthState {
    HealthState {
        status,
        message,
        last_transition_time: None,
    }
}

/// Reports a comparison.
pub fn compared(
    status: &mut Status,
    site: &Site,
    spec: &Spec,
    options: Options,
    survey: &Survey,
    now: Timestamp,
) {
    let mut rows = Vec::new();
    for (item, found) in survey.objects() {
        let verdict = match found {
            Found::InSync => SyncStatus::Synced,
            Found::Unknown(_) | Found::Forbidden => SyncStatus::Unknown,
            Found::Missing | Found::Differs | Found::Owned(_) => SyncStatus::OutOfSync,
        };
        let mut row = row(
            site,
            &item.target.id,
            &item.target.api_version,
            verdict,
            &item.directives,
        );
        if matches!(found, Found::Missing | Found::Forbidden) {
            row.resource.health = Some(state(Health::Missing, String::new()));
        }
        rows.push(row);
    }
    for candidate in &survey.prune_candidates.candidates {
        let directives = rules::prune::directives(candidate, options);
        let verdict = if candidate.live.is_some() {
            SyncStatus::OutOfSync
        } else {
            SyncStatus::Unknown
        };
        let mut row = row(
            site,
            &candidate.entry.id,
            &candidate.entry.api_version,
            verdict,
            &directives,
        );
        (row.resource.requires_pruning, row.counts_for_sync) =
            (true, !directives.ignore_extraneous);
        rows.push(row);
    }
    let worst = rows
        .iter()
        .filter(|row| row.counts_for_sync)
        .map(|row| row.resource.status)
        .max();
    status.sync.status = if survey.refusals.is_empty() {
        worst.unwrap_or(SyncStatus::Synced)
    } else {
        SyncStatus::OutOfSync
    };
    let desired = &survey.desired;
    (status.sync.at, status.sync.commits) = (desired.at.clone(), desired.commits.clone());
    status.sync.compared_to = compared_to(spec);
    (status.source_type, status.source_types) = if desired.from.sources.is_empty() {
        (desired.types.first().copied(), Vec::new())
    } else {
        (None, desired.types.clone())
    };
    status.summary.images = desired.images.clone();
    list(status, rows, now);
}

/// Reports an Application whose sources cannot be read. What it has applied still has its health.
pub fn uncompared(status: &mut Status, site: &Site, spec: &Spec, now: Timestamp) {
    let applied = site
        .applier
        .select(|tracked| (tracked.was_applied() && !is_hook(tracked)).then(|| tracked.clone()));
    let rows = applied
        .iter()
        .filter(|tracked| !site.excludes(&tracked.id))
        .map(|tracked| {
            let directives = tracked
                .target
                .as_ref()
                .and_then(|target| Directives::of(&**target, Options::default()).ok());
            let mut row = row(
                site,
                &tracked.id,
                &tracked.api_version,
                SyncStatus::Unknown,
                &directives.unwrap_or_default(),
            );
            row.resource.requires_pruning = is_surplus(status, &tracked.id);
            row
        });
    let rows: Vec<_> = rows.collect();
    (status.sync.status, status.sync.compared_to) = (SyncStatus::Unknown, compared_to(spec));
    (status.sync.at, status.sync.commits) = Default::default();
    if rows.is_empty() {
        blind(status, now)
    } else {
        list(status, rows, now)
    }
}

/// Reports an Application of which nothing is known.
pub fn blind(status: &mut Status, now: Timestamp) {
    status.sync.status = SyncStatus::Unknown;
    for resource in &mut status.resources {
        (resource.status, resource.health) = (SyncStatus::Unknown, None);
    }
    set_health(status, Health::Unknown, String::new(), now);
}

/// Whether the last comparison found that an object is no longer declared.
pub fn is_surplus(status: &Status, id: &ObjectId) -> bool {
    status
        .resources
        .iter()
        .any(|resource| resource.requires_pruning && resource.id == *id)
}

fn compared_to(spec: &Spec) -> ComparedTo {
    ComparedTo {
        project: spec.project.clone(),
        from: spec.from.clone(),
        destination: spec.destination.clone(),
        ignore_differences: spec.ignore_differences.clone(),
    }
}

fn list(status: &mut Status, rows: Vec<Row>, now: Timestamp) {
    let health = |resource: &ResourceStatus| {
        resource
            .health
            .as_ref()
            .map_or(Health::Healthy, |health| health.status)
    };
    let judged = || {
        rows.iter()
            .filter(|row| row.counts_for_health)
            .map(|row| &row.resource)
    };
    // As in Argo CD, an Application is Missing only when none of it exists.
    match judged()
        .filter(|resource| health(resource) != Health::Missing)
        .max_by_key(|resource| health(resource))
    {
        None if judged().next().is_some() => {
            set_health(status, Health::Missing, String::new(), now)
        }
        Some(ResourceStatus {
            id,
            health: Some(worst),
            ..
        }) if worst.status != Health::Healthy => {
            let message = if worst.message.is_empty() {
                id.to_string()
            } else {
                format!("{id}: {}", worst.message)
            };
            set_health(status, worst.status, message, now);
        }
        _ => set_health(status, Health::Healthy, String::new(), now),
    }
    let mut resources: Vec<_> = rows.into_iter().map(|row| row.resource).collect();
    status.resources_omitted = resources
        .len()
        .checked_sub(RESOURCES)
        .filter(|omitted| *omitted > 0);
    let attention = |it: &ResourceStatus| {
        (
            health(it) == Health::Healthy,
            it.status == SyncStatus::Synced,
        )
    };
    resources.sort_by_key(attention);
    resources.truncate(RESOURCES);
    resources
        .iter_mut()
        .skip(EXPLAINED)
        .filter_map(|resource| resource.health.as_mut())
        .for_each(|health| health.message.clear());
    resources.sort_by(|a, b| a.id.cmp(&b.id));
    for resource in resources
        .iter_mut()
        .filter(|resource| !resource.kept_fields.is_empty())
        .skip(EXPLAINED)
    {
        resource.kept_fields.clear();
    }
    resources.shrink_to_fit();
    status.resources = resources;
}

fn set_health(status: &mut Status, verdict: Health, message: String, now: Timestamp) {
    let since = status
        .health
        .take()
        .filter(|old| old.status == verdict)
        .and_then(|old| old.last_transition_time);
    status.health = Some(HealthState {
        status: verdict,
        message,
        last_transition_time: since.or(Some(Time(now))),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_that_is_carried_over_keeps_its_details_its_topic_and_its_time() {
        let mut status = Status::default();
        let mut notes = Notes::default();
        let explanation = Explanation::of(&[Problem::new(code::HOOK_FAILED, "no")]);
        notes.say_about(ConditionKind::SyncError, Topic::FailedSync, explanation);
        notes.say(ConditionKind::SettingWarning, "odd".to_owned());
        notes.publish(&mut status, Timestamp::UNIX_EPOCH);
        let failed = status.conditions[0].clone();
        assert_eq!(failed.details.len(), 1);

        let mut notes = Notes::default();
        notes.carry_over(&status, |condition| {
            condition.about == Some(Topic::FailedSync)
        });
        notes.publish(&mut status, Timestamp::MAX);
        assert_eq!(status.conditions, [failed]);
    }
}
