//! What a sync with pruning would do to each object and hook, by the controller's own plan and the
//! server's dry runs.

mod difference;

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use tandem_manifest::ObjectId;
use tandem_prune::{Reason, Verdict};
use tandem_sync::{
    Applier,
    applier::{PruneCandidate, PrunePurpose},
    drift::declarable,
};
use tenant_model::{
    application::{
        operation::SyncRequest,
        reviewed,
        status::{Position, SyncPhase, SyncStage, SyncedHooks},
    },
    rules::{
        self,
        admit::{self, DeclaredObject},
        automation,
        directives::SyncRole,
        order::Step,
        plan::{PlannedAction, SyncPlan},
        prune::AppPruneRules,
        settings::apply_options,
    },
};
use tenant_state::{BATCH, desired::Desired, namespace, scope::AppScope, undeclared};

pub use self::difference::{Diff, Difference};
use super::{Result, Session, apps::App, filter::ObjectFilter};

/// One object or hook in the plan.
#[derive(Clone, Copy)]
enum Task<'a> {
    Declared(&'a DeclaredObject),
    Undeclared(&'a PruneCandidate),
}

impl<'a> Task<'a> {
    fn id(self) -> &'a ObjectId {
        match self {
            Self::Declared(item) => &item.target.id,
            Self::Undeclared(candidate) => &candidate.entry.id,
        }
    }
}

/// The plan's tasks in their order, each with the name of its step.
fn tasks<'a>(
    plan: &SyncPlan<'a>,
    declared: &'a [DeclaredObject],
    candidates: &'a [PruneCandidate],
) -> Vec<(Task<'a>, String)> {
    let candidates: BTreeMap<_, _> = candidates
        .iter()
        .map(|candidate| (&candidate.entry.id, candidate))
        .collect();
    let mut tasks = Vec::new();
    for (position, step) in &plan.steps {
        match step {
            Step::Apply { items, .. } => {
                for index in items {
                    tasks.push((Task::Declared(&declared[*index]), step_name(*position)));
                }
            }
            Step::Delete { ids, .. } => {
                for id in ids {
                    tasks.push((Task::Undeclared(candidates[id]), step_name(*position)));
                }
            }
            Step::Settle(_) => {}
        }
    }
    for (candidate, _) in &plan.skipped {
        tasks.push((Task::Undeclared(candidate), String::new()));
    }
    tasks
}

fn step_name(position: Position) -> String {
    match position.stage {
        SyncStage::Sync => format!("Wave {}", position.wave),
        SyncStage::Prune | SyncStage::PruneLast => "Prune".into(),
        stage => SyncPhase::from(stage).to_string(),
    }
}

impl Session {
    /// What a sync of `revision` would do to the objects that match `filter`. An empty `revision`
    /// means the revisions last compared.
    pub async fn diff(&self, app: &App, revision: &str, filter: &ObjectFilter) -> Result<Diff> {
        let scope = self.scope(app).await?;
        let desired = self.render(app, &scope, revision).await?;
        let applier = self.read_only_applier(app, &scope).await?;
        let targets = desired.targets();
        let kinds = targets.iter().map(|target| target.id.kind_key());
        applier.tolerate(scope.settings.tolerance(kinds, &targets));
        let declaration = &desired.declaration;
        let candidates = plan_undeclared(&applier, &scope, &desired).await;
        let request = SyncRequest {
            prune: true,
            ..SyncRequest::default()
        };
        let plan = SyncPlan::new(
            &declaration.items,
            &candidates,
            &request,
            scope.settings.options,
            None,
        );
        let mut tasks = tasks(&plan, &declaration.items, &candidates);
        tasks.retain(|(task, _)| filter.matches(task.id()));
        let hooks = SyncedHooks::of(&desired.goal, declaration);
        let has_new_hooks = automation::has_new_hooks(&hooks, declaration, app.status());
        let comparison = Comparison {
            applier: &applier,
            scope: &scope,
            desired: &desired,
            has_new_hooks,
        };
        let differences: Vec<_> = tasks
            .into_iter()
            .map(|(task, step)| comparison.of(task, step))
            .collect();
        let mut differences: Vec<_> = stream::iter(differences).buffered(BATCH).collect().await;
        differences.insert(0, comparison.namespace(filter).await);
        let shown = if revision.is_empty() {
            reviewed::id(app)
        } else {
            None
        };
        Ok(Diff {
            revisions: desired.at.list().to_vec(),
            commits: desired.commits.clone(),
            shown,
            items: differences.into_iter().flatten().collect(),
        })
    }
}

/// The prune planner's verdicts on the objects that are no longer declared. Only the controller's
/// workers know what another Application is about to adopt, so such an object is shown as pruned.
async fn plan_undeclared(
    applier: &Applier,
    scope: &AppScope,
    desired: &Desired,
) -> Vec<PruneCandidate> {
    undeclared::record_removals(applier, desired);
    let ids: Vec<_> = undeclared::undeclared(applier, desired)
        .into_iter()
        .map(|entry| entry.id)
        .filter(|id| scope.admission().permits(id).is_ok())
        .collect();
    let rules = AppPruneRules {
        owner: applier.owner(),
        bounds: scope.admission(),
        options: scope.settings.options,
        declaration: Some(&desired.declaration),
        unread: &desired.unavailable_groups,
        is_confirmed: false,
        others: &|_| BTreeMap::new(),
    };
    Box::pin(applier.plan_prune(&ids, &rules, "", PrunePurpose::Report))
        .await
        .candidates
}

/// Turns each task into a [`Difference`].
struct Comparison<'a> {
    applier: &'a Applier,
    scope: &'a AppScope,
    desired: &'a Desired,
    has_new_hooks: bool,
}

impl Comparison<'_> {
    /// Nothing for an object that is gone, or is no longer the Application's.
    async fn of(&self, task: Task<'_>, step: String) -> Option<Difference> {
        let difference = match task {
            Task::Declared(item) => self.declared(item).await,
            Task::Undeclared(candidate) => self.undeclared(candidate).await?,
        };
        Some(Difference { step, ..difference })
    }

    /// The destination Namespace, if the sync would write it under `CreateNamespace=true`.
    async fn namespace(&self, filter: &ObjectFilter) -> Option<Difference> {
        let scope = self.scope;
        let id = ObjectId::of_namespace(self.scope.namespace());
        if !namespace::is_managed(scope, scope.settings.options, &self.desired.declaration)
            || !filter.matches(&id)
        {
            return None;
        }
        let difference = match Box::pin(namespace::preview(scope)).await.transpose()? {
            Ok(preview) => Difference::new(
                &id,
                PlannedAction::of_preview(&preview),
                None,
                preview.live,
                Some(preview.predicted),
            ),
            Err(namespace::Error::Refused(problem, owner)) => {
                Difference::failed(&id, None, &problem, owner.as_ref())
            }
            Err(namespace::Error::Unavailable(problem)) => {
                Difference::failed(&id, None, &problem, None)
            }
            Err(namespace::Error::Request(id, error)) => {
                Difference::failed(&id, None, &error.problem().on(id.clone()), None)
            }
        };
        if !difference.modified && difference.error.is_none() {
            return None;
        }
        Some(Difference {
            step: "Namespace".into(),
            ..difference
        })
    }

    async fn declared(&self, item: &DeclaredObject) -> Difference {
        let target = &item.target;
        let manifest = Some(item.target.object());
        if let Err(problem) = admit::target(target, self.scope.admission()) {
            return Difference::failed(&target.id, manifest, &problem, None);
        }
        let mut forgeries = self.desired.declaration.forged_markers.iter();
        if let Some(problem) =
            forgeries.find(|problem| problem.object.as_deref() == Some(&target.id))
        {
            return Difference::failed(&target.id, manifest, problem, None);
        }
        if item.is_hook() {
            let mut id = target.id.clone();
            if id.name.is_empty() {
                id.name = target.object().text("/metadata/generateName").into();
            }
            let predicted = if self.has_new_hooks {
                manifest.clone()
            } else {
                None
            };
            return Difference::new(&id, PlannedAction::Run, manifest, None, predicted);
        }
        let options = apply_options(target, item.directives.options, &"".into());
        match Box::pin(self.applier.preview(target, &options)).await {
            Ok(preview) if preview.live.is_none() && self.applier.has_run(target) => {
                Difference::new(&target.id, PlannedAction::None, manifest, None, None)
            }
            Ok(preview) => {
                let action = PlannedAction::of_preview(&preview);
                Difference::new(
                    &target.id,
                    action,
                    manifest,
                    preview.live,
                    Some(preview.predicted),
                )
            }
            // Its CRD may be in the same sync.
            Err(tandem_sync::Error::UnknownKind { .. }) if item.kind.is_ok() => Difference::new(
                &target.id,
                PlannedAction::Create,
                manifest.clone(),
                None,
                manifest,
            ),
            Err(error) => {
                let owner = match &error {
                    tandem_sync::Error::Owned(owner) => Some(owner),
                    _ => None,
                };
                Difference::failed(&target.id, manifest, &target.problem(&error), owner)
            }
        }
    }

    async fn undeclared(&self, candidate: &PruneCandidate) -> Option<Difference> {
        let id = &candidate.entry.id;
        let cluster = self.applier.cluster();
        if let Some(error) = &candidate.error {
            return Some(Difference::failed(id, None, &error.problem(), None));
        }
        let is_hook = rules::prune::directives(candidate, self.scope.settings.options).role
            != SyncRole::Resource;
        if is_hook || candidate.verdict == Verdict::Retain(Reason::NotOurs) {
            return None;
        }
        let node = candidate.live.as_ref()?;
        let read = async {
            let kind = cluster.kind(&node.api_version, &id.kind).await?;
            cluster.get(&kind, &id.namespace, &id.name).await
        };
        let live = match read.await {
            Ok(live) => declarable(&live?),
            Err(error) => return Some(Difference::failed(id, None, &error.problem(), None)),
        };
        let action = PlannedAction::of_verdict(&candidate.verdict);
        let predicted = (action == PlannedAction::Keep).then(|| live.clone());
        let kept = candidate.verdict.reason().map(ToString::to_string);
        Some(Difference {
            kept,
            ..Difference::new(id, action, None, Some(live), predicted)
        })
    }
}
