//! One set's worker. Each reconcile starts from the current state and does what is due.
//!
//! Polls are timed by [`tandem_sync::poll`], with this policy: the generators set the period, and a
//! rollout fetches anew before it acts.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tandem_audit::{Resource, Trail};
use tandem_manifest::{Object, Problem};
use tandem_sync::poll::PollTimer;
use tenant_appset::{GeneratorContext, Set, plan};
use tenant_model::{
    application::{
        Application,
        status::{WaitStep, now},
    },
    applicationset::{ApplicationSet, REFRESH},
    metadata::Metadata,
    rules::rename::waiting_step,
};
use tenant_state::informer::Informer;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    Args, SetKey,
    alerts::{self, AlertMetrics},
    audit, finalize,
    generation::GenerationCache,
    rollout::{self, REFRESH_RETRY, RefreshRequests},
    status::{Findings, Generated},
    writes::Writes,
};
use crate::context::Context;

/// The least time between reconciles, in which changes gather.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// The pause lasts as long as the reconcile did, up to this, so that a busy namespace cannot make a
/// large set take a whole core.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How soon to check again whether the watches have caught up.
const WATCH_RETRY: Duration = Duration::from_secs(1);
const GENERATOR_RETRY: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// How often a set reads its repositories while another set's Application waits to learn whether it
/// has moved to this one.
const MOVE_POLL: Duration = Duration::from_secs(4);

pub struct Worker {
    context: Context,
    args: Args,
    writes: Writes,
    /// Repositories are known as of its cutoff.
    polls: PollTimer,
    generations: GenerationCache,
    refreshes: RefreshRequests,
    /// How long until the next reconcile if nothing changes.
    requeue_delay: Duration,
}

impl Worker {
    pub fn new(context: Context, args: Args) -> Self {
        Self {
            writes: Writes::new(context.hub.clone(), context.audit.clone()),
            polls: PollTimer::new(Instant::now()),
            generations: GenerationCache::default(),
            refreshes: RefreshRequests::default(),
            requeue_delay: context.poll,
            context,
            args,
        }
    }

    /// Returns when the set is gone.
    pub async fn run(mut self, sets: Informer<ApplicationSet>, key: SetKey, wake: Arc<Notify>) {
        let metrics = AlertMetrics::new(&self.context.metrics, &key);
        let mut trail = Trail::new(&self.context.audit, Resource::default());
        while let Some(object) = sets.get(&key.namespace, &key.name) {
            metrics.show(&object);
            trail.set_resource(Resource::of(&object, object.project()));
            audit::observe_pause(&trail, &object);
            let started = Instant::now();
            self.requeue_delay = self.context.poll;
            let store = &self.context.store;
            let watch_error = store
                .namespace_ready(&key.namespace)
                .await
                .and_then(Result::err);
            let mut apps = store.applications();
            apps.retain(|app| app.namespace() == key.namespace);
            let is_watched = sets.ready().await.is_ok();
            if is_watched {
                self.writes.forget_observed(&object, &apps);
            }
            if !is_watched || self.writes.has_unobserved() {
                self.requeue_within(WATCH_RETRY);
            } else {
                let watch_problem = watch_error.map(|error| error.problem());
                Box::pin(self.reconcile(&object, &apps, watch_problem, &trail)).await;
            }
            sleep(started.elapsed().clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            timeout(self.requeue_delay, wake.notified()).await.ok();
        }
    }

    fn requeue_within(&mut self, delay: Duration) {
        self.requeue_delay = self.requeue_delay.min(delay);
    }

    fn requeue_at(&mut self, time: Timestamp) {
        let delay = time.duration_since(Timestamp::now());
        self.requeue_within(delay.try_into().unwrap_or_default());
    }

    /// `apps` are all Applications in the set's namespace, and `watch_problem` is why they may be
    /// outdated.
    async fn reconcile(
        &mut self,
        object: &ApplicationSet,
        apps: &[Arc<Application>],
        watch_problem: Option<Problem>,
        trail: &Trail,
    ) {
        let engine_namespace = &self.context.namespace;
        let configuration = self.context.store.configuration();
        let blocker = watch_problem
            .or_else(|| configuration.set_pause_reason(object.namespace(), engine_namespace));
        let set = Set::parse(object, engine_namespace)
            .map(|set| set.with_engine_settings(&configuration.sets));
        let policy = self
            .args
            .policy(&configuration.sets, object.outline().policy);
        let mut owned = apps.to_vec();
        owned.retain(|app| plan::is_owned(app, object.uid()));
        let mut findings = Findings::default();
        let mut finalizers = object.finalizers();
        match (set, blocker) {
            (_, Some(problem)) => findings.failed.push(problem),
            (set, None) if object.is_terminating() => {
                let set = set.as_ref().ok();
                if finalizers.iter().any(|name| finalize::is_ours(name))
                    && finalize::advance(&mut self.writes, object, set, policy, &owned).await
                {
                    finalizers.retain(|name| !finalize::is_ours(name));
                }
            }
            (Err(problems), None) => findings.invalid = problems,
            (Ok(set), None) => {
                finalize::update_finalizer(&mut finalizers, &set, policy, &owned);
                findings.generated = Some(self.converge(object, &set, apps, trail).await);
                findings.notices = set.notices();
            }
        }
        findings.failed.extend(self.writes.take_problems());
        if let Some(stored) = self.write_status(object, &owned, &findings).await {
            self.write_metadata(&stored, finalizers).await;
        }
        if findings.failed.is_empty() && self.writes.take_problems().is_empty() {
            self.polls.reset_backoff();
        } else {
            self.polls.record_failure();
            self.requeue_within(self.polls.retry_delay(FIRST_RETRY, LONGEST_RETRY));
        }
    }

    /// Creates, updates and deletes Applications, and advances the rollout.
    async fn converge(
        &mut self,
        object: &ApplicationSet,
        set: &Set,
        apps: &[Arc<Application>],
        trail: &Trail,
    ) -> Generated {
        let period = self.poll_period(set, apps);
        self.polls.schedule_after_cutoff(period);
        if object.annotation(REFRESH).is_some() {
            self.polls.request_since(Instant::now());
        }
        let is_fresh = self.polls.begin_if_due().is_some();
        let mut generated = self.generate_and_plan(object, set, apps).await;
        // A push that only some Applications have noticed must not let a later step overtake an
        // earlier one. And one that differs from its target may be ahead of it, if another replica
        // fetches for it.
        let decision = generated.decision.as_ref();
        if !is_fresh
            && decision.is_some_and(|decision| rollout::would_write(decision, &self.refreshes))
        {
            self.polls.begin_now();
            generated = self.generate_and_plan(object, set, apps).await;
        }
        self.requeue_within(period.saturating_sub(self.polls.cutoff().elapsed()));
        if generated.generation.has_failed() {
            self.requeue_within(GENERATOR_RETRY);
        }
        let deletion = generated.plan.deletion.as_ref();
        // A failed generator plans no deletion, and a hold outlasts that.
        if deletion.is_some() || !generated.generation.has_failed() {
            audit::observe_deletion(trail, object, deletion);
            trail.stored().await;
        }
        self.writes.carry_out(&generated.plan).await;
        if let Some(decision) = &generated.decision {
            if !decision.refresh.is_empty() {
                self.requeue_within(REFRESH_RETRY);
            }
            rollout::carry_out(decision, &mut self.refreshes, &mut self.writes).await;
        }
        generated
    }

    fn poll_period(&self, set: &Set, apps: &[Arc<Application>]) -> Duration {
        let generators = set.generators.iter();
        let period = match generators
            .filter_map(|(generator, _)| generator.poll_seconds())
            .min()
        {
            Some(seconds) => Duration::from_secs(seconds.into()),
            None => self.context.poll,
        };
        // The commit that deletes another set's Application may have moved it to this one.
        let is_awaited = apps.iter().any(|app| {
            waiting_step(app) == Some(&WaitStep::OtherSets) && !plan::is_owned(app, &set.uid)
        });
        if is_awaited {
            period.min(MOVE_POLL)
        } else {
            period
        }
    }

    /// Writes nothing.
    async fn generate_and_plan(
        &mut self,
        object: &ApplicationSet,
        set: &Set,
        apps: &[Arc<Application>],
    ) -> Generated {
        let before = object.status();
        let world = self.world();
        let generation = self.generations.get_or_generate(object, set, &world).await;
        let policy = self
            .args
            .policy(&set.configured, set.spec.sync_policy.applications_sync);
        let mut plan = plan::plan(set, policy, &generation, apps, before);
        plan.defer_unsafe_writes(&world.projects, world.clusters.as_deref());
        let inputs = rollout::Inputs {
            context: &self.context,
            set,
            world: &world,
            generation: &generation,
            plan: &plan,
            apps,
        };
        let mut decision = None;
        if let Some(decided) = rollout::decide(inputs, before).await {
            if let Some(time) = decided.valid_until {
                self.requeue_at(time);
            }
            decision = Some(decided.decision);
        }
        Generated {
            generation,
            plan,
            decision,
        }
    }

    /// What generators can read in a running engine.
    fn world(&self) -> GeneratorContext {
        let context = &self.context;
        let reader = context.integrations.reader.clone();
        GeneratorContext {
            engine_namespace: context.namespace.clone(),
            reader: reader.for_generators(&context.store.configuration().sets),
            clusters: context.clusters.list(),
            projects: context.store.valid_projects(),
            is_preview: false,
            since: self.polls.cutoff(),
        }
    }

    /// Returns the set as it then is, unless the write has failed. A set that is being deleted
    /// reports only failures.
    async fn write_status(
        &mut self,
        object: &ApplicationSet,
        owned: &[Arc<Application>],
        findings: &Findings,
    ) -> Option<Object> {
        if object.is_terminating() && findings.failed.is_empty() {
            return Some(object.object().clone());
        }
        let before = object.status();
        let status = findings.status(object, owned, before, now());
        let stored = self.writes.write_status(object, &status).await?;
        alerts::announce(&self.context.events, object, before, &status);
        Some(stored)
    }

    /// Sets the finalizers, and removes the refresh annotation.
    async fn write_metadata(&mut self, stored: &Object, finalizers: Vec<String>) {
        let was_refreshed = stored.annotation(REFRESH).is_some();
        if was_refreshed || finalizers != stored.finalizers() {
            let metadata = json!({"finalizers": finalizers, "annotations": {REFRESH: null}});
            self.writes
                .patch_set(stored, json!({"metadata": metadata}))
                .await;
        }
        // A second request during this reconcile found the annotation set already, and so left no
        // trace.
        if was_refreshed {
            self.polls.begin_now();
        }
    }
}
