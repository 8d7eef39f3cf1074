//! Decides when a new release of a chart begins, and whether it is an install or an upgrade.

use tandem_manifest::Object;
use tandem_sync::{
    Applier, Error, Kind, Target,
    hook::{HelmEvent, HookState},
};
use tracing::info;

use super::{HeldReleases, Reconcile};
use crate::{
    desired::{
        order::Tier,
        release::{Hook, Release},
    },
    rootsync::{Installed, ReleaseStage, ReleaseStatus},
};

impl Reconcile<'_> {
    /// Records each new release, and returns those whose objects may not be applied yet.
    pub(in crate::controller::sync) async fn begin_releases(&mut self) -> HeldReleases {
        let mut held = HeldReleases::new();
        let mut records = Vec::new();
        for release in &self.desired.releases {
            let old = self.record(&release.name);
            let new = match self.record_for(release, old.as_ref()).await {
                Ok(new) => new,
                Err(error) => {
                    self.outcome.problems.push(error.problem());
                    None
                }
            };
            if new
                .as_ref()
                .is_none_or(|new| new.stage == ReleaseStage::PreHooks)
            {
                held.insert(release.name.clone());
            }
            records.extend(new.or(old));
        }
        if !self.store_records(records).await {
            let names = self.desired.releases.iter().map(|release| &release.name);
            held.extend(names.cloned());
        }
        held
    }

    /// `None` while a hook of the last release is still running.
    async fn record_for(
        &mut self,
        release: &Release,
        old: Option<&ReleaseStatus>,
    ) -> Result<Option<ReleaseStatus>, Error> {
        if let Some(old) = old
            && old.digest == release.digest
            && !self.has_new_secret(release, old)
        {
            return Ok(Some(old.clone()));
        }
        let mut new = ReleaseStatus {
            name: release.name.clone(),
            digest: release.digest.clone(),
            namespace: release.namespace().into(),
            id: format!("{:08x}", fastrand::u32(..)),
            has_delete_hooks: release.has_delete_hooks(),
            ..ReleaseStatus::default()
        };
        match old {
            Some(old) => {
                if !self.stop_current_hook(old).await? {
                    return Ok(None);
                }
                if !release.has_left(&old.namespace) {
                    new.installed_before = old.installed();
                } else if self.is_in_cluster(release).await? {
                    new.installed_before = Installed::Fully;
                }
            }
            None if self.has_lost_status(release) => new.stage = ReleaseStage::Deployed,
            None if self.is_in_cluster(release).await? => new.installed_before = Installed::Fully,
            None => {}
        }
        if let Some(event) = new.event() {
            info!(
                release = new.name,
                hooks = event.as_str(),
                "began a release"
            );
        }
        Ok(Some(new))
    }

    /// Whether a Secret's values have changed, which the release's digest does not show.
    fn has_new_secret(&self, release: &Release, record: &ReleaseStatus) -> bool {
        let data = |target: &Target| target.object().0["data"].take();
        // Hooks of several events may share a name, and the inventory has only the last one run.
        let is_declared = |applied: &Target| {
            let mut hooks = release.hooks.iter();
            hooks.any(|hook| hook.target.id == applied.id && data(&hook.target) == data(applied))
        };
        let has_changed = |hook: &&Hook| {
            let entry = self.worker.applier.inventory_entry(&hook.target.id);
            let applied = entry.and_then(|entry| entry.target);
            hook.target.id.is_secret() && applied.is_some_and(|applied| !is_declared(&applied))
        };
        let mut hooks = Vec::new();
        if let Some(event) = record.event() {
            hooks = release.hooks_of(event);
            hooks.truncate(record.hooks_succeeded);
        } else if record.stage == ReleaseStage::Deployed {
            hooks = release.hooks_of(HelmEvent::PreUpgrade);
            hooks.extend(release.hooks_of(HelmEvent::PostUpgrade));
        }
        let mut secrets = release
            .objects
            .iter()
            .filter(|target| target.id.is_secret());
        let were_applied = record.stage > ReleaseStage::Applying;
        hooks.iter().any(has_changed)
            || (were_applied && secrets.any(|secret| !self.is_applied(secret)))
    }

    /// Deletes the last release's hook if it has yet to start. Returns false, and reports the wait,
    /// if its Pod is running.
    async fn stop_current_hook(&mut self, old: &ReleaseStatus) -> Result<bool, Error> {
        let applier = &self.worker.applier;
        let Some(id) = &old.current_hook else {
            return Ok(true);
        };
        let Some((kind, live)) = applier.read_hook(id).await? else {
            return Ok(true);
        };
        let state = applier.hook_progress(&kind, &live).state;
        if matches!(state, HookState::Succeeded | HookState::Failed) {
            return Ok(true);
        }
        if state == HookState::Running || has_running_container(applier, &live).await? {
            self.report_waiting(id, "its own end, before the next release begins");
            return Ok(false);
        }
        if let Some(live) = applier.release_hook(id).await? {
            applier.delete_hook(&live).await?;
        }
        Ok(true)
    }

    /// Whether this very release is applied though the status shows no sync, as after a restore.
    fn has_lost_status(&self, release: &Release) -> bool {
        self.status
            .read(|status| status.last_synced_commit.is_empty())
            && !release.objects.is_empty()
            && release.objects.iter().all(|target| self.is_applied(target))
    }

    /// Whether the chart has been installed before, by any tool. Its workloads decide if it has
    /// some, because data stays when a chart is removed.
    async fn is_in_cluster(&self, release: &Release) -> Result<bool, Error> {
        let applier = &self.worker.applier;
        let objects = || release.objects.iter();
        let has_workloads = objects().any(|target| Tier::of(&target.id) == Tier::Workload);
        for target in objects() {
            let id = &target.id;
            if id.is_namespace_or_crd() || (has_workloads && Tier::of(id) != Tier::Workload) {
                continue;
            }
            if applier.manages(id) {
                return Ok(true);
            }
            if self.desired.has_unknown_kind(id) {
                continue;
            }
            let kind = match applier.cluster().kind(&target.api_version, &id.kind).await {
                Ok(kind) => kind,
                Err(Error::UnknownKind { .. }) => continue,
                Err(error) => return Err(error),
            };
            let live = applier
                .cluster()
                .get(&kind, &id.namespace, &id.name)
                .await?;
            if live.is_some_and(|live| !live.is_terminating()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// A Job's status does not show a Pod that is in an init container, or that runs and is not ready.
async fn has_running_container(applier: &Applier, hook: &Object) -> Result<bool, Error> {
    let pods = match hook.kind() {
        "Pod" => vec![hook.clone()],
        "Job" => {
            let kind = Kind::namespaced("v1", "Pod", "pods");
            let selector = format!("batch.kubernetes.io/controller-uid={}", hook.uid());
            applier
                .cluster()
                .list(&kind, hook.namespace(), &selector)
                .await?
        }
        _ => Vec::new(),
    };
    Ok(pods.iter().any(|pod| {
        ["/status/initContainerStatuses", "/status/containerStatuses"]
            .into_iter()
            .flat_map(|list| pod.list(list))
            .any(|container| container["state"]["running"].is_object())
    }))
}
