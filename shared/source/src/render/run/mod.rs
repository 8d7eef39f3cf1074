//! Runs Helm or Kustomize on untrusted input: in a private folder, confined, within limits, and
//! once for equal inputs.
//!
//! A program never reaches the network. Whatever it needs from elsewhere has been allowed, fetched
//! and made one of its [`Files`] beforehand, so a cached result goes only to a caller who was able
//! to get all of its inputs. A render that has looked something up in a cluster is never cached.

mod complaint;
mod confine;
mod files;
mod job;
mod process;
mod workspace;

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::Value;
use tandem_manifest::{Digest, Object, Problem, code, mask};

use self::{confine::Cell, process::Failure, workspace::Workspace};
pub use self::{
    files::{BadLinks, Files, MAX_INPUT_BYTES, MAX_INPUT_FILES},
    job::{Job, Program},
    process::MAX_OUTPUT_BYTES,
};
use super::{
    Caller, Charts, Lookups, Query, Rendered, Settings, blocking,
    cache::Cache,
    templates::{Answers, Question},
    turns::Turns,
};

/// Where the source's own tree lies in a run's folder.
pub const REPOSITORY: &str = "repository";

/// What a program printed.
#[derive(Clone)]
struct Output {
    bytes: Arc<[u8]>,
    charts: Option<Charts>,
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
    turns: Turns,
    cache: Cache<Stop, Output>,
    runs: AtomicU64,
}

impl Runner {
    pub fn new(settings: Settings) -> Self {
        let turns = Turns::among(settings.concurrency);
        Self {
            turns,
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
            // A chart may refuse the later date. A plain second run still shows what is random.
            rendered = self
                .render_once(
                    &job,
                    &Caller {
                        comparison: false,
                        rerun: true,
                        ..caller.clone()
                    },
                )
                .await;
        }
        rendered.map_err(|problems| {
            problems
                .into_iter()
                .map(|problem| job.placed(problem))
                .collect()
        })
    }

    async fn render_once(&self, job: &Arc<Job>, caller: &Caller) -> Result<Rendered, Vec<Problem>> {
        let cluster = caller.cluster.as_deref().filter(|_| !job.charts.is_empty());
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
        let message = "the chart fails only with the values of a Secret that it looks up, so its message is not \
         shown; run helm template --dry-run=server to see it";
        Err(vec![Problem::new(code::RENDER_FAILED, message)])
    }

    async fn render_cached(&self, job: &Arc<Job>, caller: &Caller) -> Result<Rendered, Stop> {
        let mode = (
            job.trusted,
            job.served_apis,
            caller.cluster.is_some(),
            caller.comparison && !job.charts.is_empty(),
        );
        // Charts generate passwords, so even equal inputs must not give two tenants one result.
        let key = Digest::of(&(&caller.scope, &job.steps, mode, job.files.digest()));
        let mut fresh = None;
        let run = async {
            let _turn = self.turns.take(&caller.scope).await;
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

    /// Answers `queries`, and then each further one that a run asks.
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
            // A slow cluster must not hold up other renders, so there is no turn while it is asked.
            let _turn = self.turns.take(&caller.scope).await;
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

    /// Lays out the files, and takes every step but the last.
    async fn prepare(&self, job: &Arc<Job>, caller: &Caller) -> Result<Arc<Workspace>, Problem> {
        let scratch = self.settings.scratch.clone();
        let copy = job.clone();
        let has_cluster = caller.cluster.is_some();
        let comparison = caller.comparison;
        let workspace = Arc::new(
            blocking(move || Workspace::lay_out(copy, &scratch, has_cluster, comparison)).await?,
        );
        for arguments in &job.steps[..job.steps.len().saturating_sub(1)] {
            if let Err(failure) = self.step(&workspace, arguments).await? {
                return Err(self.explain(&workspace, failure).await);
            }
        }
        Ok(workspace)
    }

    /// Takes the last step, again for each question that needs no cluster.
    async fn run(&self, workspace: &Arc<Workspace>, answers: &mut Answers) -> Result<Output, Stop> {
        let arguments = workspace
            .job
            .steps
            .last()
            .map(Vec::as_slice)
            .unwrap_or_default();
        loop {
            workspace.record(answers).await?;
            self.runs.fetch_add(1, Ordering::Relaxed);
            let failure = match self.step(workspace, arguments).await? {
                Ok(bytes) => {
                    return Ok(Output {
                        bytes: bytes.into(),
                        charts: workspace.charts(),
                    });
                }
                Err(failure) => failure,
            };
            let question = match &failure {
                Failure::Exit(said) => Question::read(said),
                _ => None,
            };
            match (question, &workspace.templates) {
                (Some(Question::Lookup(query)), Some(_)) => return Err(Stop::LooksUp(query)),
                (Some(Question::Tpl(text)), Some(templates)) => {
                    if !templates.answer_tpl(&text, answers) {
                        return Err(unanswerable().into());
                    }
                }
                _ if matches!(&failure, Failure::Exit(said) if Question::is_in(said)) => {
                    return Err(unanswerable().into());
                }
                _ => return Err(self.explain(workspace, failure).await.into()),
            }
        }
    }

    /// Fails if a program is not installed.
    async fn step(
        &self,
        workspace: &Workspace,
        arguments: &[String],
    ) -> Result<Result<Vec<u8>, Failure>, Problem> {
        let job = &workspace.job;
        let helm = || locate(&self.settings.helm, "https://helm.sh/docs/intro/install");
        let kustomize = || {
            locate(
                &self.settings.kustomize,
                "https://kubectl.docs.kubernetes.io/installation/kustomize",
            )
        };
        let program = if job.program == Program::Helm {
            helm()?
        } else {
            kustomize()?
        };
        let inner = (job.program == Program::KustomizeWithHelm)
            .then(helm)
            .transpose()?;
        let cell = Cell {
            folder: workspace.path(),
            programs: [Some(&*program), inner.as_deref()]
                .into_iter()
                .flatten()
                .collect(),
            needs_landlock: inner.is_some() && !job.trusted,
        };
        let mut arguments = arguments.to_vec();
        arguments.extend(
            inner
                .iter()
                .map(|helm| format!("--helm-command={}", helm.display())),
        );
        Ok(process::run(&program, &arguments, &cell, &self.settings).await)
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
        data.into_iter()
            .flatten()
            .for_each(|(_, value)| *value = BASE64_STANDARD.encode(mask::HIDDEN).into());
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
    let message = "a lookup does not have four strings for its apiVersion, kind, namespace and name; mend the \
     chart";
    Problem::new(code::RENDER_FAILED, message)
}

/// The file that a path or a name on the `PATH` stands for.
fn locate(program: &Path, instructions: &str) -> Result<PathBuf, Problem> {
    let candidates = match program.components().count() {
        1 => env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|folder| folder.join(program))
            .collect(),
        _ => vec![program.to_owned()],
    };
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    candidates
        .into_iter()
        .find(is_program)
        .and_then(|path| path.canonicalize().ok())
        .ok_or_else(|| {
            let message = format!(
                "{} is not installed; put it on the PATH (see {instructions})",
                program.display()
            );
            Problem::new(code::RENDERER_UNAVAILABLE, message)
        })
}
