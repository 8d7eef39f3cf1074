//! The sync status and health of each object, and from those the Application's own.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tandem_manifest::ObjectId;
use tandem_sync::{
    Applier, InventoryEntry, applier::PruneCandidate, health::Status as Health,
    watch::ObservedState,
};
use tenant_model::{
    application::{
        spec::{Revisions, Spec},
        status::{ComparedTo, HealthState, ResourceStatus, Status, SyncStatus, now, shorten},
    },
    rules::{
        self,
        admit::DeclaredObject,
        directives::{Directives, is_hook},
        options::SyncOptions,
        settings::AppSettings,
    },
};

use crate::application::{
    comparison::Comparison,
    destination::{Destination, SyncState},
};

/// How many objects a status lists. Those that need attention come first.
const MAX_RESOURCES: usize = 1000;
/// How many of them say why they are not healthy, and how many name their kept fields.
const MAX_EXPLAINED: usize = 100;

/// An API version without its group.
pub fn version_of(api_version: &str) -> &str {
    api_version.rsplit('/').next().unwrap_or_default()
}

/// One object, and whether it counts towards the Application's sync status and health.
struct Row {
    resource: ResourceStatus,
    counts_for_sync: bool,
    counts_for_health: bool,
}

impl Row {
    fn new(
        applier: &Applier,
        id: &ObjectId,
        api_version: &str,
        status: SyncStatus,
        directives: &Directives,
    ) -> Self {
        let health = match applier.observed(id) {
            ObservedState::Present(_) => applier.health(id),
            ObservedState::Absent => applier
                .health(id)
                .filter(|health| health.status != Health::Missing),
            ObservedState::Unknown(_) => Some(Health::Unknown.into()),
        };
        let resource = ResourceStatus {
            id: id.clone(),
            version: version_of(api_version).into(),
            status,
            health: health.map(|health| health_state(health.status, shorten(health.message))),
            requires_pruning: false,
            sync_wave: Some(directives.wave).filter(|wave| *wave != 0),
            kept_fields: applier.field_report(id).kept,
        };
        Self {
            resource,
            counts_for_sync: true,
            counts_for_health: !directives.ignore_health,
        }
    }

    fn of_declared(applier: &Applier, item: &DeclaredObject, state: &SyncState) -> Self {
        let status = match state {
            SyncState::InSync => SyncStatus::Synced,
            SyncState::Unknown(_) | SyncState::Forbidden => SyncStatus::Unknown,
            SyncState::Missing | SyncState::Differs | SyncState::Owned(_) => SyncStatus::OutOfSync,
        };
        let target = &item.target;
        let mut row = Self::new(
            applier,
            &target.id,
            &target.api_version,
            status,
            &item.directives,
        );
        if matches!(state, SyncState::Missing | SyncState::Forbidden) {
            row.resource.health = Some(health_state(Health::Missing, String::new()));
        }
        row
    }

    fn of_prune_candidate(
        applier: &Applier,
        candidate: &PruneCandidate,
        options: SyncOptions,
    ) -> Self {
        let directives = rules::prune::directives(candidate, options);
        let status = if candidate.live.is_some() {
            SyncStatus::OutOfSync
        } else {
            SyncStatus::Unknown
        };
        let entry = &candidate.entry;
        let mut row = Self::new(applier, &entry.id, &entry.api_version, status, &directives);
        row.resource.requires_pruning = true;
        row.counts_for_sync = !directives.ignore_extraneous;
        row
    }

    fn of_uncompared(applier: &Applier, entry: &InventoryEntry, last: &Status) -> Self {
        let target = entry.target.as_deref();
        let directives = target
            .and_then(|target| Directives::of(target, SyncOptions::default()).ok())
            .unwrap_or_default();
        let status = SyncStatus::Unknown;
        let mut row = Self::new(applier, &entry.id, &entry.api_version, status, &directives);
        row.resource.requires_pruning = requires_pruning(last, &entry.id);
        row
    }
}

fn health_state(status: Health, message: String) -> HealthState {
    HealthState {
        status,
        message,
        last_transition_time: None,
    }
}

/// Reports a comparison.
pub fn set_compared(
    status: &mut Status,
    destination: &Destination,
    settings: &AppSettings,
    comparison: &Comparison,
) {
    let applier = &destination.applier;
    let mut rows = Vec::new();
    for (item, state) in comparison.objects() {
        applier.wake_at_status_timeout(&item.target.id);
        rows.push(Row::of_declared(applier, item, state));
    }
    for candidate in &comparison.prune_plan.candidates {
        applier.wake_at_status_timeout(&candidate.entry.id);
        rows.push(Row::of_prune_candidate(
            applier,
            candidate,
            settings.options,
        ));
    }
    let worst = rows
        .iter()
        .filter(|row| row.counts_for_sync)
        .map(|row| row.resource.status)
        .max();
    status.sync.status = if comparison.refusals.is_empty() {
        worst.unwrap_or(SyncStatus::Synced)
    } else {
        SyncStatus::OutOfSync
    };
    let desired = &comparison.desired;
    status.sync.at = desired.at.clone();
    status.sync.commits = desired.commits.clone();
    status.sync.compared_to = compared_to(&settings.spec);
    if desired.from.sources.is_empty() {
        status.source_type = desired.types.first().copied();
        status.source_types = Vec::new();
    } else {
        status.source_type = None;
        status.source_types = desired.types.clone();
    }
    status.summary.images = desired.images.clone();
    set_rows(status, rows);
}

/// Reports an Application whose sources cannot be read. What it has applied still has its health.
pub fn set_uncompared(status: &mut Status, destination: &Destination, spec: &Spec) {
    let applier = &destination.applier;
    let applied =
        applier.select(|entry| (entry.was_applied() && !is_hook(entry)).then(|| entry.clone()));
    let mut rows = Vec::new();
    for entry in &applied {
        if !destination.excludes(&entry.id) {
            applier.wake_at_status_timeout(&entry.id);
            rows.push(Row::of_uncompared(applier, entry, status));
        }
    }
    status.sync.status = SyncStatus::Unknown;
    status.sync.at = Revisions::default();
    status.sync.commits = Vec::new();
    status.sync.compared_to = compared_to(spec);
    if rows.is_empty() {
        set_unknown(status);
    } else {
        set_rows(status, rows);
    }
}

/// Reports an Application of which nothing is known.
pub fn set_unknown(status: &mut Status) {
    status.sync.status = SyncStatus::Unknown;
    for resource in &mut status.resources {
        resource.status = SyncStatus::Unknown;
        resource.health = None;
    }
    set_health(status, health_state(Health::Unknown, String::new()));
}

/// Whether the last comparison found that an object is no longer declared.
pub fn requires_pruning(status: &Status, id: &ObjectId) -> bool {
    let mut resources = status.resources.iter();
    resources.any(|resource| resource.requires_pruning && resource.id == *id)
}

fn compared_to(spec: &Spec) -> ComparedTo {
    ComparedTo {
        project: spec.project.clone(),
        from: spec.from.clone(),
        destination: spec.destination.clone(),
        ignore_differences: spec.ignore_differences.clone(),
    }
}

fn set_rows(status: &mut Status, rows: Vec<Row>) {
    set_health(status, overall_health(&rows));
    let omitted = rows.len().saturating_sub(MAX_RESOURCES);
    status.resources_omitted = (omitted > 0).then_some(omitted);
    status.resources = limit_size(rows.into_iter().map(|row| row.resource).collect());
}

/// An object that no rule covers counts as healthy.
fn health_of(resource: &ResourceStatus) -> Health {
    let health = resource.health.as_ref();
    health.map_or(Health::Healthy, |health| health.status)
}

/// That of the least healthy object. As in Argo CD, an Application is Missing only when none of it
/// exists.
fn overall_health(rows: &[Row]) -> HealthState {
    let counted = || rows.iter().filter(|row| row.counts_for_health);
    let worst = counted()
        .map(|row| &row.resource)
        .filter(|resource| health_of(resource) != Health::Missing)
        .max_by_key(|resource| health_of(resource));
    match worst {
        None if counted().next().is_some() => health_state(Health::Missing, String::new()),
        Some(ResourceStatus {
            id,
            health: Some(health),
            ..
        }) if health.status != Health::Healthy => {
            let message = if health.message.is_empty() {
                id.to_string()
            } else {
                format!("{id}: {}", health.message)
            };
            health_state(health.status, message)
        }
        _ => health_state(Health::Healthy, String::new()),
    }
}

/// Applies [`MAX_RESOURCES`] and [`MAX_EXPLAINED`], and sorts by identity.
fn limit_size(mut resources: Vec<ResourceStatus>) -> Vec<ResourceStatus> {
    resources.sort_by_key(|resource| {
        let is_healthy = health_of(resource) == Health::Healthy;
        (is_healthy, resource.status == SyncStatus::Synced)
    });
    resources.truncate(MAX_RESOURCES);
    for resource in resources.iter_mut().skip(MAX_EXPLAINED) {
        if let Some(health) = &mut resource.health {
            health.message.clear();
        }
    }
    resources.sort_by(|a, b| a.id.cmp(&b.id));
    let with_kept_fields = resources
        .iter_mut()
        .filter(|resource| !resource.kept_fields.is_empty());
    for resource in with_kept_fields.skip(MAX_EXPLAINED) {
        resource.kept_fields.clear();
    }
    resources.shrink_to_fit();
    resources
}

fn set_health(status: &mut Status, mut health: HealthState) {
    let since = match status.health.take() {
        Some(old) if old.status == health.status => old.last_transition_time,
        _ => None,
    };
    health.last_transition_time = since.or_else(|| Some(Time(now())));
    status.health = Some(health);
}
