//! An Application's manifests, and what a sync would make of its live objects. Nothing here changes an object.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;
use tandem_manifest::{Object, ObjectId, marks::Engine, mask, yaml};
use tandem_prune::{Reason, Verdict};
use tandem_source::{
    git::{self, Mirrors},
    render::{self, Renderer, Turns},
};
use tandem_sync::{
    Cluster, Estate,
    drift::declarable,
    estate::{Judged, Judgement, Purpose, Setup},
    watch::Live,
};
use tempfile::TempDir;

use super::{Error, Result, Seat, Session, apps::App, tree::Pick};
use crate::{
    application::{self, AppKey},
    catalog::Catalog,
    clusters::{self, Clusters},
    controller::{
        capabilities::Capabilities,
        desired::{self, Desired, Order},
        prune,
        scope::{self, Scope},
        site::BATCH,
    },
    rules::{
        admit::{self, Declared},
        directives::Role,
        prune::Rules,
        settings::manner,
    },
    setting::Setting,
    source::{Reader, Repositories},
};

/// The engine's own cluster.
pub(super) const LOCAL_SERVER: &str = "https://kubernetes.default.svc";
/// Comparisons at one time, so that callers cannot crowd out the controller.
const TURNS: usize = 4;
/// A page that reloads itself does not fetch each time.
const FETCH_KEPT: Duration = Duration::from_secs(10);
const DIFF_LIMIT: Duration = Duration::from_secs(1);

/// What it takes to render an Application as the controller does.
pub struct Workshop {
    pub(super) catalog: Catalog,
    pub(super) clusters: Clusters,
    reader: Reader,
    capabilities: Capabilities,
    turns: Turns,
    _scratch: Option<TempDir>,
}

impl Workshop {
    pub(super) fn new(catalog: Catalog, clusters: Clusters, reader: Reader) -> Self {
        Self {
            catalog,
            clusters,
            reader,
            capabilities: Capabilities::default(),
            turns: Turns::among(TURNS),
            _scratch: None,
        }
    }

    /// On a person's machine, where no cluster Secret's credential plugin may run and no private mirror may stay.
    async fn for_command(hub: &Cluster, namespace: &str) -> Result<Self> {
        let catalog = Catalog::start(hub, namespace, &[]);
        let mut repositories = Setting::follow(hub, Repositories::queries(namespace), Repositories::parse);
        catalog.ready().await?;
        repositories.ready().await;
        let scratch =
            tempfile::tempdir().map_err(|error| Error::unavailable(format!("cannot make a folder: {error}")))?;
        let mirrors = Mirrors::new(git::Settings::new(scratch.path().join("git")));
        let renderer = Renderer::new(render::Settings { scratch: scratch.path().join("render"), ..Default::default() });
        let reader = Reader::new(mirrors, renderer, repositories);
        Ok(Self { _scratch: Some(scratch), ..Self::new(catalog, Clusters::only(hub), reader) })
    }
}

/// Argo CD's `ResourceDiff`. Each state is an object as JSON text, or `null`; Secrets' values are hidden.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    /// The object.
    #[serde(flatten)]
    pub id: ObjectId,
    /// What is declared.
    pub target_state: String,
    /// What is live, without its status and bookkeeping.
    pub live_state: String,
    /// The same, under the name that Argo CD's clients compare.
    pub normalized_live_state: String,
    /// What a sync would make of it.
    pub predicted_live_state: String,
    /// Whether the last two differ.
    pub modified: bool,
    /// Why a sync does not prune it, or does so only after an approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    /// Why it cannot be compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Difference {
    fn new(id: &ObjectId, mut target: Option<Object>, mut live: Option<Object>, mut predicted: Option<Object>) -> Self {
        let modified = live != predicted;
        match (&mut live, &mut predicted) {
            (Some(live), Some(predicted)) => mask::pair(live, predicted),
            (live, predicted) => live.iter_mut().chain(predicted).for_each(mask::object),
        }
        target.iter_mut().for_each(mask::object);
        let [target_state, live_state, predicted_live_state] =
            [target, live, predicted].map(|object| object.map_or(Value::Null, |object| object.0).to_string());
        let (id, normalized_live_state) = (id.clone(), live_state.clone());
        Self {
            id,
            target_state,
            live_state,
            normalized_live_state,
            predicted_live_state,
            modified,
            kept: None,
            error: None,
        }
    }

    fn failed(id: &ObjectId, target: Option<Object>, error: impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..Self::new(id, target, None, None) }
    }

    /// What a sync would do, in one word.
    pub fn verb(&self) -> &'static str {
        match (self.live_state.as_str(), self.predicted_live_state.as_str()) {
            ("null", _) => "create",
            (_, "null") if self.kept.is_some() => "hold",
            (_, "null") => "prune",
            _ if self.kept.is_some() => "keep",
            _ => "update",
        }
    }

    /// From live to predicted, as the hunks of a unified diff of their YAML.
    pub fn unified(&self) -> String {
        let [before, after] = [&self.normalized_live_state, &self.predicted_live_state].map(|state| {
            let value = serde_json::from_str::<Value>(state).ok().filter(|value| !value.is_null());
            value.map(|value| yaml::to_string(&value)).unwrap_or_default()
        });
        TextDiff::configure().timeout(DIFF_LIMIT).diff_lines(&before, &after).unified_diff().to_string()
    }
}

fn is_local(app: &Object) -> bool {
    app.text("/spec/destination/server").trim_end_matches('/') == LOCAL_SERVER
        || app.text("/spec/destination/name") == "in-cluster"
}

fn require_local(app: &Object) -> Result<()> {
    let message =
        "the application deploys to another cluster, which only the engine reaches; pass --server and --auth-token";
    is_local(app).then_some(()).ok_or_else(|| Error::bad(message))
}

impl Session {
    pub(super) async fn workshop(&self) -> Result<&Workshop> {
        match &*self.seat {
            Seat::Engine(visit) => Ok(&visit.api.workshop),
            Seat::Command(cell) => cell.get_or_try_init(|| Workshop::for_command(&self.hub, &self.namespace)).await,
        }
    }

    pub(super) async fn scope(&self, app: &App) -> Result<Scope> {
        if self.visit().is_none() {
            require_local(app)?;
        }
        let Workshop { catalog, clusters, .. } = self.workshop().await?;
        Scope::of(app, catalog, clusters, &self.namespace).map_err(|error| match error {
            scope::Error::Invalid(problems) => problems.into(),
            scope::Error::Cluster(clusters::Error::NotRegistered(problem)) => vec![problem].into(),
            scope::Error::Cluster(clusters::Error::Unavailable(problem)) => {
                Error::of(StatusCode::SERVICE_UNAVAILABLE, &[problem])
            }
        })
    }

    /// Where an Application's objects are. The engine reads there as the Application's account and within its project;
    /// a command reads as its user.
    pub(super) async fn destination(&self, app: &App) -> Result<(Cluster, Option<Scope>)> {
        if self.visit().is_none() {
            return require_local(app).map(|()| (self.hub.clone(), None));
        }
        self.scope(app).await.map(|scope| (scope.cluster.clone(), Some(scope)))
    }

    /// Renders at `revision`, or else at the revisions that the status speaks of.
    async fn render(&self, app: &App, scope: &Scope, revision: &str) -> Result<Arc<Desired>> {
        let (from, compared) = (scope.settings.spec.from.clone(), application::status(app).sync);
        let pins = match revision {
            "" if compared.compared_to.from == from => compared.at.list().to_vec(),
            "" => Vec::new(),
            _ => vec![revision.to_owned()],
        };
        self.check_revisions(app, &scope.settings, &pins)?;
        let age = if revision.is_empty() { FETCH_KEPT } else { Duration::ZERO };
        let (owner, since) =
            (AppKey::of(app).owner(&self.namespace), Instant::now().checked_sub(age).unwrap_or(Instant::now()));
        let order = Order { owner, scope: scope.clone(), from, pins, since, previous: None, uncached: false };
        let workshop = self.workshop().await?;
        let _turn = workshop.turns.take(scope.project.name()).await;
        Ok(desired::load(&workshop.reader, &workshop.capabilities, order).await?)
    }

    /// The objects and hooks that an Application declares, with Secrets' values hidden, and the revisions.
    pub async fn manifests(&self, app: &App, revision: &str) -> Result<(Vec<Object>, Vec<String>)> {
        let desired = self.render(app, &self.scope(app).await?, revision).await?;
        let mut objects: Vec<_> = desired.declaration.items.iter().map(|item| item.target.object()).collect();
        objects.iter_mut().for_each(mask::object);
        Ok((objects, desired.at.list().to_vec()))
    }

    /// An Application's objects as its stored inventory has them.
    pub(super) async fn read_only_estate(&self, app: &App, scope: &Scope) -> Result<Estate> {
        let setup = Setup {
            owner: AppKey::of(app).owner(&self.namespace),
            cluster: scope.cluster.clone(),
            destination: scope.server.clone(),
            home: self.hub.clone(),
            namespace: self.namespace.clone(),
            live: Live::new(Engine::Tenant, Arc::new(|_| None)),
            takes: Arc::new(|_, _| false),
            ownership: None,
        };
        Ok(Estate::open(setup).await?)
    }

    /// Each declared object beside its live one, then those that are no longer declared.
    pub async fn differences(&self, app: &App, revision: &str, pick: &Pick) -> Result<Vec<Difference>> {
        let scope = self.scope(app).await?;
        let desired = self.render(app, &scope, revision).await?;
        let (estate, targets) = (self.read_only_estate(app, &scope).await?, desired.targets());
        estate.tolerate(scope.settings.tolerance(targets.iter().map(|target| target.id.kind_key()), &targets));
        let items: Vec<_> = desired.declaration.resources().filter(|item| pick.matches(&item.target.id)).collect();
        let mut surplus = judge_surplus(&estate, &scope, &desired).await.candidates;
        surplus.retain(|candidate| pick.matches(&candidate.tracked.id));
        let mut differences = Vec::new();
        for batch in items.chunks(BATCH) {
            differences.extend(join_all(batch.iter().map(|item| declared(&estate, &scope, item))).await);
        }
        for batch in surplus.chunks(BATCH) {
            let read = join_all(batch.iter().map(|candidate| undeclared(&estate, &scope, candidate))).await;
            differences.extend(read.into_iter().flatten());
        }
        Ok(differences)
    }
}

async fn declared(estate: &Estate, scope: &Scope, item: &Declared) -> Difference {
    let (target, manifest) = (&item.target, Some(item.target.object()));
    if let Err(refusal) = admit::target(target, scope.bounds()) {
        return Difference::failed(&target.id, manifest, refusal);
    }
    let options = manner(target, item.directives.options, &"".into());
    match Box::pin(estate.preview(target, &options)).await {
        Ok(preview) if preview.live.is_none() && estate.has_run(target) => {
            Difference::new(&target.id, manifest, None, None)
        }
        Ok(preview) => Difference::new(&target.id, manifest, preview.live, Some(preview.predicted)),
        // Its CRD may be in the same sync.
        Err(tandem_sync::Error::UnknownKind { .. }) if item.kind.is_ok() => {
            Difference::new(&target.id, manifest.clone(), None, manifest)
        }
        Err(error) => Difference::failed(&target.id, manifest, target.problem(&error)),
    }
}

/// What other Applications are about to take over is known only to their workers, and is not shown.
async fn judge_surplus(estate: &Estate, scope: &Scope, desired: &Desired) -> Judgement {
    prune::note_removals(estate, desired);
    let surplus = prune::undeclared(estate, desired).into_iter().map(|tracked| tracked.id);
    let ids: Vec<_> = surplus.filter(|id| scope.bounds().permits(id).is_ok()).collect();
    let rules = Rules {
        owner: estate.owner(),
        bounds: scope.bounds(),
        options: scope.settings.options,
        declaration: Some(&desired.declaration),
        unread: &desired.unread,
        is_confirmed: false,
        others: &|_| BTreeMap::new(),
    };
    Box::pin(estate.judge(&ids, &rules, "", Purpose::Report)).await
}

async fn undeclared(estate: &Estate, scope: &Scope, candidate: &Judged) -> Option<Difference> {
    let (id, cluster) = (&candidate.tracked.id, estate.cluster());
    if let Some(error) = &candidate.error {
        return Some(Difference::failed(id, None, error.problem()));
    }
    let is_hook = prune::directives(candidate, scope.settings.options).role != Role::Resource;
    let node = candidate.live.as_ref().filter(|_| !is_hook && candidate.verdict != Verdict::Retain(Reason::NotOurs))?;
    let read = async { cluster.get(&*cluster.kind(&node.api_version, &id.kind).await?, &id.namespace, &id.name).await };
    let live = match read.await {
        Ok(live) => declarable(&live?),
        Err(error) => return Some(Difference::failed(id, None, error.problem())),
    };
    let predicted = matches!(candidate.verdict, Verdict::Retain(_) | Verdict::Wait(_)).then(|| live.clone());
    let kept = candidate.verdict.reason().map(ToString::to_string);
    Some(Difference { kept, ..Difference::new(id, None, Some(live), predicted) })
}
