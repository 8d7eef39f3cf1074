//! Runs Helm or Kustomize on untrusted input: in a private workspace, sandboxed, with resource
//! limits, and only once for identical inputs.
//!
//! A program has no network access. Whatever it needs from elsewhere has been allowed, fetched and
//! added to its [`Files`] beforehand, so a cached result is only returned to a caller who was able
//! to get all of its inputs. A render that has looked something up in a cluster is never cached.

mod confine;
mod error_message;
mod files;
mod job;
mod process;
mod programs;
mod workspace;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::Value;
use tandem_manifest::{Digest, Object, Problem, code, mask};

pub use self::{
    files::{BadLinks, Files, MAX_INPUT_BYTES, MAX_INPUT_FILES},
    job::{Job, Program, Releases, Trust},
    process::MAX_OUTPUT_BYTES,
};
use self::{process::Failure, programs::run_step, workspace::Workspace};
use super::{
    Caller, ChartInfo, Lookups, Query, Rendered, Settings, blocking,
    cache::Cache,
    paths::with_default_origin,
    templates::{Answers, Mode, Question},
};
use crate::FairSemaphore;

/// The folder of a run's workspace that holds the source's own tree.
pub const REPOSITORY: &str = "repository";

/// What a program printed.
#[derive(Clone)]
struct Output {
    bytes: Arc<[u8]>,
    charts: Option<ChartInfo>,
}

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Why there is no output.
#[derive(Clone)]
enum Stop {
    Failed(Vec<Problem>),
    /// The chart needs an answer from the cluster.
    LooksUp(Query),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Failed(vec![problem])
    }
}

/// Whether a chart sees the values of the Secrets that it looks up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Secrets {
    Shown,
    Masked,
}

pub struct Runner {
    settings: Settings,
    semaphore: FairSemaphore,
    cache: Cache<Stop, Output>,
    runs: AtomicU64,
}

impl Runner {
    pub fn new(settings: Settings) -> Self {
        let semaphore = FairSemaphore::reserving_one(settings.concurrency);
        Self {
            semaphore,
            cache: Cache::new(settings.cache_bytes),
            runs: AtomicU64::new(0),
            settings,
        }
    }

    pub fn runs(&self) -> u64 {
        self.runs.load(Ordering::Relaxed)
    }

    pub async fn render(&self, job: Job, caller: &Caller) -> Result<Rendered, Vec<Problem>> {
        let job = Arc::new(job);
        let mut rendered = self.render_once(&job, caller).await;
        if rendered.is_err() && caller.comparison {
            // A chart may reject the later date. A plain second run still shows what is random.
            let plain = Caller {
                comparison: false,
                rerun: true,
                ..caller.clone()
            };
            rendered = self.render_once(&job, &plain).await;
        }
        rendered.map_err(|problems| {
            problems
                .into_iter()
                .map(|problem| with_default_origin(problem, &job.folder))
                .collect()
        })
    }

    async fn render_once(&self, job: &Arc<Job>, caller: &Caller) -> Result<Rendered, Vec<Problem>> {
        let cluster = if job.charts.is_empty() {
            None
        } else {
            caller.cluster.as_deref()
        };
        let mut queries = cluster.map(Lookups::answered).unwrap_or_default();
        if queries.is_empty() {
            match self.render_cached(job, caller).await {
                Ok(rendered) => return Ok(rendered),
                Err(Stop::Failed(problems)) => return Err(problems),
                Err(Stop::LooksUp(query)) => queries.push(query),
            }
        }
        let Some(cluster) = cluster else {
            return Err(vec![unanswerable()]);
        };
        let problems = match self
            .render_with(cluster, queries, Secrets::Shown, job, caller)
            .await
        {
            Ok(rendered) => return Ok(rendered),
            Err(problems) => problems,
        };
        if problems
            .iter()
            .all(|problem| problem.code == code::RENDER_LIMIT)
            || !has_found_a_secret(cluster).await
        {
            return Err(problems);
        }
        // A chart can print a value in any encoding, so the only safe error is that of a run which
        // never saw it.
        self.render_with(cluster, cluster.answered(), Secrets::Masked, job, caller)
            .await?;
        let message = "the chart fails only with the values of a Secret that it looks up, so \
                       its message is not shown; run helm template --dry-run=server to see it";
        Err(vec![Problem::new(code::RENDER_FAILED, message)])
    }

    async fn render_cached(&self, job: &Arc<Job>, caller: &Caller) -> Result<Rendered, Stop> {
        let mode = (
            job.trust,
            job.served_apis,
            caller.cluster.is_some(),
            caller.comparison && !job.charts.is_empty(),
        );
        // Charts generate passwords, so even equal inputs must not give two tenants one result.
        let key = Digest::of(&(&caller.scope, &job.steps, mode, job.files.digest()));
        let mut fresh = None;
        let run = async {
            let _permit = self.semaphore.acquire(&caller.scope).await;
            let output = self
                .run(&self.prepare(job, caller).await?, &mut Answers::default())
                .await?;
            fresh = Some(
                job.clone()
                    .read(output.clone())
                    .await
                    .map_err(Stop::Failed)?,
            );
            Ok::<_, Stop>(output)
        };
        let output = if caller.rerun {
            // Its passwords may be applied, so the result is not cached.
            self.cache.forget(key);
            run.await?
        } else {
            self.cache.get(key, Duration::MAX, run).await?
        };
        match fresh {
            Some(rendered) => Ok(rendered),
            None => job.clone().read(output).await.map_err(Stop::Failed),
        }
    }

    /// Answers `queries`, and then each further query that a run makes.
    async fn render_with(
        &self,
        cluster: &dyn Lookups,
        mut queries: Vec<Query>,
        secrets: Secrets,
        job: &Arc<Job>,
        caller: &Caller,
    ) -> Result<Rendered, Vec<Problem>> {
        let mut answers = Answers::default();
        let mut prepared = None;
        loop {
            for query in queries.drain(..) {
                let found = cluster
                    .look_up(&query)
                    .await
                    .map_err(|problem| vec![problem])?;
                let found = found.filter_map(|mut object| {
                    if secrets == Secrets::Masked {
                        mask_for_chart(&mut object);
                    }
                    Some(object)
                });
                if !answers.add_lookup(&query, &found) {
                    return Err(vec![unanswerable()]);
                }
            }
            // A slow cluster must not delay other renders, so no permit is held while it is
            // queried.
            let _permit = self.semaphore.acquire(&caller.scope).await;
            let workspace = match prepared.take() {
                Some(workspace) => workspace,
                None => self
                    .prepare(job, caller)
                    .await
                    .map_err(|problem| vec![problem])?,
            };
            match self.run(prepared.insert(workspace), &mut answers).await {
                Ok(output) => return job.clone().read(output).await,
                Err(Stop::Failed(problems)) => return Err(problems),
                Err(Stop::LooksUp(query)) => queries.push(query),
            }
        }
    }

    /// Creates the workspace, and runs every step but the last.
    async fn prepare(&self, job: &Arc<Job>, caller: &Caller) -> Result<Arc<Workspace>, Problem> {
        let scratch = self.settings.scratch.clone();
        let copy = job.clone();
        let mode = Mode {
            has_cluster: caller.cluster.is_some(),
            comparison: caller.comparison,
        };
        let workspace = Arc::new(blocking(move || Workspace::create(copy, &scratch, mode)).await?);
        for arguments in &job.steps[..job.steps.len().saturating_sub(1)] {
            if let Err(failure) = run_step(&workspace, arguments, &self.settings).await? {
                return Err(self.explain(&workspace, failure).await);
            }
        }
        Ok(workspace)
    }

    /// Runs the last step, and repeats it after each question that can be answered without the
    /// cluster.
    async fn run(&self, workspace: &Arc<Workspace>, answers: &mut Answers) -> Result<Output, Stop> {
        let arguments = workspace
            .job
            .steps
            .last()
            .map(Vec::as_slice)
            .unwrap_or_default();
        loop {
            workspace.write_answers(answers).await?;
            self.runs.fetch_add(1, Ordering::Relaxed);
            let failure = match run_step(workspace, arguments, &self.settings).await? {
                Ok(bytes) => {
                    return Ok(Output {
                        bytes: bytes.into(),
                        charts: workspace.charts(),
                    });
                }
                Err(failure) => failure,
            };
            let question = match &failure {
                Failure::Exit(stderr) => Question::read(stderr),
                _ => None,
            };
            match (question, &workspace.templates) {
                (Some(Question::Lookup(query)), Some(_)) => return Err(Stop::LooksUp(query)),
                (Some(Question::Tpl(text)), Some(templates)) => {
                    if !templates.answer_tpl(&text, answers) {
                        return Err(unanswerable().into());
                    }
                }
                _ if matches!(&failure, Failure::Exit(stderr) if Question::is_in(stderr)) => {
                    return Err(unanswerable().into());
                }
                _ => return Err(self.explain(workspace, failure).await.into()),
            }
        }
    }

    async fn explain(&self, workspace: &Arc<Workspace>, failure: Failure) -> Problem {
        let workspace = workspace.clone();
        let settings = self.settings.clone();
        blocking(move || workspace.job.explain(failure, workspace.path(), &settings)).await
    }
}

/// Hides a Secret's values. They stay valid base64, so that a chart can decode them.
fn mask_for_chart(object: &mut Object) {
    mask::secret(object);
    if object.id().is_secret() {
        let data = object.0.get_mut("data").and_then(Value::as_object_mut);
        for (_, value) in data.into_iter().flatten() {
            *value = BASE64_STANDARD.encode(mask::HIDDEN).into();
        }
    }
}

async fn has_found_a_secret(cluster: &dyn Lookups) -> bool {
    for query in cluster
        .answered()
        .iter()
        .filter(|query| query.kind == "Secret")
    {
        if cluster
            .look_up(query)
            .await
            .is_ok_and(|found| !found.objects().is_empty())
        {
            return true;
        }
    }
    false
}

/// The arguments are not shown, since they may hold anything that the chart has.
fn unanswerable() -> Problem {
    let message = "a lookup does not have four strings for its apiVersion, kind, namespace \
                   and name; fix the chart";
    Problem::new(code::RENDER_FAILED, message)
}
