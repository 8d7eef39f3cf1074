//! What a sync with pruning would do to each object and hook, by the controller's own plan and the
//! server's dry runs.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;
use tandem_manifest::{Object, ObjectId, Owner, Problem, mask, yaml};
use tandem_prune::{Reason, Verdict};
use tandem_sync::{
    Applier,
    applier::{PruneCandidate, PrunePurpose},
    drift::declarable,
};
use tenant_model::{
    application::{
        operation::SyncRequest,
        shown,
        status::{Commit, Detail, Position, Stage, SyncPhase, SyncedHooks},
    },
    rules::{
        self,
        admit::{self, Declared},
        automation,
        directives::Role,
        order::Step,
        plan::{Action, Plan},
        prune::Rules,
        settings::manner,
    },
};
use tenant_state::{BATCH, desired::Desired, namespace, scope::Scope, undeclared};

use super::{Result, Session, apps::App, tree::Pick};

const DIFF_LIMIT: Duration = Duration::from_secs(1);

/// All that a sync would do.
#[derive(Serialize, Deserialize)]
pub struct Diff {
    /// The revisions that were rendered.
    pub revisions: Vec<String>,
    /// One for each of them, or none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
    /// Binds a sync to those revisions, if they are the ones that the controller last compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<String>,
    /// The objects and hooks in the order of the sync, and then the objects that it leaves.
    pub items: Vec<Difference>,
}

/// Argo CD's `ResourceDiff`. Each state is an object as JSON text, or `null`; Secrets' values are
/// hidden.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    /// The object.
    #[serde(flatten)]
    pub id: ObjectId,
    /// What is declared.
    pub target_state: String,
    /// What is live, without its status and bookkeeping. Hooks are not read.
    pub live_state: String,
    /// The same, under the name that Argo CD's clients compare.
    pub normalized_live_state: String,
    /// What a sync would make of it.
    pub predicted_live_state: String,
    /// Whether the last two differ. For a hook, whether the hooks have changed since they last ran.
    pub modified: bool,
    /// Whether it is a hook.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hook: bool,
    /// What the sync does to it.
    #[serde(default)]
    pub action: Action,
    /// When, such as `PreSync` or `Wave 1`; empty if the sync leaves it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub step: String,
    /// Why a sync does not prune it, or does so only after an approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    /// Why it cannot be compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The same for the console.
    #[serde(skip)]
    pub error_details: Vec<Detail>,
}

impl Difference {
    fn new(
        id: &ObjectId,
        action: Action,
        mut target: Option<Object>,
        mut live: Option<Object>,
        mut predicted: Option<Object>,
    ) -> Self {
        let modified = live != predicted;
        match (&mut live, &mut predicted) {
            (Some(live), Some(predicted)) => mask::pair(live, predicted),
            (live, predicted) => live.iter_mut().chain(predicted).for_each(mask::object),
        }
        target.iter_mut().for_each(mask::object);
        let [target_state, live_state, predicted_live_state] = [target, live, predicted]
            .map(|object| object.map_or(Value::Null, |object| object.0).to_string());
        Self {
            id: id.clone(),
            target_state,
            normalized_live_state: live_state.clone(),
            live_state,
            predicted_live_state,
            modified,
            hook: action == Action::Run,
            action,
            step: String::new(),
            kept: None,
            error: None,
            error_details: Vec::new(),
        }
    }

    /// `owner` is the object's, if that is someone else.
    fn failed(
        id: &ObjectId,
        target: Option<Object>,
        problem: &Problem,
        owner: Option<&Owner>,
    ) -> Self {
        Self {
            error: Some(problem.to_string()),
            error_details: vec![Detail::of(problem, owner)],
            ..Self::new(id, Action::None, target, None, None)
        }
    }

    /// From live to predicted, as the hunks of a unified diff of their YAML.
    pub fn unified(&self) -> String {
        let [before, after] =
            [&self.normalized_live_state, &self.predicted_live_state].map(|state| {
                let value = serde_json::from_str::<Value>(state)
                    .ok()
                    .filter(|value| !value.is_null());
                value
                    .map(|value| yaml::to_string(&value))
                    .unwrap_or_default()
            });
        TextDiff::configure()
            .timeout(DIFF_LIMIT)
            .diff_lines(&before, &after)
            .unified_diff()
            .to_string()
    }
}

/// One thing that the plan names.
#[derive(Clone, Copy)]
enum Task<'a> {
    Declared(&'a Declared),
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
    plan: &Plan<'a>,
    declared: &'a [Declared],
    candidates: &'a [PruneCandidate],
) -> Vec<(Task<'a>, String)> {
    let candidates: BTreeMap<_, _> = candidates.iter().map(|it| (&it.entry.id, it)).collect();
    let mut tasks = Vec::new();
    for (position, step) in &plan.steps {
        let named = |task| (task, step_name(*position));
        match step {
            Step::Apply { items, .. } => tasks.extend(
                items
                    .iter()
                    .map(|index| named(Task::Declared(&declared[*index]))),
            ),
            Step::Delete { ids, .. } => {
                tasks.extend(ids.iter().map(|id| named(Task::Undeclared(candidates[id]))))
            }
            Step::Settle(_) => {}
        }
    }
    tasks.extend(
        plan.skipped
            .iter()
            .map(|(candidate, _)| (Task::Undeclared(candidate), String::new())),
    );
    tasks
}

fn step_name(position: Position) -> String {
    match position.stage {
        Stage::Sync => format!("Wave {}", position.wave),
        Stage::Prune | Stage::PruneLast => "Prune".into(),
        stage => SyncPhase::from(stage).to_string(),
    }
}

impl Session {
    /// What a sync of `revision` would do to the objects that are picked; by default, of the
    /// revisions last compared.
    pub async fn diff(&self, app: &App, revision: &str, pick: &Pick) -> Result<Diff> {
        let scope = self.scope(app).await?;
        let desired = self.render(app, &scope, revision).await?;
        let applier = self.read_only_applier(app, &scope).await?;
        let targets = desired.targets();
        applier.tolerate(
            scope
                .settings
                .tolerance(targets.iter().map(|target| target.id.kind_key()), &targets),
        );
        let declaration = &desired.declaration;
        let candidates = judge_undeclared(&applier, &scope, &desired).await;
        let request = SyncRequest {
            prune: true,
            ..SyncRequest::default()
        };
        let plan = Plan::new(
            &declaration.items,
            &candidates,
            &request,
            scope.settings.options,
            None,
        );
        let mut tasks = tasks(&plan, &declaration.items, &candidates);
        tasks.retain(|(task, _)| pick.matches(task.id()));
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
        differences.insert(0, comparison.namespace(pick).await);
        Ok(Diff {
            revisions: desired.at.list().to_vec(),
            commits: desired.commits.clone(),
            shown: shown::id(app).filter(|_| revision.is_empty()),
            items: differences.into_iter().flatten().collect(),
        })
    }
}

/// What other Applications are about to take over is known only to their workers, and is shown as
/// pruned.
async fn judge_undeclared(
    applier: &Applier,
    scope: &Scope,
    desired: &Desired,
) -> Vec<PruneCandidate> {
    undeclared::record_removals(applier, desired);
    let undeclared = undeclared::undeclared(applier, desired)
        .into_iter()
        .map(|tracked| tracked.id);
    let ids: Vec<_> = undeclared
        .filter(|id| scope.bounds().permits(id).is_ok())
        .collect();
    let rules = Rules {
        owner: applier.owner(),
        bounds: scope.bounds(),
        options: scope.settings.options,
        declaration: Some(&desired.declaration),
        unread: &desired.unread,
        is_confirmed: false,
        others: &|_| BTreeMap::new(),
    };
    Box::pin(applier.plan_prune(&ids, &rules, "", PrunePurpose::Report))
        .await
        .candidates
}

struct Comparison<'a> {
    applier: &'a Applier,
    scope: &'a Scope,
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
    async fn namespace(&self, pick: &Pick) -> Option<Difference> {
        let scope = self.scope;
        let id = ObjectId::of_namespace(self.scope.namespace());
        if !namespace::is_managed(scope, scope.settings.options, &self.desired.declaration)
            || !pick.matches(&id)
        {
            return None;
        }
        let difference = match Box::pin(namespace::preview(scope)).await.transpose()? {
            Ok(preview) => Difference::new(
                &id,
                Action::of_preview(&preview),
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
        Some(Difference {
            step: "Namespace".into(),
            ..difference
        })
        .filter(|it| it.modified || it.error.is_some())
    }

    async fn declared(&self, item: &Declared) -> Difference {
        let target = &item.target;
        let manifest = Some(item.target.object());
        let mut forgeries = self.desired.declaration.forgeries.iter();
        let forgery = forgeries.find(|problem| problem.object.as_deref() == Some(&target.id));
        if let Some(refusal) = admit::target(target, self.scope.bounds())
            .err()
            .as_ref()
            .or(forgery)
        {
            return Difference::failed(&target.id, manifest, refusal, None);
        }
        if item.is_hook() {
            let mut id = target.id.clone();
            if id.name.is_empty() {
                id.name = target.object().text("/metadata/generateName").into();
            }
            let predicted = manifest.clone().filter(|_| self.has_new_hooks);
            return Difference::new(&id, Action::Run, manifest, None, predicted);
        }
        let options = manner(target, item.directives.options, &"".into());
        match Box::pin(self.applier.preview(target, &options)).await {
            Ok(preview) if preview.live.is_none() && self.applier.has_run(target) => {
                Difference::new(&target.id, Action::None, manifest, None, None)
            }
            Ok(preview) => {
                let action = Action::of_preview(&preview);
                Difference::new(
                    &target.id,
                    action,
                    manifest,
                    preview.live,
                    Some(preview.predicted),
                )
            }
            // Its CRD may be in the same sync.
            Err(tandem_sync::Error::UnknownKind { .. }) if item.kind.is_ok() => {
                Difference::new(&target.id, Action::Create, manifest.clone(), None, manifest)
            }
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
        let is_hook =
            rules::prune::directives(candidate, self.scope.settings.options).role != Role::Resource;
        let is_ours = candidate.verdict != Verdict::Retain(Reason::NotOurs);
        let node = candidate.live.as_ref().filter(|_| is_ours && !is_hook)?;
        let read = async {
            cluster
                .get(
                    &*cluster.kind(&node.api_version, &id.kind).await?,
                    &id.namespace,
                    &id.name,
                )
                .await
        };
        let live = match read.await {
            Ok(live) => declarable(&live?),
            Err(error) => return Some(Difference::failed(id, None, &error.problem(), None)),
        };
        let action = Action::of_verdict(&candidate.verdict);
        let predicted = (action == Action::Keep).then(|| live.clone());
        let kept = candidate.verdict.reason().map(ToString::to_string);
        Some(Difference {
            kept,
            ..Difference::new(id, action, None, Some(live), predicted)
        })
    }
}
