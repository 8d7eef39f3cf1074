//! Looks up what a rollout must know of each Application: its revisions, and its project's windows.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tenant_appset::{
    GeneratorContext, plan,
    rollout::{NoTarget, RolloutMember, RolloutTarget},
};
use tenant_model::{
    application::Application,
    cluster::Error::{NotRegistered, Unavailable},
};
use tenant_state::{
    scope::{self, AppScope},
    source,
};

use super::rollout::Inputs;
use crate::context::Context;

/// The rollout's members by name, and the next time at which a window opens or closes.
pub async fn gather(inputs: Inputs<'_>) -> (Vec<RolloutMember>, Option<Timestamp>) {
    let Inputs {
        set,
        generation,
        plan,
        apps,
        ..
    } = inputs;
    let owned = apps.iter().filter(|app| plan::is_owned(app, &set.uid));
    let mut owned: BTreeMap<_, _> = owned.map(|app| (app.name(), app)).collect();
    let created = plan.create.iter().map(|app| app.name());
    let changing: BTreeSet<_> = created
        .chain(plan.update.iter().map(Object::name))
        .collect();
    let mut resolver = Resolver {
        context: inputs.context,
        world: inputs.world,
        revisions: HashMap::new(),
        window_edges: Vec::new(),
    };
    let mut members = Vec::new();
    for wanted in &generation.applications {
        members.push(match owned.remove(wanted.name()) {
            _ if changing.contains(wanted.name()) => without_target(wanted, NoTarget::NotWritten),
            None => without_target(wanted, NoTarget::NameTaken),
            Some(app) if app.is_terminating() => without_target(app, NoTarget::Terminating),
            Some(app) => resolver.resolve_member(app).await,
        });
    }
    // These may lack a change that later steps have, so those must not take them for proof that it
    // works.
    for app in owned.into_values() {
        if generation.is_incomplete || generation.withheld.contains(app.name()) {
            members.push(without_target(app, NoTarget::NotGenerated));
        }
    }
    members.sort_by(|a, b| a.app.name().cmp(b.app.name()));
    (members, resolver.window_edges.into_iter().min())
}

fn without_target(app: &Arc<Application>, why: NoTarget) -> RolloutMember {
    RolloutMember {
        app: app.clone(),
        target: Err(why),
        closed_window: None,
    }
}

struct Resolver<'a> {
    context: &'a Context,
    world: &'a GeneratorContext,
    /// By project and sources, so that all members that follow one branch get one commit.
    revisions: HashMap<Value, Result<Vec<String>, NoTarget>>,
    window_edges: Vec<Timestamp>,
}

impl Resolver<'_> {
    async fn resolve_member(&mut self, app: &Arc<Application>) -> RolloutMember {
        let context = self.context;
        let scope = match AppScope::of(app, &context.store, &context.clusters, &context.namespace) {
            Ok(scope) => scope,
            Err(scope::Error::Invalid(problems)) => {
                return without_target(app, NoTarget::Unresolved(problems));
            }
            Err(scope::Error::Cluster(NotRegistered(why) | Unavailable(why))) => {
                return without_target(app, NoTarget::Cluster(why));
            }
        };
        let gate = scope.project.check_sync_windows(
            app.name(),
            scope.destination(),
            false,
            Timestamp::now(),
        );
        self.window_edges.extend(gate.next_change);
        let revisions = self.resolve_revisions(&scope).await;
        RolloutMember {
            app: app.clone(),
            target: revisions
                .map(|revisions| RolloutTarget::new(app, scope.settings.spec, revisions)),
            closed_window: gate.closed.map(|why| why.to_string()),
        }
    }

    async fn resolve_revisions(&mut self, scope: &AppScope) -> Result<Vec<String>, NoTarget> {
        let from = &scope.settings.spec.from;
        let followed = from.list().iter().map(|source| {
            ["repoURL", "targetRevision", "chart", "tagPrefix"].map(|key| source.get(key))
        });
        let key = json!([scope.project.name(), Vec::from_iter(followed)]);
        if let Some(known) = self.revisions.get(&key) {
            return known.clone();
        }
        let sources = source::parse(from, &scope.project).map_err(NoTarget::Unresolved)?;
        let reader = &self.world.reader;
        let revisions = match reader
            .resolve(&sources, &scope.project, &[], self.world.max_age())
            .await
        {
            Ok(resolved) => Ok(resolved.revisions()),
            Err(problems) => Err(NoTarget::Unresolved(problems)),
        };
        self.revisions.insert(key, revisions.clone());
        revisions
    }
}
