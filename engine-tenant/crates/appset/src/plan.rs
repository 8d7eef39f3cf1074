//! Which Applications to create, update and delete.

use std::{collections::BTreeMap, mem, sync::Arc};

use serde_json::json;
use tandem_manifest::{Object, ObjectId, Owner, Problem, code, ownership::CASCADE};
use tandem_prune::{Batch, Entry, Node, Permit, Request, Verdict, World};
use tenant_model::{
    application::{
        APPROVED, Application, DELETION_APPROVED, REFRESH,
        finalizers::{self, cascades},
        status::WaitStep,
    },
    applicationset::{
        API_VERSION, KIND,
        spec::Policy,
        status::{Deletion, Status},
    },
    cluster::{self, Registration},
    metadata::Metadata,
    project::Project,
    rules::rename::waiting_step,
};

use crate::{Set, generate::Generation};

/// The engine and people write these on an Application to steer it.
const KEPT_ANNOTATIONS: [&str; 4] = [
    REFRESH,
    APPROVED,
    DELETION_APPROVED,
    "notified.notifications.argoproj.io",
];
const KEPT_FINALIZERS: [&str; 2] = [
    "pre-delete-finalizer.argocd.argoproj.io",
    "post-delete-finalizer.argocd.argoproj.io",
];

/// The writes that would bring a set's Applications in line. Each carries the resource version that
/// it rests on.
#[derive(Default)]
pub struct Plan {
    /// The Applications to create.
    pub create: Vec<Application>,
    /// The Applications to replace, as they are to be stored.
    pub update: Vec<Object>,
    /// The Applications to delete.
    pub delete: Vec<Arc<Application>>,
    /// The deletion planner's permits. Of `delete`, only those go that have one.
    pub permits: BTreeMap<ObjectId, Permit>,
    /// Generated names that the set cannot have, and deletions that must wait.
    pub problems: Vec<Problem>,
    /// The set calls for an Application that it cannot make. That may be an old one renamed, so
    /// none is deleted.
    pub is_short: bool,
    /// A deletion of most of the set, held or approved.
    pub deletion: Option<Deletion>,
    /// How many Applications the set had when it last had none to delete.
    pub baseline: usize,
}

impl Plan {
    /// The plan of a set that is being deleted, and takes these Applications along.
    pub fn to_delete(apps: Vec<Arc<Application>>) -> Self {
        let (permits, _) = judge(&apps, tandem_prune::Policy::OwnerDeleted, false);
        Self {
            delete: apps,
            permits,
            ..Self::default()
        }
    }

    /// Keeps a passing fault from costing objects. An Application may be surplus only because its
    /// project or its cluster is away just now, and its cascade would run as soon as that is back.
    /// Nor is one made in a project that is going.
    pub fn spare(
        &mut self,
        projects: &[Arc<Project>],
        clusters: Result<&[Arc<Registration>], &Problem>,
    ) {
        for app in mem::take(&mut self.create) {
            let project = projects
                .iter()
                .find(|project| project.name() == app.project());
            match project.map_or(Ok(()), |project| project.permits_joining(&app)) {
                Ok(()) => self.create.push(app),
                Err(problem) => {
                    self.problems.push(problem.on(app.id()));
                    self.is_short = true;
                    self.delete.clear();
                }
            }
        }
        for app in mem::take(&mut self.delete) {
            let project = app.project();
            let found =
                clusters.map(|list| cluster::find(list, &app.outline().destination, project));
            let wait = |code, cause: &str| {
                Problem::new(code, format!("it is not deleted yet: {cause}")).on(app.id())
            };
            let Some(harmless) = without_cascade(&app) else {
                self.delete.push(app);
                continue;
            };
            let remedy = "mend that, or remove its finalizer to leave its objects";
            match (found, projects.iter().find(|valid| valid.name() == project)) {
                (Err(problem), _) => self.problems.push(wait(problem.code, &problem.message)),
                (Ok(Err(cluster::Error::Unavailable(it))), _) => {
                    self.problems.push(wait(it.code, &it.message))
                }
                (Ok(Err(cluster::Error::NotRegistered(_))), _) => self.update.push(harmless),
                (_, None) => self.problems.push(wait(
                    code::INVALID_PROJECT,
                    &format!("its project is missing or invalid; {remedy}"),
                )),
                (Ok(Ok(cluster)), Some(project)) if !cluster.is_open_to(project) => {
                    let cause = format!(
                        "its project may not use the cluster {}; {remedy}",
                        cluster.name
                    );
                    self.problems
                        .push(wait(code::CLUSTER_NOT_PERMITTED, &cause));
                }
                _ => self.delete.push(app),
            }
        }
    }
}

/// Asks the deletion planner. Each Application looks after its own data when it goes.
fn judge(
    apps: &[Arc<Application>],
    policy: tandem_prune::Policy,
    is_approved: bool,
) -> (BTreeMap<ObjectId, Permit>, Option<Request>) {
    let world = World {
        objects: apps.iter().map(|app| (app.id(), Node::of(app))).collect(),
        ..World::default()
    };
    let entry = |node: &Node| Entry {
        approved: Vec::from_iter(is_approved.then(|| node.uid.clone())),
        ..Entry::of(node)
    };
    let verdicts = tandem_prune::plan(
        &Vec::from_iter(world.objects.values().map(entry)),
        &world,
        &policy,
    );
    let request = Request::of(&verdicts, &world);
    let permit = |(id, verdict)| {
        if let Verdict::Delete(permit) = verdict {
            Some((id, permit))
        } else {
            None
        }
    };
    (verdicts.into_iter().filter_map(permit).collect(), request)
}

/// An Application whose deletion waits for a rename or a move, without the finalizers that would
/// delete its objects or run its hooks. The Application that the set makes in its place adopts the
/// objects.
fn handed_over(set: &Set, wanted: &Application, live: &Application) -> Option<Object> {
    let is_waiting = match waiting_step(live) {
        Some(WaitStep::Rename) => true,
        // Whoever deletes one of the set's own by hand wants its objects made anew.
        Some(WaitStep::OtherSets) => !is_owned(live, &set.uid),
        _ => false,
    };
    if !is_waiting || !cascades(live) || live.project() != wanted.project() {
        return None;
    }
    let mut finalizers = live.finalizers();
    finalizers.retain(|name| !finalizers::is_ours(name));
    let mut app = live.object().clone();
    app.set_finalizers(finalizers);
    Some(app)
}

/// Whether the set with this UID controls an Application.
pub fn is_owned(app: &Object, uid: &str) -> bool {
    app.controller().is_some_and(|owner| owner.uid == uid)
}

/// The Application without the finalizer that takes its objects along, if it has that.
pub fn without_cascade(app: &Object) -> Option<Object> {
    if !cascades(app) {
        return None;
    }
    let mut finalizers = app.finalizers();
    finalizers.retain(|name| !name.starts_with(CASCADE));
    let mut app = app.clone();
    app.set_finalizers(finalizers);
    Some(app)
}

/// `live` is every Application in the set's namespace, and `before` the set's stored status.
pub fn plan(
    set: &Set,
    policy: Policy,
    wanted: &Generation,
    live: &[Arc<Application>],
    before: &Status,
) -> Plan {
    let mut plan = Plan::default();
    let mut unclaimed: BTreeMap<_, _> = live.iter().map(|app| (app.name(), app)).collect();
    let mut is_reviving = false;
    for app in &wanted.applications {
        match unclaimed.remove(app.name()) {
            None => plan
                .create
                .push(Application::new(owned(set, app.object().clone()))),
            // A rename may have been reverted. The Application of the other name keeps the objects
            // until this one is back.
            Some(live) if live.is_terminating() => {
                plan.update.extend(handed_over(set, app, live));
                is_reviving |= is_owned(live, &set.uid);
            }
            Some(live) => match may_have(set, policy, app, live) {
                Ok(()) if policy.updates() => match updated(set, app, live) {
                    Ok(new) if new == *live.object() => {}
                    Ok(new) => plan.update.push(new),
                    Err(cause) => {
                        let message = format!("spec.ignoreApplicationDifferences: {cause}");
                        plan.problems
                            .push(Problem::new(code::INVALID_IGNORE_RULE, message).on(live.id()));
                    }
                },
                Ok(()) => {}
                Err(cause) => plan
                    .problems
                    .push(Problem::new(code::APPLICATION_NAME_TAKEN, cause).on(live.id())),
            },
        }
    }
    let has = |name: &String| {
        unclaimed
            .get(name.as_str())
            .is_some_and(|app| is_owned(app, &set.uid))
    };
    plan.is_short = !plan.problems.is_empty() || !wanted.withheld.iter().all(has);
    if set.preserves && (policy.updates() || policy.deletes()) {
        let left = unclaimed.values().filter(|app| is_owned(app, &set.uid));
        plan.update
            .extend(left.filter_map(|app| without_cascade(app)));
    }
    let is_surplus =
        |app: &&Arc<Application>| is_owned(app, &set.uid) && !wanted.withheld.contains(app.name());
    let prune_candidates: Vec<_> = unclaimed
        .into_values()
        .filter(is_surplus)
        .cloned()
        .collect();
    let doomed: Vec<_> = prune_candidates
        .iter()
        .filter(|app| !app.is_terminating())
        .cloned()
        .collect();
    let present = live
        .iter()
        .filter(|app| is_owned(app, &set.uid) && !app.is_terminating())
        .count();
    // Applications that were created since do not count, or renaming them all would halve the
    // share.
    let is_settled = doomed.is_empty() || !policy.deletes();
    plan.baseline = if is_settled {
        present + plan.create.len()
    } else {
        before.baseline.unwrap_or(present).min(present)
    };
    if is_settled || wanted.is_incomplete || plan.is_short {
        return plan;
    }
    let names: Vec<String> = doomed.iter().map(|app| app.name().into()).collect();
    let batch = tandem_prune::Policy::Prune(Batch::ApplicationSet(plan.baseline));
    plan.deletion = match &before.deletion {
        Some(earlier)
            if earlier.approved && names.iter().all(|name| earlier.applications.contains(name)) =>
        {
            Some(Deletion {
                applications: names,
                ..earlier.clone()
            })
        }
        _ => judge(&doomed, batch, false)
            .1
            .map(|Request { id, .. }| Deletion {
                approved: [&id, "always"].contains(&&*set.approval),
                id,
                applications: names,
            }),
    };
    (plan.permits, _) = judge(
        &doomed,
        batch,
        plan.deletion
            .as_ref()
            .is_some_and(|deletion| deletion.approved),
    );
    if !is_reviving {
        plan.delete = next_to_go(set, prune_candidates);
        plan.delete.retain(|app| {
            plan.permits.contains_key(&app.id()) && (!set.preserves || !cascades(app))
        });
    }
    plan
}

/// Those of `apps` whose deletion may begin now. In reverse order a step waits until the later ones
/// are gone.
pub fn next_to_go(set: &Set, mut apps: Vec<Arc<Application>>) -> Vec<Arc<Application>> {
    if let Some(steps) = set.steps.as_ref().filter(|steps| steps.deletes_in_reverse) {
        let rank = |app: &Arc<Application>| steps.of(app).unwrap_or(usize::MAX);
        let last = apps.iter().map(rank).max();
        apps.retain(|app| Some(rank(app)) == last);
    }
    apps.retain(|app| !app.is_terminating());
    apps
}

/// A name in a tenant's file must not be enough to take over someone else's Application.
fn may_have(
    set: &Set,
    policy: Policy,
    wanted: &Application,
    live: &Application,
) -> Result<(), String> {
    let project = live.project();
    let holder = match (live.controller(), Owner::of(live)) {
        _ if is_owned(live, &set.uid) => return Ok(()),
        (Some(owner), _) => format!("{} {}", owner.kind, owner.name),
        (_, Some(owner)) => owner.to_string(),
        _ if project != wanted.project() => format!("the project {project}"),
        _ if !policy.updates() => {
            return Err(
                "it exists, and the set's policy forbids the update that would adopt it".into(),
            );
        }
        _ => return Ok(()),
    };
    Err(format!(
        "it exists and belongs to {holder}; have the set give another name, or delete it"
    ))
}

fn owned(set: &Set, mut app: Object) -> Object {
    if app.controller().is_none() {
        let owner = json!({
            "apiVersion": API_VERSION, "kind": KIND, "name": set.name, "uid": set.uid,
            "controller": true, "blockOwnerDeletion": true,
        });
        app.add_owner_reference(owner);
    }
    app
}

/// `live` with the generated spec, labels, annotations and finalizers, except where others have the
/// say.
fn updated(set: &Set, wanted: &Object, live: &Object) -> Result<Object, String> {
    let mut wanted = wanted.clone();
    let preserved = &set.spec.preserved_fields;
    let annotations = preserved
        .annotations
        .iter()
        .chain(&set.configured.preserved_annotations);
    for key in annotations.map(String::as_str).chain(KEPT_ANNOTATIONS) {
        live.annotation(key)
            .into_iter()
            .for_each(|value| wanted.set_annotation(key, value));
    }
    for key in preserved
        .labels
        .iter()
        .chain(&set.configured.preserved_labels)
    {
        live.label(key)
            .into_iter()
            .for_each(|value| wanted.set_label(key, value));
    }
    let asked = wanted.finalizers();
    let present = live.finalizers();
    let is_engines = |name: &str| KEPT_FINALIZERS.iter().any(|kept| name.starts_with(kept));
    let kept = present
        .iter()
        .filter(|name| asked.contains(name) || is_engines(name));
    let added = asked.iter().filter(|name| !present.contains(name));
    wanted.set_finalizers(kept.chain(added).cloned().collect());
    let mut spent = 0;
    for (_, pattern) in set
        .ignored
        .iter()
        .filter(|(name, _)| name.is_empty() || name == live.name())
    {
        pattern.keep(&live.0, &mut wanted.0, &mut spent)?;
    }
    let mut app = owned(set, live.clone());
    app.0["spec"] = wanted.0["spec"].take();
    for field in ["labels", "annotations", "finalizers"] {
        match wanted
            .metadata_mut()
            .remove(field)
            .filter(|value| *value != json!({}) && *value != json!([]))
        {
            Some(value) => app.metadata_mut().insert(field.into(), value),
            None => app.metadata_mut().remove(field),
        };
    }
    Ok(app)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use tenant_model::appproject::AppProject;

    use super::*;
    use crate::set::fixture::set;

    fn app(name: &str, patch: Value) -> Object {
        let mut app = json!({"metadata": {"name": name}, "spec": {"project": "shop", "source": {"path": name}}});
        json_patch::merge(&mut app, &patch);
        Object(app)
    }

    fn shared(app: Object) -> Arc<Application> {
        Arc::new(Application::new(app))
    }

    fn edit(app: &mut Arc<Application>, patch: Value) {
        let mut object = app.object().clone();
        json_patch::merge(&mut object.0, &patch);
        *app = shared(object);
    }

    fn wanted(names: &str) -> Generation {
        Generation {
            applications: names
                .split_whitespace()
                .map(|name| shared(app(name, json!({}))))
                .collect(),
            ..Generation::default()
        }
    }

    fn stored(set: &Set, names: &str) -> Vec<Arc<Application>> {
        let metadata = |name| json!({"metadata": {"uid": format!("uid-{name}")}});
        names
            .split_whitespace()
            .map(|name| shared(owned(set, app(name, metadata(name)))))
            .collect()
    }

    fn summary(plan: &Plan) -> String {
        let created = plan.create.iter().map(|app| format!("+{}", app.name()));
        let updated = plan.update.iter().map(|app| format!("~{}", app.name()));
        Vec::from_iter(
            created
                .chain(updated)
                .chain(plan.delete.iter().map(|app| format!("-{}", app.name()))),
        )
        .join(" ")
    }

    fn after(plan: Plan) -> Status {
        Status {
            baseline: Some(plan.baseline),
            deletion: plan.deletion,
            ..Status::default()
        }
    }

    #[test]
    fn the_policy_decides_what_is_done_besides_creating() {
        let set = set(json!({}));
        let mut live = stored(&set, "a b c");
        edit(
            &mut live[1],
            json!({"spec": {"source": {"path": "edited"}}}),
        );
        live.push(shared(app("strangers", json!({}))));
        for (policy, expected) in [
            (Policy::Sync, "+d ~b -c"),
            (Policy::CreateOnly, "+d"),
            (Policy::CreateUpdate, "+d ~b"),
            (Policy::CreateDelete, "+d -c"),
        ] {
            assert_eq!(
                summary(&plan(
                    &set,
                    policy,
                    &wanted("a b d"),
                    &live,
                    &Status::default()
                )),
                expected
            );
        }
    }

    #[test]
    fn an_incomplete_result_deletes_nothing_and_a_withheld_application_stays() {
        let set = set(json!({}));
        let made = |wanted| {
            summary(&plan(
                &set,
                Policy::Sync,
                &wanted,
                &stored(&set, "a b c d"),
                &Status::default(),
            ))
        };
        assert_eq!(
            made(Generation {
                is_incomplete: true,
                ..wanted("a b e")
            }),
            "+e"
        );
        assert_eq!(
            made(Generation {
                withheld: ["c".into()].into(),
                ..wanted("a b")
            }),
            "-d"
        );
    }

    #[test]
    fn nothing_is_deleted_while_a_new_name_cannot_be_had() {
        let set = set(json!({}));
        let mut live = stored(&set, "a b c");
        live.push(shared(app("taken", json!({"spec": {"project": "bank"}}))));
        for wanted in [
            Generation {
                withheld: ["c2".into()].into(),
                ..wanted("a b")
            },
            wanted("a b taken"),
        ] {
            assert_eq!(
                summary(&plan(
                    &set,
                    Policy::Sync,
                    &wanted,
                    &live,
                    &Status::default()
                )),
                ""
            );
        }
    }

    #[test]
    fn nothing_is_deleted_while_a_wanted_application_is_still_going() {
        let set = set(json!({}));
        let mut live = stored(&set, "a b c c2");
        edit(
            &mut live[2],
            json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
        );
        assert_eq!(
            summary(&plan(
                &set,
                Policy::Sync,
                &wanted("a b c"),
                &live,
                &Status::default()
            )),
            ""
        );
        live.remove(2);
        assert_eq!(
            summary(&plan(
                &set,
                Policy::Sync,
                &wanted("a b c"),
                &live,
                &Status::default()
            )),
            "+c -c2"
        );
    }

    #[test]
    fn no_cascade_is_left_waiting_for_a_project_or_cluster_to_come_back() {
        let projects = [("shop", "*"), ("mistyped", "https://elsewhere")].map(|(name, server)| {
            let spec = json!({"destinations": [{"server": server, "namespace": "*"}]});
            Arc::new(
                Project::parse(
                    &AppProject::new(Object(json!({"metadata": {"name": name}, "spec": spec}))),
                    "argocd",
                )
                .unwrap(),
            )
        });
        let twin = Object(json!({"stringData": {"name": "twice", "server": "https://twice"}}));
        let clusters = cluster::registered([&twin, &twin]);
        let unread = Problem::new(code::CLUSTER_CREDENTIALS, "cannot read the cluster Secrets");
        for (project, cluster, finalizers, expected) in [
            ("shop", "in-cluster", json!([CASCADE]), "-a"),
            ("shop", "away", json!([CASCADE]), "~a"),
            ("shop", "away", json!([]), "-a"),
            ("shop", "unread", json!([CASCADE]), ""),
            ("shop", "twice", json!([CASCADE]), ""),
            ("mistyped", "in-cluster", json!([CASCADE]), ""),
            ("invalid", "in-cluster", json!([CASCADE]), ""),
            ("invalid", "in-cluster", json!([]), "-a"),
        ] {
            let spec = json!({"project": project, "destination": {"name": cluster}});
            let app = app(
                "a",
                json!({"metadata": {"finalizers": finalizers}, "spec": spec}),
            );
            let mut plan = Plan {
                delete: vec![shared(app)],
                ..Plan::default()
            };
            plan.spare(
                &projects,
                if cluster == "unread" {
                    Err(&unread)
                } else {
                    Ok(&clusters)
                },
            );
            assert_eq!(plan.problems.len(), usize::from(expected.is_empty()));
            assert_eq!(summary(&plan), expected, "{project} on {cluster}");
            assert!(plan.update.iter().all(|app| app.finalizers().is_empty()));
        }
    }

    #[test]
    fn a_set_that_preserves_takes_the_cascade_off_before_it_deletes_unless_it_names_that_itself() {
        let way = format!("{CASCADE}/background");
        for (named, policy, expected) in [
            (json!([]), Policy::Sync, "~c"),
            (json!([]), Policy::CreateDelete, "~c"),
            (json!([]), Policy::CreateOnly, ""),
            (json!([way]), Policy::Sync, "-c"),
        ] {
            let template = json!({"metadata": {"finalizers": named}});
            let set = set(
                json!({"syncPolicy": {"preserveResourcesOnDeletion": true}, "template": template}),
            );
            let mut live = stored(&set, "a b c");
            edit(
                &mut live[2],
                json!({"metadata": {"finalizers": [way, KEPT_FINALIZERS[0]]}}),
            );
            let plan = plan(&set, policy, &wanted("a b"), &live, &Status::default());
            assert_eq!(summary(&plan), expected);
            assert!(
                plan.update
                    .iter()
                    .all(|app| app.finalizers() == [KEPT_FINALIZERS[0]])
            );
        }
    }

    #[test]
    fn renaming_everything_stays_held_until_that_very_deletion_is_approved() {
        let mut set = set(json!({}));
        let first = plan(
            &set,
            Policy::Sync,
            &wanted("x y"),
            &stored(&set, "a b"),
            &Status::default(),
        );
        assert_eq!(summary(&first), "+x +y");
        let status = after(first);
        let live = stored(&set, "a b x y");
        assert_eq!(
            summary(&plan(&set, Policy::Sync, &wanted("x y"), &live, &status)),
            ""
        );
        set.approval = status.deletion.clone().unwrap().id;
        assert_eq!(
            summary(&plan(&set, Policy::Sync, &wanted("x"), &live, &status)),
            ""
        );
        let approved = plan(&set, Policy::Sync, &wanted("x y"), &live, &status);
        assert_eq!(summary(&approved), "-a -b");
        let status = after(approved);
        assert_eq!(
            summary(&plan(
                &set,
                Policy::Sync,
                &wanted(""),
                &stored(&set, "b"),
                &status
            )),
            "-b"
        );
    }

    #[test]
    fn applications_count_towards_the_share_from_the_round_that_creates_them() {
        let set = set(json!({}));
        let status = after(plan(
            &set,
            Policy::Sync,
            &wanted("a b"),
            &[],
            &Status::default(),
        ));
        assert_eq!(
            summary(&plan(
                &set,
                Policy::Sync,
                &wanted("a"),
                &stored(&set, "a b"),
                &status
            )),
            "-b"
        );
    }

    #[test]
    fn in_reverse_order_a_step_waits_until_the_later_ones_are_gone() {
        let step =
            |env| json!({"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}]});
        let steps = json!({"steps": [step("dev"), step("prod")]});
        let set = set(
            json!({"strategy": {"type": "RollingSync", "deletionOrder": "Reverse", "rollingSync": steps}}),
        );
        let of = |env: &str, going: Value| {
            shared(app(
                env,
                json!({"metadata": {"labels": {"env": env}, "deletionTimestamp": going}}),
            ))
        };
        let next = |apps| {
            Vec::from_iter(
                next_to_go(&set, apps)
                    .iter()
                    .map(|app| app.name().to_owned()),
            )
        };
        assert_eq!(
            next(vec![of("dev", Value::Null), of("prod", Value::Null)]),
            ["prod"]
        );
        assert!(
            next(vec![
                of("dev", Value::Null),
                of("prod", "2026-01-01T00:00:00Z".into())
            ])
            .is_empty()
        );
    }

    #[test]
    fn only_an_ownerless_application_of_the_same_project_is_adopted() {
        let set = set(json!({}));
        let others = json!([{"kind": "ApplicationSet", "name": "other", "uid": "set-2", "controller": true}]);
        let mut roots = app("a", json!({}));
        Owner::Root("root-sync".into()).set_ownership_markers(&mut roots, "");
        for (live, expected) in [
            (
                app("a", json!({"metadata": {"ownerReferences": others}})),
                "belongs to ApplicationSet other",
            ),
            (
                app("a", json!({"spec": {"project": "bank"}})),
                "belongs to the project bank",
            ),
            (roots, "belongs to RootSync root-sync"),
        ] {
            let plan = plan(
                &set,
                Policy::Sync,
                &wanted("a"),
                &[shared(live)],
                &Status::default(),
            );
            assert!(
                summary(&plan).is_empty() && plan.problems[0].message.contains(expected),
                "{:?}",
                plan.problems
            );
        }
        let plan = plan(
            &set,
            Policy::Sync,
            &wanted("a"),
            &[shared(app("a", json!({})))],
            &Status::default(),
        );
        assert!(is_owned(&plan.update[0], &set.uid));
    }

    #[test]
    fn a_jq_expression_keeps_its_fields_and_one_that_fails_leaves_the_application_as_it_is() {
        let sources = |revision| json!({"spec": {"sources": [{"ref": "a", "tag": revision}, {"tag": revision}]}});
        let planned = |expression: &str| {
            let set =
                set(json!({"ignoreApplicationDifferences": [{"jqPathExpressions": [expression]}]}));
            let wanted = Generation {
                applications: vec![shared(app("a", sources("git")))],
                ..Generation::default()
            };
            plan(
                &set,
                Policy::Sync,
                &wanted,
                &[shared(owned(&set, app("a", sources("edited"))))],
                &Status::default(),
            )
        };
        let kept = planned(r#".spec.sources[] | select(has("ref") | not) | .tag"#);
        assert_eq!(
            kept.update[0].0["spec"]["sources"],
            json!([{"ref": "a", "tag": "git"}, {"tag": "edited"}])
        );
        let failed = planned(".spec.sources[] | repeat(.)");
        assert!(failed.update.is_empty() && failed.problems[0].message.contains("too many steps"));
    }

    #[test]
    fn nothing_is_made_in_a_project_that_is_being_deleted() {
        let metadata = json!({"name": "shop", "deletionTimestamp": "2026-01-01T00:00:00Z"});
        let project = Project::parse(
            &AppProject::new(Object(json!({"metadata": metadata, "spec": {}}))),
            "argocd",
        )
        .unwrap();
        let set = set(json!({}));
        let projects = [Arc::new(project)];
        for (names, expected, problems) in [("a b", "-c", 0), ("a b renamed", "", 1)] {
            let mut plan = plan(
                &set,
                Policy::Sync,
                &wanted(names),
                &stored(&set, "a b c"),
                &Status::default(),
            );
            plan.spare(&projects, Ok(&[]));
            assert_eq!(
                (&*summary(&plan), plan.problems.len()),
                (expected, problems)
            );
        }
    }

    #[test]
    fn an_update_keeps_what_others_have_the_say_on() {
        let ignored = json!([{"jsonPointers": ["/spec/syncPolicy"]}, {"name": "b", "jsonPointers": ["/spec/source"]}]);
        let set = set(
            json!({"preservedFields": {"labels": ["kept"]}, "ignoreApplicationDifferences": ignored}),
        );
        let metadata = json!({
            "labels": {"kept": "1", "stray": "1"},
            "annotations": {REFRESH: "hard", "stray": "1"},
            "finalizers": ["example.com/stray", KEPT_FINALIZERS[0]],
        });
        let live = app(
            "a",
            json!({"metadata": metadata, "spec": {"source": {"path": "edited"}}, "operation": {}}),
        );
        let new = updated(
            &set,
            &app("a", json!({"spec": {"syncPolicy": {"automated": {}}}})),
            &live,
        )
        .unwrap();
        let metadata = json!({"labels": {"kept": "1"}, "annotations": {REFRESH: "hard"}, "finalizers": [KEPT_FINALIZERS[0]]});
        assert_eq!(
            new.0,
            owned(
                &set,
                app("a", json!({"metadata": metadata, "operation": {}}))
            )
            .0
        );
    }
}
