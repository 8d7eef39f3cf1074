//! What a change does to a cluster that has synced an earlier revision. Everything here is pure.

use std::sync::Arc;

use tandem_configsync::{
    controller::deletion::{self, ProtectedObjects, Rules},
    desired::{Desired, directives, release::Release},
    rootsync::{DeletionPolicy, RootSync},
};
use tandem_manifest::{ObjectId, Problem, code};
use tandem_prune::{DataKinds, Verdict};
use tandem_review::Finding;
use tandem_sync::{Target, prune};

use super::{
    comparison::{Comparison, Removal},
    forecast::{self, Forecast},
    hooks::{self, Occasion},
    nested::{Node, SyncTree, Unread},
    widening::Tenancies,
};

/// Compares each RootSync with the one of its name in `base`, which is at `revision`. `namespace`
/// is the engine's.
pub fn compare(base: &SyncTree, revision: &str, namespace: &str, comparison: &mut Comparison) {
    let head = comparison.head;
    comparison.tenancies = Tenancies {
        before: forecast::tenancy(base.targets()),
        after: forecast::tenancy(head.targets()),
    };
    let data_kinds = data_kinds(head, namespace).unwrap_or_else(|problem| {
        comparison.add(&head.top().name, Forecast::refused(vec![problem]));
        DataKinds::default()
    });
    let sides = Sides {
        base,
        head,
        revision,
        namespace,
        data_kinds,
    };
    for node in &head.nodes {
        sides.compare_sync(node, comparison);
    }
    while let Some(removal) = comparison.next_removal(namespace) {
        sides.remove_sync(&removal, comparison);
    }
}

struct Sides<'a> {
    base: &'a SyncTree,
    head: &'a SyncTree,
    revision: &'a str,
    namespace: &'a str,
    data_kinds: DataKinds,
}

impl Sides<'_> {
    fn compare_sync(&self, node: &Node, comparison: &mut Comparison) {
        let Some(new) = node.desired() else {
            return;
        };
        let is_unknown_in_base = |node: &Node| {
            self.base
                .find(&node.name)
                .is_some_and(|old| old.desired().is_none())
        };
        let nothing = Arc::default();
        let old = match self.base.find(&node.name) {
            Some(old) => match old.desired() {
                Some(desired) => desired,
                // Only a warning: the change may be the very one that fixes the base.
                None => {
                    let problem = self.unknown_base(old, "nothing of it is compared");
                    let findings =
                        self.head
                            .about(node, problem, Finding::warning, &comparison.place);
                    return comparison.findings.extend(findings);
                }
            },
            // It may not be new, and its ancestor has the warning.
            None if self.head.ancestors(node).any(is_unknown_in_base) => return,
            None => &nothing,
        };

        let mut forecast = Forecast::default();
        for target in &new.targets {
            // An object may move here from another RootSync.
            match old
                .find(&target.id)
                .or_else(|| self.base.target(&target.id))
            {
                Some(before) if before.is_same_as(target) || directives::is_create_only(target) => {
                }
                before => {
                    let before = before.map(|before| before.object());
                    forecast.add_write(target, before, target.object(), "");
                }
            }
        }
        for release in &new.releases {
            if let Some(occasion) = self.occasion(release, old) {
                hooks::add_runs(release, occasion, Some(old), &mut forecast);
            }
        }
        let mut dropped = old.targets.clone();
        dropped.retain(|target| new.find(&target.id).is_none());
        let survivors = old.targets.len() - dropped.len();
        self.add_removals(&node.name, Some(new), &dropped, survivors, &mut forecast);
        comparison.add(&node.name, forecast);
    }

    /// `None` if the release is the one that `old` has. Its digest leaves out Secrets' values.
    fn occasion(&self, release: &Release, old: &Desired) -> Option<Occasion> {
        let Some(last) = old.release(&release.name) else {
            let mut ids = release.objects.iter().map(|target| &target.id);
            let is_installed =
                ids.any(|id| !id.is_namespace_or_crd() && self.base.target(id).is_some());
            return Some(Occasion::of_release(is_installed));
        };
        let secrets = |release: &Release| {
            let all = release
                .objects
                .iter()
                .chain(release.hooks.iter().map(|hook| &hook.target));
            Vec::from_iter(all.filter(|it| it.id.is_secret()).map(|it| it.object()))
        };
        let is_same = last.digest == release.digest && secrets(last) == secrets(release);
        (!is_same).then_some(Occasion::Upgrade)
    }

    /// What becomes of the objects of a RootSync that is deleted.
    fn remove_sync(&self, removal: &Removal, comparison: &mut Comparison) {
        let Some(node) = self.base.find(&removal.name) else {
            return;
        };
        let Some(declaration) = &node.declaration else {
            return;
        };
        let sync = RootSync::of(&declaration.manifest.object);
        let is_foreground = sync.deletion_policy == DeletionPolicy::Foreground;
        let Some(old) = node.desired() else {
            let (consequence, to_finding): (_, fn(_, &_) -> _) = match &node.content {
                Err(Unread::Unavailable(_)) if is_foreground => (
                    "the objects that are deleted with it are unknown",
                    Finding::error,
                ),
                _ => ("its objects are not listed", Finding::warning),
            };
            let problem = self.unknown_base(node, consequence);
            let findings = self
                .base
                .about(node, problem, to_finding, &comparison.place);
            return comparison.findings.extend(findings);
        };
        let mut forecast = Forecast::default();
        let (candidates, orphaned): (Vec<_>, Vec<_>) = old
            .targets
            .iter()
            .cloned()
            .partition(|target| is_foreground || deletion::is_claim(Some(target)));
        for target in &orphaned {
            if self.head.target(&target.id).is_none() {
                forecast.add_orphan(&target.id, Some(target));
            }
        }
        self.add_removals(&node.name, None, &candidates, 0, &mut forecast);
        if is_foreground && !sync.settings.config.skips_delete_hooks {
            for release in &old.releases {
                hooks::add_runs(release, Occasion::Delete, Some(old), &mut forecast);
            }
        }
        if removal.is_held {
            forecast.hold_for_owner();
        }
        comparison.add(&node.name, forecast);
    }

    /// `desired` is `None` if the RootSync is deleted.
    fn add_removals(
        &self,
        sync: &str,
        desired: Option<&Desired>,
        dropped: &[Arc<Target>],
        survivors: usize,
        forecast: &mut Forecast,
    ) {
        let protected = ProtectedObjects {
            namespace: self.namespace.into(),
            sync: sync.into(),
        };
        let nothing = Desired::default();
        let rules = Rules {
            desired,
            others: self.head.others(sync),
            ..Rules::alone(&protected, &nothing)
        };
        let verdicts = prune::forecast(dropped, &[], survivors, self.data_kinds.clone(), &rules);
        for (target, (id, verdict)) in dropped.iter().zip(verdicts) {
            let caveat = match &verdict {
                Verdict::Delete(permit) => prune::forecast_caveat(permit, false),
                _ => "",
            };
            forecast.add_removal(&id, Some(target), &verdict, caveat);
        }
    }

    /// Why a RootSync's objects at the base revision are unknown. `consequence` follows "so".
    fn unknown_base(&self, node: &Node, consequence: &str) -> Problem {
        let revision = self.revision;
        let unread = |cause: &str| {
            let message =
                format!("its source at {revision} was not read, so {consequence}: {cause}");
            Problem::new(code::NOT_FOLLOWED, message)
        };
        let problems = match &node.content {
            Ok(content) => content.desired.as_ref().err(),
            Err(Unread::Invalid(problems)) => Some(problems),
            Err(Unread::Unavailable(cause)) => return unread(cause),
            Err(Unread::Skipped) => return unread("--skip or --follow leaves it out"),
        };
        let first = problems.and_then(|problems| problems.first());
        let message = format!(
            "{revision} does not render, so {consequence}; give the last synced commit as --base. \
             Its first error: {}",
            first.map(Problem::to_string).unwrap_or_default()
        );
        Problem::new(code::BROKEN_BASE, message)
    }
}

/// The kinds that hold data, as the repository's ConfigMap extends or cuts them.
fn data_kinds(tree: &SyncTree, namespace: &str) -> Result<DataKinds, Problem> {
    let id = ObjectId::new("", "ConfigMap", namespace, DataKinds::CONFIG_MAP);
    let Some(config_map) = tree.target(&id) else {
        return Ok(DataKinds::default());
    };
    DataKinds::of(&config_map.object())
        .map_err(|error| config_map.locate(Problem::new(code::INVALID_DATA_KINDS, error)))
}
