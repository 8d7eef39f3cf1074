//! Polls the repository and reads each new commit.

pub mod generated;
pub mod remotes;

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use tandem_manifest::{Problem, code};
use tandem_source::{
    Tree, blocking,
    git::{self, Remote, Snapshot},
    render::{Caller, Layout, Listing, root_layout},
};
use tandem_sync::{
    backoff,
    watch::{Query, Reflector},
};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::{info, warn};

use super::worker::{Session, Settings};
use crate::{
    controller::source::generated::Rendering,
    controller::source::generated::Source,
    controller::source::remotes::Anywhere,
    desired::Declared,
    desired::Draft,
    rootsync::{GitStatus, git::GitSpec},
};

/// Until the spec's own has been read.
const FIRST_PERIOD: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// What a poll found.
#[derive(Clone)]
pub struct Fetched {
    /// The RootSync's generation and request to sync that this answers.
    pub answers: (i64, String),
    pub place: GitStatus,
    /// Empty if none could be fetched.
    pub commit: Arc<str>,
    pub kustomized: bool,
    pub outcome: Result<Arc<Declared>, Fault>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Spec(Vec<Problem>),
    Source(Vec<Problem>),
    Rendering(Vec<Problem>),
}

impl Fault {
    pub fn problems(&self) -> &[Problem] {
        let (Self::Spec(problems) | Self::Source(problems) | Self::Rendering(problems)) = self;
        problems
    }
}

impl Fetched {
    fn is_same_as(&self, other: &Self) -> bool {
        (&self.answers, &self.place, &self.commit) == (&other.answers, &other.place, &other.commit)
            && self.outcome.as_ref().map(Arc::as_ptr) == other.outcome.as_ref().map(Arc::as_ptr)
    }
}

/// By path, each with the version of the file that it was made from.
type Drafts = HashMap<String, (String, Draft)>;

struct Reader {
    session: Arc<Session>,
    secrets: BTreeMap<String, Reflector>,
    secret_changed: Arc<Notify>,
    period: Duration,
    drafts: Drafts,
    /// The last commit that was read, unless reading it again might go better.
    last: Option<Fetched>,
    /// The last good commit's objects, if charts generated values in them. A sync may be applying
    /// those.
    with_generated: Option<Arc<Declared>>,
}

pub async fn run(session: Arc<Session>, publish: watch::Sender<Option<Fetched>>) {
    let mut changes = session.settings.clone();
    let secret_changed = Arc::new(Notify::new());
    let mut reader = Reader {
        session,
        secrets: BTreeMap::new(),
        secret_changed,
        period: FIRST_PERIOD,
        drafts: Drafts::new(),
        last: None,
        with_generated: None,
    };
    let mut failures = 0;
    loop {
        let settings = changes.borrow_and_update().clone();
        let fetched = reader.poll(&settings).await;
        let mut pause = reader.period;
        if fetched
            .outcome
            .as_ref()
            .is_err_and(|fault| fault.problems().iter().any(git::is_transient))
        {
            pause = backoff(failures, FIRST_RETRY, pause);
            failures += 1;
        } else {
            failures = 0;
        }
        if publish
            .borrow()
            .as_ref()
            .is_none_or(|old| !old.is_same_as(&fetched))
        {
            match &fetched.outcome {
                Ok(_) => info!(commit = %fetched.commit, "read a commit"),
                Err(fault) => {
                    warn!(commit = %fetched.commit, problem = fault.problems().first().map(ToString::to_string), "cannot read the repository")
                }
            }
            publish.send_replace(Some(fetched));
        }
        let is_news = |now: &Arc<Settings>| {
            (now.generation, &now.requests.sync) != (settings.generation, &settings.requests.sync)
        };
        tokio::select! {
            () = sleep(pause) => {}
            () = reader.secret_changed.notified() => {}
            true = async { changes.wait_for(is_news).await.is_ok() } => {}
        }
    }
}

impl Reader {
    async fn poll(&mut self, settings: &Settings) -> Fetched {
        let answers = (settings.generation, settings.requests.sync.clone());
        let place = settings.spec.git.as_ref().map(place).unwrap_or_default();
        let failed = |fault| Fetched {
            answers: answers.clone(),
            place: place.clone(),
            commit: Arc::default(),
            kustomized: false,
            outcome: Err(fault),
        };
        let spec = match &settings.spec.git {
            Ok(spec) => spec,
            Err(problems) => return failed(Fault::Spec(problems.clone())),
        };
        let (remote, snapshot) = match self.fetch(spec).await {
            Ok(found) => found,
            Err(problem) if problem.code == code::INVALID_ROOTSYNC => {
                return failed(Fault::Spec(vec![problem]));
            }
            Err(problem) => return failed(Fault::Source(vec![problem])),
        };
        let commit: Arc<str> = snapshot.commit().id.as_str().into();
        if let Some(last) = self.last.as_ref().filter(|last| (&last.commit, &last.place) == (&commit, &place))
            // A sync that is asked for finds out again which generated values exist.
            && (last.answers == answers || (last.outcome.is_ok() && self.with_generated.is_none()))
        {
            return Fetched {
                answers,
                ..last.clone()
            };
        }
        let (kustomized, outcome) = self.read(remote, snapshot, &place.dir).await;
        let is_final = match &outcome {
            Err(Fault::Rendering(_)) => false,
            Err(fault) => !fault.problems().iter().any(git::is_transient),
            Ok(_) => true,
        };
        let fetched = Fetched {
            answers,
            place,
            commit,
            kustomized,
            outcome: outcome.map(Arc::new),
        };
        if let Ok(declared) = &fetched.outcome {
            let has_generated = declared
                .targets
                .iter()
                .any(|target| !target.generated().is_empty());
            self.with_generated = has_generated.then(|| declared.clone());
        }
        self.last = is_final.then(|| fetched.clone());
        fetched
    }

    async fn fetch(&mut self, spec: &GitSpec) -> Result<(Remote, Snapshot), Problem> {
        let controller = self.session.controller.clone();
        self.follow_secrets(&spec.secret_names().collect::<Vec<_>>())
            .await?;
        let secrets: Vec<_> = self
            .secrets
            .values()
            .flat_map(Reflector::all)
            .map(Arc::unwrap_or_clone)
            .collect();
        let mut upstream = spec.upstream(&secrets)?;
        if let Some(auth) = &controller.options.auth {
            upstream.remote.auth = auth.clone();
        }
        self.period = upstream.period;
        let snapshot = upstream.fetch(&controller.mirrors, Duration::ZERO).await?;
        Ok((upstream.remote, snapshot))
    }

    async fn follow_secrets(&mut self, names: &[&str]) -> Result<(), Problem> {
        let controller = &self.session.controller;
        self.secrets
            .retain(|name, _| names.contains(&name.as_str()));
        for name in names {
            let store = self.secrets.entry((*name).into()).or_insert_with(|| {
                let query = Query::new("v1", "Secret", &controller.options.namespace).named(name);
                let changed = self.secret_changed.clone();
                Reflector::start(&controller.cluster, query, move |_, _| changed.notify_one())
            });
            store.ready().await.map_err(|error| error.problem())?;
        }
        Ok(())
    }

    /// Also tells whether Kustomize was run.
    async fn read(
        &mut self,
        remote: Remote,
        snapshot: Snapshot,
        dir: &str,
    ) -> (bool, Result<Declared, Fault>) {
        let controller = self.session.controller.clone();
        let name = self.session.name().to_owned();
        let remotes = Arc::new(Anywhere {
            mirrors: controller.mirrors.clone(),
            platform: remote,
        });
        let tree: Arc<dyn Tree> = Arc::new(snapshot);
        let mut drafts = mem::take(&mut self.drafts);
        let folder = dir.to_owned();
        let sync = name.clone();
        let files = tree.clone();
        let plain;
        (plain, self.drafts) = blocking(move || {
            let plain = match root_layout(files.clone(), &folder) {
                Ok(Layout::Plain(listing)) => {
                    Some(read_files(&sync, &*files, listing, &mut drafts))
                }
                Ok(Layout::Kustomize) => None,
                Err(problem) => Some(Draft::new(&sync, Err(vec![problem]))),
            };
            (plain, drafts)
        })
        .await;
        let kustomized = plain.is_none();
        let source = Source {
            renderer: controller.renderer.clone(),
            tree,
            path: dir.into(),
            caller: Caller::new(&name, remotes),
        };
        let (draft, charts) = match plain {
            Some(draft) => (draft, None),
            None => match source
                .renderer
                .root_source(source.tree.clone(), dir, &source.caller)
                .await
            {
                Ok(rendered) => (Draft::new(&name, Ok(rendered.manifests)), rendered.charts),
                Err(problems) => return (kustomized, Err(Fault::Rendering(problems))),
            },
        };
        let cluster_name = controller.options.cluster_name.clone();
        let mut declared =
            match blocking(move || draft.expand(&name, cluster_name.as_deref())).await {
                Ok(declared) => declared,
                Err(problems) => return (kustomized, Err(Fault::Source(problems))),
            };
        let cluster_name = controller.options.cluster_name.as_deref();
        let rendering = Rendering {
            source: &source,
            applier: &self.session.applier,
            cluster_name,
        };
        let kept = rendering
            .keep_generated(&mut declared, charts, self.with_generated.as_deref())
            .await;
        (
            kustomized,
            kept.map(|()| declared).map_err(Fault::Rendering),
        )
    }
}

/// Reads only the files that have changed since `drafts` was filled.
fn read_files(sync: &str, tree: &dyn Tree, listing: Listing, drafts: &mut Drafts) -> Draft {
    let mut whole = Draft::new(sync, Err(listing.problems));
    let mut old = mem::take(drafts);
    for file in listing.files {
        let known = old
            .remove(&file.path)
            .filter(|(version, _)| Some(version) == file.version.as_ref());
        let draft = known.map_or_else(|| Draft::new(sync, file.read(tree)), |(_, draft)| draft);
        whole.add(&draft);
        if let Some(version) = file.version.filter(|_| draft.is_sound()) {
            drafts.insert(file.path, (version, draft));
        }
        if whole.is_full() {
            break;
        }
    }
    whole
}

fn place(spec: &GitSpec) -> GitStatus {
    let revision = if spec.revision.is_empty() {
        "HEAD"
    } else {
        &spec.revision
    };
    GitStatus {
        repo: git::redact(&spec.repo),
        revision: revision.into(),
        branch: spec.branch.clone(),
        dir: spec.dir.clone(),
    }
}
