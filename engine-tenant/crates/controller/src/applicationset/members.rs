//! Looks up what a rollout must know of each Application: its revisions, and its project's windows.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tenant_appset::{
    Set, World,
    generate::Generation,
    plan::{self, Plan},
    rollout::{Aim, Member, NoTarget},
};
use tenant_model::{
    application::Application,
    cluster::Error::{NotRegistered, Unavailable},
};
use tenant_state::{scope, scope::Scope, source};

use crate::context::Context;

/// The revisions of each project's distinct sources, so that all who follow one branch aim at one
/// commit.
type Resolved = HashMap<Value, Result<Vec<String>, NoTarget>>;

/// The rollout's members by name, and the next time at which a window opens or closes.
pub async fn gather(
    context: &Context,
    set: &Set,
    world: &World,
    generation: &Generation,
    plan: &Plan,
    live: &[Arc<Application>],
) -> (Vec<Member>, Option<Timestamp>) {
    let owned = live.iter().filter(|app| plan::is_owned(app, &set.uid));
    let mut owned: BTreeMap<_, _> = owned.map(|app| (app.name(), app)).collect();
    let created = plan.create.iter().map(|app| app.name());
    let changing: BTreeSet<_> = created
        .chain(plan.update.iter().map(Object::name))
        .collect();
    let blocked = |app: Arc<Application>, why: NoTarget| Member {
        app,
        target: Err(why),
        closed: None,
    };
    let mut members = Vec::new();
    let mut edges = Vec::new();
    let mut resolved = Resolved::new();
    for wanted in &generation.applications {
        members.push(match owned.remove(wanted.name()) {
            _ if changing.contains(wanted.name()) => blocked(wanted.clone(), NoTarget::NotWritten),
            None => blocked(wanted.clone(), NoTarget::NameTaken),
            Some(app) if app.is_terminating() => blocked(app.clone(), NoTarget::Terminating),
            Some(app) => {
                match Scope::of(app, &context.store, &context.clusters, &context.namespace) {
                    Err(scope::Error::Invalid(problems)) => {
                        blocked(app.clone(), NoTarget::Unresolved(problems))
                    }
                    Err(scope::Error::Cluster(NotRegistered(why) | Unavailable(why))) => {
                        blocked(app.clone(), NoTarget::Cluster(why))
                    }
                    Ok(scope) => {
                        let gate =
                            scope
                                .project
                                .gate(app.name(), scope.place(), false, Timestamp::now());
                        edges.extend(gate.next_edge);
                        let revisions = revisions(&scope, world, &mut resolved).await;
                        let target = revisions
                            .map(|revisions| Aim::new(app, scope.settings.spec, revisions));
                        Member {
                            app: app.clone(),
                            target,
                            closed: gate.closed.map(|why| why.to_string()),
                        }
                    }
                }
            }
        });
    }
    // These may lack a change that later steps have, so those must not take them for proof that it
    // works.
    let left = owned
        .into_values()
        .filter(|app| generation.is_incomplete || generation.withheld.contains(app.name()));
    members.extend(left.map(|app| blocked(app.clone(), NoTarget::NotGenerated)));
    members.sort_by(|a, b| a.app.name().cmp(b.app.name()));
    (members, edges.into_iter().min())
}

async fn revisions(
    scope: &Scope,
    world: &World,
    resolved: &mut Resolved,
) -> Result<Vec<String>, NoTarget> {
    let from = &scope.settings.spec.from;
    let followed = from.list().iter().map(|source| {
        ["repoURL", "targetRevision", "chart", "tagPrefix"].map(|key| source.get(key))
    });
    let key = json!([scope.project.name(), Vec::from_iter(followed)]);
    if let Some(known) = resolved.get(&key) {
        return known.clone();
    }
    let parsed = source::parse(from, &scope.project).map_err(NoTarget::Unresolved)?;
    let found = world
        .reader
        .resolve(&parsed, &scope.project, &[], world.max_age())
        .await;
    let found = found
        .map(|found| found.revisions())
        .map_err(NoTarget::Unresolved);
    resolved.entry(key).or_insert(found).clone()
}
