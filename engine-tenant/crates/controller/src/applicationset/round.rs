//! One set's worker. Each round starts from the present state and does what is due.
//!
//! Polls are timed by [`tandem_sync::poll`], with this policy: the generators set the period, and a
//! rollout fetches anew before it acts.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_manifest::{Object, Problem, ownership::CASCADE};
use tandem_sync::poll::PollTimer;
use tenant_appset::{
    Generation, Set, World, generate,
    plan::{self, Plan},
    rollout::{self, Decision, Halt},
};
use tenant_model::{
    application::{
        self, Application,
        finalizers::cascades,
        status::{WaitStep, now},
    },
    applicationset::{ApplicationSet, FINALIZER, REFRESH, status::Status},
    metadata::Metadata,
    rules::rename::waiting_step,
};
use tenant_state::informer::Informer;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    Args, SetKey, members,
    report::{Alarms, Findings},
    writes::{ApplicationPatch, Writes},
};
use crate::context::Context;

/// The least time between rounds, in which changes gather.
const BREATH: Duration = Duration::from_millis(50);
/// How soon an Application is asked again to look at the same target.
const REFRESH_PAUSE: Duration = Duration::from_secs(15);

/// How often a set reads its repositories while a deletion waits to hear whether it calls for that
/// name.
const MOVE_POLL: Duration = Duration::from_secs(4);

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub struct Worker {
    context: Context,
    args: Args,
    writes: Writes,
    /// Repositories are known as of its cutoff.
    polls: PollTimer,
    /// The last generation, with the set's UID and spec and the world that gave it.
    generated: Option<(Value, World, Arc<Generation>)>,
    /// The target that each Application was last asked to look at, and when.
    refreshed: HashMap<String, (String, Instant)>,
    /// How long until the next round if nothing happens.
    rest: Duration,
}

impl Worker {
    pub fn new(context: Context, args: Args) -> Self {
        let writes = Writes::new(context.hub.clone());
        let rest = context.poll;
        Self {
            context,
            args,
            writes,
            polls: PollTimer::new(Instant::now()),
            generated: None,
            refreshed: HashMap::new(),
            rest,
        }
    }

    /// Returns when the set is gone.
    pub async fn run(
        mut self,
        sets: Informer<ApplicationSet>,
        SetKey { namespace, name }: SetKey,
        bell: Arc<Notify>,
    ) {
        let alarms = Alarms::new(&self.context.metrics, &namespace, &name);
        while let Some(object) = sets.get(&namespace, &name) {
            alarms.show(&object);
            let started = Instant::now();
            self.rest = self.context.poll;
            let unreadable = self
                .context
                .store
                .is_current(&namespace)
                .await
                .and_then(Result::err);
            let mut live = self.context.store.applications();
            live.retain(|app| app.namespace() == namespace);
            let is_watched = sets.ready().await.is_ok();
            if is_watched {
                self.writes.forget_observed(&object, &live);
            }
            if !is_watched || self.writes.has_unobserved() {
                self.look_within(Duration::from_secs(1));
            } else {
                Box::pin(self.round(&object, &live, unreadable.map(|error| error.problem()))).await;
            }
            // A large set rests in proportion, so that a busy namespace cannot make it take a whole
            // core.
            sleep(started.elapsed().clamp(BREATH, 20 * BREATH)).await;
            timeout(self.rest, bell.notified()).await.ok();
        }
    }

    fn look_within(&mut self, time: Duration) {
        self.rest = self.rest.min(time);
    }

    fn look_at(&mut self, time: Option<Timestamp>) {
        if let Some(time) = time {
            self.look_within(
                time.duration_since(Timestamp::now())
                    .try_into()
                    .unwrap_or_default(),
            );
        }
    }

    async fn round(
        &mut self,
        object: &ApplicationSet,
        live: &[Arc<Application>],
        unreadable: Option<Problem>,
    ) {
        let before = object.status();
        let configuration = self.context.store.configuration();
        let unreadable = unreadable
            .or_else(|| configuration.hold_on_sets(object.namespace(), &self.context.namespace));
        let set =
            Set::parse(object, &self.context.namespace).map(|set| set.under(&configuration.sets));
        let policy = self
            .args
            .policy(&configuration.sets, object.outline().policy);
        let owned: Vec<_> = live
            .iter()
            .filter(|app| plan::is_owned(app, object.uid()))
            .cloned()
            .collect();
        let mut findings = Findings::default();
        let mut finalizers = object.finalizers();
        match (&set, unreadable) {
            (_, Some(problem)) => findings.failed.push(problem),
            (set, None) if object.is_terminating() => {
                let is_ours = |name: &String| name == FINALIZER || name == CASCADE;
                if finalizers.iter().any(is_ours)
                    && self
                        .wind_up(object, set.as_ref().ok(), policy.deletes(), &owned)
                        .await
                {
                    finalizers.retain(|name| !is_ours(name));
                }
            }
            (Err(problems), None) => findings.invalid = problems.clone(),
            (Ok(set), None) => {
                // Applications need their project while they delete their objects, and it may go as
                // soon as the set has.
                let needed = !policy.deletes()
                    || !set.spec.sync_policy.preserve_resources_on_deletion
                    || (set.preserves && owned.iter().any(|app| cascades(app)))
                    || set
                        .steps
                        .as_ref()
                        .is_some_and(|steps| steps.deletes_in_reverse);
                if needed != finalizers.contains(&FINALIZER.into()) {
                    finalizers.retain(|name| name != FINALIZER);
                    finalizers.extend(needed.then(|| FINALIZER.into()));
                }
                self.reconcile(object, set, live, before, &mut findings)
                    .await;
            }
        }
        findings.failed.extend(self.writes.take_problems());
        let mut stored = Some(object.object().clone());
        if !object.is_terminating() || !findings.failed.is_empty() {
            let status = findings.status(object, &owned, before, now());
            stored = self.writes.status(object, &status).await;
            stored.iter().for_each(|_| {
                super::report::announce(&self.context.events, object, before, &status)
            });
        }
        if let Some(stored) = stored {
            self.tidy(&stored, finalizers).await;
        }
        let has_failed = !findings.failed.is_empty() || !self.writes.take_problems().is_empty();
        if has_failed {
            self.polls.record_failure();
            self.look_within(self.polls.retry_delay(FIRST_RETRY, LONGEST_RETRY));
        } else {
            self.polls.reset_backoff();
        }
    }

    async fn reconcile(
        &mut self,
        object: &ApplicationSet,
        set: &Set,
        live: &[Arc<Application>],
        before: &Status,
        findings: &mut Findings,
    ) {
        let poll = set
            .generators
            .iter()
            .filter_map(|(generator, _)| generator.poll_seconds())
            .min();
        let mut poll = poll.map_or(self.context.poll, |seconds| {
            Duration::from_secs(seconds.into())
        });
        // The commit that deletes another set's Application may have moved it to this one.
        if live.iter().any(|app| {
            waiting_step(app) == Some(&WaitStep::OtherSets) && !plan::is_owned(app, &set.uid)
        }) {
            poll = poll.min(MOVE_POLL);
        }
        self.polls.schedule_after_cutoff(poll);
        if object.annotation(REFRESH).is_some() {
            self.polls.request_since(Instant::now());
        }
        let mut is_fresh = self.polls.begin_if_due().is_some();
        let policy = self
            .args
            .policy(&set.configured, set.spec.sync_policy.applications_sync);
        let (generation, plan, decision) = loop {
            let world = world(&self.context, self.polls.cutoff());
            let generation = self.generation(object, set, &world).await;
            let mut plan = plan::plan(set, policy, &generation, live, before);
            plan.spare(&world.projects, world.clusters.as_deref());
            let decision = self
                .decide(set, &world, (&generation, &plan), live, before)
                .await;
            // A push that only some Applications have noticed must not let a later step overtake an
            // earlier one. And one that differs from its target may be ahead of it, if another
            // replica fetches for it.
            let acts = |it: &Decision| {
                !it.sync.is_empty() || it.refresh.iter().any(|(app, to)| self.must_ask(app, to))
            };
            if is_fresh || !decision.as_ref().is_some_and(acts) {
                break (generation, plan, decision);
            }
            self.polls.begin_now();
            is_fresh = true;
        };
        self.look_within(poll.saturating_sub(self.polls.cutoff().elapsed()));
        if generation.has_failed() {
            self.look_within(REFRESH_PAUSE);
        }
        self.writes.carry_out(&plan).await;
        if let Some(decision) = &decision {
            self.roll(decision).await;
        }
        findings.notices = set.notices();
        findings.generated = Some((generation, plan, decision));
    }

    /// Generates again only if something that the last generation read has changed.
    async fn generation(
        &mut self,
        object: &ApplicationSet,
        set: &Set,
        world: &World,
    ) -> Arc<Generation> {
        let key = json!([object.uid(), object.raw_spec()]);
        if let Some((old_key, old, generation)) = &self.generated
            && (old_key, &old.clusters) == (&key, &world.clusters)
            && old
                .projects
                .iter()
                .map(Arc::as_ptr)
                .eq(world.projects.iter().map(Arc::as_ptr))
            && (!generation.has_failed() || old.since == world.since)
            && world.confirms(set, generation).await
        {
            return generation.clone();
        }
        let generation = Arc::new(generate(set, world).await);
        self.generated = Some((key, world.clone(), generation.clone()));
        generation
    }

    async fn decide(
        &mut self,
        set: &Set,
        world: &World,
        (generation, plan): (&Generation, &Plan),
        live: &[Arc<Application>],
        before: &Status,
    ) -> Option<Decision> {
        let steps = set.steps.as_ref()?;
        let (members, next_edge) =
            members::gather(&self.context, set, world, generation, plan, live).await;
        let exists = |name: &str| {
            live.iter()
                .any(|app| app.name() == name && plan::is_owned(app, &set.uid))
        };
        let halt = if generation.has_failed() {
            Some(Halt::GeneratorFailed)
        } else {
            generation.gap(exists).map(Halt::MissingApplication)
        };
        let decision = rollout::decide(set, steps, &members, halt, before, now());
        self.look_at(decision.rollout.step.and(next_edge));
        self.look_at(decision.next);
        Some(decision)
    }

    /// Whether to have an Application compared at a target. One that has never been compared, or
    /// whose spec has just changed, is about to look by itself.
    fn must_ask(&self, app: &Application, target: &str) -> bool {
        let compared = &app.status().sync.compared_to.from;
        let is_behind = app
            .spec()
            .is_ok_and(|spec| !spec.from.sources.is_empty() || compared.source == spec.from.source);
        let asked = self.refreshed.get(app.name());
        let is_asked =
            asked.is_some_and(|(asked, time)| asked == target && time.elapsed() < REFRESH_PAUSE);
        is_behind && !is_asked && app.annotation(application::REFRESH).is_none()
    }

    async fn roll(&mut self, decision: &Decision) {
        self.refreshed
            .retain(|_, (_, asked)| asked.elapsed() < REFRESH_PAUSE);
        let mut patches: Vec<_> = decision
            .sync
            .iter()
            .map(|(app, operation)| (app, ApplicationPatch::Operation(operation)))
            .collect();
        for (app, target) in &decision.refresh {
            self.look_within(REFRESH_PAUSE);
            if self.must_ask(app, target) {
                self.refreshed
                    .insert(app.name().into(), (target.clone(), Instant::now()));
                patches.push((
                    app,
                    ApplicationPatch::Merge(
                        json!({"metadata": {"annotations": {application::REFRESH: "normal"}}}),
                    ),
                ));
            }
        }
        for app in self.writes.patch_applications(patches).await {
            self.refreshed.remove(&app);
        }
    }

    /// Deletes the Applications of a set that is going, or lets go of them. Tells whether that is
    /// done.
    async fn wind_up(
        &mut self,
        object: &ApplicationSet,
        set: Option<&Set>,
        deletes: bool,
        owned: &[Arc<Application>],
    ) -> bool {
        // Whoever deletes a set with --cascade=orphan wants its Applications kept, and Kubernetes
        // sees to that.
        if object.has_finalizer("orphan") {
            return false;
        }
        let cascading = owned
            .iter()
            .filter(|_| deletes && object.outline().preserves);
        let update: Vec<_> = cascading
            .filter_map(|app| plan::without_cascade(app))
            .collect();
        if !update.is_empty() {
            self.writes
                .carry_out(&Plan {
                    update,
                    ..Plan::default()
                })
                .await;
        } else if deletes {
            let delete = set.map_or(owned.to_vec(), |set| plan::next_to_go(set, owned.to_vec()));
            let plan = Plan::to_delete(
                delete
                    .into_iter()
                    .filter(|app| !app.is_terminating())
                    .collect(),
            );
            self.writes.carry_out(&plan).await;
        } else {
            let mut patches = Vec::new();
            for app in owned {
                let others = app.owner_references_except(object.uid());
                let patch = json!({"metadata": {"ownerReferences": others}});
                patches.push((app, ApplicationPatch::Merge(patch)));
            }
            self.writes.patch_applications(patches).await;
        }
        owned.is_empty()
    }

    /// Sets the finalizers, and answers the refresh annotation.
    async fn tidy(&mut self, stored: &Object, finalizers: Vec<String>) {
        let was_asked = stored.annotation(REFRESH).is_some();
        if was_asked || finalizers != stored.finalizers() {
            self.writes
                .patch_set(
                    stored,
                    json!({"metadata": {"finalizers": finalizers, "annotations": {REFRESH: null}}}),
                )
                .await;
        }
        // Whoever asked again during this round found the annotation set already, and so left no
        // trace.
        if was_asked {
            self.polls.begin_now();
        }
    }
}

/// The world as a running engine knows it.
fn world(context: &Context, since: Instant) -> World {
    World {
        engine_namespace: context.namespace.clone(),
        reader: context
            .delivery
            .reader
            .clone()
            .for_generators(&context.store.configuration().sets),
        clusters: context.clusters.list(),
        projects: context.store.valid_projects(),
        is_preview: false,
        since,
    }
}
